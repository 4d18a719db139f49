"""The start page: creates a project from an upload or the example, or opens an existing one."""

from collections.abc import Awaitable, Callable
from datetime import datetime

from htmltools import Tag, TagChild, tags
from shiny import Inputs, Session, reactive, render, ui

from beyondmeans.app.pages import uploads
from beyondmeans.app.pages.page_state import create_reactive_value
from beyondmeans.app.pages.widgets import SECONDARY_BUTTON_CLASS, render_error, render_event_button
from beyondmeans.app.project.project_directory import Project
from beyondmeans.app.project.workspace import Workspace
from beyondmeans.errors import BeyondMeansError


def render_start_page(workspace: Workspace) -> Tag:
    return tags.main(
        ui.h1("Compare groups by more than their means"),
        ui.p(
            "Bring questionnaire data, say which columns are the groups and the items, and run. "
            "Your data never leave this computer.",
            class_="lead",
        ),
        ui.output_ui("start_error"),
        _render_new_project_section(),
        _render_existing_projects_section(workspace.list_projects()),
        class_="start",
    )


def _render_new_project_section() -> Tag:
    return tags.section(
        ui.h2("Start a project"),
        uploads.render_file_input("first_data", "Data file"),
        ui.p(
            uploads.FILE_FORMATS_HINT,
            " Exports from Qualtrics and the like work as they are.",
            class_="hint",
        ),
        render_event_button("Or open the example", "open_example", class_=SECONDARY_BUTTON_CLASS),
    )


def _render_existing_projects_section(projects: list[Project]) -> Tag:
    if projects:
        links = [_render_project_link(project) for project in projects]
        project_list = tags.ul(links, class_="projects")
    else:
        project_list = ui.p("None yet.", class_="muted")
    path_input = ui.input_text(
        "project_path", "A project in another folder", placeholder="Its path", width="100%"
    )
    open_button = render_event_button("Open", "open_path", class_=SECONDARY_BUTTON_CLASS)
    return tags.section(
        ui.h2("Earlier projects"), project_list, ui.div(path_input, open_button, class_="input-row")
    )


def _render_project_link(project: Project) -> Tag:
    modification_time = datetime.fromtimestamp(project.config_path.stat().st_mtime)
    details = tags.small(f"{modification_time:%d %b %Y, %H:%M} · {project.directory}")
    return tags.li(tags.a(tags.b(project.name), details, href=f"?project={project.key}"))


def register_start_page(inputs: Inputs, session: Session, workspace: Workspace) -> None:
    """Register the start page's event handlers and its error output with the current session."""
    error_message = create_reactive_value("")

    async def create_project_from_upload() -> Project:
        (upload,) = inputs.first_data()
        study_name, keys = await uploads.infer_uploaded_study(upload)
        project = workspace.create_project(study_name)
        config_text, _ = uploads.add_uploaded_study(project, "", upload, study_name, keys)
        project.save_config_text(config_text, base_text="")
        return project

    async def create_example_project() -> Project:
        return workspace.create_example_project()

    async def open_project_at_path() -> Project:
        return workspace.open_project(inputs.project_path())

    def register_navigation(input_id: str, get_project: Callable[[], Awaitable[Project]]) -> None:
        @reactive.effect
        @reactive.event(inputs[input_id])
        async def open_project_page() -> None:
            try:
                project = await get_project()
            except BeyondMeansError as error:
                error_message.set(str(error))
            else:
                await session.send_custom_message("open_project", {"project": project.key})

    register_navigation("first_data", create_project_from_upload)
    register_navigation("open_example", create_example_project)
    register_navigation("open_path", open_project_at_path)

    @render.ui
    def start_error() -> TagChild:
        return render_error(error_message())
