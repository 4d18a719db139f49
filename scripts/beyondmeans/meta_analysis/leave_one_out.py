"""Refits a random-effects model without each estimate in turn, as metafor's `leave1out` does.

The refits are vectorized, since a thousand studies would take seconds one at a time.
"""

from typing import NamedTuple

import numpy as np

from beyondmeans.arrays import FloatArray, IntArray
from beyondmeans.meta_analysis.least_squares import EffectEstimates
from beyondmeans.meta_analysis.random_effects import (
    build_tau2_grid,
    compute_knapp_hartung_factor,
    compute_t_inference,
)

MAX_CHUNK_ELEMENTS = 200_000  # refits × studies
BRACKETING_GRID_SIZE = 200
SECANT_STEP_COUNT = 4


class _WeightedSums(NamedTuple):
    """Sums over the studies in each refit, where y is an estimate and w = 1 / (vi + τ²)."""

    w: FloatArray
    wy: FloatArray
    wyy: FloatArray
    ww: FloatArray
    wwy: FloatArray
    wwyy: FloatArray

    @property
    def reml_score(self) -> FloatArray:
        """Twice the derivative of the restricted log-likelihood by τ²."""
        mean = self.wy / self.w
        return self.wwyy - 2 * mean * self.wwy + (mean**2 + 1 / self.w) * self.ww - self.w


def refit_without_each_study(estimates: EffectEstimates, interval: float) -> dict[str, FloatArray]:
    """Fit the REML model with the Knapp-Hartung test, omitting each estimate in turn.

    Args:
        estimates: At least three independent estimates.
        interval: Coverage of the confidence intervals.

    Returns:
        The columns of `compute_t_inference` for the pooled mean, with `tau2`, `i2` (per cent) and
        Cochran's `q`. Each has a value for each omitted estimate.
    """
    study_count = len(estimates.yi)
    df = study_count - 2
    center = np.median(estimates.yi)
    y_powers = (estimates.yi - center)[:, None] ** np.arange(3)

    # The first `study_count` candidates are the refits at τ² = 0. The local maxima follow.
    omitted_at_maxima, tau2_at_maxima = _find_local_maxima(estimates, y_powers)
    omitted = np.append(np.arange(study_count), omitted_at_maxima)
    tau2 = np.append(np.zeros(study_count), tau2_at_maxima)
    sums, log_weight_sums = _compute_sums(estimates.vi, y_powers, omitted, tau2)
    means = sums.wy / sums.w
    residual_sums_of_squares = np.maximum(sums.wyy - means * sums.wy, 0)
    deviances = np.log(sums.w) + residual_sums_of_squares - log_weight_sums
    order = np.lexsort((deviances, omitted))
    best = order[np.searchsorted(omitted[order], np.arange(study_count))]

    se = np.sqrt(compute_knapp_hartung_factor(residual_sums_of_squares[best], df) / sums.w[best])
    typical_variances = df / (sums.w - sums.ww / sums.w)[:study_count]
    return compute_t_inference(center + means[best], se, df, interval) | {
        "tau2": tau2[best],
        "i2": 100 * tau2[best] / (tau2[best] + typical_variances),
        "q": residual_sums_of_squares[:study_count],
    }


def _find_local_maxima(
    estimates: EffectEstimates, y_powers: FloatArray
) -> tuple[IntArray, FloatArray]:
    """Return the omitted study and τ² of every interior maximum of the refits' likelihoods.

    Each maximum is bracketed on a grid, and then refined by the secant method.
    """
    grid = build_tau2_grid(estimates, BRACKETING_GRID_SIZE)
    weights = 1 / (estimates.vi + grid[:, None])
    # Shape (sum, grid point, study). A refit's sum is the total minus the omitted study's term.
    terms = np.concatenate([y_powers.T[:, None] * weights, y_powers.T[:, None] * weights**2])
    grid_scores = _WeightedSums(*(terms.sum(axis=2, keepdims=True) - terms)).reml_score
    start, omitted = np.nonzero((grid_scores[:-1] > 0) & (grid_scores[1:] <= 0))

    tau2 = grid[start]
    score = grid_scores[start, omitted]
    previous_tau2 = grid[start + 1]
    previous_score = grid_scores[start + 1, omitted]
    for _ in range(SECANT_STEP_COUNT):
        score_change = np.where(score == previous_score, np.inf, score - previous_score)
        step = score * (tau2 - previous_tau2) / score_change
        previous_tau2 = tau2
        previous_score = score
        tau2 = np.clip(tau2 - step, grid[start], grid[start + 1])
        sums, _ = _compute_sums(estimates.vi, y_powers, omitted, tau2)
        score = sums.reml_score
    return omitted, tau2


def _compute_sums(
    vi: FloatArray, y_powers: FloatArray, omitted: IntArray, tau2: FloatArray
) -> tuple[_WeightedSums, FloatArray]:
    """Return each refit's weighted sums, and the sum of its log weights.

    Args:
        vi: Sampling variance of each study.
        y_powers: Powers 0, 1 and 2 of each estimate, shape (study, 3).
        omitted: The study that each refit omits.
        tau2: The between-study variance of each refit.
    """
    sums = np.empty((len(omitted), len(_WeightedSums._fields)))
    log_weight_sums = np.empty(len(omitted))
    chunk_size = max(MAX_CHUNK_ELEMENTS // len(vi), 1)
    for start in range(0, len(omitted), chunk_size):
        chunk = slice(start, start + chunk_size)
        weights = 1 / (vi + tau2[chunk, None])
        omitted_entries = (np.arange(len(weights)), omitted[chunk])
        log_weight_sums[chunk] = np.log(weights).sum(axis=1) - np.log(weights[omitted_entries])
        weights[omitted_entries] = 0
        sums[chunk] = np.column_stack([weights @ y_powers, weights**2 @ y_powers])
    return _WeightedSums(*sums.T), log_weight_sums
