"""Chooses moderator values for tables and reports without disclosing a respondent's exact value.

A percentile or an extreme of the moderator is some respondent's value. It is reported as it is only
if enough respondents share it, and is otherwise rounded to a multiple of 1, 2 or 5 times a power of
ten.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from beyondmeans.arrays import FloatArray, IntArray, build_aggregation_matrix
from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts
from beyondmeans.text import MIN_RESPONDENTS_TO_QUOTE

# For a normal distribution, these are the mean and one SD on either side of it.
DEFAULT_QUANTILE_LEVELS = (0.16, 0.5, 0.84)

# The rounding step is the largest round number within the larger of two limits. The second limit
# rounds an outlier more coarsely than a value near the median.
MIN_STEPS_PER_SPREAD = 3
MIN_STEPS_FROM_MEDIAN = 10
ROUND_MANTISSAS = (1, 2, 5)


class ModeratorDistribution:
    """The weighted distribution of the covariate that `moderated_by` names."""

    def __init__(self, counts: CellCounts, config: StudyConfig) -> None:
        assert config.moderator is not None
        term = counts.terms.index(config.moderator)
        self._counts = counts
        self._config = config
        self._min_respondents = max(config.min_size or 0, MIN_RESPONDENTS_TO_QUOTE)
        self._pattern_values = counts.regressors[:, term]
        self._percentiles = np.quantile(
            self._pattern_values,
            DEFAULT_QUANTILE_LEVELS,
            weights=counts.pattern_weights,
            method="inverted_cdf",
        ).tolist()
        lower, self._median, upper = self._percentiles
        self._spread = (upper - lower) / 2 if upper > lower else float(counts.covariate_sds[term])

    @cached_property
    def reportable_range(self) -> tuple[float, float]:
        """The minimum and the maximum, each moved inwards unless enough respondents share it.

        An extreme moves to the next round number, also if it is round itself, but never past a
        value that enough respondents share.
        """
        minimum = float(self._pattern_values.min())
        maximum = float(self._pattern_values.max())
        lower = self._round_to_grid(minimum, lambda steps: math.floor(steps) + 1)
        upper = self._round_to_grid(maximum, lambda steps: math.ceil(steps) - 1)
        return min([lower, *self._shared_values]), max([upper, *self._shared_values])

    @property
    def reportable_percentiles(self) -> list[float]:
        """The 16th, 50th and 84th percentiles, each rounded unless enough respondents share it.

        They lie within `reportable_range`, and may coincide.
        """
        lower, upper = self.reportable_range
        values = []
        for percentile in self._percentiles:
            if percentile in self._shared_values:
                values.append(percentile)
            else:
                values.append(min(max(self._round_to_grid(percentile, round), lower), upper))
        return values

    def _round_to_grid(self, value: float, round_steps: Callable[[float], int]) -> float:
        """Round `value` by applying `round_steps` to it in units of its rounding step."""
        max_step = max(
            self._spread / MIN_STEPS_PER_SPREAD, abs(value - self._median) / MIN_STEPS_FROM_MEDIAN
        )
        exponent = math.floor(math.log10(max_step))
        round_numbers = [mantissa * 10.0**exponent for mantissa in ROUND_MANTISSAS]
        step = max((number for number in round_numbers if number <= max_step), default=max_step)
        # The calls of round() remove floating-point error, as in 0.6 / 0.2 and 3 * 0.2.
        return round(round_steps(round(value / step, 6)) * step, -exponent)

    @cached_property
    def _shared_values(self) -> list[float]:
        """The values that enough respondents are known to have for them to be reported."""
        values, pattern_value_indices = np.unique(self._pattern_values, return_inverse=True)
        cell_value_indices = pattern_value_indices[self._counts.cell_pattern]
        respondent_counts = _count_respondents(self._counts, self._config, cell_value_indices)
        return values[respondent_counts >= self._min_respondents].tolist()


def _count_respondents(
    counts: CellCounts, config: StudyConfig, cell_value_indices: IntArray
) -> FloatArray:
    """Return a lower bound on the number of distinct respondents who have each moderator value.

    With repeated measures, the counts hold observations and not people. Observations belong to
    different people if they are in different sampling units, or if they are in the same group and
    `repeats` is not `keep`.

    Args:
        cell_value_indices: For each cell, the index of its value among the distinct values.
    """
    value_count = cell_value_indices.max() + 1
    observations = np.zeros((len(counts.groups), value_count))
    np.add.at(observations, (counts.cell_group, cell_value_indices), counts.count)
    if counts.design is None or not (config.person or config.wide):
        return observations.sum(axis=0)
    lower_bound = np.ones(value_count)
    if config.repeats != "keep":
        lower_bound = observations.max(axis=0)
    if counts.design.kind == "units":
        aggregation = build_aggregation_matrix(cell_value_indices, value_count)
        unit_weights = counts.design.totals @ aggregation.T
        lower_bound = np.maximum(lower_bound, (unit_weights > 0).sum(axis=0))
    return lower_bound
