"""The colours, text metrics and SVG output that all figures share.

Build figures inside `with use_figure_style():`, which also stops matplotlib from parsing users'
labels as mathematics. Margins are computed from the labels, in inches, because matplotlib's layout
engines draw a figure twice.
"""

import io
import re
import textwrap
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from html import escape
from typing import Any

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# The Okabe-Ito palette, which colour-blind readers can tell apart.
BLUE = "#0072b2"
ORANGE = "#d55e00"
GREEN = "#009e73"
PURPLE = "#cc79a7"
SKY_BLUE = "#56b4e9"
YELLOW = "#e69f00"
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, SKY_BLUE, YELLOW)

TEXT_COLOR = "#1c2430"
GREY = "#667080"
LIGHT_GREY = "#c5ccd6"
GRID_GREY = "#eceff3"

POINTS_PER_INCH = 72
FIGURE_WIDTH = 7.5  # Inches: the width of the page's column.
FONT_SIZE = 9  # Points.
LINE_HEIGHT = 1.25 * FONT_SIZE / POINTS_PER_INCH  # Inches.

_RC_PARAMS: dict[Any, Any] = {
    "font.size": FONT_SIZE,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "text.parse_math": False,
    "text.usetex": False,
    "text.color": TEXT_COLOR,
    "axes.edgecolor": LIGHT_GREY,
    "axes.labelcolor": TEXT_COLOR,
    "axes.titlesize": FONT_SIZE,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.use_mathtext": False,
    "grid.color": GRID_GREY,
    "xtick.color": LIGHT_GREY,
    "ytick.color": LIGHT_GREY,
    "xtick.labelcolor": TEXT_COLOR,
    "ytick.labelcolor": TEXT_COLOR,
    "legend.frameon": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "savefig.bbox": "standard",
    "svg.fonttype": "none",
    "svg.hashsalt": "beyondmeans",
}

_TAG_PATTERN = re.compile(r"<[^>]+>")
_EXTRA_DECIMALS_PATTERN = re.compile(r"(\.\d\d)\d+")
_GROUP_ID_PATTERN = re.compile(r'^<g id="[^"]*"')
_ID_START_PATTERN = re.compile(r'( id="|href="#|url\(#)')
_STYLE_ELEMENT_PATTERN = re.compile(r"<style.*?</style>", re.DOTALL)


class NotebookFigure(Figure):
    """A figure that Jupyter displays as SVG, although pyplot does not manage it."""

    def _repr_svg_(self) -> str:
        """Implement IPython's rich display protocol."""
        return to_svg(self)


@contextmanager
def use_figure_style() -> Iterator[None]:
    """Apply the reports' matplotlib settings inside a `with` block."""
    with mpl.rc_context(_RC_PARAMS), warnings.catch_warnings():
        # The SVG keeps text as text, so the viewer supplies the glyphs that matplotlib lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield


def create_figure(height: float) -> Figure:
    """Create an empty figure as wide as the page's column, and `height` inches high."""
    return NotebookFigure(figsize=(FIGURE_WIDTH, height))


def add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Add axes whose position and size are in inches, from the figure's top left corner."""
    figure_width, figure_height = figure.get_size_inches()
    bottom = 1 - (top + height) / figure_height
    return figure.add_axes(
        (left / figure_width, bottom, width / figure_width, height / figure_height)
    )


def _estimate_character_width(character: str) -> float:
    """Return the approximate width of a character in DejaVu Sans, in ems."""
    if unicodedata.east_asian_width(character) in "WF" or character in "MWmw@%":
        return 1.0
    if character in " .,:;'!|/()-fijlrtI":
        return 0.36
    if character.isupper():
        return 0.74
    return 0.64


def estimate_text_width(labels: Iterable[str]) -> float:
    """Estimate the width in inches of the longest line in `labels`, without a renderer."""
    lines = (line for label in labels for line in label.split("\n"))
    max_ems = max((sum(map(_estimate_character_width, line)) for line in lines), default=0)
    return max_ems * FONT_SIZE / POINTS_PER_INCH


def wrap_label(label: str, max_width: float, max_lines: int = 2) -> str:
    """Wrap a label to `max_width` inches, and replace its control characters with spaces.

    If it needs more than `max_lines`, its middle is elided, because long labels often differ only
    at their ends.
    """
    printable = "".join(character if character >= " " else " " for character in label)
    label = " ".join(printable.split())
    label_width = estimate_text_width([label])
    if label_width <= max_width:
        return label

    line_length = max(1, int(len(label) * max_width / label_width))
    lines = textwrap.wrap(label, line_length)
    while line_length > 1 and estimate_text_width(lines) > max_width:
        line_length -= 1
        lines = textwrap.wrap(label, line_length)

    if len(lines) <= max_lines:
        return "\n".join(lines)
    if max_lines == 1:
        half_length = max(1, (line_length - 2) // 2)
        return f"{label[:half_length]}…{label[-half_length:]}"
    ending = label[-max(1, line_length - 2) :].lstrip()
    return "\n".join([*lines[: max_lines - 1], f"…{ending}"])


def to_svg(figure: Figure) -> str:
    """Serialize a figure as SVG. The text has no date or random id, so it is reproducible."""
    buffer = io.StringIO()
    with use_figure_style():
        empty_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(buffer, format="svg", metadata=empty_metadata)
    document = buffer.getvalue()
    return _TAG_PATTERN.sub(_clean_tag, document[document.index("<svg") :])


def _clean_tag(match: re.Match[str]) -> str:
    """Truncate a shape's coordinates to 0.01 points, and add a font that every viewer has."""
    tag = match[0]
    if tag.startswith(("<path", "<use")):
        return _EXTRA_DECIMALS_PATTERN.sub(r"\1", tag).replace(" \n", " ")
    return tag.replace("'DejaVu Sans', sans-serif", "'DejaVu Sans', Verdana, sans-serif")


def to_inline_svg(svg: str, id_prefix: str, alt_text: str) -> Markup:
    """Convert the output of `to_svg` to an element for the body of an HTML page.

    Args:
        id_prefix: Prepended to the ids in `svg`. It must be unique among the page's figures.
        alt_text: The figure's description for screen readers.
    """

    def add_id_prefix(match: re.Match[str]) -> str:
        tag = _GROUP_ID_PATTERN.sub("<g", match[0])  # Nothing refers to a group's id.
        return _ID_START_PATTERN.sub(rf"\g<1>{id_prefix}-", tag)

    # matplotlib's style element would apply to the whole page. style.css has the same rule.
    svg = _STYLE_ELEMENT_PATTERN.sub("", svg, count=1)
    svg = _TAG_PATTERN.sub(add_id_prefix, svg)
    return Markup(svg.replace("<svg", f'<svg role="img" aria-label="{escape(alt_text)}"', 1))
