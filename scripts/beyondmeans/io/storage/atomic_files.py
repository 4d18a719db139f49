"""Atomic file writes: a file is either complete or absent, even if the process is killed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from beyondmeans.errors import BeyondMeansError

TEMPORARY_SUFFIX = ".beyondmeans-tmp"


def get_temporary_path(path: Path) -> Path:
    """Return the hidden sibling that is written first, and then renamed to `path`."""
    return path.with_name(f".{path.name}{TEMPORARY_SUFFIX}")


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Turn an OSError raised while `path` is written into a BeyondMeansError with a remedy."""
    try:
        yield
    except OSError as error:
        with suppress(OSError):
            get_temporary_path(path).unlink()
        cause = f"{error.strerror}. Free some space, or use a directory that you can write to"
        for parent in path.parents:
            if os.path.isfile(parent):  # noqa: PTH113, which unlike Path.is_file never raises
                cause = f"{parent} is a file, where a directory was expected. Move it away"
        raise BeyondMeansError(f"{path} cannot be written: {cause}.") from error


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, and rename it to `path` if the block succeeds."""
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        yield get_temporary_path(path)
        get_temporary_path(path).replace(path)


def write_file(path: Path, content: bytes | str) -> None:
    """Write `content` atomically, creating parent directories. Text is encoded as UTF-8."""
    if isinstance(content, str):
        content = content.encode()
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
