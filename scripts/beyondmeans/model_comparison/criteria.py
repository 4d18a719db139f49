"""PSIS-LOO, WAIC and stacking on arrays, where a point may stand for many equal observations."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from beyondmeans.arrays import BoolArray, FloatArray, log_mean_exp
from beyondmeans.model_comparison.psis import compute_loo_log_weights

_STACKING_TOLERANCE = 1e-12
_STACKING_DECIMALS = 10
_MAX_STACKING_ITERATIONS = 500


@dataclass(frozen=True)
class PointwiseElpd:
    """The terms of LOO and WAIC for one observation at each point.

    Attributes:
        lppd: Log predictive density with the point in the fit, shape (point,).
        waic_penalty: Posterior variance of the log-likelihood, shape (point,).
        loo: Log predictive density with the point left out, by PSIS, shape (point,).
        is_reliable: Whether the point's Pareto k is low enough for `loo` to be reliable.
        draw_errors: Each draw's contribution to the Monte Carlo error of the total of `loo` over
            the reliable points, shape (draw,).
    """

    lppd: FloatArray
    waic_penalty: FloatArray
    loo: FloatArray
    is_reliable: BoolArray
    draw_errors: FloatArray


def compute_pointwise_elpd(
    log_likelihood: FloatArray, frequencies: FloatArray, likelihood_weights: FloatArray | float = 1
) -> PointwiseElpd:
    """Compute the pointwise terms of PSIS-LOO and WAIC.

    Args:
        log_likelihood: Of one observation at each point, shape (point, draw).
        frequencies: The number of observations at each point.
        likelihood_weights: The weight that one observation at each point had in the fit.
    """
    log_weights, is_reliable = compute_loo_log_weights((likelihood_weights * log_likelihood.T).T)
    log_terms = log_weights + log_likelihood
    loo = log_mean_exp(log_terms) + np.log(log_likelihood.shape[1])
    relative_errors = np.exp(log_terms - loo[:, None]) - np.exp(log_weights)
    return PointwiseElpd(
        lppd=log_mean_exp(log_likelihood),
        waic_penalty=log_likelihood.var(axis=1, ddof=1),
        loo=loo,
        is_reliable=is_reliable,
        draw_errors=(frequencies * is_reliable) @ relative_errors,
    )


def compute_total_and_se(
    values: FloatArray, frequencies: FloatArray, design_effects: FloatArray | float = 1
) -> tuple[float, float]:
    """Return the sum of `values` over all observations, and its standard error.

    Args:
        values: Of one observation at each point.
        frequencies: The number of observations at each point.
        design_effects: The factor on the variance that each point's observations contribute: 1 if
            they are independent, and their number if they are one cluster.
    """
    sample_size = frequencies.sum()
    total = frequencies @ values
    variance_weights = frequencies * design_effects
    sum_of_squares = variance_weights @ (values - total / sample_size) ** 2
    variance = sum_of_squares / (1 - variance_weights.sum() / sample_size**2)
    return float(total), float(np.sqrt(variance))


def compute_stacking_weights(elpd: FloatArray, frequencies: FloatArray) -> FloatArray:
    """Return the weights of the mixture of models with the highest ELPD (Bayesian stacking).

    Args:
        elpd: Log predictive density of one left-out observation, shape (model, point).
        frequencies: The number of observations at each point.
    """
    model_count = len(elpd)
    densities = softmax(elpd, axis=0)
    # Models differ little at any one point, so the objective is scaled to a gradient near 1.
    objective_scale = max(frequencies @ np.ptp(densities, axis=0) ** 2, _STACKING_TOLERANCE)
    point_weights = frequencies / objective_scale

    def compute_loss_and_gradient(weights: FloatArray) -> tuple[float, FloatArray]:
        mixture = weights @ densities
        loss = -point_weights @ np.log(mixture * model_count)
        return loss, -densities @ (point_weights / mixture)

    solution = minimize(
        compute_loss_and_gradient,
        np.full(model_count, 1 / model_count),
        jac=True,
        method="SLSQP",
        bounds=[(_STACKING_TOLERANCE, 1)] * model_count,
        constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
        options={"ftol": _STACKING_TOLERANCE, "maxiter": _MAX_STACKING_ITERATIONS},
    )
    return np.round(solution.x / solution.x.sum(), _STACKING_DECIMALS)
