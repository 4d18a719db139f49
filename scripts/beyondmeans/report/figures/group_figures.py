"""Figures of each group's score distribution and its summaries."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from beyondmeans.arrays import FloatArray
from beyondmeans.counts import ScoreScale
from beyondmeans.report.figures.interval_plots import (
    IntervalPanel,
    SeriesStyle,
    extract_intervals,
    extract_points,
    plot_intervals,
)
from beyondmeans.report.figures.panels import (
    LineStyle,
    assign_line_styles,
    create_line_handles,
    create_panel_grid,
    draw_band,
    draw_reference_line,
    set_ticks,
    set_y_ticks_with_grid,
)
from beyondmeans.report.figures.style import BLUE, GREEN, GREY, LIGHT_GREY, ORANGE, TEXT_COLOR
from beyondmeans.report.rendering import format_count
from beyondmeans.report.study_view import OVERALL_LABEL, StudyView

MAX_SCORES_WITH_MARKERS = 15
MAX_EXCEEDANCE_BANDS = 3
BAND_ALPHA = 0.16
BAR_ALPHA = 0.65
BACKGROUND_LINE_STYLE: LineStyle = {"color": LIGHT_GREY, "linewidth": 0.7, "zorder": 1, "ms": 0}


def plot_distributions(view: StudyView) -> Figure:
    """Plot each group's observed scores against the model's prediction for those respondents."""
    tables = view.partition_table("predictive_counts", "group")
    percentages = {}
    for label in view.plotted_groups:
        counts = tables[label,].select("expected", "lower", "upper", "observed").to_numpy().T
        percentages[label] = 100 * counts / counts[0].sum()
    legend_handles = [
        _create_area_handle("Observed", GREY, BAR_ALPHA),
        Line2D([], [], color=BLUE, label="Fitted"),
        _create_area_handle(f"{view.interval_level} predictive range", BLUE, BAND_ALPHA),
    ]
    return _plot_histograms(view, percentages, legend_handles)


def plot_adjusted_distributions(view: StudyView) -> Figure:
    """Plot each group's score distribution, standardised to the whole sample's covariates."""
    tables = view.partition_table("distributions", "kind", "group")
    percentages = {
        label: 100 * tables["group", label].select("estimate", "lower", "upper").to_numpy().T
        for label in view.plotted_groups
    }
    legend_handles = [
        Line2D([], [], color=BLUE, label="Adjusted"),
        _create_area_handle(f"{view.interval_level} interval", BLUE, BAND_ALPHA),
    ]
    return _plot_histograms(view, percentages, legend_handles)


def _create_area_handle(label: str, color: str, alpha: float) -> Line2D:
    return Line2D([], [], label=label, color=color, alpha=alpha, lw=7, solid_capstyle="butt")


def _plot_histograms(
    view: StudyView, percentages: dict[str, FloatArray], legend_handles: list[Line2D]
) -> Figure:
    """Plot a panel for each group.

    Args:
        percentages: For each group, an array of shape (3 or 4, score). Its rows are the fitted
            percentages, their lower and upper bounds, and optionally the observed percentages.
    """
    if view.has_many_groups:
        panel_height = 0.8
    elif len(percentages) == 2:
        panel_height = 1.7
    else:
        panel_height = 1.25
    grid = create_panel_grid(
        [f"{label} (n={format_count(view.group_sizes[label])})" for label in percentages],
        panel_height=panel_height,
        left_margin=0.5,
        max_columns=4 if view.has_many_groups else 3,
        column_gap=0.2,
        legend_handles=legend_handles,
        xlabel=view.score_label,
    )
    scale = view.counts.scale
    y_max = 1.04 * max(values.max() for values in percentages.values())
    for axes, values in zip(grid.panels, percentages.values(), strict=True):
        _configure_percent_axes(axes, scale, y_max, x_margin=scale.step / 2)
        _draw_histogram(axes, scale, *values)
    return grid.figure


def _configure_percent_axes(axes: Axes, scale: ScoreScale, y_max: float, x_margin: float) -> None:
    """Put the scores on the x axis, and percentages from 0 to `y_max` on the y axis."""
    lowest, highest = scale.scores[[0, -1]]
    set_ticks(axes.xaxis, lowest, highest, max_intervals=min(6, scale.size - 1))
    max_y_intervals = 5 if y_max > 100 else 4
    set_y_ticks_with_grid(axes, 0, y_max, max_y_intervals, is_percent=True)
    axes.set(xlim=(lowest - x_margin, highest + x_margin), ylim=(0, y_max))


def _draw_histogram(
    axes: Axes,
    scale: ScoreScale,
    fitted: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
    observed: FloatArray | None = None,
) -> None:
    """Draw `fitted` as a line, its bounds as a stepped band, and `observed` as bars."""
    bin_edges = np.append(scale.scores, scale.scores[-1] + scale.step) - scale.step / 2
    step_x = np.repeat(bin_edges, 2)[1:-1]
    draw_band(axes, step_x, np.repeat(lower, 2), np.repeat(upper, 2), BLUE, BAND_ALPHA)
    if observed is not None:
        # One polygon for all bars is much faster to draw than a patch for each.
        corner_x = scale.scores[:, None] + scale.step * np.array([-0.3, -0.3, 0.3, 0.3])
        corner_y = observed[:, None] * np.array([0, 1, 1, 0])
        axes.fill(corner_x.ravel(), corner_y.ravel(), color=GREY, alpha=BAR_ALPHA, linewidth=0)
    marker = "o" if scale.size <= MAX_SCORES_WITH_MARKERS else ""
    axes.add_line(Line2D(scale.scores, fitted, color=BLUE, linewidth=1.2, marker=marker, ms=3))


def plot_group_estimates(view: StudyView) -> Figure:
    """Plot each group's estimated mean, SD and other measures beside their sample values."""
    sample_style = SeriesStyle("In the sample", GREY, "|")
    estimate_style = SeriesStyle(view.estimate_legend_label)
    panels = []
    for measure in view.group_measures:
        overall_row = view.overall_estimates[measure]
        rows = [view.group_estimates[label][measure] for label in view.plotted_groups]
        rows.append(overall_row)
        factor = measure.display_factor
        series = {
            sample_style: extract_points(rows, "sample", factor),
            estimate_style: extract_intervals(rows, factor),
        }
        panels.append(IntervalPanel(measure.title, series, factor * overall_row["estimate"]))
    return plot_intervals([*view.plotted_groups, OVERALL_LABEL], panels)


def plot_linear_means(view: StudyView) -> Figure:
    """Plot each group's mean and median under the ordinal model beside the linear model's mean."""
    ordinal_styles = {
        ("quantile", 0.5): SeriesStyle(view.mark_adjusted("Ordinal median"), GREEN, "D", -0.26),
        ("mean", None): SeriesStyle(view.mark_adjusted("Ordinal mean")),
    }
    series = {}
    for measure in reversed(view.group_measures):
        if style := ordinal_styles.get((measure.name, measure.at)):
            rows = [view.group_estimates[label][measure] for label in view.plotted_groups]
            series[style] = extract_intervals(rows)

    linear_rows = view.tables["linear_means"].rows_by_key("group", named=True, unique=True)
    linear_style = SeriesStyle(view.mark_unadjusted("Linear model's mean"), ORANGE, "s", 0.26)
    series[linear_style] = extract_intervals(linear_rows[label] for label in view.plotted_groups)
    return plot_intervals(view.plotted_groups, [IntervalPanel("", series)], view.score_label)


def plot_exceedance(view: StudyView) -> Figure:
    """Plot the percentage above each score (the survival function), overall and by group."""
    curves = view.partition_table("exceedance", "kind", "group")
    scale = view.counts.scale
    styles = assign_line_styles(_select_highlighted_groups(view))
    grid = create_panel_grid(
        [view.mark_adjusted(OVERALL_LABEL), view.mark_adjusted("By group")],
        panel_height=2.3,
        left_margin=0.75,
        legend_handles=create_line_handles(styles),
        xlabel=view.score_label,
    )
    overall_axes, group_axes = grid.panels
    overall_curve = curves["overall", "overall"]
    _draw_exceedance_curve(overall_axes, scale, overall_curve, {"color": TEXT_COLOR}, has_band=True)
    has_bands = len(view.plotted_groups) <= MAX_EXCEEDANCE_BANDS
    for label in view.plotted_groups:
        style = styles.get(label, BACKGROUND_LINE_STYLE)
        _draw_exceedance_curve(group_axes, scale, curves["group", label], style, has_bands)
    for axes in grid.panels:
        _configure_percent_axes(axes, scale, y_max=102, x_margin=scale.step / 8)
        for cutoff in view.config.cutoffs:
            draw_reference_line(axes, cutoff, vertical=True)
    overall_axes.set_ylabel("Share above the score")
    return grid.figure


def _select_highlighted_groups(view: StudyView) -> list[str]:
    """Return all plotted groups, or of many, the reference and those with the extreme means."""
    if not view.has_many_groups:
        return view.plotted_groups
    by_mean = [label for label in view.groups_by_mean if label in view.plotted_groups]
    highlighted = (by_mean[0], view.reference_group, by_mean[-1])
    return [label for label in view.plotted_groups if label in highlighted]


def _draw_exceedance_curve(
    axes: Axes, scale: ScoreScale, curve: pl.DataFrame, style: LineStyle, has_band: bool
) -> None:
    """Draw one group's rows of exceedance.csv as a step function."""
    x = np.repeat(scale.scores, 2)[1:]
    probabilities = curve.select("estimate", "lower", "upper").to_numpy().T
    estimate, lower, upper = 100 * np.repeat(probabilities, 2, axis=1)[:, :-1]
    # On a short scale, markers show which end of each step belongs to the score.
    marker = "o" if scale.size <= MAX_SCORES_WITH_MARKERS else ""
    marker_style: LineStyle = {"marker": marker, "ms": 3.5, "markevery": 2}
    axes.add_line(Line2D(x, estimate, **(marker_style | style)))
    if has_band:
        draw_band(axes, x, lower, upper, style["color"], alpha=0.18)
