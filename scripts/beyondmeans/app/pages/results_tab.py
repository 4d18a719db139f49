"""The tab Results and the header's buttons: starts a run, and displays its progress and reports."""

from dataclasses import dataclass, field
from urllib.parse import quote

from htmltools import Tag, TagChild, TagList, tags
from shiny import Inputs, reactive, render, ui

from beyondmeans.app.forms.field_lookup import list_missing_field_labels
from beyondmeans.app.forms.study_draft import StudyDraft
from beyondmeans.app.pages.page_state import PageState, create_reactive_value, set_if_changed
from beyondmeans.app.pages.widgets import (
    SECONDARY_BUTTON_CLASS,
    render_event_button,
    render_template,
    show_warning,
)
from beyondmeans.app.project.config_editing import resolve_study_keys
from beyondmeans.errors import BeyondMeansError


@dataclass(frozen=True)
class _ReportViewerState:
    """All that the report viewer depends on.

    It excludes whether the reports are current, so that an edit of the config does not reload the
    report and reset its scroll position.

    Attributes:
        pages: For each page's path under `reports/`, its config entry, or None if it has none.
        version: Changes whenever the reports are written.
        study_name: The selected study.
    """

    pages: dict[str, str | None] = field(default_factory=dict)
    version: int = 0
    study_name: str | None = None


def render_results_tab() -> list[Tag]:
    return [ui.output_ui("run_status"), ui.output_ui("report")]


def register_results_tab(inputs: Inputs, state: PageState) -> None:
    """Register the outputs and handlers for runs, reports and downloads with the session."""
    project = state.project
    # Separate from `state.progress`, which changes every second during a run.
    is_busy = create_reactive_value(False)
    viewer_state = create_reactive_value(_ReportViewerState())

    @reactive.effect
    def update_is_busy() -> None:
        set_if_changed(is_busy, state.progress().is_busy)

    @reactive.effect
    def update_viewer_state() -> None:
        status = state.status()
        new_state = _ReportViewerState(status.pages, status.version, state.get_study_name())
        set_if_changed(viewer_state, new_state)

    @reactive.effect
    @reactive.event(inputs.start_run)
    def start_run() -> None:
        try:
            project.load_entries()
        except BeyondMeansError as error:
            show_warning(f"Not ready to run: {_describe_config_error(state, error)}")
            return
        project.runner.start()
        project.guessed_keys.clear()
        state.progress.set(project.runner.get_progress())
        ui.update_navset("tab", "results")

    @reactive.effect
    @reactive.event(inputs.cancel_run)
    def cancel_run() -> None:
        project.runner.cancel()

    @render.ui
    def run_button() -> TagChild:
        if is_busy():
            button_class = f"{SECONDARY_BUTTON_CLASS} busy"
            return render_event_button("Cancel the run", "cancel_run", class_=button_class)
        return render_event_button("Run analysis", "start_run", class_="btn btn-primary")

    @render.ui
    def download_menu() -> TagChild:
        return render_template(
            "downloads.html", project_key=project.key, status=state.status(), is_busy=is_busy()
        )

    @render.ui
    def run_status() -> TagChild:
        return render_template("status.html", progress=state.progress(), status=state.status())

    @render.ui
    def report() -> TagChild:
        if is_busy() or not viewer_state().pages:
            return None
        return _render_report_viewer(project.key, viewer_state())


def _describe_config_error(state: PageState, error: BeyondMeansError) -> str:
    """Name the empty required fields of the first incomplete study, or else describe `error`."""
    for study_name, written_keys in state.get_studies().items():
        keys = resolve_study_keys(state.config_text(), study_name)
        missing_labels = list_missing_field_labels(StudyDraft(study_name, keys, written_keys))
        if missing_labels:
            return f"in the study '{study_name}', fill in {', '.join(missing_labels)}."
    return str(error).removeprefix(f"{state.project.config_path}, ")


def _select_initial_page(viewer_state: _ReportViewerState) -> str:
    """Return the selected study's page if it has exactly one, and otherwise the index page."""
    study_pages = [
        page
        for page, entry_name in viewer_state.pages.items()
        if entry_name and entry_name == viewer_state.study_name
    ]
    if len(study_pages) == 1:
        return study_pages[0]
    return next(iter(viewer_state.pages))


def _format_page_title(page: str) -> str:
    section, _, name = page.removesuffix(".html").partition("/")
    if section == "index":
        return "All studies, and pooled results"
    if section == "pooled":
        return f"Pooled: {name}"
    return name


def _render_report_viewer(project_key: str, viewer_state: _ReportViewerState) -> TagList:
    """Render the frame and its page selector, which app.js keeps synchronized."""
    initial_page = _select_initial_page(viewer_state)
    urls = {page: f"reports/{project_key}/{quote(page)}" for page in viewer_state.pages}
    options = [
        tags.option(_format_page_title(page), value=url, selected=page == initial_page)
        for page, url in urls.items()
    ]
    toolbar = ui.div(
        tags.label("Report", for_="page"),
        tags.select(
            *options, id="page", class_="form-select form-select-sm", data_shiny_no_bind_input=True
        ),
        tags.a("Open in its own tab", href=urls[initial_page], target="_blank", id="page-link"),
        class_="toolbar",
    )
    return TagList(toolbar, tags.iframe(src=urls[initial_page], title="Report", id="page-frame"))
