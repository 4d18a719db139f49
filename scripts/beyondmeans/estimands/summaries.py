"""Builds the tables of estimates, which hold posterior medians and equal-tailed intervals."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import polars as pl

from beyondmeans import likelihood
from beyondmeans.counts import GroupMixture
from beyondmeans.estimands.classical_tests import fit_linear_model
from beyondmeans.estimands.comparison_plan import (
    choose_moderator_values,
    list_comparisons,
    list_featured_comparisons,
    list_moderated_comparisons,
)
from beyondmeans.estimands.contrasts import list_contrasts
from beyondmeans.estimands.draw_sources import DrawSources
from beyondmeans.estimands.estimate_rows import EstimateRowBuilder
from beyondmeans.estimands.estimate_schemas import RowBatch, build_table
from beyondmeans.estimands.evaluation import PredictiveDraws
from beyondmeans.estimands.measures import compute_survival_function
from beyondmeans.likelihood.slopes import compute_slope_homogeneity_p_values
from beyondmeans.model.posterior import Posterior
from beyondmeans.survey.variance_adjustment import REAL_LINE


def summarize_estimands(sources: DrawSources) -> dict[str, pl.DataFrame]:
    """Return the tables of the groups, their comparisons and the linear model, by table name."""
    counts = sources.counts
    config = sources.config
    builder = EstimateRowBuilder(sources)
    mixtures = [
        ("group", GroupMixture(label, (index,))) for index, label in enumerate(counts.groups)
    ]
    mixtures.append(("overall", counts.build_mixture("overall", range(len(counts.groups)))))
    contrasts = list_contrasts(counts, config)
    featured = list_featured_comparisons(counts, config)
    moderated = list_moderated_comparisons(counts, config)
    moderator_values = choose_moderator_values(counts, config)

    def iter_differences() -> Iterator[RowBatch]:
        yield from map(builder.summarize_difference, list_comparisons(counts, config))
        if len(moderator_values) > 1:
            highest_and_lowest = [moderator_values[-1], moderator_values[0]]
            for comparison in moderated:
                yield builder.summarize_difference(comparison, highest_and_lowest)

    batches_by_table: dict[str, Iterable[RowBatch]] = {
        "groups": (builder.summarize_group(kind, mixture) for kind, mixture in mixtures),
        "differences": iter_differences(),
        "distributions": (
            builder.summarize_by_score(kind, mixture, lambda probabilities: probabilities)
            for kind, mixture in mixtures
        ),
        "exceedance": (
            builder.summarize_by_score(kind, mixture, compute_survival_function)
            for kind, mixture in mixtures
        ),
        "contrast_curves": chain.from_iterable(map(builder.iter_posterior_curves, featured)),
        "shift": map(builder.summarize_shift_function, featured),
        "contrast_sides": chain.from_iterable(map(builder.iter_operand_summaries, contrasts)),
        "moderation": (
            builder.summarize_difference(comparison, [value]) | {"value": value}
            for comparison in moderated
            for value in moderator_values
        ),
        "moderation_curve": map(builder.summarize_moderation_curve, moderated),
    }
    is_adjusted = bool(counts.terms)
    tables = {
        name: build_table(name, (batch | {"adjusted": is_adjusted} for batch in batches))
        for name, batches in batches_by_table.items()
    }
    return tables | fit_linear_model(counts, config)


def summarize_coefficients(
    posterior: Posterior, draws: PredictiveDraws, interval: float
) -> pl.DataFrame:
    """Return the `coefficients` table: posterior and maximum-likelihood estimates of each term.

    A moderator's coefficient is the average of the groups' slopes. `p_same_slope` is from a score
    test that the groups' slopes are equal, with a Bonferroni correction over the terms.

    Args:
        draws: The predictive draws of `posterior`, which supply the design's variance adjustment.
        interval: The probability of the credible intervals.
    """
    counts = posterior.counts
    link = posterior.model.link
    term_count = len(counts.terms)
    if term_count == 0:
        return build_table("coefficients", [])
    coefficients = np.moveaxis(posterior.variables["coefficient"].astype(np.float64), -1, 0)
    coefficients = draws.adjust_variance(coefficients, [REAL_LINE] * term_count)
    coefficients = coefficients.reshape(term_count, -1)
    levels = [(1 - interval) / 2, 0.5, (1 + interval) / 2]
    lower, median, upper = np.quantile(coefficients, levels, axis=1)
    mle, mle_se, note = likelihood.covariate_estimates(counts, link)
    p_values = compute_slope_homogeneity_p_values(counts, link)
    rows = {
        "term": counts.terms,
        "estimate": median,
        "sd": coefficients.std(axis=1, ddof=1),
        "lower": lower,
        "upper": upper,
        "mle": mle,
        "mle_se": mle_se,
        "note": note,
        "p_same_slope": np.minimum(term_count * p_values, 1),
    }
    return build_table("coefficients", [rows])
