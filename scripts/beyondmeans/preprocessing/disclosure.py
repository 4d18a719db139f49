"""Statistical disclosure control: decides which values a stored message may quote.

Notes, warnings, exclusion reasons, term names and failure messages reach reports and result
tables. They may quote a value from the data only if enough people gave it (a threshold rule), and
never quote ids or the names of stacked files, which can be ids. The terminal shows everything,
through errors and hints. `file_aliases` keeps file names out of the messages about files and rows.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from beyondmeans.arrays import BoolArray, CodeArray, FloatArray, IntArray
from beyondmeans.config.data import DataConfig
from beyondmeans.errors import StudyError
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.preprocessing.column_names import (
    find_undeclared_id_columns,
    is_file_name_column,
    is_personal_column,
)
from beyondmeans.preprocessing.identifiers import (
    MISSING_ID,
    PERSON_COLUMN,
    cross_classify,
    encode_ids,
)
from beyondmeans.text import (
    MIN_RESPONDENTS_TO_QUOTE,
    format_quoted_list,
    normalize_label,
    parse_number,
    pluralize,
)

# A systematic sample of about this many rows shows most common values to be common, so that the
# ids of millions of rows need not be read.
_SCREENING_ROW_COUNT = 20_000


def find_rare_codes(
    table: TextTable, config: DataConfig, codes: CodeArray, code_count: int
) -> BoolArray:
    """Return, for each code, whether too few people have it for a stored message to quote it.

    The threshold is the larger of `min_size` and `MIN_RESPONDENTS_TO_QUOTE`. Several rows of one
    person count once, and a row of a frequency table counts as its respondents.

    Args:
        codes: The code of each row, from 0 to `code_count` - 1, shape (row,).
    """
    threshold = max(config.min_size or 0, MIN_RESPONDENTS_TO_QUOTE)
    if config.count or config.counts:
        return np.bincount(codes, _sum_frequencies(table, config), code_count) < threshold
    stride = max(len(codes) // _SCREENING_ROW_COUNT, 1)
    rows = np.arange(0, len(codes), stride)
    is_rare = _count_people(table, config, rows, codes[rows], code_count) < threshold
    if stride > 1 and is_rare.any():
        rows = np.flatnonzero(is_rare[codes])
        is_rare &= _count_people(table, config, rows, codes[rows], code_count) < threshold
    return is_rare


def is_rare_subset(table: TextTable, config: DataConfig, is_selected: BoolArray) -> bool:
    """Return whether the selected rows belong to too few people, as in `find_rare_codes`."""
    return bool(find_rare_codes(table, config, is_selected.astype(np.uint8), 2)[1])


def _sum_frequencies(table: TextTable, config: DataConfig) -> FloatArray:
    """Return the respondents of each row of a frequency table. An invalid cell counts as 0."""
    totals = np.zeros(len(table))
    for name in config.counts or [config.count or ""]:
        if name not in table:  # It is yet to be joined.
            continue
        frequencies = [max(parse_number(text) or 0, 0) for text in table[name].values]
        totals += table[name].expand_to_rows(frequencies, np.float64)
    return totals


def _count_people(
    table: TextTable, config: DataConfig, rows: IntArray, codes: CodeArray, code_count: int
) -> IntArray:
    """Return the number of people with each code, among `rows`, whose codes are `codes`."""
    people_counts = np.bincount(codes, minlength=code_count)
    if not len(rows):
        return people_counts
    for people in _iterate_person_codes(table, config, rows):
        _, first_rows = cross_classify([codes, people])
        distinct_counts = np.bincount(codes[first_rows], minlength=code_count)
        people_counts = np.minimum(people_counts, distinct_counts)
    return people_counts


def _iterate_person_codes(
    table: TextTable, config: DataConfig, rows: IntArray
) -> Iterator[IntArray]:
    """Yield the person of each of `rows`, once for each way in which the table names people."""

    def encode_rows(names: list[str]) -> IntArray:
        return encode_ids(table.select_columns(names).select_rows(rows), names)

    if PERSON_COLUMN in table:
        yield table.frame[PERSON_COLUMN].to_numpy()[rows]
    elif config.person and all(name in table for name in config.person):
        yield encode_rows(config.person) + 1  # The rows without an id count as one person.
    # Duplicates in an undeclared id column stop the study only if they are in counted rows.
    for name in find_undeclared_id_columns(table.columns, config):
        people = encode_rows([name])
        # Such a column may be empty, so here each row without an id is a separate person.
        yield np.where(people == MISSING_ID, np.arange(len(rows)), people + len(rows))


def has_private_file_names(table: TextTable, name: str, config: DataConfig) -> bool:
    """Return whether a column is the generated column `file`, and its values must not be stored.

    They may be stored if they are the group or split labels, or if `data` names one file.
    """
    if not is_file_name_column(name) or name in table.headings:
        return False
    if any(map(is_file_name_column, [*config.group_columns, config.split_by or ""])):
        return False
    return not (isinstance(config.data, Path) and config.data.is_file())


def is_private_column(table: TextTable, name: str, config: DataConfig) -> bool:
    """Return whether a column may hold ids, contact details, free text or private file names."""
    if name in (config.person or ()) or (config.join and name in config.join.by):
        return True
    return is_personal_column(name) or has_private_file_names(table, name, config)


def find_file_names(
    table: TextTable, name: str, config: DataConfig, labels: Sequence[str]
) -> BoolArray:
    """Return, for each label of a column, whether it is a file name that must not be stored."""
    if not has_private_file_names(table, name, config):
        return np.zeros(len(labels), dtype=bool)
    file_names = set(map(normalize_label, table[name].values))
    return np.array([normalize_label(label) in file_names for label in labels], dtype=bool)


def find_private_labels(
    table: TextTable, name: str, config: DataConfig, labels_by_value: Sequence[str]
) -> set[str]:
    """Return the labels of a column that a stored message must not quote.

    Args:
        labels_by_value: A label for each distinct value of the column. Values with the same label
            are counted together.
    """
    indices = {label: index for index, label in enumerate(dict.fromkeys(labels_by_value))}
    labels = list(indices)
    codes = table[name].expand_to_rows(
        [indices[label] for label in labels_by_value], np.min_scalar_type(len(labels))
    )
    is_private = find_rare_codes(table, config, codes, len(labels))
    is_private |= find_file_names(table, name, config, labels)
    return {labels[index] for index in np.flatnonzero(is_private)}


def format_redacted_list(
    values: Sequence[str],
    private_values: set[str],
    noun: str,
    format_values: Callable[[list[str]], str] = format_quoted_list,
) -> str:
    """List the values that may be stored and count the others: "'a', 'b' and 2 rare labels".

    Args:
        noun: What one private value is called, such as "rare label".
        format_values: Formats the values that may be stored.
    """
    public_values = [value for value in values if value not in private_values]
    phrases = []
    if public_values:
        phrases.append(format_values(public_values))
    if len(public_values) < len(values):
        phrases.append(pluralize(len(values) - len(public_values), noun))
    return " and ".join(phrases)


@contextmanager
def redact_errors(redact: Callable[[str], str]) -> Iterator[None]:
    """Apply `redact` to the stored message of any `StudyError` that the block raises."""
    try:
        yield
    except StudyError as error:
        error.redacted_message = redact(error.redacted_message)
        raise
