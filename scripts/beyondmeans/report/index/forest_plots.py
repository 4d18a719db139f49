"""Forest plots: a table of studies, with their confidence intervals drawn between its columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, zip_longest

from markupsafe import Markup

from beyondmeans.report.figures.style import (
    BLUE,
    GREY,
    LIGHT_GREY,
    ORANGE,
    SKY_BLUE,
    use_figure_style,
)
from beyondmeans.report.index.effect_formats import format_p_clause
from beyondmeans.report.index.index_view import PoolView
from beyondmeans.report.index.plot_builder import (
    PLOT_WIDTH,
    ROW_HEIGHT,
    TEXT_MARGIN,
    PlotAxis,
    PlotBuilder,
    compute_marker_radii,
    measure_text_width,
    truncate_label,
)
from beyondmeans.report.measure_formats import TableRow
from beyondmeans.report.rendering import format_count, format_number, format_percent

# Lengths are in points.
_COLUMN_GAP = 9
_MAX_LABEL_WIDTH = 150
_MAX_SQUARE_RADIUS = 3
_TABLE_TOP = 4.4 * ROW_HEIGHT  # below the title and two rows of headings
_CATERPILLAR_HEIGHT = 18 * ROW_HEIGHT
_COLUMNS_PER_GROUP = 3  # n, mean and SD


@dataclass(frozen=True)
class _ForestRow:
    """A study or a summary, with its estimate and interval on the analysis scale.

    Attributes:
        left_cells: The text between the label and the plot.
        right_cells: The text to the right of the interval's column.
        weight: Sets the area of a study's square.
    """

    label: str
    estimate: float | None
    lower: float | None
    upper: float | None
    left_cells: Sequence[str] = ()
    right_cells: Sequence[str] = ()
    weight: float = 1


@dataclass(frozen=True)
class _ForestTable:
    """The content of a forest plot.

    Attributes:
        summaries: The pooled estimate, and optionally the prediction interval.
        left_headings: The headings of the label and of `left_cells`.
        right_headings: The headings of `right_cells`.
        group_labels: Each spans `_COLUMNS_PER_GROUP` of the `left_cells`.
        is_caterpillar: Whether the studies are drawn without text, in a fixed height.
    """

    studies: list[_ForestRow]
    summaries: list[_ForestRow]
    left_headings: Sequence[str] = ("",)
    right_headings: Sequence[str] = ()
    group_labels: Sequence[str] = ()
    is_caterpillar: bool = False


def render_forest_plot(pool: PoolView) -> Markup:
    """Return the SVG of a forest plot with each study's descriptives, effect size and weight."""
    studies = [
        _ForestRow(
            effect["study"],
            effect["yi"],
            effect["lower"],
            effect["upper"],
            left_cells=_format_descriptives(effect),
            right_cells=[format_percent(effect["weight"], 1)],
            weight=effect["weight"],
        )
        for effect in pool.effects
    ]
    group_headings = ["n", "Diff." if pool.kind == "interaction" else "Mean", "SD"]
    table = _ForestTable(
        studies,
        _list_summary_rows(pool, include_prediction=True),
        left_headings=["Study", *group_headings, *group_headings],
        right_headings=["Weight"],
        group_labels=[pool.row["grp1"], pool.row["grp2"]],
    )
    return _render_table(pool, table, "Forest plot")


def render_caterpillar_plot(pool: PoolView) -> Markup:
    """Return the SVG of a forest plot of fixed height, whose ranked studies have no labels."""
    studies = [
        _ForestRow(effect["study"], effect["yi"], effect["lower"], effect["upper"])
        for effect in pool.effects
    ]
    summaries = _list_summary_rows(pool, include_prediction=True)
    return _render_table(pool, _ForestTable(studies, summaries, is_caterpillar=True), "Forest plot")


def render_leave_one_out_plot(pool: PoolView) -> Markup:
    """Return the SVG of a forest plot of the pooled estimate with each study omitted in turn."""
    studies = [
        _ForestRow(
            refit["without"],
            refit["estimate"],
            refit["lower"],
            refit["upper"],
            right_cells=[format_percent(refit["i2"] / 100)],
        )
        for refit in pool.leave_one_out
    ]
    summaries = _list_summary_rows(pool, include_prediction=False)
    table = _ForestTable(studies, summaries, left_headings=["Without"], right_headings=["I²"])
    return _render_table(pool, table, "Leave-one-out plot")


def _format_descriptives(effect: TableRow) -> list[str]:
    """Return the n, mean and SD of both groups in a row of effects.csv."""
    cells = []
    for group in (1, 2):
        cells.append(format_count(effect[f"n{group}i"]))
        cells.append(format_number(effect[f"m{group}i"]))
        cells.append(format_number(effect[f"sd{group}i"]))
    return cells


def _list_summary_rows(pool: PoolView, include_prediction: bool) -> list[_ForestRow]:
    row = pool.row
    summaries = [_ForestRow("Pooled", row["estimate"], row["lower"], row["upper"])]
    if include_prediction and row["pi_lower"] is not None:
        summaries.append(_ForestRow("A new study", None, row["pi_lower"], row["pi_upper"]))
    return summaries


@use_figure_style()
def _render_table(pool: PoolView, table: _ForestTable, plot_name: str) -> Markup:
    """Lay out and draw a forest plot. `plot_name` starts its alt text."""
    study_count = len(table.studies)
    study_height = _CATERPILLAR_HEIGHT / study_count if table.is_caterpillar else ROW_HEIGHT
    study_ys = [_TABLE_TOP + study_height * (index + 0.5) for index in range(study_count)]
    pooled_y = _TABLE_TOP + study_height * study_count + ROW_HEIGHT
    summary_ys = [pooled_y + 1.2 * ROW_HEIGHT * index for index in range(len(table.summaries))]
    bottom = summary_ys[-1] + 0.8 * ROW_HEIGHT
    plot = PlotBuilder(pool.title, height=bottom + 4.2 * ROW_HEIGHT)

    all_rows = table.studies + table.summaries
    if table.is_caterpillar:
        left, right = _add_columns(plot, pool, table, table.summaries, summary_ys)
    else:
        left, right = _add_columns(plot, pool, table, all_rows, study_ys + summary_ys)

    values = [value for row in all_rows for value in (row.estimate, row.lower, row.upper)]
    axis = PlotAxis.from_values([0, *(value for value in values if value is not None)], left, right)
    effect_format = pool.effect_format
    plot.add_x_axis(axis, effect_format.choose_ticks(axis), _TABLE_TOP, bottom, effect_format.name)
    null_x = axis.to_position(0)
    plot.add_lines([[(null_x, _TABLE_TOP), (null_x, bottom)]])
    _add_summary_marks(plot, axis, pool.row, summary_ys)
    _add_study_marks(plot, axis, table, study_ys)
    plot.add_text(TEXT_MARGIN, bottom + 3.3 * ROW_HEIGHT, _format_heterogeneity(pool.row))
    return plot.render_svg(f"{plot_name} of {pool.row['k']:,} studies. {pool.title}.")


def _add_columns(
    plot: PlotBuilder,
    pool: PoolView,
    table: _ForestTable,
    rows: Sequence[_ForestRow],
    row_ys: Sequence[float],
) -> tuple[float, float]:
    """Write the headings and `rows`, and return the left and right end of the space in between."""
    effect_format = pool.effect_format
    left_rows = [table.left_headings]
    right_rows: list[Sequence[str]] = [
        ["Estimate", f"{pool.interval_level} interval", *table.right_headings]
    ]
    for row in rows:
        estimate = "" if row.estimate is None else effect_format.format_value(row.estimate)
        interval = effect_format.format_range(row.lower, row.upper)
        left_rows.append([truncate_label(row.label, _MAX_LABEL_WIDTH), *row.left_cells])
        right_rows.append([estimate, interval, *row.right_cells])

    left_edges = _compute_column_edges(left_rows)
    right_offsets = _compute_column_edges(right_rows)
    right_start = PLOT_WIDTH - TEXT_MARGIN - right_offsets[-1]
    right_edges = [right_start + offset for offset in right_offsets]

    ys = [_TABLE_TOP - 0.7 * ROW_HEIGHT, *row_ys]
    for y, (label, *left_cells), right_cells in zip(ys, left_rows, right_rows, strict=True):
        plot.add_text(TEXT_MARGIN, y, label)
        # A summary row has fewer cells than there are columns.
        for x, cell in zip(left_edges[1:], left_cells, strict=False):
            plot.add_text(x, y, cell, "right")
        for x, cell in zip(right_edges, right_cells, strict=False):
            plot.add_text(x, y, cell, "right")
    _add_group_labels(plot, table.group_labels, left_edges)
    plot.add_lines([[(0, _TABLE_TOP), (PLOT_WIDTH, _TABLE_TOP)]], GREY)
    return left_edges[-1] + _COLUMN_GAP, right_start


def _compute_column_edges(rows: Sequence[Sequence[str]]) -> list[float]:
    """Return the right edge of each column, measured from the left of the first."""
    columns = zip_longest(*rows, fillvalue="")
    widths = (max(map(measure_text_width, set(column))) + _COLUMN_GAP for column in columns)
    return list(accumulate(widths))


def _add_group_labels(plot: PlotBuilder, labels: Sequence[str], edges: Sequence[float]) -> None:
    """Write each group's label, with a rule, above the columns of its descriptives."""
    rule_y = _TABLE_TOP - 1.4 * ROW_HEIGHT
    for index, label in enumerate(labels):
        left = edges[_COLUMNS_PER_GROUP * index] + _COLUMN_GAP
        right = edges[_COLUMNS_PER_GROUP * (index + 1)]
        text = truncate_label(label, right - left)
        plot.add_text((left + right) / 2, _TABLE_TOP - 2 * ROW_HEIGHT, text, "center")
        plot.add_lines([[(left, rule_y), (right, rule_y)]], LIGHT_GREY)


def _add_study_marks(
    plot: PlotBuilder, axis: PlotAxis, table: _ForestTable, ys: Sequence[float]
) -> None:
    """Draw the studies' intervals, and their estimates as squares or as one line."""
    intervals = []
    centers = []
    for study, y in zip(table.studies, ys, strict=True):
        centers.append((axis.to_position(study.estimate or 0), y))
        if study.lower is not None and study.upper is not None:
            intervals.append([(axis.to_position(end), y) for end in (study.lower, study.upper)])
    if table.is_caterpillar:
        plot.add_lines(intervals, SKY_BLUE, line_width=0.3)
        plot.add_lines([centers], BLUE, line_width=1.5)
        return
    plot.add_lines(intervals, BLUE, line_width=0.9)
    radii = compute_marker_radii([study.weight for study in table.studies], _MAX_SQUARE_RADIUS)
    corners = ((-1, -1), (1, -1), (1, 1), (-1, 1))
    squares = [
        [(x + dx * radius, y + dy * radius) for dx, dy in corners]
        for (x, y), radius in zip(centers, radii, strict=True)
    ]
    plot.add_polygons(squares, BLUE)


def _add_summary_marks(
    plot: PlotBuilder, axis: PlotAxis, row: TableRow, ys: Sequence[float]
) -> None:
    """Draw the pooled estimate's line and diamond, and at a second of `ys` the prediction bar."""
    center = axis.to_position(row["estimate"])
    plot.add_lines([[(center, _TABLE_TOP), (center, ys[0])]], ORANGE, is_dashed=True)
    if row["lower"] is not None:
        plot.add_diamond(axis, row, ys[0], half_height=5)
    if len(ys) > 1:
        bar = [(axis.to_position(row[end]), ys[1]) for end in ("pi_lower", "pi_upper")]
        plot.add_lines([bar], ORANGE, line_width=3)


def _format_heterogeneity(row: TableRow) -> str:
    """Return the footer for a row of pooled.csv: the model, Cochran's Q, τ² and I²."""
    q_test = (
        f"Q({format_count(row['k'] - 1)}) = {format_number(row['q'])}, "
        f"{format_p_clause(row['q_p'])}"
    )
    if row["tau2"] is None:
        return f"The average within one sample. {q_test}"
    return (
        f"Random effects (REML), {format_count(row['k'])} studies. {q_test}; "
        f"τ² = {format_number(row['tau2'], 4)}; I² = {format_count(row['i2'])}%"
    )
