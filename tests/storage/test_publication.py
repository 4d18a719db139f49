import errno
import os
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beyondmeans.errors import BeyondMeansError
from beyondmeans.io.storage.atomic_files import get_temporary_path, write_file
from beyondmeans.io.storage.manifests import (
    FileState,
    Manifest,
    OutputConflictError,
    load_manifest,
)
from beyondmeans.io.storage.publication import publish_outputs
from beyondmeans.locks import acquire_lock

STUDY_KEY = "studies/a"
BACKUP_DIRECTORY = Path("backups/run")
TABLE = Path("results/studies/a/x.csv")
PATHS = [TABLE, TABLE.with_name("y.csv"), Path("reports/studies/a.csv")]
CONTENT = b"a,b\n1,2\n3,4\n"

contents_strategy = st.dictionaries(st.sampled_from(PATHS), st.sampled_from([CONTENT, b"a\n1\n"]))
event_strategy = st.one_of(
    st.tuples(st.just("publish"), st.tuples(contents_strategy, st.integers(0, 12))),
    st.tuples(st.sampled_from(["truncate", "delete", "edit"]), st.sampled_from(PATHS)),
)


class SimulatedKill(BaseException):
    pass


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def publish(contents, **options):
    publish_outputs(Manifest(STUDY_KEY, key="key"), contents, BACKUP_DIRECTORY, **options)


def publish_until_killed(contents, rename_count):
    remaining = iter(range(rename_count))
    rename = Path.replace

    def rename_or_die(path, target):
        if next(remaining, None) is None:
            raise SimulatedKill
        return rename(path, target)

    with mock.patch.object(Path, "replace", rename_or_die), suppress(SimulatedKill):
        publish(contents)


def read_backups():
    return [path.read_bytes() for path in Path("backups").rglob("*.csv")]


@settings(max_examples=150)
@given(st.lists(event_strategy, max_size=8), contents_strategy)
def test_publish_outputs_ends_as_requested_and_keeps_edits(tmp_path_factory, events, contents):
    with chdir(tmp_path_factory.mktemp("project")):
        edited_paths = set()
        for kind, detail in events:
            if kind == "publish":
                with suppress(OutputConflictError):
                    publish_until_killed(*detail)
            elif kind == "edit":
                write_file(detail, b"mine\n")
                edited_paths.add(detail)
            elif detail.exists() and detail not in edited_paths:
                os.truncate(detail, 0)
                if kind == "delete":
                    detail.unlink()

        if edited_paths & {*contents, *map(Path, load_manifest(STUDY_KEY).files)}:
            with pytest.raises(OutputConflictError):
                publish(contents)
        else:
            publish(contents)
            paths = [path for path in PATHS if path.exists() and path not in edited_paths]
            assert {path: path.read_bytes() for path in paths} == contents
        assert all(path.read_bytes() == b"mine\n" for path in edited_paths)


def test_publish_outputs_backs_up_a_result_without_a_successor():
    publish({TABLE: CONTENT})
    publish({})
    assert (BACKUP_DIRECTORY / TABLE).read_bytes() == CONTENT
    assert not TABLE.exists()


def test_publish_outputs_makes_no_backup_of_a_result_with_a_successor():
    publish({TABLE: CONTENT})
    publish({TABLE: b"new\n"})
    assert read_backups() == []


def test_publish_outputs_never_overwrites_an_earlier_backup():
    for content in (b"first\n", b"second\n", b"third\n"):
        publish({TABLE: content}, back_up_all=True)
    assert sorted(read_backups()) == [b"first\n", b"second\n"]


def test_publish_outputs_backs_up_a_damaged_result_and_restores_it():
    publish({TABLE: CONTENT})
    os.truncate(TABLE, 5)
    publish({TABLE: CONTENT})
    assert read_backups() == [CONTENT[:5]]
    assert TABLE.read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("content", "state"),
    [
        (CONTENT, FileState.INTACT),
        (CONTENT.replace(b"\n", b"\r\n"), FileState.INTACT),
        (b"a,b\n1,2\n", FileState.EDITED),
        (b"a,b\n1,2", FileState.EDITED),
        (b"a,b\n1,2\n3,5\n", FileState.EDITED),
        (b"a,b\n1,2\n3", FileState.DAMAGED),
        (b"a,b\n" + bytes(8), FileState.DAMAGED),
        (b"", FileState.DAMAGED),
    ],
)
def test_get_state_tells_an_edit_from_damage(content, state):
    publish({TABLE: CONTENT})
    TABLE.write_bytes(content)
    assert load_manifest(STUDY_KEY).get_state(TABLE) is state


def test_get_state_takes_a_symbolic_link_for_a_foreign_file():
    publish({TABLE: CONTENT})
    TABLE.rename("elsewhere.csv")
    TABLE.symlink_to(Path("elsewhere.csv").absolute())
    assert load_manifest(STUDY_KEY).get_state(TABLE) is FileState.FOREIGN


def test_manifest_read_ignores_paths_outside_the_results():
    Manifest(STUDY_KEY, {"data.csv": [], "results/../data.csv": [], TABLE.as_posix(): []}).write()
    assert list(load_manifest(STUDY_KEY).files) == [TABLE.as_posix()]


def test_write_file_leaves_the_old_file_whole_on_a_full_disk(tmp_path):
    write_file(tmp_path / "a", "old")
    get_temporary_path(tmp_path / "a").symlink_to("/dev/full")
    with pytest.raises(BeyondMeansError, match="No space left on device"):
        write_file(tmp_path / "a", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_acquire_lock_explains_a_file_system_without_flock():
    unsupported = mock.patch("fcntl.flock", side_effect=OSError(errno.ENOSYS, "Not implemented"))
    with unsupported, pytest.raises(BeyondMeansError, match=r"flock\. Move\."):
        acquire_lock(Path("lock"), "Move.").__enter__()
