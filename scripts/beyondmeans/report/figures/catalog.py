"""The figures that a study has, by file name."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from matplotlib.figure import Figure

from beyondmeans.report.figures.check_figures import (
    plot_chains,
    plot_model_comparison,
    plot_predictive_checks,
    select_ranked_models,
)
from beyondmeans.report.figures.contrast_figures import (
    plot_contrast_posteriors,
    plot_shift_function,
)
from beyondmeans.report.figures.difference_figures import (
    plot_difference_matrix,
    plot_reference_differences,
    plot_tukey_intervals,
)
from beyondmeans.report.figures.group_figures import (
    plot_adjusted_distributions,
    plot_distributions,
    plot_exceedance,
    plot_group_estimates,
    plot_linear_means,
)
from beyondmeans.report.figures.line_figures import (
    plot_interaction,
    plot_moderation,
    plot_power_curves,
    plot_trajectories,
)
from beyondmeans.report.figures.style import use_figure_style
from beyondmeans.report.power_section import build_power_views
from beyondmeans.report.study_view import StudyView, build_study_view
from beyondmeans.results import StudyResults

FigureFactories = dict[str, Callable[[], Figure]]

MAX_POWER_FIGURES = 8


class LazyFigures(Mapping[str, Figure]):
    """A mapping from names to figures that draws each figure on first access."""

    def __init__(self, factories: FigureFactories) -> None:
        self._factories = factories
        self._cache: dict[str, Figure] = {}

    def __getitem__(self, name: str) -> Figure:
        if name not in self._cache:
            with use_figure_style():
                self._cache[name] = self._factories[name]()
        return self._cache[name]

    def __contains__(self, name: object) -> bool:
        return name in self._factories

    def __iter__(self) -> Iterator[str]:
        return iter(self._factories)

    def __len__(self) -> int:
        return len(self._factories)

    def __repr__(self) -> str:
        return f"LazyFigures({', '.join(map(repr, self))})"


def build_figures(results: StudyResults) -> Mapping[str, Figure]:
    """Return a study's figures by name. They are drawn lazily, and pyplot does not manage them.

    A failed study has only the figures of its MCMC chains.
    """
    return collect_figures(results, build_study_view(results))


def collect_figures(results: StudyResults, view: StudyView | None) -> LazyFigures:
    """Return the figures of `build_figures`, given the result of `build_study_view`."""
    factories: FigureFactories = {}
    if view is not None:
        factories |= _collect_group_figures(view)
        factories |= _collect_difference_figures(view)
        factories |= _collect_check_figures(view)
        for power in build_power_views(view)[:MAX_POWER_FIGURES]:
            factories[power.figure_name] = partial(plot_power_curves, view, power)
    for model, name in get_trace_figure_names(results).items():
        factories[name] = partial(plot_chains, results.fit_metadata[model].traces)
    return LazyFigures(factories)


def get_trace_figure_names(results: StudyResults) -> dict[str, str]:
    """Map each model whose chains are plotted to the name of its figure.

    These are the models that did not converge, or the primary model if all did.
    """
    models = []
    if "diagnostics" in results.tables:
        diagnostics = results.tables["diagnostics"].iter_rows(named=True)
        models = [row["model"] for row in diagnostics if not row["passed"]]
    if not models:
        models = [results.primary_model_name]
    fitted_models = [model for model in models if model in results.fit_metadata]
    return {
        model: "chains" if number == 1 else f"chains-{number}"
        for number, model in enumerate(fitted_models, start=1)
    }


def _collect_group_figures(view: StudyView) -> FigureFactories:
    factories: FigureFactories = {"distributions": partial(plot_distributions, view)}
    if view.is_adjusted:
        factories["adjusted-distributions"] = partial(plot_adjusted_distributions, view)
    factories["groups"] = partial(plot_group_estimates, view)
    factories["linear-means"] = partial(plot_linear_means, view)
    factories["exceedance"] = partial(plot_exceedance, view)
    if view.trajectories:
        factories["course"] = partial(plot_trajectories, view)
    return factories


def _collect_difference_figures(view: StudyView) -> FigureFactories:
    factories: FigureFactories = {}
    if view.moderations:
        factories["moderation"] = partial(plot_moderation, view)
    for contrast in view.featured_comparisons:
        suffix = contrast.figure_suffix
        if contrast.comparison.kind == "interaction" and contrast.comparison.role == "named":
            factories[f"interaction{suffix}"] = partial(plot_interaction, view, contrast)
        factories[f"contrast{suffix}"] = partial(plot_contrast_posteriors, view, contrast)
        factories[f"shift{suffix}"] = partial(plot_shift_function, view, contrast)
    if view.has_many_groups:
        factories["differences"] = partial(plot_reference_differences, view)
    if view.has_pair_matrices:
        for measure in view.difference_measures:
            factories[f"matrix-{measure.slug}"] = partial(plot_difference_matrix, view, measure)
    factories["tukey"] = partial(plot_tukey_intervals, view)
    return factories


def _collect_check_figures(view: StudyView) -> FigureFactories:
    factories: FigureFactories = {}
    comparison = view.tables.get("comparison")
    if comparison is not None and not select_ranked_models(comparison).is_empty():
        factories["comparison"] = partial(plot_model_comparison, view)
    factories["predictive"] = partial(plot_predictive_checks, view)
    return factories
