"""One project's directory: its config file, which is saved on every edit, and its data files."""

import filecmp
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path, PureWindowsPath
from typing import Any

from beyondmeans.app.project.config_editing import (
    StudyKeys,
    parse_config_text,
    parse_studies,
    resolve_study_keys,
)
from beyondmeans.app.project.runner import Runner
from beyondmeans.config.files import FilesConfig
from beyondmeans.config.loader import load_config, resolve_data_paths, validate_study
from beyondmeans.config.study import StudyConfig
from beyondmeans.errors import BeyondMeansError, ConfigError
from beyondmeans.io.storage import atomic_files
from beyondmeans.text import compute_digest

CONFIG_PATH = Path("config/config.yaml")
NON_HIDDEN_GLOB = "[!.]*"

_DATA_DIRECTORY = Path("data")
_MAX_FILE_NAME_LENGTH = 60
_OWNER_ONLY_MODE = 0o600


class ConfigConflictError(BeyondMeansError):
    """The config file changed on disk after the version that an edit is based on was read."""


def to_upload_file_name(client_file_name: str) -> str:
    """Return a safe name for an uploaded file, without directories or glob characters.

    A long name is truncated at its start, to keep the extensions that identify the file's format.
    """
    name = re.sub(r"[^\w.-]+", "_", PureWindowsPath(client_file_name).name)
    return name[-_MAX_FILE_NAME_LENGTH:].lstrip("._-") or "data"


def _iter_numbered_names(name: str) -> Iterator[str]:
    yield name
    for number in count(2):
        yield f"{name}-{number}"


def find_unused_name(name: str, used_names: Collection[str]) -> str:
    """Return the first of `name`, `name-2`, `name-3`, ... not in `used_names`, ignoring case."""
    casefolded_names = {used_name.casefold() for used_name in used_names}
    return next(
        candidate
        for candidate in _iter_numbered_names(name)
        if candidate.casefold() not in casefolded_names
    )


def list_file_sections(keys: StudyKeys) -> list[dict[str, Any]]:
    """Return the mappings of a study that may have a `data` key: the study and its `join`."""
    if isinstance(keys.get("join"), dict):
        return [keys, keys["join"]]
    return [keys]


class Project:
    """A directory with a config file, the same as the command line uses. It need not exist yet.

    Attributes:
        key: Digest of the directory's path, which identifies the project in URLs.
        guessed_keys: For each study name, the config keys that were inferred from an upload and
            that the user has not yet edited or run.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.config_path = directory / CONFIG_PATH
        self.name = directory.name
        self.key = compute_digest(os.fsencode(directory))
        self.runner = Runner(directory)
        self.guessed_keys: dict[str, set[str]] = {}

    @property
    def exists(self) -> bool:
        """Whether the directory has a config file."""
        return self.config_path.is_file()

    def contains_path(self, path: Path) -> bool:
        """Return whether `path` is a file in the project, after resolving symbolic links."""
        return path.is_file() and path.resolve().is_relative_to(self.directory)

    def read_config_text(self) -> str:
        """Return the text of the config file, or "" if it does not exist."""
        if not self.exists:
            return ""
        try:
            return self.config_path.read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"{self.config_path} cannot be read as UTF-8 text.") from error

    def save_config_text(self, config_text: str, base_text: str) -> None:
        """Replace the config file atomically, keeping its permissions and any symbolic link.

        Args:
            config_text: The new text.
            base_text: The text that the edit started from.

        Raises:
            ConfigConflictError: If the file does not contain `base_text`.
        """
        if self.read_config_text() != base_text:
            raise ConfigConflictError(
                "The config file was changed elsewhere, so this was not saved."
            )
        target_path = self.config_path.resolve()
        with atomic_files.write_atomically(target_path) as temporary_path:
            temporary_path.write_text(config_text, encoding="utf-8")
            if target_path.exists():
                shutil.copymode(target_path, temporary_path)

    def build_study_config(self, keys: StudyKeys) -> StudyConfig:
        """Validate a study's keys, and resolve its data paths against the config's directory."""
        return resolve_data_paths(validate_study(keys, ""), self.config_path.parent)

    def load_entries(self) -> dict[str, StudyConfig]:
        """Load and validate every study of the config, including those of its study sheet."""
        return load_config(self.config_path)

    def resolve_files(self, patterns: object) -> list[Path]:
        """Return the absolute paths that a config value names, even if other keys are invalid.

        Args:
            patterns: The unvalidated value of `data` or `study_sheet`: a path or glob pattern, a
                list of them, or None.
        """
        pattern_list = patterns if isinstance(patterns, list) else [patterns]
        paths = [
            # Unlike Path.expanduser, this does not raise for an unknown user name.
            self.config_path.parent / os.path.expanduser(str(pattern))  # noqa: PTH111
            for pattern in pattern_list
            if pattern
        ]
        return [path.resolve() for path in FilesConfig(data=paths or None).data_files]

    def list_data_files(self) -> list[Path]:
        """Return the files that any study reads, as far as an invalid config allows.

        A path may occur more than once.
        """
        paths = []
        with suppress(ConfigError):
            config_text = self.read_config_text()
            for study_name in parse_studies(config_text):
                for section in list_file_sections(resolve_study_keys(config_text, study_name)):
                    paths += self.resolve_files(section.get("data"))
            # The studies of a study sheet are known only if the whole config is valid.
            for config in self.load_entries().values():
                paths += [path.resolve() for path in config.files]
        return paths

    def list_study_sheets(self) -> list[Path]:
        """Return the file that `study_sheet` names, or an empty list if there is none."""
        try:
            document = parse_config_text(self.read_config_text())
            return self.resolve_files(document.get("study_sheet"))
        except ConfigError:
            return []

    def list_selectable_files(self) -> list[str]:
        """Return the non-YAML files in `data/` and `config/`, as paths relative to `config/`."""
        directories = (self.directory / _DATA_DIRECTORY, self.config_path.parent)
        paths = [path for directory in directories for path in directory.glob(NON_HIDDEN_GLOB)]
        return [
            os.path.relpath(path, self.config_path.parent)
            for path in sorted(paths)
            if path.is_file() and path.suffix not in (".yaml", ".yml")
        ]

    def store_upload(self, upload_path: Path, client_file_name: str) -> str:
        """Copy an upload into `data/`, readable only by its owner, without replacing any file.

        If the name is in use by a file with the same content, that file is reused. Otherwise the
        name gets a numeric suffix.

        Returns:
            The stored file's path relative to the config's directory, as the key `data` takes it.
        """
        data_directory = self.directory / _DATA_DIRECTORY
        if not data_directory.resolve().is_relative_to(self.directory):
            raise BeyondMeansError(
                f"{data_directory} leads out of the project, so nothing is put there."
            )
        stem, dot, extensions = to_upload_file_name(client_file_name).partition(".")
        for numbered_stem in _iter_numbered_names(stem):
            path = data_directory / f"{numbered_stem}{dot}{extensions}"
            if not os.path.lexists(path):
                _copy_to_private_file(upload_path, path)
                break
            if self.contains_path(path) and filecmp.cmp(upload_path, path, shallow=False):
                break
        return os.path.relpath(path, self.config_path.parent)


def _copy_to_private_file(source_path: Path, target_path: Path) -> None:
    with atomic_files.translate_write_errors(target_path):
        target_path.parent.mkdir(parents=True, exist_ok=True)
        target_path.touch(_OWNER_ONLY_MODE, exist_ok=False)
        shutil.copyfile(source_path, target_path)
