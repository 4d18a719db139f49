import errno
import fcntl
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from beyondmeans.backends import toolchain
from beyondmeans.backends.toolchain import ensure_executable, get_build_directory, is_built
from beyondmeans.errors import BeyondMeansError


@pytest.fixture
def program(tmp_path, monkeypatch):
    """A Stan program with an empty cache."""
    monkeypatch.setenv("BEYONDMEANS_CACHE", str(tmp_path / "cache"))
    path = tmp_path / "model.stan"
    path.write_text("parameters { real x; }")
    return path


@pytest.fixture
def builds(monkeypatch):
    """The directories that a mock compiler has built in."""
    directories = []

    def compile_slowly(program, build_directory, optimize):
        directories.append(build_directory)
        time.sleep(0.2)
        build_directory.mkdir(parents=True)

    monkeypatch.setattr(toolchain, "_compile_program", compile_slowly)
    return directories


@pytest.fixture
def cmdstan_directory(tmp_path, monkeypatch):
    """An empty directory that CMDSTAN names."""
    directory = tmp_path / "cmdstan"
    directory.mkdir()
    monkeypatch.setenv("CMDSTAN", str(directory))
    return directory


def test_ensure_executable_compiles_once_for_concurrent_calls(program, builds):
    with ThreadPoolExecutor(4) as executor:
        executables = set(executor.map(ensure_executable, [program] * 4))
    assert len(builds) == 1
    assert executables == {builds[0] / "model"}


def test_ensure_executable_recompiles_an_edited_program(program, builds):
    ensure_executable(program)
    program.write_text("parameters { real y; }")
    assert ensure_executable(program).parent == builds[1]
    assert builds[1] != builds[0]


def test_get_build_directory_ignores_comments(program):
    original_directory = get_build_directory(program)
    program.write_text("parameters { real x;/* scalar */ }// end")
    assert get_build_directory(program) == original_directory


def test_ensure_executable_rejects_a_cmdstan_without_a_makefile(program, cmdstan_directory):
    with pytest.raises(BeyondMeansError, match="no makefile"):
        ensure_executable(program)
    assert not is_built(program)


@pytest.mark.parametrize("version", ["2.38.0", "2.9.0"])
def test_ensure_executable_rejects_an_old_cmdstan(program, cmdstan_directory, version):
    (cmdstan_directory / "makefile").write_text(f"CMDSTAN_VERSION := {version}\n")
    with pytest.raises(BeyondMeansError, match=rf"{version}.*Set CMDSTAN.*2\.39 or later"):
        ensure_executable(program)
    assert not is_built(program)


@pytest.mark.parametrize("version", ["2.39.0", "2.100.1", "3.0.0"])
def test_ensure_executable_builds_with_a_recent_cmdstan(
    program, cmdstan_directory, version, monkeypatch
):
    (cmdstan_directory / "makefile").write_text(f"CMDSTAN_VERSION := {version}\n")
    mock_make = cmdstan_directory / "make"
    mock_make.write_text('#!/bin/sh\nfor target; do :; done\npwd -P > "$target"\n')
    mock_make.chmod(0o755)
    monkeypatch.setenv("PATH", str(cmdstan_directory), prepend=os.pathsep)
    assert ensure_executable(program).read_text().strip() == str(cmdstan_directory.resolve())


def test_ensure_executable_rejects_a_cache_without_flock(program, builds, monkeypatch):
    def raise_not_implemented(descriptor, operation):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", raise_not_implemented)
    with pytest.raises(BeyondMeansError, match=r"flock.*Set BEYONDMEANS_CACHE"):
        ensure_executable(program)
    assert builds == []


def test_ensure_executable_rejects_a_cache_that_cannot_be_created(program, monkeypatch):
    monkeypatch.setenv("BEYONDMEANS_CACHE", str(program / "cache"))
    with pytest.raises(BeyondMeansError, match="Set BEYONDMEANS_CACHE to a writable directory"):
        ensure_executable(program)
