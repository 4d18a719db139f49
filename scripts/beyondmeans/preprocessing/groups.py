"""Finds a study's groups: the combinations of its group columns that have respondents."""

import json
import re
from dataclasses import dataclass

import numpy as np

from beyondmeans.arrays import IntArray
from beyondmeans.config.data import DataConfig
from beyondmeans.counts import CellCounts, ScoreScale
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.preprocessing.disclosure import (
    find_private_labels,
    format_redacted_list,
    is_rare_subset,
)
from beyondmeans.preprocessing.exclusions import ExclusionLog
from beyondmeans.preprocessing.identifiers import cross_classify
from beyondmeans.preprocessing.labels import (
    Factor,
    build_factor,
    report_merged_spellings,
    resolve_labels,
)
from beyondmeans.text import (
    format_list,
    format_quoted_list,
    normalize_label,
    parse_number,
    pluralize,
)

MAX_GROUPS = 500
MAX_CELLS = 50_000  # groups × possible scores
_MAX_DISTINCT_VALUES = 50_000  # above every limit on groups, sites and covariate patterns
_MIN_GROUP_SIZE_WITHOUT_WARNING = 5

_TOO_MANY_GROUPS_REMEDY = (
    "Is it an id, a score or free text? Name another `group`, or use `recode` or `where`."
)


@dataclass(frozen=True, eq=False)
class GroupAssignment:
    """A study's groups, and the group of each row.

    Attributes:
        labels: The label of each group.
        factors: For each group column, the level of each group.
        codes: The index in `labels` of each row, shape (row,).
        group_arms: Each group's combination of the columns other than `time`, shape (group,).
        group_time_points: The index of each group's time point, earliest first, shape (group,).
        display_order: The indices of the groups in the order that `order` gives, if it gives one.
    """

    labels: tuple[str, ...]
    factors: dict[str, tuple[str, ...]]
    codes: IntArray
    group_arms: IntArray
    group_time_points: IntArray
    display_order: list[int] | None

    @property
    def row_arms(self) -> IntArray:
        """The arm of each row, shape (row,)."""
        return self.group_arms[self.codes]


def validate_distinct_value_counts(exclusion_log: ExclusionLog, names: list[str], key: str) -> None:
    """Reject a column of ids early, before millions of values are interpreted one by one."""
    for name in names:
        value_count = len(exclusion_log.table[name].values)
        if value_count > _MAX_DISTINCT_VALUES:
            raise exclusion_log.build_error(
                f"column '{name}' has {value_count:,} different values, too many for `{key}`. "
                "Is it an id? Name another column, or make its values coarser.",
                key,
                name,
            )


def assign_groups(
    exclusion_log: ExclusionLog, config: DataConfig, scale: ScoreScale
) -> GroupAssignment:
    """Cross the group columns, and assign each row to a group.

    The groups are numbered as if `order` named only the column of `time`, so that reordering the
    other columns changes no fit. `display_order` holds the requested order.
    """
    table = exclusion_log.table
    time_column = config.time or ""
    time_order = {time_column: config.get_level_order(time_column)}
    unordered_config = config.model_copy(update={"order": time_order})
    factors = {name: build_factor(table, name, unordered_config) for name in config.group_columns}
    codes, first_rows = cross_classify([factor.codes for factor in factors.values()])
    _validate_group_count(exclusion_log, len(first_rows), config, scale)

    level_codes = {name: factors[name].codes[first_rows].astype(np.int64) for name in factors}
    group_levels = {
        name: tuple(factor.levels[code] for code in level_codes[name])
        for name, factor in factors.items()
    }
    labels = _build_group_labels(list(zip(*group_levels.values(), strict=True)))
    _validate_several_groups(exclusion_log, config, labels)
    for name, factor in factors.items():
        report_merged_spellings(exclusion_log, name, config, factor)
    if config.time:
        _validate_time_order(exclusion_log, config.time, factors[config.time])

    zeros = np.zeros(len(labels), np.int64)
    group_arms, _ = cross_classify([zeros, *(level_codes[name] for name in config.arm_columns)])
    display_order = None
    if any(map(config.get_level_order, config.arm_columns)):
        ranks = [build_factor(table, name, config).codes[first_rows] for name in factors]
        display_order = np.lexsort(ranks[::-1]).tolist()
    time_points = level_codes.get(time_column, zeros)
    return GroupAssignment(labels, group_levels, codes, group_arms, time_points, display_order)


def _build_group_labels(combinations: list[tuple[str, ...]]) -> tuple[str, ...]:
    """Join each group's levels with " / ", with quotes if two labels would otherwise be equal."""
    labels = tuple(" / ".join(levels) for levels in combinations)
    if len(set(map(normalize_label, labels))) == len(labels):
        return labels
    # For example, 'a / b' with 'c', and 'a' with 'b / c'.
    return tuple(" / ".join(map(_escape_level, levels)) for levels in combinations)


def _escape_level(level: str) -> str:
    if "/" in normalize_label(level):
        return json.dumps(level, ensure_ascii=False)
    return level


def _validate_group_count(
    exclusion_log: ExclusionLog, group_count: int, config: DataConfig, scale: ScoreScale
) -> None:
    finding = f"`group` ({format_quoted_list(config.group_columns)}) makes {group_count:,} groups"
    if group_count > MAX_GROUPS:
        raise exclusion_log.build_error(
            f"{finding}, and the limit is {MAX_GROUPS}. {_TOO_MANY_GROUPS_REMEDY}", "group"
        )
    if group_count == len(exclusion_log.table) > 2 and not (config.count or config.counts):
        raise exclusion_log.build_insufficient_data_error(
            f"{finding} of one row each. {_TOO_MANY_GROUPS_REMEDY} A frequency table needs "
            "`count`.",
            "group",
        )
    if group_count * scale.size > MAX_CELLS:
        raise exclusion_log.build_error(
            f"{finding} on {scale.size:,} score points, and groups times score points may be at "
            f"most {MAX_CELLS:,}. Merge groups with `recode`, or divide the study with `split_by`.",
            "group",
        )


def _validate_several_groups(
    exclusion_log: ExclusionLog, config: DataConfig, labels: tuple[str, ...]
) -> None:
    if len(labels) > 1:
        return
    table = exclusion_log.table
    problem = (
        f"is the only group in {format_quoted_list(config.group_columns)}, and a comparison needs "
        f"two. Check `group`, `where` and `split_by`.{exclusion_log.format_exclusions()}"
    )
    redacted = None
    if is_rare_subset(table, config, np.ones(len(table), dtype=bool)):
        redacted = f"a rare label {problem}"
    raise exclusion_log.build_insufficient_data_error(
        f"'{labels[0]}' {problem}", "group", redacted=redacted
    )


def _validate_time_order(exclusion_log: ExclusionLog, name: str, time_points: Factor) -> None:
    """Require an order that is given, or labels that differ only in a number or an ISO date."""
    levels = time_points.levels
    templates = {
        re.sub(r"\d{4}-\d\d-\d\d|\d+", "0", normalize_label(level), count=1) for level in levels
    }
    # Natural sorting misreads a minus sign or a decimal mark within text.
    has_sign_or_decimals = any(re.search(r"-\d|\d[.,]\d", template) for template in templates)
    sorts_naturally = len(templates) == 1 and not has_sign_or_decimals
    is_numeric = all(parse_number(level) is not None for level in levels)
    if not (time_points.is_ordered or is_numeric or sorts_naturally):
        problem = f"the time points in '{name}' have no evident order"
        remedy = f"List them all, earliest first: `order: {{{name}: [FIRST, SECOND]}}`."
        raise exclusion_log.build_error(
            f"{problem}: {format_quoted_list(levels, 12)}. {remedy}",
            "order",
            name,
            redacted=f"{problem}. {remedy}",
        )
    exclusion_log.add_note(
        f"The occasions of '{name}' are taken in the order {format_list(levels, 20)}."
    )


def warn_about_groups(
    exclusion_log: ExclusionLog, labeled_table: TextTable, config: DataConfig, counts: CellCounts
) -> None:
    """Add warnings for signs that the groups are not those that the user meant.

    Args:
        labeled_table: The rows that had a group, before any was excluded for its answers.
    """
    for name, levels in counts.factors.items():
        _warn_about_stale_value_labels(exclusion_log, name, levels, config)
        _warn_about_near_duplicate_labels(exclusion_log, name, levels)
        _warn_about_lost_levels(exclusion_log, labeled_table, name, levels, config)
    small_indices = np.flatnonzero(counts.group_sizes < _MIN_GROUP_SIZE_WITHOUT_WARNING)
    if len(small_indices):
        small_groups = format_quoted_list([counts.groups[index] for index in small_indices])
        exclusion_log.add_warning(
            f"With under {_MIN_GROUP_SIZE_WITHOUT_WARNING} respondents, the estimates for "
            f"{small_groups} rest heavily on the model and its priors. `recode` can merge groups, "
            "and `min_size` excludes small ones."
        )
    _warn_about_kept_missing_codes(exclusion_log, config)


def _warn_about_stale_value_labels(
    exclusion_log: ExclusionLog, name: str, levels: tuple[str, ...], config: DataConfig
) -> None:
    """In SPSS and Stata, codes changed from 1 and 2 to 0 and 1 keep their old value labels."""
    column = exclusion_log.table[name]
    named_values = {*column.value_labels, *config.get_recoding(name)}
    unlabeled = [value for value in column.values if value not in named_values]
    unused = [label for code, label in column.value_labels.items() if code not in column.values]
    if not unlabeled or not unused:
        return
    # An unused label may be that of an excluded respondent, so it is never stored.
    stored_values = format_redacted_list(unlabeled, set(unlabeled) - set(levels), "other value")
    remedy = "If the labels are out of date, name the codes with `recode`."
    exclusion_log.add_warning(
        f"In '{name}', the file has no label for {format_quoted_list(unlabeled)}, and no one has "
        f"the label {format_quoted_list(unused)}. {remedy}",
        redacted=f"In '{name}', the file has no label for {stored_values}, and has "
        f"{pluralize(len(unused), 'label')} that no one has. {remedy}",
    )


def _warn_about_near_duplicate_labels(
    exclusion_log: ExclusionLog, name: str, levels: tuple[str, ...]
) -> None:
    """Warn about levels that differ only in their final punctuation."""
    first_levels: dict[str, str] = {}
    for level in dict.fromkeys(levels):
        first_level = first_levels.setdefault(normalize_label(level).rstrip(".,;!"), level)
        if first_level != level:
            exclusion_log.add_warning(
                f"In '{name}', '{first_level}' and '{level}' are two groups. `recode` can merge "
                "them."
            )


def _warn_about_lost_levels(
    exclusion_log: ExclusionLog,
    labeled_table: TextTable,
    name: str,
    levels: tuple[str, ...],
    config: DataConfig,
) -> None:
    """Warn about the levels of `labeled_table` whose rows were all excluded."""
    kept_keys = set(map(normalize_label, levels))
    labels = [label or "" for label in resolve_labels(labeled_table, name, config)]
    lost = sorted({label for label in labels if label and normalize_label(label) not in kept_keys})
    if not lost:
        return
    private_labels = find_private_labels(labeled_table, name, config, labels)
    finding = f"In '{name}', no respondent is left for"
    exclusion_log.add_warning(
        f"{finding} {format_quoted_list(lost)}.",
        redacted=f"{finding} {format_redacted_list(lost, private_labels, 'rare label')}.",
    )


def _warn_about_kept_missing_codes(exclusion_log: ExclusionLog, config: DataConfig) -> None:
    """Warn about a group or covariate value that equals a numeric code of `missing`."""
    missing_codes = set(map(parse_number, config.missing)) - {None}
    if not missing_codes:
        return
    template = (
        "'{name}' has {values}, which was kept, since `missing` holds for answers. If it means no "
        "answer, write `recode: {{{name}: {{{value}: ''}}}}`."
    )
    for name in [*config.group_columns, *config.covariate_kinds]:
        labels = resolve_labels(exclusion_log.table, name, config)
        kept = sorted({label for label in labels if label and parse_number(label) in missing_codes})
        if not kept:
            continue
        redacted = None
        if name in config.covariate_kinds:  # The value may be rare, or the covariate's extreme.
            redacted = template.format(name=name, values="a value of `missing`", value="VALUE")
        values = f"the value {format_quoted_list(kept)}"
        exclusion_log.add_warning(
            template.format(name=name, values=values, value=kept[0]), redacted
        )
