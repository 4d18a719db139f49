"""Measures the coverage and type I error rates of the meta-analysis, on simulated studies.

    python benchmarks/meta_coverage.py [variances] [pools] [distributions] [costs] [--replicates N]

The sections `distributions` and `costs` need Stan.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from scipy import stats

from beyondmeans.api import _run_steps
from beyondmeans.arrays import FloatArray, IntArray
from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts, GroupMixture, ScoreScale
from beyondmeans.estimands.evaluation import Estimands, PredictiveDraws
from beyondmeans.estimands.measures import compute_sd, compute_superiority
from beyondmeans.meta_analysis.pooled_distributions import build_pooled_studies
from beyondmeans.meta_analysis.pooling import EffectPool
from beyondmeans.meta_analysis.study_effects import compute_study_effects
from beyondmeans.power.replication import ShortAnalysis
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.results import StudyResults
from calibration_study.interval_evaluation import compute_intervals
from harness.command_line import create_parser, parse_sections

STUDY_COUNTS = (3, 5, 10, 40)
MEASURES = ("MD", "SMD", "logitPS", "lnSDR")
SCORES = np.arange(16.0)
CONFIG = StudyConfig.model_validate(
    {
        "group": "arm",
        "score": "score",
        "scale": {"min": 0, "max": 15},
        "reference": "2",
        "outcome": "simulated",
        "cutoffs": [4],
    }
)
MEAN_SHIFT = 0.5  # of the first arm's trait, in SDs
STUDY_INTERCEPT_SD = 0.2  # of the trait mean that both arms share, unless tau is 0
ALPHA = 0.05
COVERAGE_TOLERANCE = 1e-6
# Each arm's trait mean and SD.
ARM_TRAITS = {
    "no floor": ((1.7, 0.7), (1.7, 0.7)),
    "30% at the floor": ((0, 1), (0, 1)),
    "60% at the floor": ((-1, 1), (-1, 1)),
    "30% at the floor, shift of 0.8 SD": ((0.8, 1), (0, 1)),
    "30% at the floor, spread 1.4 times as wide": ((0, 1.4), (0, 1)),
}


def _compute_score_probabilities(mean: FloatArray | float, sd: float = 1) -> FloatArray:
    """Return the distribution of the sum of five graded-response items, each from 0 to 3.

    A standard normal trait puts 30% of respondents at zero.
    """
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    traits = np.asarray(mean)[..., None, None] + sd * nodes[:, None]
    item_cdf = stats.logistic.cdf(np.array([1, 2.5, 4]) - 1.5 * traits)
    item_probabilities = np.diff(item_cdf, prepend=0, append=1)
    sum_probabilities = np.fft.irfft(np.fft.rfft(item_probabilities, len(SCORES)) ** 5)
    return weights @ np.maximum(sum_probabilities, 0) / weights.sum()


def _compute_true_effects(first: FloatArray, second: FloatArray) -> dict[str, FloatArray]:
    """Return each measure from two arms' probabilities, each of shape (study, score)."""
    difference = (first - second) @ SCORES
    sds = np.array([compute_sd(first, SCORES), compute_sd(second, SCORES)])
    superiority = compute_superiority(first, second)
    return {
        "MD": difference,
        "SMD": difference / np.sqrt((sds**2).mean(axis=0)),
        "logitPS": np.log(superiority / (1 - superiority)),
        "lnSDR": np.log(sds[0] / sds[1]),
    }


def _simulate_studies(
    rng: np.random.Generator, study_count: int, tau: float
) -> tuple[IntArray, FloatArray]:
    """Return counts and true probabilities, each of shape (study, arm, score).

    Arms have 15 to 300 respondents, and the SD of the shift between them is `tau`.
    """
    intercepts = rng.normal(0, STUDY_INTERCEPT_SD if tau > 0 else 0, study_count)
    shifts = rng.normal(MEAN_SHIFT, tau, study_count)
    probabilities = _compute_score_probabilities(np.column_stack([intercepts + shifts, intercepts]))
    arm_sizes = np.exp(rng.uniform(np.log(15), np.log(300), (study_count, 1))).astype(np.int64)
    return rng.multinomial(arm_sizes, probabilities), probabilities


def _to_preprocessing_result(table: IntArray) -> PreprocessingResult:
    return PreprocessingResult(CellCounts.from_table(table, ScoreScale.from_config(CONFIG)))


def _to_study_results(tables: IntArray) -> list[StudyResults]:
    return [
        StudyResults(str(index), CONFIG, _to_preprocessing_result(table))
        for index, table in enumerate(tables)
    ]


def _compute_effects_by_measure(tables: IntArray) -> dict[str, list[dict[str, Any]]]:
    """Return the effect rows that have an estimate, with each table's index as `sample`."""
    effects = defaultdict(list)
    for index, table in enumerate(tables):
        for row in compute_study_effects(_to_preprocessing_result(table), CONFIG, MEASURES).rows:
            if row["yi"] is not None:
                effects[row["measure"]].append(row | {"sample": index})
    return effects


def simulate_variance_ratios(
    scenario_name: str, arm_size: int, replicate_count: int
) -> dict[str, float]:
    """Return by measure the mean of `vi` over the variance of `yi`, for one of `ARM_TRAITS`."""
    probabilities = [_compute_score_probabilities(*trait) for trait in ARM_TRAITS[scenario_name]]
    tables = np.random.default_rng(1).multinomial(arm_size, probabilities, (replicate_count, 2))
    return {
        measure: float(np.mean([row["vi"] for row in rows]) / np.var([row["yi"] for row in rows]))
        for measure, rows in _compute_effects_by_measure(tables).items()
    }


def simulate_pool_rates(
    tau: float, replicate_count: int, study_counts: Sequence[int] = STUDY_COUNTS
) -> dict[tuple[int, str, str], float]:
    """Return coverage and rejection rates, by number of studies, statistic and measure.

    For speed, every meta-analysis samples its studies from one finite population.
    """
    rng = np.random.default_rng(1)
    tables, probabilities = _simulate_studies(rng, 10 * replicate_count, tau)
    true_effects = _compute_true_effects(probabilities[:, 0], probabilities[:, 1])
    effects = _compute_effects_by_measure(tables)
    outcomes = defaultdict(list)
    for study_count, measure, _ in product(study_counts, MEASURES, range(replicate_count)):
        pool = _sample_pool(rng, effects[measure], study_count)
        for statistic, outcome in _evaluate_pool(pool, true_effects[measure]).items():
            outcomes[study_count, statistic, measure].append(outcome)
    return {key: float(np.mean(values)) for key, values in outcomes.items()}


def _sample_pool(
    rng: np.random.Generator, effects: Sequence[dict[str, Any]], study_count: int
) -> EffectPool:
    """Sample studies, and give them a numeric and a categorical moderator that have no effect."""
    levels = "abc"[: study_count - 1]
    rows = []
    for position, index in enumerate(rng.choice(len(effects), study_count, replace=False)):
        moderators = {"number": str(rng.normal()), "level": levels[position % len(levels)]}
        rows.append(effects[index] | {"moderators": moderators})
    return EffectPool(rows)


def _evaluate_pool(pool: EffectPool, true_effects: FloatArray) -> dict[str, float]:
    """Return whether each interval covers, and whether each test rejects."""
    summary = pool.summarize()
    is_predicted = (summary["pi_lower"] <= true_effects) & (true_effects <= summary["pi_upper"])
    outcomes = {
        "mean": summary["lower"] <= true_effects.mean() <= summary["upper"],
        "tau": summary["tau2_lower"] <= true_effects.var().round(12) <= summary["tau2_upper"],
        "prediction interval": np.mean(is_predicted),
    }
    for moderator in ("number", "level"):
        outcomes[f"moderator: {moderator}"] = pool.fit_moderator(moderator).terms["f_p"] < ALPHA
    if "egger_p" in summary:
        outcomes["Egger"] = summary["egger_p"] < ALPHA
    return outcomes


def simulate_distribution_coverage(
    study_count: int, tau: float, replicate_count: int
) -> dict[str, float]:
    """Return the coverage of each pooled estimate, whose truth is the average over studies."""
    rng = np.random.default_rng(study_count)
    _, probabilities = _simulate_studies(rng, 20_000, tau)
    true_distributions = PredictiveDraws.from_probabilities(probabilities.mean(axis=0))
    arms = (GroupMixture("1", (0,)), GroupMixture("2", (1,)))
    operands_by_suffix = {"": arms, " of arm 1": arms[:1], " of arm 2": arms[1:]}
    outcomes = defaultdict(list)
    for _ in range(replicate_count):
        tables, _ = _simulate_studies(rng, study_count, tau)
        (pooled,) = build_pooled_studies(_to_study_results(tables))
        estimands = ShortAnalysis(pooled.cell_counts, pooled.config).group_estimands
        true_estimands = Estimands(true_distributions, pooled.cell_counts, pooled.config)
        for suffix, operands in operands_by_suffix.items():
            intervals = compute_intervals(estimands.evaluate(operands), pooled.config.interval)
            limits = intervals.select("lower", "upper").rows()
            true_values = true_estimands.evaluate(operands).items()
            for (key, truth), (lower, upper) in zip(true_values, limits, strict=True):
                name = " at ".join(str(field) for field in key if field is not None)
                covers = lower - COVERAGE_TOLERANCE <= truth <= upper + COVERAGE_TOLERANCE
                outcomes[name + suffix].append(covers)
    return {name: float(np.mean(values)) for name, values in outcomes.items()}


def _format_percentages(rates: dict[str, float]) -> str:
    return ", ".join(f"{name} {rate:.1%}" for name, rate in rates.items())


def _report_variances(replicate_count: int = 5000) -> Iterator[str]:
    for name, arm_size in product(ARM_TRAITS, (30, 100)):
        ratios = _format_percentages(simulate_variance_ratios(name, arm_size, replicate_count))
        yield f"{name}, {arm_size} an arm, vi over the variance: {ratios}"


def _report_pools(replicate_count: int = 2000) -> Iterator[str]:
    for tau in (0, 0.15, 0.3, 0.6):
        rates_by_line: dict[tuple[str, int], dict[str, float]] = defaultdict(dict)
        pool_rates = simulate_pool_rates(tau, replicate_count)
        for (study_count, statistic, measure), rate in pool_rates.items():
            rates_by_line[statistic, study_count][measure] = rate
        for (statistic, study_count), rates in sorted(rates_by_line.items()):
            yield f"tau {tau}, {statistic}, {study_count} studies: {_format_percentages(rates)}"


def _report_distributions(replicate_count: int = 200) -> Iterator[str]:
    for tau, study_count in product((0, 0.3), STUDY_COUNTS):
        coverages = simulate_distribution_coverage(study_count, tau, replicate_count)
        yield f"tau {tau}, {study_count} studies: {_format_percentages(coverages)}"


def _measure_cpu_seconds(study: StudyResults) -> float:
    """Return the CPU time from the first fit to the report, including that of Stan."""
    start_seconds = sum(os.times()[:4])
    _ = _run_steps(study, {}).report  # `analyze` cannot take a pooled study
    return sum(os.times()[:4]) - start_seconds


def _report_costs(replicate_count: int = 5) -> Iterator[str]:
    tables, _ = _simulate_studies(np.random.default_rng(1), 61, 0.3)
    sites = _to_study_results(tables)
    _measure_cpu_seconds(sites[0])  # includes the imports
    site_seconds = np.mean([_measure_cpu_seconds(site) for site in sites[1 : replicate_count + 1]])
    yield f"CPU seconds of one site: {site_seconds:.2f}"
    (pooled,) = build_pooled_studies(sites)
    yield f"CPU seconds of the pool of {len(sites)} sites: {_measure_cpu_seconds(pooled):.2f}"


def main() -> None:
    """Parse the command line, and print the selected sections."""
    sections = {
        "variances": _report_variances,
        "pools": _report_pools,
        "distributions": _report_distributions,
        "costs": _report_costs,
    }
    parser = create_parser(__doc__)
    parser.add_argument("--replicates", type=int, help="replaces each section's default number")
    options = parse_sections(parser, sections)
    for name in options.sections:
        lines = sections[name](options.replicates) if options.replicates else sections[name]()
        for line in lines:
            print(line, flush=True)


if __name__ == "__main__":
    main()
