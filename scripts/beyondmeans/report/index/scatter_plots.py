"""Plots of the studies' effect sizes against their standard errors, and against a moderator."""

from collections.abc import Sequence

from markupsafe import Markup
from scipy.special import ndtri

from beyondmeans.report.figures.style import BLUE, GREY, ORANGE, use_figure_style
from beyondmeans.report.index.effect_formats import format_p_clause
from beyondmeans.report.index.index_view import ModeratorView, PoolView
from beyondmeans.report.index.plot_builder import (
    PLOT_WIDTH,
    ROW_HEIGHT,
    TEXT_MARGIN,
    PlotAxis,
    PlotBuilder,
    Point,
    compute_marker_radii,
    measure_text_width,
    truncate_label,
)
from beyondmeans.report.measure_formats import TableRow
from beyondmeans.report.rendering import format_compact, format_count

# Lengths are in points. The first four are the edges of the plotting area.
_LEFT = 45
_RIGHT = PLOT_WIDTH - 15
_TOP = 3.6 * ROW_HEIGHT
_BOTTOM = 260
_X_AXIS_HEIGHT = 2.8 * ROW_HEIGHT
_LEVEL_HEIGHT = 1.7 * ROW_HEIGHT
_MAX_LEVEL_LABEL_WIDTH = 170
_MAX_LARGE_DOTS = 100  # More studies get smaller dots.


@use_figure_style()
def render_funnel_plot(pool: PoolView) -> Markup:
    """Return the SVG of a funnel plot for a pool of SMDs.

    The vertical axis is `se_null`, the SMD's standard error at no effect, which unlike the usual
    standard error does not depend on the estimate (Pustejovsky and Rodgers, 2019).
    """
    estimate = pool.row["estimate"]
    max_standard_error = 1.06 * max(effect["se_null"] for effect in pool.effects)
    funnel_half_width = ndtri((1 + pool.row["interval"]) / 2) * max_standard_error
    half_range = max(funnel_half_width, *(abs(effect["yi"] - estimate) for effect in pool.effects))
    x_axis = PlotAxis.from_values([estimate - half_range, estimate + half_range], _LEFT, _RIGHT)
    y_axis = PlotAxis(0, max_standard_error, _TOP, _BOTTOM)

    plot = PlotBuilder(pool.title, height=_BOTTOM + _X_AXIS_HEIGHT)
    y_ticks = _choose_linear_ticks(y_axis, min_spacing=30)
    plot.add_y_axis(y_axis, y_ticks, _LEFT, _RIGHT, "Standard error at no effect")
    x_title = f"{pool.effect_format.name}. Egger's test: {format_p_clause(pool.row['egger_p'])}"
    plot.add_x_axis(x_axis, _choose_linear_ticks(x_axis, min_spacing=50), _TOP, _BOTTOM, x_title)

    center = x_axis.to_position(estimate)
    funnel = [
        (x_axis.to_position(estimate - funnel_half_width), _BOTTOM),
        (center, _TOP),
        (x_axis.to_position(estimate + funnel_half_width), _BOTTOM),
    ]
    plot.add_polygons([funnel], GREY, opacity=0.12)
    plot.add_lines([[(center, _TOP), (center, _BOTTOM)]], ORANGE, is_dashed=True)
    centers = [
        (x_axis.to_position(effect["yi"]), y_axis.to_position(effect["se_null"]))
        for effect in pool.effects
    ]
    radius = 3 if len(centers) <= _MAX_LARGE_DOTS else 1.8
    plot.add_dots(centers, [radius] * len(centers), BLUE)
    return plot.render_svg(f"Funnel plot of {pool.row['k']:,} studies. {pool.title}.")


@use_figure_style()
def render_moderator_plot(pool: PoolView, moderator: ModeratorView) -> Markup:
    """Return the SVG of a meta-regression: a bubble plot, or for a factor a row for each level."""
    effects = [effect for effect in pool.effects if effect[moderator.name]]
    if moderator.is_numeric:
        plot = _draw_bubble_plot(pool, moderator, effects)
    else:
        plot = _draw_subgroup_plot(pool, moderator, effects)
    return plot.render_svg(f"The studies' estimates by {moderator.name}. {pool.title}.")


def _choose_linear_ticks(axis: PlotAxis, min_spacing: float) -> dict[float, str]:
    return {value: format_compact(value) for value in axis.choose_tick_values(min_spacing)}


def _build_effect_axis(
    moderator: ModeratorView, effects: Sequence[TableRow], start: float, end: float
) -> PlotAxis:
    """Return an axis that covers zero, the effect sizes, and the fitted values' intervals."""
    fitted = [row[key] for row in moderator.fitted_rows for key in ("estimate", "lower", "upper")]
    values = [0, *(effect["yi"] for effect in effects), *fitted]
    return PlotAxis.from_values([value for value in values if value is not None], start, end)


def _add_bubbles(plot: PlotBuilder, effects: Sequence[TableRow], centers: Sequence[Point]) -> None:
    """Draw a dot for each effect size, with an area proportional to its precision."""
    max_radius = 5.5 if len(effects) <= _MAX_LARGE_DOTS else 3
    radii = compute_marker_radii([1 / effect["vi"] for effect in effects], max_radius)
    plot.add_dots(centers, radii, BLUE)


def _draw_bubble_plot(
    pool: PoolView, moderator: ModeratorView, effects: Sequence[TableRow]
) -> PlotBuilder:
    """Draw the effect sizes against a numeric moderator, with the fitted line and its band."""
    fitted_rows = moderator.fitted_rows
    x_axis = PlotAxis.from_values([row["value"] for row in fitted_rows], _LEFT, _RIGHT)
    y_axis = _build_effect_axis(moderator, effects, _BOTTOM, _TOP)

    def to_point(moderator_value: float, effect_size: float) -> Point:
        return x_axis.to_position(moderator_value), y_axis.to_position(effect_size)

    plot = PlotBuilder(pool.title, height=_BOTTOM + _X_AXIS_HEIGHT)
    effect_format = pool.effect_format
    plot.add_y_axis(y_axis, effect_format.choose_ticks(y_axis), _LEFT, _RIGHT, effect_format.name)
    x_title = f"{moderator.name}: {format_p_clause(moderator.test['f_p'])}"
    plot.add_x_axis(x_axis, _choose_linear_ticks(x_axis, min_spacing=60), _TOP, _BOTTOM, x_title)
    null_y = y_axis.to_position(0)
    plot.add_lines([[(_LEFT, null_y), (_RIGHT, null_y)]])

    if fitted_rows[0]["lower"] is not None:
        lower_edge = [to_point(row["value"], row["lower"]) for row in fitted_rows]
        upper_edge = [to_point(row["value"], row["upper"]) for row in reversed(fitted_rows)]
        plot.add_polygons([lower_edge + upper_edge], ORANGE, opacity=0.18)
    centers = [to_point(float(effect[moderator.name]), effect["yi"]) for effect in effects]
    _add_bubbles(plot, effects, centers)
    fitted_line = [to_point(row["value"], row["estimate"]) for row in fitted_rows]
    plot.add_lines([fitted_line], ORANGE, line_width=1.6)
    return plot


def _draw_subgroup_plot(
    pool: PoolView, moderator: ModeratorView, effects: Sequence[TableRow]
) -> PlotBuilder:
    """Draw a row for each level of a moderator, with its effect sizes and pooled estimate."""
    level_ys = {
        row["level"]: _TOP + _LEVEL_HEIGHT * (index + 0.5)
        for index, row in enumerate(moderator.fitted_rows)
    }
    bottom = _TOP + _LEVEL_HEIGHT * len(level_ys)
    plot = PlotBuilder(pool.title, height=bottom + _X_AXIS_HEIGHT)
    left, right = _add_subgroup_columns(plot, pool, moderator, list(level_ys.values()))

    axis = _build_effect_axis(moderator, effects, left, right)
    effect_format = pool.effect_format
    p_clause = format_p_clause(moderator.test["f_p"])
    title = f"{effect_format.name}. Test of {moderator.name}: {p_clause}"
    plot.add_x_axis(axis, effect_format.choose_ticks(axis), _TOP, bottom, title)
    null_x = axis.to_position(0)
    plot.add_lines([[(null_x, _TOP), (null_x, bottom)]])
    plot.add_lines([[(0, _TOP), (PLOT_WIDTH, _TOP)]], GREY)

    # The dots are in the upper half of a level's row, and the diamond is in the lower half.
    centers = [
        (axis.to_position(effect["yi"]), level_ys[effect[moderator.name]] - 3) for effect in effects
    ]
    _add_bubbles(plot, effects, centers)
    for row in moderator.fitted_rows:
        if row["lower"] is not None:
            plot.add_diamond(axis, row, level_ys[row["level"]] + 5, half_height=3.5)
    return plot


def _add_subgroup_columns(
    plot: PlotBuilder, pool: PoolView, moderator: ModeratorView, level_ys: Sequence[float]
) -> tuple[float, float]:
    """Write the levels' table, and return the left and right end of the space for the plot."""
    effect_format = pool.effect_format
    labels = [moderator.name]
    cell_rows = [("Studies", "Estimate", f"{pool.interval_level} interval")]
    for row in moderator.fitted_rows:
        labels.append(row["level"])
        estimate = effect_format.format_value(row["estimate"])
        interval = effect_format.format_range(row["lower"], row["upper"])
        cell_rows.append((format_count(row["k"]), estimate, interval))
    labels = [truncate_label(label, _MAX_LEVEL_LABEL_WIDTH) for label in labels]

    count_edge = max(map(measure_text_width, labels)) + 45
    estimate_edge = PLOT_WIDTH - 100
    edges = (count_edge, estimate_edge, PLOT_WIDTH - TEXT_MARGIN)
    ys = [_TOP - 0.7 * ROW_HEIGHT, *level_ys]
    for y, label, cells in zip(ys, labels, cell_rows, strict=True):
        plot.add_text(TEXT_MARGIN, y, label)
        for x, cell in zip(edges, cells, strict=True):
            plot.add_text(x, y, cell, "right")
    return count_edge + 10, estimate_edge - 55
