"""The four link distributions, computed on the log scale to stay precise far into the tails."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from beyondmeans.arrays import FloatArray
from beyondmeans.config.modeling import Link

# For a hazard h below exp(-40), 1 - exp(-h) equals h in double precision. Its logarithm is then
# used directly, since h itself would soon underflow.
MIN_LOG_HAZARD = -40


@dataclass(frozen=True)
class _LinkDistribution:
    cdf: Callable[[FloatArray], FloatArray]
    quantile: Callable[[FloatArray], FloatArray]
    log_interval_probability: Callable[[FloatArray, FloatArray], FloatArray]
    log_density: Callable[[FloatArray], FloatArray]
    log_density_derivative: Callable[[FloatArray], FloatArray]


def _compute_log1mexp(x: FloatArray) -> FloatArray:
    """Return log(1 - exp(x))."""
    return np.log(-np.expm1(x))


def _compute_logistic_log_cdf(x: FloatArray) -> FloatArray:
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))  # faster than SciPy's log_expit


def _compute_logistic_log_probability(lower: FloatArray, upper: FloatArray) -> FloatArray:
    denominator = (1 + np.exp(-abs(upper))) * (1 + np.exp(-abs(lower)))
    bounded_factor = -np.expm1(lower - upper) / denominator
    return np.minimum(upper, 0) - np.maximum(lower, 0) + np.log(bounded_factor)


def _compute_normal_log_probability(lower: FloatArray, upper: FloatArray) -> FloatArray:
    # An interval above zero is reflected into the lower tail, where the CDF is precise.
    log_upper_cdf = special.log_ndtr(np.minimum(upper, -lower))
    log_lower_cdf = special.log_ndtr(np.minimum(lower, -upper))
    return log_upper_cdf + _compute_log1mexp(log_lower_cdf - log_upper_cdf)


def _compute_gumbel_log_probability(lower: FloatArray, upper: FloatArray) -> FloatArray:
    log_hazard = upper + _compute_log1mexp(lower - upper)
    log_conditional_probability = np.where(
        log_hazard < MIN_LOG_HAZARD, log_hazard, _compute_log1mexp(-np.exp(log_hazard))
    )
    return log_conditional_probability - np.exp(lower)


_DISTRIBUTIONS = {
    "logit": _LinkDistribution(
        cdf=special.expit,
        quantile=special.logit,
        log_interval_probability=_compute_logistic_log_probability,
        log_density=lambda x: 2 * _compute_logistic_log_cdf(x) - x,
        log_density_derivative=lambda x: -np.tanh(x / 2),
    ),
    "probit": _LinkDistribution(
        cdf=special.ndtr,
        quantile=special.ndtri,
        log_interval_probability=_compute_normal_log_probability,
        log_density=lambda x: -(x**2 + np.log(2 * np.pi)) / 2,
        log_density_derivative=lambda x: -x,
    ),
    "cloglog": _LinkDistribution(
        cdf=lambda x: -np.expm1(-np.exp(x)),
        quantile=lambda p: np.log(-np.log1p(-p)),
        log_interval_probability=_compute_gumbel_log_probability,
        log_density=lambda x: x - np.exp(x),
        log_density_derivative=lambda x: -np.expm1(x),
    ),
    "loglog": _LinkDistribution(
        cdf=lambda x: np.exp(-np.exp(-x)),
        quantile=lambda p: -np.log(-np.log(p)),
        log_interval_probability=lambda lower, upper: _compute_gumbel_log_probability(
            -upper, -lower
        ),
        log_density=lambda x: -x - np.exp(-x),
        log_density_derivative=lambda x: np.expm1(-x),
    ),
}


def _get_distribution(link: Link) -> _LinkDistribution:
    if link not in _DISTRIBUTIONS:
        raise ValueError(f"`link` is {link!r}; expected one of {', '.join(_DISTRIBUTIONS)}.")
    return _DISTRIBUTIONS[link]


@np.errstate(all="ignore")
def cdf(x: ArrayLike, link: Link = "logit") -> FloatArray:
    """Return the link's distribution function H at `x`, elementwise."""
    return _get_distribution(link).cdf(np.asarray(x, dtype=np.float64))


@np.errstate(all="ignore")
def quantile(p: ArrayLike, link: Link = "logit") -> FloatArray:
    """Return the inverse of the link's distribution function at probability `p`, elementwise."""
    return _get_distribution(link).quantile(np.asarray(p, dtype=np.float64))


@np.errstate(all="ignore")
def log_cell_probability(lower: ArrayLike, upper: ArrayLike, link: Link = "logit") -> FloatArray:
    """Return log(H(upper) - H(lower)) elementwise, where H is the link's distribution function.

    Bounds may be infinite. Equal bounds give minus infinity, and reversed bounds give NaN.
    """
    lower = np.asarray(lower, dtype=np.float64)
    upper = np.asarray(upper, dtype=np.float64)
    log_probability = _get_distribution(link).log_interval_probability(lower, upper)
    return np.where(lower == upper, -np.inf, log_probability)


@np.errstate(all="ignore")
def compute_density_ratios(
    bound: FloatArray, log_probability: FloatArray, link: Link
) -> tuple[FloatArray, FloatArray]:
    """Return H'(bound) / p and H''(bound) / p for cells of probability p, or 0 at infinity."""
    distribution = _get_distribution(link)
    log_ratio = distribution.log_density(bound) - log_probability
    ratio = np.where(np.isinf(bound), 0, np.exp(log_ratio))
    return ratio, np.where(ratio == 0, 0, ratio * distribution.log_density_derivative(bound))
