"""The jobs that copy a study's results from the cache to their documented paths."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from beyondmeans import paths
from beyondmeans.errors import BeyondMeansError
from beyondmeans.io.storage.manifests import Manifest, list_published_studies, load_manifest
from beyondmeans.io.storage.publication import publish_outputs
from beyondmeans.io.storage.study_files import (
    build_count_tables,
    get_fit_path,
    read_finished_study,
    read_study,
    read_tables,
    serialize_tables,
)
from beyondmeans.locks import acquire_lock
from beyondmeans.pipeline import cache
from beyondmeans.pipeline.job_plan import (
    ProjectPlan,
    get_planned_study_directory,
    read_plan,
)
from beyondmeans.pipeline.workers import JobOutputs
from beyondmeans.results import StudyResults


@contextmanager
def lock_published_files() -> Iterator[None]:
    """Serialize the jobs that publish, since two targets can both write a study or the index."""
    with acquire_lock(cache.PUBLICATION_LOCK, cache.LOCK_REMEDY):
        yield


def _read_planned_files(
    study_key: str,
) -> tuple[StudyResults, dict[Path, bytes], dict[Path, bytes]]:
    """Return a planned study, its JSON files and its tables of counts, by published path."""
    source = get_planned_study_directory(study_key)
    target = paths.StudyPaths(study_key).directory
    results = read_study(source, include_person_level=False).results
    json_files = {
        target / name: (source / name).read_bytes()
        for name in (paths.STUDY_FILE, paths.PERSON_LEVEL_FILE)
    }
    tables = serialize_tables(build_count_tables(results))
    return results, json_files, {target / f"{name}.csv": tables[name] for name in tables}


def publish_study(
    study_key: str,
    fit_paths: dict[str, Path],
    table_paths: list[Path],
    page_path: Path,
    figure_directory: Path,
    backup_directory: Path,
) -> JobOutputs:
    """Replace a study's published files with its finished results, or with its failure."""
    plan = read_plan()
    study = plan.studies[study_key]
    study_paths = paths.StudyPaths(study_key)
    results, json_files, count_files = _read_planned_files(study_key)
    contents = json_files | count_files | {study_paths.page: cache.read_output(page_path)}
    for model_name, path in fit_paths.items():
        contents[study_paths.directory / get_fit_path(model_name)] = cache.read_output(path)
    for path in table_paths:
        contents[study_paths.directory / path.name] = cache.read_output(path)
    for path in sorted(figure_directory.glob("*.svg")):
        contents[study_paths.figure_directory / path.name] = cache.read_output(path)

    diagnostics_paths = {path.stem: path for path in table_paths if path.stem == "diagnostics"}
    has_estimates = (
        bool(fit_paths) and not results.add_tables(read_tables(diagnostics_paths)).failure
    )
    manifest = Manifest(
        study_key, key=study.publish_job.key, config_id=plan.config_id, entry=study.entry
    )
    with lock_published_files():
        # A page that reports a failure is no successor to finished results, which stay together.
        back_up_all = load_manifest(study_key).has_fits and not has_estimates
        publish_outputs(manifest, contents, backup_directory, back_up_all=back_up_all)
    return {"stamp": b""}


def publish_counts(backup_directory: Path) -> JobOutputs:
    """Publish the counts of every study whose finished results are not current.

    Earlier fits, estimates and reports stay in place, with the `study.json` that describes them.
    """
    plan = read_plan()
    with lock_published_files():
        for study_key, study in plan.studies.items():
            stored = load_manifest(study_key)
            if stored.is_current(study.publish_job.key):
                continue
            _, json_files, count_files = _read_planned_files(study_key)
            if stored.has_fits:
                manifest = replace(stored, key=None)
                publish_outputs(manifest, count_files, backup_directory, keep_other_files=True)
            else:
                manifest = Manifest(study_key, config_id=plan.config_id, entry=study.entry)
                publish_outputs(manifest, json_files | count_files, backup_directory)
    return {"stamp": b""}


def list_vanished_studies(plan: ProjectPlan) -> list[str]:
    """Return the keys of published sites and pooled distributions that the plan no longer has.

    Studies of another config file, or of an entry that was removed, are not among them.
    """
    entries = {study.entry for study in plan.studies.values()} - {None}
    vanished = []
    for study_key in list_published_studies():
        if study_key in plan.studies:
            continue
        manifest = load_manifest(study_key)
        is_of_this_config = manifest.config_id in (None, plan.config_id)
        if is_of_this_config and (manifest.entry in entries or study_key.startswith("pooled/")):
            vanished.append(study_key)
    return vanished


def validate_result(path: Path, study_key: str) -> JobOutputs:
    """Fail if a published study has no file at `path`, or has no estimates to put in it."""
    is_count_table = path.suffix == ".csv" and path.stem in paths.COUNT_TABLES
    if is_count_table:
        results = read_study(get_planned_study_directory(study_key), False).results
    else:
        results = read_finished_study(paths.StudyPaths(study_key).directory, False).results
    reason = results.failure or results.preprocessing.skipped
    if reason is None and not path.exists():
        reason = "Its config and data call for no such file."
    if reason is not None:
        raise BeyondMeansError(f"{path} cannot be built for study '{results.study_id}'. {reason}")
    return {}
