"""Creates manifests for the results of a project that was stored without them.

Formats 3 and 4 listed their files with checksums in hidden `.written` directories. Formats 1 and 2
listed none, and a copy of any project may have lost its lists. A study's `study.json` then shows
which paths are results. Those are recorded without checksums, so a run backs them up.
"""

import json
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from beyondmeans import paths
from beyondmeans.io.storage.manifests import PROJECT, FileChecksum, Manifest
from beyondmeans.io.storage.migrations import is_table_in_format
from beyondmeans.io.storage.study_files import get_fit_path
from beyondmeans.text import to_safe_filename

_WRITTEN_DIRECTORIES = (paths.RESULTS / ".written", paths.REPORTS / ".written")
_FORMAT_2_REQUESTS = ("entry", "counts", "models", "compare", "summarise", "report")
_FORMAT_2_META_TABLES = ("effects", "vcov", "pooled", "left_out")


def migrate_manifests() -> None:
    """Write a manifest for the project and for each stored study that has none."""
    for directory in _WRITTEN_DIRECTORIES:
        for list_path in sorted(directory.rglob("*.json")):
            _convert_written_list(list_path, list_path.relative_to(directory).as_posix()[:-5])

    has_project_manifest = Manifest.read(PROJECT) is not None
    stored_formats = []
    for study_file in sorted(paths.RESULTS.glob(f"*/*/{paths.STUDY_FILE}")):
        study_key = study_file.parent.relative_to(paths.RESULTS).as_posix()
        has_manifest = Manifest.read(study_key) is not None
        if not re.fullmatch(paths.STUDY_KEY_PATTERN, study_key):
            continue
        if has_manifest and has_project_manifest:
            continue
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored = json.loads(study_file.read_bytes())
            result_paths = _list_study_results(study_key, stored)
            stored_formats.append(stored["format"])
            if not has_manifest:
                entry = _find_entry(study_key, stored)
                Manifest(study_key, _to_unverified(result_paths), entry=entry).write()

    if stored_formats and not has_project_manifest:
        Manifest(PROJECT, _to_unverified(_list_project_results(max(stored_formats)))).write()
    for directory in _WRITTEN_DIRECTORIES:
        shutil.rmtree(directory, ignore_errors=True)


def _convert_written_list(list_path: Path, name: str) -> None:
    if Manifest.read(name) is not None:
        return
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(list_path.read_bytes())
        manifest = Manifest(name, entry=stored["entry"])
        current_records, earlier_records = stored["files"]
        for path, crc32, size, *_ in current_records + earlier_records:
            manifest.files.setdefault(path, []).append(FileChecksum(size, crc32))
        manifest.write()


def _to_unverified(result_paths: list[Path]) -> dict[str, list[FileChecksum]]:
    return {path.as_posix(): [] for path in result_paths if path.is_file()}


def _find_entry(study_key: str, stored: dict[str, Any]) -> str | None:
    with suppress(OSError, ValueError):
        return json.loads((paths.RESULTS / study_key / "requests/entry.json").read_bytes())
    study_id = stored["study"]
    site = stored["intake"]["split_value"]
    if site is None:
        return study_id
    return study_id.removesuffix(f"-{to_safe_filename(site)}")


def _list_study_results(study_key: str, stored: dict[str, Any]) -> list[Path]:
    study_paths = paths.StudyPaths(study_key)
    directory = study_paths.directory
    stored_format = stored["format"]
    models = stored["models"]
    results = [directory / paths.STUDY_FILE, study_paths.page]
    results += [directory / get_fit_path(model) for model in models]
    for table in paths.STUDY_TABLES:
        is_requested = table != "power" or stored["settings"].get("power")
        if is_requested and is_table_in_format(table, stored_format):
            results.append(directory / f"{table}.csv")
    for figure_path in study_paths.figure_directory.glob("*.svg"):
        if re.fullmatch(paths.FIGURE_NAME_PATTERN, figure_path.stem):
            results.append(figure_path)
    if stored_format <= 2:
        requests = [*_FORMAT_2_REQUESTS, *(f"fit-{to_safe_filename(model)}" for model in models)]
        results += [directory / "requests" / f"{request}.json" for request in requests]
    if stored_format >= 5:
        results.append(directory / paths.PERSON_LEVEL_FILE)
    return results


def _list_project_results(stored_format: int) -> list[Path]:
    # The names of the index's figures depend on the studies, so their directory identifies them.
    results = [
        path for suffix in ("svg", "html") for path in paths.REPORTS.glob(f"meta/*.{suffix}")
    ]
    if stored_format > 2:
        return [*results, *paths.INDEX_FILES, *paths.META_FILES]
    meta_tables = [paths.META / f"{name}.csv" for name in _FORMAT_2_META_TABLES]
    return [*results, *meta_tables, paths.METAFOR_SCRIPT, paths.SUMMARY, paths.INDEX]
