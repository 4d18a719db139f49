"""Reads the cells of item and score columns as numbers."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from beyondmeans.arrays import FloatArray
from beyondmeans.config.data import DataConfig
from beyondmeans.config.scoring import ResolvedItem
from beyondmeans.io.readers.text_table import TextColumn, TextTable
from beyondmeans.preprocessing.disclosure import is_rare_subset
from beyondmeans.preprocessing.exclusions import ExclusionLog
from beyondmeans.text import (
    MISSING_ANSWER_TOKENS,
    collapse_whitespace,
    format_list,
    normalize_label,
    normalize_text,
    parse_number,
    pluralize,
)

type AnswersByColumn = Mapping[str, FloatArray]
"""For each column, the number that each of its distinct values stands for, or NaN for no answer."""

# "7 (agree)", "7 = agree" and "agree (7)", but neither "2-3 times" nor "2 hours".
_NUMBERED_ANSWER_PATTERN = re.compile(
    r"\(?([+-]?[0-9]+) ?[-(\[=:.)] ?[^\W\d]\D*|[^\W\d]\D*?(?:[(\[]|= ?)([+-]?[0-9]+)[)\]]?"
)
# "Not at all 1", but not "More than 5".
_ANCHORED_NUMBER_PATTERN = re.compile(
    r"(?!.*\b(?:than|over|under|above|below)\b)[^\W\d]{2}\D*?([+-]?[0-9]+)"
)
_NON_ANSWER_PATTERN = re.compile(
    r"\b(do ?n['o]?t know|dk|no opinion|can ?n?['o]?t (say|choose)|refus(ed|al)|declined"
    r"|prefer not|rather not say|not applicable|n/a|no answer|not answered|missing$|skipped"
    r"|weiss nicht|keine angabe|ne sai[st] pas|no sabe|weet (ik )?niet)\b"
)
_MAX_NON_ANSWER_LENGTH = 49  # characters
_MAX_LISTED_MISSING_TEXTS = 10


def parse_numbered_answer(text: str) -> float | None:
    """Return the number in a text such as "4", "4 (agree)" or "Agree (4)", or None."""
    if match := _NUMBERED_ANSWER_PATTERN.fullmatch(normalize_text(text)):
        return float(match[1] or match[2])
    return parse_number(text)


def parse_anchored_number(text: str) -> float | None:
    """Return the number after the words of a scale anchor, as in "Not at all 1", or None."""
    if match := _ANCHORED_NUMBER_PATTERN.fullmatch(normalize_text(text)):
        return float(match[1])
    return None


def is_non_answer(wording: str) -> bool:
    """Return whether a response option is worded like "don't know" or "refused"."""
    if len(wording) > _MAX_NON_ANSWER_LENGTH:
        return False
    return bool(_NON_ANSWER_PATTERN.search(normalize_text(wording)))


def read_answers(
    exclusion_log: ExclusionLog, config: DataConfig, items: Mapping[str, ResolvedItem]
) -> AnswersByColumn:
    """Parse the distinct values of the answer columns, and note which were read as missing.

    Args:
        items: The range, labels and missing codes of each column to read.

    Raises:
        StudyError: If a value is neither a number, a known label nor a missing code.
    """
    answers = {}
    for name, item in items.items():
        numbers = _parse_answers(exclusion_log.table[name], item)
        _validate_known_answers(exclusion_log.table, name, numbers)
        answers[name] = np.array(numbers, dtype=np.float64)
        _resolve_non_answers(exclusion_log, name, item, answers[name])
    _report_missing_cells(exclusion_log, config, answers)
    _warn_about_missing_codes_on_scale(exclusion_log, items, answers)
    return answers


def _parse_answers(column: TextColumn, item: ResolvedItem) -> list[float | None]:
    """Return the number of each distinct value: NaN for no answer, and None if it is unknown."""
    label_values = {normalize_label(text): value for text, value in item.label_values.items()}
    missing_keys = set(map(normalize_label, item.missing))
    missing_numbers = set(map(parse_number, item.missing)) - {None}
    # A complete list that holds numbers, such as [0, 1, 2-5, 6+], allows no other numbers.
    requires_label = isinstance(item.labels, list) and any(
        parse_number(key) is not None for key in label_values
    )

    def parse_answer(text: str, value_label: str | None) -> float | None:
        key = normalize_label(text)
        if key in missing_keys or (value_label and normalize_label(value_label) in missing_keys):
            return np.nan
        if key in MISSING_ANSWER_TOKENS and key not in label_values:
            return np.nan
        if value_label and normalize_label(value_label) in label_values:
            key = normalize_label(value_label)
        number = label_values.get(key, parse_numbered_answer(text))
        if number is None and parse_anchored_number(text) in (item.min, item.max):
            number = parse_anchored_number(text)
        if number in missing_numbers:
            return np.nan
        if requires_label and key not in label_values:
            return None
        return number

    return [parse_answer(text, column.value_labels.get(text)) for text in column.values]


def _validate_known_answers(table: TextTable, name: str, numbers: list[float | None]) -> None:
    is_unknown = [number is None for number in numbers]
    is_json = [text.lstrip().startswith('{"') for text in table[name].values]
    table.raise_for_values(
        name,
        np.logical_and(is_unknown, is_json),
        "several answers in one cell, as JSON. Export each answer as a separate column.",
    )
    table.raise_for_values(
        name,
        is_unknown,
        "not a known answer. Give answer texts their numbers under `labels`, list those that "
        "mean no answer under `missing`, or remove the row if it is not a respondent's.",
    )


def _resolve_non_answers(
    exclusion_log: ExclusionLog, name: str, item: ResolvedItem, numbers: FloatArray
) -> None:
    """Handle the codes labeled like "don't know", unless `labels` declares them.

    Outside the item's range, such a code becomes NaN in `numbers`. At an end of the range it is an
    error, and inside the range it is scored, with a warning.
    """
    column = exclusion_log.table[name]
    declared_keys = set(map(normalize_label, item.label_values))
    for index, text in enumerate(column.values):
        number = numbers[index]
        wording = column.value_labels.get(text, text)
        if np.isnan(number) or declared_keys & {normalize_label(text), normalize_label(wording)}:
            continue
        if parse_number(wording) is not None or not is_non_answer(wording):
            continue
        if not item.min <= number <= item.max:
            numbers[index] = np.nan
        elif number in (item.min, item.max):
            exclusion_log.table.raise_for_values(
                name,
                np.arange(len(numbers)) == index,
                'labelled like "don\'t know", yet an end of the scale. End `scale` before this '
                "code, and list it under `missing`. If it is a real answer, give its label that "
                "number under `labels`.",
            )
        else:
            warning = (
                f'The answer {number:g} is labelled like "don\'t know", and was scored as a point '
                "of the scale. If it is no answer, list it under `missing`."
            )
            if warning not in exclusion_log.warnings:
                exclusion_log.add_warning(warning)


def _report_missing_cells(
    exclusion_log: ExclusionLog, config: DataConfig, answers: AnswersByColumn
) -> None:
    """Add a note with the non-empty texts that were read as no answer, and their cell counts."""
    table = exclusion_log.table
    indices_by_text: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for name, numbers in answers.items():
        for index in np.flatnonzero(np.isnan(numbers)).tolist():
            text = collapse_whitespace(table[name].values[index])
            if (number := parse_numbered_answer(text)) is not None:
                text = f"{number:g}"
            if text:
                indices_by_text[text][name].append(index)
    if not indices_by_text:
        return

    entries = []
    stored_entries = []
    rare_cell_counts = []
    for text, value_indices in sorted(indices_by_text.items()):
        cell_count = sum(
            int(table[name].value_counts[indices].sum()) for name, indices in value_indices.items()
        )
        entries.append(f"'{text}' ({cell_count:,})")
        is_built_in = normalize_label(text) in MISSING_ANSWER_TOKENS
        if not is_built_in and _is_rare_answer(table, config, value_indices):
            rare_cell_counts.append(cell_count)
        else:
            stored_entries.append(entries[-1])
    if rare_cell_counts:
        rare_values = pluralize(len(rare_cell_counts), "rare value")
        stored_entries.append(f"{rare_values} ({sum(rare_cell_counts):,})")
    prefix = "Cells read as no answer"
    exclusion_log.add_note(
        f"{prefix}: {format_list(entries, _MAX_LISTED_MISSING_TEXTS)}.",
        redacted=f"{prefix}: {format_list(stored_entries, _MAX_LISTED_MISSING_TEXTS)}.",
    )


def _is_rare_answer(
    table: TextTable, config: DataConfig, value_indices: Mapping[str, list[int]]
) -> bool:
    """Return whether few people gave an answer in any column, given its value indices in each."""
    has_answer = np.zeros(len(table), dtype=bool)
    for name, indices in value_indices.items():
        column = table[name]
        has_answer |= column.expand_to_rows(np.isin(np.arange(len(column.values)), indices))
        if not is_rare_subset(table, config, has_answer):
            return False
    return True


def _warn_about_missing_codes_on_scale(
    exclusion_log: ExclusionLog, items: Mapping[str, ResolvedItem], answers: AnswersByColumn
) -> None:
    removed_numbers = set()
    for name, item in items.items():
        for index in np.flatnonzero(np.isnan(answers[name])):
            number = parse_numbered_answer(exclusion_log.table[name].values[index])
            if number is not None and item.min <= number <= item.max:
                removed_numbers.add(number)
    if removed_numbers:
        numbers = format_list([f"{number:g}" for number in sorted(removed_numbers)])
        exclusion_log.add_warning(
            f"`missing` removed {numbers}, although that is on the scale. If these are real "
            "values, take them out of `missing`."
        )
