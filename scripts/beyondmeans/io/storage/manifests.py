"""Manifests: the record of which published files beyondmeans wrote, and with which content.

There is one for each study, and one for the project-level files. Ownership of a file is never
inferred from its content: a file that no manifest lists belongs to the user.
"""

import csv
import io
import json
import os
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, Self

from beyondmeans import paths
from beyondmeans.errors import BeyondMeansError
from beyondmeans.io.storage.atomic_files import write_file
from beyondmeans.text import format_list

PROJECT = "project"  # the name of the manifest of the project-level files
_BINARY_SUFFIXES = (".nc", ".docx")


class FileChecksum(NamedTuple):
    """The size and CRC-32 of a file's content, and its modification time when it was written."""

    size: int
    crc32: int
    mtime_ns: int = 0

    @classmethod
    def from_content(cls, content: bytes) -> Self:
        return cls(len(content), zlib.crc32(content))

    def is_checksum_of(self, content: bytes) -> bool:
        return self.size == len(content) and self.crc32 == zlib.crc32(content)


class FileState(Enum):
    """How the file at a result's path compares with the manifest."""

    MISSING = auto()
    INTACT = auto()
    DAMAGED = auto()  # truncated, in a way that no edit leaves a file
    UNVERIFIED = auto()  # a result of a project that was stored without checksums
    EDITED = auto()
    FOREIGN = auto()


class OutputConflictError(BeyondMeansError):
    """A file that holds the user's work is at a path where a result must be written."""

    def __init__(self, conflicting_paths: Iterable[Path]) -> None:
        self.paths = list(dict.fromkeys(conflicting_paths))
        super().__init__(
            f"{format_list(self.paths, 10)}: beyondmeans did not write this file, or it has been "
            "edited since, and a result must be written at its path. It was left unchanged. Move, "
            "rename or delete it, or run in another directory."
        )


def normalize_line_endings(path: Path, content: bytes) -> bytes:
    """Undo the conversion to CRLF that a git checkout on Windows applies to text files."""
    if path.suffix in _BINARY_SUFFIXES:
        return content
    return content.replace(b"\r\n", b"\n")


def _is_truncated(path: Path, content: bytes) -> bool:
    """Return whether `content` ends where no file of this type can, as after a disk failure."""
    if not content or content.endswith(b"\0"):
        return True
    match path.suffix:
        case ".csv":
            rows = list(csv.reader(io.StringIO(content.decode(errors="replace"), newline="")))
            return not content.endswith(b"\n") and len(rows[-1]) < len(rows[0])
        case ".html" | ".svg":
            return f"</{path.suffix[1:]}>".encode() not in content
        case ".json":
            with suppress(ValueError):
                json.loads(content)
                return False
            return True
        case ".docx":
            return not zipfile.is_zipfile(io.BytesIO(content))
    return path.suffix == ".nc"


@dataclass
class Manifest:
    """The published files of one study, or of the project.

    Attributes:
        name: A study key, or `PROJECT`.
        files: By POSIX path, the checksums that the file may have. There are several while it is
            being replaced, and none if it was stored without a manifest.
        key: Digest of all that the files were computed from. None if that is unknown, or if they
            are only a part of the results.
        config_id: Identifies the config file of the run that wrote them, if that is known.
        entry: The config entry that a study belongs to, if known.
        contents: For the project, which studies its tables have rows for. None if unknown.
        linked_studies: For the project, the entry of each study that the index links, by its key.
        completed_project_key: For the project, the `compute_project_key` of the run, if that run
            brought every study up to date.
    """

    name: str
    files: dict[str, list[FileChecksum]] = field(default_factory=dict)
    key: str | None = None
    config_id: str | None = None
    entry: str | None = None
    contents: list[str] | None = None
    linked_studies: dict[str, str | None] = field(default_factory=dict)
    completed_project_key: str | None = None

    @classmethod
    def read(cls, name: str, root: Path = Path()) -> Self | None:
        """Return the manifest in the project directory `root`, or None if no copy is readable."""
        copies = []
        for directory in paths.MANIFEST_DIRECTORIES:
            with suppress(OSError, ValueError, TypeError):
                copies.append(cls(**json.loads((root / directory / f"{name}.json").read_bytes())))
        if not copies:
            return None
        # The copies differ if one directory was restored from an earlier version of the project.
        manifest = copies[0]
        files: dict[str, list[FileChecksum]] = {}
        for copy in copies:
            for path, checksums in copy.files.items():
                merged = [*files.get(path, []), *(FileChecksum(*values) for values in checksums)]
                files[path] = list(dict.fromkeys(merged))
        if any(copy.key != manifest.key for copy in copies):
            manifest.key = None
        # A manifest can come with a downloaded project, and must not reach outside the results.
        manifest.files = {path: files[path] for path in files if _is_result_location(Path(path))}
        return manifest

    def write(self) -> None:
        """Write a copy to each manifest directory, or delete them if a study has no files."""
        text = json.dumps(asdict(self))
        for directory in paths.MANIFEST_DIRECTORIES:
            path = directory / f"{self.name}.json"
            if self.files or self.name == PROJECT:
                write_file(path, text)
            else:
                path.unlink(missing_ok=True)

    @property
    def has_fits(self) -> bool:
        return any(path.endswith(".nc") for path in self.files)

    def get_state(self, path: Path, trust_mtime: bool = False) -> FileState:
        """Compare the file at `path` with its checksums.

        Args:
            trust_mtime: Do not read a file whose size and modification time are as recorded. This
                is fast, but must not decide whether a file may be replaced.
        """
        if not os.path.lexists(path):
            return FileState.MISSING
        checksums = self.files.get(path.as_posix())
        if checksums is None or path.is_symlink() or not path.is_file():
            return FileState.FOREIGN
        if not checksums:
            return FileState.UNVERIFIED
        status = path.stat()
        signatures = [(checksum.size, checksum.mtime_ns) for checksum in checksums]
        if trust_mtime and (status.st_size, status.st_mtime_ns) in signatures:
            return FileState.INTACT
        content = path.read_bytes()
        for variant in (content, normalize_line_endings(path, content)):
            if any(checksum.is_checksum_of(variant) for checksum in checksums):
                return FileState.INTACT
        is_shorter = len(content.rstrip(b"\0")) < max(checksum.size for checksum in checksums)
        if is_shorter and _is_truncated(path, content):
            return FileState.DAMAGED
        return FileState.EDITED

    def is_intact(self) -> bool:
        """Return whether every listed file is present and unchanged."""
        return all(
            self.get_state(Path(path), trust_mtime=True) is FileState.INTACT for path in self.files
        )

    def is_current(self, key: str) -> bool:
        """Return whether the files are complete and intact results for the inputs with `key`."""
        return self.key == key and self.is_intact()

    def find_conflicting_paths(self, planned_paths: Iterable[Path] = ()) -> list[Path]:
        """Return the edited files of this manifest, and foreign files at `planned_paths`."""
        candidates = dict.fromkeys([*map(Path, self.files), *planned_paths])
        return [
            path
            for path in candidates
            if self.get_state(path, trust_mtime=True) in (FileState.EDITED, FileState.FOREIGN)
        ]


def _is_result_location(path: Path) -> bool:
    is_inside = path.is_relative_to(paths.RESULTS) or path.is_relative_to(paths.REPORTS)
    return is_inside and ".." not in path.parts


def load_manifest(name: str) -> Manifest:
    """Return the manifest of a study or of the project, which is empty if none was written."""
    return Manifest.read(name) or Manifest(name)


def list_published_studies(root: Path = Path()) -> list[str]:
    """Return the key of every study that has a manifest in the project directory `root`."""
    return sorted(
        {
            f"{path.parent.name}/{path.stem}"
            for directory in paths.MANIFEST_DIRECTORIES
            for path in (root / directory).glob("*/*.json")
        }
    )
