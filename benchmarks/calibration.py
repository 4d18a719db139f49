"""Measures the coverage and width of 95% intervals, on simulated studies whose truth is known.

    python benchmarks/calibration.py [TABLE ...] [--only TEXT] [--replicates 200] [--jobs N]
                                     [--cache-directory DIRECTORY]

Prints the tables of docs/calibration.md, and exits with 1 if the default model misses a target.
"""

import argparse
import os
import sys
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from beyondmeans.power.replication import run_replicates
from beyondmeans.text import to_safe_filename
from calibration_study.interval_evaluation import evaluate_replicate
from calibration_study.scenarios import SCENARIOS_BY_TABLE, Scenario
from harness.command_line import create_parser, parse_sections
from harness.markdown_tables import print_header, print_row

MEASURE_HEADINGS = {
    "mean_difference": "Mean",
    "sd_ratio": "SD ratio",
    "smd": "SMD",
    "superiority": "Superiority",
    "exceedance_difference": "Exceedance",
    "exceedance_ratio": "Exceedance ratio",
    "quantile_difference": "Worst quantile",
    "coefficient": "Coefficient",
}
HEADINGS = (
    "Scenario",
    "Scores",
    *MEASURE_HEADINGS.values(),
    "Width",
    "Evidence",
    "Misfit",
    "Not converged",
)
NOMINAL_COVERAGE = 0.95
MIN_PARTIALLY_POOLED_COVERAGE = 0.9
MAX_EVIDENCE_RATE = 0.05
MAX_MISFIT_RATE = 0.1


@dataclass(frozen=True)
class ScenarioSummary:
    """A scenario's results over its replicates.

    Attributes:
        coverages: By measure. For a measure at several quantiles or cutoffs, the lowest.
        width_ratio: The width of the mean difference's interval over that of the classical one.
        evidence_rate: None unless the scenario has no true difference, as is `misfit_rate`.
    """

    scenario: Scenario
    replicate_count: int
    coverages: dict[str, float]
    width_ratio: float
    evidence_rate: float | None
    misfit_rate: float | None
    nonconverged_count: int

    @property
    def meets_targets(self) -> bool:
        """Whether it meets the targets of docs/calibration.md. The published model has none."""
        if self.scenario.process.config_keys.get("variant") == "published":
            return True
        max_width_ratio = self.scenario.max_width_ratio
        min_coverage = MIN_PARTIALLY_POOLED_COVERAGE
        if max_width_ratio:
            se = np.sqrt(NOMINAL_COVERAGE * (1 - NOMINAL_COVERAGE) / self.replicate_count)
            min_coverage = NOMINAL_COVERAGE - 3 * se
        return (
            min(self.coverages.values()) >= min_coverage
            and self.width_ratio <= (max_width_ratio or np.inf)
            and (self.evidence_rate or 0) <= MAX_EVIDENCE_RATE
            and (self.misfit_rate or 0) <= MAX_MISFIT_RATE
        )

    def format_cells(self) -> list[object]:
        """Return a cell for each of `HEADINGS`."""
        return [
            self.scenario.name,
            self.scenario.process.scale.size,
            *(_format_percentage(self.coverages.get(measure)) for measure in MEASURE_HEADINGS),
            f"{self.width_ratio:.2f}",
            _format_percentage(self.evidence_rate),
            _format_percentage(self.misfit_rate),
            self.nonconverged_count or "",
        ]


def _format_percentage(proportion: float | None) -> str:
    return "" if proportion is None else f"{100 * proportion:.1f}"


def summarize_scenario(scenario: Scenario, evaluations: pl.DataFrame) -> ScenarioSummary:
    """Summarize the rows that `evaluate_replicate` returned for all replicates."""
    pointwise = evaluations.group_by("measure", "at").agg(pl.col("covers").mean())
    coverages = dict(pointwise.group_by("measure").agg(pl.col("covers").min()).rows())
    replicates = evaluations.unique("replicate")
    rates = replicates.select(pl.col("has_evidence", "has_misfit").mean())
    return ScenarioSummary(
        scenario=scenario,
        replicate_count=len(replicates),
        coverages=coverages,
        width_ratio=_compute_width_ratio(evaluations),
        evidence_rate=rates["has_evidence"].item(),
        misfit_rate=rates["has_misfit"].item(),
        nonconverged_count=len(replicates.filter(converged=False)),
    )


def _compute_width_ratio(evaluations: pl.DataFrame) -> float:
    """For a trial, the classical width comes from the SD of the MMRM estimates over replicates."""
    rows = evaluations.filter(measure="mean_difference")
    if rows["mmrm_estimate"].is_not_null().any():
        rows = rows.filter(pl.col("comparison").str.starts_with("difference in change"))
        sd = pl.col("mmrm_estimate").std().over("comparison")
        rows = rows.with_columns(classical_width=2 * 1.96 * sd)
    return rows.select(pl.col("width").sum() / pl.col("classical_width").sum()).item()


def _evaluate_batch(table: str, scenario_index: int, replicate_indices: range) -> pl.DataFrame:
    """Run in a worker, which looks up the scenario because its sampler cannot be pickled."""
    scenario = SCENARIOS_BY_TABLE[table][scenario_index]
    return run_replicates(partial(evaluate_replicate, scenario), scenario.name, replicate_indices)


def _evaluate_scenario(
    executor: Executor, table: str, scenario_index: int, options: argparse.Namespace
) -> pl.DataFrame:
    cache_path = None
    if options.cache_directory:
        stem = to_safe_filename(SCENARIOS_BY_TABLE[table][scenario_index].name)
        cache_path = options.cache_directory / f"{stem}-{options.replicates}.parquet"
        if cache_path.exists():
            return pl.read_parquet(cache_path)
    batch_count = min(options.jobs, options.replicates)
    batches = [range(start, options.replicates, batch_count) for start in range(batch_count)]
    evaluations = pl.concat(executor.map(partial(_evaluate_batch, table, scenario_index), batches))
    if cache_path:
        evaluations.write_parquet(cache_path, mkdir=True)
    return evaluations


def main() -> None:
    """Parse the command line, and print the tables."""
    parser = create_parser(__doc__)
    parser.add_argument("--only", default="", help="the scenarios whose names contain this text")
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=os.process_cpu_count())
    parser.add_argument("--cache-directory", type=Path, help="stores finished scenarios, to resume")
    options = parse_sections(parser, SCENARIOS_BY_TABLE)
    os.environ.update(OPENBLAS_NUM_THREADS="1", POLARS_MAX_THREADS="1")
    failed_names = []
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as executor:
        for table in options.sections:
            print_header(HEADINGS)
            for index, scenario in enumerate(SCENARIOS_BY_TABLE[table]):
                if options.only not in scenario.name:
                    continue
                evaluations = _evaluate_scenario(executor, table, index, options)
                summary = summarize_scenario(scenario, evaluations)
                print_row(summary.format_cells())
                if not summary.meets_targets:
                    failed_names.append(scenario.name)
    if failed_names:
        sys.exit(f"Targets missed in: {' | '.join(failed_names)}")


if __name__ == "__main__":
    main()
