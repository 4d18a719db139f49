"""Reads columns of labels (groups, sites and categorical covariates) as factors."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from natsort import natsort_keygen

from beyondmeans.arrays import CodeArray
from beyondmeans.config.data import DataConfig
from beyondmeans.io.readers.text_table import TextColumn, TextTable
from beyondmeans.preprocessing.disclosure import find_private_labels, format_redacted_list
from beyondmeans.preprocessing.exclusions import ExclusionLog, RowsByReason
from beyondmeans.text import (
    MISSING_LABEL_TOKENS,
    collapse_whitespace,
    format_quoted_list,
    normalize_label,
    parse_number,
)

_natural_sort_key = natsort_keygen()


@dataclass(frozen=True, eq=False)
class Factor:
    """A categorical column, with its spelling variants merged and its levels sorted.

    Attributes:
        levels: The label of each level. A missing label is "".
        codes: The index in `levels` of each row, shape (row,).
        value_codes: The index in `levels` of each distinct value of the column.
        is_ordered: Whether the config or the file orders the levels, and not their spelling.
    """

    levels: list[str]
    codes: CodeArray
    value_codes: list[int]
    is_ordered: bool


def get_spellings(column: TextColumn, value: str) -> tuple[str, str]:
    """Return a value's label in the file (or the value, if it has none), and the value."""
    text = collapse_whitespace(value)
    return collapse_whitespace(column.value_labels.get(value, "")) or text, text


def resolve_labels(table: TextTable, name: str, config: DataConfig) -> list[str | None]:
    """Return the label of each distinct value of a column after `recode`, or None if missing."""
    exact_recoding = {
        collapse_whitespace(old): collapse_whitespace(new)
        for old, new in config.get_recoding(name).items()
    }
    # An entry also matches other spellings, unless several entries differ only in spelling.
    entry_counts = Counter(map(normalize_label, exact_recoding))
    normalized_recoding = {
        normalize_label(old): new
        for old, new in exact_recoding.items()
        if entry_counts[normalize_label(old)] == 1
    }
    missing_labels = {
        normalize_label(code) for code in config.missing if _is_missing_label_code(code)
    }

    def resolve_label(file_label: str, text: str) -> str | None:
        for spelling in (text, file_label):  # The entry for a code overrides that for its label.
            new = exact_recoding.get(spelling, normalized_recoding.get(normalize_label(spelling)))
            if new is not None:
                return new or None
        if file_label in MISSING_LABEL_TOKENS:
            return None
        if normalize_label(file_label) in missing_labels or normalize_label(text) in missing_labels:
            return None
        return file_label

    column = table[name]
    return [resolve_label(*get_spellings(column, value)) for value in column.values]


def _is_missing_label_code(missing_code: str) -> bool:
    """Return whether a `missing` code holds for labels too. A 9 may be a real group or age."""
    number = parse_number(missing_code)
    return number is None or number < 0


def find_unlabeled_rows(exclusion_log: ExclusionLog, name: str, config: DataConfig) -> RowsByReason:
    """Return the rows whose label in a column is missing, with a reason for each value.

    The values that must not be stored share one reason, and a hint lists them.
    """
    table = exclusion_log.table
    column = table[name]
    missing_texts = {
        index: collapse_whitespace(column.values[index])
        for index, label in enumerate(resolve_labels(table, name, config))
        if label is None
    }
    # The built-in tokens, such as NA, are no one's own words.
    private_texts = set(missing_texts.values()) - MISSING_LABEL_TOKENS
    if private_texts:
        texts = [missing_texts.get(index, "") for index in range(len(column.values))]
        private_texts &= find_private_labels(table, name, config, texts)
    if private_texts:
        exclusion_log.hints.append(
            f"The rare labels that were read as missing in '{name}': "
            f"{format_quoted_list(sorted(private_texts))}."
        )

    indices_by_reason = defaultdict(list)
    for index, text in missing_texts.items():
        reason = f"no value for '{name}'"
        if text in private_texts:
            reason += " (rare label)"
        elif text:
            reason += f" ({text})"
        indices_by_reason[reason].append(index)
    value_indices = np.arange(len(column.values))
    return {
        reason: column.expand_to_rows(np.isin(value_indices, indices))
        for reason, indices in indices_by_reason.items()
    }


def build_factor(table: TextTable, name: str, config: DataConfig) -> Factor:
    """Read a column as a factor.

    Labels that differ only in case or spaces are one level, named by its commonest spelling. The
    levels are sorted by `order`, then by the file's codes, and then numerically or naturally.
    """
    column = table[name]
    labels = [label or "" for label in resolve_labels(table, name, config)]
    keys = list(map(normalize_label, labels))
    value_indices_by_key = defaultdict(list)
    for index, key in enumerate(keys):
        value_indices_by_key[key].append(index)

    level_order = config.get_level_order(name)
    ranks = _rank_levels(column, keys, level_order)
    is_numeric = all(parse_number(key) is not None for key in value_indices_by_key)

    def get_sort_key(key: str) -> tuple[Any, ...]:
        if is_numeric:
            return ranks[key], parse_number(key), key
        return ranks[key], _natural_sort_key(key), key

    sorted_keys = sorted(value_indices_by_key, key=get_sort_key)
    levels = [_choose_spelling(column, labels, value_indices_by_key[key]) for key in sorted_keys]
    codes_by_key = {key: code for code, key in enumerate(sorted_keys)}
    value_codes = [codes_by_key[key] for key in keys]
    codes = column.expand_to_rows(value_codes, np.min_scalar_type(len(levels)))
    if level_order:
        is_ordered = all(np.isfinite(config_rank) for config_rank, _ in ranks.values())
    else:
        is_ordered = all(np.isfinite(file_rank) for _, file_rank in ranks.values())
    return Factor(levels, codes, value_codes, is_ordered)


def _choose_spelling(column: TextColumn, labels: list[str], value_indices: list[int]) -> str:
    """Return the label that most rows have among some values, or the first in a tie."""
    row_counts: Counter[str] = Counter()
    for index in value_indices:
        row_counts[labels[index]] += int(column.value_counts[index])
    return max(sorted(row_counts), key=row_counts.__getitem__)


def _rank_levels(
    column: TextColumn, keys: list[str], level_order: list[str]
) -> dict[str, tuple[float, float]]:
    """Return each level's rank in `level_order` and in the file's codes, or infinity for none.

    Args:
        keys: The normalized label of each distinct value of the column.
    """
    config_ranks = {normalize_label(level): rank for rank, level in enumerate(level_order)}
    file_ranks: dict[str, float] = {value: rank for rank, value in enumerate(column.value_labels)}
    if file_ranks and not file_ranks.keys() >= set(column.values):
        # Only some codes have labels, such as the two ends, so the codes themselves are the ranks.
        for value in [*file_ranks, *column.values]:
            if (number := parse_number(value)) is not None:
                file_ranks[value] = number
    ranks = dict.fromkeys(keys, (np.inf, np.inf))
    for value, key in zip(column.values, keys, strict=True):
        config_rank = config_ranks.get(key, config_ranks.get(normalize_label(value), np.inf))
        ranks[key] = min(ranks[key], (config_rank, file_ranks.get(value, np.inf)))
    return ranks


def report_merged_spellings(
    exclusion_log: ExclusionLog,
    name: str,
    config: DataConfig,
    factor: Factor,
    stored_levels: Sequence[str] | None = None,
) -> None:
    """Add a note for each level that has several spellings.

    Args:
        factor: The column `name` of the remaining rows.
        stored_levels: What stored messages call the levels. Default: their labels.
    """
    table = exclusion_log.table
    if len(factor.value_codes) == len(factor.levels):
        return
    spellings = [
        value if collapse_whitespace(value) == (label or "") else label or ""
        for value, label in zip(
            table[name].values, resolve_labels(table, name, config), strict=True
        )
    ]
    spellings_by_level: list[set[str]] = [set() for _ in factor.levels]
    for code, spelling in zip(factor.value_codes, spellings, strict=True):
        spellings_by_level[code].add(spelling)
    stored_levels = stored_levels or factor.levels
    private_spellings = find_private_labels(table, name, config, spellings) - set(stored_levels)
    for code, level_spellings in enumerate(spellings_by_level):
        if len(level_spellings) > 1:
            variants = sorted(level_spellings)
            stored_variants = format_redacted_list(variants, private_spellings, "rare spelling")
            exclusion_log.add_note(
                f"In '{name}', {format_quoted_list(variants)} were merged as "
                f"'{factor.levels[code]}'.",
                redacted=f"In '{name}', {stored_variants} were merged as '{stored_levels[code]}'.",
            )
