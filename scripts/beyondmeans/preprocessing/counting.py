"""Filters and scores the rows of one study, and counts them into cells."""

from dataclasses import dataclass, field, replace

import numpy as np

from beyondmeans.arrays import CodeArray, FloatArray, IntArray
from beyondmeans.config.data import DataConfig
from beyondmeans.counts import CellCounts, ScoreScale
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.preprocessing.covariates import CovariatePatterns, find_covariate_patterns
from beyondmeans.preprocessing.design_variables import find_zero_weight_rows
from beyondmeans.preprocessing.exclusions import ExclusionLog, RowsByReason
from beyondmeans.preprocessing.filters import find_filtered_rows
from beyondmeans.preprocessing.frequencies import (
    check_undeclared_frequencies,
    read_frequencies,
    validate_frequency_totals,
)
from beyondmeans.preprocessing.groups import (
    GroupAssignment,
    assign_groups,
    validate_distinct_value_counts,
    warn_about_groups,
)
from beyondmeans.preprocessing.identifiers import count_distinct_within, cross_classify
from beyondmeans.preprocessing.item_scores import score_column, score_items
from beyondmeans.preprocessing.labels import build_factor, find_unlabeled_rows
from beyondmeans.preprocessing.long_format import pivot_items
from beyondmeans.preprocessing.people import (
    encode_people,
    find_person_exclusions,
    validate_no_undeclared_repeats,
)
from beyondmeans.preprocessing.reliability import Reliability, compute_reliability
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.preprocessing.study_design import build_study_design
from beyondmeans.preprocessing.study_moderators import read_moderators
from beyondmeans.text import format_quoted_list, pluralize


@dataclass(frozen=True, eq=False)
class _CountedRows:
    """The scores of the rows that remain after all exclusions.

    Attributes:
        score_indices: Indices in `ScoreScale.scores`: shape (row, 1) if a row holds one score, or
            (1, score) if it holds a frequency for each.
        frequencies: The respondents with each of a row's scores, or None for one in each row.
        reliability: The internal consistency of the items.
    """

    score_indices: CodeArray
    frequencies: FloatArray | None
    reliability: Reliability = field(default_factory=Reliability)


def count_rows(exclusion_log: ExclusionLog, config: DataConfig) -> PreprocessingResult:
    """Filter, score and count the rows of one study.

    The exclusions and messages go to `exclusion_log`, not to the result, so that they survive an
    error.

    Raises:
        StudyError: If the data are invalid or insufficient.
    """
    scale = ScoreScale.from_config(config)
    _select_labeled_rows(exclusion_log, config)
    labeled_table = exclusion_log.table
    if config.counts:
        rows = _read_frequency_rows(exclusion_log, config, scale)
    else:
        labeled_table = labeled_table.drop_columns(config.answer_columns)  # to free their memory
        rows = _score_rows(exclusion_log, config, scale)

    groups = assign_groups(exclusion_log, config, scale)
    patterns = find_covariate_patterns(exclusion_log, config, groups)
    cell_keys = (patterns.codes[:, None] * scale.size + rows.score_indices).ravel()
    cell_keys = cell_keys.astype(np.int64, copy=False)
    counts = _tabulate_cells(scale, groups, patterns, cell_keys, rows.frequencies)
    _validate_counts(exclusion_log, config, counts)
    design, design_statistics = build_study_design(exclusion_log, config, groups, counts, cell_keys)
    warn_about_groups(exclusion_log, labeled_table, config, counts)
    exclusion_log.warnings += rows.reliability.warnings

    counts = replace(counts, design=design)
    if groups.display_order:
        counts = counts.reorder_groups(groups.display_order)
    return PreprocessingResult(
        counts,
        cronbach_alpha=rows.reliability.cronbach_alpha,
        item_rest_correlations=rows.reliability.item_rest_correlations,
        moderators=read_moderators(exclusion_log.table, config),
        design_statistics=design_statistics,
    )


def _select_labeled_rows(exclusion_log: ExclusionLog, config: DataConfig) -> None:
    """Apply `where`, exclude the rows without a group, and reshape the layout `long`."""
    exclusion_log.exclude_rows(find_filtered_rows(exclusion_log.table, config))
    validate_distinct_value_counts(exclusion_log, config.group_columns, "group")
    validate_distinct_value_counts(exclusion_log, list(config.covariate_kinds), "covariates")
    for name in config.group_columns:
        exclusion_log.exclude_rows(find_unlabeled_rows(exclusion_log, name, config))
    if config.long:
        pivot_items(exclusion_log, config.long, config)


def _score_rows(exclusion_log: ExclusionLog, config: DataConfig, scale: ScoreScale) -> _CountedRows:
    """Score rows that hold one score: of one respondent, or with `count`, of several."""
    frequencies = None
    if config.count:
        frequencies = read_frequencies(exclusion_log.table, [config.count])
        frequencies = frequencies[exclusion_log.exclude_rows(_find_empty_rows(frequencies))][:, 0]
    if config.has_items:
        scores = score_items(exclusion_log, config, scale)
    else:
        scores = score_column(exclusion_log, config, scale)
    # The answers are no longer needed, and filtering them would take time.
    exclusion_log.table = exclusion_log.table.drop_columns(config.answer_columns)

    # `is_kept` stays aligned with `scores`, while the log's table shrinks.
    is_kept = exclusion_log.exclude_rows(
        scores.unscored_rows | _find_rows_without_covariates(exclusion_log, config)
    )
    if frequencies is not None and (excluded_count := int(frequencies[~is_kept].sum())):
        exclusion_log.add_note(
            "Rows without a usable score or covariate stand for "
            f"{pluralize(excluded_count, 'respondent')}."
        )
    if rows_by_reason := find_zero_weight_rows(exclusion_log.table, config):
        is_kept[is_kept] = exclusion_log.exclude_rows(rows_by_reason)
    if rows_by_reason := find_person_exclusions(exclusion_log, config):
        is_kept[is_kept] = exclusion_log.exclude_rows(rows_by_reason)
    if config.min_size:
        row_sizes = None if frequencies is None else frequencies[is_kept]
        rows_by_reason = _find_small_group_rows(exclusion_log.table, config, row_sizes)
        is_kept[is_kept] = exclusion_log.exclude_rows(rows_by_reason)
    validate_no_undeclared_repeats(exclusion_log.table, config)

    reliability = compute_reliability(scores.item_steps, is_kept, frequencies)
    kept_frequencies = None if frequencies is None else frequencies[is_kept, None]
    return _CountedRows(scores.score_indices[is_kept, None], kept_frequencies, reliability)


def _read_frequency_rows(
    exclusion_log: ExclusionLog, config: DataConfig, scale: ScoreScale
) -> _CountedRows:
    """Read rows that hold a frequency for each score (`counts`)."""
    frequencies = read_frequencies(exclusion_log.table, config.answer_columns)
    is_kept = exclusion_log.exclude_rows(
        _find_empty_rows(frequencies) | _find_rows_without_covariates(exclusion_log, config)
    )
    frequencies = frequencies[is_kept]
    if config.min_size:
        row_sizes = np.nansum(frequencies, axis=1)
        rows_by_reason = _find_small_group_rows(exclusion_log.table, config, row_sizes)
        frequencies = frequencies[exclusion_log.exclude_rows(rows_by_reason)]
    has_empty_cell = np.isnan(frequencies).any(axis=1)
    if has_empty_cell.any():
        rows = exclusion_log.table.format_rows(has_empty_cell)
        exclusion_log.add_warning(f"Cells without a count were read as 0, in {rows}.")
    return _CountedRows(np.arange(scale.size)[None, :], np.nan_to_num(frequencies))


def _find_empty_rows(frequencies: FloatArray) -> RowsByReason:
    """Return the rows of a frequency table that hold no respondent."""
    return {
        "no count": np.isnan(frequencies).all(axis=1),
        "count of 0": np.nansum(frequencies, axis=1) == 0,
    }


def _find_rows_without_covariates(exclusion_log: ExclusionLog, config: DataConfig) -> RowsByReason:
    rows_by_reason: RowsByReason = {}
    for name in config.covariate_kinds:
        rows_by_reason |= find_unlabeled_rows(exclusion_log, name, config)
    return rows_by_reason


def _find_small_group_rows(
    table: TextTable, config: DataConfig, row_sizes: FloatArray | None
) -> RowsByReason:
    """Return the rows of the groups with fewer than `min_size` people.

    Args:
        row_sizes: The respondents in each row of a frequency table, or None for other layouts.
    """
    factors = [build_factor(table, name, config).codes for name in config.group_columns]
    groups, _ = cross_classify(factors)
    people = encode_people(table, config)
    if people is None:
        group_sizes = np.bincount(groups, row_sizes)
    else:
        group_sizes = count_distinct_within(groups, people)
    is_small = group_sizes < (config.min_size or 0)
    return {f"in a group of fewer than {config.min_size} (`min_size`)": is_small[groups]}


def _tabulate_cells(
    scale: ScoreScale,
    groups: GroupAssignment,
    patterns: CovariatePatterns,
    cell_keys: IntArray,
    frequencies: FloatArray | None,
) -> CellCounts:
    """Count the non-empty cells. A cell's key is `pattern * scale.size + score_index`."""
    totals = np.bincount(cell_keys, None if frequencies is None else frequencies.ravel())
    filled_keys = np.flatnonzero(totals)
    return CellCounts(
        scale=scale,
        groups=groups.labels,
        cell_pattern=filled_keys // scale.size,
        cell_score=filled_keys % scale.size,
        count=totals[filled_keys].astype(np.int64),
        pattern_group=patterns.pattern_groups,
        regressors=patterns.regressors,
        terms=patterns.terms,
        factors=groups.factors,
    )


def _validate_counts(exclusion_log: ExclusionLog, config: DataConfig, counts: CellCounts) -> None:
    """Check that frequencies are declared and plausible, and that the scores vary."""
    frequency_columns = [config.count] if config.count else config.counts
    if frequency_columns:
        validate_frequency_totals(exclusion_log, counts, frequency_columns)
        exclusion_log.add_note(
            f"This is a frequency table: the {pluralize(len(exclusion_log.table), 'row')} counted "
            f"stand for {pluralize(int(counts.group_sizes.sum()), 'respondent')}."
        )
    else:
        check_undeclared_frequencies(exclusion_log, counts)
    if len(np.unique(counts.cell_score)) == 1:
        score = counts.scale.scores[counts.cell_score[0]]
        raise exclusion_log.build_insufficient_data_error(
            f"every respondent has the score {score:g}, so there is nothing to compare. Check "
            f"{format_quoted_list(config.answer_columns)}.",
            config.answer_key,
        )
