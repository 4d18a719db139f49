"""Publishes the project-level files: the summary, the findings, the index and the export.

They describe the results that are published at the time, whether or not those are current.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from beyondmeans import bundle, paths
from beyondmeans.errors import BeyondMeansError, StudyError
from beyondmeans.io.csv_tables import read_csv_table, serialize_csv_table
from beyondmeans.io.storage.atomic_files import write_file
from beyondmeans.io.storage.manifests import PROJECT, Manifest, load_manifest
from beyondmeans.io.storage.publication import publish_outputs
from beyondmeans.io.storage.study_files import read_finished_study, read_study
from beyondmeans.meta_analysis.export import build_meta_tables
from beyondmeans.meta_analysis.export_schemas import META_SCHEMAS
from beyondmeans.pipeline import cache
from beyondmeans.pipeline.job_plan import (
    OUTCOME_FILE,
    ProjectPlan,
    get_planned_study_directory,
    read_plan,
)
from beyondmeans.pipeline.publish_jobs import list_vanished_studies, lock_published_files
from beyondmeans.pipeline.workers import JobOutputs
from beyondmeans.report.findings import Finding, build_findings_table, iter_findings
from beyondmeans.report.index.index_page import render_index
from beyondmeans.report.word_document import render_findings_document
from beyondmeans.results import StudyResults
from beyondmeans.text import compute_digest

_SUMMARY_SCHEMA = pl.Schema(
    {"study": str, "status": str, "reason": str, "n": int, "groups": int, "verdict": str}
)
_OUTDATED = (
    "Its published results are outdated: they were made with earlier settings, data or code."
)
_MAX_TERMINAL_LINES = 10


@dataclass
class StudyStatus:
    """The state of one study's published results.

    Attributes:
        results: The published study if that is current, and otherwise the planned one.
        is_planned: False for a site that only an earlier plan had.
        has_page: Whether the index links its page.
    """

    study_key: str
    results: StudyResults
    status: str
    reason: str | None = None
    is_planned: bool = True
    is_current: bool = False
    has_page: bool = False
    findings: list[Finding] = field(default_factory=list)

    @property
    def is_pooled(self) -> bool:
        return self.study_key.startswith("pooled/")

    @property
    def name(self) -> str:
        if self.is_pooled:
            return f"pooled {self.results.study_id}"
        return self.results.study_id

    def to_summary_row(self) -> dict[str, Any]:
        row: dict[str, Any] = {"study": self.name, "status": self.status, "reason": self.reason}
        preprocessing = self.results.preprocessing
        counts = self.results.group_counts
        if counts is not None:
            row["n"] = preprocessing.design_statistics.get("people") or int(counts.table.sum())
            row["groups"] = len(counts.groups)
        elif preprocessing.summary:
            row["n"] = sum(group["n"] for group in preprocessing.summary.values())
            row["groups"] = len(preprocessing.summary)
        if self.status == "ok":
            row["verdict"] = _format_verdict(self.results)
        return row


def _format_verdict(results: StudyResults) -> str:
    """With crossed columns, give each one's verdict: the overall one may be due to just one."""
    labels = dict(results.tables["column_verdicts"].select("column", "label").rows())
    parts = [f"{column}: {label}" for column, label in labels.items()]
    if all(column == results.config.moderator for column in labels):
        parts.insert(0, results.tables["verdict"]["label"][0])
    return "; ".join(parts)


def _read_published_study(study_key: str) -> StudyResults:
    directory = paths.StudyPaths(study_key).directory
    return read_finished_study(directory, include_person_level=False).results


def _classify_study(study_key: str, results: StudyResults, status_if_counted: str) -> StudyStatus:
    if results.failure:
        return StudyStatus(study_key, results, "failed", results.failure)
    if results.preprocessing.skipped:
        return StudyStatus(study_key, results, "skipped", results.preprocessing.skipped)
    if results.group_counts is None:
        return StudyStatus(study_key, results, "summarised")
    return StudyStatus(study_key, results, status_if_counted)


def _list_outdated_findings(study_key: str) -> list[Finding]:
    """Return the findings of earlier results, each marked as outdated in its title and caution.

    Results that cannot be verified against their checksums give none, as they may have been edited.
    """
    if not load_manifest(study_key).is_intact():
        return []
    with suppress(StudyError):
        results = _read_published_study(study_key)
        if not results.failure and results.group_counts is not None:
            title = f"Outdated: {results.config.title or results.study_id}"
            results = replace(results, config=results.config.model_copy(update={"title": title}))
            return [
                replace(finding, caution=f"{_OUTDATED} {finding.caution or ''}".strip())
                for finding in iter_findings(results)
            ]
    return []


def _get_study_status(plan: ProjectPlan, study_key: str, has_crashed: bool) -> StudyStatus:
    manifest = load_manifest(study_key)
    if manifest.is_current(plan.studies[study_key].publish_job.key):
        status = _classify_study(study_key, _read_published_study(study_key), "ok")
        if status.status == "ok":
            status.findings = list(iter_findings(status.results))
        return replace(status, is_current=True, has_page=True)

    directory = get_planned_study_directory(study_key)
    results = read_study(directory, include_person_level=False).results
    if has_crashed and not results.failure:
        failure = f"A job crashed or was stopped. See {paths.LOGS / study_key}, and run again."
        results = replace(results, failure=failure)
    status = _classify_study(study_key, results, "counted")
    if manifest.has_fits:
        status.findings = _list_outdated_findings(study_key)
        status.reason = f"{status.reason or ''} {_OUTDATED}".strip()
        if status.status != "failed":
            status.status = "outdated"
            status.has_page = paths.StudyPaths(study_key).page.exists()
    return status


def _get_vanished_status(study_key: str) -> StudyStatus | None:
    """Return the status of a site or pooled distribution that only an earlier plan had."""
    with suppress(StudyError):
        results = read_study(paths.StudyPaths(study_key).directory, False).results
        findings = _list_outdated_findings(study_key)
        return StudyStatus(study_key, results, "outdated", _OUTDATED, False, findings=findings)
    return None


def build_export_files(plan: ProjectPlan) -> dict[Path, bytes]:
    """Return the tables and the R script of the meta-analysis, by published path."""
    if cache.is_complete(plan.export_directory):
        return {
            path: cache.read_output(plan.export_directory / path.name) for path in paths.META_FILES
        }
    study_keys = (key for key in plan.studies if key.startswith("studies/"))
    studies = [read_study(get_planned_study_directory(key)).results for key in study_keys]
    files = {
        paths.META / f"{name}.csv": serialize_csv_table(table)
        for name, table in build_meta_tables(studies).items()
    }
    files[paths.METAFOR_SCRIPT] = (bundle.TEMPLATE_DIRECTORY / "metafor.R").read_bytes()
    return files


def update_index(
    backup_directory: Path, crashed_studies: Sequence[str] = (), retire_vanished: bool = False
) -> JobOutputs:
    """Publish the project-level files, and store the summary for the terminal.

    Args:
        crashed_studies: The keys of the studies with a job that failed in this run.
        retire_vanished: Move the results of vanished sites to the backup directory. Only a
            complete run does, so that a partial one leaves all earlier fits in place.
    """
    _update_index(backup_directory, crashed_studies, retire_vanished)
    return {}


def _update_index(
    backup_directory: Path, crashed_studies: Sequence[str], retire_vanished: bool
) -> list[StudyStatus]:
    plan = read_plan()
    with lock_published_files():
        statuses = [_get_study_status(plan, key, key in crashed_studies) for key in plan.studies]
        for study_key in list_vanished_studies(plan):
            stored = load_manifest(study_key)
            if retire_vanished or not stored.has_fits:
                publish_outputs(stored, {}, backup_directory)
            elif status := _get_vanished_status(study_key):
                statuses.append(status)
        _publish_project_files(plan, statuses, backup_directory)
    write_file(cache.RUNS / plan.run_name / OUTCOME_FILE, _format_outcome(statuses))
    return statuses


def render_project_index(target: str, backup_directory: Path) -> JobOutputs:
    """Publish the project-level files at the end of the target `all`, `meta` or `counts`.

    Invalid data and failure to converge are results, so this is the only job that they fail.
    """
    statuses = _update_index(backup_directory, (), retire_vanished=target == "all")
    if any(status.status == "failed" for status in statuses):
        raise BeyondMeansError(_format_outcome(statuses))
    return {"stamp": b""}


def _publish_project_files(
    plan: ProjectPlan, statuses: Sequence[StudyStatus], backup_directory: Path
) -> None:
    stored = load_manifest(PROJECT)
    listed = [status for status in statuses if not status.is_pooled or status.status == "outdated"]
    summary = pl.DataFrame([status.to_summary_row() for status in listed], _SUMMARY_SCHEMA)
    studies = [status for status in statuses if not status.is_pooled]
    findings = [finding for status in studies for finding in status.findings]
    contents = {
        paths.SUMMARY: serialize_csv_table(summary),
        paths.FINDINGS: serialize_csv_table(build_findings_table(findings)),
    }
    # An earlier export is replaced under any target, since nothing in it could mark it outdated.
    had_export = any(path.as_posix() in stored.files for path in paths.META_FILES)
    has_export = had_export or cache.is_complete(plan.export_directory)
    pages = [status.study_key for status in statuses if status.has_page]

    manifest = Manifest(
        PROJECT,
        key=compute_digest(plan.export_key, str(has_export), *pages, *contents.values()),
        config_id=plan.config_id,
        contents=_list_table_contents(studies),
        linked_studies={key: plan.studies[key].entry for key in pages},
    )
    if all(status.is_current for status in statuses):
        manifest.completed_project_key = plan.project_key
    if manifest.key and stored.is_current(manifest.key):
        replace(manifest, files=stored.files).write()
        return

    meta_tables = build_meta_tables([])
    if has_export:
        contents |= build_export_files(plan)
        for name, schema in META_SCHEMAS.items():
            meta_tables[name] = read_csv_table(contents[paths.META / f"{name}.csv"], schema)
    study_ids = [key.removeprefix("studies/") for key in pages if key.startswith("studies/")]
    pooled_ids = [key.removeprefix("pooled/") for key in pages if key.startswith("pooled/")]
    page, linked_files = render_index(summary, meta_tables, study_ids, pooled_ids, findings)
    contents |= {paths.REPORTS / path: text.encode() for path, text in linked_files.items()}
    contents[paths.INDEX] = page.encode()
    contents[paths.FINDINGS_DOCUMENT] = render_findings_document(findings)

    # Rows of a study that the new tables lack have no successor, so the old tables are backed up.
    loses_rows = stored.contents is None or not set(stored.contents) <= set(manifest.contents or ())
    publish_outputs(manifest, contents, backup_directory, back_up_all=loses_rows)


def _list_table_contents(studies: Sequence[StudyStatus]) -> list[str]:
    """Name each study that has rows in the export, and each that has rows in the findings."""
    contents = []
    for status in studies:
        has_effects = status.results.group_counts or status.results.preprocessing.summary
        if status.is_planned and has_effects:
            contents.append(f"effects of {status.study_key}")
        if status.findings:
            contents.append(f"findings of {status.study_key}")
    return contents


def _truncate_lines(lines: list[str]) -> list[str]:
    omitted_count = len(lines) - _MAX_TERMINAL_LINES
    if omitted_count <= 0:
        return lines
    return [*lines[:_MAX_TERMINAL_LINES], f"... and {omitted_count} more, in the reports."]


def _format_outcome(statuses: Sequence[StudyStatus]) -> str:
    """Return the warnings, the reasons for failures, and the number of studies by status."""
    studies = [status for status in statuses if not status.is_pooled]
    warnings = {
        warning: status.name
        for status in studies
        for warning in status.results.preprocessing.warnings
    }
    lines = _truncate_lines([f"Warning, {name}: {warning}" for warning, name in warnings.items()])
    for kind in ("skipped", "failed"):
        matching = (status for status in statuses if status.status == kind)
        lines += _truncate_lines(
            [f"{kind.title()}, {status.name}: {status.reason}" for status in matching]
        )
    totals = Counter(status.status for status in studies)
    lines.append(f"Studies: {', '.join(f'{count} {kind}' for kind, count in totals.items())}.")
    return "\n".join(lines)
