"""Simulates new studies from a pilot study's posterior, and analyzes each like a real study."""

from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts
from beyondmeans.errors import StudyError
from beyondmeans.estimands.comparison_plan import list_main_comparisons
from beyondmeans.estimands.contrasts import Comparison
from beyondmeans.estimands.estimate_schemas import REPLICATE_SCHEMA
from beyondmeans.estimands.evaluation import (
    Estimands,
    MeasureValues,
    PredictiveDraws,
    stack_measure_values,
)
from beyondmeans.estimands.measures import SCORE_UNIT_MEASURES, get_null_value
from beyondmeans.model.posterior import Posterior
from beyondmeans.power.replication import ShortAnalysis
from beyondmeans.power.requirements import list_shifted_comparisons
from beyondmeans.power.resampling import ClusterResampler, simulate_independent_counts
from beyondmeans.power.true_parameters import TrueParameters

# The ends of an interval then have a Monte Carlo error of about 0.15 posterior SDs, which changes
# the power by less than 0.005.
REPLICATE_SAMPLER_OVERRIDES = {"chains": 1, "draws": 400}
# The size of one large simulated study, which gives the expected mixture weights of contrasts.
ASYMPTOTIC_GROUP_SIZE = 10_000
# An `effect` near an end of the scale is not attainable from every posterior draw.
MAX_PARAMETER_ATTEMPTS = 100
FITTED_CDF_THINNING = 100  # the pilot's fitted CDFs are averaged over every this many draws


class PowerSimulator:
    """Simulates the replicates of a power analysis.

    Each replicate takes one posterior draw as the true parameters, so the power is averaged over
    the pilot's uncertainty. If `power.effect` is set, the draw is first shifted to that effect.
    """

    def __init__(self, posterior: Posterior, config: StudyConfig) -> None:
        pilot = posterior.counts
        self._config = config
        self._parameter_draws = TrueParameters.list_posterior_draws(posterior)
        self._resampler = None
        if pilot.design:
            thinned_draws = self._parameter_draws[::FITTED_CDF_THINNING]
            fitted_cdfs = np.mean([draw.pattern_cdfs for draw in thinned_draws], axis=0)
            self._resampler = ClusterResampler(pilot, config, fitted_cdfs)
        self._effects: dict[Comparison, float] = {}
        if config.power and config.power.effect is not None:
            # A contrast mixes its groups by their sizes in the new study, not in the pilot.
            large_study = self.simulate_counts(
                np.random.default_rng(0), self._parameter_draws[0], ASYMPTOTIC_GROUP_SIZE
            )
            comparisons = list_shifted_comparisons(large_study, config)
            self._effects = dict.fromkeys(comparisons, config.power.effect)

    def simulate_replicate(self, rng: np.random.Generator, size: int) -> pl.DataFrame:
        """Simulate and analyze one study with `size` respondents in each group.

        Returns:
            A row of `REPLICATE_SCHEMA` for each measure of each main comparison. The `replicate`
            column is null.
        """
        parameters = self.draw_parameters(rng)
        counts = self.simulate_counts(rng, parameters, size)
        analysis = ShortAnalysis(counts, self._config, REPLICATE_SAMPLER_OVERRIDES)
        true_probabilities = np.array(
            [parameters.compute_distribution(group) for group in range(len(counts.groups))]
        )
        true_estimands = Estimands(
            PredictiveDraws.from_probabilities(true_probabilities), counts, self._config
        )
        batches = []
        for comparison in list_main_comparisons(counts, self._config):
            _, true_values = stack_measure_values(true_estimands.evaluate(comparison.operands))
            outcomes = self._evaluate_intervals(
                analysis.evaluate_comparison(comparison), comparison.kind
            )
            batches.append({**comparison.identifying_columns, **outcomes, "effect": true_values})
        study_columns = {
            "n": size,
            "units": self._resampler.count_units(size) if self._resampler else None,
            "converged": analysis.converged,
            "replicate": None,
        }
        return pl.concat(pl.DataFrame(study_columns | batch, REPLICATE_SCHEMA) for batch in batches)

    def draw_parameters(self, rng: np.random.Generator) -> TrueParameters:
        """Return a random posterior draw, shifted to `power.effect` if that is set.

        Raises:
            StudyError: If the effect is not attainable from `MAX_PARAMETER_ATTEMPTS` draws.
        """
        for _ in range(MAX_PARAMETER_ATTEMPTS - 1):
            with suppress(StudyError):
                return self._draw_and_shift_parameters(rng)
        return self._draw_and_shift_parameters(rng)

    def simulate_counts(
        self, rng: np.random.Generator, parameters: TrueParameters, size: int
    ) -> CellCounts:
        """Simulate a study with the pilot's design and `size` respondents in each group."""
        if self._resampler:
            return self._resampler.simulate_counts(rng, parameters, size)
        return simulate_independent_counts(rng, parameters, size)

    def _draw_and_shift_parameters(self, rng: np.random.Generator) -> TrueParameters:
        parameters = self._parameter_draws[rng.integers(len(self._parameter_draws))]
        for comparison, effect in self._effects.items():
            parameters = parameters.shift_to_effect(comparison, effect)
        return parameters

    def _evaluate_intervals(self, values: MeasureValues, kind: str) -> dict[str, Any]:
        """Return each measure's interval width, and whether it shows a difference or equivalence.

        Equivalence means that ±`smallest_effect` has a posterior probability of at least
        `interval`.
        """
        columns, draws = stack_measure_values(values)
        interval = self._config.interval
        smallest_effect = self._config.smallest_effect
        # With so few draws, NumPy's default method would make intervals 2% too narrow.
        levels = ((1 - interval) / 2, (1 + interval) / 2)
        lower, upper = np.quantile(draws, levels, axis=(1, 2), method="median_unbiased")
        null_values = np.array([get_null_value(measure, kind) for measure in columns["measure"]])
        is_equivalent: list[bool | None] = [None] * len(draws)
        for index, measure in enumerate(columns["measure"]):
            if smallest_effect is not None and measure in SCORE_UNIT_MEASURES:
                rope_probability = (abs(draws[index]) <= smallest_effect).mean()
                is_equivalent[index] = bool(rope_probability >= interval)
        return {
            **columns,
            "width": upper - lower,
            "differs": (lower > null_values) | (upper < null_values),
            "equivalent": is_equivalent,
        }
