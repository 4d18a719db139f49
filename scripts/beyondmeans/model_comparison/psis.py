"""Pareto-smoothed importance sampling (PSIS; Vehtari et al., 2024), vectorized over points.

The results equal ArviZ's with a relative efficiency of 1. ArviZ loops over points, which takes four
to five times as long. A covariate makes thousands of points, and ArviZ would then add 16% to the
CPU time of a whole analysis.
"""

import numpy as np
from scipy.special import softmax

from beyondmeans.arrays import BoolArray, FloatArray, log_mean_exp

MIN_TAIL_LENGTH = 5
MAX_PARETO_K = 0.7
_CONSTANT_TOLERANCE = 1e-6  # a log-likelihood with a smaller range needs no reweighting
# The weakly informative prior on the Pareto shape: its mean, and its weight in draws.
_PRIOR_SHAPE = 0.5
_PRIOR_DRAW_COUNT = 10


def compute_loo_log_weights(log_likelihood: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Compute the smoothed importance weights that remove each point from the posterior.

    Args:
        log_likelihood: Shape (point, draw).

    Returns:
        Normalized log weights of the same shape, and for each point whether they are reliable:
        whether its Pareto k is within the limit for this number of draws.
    """
    log_weights, pareto_k = compute_psis_log_weights(-log_likelihood)
    max_pareto_k = min(1 - 1 / np.log10(log_likelihood.shape[1]), MAX_PARETO_K)
    is_constant = np.ptp(log_likelihood, axis=1) <= _CONSTANT_TOLERANCE
    return log_weights, is_constant | (pareto_k <= max_pareto_k)


@np.errstate(all="ignore")
def compute_psis_log_weights(log_ratios: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Replace each row's largest importance ratios by quantiles of a generalized Pareto fit.

    Args:
        log_ratios: Shape (point, draw).

    Returns:
        Normalized log weights of the same shape, and each point's Pareto k. That is NaN, and the
        weights are not smoothed, if the tail is too short or too flat to fit.
    """
    point_count, draw_count = log_ratios.shape
    log_weights = log_ratios - log_ratios.max(axis=1, keepdims=True)
    pareto_k = np.full((point_count, 1), np.nan)
    tail_length = int(min(draw_count / 5, 3 * np.sqrt(draw_count)))
    if tail_length >= MIN_TAIL_LENGTH:
        # The cutoff and then the tail, in ascending order.
        rows = np.arange(point_count)[:, None]
        largest = np.argpartition(log_weights, -tail_length - 1)[:, -tail_length - 1 :]
        largest = largest[rows, np.argsort(log_weights[rows, largest])]
        cutoff, tail = np.split(np.exp(log_weights[rows, largest]), [1], axis=1)

        pareto_k, scale = _fit_generalized_pareto(tail - cutoff)
        levels = (np.arange(tail_length) + 0.5) / tail_length
        quantiles = cutoff + scale * np.expm1(-pareto_k * np.log1p(-levels)) / pareto_k
        smoothed_tail = np.where(np.isfinite(pareto_k), np.minimum(quantiles, 1), tail)
        log_weights[rows, largest[:, 1:]] = np.log(smoothed_tail)
    return log_weights - log_mean_exp(log_weights)[:, None] - np.log(draw_count), pareto_k[:, 0]


def _fit_generalized_pareto(exceedances: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Estimate the shape and scale of each sorted row, as columns (Zhang and Stephens, 2009).

    The estimator averages theta = -shape / scale over a grid, weighted by its profile likelihood.
    """
    size = exceedances.shape[1]
    grid_size = 30 + int(np.sqrt(size))
    spacing = (1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))) / 3
    first_quartile = exceedances[:, [int(size / 4 + 0.5) - 1]]
    theta_grid = 1 / exceedances[:, -1:] + spacing / first_quartile
    shape_grid = np.log1p(-theta_grid[..., None] * exceedances[:, None]).mean(axis=-1)
    grid_weights = softmax(size * (np.log(-theta_grid / shape_grid) - shape_grid), axis=1)
    theta = (grid_weights * theta_grid).sum(axis=1, keepdims=True)
    shape = np.log1p(-theta * exceedances).mean(axis=1, keepdims=True)
    shrunk_shape = (size * shape + _PRIOR_DRAW_COUNT * _PRIOR_SHAPE) / (size + _PRIOR_DRAW_COUNT)
    return shrunk_shape, -shape / theta
