"""The jobs that analyze one study. Each reads its inputs, calls one step, and returns its outputs.

Outputs are returned as file contents, by output name.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from beyondmeans.backends import retries
from beyondmeans.estimands.estimate_schemas import REPLICATE_SCHEMA
from beyondmeans.io.csv_tables import read_csv_table, serialize_csv_table
from beyondmeans.io.storage.netcdf import parse_fit, parse_fit_metadata, serialize_fit
from beyondmeans.io.storage.study_files import TABLE_SCHEMAS, read_study, serialize_tables
from beyondmeans.model.fit import ModelFit
from beyondmeans.pipeline import cache
from beyondmeans.pipeline.job_plan import get_planned_study_directory
from beyondmeans.pipeline.workers import JobOutputs
from beyondmeans.report.study_page import render_study
from beyondmeans.results import StudyResults
from beyondmeans.steps import analysis
from beyondmeans.steps.study_plan import PowerBatch, plan_fits


def _read_planned_study(study_key: str) -> StudyResults:
    return read_study(get_planned_study_directory(study_key)).results


def _read_fits(results: StudyResults, fit_paths: Mapping[str, Path]) -> dict[str, ModelFit]:
    planned_fits = plan_fits(results)
    return {
        name: parse_fit(cache.read_output(path), planned_fits[name].counts)
        for name, path in fit_paths.items()
    }


def _read_table(path: Path) -> pl.DataFrame:
    return read_csv_table(cache.read_output(path), TABLE_SCHEMAS[path.stem])


def _read_diagnostics(diagnostics_paths: Sequence[Path]) -> pl.DataFrame:
    return pl.concat(map(_read_table, diagnostics_paths))


def fit_model(study_key: str, model_name: str, thread_count: int) -> JobOutputs:
    """Sample one model's posterior, with retries."""
    planned_fit = plan_fits(_read_planned_study(study_key))[model_name]
    fit = retries.fit_model(planned_fit.counts, planned_fit.model, thread_count)
    return {"draws": serialize_fit(fit)}


def check_convergence(study_key: str, fit_paths: dict[str, Path]) -> JobOutputs:
    """Compute the convergence diagnostics from stored draws, given by model name."""
    fits = _read_fits(_read_planned_study(study_key), fit_paths)
    return serialize_tables({"diagnostics": analysis.compute_diagnostics(list(fits.values()))})


def compare_models(
    study_key: str, fit_paths: dict[str, Path], diagnostics_paths: list[Path]
) -> JobOutputs:
    """Compare the models by LOO and WAIC."""
    results = _read_planned_study(study_key)
    fits = list(_read_fits(results, fit_paths).values())
    diagnostics = _read_diagnostics(diagnostics_paths)
    max_refits = results.config.sampler.max_refits
    return serialize_tables(analysis.compare_fits(fits, diagnostics, max_refits, log=print))


def compute_estimates(
    study_key: str, fit_paths: dict[str, Path], diagnostics_paths: list[Path]
) -> JobOutputs:
    """Summarize the posterior, with predictive checks and prior sensitivity."""
    results = _read_planned_study(study_key)
    fits = _read_fits(results, fit_paths)
    diagnostics = _read_diagnostics(diagnostics_paths)
    return serialize_tables(analysis.compute_estimates(results, fits, diagnostics))


def simulate_power(
    study_key: str,
    fit_paths: dict[str, Path],
    diagnostics_paths: list[Path],
    batch: tuple[int, int, int],
) -> JobOutputs:
    """Simulate and analyze one batch of new studies: the fields of a PowerBatch."""
    results = _read_planned_study(study_key)
    (primary_fit,) = _read_fits(results, fit_paths).values()
    diagnostics = _read_diagnostics(diagnostics_paths)
    table = analysis.simulate_power_batch(results, primary_fit, diagnostics, PowerBatch(*batch))
    return {"replicates": serialize_csv_table(table)}


def summarize_power(replicate_paths: list[Path], diagnostics_paths: list[Path]) -> JobOutputs:
    """Combine the batches of simulated studies into the power at each sample size."""
    batches = [
        read_csv_table(cache.read_output(path), REPLICATE_SCHEMA) for path in replicate_paths
    ]
    diagnostics = _read_diagnostics(diagnostics_paths)
    return serialize_tables(analysis.combine_power_batches(batches, diagnostics))


def render_report(
    study_key: str, fit_paths: dict[str, Path], table_paths: list[Path]
) -> JobOutputs:
    """Render the study's page and figures. It never reads the person-level file."""
    directory = get_planned_study_directory(study_key)
    results = read_study(directory, include_person_level=False).results
    if results.group_counts is not None:
        results = results.add_fit_metadata(
            parse_fit_metadata(cache.read_output(path), results.group_counts)
            for path in fit_paths.values()
        )
    report = render_study(
        results.add_tables({path.stem: _read_table(path) for path in table_paths})
    )
    figures = {f"{name}.svg": svg.encode() for name, svg in report.figures.items()}
    return {"page": report.html.encode(), "figures": figures}
