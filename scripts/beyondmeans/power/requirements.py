"""Checks the config key `power` against a pilot study's counts, before anything is fitted."""

from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts, ScoreScale
from beyondmeans.errors import StudyError
from beyondmeans.estimands.comparison_plan import list_main_comparisons
from beyondmeans.estimands.contrasts import Comparison
from beyondmeans.power.pilot_units import find_pilot_arms
from beyondmeans.survey.observations import MAX_SAMPLING_UNITS

MIN_UNITS_PER_ARM = 3  # in the pilot and in each simulated study


def validate_power_config(counts: CellCounts, config: StudyConfig) -> None:
    """Raise a `StudyError` if the studies that `power` describes cannot be simulated."""
    if config.power is None:
        return
    for key, column in {"weight": config.weight, "strata": config.strata}.items():
        if column:
            raise StudyError(
                f"`power` cannot simulate a survey's weights or strata, and `{key}` is '{column}'. "
                "Plan without them, and multiply the sample size by the expected design effect.",
                key="power",
            )
    if counts.design:
        _validate_unit_counts(counts, config, min(config.power.sizes))
    if config.power.effect is None:
        return
    means = counts.proportions @ counts.scale.scores
    for comparison in list_shifted_comparisons(counts, config):
        offset = sum(
            sign * means[list(operand.group_indices)] @ operand.mixture_weights
            for sign, operand in zip(comparison.signs[1:], comparison.operands[1:], strict=True)
        )
        validate_effect(config.power.effect, comparison, float(offset), counts.scale)


def list_shifted_comparisons(counts: CellCounts, config: StudyConfig) -> list[Comparison]:
    """Return the main comparisons whose first operands are shifted in turn to reach `power.effect`.

    A comparison is skipped if its shift would change an earlier comparison. Of the pairs of groups,
    only those against the last group are shifted.
    """
    main_comparisons = list_main_comparisons(counts, config)
    shifted = []
    fixed_groups: set[int] = set()
    for comparison in main_comparisons:
        if comparison.kind == "pair" and comparison.second != main_comparisons[-1].second:
            continue
        if fixed_groups.isdisjoint(comparison.operands[0].group_indices):
            shifted.append(comparison)
            for operand in comparison.operands:
                fixed_groups.update(operand.group_indices)
    return shifted


def validate_effect(
    effect: float, comparison: Comparison, offset: float, scale: ScoreScale
) -> None:
    """Raise a `StudyError` if a mean difference of `effect` needs a mean outside the scale.

    Args:
        offset: The comparison's mean difference minus the mean of its first operand.
    """
    lowest, highest = scale.scores[[0, -1]]
    required_mean = effect - offset
    if not lowest < required_mean < highest:
        raise StudyError(
            f"`power.effect` is {effect:g}, which is outside the scale's range: "
            f"'{comparison.operands[0].label}' would need a mean of {required_mean:.2f}, and "
            f"scores run from {lowest:g} to {highest:g}. Give an effect between "
            f"{lowest + offset:.2f} and {highest + offset:.2f}, in points of the score.",
            key="power.effect",
        )


def _validate_unit_counts(counts: CellCounts, config: StudyConfig, smallest_size: int) -> None:
    if counts.sampling_design.totals.shape[0] >= MAX_SAMPLING_UNITS:
        raise StudyError(
            f"`power` resamples individual people or clusters, which are stored only if there are "
            f"fewer than {MAX_SAMPLING_UNITS:,}. Select a subset of the study with `where`.",
            key="power",
        )
    for arm in find_pilot_arms(counts, config):
        if len(arm.units) < MIN_UNITS_PER_ARM:
            raise StudyError(
                f"`power` resamples the study's people or clusters, and needs at least "
                f"{MIN_UNITS_PER_ARM} in each arm, but one arm has {len(arm.units)}. Use a larger "
                "pilot study, or remove `power`.",
                key="power",
            )
        if arm.count_required_units(smallest_size) < MIN_UNITS_PER_ARM:
            raise StudyError(
                f"`power.sizes` has {smallest_size}, which counts respondents in each group. A "
                f"cluster has about {arm.respondents_per_unit:.0f} in a group, and each arm needs "
                f"{MIN_UNITS_PER_ARM} clusters. Give sizes of at least "
                f"{MIN_UNITS_PER_ARM * arm.respondents_per_unit:.0f}.",
                key="power.sizes",
            )
