"""Reconstructs a pilot study's sampling units (people or clusters) from its survey design."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from beyondmeans.arrays import FloatArray, IntArray, SparseMatrix, build_aggregation_matrix
from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts

MIN_EXCESS_WEIGHT = 1e-9  # avoids 0 / 0 in a cell to which no unit contributes twice


class PilotObservations(NamedTuple):
    """The sampling unit, cell and weight of each observation, sorted by unit."""

    unit: IntArray
    cell: IntArray
    weight: FloatArray


@dataclass(frozen=True, eq=False)
class PilotArm:
    """A set of sampling units that share no group with any other units.

    Attributes:
        units: Indices of the units.
        respondents_per_unit: The mean number that a unit contributes to the arm's largest group.
    """

    units: IntArray
    respondents_per_unit: float

    def count_required_units(self, group_size: int) -> int:
        """Return the number of units that give the largest group about `group_size` respondents."""
        return round(group_size / self.respondents_per_unit)


def expand_observations(counts: CellCounts) -> PilotObservations:
    """Expand the design's total weight of each unit in each cell into single observations.

    Totals are counts, unless they include dropout weights. So each nonzero total is one
    observation, and a cell's remaining observations are allocated in proportion to the amounts by
    which its totals exceed 1.
    """
    totals = counts.sampling_design.totals.tocoo()
    unit = totals.row
    cell = totals.col
    remaining_counts = counts.count - np.bincount(cell, minlength=len(counts.count))
    excess = np.maximum(totals.data - 1, MIN_EXCESS_WEIGHT)
    allocations = excess * (remaining_counts / np.bincount(cell, excess))[cell]
    repeats = 1 + np.rint(allocations).astype(np.int64)
    weight = totals.data / repeats
    return PilotObservations(unit.repeat(repeats), cell.repeat(repeats), weight.repeat(repeats))


def find_pilot_arms(counts: CellCounts, config: StudyConfig) -> list[PilotArm]:
    """Return the connected components of the graph that links each unit to its groups."""
    unit, cell, _ = expand_observations(counts)
    unit_indicators = build_aggregation_matrix(unit, unit.max() + 1)
    group_indicators = build_aggregation_matrix(counts.cell_group[cell], len(counts.groups))
    respondents = SparseMatrix(unit_indicators @ group_indicators.T)  # shape (unit, group)
    if not config.nested_in:
        # A unit is then one person, however many observations they have in a group.
        respondents = SparseMatrix(respondents.sign())
    _, group_arm = connected_components(respondents.T @ respondents)
    unit_arm = group_arm[respondents.argmax(axis=1)]
    arms = []
    for arm in np.unique(unit_arm):
        units = np.flatnonzero(unit_arm == arm)
        arms.append(PilotArm(units, respondents[units].sum(axis=0).max() / len(units)))
    return arms
