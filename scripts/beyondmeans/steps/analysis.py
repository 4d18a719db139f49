"""The steps between a study's fits and its report.

A step returns empty tables if a fit that it depends on did not converge.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import polars as pl

from beyondmeans.backends.retries import fit_model
from beyondmeans.diagnostics.convergence import check_convergence
from beyondmeans.diagnostics.predictive import compute_predictive_checks, simulate_replicated_counts
from beyondmeans.diagnostics.sensitivity import compute_prior_sensitivity
from beyondmeans.estimands.contrast_fits import plan_contrast_fits
from beyondmeans.estimands.draw_sources import DrawSources
from beyondmeans.estimands.estimate_schemas import ESTIMATE_SCHEMAS, POWER_SCHEMA, REPLICATE_SCHEMA
from beyondmeans.estimands.summaries import summarize_coefficients, summarize_estimands
from beyondmeans.io.csv_tables import TableSchema
from beyondmeans.model.fit import ModelFit
from beyondmeans.model.fit_metadata import build_diagnostics_table
from beyondmeans.model_comparison.comparison_schemas import COMPARISON_SCHEMAS
from beyondmeans.model_comparison.ranking import compare_models
from beyondmeans.model_comparison.refits import Refitter
from beyondmeans.power.power_summary import summarize_power
from beyondmeans.power.replication import run_replicates
from beyondmeans.power.simulation import PowerSimulator
from beyondmeans.results import StudyResults, Tables
from beyondmeans.steps.study_plan import PowerBatch


def _create_empty_tables(schemas: Mapping[str, TableSchema]) -> Tables:
    return {name: pl.DataFrame(schema=schema) for name, schema in schemas.items()}


def compute_diagnostics(fits: Sequence[ModelFit]) -> pl.DataFrame:
    """Return the `diagnostics` table: a row of convergence checks on each fit's draws."""
    return build_diagnostics_table(map(check_convergence, fits))


def compare_fits(
    fits: Sequence[ModelFit],
    diagnostics: pl.DataFrame,
    max_refits: int,
    thread_count: int = 1,
    log: Callable[[str], object] = lambda message: None,
) -> Tables:
    """Compare a study's models by LOO and WAIC, refitting where importance sampling fails.

    Args:
        fits: One for each model, the primary model first.
        diagnostics: Their rows of the `diagnostics` table.
        max_refits: The most refits to spend on one model.
        log: Receives a message for each refit.
    """
    if not diagnostics["passed"].all():
        return _create_empty_tables(COMPARISON_SCHEMAS)
    refitters = []
    for fit in fits:
        posterior = fit.posterior
        convergence_failure = None
        # Under a paired design the primary fit has inflated counts, which would overfit.
        if posterior.counts.without_inflation is not posterior.counts:
            refit = fit_model(posterior.counts.without_inflation, posterior.model, thread_count)
            posterior = refit.posterior
            convergence_failure = check_convergence(refit).reason
        refitters.append(Refitter(posterior, max_refits, thread_count, log, convergence_failure))
    return compare_models(refitters)


def compute_estimates(
    results: StudyResults, fits: Mapping[str, ModelFit], diagnostics: pl.DataFrame
) -> Tables:
    """Return the tables of estimates, posterior predictive checks and prior sensitivity.

    Args:
        results: The study, with its cell counts.
        fits: By model name: the primary fit first, and at least every contrast's fit.
        diagnostics: The study's whole `diagnostics` table, which is returned with the others.
    """
    if not diagnostics["passed"].all():
        return {"diagnostics": diagnostics, **_create_empty_tables(ESTIMATE_SCHEMAS)}
    counts = results.cell_counts
    config = results.config
    posterior = next(iter(fits.values())).posterior.reorder_groups(counts)
    contrast_posteriors = [
        (plan, fits[plan.model.name].posterior) for plan in plan_contrast_fits(counts, config)
    ]
    sources = DrawSources.from_posteriors(posterior, contrast_posteriors, config)
    return {
        "diagnostics": diagnostics,
        **summarize_estimands(sources),
        **compute_predictive_checks(simulate_replicated_counts(posterior), counts, config),
        "sensitivity": compute_prior_sensitivity(sources),
        "coefficients": summarize_coefficients(posterior, sources.model.draws, config.interval),
    }


def simulate_power_batch(
    results: StudyResults, primary_fit: ModelFit, diagnostics: pl.DataFrame, batch: PowerBatch
) -> pl.DataFrame:
    """Simulate and analyze new studies from the posterior of `primary_fit`.

    Returns:
        A row for each replicate, comparison and measure, with the columns of `REPLICATE_SCHEMA`.
    """
    if not diagnostics["passed"].all():
        return pl.DataFrame(schema=REPLICATE_SCHEMA)
    posterior = primary_fit.posterior.reorder_groups(results.cell_counts)
    simulator = PowerSimulator(posterior, results.config)
    return run_replicates(
        partial(simulator.simulate_replicate, size=batch.group_size),
        f"power {batch.group_size} {results.config.sampler.seed}",
        range(batch.start, batch.stop),
    )


def combine_power_batches(batches: Sequence[pl.DataFrame], diagnostics: pl.DataFrame) -> Tables:
    """Return the `power` table from the results of `simulate_power_batch`."""
    if not diagnostics["passed"].all():
        return _create_empty_tables({"power": POWER_SCHEMA})
    return {"power": summarize_power(pl.concat(batches))}
