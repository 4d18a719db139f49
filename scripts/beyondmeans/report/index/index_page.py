"""Renders the index page, its figures' files, and a page for each comparison that it omits."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl
from markupsafe import Markup

from beyondmeans.meta_analysis.least_squares import ASSUMED_WITHIN_SAMPLE_CORRELATION
from beyondmeans.meta_analysis.random_effects import TAU_PRIOR_DF, TAU_PRIOR_SCALE
from beyondmeans.meta_analysis.regression import MIN_STUDIES_FOR_EGGER_TEST
from beyondmeans.report.findings import (
    GENERAL_NOTE,
    Finding,
    find_common_interval_level,
    select_footnotes,
)
from beyondmeans.report.index.effect_formats import format_p_clause
from beyondmeans.report.index.forest_plots import (
    render_caterpillar_plot,
    render_forest_plot,
    render_leave_one_out_plot,
)
from beyondmeans.report.index.index_view import PooledComparisonView, build_comparison_views
from beyondmeans.report.index.scatter_plots import render_funnel_plot, render_moderator_plot
from beyondmeans.report.rendering import render_template
from beyondmeans.text import to_safe_filename

MAX_COMPARISONS_ON_INDEX = 10  # Each further comparison has a separate page.
MAX_LABELED_STUDIES = 100  # in a forest plot on a page; the plot's file always labels all


@dataclass(frozen=True)
class IndexFigure:
    """A figure's file `path` relative to the index page, and the `svg` that a page embeds."""

    path: str
    svg: Markup


class _LinkedFiles:
    """The files in meta/ that the index links to. Their paths differ in more than letter case."""

    def __init__(self) -> None:
        self.contents: dict[str, str] = {}
        self._casefolded_paths: set[str] = set()

    def add_file(self, stem: str, extension: str, content: str) -> str:
        """Add a file, numbering its name if that is taken, and return its path."""
        path = f"meta/{stem}.{extension}"
        number = 1
        while path.casefold() in self._casefolded_paths:
            number += 1
            path = f"meta/{stem}-{number}.{extension}"
        self._casefolded_paths.add(path.casefold())
        self.contents[path] = content
        return path

    def add_figure(self, stem: str, svg: Markup) -> IndexFigure:
        return IndexFigure(self.add_file(stem, "svg", str(svg)), svg)


@dataclass
class ComparisonSection:
    """A pooled comparison with its figures.

    Attributes:
        file_stem: The start of the names of its files.
        forest_plots: One for each pool. The other figures are those of the primary pool.
        url: A fragment of the index page, or the path of the comparison's separate page.
    """

    comparison: PooledComparisonView
    file_stem: str
    forest_plots: list[IndexFigure]
    moderator_plots: dict[str, IndexFigure]
    funnel_plot: IndexFigure | None
    leave_one_out_plot: IndexFigure | None
    url: str


def render_index(
    summary: pl.DataFrame,
    meta: dict[str, pl.DataFrame],
    linked: Collection[str],
    pooled: Collection[str],
    findings: Sequence[Finding] = (),
) -> tuple[str, dict[str, str]]:
    """Render the index page of a project.

    Args:
        summary: The table of summary.csv.
        meta: The tables of results/meta/, by their names.
        linked: The ids of the studies that have a page in studies/.
        pooled: The ids of the pooled distributions that have a page in pooled/.
        findings: The main comparisons of the studies whose status is `ok`.

    Returns:
        The page's HTML, and the content of each figure and page in meta/, by its path relative to
        the index page.
    """
    files = _LinkedFiles()
    sections = [
        _build_section(comparison, f"#comparison-{number}", files)
        for number, comparison in enumerate(build_comparison_views(meta), start=1)
    ]
    common_context = {
        "linked_study_ids": set(linked),
        "linked_pooled_ids": set(pooled),
        "max_labeled_studies": MAX_LABELED_STUDIES,
        "min_studies_for_egger_test": MIN_STUDIES_FOR_EGGER_TEST,
        "format_p_clause": format_p_clause,
    }
    for section in sections[MAX_COMPARISONS_ON_INDEX:]:
        page = render_template(
            "index/comparison_page.html", section=section, root="../", **common_context
        )
        section.url = files.add_file(section.file_stem, "html", page)

    page = render_template(
        "index.html",
        root="",
        studies=summary.to_dicts(),
        study_ids_by_status=_group_study_ids(summary, "status"),
        effect_count=meta["effects"]["yi"].count(),
        sections=sections,
        max_comparisons_on_index=MAX_COMPARISONS_ON_INDEX,
        methods=_build_methods_context(meta),
        study_ids_by_exclusion_reason=_group_study_ids(meta["left_out"], "reason"),
        findings=findings,
        common_interval_level=find_common_interval_level(findings),
        general_note=GENERAL_NOTE,
        footnotes=select_footnotes(findings),
        **common_context,
    )
    return page, files.contents


def _group_study_ids(table: pl.DataFrame, column: str) -> dict[str, list[str]]:
    """Return the table's study ids for each value of `column`, both in order of appearance."""
    study_ids = defaultdict(list)
    for study_id, value in table.select("study", column).iter_rows():
        study_ids[value].append(study_id)
    return dict(study_ids)


def _build_section(
    comparison: PooledComparisonView, url: str, files: _LinkedFiles
) -> ComparisonSection:
    """Render a comparison's figures, and add them to `files`."""
    primary_pool = comparison.primary_pool
    row = primary_pool.row
    stem = to_safe_filename(f"{row['outcome']}-{row['grp1']}-vs-{row['grp2']}")

    forest_plots = [
        files.add_figure(f"{stem}-forest-{pool.row['measure']}", render_forest_plot(pool))
        for pool in comparison.pools
    ]
    if row["k"] > MAX_LABELED_STUDIES:
        forest_plots[0] = IndexFigure(forest_plots[0].path, render_caterpillar_plot(primary_pool))
    moderator_plots = {
        name: files.add_figure(
            f"{stem}-by-{to_safe_filename(name)}", render_moderator_plot(primary_pool, moderator)
        )
        for name, moderator in primary_pool.moderators.items()
    }
    funnel_plot = None
    if row["measure"] == "SMD" and row["samples"] >= MIN_STUDIES_FOR_EGGER_TEST:
        funnel_plot = files.add_figure(f"{stem}-funnel", render_funnel_plot(primary_pool))
    leave_one_out_plot = None
    if primary_pool.leave_one_out:
        leave_one_out_plot = files.add_figure(
            f"{stem}-leave-one-out", render_leave_one_out_plot(primary_pool)
        )
    return ComparisonSection(
        comparison, stem, forest_plots, moderator_plots, funnel_plot, leave_one_out_plot, url
    )


def _build_methods_context(meta: dict[str, pl.DataFrame]) -> dict[str, object]:
    """Return which methods were used, and their constants, for the methods paragraph."""
    effects = meta["effects"].drop_nulls("weight")
    pooled = meta["pooled"]
    notes = " ".join(effects["note"].drop_nulls().unique())
    return {
        "has_ordinal_measures": "logitPS" in pooled["measure"],
        "has_design_based_variances": effects["vi_df"].count() > 0,
        "has_interactions": "interaction" in effects["kind"],
        "has_covariate_adjustment": "Adjusted for" in notes,
        "has_summary_studies": "n, mean and SD" in notes,
        "has_standardized_contrasts": "common mix" in notes,
        "has_shared_samples": (pooled["samples"] < pooled["k"]).any(),
        "has_moderators": not meta["moderators"].is_empty(),
        "has_egger_test": pooled["egger_p"].count() > 0,
        "has_leave_one_out": not meta["leave_one_out"].is_empty(),
        "within_sample_correlation": ASSUMED_WITHIN_SAMPLE_CORRELATION,
        "tau_prior_scale": TAU_PRIOR_SCALE,
        "tau_prior_df": TAU_PRIOR_DF,
    }
