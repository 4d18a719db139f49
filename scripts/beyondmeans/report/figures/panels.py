"""A grid of panels, and the labels, ticks, lines and bands that are drawn in them.

Lengths are in inches.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Transform, offset_copy

from beyondmeans.arrays import FloatArray
from beyondmeans.report.figures.style import (
    BLUE,
    FIGURE_WIDTH,
    GREEN,
    GREY,
    GRID_GREY,
    LINE_HEIGHT,
    ORANGE,
    PURPLE,
    SKY_BLUE,
    TEXT_COLOR,
    YELLOW,
    add_axes,
    create_figure,
    estimate_text_width,
    wrap_label,
)
from beyondmeans.report.rendering import format_compact

LineStyle = dict[str, Any]  # Keyword arguments of `Line2D`.

RIGHT_MARGIN = 0.2
TITLE_PADDING = 0.12
TICK_LABEL_HEIGHT = 0.33
LEGEND_HANDLE_WIDTH = 0.7  # Includes the space between the legend's columns.
LEGEND_ROW_HEIGHT = LINE_HEIGHT + 0.06
LEGEND_PADDING = 0.14
MAX_LEGEND_LABEL_WIDTH = 2.9
TICK_TOLERANCE = 1e-9
MIN_DATA_RANGE = 1e-6  # Values that span less are treated as constant.

# The colour and dash pattern of the first, second, ... line in a panel.
_LINE_CYCLE = (
    (BLUE, "-"),
    (ORANGE, "-"),
    (GREEN, "-"),
    (PURPLE, "--"),
    (SKY_BLUE, "--"),
    (YELLOW, "--"),
    (TEXT_COLOR, ":"),
    (GREY, "-."),
)


@dataclass(frozen=True)
class PanelGrid:
    """A figure with panels in rows.

    Attributes:
        panels: The axes of all panels, row by row.
    """

    figure: Figure
    panels: list[Axes]
    column_count: int

    @property
    def first_column(self) -> list[Axes]:
        """The leftmost panel of each row."""
        return self.panels[:: self.column_count]


def create_panel_grid(
    titles: Sequence[str],
    *,
    panel_height: float,
    left_margin: float,
    max_columns: int = 3,
    column_gap: float = 0.3,
    legend_handles: Sequence[Line2D] = (),
    xlabel: str = "",
) -> PanelGrid:
    """Create a figure with an empty panel for each title, in rows of about equal length.

    The legend is above the panels and `xlabel` below them. Only the first column has a y axis.
    """
    row_count = math.ceil(len(titles) / max_columns)
    column_count = math.ceil(len(titles) / row_count)
    total_gap = column_gap * (column_count - 1)
    panel_width = (FIGURE_WIDTH - left_margin - RIGHT_MARGIN - total_gap) / column_count
    titles = [wrap_label(title, panel_width + column_gap / 3, max_lines=3) for title in titles]
    title_height = LINE_HEIGHT * count_max_lines(titles) + TITLE_PADDING
    row_height = title_height + panel_height + TICK_LABEL_HEIGHT

    legend_labels = [str(handle.get_label()) for handle in legend_handles]
    legend_column_count, legend_height = _measure_legend(legend_labels)
    xlabel_height = LINE_HEIGHT if xlabel else 0
    figure = create_figure(legend_height + row_count * row_height + xlabel_height)
    if legend_handles:
        figure.legend(
            legend_handles,
            legend_labels,
            loc="upper center",
            ncols=legend_column_count,
            borderaxespad=0,
        )
    if xlabel:
        x = (left_margin + FIGURE_WIDTH - RIGHT_MARGIN) / 2 / FIGURE_WIDTH
        y = 0.03 / figure.get_figheight()
        text = wrap_label(xlabel, panel_width * column_count, max_lines=1)
        figure.text(x, y, text, ha="center", va="bottom")

    panels = []
    for index, title in enumerate(titles):
        row, column = divmod(index, column_count)
        left = left_margin + column * (panel_width + column_gap)
        top = legend_height + row * row_height + title_height
        axes = add_axes(figure, left, top, panel_width, panel_height)
        draw_label_above(axes, (0.5, 1), axes.transAxes, title)
        axes.yaxis.set_visible(column == 0)
        axes.spines["left"].set_visible(False)
        panels.append(axes)
    return PanelGrid(figure, panels, column_count)


def _measure_legend(labels: Sequence[str]) -> tuple[int, float]:
    """Return the number of columns and the height of a legend with these labels."""
    if not labels:
        return 1, 0
    column_width = estimate_text_width(labels) + LEGEND_HANDLE_WIDTH
    column_count = max(1, int(FIGURE_WIDTH / column_width))
    row_count = math.ceil(len(labels) / column_count)
    return column_count, row_count * LEGEND_ROW_HEIGHT + LEGEND_PADDING


def count_max_lines(labels: Iterable[str]) -> int:
    """Return the number of lines in the tallest label."""
    return max(len(label.splitlines()) for label in labels)


# The next two functions draw each line of a label as a separate text. matplotlib would align the
# lines of one text by its own fonts, which lack many scripts that the viewer's fonts have.


def draw_label_left(
    axes: Axes, anchor: tuple[float, float], transform: Transform, label: str
) -> None:
    """Draw a label left of `anchor`, which is in the coordinates of `transform`."""
    lines = label.splitlines()
    for lines_above, line in enumerate(lines):
        lines_below = len(lines) - 1 - lines_above
        y_offset = LINE_HEIGHT * (lines_below - lines_above) / 2 - 0.045
        offset_transform = offset_copy(transform, axes.get_figure(root=True), -0.1, y_offset)
        axes.text(*anchor, line, ha="right", transform=offset_transform)


def draw_label_above(
    axes: Axes, anchor: tuple[float, float], transform: Transform, label: str
) -> None:
    """Draw a centred label above `anchor`, which is in the coordinates of `transform`."""
    lines = label.splitlines()
    for lines_above, line in enumerate(lines):
        lines_below = len(lines) - 1 - lines_above
        y_offset = LINE_HEIGHT * lines_below + 0.08
        offset_transform = offset_copy(transform, axes.get_figure(root=True), 0, y_offset)
        axes.text(*anchor, line, ha="center", transform=offset_transform)


def assign_line_styles(labels: Iterable[str]) -> dict[str, LineStyle]:
    """Give each of the first eight labels a distinct colour and dash pattern. Omit the rest."""
    return {
        label: {"color": color, "linestyle": linestyle}
        for label, (color, linestyle) in zip(labels, _LINE_CYCLE, strict=False)
    }


def create_line_handles(styles: dict[str, LineStyle]) -> list[Line2D]:
    """Create a legend handle for each labelled line style."""
    return [
        Line2D([], [], label=wrap_label(label, MAX_LEGEND_LABEL_WIDTH, max_lines=1), **style)
        for label, style in styles.items()
    ]


def compute_limits(values: Any, margin: float = 0.07) -> tuple[float, float]:
    """Return distinct axis limits that contain all finite `values`.

    Args:
        margin: The padding at each end, as a fraction of the values' range.
    """
    values = np.asarray(values, dtype=float)
    finite_values = values[np.isfinite(values)]
    if finite_values.size == 0:
        finite_values = np.zeros(1)
    low = finite_values.min()
    high = finite_values.max()
    padding = margin * (high - low) if high - low > MIN_DATA_RANGE else 0.5
    return low - padding, high + padding


def set_ticks(
    axis: Axis, low: float, high: float, max_intervals: int = 4, is_percent: bool = False
) -> FloatArray:
    """Set ticks at round values from `low` to `high`, and return these values."""
    steps = [1, 2, 2.5, 5, 10] if is_percent else [1, 2, 5, 10]
    values = np.asarray(MaxNLocator(max_intervals, steps=steps).tick_values(low, high))
    is_in_range = (values >= low - TICK_TOLERANCE) & (values <= high + TICK_TOLERANCE)
    values = values[is_in_range].round(9)
    suffix = "%" if is_percent else ""
    axis.set_ticks(values, [format_compact(value) + suffix for value in values])
    return values


def set_y_ticks_with_grid(
    axes: Axes, low: float, high: float, max_intervals: int, is_percent: bool = False
) -> None:
    """Set round ticks on the y axis, and draw a grid line at each."""
    values = set_ticks(axes.yaxis, low, high, max_intervals, is_percent)
    draw_grid_lines(axes, values, vertical=False)


def draw_grid_lines(
    axes: Axes, positions: Iterable[float], *, vertical: bool, color: str = GRID_GREY, **style: Any
) -> None:
    """Draw lines across the whole panel, behind its data.

    Args:
        positions: The x values of vertical lines, or the y values of horizontal lines.
        style: Keyword arguments of `LineCollection`.
    """
    if vertical:
        segments = [[(x, 0.0), (x, 1.0)] for x in positions]
        transform = axes.get_xaxis_transform()
    else:
        segments = [[(0.0, y), (1.0, y)] for y in positions]
        transform = axes.get_yaxis_transform()
    style = {"linewidths": 0.8, "zorder": 0.5} | style
    lines = LineCollection(segments, colors=color, transform=transform, **style)
    axes.add_collection(lines, autolim=False)


def draw_reference_line(axes: Axes, position: float, *, vertical: bool) -> None:
    """Draw a dashed line across the whole panel, as at a null value or a cutoff."""
    draw_grid_lines(
        axes, [position], vertical=vertical, color=GREY, linestyles=[(0, (4, 3))], zorder=1.5
    )


def draw_band(
    axes: Axes, x: FloatArray, lower: FloatArray, upper: FloatArray, color: str, alpha: float
) -> None:
    """Shade the area between the curves `lower` and `upper`."""
    outline_x = np.concatenate([x, x[::-1]])
    outline_y = np.concatenate([lower, upper[::-1]])
    axes.fill(outline_x, outline_y, color=color, alpha=alpha, linewidth=0)
