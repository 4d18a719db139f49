"""A table of strings that keeps the file, row and column of each cell for error messages."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from beyondmeans.arrays import BoolArray, CodeArray
from beyondmeans.errors import StudyError
from beyondmeans.io.csv_tables import unescape_formulas
from beyondmeans.text import format_list, format_quoted_list

# For columns with few distinct values. Ids and weights remain strings.
CATEGORICAL_DTYPE = pl.Categorical(pl.Categories("beyondmeans"))

# Metadata columns start with a tab, which no normalized column name of a file does.
METADATA_PREFIX = "\t"
ROW_NUMBER_COLUMN = f"{METADATA_PREFIX}row"  # numbered as in a spreadsheet or data editor
FILE_COLUMN = f"{METADATA_PREFIX}file"  # present if several files are concatenated
# After reshaping, `HEADING_PREFIX + name` and `ROW_NUMBER_COLUMN + name` hold the original column
# name and row number of each cell of the column `name`.
HEADING_PREFIX = f"{METADATA_PREFIX}heading"

# NumPy copies indices to 64 bits before it uses them, and this many fit in the CPU cache.
CHUNK_ROW_COUNT = 2**15
MAX_ERROR_ROWS = 1000  # row numbers stored in a StudyError

_MAX_LISTED_ROWS = 5
_MAX_LISTED_VALUES = 8


class _DistinctValues(NamedTuple):
    """The sorted distinct strings of a column, with the polars category and row count of each."""

    texts: list[str]
    category_ids: CodeArray
    row_counts: CodeArray


@dataclass(frozen=True, eq=False)
class TextColumn:
    """A dictionary-encoded column of strings, so that each distinct value is parsed only once.

    Attributes:
        name: The column's name as the file spells it.
        cells: The string of each row, with "" for an empty cell. The series is unnamed, because
            polars may interpret a name as a regular expression.
        value_labels: The label of each code, as SPSS or Stata stores them, in the file's order.
    """

    name: str
    cells: pl.Series
    value_labels: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def values(self) -> list[str]:
        """The distinct values, sorted."""
        texts = self._distinct_values.texts
        if any(text.startswith("'") for text in texts):
            return unescape_formulas(texts)
        return texts

    @property
    def value_counts(self) -> CodeArray:
        """The number of rows that hold each of `values`."""
        return self._distinct_values.row_counts

    @cached_property
    def codes(self) -> CodeArray:
        """The index in `values` of each row's value."""
        value_count = len(self.value_counts)
        return self.expand_to_rows(np.arange(value_count), np.min_scalar_type(value_count))

    @property
    def is_blank(self) -> BoolArray:
        """Whether each row's cell is empty or only whitespace."""
        if self.cells.dtype == pl.String:
            return (self.cells.str.strip_chars() == "").to_numpy()
        return self.expand_to_rows([not value.strip() for value in self.values], bool)

    def expand_to_rows(self, by_value: ArrayLike, dtype: Any = None) -> NDArray[Any]:
        """Return `by_value[codes]`: an element for each row, from one for each of `values`."""
        by_value = np.asarray(by_value, dtype=dtype)
        category_ids = self._distinct_values.category_ids
        by_category = np.zeros(category_ids.max(initial=0) + 1, by_value.dtype)
        by_category[category_ids] = by_value
        by_row = np.zeros(len(self.cells), by_value.dtype)
        if not by_value.any():
            return by_row
        start = 0
        for chunk in self._category_id_chunks:
            by_category.take(chunk, out=by_row[start : start + len(chunk)], mode="clip")
            start += len(chunk)
        return by_row

    @cached_property
    def _categorical_cells(self) -> pl.Series:
        if self.cells.dtype == pl.String:
            return self.cells.cast(pl.Enum(self.cells.unique()))
        return self.cells

    @cached_property
    def _category_id_chunks(self) -> list[CodeArray]:
        """The polars category of each row, in chunks of at most `CHUNK_ROW_COUNT` rows."""
        arrays = (chunk.to_numpy() for chunk in self._categorical_cells.to_physical().get_chunks())
        return [
            array[start : start + CHUNK_ROW_COUNT]
            for array in arrays
            for start in range(0, len(array), CHUNK_ROW_COUNT)
        ]

    @cached_property
    def _distinct_values(self) -> _DistinctValues:
        category_ids, row_counts = self._count_categories()
        categories = cast(Any, self._categorical_cells.dtype).categories
        texts = [categories[category_id] for category_id in category_ids.tolist()]
        order = sorted(range(len(texts)), key=texts.__getitem__)
        sorted_texts = [texts[index] for index in order]
        return _DistinctValues(sorted_texts, category_ids[order], row_counts[order])

    def _count_categories(self) -> tuple[CodeArray, CodeArray]:
        """Return the categories that occur, and the row count of each."""
        chunks = self._category_id_chunks
        bin_count = max((int(chunk.max()) for chunk in chunks), default=0) + 1
        if bin_count >= min(CHUNK_ROW_COUNT, len(self.cells)):  # sorting is then faster
            return np.unique(self._categorical_cells.to_physical().to_numpy(), return_counts=True)
        row_counts = np.sum([np.bincount(chunk, minlength=bin_count) for chunk in chunks], axis=0)
        return np.flatnonzero(row_counts), row_counts[row_counts > 0]


@dataclass(frozen=True, eq=False)
class TextTable:
    """An immutable table of strings. Indexing it by name gives a `TextColumn`.

    Attributes:
        source_name: The name of the file in messages.
        frame: The data columns, under the names that were requested, and the metadata columns.
        headings: The file's spelling of each column name.
        value_labels: The label of each code, for each column.
        joined_source_names: The name of the file that each joined column came from.
        notes: Remarks on how the data were read, for the report.
        warnings: Signs that the data may have been misread, for the report.
        unread_columns: The names of the file's other columns.
    """

    source_name: str
    frame: pl.DataFrame
    headings: Mapping[str, str] = field(default_factory=dict)
    value_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    joined_source_names: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    unread_columns: tuple[str, ...] = ()

    def __len__(self) -> int:
        return self.frame.height

    def __contains__(self, name: str) -> bool:
        return name in self.frame.columns

    def __getitem__(self, name: str) -> TextColumn:
        return self.columns[name]

    @cached_property
    def columns(self) -> dict[str, TextColumn]:
        """The data columns by name, without the metadata columns."""
        return {
            name: TextColumn(
                self.headings.get(name, name), cells.alias(""), self.value_labels.get(name, {})
            )
            for name, cells in self.frame.to_dict().items()
            if not name.startswith(METADATA_PREFIX)
        }

    @property
    def row_numbers(self) -> CodeArray:
        """The number of each row in its file."""
        return self.frame[ROW_NUMBER_COLUMN].to_numpy()

    def select_rows(self, rows: CodeArray) -> Self:
        """Return the rows at the given indices, in that order."""
        return replace(self, frame=self.frame[rows])

    def filter(self, keep: BoolArray) -> Self:
        """Return the rows for which the mask `keep` is true."""
        if keep.all():
            return self
        return replace(self, frame=self.frame.filter(pl.Series(keep)))

    def add_columns(self, columns: Mapping[str, Any]) -> Self:
        """Return the table with `columns` added. They replace any of the same name."""
        if not columns:
            return self
        series = [pl.Series(name, cells) for name, cells in columns.items()]
        return replace(self, frame=self.frame.with_columns(series))

    def select_columns(self, names: Iterable[str]) -> Self:
        """Return only the named columns. Metadata columns are kept only if they are named."""
        series = [self.frame[name] for name in dict.fromkeys(names)]
        return replace(self, frame=pl.DataFrame(series))

    def drop_columns(self, names: Iterable[str]) -> Self:
        """Return the table without the named columns and their metadata columns."""
        prefixes = ("", ROW_NUMBER_COLUMN, HEADING_PREFIX)
        dropped_names = {prefix + name for name in names for prefix in prefixes}
        kept_series = [series for series in self.frame if series.name not in dropped_names]
        if len(kept_series) == self.frame.width:
            return self
        return replace(self, frame=pl.DataFrame(kept_series))

    def add_notes(self, *notes: str) -> Self:
        """Return the table with `notes` appended."""
        return replace(self, notes=(*self.notes, *notes)) if notes else self

    def add_warnings(self, *warnings: str) -> Self:
        """Return the table with `warnings` appended."""
        return replace(self, warnings=(*self.warnings, *warnings)) if warnings else self

    def format_rows(self, row_mask: BoolArray, column: str = "") -> str:
        """Name the masked rows for a message, as in "rows 2, 7" or "row 3 of lab1".

        Args:
            column: The column concerned, if its cells were reshaped or joined from other rows.
        """
        locations = self._locate_rows(row_mask, column)
        first_locations = locations.head(_MAX_LISTED_ROWS).rows()
        labels = [" of ".join(map(str, location)) for location in first_locations]
        noun = "rows" if len(locations) > 1 else "row"
        return f"{noun} {format_list(labels, _MAX_LISTED_ROWS, total_count=len(locations))}"

    def raise_for_values(self, name: str, bad_values: ArrayLike, problem: str) -> None:
        """Call `raise_for_rows` for the rows of column `name` that hold an invalid value.

        Args:
            bad_values: Whether each of the column's `values` is invalid.
        """
        if np.any(bad_values):
            self.raise_for_rows(name, self[name].expand_to_rows(bad_values, bool), problem)

    def raise_for_rows(
        self, name: str, bad_rows: BoolArray, problem: str, key: str | None = None
    ) -> None:
        """Raise a `StudyError` that gives the file, column, rows and values, if any row is invalid.

        Args:
            name: The column. If it was stacked from several, only the first invalid one is named.
            bad_rows: Whether each row is invalid.
            problem: What is wrong with the values, and the remedy. It must not quote them.
            key: The config key at fault.
        """
        if not bad_rows.any():
            return
        heading = self[name].name
        if HEADING_PREFIX + name in self:
            headings = self.frame[HEADING_PREFIX + name].cast(pl.String)
            heading = headings[int(bad_rows.argmax())]
            bad_rows = bad_rows & (headings == heading).to_numpy()
        values = self[name].cells.filter(bad_rows).unique(maintain_order=True).to_list()
        source = self.joined_source_names.get(name, self.source_name)
        location = f"{source}, column '{heading}', {self.format_rows(bad_rows, name)}"
        raise StudyError(
            f"{location}: {format_quoted_list(values, _MAX_LISTED_VALUES)}: {problem}",
            redacted=f"{location}: {problem}",
            key=key,
            column=heading,
            rows=self._locate_rows(bad_rows, name).to_series().head(MAX_ERROR_ROWS).to_list(),
        )

    def _locate_rows(self, row_mask: BoolArray, column: str) -> pl.DataFrame:
        """Return the distinct row numbers of the masked rows, with their file if it varies."""
        row_number_column = ROW_NUMBER_COLUMN + column
        if row_number_column not in self:
            row_number_column = ROW_NUMBER_COLUMN
        series = [self.frame[row_number_column]]
        if FILE_COLUMN in self and column not in self.joined_source_names:
            series.append(self.frame[FILE_COLUMN])
        return pl.DataFrame(series).filter(pl.Series(row_mask)).unique(maintain_order=True)
