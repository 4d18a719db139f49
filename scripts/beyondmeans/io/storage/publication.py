"""Publishes results at their documented paths. No other module changes a published file.

A result is overwritten only by its successor, and only if it is exactly as it was written. Any
other result that must give way is moved to a backup directory.
"""

import shutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import count
from pathlib import Path

from beyondmeans import paths
from beyondmeans.io.storage.atomic_files import translate_write_errors, write_file
from beyondmeans.io.storage.manifests import (
    FileChecksum,
    FileState,
    Manifest,
    OutputConflictError,
    load_manifest,
    normalize_line_endings,
)

_TOP_LEVEL_DEPTH = 3  # ".", "results" and "results/studies" stay, even when they are empty


def choose_backup_directory() -> Path:
    """Return the backup directory for a run that starts now. It is created on first use."""
    return paths.BACKUPS / f"{datetime.now():%Y-%m-%d_%H%M%S}"


def publish_outputs(
    manifest: Manifest,
    contents: Mapping[Path, bytes],
    backup_directory: Path,
    *,
    keep_other_files: bool = False,
    back_up_all: bool = False,
) -> None:
    """Replace the files of a study or of the project with `contents`, and record them.

    If the process is killed at any point, the stored manifest still accounts for every file.

    Args:
        manifest: The name and metadata to record. Its `files` are ignored.
        contents: The new files, by path.
        backup_directory: Receives earlier results that have no successor or cannot be verified.
        keep_other_files: Leave earlier results that are not in `contents` in place.
        back_up_all: Back up earlier results that have a successor too. So does a run with another
            config file, whose results are no successors even if they have the same paths.

    Raises:
        OutputConflictError: If a file to be replaced or removed was edited or is foreign.
    """
    stored = load_manifest(manifest.name)
    if stored.config_id not in (None, manifest.config_id):
        back_up_all = True
    affected_paths = list(contents)
    if not keep_other_files:
        affected_paths += [Path(path) for path in stored.files if Path(path) not in contents]

    states = {path: stored.get_state(path) for path in affected_paths}
    unchanged = {path for path in contents if _has_content(path, contents[path])}
    if unchanged == set(affected_paths):
        back_up_all = False
    conflicting_paths = [
        path
        for path, state in states.items()
        if state in (FileState.EDITED, FileState.FOREIGN) and path not in unchanged
    ]
    if conflicting_paths:
        raise OutputConflictError(conflicting_paths)

    backup_paths = []
    for path, state in states.items():
        is_superseded = path in unchanged or (state is FileState.INTACT and path in contents)
        if state is not FileState.MISSING and (back_up_all or not is_superseded):
            backup_paths.append(path)
    _move_to_backup(backup_paths, backup_directory)
    unchanged -= set(backup_paths)

    kept_files = {path: stored.files[path] for path in stored.files if Path(path) not in states}
    checksums = {path: FileChecksum.from_content(content) for path, content in contents.items()}
    pending_files = {
        path.as_posix(): [checksum, *stored.files.get(path.as_posix(), [])]
        for path, checksum in checksums.items()
    }
    replace(
        manifest, files=kept_files | pending_files, key=None, completed_project_key=None
    ).write()

    written_files = {}
    for path, content in contents.items():
        if path not in unchanged:
            write_file(path, content)
        checksum = checksums[path]._replace(mtime_ns=path.stat().st_mtime_ns)
        written_files[path.as_posix()] = [checksum]
    replace(manifest, files=kept_files | written_files).write()


def _has_content(path: Path, content: bytes) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    existing = path.read_bytes()
    return content in (existing, normalize_line_endings(path, existing))


def _move_to_backup(result_paths: Iterable[Path], backup_directory: Path) -> None:
    """Move files, with their relative paths, to a directory that holds none of them yet."""
    result_paths = list(result_paths)
    if not result_paths:
        return
    directory = backup_directory
    for number in count(2):
        if not any((directory / path).exists() for path in result_paths):
            break
        directory = backup_directory.with_name(f"{backup_directory.name}-{number}")
    with translate_write_errors(directory), suppress(FileExistsError):
        directory.mkdir(parents=True)
        # A job's standard output goes to its log, and this is for the terminal.
        print(f"Earlier results were moved to {directory}.", file=sys.__stdout__, flush=True)
    for path in result_paths:
        with translate_write_errors(directory / path):
            (directory / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, directory / path)
        with suppress(OSError):
            for parent in path.parents[:-_TOP_LEVEL_DEPTH]:
                parent.rmdir()
