"""Cell probabilities, and the log-likelihood of a (pattern, score) table with its gradient."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from beyondmeans.arrays import FloatArray, IntArray
from beyondmeans.config.modeling import Link
from beyondmeans.counts import CellCounts
from beyondmeans.likelihood.cumulative_link import CumulativeLinkLikelihood
from beyondmeans.likelihood.links import log_cell_probability


def log_cell_probabilities(
    thresholds: ArrayLike, eta: ArrayLike = 0.0, link: Link = "logit"
) -> FloatArray:
    """Return the log probability of each of J scores, shape (..., J).

    Args:
        thresholds: Non-decreasing thresholds, shape (..., J - 1).
        eta: Linear predictors, shape (...), which broadcast against the thresholds.
        link: Name of the link distribution.
    """
    inner_bounds = _parse_thresholds(thresholds) - np.asarray(eta, dtype=np.float64)[..., None]
    infinity = np.full((*inner_bounds.shape[:-1], 1), np.inf)
    bounds = np.concatenate([-infinity, inner_bounds, infinity], axis=-1)
    return log_cell_probability(bounds[..., :-1], bounds[..., 1:], link)


def cell_probabilities(
    thresholds: ArrayLike, eta: ArrayLike = 0.0, link: Link = "logit"
) -> FloatArray:
    """Return the probability of each score. The shapes are those of `log_cell_probabilities`."""
    return np.exp(log_cell_probabilities(thresholds, eta, link))


def compute_log_multinomial_coefficients(cell_pattern: IntArray, count: ArrayLike) -> FloatArray:
    """Return log(n! / Π m!) for each pattern, where m are its cells' counts and n is their sum."""
    count = np.asarray(count, np.float64)
    pattern_sizes = np.bincount(cell_pattern, count)
    log_factorial_sums = np.bincount(cell_pattern, gammaln(count + 1))
    return gammaln(pattern_sizes + 1) - log_factorial_sums


def group_constants(counts: CellCounts) -> FloatArray:
    """Return each group's sum of its patterns' log multinomial coefficients."""
    pattern_constants = compute_log_multinomial_coefficients(counts.cell_pattern, counts.count)
    sums = np.bincount(counts.pattern_group, pattern_constants, len(counts.groups))
    return np.asarray(sums, np.float64)


def log_likelihood(
    table: ArrayLike,
    thresholds: ArrayLike,
    design: ArrayLike | None = None,
    coefficients: ArrayLike = (),
    link: Link = "logit",
    constant: bool = True,
) -> float:
    """Return the log-likelihood of a table whose rows are independent multinomial samples.

    Args:
        table: Counts, which may be fractional, shape (pattern, J).
        thresholds: Non-decreasing thresholds, shape (J - 1,).
        design: Design matrix without an intercept, shape (pattern, term).
        coefficients: Coefficient of each term.
        link: Name of the link distribution.
        constant: Whether to include the log multinomial coefficients. Without them, this is the
            log-likelihood of the individual observations.
    """
    likelihood = CumulativeLinkLikelihood.from_table(table, design, link)
    parameters = _pack_parameters(likelihood, thresholds, coefficients)
    value = likelihood.compute_log_likelihood(parameters)
    if not constant:
        return value
    constants = compute_log_multinomial_coefficients(likelihood.cell_pattern, likelihood.count)
    return value + float(constants.sum())


def gradient(
    table: ArrayLike,
    thresholds: ArrayLike,
    design: ArrayLike | None = None,
    coefficients: ArrayLike = (),
    link: Link = "logit",
) -> FloatArray:
    """Return the derivatives of `log_likelihood` by the thresholds and then the coefficients."""
    likelihood = CumulativeLinkLikelihood.from_table(table, design, link)
    return likelihood.compute_derivatives(_pack_parameters(likelihood, thresholds, coefficients))[0]


def _parse_thresholds(thresholds: ArrayLike) -> FloatArray:
    thresholds = np.atleast_1d(np.asarray(thresholds, dtype=np.float64))
    previous = thresholds[..., :-1]
    following = thresholds[..., 1:]
    decreases = following < previous
    if decreases.any():
        raise ValueError(
            f"`thresholds` has {following[decreases][0]:g} after {previous[decreases][0]:g}; "
            "expected increasing order."
        )
    return thresholds


def _pack_parameters(
    likelihood: CumulativeLinkLikelihood, thresholds: ArrayLike, coefficients: ArrayLike
) -> FloatArray:
    thresholds = _parse_thresholds(thresholds)
    if thresholds.shape != (likelihood.threshold_count,):
        raise ValueError(
            f"`thresholds` has shape {thresholds.shape}; expected ({likelihood.threshold_count},), "
            "one fewer than the columns of `table`."
        )
    coefficients = np.atleast_1d(coefficients)
    term_count = likelihood.regressors.shape[1]
    if coefficients.shape != (term_count,):
        raise ValueError(
            f"`coefficients` has shape {coefficients.shape}; expected ({term_count},), "
            "one for each column of `design`."
        )
    return np.concatenate([thresholds, coefficients])
