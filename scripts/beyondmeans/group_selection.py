"""Resolves the names of groups, group columns and levels in a config to a study's indices."""

from collections.abc import Mapping, Sequence

from beyondmeans.config.study import GroupSelector
from beyondmeans.counts import GroupCounts, GroupMixture
from beyondmeans.errors import StudyError, suggest_choice
from beyondmeans.text import normalize_label


def match_labels(name: str, labels: Sequence[str]) -> list[int]:
    """Return the indices of the labels equal to `name`, or else equal after normalization."""
    exact_matches = [index for index, label in enumerate(labels) if label == name]
    if exact_matches:
        return exact_matches
    normalized_name = normalize_label(name)
    return [
        index for index, label in enumerate(labels) if normalize_label(label) == normalized_name
    ]


def _require_labels(name: str, labels: Sequence[str], key: str, label_kind: str) -> list[int]:
    """Return the result of `match_labels`, or raise a `StudyError` for `key` if it is empty."""
    indices = match_labels(name, labels)
    if not indices:
        raise StudyError(
            f"`{key}` names '{name}', which is not a {label_kind}. {suggest_choice(name, labels)}",
            key=key,
        )
    return indices


def find_group_column(counts: GroupCounts, name: str, key: str) -> str:
    """Return the group column that `name` matches, as it is spelled in `counts.factors`.

    Raises:
        StudyError: If there is no such column. It names the config key `key`.
    """
    columns = list(counts.factors)
    return columns[_require_labels(name, columns, key, "group column")[0]]


def select_groups(counts: GroupCounts, selector: GroupSelector, key: str) -> GroupMixture:
    """Return the mixture of the selected groups, each weighted by its total weight in the sample.

    Args:
        selector: A list of group labels, or a mapping from group columns to levels. A mapping
            selects the groups that have one of the given levels in every given column.
        key: The config key that holds `selector`, for error messages.
    """
    if isinstance(selector, list):
        label, group_indices = _select_by_label(counts, selector, key)
    else:
        label, group_indices = _select_by_level(counts, selector, key)
    if not group_indices or not label:
        raise StudyError(
            f"`{key}` selects no group with {selector}. Name groups that have respondents.", key=key
        )
    return counts.build_mixture(label, group_indices)


def _select_by_label(counts: GroupCounts, names: Sequence[str], key: str) -> tuple[str, list[int]]:
    group_indices = sorted(
        {index for name in names for index in _require_labels(name, counts.groups, key, "group")}
    )
    return " + ".join(counts.groups[index] for index in group_indices), group_indices


def _select_by_level(
    counts: GroupCounts, levels_by_column: Mapping[str, Sequence[str]], key: str
) -> tuple[str, list[int]]:
    group_indices = set(range(len(counts.groups)))
    column_labels = []
    for column, names in levels_by_column.items():
        group_levels = counts.factors[find_group_column(counts, column, key)]
        matches = []
        for name in names:
            matches += _require_labels(name, group_levels, key, f"level of '{column}'")
        group_indices &= set(matches)
        levels = list(dict.fromkeys(group_levels[index] for index in matches))
        if _has_ambiguous_level(counts, levels):
            levels = [f"{column}: {level}" for level in levels]
        column_labels.append(" + ".join(levels))
    return " / ".join(column_labels), sorted(group_indices)


def _has_ambiguous_level(counts: GroupCounts, levels: Sequence[str]) -> bool:
    """Return whether `levels` occur in more than one group column, as 'yes' might."""
    normalized_levels = set(map(normalize_label, levels))
    column_count = sum(
        not normalized_levels.isdisjoint(map(normalize_label, group_levels))
        for group_levels in counts.factors.values()
    )
    return column_count > 1
