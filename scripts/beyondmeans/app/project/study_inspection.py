"""Inspects a study's data files before a run.

This module infers config keys from an upload, summarizes the columns that the form offers, and runs
the equivalent of `beyondmeans check` on one study, whose config may be incomplete.
"""

import logging
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from natsort import natsorted
from pydantic import ValidationError

from beyondmeans.app.project.config_editing import StudyKeys, parse_studies
from beyondmeans.app.project.project_directory import (
    Project,
    list_file_sections,
    to_upload_file_name,
)
from beyondmeans.config.files import FilesConfig
from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts
from beyondmeans.errors import BeyondMeansError, StudyError
from beyondmeans.io.readers.file_formats import read_file
from beyondmeans.io.readers.text_table import TextColumn
from beyondmeans.preprocessing.combine import get_file_labels
from beyondmeans.preprocessing.entry import preprocess_files
from beyondmeans.preprocessing.inference.config_draft import draft_config
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.steps.study_plan import plan_study
from beyondmeans.text import collapse_whitespace, format_list, parse_number

_PLACEHOLDER_MARKER = "PUT THE"  # in each value that `draft_config` could not infer

_MAX_SELECTABLE_LEVELS = 200
_MAX_PREVIEW_LEVELS = 12
_MAX_PREVIEW_LEVEL_LENGTH = 50
_EXAMPLE_COUNT = 3  # of the values shown from a column that has too many to list
_MAX_EXAMPLE_LENGTH = 20


@dataclass(frozen=True)
class ColumnOverview:
    """The distinct values of one data column.

    Attributes:
        nonblank_count: Number of cells that are not blank.
        levels: The display label of each distinct value. Empty if there are too many to offer.
        preview: One line that lists the values, or examples of them.
    """

    nonblank_count: int
    levels: dict[str, str]
    preview: str


@dataclass(frozen=True)
class SiteCheck:
    """The check of the rows with one value of `split_by`, or of a study without that key.

    Attributes:
        error: Why these rows cannot be analyzed. An invalid cutoff or contrast is an error that
            leaves the counts in `preprocessing` available for display.
    """

    preprocessing: PreprocessingResult
    error: BeyondMeansError | None


@dataclass(frozen=True)
class StudyCheck:
    """The result of validating one study's config and preprocessing its data.

    Attributes:
        columns: The columns of the study's files, by name.
        column_roles: For each column that the config uses, the key that names it.
        error: The config's error, or else the first error among `sites`.
    """

    study_name: str
    columns: dict[str, ColumnOverview]
    column_roles: dict[str, str] = field(default_factory=dict)
    sites: list[SiteCheck] = field(default_factory=list)
    error: BeyondMeansError | None = None

    @property
    def site_counts(self) -> list[CellCounts]:
        """The counts of each site that could be counted."""
        return [site.preprocessing.counts for site in self.sites if site.preprocessing.counts]


def infer_study(upload_path: Path, client_file_name: str) -> tuple[str, StudyKeys]:
    """Return a study's name and the keys that `beyondmeans init` infers from an uploaded file.

    This needs no project, so an unreadable file raises before anything is stored.
    """
    with TemporaryDirectory() as directory:
        # The file's name determines its format and the study's name.
        link_path = Path(directory, to_upload_file_name(client_file_name))
        link_path.symlink_to(upload_path)
        studies = parse_studies(draft_config(link_path, link_path.parent))
    study_name, keys = next(iter(studies.items()))
    placeholder_keys = {key for key, value in keys.items() if _PLACEHOLDER_MARKER in str(value)}
    if "items" in placeholder_keys:
        # Without items, the drafted `scale` is an example and must not be shown as inferred.
        placeholder_keys.add("scale")
    return study_name, {key: value for key, value in keys.items() if key not in placeholder_keys}


def check_study(project: Project, study_name: str, keys: StudyKeys) -> StudyCheck:
    """Validate a study's keys and preprocess its data. Errors are returned, not raised."""
    columns: dict[str, ColumnOverview] = {}
    try:
        # `build_study_config` reports the same invalid value with a clearer message.
        with suppress(ValidationError):
            columns = _read_study_columns(project, keys)
        config = project.build_study_config(keys)
        sites = [
            _check_site(study_name, config, preprocessing)
            for preprocessing in preprocess_files(config)
        ]
    except BeyondMeansError as error:
        return StudyCheck(study_name, columns, error=error)
    except Exception as error:  # a bug must not look like a check that found no problem
        logging.getLogger(__name__).exception("The check crashed")
        message = f"The check crashed: {error!r}. The terminal has the details."
        return StudyCheck(study_name, columns, error=BeyondMeansError(message))
    first_error = next((site.error for site in sites if site.error), None)
    return StudyCheck(study_name, columns, config.columns, sites, first_error)


def _check_site(
    study_name: str, config: StudyConfig, preprocessing: PreprocessingResult
) -> SiteCheck:
    """Plan the analysis of one site, which validates its cutoffs and contrasts."""
    planned = plan_study(study_name, config, preprocessing).preprocessing
    error = planned.error
    if error is None and planned.failure:
        error = StudyError(planned.failure)
    return SiteCheck(preprocessing, error)


def _read_study_columns(project: Project, keys: StudyKeys) -> dict[str, ColumnOverview]:
    """Return the columns of `data`, followed by the additional columns of `join.data`."""
    columns: dict[str, ColumnOverview] = {}
    encoding = FilesConfig.model_validate({"encoding": keys.get("encoding")}).encoding
    for section in list_file_sections(keys):
        paths = project.resolve_files(section.get("data"))
        if not paths:
            continue
        versions = tuple((path, path.stat().st_ctime_ns if path.exists() else 0) for path in paths)
        sheet = str(section["sheet"]) if section.get("sheet") else None
        for name, overview in _read_stacked_columns(versions, sheet, encoding).items():
            columns.setdefault(name, overview)
    return columns


@lru_cache(maxsize=8)
def _read_stacked_columns(
    versions: tuple[tuple[Path, int], ...], sheet: str | None, encoding: str | None
) -> dict[str, ColumnOverview]:
    """Summarize the columns of stacked files, including the column `file` that stacking adds.

    `versions` pairs each path with its change time, so that a modified file misses the cache.
    """
    paths = [path for path, _ in versions]
    tables = [read_file(path, None, sheet, encoding) for path in paths]
    names = dict.fromkeys(name for table in tables for name in table.columns)
    columns = {
        name: _summarize_column([table[name] for table in tables if name in table])
        for name in names
    }
    if len(paths) > 1 and "file" not in columns:
        file_labels = get_file_labels(paths)
        columns["file"] = ColumnOverview(
            nonblank_count=sum(len(table) for table in tables),
            levels={label: label for label in file_labels},
            preview=format_list(file_labels),
        )
    return columns


def _summarize_column(file_columns: list[TextColumn]) -> ColumnOverview:
    """Summarize one column, given its cells in each of the stacked files."""
    value_counts: Counter[str] = Counter()
    value_labels: dict[str, str] = {}
    for column in file_columns:
        value_labels.update(column.value_labels)
        for value, row_count in zip(column.values, column.value_counts.tolist(), strict=True):
            value_counts[value.strip()] += row_count
    del value_counts[""]

    if len(value_counts) > _MAX_SELECTABLE_LEVELS:
        examples = [value[:_MAX_EXAMPLE_LENGTH] for value in list(value_counts)[:_EXAMPLE_COUNT]]
        preview = f"{len(value_counts):,} different values, such as {format_list(examples)}"
        return ColumnOverview(value_counts.total(), {}, preview)

    levels = {}
    for value in natsorted(value_counts, key=lambda text: (parse_number(text) or 0, text)):
        value_label = value_labels.get(value, value)
        display_label = value if value_label == value else f"{value} = {value_label}"
        levels[collapse_whitespace(value)] = collapse_whitespace(display_label)
    return ColumnOverview(value_counts.total(), levels, _format_preview(list(levels.values())))


def _format_preview(display_labels: list[str]) -> str:
    labels = [label[:_MAX_PREVIEW_LEVEL_LENGTH] for label in display_labels]
    if len(labels) > _MAX_PREVIEW_LEVELS:
        labels = [*labels[:_EXAMPLE_COUNT], "…", f"{labels[-1]} ({len(labels)} different values)"]
    return ", ".join(labels)
