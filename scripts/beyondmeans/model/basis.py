"""The spline basis of the increments between thresholds, and the anchor of the thresholds."""

import numpy as np

from beyondmeans.arrays import FloatArray, IntArray
from beyondmeans.config.modeling import Variant
from beyondmeans.counts import MAX_SPLINE_COEFFICIENTS

_B_SPLINE_DEGREE = 3  # a quadratic I-spline is a sum of cubic B-splines
_PSEUDO_COUNT = 0.5


def compute_i_splines(score_count: int) -> FloatArray:
    """Evaluate the quadratic I-splines of Uanhoro et al. (2023), with equally spaced knots.

    Returns:
        Shape (threshold, spline). Each column rises from 0 to 1.
    """
    from scipy.interpolate import BSpline  # slow to import, and short scales do not need it

    spline_count = min(MAX_SPLINE_COEFFICIENTS, score_count - 3)
    distinct_knots = np.linspace(1, score_count - 1, spline_count - 1)
    knots = np.pad(distinct_knots, _B_SPLINE_DEGREE, mode="edge")
    positions = np.arange(1.0, score_count)
    b_splines = BSpline.design_matrix(positions, knots, _B_SPLINE_DEGREE).toarray()
    return np.cumsum(b_splines[:, ::-1], axis=1)[:, -2::-1]


def should_use_splines(score_count: int, variant: Variant) -> bool:
    """Return whether increments come from splines, as opposed to one coefficient each."""
    return variant == "published" or score_count - 2 > MAX_SPLINE_COEFFICIENTS


def build_increment_basis(score_count: int, variant: Variant) -> FloatArray:
    """Build the matrix that maps spline coefficients to the increments between thresholds.

    Returns:
        Shape (increment, spline), with `score_count - 2` increments. The identity without splines.
    """
    if should_use_splines(score_count, variant):
        increments = np.diff(compute_i_splines(score_count), axis=0)
        return np.maximum(increments, 0)  # rounding leaves values of -1e-16
    return np.eye(score_count - 2)


def compute_smoothed_proportions(score_totals: FloatArray | IntArray) -> FloatArray:
    """Return the proportion at each score, with half a respondent spread over all scores."""
    smoothed_totals = score_totals + _PSEUDO_COUNT / len(score_totals)
    return smoothed_totals / (score_totals.sum() + _PSEUDO_COUNT)


def compute_anchor_weights(score_totals: FloatArray | IntArray, variant: Variant) -> FloatArray:
    """Return the weights of the mean of the thresholds that the intercept and location determine.

    Args:
        score_totals: Respondents at each score, pooled over groups.
        variant: The extended model weights a threshold by the proportions next to it. The splines
            of the published model run from -1/2 to 1/2, which anchors the first and the last.

    Returns:
        Shape (threshold,), summing to 1.
    """
    if variant == "published":
        weights = np.zeros(len(score_totals) - 1)
        weights[[0, -1]] = 1
    else:
        proportions = compute_smoothed_proportions(score_totals)
        weights = proportions[:-1] + proportions[1:]
    return weights / weights.sum()


def to_increment_weights(threshold_weights: FloatArray) -> FloatArray:
    """Express a weighted mean of thresholds, minus the first threshold, as weights on increments.

    Args:
        threshold_weights: Shape (..., threshold), summing to 1 along the last axis.
    """
    return 1 - np.cumsum(threshold_weights, axis=-1)[..., :-1]
