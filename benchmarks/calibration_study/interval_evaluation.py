"""Analyzes one simulated study, and compares every credible interval with the true value."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from beyondmeans.arrays import FloatArray
from beyondmeans.config.loader import validate_study
from beyondmeans.config.study import StudyConfig
from beyondmeans.diagnostics.predictive import compute_predictive_checks, simulate_replicated_counts
from beyondmeans.estimands.comparison_plan import list_comparisons
from beyondmeans.estimands.contrasts import Comparison
from beyondmeans.estimands.evaluation import (
    Estimands,
    MeasureValues,
    PredictiveDraws,
    stack_measure_values,
)
from beyondmeans.estimands.summaries import summarize_coefficients
from beyondmeans.model_comparison.elpd import iter_elpd_estimates
from beyondmeans.model_comparison.ranking import VerdictBuilder
from beyondmeans.model_comparison.refits import Refitter
from beyondmeans.power.replication import ShortAnalysis
from beyondmeans.preprocessing.entry import preprocess_frame
from calibration_study.classical_estimators import RobustLeastSquares, estimate_mmrm_means
from calibration_study.data_generation import DataGeneratingProcess
from calibration_study.scenarios import Scenario

_EVALUATION_SCHEMA = pl.Schema(
    {
        "measure": pl.String,
        "at": pl.Float64,
        "covers": pl.Boolean,
        "error": pl.Float64,
        "width": pl.Float64,
        "classical_width": pl.Float64,
        "mmrm_estimate": pl.Float64,
        "comparison": pl.String,
        "has_evidence": pl.Boolean,
        "has_misfit": pl.Boolean,
        "converged": pl.Boolean,
    }
)
_COVERAGE_TOLERANCE = 1e-9  # a true quantile difference can equal a limit of its interval
_MAX_REFITS = 100

# No value, one value, or two values between which the change is evaluated.
type _ModeratorValues = Sequence[float | None]


def build_study_config(process: DataGeneratingProcess) -> StudyConfig:
    """Return the config for a process's rows, with a cutoff that about a quarter exceed."""
    scale = process.scale
    cdf = process.probabilities.mean(axis=0).cumsum()
    time_column = process.config_keys.get("time")
    keys = {
        "group": [column for column in process.group_levels if column != time_column],
        "score": "y",
        "unit": "sum",
        "scale": {"n_items": scale.n_items, "min": scale.min, "max": scale.max},
        "cutoffs": [scale.scores[np.abs(cdf - 0.75).argmin()]],
    }
    return validate_study(keys | process.config_keys, "calibration")


def compute_intervals(values: MeasureValues, probability: float) -> pl.DataFrame:
    """Return each measure's posterior median and equal-tailed interval of this probability."""
    key_columns, draws = stack_measure_values(values)
    tail = (1 - probability) / 2
    lower, estimate, upper = np.quantile(draws, [tail, 0.5, 1 - tail], axis=(1, 2))
    columns = {**key_columns, "estimate": estimate, "lower": lower, "upper": upper}
    return pl.DataFrame(columns, schema_overrides={"at": pl.Float64})


def evaluate_replicate(scenario: Scenario, rng: np.random.Generator) -> pl.DataFrame:
    """Simulate and analyze one study, and return a row for each comparison and measure."""
    process = scenario.process
    rows = process.simulate_rows(rng)
    config = build_study_config(process)
    (preprocessing,) = preprocess_frame(rows, config)
    assert preprocessing.counts, preprocessing.failure
    analysis = ShortAnalysis(preprocessing.counts, config)
    tables = [pl.DataFrame(schema=_EVALUATION_SCHEMA)]
    tables.extend(_evaluate_comparisons(scenario, rows, analysis))
    if config.covariates and not config.moderator:
        tables.append(_evaluate_coefficient(process, analysis))
    evaluation = pl.concat(tables, how="diagonal_relaxed")
    if scenario.is_null:
        evaluation = evaluation.with_columns(
            has_evidence=_has_evidence(analysis), has_misfit=_has_misfit(analysis)
        )
    return evaluation.with_columns(converged=analysis.converged).select(*_EVALUATION_SCHEMA)


def _evaluate_comparisons(
    scenario: Scenario, rows: pl.DataFrame, analysis: ShortAnalysis
) -> Iterator[pl.DataFrame]:
    config = analysis.config
    group_count = len(scenario.process.probabilities)
    true_estimands = _build_true_estimands(scenario.process, rows, analysis)
    design_matrix = _build_design_matrix(rows, group_count, bool(config.moderator))
    least_squares = RobustLeastSquares(rows, design_matrix)
    for comparison in list_comparisons(analysis.counts, config):
        if comparison.role not in scenario.evaluated_roles:
            continue
        group_weights = _compute_group_weights(comparison, group_count)
        for moderator_values in _list_moderator_values(config):
            draws = analysis.evaluate_comparison(comparison, moderator_values)
            true_values = true_estimands.evaluate(comparison.operands, moderator_values)
            classical_width = None
            mmrm_estimate = None
            if config.time:
                mmrm_estimate = group_weights @ estimate_mmrm_means(rows)
            else:
                contrast = _build_contrast(group_weights, moderator_values, design_matrix.shape[1])
                classical_width = least_squares.compute_interval_width(contrast)
            yield _compare_with_truth(draws, true_values, config.interval).with_columns(
                classical_width=classical_width,
                mmrm_estimate=mmrm_estimate,
                comparison=pl.lit(f"{comparison.role}: {comparison.name} {moderator_values}"),
            )


def _build_true_estimands(
    process: DataGeneratingProcess, rows: pl.DataFrame, analysis: ShortAnalysis
) -> Estimands:
    """Return the population's estimands, averaged over the sample's covariate values."""
    observed_x = rows["x"].to_numpy() if "x" in rows else np.zeros(1)

    def compute_distribution(group_index: int, moderator_value: float | None) -> FloatArray:
        x = observed_x if moderator_value is None else np.array([moderator_value])
        return process.compute_distribution(group_index, x)

    return Estimands(PredictiveDraws(compute_distribution), analysis.counts, analysis.config)


def _build_design_matrix(rows: pl.DataFrame, group_count: int, has_moderator: bool) -> FloatArray:
    """Return the group indicators, then any covariate: one column, or one for each group."""
    indicators = np.eye(group_count)[rows["group_index"].to_numpy()]
    if "x" not in rows:
        return indicators
    x = rows["x"].to_numpy()[:, None]
    return np.hstack([indicators, x * indicators if has_moderator else x])


def _list_moderator_values(config: StudyConfig) -> list[_ModeratorValues]:
    values = config.moderator_values
    if not values:
        return [[None]]
    return [*([value] for value in values), [values[-1], values[0]]]


def _compute_group_weights(comparison: Comparison, group_count: int) -> FloatArray:
    weights = np.zeros(group_count)
    for sign, operand in zip(comparison.signs, comparison.operands, strict=True):
        weights[list(operand.group_indices)] += sign * np.array(operand.mixture_weights)
    return weights


def _build_contrast(
    group_weights: FloatArray, moderator_values: _ModeratorValues, coefficient_count: int
) -> FloatArray:
    """Return the least-squares contrast that corresponds to a comparison's mean difference."""
    values = [value for value in moderator_values if value is not None]
    if not values:
        return np.pad(group_weights, (0, coefficient_count - len(group_weights)))
    if len(values) == 1:
        return np.r_[group_weights, group_weights * values[0]]
    return np.r_[np.zeros_like(group_weights), group_weights * (values[0] - values[1])]


def _compare_with_truth(
    draws: MeasureValues, true_values: MeasureValues, probability: float
) -> pl.DataFrame:
    truth = pl.Series(stack_measure_values(true_values)[1])
    lower = pl.col("lower")
    upper = pl.col("upper")
    return compute_intervals(draws, probability).with_columns(
        covers=(lower - _COVERAGE_TOLERANCE <= truth) & (truth <= upper + _COVERAGE_TOLERANCE),
        error=pl.col("estimate") - truth,
        width=upper - lower,
    )


def _evaluate_coefficient(process: DataGeneratingProcess, analysis: ShortAnalysis) -> pl.DataFrame:
    """Return whether the interval of the first model's common slope covers the true slope."""
    coefficients = summarize_coefficients(analysis.posterior, analysis.group_estimands.draws, 0.95)
    row = coefficients.row(0, named=True)
    covers = row["lower"] <= process.slopes <= row["upper"]
    return pl.DataFrame([{"measure": "coefficient", "covers": covers}])


def _has_evidence(analysis: ShortAnalysis) -> bool:
    """Return whether any verdict of the report would show evidence of a difference."""
    uninflated_counts = analysis.counts.without_inflation
    estimates = {}
    for model in analysis.models:
        if model is analysis.models[0] and uninflated_counts is analysis.counts:
            posterior = analysis.posterior
        else:
            posterior = analysis.fit_model(model, uninflated_counts)
        estimates[model.name] = next(iter_elpd_estimates(Refitter(posterior, _MAX_REFITS)))
    verdicts = VerdictBuilder(estimates, analysis.models, analysis.counts)
    rows = [verdicts.build_overall_row(), *verdicts.iter_column_rows()]
    return any(row["evidence"] in ("some", "clear") for row in rows)


def _has_misfit(analysis: ShortAnalysis) -> bool:
    """Return whether any posterior predictive check flags a misfit."""
    replicated_counts = simulate_replicated_counts(analysis.posterior)
    checks = compute_predictive_checks(replicated_counts, analysis.counts, analysis.config)
    return any(table["misfit"].any() for table in checks.values())
