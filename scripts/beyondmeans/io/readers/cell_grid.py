"""The data source for text files and workbooks: a grid of cells with a header near the top."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Self, override

import numpy as np
import polars as pl

from beyondmeans.errors import StudyError
from beyondmeans.io.csv_tables import unescape_formulas
from beyondmeans.io.readers.data_source import DataSource, normalize_header
from beyondmeans.io.readers.header_detection import HeaderLayout, TextRow, detect_header
from beyondmeans.io.readers.text_table import MAX_ERROR_ROWS, METADATA_PREFIX, TextTable
from beyondmeans.text import pluralize

# Whether a row has a non-blank cell after the last named column.
_OVERFLOW_COLUMN = f"{METADATA_PREFIX}overflow"


@dataclass(frozen=True, eq=False)
class CellGridSource(DataSource):
    """A `DataSource` that skips header and blank rows, and rejects rows longer than the header.

    Attributes:
        data_cells: All rows below the header.
        first_data_rows: The first of those rows, for diagnosing a missing column.
    """

    data_cells: pl.LazyFrame = field(default_factory=pl.LazyFrame)
    first_data_rows: Sequence[TextRow] = ()

    @classmethod
    def from_cells(
        cls,
        source: str,
        cells: pl.LazyFrame,
        first_rows: Sequence[TextRow],
        expected_names: Sequence[str],
    ) -> Self:
        """Detect the header of a grid of strings, and open the rows below it.

        Args:
            source: The name of the file in messages.
            cells: All rows, including the header.
            first_rows: The first rows of `cells`, in which to search for the header.
            expected_names: Column names by which to recognise the header.
        """
        if not _has_text(first_rows):
            raise StudyError(
                f"{source} is empty. Check `data`, or export the file again.", key="data"
            )
        header = detect_header(first_rows, expected_names)
        data_start = header.row_index + 1 + header.extra_row_count
        data_cells = cells.slice(data_start)
        metadata_columns = []
        if len(cells.collect_schema()) > len(header.names):
            has_overflow = pl.nth(len(header.names)).str.contains(r"\S").fill_null(False)
            metadata_columns.append(has_overflow.alias(_OVERFLOW_COLUMN))
        return cls(
            source,
            normalize_header(unescape_formulas(header.names)),
            lambda indices: data_cells.select(pl.nth(indices), *metadata_columns),
            alternative_headers=[normalize_header(row) for row in header.alternative_names],
            first_row_number=data_start + 1,
            notes=_describe_skipped_rows(header, first_rows),
            data_cells=data_cells,
            first_data_rows=first_rows[data_start:],
        )

    @override
    def read(
        self, columns: Sequence[str] | None = None, high_cardinality_columns: Collection[str] = ()
    ) -> TextTable:
        table = super().read(columns, high_cardinality_columns)
        if _OVERFLOW_COLUMN in table:
            self._validate_row_lengths(table)
        return self._drop_blank_rows(table.drop_columns([_OVERFLOW_COLUMN]))

    @override
    def _diagnose_missing_column(self, name: str) -> str | None:
        if len(self.header) == 1 and any(separator in self.header[0] for separator in ",;\t"):
            return (
                "Each whole line is one cell, as after Excel has opened and saved a file with "
                "another separator. Use the original export, or Excel's Text to Columns."
            )
        if any(f'"{name}":' in cell for row in self.first_data_rows for cell in row):
            return "It is a key of JSON inside a cell. Export each answer as a separate column."
        return super()._diagnose_missing_column(name)

    def _validate_row_lengths(self, table: TextTable) -> None:
        if not table.frame[_OVERFLOW_COLUMN].any():
            return
        has_overflow = table.frame[_OVERFLOW_COLUMN].to_numpy()
        raise StudyError(
            f"{table.source_name}, {table.format_rows(has_overflow)}: more cells than the "
            f"{len(self.header)} column names, so values may be in the wrong columns. Name every "
            "column, and put quotes around cells that hold the separator, such as a decimal comma.",
            key="data",
            rows=table.row_numbers[has_overflow][:MAX_ERROR_ROWS].tolist(),
        )

    def _drop_blank_rows(self, table: TextTable) -> TextTable:
        """Drop rows that are blank in every column of the file, including the unread columns."""
        may_be_blank = np.ones(len(table), dtype=bool)
        # Categorical columns are the cheapest to test, and the unread columns the most expensive.
        columns = sorted(table.columns.values(), key=lambda column: column.cells.dtype == pl.String)
        for column in columns:
            may_be_blank &= column.is_blank
            if not may_be_blank.any():
                return table
        has_text = pl.any_horizontal(pl.all().fill_null("").str.strip_chars() != "")
        return table.filter(self.data_cells.select(has_text).collect().to_series().to_numpy())


def _has_text(rows: Sequence[TextRow]) -> bool:
    return any(cell.strip() for row in rows for cell in row)


def _describe_skipped_rows(header: HeaderLayout, first_rows: Sequence[TextRow]) -> tuple[str, ...]:
    notes = []
    if _has_text(first_rows[: header.row_index]):
        row_number = header.row_index + 1
        notes.append(f"The column names are in row {row_number}. The rows above were skipped.")
    if header.extra_row_count:
        extra_rows = pluralize(header.extra_row_count, "further header row")
        notes.append(f"{extra_rows} below the column names: skipped.")
    return tuple(notes)
