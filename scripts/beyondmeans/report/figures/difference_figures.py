"""Figures of the differences between all reported pairs of groups."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from beyondmeans.estimands.measures import SCORE_UNIT_MEASURES
from beyondmeans.report.figures.interval_plots import (
    MAX_ROW_LABEL_WIDTH,
    IntervalPanel,
    SeriesStyle,
    extract_intervals,
    plot_intervals,
)
from beyondmeans.report.figures.panels import (
    compute_limits,
    count_max_lines,
    draw_label_above,
    draw_label_left,
)
from beyondmeans.report.figures.style import (
    FIGURE_WIDTH,
    FONT_SIZE,
    GREY,
    GRID_GREY,
    LINE_HEIGHT,
    ORANGE,
    add_axes,
    create_figure,
    estimate_text_width,
    wrap_label,
)
from beyondmeans.report.measure_formats import MeasureFormat, TableRow
from beyondmeans.report.rendering import format_probability
from beyondmeans.report.study_view import StudyView

# Tints of the palette's blue and orange, on which dark text is legible.
HIGHER_CELL_COLOR = "#a8d4f0"
LOWER_CELL_COLOR = "#f9cba6"
MAX_CELL_WIDTH = 1.5  # Inches.
CELL_HEIGHT = 0.56  # Inches.
MAX_INTERVAL_FONT_SIZE = 8  # Points.
MAX_RATIO_AXIS_MULTIPLE = 3  # Of the largest estimated exceedance ratio.


def plot_difference_matrix(view: StudyView, measure: MeasureFormat) -> Figure:
    """Plot one measure for all pairs as a triangular matrix: row group against column group."""
    row_groups = list(dict.fromkeys(first for first, _ in view.pair_estimates))
    column_groups = list(dict.fromkeys(second for _, second in view.pair_estimates))
    title = f"{view.mark_adjusted(measure.title)}: row against column"
    figure, axes, cell_width = _create_matrix_figure(title, row_groups, column_groups)

    rows = [estimates[measure] for estimates in view.pair_estimates.values()]
    interval_width = estimate_text_width(map(measure.format_interval, rows))
    font_size = min(MAX_INTERVAL_FONT_SIZE, FONT_SIZE * (cell_width - 0.06) / interval_width)
    cell_corners = []
    for row in rows:
        x = column_groups.index(row["second"])
        y = row_groups.index(row["first"])
        cell_corners.append([(x, y), (x + 1, y), (x + 1, y + 1), (x, y + 1)])
        weight = "bold" if measure.excludes_null(row) else "normal"
        estimate = measure.format_value(row["estimate"])
        direction = f"pd {format_probability(row['p_direction'])}"
        axes.text(x + 0.5, y + 0.34, estimate, ha="center", weight=weight)
        axes.text(x + 0.5, y + 0.61, measure.format_interval(row), ha="center", size=font_size)
        axes.text(x + 0.5, y + 0.86, direction, ha="center", size=font_size)
    colors = [_choose_cell_color(measure, row) for row in rows]
    cells = PolyCollection(cell_corners, facecolors=colors, edgecolors="white", linewidths=2)
    axes.add_collection(cells)
    return figure


def _create_matrix_figure(
    title: str, row_groups: list[str], column_groups: list[str]
) -> tuple[Figure, Axes, float]:
    """Return a labelled figure, its axes with a unit square per cell, and the cell width."""
    row_labels = [wrap_label(label, 1.5, max_lines=3) for label in row_groups]
    left = estimate_text_width(row_labels) + 0.2
    cell_width = min(MAX_CELL_WIDTH, (FIGURE_WIDTH - left - 0.05) / len(column_groups))
    matrix_width = cell_width * len(column_groups)
    matrix_height = CELL_HEIGHT * len(row_groups)
    left += (FIGURE_WIDTH - left - matrix_width) / 2
    column_labels = [wrap_label(label, cell_width - 0.08, max_lines=4) for label in column_groups]
    top = LINE_HEIGHT * count_max_lines(column_labels) + 0.4

    figure = create_figure(top + matrix_height + 0.05)
    figure.text(0.5, 1 - 0.04 / figure.get_figheight(), title, ha="center", va="top", color=GREY)
    axes = add_axes(figure, left, top, matrix_width, matrix_height)
    axes.set(xlim=(0, len(column_groups)), ylim=(len(row_groups), 0))
    axes.set_axis_off()
    for y, label in enumerate(row_labels):
        draw_label_left(axes, (0, y + 0.5), axes.transData, label)
    for x, label in enumerate(column_labels):
        draw_label_above(axes, (x + 0.5, 0), axes.transData, label)
    return figure, axes, cell_width


def _choose_cell_color(measure: MeasureFormat, row: TableRow) -> str:
    if not measure.excludes_null(row):
        return GRID_GREY
    if row["estimate"] > measure.null_value:
        return HIGHER_CELL_COLOR
    return LOWER_CELL_COLOR


def plot_reference_differences(view: StudyView) -> Figure:
    """Plot each group against the reference group, with a panel for each measure."""
    style = SeriesStyle(view.estimate_legend_label)
    panels = [_build_pair_panel(view, measure, style) for measure in view.difference_measures]
    return _plot_pair_intervals(view, panels)


def plot_tukey_intervals(view: StudyView) -> Figure:
    """Plot the model's mean differences beside Tukey's simultaneous intervals.

    Unless there are many groups, further panels show the quantile differences on the same scale.
    """
    measure_names = ("mean_difference",) if view.has_many_groups else SCORE_UNIT_MEASURES
    ordinal_style = SeriesStyle(view.mark_adjusted("Ordinal model"), row_offset=-0.14)
    panels = [
        _build_pair_panel(view, measure, ordinal_style)
        for measure in view.difference_measures
        if measure.name in measure_names
    ]

    tukey_rows = view.tables["tukey"].rows_by_key(["first", "second"], named=True, unique=True)
    tukey_label = view.mark_unadjusted("Linear model with Tukey's interval")
    tukey_intervals = extract_intervals(tukey_rows[pair] for pair in view.plotted_pairs)
    mean_panel = panels[0]
    mean_panel.series[SeriesStyle(tukey_label, ORANGE, "s", 0.18)] = tukey_intervals

    limits = compute_limits(np.concatenate([panel.values for panel in panels]))
    return _plot_pair_intervals(view, [replace(panel, limits=limits) for panel in panels])


def _build_pair_panel(view: StudyView, measure: MeasureFormat, style: SeriesStyle) -> IntervalPanel:
    rows = [view.pair_estimates[pair][measure] for pair in view.plotted_pairs]
    series = {style: extract_intervals(rows, measure.display_factor)}
    panel = IntervalPanel(measure.title, series, measure.display_factor * measure.null_value)
    if measure.name == "exceedance_ratio":
        # A denominator near zero makes the upper bound too large for the axis to include.
        max_value = MAX_RATIO_AXIS_MULTIPLE * max(1, *(row["estimate"] for row in rows))
        return replace(panel, limits=compute_limits(panel.values.clip(max=max_value)))
    return panel


def _plot_pair_intervals(view: StudyView, panels: list[IntervalPanel]) -> Figure:
    """Plot `panels` with a row for each plotted pair."""
    pairs = view.plotted_pairs
    if view.has_many_groups:
        _, reference_group = pairs[0]
        xlabel = f"Each group against {wrap_label(reference_group, 3.5, max_lines=1)}"
        return plot_intervals([first for first, _ in pairs], panels, xlabel)
    single_line_width = estimate_text_width(" − ".join(pair) for pair in pairs)
    separator = " − " if single_line_width <= MAX_ROW_LABEL_WIDTH else "\n− "
    row_labels = [separator.join(" ".join(label.split()) for label in pair) for pair in pairs]
    return plot_intervals(row_labels, panels)
