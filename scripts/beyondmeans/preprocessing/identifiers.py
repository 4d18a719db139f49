"""Encodes the ids of people, clusters and strata as integers, and cross-classifies codes.

Everything here is vectorized over rows, since an id column can have millions of distinct values.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from beyondmeans.arrays import BoolArray, CodeArray, IntArray
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.text import MISSING_LABEL_TOKENS

MISSING_ID = -1
# Internal column: an integer for each row's person, added when `long` or `wide` is reshaped.
PERSON_COLUMN = "\tperson"

# Above this many possible codes for each row, sorting is used in place of a lookup table.
_MAX_LOOKUP_ENTRIES_PER_ROW = 8


def _compress_codes(codes: IntArray, code_count: int) -> tuple[IntArray, int]:
    """Renumber codes below `code_count` without gaps, and return them with their new count."""
    if code_count > _MAX_LOOKUP_ENTRIES_PER_ROW * len(codes):
        distinct_codes, compact_codes = np.unique(codes, return_inverse=True)
        return compact_codes, len(distinct_codes)
    is_used = np.zeros(code_count, dtype=bool)
    is_used[codes] = True
    if is_used.all():
        return codes, code_count
    return (np.cumsum(is_used) - 1)[codes], int(is_used.sum())


def cross_classify(factors: Sequence[CodeArray]) -> tuple[IntArray, IntArray]:
    """Number the combinations of codes that occur, in lexicographic order.

    Args:
        factors: Arrays of non-negative codes, each of shape (row,).

    Returns:
        The combination of each row, shape (row,), and the index of the first row that has each
        combination, shape (combination,).
    """
    combinations = factors[0].astype(np.int64)
    combination_count = int(factors[0].max()) + 1
    for codes in factors[1:]:
        if combination_count > len(codes):
            combinations, combination_count = _compress_codes(combinations, combination_count)
        level_count = int(codes.max()) + 1
        combinations = combinations * level_count + codes
        combination_count *= level_count
    combinations, combination_count = _compress_codes(combinations, combination_count)
    first_rows = np.full(combination_count, len(combinations))
    np.minimum.at(first_rows, combinations, np.arange(len(combinations)))
    return combinations, first_rows


def count_distinct_within(outer_codes: CodeArray, inner_codes: CodeArray) -> IntArray:
    """Return, for each outer code, the number of distinct inner codes among its rows."""
    _, first_rows = cross_classify([outer_codes, inner_codes])
    return np.bincount(outer_codes[first_rows])


def mark_run_starts(table: TextTable, names: Sequence[str]) -> BoolArray:
    """Return a mask of the rows that differ from the preceding row in any of these columns."""
    is_start = np.zeros(len(table), dtype=bool)
    is_start[:1] = True
    for name in names:
        cells = table[name].cells
        keys = cells.hash() if cells.dtype == pl.String else cells.to_physical()
        values = keys.to_numpy()
        is_start[1:] |= values[1:] != values[:-1]
    return is_start


def normalize_ids(cells: pl.Series) -> pl.Series:
    """Return ids in lower case, without surrounding spaces or a final ".0", and null if missing."""
    text = pl.first().cast(pl.String).str.strip_chars()
    normalized = pl.when(~text.is_in(MISSING_LABEL_TOKENS)).then(
        text.str.to_lowercase().str.strip_suffix(".0")
    )
    return cells.to_frame().lazy().select(normalized).collect(engine="streaming").to_series()


def hash_ids(table: TextTable, names: Sequence[str]) -> pl.Series:
    """Return a 64-bit hash of each row's values in these columns, or null if one is missing."""
    ids = pl.DataFrame(
        {str(index): normalize_ids(table[name].cells) for index, name in enumerate(names)}
    )
    is_complete = pl.all_horizontal(pl.all().is_not_null())
    return ids.select(pl.when(is_complete).then(ids.hash_rows())).to_series()


def count_duplicate_ids(hashes: pl.Series) -> int:
    """Return how many non-null hashes equal an earlier one."""
    return int(np.count_nonzero(np.diff(np.sort(hashes.drop_nulls().to_numpy())) == 0))


def encode_ids(table: TextTable, names: Sequence[str]) -> IntArray:
    """Return each row's id in these columns as an integer from 0, or `MISSING_ID`.

    For speed, consecutive rows with the same id are hashed once.
    """
    is_start = mark_run_starts(table, names)
    hashes = hash_ids(table.select_columns(names).filter(is_start), names)
    run_codes = (hashes.rank("dense").cast(pl.Int64) - 1).fill_null(MISSING_ID).to_numpy()
    return np.repeat(run_codes, np.diff(np.flatnonzero(is_start), append=len(table)))
