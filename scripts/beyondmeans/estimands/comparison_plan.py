"""Chooses which groups are compared, in which direction, and at which scores or covariates."""

from collections.abc import Iterable
from itertools import combinations

from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts, GroupCounts, GroupMixture
from beyondmeans.errors import StudyError
from beyondmeans.estimands.contrasts import (
    Comparison,
    find_reference_group,
    find_reference_level,
    list_contrasts,
    list_time_points,
)
from beyondmeans.estimands.moderator_rounding import ModeratorDistribution

# With more groups than these, each group is compared only with the reference group.
MAX_GROUPS_REPORTED_PAIRWISE = 8  # in the report
MAX_GROUPS_COMPUTED_PAIRWISE = 40  # in the tables

MAX_FEATURED_AUTOMATIC_CONTRASTS = 8


def choose_reference_group(counts: GroupCounts, config: StudyConfig) -> int | None:
    """Return the index of the group that is second in all its pairs, if there is one.

    It is the group that `reference` names. Otherwise it is the largest group, if there are too
    many groups to report every pair.
    """
    reference_group = find_reference_group(counts, config)
    if reference_group is None and len(counts.groups) > MAX_GROUPS_REPORTED_PAIRWISE:
        return int(counts.group_sizes.argmax())
    return reference_group


def list_pairs(
    counts: GroupCounts, config: StudyConfig, max_groups: int = MAX_GROUPS_COMPUTED_PAIRWISE
) -> list[Comparison]:
    """Return all pairs of groups, or with over `max_groups`, each group against the reference.

    The reference group, and then any group at the reference level, is second in its pairs.
    """
    reference_group = choose_reference_group(counts, config)
    reference_level = find_reference_level(counts, config)

    def get_sort_key(group: int) -> tuple[bool, bool]:
        has_reference_level = False
        if reference_level is not None:
            column, level = reference_level
            has_reference_level = counts.factors[column][group] == level
        return group == reference_group, has_reference_level

    order = sorted(range(len(counts.groups)), key=get_sort_key)
    operands = [GroupMixture(counts.groups[group], (group,)) for group in order]
    pairs: Iterable[tuple[GroupMixture, GroupMixture]]
    if len(operands) > max_groups:
        pairs = [(operand, operands[-1]) for operand in operands[:-1]]
    else:
        pairs = combinations(operands, 2)
    return [Comparison(first.label, second.label, (first, second)) for first, second in pairs]


def list_comparisons(counts: GroupCounts, config: StudyConfig) -> list[Comparison]:
    """Return the pairs of groups and the planned contrasts in the `differences` table."""
    return list_pairs(counts, config) + list_contrasts(counts, config)


def list_reported_comparisons(counts: GroupCounts, config: StudyConfig) -> list[Comparison]:
    """Return the pairs of groups and the planned contrasts that the report shows."""
    pairs = list_pairs(counts, config, MAX_GROUPS_REPORTED_PAIRWISE)
    return pairs + list_contrasts(counts, config)


def list_featured_comparisons(counts: GroupCounts, config: StudyConfig) -> list[Comparison]:
    """Return the comparisons that get posterior curves and a shift function.

    They are the contrasts that the config names, and the primary ones among those that
    `reference` or `time` implies. A study of two groups without contrasts features its one pair.
    """
    contrasts = list_contrasts(counts, config)
    featured = [contrast for contrast in contrasts if contrast.role == "named"]
    automatic = _select_primary_automatic_contrasts(contrasts, counts, config.time)
    featured += automatic[:MAX_FEATURED_AUTOMATIC_CONTRASTS]
    if not featured and len(counts.groups) == 2:
        return list_pairs(counts, config)
    return featured


def _select_primary_automatic_contrasts(
    contrasts: list[Comparison], counts: GroupCounts, time_column: str | None
) -> list[Comparison]:
    """Return the contrasts with the reference level, or a trial's changes to its last visit."""
    primary = [
        contrast for contrast in contrasts if contrast.role in ("level", "difference in change")
    ]
    if not primary and not counts.crossed_columns:
        primary = [contrast for contrast in contrasts if contrast.role == "change"]
    if not time_column:
        return primary
    last_time_point = list_time_points(counts, time_column)[-1]
    group_time_points = counts.factors[time_column]
    final_changes = [
        contrast
        for contrast in primary
        if group_time_points[contrast.operands[0].group_indices[0]] == last_time_point
    ]
    return final_changes or primary[-1:]


def list_main_comparisons(counts: GroupCounts, config: StudyConfig) -> list[Comparison]:
    """Return the comparisons that a paper would report.

    They are the featured comparisons. Without any, they are each group against the group that
    `reference` names, or else the reported pairs.
    """
    if featured := list_featured_comparisons(counts, config):
        return featured
    if find_reference_group(counts, config) is not None:
        return list_pairs(counts, config, max_groups=1)
    return list_pairs(counts, config, MAX_GROUPS_REPORTED_PAIRWISE)


def list_moderated_comparisons(counts: GroupCounts, config: StudyConfig) -> list[Comparison]:
    """Return the comparisons that are evaluated at values of the moderator, if there is one."""
    return list_main_comparisons(counts, config) if config.moderator else []


def choose_moderator_values(counts: CellCounts, config: StudyConfig) -> list[float]:
    """Return the moderator values at which groups are compared, in increasing order.

    They are those in `moderated_by`. By default they are the 16th, 50th and 84th percentiles, or
    the ends of the range if those coincide. A default that few respondents share is rounded.
    """
    if config.moderator is None or config.moderator_values:
        return sorted(set(config.moderator_values))
    moderator = ModeratorDistribution(counts, config)
    percentiles = sorted(set(moderator.reportable_percentiles))
    if len(percentiles) > 1:
        return percentiles
    return list(moderator.reportable_range)


def resolve_cutoffs(counts: GroupCounts, config: StudyConfig) -> list[float]:
    """Return the distinct `cutoffs` in increasing order, after checking that the scale has them."""
    lowest, highest = counts.scale.scores[[0, -1]]
    for cutoff in config.cutoffs:
        if not lowest <= cutoff <= highest:
            raise StudyError(
                f"`cutoffs` has {cutoff:g}, but scores run from {lowest:g} to {highest:g} as the "
                f"{counts.scale.unit} of the items. Give cutoffs in that unit, or change `unit`.",
                key="cutoffs",
            )
    return sorted(set(config.cutoffs))
