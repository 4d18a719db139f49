"""Rank-normalized split R-hat and effective sample size (Vehtari et al., 2021), vectorized.

The results equal ArviZ's. ArviZ loops over quantities and ranks each one several times, which takes
five times as long, and would add 5 to 11% to the CPU time of a whole analysis.
"""

from functools import cache

import numpy as np
from scipy import fft
from scipy.special import ndtri

from beyondmeans.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    compute_sorted_quantiles,
    split_into_chunks,
)

TAIL_PROBABILITIES = (0.05, 0.95)


@np.errstate(invalid="ignore", divide="ignore")
def compute_rhat_and_ess(draws: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Compute the rank-normalized R-hat, the bulk ESS and the tail ESS of each quantity.

    Args:
        draws: Shape (..., chain, draw).

    Returns:
        Three arrays of shape (...). All are NaN for a constant quantity.
    """
    quantities = draws.reshape(-1, *draws.shape[-2:])
    statistics = np.full((3, len(quantities)), np.nan)
    varying_indices = np.flatnonzero(np.ptp(quantities, axis=(1, 2)) > 0)
    for indices in split_into_chunks(varying_indices, 2 * quantities[0].size):
        statistics[:, indices] = _compute_statistics(_split_chains(quantities[indices]))
    rhat, bulk_ess, tail_ess = statistics.reshape(3, *draws.shape[:-2])
    return rhat, bulk_ess, tail_ess


def _compute_statistics(draws: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Compute R-hat, bulk ESS and tail ESS from split chains of shape (quantity, chain, draw)."""
    sorted_draws, order = _sort_rows(draws.reshape(len(draws), -1))
    levels = (TAIL_PROBABILITIES[0], 0.5, TAIL_PROBABILITIES[1])
    lower, median, upper = compute_sorted_quantiles(sorted_draws, levels)[..., None]
    normal_scores = _compute_normal_scores(sorted_draws, order).reshape(draws.shape)

    # The distances form two sorted runs, which a stable sort merges in linear time.
    sorted_distances, distance_order = _sort_rows(abs(sorted_draws - median), stable=True)
    folded_order = np.take_along_axis(order, distance_order, axis=1)
    folded_scores = _compute_normal_scores(sorted_distances, folded_order).reshape(draws.shape)

    rhat = np.fmax(_compute_rhat(normal_scores), _compute_rhat(folded_scores))
    lower_ess = _compute_ess(draws <= lower[..., None])
    upper_ess = _compute_ess(draws <= upper[..., None])
    return rhat, _compute_ess(normal_scores), np.minimum(lower_ess, upper_ess)


def _split_chains(draws: FloatArray) -> FloatArray:
    half_length = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half_length], draws[..., -half_length:]], axis=-2)


def _sort_rows(rows: FloatArray, stable: bool = False) -> tuple[FloatArray, IntArray]:
    """Return the sorted rows, and the indices that sort them."""
    order = np.argsort(rows, stable=stable)
    return np.array([row[indices] for row, indices in zip(rows, order, strict=True)]), order


@cache
def _build_normal_score_table(size: int) -> FloatArray:
    """Return Blom's normal scores for the ranks 1, 1.5, 2, ..., `size`."""
    return ndtri((np.arange(2 * size - 1) / 2 + 5 / 8) / (size + 1 / 4))


def _compute_normal_scores(sorted_rows: FloatArray, order: IntArray) -> FloatArray:
    """Return the normal scores of each row's ranks, in the unsorted order. Ties are averaged."""
    table = _build_normal_score_table(sorted_rows.shape[1])
    scores = np.empty(sorted_rows.shape)
    for values, indices, row_scores in zip(sorted_rows, order, scores, strict=True):
        differs_from_previous = values[1:] != values[:-1]
        if differs_from_previous.all():
            row_scores[indices] = table[::2]
        else:
            tie_edges = np.flatnonzero(np.r_[True, differs_from_previous, True])
            tie_scores = table[tie_edges[:-1] + tie_edges[1:] - 1]
            row_scores[indices] = np.repeat(tie_scores, np.diff(tie_edges))
    return scores


def _compute_rhat(draws: FloatArray) -> FloatArray:
    between_variance = draws.mean(axis=-1).var(axis=-1, ddof=1)
    within_variance = draws.var(axis=-1, ddof=1).mean(axis=-1)
    return np.sqrt(between_variance / within_variance + 1 - 1 / draws.shape[-1])


def _compute_ess(draws: FloatArray | BoolArray) -> FloatArray:
    """Compute the effective sample size from draws of shape (quantity, chain, draw)."""
    _, chain_count, draw_count = draws.shape
    chain_means = draws.mean(axis=-1, keepdims=True)
    fft_length = fft.next_fast_len(2 * draw_count, real=True)
    spectrum = fft.rfft(draws - chain_means, fft_length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    lag_count = (draw_count - 1) // 2 * 2
    autocovariance = fft.irfft(power, fft_length)[:, :lag_count] / draw_count

    within_variance = autocovariance[:, :1] * draw_count / (draw_count - 1)
    total_variance = autocovariance[:, :1] + chain_means.var(axis=1, ddof=1)
    autocorrelation = 1 - (within_variance - autocovariance) / total_variance
    autocorrelation[:, 0] = 1

    sample_size = chain_count * draw_count
    time = np.maximum(_compute_autocorrelation_time(autocorrelation), 1 / np.log10(sample_size))
    return sample_size / np.where(total_variance[:, 0] > 0, time, 1)


def _compute_autocorrelation_time(autocorrelation: FloatArray) -> FloatArray:
    """Sum each row by the initial monotone sequence estimator (Geyer, 1992)."""
    pair_sums = autocorrelation[:, ::2] + autocorrelation[:, 1::2]
    is_included = np.logical_and.accumulate(pair_sums[:, :-1] > 0, axis=1)
    monotone_sums = np.minimum.accumulate(pair_sums[:, :-1], axis=1)

    # As in Stan, the even lag of the first excluded pair is added, for antithetic chains.
    rows = np.arange(len(autocorrelation))
    pair_count = is_included.sum(axis=1)
    next_lag = autocorrelation[rows, 2 * pair_count]
    last_term = np.where(pair_sums[rows, pair_count] >= 0, next_lag, np.maximum(next_lag, 0))
    return 2 * monotone_sums.sum(axis=1, where=is_included) + last_term - 1
