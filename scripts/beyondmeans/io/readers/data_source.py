"""An opened file or data frame, whose column names are known and whose cells are read on demand."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from beyondmeans.errors import StudyError, suggest_choice
from beyondmeans.io.readers.string_conversion import (
    cast_columns_to_strings,
    convert_pandas_series,
    format_cell_value,
)
from beyondmeans.io.readers.text_table import (
    CATEGORICAL_DTYPE,
    METADATA_PREFIX,
    ROW_NUMBER_COLUMN,
    TextTable,
)
from beyondmeans.text import collapse_whitespace, format_list, format_quoted_list, normalize_label

_NUMBERED_NAME_PATTERN = re.compile(r"(?P<name>.*) \(column (?P<number>[1-9][0-9]*)\)")
_GUESSED_ENCODING_WARNING = (
    "{source} was taken to be in Windows-1252. If its labels look garbled, name its code page, as "
    "in `encoding: cp1250`, `cp1251` or `gbk`. If not, `encoding: cp1252` confirms it."
)


def normalize_header(cells: Sequence[object]) -> list[str]:
    """Return the column names in a header row. A blank third cell gives `column_3`."""
    return [
        collapse_whitespace(str(cell)) or f"column_{number}"
        for number, cell in enumerate(cells, start=1)
    ]


@dataclass(frozen=True, eq=False)
class DataSource:
    """A table whose columns can be looked up by name, and then read as strings.

    Attributes:
        source_name: The name of the file in messages.
        header: The name of each column, possibly with duplicates.
        load_columns: Returns the columns at the given ascending indices, as strings.
        value_labels: The label of each code, by column index.
        alternative_headers: Further header rows, whose cells are alternative names for the columns.
        first_row_number: The number of the first data row in messages.
        notes: Remarks on how the file was read, for the report.
        has_guessed_encoding: Whether Windows-1252 was assumed. Other single-byte encodings cannot
            be distinguished from it.
    """

    source_name: str
    header: list[str]
    load_columns: Callable[[list[int]], pl.LazyFrame]
    value_labels: Mapping[int, Mapping[str, str]] = field(default_factory=dict)
    alternative_headers: Sequence[Sequence[str]] = ()
    first_row_number: int = 1
    notes: tuple[str, ...] = ()
    has_guessed_encoding: bool = False

    @cached_property
    def names(self) -> list[str]:
        """A unique name for each column. Duplicates are numbered, as in `Response (column 5)`."""
        name_counts = Counter(self.header)
        return [
            name if name_counts[name] == 1 else self._format_numbered_name(index)
            for index, name in enumerate(self.header)
        ]

    def match_columns(self, name: str) -> list[int]:
        """Return the indices of the columns that `name` may denote.

        Case and spaces are ignored, except to choose among several matches.
        """
        indices = self._indices_by_label.get(normalize_label(name), [])
        if not indices:
            return self._match_numbered_name(name)
        exact_name = collapse_whitespace(name)
        return [index for index in indices if self.header[index] == exact_name] or indices

    def find_column(self, name: str) -> int:
        """Return the index of the only column that `name` denotes, or raise `StudyError`."""
        indices = self.match_columns(name)
        if len(indices) == 1:
            return indices[0]
        if indices:
            choices = format_list([f"'{self._format_numbered_name(index)}'" for index in indices])
            raise StudyError(
                f"{self.source_name} has several columns that could be '{name}': write {choices}.",
                column=name,
            )
        problem = f"{self.source_name} has no column '{name}'."
        if diagnosis := self._diagnose_missing_column(name):
            raise StudyError(f"{problem} {diagnosis}", column=name)
        # The suggestion is redacted: without a header row, the names are a respondent's cells.
        raise StudyError(
            f"{problem} {suggest_choice(name, self.names)}", redacted=problem, column=name
        )

    def read(
        self, columns: Sequence[str] | None = None, high_cardinality_columns: Collection[str] = ()
    ) -> TextTable:
        """Read columns as strings.

        Args:
            columns: The names of the columns to read. Default: all.
            high_cardinality_columns: Those with many distinct values, such as ids and weights.
                They are stored as strings, and the others as categoricals.
        """
        if columns is None:
            indices = {name: index for index, name in enumerate(self.names)}
            frame = self._collect_columns(indices, string_columns=indices)
            label_columns = self.names
        else:
            indices = {name: self.find_column(name) for name in columns}
            frame = self._collect_columns(indices, string_columns=high_cardinality_columns)
            label_columns = [name for name in indices if name not in high_cardinality_columns]
        warnings: tuple[str, ...] = ()
        if self.has_guessed_encoding and any(_has_non_ascii(frame[name]) for name in label_columns):
            warnings = (_GUESSED_ENCODING_WARNING.format(source=self.source_name),)
        read_indices = set(indices.values())
        unread_columns = (
            name for index, name in enumerate(self.names) if index not in read_indices
        )
        return TextTable(
            self.source_name,
            frame.with_row_index(ROW_NUMBER_COLUMN, self.first_row_number),
            headings={name: self.names[index] for name, index in indices.items()},
            value_labels={
                name: self.value_labels.get(index, {}) for name, index in indices.items()
            },
            notes=self.notes,
            warnings=warnings,
            unread_columns=tuple(unread_columns),
        )

    @cached_property
    def _indices_by_label(self) -> dict[str, list[int]]:
        """The column indices of each normalized name. `header` overrides `alternative_headers`."""
        indices_by_label: dict[str, list[int]] = {}
        for row in [*self.alternative_headers, self.header]:
            row_indices = defaultdict(list)
            for index, name in enumerate(row):
                row_indices[normalize_label(name)].append(index)
            indices_by_label |= row_indices
        return indices_by_label

    def _format_numbered_name(self, index: int) -> str:
        return f"{self.header[index]} (column {index + 1})"

    def _match_numbered_name(self, name: str) -> list[int]:
        match = _NUMBERED_NAME_PATTERN.fullmatch(collapse_whitespace(name))
        if not match:
            return []
        index = int(match["number"]) - 1
        for row in [self.header, *self.alternative_headers]:
            if index < len(row) and normalize_label(row[index]) == normalize_label(match["name"]):
                return [index]
        return []

    def _diagnose_missing_column(self, name: str) -> str | None:
        """Return the likely reason why no column matches `name`, if the file suggests one."""
        if self.has_guessed_encoding and not name.isascii():
            return _GUESSED_ENCODING_WARNING.format(source="It")
        if any(heading.casefold().startswith(f"{name},".casefold()) for heading in self.header):
            return "If you mean the longer name that continues after a comma, put quotes around it."
        return None

    def _collect_columns(
        self, indices: Mapping[str, int], string_columns: Collection[str]
    ) -> pl.DataFrame:
        loaded_indices = sorted(set(indices.values()))
        loaded_positions = {index: position for position, index in enumerate(loaded_indices)}
        expressions = (
            pl.nth(loaded_positions[index])
            .cast(pl.String if name in string_columns else CATEGORICAL_DTYPE)
            .fill_null("")
            .alias(name)
            for name, index in indices.items()
        )
        metadata_columns = pl.selectors.starts_with(METADATA_PREFIX)
        query = self.load_columns(loaded_indices).select(*expressions, metadata_columns)
        return query.collect(engine="streaming")


def _has_non_ascii(cells: pl.Series) -> bool:
    return cells.alias("").unique().cast(pl.String).str.contains("[^[:ascii:]]").any()


class SelectedSheet(NamedTuple):
    """One table of a file that may hold several, with its `DataSource.source_name` and `notes`."""

    name: str
    source_name: str
    notes: tuple[str, ...] = ()


def select_sheet(
    file_name: str, sheet_names: Sequence[str], requested_name: str | None
) -> SelectedSheet:
    """Select the sheet `requested_name`, ignoring case and spaces. None selects the first."""
    matches = [
        name
        for name in sheet_names
        if requested_name is None or normalize_label(name) == normalize_label(requested_name)
    ]
    if not matches and requested_name:
        suggestion = suggest_choice(requested_name, sheet_names)
        raise StudyError(f"{file_name} has no sheet '{requested_name}'. {suggestion}", key="sheet")
    if not matches:
        raise StudyError(
            f"{file_name} holds no table. Expected a sheet or a data frame.", key="sheet"
        )
    name = requested_name if requested_name in matches else matches[0]
    if len(sheet_names) == 1:
        return SelectedSheet(name, file_name)
    source = f"{file_name}, sheet '{name}'"
    if requested_name:
        return SelectedSheet(name, source)
    listing = format_quoted_list(sheet_names)
    note = f"The first of the sheets {listing} was read. `sheet` chooses another."
    return SelectedSheet(name, source, (note,))


def open_frame(frame: Any, source: str = "The data frame") -> DataSource:
    """Open a polars or pandas data frame. Its rows are numbered from 1.

    The order of a categorical column's levels is kept as value labels.
    """
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return _open_polars_frame(frame.lazy(), source)
    if hasattr(frame, "iloc") and frame.ndim == 2:
        return _open_pandas_frame(frame, source)
    raise StudyError(
        f"The data must be a polars or pandas frame, not {type(frame).__name__}.", key="data"
    )


def _open_polars_frame(frame: pl.LazyFrame, source: str) -> DataSource:
    def load_columns(indices: list[int]) -> pl.LazyFrame:
        return cast_columns_to_strings(frame.select(pl.nth(indices)))

    schema = frame.collect_schema()
    value_labels = {
        index: {level: level for level in dtype.categories}
        for index, dtype in enumerate(schema.dtypes())
        if isinstance(dtype, pl.Enum)
    }
    return DataSource(source, normalize_header(schema.names()), load_columns, value_labels)


def _open_pandas_frame(frame: Any, source: str) -> DataSource:
    def load_columns(indices: list[int]) -> pl.LazyFrame:
        columns = {str(index): convert_pandas_series(frame.iloc[:, index]) for index in indices}
        return cast_columns_to_strings(pl.LazyFrame(columns))

    value_labels = {
        index: {level: level for level in _get_explicit_levels(dtype)}
        for index, dtype in enumerate(frame.dtypes)
    }
    return DataSource(source, normalize_header(list(frame.columns)), load_columns, value_labels)


def _get_explicit_levels(dtype: Any) -> list[str]:
    """Return a pandas dtype's categories, unless their order is the default of pandas and R."""
    levels = [format_cell_value(level) for level in getattr(dtype, "categories", ())]
    is_alphabetical = levels in (sorted(levels), sorted(levels, key=str.casefold))
    if is_alphabetical and not getattr(dtype, "ordered", False):
        return []
    return levels
