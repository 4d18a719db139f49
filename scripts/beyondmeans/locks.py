"""Locks that the operating system releases when their process ends, however it ends."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from beyondmeans.errors import BeyondMeansError


@contextmanager
def acquire_lock(path: Path, remedy: str, blocking: bool = True) -> Iterator[None]:
    """Hold an exclusive lock on `path`.

    Args:
        remedy: What to do if the file system has no locks. The fallback of locking by a file's
            existence is not used, since a killed job would block every later run.
        blocking: If False, raise `filelock.Timeout` when another process holds the lock.
    """
    lock = FileLock(path, blocking=blocking, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        raise BeyondMeansError(
            f"{path} cannot be locked: its file system does not support flock. {remedy}"
        ) from error
    try:
        yield
    finally:
        lock.release()
