"""Opening and reading of a data file, with the reader that its extension selects."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import polars as pl

from beyondmeans.errors import StudyError
from beyondmeans.io.readers.data_source import DataSource, open_frame
from beyondmeans.io.readers.delimited import open_delimited_file
from beyondmeans.io.readers.r_files import R_EXTENSIONS, open_r_file
from beyondmeans.io.readers.read_errors import translate_parser_errors
from beyondmeans.io.readers.statistical_software import (
    READSTAT_FUNCTIONS_BY_EXTENSION,
    open_readstat_file,
)
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.io.readers.workbooks import WORKBOOK_EXTENSIONS, open_workbook

_PARQUET_EXTENSIONS = (".parquet", ".pq")
# polars raises InvalidOperationError for corrupt Parquet metadata.
_READ_ERRORS = (OSError, pl.exceptions.ComputeError, pl.exceptions.InvalidOperationError)


def translate_read_errors(source: str) -> AbstractContextManager[None]:
    """Convert I/O errors and polars' parse errors to a `StudyError` about the file `source`.

    polars parses lazily, so `DataSource.read` needs this context too. Its other exceptions, such as
    `ColumnNotFoundError`, indicate a bug in a query and propagate.
    """
    return translate_parser_errors(source, _READ_ERRORS)


def open_file(
    path: Path,
    expected_names: Sequence[str] = (),
    sheet: str | None = None,
    encoding: str | None = None,
) -> DataSource:
    """Open a data file in any supported format. An unknown extension means delimited text.

    Args:
        expected_names: Column names by which to recognise the header of a text file or workbook.
        sheet: The sheet of a workbook, or the data frame of an R workspace. Default: the first.
        encoding: The character encoding. Default: detected, or as the file declares.

    Raises:
        StudyError: If the file is missing or malformed.
    """
    extension = path.suffix.lower()
    with translate_read_errors(path.name):
        if not path.is_file():
            raise StudyError(
                f"There is no file {path}. Paths are relative to the config file.", key="data"
            )
        if extension in WORKBOOK_EXTENSIONS:
            return open_workbook(path, expected_names, sheet)
        if extension in READSTAT_FUNCTIONS_BY_EXTENSION:
            return open_readstat_file(path, encoding)
        if extension in R_EXTENSIONS:
            return open_r_file(path, sheet, encoding)
        if extension in _PARQUET_EXTENSIONS:
            return open_frame(pl.scan_parquet(path, glob=False), path.name)
        return open_delimited_file(path, expected_names, encoding)


def read_file(
    path: Path,
    columns: Sequence[str] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> TextTable:
    """Read the named `columns` of a data file, or all of them. See `open_file` for the options."""
    source = open_file(path, columns or (), sheet, encoding)
    with translate_read_errors(path.name):
        return source.read(columns)


def read_text_frame(path: Path) -> pl.DataFrame:
    """Read every column of a data file as stripped strings, with null for an empty cell."""
    columns = {}
    for name, column in read_file(path).columns.items():
        values = pl.Series([value.strip() or None for value in column.values], dtype=pl.String)
        columns[name] = values.gather(column.codes)
    return pl.DataFrame(columns)
