"""Keeps the names of stacked data files, which can be participant ids, out of stored messages.

Preprocessing knows such a file only by an alias, such as "data file 3", so no message can leak its
name. The real names are put back at the end, in the text that only the terminal shows.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from beyondmeans.config.data import DataConfig
from beyondmeans.preprocessing.combine import get_file_labels
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.text import format_list

_ALIAS_PATTERN = re.compile(r"\bdata file [0-9]+\b")
_MAX_LISTED_ALIASES = 25


@dataclass(frozen=True)
class DataFileName:
    """The names of one data file.

    Attributes:
        path: The file's path.
        label: Its name on the terminal, and its value in the column `file`.
        alias: Its name in stored messages, or None if they may use the real name.
    """

    path: Path
    label: str
    alias: str | None = None

    def redact_text(self, text: str) -> str:
        """Replace the file's path and name by its alias, in a message from a file reader."""
        if self.alias is None:
            return text
        spellings = [str(self.path.absolute()), str(self.path), self.path.name]
        file_pattern = "|".join(map(re.escape, spellings))
        # A sheet is often named after its file or its participant.
        sheet_pattern = f"'{re.escape(self.path.stem)}'"
        pattern = rf"(?<![\w.])(?:{file_pattern})(?!\w)(?:, sheet '[^']*')?|{sheet_pattern}"
        return re.sub(pattern, self.alias, text)


def list_data_file_names(config: DataConfig) -> list[DataFileName]:
    """Return the names of the files of `data`. All have aliases, unless `data` names just one."""
    paths = config.data_files
    if len(paths) == 1 and config.data in (paths[0], paths):
        return [DataFileName(paths[0], paths[0].name)]
    labeled_paths = zip(paths, get_file_labels(paths), strict=True)
    return [
        DataFileName(path, label, f"data file {number}")
        for number, (path, label) in enumerate(labeled_paths, start=1)
    ]


def restore_file_names(
    results: list[PreprocessingResult], file_names: Sequence[DataFileName]
) -> list[PreprocessingResult]:
    """Put the real file names in each result's error and hints, and add a key to the aliases."""
    labels = {name.alias: name.label for name in file_names if name.alias}
    if not labels:
        return results
    return [_restore_labels(result, labels) for result in results]


def _restore_labels(result: PreprocessingResult, labels: dict[str, str]) -> PreprocessingResult:
    def replace_aliases(text: str) -> str:
        return _ALIAS_PATTERN.sub(lambda match: labels.get(match[0], match[0]), text)

    if result.error:
        result.error.args = (replace_aliases(str(result.error)),)
    hints = [replace_aliases(hint) for hint in result.hints]
    stored_text = " ".join([result.skipped or "", *result.warnings, *result.notes])
    aliases = dict.fromkeys(_ALIAS_PATTERN.findall(stored_text))
    entries = [f"{alias} is {labels[alias]}" for alias in aliases if alias in labels]
    if entries:
        hints.append(f"In these messages, {format_list(entries, _MAX_LISTED_ALIASES)}.")
    return replace(result, hints=hints)
