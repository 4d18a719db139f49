"""Five effect sizes for two arms, each with its large-sample variance and its influence."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import gammaln

from beyondmeans.arrays import FloatArray
from beyondmeans.likelihood.cumulative_link import CumulativeLinkLikelihood
from beyondmeans.likelihood.newton import maximize_likelihood
from beyondmeans.meta_analysis.arms import ArmPair, ComparisonArm

# Both were tuned by simulation (benchmarks/meta_coverage.py), for the variance of the log SD ratio.
POOLED_KURTOSIS_WEIGHT = 50  # in observations
KURTOSIS_INFLATION = 2.5


@dataclass(frozen=True, eq=False)
class EffectSize:
    """An estimate of one effect size.

    Attributes:
        estimate: Its value.
        variance: Its variance if the arms are simple random samples. None if there is no such
            formula, and the variance must be computed from `influence`.
        influence: Its derivative by the weight of each of the study's cells.
    """

    estimate: float
    variance: float | None
    influence: FloatArray

    def __sub__(self, subtrahend: Self) -> EffectSize:
        """Return the difference of two effects that share no observations."""
        variance = None
        if self.variance is not None and subtrahend.variance is not None:
            variance = self.variance + subtrahend.variance
        return EffectSize(
            self.estimate - subtrahend.estimate, variance, self.influence - subtrahend.influence
        )


class UndefinedEffectError(Exception):
    """The data give no estimate with a variance. The message becomes the effect's `note`."""


def compute_mean_difference(arms: ArmPair) -> EffectSize:
    """Return the difference in means, adjusted by ANCOVA if the study has covariates."""
    _validate_sizes(arms)
    _validate_variation(arms)
    if arms.adjustment is not None:
        first_mean, first_influence = arms.adjustment.compute_adjusted_mean(arms.first)
        second_mean, second_influence = arms.adjustment.compute_adjusted_mean(arms.second)
        return EffectSize(first_mean - second_mean, None, first_influence - second_influence)
    if arms.first.counts.terms:
        raise UndefinedEffectError(
            "Too little varies within the groups to adjust for the covariates."
        )
    variance, influence = _compute_difference_variance(
        arms, arms.first.deviations, arms.second.deviations
    )
    return EffectSize(arms.first.mean - arms.second.mean, variance, influence)


def compute_hedges_g(arms: ArmPair) -> EffectSize:
    """Return Hedges' g, with the exact bias correction and the large-sample variance.

    With covariates, the mean difference is adjusted but the pooled SD is not.
    """
    difference = compute_mean_difference(arms)
    half_df = arms.df / 2
    bias_correction = float(np.exp(gammaln(half_df) - gammaln((arms.df - 1) / 2))) / half_df**0.5
    scale = bias_correction / arms.pooled_sd
    g = scale * difference.estimate
    sum_of_squares_influence = sum(
        arm.compute_influence(arm.deviations**2 - arm.sum_of_squares / arm.size)
        for arm in (arms.first, arms.second)
    )
    influence = scale * difference.influence
    influence -= g * sum_of_squares_influence / (2 * arms.sum_of_squares)
    if arms.adjustment is not None:
        return EffectSize(g, None, influence)
    variance = 1 / arms.first.size + 1 / arms.second.size + g**2 / (2 * (arms.df + 2))
    return EffectSize(g, variance, influence)


def compute_logit_superiority(arms: ArmPair) -> EffectSize:
    """Return the logit of P(first > second) + P(tie) / 2, with DeLong's variance."""
    _validate_sizes(arms)
    first_scores = arms.first.cell_score
    second_scores = arms.second.cell_score
    if first_scores.min() > second_scores.max() or second_scores.min() > first_scores.max():
        raise UndefinedEffectError(
            "The groups do not overlap, so superiority is 0 or 1 and has no logit."
        )
    _validate_variation(arms)
    # DeLong's placement values: each cell's ridit in the opposite arm.
    first_placements = arms.second.ridits[first_scores]
    second_placements = arms.first.ridits[second_scores]
    superiority = float(arms.first.weighted_count @ first_placements / arms.first.size)
    variance, influence = _compute_difference_variance(
        arms, first_placements - superiority, second_placements - (1 - superiority)
    )
    logit = float(np.log(superiority / (1 - superiority)))
    logit_derivative = 1 / (superiority * (1 - superiority))
    return EffectSize(logit, variance * logit_derivative**2, influence * logit_derivative)


def compute_log_sd_ratio(arms: ArmPair) -> EffectSize:
    """Return the bias-corrected log ratio of the arms' SDs.

    Bias and variance use the observed kurtosis, which a floor effect puts far from the normal's.
    """
    _validate_sizes(arms)
    if arms.first.sum_of_squares == 0 or arms.second.sum_of_squares == 0:
        raise UndefinedEffectError("A group with one repeated score has an SD of zero.")
    kurtosis = _compute_kurtosis(arms.first, arms.second)
    return _compute_log_sd(arms.first, kurtosis) - _compute_log_sd(arms.second, kurtosis)


def compute_log_odds_ratio(arms: ArmPair) -> EffectSize:
    """Return the proportional-odds log odds ratio, fitted to the two arms with the covariates."""
    first = arms.first
    second = arms.second
    counts = first.counts
    cells = np.concatenate([first.cells, second.cells])
    patterns, cell_pattern = np.unique(counts.cell_pattern[cells], return_inverse=True)
    maximum = maximize_likelihood(
        CumulativeLinkLikelihood(
            cell_pattern=cell_pattern,
            cell_score=counts.cell_score[cells],
            cell_group=np.repeat([1, 0], [len(first.cells), len(second.cells)]),
            count=np.concatenate([first.weighted_count, second.weighted_count]),
            regressors=counts.regressors[patterns],
            score_count=counts.scale.size,
            group_count=2,
            link="logit",
        )
    )
    effect_index = maximum.likelihood.threshold_count
    if not maximum.is_estimable[effect_index]:
        cause = "the scores are separated"
        if counts.terms:
            cause += ", or the covariates determine the group"
        raise UndefinedEffectError(f"The odds ratio has no finite estimate: {cause}.")
    count_derivatives = maximum.compute_influence(effect_index)
    first_influence = first.compute_influence(count_derivatives[: len(first.cells)])
    second_influence = second.compute_influence(count_derivatives[len(first.cells) :])
    return EffectSize(
        estimate=float(maximum.parameters[effect_index]),
        variance=float(maximum.covariance[effect_index, effect_index]),
        influence=first_influence + second_influence,
    )


# The keys are the values of the exported column `measure`.
EFFECT_SIZE_ESTIMATORS: dict[str, Callable[[ArmPair], EffectSize]] = {
    "MD": compute_mean_difference,
    "SMD": compute_hedges_g,
    "logitPS": compute_logit_superiority,
    "lnSDR": compute_log_sd_ratio,
    "lnOR": compute_log_odds_ratio,
}
ALL_MEASURES = tuple(EFFECT_SIZE_ESTIMATORS)
MEAN_DIFFERENCE_MEASURES = ("MD", "SMD")  # these need only each group's n, mean and SD


def _validate_sizes(arms: ArmPair) -> None:
    if min(arms.first.size, arms.second.size) < 2:
        raise UndefinedEffectError("A group of one respondent has no variance.")


def _validate_variation(arms: ArmPair) -> None:
    if arms.sum_of_squares == 0:
        raise UndefinedEffectError("Scores vary within neither group.")


def _compute_difference_variance(
    arms: ArmPair, first_deviations: FloatArray, second_deviations: FloatArray
) -> tuple[float, FloatArray]:
    """Return the unbiased variance and the influence of a difference between the arms' means."""
    influence = arms.first.compute_mean_influence(first_deviations)
    influence -= arms.second.compute_mean_influence(second_deviations)
    return float(arms.first.counts.weight @ influence**2), influence


def _compute_kurtosis(*arms: ComparisonArm) -> float:
    """Return the kurtosis of the deviations from each arm's mean, which is 3 for a normal."""
    fourth_power_sum = sum(float(arm.weighted_count @ arm.deviations**4) for arm in arms)
    sum_of_squares = sum(arm.sum_of_squares for arm in arms)
    return sum(arm.size for arm in arms) * fourth_power_sum / sum_of_squares**2


def _compute_log_sd_variance(kurtosis: float, size: int) -> float:
    """Return the delta-method variance of a log SD, which is also its downward bias."""
    return (kurtosis - (size - 3) / (size - 1)) / (4 * size)


def _compute_log_sd(arm: ComparisonArm, pooled_kurtosis: float) -> EffectSize:
    size = arm.size
    kurtosis = _compute_kurtosis(arm)
    log_sd = np.log(arm.sum_of_squares / (size - 1)) / 2 + _compute_log_sd_variance(kurtosis, size)

    # The error of a small arm's kurtosis is correlated with that of its SD, which would bias the
    # inverse-variance weights, so it is shrunk towards the pooled kurtosis.
    weighted_sum = size * kurtosis + POOLED_KURTOSIS_WEIGHT * pooled_kurtosis
    shrunk_kurtosis = weighted_sum / (size + POOLED_KURTOSIS_WEIGHT)
    # A small sample also tends to miss a long tail.
    inflation = 1 + KURTOSIS_INFLATION * max(shrunk_kurtosis - 2, 0) / size
    variance = _compute_log_sd_variance(shrunk_kurtosis * inflation, size)

    # This term adds the part of the variance that is due to estimating the mean.
    mean_error_term = (2 / (size - 1)) ** 0.5
    standardized_squares = size * arm.deviations**2 / arm.sum_of_squares
    count_derivatives = (standardized_squares - 1 + mean_error_term) / (2 * size)
    return EffectSize(
        float(log_sd), variance, arm.compute_influence(count_derivatives * inflation**0.5)
    )
