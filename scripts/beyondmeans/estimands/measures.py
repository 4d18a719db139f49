"""Measures of distributions over a scale's scores, with their null values and supports.

`probabilities` always has shape (..., score), so the same functions serve posterior draws and
observed proportions. The last axis is reduced. `scores` is evenly spaced and increasing.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from beyondmeans.arrays import FloatArray, compute_ridits
from beyondmeans.config.modeling import Variant
from beyondmeans.survey.variance_adjustment import REAL_LINE, UNIT_INTERVAL, Support

# The value of each comparative measure for two identical distributions.
NULL_VALUES = {
    "mean_difference": 0.0,
    "quantile_difference": 0.0,
    "exceedance_difference": 0.0,
    "exceedance_ratio": 1.0,
    "sd_ratio": 1.0,
    "smd": 0.0,
    "superiority": 0.5,
}
RATIO_MEASURES = ("exceedance_ratio", "sd_ratio")
# These divide by a probability or an SD, which can be near zero.
UNBOUNDED_MEASURES = (*RATIO_MEASURES, "smd")
# These are in points of the score, like the config key `smallest_effect`.
SCORE_UNIT_MEASURES = ("mean_difference", "quantile_difference")

CDF_TOLERANCE = 1e-12  # the rounding error of a cumulative sum of probabilities
SCORE_TOLERANCE = 1e-9  # a score this close to a cutoff equals it


def compute_mean(probabilities: FloatArray, scores: FloatArray) -> FloatArray:
    return probabilities @ scores


def compute_sd(probabilities: FloatArray, scores: FloatArray) -> FloatArray:
    """Return the SD of the distribution. For observed proportions its divisor is n, not n - 1."""
    deviations = scores - compute_mean(probabilities, scores)[..., None]
    return np.sqrt(np.einsum("...j,...j,...j->...", probabilities, deviations, deviations))


def compute_quantiles(
    probabilities: FloatArray,
    scores: FloatArray,
    levels: ArrayLike,
    variant: Variant = "extended",
    interpolate_end_scores: bool = False,
) -> FloatArray:
    """Return quantiles that are interpolated by spreading each score's mass over one scale step.

    Where the CDF is flat at a level, as an empirical CDF can be, the quantile is the midpoint of
    the flat segment.

    Args:
        levels: One cumulative probability, or a vector of them, which adds a last axis.
        variant: `extended` spreads a score's mass over half a step on either side, and keeps the
            lowest and highest scores as point masses. `published` spreads it over the step below,
            and keeps only the lowest score as a point mass.
        interpolate_end_scores: Whether to spread those point masses too, beyond the scale's ends.
            `shift_quantiles` maps such quantiles back to the scale.
    """
    step = scores[1] - scores[0]
    if variant == "published":
        bin_starts = scores - step
        point_masses = [0]
    else:
        bin_starts = scores - step / 2
        point_masses = [0, -1]
    bin_widths = np.full(len(scores), step)
    if not interpolate_end_scores:
        bin_starts[point_masses] = scores[point_masses]
        bin_widths[point_masses] = 0
    cdf = np.cumsum(probabilities, axis=-1)

    def invert_cdf(level: float, tolerance: float) -> FloatArray:
        index = np.count_nonzero(cdf[..., :-1] < level + tolerance, axis=-1, keepdims=True)
        bin_mass = np.take_along_axis(probabilities, index, axis=-1)
        excess_mass = np.take_along_axis(cdf, index, axis=-1) - level
        fraction = np.clip(1 - excess_mass / np.maximum(bin_mass, CDF_TOLERANCE), 0, 1)
        return (bin_starts[index] + bin_widths[index] * fraction)[..., 0]

    levels = np.asarray(levels, dtype=np.float64)
    quantiles = np.empty((*probabilities.shape[:-1], levels.size))
    for column, level in enumerate(levels.flat):
        left_inverse = invert_cdf(level, -CDF_TOLERANCE)
        right_inverse = invert_cdf(level, CDF_TOLERANCE)
        quantiles[..., column] = (left_inverse + right_inverse) / 2
    return quantiles if levels.ndim else quantiles[..., 0]


def shift_quantiles(
    quantiles: FloatArray,
    shifts: FloatArray,
    probabilities: FloatArray,
    scores: FloatArray,
    variant: Variant,
) -> FloatArray:
    """Shift draws of quantiles along the posterior mean CDF, as in Woodruff's interval.

    Each shift is converted to cumulative probability at the average density of the quantile's
    draws, so it goes further where scores are rarer. A result that lies within the mass of an end
    score is set to that score.

    Args:
        quantiles: From `compute_quantiles` with `interpolate_end_scores`, shape
            (level, chain, draw).
        shifts: In points of the score, of the same shape.
        probabilities: Draws of the distribution, shape (chain, draw, score).
    """
    step = scores[1] - scores[0]
    bin_edges = np.r_[scores[0] - step, scores]
    if variant == "published":
        highest_interpolated = bin_edges[-1]
    else:
        bin_edges = bin_edges + step / 2
        highest_interpolated = bin_edges[-2]
    mean_cdf = np.r_[0, probabilities.mean(axis=(0, 1)).cumsum()]
    cdf_values = np.interp(quantiles, bin_edges, mean_cdf)
    cdf_sd, quantile_sd = np.std([cdf_values, quantiles], axis=(2, 3), keepdims=True)
    density = cdf_sd / np.maximum(quantile_sd, CDF_TOLERANCE)
    shifted = np.interp(cdf_values + density * shifts, mean_cdf, bin_edges)
    return np.select(
        [shifted < bin_edges[1], shifted > highest_interpolated], [scores[0], scores[-1]], shifted
    )


def compute_exceedance(
    probabilities: FloatArray, scores: FloatArray, cutoffs: ArrayLike
) -> FloatArray:
    """Return P(score > cutoff). A vector of `cutoffs` adds a last axis."""
    is_above = np.subtract.outer(scores, np.asarray(cutoffs, dtype=np.float64)) > SCORE_TOLERANCE
    mass_above = probabilities @ is_above.astype(np.float64)
    mass_below = probabilities @ (~is_above).astype(np.float64)
    # Normalizing gives exactly 1 when all the mass is above, despite rounding in `probabilities`.
    return mass_above / (mass_above + mass_below)


def compute_survival_function(probabilities: FloatArray) -> FloatArray:
    """Return P(score > s) for every score s, in the shape of `probabilities`."""
    survival = np.zeros_like(probabilities)
    np.cumsum(probabilities[..., :0:-1], axis=-1, out=survival[..., -2::-1])
    return np.minimum(survival, 1, out=survival)


def compute_superiority(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the probability of superiority, P(A > B) + P(A = B) / 2.

    Args:
        first: The probabilities of A's scores.
        second: The probabilities of B's scores. A and B are independent.
    """
    return np.einsum("...j,...j->...", first, compute_ridits(second))


def standardize_difference(
    difference: FloatArray, sds: tuple[FloatArray, FloatArray], sizes: tuple[int, int]
) -> FloatArray:
    """Divide a mean difference by the pooled SD, which weights the variances by sample size."""
    pooled_variance = (sizes[0] * sds[0] ** 2 + sizes[1] * sds[1] ** 2) / sum(sizes)
    return difference / np.sqrt(pooled_variance)


def get_null_value(measure: str, kind: str = "pair") -> float:
    """Return the value of a comparative measure that means no difference.

    Args:
        kind: The comparison's `kind` in the `differences` table. An `interaction` or `moderation`
            is the ratio of two ratios, and the difference of any other measure.
    """
    if measure == "superiority" and kind in ("interaction", "moderation"):
        return 0.0
    return NULL_VALUES[measure]


def get_support(
    measure: str, lowest_score: float, highest_score: float, population_count: int
) -> Support:
    """Return the range of a measure, with the transform that keeps adjusted draws within it.

    Args:
        population_count: 1 for a group's measure, 2 for a difference, and 4 or 8 for a difference
            of differences.
    """
    score_range = highest_score - lowest_score
    pair_count = population_count / 2
    match measure:
        case "mean":
            return Support("logit", lowest_score, highest_score)
        case "sd":
            return Support("log", 0, score_range / 2)
        case "exceedance":
            return UNIT_INTERVAL
        case "mean_difference":
            return Support("identity", -pair_count * score_range, pair_count * score_range)
        case "exceedance_difference":
            return Support("identity", -pair_count, pair_count)
        case "superiority" if population_count == 2:
            return UNIT_INTERVAL
        case "superiority":
            return Support("identity", -pair_count / 2, pair_count / 2)
    if measure in RATIO_MEASURES:
        return Support("log", 0, math.inf)
    return REAL_LINE
