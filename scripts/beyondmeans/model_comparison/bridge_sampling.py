"""The log predictive density of left-out data, as a log ratio of normalizing constants.

A tempered posterior has the log-likelihood of those data multiplied by a weight. From weight 0 to
weight 1, its log normalizing constant increases by exactly their log predictive density.

Of two tempered posteriors, the upper has the larger weight. The estimators take log ratios of the
upper unnormalized density to the lower, at draws from either, with shape (chain, draw).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from beyondmeans.arrays import FloatArray, log_mean_exp
from beyondmeans.model.chain_statistics import compute_rhat_and_ess
from beyondmeans.model_comparison.psis import compute_loo_log_weights

MIN_OVERLAP_ESS = 30
MIN_RELATIVE_ESS_FOR_IMPORTANCE_SAMPLING = 0.35

# The root is searched within this margin of these quantiles of the log ratios.
_BRACKET_QUANTILES = (0.1, 0.9)
_BRACKET_MARGIN = 50
_MAX_ROOT_ITERATIONS = 500
_MIN_OVERLAP = 1e-300


@dataclass(frozen=True)
class LogRatioEstimate:
    """An estimate of the log ratio of the upper normalizing constant to the lower.

    Attributes:
        variance: Its Monte Carlo variance.
        overlap_ess: The effective number of draws in the overlap of the two posteriors.
    """

    value: float
    variance: float
    overlap_ess: float


def compute_relative_ess(upper_log_ratios: FloatArray) -> float:
    """Return the ESS, per draw, of the importance weights from the upper posterior to the lower."""
    weights = np.exp(upper_log_ratios.min() - upper_log_ratios)
    return float(weights.mean() ** 2 / np.mean(weights**2))


def estimate_by_importance_sampling(upper_log_ratios: FloatArray) -> LogRatioEstimate | None:
    """Estimate the log ratio from draws of the upper posterior alone.

    Returns:
        None if the importance weights have too low a relative ESS, or too high a Pareto k.
    """
    relative_ess = compute_relative_ess(upper_log_ratios)
    if relative_ess < MIN_RELATIVE_ESS_FOR_IMPORTANCE_SAMPLING:
        return None
    _, is_reliable = compute_loo_log_weights(upper_log_ratios.reshape(1, -1))
    if not is_reliable[0]:
        return None
    ess = _compute_bulk_ess(upper_log_ratios)
    return LogRatioEstimate(
        value=-float(log_mean_exp(-upper_log_ratios.ravel())),
        variance=max(1 / relative_ess - 1, 0) / ess,
        overlap_ess=relative_ess * ess,
    )


def estimate_by_bridge_sampling(
    lower_log_ratios: FloatArray, upper_log_ratios: FloatArray
) -> LogRatioEstimate:
    """Estimate the log ratio from draws of both posteriors, by Bennett's acceptance ratio."""

    def compute_imbalance(log_ratio: float) -> float:
        lower_acceptance = expit(lower_log_ratios - log_ratio).mean()
        upper_acceptance = expit(log_ratio - upper_log_ratios).mean()
        return float(lower_acceptance - upper_acceptance)

    quantiles = [
        np.quantile(lower_log_ratios, _BRACKET_QUANTILES),
        np.quantile(upper_log_ratios, _BRACKET_QUANTILES),
    ]
    log_ratio = brentq(
        compute_imbalance,
        np.min(quantiles) - _BRACKET_MARGIN,
        np.max(quantiles) + _BRACKET_MARGIN,
        maxiter=_MAX_ROOT_ITERATIONS,
    )
    overlap = 2 * expit(lower_log_ratios - log_ratio).mean() + _MIN_OVERLAP
    ess = 2 / (1 / _compute_bulk_ess(lower_log_ratios) + 1 / _compute_bulk_ess(upper_log_ratios))
    return LogRatioEstimate(log_ratio, 2 * max(1 / overlap - 1, 0) / ess, overlap * ess)


def estimate_by_tempering(
    estimate_step: Callable[[float, float], LogRatioEstimate], left_out_size: float
) -> LogRatioEstimate:
    """Estimate the log ratio from weight 0 to weight 1, and bisect any step with little overlap.

    Args:
        estimate_step: Estimates the log ratio between a lower and an upper weight.
        left_out_size: The number of left-out respondents. A step is bisected on the scale of
            log(1 + weight * left_out_size).
    """

    def estimate_steps(lower: float, upper: float) -> list[LogRatioEstimate]:
        step = estimate_step(lower, upper)
        if step.overlap_ess >= MIN_OVERLAP_ESS:
            return [step]
        geometric_mean = np.sqrt((lower * left_out_size + 1) * (upper * left_out_size + 1))
        middle = (geometric_mean - 1) / left_out_size
        return estimate_steps(lower, middle) + estimate_steps(middle, upper)

    steps = estimate_steps(0, 1)
    return LogRatioEstimate(
        value=sum(step.value for step in steps),
        variance=sum(step.variance for step in steps),
        overlap_ess=min(step.overlap_ess for step in steps),
    )


def _compute_bulk_ess(log_ratios: FloatArray) -> float:
    """Return the bulk ESS, or the number of draws if that is smaller or they are constant."""
    _, bulk_ess, _ = compute_rhat_and_ess(log_ratios)
    return float(np.fmin(bulk_ess, log_ratios.size))
