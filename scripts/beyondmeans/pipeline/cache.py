"""The workflow's intermediate files. Each job writes plain files into a directory of its own.

The directory's name holds a digest of everything that the job depends on, so no modification time
matters, and going back to an earlier setting finds its fits again.
"""

import json
import os
import shutil
import zlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from beyondmeans import paths
from beyondmeans.errors import BeyondMeansError
from beyondmeans.io.storage.atomic_files import write_file

RUNS = paths.CACHE / "runs"
COUNTS = paths.CACHE / "counts"
PLAN = paths.CACHE / "plan"
EXPORTS = paths.CACHE / "exports"
COMPILED = paths.CACHE / "stan"
RUN_LOCK = paths.CACHE / "run.lock"
PUBLICATION_LOCK = paths.CACHE / "publication.lock"
LOCK_REMEDY = "Run in a directory on another file system, or have this one mounted with `flock`."
_STUDY_DIRECTORIES = (paths.CACHE / "studies", paths.CACHE / "pooled")

_CHECKSUM_FILE = "checksums.json"  # written last, so that it marks a directory as complete
_COSTLY_PREFIXES = ("fit-", "compare-", "simulate-")
MAX_UNUSED_BYTES = 2**30  # of costly outputs that the current config does not need


def write_outputs(directory: Path, contents: Mapping[Path, bytes]) -> None:
    """Write a job's files, which must lie within `directory`, and then their checksums."""
    checksums = {}
    for path, content in contents.items():
        write_file(path, content)
        checksums[path.relative_to(directory).as_posix()] = (len(content), zlib.crc32(content))
    write_file(directory / _CHECKSUM_FILE, json.dumps(checksums))


def is_complete(directory: Path) -> bool:
    """Return whether all the files of a job's directory are there, with their recorded sizes."""
    try:
        checksums = json.loads((directory / _CHECKSUM_FILE).read_bytes())
        sizes = {name: size for name, (size, _) in checksums.items()}
        return all((directory / name).stat().st_size == size for name, size in sizes.items())
    except OSError, ValueError:
        return False


def read_output(path: Path) -> bytes:
    """Return the content of a job's file. If it is corrupt, the next run repeats that job."""
    directory = next(parent for parent in path.parents if (parent / _CHECKSUM_FILE).exists())
    checksums = json.loads((directory / _CHECKSUM_FILE).read_bytes())
    content = path.read_bytes()
    if checksums.get(path.relative_to(directory).as_posix()) != [len(content), zlib.crc32(content)]:
        (directory / _CHECKSUM_FILE).write_bytes(b"")
        raise BeyondMeansError(f"{path} does not match its checksum. Run again, to recompute it.")
    return content


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def remove_others(directory: Path, kept_paths: Collection[Path]) -> None:
    """Remove every entry of `directory` that is not one of `kept_paths`."""
    for path in directory.glob("*"):
        if path not in kept_paths:
            _remove(path)


def remove_job_directories(directories: Iterable[Path]) -> None:
    for directory in directories:
        if directory.exists():
            _remove(directory)


def prune_cache(
    used_directories: Collection[Path], max_unused_bytes: int = MAX_UNUSED_BYTES
) -> None:
    """Remove incomplete job directories, and those that the current plan does not use.

    Unused fits, comparisons and simulations are kept up to `max_unused_bytes` in all, the most
    recently used first.
    """
    known_entries = [RUNS, COUNTS, PLAN, EXPORTS, COMPILED, RUN_LOCK, PUBLICATION_LOCK]
    remove_others(paths.CACHE, [*known_entries, *_STUDY_DIRECTORIES])
    remove_others(COUNTS, used_directories)
    exports = (path for path in used_directories if path.parent == EXPORTS)
    remove_others(EXPORTS, set(filter(is_complete, exports)))

    unused_directories = []
    for study_directory in (path for parent in _STUDY_DIRECTORIES for path in parent.glob("*")):
        for directory in list(study_directory.glob("*")):
            if not is_complete(directory):
                _remove(directory)
            elif directory in used_directories:
                os.utime(directory)
            elif directory.name.startswith(_COSTLY_PREFIXES):
                unused_directories.append(directory)
            else:
                _remove(directory)

    unused_bytes = 0
    for directory in sorted(unused_directories, key=os.path.getmtime, reverse=True):
        unused_bytes += sum(path.stat().st_size for path in directory.iterdir())
        if unused_bytes > max_unused_bytes:
            _remove(directory)
