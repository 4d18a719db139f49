"""Prior sensitivity of the reported differences, by power-scaling (Kallioinen et al., 2024).

Raising the prior to a power only changes the draws' importance weights, so nothing is refitted.
"""

from functools import cache

import numpy as np
import polars as pl
from arviz_stats.base import array_stats

from beyondmeans.arrays import FloatArray, IntArray
from beyondmeans.estimands.comparison_plan import list_reported_comparisons
from beyondmeans.estimands.draw_sources import DrawSources
from beyondmeans.estimands.estimate_schemas import RowBatch, build_table
from beyondmeans.estimands.evaluation import (
    MeasureValues,
    PredictiveDraws,
    stack_measure_values,
    winsorize_heavy_tails,
)
from beyondmeans.model.chain_statistics import TAIL_PROBABILITIES

# The sensitivity is a finite-difference derivative between these powers of the prior.
DERIVATIVE_POWERS = (0.99, 1.01)
# The table also shows the posterior median under these powers.
WEAKER_PRIOR_POWER = 0.8
STRONGER_PRIOR_POWER = 1.25
SENSITIVITY_THRESHOLD = 0.05


def compute_prior_sensitivity(sources: DrawSources) -> pl.DataFrame:
    """Return the `sensitivity` table, with a row for each measure of each reported comparison.

    `sensitivity` is the derivative of the cumulative Jensen-Shannon distance between posteriors by
    the log of the prior's power. `moved` is the larger change in the posterior median under the
    weaker and the stronger prior, in posterior SDs.
    """
    get_importance_weights = cache(_compute_importance_weights)  # comparisons share fits
    batches = []
    for comparison in list_reported_comparisons(sources.counts, sources.config):
        estimands, operands = sources.get_source(comparison)
        weights_by_power = get_importance_weights(estimands.draws)
        batch = _summarize_sensitivity(estimands.evaluate(operands), weights_by_power)
        batches.append(comparison.identifying_columns | batch)
    return build_table("sensitivity", batches)


def _compute_importance_weights(draws: PredictiveDraws) -> dict[float, FloatArray]:
    """Return Pareto-smoothed importance weights, shape (chain, draw), by power of the prior."""
    weights_by_power = {}
    for power in (*DERIVATIVE_POWERS, WEAKER_PRIOR_POWER, STRONGER_PRIOR_POWER):
        log_weights = array_stats.power_scale_lw(
            draws.log_prior, alpha=power, axis=(0, 1), prob=TAIL_PROBABILITIES[0]
        )[0]
        weights_by_power[power] = np.exp(log_weights)
    return weights_by_power


def _summarize_sensitivity(
    values: MeasureValues, weights_by_power: dict[float, FloatArray]
) -> RowBatch:
    columns, draws = stack_measure_values(values)
    draws, _ = winsorize_heavy_tails(draws, columns["measure"])
    flat_draws = draws.reshape(len(draws), -1)
    medians = np.median(flat_draws, axis=1)
    order = np.argsort(flat_draws)
    weaker = _compute_weighted_medians(flat_draws, order, weights_by_power[WEAKER_PRIOR_POWER])
    stronger = _compute_weighted_medians(flat_draws, order, weights_by_power[STRONGER_PRIOR_POWER])
    largest_change = np.maximum(abs(weaker - medians), abs(stronger - medians))
    lower_weights, upper_weights = (weights_by_power[power] for power in DERIVATIVE_POWERS)
    # Both results are undefined for a measure that is constant.
    with np.errstate(invalid="ignore", divide="ignore"):
        standardized_change = largest_change / flat_draws.std(axis=1, ddof=1)
        sensitivity = np.array(
            [
                array_stats.power_scale_sense(row, lower_weights, upper_weights, *DERIVATIVE_POWERS)
                for row in draws
            ]
        )
    # If most draws are tied, as quantiles at the floor are, the distance rests on a few outliers.
    is_mostly_tied = (flat_draws == medians[:, None]).mean(axis=1) > 0.5
    sensitivity[is_mostly_tied] = np.nan
    return {
        **columns,
        "estimate": medians,
        "weaker": weaker,
        "stronger": stronger,
        "moved": standardized_change,
        "sensitivity": sensitivity,
        "sensitive": sensitivity > SENSITIVITY_THRESHOLD,
    }


def _compute_weighted_medians(
    draws: FloatArray, order: IntArray, weights: FloatArray
) -> FloatArray:
    """Return the weighted median of each row of `draws`, given its argsort `order`."""
    weights = weights.ravel()
    median_ranks = np.count_nonzero(np.cumsum(weights[order], axis=1) < weights.sum() / 2, axis=1)
    rows = np.arange(len(draws))
    return draws[rows, order[rows, median_ranks]]
