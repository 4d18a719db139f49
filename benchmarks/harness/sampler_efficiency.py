"""Measures the effective sample size and CPU time of beyondmeans, the baseline and brms."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import cmdstanpy
import numpy as np
import polars as pl
from scipy.special import expit

from beyondmeans.arrays import FloatArray
from beyondmeans.backends.cmdstan import get_child_cpu_seconds
from beyondmeans.backends.retries import fit_model
from beyondmeans.backends.toolchain import ensure_executable
from beyondmeans.config.modeling import ModelingConfig, SamplerConfig
from beyondmeans.counts import CellCounts
from beyondmeans.diagnostics.convergence import check_convergence
from beyondmeans.estimands.measures import compute_mean, compute_sd, compute_superiority
from beyondmeans.model.basis import compute_i_splines
from beyondmeans.model.chain_statistics import compute_rhat_and_ess
from beyondmeans.model.specification import plan_models
from harness.benchmark_projects import StudyEntry

MIN_BASELINE_SCORE_COUNT = 6
_BASELINE_DIRECTORY = Path(__file__).resolve().parents[1] / "baseline"
_CHAIN_COUNT = 4


@dataclass(frozen=True)
class SamplingCost:
    """The result of one fit.

    Attributes:
        min_ess: The least bulk or tail ESS of the group means, SDs, mean differences and
            probabilities of superiority.
        cpu_seconds: Of the sampler, with warm-up and retries.
    """

    min_ess: float
    cpu_seconds: float


def compute_ess_per_second(costs: Sequence[SamplingCost]) -> float:
    """Return the total ESS of several fits over their total CPU time."""
    return sum(cost.min_ess for cost in costs) / sum(cost.cpu_seconds for cost in costs)


def measure_beyondmeans(counts: CellCounts, seed: int) -> SamplingCost:
    """Fit the default model."""
    model = plan_models(counts, ModelingConfig(sampler=SamplerConfig(seed=seed)))[0]
    fit = fit_model(counts, model)
    convergence = check_convergence(fit)
    assert convergence.passed, convergence.reason
    probabilities = np.array([fit.posterior.predict(group) for group in range(len(counts.groups))])
    return SamplingCost(_compute_min_ess(probabilities, counts), fit.sampler_run.cpu_seconds)


def measure_baseline(counts: CellCounts, seed: int) -> SamplingCost:
    """Fit the published model, untuned, with the settings of its author's R package."""
    executable = ensure_executable(_BASELINE_DIRECTORY / "published.stan", optimize=False)
    model = cmdstanpy.CmdStanModel(exe_file=executable)
    basis = compute_i_splines(counts.scale.size) - 0.5
    group_count = len(counts.groups)
    spline_count = basis.shape[1]
    data = {
        "G": group_count,
        "J": counts.scale.size,
        "K": spline_count,
        "counts": counts.table,
        "basis": basis,
    }
    initial_values = {
        "beta0": 0,
        "sigma0": 1,
        "sigma1": 1,
        "gamma": np.full(spline_count, 0.5),
        "z": np.zeros((group_count, spline_count)),
    }
    start_seconds = get_child_cpu_seconds()
    with cmdstanpy.disable_logging():
        draws = model.sample(
            data,
            inits=initial_values,
            chains=_CHAIN_COUNT,
            parallel_chains=1,
            iter_warmup=750,
            iter_sampling=750,
            adapt_delta=0.9,
            seed=seed,
            show_progress=False,
        ).stan_variables()
    cpu_seconds = get_child_cpu_seconds() - start_seconds
    coefficients = draws["gamma"][:, None] * np.exp(draws["sigma1"][:, None, None] * draws["z"])
    cdf = expit(coefficients @ basis.T - draws["beta0"][:, None, None])
    probabilities = _split_chains(np.diff(cdf, prepend=0, append=1))
    return SamplingCost(_compute_min_ess(probabilities, counts), cpu_seconds)


def measure_brms(
    counts: CellCounts, seed: int, rscript: str, is_weighted: bool
) -> tuple[SamplingCost, float]:
    """Fit brms's cumulative model, to weighted cells or to one row for each respondent.

    Returns:
        The cost of sampling, and the CPU seconds of the whole fit with its compilation.
    """
    rows = pl.DataFrame(
        {"group": counts.cell_group, "score": counts.cell_score + 1, "count": counts.count}
    )
    if not is_weighted:
        rows = rows[np.repeat(np.arange(len(rows)), counts.count)].drop("count")
    start_seconds = get_child_cpu_seconds()
    output = json.loads(_run_r_script(rscript, "brms.R", rows, counts.scale.size, seed))
    total_seconds = get_child_cpu_seconds() - start_seconds
    min_ess = _compute_min_ess(_split_chains(np.array(output["probabilities"])), counts)
    return SamplingCost(min_ess, output["seconds"]), total_seconds


def measure_brms_trial(entry: StudyEntry, rscript: str) -> float:
    """Return the CPU seconds of sampling a cumulative model with a random intercept by person."""
    rows = pl.read_csv(entry["data"], null_values="NA")
    for column, selected_values in entry.get("where", {}).items():
        rows = rows.filter(pl.col(column).cast(str).is_in(selected_values))
    rows = rows.select(
        arm=entry["group"][0], time=entry["time"], person=entry["person"][0], score=entry["score"]
    )
    return float(_run_r_script(rscript, "brms_mixed.R", rows))


def _run_r_script(rscript: str, script_name: str, rows: pl.DataFrame, *arguments: int) -> str:
    """Run `script_name INPUT.csv ARGUMENT ... OUTPUT`, and return the text of OUTPUT."""
    script_path = str(_BASELINE_DIRECTORY / script_name)
    with TemporaryDirectory() as directory:
        rows.write_csv(Path(directory, "rows.csv"))
        command = [rscript, script_path, "rows.csv", *map(str, arguments), "output"]
        subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
        return Path(directory, "output").read_text()


def _split_chains(probabilities: FloatArray) -> FloatArray:
    """Reshape from (chain × draw, group, score) to (group, chain, draw, score)."""
    return np.moveaxis(probabilities.reshape(_CHAIN_COUNT, -1, *probabilities.shape[1:]), 2, 0)


def _compute_min_ess(probabilities: FloatArray, counts: CellCounts) -> float:
    means = compute_mean(probabilities, counts.scale.scores)
    quantities = [*means, *compute_sd(probabilities, counts.scale.scores)]
    for first, second in combinations(range(len(probabilities)), 2):
        quantities.append(means[first] - means[second])
        quantities.append(compute_superiority(probabilities[first], probabilities[second]))
    return float(np.nanmin(compute_rhat_and_ess(np.array(quantities))[1:]))
