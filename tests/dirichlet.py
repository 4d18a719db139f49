"""Simulated studies with a Dirichlet posterior, to test summaries and reports without Stan."""

import numpy as np
import polars as pl

from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts, ScoreScale
from beyondmeans.diagnostics.predictive import REPLICATE_COUNT, compute_predictive_checks
from beyondmeans.diagnostics.sensitivity import compute_prior_sensitivity
from beyondmeans.estimands.draw_sources import DrawSources
from beyondmeans.estimands.evaluation import PredictiveDraws
from beyondmeans.estimands.summaries import summarize_estimands
from beyondmeans.model.fit_metadata import FitMetadata
from beyondmeans.model.specification import plan_models
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.results import StudyResults

CHAIN_COUNT = 4
HYPERPARAMETERS = ("intercept", "weight_scale", "spread_scale", "shape_scale", "heaping_scale")


def make_config(**keys):
    defaults = {"group": "group", "score": "score", "scale": {"min": 1, "max": 5}}
    return StudyConfig(**defaults | keys)


def simulate_counts(labels, scale=None, size=60, seed=0):
    """Simulate beta-binomial scores. Each group has 7 more respondents than the one before."""
    scale = scale or ScoreScale(3, 1, 5)
    rng = np.random.default_rng(seed)
    table = []
    for index in range(len(labels)):
        success_probabilities = rng.beta(2 + 2 * rng.random(), 5, size + 7 * index)
        scores = rng.binomial(scale.size - 1, success_probabilities)
        table.append(np.bincount(scores, minlength=scale.size))
    return CellCounts.from_table(table, scale, tuple(labels))


def sample_dirichlet_posterior(counts, draws=100, seed=0):
    """Return score probabilities of shape (group, chain, draw, score)."""
    rng = np.random.default_rng(seed)
    return np.array(
        [rng.dirichlet(row + 2 / len(row), (CHAIN_COUNT, draws)) for row in counts.table]
    )


def make_draw_sources(probabilities, counts, config, log_prior=None):
    return DrawSources(PredictiveDraws.from_probabilities(probabilities, log_prior), counts, config)


def simulate_replicates(probabilities, counts, seed=0):
    """Return posterior predictive counts of shape (group, replicate, score)."""
    draws = probabilities.reshape(len(probabilities), -1, counts.scale.size)[:, :REPLICATE_COUNT]
    return np.random.default_rng(seed).multinomial(counts.group_sizes[:, None], draws)


def make_fit_metadata(counts, config, traces, reason=None):
    """Return the metadata of the models in `make_diagnostics_table`, by model name."""
    versions = dict.fromkeys(("beyondmeans", "CmdStan", "cmdstanpy", "arviz-stats"), "0.1.0")
    names = make_diagnostics_table(reason)["model"]
    return {
        name: FitMetadata(model, versions, traces)
        for name, model in zip(names, plan_models(counts, config), strict=False)
    }


def make_diagnostics_table(reason=None):
    """Return diagnostics for two models. With a `reason`, the full model has not converged."""
    statistics = {
        "rhat": 1.002,
        "ess_bulk": 2100.0,
        "ess_tail": 1900.0,
        "divergences": 0,
        "treedepth_hits": 0,
        "ebfmi": 0.9,
        "attempts": 1,
        "cpu_seconds": 1.0,
        "chains": CHAIN_COUNT,
        "warmup": 150,
        "draws": 1000,
        "adapt_delta": 0.8,
    }
    return pl.DataFrame(
        [
            {"model": "full", "passed": reason is None, **statistics, "reason": reason},
            {"model": "null-model", "passed": True, **statistics, "reason": None},
        ]
    )


def make_comparison_table():
    return pl.DataFrame(
        {
            "left_out": left_out,
            "criterion": criterion,
            "model": model,
            "elpd": -300 + elpd_difference,
            "se": 9.0,
            "p_eff": 4.0,
            "constant": 500.0,
            "reliable": True,
            "mcse": 0.1,
            "refits": 0,
            "elpd_diff": elpd_difference,
            "se_diff": -elpd_difference,
            "weight": weight,
            "ranked": left_out != "group",
            "note": "No ranking." if left_out == "group" else None,
        }
        for left_out in ("respondent", "group")
        for criterion in ("loo", "waic")
        for model, elpd_difference, weight in (("full", 0.0, 0.7), ("null-model", -2.0, 0.3))
    )


def make_study_results(counts, draws=100, **keys):
    """Return results as the pipeline would, with a fixed model comparison and diagnostics."""
    config = make_config(**keys)
    rng = np.random.default_rng(1)
    probabilities = sample_dirichlet_posterior(counts, draws)
    traces = {name: rng.gamma(4, 0.1, (CHAIN_COUNT, draws)) for name in HYPERPARAMETERS}
    verdict = {
        "evidence": "none",
        "best": "full",
        "simplest": "null-model",
        "gain": 2.0,
        "se": 2.0,
        "label": "No predictive gain shown",
        "text": "Groups did not help prediction.",
    }
    sources = make_draw_sources(probabilities, counts, config, -traces["intercept"])
    tables = {
        **summarize_estimands(sources),
        **compute_predictive_checks(simulate_replicates(probabilities, counts), counts, config),
        "sensitivity": compute_prior_sensitivity(sources),
        "diagnostics": make_diagnostics_table(),
        "comparison": make_comparison_table(),
        "verdict": pl.DataFrame([verdict]),
    }
    preprocessing = PreprocessingResult(
        counts, row_count=int(counts.group_sizes.sum()) + 3, exclusions={"no group given": 3}
    )
    return StudyResults(
        "simulated",
        config,
        preprocessing,
        tables=tables,
        fit_metadata=make_fit_metadata(counts, config, traces),
    )
