"""The jobs that come before the fits: counting, planning, compiling and the meta-analysis export.

Each function returns the contents of its rule's outputs, by output name.
"""

import hashlib
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from beyondmeans import paths
from beyondmeans.backends import toolchain
from beyondmeans.config.study import StudyConfig
from beyondmeans.io.storage.atomic_files import write_file
from beyondmeans.io.storage.manifest_migration import migrate_manifests
from beyondmeans.io.storage.manifests import PROJECT, Manifest, OutputConflictError, load_manifest
from beyondmeans.io.storage.study_files import get_fit_path, list_fitted_tables, serialize_study
from beyondmeans.meta_analysis.pooled_distributions import build_pooled_studies
from beyondmeans.pipeline import cache
from beyondmeans.pipeline.index_jobs import build_export_files, update_index
from beyondmeans.pipeline.job_graph import build_jobs
from beyondmeans.pipeline.job_plan import (
    PLAN_FILE,
    PUBLISH_STAMP,
    ProjectPlan,
    StudyJobs,
    get_job_directory,
    get_planned_study_directory,
    read_plan,
)
from beyondmeans.pipeline.publish_jobs import list_vanished_studies
from beyondmeans.pipeline.run_state import (
    CRASH_MARKER,
    ConfigSnapshot,
    compute_counts_key,
    compute_source_digest,
)
from beyondmeans.pipeline.workers import JobOutputs
from beyondmeans.preprocessing.entry import preprocess_files
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.results import StudyResults
from beyondmeans.steps.study_plan import plan_fits, plan_studies
from beyondmeans.text import compute_digest, escape_control_characters

_MAX_PRINTED_ERRORS = 10


def snapshot_config(snapshot: str, run_directory: Path) -> JobOutputs:
    """Start a run's directory with its config, and remove those of earlier runs."""
    cache.remove_others(cache.RUNS, [run_directory])
    return {"snapshot": snapshot.encode()}


def aggregate_counts(config_json: str, counts_key: str) -> JobOutputs:
    """Read one config entry's files, and count each of its studies.

    Invalid data are a result, not an error, so that they stop no other entry.
    """
    config = StudyConfig.model_validate(json.loads(config_json))
    sites = preprocess_files(config)
    checksums = {}
    if not all(site.failure for site in sites):
        checksums = {path.as_posix(): _compute_file_checksum(path) for path in config.files}
    if not counts_key.startswith(compute_counts_key(config)):
        sites = [PreprocessingResult(failure="The data changed during the run. Run again.")]
    # These errors quote respondents' cells, so they go to the terminal and to no file.
    errors = [str(site.error) for site in sites if site.error and str(site.error) != site.failure]
    for error in errors[:_MAX_PRINTED_ERRORS]:
        print(escape_control_characters(error), file=sys.__stdout__, flush=True)
    return _serialize_counts(sites, checksums)


def record_counting_crash(counts_directory: Path, message: str) -> JobOutputs:
    """Make a crash of `aggregate_counts` the failure of that entry alone, for this run."""
    write_file(counts_directory / CRASH_MARKER, message)
    failure = f"The data could not be read. {message}"
    return _serialize_counts([PreprocessingResult(failure=failure)], {})


def _compute_file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def _serialize_counts(
    sites: Sequence[PreprocessingResult], checksums: Mapping[str, str]
) -> JobOutputs:
    stored = {"sites": [site.to_json() for site in sites], "checksums": checksums}
    return {"counts": json.dumps(stored).encode()}


def _iter_studies(
    entries: Mapping[str, StudyConfig], counts_paths: Sequence[Path]
) -> Iterator[tuple[str, str | None, StudyResults]]:
    """Yield the key, entry and planned results of each study, and of each pooled distribution."""
    stored = dict(zip(entries, map(json.loads, map(cache.read_output, counts_paths)), strict=True))
    sites = ([*map(PreprocessingResult.from_json, item["sites"])] for item in stored.values())
    studies = list(plan_studies(entries, sites))
    for entry, results in studies:
        checksums = stored[entry]["checksums"]
        yield f"studies/{results.study_id}", entry, replace(results, checksums=checksums)
    for results in build_pooled_studies([results for _, results in studies]):
        yield f"pooled/{results.study_id}", None, results


def _list_planned_paths(
    study_key: str, config: StudyConfig, model_names: Sequence[str]
) -> list[Path]:
    """Return the paths of a study's results, except its figures, whose names are not yet known."""
    study_paths = paths.StudyPaths(study_key)
    names: list[str | Path] = [paths.STUDY_FILE, paths.PERSON_LEVEL_FILE]
    names += map(get_fit_path, model_names)
    if model_names:
        names += [f"{table}.csv" for table in (*paths.COUNT_TABLES, *list_fitted_tables(config))]
    return [study_paths.page, *(study_paths.directory / name for name in names)]


def _validate_planned_paths(
    planned_paths: Mapping[str, Sequence[Path]], entries: Mapping[str, StudyConfig]
) -> None:
    """Stop the run if a result would replace a data file, an edited file or a foreign file.

    Args:
        planned_paths: By the name of their manifest.
    """
    data_paths = {path.resolve() for config in entries.values() for path in config.files}
    data_names = {path.name for path in data_paths}
    conflicting_paths = []
    for name, result_paths in planned_paths.items():
        conflicting_paths += load_manifest(name).find_conflicting_paths(result_paths)
        conflicting_paths += [
            path
            for path in result_paths
            if path.name in data_names and path.resolve() in data_paths
        ]
    if conflicting_paths:
        raise OutputConflictError(conflicting_paths)


def plan_project(
    snapshot_path: Path, counts_paths: list[Path], backup_directory: Path
) -> JobOutputs:
    """Write the plan, prune the cache, and mark earlier results as outdated.

    The marks are set before any fit starts, so that they are there however the run ends.
    """
    snapshot = ConfigSnapshot.model_validate_json(cache.read_output(snapshot_path))
    entries = {
        name: StudyConfig.model_validate(json.loads(text))
        for name, text in snapshot.entries.items()
    }
    source_digest = compute_source_digest()
    studies = {}
    study_digests = []
    contents = {}
    planned_paths: dict[str, Sequence[Path]] = {PROJECT: (*paths.INDEX_FILES, *paths.META_FILES)}
    for study_key, entry, results in _iter_studies(entries, counts_paths):
        fits = plan_fits(results)
        files = serialize_study(results, list(fits))
        for name, content in files.items():
            contents[get_planned_study_directory(study_key) / name] = content
        study_digests.append(compute_digest(*files.values()))
        jobs = build_jobs(results, fits, source_digest, study_digests[-1])
        studies[study_key] = StudyJobs(entry=entry, jobs={job.name: job for job in jobs})
        planned_paths[study_key] = _list_planned_paths(study_key, results.config, list(fits))
    plan = ProjectPlan(
        run_name=snapshot_path.parent.name,
        project_key=snapshot.project_key,
        config_id=snapshot.config_id,
        export_key=compute_digest(source_digest, *study_digests),
        studies=studies,
    )

    migrate_manifests()
    planned_paths |= dict.fromkeys(list_vanished_studies(plan), ())
    _validate_planned_paths(planned_paths, entries)
    _prepare_cache(plan, counts_paths)
    cache.write_outputs(cache.PLAN, contents | {PLAN_FILE: plan.model_dump_json().encode()})
    project_manifest = load_manifest(PROJECT)
    project_manifest.write()
    if project_manifest.files or any(load_manifest(key).files for key in studies):
        update_index(backup_directory)
    return {}


def _prepare_cache(plan: ProjectPlan, counts_paths: Sequence[Path]) -> None:
    """Remove what cannot be used, and tell Snakemake which studies are published already."""
    used_directories = {plan.export_directory, *(path.parent for path in counts_paths)}
    used_logs = {paths.LOGS / "counts" / f"{path.parent.name}.log" for path in counts_paths}
    for study_key, study in plan.studies.items():
        used_directories |= {get_job_directory(study_key, job) for job in study.jobs.values()}
        used_logs |= {paths.LOGS / study_key / f"{name}.log" for name in study.jobs}
        stamp_directory = get_job_directory(study_key, study.publish_job)
        manifest = Manifest.read(study_key)
        if manifest is None or not manifest.is_current(study.publish_job.key):
            cache.remove_job_directories([stamp_directory])
        elif not cache.is_complete(stamp_directory):
            # Results that are current need no cached fit, so deleting the cache refits nothing.
            cache.write_outputs(stamp_directory, {stamp_directory / PUBLISH_STAMP: b""})
    cache.prune_cache(used_directories)
    if not toolchain.is_built():
        cache.remove_job_directories([cache.COMPILED])
    cache.remove_others(paths.LOGS / "runs", [paths.LOGS / "runs" / plan.run_name])
    used_logs.add(paths.LOGS / "exports" / f"{plan.export_key}.log")
    for pattern in ("counts/*.log", "exports/*.log", "studies/*/*.log", "pooled/*/*.log"):
        for log_path in set(paths.LOGS.glob(pattern)) - used_logs:
            log_path.unlink()


def compile_model() -> JobOutputs:
    """Install CmdStan and compile the Stan program, unless the user's cache has them."""
    return {"stamp": toolchain.ensure_executable().parent.name.encode()}


def export_effects() -> JobOutputs:
    """Compute every study's effect sizes from its counts, and pool them."""
    return {path.stem: content for path, content in build_export_files(read_plan()).items()}
