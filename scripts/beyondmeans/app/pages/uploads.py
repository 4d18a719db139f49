"""Receives a data file from the browser and adds it to a project."""

import asyncio
from pathlib import Path

from htmltools import Tag
from shiny import ui
from shiny.types import FileInfo

from beyondmeans.app.access_control import (
    MAX_UPLOAD_BYTES,
    MAX_UPLOAD_MEGABYTES,
    UPLOAD_TOO_LARGE_MESSAGE,
)
from beyondmeans.app.project.config_editing import StudyKeys, parse_studies, set_study_keys
from beyondmeans.app.project.project_directory import Project, find_unused_name
from beyondmeans.app.project.study_inspection import infer_study

FILE_FORMATS_HINT = f"CSV, Excel, SPSS, Stata, SAS, R or Parquet, up to {MAX_UPLOAD_MEGABYTES} MB."


def render_file_input(input_id: str, label: str) -> Tag:
    """Render a file input. app.js rejects a file above `data-max-bytes` before it is sent."""
    file_input = ui.input_file(
        input_id, label, button_label="Choose a file…", placeholder="or drop it here", width="100%"
    )
    size_error = ui.div(UPLOAD_TOO_LARGE_MESSAGE, class_="message error", role="alert", hidden=True)
    return ui.div(file_input, size_error, data_max_bytes=MAX_UPLOAD_BYTES)


async def infer_uploaded_study(upload: FileInfo) -> tuple[str, StudyKeys]:
    """Run `infer_study` in a thread, while the page shows a progress indicator."""
    with ui.Progress() as progress:
        progress.set(None, "Reading the file…")
        return await asyncio.to_thread(infer_study, Path(upload["datapath"]), upload["name"])


def store_uploaded_file(project: Project, upload: FileInfo) -> str:
    """Store an upload in the project, and return its path as the key `data` takes it."""
    return project.store_upload(Path(upload["datapath"]), upload["name"])


def add_uploaded_study(
    project: Project, config_text: str, upload: FileInfo, study_name: str, keys: StudyKeys
) -> tuple[str, str]:
    """Store an upload, and add a study with the inferred `keys` to `config_text`.

    Returns:
        The new config text, which the caller saves, and the study's name, which has a numeric
        suffix if `study_name` is in use.
    """
    study_name = find_unused_name(study_name, parse_studies(config_text))
    project.guessed_keys[study_name] = set(keys) - {"data"}
    keys = keys | {"data": store_uploaded_file(project, upload)}
    return set_study_keys(config_text, study_name, keys), study_name
