"""Preprocesses every study of one config entry. Bad data gives a result, never an exception."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from beyondmeans.arrays import BoolArray
from beyondmeans.config.data import DataConfig
from beyondmeans.errors import InsufficientDataError, StudyError
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.preprocessing.assembly import (
    OpenedFile,
    assemble_table,
    open_data_files,
    open_data_frame,
)
from beyondmeans.preprocessing.counting import count_rows
from beyondmeans.preprocessing.design_variables import add_stratum_sizes, suggest_design_keys
from beyondmeans.preprocessing.exclusions import ExclusionLog
from beyondmeans.preprocessing.file_aliases import list_data_file_names, restore_file_names
from beyondmeans.preprocessing.filters import find_unmatched_values, mark_filtered_rows
from beyondmeans.preprocessing.groups import validate_distinct_value_counts
from beyondmeans.preprocessing.labels import (
    build_factor,
    find_unlabeled_rows,
    report_merged_spellings,
)
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.preprocessing.scale_validation import ScaleMismatchError
from beyondmeans.preprocessing.study_moderators import (
    get_literal_moderators,
    validate_literal_moderators,
)
from beyondmeans.text import normalize_label, pluralize

MAX_SITES = 5000


def preprocess_files(config: DataConfig) -> list[PreprocessingResult]:
    """Read, validate, score and count the data files of a config entry.

    Returns:
        One result for each value of `split_by`. Without `split_by`, or after an error that
        concerns the whole file, a single result.
    """
    file_names = list_data_file_names(config)
    results = _preprocess_entry(lambda: open_data_files(file_names, config), config)
    return restore_file_names(results, file_names)


def preprocess_frame(frame: Any, config: DataConfig) -> list[PreprocessingResult]:
    """Do the same as `preprocess_files`, with a polars or pandas frame in place of the files."""
    return _preprocess_entry(lambda: [open_data_frame(frame)], config)


def _preprocess_entry(
    open_files: Callable[[], list[OpenedFile]], config: DataConfig
) -> list[PreprocessingResult]:
    if config.summary:
        summary = {group: figures.model_dump() for group, figures in config.summary.items()}
        return [PreprocessingResult(summary=summary, moderators=get_literal_moderators(config))]
    try:
        table, config = assemble_table(open_files(), config)
        warnings, hints = find_unmatched_values(table, config)
        table = add_stratum_sizes(table, config).add_warnings(*warnings)
        if config.split_by:
            results = _preprocess_sites(table, config.split_by, config)
        else:
            results = [_preprocess_study(table, config)]
    except StudyError as error:
        return [_build_failed_result(error, config)]
    hints += suggest_design_keys(table.unread_columns, config)
    results[0] = replace(results[0], hints=[*hints, *results[0].hints])
    return results


def _build_failed_result(error: StudyError, config: DataConfig) -> PreprocessingResult:
    """Wrap an error. If it has no config key, it gets the key that names its column."""
    if not error.key:
        keys_by_column = {normalize_label(name): key for name, key in config.columns.items()}
        error.key = keys_by_column.get(normalize_label(error.column or ""))
    return PreprocessingResult(
        failure=error.redacted_message, error=error, moderators=get_literal_moderators(config)
    )


def _preprocess_study(table: TextTable, config: DataConfig) -> PreprocessingResult:
    exclusion_log = ExclusionLog(table, notes=list(table.notes), warnings=list(table.warnings))
    try:
        if config.split_by:
            site = build_factor(table, config.split_by, config)
            report_merged_spellings(exclusion_log, config.split_by, config, site)
        result = count_rows(exclusion_log, config)
    except StudyError as error:
        result = _build_failed_result(error, config)
    return replace(
        result,
        row_count=len(table),
        exclusions=exclusion_log.exclusions,
        notes=exclusion_log.notes,
        warnings=exclusion_log.warnings,
        hints=exclusion_log.hints,
    )


def _preprocess_sites(table: TextTable, name: str, config: DataConfig) -> list[PreprocessingResult]:
    """Preprocess the rows of each level of the column `name` as a separate study."""
    validate_literal_moderators(table, config)
    exclusion_log = ExclusionLog(table, warnings=list(table.warnings))
    validate_distinct_value_counts(exclusion_log, [name], "split_by")
    passes_filters = _exclude_rows_without_site(exclusion_log, name, config)
    sites = build_factor(exclusion_log.table, name, config)
    site_indices = np.unique(sites.codes[passes_filters]).tolist()
    _validate_site_count(exclusion_log, name, len(site_indices))

    site_ends = np.bincount(sites.codes).cumsum()
    site_rows = np.split(np.argsort(sites.codes, kind="stable"), site_ends)
    table = replace(
        exclusion_log.table,
        frame=exclusion_log.table.frame.rechunk(),
        warnings=tuple(exclusion_log.warnings),
    )

    def preprocess_site(site: int, site_config: DataConfig) -> PreprocessingResult:
        result = _preprocess_study(table.select_rows(site_rows[site]), site_config)
        return replace(result, split_value=sites.levels[site])

    results = {site: preprocess_site(site, config) for site in site_indices}

    # Among many sites, a few leave scale values unused by chance. If those hold less than half
    # of the rows, the other sites confirm the scale.
    mismatched = [site for site in results if isinstance(results[site].error, ScaleMismatchError)]
    mismatched_row_count = sum(len(site_rows[site]) for site in mismatched)
    if 2 * mismatched_row_count < sum(len(site_rows[site]) for site in site_indices):
        lenient_config = config.model_copy(update={"unused_values": "keep"})
        for site in mismatched:
            results[site] = preprocess_site(site, lenient_config)
    return _mark_skipped_sites(list(results.values()))


def _exclude_rows_without_site(
    exclusion_log: ExclusionLog, name: str, config: DataConfig
) -> BoolArray:
    """Exclude rows without a site, and return which of the remaining rows `where` keeps."""
    table = exclusion_log.table
    passes_filters = ~mark_filtered_rows(table, config)
    has_site = exclusion_log.exclude_rows(find_unlabeled_rows(exclusion_log, name, config))
    is_lost = passes_filters & ~has_site
    if is_lost.any():
        exclusion_log.add_warning(
            f"{table.source_name} has {pluralize(int(is_lost.sum()), 'row')} without a value for "
            f"'{name}', and so in no study: {table.format_rows(is_lost)}."
        )
    return passes_filters[has_site]


def _validate_site_count(exclusion_log: ExclusionLog, name: str, site_count: int) -> None:
    if site_count == 0:
        problem = " ".join(["`where` leaves no row to count.", *exclusion_log.warnings])
        raise exclusion_log.build_error(problem, "where")
    if site_count > MAX_SITES:
        raise exclusion_log.build_error(
            f"column '{name}' would make {site_count:,} studies, and the limit is {MAX_SITES:,}. "
            "Is it an id? Name another column under `split_by`.",
            "split_by",
        )


def _mark_skipped_sites(results: list[PreprocessingResult]) -> list[PreprocessingResult]:
    """Mark sites with too little data as skipped. If that is all of them, they stay failed."""
    if all(isinstance(result.error, InsufficientDataError) for result in results):
        return results
    return [_skip_if_insufficient(result) for result in results]


def _skip_if_insufficient(result: PreprocessingResult) -> PreprocessingResult:
    if not isinstance(result.error, InsufficientDataError):
        return result
    hints = result.hints
    if str(result.error) != result.failure:
        hints = [*hints, str(result.error)]
    return replace(result, skipped=result.failure, failure=None, error=None, hints=hints)
