"""The tabs Columns and Check, which display the latest check of the selected study."""

from typing import Any

import numpy as np
from htmltools import Tag, TagChild
from numpy.typing import NDArray
from shiny import Inputs, reactive, render, ui

from beyondmeans.app.forms.field_lookup import get_key_label, list_missing_field_labels
from beyondmeans.app.forms.study_draft import StudyDraft
from beyondmeans.app.pages.page_state import PageState, create_reactive_value, set_if_changed
from beyondmeans.app.pages.widgets import render_template
from beyondmeans.app.project.study_inspection import SiteCheck, StudyCheck
from beyondmeans.counts import CellCounts
from beyondmeans.errors import ConfigError
from beyondmeans.estimands.classical_tests import compute_descriptives
from beyondmeans.report.terminal import format_design_lines, format_respondent_count

# In a histogram's SVG coordinates, each possible score is one unit wide.
_HISTOGRAM_HEIGHT = 100
_BAR_MARGIN = 0.06
_BAR_WIDTH = 1 - 2 * _BAR_MARGIN

_MAX_TICK_COUNT = 11
_TICK_STRIDES = (1, 2, 5, 10, 20, 50, 100)
_INTEGER_TOLERANCE = 1e-9


def render_check_tab() -> list[Tag]:
    return [
        ui.output_ui("check_indicator"),
        ui.output_ui("site_selector"),
        ui.output_ui("findings"),
    ]


def register_check_tabs(inputs: Inputs, state: PageState) -> None:
    """Register the outputs of both tabs with the current session."""
    # The selector is rendered again, and loses its selection, only when these choices change.
    site_choices: reactive.Value[dict[str, str]] = create_reactive_value({})

    @reactive.effect
    def update_site_choices() -> None:
        check = state.latest_check()
        set_if_changed(site_choices, _build_site_choices(check.sites if check else []))

    @render.ui
    def site_selector() -> TagChild:
        choices = site_choices()
        if not choices:
            return None
        return ui.input_select(
            "site", f"One study for each of {len(choices)} values. Show", choices
        )

    @render.ui
    def check_indicator() -> TagChild:
        if not state.is_checking():
            return None
        return ui.div("Checking…", class_="checking", role="status")

    @render.ui
    def findings() -> TagChild:
        draft = state.get_draft()
        check = state.latest_check()
        if not draft or not check:
            return _render_placeholder(state)
        split_value = inputs.site() if site_choices() and "site" in inputs else None
        guessed_keys = state.project.guessed_keys.get(draft.name, set())
        return _render_check(draft, check, _select_site(check, split_value), guessed_keys)

    @render.ui
    def columns() -> TagChild:
        draft = state.get_draft()
        check = state.latest_check()
        if not draft or not check:
            return _render_placeholder(state)
        roles = check.column_roles | dict.fromkeys(draft.get_selected_items(), draft.layout)
        role_labels = {column: get_key_label(key) for column, key in roles.items()}
        return render_template(
            "columns.html", columns=check.columns, role_labels=role_labels, error=check.error
        )


def _build_site_choices(sites: list[SiteCheck]) -> dict[str, str]:
    """Return the display label of each value of `split_by`."""
    choices = {}
    for site in sites:
        split_value = site.preprocessing.split_value
        if split_value is None:
            continue
        if site.error:
            choices[split_value] = f"{split_value} (failed)"
        elif site.preprocessing.skipped:
            choices[split_value] = f"{split_value} (skipped)"
        else:
            choices[split_value] = split_value
    return choices


def _select_site(check: StudyCheck, split_value: str | None) -> SiteCheck | None:
    """Return the site with `split_value`, else the first site, else None."""
    for site in check.sites:
        if site.preprocessing.split_value == split_value:
            return site
    return next(iter(check.sites), None)


def _render_placeholder(state: PageState) -> TagChild:
    """Render why there is no check: an unparsable config, no study, or a pending first check."""
    document = state.get_document()
    return render_template(
        "no_study.html",
        config_error=document if isinstance(document, ConfigError) else None,
        is_loading=state.get_study_name() is not None,
    )


def _render_check(
    draft: StudyDraft, check: StudyCheck, selected_site: SiteCheck | None, guessed_keys: set[str]
) -> TagChild:
    context: dict[str, Any] = {
        "layout": draft.layout,
        "guessed_labels": [get_key_label(key) for key in draft.keys if key in guessed_keys],
        "missing_labels": list_missing_field_labels(draft) if check.error else [],
        "failed_sites": [
            site.preprocessing.split_value
            for site in check.sites
            if site.error and site is not selected_site
        ],
        "error": check.error,
        "preprocessing": None,
        "counts": None,
    }
    if selected_site:
        preprocessing = selected_site.preprocessing
        context["error"] = selected_site.error
        context["preprocessing"] = preprocessing
        if preprocessing.counts:
            context |= _describe_counts(preprocessing.counts, preprocessing.design_statistics)
    return render_template("check.html", **context)


def _describe_counts(counts: CellCounts, design_statistics: dict[str, Any]) -> dict[str, Any]:
    """Return the variables of check.html that exist only for a study that could be counted."""
    # All groups share one vertical scale. The shape is (group, score).
    bar_heights = _HISTOGRAM_HEIGHT * counts.proportions / counts.proportions.max()
    descriptives = compute_descriptives(counts).to_dicts()
    groups = [
        row | {"histogram_path": _build_histogram_path(heights)}
        for row, heights in zip(descriptives, bar_heights, strict=True)
    ]
    return {
        "counts": counts,
        "groups": groups,
        "histogram_height": _HISTOGRAM_HEIGHT,
        "ticks": _compute_ticks(counts),
        "respondent_summary": format_respondent_count(counts, design_statistics),
        "design_lines": format_design_lines(counts, design_statistics),
        "is_weighted": bool((counts.weight != counts.count).any()),
    }


def _build_histogram_path(bar_heights: NDArray[np.floating]) -> str:
    """Return the `d` attribute of an SVG path with one rectangle for each nonzero bar."""
    bottom = _HISTOGRAM_HEIGHT
    return "".join(
        f"M{index + _BAR_MARGIN} {bottom}v-{height:.2f}h{_BAR_WIDTH:g}V{bottom}z"
        for index, height in enumerate(bar_heights)
        if height
    )


def _compute_ticks(counts: CellCounts) -> list[tuple[float, float]]:
    """Return the axis ticks as (score, position in percent), at integer scores if there are any."""
    scores = counts.scale.scores
    ticks = [(score, 100 * (index + 0.5) / len(scores)) for index, score in enumerate(scores)]
    integer_ticks = [
        (score, position)
        for score, position in ticks
        if abs(score - round(score)) < _INTEGER_TOLERANCE
    ]
    ticks = integer_ticks or ticks
    stride = next(stride for stride in _TICK_STRIDES if len(ticks) <= _MAX_TICK_COUNT * stride)
    return ticks[::stride]
