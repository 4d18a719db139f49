"""Line charts of estimates against time, a second factor, a moderator or the sample size."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from beyondmeans.arrays import FloatArray
from beyondmeans.report.figures.interval_plots import extract_intervals
from beyondmeans.report.figures.panels import (
    LineStyle,
    assign_line_styles,
    compute_limits,
    create_line_handles,
    create_panel_grid,
    draw_band,
    draw_reference_line,
    set_ticks,
    set_y_ticks_with_grid,
)
from beyondmeans.report.figures.style import BLUE, ORANGE, wrap_label
from beyondmeans.report.measure_formats import MeasureRows
from beyondmeans.report.power_section import TARGET_POWER, PowerView
from beyondmeans.report.study_view import ComparisonView, ModerationView, StudyView
from beyondmeans.text import parse_number

MAX_MODERATION_PANELS = 9
MAX_LEVEL_TICKS = 6
DODGE_FRACTION = 0.02  # The horizontal distance between lines, as a fraction of the x range.
MARKER_SIZE = 3.5  # Points.


def plot_trajectories(view: StudyView) -> Figure:
    """Plot each arm of a trial over the time points, with a panel for each measure."""
    return _plot_profiles(view, view.trajectories, view.time_points, view.config.time or "")


def plot_interaction(view: StudyView, contrast: ComparisonView) -> Figure:
    """Plot the four operands of an interaction as two lines, with a panel for each measure."""
    first, second, first_level, second_level = contrast.comparison.operand_labels
    # The operands are `first` and `second` at `first_level`, and then both at `second_level`.
    estimates = contrast.operand_estimates
    profiles = {
        first: {second_level: estimates[2], first_level: estimates[0]},
        second: {second_level: estimates[3], first_level: estimates[1]},
    }
    return _plot_profiles(view, profiles, [second_level, first_level], xlabel="")


def _plot_profiles(
    view: StudyView,
    profiles: Mapping[str, Mapping[str, MeasureRows]],
    levels: Sequence[str],
    xlabel: str,
) -> Figure:
    """Plot lines with error bars over the levels of a factor, with a panel for each measure.

    Args:
        profiles: For each line's label, its estimates by level. A line may lack some levels.
        levels: The levels on the x axis, from left to right.
    """
    styles = assign_line_styles(profiles)
    for style in styles.values():
        style.update(marker="o", ms=MARKER_SIZE)
    grid = create_panel_grid(
        [view.mark_adjusted(measure.title) for measure in view.group_measures],
        panel_height=1.4,
        left_margin=0.55,
        column_gap=0.55,
        legend_handles=create_line_handles(styles),
        xlabel=xlabel,
    )
    positions = _compute_level_positions(levels)
    centered_indices = np.arange(len(styles)) - (len(styles) - 1) / 2
    dodges = DODGE_FRACTION * np.ptp(positions) * centered_indices
    x_limits = compute_limits(positions, margin=0.25 if len(levels) == 2 else 0.1)
    tick_step = math.ceil(len(levels) / MAX_LEVEL_TICKS)
    tick_levels = levels[::tick_step]
    tick_labels = [wrap_label(level, 1.8 / len(tick_levels), max_lines=1) for level in tick_levels]

    for axes, measure in zip(grid.panels, view.group_measures, strict=True):
        bounds = []
        for (label, style), dodge in zip(styles.items(), dodges, strict=True):
            x = positions[[levels.index(level) for level in profiles[label]]] + dodge
            rows = [estimates[measure] for estimates in profiles[label].values()]
            estimate, lower, upper = extract_intervals(rows, measure.display_factor).T
            _draw_line_with_error_bars(axes, x, estimate, lower, upper, style)
            bounds += [*lower, *upper]
        y_limits = compute_limits(bounds)
        axes.yaxis.set_visible(True)
        set_y_ticks_with_grid(axes, *y_limits, max_intervals=4)
        axes.set_xticks(positions[::tick_step], tick_labels)
        axes.set(xlim=x_limits, ylim=y_limits)
    return grid.figure


def _compute_level_positions(levels: Sequence[str]) -> FloatArray:
    """Return the levels' values if they are increasing numbers, and otherwise their indices."""
    values = np.array([parse_number(level) for level in levels], dtype=float)
    if (np.diff(values) > 0).all():
        return values
    return np.arange(len(levels), dtype=float)


def _draw_line_with_error_bars(
    axes: Axes, x: FloatArray, y: FloatArray, lower: FloatArray, upper: FloatArray, style: LineStyle
) -> None:
    axes.add_line(Line2D(x, y, **style))
    axes.vlines(x, lower, upper, color=style["color"], linewidth=0.9)


def plot_moderation(view: StudyView) -> Figure:
    """Plot each main mean difference against the moderator (a Johnson-Neyman plot)."""
    moderations = view.moderations[:MAX_MODERATION_PANELS]
    grid = create_panel_grid(
        [moderation.average.title for moderation in moderations],
        panel_height=2.2 if len(moderations) == 1 else 1.6,
        left_margin=0.75,
        xlabel=view.config.moderator or "",
    )
    y_values = [0.0]
    for moderation in moderations:
        y_values += [*moderation.curve["lower"], *moderation.curve["upper"]]
    y_limits = compute_limits(y_values)
    for axes, moderation in zip(grid.panels, moderations, strict=True):
        _draw_moderation_curve(axes, moderation, y_limits)
    for axes in grid.first_column:
        axes.set_ylabel("Mean difference")
    return grid.figure


def _draw_moderation_curve(
    axes: Axes, moderation: ModerationView, y_limits: tuple[float, float]
) -> None:
    columns = moderation.curve.select("value", "estimate", "lower", "upper").to_numpy().T
    x, estimate, lower, upper = columns
    set_ticks(axes.xaxis, x[0], x[-1], max_intervals=5)
    set_y_ticks_with_grid(axes, *y_limits, max_intervals=5)
    axes.set(xlim=(x[0], x[-1]), ylim=y_limits)
    draw_reference_line(axes, 0, vertical=False)
    draw_band(axes, x, lower, upper, BLUE, alpha=0.14)
    for start, end, _ in moderation.significant_regions:
        region_x = np.unique(x.clip(start, end))
        region_lower = np.interp(region_x, x, lower)
        region_upper = np.interp(region_x, x, upper)
        draw_band(axes, region_x, region_lower, region_upper, BLUE, alpha=0.25)
    axes.add_line(Line2D(x, estimate, color=BLUE))


def plot_power_curves(view: StudyView, power: PowerView) -> Figure:
    """Plot power against group size, ± one Monte Carlo standard error, for each measure."""
    # The keys are the columns of power.csv with a probability and with its standard error.
    styles: dict[tuple[str, str], LineStyle] = {}
    styles["power", "mcse"] = {
        "label": "Shows a difference",
        "color": BLUE,
        "marker": "o",
        "ms": MARKER_SIZE,
    }
    if view.config.smallest_effect is not None:
        styles["equivalence", "equivalence_mcse"] = {
            "label": "Shows equivalence",
            "color": ORANGE,
            "marker": "s",
            "ms": MARKER_SIZE,
            "linestyle": "--",
        }
    grid = create_panel_grid(
        [measure.title for measure in power.rows_by_measure],
        panel_height=1.3,
        left_margin=0.55,
        max_columns=4,
        legend_handles=[Line2D([], [], **style) for style in styles.values()],
        xlabel="Respondents in each group",
    )
    for axes, rows in zip(grid.panels, power.rows_by_measure.values(), strict=True):
        sizes = np.array([row["n"] for row in rows])
        for (probability_column, error_column), style in styles.items():
            percent = 100 * np.array([row[probability_column] for row in rows], dtype=float)
            error = 100 * np.array([row[error_column] for row in rows], dtype=float)
            _draw_line_with_error_bars(
                axes, sizes, percent, percent - error, percent + error, style
            )
        x_limits = compute_limits([0, *sizes])
        set_ticks(axes.xaxis, *x_limits, max_intervals=3)
        set_y_ticks_with_grid(axes, 0, 100, max_intervals=5, is_percent=True)
        draw_reference_line(axes, 100 * TARGET_POWER, vertical=False)
        axes.set(xlim=x_limits, ylim=(-4, 104))
    return grid.figure
