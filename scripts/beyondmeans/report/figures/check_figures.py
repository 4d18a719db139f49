"""Figures of the model comparison, the posterior predictive checks and the MCMC chains."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from beyondmeans.arrays import FloatArray
from beyondmeans.report.figures.interval_plots import (
    IntervalPanel,
    SeriesStyle,
    extract_intervals,
    extract_points,
    plot_intervals,
)
from beyondmeans.report.figures.panels import (
    compute_limits,
    draw_label_above,
    draw_reference_line,
    set_ticks,
)
from beyondmeans.report.figures.style import (
    GREY,
    ORANGE,
    PALETTE,
    TEXT_COLOR,
    add_axes,
    create_figure,
)
from beyondmeans.report.study_view import StudyView

MIN_THINNED_TRACE_LENGTH = 150
RANK_BIN_COUNT = 10
HISTOGRAM_BIN_COUNT = 30

# The layout of the chains' figure, in inches.
CHAIN_TOP_MARGIN = 0.28
CHAIN_ROW_HEIGHT = 0.88
CHAIN_PANEL_HEIGHT = 0.6

# The panel title and display factor of each plotted `statistic` of predictive.csv.
_PREDICTIVE_STATISTICS = {
    "floor": ("At the floor (%)", 100),
    "ceiling": ("At the ceiling (%)", 100),
    "mean": ("Mean", 1),
    "sd": ("SD", 1),
}


def select_ranked_models(comparison: pl.DataFrame) -> pl.DataFrame:
    """Return the leave-one-out rows of comparison.csv that rank at least two models."""
    ranked = comparison.filter(pl.col("criterion") == "loo", pl.col("ranked"))
    return ranked.filter(pl.len().over("left_out") > 1)


def plot_model_comparison(view: StudyView) -> Figure:
    """Plot each model's elpd difference from the best model, for each unit that is left out."""
    ranked = select_ranked_models(view.tables["comparison"])
    models = ranked["model"].unique(maintain_order=True).to_list()
    style = SeriesStyle("Difference from the best model, ± 1 standard error")
    panels = []
    for (unit,), table in ranked.partition_by("left_out", as_dict=True).items():
        intervals = np.full((len(models), 3), np.nan)
        for model, difference, se in table.select("model", "elpd_diff", "se_diff").rows():
            intervals[models.index(model)] = (difference, difference - se, difference + se)
        title = f"Predicting a new {unit}"
        panels.append(IntervalPanel(title, {style: intervals}, reference_value=0))
    return plot_intervals(models, panels, "Expected log predictive density (elpd)")


def plot_predictive_checks(view: StudyView) -> Figure:
    """Plot each group's observed statistics against their posterior predictive intervals."""
    checks = view.tables["predictive"].rows_by_key(["group", "statistic"], named=True, unique=True)
    expected_style = SeriesStyle(f"Expected, with {view.interval_level} predictive range")
    observed_style = SeriesStyle("Observed", ORANGE, "x")
    panels = []
    for statistic, (title, factor) in _PREDICTIVE_STATISTICS.items():
        rows = [checks[label, statistic] for label in view.plotted_groups]
        series = {
            expected_style: extract_intervals(rows, factor, point_column="expected"),
            observed_style: extract_points(rows, "observed", factor),
        }
        panels.append(IntervalPanel(title, series))
    return plot_intervals(view.plotted_groups, panels)


def plot_chains(traces: dict[str, FloatArray]) -> Figure:
    """Plot a trace, a rank plot (Vehtari et al., 2021) and a histogram for each parameter.

    Args:
        traces: The draws of each parameter, shape (chain, draw).
    """
    # Each column's title, drawing function, left edge and width.
    columns = (
        ("Trace", _draw_trace, 1.35, 2.5),
        ("Ranks by chain", _draw_rank_plot, 4.05, 1.4),
        ("Histogram", _draw_posterior_histogram, 5.7, 1.6),
    )
    figure = create_figure(CHAIN_TOP_MARGIN + CHAIN_ROW_HEIGHT * len(traces))
    for row, (parameter, draws) in enumerate(traces.items()):
        top = CHAIN_TOP_MARGIN + row * CHAIN_ROW_HEIGHT
        for title, draw_panel, left, width in columns:
            axes = add_axes(figure, left, top, width, CHAIN_PANEL_HEIGHT)
            if row == 0:
                draw_label_above(axes, (0.5, 1), axes.transAxes, title)
            draw_panel(axes, draws)
        label_y = 1 - (top + CHAIN_PANEL_HEIGHT / 2) / figure.get_figheight()
        figure.text(0.01, label_y, parameter.replace("_", "\n"), va="center", color=TEXT_COLOR)
    return figure


def _draw_chain_lines(axes: Axes, x: FloatArray, y_by_chain: FloatArray, linewidth: float) -> None:
    lines = [np.column_stack([x, y]) for y in y_by_chain]
    axes.add_collection(LineCollection(lines, colors=PALETTE, linewidths=linewidth), autolim=False)
    axes.xaxis.set_visible(False)
    axes.set_xlim(x[0], x[-1])


def _draw_trace(axes: Axes, draws: FloatArray) -> None:
    thinning = max(1, draws.shape[1] // MIN_THINNED_TRACE_LENGTH)
    thinned = draws[:, ::thinning]
    _draw_chain_lines(axes, np.arange(thinned.shape[1], dtype=float), thinned, linewidth=0.45)
    limits = compute_limits(thinned)
    set_ticks(axes.yaxis, *limits, max_intervals=3)
    axes.set_ylim(limits)


def _draw_rank_plot(axes: Axes, draws: FloatArray) -> None:
    """Draw each chain's histogram of ranks among all draws, which is flat if the chains mix."""
    ranks = np.searchsorted(np.sort(draws, axis=None), draws)
    bins = ranks * RANK_BIN_COUNT // draws.size
    bin_counts = np.array([np.bincount(chain, minlength=RANK_BIN_COUNT) for chain in bins])
    expected_count = draws.shape[1] / RANK_BIN_COUNT
    step_x = np.repeat(np.arange(RANK_BIN_COUNT + 1.0), 2)[1:-1]
    _draw_chain_lines(axes, step_x, np.repeat(bin_counts, 2, axis=1), linewidth=0.9)
    draw_reference_line(axes, expected_count, vertical=False)
    axes.yaxis.set_visible(False)
    axes.set_ylim(0, max(2 * expected_count, 1.05 * bin_counts.max()))


def _draw_posterior_histogram(axes: Axes, draws: FloatArray) -> None:
    limits = compute_limits(draws, margin=0.02)
    bin_counts, bin_edges = np.histogram(draws, HISTOGRAM_BIN_COUNT, limits)
    outline_y = np.pad(np.repeat(bin_counts, 2), 1)
    axes.fill(np.repeat(bin_edges, 2), outline_y, color=GREY, linewidth=0)
    set_ticks(axes.xaxis, *limits, max_intervals=3)
    axes.yaxis.set_visible(False)
    axes.spines["left"].set_visible(False)
    axes.set(xlim=limits, ylim=(0, 1.05 * bin_counts.max()))
