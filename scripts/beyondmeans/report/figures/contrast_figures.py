"""Figures of one featured comparison: its posterior distributions and its shift function."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from beyondmeans.arrays import FloatArray
from beyondmeans.estimands.measures import SCORE_UNIT_MEASURES
from beyondmeans.report.figures.panels import (
    compute_limits,
    create_panel_grid,
    draw_band,
    draw_grid_lines,
    draw_reference_line,
    set_ticks,
    set_y_ticks_with_grid,
)
from beyondmeans.report.figures.style import (
    BLUE,
    FIGURE_WIDTH,
    GREY,
    ORANGE,
    POINTS_PER_INCH,
    wrap_label,
)
from beyondmeans.report.measure_formats import MeasureFormat
from beyondmeans.report.study_view import ComparisonView, StudyView

POSTERIOR_PANEL_HEIGHT = 1.6  # Inches.
MAX_TITLE_LABELS_WIDTH = 5  # Inches, for the labels of all operands together.

# The y axis is in percent for the curve, and the dotplot occupies negative values below it.
CURVE_TOP = 103
DOTPLOT_TOP = -7
DOTPLOT_BOTTOM = -65
DOT_DIAMETERS = np.arange(7, 1.5, -0.5)  # Points. The largest whose stacks fit is used.

# The colour and marker of the dots above, at and below the null value, by sign.
_DOT_STYLES = {1: (BLUE, "o"), 0: (GREY, "s"), -1: (ORANGE, "o")}


def plot_contrast_posteriors(view: StudyView, contrast: ComparisonView) -> Figure:
    """Plot each measure's posterior as a complementary CDF above a quantile dotplot."""
    table = _select_contrast_rows(view, "contrast_curves", contrast)
    curves = table.partition_by("measure", "at", as_dict=True)
    grid = create_panel_grid(
        [measure.title for measure in contrast.estimates],
        panel_height=POSTERIOR_PANEL_HEIGHT,
        left_margin=0.75,
        max_columns=4,
        column_gap=0.25,
        xlabel=_format_short_title(view, contrast),
    )
    for axes, measure in zip(grid.panels, contrast.estimates, strict=True):
        curve = curves[measure.name, measure.at]
        _draw_posterior(axes, measure, curve, view.config.smallest_effect)
    for axes in grid.first_column:
        axes.set_ylabel("Chance above", y=0.69, size=8)
    return grid.figure


def _draw_posterior(
    axes: Axes, measure: MeasureFormat, curve: pl.DataFrame, smallest_effect: float | None
) -> None:
    """Draw one measure's rows of contrast_curves.csv."""
    values = measure.display_factor * curve["value"].to_numpy()
    null_value = measure.display_factor * measure.null_value
    is_null_nearby = abs(values - null_value).min() <= np.ptp(values)
    limits = compute_limits([*values, null_value] if is_null_nearby else values)
    set_ticks(axes.xaxis, *limits)
    axes.set_yticks([0, 50, 100], ["0%", "50%", "100%"])
    axes.set(xlim=limits, ylim=(DOTPLOT_BOTTOM, CURVE_TOP))
    draw_grid_lines(axes, [0, 50, 100], vertical=False)
    draw_reference_line(axes, null_value, vertical=True)
    if smallest_effect and measure.name in SCORE_UNIT_MEASURES:
        bounds = [-smallest_effect, smallest_effect]
        draw_grid_lines(axes, bounds, vertical=True, color=ORANGE, linestyles=":", linewidths=1.2)
    axes.add_line(Line2D(values, 100 * curve["p_above"].to_numpy(), color=BLUE))
    _draw_quantile_dots(axes, values[curve["dot"].to_numpy()], null_value, limits)


def _draw_quantile_dots(
    axes: Axes, quantiles: FloatArray, null_value: float, limits: tuple[float, float]
) -> None:
    """Stack a dot for each of the ascending `quantiles` in bins as wide as a dot.

    One bin edge is at `null_value`, so that binning moves no dot across it.
    """
    width_in_points = POINTS_PER_INCH * FIGURE_WIDTH * axes.get_position().width
    dotplot_range = DOTPLOT_TOP - DOTPLOT_BOTTOM
    height_in_points = (
        POINTS_PER_INCH * POSTERIOR_PANEL_HEIGHT * dotplot_range / (CURVE_TOP - DOTPLOT_BOTTOM)
    )
    signs = np.sign(quantiles - null_value)
    for diameter in DOT_DIAMETERS:
        bin_width = diameter * (limits[1] - limits[0]) / width_in_points
        bin_centers = signs * (np.floor(abs(quantiles - null_value) / bin_width) + 0.5)
        tallest_stack = max(Counter(bin_centers).values())
        if tallest_stack * diameter <= height_in_points:
            break

    index_in_stack = np.arange(len(bin_centers)) - np.searchsorted(bin_centers, bin_centers)
    x = null_value + bin_centers * bin_width
    y = DOTPLOT_BOTTOM + (index_in_stack + 0.6) * diameter * dotplot_range / height_in_points
    for sign, (color, marker) in _DOT_STYLES.items():
        has_sign = signs == sign
        if has_sign.any():
            dots = Line2D(
                x[has_sign],
                y[has_sign],
                color=color,
                marker=marker,
                markersize=diameter - 0.6,
                markeredgewidth=0,
                linestyle="",
                clip_on=False,
            )
            axes.add_line(dots)


def plot_shift_function(view: StudyView, contrast: ComparisonView) -> Figure:
    """Plot the shift function: the difference between the operands at each percentile."""
    table = _select_contrast_rows(view, "shift", contrast)
    columns = table.select("quantile", "estimate", "lower", "upper", "sample").to_numpy().T
    probabilities, estimate, lower, upper, sample_values = columns
    percentiles = 100 * probabilities
    lines = [
        Line2D(percentiles, estimate, color=BLUE, label=view.estimate_legend_label),
        Line2D(
            percentiles, sample_values, color=GREY, marker="x", ms=4, ls="", label="In the sample"
        ),
    ]
    grid = create_panel_grid(
        [_format_short_title(view, contrast)],
        panel_height=1.9,
        left_margin=0.8,
        legend_handles=lines,
        xlabel="Percentile within each group",
    )
    [axes] = grid.panels
    limits = compute_limits([*lower, *upper, *sample_values, 0])
    set_ticks(axes.xaxis, 0, 100, max_intervals=5)
    set_y_ticks_with_grid(axes, *limits, max_intervals=5)
    axes.set(xlim=(0, 100), ylim=limits, ylabel="Difference in score")
    draw_reference_line(axes, 0, vertical=False)
    draw_band(axes, percentiles, lower, upper, BLUE, alpha=0.18)
    for line in lines:
        axes.add_line(line)
    return grid.figure


def _select_contrast_rows(
    view: StudyView, table_name: str, contrast: ComparisonView
) -> pl.DataFrame:
    """Return the comparison's rows. Those of a two-group study's pair have a null `contrast`."""
    return view.tables[table_name].filter(pl.col("contrast").eq_missing(contrast.comparison.name))


def _format_short_title(view: StudyView, contrast: ComparisonView) -> str:
    max_width = MAX_TITLE_LABELS_WIDTH / len(contrast.operand_labels)
    labels = tuple(wrap_label(label, max_width, max_lines=1) for label in contrast.operand_labels)
    return view.mark_adjusted(replace(contrast, operand_labels=labels).title)
