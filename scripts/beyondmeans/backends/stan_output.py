"""Conversion of the Stan program's output to the variables of a `Posterior`."""

import math

import numpy as np
from numpy.typing import NDArray

from beyondmeans.backends.protocol import SamplerOutput
from beyondmeans.backends.stan_data import StanData, build_slope_contrasts
from beyondmeans.model.posterior import Posterior, UnconstrainedDraws

MAX_UNCONSTRAINED_DRAWS = 500  # over all chains

# The Stan variable that holds the estimated prior scale of each model term.
_SIGMA_VARIABLES = {
    "weight": "sigma_spline",
    "heaping": "sigma_heaping",
    "location": "sigma_location",
    "spread": "sigma_log_scale",
    "shape": "sigma_shape",
}


def build_posterior(data: StanData, output: SamplerOutput) -> Posterior:
    """Keep the variables that the model has, with blocks in the order of its partition."""
    stan_variables = output.variables
    variables = {"intercept": stan_variables["intercept"]}
    for term in data.model.terms:
        if term.has_hyperprior:
            variables[f"{term.name}_scale"] = stan_variables[_SIGMA_VARIABLES[term.name]]
    variables["first_threshold"] = stan_variables["first_threshold"][..., data.block_ranks]
    if data.values["spline_count"]:
        spline_coefficients = np.swapaxes(stan_variables["saved_spline_coefficient"], -1, -2)
        variables["gap_weight"] = spline_coefficients[:, :, data.block_ranks]
    if data.values["has_heaping"]:
        variables["heaping"] = stan_variables["saved_log_heaping"][..., 0]
    if data.counts.terms:
        variables |= _rescale_coefficients(data, stan_variables["coefficient"])
    log_prior = stan_variables["log_prior"].astype(np.float64)
    return Posterior(
        counts=data.counts,
        model=data.model,
        variables=variables,
        sample_stats=output.sample_stats | {"log_prior": log_prior},
        basis=data.values["basis"] if data.values["has_splines"] else None,
        unconstrained_draws=extract_unconstrained_draws(data, output),
    )


def extract_unconstrained_draws(data: StanData, output: SamplerOutput) -> UnconstrainedDraws:
    """Thin the draws of the unconstrained parameters to about `MAX_UNCONSTRAINED_DRAWS`."""
    log_density = output.sample_stats["lp"]
    stride = math.ceil(log_density.size / MAX_UNCONSTRAINED_DRAWS)
    values = output.parameter_values[:, ::stride].astype(np.float32)
    return UnconstrainedDraws(data.parameters.names, values, log_density[:, ::stride])


def _rescale_coefficients(
    data: StanData, standardized: NDArray[np.float32]
) -> dict[str, NDArray[np.float32]]:
    """Convert draws of shape (chain, draw, regressor) to the covariates' original units."""
    counts = data.counts
    term_count = len(counts.terms)
    coefficients = standardized[..., :term_count] / counts.covariate_sds
    variables = {"coefficient": coefficients.astype(np.float32)}
    if data.model.moderator:
        departures = standardized[..., term_count:] @ build_slope_contrasts(data.model).T
        departures /= counts.covariate_sds[counts.terms.index(data.model.moderator)]
        variables["slope_departure"] = departures.astype(np.float32)
    return variables
