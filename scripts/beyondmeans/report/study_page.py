"""Rendering of a study's report: a self-contained HTML page, and its figures as SVG files."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import polars as pl
from markupsafe import Markup

from beyondmeans.estimands.classical_tests import compute_descriptives
from beyondmeans.report.figures.catalog import collect_figures, get_trace_figure_names
from beyondmeans.report.figures.style import to_inline_svg, to_svg
from beyondmeans.report.measure_formats import TableRow
from beyondmeans.report.power_section import build_power_views
from beyondmeans.report.rendering import render_template
from beyondmeans.report.study_view import StudyView, build_study_view
from beyondmeans.results import StudyReport, StudyResults

MAX_LISTED_SENSITIVITIES = 5


def render_study(results: StudyResults) -> StudyReport:
    """Render a study's page and figures. A study without estimates gets a page that says why."""
    view = build_study_view(results)
    svgs = {name: to_svg(figure) for name, figure in collect_figures(results, view).items()}
    context = _build_common_context(results) | {
        "view": view,
        "figure_names": list(svgs),
        "render_inline_figure": partial(_render_inline_figure, svgs),
    }
    if view is None:
        html = render_template("study/failed.html", **context)
    else:
        context |= _build_estimates_context(results, view)
        html = render_template("study/finished.html", **context)
    return StudyReport(html, svgs)


def _build_common_context(results: StudyResults) -> dict[str, Any]:
    """Return the template variables that describe the data and the fits of any study."""
    counts = results.group_counts
    design_statistics = results.preprocessing.design_statistics
    observation_count = design_statistics.get("observations", 0)
    return {
        "results": results,
        "config": results.config,
        "preprocessing": results.preprocessing,
        "excluded_count": sum(results.preprocessing.exclusions.values()),
        "counts": counts,
        "descriptives": compute_descriptives(counts).to_dicts() if counts else [],
        "design": counts.design_summary if counts else None,
        "design_statistics": design_statistics,
        "has_repeated_measures": observation_count > design_statistics.get("people", 0),
        "diagnostics": _select_rows(results, "diagnostics"),
        "trace_figure_names": get_trace_figure_names(results),
    }


def _build_estimates_context(results: StudyResults, view: StudyView) -> dict[str, Any]:
    """Return the further template variables of a study that has estimates."""
    verdicts = _select_rows(results, "verdict")
    model_comparison = _select_rows(results, "comparison")
    misfits = _select_rows(results, "predictive", pl.col("misfit"))
    misfits += _select_rows(results, "predictive_counts", pl.col("misfit"))
    sensitivity_rank = pl.col("sensitivity").rank("ordinal", descending=True)
    top_rows = _select_rows(results, "sensitivity", sensitivity_rank <= MAX_LISTED_SENSITIVITIES)
    return {
        "coefficients": _select_rows(results, "coefficients"),
        "verdict": verdicts[0] if verdicts else None,
        "column_verdicts": _select_rows(results, "column_verdicts"),
        "model_comparison": model_comparison,
        "compared_models": list(dict.fromkeys(row["model"] for row in model_comparison)),
        "misfits": misfits,
        "misfit_group_count": len({row["group"] for row in misfits}),
        "sensitivity_count": len(results.tables.get("sensitivity", ())),
        "sensitive_differences": _select_rows(results, "sensitivity", pl.col("sensitive")),
        "largest_sensitivities": sorted(top_rows, key=lambda row: -row["sensitivity"]),
        "power_views": build_power_views(view),
    }


def _select_rows(results: StudyResults, table_name: str, *predicates: pl.Expr) -> list[TableRow]:
    """Return the rows of a result table that satisfy `predicates`, or [] if it is absent."""
    table = results.tables.get(table_name)
    if table is None:
        return []
    if predicates:
        table = table.filter(*predicates)
    return table.to_dicts()


def _render_inline_figure(svgs: Mapping[str, str], name: str, alt_text: str) -> Markup:
    id_prefix = f"figure{list(svgs).index(name)}"
    return to_inline_svg(svgs[name], id_prefix, alt_text)
