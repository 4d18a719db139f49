"""Seeds and analyzes simulated studies, for power analysis and for the calibration benchmarks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from beyondmeans.backends.retries import sample_with_retries
from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts
from beyondmeans.diagnostics.convergence import SHORT_RUN_LENGTH, compute_usable_ess
from beyondmeans.estimands.contrast_fits import plan_contrast_fits
from beyondmeans.estimands.contrasts import Comparison
from beyondmeans.estimands.draw_sources import (
    ComparisonSource,
    build_contrast_sources,
    build_predictive_draws,
)
from beyondmeans.estimands.evaluation import Estimands, MeasureValues
from beyondmeans.estimands.measures import compute_mean
from beyondmeans.model.posterior import Posterior
from beyondmeans.model.specification import plan_models
from beyondmeans.model.terms import ModelSpecification
from beyondmeans.text import compute_digest


def run_replicates(
    simulate: Callable[[np.random.Generator], pl.DataFrame], seed_text: str, indices: Iterable[int]
) -> pl.DataFrame:
    """Call `simulate` for each replicate, and concatenate the rows with a `replicate` column.

    A replicate's random numbers depend only on `seed_text` and its index, so the results do not
    depend on how replicates are divided into batches.
    """
    seed = int(compute_digest(seed_text), 16)
    return pl.concat(
        simulate(np.random.default_rng([seed, index])).with_columns(replicate=index)
        for index in indices
    )


class ShortAnalysis:
    """The analysis of one simulated study, with short chains and only the fits that are used.

    Args:
        sampler_overrides: Values that replace those of the config's `sampler`. By default, chains
            are as short as those of exact cross-validation.

    Attributes:
        models: The study's models. The first gives the estimates of the groups.
        converged: Whether every fit so far has passed the convergence checks for short runs.
    """

    def __init__(
        self,
        counts: CellCounts,
        config: StudyConfig,
        sampler_overrides: Mapping[str, int] = SHORT_RUN_LENGTH,
    ) -> None:
        self.counts = counts
        self.config = config
        self.converged = True
        self.models = plan_models(counts, config, config.moderator)
        self._sampler_overrides = sampler_overrides
        self._contrast_plans = plan_contrast_fits(counts, config)
        self._contrast_sources: dict[Comparison, ComparisonSource] = {}

    def fit_model(self, model: ModelSpecification, counts: CellCounts | None = None) -> Posterior:
        """Fit `model` to `counts` (by default the study's), retrying until the means converge.

        If no attempt converges, the last one is returned and the failure is recorded.
        """
        counts = counts or self.counts
        sampler_config = model.sampler.model_copy(update=self._sampler_overrides)
        group_count = len(counts.groups)
        for attempt in sample_with_retries(counts, model, config=sampler_config):
            posterior = attempt.posterior
            probabilities = np.array([posterior.predict(group) for group in range(group_count)])
            means = compute_mean(probabilities, counts.scale.scores)
            # The draws are treated as two chains, so that a single chain has an R-hat too.
            if compute_usable_ess(posterior.sample_stats, means.reshape(group_count, 2, -1)):
                return posterior
        self.converged = False
        return posterior

    @cached_property
    def posterior(self) -> Posterior:
        """The posterior of the first model."""
        return self.fit_model(self.models[0])

    @cached_property
    def group_estimands(self) -> Estimands:
        """The estimands of the first model."""
        draws = build_predictive_draws(
            self.posterior, self.counts, self.counts.regressors, self.config.moderator
        )
        return Estimands(draws, self.counts, self.config)

    def evaluate_comparison(
        self, comparison: Comparison, moderator_values: Sequence[float | None] = (None,)
    ) -> MeasureValues:
        """Return the draws of a comparison's measures, as `Estimands.evaluate` does."""
        estimands, operands = self._get_source(comparison)
        return estimands.evaluate(operands, moderator_values)

    def _get_source(self, comparison: Comparison) -> ComparisonSource:
        """Return the fit that estimates `comparison`, and sample it on first use."""
        if comparison in self._contrast_sources:
            return self._contrast_sources[comparison]
        for plan in self._contrast_plans:
            if comparison in plan.operands_by_comparison:
                posterior = self.fit_model(plan.model, plan.counts)
                self._contrast_sources |= build_contrast_sources(
                    plan, posterior, self.counts, self.config
                )
                return self._contrast_sources[comparison]
        return ComparisonSource(self.group_estimands, comparison.operands)
