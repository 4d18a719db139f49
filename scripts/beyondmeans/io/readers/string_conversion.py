"""Conversion of typed columns to the strings that a CSV file of the same data would hold."""

from typing import Any

import numpy as np
import polars as pl

_UNSUPPORTED_VALUE = "(neither text nor a number)"


def cast_columns_to_strings(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Cast every column to strings, and name it by its index. 4.0 becomes "4", and NaN null."""
    expressions = []
    for index, dtype in enumerate(frame.collect_schema().dtypes()):
        if dtype.is_nested() or dtype in (pl.Object, pl.Duration):
            expression = pl.repeat(_UNSUPPORTED_VALUE, pl.len())
        elif dtype.is_float():
            expression = pl.nth(index).fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        else:
            expression = pl.nth(index).cast(pl.String)
        expressions.append(expression.alias(str(index)))
    return frame.select(expressions)


def format_cell_value(value: object) -> str:
    """Format one value as `cast_columns_to_strings` does."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    return str(value)


def format_value_labels(labels_by_code: dict[Any, str]) -> dict[str, str]:
    """Return value labels with their codes as strings: numeric codes ascending, then text codes."""
    codes = sorted(labels_by_code, key=lambda code: (isinstance(code, str), code))
    return {format_cell_value(code): labels_by_code[code] for code in codes}


def convert_pandas_series(series: Any) -> pl.Series:
    """Convert a pandas series to polars. Any dtype other than NumPy's numbers becomes strings."""
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf":
        return pl.Series(series.to_numpy())
    try:
        codes, distinct_values = series.factorize()
    except TypeError:  # unhashable cells, such as lists
        return pl.Series([_UNSUPPORTED_VALUE] * len(series))
    # A missing value has the code -1, which selects the final empty string.
    return pl.Series([*map(format_cell_value, distinct_values), ""]).gather(codes)
