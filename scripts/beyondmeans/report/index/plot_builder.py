"""Builds the index's plots from matplotlib artists that are positioned directly on a figure.

These plots are mostly tables, a project can have thousands of them, and a forest plot can have
10,000 cells. They therefore use no `Axes`, which with its ticks costs about 40 ms a figure, and no
`Text` artist for each cell. All lengths are in points, from the figure's top left corner.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple, Self, override

import numpy as np
from markupsafe import Markup
from matplotlib.artist import Artist
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ft2font import LoadFlags
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.transforms import Affine2D

from beyondmeans.report.figures.style import (
    FONT_SIZE,
    GREY,
    GRID_GREY,
    ORANGE,
    TEXT_COLOR,
    to_inline_svg,
    to_svg,
    wrap_label,
)
from beyondmeans.report.measure_formats import TableRow
from beyondmeans.report.xml_text import replace_control_characters
from beyondmeans.text import compute_digest

POINTS_PER_INCH = 72
PLOT_WIDTH = 660
ROW_HEIGHT = 13
TEXT_MARGIN = 2  # between the figure's edge and its text
_MAX_TITLE_WIDTH = 0.85 * PLOT_WIDTH  # leaves room for the wider bold face
_BASELINE_OFFSET = 3  # from the middle of a row down to the baseline of its text
_AXIS_PADDING = 0.04  # at each end, as a fraction of the data's range
_MIN_MARKER_AREA = 0.06  # as a fraction of the largest marker's area
_DOT_RADIUS_STEP = 0.2

type Point = tuple[float, float]
type Alignment = Literal["left", "center", "right"]


@cache
def _measure_character_width(character: str) -> float:
    """Return a character's advance in DejaVu Sans, whose metrics the fallback Verdana shares."""
    font = get_font(findfont("DejaVu Sans"))
    if not font.get_char_index(ord(character)):
        return FONT_SIZE  # Most characters that the font lacks are full-width.
    glyph = font.load_char(ord(character), LoadFlags.NO_SCALE)
    return FONT_SIZE * glyph.horiAdvance / font.units_per_EM


def measure_text_width(text: str) -> float:
    """Return the width of one line of text in points, ignoring kerning."""
    return sum(map(_measure_character_width, text))


def truncate_label(label: str, max_width: float) -> str:
    """Return a label on one line, with its middle elided if it is wider than `max_width` points."""
    return wrap_label(label, max_width / POINTS_PER_INCH, 1)


def compute_marker_radii(weights: Sequence[float], max_radius: float) -> list[float]:
    """Return radii for marker areas proportional to `weights`, with a floor for visibility."""
    max_weight = max(weights)
    return [
        max_radius * math.sqrt(max(weight / max_weight, _MIN_MARKER_AREA)) for weight in weights
    ]


@dataclass(frozen=True)
class PlotAxis:
    """A linear map from data values, `min_value` to `max_value`, to positions `start` to `end`."""

    min_value: float
    max_value: float
    start: float
    end: float

    @classmethod
    def from_values(cls, values: Sequence[float], start: float, end: float) -> Self:
        """Return an axis that covers `values`, with some padding at both ends."""
        min_value = min(values)
        max_value = max(values)
        padding = _AXIS_PADDING * (max_value - min_value) if max_value > min_value else 0.5
        return cls(min_value - padding, max_value + padding, start, end)

    @property
    def value_range(self) -> float:
        return self.max_value - self.min_value

    @property
    def length(self) -> float:
        return abs(self.end - self.start)

    def to_position(self, value: float) -> float:
        return self.start + (value - self.min_value) / self.value_range * (self.end - self.start)

    def choose_tick_values(self, min_spacing: float) -> list[float]:
        """Return multiples of 1, 2 or 5 times a power of ten, at least `min_spacing` apart."""
        min_step = min_spacing * self.value_range / self.length
        magnitude = 10 ** math.floor(math.log10(min_step))
        step = next(
            magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= min_step
        )
        multiples = range(math.ceil(self.min_value / step), math.floor(self.max_value / step) + 1)
        return [step * multiple for multiple in multiples]


class _PositionedText(NamedTuple):
    left: float
    baseline: float
    text: str
    is_bold: bool


class _TextCollection(Artist):
    """Many single lines of text, drawn without layout and never parsed as mathtext."""

    def __init__(self, texts: Sequence[_PositionedText]) -> None:
        super().__init__()
        self._texts = texts

    @override
    def draw(self, renderer: RendererBase) -> None:
        regular_font = FontProperties(size=FONT_SIZE)
        bold_font = FontProperties(size=FONT_SIZE, weight="bold")
        context = renderer.new_gc()
        context.set_foreground(TEXT_COLOR)
        # The SVG renderer's text coordinates are already in points from the top left corner.
        for left, baseline, text, is_bold in self._texts:
            font = bold_font if is_bold else regular_font
            renderer.draw_text(context, round(left, 1), round(baseline, 1), text, font, angle=0)
        context.restore()


class PlotBuilder:
    """A figure of width `PLOT_WIDTH` with a title. Shapes are drawn in order, and text on top."""

    def __init__(self, title: str, height: float) -> None:
        height = round(height)
        self._figure = Figure(
            figsize=(PLOT_WIDTH / POINTS_PER_INCH, height / POINTS_PER_INCH), dpi=POINTS_PER_INCH
        )
        self._transform = Affine2D().scale(1, -1).translate(0, height)
        title = replace_control_characters(truncate_label(title, _MAX_TITLE_WIDTH))
        baseline = ROW_HEIGHT + _BASELINE_OFFSET
        self._texts = [_PositionedText(TEXT_MARGIN, baseline, title, is_bold=True)]

    def _add_artist(self, artist: Artist) -> None:
        artist.set_transform(self._transform)
        artist.set_zorder(0)
        self._figure.add_artist(artist)

    def add_text(self, x: float, y: float, text: str, alignment: Alignment = "left") -> None:
        """Add one line of text, vertically centered on `y`."""
        if not text:
            return
        text = replace_control_characters(text)
        if alignment == "right":
            x -= measure_text_width(text)
        elif alignment == "center":
            x -= measure_text_width(text) / 2
        self._texts.append(_PositionedText(x, y + _BASELINE_OFFSET, text, is_bold=False))

    def add_lines(
        self,
        polylines: Iterable[Iterable[Point]],
        color: str = TEXT_COLOR,
        line_width: float = 0.8,
        is_dashed: bool = False,
    ) -> None:
        """Add polylines of one style, as a single artist."""
        gap = (math.nan, math.nan)
        points = np.reshape([point for line in polylines for point in (*line, gap)], (-1, 2))
        line = Line2D(*points.T, color=color, linewidth=line_width, solid_capstyle="butt")
        if is_dashed:
            line.set_linestyle("dashed")
        self._add_artist(line)

    def add_polygons(
        self, polygons: Sequence[Sequence[Point]], color: str, opacity: float = 1
    ) -> None:
        """Add filled polygons, all with the same number of vertices, as a single artist."""
        if polygons:
            path = Path.make_compound_path_from_polys(np.array(polygons))
            self._add_artist(PathPatch(path, facecolor=color, edgecolor="none", alpha=opacity))

    def add_diamond(self, axis: PlotAxis, row: TableRow, y: float, half_height: float) -> None:
        """Add the diamond of a pooled `estimate`, which spans the row's `lower` to `upper`."""
        left, center, right = (axis.to_position(row[key]) for key in ("lower", "estimate", "upper"))
        vertices = [(left, y), (center, y - half_height), (right, y), (center, y + half_height)]
        self.add_polygons([vertices], ORANGE)

    def add_dots(self, centers: Iterable[Point], radii: Iterable[float], color: str) -> None:
        """Add translucent dots. Radii are rounded, so that dots of a size share one SVG path."""
        centers_by_radius = defaultdict(list)
        for center, radius in zip(centers, radii, strict=True):
            centers_by_radius[_DOT_RADIUS_STEP * round(radius / _DOT_RADIUS_STEP)].append(center)
        for radius, points in centers_by_radius.items():
            xs, ys = np.round(points, 1).T
            dots = Line2D(xs, ys, color=color, alpha=0.55, linestyle="none", marker="o")
            dots.set_markersize(2 * radius)
            dots.set_markeredgewidth(0)
            self._add_artist(dots)

    def add_x_axis(
        self, axis: PlotAxis, ticks: dict[float, str], top: float, bottom: float, title: str
    ) -> None:
        """Add a grid from `top` to `bottom`, and labels that take 2.6 rows below it.

        Args:
            ticks: The label at each data value.
        """
        labels = {axis.to_position(value): label for value, label in ticks.items()}
        self.add_lines([[(x, top), (x, bottom)] for x in labels], GRID_GREY)
        self.add_lines([[(axis.start, bottom), (axis.end, bottom)]], GREY)
        for x, label in labels.items():
            self.add_text(x, bottom + 0.7 * ROW_HEIGHT, label, "center")
        center = (axis.start + axis.end) / 2
        title = truncate_label(title, 2 * min(center, PLOT_WIDTH - center))
        self.add_text(center, bottom + 1.9 * ROW_HEIGHT, title, "center")

    def add_y_axis(
        self, axis: PlotAxis, ticks: dict[float, str], left: float, right: float, title: str
    ) -> None:
        """Add a grid from `left` to `right`, labels to its left, and a title in the row above."""
        labels = {axis.to_position(value): label for value, label in ticks.items()}
        self.add_lines([[(left, y), (right, y)] for y in labels], GRID_GREY)
        for y, label in labels.items():
            self.add_text(left - 5, y, label, "right")
        title = truncate_label(title, PLOT_WIDTH - 2 * TEXT_MARGIN)
        self.add_text(TEXT_MARGIN, min(axis.start, axis.end) - ROW_HEIGHT, title)

    def render_svg(self, alt_text: str) -> Markup:
        """Finish the plot as SVG, which is valid both as a file and in the body of a page."""
        self._add_artist(_TextCollection(self._texts))
        svg = _move_text_style_to_root(to_svg(self._figure))
        id_prefix = f"plot-{compute_digest(svg)[:8]}"
        return to_inline_svg(svg, id_prefix, replace_control_characters(alt_text))


def _move_text_style_to_root(svg: str) -> str:
    """Let text inherit the style that matplotlib repeats on each element, to halve the size."""
    regular_text = re.search(r'<text( style="font-size[^"]*")', svg)
    if regular_text is None:
        return svg
    return svg.replace(regular_text[0], "<text").replace("<svg", f"<svg{regular_text[1]}", 1)
