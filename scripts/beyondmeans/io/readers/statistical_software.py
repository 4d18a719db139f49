"""The reader of SPSS, Stata and SAS files, through pyreadstat."""

from pathlib import Path
from typing import Any

import polars as pl

from beyondmeans.io.readers.data_source import DataSource, normalize_header
from beyondmeans.io.readers.read_errors import translate_parser_errors
from beyondmeans.io.readers.string_conversion import cast_columns_to_strings, format_value_labels

READSTAT_FUNCTIONS_BY_EXTENSION = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".dta": "read_dta",
    ".xpt": "read_xport",
    ".sas7bdat": "read_sas7bdat",
}


def open_readstat_file(path: Path, encoding: str | None) -> DataSource:
    """Open an SPSS, Stata or SAS file with its value labels. User-missing codes are empty cells."""
    _, metadata = _read_with_pyreadstat(path, encoding, metadataonly=True)
    names = metadata.column_names

    def load_columns(indices: list[int]) -> pl.LazyFrame:
        frame, _ = _read_with_pyreadstat(path, encoding, usecols=[names[i] for i in indices])
        # pyreadstat widens single precision to double, which turns Stata's 2.67 into 2.6700000763.
        single_precision_dtypes = {
            name: pl.Float32
            for name in frame.columns
            if metadata.readstat_variable_types[name] == "float"
        }
        return cast_columns_to_strings(frame.lazy().cast(single_precision_dtypes))

    value_labels = {
        index: format_value_labels(metadata.variable_value_labels.get(name, {}))
        for index, name in enumerate(names)
    }
    return DataSource(path.name, normalize_header(names), load_columns, value_labels)


def _read_with_pyreadstat(path: Path, encoding: str | None, **options: Any) -> tuple[Any, Any]:
    """Return the file's polars data frame and its metadata."""
    import pyreadstat

    read_function = getattr(pyreadstat, READSTAT_FUNCTIONS_BY_EXTENSION[path.suffix.lower()])
    if read_function is pyreadstat.read_sav:  # an SPSS file declares its encoding
        encoding = None
    error_types = (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        UnicodeDecodeError,
        TypeError,  # a corrupt variable name, which pyreadstat passes to polars as None
    )
    remedy = "Export it again, or name its character encoding with `encoding`."
    with translate_parser_errors(path.name, error_types, remedy):
        return read_function(path, encoding=encoding, output_format="polars", **options)
