"""The meta-analysis of one pool of effects: its mean, heterogeneity, moderators and influence."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import chdtrc, ndtri, stdtrit

from beyondmeans.arrays import FloatArray
from beyondmeans.meta_analysis.least_squares import (
    ASSUMED_WITHIN_SAMPLE_CORRELATION,
    EffectEstimates,
)
from beyondmeans.meta_analysis.leave_one_out import refit_without_each_study
from beyondmeans.meta_analysis.random_effects import (
    RandomEffectsFit,
    compute_prediction_interval,
    compute_tau2_interval,
    fit_random_effects,
)
from beyondmeans.meta_analysis.regression import (
    MetaRegression,
    compute_egger_test,
    fit_meta_regression,
)
from beyondmeans.meta_analysis.study_effects import ExportRow

MIN_SAMPLES_FOR_LEAVE_ONE_OUT = 3
# The value of each measure that corresponds to an SMD of 1, for normal scores. For lnSDR it is
# the ratio of the two measures' standard errors. For MD, the studies' median SD is used.
SMD_UNITS = {"SMD": 1.0, "logitPS": 1.13, "lnSDR": 0.71, "lnOR": 1.81}


@dataclass(frozen=True, eq=False)
class EffectPool:
    """Two or more estimates of the same outcome, comparison and measure.

    Attributes:
        effects: Their rows, as in `EffectCollection.effects`.
        interval: Coverage of all intervals.
    """

    effects: Sequence[ExportRow]
    interval: float = 0.95

    def get_column(self, name: str) -> list[Any]:
        return [effect[name] for effect in self.effects]

    @cached_property
    def estimates(self) -> EffectEstimates:
        return EffectEstimates.from_arrays(
            self.get_column("yi"), self.get_column("vi"), self.get_column("sample")
        )

    @cached_property
    def fit(self) -> RandomEffectsFit:
        """The random-effects model without moderators."""
        return fit_random_effects(self.estimates, self.estimates.intercept)

    @cached_property
    def weights(self) -> FloatArray:
        """Each effect's weight in the pooled mean. They sum to 1."""
        weights = self.estimates.compute_weights(self.fit.study_variance, self.fit.sample_variance)
        return weights / weights.sum()

    @property
    def moderator_names(self) -> list[str]:
        """The moderators that have a value in any study."""
        return list(dict.fromkeys(name for effect in self.effects for name in effect["moderators"]))

    @property
    def notes(self) -> list[str]:
        """Sentences on the assumptions and limits of the pooled mean."""
        notes = []
        if np.isnan(self.fit.covariance).any():
            notes.append("The estimates are all equal, which leaves no interval.")
        if self.estimates.has_shared_samples:
            notes.append(
                "Estimates that share a `sample` are taken to correlate at "
                f"{ASSUMED_WITHIN_SAMPLE_CORRELATION}."
            )
        if self.estimates.sample_count == 1:
            notes.append("All come from one sample, so this is their average within it.")
        return notes

    def summarize(self) -> ExportRow:
        """Return the statistics of pooled.csv: the mean, heterogeneity and Egger's test.

        Statistics that are undefined for this pool, such as τ² for one sample, are omitted.
        """
        estimates = self.estimates
        mean = self.fit.estimate_combinations(np.ones((1, 1)), self.interval)
        fixed_effect_solution = estimates.solve_least_squares(estimates.intercept, 0)
        cochran_q = float(fixed_effect_solution.residual_sum_of_squares)
        row = {name: value.item() for name, value in mean.items()} | {
            "k": len(self.effects),
            "samples": estimates.sample_count,
            "n": sum(self.get_column("n1i")) + sum(self.get_column("n2i")),
            "interval": self.interval,
            "q": cochran_q,
            "q_p": float(chdtrc(len(self.effects) - 1, cochran_q)),
        }
        if estimates.sample_count == 1:
            return row

        tau2 = self.fit.tau2
        row["tau2"] = tau2
        row["i2"] = 100 * tau2 / (tau2 + estimates.typical_variance)
        if not estimates.has_shared_samples:
            precision = estimates.compute_weights(tau2).sum()
            half_width = ndtri((1 + self.interval) / 2) / precision**0.5
            row["z_lower"] = row["estimate"] - half_width
            row["z_upper"] = row["estimate"] + half_width
            row["tau2_lower"], row["tau2_upper"] = compute_tau2_interval(estimates, self.interval)
        row |= self._compute_prediction_limits(row["estimate"], row["se"])
        return row | compute_egger_test(estimates, np.array(self.get_column("se_null")))

    def fit_moderator(self, moderator: str) -> MetaRegression:
        """Fit the meta-regression on one moderator, as `fit_meta_regression` does."""
        values = [effect["moderators"].get(moderator) for effect in self.effects]
        return fit_meta_regression(self.estimates, moderator, values, self.interval)

    def compute_leave_one_out(self) -> dict[str, Any] | None:
        """Return the columns of leave_one_out.csv, or None if there are too few samples.

        If studies share samples, each sample's estimates are averaged and omitted together.
        """
        if self.estimates.sample_count < MIN_SAMPLES_FOR_LEAVE_ONE_OUT:
            return None
        if self.estimates.has_shared_samples:
            labels = self.get_column("sample")
            estimates = self.estimates.aggregate_by_sample()
        else:
            labels = self.get_column("study")
            estimates = self.estimates
        refits = refit_without_each_study(estimates, self.interval)
        return {"without": list(dict.fromkeys(labels))} | refits

    def _compute_prediction_limits(self, mean: float, se: float) -> ExportRow:
        """Return the Bayesian prediction interval, extended if necessary to contain metafor's.

        The latter remains valid where τ is far larger than its prior expects.
        """
        measure = self.effects[0]["measure"]
        smd_unit = SMD_UNITS.get(measure) or float(np.median(self.get_column("sd")))
        lower, upper = compute_prediction_interval(self.estimates, smd_unit, self.interval)
        t_quantile = stdtrit(self.fit.df, (1 + self.interval) / 2)
        plug_in_half_width = t_quantile * (se**2 + self.fit.tau2) ** 0.5
        return {
            "pi_lower": float(np.fmin(lower, mean - plug_in_half_width)),
            "pi_upper": float(np.fmax(upper, mean + plug_in_half_width)),
        }
