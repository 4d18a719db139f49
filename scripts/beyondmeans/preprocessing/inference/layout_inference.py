"""Heuristics that guess which columns hold the groups and the answers, and in which layout."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from beyondmeans.preprocessing.column_names import normalize_column_name
from beyondmeans.preprocessing.inference.column_profiles import MAX_LEVELS, ColumnProfile
from beyondmeans.text import MISSING_ANSWER_TOKENS, normalize_label

ColumnProfiles = Mapping[str, ColumnProfile]
WideBlocks = dict[str, list[str]]  # the answer columns of each level of the `wide` key

_MAX_GROUP_NAME_LENGTH = 29  # a longer name is probably the wording of a question
_MIN_ADJACENT_ITEMS = 3
_GROUP_NAME_PATTERN = re.compile(
    r"group|cond|treat|^arm$|factor|gender|sex|intervention", re.IGNORECASE
)
_ITEM_NAME_PATTERN = re.compile(r"(item|question|variable|statement)(id|name|code|no)?")
_ANSWER_NAME_PATTERN = re.compile(r"resp(onse)?|answer|value|rating|score")
_SCORE_NAME_PATTERN = re.compile(r"score|total|sum|mean|rating|response|outcome", re.IGNORECASE)
_TIME_POINT_PATTERN = re.compile(
    r"(?<![a-z0-9])(pre|post|baseline|bl|followup|fu\d*|(?:t|w|wave|week|time)\d+|\d+[mwy])"
    r"(?![a-z0-9])",
    re.IGNORECASE,
)
_LAST_NUMBER_PATTERN = re.compile(r"\d+(?=\D*$)")


def is_group_name(name: str) -> bool:
    """Return whether a column name suggests a grouping variable, such as `condition` or `sex`."""
    if len(name) > _MAX_GROUP_NAME_LENGTH or re.search(r"\d$", name):
        return False
    return bool(_GROUP_NAME_PATTERN.search(name))


def guess_group_column(profiles: ColumnProfiles) -> str | None:
    """Return the categorical column that most likely holds the groups.

    The preferences are, in order: a name that suggests groups, text values, and few levels.
    """

    def rank_candidate(name: str) -> tuple[bool, bool, int]:
        profile = profiles[name]
        return not is_group_name(name), bool(profile.code_counts), len(profile.level_counts)

    candidates = [name for name, profile in profiles.items() if profile.is_categorical]
    return min(candidates, key=rank_candidate, default=None)


def guess_score_column(profiles: ColumnProfiles) -> str | None:
    """Return the first numeric column that is named like a score, or else the only numeric one."""
    candidates = [
        name for name, profile in profiles.items() if profile.is_numeric or profile.code_counts
    ]
    if len(candidates) == 1:
        return candidates[0]
    return next(filter(_SCORE_NAME_PATTERN.search, candidates), None)


def guess_long_columns(profiles: ColumnProfiles) -> tuple[str, str] | None:
    """Return the column of item names and the column of answers, if the data are in long format."""
    item_column = _find_column_by_pattern(profiles, _ITEM_NAME_PATTERN)
    answer_column = _find_column_by_pattern(profiles, _ANSWER_NAME_PATTERN)
    if item_column is None or answer_column is None:
        return None
    return item_column, answer_column


def _find_column_by_pattern(profiles: ColumnProfiles, pattern: re.Pattern[str]) -> str | None:
    return next((name for name in profiles if pattern.fullmatch(normalize_column_name(name))), None)


def find_item_sets(profiles: ColumnProfiles) -> list[list[str]]:
    """Return the sets of columns that may each be the items of one scale, largest first.

    These are columns whose names differ only in a number or, failing that, adjacent columns with
    similar values.
    """
    columns_by_stem = defaultdict(list)
    for name, profile in profiles.items():
        has_codes = bool(profile.code_counts)
        if has_codes or (profile.is_categorical and not profile.numbers):
            columns_by_stem[_get_name_stem(name), has_codes].append(name)
    item_sets = [columns for columns in columns_by_stem.values() if len(columns) > 1]
    return sorted(item_sets or _find_adjacent_item_sets(profiles), key=len, reverse=True)


def _get_name_stem(name: str) -> str:
    """Replace the item number in `name` with "#", and move any time point to the end."""
    stem = _LAST_NUMBER_PATTERN.sub("#", _remove_time_point(name))
    if time_point := _TIME_POINT_PATTERN.search(name):
        return stem + time_point[0]
    return stem


def _remove_time_point(name: str) -> str:
    return _TIME_POINT_PATTERN.sub("", name)


def _find_adjacent_item_sets(profiles: ColumnProfiles) -> list[list[str]]:
    """Return runs of categorical columns whose values have a Jaccard similarity above 1/2."""
    runs: list[list[str]] = [[]]
    run_levels: set[str] = set()
    for name, profile in profiles.items():
        levels = set(profile.level_counts) if profile.is_categorical else set()
        if 2 * len(levels & run_levels) <= len(levels | run_levels):
            runs.append([])
            run_levels = set()
        if levels:
            runs[-1].append(name)
            run_levels |= levels
    return [run for run in runs if len(run) >= _MIN_ADJACENT_ITEMS]


def guess_time_blocks(profiles: ColumnProfiles, items: Sequence[str]) -> WideBlocks:
    """Return the columns of each time point, from names that differ in a word like `pre` or `t2`.

    Args:
        items: The item columns at any one time point. If empty, each block is a single score: the
            numeric variable that has the most time points.

    Returns:
        The blocks, or an empty dict if there are fewer than two.
    """
    # For each variable, named without its time point: the column of each time point.
    variables: dict[str, dict[str, str]] = defaultdict(dict)
    for name, profile in profiles.items():
        time_match = _TIME_POINT_PATTERN.search(name)
        if time_match and profile.level_counts:
            variables[_remove_time_point(name)][time_match[0]] = name
    if items:
        selected = [variables[_remove_time_point(item)] for item in items]
    else:
        numeric_variables = (
            columns
            for columns in variables.values()
            if all(profiles[name].is_numeric for name in columns.values())
        )
        selected = [max(numeric_variables, key=len, default={})]
    blocks = {
        time_point: [columns[time_point] for columns in selected]
        for time_point in selected[0]
        if all(time_point in columns for columns in selected)
    }
    return blocks if len(blocks) > 1 else {}


def guess_condition_blocks(profiles: ColumnProfiles, item_sets: Sequence[list[str]]) -> WideBlocks:
    """Return the columns of each between-subjects condition: item sets that no row has two of.

    Args:
        item_sets: The result of `find_item_sets`. Only those as large as the first are considered.

    Returns:
        The blocks, or an empty dict if there are fewer than two.
    """
    largest_sets = [columns for columns in item_sets if len(columns) == len(item_sets[0])]
    blocks = {}
    is_assigned = np.array(False)
    for columns in largest_sets[:MAX_LEVELS]:
        first_item = profiles[columns[0]].column
        is_answered = first_item.expand_to_rows(
            [normalize_label(value) not in MISSING_ANSWER_TOKENS for value in first_item.values],
            bool,
        )
        if not np.any(is_assigned & is_answered):
            condition = _get_name_stem(columns[0]).replace("#", "").strip("_.- ")
            blocks[condition or columns[0]] = columns
            is_assigned = is_assigned | is_answered
    return blocks if len(blocks) > 1 else {}
