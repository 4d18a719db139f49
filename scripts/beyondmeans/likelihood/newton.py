"""Maximizes a cumulative-link likelihood by Newton's method, and detects separation."""

from dataclasses import dataclass, replace

import numpy as np

from beyondmeans.arrays import BoolArray, FloatArray, IntArray
from beyondmeans.likelihood import links
from beyondmeans.likelihood.cumulative_link import CumulativeLinkLikelihood

MAX_NEWTON_STEPS = 100
MAX_STEP_HALVINGS = 60
# Tolerance on the squared Newton decrement, which is twice the next step's predicted gain.
DECREMENT_TOLERANCE = 1e-8
LOG_LIKELIHOOD_ROUNDING_ERROR = 1e-12  # relative
RIDGE = 1e-14  # relative; keeps the information invertible where the likelihood is flat

# A parameter is estimable only if its variance is within all three limits.
MAX_VARIANCE = 1e6
MAX_VARIANCE_GROWTH = 1.05  # over one step after convergence
MAX_RIDGE_VARIANCE_FRACTION = 1e-3  # the part of the variance that is due to the ridge


@dataclass(frozen=True, eq=False)
class LikelihoodMaximum:
    """The maximum of a likelihood, without unused scores and with standardized regressors.

    Attributes:
        likelihood: The likelihood in that form, to which the parameters refer.
        used_scores: Original index of each of its scores.
        regressor_means: Mean that was subtracted from each regressor.
        regressor_sds: SD by which each regressor was divided, or 1 if it is constant.
        parameters: The estimates.
        covariance: Inverse of the observed information.
        is_estimable: For each parameter, whether it has a unique, finite estimate.
    """

    likelihood: CumulativeLinkLikelihood
    used_scores: IntArray
    regressor_means: FloatArray
    regressor_sds: FloatArray
    parameters: FloatArray
    covariance: FloatArray
    is_estimable: BoolArray

    def compute_influence(self, parameter_index: int) -> FloatArray:
        """Return the derivative of a parameter's estimate by each cell's count."""
        return self.likelihood.compute_directional_derivatives(
            self.parameters, self.covariance[parameter_index]
        )


def maximize_likelihood(likelihood: CumulativeLinkLikelihood) -> LikelihoodMaximum:
    """Find the maximum-likelihood estimates by damped Newton steps.

    The log-likelihood is concave, so the steps reach its maximum if it has one. Under separation
    it only approaches a supremum. The variances of the diverging parameters then grow at every
    step, until only the ridge bounds them, which is how they are detected. The other parameters
    converge to limits that are valid estimates.
    """
    used_scores, cell_score = np.unique(likelihood.cell_score, return_inverse=True)
    means, sds = _compute_regressor_moments(likelihood)
    likelihood = replace(
        likelihood,
        cell_score=cell_score,
        score_count=len(used_scores),
        regressors=(likelihood.regressors - means) / sds,
    )
    # Tolerances refer to one observation, or to the mean count if that is a fraction of one.
    count_unit = min(1.0, likelihood.count.mean())
    tolerance = DECREMENT_TOLERANCE * count_unit

    parameters = _compute_initial_parameters(likelihood)
    log_likelihood = likelihood.compute_log_likelihood(parameters)
    for _ in range(MAX_NEWTON_STEPS):
        gradient, covariance, _ = _compute_newton_terms(likelihood, parameters)
        step = covariance @ gradient
        parameters, log_likelihood = _apply_step(likelihood, parameters, log_likelihood, step)
        if abs(step @ gradient) < tolerance:
            break

    previous_variances = covariance.diagonal()
    gradient, covariance, ridge = _compute_newton_terms(likelihood, parameters)
    variances = covariance.diagonal()
    is_estimable = (
        ((covariance @ gradient) ** 2 < tolerance * variances)
        & (variances < MAX_VARIANCE_GROWTH * previous_variances)
        & (variances < MAX_VARIANCE / count_unit)
        & (covariance**2 @ ridge < MAX_RIDGE_VARIANCE_FRACTION * variances)
    )
    return LikelihoodMaximum(
        likelihood, used_scores, means, sds, parameters, covariance, is_estimable
    )


def _compute_regressor_moments(
    likelihood: CumulativeLinkLikelihood,
) -> tuple[FloatArray, FloatArray]:
    """Return each regressor's mean and SD over the observations, with 1 for an SD of 0."""
    regressors = likelihood.regressors
    pattern_sizes = np.bincount(likelihood.cell_pattern, likelihood.count, len(regressors))
    proportions = pattern_sizes / likelihood.count.sum()
    # An observed row is subtracted first, so that a constant column has an SD of exactly 0.
    origin = regressors[likelihood.cell_pattern[0]]
    means = origin + proportions @ (regressors - origin)
    sds = np.sqrt(proportions @ (regressors - means) ** 2)
    sds[sds == 0] = 1
    return means, sds


def _compute_initial_parameters(likelihood: CumulativeLinkLikelihood) -> FloatArray:
    """Return the thresholds of the marginal distribution, with all other parameters at 0."""
    score_totals = np.bincount(likelihood.cell_score, likelihood.count)
    cumulative = np.cumsum(score_totals)[:-1] / likelihood.count.sum()
    parameters = np.zeros(likelihood.coefficient_offset + likelihood.regressors.shape[1])
    parameters[: likelihood.threshold_count] = links.quantile(cumulative, likelihood.link)
    return parameters


def _compute_newton_terms(
    likelihood: CumulativeLinkLikelihood, parameters: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the gradient, the inverse of the information plus a ridge, and that ridge."""
    gradient, information = likelihood.compute_derivatives(parameters)
    ridge = RIDGE * (information.diagonal() + likelihood.count.sum())
    covariance = np.asarray(np.linalg.inv(information + np.diag(ridge)), np.float64)
    return gradient, covariance, ridge


def _apply_step(
    likelihood: CumulativeLinkLikelihood,
    parameters: FloatArray,
    log_likelihood: float,
    step: FloatArray,
) -> tuple[FloatArray, float]:
    """Halve a step until it does not lower the log-likelihood by more than rounding error.

    Thresholds that cross give NaN, which counts as a decrease.

    Returns:
        The new parameters and their log-likelihood, or the old ones if no step is accepted.
    """
    # A long step can end in a tail where the curvature is too small to give the next one.
    max_length = 2 + np.abs(parameters).max(initial=0)
    step = step / max(1, np.abs(step).max(initial=0) / max_length)
    min_log_likelihood = log_likelihood - LOG_LIKELIHOOD_ROUNDING_ERROR * (1 + abs(log_likelihood))
    for halving_count in range(MAX_STEP_HALVINGS):
        candidate = parameters + step / 2**halving_count
        candidate_log_likelihood = likelihood.compute_log_likelihood(candidate)
        if candidate_log_likelihood >= min_log_likelihood:
            return candidate, candidate_log_likelihood
    return parameters, log_likelihood
