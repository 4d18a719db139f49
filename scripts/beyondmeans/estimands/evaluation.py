"""Evaluates estimands for each posterior draw, or for the observed proportions.

A population is a mixture of groups, optionally at one value of the moderator. An estimand is a
measure of one population, a comparison of two, or a difference of differences of four or eight.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from beyondmeans.arrays import BoolArray, FloatArray
from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts, GroupMixture
from beyondmeans.estimands.comparison_plan import MAX_GROUPS_COMPUTED_PAIRWISE, resolve_cutoffs
from beyondmeans.estimands.measures import (
    RATIO_MEASURES,
    UNBOUNDED_MEASURES,
    compute_exceedance,
    compute_mean,
    compute_quantiles,
    compute_sd,
    compute_superiority,
    get_null_value,
    get_support,
    shift_quantiles,
    standardize_difference,
)
from beyondmeans.survey.variance_adjustment import (
    FINITE_DIFFERENCE_STEP,
    REAL_LINE,
    UNIT_INTERVAL,
    DesignVarianceAdjustment,
    Support,
)

# Keys are a measure's name and its quantile level or cutoff, if it has one. Values have shape
# (chain, draw), and are scalars for observed proportions.
MeasureValues = dict[tuple[str, float | None], FloatArray]
# A mixture of groups, and the moderator's value. None averages over the sample's values.
Population = tuple[GroupMixture, float | None]

MIN_POSTERIOR_EXCEEDANCE = 1e-12  # a posterior draw of a probability is zero only by underflow
NULL_VALUE_TOLERANCE = 1e-10
WINSORIZING_LEVELS = (0.01, 0.99)


@dataclass(frozen=True, eq=False)
class PredictiveDraws:
    """Draws of each group's score distribution: the interface between a fit and its estimands.

    Attributes:
        predict: Maps a group index and a moderator value (or None) to probabilities of shape
            (chain, draw, score). Observed or true probabilities have shape (score,).
        log_prior: Log density of the top-level priors, shape (chain, draw). None unless the
            probabilities are posterior draws.
        variance_adjustment: None for independent respondents of equal weight.
    """

    predict: Callable[[int, float | None], FloatArray]
    log_prior: FloatArray | None = None
    variance_adjustment: DesignVarianceAdjustment | None = None

    @classmethod
    def from_probabilities(
        cls, probabilities: FloatArray, log_prior: FloatArray | None = None
    ) -> Self:
        """Wrap `probabilities` of shape (group, ..., score), which depend on no moderator."""
        return cls(lambda group, _: probabilities[group], log_prior)

    def adjust_variance(
        self,
        draws: FloatArray,
        supports: Sequence[Support],
        perturbed_values: FloatArray | None = None,
    ) -> FloatArray:
        """Apply `DesignVarianceAdjustment.adjust_draws`, or return `draws` without a design."""
        if self.variance_adjustment is None:
            return draws
        return self.variance_adjustment.adjust_draws(draws, supports, perturbed_values)


class Estimands:
    """Computes the measures of any mixtures of one fit's groups, and of their comparisons.

    Under a survey design, every result has its variance adjusted.
    """

    def __init__(self, draws: PredictiveDraws, counts: CellCounts, config: StudyConfig) -> None:
        self.draws = draws
        self._counts = counts
        self._scores = counts.scale.scores
        self._variant = config.variant
        self._quantile_levels = sorted(set(config.quantiles))
        self._cutoffs = resolve_cutoffs(counts, config)
        self._has_survey_weights = config.weight is not None
        self._get_population_measures = lru_cache(MAX_GROUPS_COMPUTED_PAIRWISE + 1)(
            self._compute_population_measures
        )

    def count_observations(self, mixture: GroupMixture) -> int:
        return int(self._counts.group_sizes[list(mixture.group_indices)].sum())

    def evaluate(
        self, operands: Sequence[GroupMixture], moderator_values: Sequence[float | None] = (None,)
    ) -> MeasureValues:
        """Return every measure of one mixture, or of a comparison of mixtures.

        Args:
            operands: One mixture; two, for the first against the second; or four, for the first
                pair's comparison against the second pair's.
            moderator_values: The value at which to evaluate, or two values, for the comparison at
                the first against that at the second. None averages over the sample's values.
        """
        populations = [(operand, value) for value in moderator_values for operand in operands]
        values = self._compute_unadjusted_measures(populations)
        if self.draws.variance_adjustment is None:
            return values

        perturbed = self._compute_perturbed_mixtures(operands[0]) if len(operands) == 1 else None
        quantile_keys = [key for key in values if key[0].startswith("quantile")]
        non_quantile_keys = [key for key in values if key not in quantile_keys]
        supports = [
            get_support(measure, self._scores[0], self._scores[-1], len(populations))
            for measure, _ in non_quantile_keys
        ]
        perturbed_values = None
        if perturbed is not None:
            perturbed_measures = self._compute_distribution_measures(perturbed)
            perturbed_values = np.array([perturbed_measures[key] for key in non_quantile_keys])
        adjusted = self.draws.adjust_variance(
            np.array([values[key] for key in non_quantile_keys]), supports, perturbed_values
        )
        quantiles = self._compute_quantile_contrast(
            populations, np.array(self._quantile_levels), perturbed
        )
        return (
            values
            | dict(zip(non_quantile_keys, adjusted, strict=True))
            | dict(zip(quantile_keys, quantiles, strict=True))
        )

    def evaluate_by_score(
        self, mixture: GroupMixture, transform: Callable[[FloatArray], FloatArray]
    ) -> FloatArray:
        """Return a probability for each score of a mixture, shape (score, chain, draw).

        Args:
            transform: Maps the mixture's probability mass function to the probabilities to
                return, such as its survival function.
        """
        draws = np.moveaxis(transform(self._compute_distribution(mixture)), -1, 0)
        perturbed = self._compute_perturbed_mixtures(mixture)
        perturbed_values = None if perturbed is None else transform(perturbed).T
        return self.draws.adjust_variance(draws, [UNIT_INTERVAL] * len(draws), perturbed_values)

    def evaluate_shift_function(
        self, operands: Sequence[GroupMixture], levels: FloatArray
    ) -> FloatArray:
        """Return the difference of the operands' quantiles, shape (level, chain, draw)."""
        return self._compute_quantile_contrast([(operand, None) for operand in operands], levels)

    def _compute_distribution(
        self, mixture: GroupMixture, moderator_value: float | None = None
    ) -> FloatArray:
        """Return a population's probabilities, unadjusted: each measure is adjusted separately."""
        components = (
            np.float64(weight) * self.draws.predict(group, moderator_value)
            for group, weight in zip(mixture.group_indices, mixture.mixture_weights, strict=True)
        )
        probabilities = np.asarray(sum(components))
        return probabilities / probabilities.sum(axis=-1, keepdims=True)

    def _compute_perturbed_mixtures(self, mixture: GroupMixture) -> FloatArray | None:
        """Return the distributions needed to differentiate a measure by the mixture weights.

        Returns:
            Shape (1 + group, score): the posterior mean distribution, and then the same with a
            proportion `FINITE_DIFFERENCE_STEP` moved to each group. None if the mixture weights
            are fixed. They are estimates only for the mixture of all groups of a weighted survey.
        """
        if not self._has_survey_weights or len(mixture.group_indices) != len(self._counts.groups):
            return None
        group_draws = (
            self.draws.predict(group, None).reshape(-1, len(self._scores))
            for group in mixture.group_indices
        )
        group_means = np.array([draws.mean(axis=0, dtype=np.float64) for draws in group_draws])
        mixed = np.array(mixture.mixture_weights) @ group_means
        return np.vstack([mixed, mixed + FINITE_DIFFERENCE_STEP * (group_means - mixed)])

    def _compute_quantile_contrast(
        self,
        populations: Sequence[Population],
        levels: FloatArray,
        perturbed_mixtures: FloatArray | None = None,
    ) -> FloatArray:
        """Return the signed sum of the populations' quantiles, shape (level, chain, draw)."""
        # The signs are +, -, -, +, -, +, +, -: each half is subtracted from the one before it.
        signs = np.array([(-1) ** index.bit_count() for index in range(len(populations))])
        distributions = [self._compute_distribution(*population) for population in populations]
        if self.draws.variance_adjustment is None:
            quantiles = np.array([self._compute_quantiles(p, levels) for p in distributions])
        else:
            quantiles = self._compute_adjusted_quantiles(
                distributions, signs, levels, perturbed_mixtures
            )
        contrast = np.tensordot(signs, quantiles, 1)
        if len(populations) == 1:
            return contrast
        return _round_to_null_value(contrast, 0)

    def _compute_adjusted_quantiles(
        self,
        distributions: Sequence[FloatArray],
        signs: FloatArray,
        levels: FloatArray,
        perturbed_mixtures: FloatArray | None,
    ) -> FloatArray:
        """Return design-adjusted quantiles, shape (population, level, chain, draw).

        Draws that all equal an end score have no variance to rescale. So the end scores are
        interpolated too, the variances of the quantiles' signed sum and of their plain sum are
        adjusted, and each population's quantile is shifted by its part of those two changes.
        """
        quantiles = np.array([self._compute_quantiles(p, levels, True) for p in distributions])
        perturbed_quantiles = None
        if perturbed_mixtures is not None:
            perturbed_quantiles = self._compute_quantiles(perturbed_mixtures, levels, True)
        linear_combinations = [signs]
        if len(distributions) > 1:
            linear_combinations.append(abs(signs))
        supports = [REAL_LINE] * len(levels)
        shifts = np.zeros(quantiles.shape)
        for coefficients in linear_combinations:
            draws = np.tensordot(coefficients, quantiles, 1)
            adjusted = self.draws.adjust_variance(draws, supports, perturbed_quantiles)
            shifts += np.multiply.outer(coefficients / len(distributions), adjusted - draws)
        return np.array(
            [
                shift_quantiles(quantiles[index], shifts[index], p, self._scores, self._variant)
                for index, p in enumerate(distributions)
            ]
        )

    def _compute_quantiles(
        self, probabilities: FloatArray, levels: FloatArray, interpolate_end_scores: bool = False
    ) -> FloatArray:
        """Return the quantiles with the level as the first axis."""
        quantiles = compute_quantiles(
            probabilities, self._scores, levels, self._variant, interpolate_end_scores
        )
        return np.moveaxis(quantiles, -1, 0)

    def _compute_population_measures(
        self, mixture: GroupMixture, moderator_value: float | None
    ) -> MeasureValues:
        probabilities = self._compute_distribution(mixture, moderator_value)
        return self._compute_distribution_measures(probabilities)

    def _compute_distribution_measures(self, probabilities: FloatArray) -> MeasureValues:
        scores = self._scores
        values: MeasureValues = {
            ("mean", None): compute_mean(probabilities, scores),
            ("sd", None): compute_sd(probabilities, scores),
        }
        quantiles = compute_quantiles(probabilities, scores, self._quantile_levels, self._variant)
        for index, level in enumerate(self._quantile_levels):
            values["quantile", level] = quantiles[..., index]
        exceedances = compute_exceedance(probabilities, scores, self._cutoffs)
        for index, cutoff in enumerate(self._cutoffs):
            values["exceedance", cutoff] = exceedances[..., index]
        return values

    @np.errstate(divide="ignore", invalid="ignore")  # an observed SD or proportion can be zero
    def _compute_unadjusted_measures(self, populations: Sequence[Population]) -> MeasureValues:
        """Return the measures of one population, or of the first half against the second half."""
        if len(populations) == 1:
            return self._get_population_measures(*populations[0])
        if len(populations) == 2:
            kind = "pair"
            values = self._compare_populations(*populations)
        else:
            kind = "interaction"
            half = len(populations) // 2
            values = _compute_difference_of_differences(
                self._compute_unadjusted_measures(populations[:half]),
                self._compute_unadjusted_measures(populations[half:]),
            )
        return {
            (measure, at): _round_to_null_value(draws, get_null_value(measure, kind))
            for (measure, at), draws in values.items()
        }

    def _compare_populations(self, first: Population, second: Population) -> MeasureValues:
        first_values = self._get_population_measures(*first)
        second_values = self._get_population_measures(*second)
        values: MeasureValues = {
            (f"{measure}_difference", at): first_values[measure, at] - second_values[measure, at]
            for measure, at in first_values
            if measure != "sd"
        }
        min_exceedance = 0 if self.draws.log_prior is None else MIN_POSTERIOR_EXCEEDANCE
        for cutoff in self._cutoffs:
            if cutoff < self._scores[-1]:  # at the highest score the ratio is always 0 / 0
                numerator = np.maximum(first_values["exceedance", cutoff], min_exceedance)
                denominator = np.maximum(second_values["exceedance", cutoff], min_exceedance)
                values["exceedance_ratio", cutoff] = numerator / denominator
        sds = (first_values["sd", None], second_values["sd", None])
        sizes = (self.count_observations(first[0]), self.count_observations(second[0]))
        values["sd_ratio", None] = sds[0] / sds[1]
        values["smd", None] = standardize_difference(values["mean_difference", None], sds, sizes)
        values["superiority", None] = compute_superiority(
            self._compute_distribution(*first), self._compute_distribution(*second)
        )
        return values


def _compute_difference_of_differences(
    first: MeasureValues, second: MeasureValues
) -> MeasureValues:
    """Return the ratio of each ratio measure, and the difference of every other measure."""
    values: MeasureValues = {}
    for measure, at in first:
        if measure in RATIO_MEASURES:
            values[measure, at] = first[measure, at] / second[measure, at]
        else:
            values[measure, at] = first[measure, at] - second[measure, at]
    return values


def _round_to_null_value(values: FloatArray, null_value: float) -> FloatArray:
    """Remove rounding error, which would give a direction to groups that a model holds equal."""
    return np.where(abs(values - null_value) < NULL_VALUE_TOLERANCE, null_value, values)


def stack_measure_values(values: MeasureValues) -> tuple[dict[str, list], FloatArray]:
    """Return the `measure` and `at` table columns, and an array of shape (measure, chain, draw)."""
    columns: dict[str, list] = {
        "measure": [measure for measure, _ in values],
        "at": [at for _, at in values],
    }
    return columns, np.array(list(values.values()))


def winsorize_heavy_tails(
    draws: FloatArray, measures: Sequence[str]
) -> tuple[FloatArray, BoolArray]:
    """Clip heavy-tailed draws of ratios and SMDs to their 1st and 99th percentiles.

    Draws are heavy-tailed if their SD exceeds the distance between those percentiles. Such an SD
    rests on a few outliers, and does not converge as the number of draws grows.

    Args:
        draws: Shape (measure, chain, draw).
        measures: The name of each measure.

    Returns:
        A copy of `draws`, and whether each measure was clipped.
    """
    winsorized = draws.copy()
    is_heavy_tailed = np.zeros(len(draws), dtype=bool)
    for index in np.flatnonzero(np.isin(measures, UNBOUNDED_MEASURES)):
        sorted_draws = np.sort(draws[index], axis=None)
        ranks = np.rint(np.array(WINSORIZING_LEVELS) * (len(sorted_draws) - 1)).astype(int)
        lower, upper = sorted_draws[ranks]
        with np.errstate(invalid="ignore", over="ignore"):
            # Negated, so that an SD that is NaN because of infinite draws counts too.
            is_heavy_tailed[index] = not draws[index].std() <= upper - lower
        if is_heavy_tailed[index]:
            winsorized[index] = draws[index].clip(lower, upper)
    return winsorized, is_heavy_tailed
