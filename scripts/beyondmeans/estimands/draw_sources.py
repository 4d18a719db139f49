"""Builds predictive draws from posteriors, and selects the fit that estimates each comparison."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from beyondmeans.arrays import FloatArray, build_aggregation_matrix, compute_ridits
from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts, GroupMixture
from beyondmeans.estimands.contrast_fits import ContrastFitPlan
from beyondmeans.estimands.contrasts import Comparison
from beyondmeans.estimands.evaluation import Estimands, PredictiveDraws
from beyondmeans.model.posterior import CovariateDistribution, Posterior
from beyondmeans.survey.variance_adjustment import DesignVarianceAdjustment

# At a moderator value, the other covariates are averaged over at most this many bins.
MAX_COVARIATE_BINS = 40


class ComparisonSource(NamedTuple):
    """The estimands of one fit, and a comparison's operands in terms of that fit's groups."""

    estimands: Estimands
    operands: tuple[GroupMixture, ...]


class DrawSources:
    """The estimands of all the fits of a study.

    Attributes:
        model: From the study's first model, which estimates the groups and their pairs.
        observed: From the observed proportions, for the `sample` column of the tables.
        contrast_sources: For each planned contrast that has a separate fit.
    """

    def __init__(
        self,
        draws: PredictiveDraws,
        counts: CellCounts,
        config: StudyConfig,
        contrast_sources: Mapping[Comparison, ComparisonSource] | None = None,
    ) -> None:
        self.counts = counts
        self.config = config
        self.contrast_sources = contrast_sources or {}
        self.model = Estimands(draws, counts, config)
        observed_proportions = PredictiveDraws.from_probabilities(counts.proportions)
        self.observed = Estimands(observed_proportions, counts, config)

    @classmethod
    def from_posteriors(
        cls,
        posterior: Posterior,
        contrast_fits: Sequence[tuple[ContrastFitPlan, Posterior]],
        config: StudyConfig,
    ) -> Self:
        """Combine the posterior of the study's first model with those of its contrast fits."""
        counts = posterior.counts
        contrast_sources: dict[Comparison, ComparisonSource] = {}
        for plan, contrast_posterior in contrast_fits:
            contrast_sources |= build_contrast_sources(plan, contrast_posterior, counts, config)
        draws = build_predictive_draws(posterior, counts, counts.regressors, config.moderator)
        return cls(draws, counts, config, contrast_sources)

    def get_source(self, comparison: Comparison) -> ComparisonSource:
        """Return the comparison's separate fit if it has one, and otherwise the first model."""
        if comparison in self.contrast_sources:
            return self.contrast_sources[comparison]
        return ComparisonSource(self.model, comparison.operands)


def build_contrast_sources(
    plan: ContrastFitPlan, posterior: Posterior, study_counts: CellCounts, config: StudyConfig
) -> dict[Comparison, ComparisonSource]:
    """Return the source of each comparison in `plan`, given the posterior of the plan's model."""
    draws = build_predictive_draws(
        posterior, study_counts.unordered, plan.study_regressors, config.moderator
    )
    estimands = Estimands(draws, plan.counts, config)
    return {
        comparison: ComparisonSource(estimands, operands)
        for comparison, operands in plan.operands_by_comparison.items()
    }


def build_predictive_draws(
    posterior: Posterior, study_counts: CellCounts, regressors: FloatArray, moderator: str | None
) -> PredictiveDraws:
    """Return each group's distribution, standardized to the covariates of the whole study.

    This is regression standardization (g-computation). Distributions are computed on demand.

    Args:
        posterior: A fit to the whole study, or to the merged groups of a contrast.
        study_counts: The whole study, which gives the weight of each covariate pattern.
        regressors: Covariate values of the study's patterns, shape (pattern, term).
        moderator: The term that is set to a common value when one is requested.
    """
    weights = study_counts.pattern_weights

    @cache
    def get_covariate_distribution(moderator_value: float | None) -> CovariateDistribution:
        if moderator_value is None:
            return CovariateDistribution.from_patterns(regressors, weights)
        is_moderator = [term == moderator for term in study_counts.terms]
        conditioned = np.where(is_moderator, moderator_value, regressors)
        return _group_into_bins(
            CovariateDistribution.from_patterns(conditioned, weights), posterior
        )

    @cache
    def predict_marginal(group: int) -> FloatArray:
        # The parameter draws have single precision too, and it halves the size of this cache.
        return posterior.predict(group, get_covariate_distribution(None)).astype("float32")

    def predict(group: int, moderator_value: float | None) -> FloatArray:
        if moderator_value is None:
            return predict_marginal(group)
        return posterior.predict(group, get_covariate_distribution(moderator_value))

    log_prior = posterior.sample_stats["log_prior"]
    return PredictiveDraws(predict, log_prior, _build_variance_adjustment(posterior))


def _build_variance_adjustment(posterior: Posterior) -> DesignVarianceAdjustment | None:
    counts = posterior.counts
    if counts.design is None:
        return None
    return DesignVarianceAdjustment(
        counts.design,
        counts.cell_group,
        counts.effective_counts,
        math.prod(posterior.shape),
        posterior.iter_cell_log_probabilities,
    )


def _group_into_bins(
    covariates: CovariateDistribution, posterior: Posterior
) -> CovariateDistribution:
    """Replace patterns by their means within quantile bins of the mean linear predictor."""
    if len(covariates.weights) <= MAX_COVARIATE_BINS:
        return covariates
    order = np.argsort(covariates.regressors @ posterior.get_coefficients(0).mean(axis=0))
    weights = covariates.weights[order]
    quantile_bins = (compute_ridits(weights) * MAX_COVARIATE_BINS).astype(int)
    _, bin_indices = np.unique(quantile_bins, return_inverse=True)
    aggregation = build_aggregation_matrix(bin_indices, bin_indices.max() + 1, weights)
    bin_weights = aggregation.sum(axis=1)
    bin_means = aggregation @ covariates.regressors[order] / bin_weights[:, None]
    return CovariateDistribution(bin_means, bin_weights)
