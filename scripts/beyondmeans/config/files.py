"""Config keys that locate a study's data files."""

import codecs
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from beyondmeans.config.base import ConfigSection, OneOrMany, list_configured

_IGNORED_FILE_PREFIXES = (".", "~$")  # hidden files, and Excel's lock files


def _normalize_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError, UnicodeError:
        raise ValueError("should be a character encoding, such as cp1250, cp1251 or gbk") from None
    return codecs.lookup(name).name


Encoding = Annotated[str, AfterValidator(_normalize_encoding)]


class JoinConfig(ConfigSection):
    """A second file that adds columns. It has one row for each value of `by`."""

    data: Path
    """The file to join, relative to the config file."""
    by: OneOrMany[str] = Field(min_length=1)
    """The key column, or columns, that both files have."""
    sheet: str | None = None
    """The sheet of the file to join. Default: the first."""
    encoding: Encoding | None = None
    """The character encoding of the file to join. Default: the study's `encoding`."""


class FilesConfig(ConfigSection):
    """The files that hold the study's data."""

    data: Path | Annotated[list[Path], Field(min_length=1)] | None = None
    """The data file, relative to the config file. The files of a list, a directory or a glob such
    as `labs/*.csv` are concatenated, and the column `file` names each row's source."""
    sheet: str | None = None
    """The sheet of a workbook, or the data frame of an .RData file. Default: the first."""
    encoding: Encoding | None = None
    """The character encoding of a text file, such as `cp1250`, `cp1251` or `gbk`. Default: detected
    among UTF-8, UTF-16 and Windows-1252."""
    join: JoinConfig | None = None
    """A second file with more columns, such as the group: `{data: FILE, by: COLUMN}`."""

    @property
    def data_files(self) -> list[Path]:
        """The files to concatenate, with directories and globs expanded.

        The joined file is excluded. A path that matches nothing is kept, for the reader to report.
        """
        paths = self.data if isinstance(self.data, list) else list_configured(self.data)
        joined_file = self.join.data if self.join else None
        files = []
        for path in paths:
            matches = [file for file in _expand_path(path) if file != joined_file]
            files.extend(matches or [path])
        return list(dict.fromkeys(files))

    @property
    def files(self) -> list[Path]:
        """Every file that the study reads: `data_files`, then the joined file."""
        if self.join:
            return [*self.data_files, self.join.data]
        return self.data_files


def _expand_path(path: Path) -> list[Path]:
    """Return the sorted files of a directory or glob, or else `path` itself."""
    has_wildcard = "*" in str(path) or "?" in str(path)
    if path.is_file() or not (path.is_dir() or has_wildcard):
        return [path]
    directory = next((parent for parent in (path, *path.parents) if parent.is_dir()), path)
    pattern = "*" if directory == path else str(path.relative_to(directory))
    try:
        matches = sorted(directory.glob(pattern))
    except ValueError:  # an invalid pattern, such as `a**b`
        return []
    return [
        file
        for file in matches
        if file.is_file() and not file.name.startswith(_IGNORED_FILE_PREFIXES)
    ]
