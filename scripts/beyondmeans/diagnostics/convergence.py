"""Convergence criteria for full-length fits and for short runs."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from numpy.typing import NDArray

from beyondmeans.arrays import FloatArray
from beyondmeans.model.chain_statistics import compute_rhat_and_ess
from beyondmeans.model.fit import ModelFit
from beyondmeans.model.fit_metadata import ConvergenceDiagnostics
from beyondmeans.model.posterior import Posterior

# The limits for a fit whose estimates are reported. All are strict inequalities.
MAX_RHAT = 1.01
MIN_ESS = 400
MIN_EBFMI = 0.3

# A run that estimates one posterior mean, with a reported Monte Carlo error, may be shorter and
# meet looser limits.
SHORT_RUN_LENGTH = {"chains": 2, "draws": 500}
SHORT_RUN_MAX_RHAT = 1.05
SHORT_RUN_MIN_ESS = 100
SHORT_RUN_MAX_DIVERGENCE_RATE = 0.01


def check_convergence(fit: ModelFit) -> ConvergenceDiagnostics:
    """Compute R-hat, ESS, divergences and E-BFMI from the draws of `fit`, and apply the limits."""
    posterior = fit.posterior
    sample_stats = posterior.sample_stats
    rhats, bulk_sizes, tail_sizes = compute_rhat_and_ess(get_monitored_quantities(posterior))
    # Constant quantities give NaN and are skipped. If all are constant, the fit must fail.
    rhat = float(np.nan_to_num(np.fmax.reduce(rhats), nan=np.inf, posinf=np.inf))
    ess_bulk = float(np.nan_to_num(np.fmin.reduce(bulk_sizes)))
    ess_tail = float(np.nan_to_num(np.fmin.reduce(tail_sizes)))
    divergences = int(sample_stats["diverging"].sum())
    ebfmi = float(array_stats.bfmi(sample_stats["energy"]).min())
    reason = _describe_failures(rhat, ess_bulk, ess_tail, divergences, ebfmi)
    reaches_max_treedepth = sample_stats["tree_depth"] >= posterior.model.sampler.max_treedepth
    return ConvergenceDiagnostics(
        model=posterior.model.name,
        passed=reason is None,
        rhat=rhat,
        ess_bulk=ess_bulk,
        ess_tail=ess_tail,
        divergences=divergences,
        treedepth_hits=int(reaches_max_treedepth.sum()),
        ebfmi=ebfmi,
        **asdict(fit.sampler_run),
        reason=reason,
    )


def get_monitored_quantities(posterior: Posterior) -> FloatArray:
    """Return the draws that must converge, shape (quantity, chain, draw).

    These are the hyperparameters, the covariate coefficients, and each block's mean and SD.
    """
    variables = posterior.variables
    quantities = list(posterior.hyperparameters.values())
    for name in ("coefficient", "slope_departure"):
        if name in variables:
            quantities.extend(np.moveaxis(variables[name], -1, 0))
    _, first_groups = np.unique(posterior.model.partition, return_index=True)
    for name in ("group_mean", "group_sd"):
        quantities.extend(np.moveaxis(variables[name][..., first_groups], -1, 0))
    return np.array(quantities, dtype=np.float64)


def _describe_failures(
    rhat: float, ess_bulk: float, ess_tail: float, divergences: int, ebfmi: float
) -> str | None:
    """Return the failed criteria with a remedy, or None if none failed. A NaN fails."""
    failures = []
    if not rhat < MAX_RHAT:
        failures.append(f"R-hat is {rhat:.3f}, not below {MAX_RHAT}")
    if not ess_bulk > MIN_ESS:
        failures.append(f"bulk ESS is {ess_bulk:.0f}, not above {MIN_ESS}")
    if not ess_tail > MIN_ESS:
        failures.append(f"tail ESS is {ess_tail:.0f}, not above {MIN_ESS}")
    if divergences:
        failures.append(f"{divergences} of the draws diverged")
    if not ebfmi > MIN_EBFMI:
        failures.append(f"E-BFMI is {ebfmi:.2f}, not above {MIN_EBFMI}")
    if not failures:
        return None
    remedy_key = "sampler.adapt_delta" if divergences else "sampler.draws"
    return f"{'; '.join(failures)}. Raise `{remedy_key}`."


def compute_usable_ess(sample_stats: Mapping[str, NDArray[Any]], draws: FloatArray) -> float | None:
    """Return the smallest bulk ESS of a short run, or None if the run fails the short-run limits.

    Args:
        sample_stats: The sampler's statistics, as in `Posterior.sample_stats`.
        draws: The quantities that the run is to estimate, shape (..., chain, draw).
    """
    rhat, bulk_ess, _ = compute_rhat_and_ess(draws)
    has_converged = (
        rhat.max() < SHORT_RUN_MAX_RHAT
        and bulk_ess.min() > SHORT_RUN_MIN_ESS
        and sample_stats["diverging"].mean() <= SHORT_RUN_MAX_DIVERGENCE_RATE
    )
    if not has_converged:
        return None
    return float(bulk_ess.min())
