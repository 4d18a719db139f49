"""Installation of CmdStan and compilation of the Stan program, in a cache that runs may share."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from platformdirs import user_cache_path

from beyondmeans import bundle
from beyondmeans.errors import BeyondMeansError
from beyondmeans.locks import acquire_lock
from beyondmeans.progress import show_progress
from beyondmeans.text import compute_digest

CMDSTAN_VERSION = "2.39"  # the version that is installed, and the oldest that CMDSTAN may name
PROGRAM = bundle.STAN_DIRECTORY / "ordinal.stan"

_LOCK_REMEDY = "Set BEYONDMEANS_CACHE to a directory on a file system that does."
_PROGRESS_FORMAT = "{desc} {elapsed}"
_COMPLETION_MARKER = ".done"  # created last, so that an interrupted installation or build restarts
# No flag depends on the processor, because one build serves every node of a cluster.
_CXX_FLAGS = "-DNDEBUG -fno-math-errno -fno-semantic-interposition -fvisibility=hidden"
_MAX_COMPILER_OUTPUT = 3000  # characters in an error message
_STAN_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_MAKEFILE_VERSION = re.compile(r"^CMDSTAN_VERSION\s*:?=\s*(\d+(?:\.\d+)+)", re.MULTILINE)


def get_cache_directory() -> Path:
    """Return the directory that holds CmdStan and the compiled programs."""
    return Path(os.environ.get("BEYONDMEANS_CACHE") or user_cache_path("beyondmeans")).resolve()


def get_build_directory(program: Path = PROGRAM, optimize: bool = True) -> Path:
    """Return the directory of a build, named by a digest of its code, CmdStan and compiler flags.

    The code is that of all Stan files next to `program`, without comments.
    """
    sources = [_STAN_COMMENT.sub("", path.read_text("utf-8")) for path in _list_sources(program)]
    cmdstan = os.environ.get("CMDSTAN") or CMDSTAN_VERSION
    flags = _CXX_FLAGS if optimize else ""
    digest = compute_digest(cmdstan, flags, *sources)
    return get_cache_directory() / "models" / f"{program.stem}-{digest}"


def is_built(program: Path = PROGRAM, optimize: bool = True) -> bool:
    """Return whether the cache has a complete build of the current code of `program`."""
    return _is_complete(get_build_directory(program, optimize))


def ensure_executable(program: Path = PROGRAM, optimize: bool = True) -> Path:
    """Return the path of the compiled `program`, after building it if the cache lacks it.

    Args:
        optimize: Whether to add this project's optimization flags to CmdStan's defaults.

    Raises:
        BeyondMeansError: If the cache is unusable, or CmdStan is unavailable or fails.
    """
    cache_directory = get_cache_directory()
    build_directory = get_build_directory(program, optimize)
    if not _is_complete(build_directory):
        try:
            cache_directory.mkdir(parents=True, exist_ok=True)
            with acquire_lock(cache_directory / "build.lock", _LOCK_REMEDY):
                if not _is_complete(build_directory):
                    _compile_program(program, build_directory, optimize)
                    (build_directory / _COMPLETION_MARKER).touch()
        except OSError as error:
            raise BeyondMeansError(_describe_cache_error(cache_directory, error)) from error
    return build_directory / program.stem


def _describe_cache_error(cache_directory: Path, error: OSError) -> str:
    return (
        f"Stan cannot be set up in {cache_directory}: {error.strerror}. Set BEYONDMEANS_CACHE to a "
        "writable directory with 3 GB of free space."
    )


def _list_sources(program: Path) -> list[Path]:
    return sorted(program.parent.glob("*.stan*"))


def _is_complete(directory: Path) -> bool:
    return os.access(directory / _COMPLETION_MARKER, os.F_OK)


def _compile_program(program: Path, build_directory: Path, optimize: bool) -> None:
    cmdstan_directory, build_variables = _ensure_cmdstan()
    build_directory.mkdir(parents=True, exist_ok=True)
    for source in _list_sources(program):
        shutil.copyfile(source, build_directory / source.name)
    executable = build_directory / program.stem
    executable.unlink(missing_ok=True)

    command = [build_variables.get("MAKE", "make")]
    if optimize:
        command.append(f"STANCFLAGS=--O1 --include-paths={build_directory}")
        command.append(f"CXXFLAGS_OPTIM={_CXX_FLAGS}")
    with show_progress(_PROGRESS_FORMAT, f"Compiling {program.name} (once; about two minutes)"):
        process = subprocess.run(
            [*command, executable],
            cwd=cmdstan_directory,
            env=os.environ | build_variables,
            capture_output=True,
            text=True,
        )
    if process.returncode:
        raise BeyondMeansError(
            f"{program.name} did not compile. If the path {get_cache_directory()} has spaces, set "
            f"BEYONDMEANS_CACHE to one without.\n{process.stderr[-_MAX_COMPILER_OUTPUT:]}"
        )


def _ensure_cmdstan() -> tuple[Path, dict[str, str]]:
    """Return CmdStan's directory, and the environment variables that select its compiler."""
    if user_directory := os.environ.get("CMDSTAN"):
        _validate_cmdstan(Path(user_directory))
        return Path(user_directory), {}

    prefix = get_cache_directory() / f"cmdstan-{CMDSTAN_VERSION}"
    if not _is_complete(prefix):
        shutil.rmtree(prefix, ignore_errors=True)
        try:
            with show_progress(_PROGRESS_FORMAT, "Installing CmdStan (once)"):
                _install_cmdstan(prefix)
        except Exception as error:  # rattler's errors share no base class
            raise BeyondMeansError(
                f"CmdStan could not be installed from conda-forge: {error}\nCheck the network, "
                "or set CMDSTAN to the directory of your own CmdStan."
            ) from error
        (prefix / _COMPLETION_MARKER).touch()
    bin_directory = prefix / "bin"
    compilers = [*bin_directory.glob("*-conda-*-c++"), *bin_directory.glob("*-apple-*-clang++")]
    build_variables = {"MAKE": str(bin_directory / "make"), "CXX": str(min(compilers))}
    return bin_directory / "cmdstan", build_variables


def _validate_cmdstan(directory: Path) -> None:
    """Raise unless `directory`, the value of CMDSTAN, holds a recent enough CmdStan."""
    remedy = (
        f"Set CMDSTAN to the directory of CmdStan {CMDSTAN_VERSION} or later, or unset it to have "
        "CmdStan installed automatically."
    )
    makefile = directory / "makefile"
    match = None
    if makefile.is_file():
        match = _MAKEFILE_VERSION.search(makefile.read_text("utf-8", errors="replace"))
    if match is None:
        raise BeyondMeansError(
            f"CMDSTAN is '{directory}', which has no makefile with a CMDSTAN_VERSION. {remedy}"
        )
    if _parse_version(match[1]) < _parse_version(CMDSTAN_VERSION):
        raise BeyondMeansError(
            f"CMDSTAN is '{directory}', which is CmdStan {match[1]} and too old. {remedy}"
        )


def _parse_version(text: str) -> tuple[int, ...]:
    return tuple(int(number) for number in text.split("."))


def _install_cmdstan(prefix: Path) -> None:
    """Install CmdStan and a C++ compiler from conda-forge."""
    import asyncio

    from rattler import Gateway, VirtualPackage, install, solve

    async def solve_and_install() -> None:
        records = await solve(
            ["conda-forge"],
            [f"cmdstan={CMDSTAN_VERSION}"],
            gateway=Gateway(cache_dir=get_cache_directory() / "index"),
            virtual_packages=VirtualPackage.detect(),
        )
        await install(
            records, prefix, cache_dir=get_cache_directory() / "packages", show_progress=False
        )

    asyncio.run(solve_and_install())
