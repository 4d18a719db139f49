"""Builds a study's survey design from its counted rows, with statistics that describe it."""

from typing import Any

import numpy as np

from beyondmeans.arrays import CodeArray, FloatArray, IntArray
from beyondmeans.config.data import DataConfig
from beyondmeans.counts import CellCounts
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.preprocessing.design_variables import (
    SamplingUnits,
    read_replicate_weights,
    read_sampling_units,
    read_weights,
)
from beyondmeans.preprocessing.exclusions import ExclusionLog
from beyondmeans.preprocessing.groups import GroupAssignment
from beyondmeans.preprocessing.identifiers import count_distinct_within, cross_classify
from beyondmeans.preprocessing.people import encode_people, validate_constant_within_people
from beyondmeans.survey.design import SurveyDesign
from beyondmeans.survey.dropout import VisitRecords, compute_dropout_weights
from beyondmeans.survey.observations import Observations, build_survey_design
from beyondmeans.text import format_quoted_list, pluralize

_MAX_DROPOUT_WEIGHT_WITHOUT_WARNING = 10
_POSITIVE_CRITICAL_Z = 1.64  # one-sided, at 5%
_MIN_VARIANCE = 1e-12  # A smaller one is rounding error.


def build_study_design(
    exclusion_log: ExclusionLog,
    config: DataConfig,
    groups: GroupAssignment,
    counts: CellCounts,
    cell_keys: IntArray,
) -> tuple[SurveyDesign | None, dict[str, Any]]:
    """Build and validate the survey design of the counted rows.

    Args:
        cell_keys: An integer for each row's cell, ascending in the order of the cells of `counts`.

    Returns:
        The design and `PreprocessingResult.design_statistics`. For independent rows of equal
        weight, None and an empty dictionary.
    """
    table = exclusion_log.table
    people = encode_people(table, config)
    has_repeats = people is not None and people.max() + 1 < len(people)
    has_units = bool(has_repeats or config.nested_in or config.strata or config.time)
    if not has_units and not config.weight:
        return None, {}
    cells, _ = cross_classify([cell_keys])
    scores = counts.cell_score[cells]
    weights = read_weights(table, config)
    units = None
    if has_units:
        units = read_sampling_units(exclusion_log, config, people)
        if has_repeats or config.nested_in:
            _validate_several_units_per_group(exclusion_log, config, groups, units)
    visits = None
    if config.time and people is not None:
        _validate_one_arm_per_person(table, config, groups, people)
        time_points = groups.group_time_points[groups.codes]
        visits = VisitRecords(people, time_points, groups.row_arms, scores)
    observations = Observations(
        cells,
        weights,
        unit=units.codes if units else None,
        unit_stratum=units.unit_strata if units else None,
        replicates=read_replicate_weights(exclusion_log, config, weights),
        replicate_factor=config.replicate_weights.factor if config.replicate_weights else 1,
        visits=visits,
    )

    statistics = _compute_design_statistics(config, groups, scores, people, units)
    statistics |= _compute_dropout_statistics(config, groups, visits, weights)
    _warn_about_dropout(exclusion_log, statistics)
    if people is not None and config.person and not config.time:
        _report_shared_people(exclusion_log, config, groups, people, statistics["within_person"])
    if units and config.nested_in and not config.strata:
        _report_shared_clusters(exclusion_log, config, groups, units)
    return build_survey_design(observations, counts.cell_group), statistics


def _validate_several_units_per_group(
    exclusion_log: ExclusionLog, config: DataConfig, groups: GroupAssignment, units: SamplingUnits
) -> None:
    if config.time:  # Dropout may leave one unit at a late time point, so whole arms are counted.
        unit_counts = count_distinct_within(groups.row_arms, units.codes)[groups.group_arms]
    else:
        unit_counts = count_distinct_within(groups.codes, units.codes)
    labels = [groups.labels[index] for index in np.flatnonzero(unit_counts == 1)]
    if not labels:
        return
    key = "person"
    unit_name = "person"
    if units.cluster_counts:
        key = "nested_in"
        unit_name = f"'{next(iter(units.cluster_counts))}'"
    problem = (
        f"come from one {unit_name}, so the group's effect is confounded with that unit's. Each "
        "group needs at least two: merge or exclude groups with `recode` or `min_size`."
    )
    raise exclusion_log.build_error(
        f"all the rows of {format_quoted_list(labels)} {problem}",
        key,
        redacted=f"all the rows of a group {problem}",
    )


def _validate_one_arm_per_person(
    table: TextTable, config: DataConfig, groups: GroupAssignment, people: IntArray
) -> None:
    id_columns = ", ".join([*config.arm_columns, *(config.person or ())])
    problem = (
        f"one person has two groups in {format_quoted_list(config.arm_columns)}. If ids restart in "
        f"each group, write `person: [{id_columns}]`. If people do go through several groups, list "
        f"'{config.time}' under `group`, in place of `time`."
    )
    validate_constant_within_people(table, config, people, groups.row_arms, problem)


def _compute_design_statistics(
    config: DataConfig,
    groups: GroupAssignment,
    scores: CodeArray,
    people: IntArray | None,
    units: SamplingUnits | None,
) -> dict[str, Any]:
    """Return the design's sizes, and the intraclass correlations of the group-centered scores."""
    group_means = np.bincount(groups.codes, scores) / np.bincount(groups.codes)
    residuals = scores - group_means[groups.codes]
    statistics: dict[str, Any] = {
        "people": len(scores),
        "observations": len(scores),
        "units": {},
        "strata": None,
        "replicates": None,
        "icc": None,
        "within_person": None,
    }
    if people is not None:
        statistics["people"] = int(people.max()) + 1
        is_repeated = np.bincount(people)[people] > 1
        statistics["within_person"] = _compute_intraclass_correlation(
            residuals[is_repeated], people[is_repeated]
        )
    if units and units.cluster_counts:
        statistics["units"] = units.cluster_counts
        statistics["icc"] = _compute_intraclass_correlation(residuals, units.codes)
    if units and units.unit_strata is not None:
        statistics["strata"] = int(units.unit_strata.max()) + 1
    if config.replicate_weights:
        statistics["replicates"] = len(config.replicate_weights.columns)
    return statistics


def _compute_intraclass_correlation(values: FloatArray, clusters: IntArray) -> float | None:
    """Return ICC(1) from a one-way analysis of variance, or None if it is undefined."""
    row_count = len(clusters)
    if not row_count:
        return None
    clusters, _ = cross_classify([clusters])
    sizes = np.bincount(clusters)
    cluster_count = len(sizes)
    if not 1 < cluster_count < row_count:
        return None
    means = np.bincount(clusters, values) / sizes
    between_mean_square = sizes @ (means - values.mean()) ** 2 / (cluster_count - 1)
    within_mean_square = ((values - means[clusters]) ** 2).sum() / (row_count - cluster_count)
    adjusted_size = (row_count - sizes @ sizes / row_count) / (cluster_count - 1)
    denominator = between_mean_square + (adjusted_size - 1) * within_mean_square
    if not denominator > _MIN_VARIANCE:
        return None
    return round(float((between_mean_square - within_mean_square) / denominator), 12)


def _compute_dropout_statistics(
    config: DataConfig, groups: GroupAssignment, visits: VisitRecords | None, weights: FloatArray
) -> dict[str, Any]:
    """Return the retention at each time point, and the largest dropout weight."""
    retention = []
    dropout_weights = None
    if visits:
        retention = _compute_retention(groups, config.time or "", visits.person)
        dropout_weights = compute_dropout_weights(visits, weights)
    return {
        "retention": retention,
        "dropout_weighted": bool(dropout_weights),
        "largest_dropout_weight": float(dropout_weights.factor.max()) if dropout_weights else None,
    }


def _compute_retention(
    groups: GroupAssignment, time_column: str, people: IntArray
) -> list[dict[str, Any]]:
    """Return the number and proportion of each arm's people who were seen at each time point.

    In a study without arm columns, the arm's name is empty.
    """
    group_sizes = count_distinct_within(groups.codes, people)
    arm_sizes = count_distinct_within(groups.row_arms, people)
    arm_factors = [levels for name, levels in groups.factors.items() if name != time_column]
    return [
        {
            "arm": " / ".join(levels[group] for levels in arm_factors),
            "occasion": time_point,
            "people": int(group_sizes[group]),
            "share": float(group_sizes[group] / arm_sizes[groups.group_arms[group]]),
        }
        for group, time_point in enumerate(groups.factors[time_column])
    ]


def _warn_about_dropout(exclusion_log: ExclusionLog, statistics: dict[str, Any]) -> None:
    if statistics["retention"] and statistics["people"] == statistics["observations"]:
        exclusion_log.add_warning(
            "No one was seen on two occasions. Check that `person` has the same ids on each."
        )
    max_weight = statistics["largest_dropout_weight"] or 0
    if max_weight > _MAX_DROPOUT_WEIGHT_WITHOUT_WARNING:
        exclusion_log.add_warning(
            f"After dropout, one person stands for {max_weight:.0f}, so the late occasions rest on "
            "few people. `where` can leave those occasions out."
        )


def _report_shared_people(
    exclusion_log: ExclusionLog,
    config: DataConfig,
    groups: GroupAssignment,
    people: IntArray,
    within_person_correlation: float | None,
) -> None:
    """Note the ids that occur in several groups, or warn if their scores are uncorrelated.

    Ids that restart in each group look like a paired design, except for that lack of correlation.
    """
    shared_count = int((count_distinct_within(people, groups.codes) > 1).sum())
    if not shared_count:
        return
    finding = (
        f"More than one group has rows of {pluralize(shared_count, 'id')}, each taken as one "
        "person."
    )
    if (within_person_correlation or 0) * np.sqrt(shared_count) < _POSITIVE_CRITICAL_Z:
        id_columns = ", ".join([*config.group_columns, *(config.person or ())])
        exclusion_log.add_warning(
            f"{finding} Yet their scores are unrelated. If ids restart in each group, write "
            f"`person: [{id_columns}]`."
        )
    else:
        exclusion_log.add_note(finding)


def _report_shared_clusters(
    exclusion_log: ExclusionLog, config: DataConfig, groups: GroupAssignment, units: SamplingUnits
) -> None:
    """Note the clusters that occur in several arms, since their numbers may restart in each."""
    shared_count = int((count_distinct_within(units.codes, groups.row_arms) > 1).sum())
    if shared_count:
        cluster_columns = ", ".join([*config.arm_columns, *config.nested_in])
        exclusion_log.add_note(
            f"Several groups share {pluralize(shared_count, 'unit')} of "
            f"'{next(iter(units.cluster_counts))}'. If they are different units, numbered within "
            f"each group, write `nested_in: [{cluster_columns}]`."
        )
