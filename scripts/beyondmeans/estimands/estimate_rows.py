"""Summarizes the draws of one mixture or one comparison as rows of the tables of estimates."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from beyondmeans.arrays import FloatArray, compute_sorted_quantiles
from beyondmeans.counts import GroupMixture
from beyondmeans.estimands.contrasts import Comparison
from beyondmeans.estimands.draw_sources import DrawSources
from beyondmeans.estimands.estimate_schemas import RowBatch
from beyondmeans.estimands.evaluation import (
    Estimands,
    MeasureValues,
    stack_measure_values,
    winsorize_heavy_tails,
)
from beyondmeans.estimands.measures import SCORE_UNIT_MEASURES, get_null_value
from beyondmeans.estimands.moderator_rounding import ModeratorDistribution
from beyondmeans.model.chain_statistics import compute_rhat_and_ess

SHIFT_FUNCTION_LEVELS = np.arange(1, 20) / 20
POSTERIOR_CURVE_POINTS = 100
QUANTILE_DOTPLOT_DOTS = 20
MODERATION_CURVE_POINTS = 25


class EstimateRowBuilder:
    """Builds the batches of rows that `build_table` concatenates into a study's tables."""

    def __init__(self, sources: DrawSources) -> None:
        self._sources = sources
        self._observed = sources.observed
        self._config = sources.config
        interval = sources.config.interval
        self._summary_levels = (0.5, (1 - interval) / 2, (1 + interval) / 2)
        # A trial's contrasts share their operands.
        self._get_operand_summary = cache(self._summarize_mixture)

    def summarize_group(self, kind: str, mixture: GroupMixture) -> RowBatch:
        """Return a mixture's rows of the `groups` table, one for each measure."""
        summary = self._summarize_mixture(self._sources.model, mixture, mixture)
        return summary | {"kind": kind, "group": mixture.label}

    def iter_operand_summaries(self, comparison: Comparison) -> Iterator[RowBatch]:
        """Yield each operand's rows of the `contrast_sides` table, from the comparison's fit."""
        estimands, fit_operands = self._sources.get_source(comparison)
        for fit_operand, operand in zip(fit_operands, comparison.operands, strict=True):
            # Labels are removed so that they are not part of the cache key.
            summary = self._get_operand_summary(
                estimands, replace(fit_operand, label=""), replace(operand, label="")
            )
            yield summary | {"contrast": comparison.name, "side": fit_operand.label}

    def summarize_difference(
        self, comparison: Comparison, moderator_values: Sequence[float | None] = (None,)
    ) -> RowBatch:
        """Return a comparison's rows of the `differences` table, one for each measure.

        Args:
            moderator_values: As for `Estimands.evaluate`. Two give rows of kind `moderation`.
        """
        estimands, operands = self._sources.get_source(comparison)
        values = estimands.evaluate(operands, moderator_values)
        observed_values = None
        if moderator_values[0] is None:
            observed_values = self._observed.evaluate(comparison.operands)
        kind = "moderation" if len(moderator_values) == 2 else comparison.kind
        return {
            **comparison.identifying_columns,
            **self._summarize_measures(values, observed_values),
            **_compute_rope_probabilities(values, self._config.smallest_effect),
            "kind": kind,
            "p_direction": _compute_probability_of_direction(values, kind),
            "unshrunk": comparison in self._sources.contrast_sources,
        }

    def summarize_by_score(
        self, kind: str, mixture: GroupMixture, transform: Callable[[FloatArray], FloatArray]
    ) -> RowBatch:
        """Return a row for each score, of the result of `Estimands.evaluate_by_score`."""
        return {
            **self._compute_intervals(self._sources.model.evaluate_by_score(mixture, transform)),
            "kind": kind,
            "group": mixture.label,
            "score": self._sources.counts.scale.scores,
            "sample": self._observed.evaluate_by_score(mixture, transform),
        }

    def iter_posterior_curves(self, comparison: Comparison) -> Iterator[RowBatch]:
        """Yield each measure's rows of `contrast_curves`: evenly spaced posterior quantiles.

        They trace the complementary CDF, and every fifth is a dot of the quantile dotplot.
        """
        point_indices = np.arange(POSTERIOR_CURVE_POINTS)
        dot_spacing = POSTERIOR_CURVE_POINTS // QUANTILE_DOTPLOT_DOTS
        estimands, operands = self._sources.get_source(comparison)
        for (measure, at), draws in estimands.evaluate(operands).items():
            sorted_draws = np.sort(draws, axis=None)
            quantiles = np.quantile(sorted_draws, (point_indices + 0.5) / POSTERIOR_CURVE_POINTS)
            ranks = np.searchsorted(sorted_draws, quantiles, side="right")
            yield {
                **comparison.identifying_columns,
                "measure": measure,
                "at": at,
                "value": quantiles,
                "p_above": 1 - ranks / sorted_draws.size,
                "dot": point_indices % dot_spacing == dot_spacing // 2,
            }

    def summarize_shift_function(self, comparison: Comparison) -> RowBatch:
        """Return a comparison's rows of the `shift` table: its difference at each quantile."""
        estimands, operands = self._sources.get_source(comparison)
        levels = SHIFT_FUNCTION_LEVELS
        return {
            **comparison.identifying_columns,
            **self._compute_intervals(estimands.evaluate_shift_function(operands, levels)),
            "quantile": levels,
            "sample": self._observed.evaluate_shift_function(comparison.operands, levels),
        }

    def summarize_moderation_curve(self, comparison: Comparison) -> RowBatch:
        """Return the rows of `moderation_curve`: the mean difference over the moderator's range."""
        estimands, operands = self._sources.get_source(comparison)
        moderator = ModeratorDistribution(self._sources.counts, self._config)
        values = np.linspace(*moderator.reportable_range, MODERATION_CURVE_POINTS)
        draws = [estimands.evaluate(operands, [value])["mean_difference", None] for value in values]
        return {
            **comparison.identifying_columns,
            **self._compute_intervals(np.array(draws)),
            "value": values,
        }

    def _summarize_mixture(
        self, estimands: Estimands, fit_mixture: GroupMixture, study_mixture: GroupMixture
    ) -> RowBatch:
        """Summarize one mixture, given both as groups of the fit and as groups of the study."""
        summary = self._summarize_measures(
            estimands.evaluate([fit_mixture]), self._observed.evaluate([study_mixture])
        )
        return summary | {"n": self._observed.count_observations(study_mixture)}

    def _summarize_measures(
        self, values: MeasureValues, observed_values: MeasureValues | None
    ) -> RowBatch:
        """Return each measure's posterior median, interval, SD, R-hat, ESS and observed value.

        The SD is winsorized, and NaN if the draws are heavy-tailed. The ESS is the smaller of the
        bulk and the tail ESS.
        """
        columns, draws = stack_measure_values(values)
        rhat, bulk_ess, tail_ess = compute_rhat_and_ess(draws)
        winsorized, is_heavy_tailed = winsorize_heavy_tails(draws, columns["measure"])
        return {
            **columns,
            **self._compute_intervals(draws),
            "sd": np.where(is_heavy_tailed, np.nan, winsorized.std(axis=(1, 2), ddof=1)),
            "sample": None if observed_values is None else stack_measure_values(observed_values)[1],
            "rhat": rhat,
            "ess": np.fmin(bulk_ess, tail_ess),
        }

    def _compute_intervals(self, draws: FloatArray) -> RowBatch:
        """Return the median and the interval of `draws`, of shape (quantity, chain, draw)."""
        # Sorting is faster than the selection algorithm of np.quantile.
        sorted_draws = np.sort(np.ascontiguousarray(draws).reshape(len(draws), -1))
        median, lower, upper = compute_sorted_quantiles(sorted_draws, self._summary_levels)
        return {"estimate": median, "lower": lower, "upper": upper}


def _compute_probability_of_direction(values: MeasureValues, kind: str) -> list[float | None]:
    """Return each measure's posterior probability on the more probable side of its null value.

    It is undefined if most of the draws equal the null value.
    """
    probabilities: list[float | None] = []
    for (measure, _), draws in values.items():
        null_value = get_null_value(measure, kind)
        if (draws == null_value).mean() > 0.5:
            probabilities.append(None)
        else:
            probabilities.append(max((draws > null_value).mean(), (draws < null_value).mean()))
    return probabilities


def _compute_rope_probabilities(values: MeasureValues, smallest_effect: float | None) -> RowBatch:
    """Return the probabilities above, below and within the region of practical equivalence.

    The region is ±`smallest_effect`, so only measures in points of the score have them.
    """
    above: list[float | None] = [None] * len(values)
    below = above.copy()
    within = above.copy()
    for index, ((measure, _), draws) in enumerate(values.items()):
        if smallest_effect is not None and measure in SCORE_UNIT_MEASURES:
            above[index] = (draws > smallest_effect).mean()
            below[index] = (draws < -smallest_effect).mean()
            within[index] = (abs(draws) <= smallest_effect).mean()
    return {"p_above_smallest": above, "p_below_smallest": below, "p_within_smallest": within}
