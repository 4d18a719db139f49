"""The preconditioner of each term of the model: the variables of preconditioner_data.stan.

In every function, `values` holds the rest of the Stan program's data, and blocks are in descending
order of information.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from beyondmeans.arrays import FloatArray
from beyondmeans.backends.preconditioner.initial_estimates import (
    INFORMATION_OFFSET,
    MIN_CONTRAST_INFORMATION,
    EmpiricalThresholds,
    HouseholderContrasts,
)
from beyondmeans.backends.preconditioner.scale_approximation import (
    MainEffectsRegression,
    ScaleApproximation,
    approximate_scale,
    build_scale_grid,
    compute_marginalization_gain,
    compute_scale_log_likelihood,
    invert_softplus,
)
from beyondmeans.model.basis import to_increment_weights

_EM_ITERATIONS = 10  # stops EM while the spline coefficients are still smooth
_MIN_HEAPING_VARIANCE = 1e-12
_INVERSE_LOGISTIC_INFORMATION = 3  # a logistic observation has information 1/3 about its location

# Tuned by simulation. An increment's information is a mix of its observed and expected counts.
_HEAPING_INFORMATION_FACTOR = 0.4
_OBSERVED_COUNT_WEIGHT = 0.8
_EXPECTED_COUNT_WEIGHT = 0.2
_LOG_SCALE_INFORMATION_FACTOR = 0.9
_SPLINE_SHAPE_INFORMATION_FACTOR = 0.45
# Also tuned by simulation. The estimates of shapes are shrunk, and by more with splines, whose
# overlap also leaves less information about the shapes' scale.
_SHAPE_ESTIMATE_INFLATION = 1.1
_SPLINE_SHAPE_ESTIMATE_INFLATION = 1.35
_SPLINE_SIGMA_SHAPE_SD_INFLATION = 1.25


def build_preconditioner(
    empirical: EmpiricalThresholds,
    basis: FloatArray,
    location_design: FloatArray,
    log_scale_design: FloatArray,
    values: Mapping[str, Any],
) -> dict[str, Any]:
    """Build the preconditioner's part of the Stan program's data.

    Args:
        basis: Shape (increment, spline); the identity without splines.
        location_design: Design of the main effects on location, shape (main effect, block).
        log_scale_design: Design of the main effects on log scale, shape (main effect, block).
        values: The rest of the Stan program's data.
    """
    contrasts = HouseholderContrasts(empirical.information)
    pooled = _PooledIncrements(empirical, basis)
    preconditioner = {
        **contrasts.to_stan_data(),
        **_precondition_shared_terms(pooled, values),
        **_precondition_nonproportional_terms(pooled, contrasts, log_scale_design, values),
        **_precondition_locations(pooled, contrasts, location_design, values),
        **_precondition_coefficients(empirical, values),
    }
    # Rounded to single precision, so that the draws do not depend on the last bits that a linear
    # algebra library returns.
    for name, value in preconditioner.items():
        if not isinstance(value, int):
            preconditioner[name] = np.asarray(value, np.float32).astype(np.float64)
    return preconditioner


@dataclass(frozen=True, eq=False)
class _PooledIncrements:
    """A Poisson approximation to the likelihood of increments that all blocks share."""

    empirical: EmpiricalThresholds
    basis: FloatArray

    @cached_property
    def counts(self) -> FloatArray:
        return self.empirical.inner_counts.sum(axis=0)

    @cached_property
    def exposure(self) -> FloatArray:
        return self.empirical.exposure.sum(axis=0)

    @cached_property
    def spline_exposure(self) -> FloatArray:
        return self.exposure @ self.basis

    @cached_property
    def spline_coefficients(self) -> FloatArray:
        """Estimates by EM, with one pseudo-count that shrinks each to their common value."""
        common_value = (self.counts.sum() + 1) / (self.spline_exposure.sum() + 1)
        coefficients = np.full(self.basis.shape[1], common_value)
        for _ in range(_EM_ITERATIONS):
            spline_counts = coefficients * (self.counts / (self.basis @ coefficients) @ self.basis)
            coefficients = (spline_counts + 1) / (self.spline_exposure + 1 / common_value)
        return coefficients

    @cached_property
    def smooth_increments(self) -> FloatArray:
        return self.basis @ self.spline_coefficients

    @cached_property
    def expected_counts(self) -> FloatArray:
        """Under the smooth increments, shape (block, increment)."""
        return self.empirical.exposure * self.smooth_increments

    @cached_property
    def log_increments(self) -> FloatArray:
        """Estimates that include heaping, with one pseudo-count at the smooth increments."""
        return np.log((self.counts + 1) / (self.exposure + 1 / self.smooth_increments))

    @cached_property
    def log_increment_information(self) -> FloatArray:
        empirical = self.empirical
        by_block = empirical.variance_factor * (empirical.inner_counts + self.expected_counts)
        return _HEAPING_INFORMATION_FACTOR * by_block.sum(axis=0) + INFORMATION_OFFSET

    @cached_property
    def jacobian(self) -> FloatArray:
        """Of the log smooth increments by the spline coefficients, shape (increment, spline)."""
        return self.basis / self.smooth_increments[:, None]

    def compute_spline_precision(self, sigma_heaping: FloatArray | float) -> FloatArray:
        """Return the spline coefficients' posterior precision, with heaping integrated out."""
        variance = 1 / self.log_increment_information + sigma_heaping**2
        information = self.jacobian.T / variance @ self.jacobian
        # A coefficient is positive, so its SD is at most about its value.
        return information + np.diag(1 / self.spline_coefficients**2)


def _approximate_sigma_heaping(pooled: _PooledIncrements, prior_scale: float) -> ScaleApproximation:
    grid = build_scale_grid(prior_scale)
    residuals = pooled.log_increments - np.log(pooled.smooth_increments)
    sampling_variance = 1 / pooled.log_increment_information
    score = residuals / (sampling_variance + grid[:, None] ** 2) @ pooled.jacobian
    gain = compute_marginalization_gain(score, pooled.compute_spline_precision(grid[:, None, None]))
    log_likelihood = compute_scale_log_likelihood(grid, residuals, sampling_variance) + gain
    return approximate_scale(log_likelihood, prior_scale)


def _precondition_shared_terms(
    pooled: _PooledIncrements, values: Mapping[str, Any]
) -> dict[str, Any]:
    """Precondition the spline coefficients, the heaping, and the scales of both."""
    coefficients = pooled.spline_coefficients
    sigma_heaping = _approximate_sigma_heaping(pooled, values["prior_heaping"])
    heaping_sd = sigma_heaping.typical_value if values["has_heaping"] else 0.0

    covariance = np.linalg.inv(pooled.compute_spline_precision(heaping_sd))
    sd = np.sqrt(np.diag(covariance))
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    correlation_root = eigenvectors * np.sqrt(eigenvalues) @ eigenvectors.T
    softplus_slope = -np.expm1(-coefficients / sd)
    # In units of the variance with heaping, so that the heaping accounts for the rest of 1.
    sampling_variance = np.diag(np.linalg.inv(pooled.compute_spline_precision(0))) / sd**2
    heaping_variance = max(heaping_sd**2, _MIN_HEAPING_VARIANCE)

    # The prior determines a coefficient with few respondents, which so scales with sigma_spline.
    typical_coefficient = np.sqrt(np.mean(coefficients**2)) if len(coefficients) else 1.0
    noncentering = 1 / (1 + pooled.spline_exposure * typical_coefficient)
    centering = 1 - noncentering
    squares = (centering + INFORMATION_OFFSET) * coefficients**2
    grid = build_scale_grid(values["prior_weights"])
    log_likelihood = -centering.sum() * np.log(grid) - 0.5 * (centering @ coefficients**2) / grid**2
    sigma_spline = approximate_scale(log_likelihood, values["prior_weights"])

    return {
        "spline_log_softplus_scale": np.log(sd) - noncentering * np.log(sigma_spline.typical_value),
        "spline_noncentering": noncentering,
        "spline_offset": invert_softplus(coefficients / sd),
        "spline_square_fraction": squares / squares.sum(),
        "spline_correlation_root": correlation_root / softplus_slope[:, None],
        "spline_sampling_variance": sampling_variance,
        "spline_variance_coefficient": np.maximum(1 - sampling_variance, 0) / heaping_variance,
        "sigma_spline_transform": sigma_spline.to_stan_data(),
        "log_increment_estimate": pooled.log_increments[:, None],
        "heaping_information": pooled.log_increment_information[:, None],
        "sigma_heaping_transform": sigma_heaping.to_stan_data(),
    }


def _estimate_block_spline_effects(
    pooled: _PooledIncrements, has_splines: bool
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Estimate the log ratio of each block's spline coefficients to the pooled ones.

    Returns:
        The estimates; the information about a change in one coefficient together with its
        neighbors; and that about a change in it alone. Each has shape (spline, block).
    """
    observed = pooled.empirical.inner_counts
    expected = pooled.expected_counts
    # Each spline's fraction of each increment.
    fractions = pooled.basis * pooled.spline_coefficients / pooled.smooth_increments[:, None]
    estimates = np.log((observed @ fractions + 1) / (expected @ fractions + 1)).T

    mixed_counts = _OBSERVED_COUNT_WEIGHT * observed + _EXPECTED_COUNT_WEIGHT * expected
    information = pooled.empirical.variance_factor * mixed_counts
    joint_information = (information @ fractions).T + INFORMATION_OFFSET
    if not has_splines:
        return estimates, joint_information, joint_information
    single_information = _SPLINE_SHAPE_INFORMATION_FACTOR * (information @ fractions**2).T
    return estimates, joint_information, single_information + INFORMATION_OFFSET


def _approximate_sigma_shape(
    estimates: FloatArray, information: FloatArray, values: Mapping[str, Any]
) -> ScaleApproximation:
    """Approximate sigma_shape from the contrasts of shape, of shape (spline, contrast)."""
    if values["has_splines"]:
        estimate_inflation = _SPLINE_SHAPE_ESTIMATE_INFLATION
        sd_inflation = _SPLINE_SIGMA_SHAPE_SD_INFLATION
    else:
        estimate_inflation = _SHAPE_ESTIMATE_INFLATION
        sd_inflation = 1.0
    grid = build_scale_grid(values["prior_shape"])
    log_likelihood = compute_scale_log_likelihood(
        grid, estimates * estimate_inflation, 1 / information
    )
    sigma_shape = approximate_scale(log_likelihood, values["prior_shape"])
    return replace(sigma_shape, raw_sd=sigma_shape.raw_sd * sd_inflation)


def _precondition_nonproportional_terms(
    pooled: _PooledIncrements,
    contrasts: HouseholderContrasts,
    design: FloatArray,
    values: Mapping[str, Any],
) -> dict[str, Any]:
    """Return the Stan data that precondition the blocks' log scale and shape, and their SDs."""
    block_estimates, joint_information, single_information = _estimate_block_spline_effects(
        pooled, values["has_splines"]
    )
    estimates = contrasts.transform_effects(block_estimates)
    information = contrasts.transform_information(joint_information)

    # A block's log scale is the information-weighted mean of its effects, and its shape the rest.
    total_information = np.maximum(information.sum(axis=0, keepdims=True), MIN_CONTRAST_INFORMATION)
    log_scale = np.zeros_like(total_information)
    if values["has_log_scale"]:
        log_scale = (information * estimates).sum(axis=0) / total_information
    sampling_variance = 1 / (_LOG_SCALE_INFORMATION_FACTOR * total_information)
    variance_coefficient = (information**2).sum(axis=0) / total_information**2

    sigma_shape = _approximate_sigma_shape(estimates - log_scale, information, values)
    shape_sd = 0.0
    if values["has_shape_hyperprior"]:
        shape_sd = sigma_shape.typical_value
    elif values["has_shape"]:
        shape_sd = values["prior_shape"]

    regression = MainEffectsRegression(
        design=contrasts.transform_effects(design),
        estimates=log_scale,
        sampling_variance=sampling_variance + variance_coefficient * shape_sd**2,
        prior_sd=values["prior_spread"],
    )
    grid = build_scale_grid(values["prior_spread"])
    sigma = approximate_scale(regression.compute_log_likelihood(grid), values["prior_spread"])
    prior_precision_factors = np.ones_like(log_scale)
    if values["has_log_scale_hyperprior"]:
        prior_precision_factors = regression.compute_prior_precision_factors(sigma.typical_value)

    return {
        **regression.to_stan_data("log_scale", sigma.typical_value),
        "spline_block_weight": joint_information / joint_information.sum(axis=1, keepdims=True),
        "shape_estimate": estimates,
        "shape_information": contrasts.transform_information(single_information),
        "sigma_shape_transform": sigma_shape.to_stan_data(),
        "log_scale_estimate": log_scale,
        "log_scale_sampling_variance": sampling_variance,
        "log_scale_variance_coefficient": variance_coefficient,
        "log_scale_prior_precision_factor": prior_precision_factors,
        "sigma_log_scale_transform": sigma.to_stan_data(),
    }


def _precondition_locations(
    pooled: _PooledIncrements,
    contrasts: HouseholderContrasts,
    design: FloatArray,
    values: Mapping[str, Any],
) -> dict[str, Any]:
    """Precondition the intercept, the blocks' location, and its scale."""
    empirical = pooled.empirical
    block_anchors = to_increment_weights(empirical.threshold_weights) - values["anchor"]
    mean_thresholds = (empirical.threshold_weights * empirical.thresholds).sum(axis=1)[None]
    best_locations = block_anchors @ pooled.smooth_increments - mean_thresholds
    information = empirical.information[None, 1:]
    regression = MainEffectsRegression(
        design=contrasts.transform_effects(design),
        estimates=contrasts.transform_effects(best_locations),
        sampling_variance=1 / information,
        prior_sd=values["prior_location"],
    )
    grid = build_scale_grid(values["prior_location_scale"])
    # A Rayleigh density is the half-normal one times the scale.
    log_likelihood = regression.compute_log_likelihood(grid) + np.log(grid)
    sigma = approximate_scale(log_likelihood, values["prior_location_scale"])
    prior_precision_factors = regression.compute_prior_precision_factors(sigma.typical_value)
    return {
        **regression.to_stan_data("location", sigma.typical_value),
        "block_anchor": block_anchors.T,
        "block_empirical_threshold": mean_thresholds,
        "intercept_sd": (empirical.information.sum() + values["prior_intercept"] ** -2) ** -0.5,
        "location_information": information,
        "location_prior_precision_factor": prior_precision_factors,
        "sigma_location_transform": sigma.to_stan_data(),
    }


def _precondition_coefficients(
    empirical: EmpiricalThresholds, values: Mapping[str, Any]
) -> dict[str, FloatArray]:
    """Precondition the covariates' coefficients, by the regressors' covariance within blocks."""
    regressors = values["regressors"][values["cell_pattern"] - 1]
    cell_totals = values["cell_total"]
    cell_blocks = values["bin_block"][values["cell_bin"] - 1] - 1
    block_sizes = np.bincount(cell_blocks, cell_totals, values["block_count"])
    block_means = np.zeros((values["block_count"], values["regressor_count"]))
    np.add.at(block_means, cell_blocks, cell_totals[:, None] * regressors)
    block_means /= block_sizes[:, None] + INFORMATION_OFFSET

    deviations = regressors - block_means[cell_blocks]
    cross_products = deviations.T @ (cell_totals[:, None] * deviations)
    information = cross_products * empirical.link_information / _INVERSE_LOGISTIC_INFORMATION
    prior_precision = np.eye(values["regressor_count"]) / values["prior_coefficients"] ** 2
    covariance = np.linalg.inv(information + prior_precision)
    return {
        "block_regressor_mean": block_means.T,
        "coefficient_cholesky": np.linalg.cholesky(covariance),
    }
