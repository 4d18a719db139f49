"""Heuristics that locate the column names, and any further header rows, in a sheet's first rows."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from beyondmeans.text import MISSING_ANSWER_TOKENS, normalize_label, parse_number

TextRow = Sequence[str]

MAX_HEADER_SEARCH_ROWS = 60

_MAX_INSPECTED_COLUMNS = 300  # enough to distinguish a header row from a respondent
_MIN_HEADER_FILL_RATIO = 0.75  # non-blank cells, relative to the fullest row
_MIN_QUESTION_CELLS = 3  # cells that must resemble headings for a row to be skipped
_MIN_ROWS_PER_OPTION = 3  # mean frequency of the values of a multiple-choice column
_QUALTRICS_IMPORT_ID_PATTERN = re.compile(r"""\s*\{["']ImportId["']""")
# What SurveyMonkey writes in the item row, below a question that has no items.
_ITEM_PLACEHOLDERS = frozenset({"response", "open-endedresponse"})


@dataclass(frozen=True)
class HeaderLayout:
    """The position and content of a sheet's header.

    Attributes:
        row_index: The index of the first header row.
        extra_row_count: The number of header rows below the first.
        names: The name of each column.
        alternative_names: Header rows whose cells also identify the columns.
    """

    row_index: int
    extra_row_count: int
    names: TextRow
    alternative_names: Sequence[TextRow] = ()


def detect_header(rows: Sequence[TextRow], expected_names: Sequence[str]) -> HeaderLayout:
    """Locate the header, including the extra rows of SurveyMonkey, Qualtrics and SoSci Survey.

    Args:
        rows: The first rows of the sheet. At least one cell must be non-blank.
        expected_names: Column names from the config, by which to recognise the header, if any.
    """
    name_index = _find_name_row(rows, expected_names)
    # The matched row may be either row of a two-row header.
    for index in range(max(name_index - 1, 0), min(name_index + 1, len(rows) - 1)):
        if _is_two_row_header(rows[index], rows[index + 1], rows[index + 2 :]):
            column_pairs = zip_longest(rows[index], rows[index + 1], fillvalue="")
            question_row, item_row = zip(*column_pairs, strict=True)
            names = _merge_header_rows(question_row, item_row)
            return HeaderLayout(index, 1, names, [question_row, item_row])

    names_row = rows[name_index]
    rows_below = rows[name_index + 1 :]
    for extra_row_count, row in enumerate(rows_below[:2], start=1):
        if any(_QUALTRICS_IMPORT_ID_PATTERN.match(cell) for cell in row):
            return HeaderLayout(name_index, extra_row_count, names_row)
    if len(rows_below) > 1 and _is_question_row(rows_below[0], names_row, rows_below[1:]):
        return HeaderLayout(name_index, 1, names_row, [rows_below[0][: len(names_row)]])
    return HeaderLayout(name_index, 0, names_row)


def _find_name_row(rows: Sequence[TextRow], expected_names: Sequence[str]) -> int:
    """Return the first row with the most expected names, or else the first nearly full row."""
    if expected_labels := set(map(normalize_label, expected_names)):
        match_counts = [
            len(expected_labels.intersection(map(normalize_label, set(row)))) for row in rows
        ]
        if max(match_counts):
            return match_counts.index(max(match_counts))
    filled_indices = [_find_filled_cells(row) for row in rows]
    min_filled_count = _MIN_HEADER_FILL_RATIO * max(map(len, filled_indices))
    # The first cell always counts, because a column of row names often has no heading.
    return next(
        row_index
        for row_index, indices in enumerate(filled_indices)
        if indices and len(indices | {0}) >= min_filled_count
    )


def _find_filled_cells(row: TextRow) -> set[int]:
    return {index for index, cell in enumerate(row) if cell.strip()}


def _get_column_cells(rows: Sequence[TextRow], index: int) -> list[str]:
    """Return the non-blank cells of one column."""
    return [row[index] for row in rows if index < len(row) and row[index].strip()]


def _has_only_unique_cells(row: TextRow, data_rows: Sequence[TextRow]) -> bool:
    """Return whether no cell of `row` occurs again in its column."""
    return not any(
        cell in _get_column_cells(data_rows, index)
        for index, cell in enumerate(row[:_MAX_INSPECTED_COLUMNS])
    )


def _is_placeholder(cell: str) -> bool:
    return normalize_label(cell) in _ITEM_PLACEHOLDERS


def _has_leading_letter(cell: str) -> bool:
    return cell.strip()[:1].isalpha()


def _is_two_row_header(
    question_row: TextRow, item_row: TextRow, data_rows: Sequence[TextRow]
) -> bool:
    """Return whether one row holds questions and the next their items, as from SurveyMonkey."""
    question_indices = _find_filled_cells(question_row)
    item_indices = _find_filled_cells(item_row)
    if len(question_indices) < 2 or 0 not in question_indices or 0 in item_indices:
        return False
    placeholders = [cell if _is_placeholder(cell) else "" for cell in item_row]
    if any(placeholders):
        # The other cells are not compared, because a ticked checkbox repeats its item's name.
        return _has_only_unique_cells(placeholders, data_rows)
    if any(parse_number(item_row[index]) is not None for index in item_indices):
        return False
    has_item_without_question = bool(item_indices - question_indices)
    return has_item_without_question and _has_only_unique_cells(item_row, data_rows)


def _merge_header_rows(question_row: TextRow, item_row: TextRow) -> list[str]:
    """Name each column by its item ("question - item" if ambiguous), or else by its question."""
    items = ["" if _is_placeholder(cell) else cell.strip() for cell in item_row]
    item_counts = Counter(items)
    names = []
    question = ""
    for question_cell, item in zip(question_row, items, strict=True):
        question = question_cell.strip() or question  # written only above its first item
        if not item:
            names.append(question_cell)
        elif item_counts[item] > 1:
            names.append(f"{question} - {item}")
        else:
            names.append(item)
    return names


def _is_question_row(row: TextRow, names: TextRow, data_rows: Sequence[TextRow]) -> bool:
    """Return whether `row` holds the questions' wording, rather than a respondent's answers.

    The evidence is cells that repeat the column names and, if the row has no number, text that is
    unlike the rest of its column.
    """
    is_unique = _has_only_unique_cells(row, data_rows)
    evidence_count = 0
    if is_unique:
        evidence_count += sum(
            normalize_label(name) == normalize_label(cell)
            for name, cell in zip(names, row, strict=False)
            if _has_leading_letter(cell)
        )
    if all(parse_number(cell) is None for cell in row):
        question_texts = {
            normalize_label(cell)
            for index, cell in enumerate(row[:_MAX_INSPECTED_COLUMNS])
            if _is_question_text(cell, _get_column_cells(data_rows, index), is_unique)
        }
        evidence_count += len(question_texts)
    return evidence_count >= _MIN_QUESTION_CELLS


def _is_question_text(cell: str, column_cells: list[str], is_row_unique: bool) -> bool:
    if normalize_label(cell) in MISSING_ANSWER_TOKENS or cell in column_cells:
        return False
    number_count = sum(parse_number(value) is not None for value in column_cells)
    is_numeric_column = number_count > len(column_cells) / 2
    if is_numeric_column and _has_leading_letter(cell):
        return True
    # "1. I am calm" could be an answer, so it counts only if the whole row is unlike the data.
    is_multiple_choice = len(column_cells) >= _MIN_ROWS_PER_OPTION * len(set(column_cells)) > 0
    return is_row_unique and (is_numeric_column or is_multiple_choice)
