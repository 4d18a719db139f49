"""Simulates a new study's counts from true parameters, with a pilot's design and covariates."""

from dataclasses import replace

import numpy as np

from beyondmeans.arrays import FloatArray, IntArray, to_probabilities
from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts
from beyondmeans.errors import StudyError
from beyondmeans.estimands.contrasts import list_group_arms, list_time_points
from beyondmeans.power.latent_ranks import LatentRankSampler
from beyondmeans.power.pilot_units import expand_observations, find_pilot_arms
from beyondmeans.power.true_parameters import TrueParameters
from beyondmeans.survey.dropout import VisitRecords
from beyondmeans.survey.observations import Observations, build_survey_design

MAX_RESAMPLING_ATTEMPTS = 1000
MIN_UNITS_PER_GROUP = 2


def simulate_independent_counts(
    rng: np.random.Generator, parameters: TrueParameters, group_size: int
) -> CellCounts:
    """Simulate independent respondents, each group with its covariate distribution in the pilot."""
    pilot = parameters.pilot
    table = np.zeros((len(pilot.pattern_group), pilot.scale.size), np.int64)
    cell_weights = to_probabilities(parameters.pattern_cdfs) * pilot.pattern_weights[:, None]
    for group in range(len(pilot.groups)):
        in_group = pilot.pattern_group == group
        weights = cell_weights[in_group]
        cell_counts = rng.multinomial(group_size, weights.ravel() / weights.sum())
        table[in_group] = cell_counts.reshape(weights.shape)
    return _build_counts(pilot, np.flatnonzero(table), table[table > 0])


class ClusterResampler:
    """Simulates studies by a cluster bootstrap of a pilot's people or clusters.

    A resampled observation keeps its rank within its group, and gets the score at that quantile of
    the true distribution. So the groups have the true distributions, and the units have the pilot's
    sizes, correlations and dropout.

    Args:
        fitted_cdfs: The fitted CDF of each of the pilot's patterns, shape (pattern, threshold).
            Ranks are relative to these, and so are adjusted for covariates.
    """

    def __init__(self, pilot: CellCounts, config: StudyConfig, fitted_cdfs: FloatArray) -> None:
        self._pilot = pilot
        self._config = config
        self._arms = find_pilot_arms(pilot, config)
        unit, cell, self._weight = expand_observations(pilot)
        self._pattern = pilot.cell_pattern[cell]
        self._group = pilot.cell_group[cell]
        self._score = pilot.cell_score[cell]
        unit_starts = np.bincount(unit).cumsum()[:-1]
        self._observations_by_unit = np.split(np.arange(len(unit)), unit_starts)
        padded_cdfs = np.pad(fitted_cdfs, [(0, 0), (1, 1)], constant_values=(0, 1))
        cdf_bounds = padded_cdfs[self._pattern, [self._score, self._score + 1]]
        self._rank_sampler = LatentRankSampler(unit, self._group, self._weight, cdf_bounds)

    def count_units(self, group_size: int) -> int:
        """Return the number of people or clusters in a simulated study, over all its arms."""
        return sum(arm.count_required_units(group_size) for arm in self._arms)

    def simulate_counts(
        self, rng: np.random.Generator, parameters: TrueParameters, group_size: int
    ) -> CellCounts:
        """Simulate a study with about `group_size` respondents in each arm's largest group."""
        indices, unit = self._resample_units(rng, group_size)
        ranks = self._rank_sampler.draw_ranks(rng, indices, unit)
        pattern = self._pattern[indices]
        score = (parameters.pattern_cdfs[pattern] < ranks[:, None]).sum(axis=1)
        table_indices, cell, cell_counts = np.unique(
            pattern * self._pilot.scale.size + score, return_inverse=True, return_counts=True
        )
        counts = _build_counts(self._pilot, table_indices, cell_counts)
        if self._config.time and not self._config.nested_in:
            # The units are people, so the dropout weights can be estimated again.
            visits = self._build_visit_records(indices, unit, self._config.time)
            observations = Observations(cell, np.ones(len(indices)), unit, visits=visits)
        else:
            # A cluster does not identify its people, so they keep any weights from the pilot.
            observations = Observations(cell, self._weight[indices], unit)
        return replace(counts, design=build_survey_design(observations, counts.cell_group))

    def _resample_units(
        self, rng: np.random.Generator, group_size: int
    ) -> tuple[IntArray, IntArray]:
        """Draw units with replacement within arms, until every group has enough of them.

        Returns:
            For each new observation, its index in the pilot and its new unit.
        """
        for _ in range(MAX_RESAMPLING_ATTEMPTS):
            drawn_units = [
                self._observations_by_unit[pilot_unit]
                for arm in self._arms
                for pilot_unit in rng.choice(arm.units, arm.count_required_units(group_size))
            ]
            unit_count = len(drawn_units)
            indices = np.concatenate(drawn_units)
            unit = np.arange(unit_count).repeat(list(map(len, drawn_units)))
            group_unit_pairs = np.unique(self._group[indices] * unit_count + unit)
            units_per_group = np.bincount(
                group_unit_pairs // unit_count, minlength=len(self._pilot.groups)
            )
            if units_per_group.min() >= MIN_UNITS_PER_GROUP:
                return indices, unit
        raise StudyError(
            f"`power.sizes` has {group_size}, at which none of {MAX_RESAMPLING_ATTEMPTS:,} "
            f"simulated studies had {MIN_UNITS_PER_GROUP} people or clusters in every group. Give "
            "larger sizes.",
            key="power.sizes",
        )

    def _build_visit_records(
        self, indices: IntArray, person: IntArray, time_column: str
    ) -> VisitRecords:
        """Return the visits with the pilot's scores, which are the ones that dropout depends on."""
        time_points = list_time_points(self._pilot, time_column)
        group_time_point = np.array(list(map(time_points.index, self._pilot.factors[time_column])))
        arms = list_group_arms(self._pilot, time_column)
        group_arm = np.array(list(map(arms.index, arms)))
        group = self._group[indices]
        return VisitRecords(person, group_time_point[group], group_arm[group], self._score[indices])


def _build_counts(pilot: CellCounts, table_indices: IntArray, cell_counts: IntArray) -> CellCounts:
    """Return counts with the pilot's groups and covariates, and no design.

    Args:
        table_indices: Increasing flat indices of the nonempty cells in a table of shape
            (pilot pattern, score).
    """
    pilot_patterns, cell_pattern = np.unique(table_indices // pilot.scale.size, return_inverse=True)
    return CellCounts(
        scale=pilot.scale,
        groups=pilot.groups,
        cell_pattern=cell_pattern,
        cell_score=table_indices % pilot.scale.size,
        count=cell_counts,
        pattern_group=pilot.pattern_group[pilot_patterns],
        regressors=pilot.regressors[pilot_patterns],
        terms=pilot.terms,
        factors=pilot.factors,
    )
