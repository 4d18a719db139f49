"""Interval plots: labelled rows of point estimates with intervals, in one or more panels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from beyondmeans.arrays import FloatArray
from beyondmeans.report.figures.panels import (
    LineStyle,
    compute_limits,
    count_max_lines,
    create_panel_grid,
    draw_grid_lines,
    draw_label_left,
    draw_reference_line,
    set_ticks,
)
from beyondmeans.report.figures.style import (
    BLUE,
    FIGURE_WIDTH,
    LINE_HEIGHT,
    estimate_text_width,
    wrap_label,
)
from beyondmeans.report.measure_formats import TableRow

MAX_ROW_LABEL_WIDTH = 2.4  # Inches.
MIN_TICK_SPACING = 0.4  # Inches.


@dataclass(frozen=True)
class SeriesStyle:
    """The legend label and marker of one series of points.

    Attributes:
        row_offset: The downward displacement of the points, in rows.
    """

    label: str
    color: str = BLUE
    marker: str = "o"
    row_offset: float = 0

    @property
    def line_style(self) -> LineStyle:
        size = 9 if self.marker == "|" else 4.5
        return {"color": self.color, "marker": self.marker, "markersize": size, "linestyle": ""}


@dataclass(frozen=True)
class IntervalPanel:
    """The data of one panel of an interval plot.

    Attributes:
        series: For each series, the point, lower bound and upper bound, shape (row, 3). NaN is
            not drawn.
        reference_value: The position of a dashed vertical line, if any.
        limits: The limits of the x axis, or None to fit them to `values`.
    """

    title: str
    series: dict[SeriesStyle, FloatArray]
    reference_value: float | None = None
    limits: tuple[float, float] | None = None

    @property
    def values(self) -> FloatArray:
        """All x values in the panel, as a flat array that may contain NaN."""
        arrays = [intervals.ravel() for intervals in self.series.values()]
        return np.concatenate([*arrays, np.array([self.reference_value], dtype=float)])


def extract_intervals(
    rows: Iterable[TableRow], factor: float = 1, point_column: str = "estimate"
) -> FloatArray:
    """Return `factor` times each row's `point_column`, `lower` and `upper`, shape (row, 3)."""
    intervals = [(row[point_column], row["lower"], row["upper"]) for row in rows]
    return factor * np.array(intervals, dtype=float)


def extract_points(rows: Iterable[TableRow], column: str, factor: float = 1) -> FloatArray:
    """Return `factor` times each row's `column` with NaN for both bounds, shape (row, 3)."""
    return factor * np.array([(row[column], None, None) for row in rows], dtype=float)


def plot_intervals(
    row_labels: Sequence[str], panels: Sequence[IntervalPanel], xlabel: str = ""
) -> Figure:
    """Plot panels of points with intervals, which share the rows named by `row_labels`."""
    row_labels = [_wrap_row_label(label) for label in row_labels]
    styles = list(dict.fromkeys(style for panel in panels for style in panel.series))
    offset_series_count = sum(style.row_offset != 0 for style in styles)
    label_height = count_max_lines(row_labels) * LINE_HEIGHT + 0.06
    row_height = max(label_height, 0.2 + 0.06 * offset_series_count)
    grid = create_panel_grid(
        [panel.title for panel in panels],
        panel_height=row_height * (len(row_labels) + 0.4),
        left_margin=estimate_text_width(row_labels) + 0.22,
        max_columns=3 if len(panels) == 5 else 4,
        column_gap=0.25,
        legend_handles=[Line2D([], [], label=style.label, **style.line_style) for style in styles],
        xlabel=xlabel,
    )
    for axes, panel in zip(grid.panels, panels, strict=True):
        _draw_interval_panel(axes, panel, len(row_labels))
    for axes in grid.first_column:
        for y, label in enumerate(row_labels):
            draw_label_left(axes, (0, y), axes.get_yaxis_transform(), label)
    return grid.figure


def _wrap_row_label(label: str) -> str:
    """Wrap a label to two lines, or if it has line breaks, shorten each line."""
    max_lines = 1 if "\n" in label else 2
    return "\n".join(wrap_label(line, MAX_ROW_LABEL_WIDTH, max_lines) for line in label.split("\n"))


def _draw_interval_panel(axes: Axes, panel: IntervalPanel, row_count: int) -> None:
    limits = panel.limits or compute_limits(panel.values)
    axes.yaxis.set_visible(False)
    panel_width = axes.get_position().width * FIGURE_WIDTH
    max_intervals = max(3, min(7, int(panel_width / MIN_TICK_SPACING)))
    set_ticks(axes.xaxis, *limits, max_intervals)
    axes.set(xlim=limits, ylim=(row_count - 0.3, -0.7))
    draw_grid_lines(axes, range(row_count), vertical=False)
    if panel.reference_value is not None:
        draw_reference_line(axes, panel.reference_value, vertical=True)
    for style, intervals in panel.series.items():
        points, lower, upper = intervals.T
        y = np.arange(row_count) + style.row_offset
        bars = np.stack([np.column_stack([lower, y]), np.column_stack([upper, y])], axis=1)
        axes.add_collection(LineCollection(list(bars), colors=style.color), autolim=False)
        axes.add_line(Line2D(points, y, **style.line_style))
