"""Serves a project's reports, and ZIP archives of its files."""

import os
import re
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import mkstemp

from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse
from starlette.routing import Route

from beyondmeans import paths
from beyondmeans.app.project.project_directory import CONFIG_PATH, Project
from beyondmeans.app.project.workspace import Workspace
from beyondmeans.app.shareable_config import format_shareable_config, has_private_values
from beyondmeans.errors import ConfigError
from beyondmeans.io.storage.manifests import PROJECT, Manifest
from beyondmeans.io.storage.study_files import find_unshareable_studies

# The files of an archive. A value replaces the content of the file at that path.
ArchiveFiles = Mapping[Path, bytes | None]


_MANIFEST_PATTERN = (
    rf"(?:results|reports)/manifests/(?P<manifest>{PROJECT}|{paths.STUDY_KEY_PATTERN})\.json"
)
_META_FIGURE_OR_PAGE_PATTERN = r"reports/meta/[^/]+\.(?:svg|html)"
# An allowlist, since any other file that the user keeps among the results may hold data.
_SHAREABLE_PATH = re.compile(
    "|".join([paths.RESULT_PATH_PATTERN, _MANIFEST_PATTERN, _META_FIGURE_OR_PAGE_PATTERN])
)


def _list_output_files(project: Project) -> list[Path]:
    """Return the paths under `results/` and `reports/`, except hidden ones such as the cache."""
    return [
        path
        for directory in (paths.RESULTS, paths.REPORTS)
        for path in sorted((project.directory / directory).rglob("*"))
        if not any(part.startswith(".") for part in path.relative_to(project.directory).parts)
    ]


def _list_shareable_results(project: Project) -> list[Path]:
    """Return the documented results, except `person_level.json`, symbolic links and data files.

    Studies of an earlier format are omitted, and so are project-level files that may quote them.
    """
    data_paths = set(project.list_data_files())
    omitted_names = find_unshareable_studies(project.directory)
    manifest = Manifest.read(PROJECT, project.directory) or Manifest(PROJECT)
    if omitted_names and (not manifest.config_id or omitted_names & manifest.linked_studies.keys()):
        omitted_names.add(PROJECT)
    results = []
    for path in _list_output_files(project):
        relative_path = path.relative_to(project.directory)
        match = _SHAREABLE_PATH.fullmatch(relative_path.as_posix())
        if not match or path.is_symlink() or path.resolve() in data_paths:
            continue
        manifest_name = match["manifest"] or paths.find_study_key(relative_path) or PROJECT
        if manifest_name not in omitted_names:
            results.append(path)
    return results


def _list_config_files(project: Project) -> list[Path]:
    return [project.directory / CONFIG_PATH, *project.list_study_sheets()]


def _list_shareable_config_files(project: Project) -> ArchiveFiles:
    """Return the config as written if it has no private values, and none if it is invalid."""
    try:
        entries = project.load_entries()
    except ConfigError:
        return {}
    if any(map(has_private_values, entries.values())):
        return {project.directory / CONFIG_PATH: format_shareable_config(entries).encode()}
    return dict.fromkeys(_list_config_files(project))


def _list_tables(project: Project) -> ArchiveFiles:
    results = _list_shareable_results(project)
    return {path: None for path in results if path.suffix in (".csv", ".docx")}


def _list_figures(project: Project) -> ArchiveFiles:
    return {path: None for path in _list_shareable_results(project) if path.suffix == ".svg"}


def _list_shareable_files(project: Project) -> ArchiveFiles:
    results = dict.fromkeys(_list_shareable_results(project))
    return {**_list_shareable_config_files(project), **results}


def _list_all_files(project: Project) -> ArchiveFiles:
    return dict.fromkeys(
        [*_list_config_files(project), *_list_output_files(project), *project.list_data_files()]
    )


ARCHIVES: dict[str, Callable[[Project], ArchiveFiles]] = {
    "tables": _list_tables,
    "figures": _list_figures,
    "project": _list_shareable_files,
    "project-with-data": _list_all_files,
}


def _write_archive(project: Project, files: ArchiveFiles) -> str:
    """Write those `files` that are inside the project to a temporary file, and return its path."""
    descriptor, archive_path = mkstemp(suffix=".zip")
    with (
        os.fdopen(descriptor, "wb") as file,
        zipfile.ZipFile(
            file, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
        ) as archive,
    ):
        for path in filter(project.contains_path, files):
            name = path.relative_to(project.directory).as_posix()
            content = files[path]
            if content is None:
                archive.write(path, name)
            else:
                archive.writestr(name, content)
    return archive_path


def create_download_routes(workspace: Workspace) -> list[Route]:
    """Return the routes `/reports/PROJECT/PATH` and `/download/PROJECT/KIND`."""

    def find_project(request: Request) -> Project:
        project = workspace.find_project(request.path_params["project"])
        if project is None:
            raise HTTPException(404, "There is no such project.")
        return project

    def serve_report(request: Request) -> FileResponse:
        project = find_project(request)
        directory = project.directory / paths.REPORTS
        path = Path(os.path.realpath(directory / request.path_params["path"].replace("\0", "")))
        is_report = path.is_relative_to(directory) and path.is_file()
        if not is_report or path in project.list_data_files():
            raise HTTPException(404, "There is no such report. Run the analysis to make it.")
        return FileResponse(path)

    def serve_archive(request: Request) -> FileResponse:
        project = find_project(request)
        kind = request.path_params["kind"]
        if kind not in ARCHIVES:
            raise HTTPException(404, "There is no such download.")
        archive_path = _write_archive(project, ARCHIVES[kind](project))
        return FileResponse(
            archive_path,
            filename=f"{project.name}-{kind}.zip",
            background=BackgroundTask(os.unlink, archive_path),
        )

    return [
        Route("/reports/{project}/{path:path}", serve_report),
        Route("/download/{project}/{kind}", serve_archive),
    ]
