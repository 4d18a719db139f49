"""Reads and validates the frequencies of a long (`count`) or wide (`counts`) frequency table."""

import re

import numpy as np

from beyondmeans.arrays import FloatArray
from beyondmeans.counts import CellCounts
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.preprocessing.exclusions import ExclusionLog
from beyondmeans.text import (
    MISSING_ANSWER_TOKENS,
    format_quoted_list,
    normalize_label,
    normalize_text,
    parse_number,
)

MAX_RESPONDENTS = 2**31 - 1  # Stan's largest integer
_MAX_PERCENTAGE_ROUNDING_ERROR = 2  # in the total of a group

_THOUSANDS_PATTERN = re.compile(r"[1-9][0-9]{0,2}([.,' ][0-9]{3})+")
_PERCENTAGE_NAME_PATTERN = re.compile(r"%|pct|perc|proz|prop|share")
_FREQUENCY_NAME_PATTERN = re.compile(r"n|freq|frequency|counts?|anzahl|häufigkeit")
_TOTAL_LABELS = {"total", "totals", "grandtotal", "all", "overall", "sum", "gesamt", "summe"}
_PERCENTAGE_REMEDY = (
    "Give the number of respondents, since the precision of every result depends on it."
)


def read_frequencies(table: TextTable, names: list[str]) -> FloatArray:
    """Return these columns as whole numbers, with NaN for an empty cell, shape (row, column)."""
    return np.column_stack([_read_frequency_column(table, name) for name in names])


def _read_frequency_column(table: TextTable, name: str) -> FloatArray:
    texts = table[name].values
    values = np.array([parse_number(text) for text in texts], dtype=np.float64)
    has_percent_sign = ["%" in text for text in texts]
    table.raise_for_values(name, has_percent_sign, f"percentages. {_PERCENTAGE_REMEDY}")
    has_separator = np.array(
        [bool(_THOUSANDS_PATTERN.fullmatch(normalize_text(text))) for text in texts]
    )
    table.raise_for_values(
        name,
        (values % 1 > 0) & ~has_separator,
        "not whole numbers, so percentages, proportions or weights, not counts. "
        f"{_PERCENTAGE_REMEDY}",
    )
    table.raise_for_values(
        name,
        has_separator,
        "either decimals or a thousands separator. Write counts as plain whole numbers.",
    )
    is_empty = np.array([normalize_label(text) in MISSING_ANSWER_TOKENS for text in texts])
    table.raise_for_values(
        name,
        ~is_empty & ~((values >= 0) & (values <= MAX_RESPONDENTS)),
        f"not a count. A count is a whole number from 0 to {MAX_RESPONDENTS:,}.",
    )
    return table[name].expand_to_rows(values)


def validate_frequency_totals(
    exclusion_log: ExclusionLog, counts: CellCounts, names: list[str]
) -> None:
    """Check that the frequency columns `names` hold neither percentages nor a row of totals."""
    key = "count" if len(names) == 1 else "counts"
    columns = format_quoted_list(names)
    if counts.group_sizes.sum() > MAX_RESPONDENTS:
        raise exclusion_log.build_error(
            f"{columns} add up to over {MAX_RESPONDENTS:,}. Check that `{key}` names counts.", key
        )
    if (np.abs(counts.group_sizes - 100) <= _MAX_PERCENTAGE_ROUNDING_ERROR).all():
        finding = f"{columns} add up to about 100 in every group, as percentages do."
        if all(_PERCENTAGE_NAME_PATTERN.search(normalize_label(name)) for name in names):
            raise exclusion_log.build_error(f"{finding} {_PERCENTAGE_REMEDY}", key)
        exclusion_log.add_warning(f"The values of {finding} Check that they are counts.")
    _validate_no_total_row(exclusion_log, counts)


def _validate_no_total_row(exclusion_log: ExclusionLog, counts: CellCounts) -> None:
    for name, levels in counts.factors.items():
        for level in dict.fromkeys(levels):
            if normalize_label(level) not in _TOTAL_LABELS:
                continue
            has_level = np.array(levels) == level
            level_totals = counts.table[has_level].sum(axis=0)
            if np.array_equal(level_totals, counts.table[~has_level].sum(axis=0)):
                raise exclusion_log.build_error(
                    f"'{level}' in column '{name}' is the sum of the other groups, so it would "
                    f"count everyone twice. Exclude it with `recode: {{{level}: ''}}`.",
                    "recode",
                    name,
                )


def check_undeclared_frequencies(exclusion_log: ExclusionLog, counts: CellCounts) -> None:
    """Check whether an unused column named like `freq` makes the file a frequency table.

    A frequency table that is read as respondents has the same count in every non-empty cell.
    """
    for name in exclusion_log.table.unread_columns:
        if not _FREQUENCY_NAME_PATTERN.fullmatch(normalize_label(name)):
            continue
        remedy = f"If '{name}' holds frequencies, add `count: {name}`."
        if np.ptp(counts.count) == 0 and counts.table.all(axis=0).sum() > 1:
            raise exclusion_log.build_error(
                "every group has its scores equally often, as the rows of a frequency table do. "
                f"{remedy} If not, rename that column.",
                "count",
                name,
            )
        if normalize_label(name) != "n":  # A column named n often numbers the rows.
            exclusion_log.add_warning(f"Each row was counted as one respondent. {remedy}")
