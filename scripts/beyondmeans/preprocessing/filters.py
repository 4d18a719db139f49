"""Applies the conditions of `where`, and finds values in the config that the data lack."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from beyondmeans.arrays import BoolArray, FloatArray
from beyondmeans.config.data import DataConfig, parse_filter_bounds
from beyondmeans.errors import StudyError, suggest_choice
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.preprocessing.disclosure import (
    find_rare_codes,
    format_redacted_list,
    is_private_column,
)
from beyondmeans.preprocessing.exclusions import RowsByReason
from beyondmeans.preprocessing.labels import get_spellings, resolve_labels
from beyondmeans.preprocessing.qualtrics_previews import find_preview_rows
from beyondmeans.text import (
    MISSING_ANSWER_TOKENS,
    format_list,
    format_quoted_list,
    normalize_label,
    parse_number,
    pluralize,
)

_MAX_REPORTED_VALUES = 10  # for each column and config key
_MAX_SUGGESTION_CANDIDATES = 5000


def find_filtered_rows(table: TextTable, config: DataConfig) -> RowsByReason:
    """Return the Qualtrics previews, and the rows that `where` excludes.

    A condition on a column that is yet to be joined or generated is ignored.
    """
    rows_by_reason = find_preview_rows(table)
    for name, condition in config.where.items():
        if name not in table:
            continue
        if isinstance(condition, list):
            is_listed, description = _match_values(table, name, condition, config)
            rows_by_reason[f"'{name}' is not among {description} (`where`)"] = ~is_listed
            continue
        excluded_values = condition.get("not", [])
        if excluded_values:
            is_listed, description = _match_values(table, name, excluded_values, config)
            rows_by_reason[f"'{name}' is among {description} (`where`)"] = is_listed
        if condition.keys() - {"not"}:
            low, high = parse_filter_bounds(condition)
            numbers = _parse_filter_numbers(table, name, excluded_values, config)
            values_by_reason = {
                f"no value for '{name}' (`where`)": np.isnan(numbers),
                f"'{name}' is below {low:.15g} (`where`)": numbers < low,
                f"'{name}' is above {high:.15g} (`where`)": numbers > high,
            }
            for reason, is_excluded in values_by_reason.items():
                rows_by_reason[reason] = table[name].expand_to_rows(is_excluded)
    return rows_by_reason


def mark_filtered_rows(table: TextTable, config: DataConfig) -> BoolArray:
    """Return a mask of the rows that `find_filtered_rows` finds for any reason."""
    is_filtered = np.zeros(len(table), dtype=bool)
    for is_marked in find_filtered_rows(table, config).values():
        is_filtered |= is_marked
    return is_filtered


def _list_synonyms(table: TextTable, name: str, config: DataConfig) -> list[tuple[str, str, str]]:
    """Return each distinct value's label in the file, its text, and its label after `recode`.

    The config may name a value by any of the three. A missing label is "".
    """
    column = table[name]
    return [
        (*get_spellings(column, value), label or "")
        for value, label in zip(column.values, resolve_labels(table, name, config), strict=True)
    ]


def _match_values(
    table: TextTable, name: str, values: list[str], config: DataConfig
) -> tuple[BoolArray, str]:
    """Return a mask of the rows that hold one of `values`, and a storable description of those."""
    column = table[name]
    keys = set(map(normalize_label, values))
    matched_keys = [
        keys.intersection(map(normalize_label, synonyms))
        for synonyms in _list_synonyms(table, name, config)
    ]
    is_listed = column.expand_to_rows(list(map(bool, matched_keys)), bool)
    if is_private_column(table, name, config):
        return is_listed, f"the {pluralize(len(values), 'listed value')}"

    # Distinct values that match the same keys are counted together.
    key_sets = list(map(frozenset, matched_keys))
    codes_by_key_set = {key_set: code for code, key_set in enumerate(dict.fromkeys(key_sets))}
    codes = column.expand_to_rows(
        [codes_by_key_set[key_set] for key_set in key_sets],
        np.min_scalar_type(len(codes_by_key_set)),
    )
    is_rare = find_rare_codes(table, config, codes, len(codes_by_key_set))
    public_keys = set(MISSING_ANSWER_TOKENS)
    for key_set, code in codes_by_key_set.items():
        if not is_rare[code]:
            public_keys |= key_set
    private_values = {value for value in values if normalize_label(value) not in public_keys}
    return is_listed, format_redacted_list(values, private_values, "rare value", _format_values)


def _format_values(values: list[str]) -> str:
    return format_list([value or "empty" for value in values])


def _parse_filter_numbers(
    table: TextTable, name: str, excluded_values: list[str], config: DataConfig
) -> FloatArray:
    """Return each distinct value's label as a number, or else the value itself; NaN if missing."""
    missing_keys = MISSING_ANSWER_TOKENS | set(map(normalize_label, excluded_values))
    numbers: list[float | None] = []
    for _, text, label in _list_synonyms(table, name, config):
        if normalize_label(label) in missing_keys:
            numbers.append(np.nan)
        elif (number := parse_number(label)) is not None:
            numbers.append(number)
        else:
            numbers.append(parse_number(text))
    table.raise_for_values(
        name,
        [number is None for number in numbers],
        "not a number, which `min` and `max` in `where` need. Correct it, or list it under `not`.",
    )
    return np.array(numbers, dtype=np.float64)


@dataclass(frozen=True)
class _ValueReference:
    """Some values that a config key names, and the columns in which they should occur.

    Attributes:
        removes_values: Whether the key removes or renames the values. These are then likely to be
            a respondent's words, mistyped or from another file, and so are not stored.
    """

    key: str
    values: list[str]
    columns: list[str]
    removes_values: bool = False


def _iterate_value_references(config: DataConfig) -> Iterator[_ValueReference]:
    for name, condition in config.where.items():
        if isinstance(condition, list):
            yield _ValueReference("where", condition, [name])
        else:
            yield _ValueReference("where", condition.get("not", []), [name], removes_values=True)
    columns_by_recoded_value = defaultdict(list)
    for name in config.label_columns:
        yield _ValueReference("order", config.get_level_order(name), [name])
        for value in config.get_recoding(name):
            columns_by_recoded_value[value].append(name)
    for value, columns in columns_by_recoded_value.items():
        yield _ValueReference("recode", [value], columns, removes_values=True)


def find_unmatched_values(table: TextTable, config: DataConfig) -> tuple[list[str], list[str]]:
    """Return warnings and hints on the values in `where`, `recode` and `order` that no row has."""
    warnings = []
    hints = []
    for reference in _iterate_value_references(config):
        if not reference.values:
            continue
        known_texts = _list_known_texts(table, reference.columns, config)
        known_keys = set(map(normalize_label, known_texts))
        unmatched = [
            value
            for value in reference.values
            if value and normalize_label(value) not in known_keys
        ]
        if reference.key == "where" and unmatched == reference.values:
            _validate_no_comparison_operator(unmatched, reference.columns[0])
        columns = format_quoted_list(reference.columns)
        is_private = reference.removes_values or is_private_column(
            table, reference.columns[0], config
        )
        for value in unmatched[:_MAX_REPORTED_VALUES]:
            description = "a value" if is_private else f"'{value}'"
            warnings.append(f"`{reference.key}` names {description}, which is not in {columns}.")
            suggestion = suggest_choice(value, known_texts[:_MAX_SUGGESTION_CANDIDATES])
            hints.append(f"{columns} has no '{value}'. {suggestion}")
    return list(dict.fromkeys(warnings)), hints


def _list_known_texts(table: TextTable, names: list[str], config: DataConfig) -> list[str]:
    """Return every non-empty text by which the config may name a value of these columns, sorted."""
    texts: set[str] = set()
    for name in names:
        texts.update(*_list_synonyms(table, name, config))
    return sorted(texts - {""})


def _validate_no_comparison_operator(values: list[str], name: str) -> None:
    """Raise an error for a condition such as ">= 120", which `where` reads as a literal value."""
    for value in values[:_MAX_REPORTED_VALUES]:
        if value.startswith(("<", ">", "!=")):
            raise StudyError(
                f"`where` takes '{value}' as a value, which '{name}' does not have. For a range, "
                "write `{min: 120, max: 3600}`, and to exclude values, `{not: [3]}`.",
                key="where",
                column=name,
            )
