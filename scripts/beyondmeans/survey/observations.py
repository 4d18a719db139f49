"""Builds the survey design of a study's cells from its observations' weights and clusters."""

from dataclasses import dataclass

import numpy as np

from beyondmeans.arrays import FloatArray, IntArray, SparseMatrix, build_aggregation_matrix
from beyondmeans.survey.design import SurveyDesign
from beyondmeans.survey.dropout import VisitRecords, compute_dropout_weights

# More units are merged at random into this many, which changes a standard error by about 1%.
MAX_SAMPLING_UNITS = 5000
MIN_UNITS_PER_STRATUM = 2  # after merging, so that the stratum still has a variance


@dataclass(frozen=True, eq=False)
class Observations:
    """The counted rows of a data file. Indices run from 0, and are never a respondent's id.

    Attributes:
        cell: Cell index of each observation.
        weight: Survey weight of each observation, or 1 without weights.
        unit: Primary sampling unit of each observation: the outermost of the config keys
            `nested_in` and `person`. None for independent respondents.
        unit_stratum: Stratum of each unit, including units without observations. Requires `unit`.
        replicates: Replicate weights, shape (observation, replicate).
        replicate_factor: Multiplier of the replicates' sum of squared deviations.
        visits: The same observations by person and time, to weight for dropout. Requires `unit`.
    """

    cell: IntArray
    weight: FloatArray
    unit: IntArray | None = None
    unit_stratum: IntArray | None = None
    replicates: FloatArray | None = None
    replicate_factor: float = 1
    visits: VisitRecords | None = None


def build_survey_design(observations: Observations, cell_group: IntArray) -> SurveyDesign:
    """Aggregate the observations into the design of their cells, with a domain for each group.

    Args:
        observations: The observations. Replicate weights take precedence over sampling units.
        cell_group: Group index of each cell.
    """
    weight = observations.weight
    dropout = None
    if observations.visits is not None:
        dropout = compute_dropout_weights(observations.visits, weight)
    if dropout is not None:
        weight = weight * dropout.factor
    sum_by_cell = build_aggregation_matrix(observations.cell, len(cell_group))
    cell_weight = sum_by_cell @ weight

    if observations.replicates is not None:
        deviations = observations.replicates - observations.weight[:, None]
        deviations = deviations * (weight / observations.weight)[:, None]
        totals = SparseMatrix((sum_by_cell @ deviations).T * observations.replicate_factor**0.5)
        return SurveyDesign("replicates", totals, cell_weight, cell_group)
    if observations.unit is None:
        return SurveyDesign.from_independent_respondents(
            cell_weight, sum_by_cell @ weight**2, cell_group
        )

    unit_row, row_stratum = _assign_design_rows(observations, observations.unit)
    sum_by_row = build_aggregation_matrix(unit_row[observations.unit], unit_row.max() + 1)
    totals = sum_by_row @ build_aggregation_matrix(observations.cell, len(cell_group), weight).T
    weight_model = None
    if dropout is not None:
        weight_model = (
            sum_by_row @ dropout.parameter_influence,
            dropout.weight_derivatives @ sum_by_cell.T,
        )
    return SurveyDesign("units", totals, cell_weight, cell_group, row_stratum, weight_model)


def _assign_design_rows(
    observations: Observations, unit: IntArray
) -> tuple[IntArray, IntArray | None]:
    """Return the design's row for each sampling unit, and each row's stratum if there are strata.

    Rows are sorted by a hash of their contents, so the design does not depend on the order of the
    file or on its ids, and cannot be traced back to them. Above `MAX_SAMPLING_UNITS`, several
    units of a stratum share a row.
    """
    stratum = observations.unit_stratum
    if stratum is None:
        stratum = np.zeros(unit.max() + 1, np.int64)
    unit_count = len(stratum)

    cell_hashes = np.random.default_rng(0).integers(2**30, size=observations.cell.max() + 1)
    observation_hashes = cell_hashes[observations.cell] * observations.weight.astype("float32")
    unit_hashes = np.bincount(unit, observation_hashes, unit_count)
    order = np.lexsort((unit_hashes, stratum))
    if unit_count > MAX_SAMPLING_UNITS:
        # Merged units must be a random set. In the sorted order, they would be a balanced one.
        order = order[np.lexsort((np.random.default_rng(0).random(unit_count), stratum[order]))]

    stratum_sizes = np.bincount(stratum)
    row_limits = np.maximum(stratum_sizes * MAX_SAMPLING_UNITS // unit_count, MIN_UNITS_PER_STRATUM)
    row_counts = np.minimum(stratum_sizes, row_limits)
    first_units = stratum_sizes.cumsum() - stratum_sizes
    first_rows = row_counts.cumsum() - row_counts
    sorted_stratum = stratum[order]
    index_in_stratum = np.arange(unit_count) - first_units[sorted_stratum]
    unit_row = np.empty(unit_count, np.int64)
    unit_row[order] = first_rows[sorted_stratum] + index_in_stratum % row_counts[sorted_stratum]
    if observations.unit_stratum is None:
        return unit_row, None
    return unit_row, np.repeat(np.arange(len(stratum_sizes)), row_counts)
