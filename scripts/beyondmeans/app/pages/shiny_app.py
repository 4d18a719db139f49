"""Assembles the Shiny application from the start page and the parts of the project page.

The URL's query parameters `project`, `study` and `tab` select what is displayed, so that a reload
restores it.
"""

from pathlib import Path

from htmltools import Tag, TagChild, tags
from shiny import App, Inputs, Outputs, Session, reactive, ui
from starlette.datastructures import QueryParams
from starlette.requests import Request

from beyondmeans.app.pages.check_tabs import register_check_tabs, render_check_tab
from beyondmeans.app.pages.form_panel import register_form, render_form
from beyondmeans.app.pages.page_state import PageState
from beyondmeans.app.pages.results_tab import register_results_tab, render_results_tab
from beyondmeans.app.pages.start_page import register_start_page, render_start_page
from beyondmeans.app.pages.study_menu import register_study_menu
from beyondmeans.app.pages.widgets import DialogManager, render_event_button
from beyondmeans.app.project.project_directory import Project
from beyondmeans.app.project.workspace import Workspace

_STATIC_DIRECTORY = Path(__file__).parents[1] / "static"


def create_shiny_app(workspace: Workspace) -> App:
    """Create the application. A URL without a known `project` gets the start page."""

    def render_page(request: Request) -> Tag:
        project = workspace.find_project(request.query_params.get("project"))
        if project is None:
            return _render_document("beyondmeans", [], render_start_page(workspace))
        return _render_project_page(project, request.query_params.get("tab"))

    def start_session(inputs: Inputs, outputs: Outputs, session: Session) -> None:
        with reactive.isolate():
            query = QueryParams(session.clientdata.url_search().removeprefix("?"))
        project = workspace.find_project(query.get("project"))
        if project is None:
            register_start_page(inputs, session, workspace)
            return
        state = PageState(project, query.get("study", ""))
        dialogs = DialogManager(inputs)
        register_form(inputs, outputs, state, dialogs)
        register_study_menu(inputs, session, state, dialogs)
        register_check_tabs(inputs, state)
        register_results_tab(inputs, state)

    return App(render_page, start_session, static_assets={"/static": _STATIC_DIRECTORY})


def _render_document(title: str, header_items: list[TagChild], body: Tag) -> Tag:
    head = ui.head_content(
        tags.link(rel="icon", href="static/icon.svg"),
        tags.link(rel="stylesheet", href="static/app.css"),
        tags.script(src="static/app.js", defer=True),
    )
    home_link = tags.a(
        tags.img(src="static/icon.svg", alt=""), "beyondmeans", href="./", title="All projects"
    )
    disconnection_alert = ui.div(
        "The connection to beyondmeans is lost. Your choices are saved: ",
        tags.a("reload the page", href=""),
        ", or start the application again.",
        id="disconnection-alert",
        role="alert",
        hidden=True,
    )
    return ui.page_bootstrap(
        head,
        ui.busy_indicators.use(spinners=False, pulse=False, fade=False),
        tags.header(home_link, *header_items),
        disconnection_alert,
        body,
        title=title,
        lang="en",
    )


def _render_project_page(project: Project, requested_tab: str | None) -> Tag:
    header_items: list[TagChild] = [
        ui.h1(project.name, title=str(project.directory)),
        render_event_button("Config file", "edit_config", class_="btn borderless"),
        ui.output_ui("download_menu"),
        ui.output_ui("run_button"),
    ]
    tabs = ui.navset_underline(
        ui.nav_panel("Columns", ui.output_ui("columns"), value="columns"),
        ui.nav_panel("Check", *render_check_tab(), value="check"),
        ui.nav_panel("Results", *render_results_tab(), value="results"),
        id="tab",
        selected=requested_tab if requested_tab in ("columns", "results") else "check",
    )
    sidebar = tags.aside(
        ui.div(ui.output_ui("study_menu"), class_="studies"), *render_form(), aria_label="Study"
    )
    body = ui.div(sidebar, tags.main(tabs), class_="project")
    return _render_document(f"{project.name} · beyondmeans", header_items, body)
