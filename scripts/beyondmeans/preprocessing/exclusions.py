"""The remaining rows of one study, with a log of its exclusions and messages."""

from dataclasses import dataclass, field

import numpy as np

from beyondmeans.arrays import BoolArray
from beyondmeans.errors import InsufficientDataError, StudyError
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.text import format_list

# Internal column: the number of file rows that were merged into each row. Absent means 1.
SOURCE_ROW_COUNT_COLUMN = "\tsource row count"

type RowsByReason = dict[str, BoolArray]
"""For each exclusion reason, a mask of the rows to which it applies."""


@dataclass
class ExclusionLog:
    """The remaining rows of one study, with a log of its exclusions and messages.

    Rows leave only through `exclude_rows`, so the rows read equal those counted plus those
    excluded. Only `hints` may quote a respondent's values: a note, warning or error that quotes
    them needs a `redacted` version, which is stored in its place.

    Attributes:
        table: The rows that are not yet excluded.
        exclusions: Number of excluded file rows, by reason.
        notes: Stored sentences that describe choices made for the user.
        warnings: Stored sentences that describe signs of an error.
        hints: Sentences for the terminal alone.
    """

    table: TextTable
    exclusions: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)

    def exclude_rows(self, rows_by_reason: RowsByReason) -> BoolArray:
        """Drop each marked row under its first reason, and return the mask of the rows kept.

        Raises:
            InsufficientDataError: If no row is left.
        """
        is_kept = np.ones(len(self.table), dtype=bool)
        for reason, is_marked in rows_by_reason.items():
            row_count = self._count_source_rows(is_marked & is_kept)
            if row_count:
                self.exclusions[reason] = self.exclusions.get(reason, 0) + row_count
                is_kept &= ~is_marked
        if not is_kept.any():
            raise self.build_insufficient_data_error(
                f"no row is left to count.{self.format_exclusions()}"
            )
        self.table = self.table.filter(is_kept)
        return is_kept

    def _count_source_rows(self, is_selected: BoolArray) -> int:
        if SOURCE_ROW_COUNT_COLUMN in self.table:
            return int(self.table.frame[SOURCE_ROW_COUNT_COLUMN].to_numpy()[is_selected].sum())
        return int(np.count_nonzero(is_selected))

    def format_exclusions(self) -> str:
        """Return a sentence on the exclusions so far, after a space, or "" if there are none."""
        if not self.exclusions:
            return ""
        reasons = [f"{reason} ({row_count:,})" for reason, row_count in self.exclusions.items()]
        return f" Rows excluded: {format_list(reasons)}."

    def add_note(self, message: str, redacted: str | None = None) -> None:
        """Store a note. If `redacted` differs, it is stored, and `message` becomes a hint."""
        self._add_message(self.notes, message, redacted)

    def add_warning(self, message: str, redacted: str | None = None) -> None:
        """Store a warning. If `redacted` differs, it is stored, and `message` becomes a hint."""
        self._add_message(self.warnings, message, redacted)

    def _add_message(self, stored: list[str], message: str, redacted: str | None) -> None:
        if redacted in (None, message):
            stored.append(message)
        else:
            stored.append(redacted)
            self.hints.append(message)

    def build_error(
        self,
        problem: str,
        key: str | None,
        column: str | None = None,
        *,
        redacted: str | None = None,
        error_type: type[StudyError] = StudyError,
    ) -> StudyError:
        """Return an error whose message names the data file and then the `problem`.

        Args:
            problem: The message for the terminal.
            key: The config key at fault.
            column: The data column at fault.
            redacted: The version to store, if `problem` quotes respondents' values.
            error_type: The class of the error.
        """
        source = self.table.source_name
        if redacted is not None:
            redacted = f"{source}: {redacted}"
        return error_type(f"{source}: {problem}", key=key, column=column, redacted=redacted)

    def build_insufficient_data_error(
        self, problem: str, key: str | None = None, *, redacted: str | None = None
    ) -> StudyError:
        """Return an error for valid rows that are too few, which skips one site of a split."""
        return self.build_error(problem, key, redacted=redacted, error_type=InsufficientDataError)
