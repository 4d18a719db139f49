"""The parameter values from which one study is simulated."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import brentq

from beyondmeans.arrays import FloatArray, to_probabilities
from beyondmeans.config.modeling import Link
from beyondmeans.counts import CellCounts, GroupMixture
from beyondmeans.estimands.contrasts import Comparison
from beyondmeans.likelihood.links import cdf
from beyondmeans.model.posterior import CovariateDistribution, Posterior
from beyondmeans.power.requirements import validate_effect

MAX_POSTERIOR_DRAWS = 4000
# A latent shift this far beyond every threshold puts a group's mean at an end of the scale.
MAX_LATENT_SHIFT = 200


@dataclass(frozen=True, eq=False)
class TrueParameters:
    """One value of the cumulative link model's parameters.

    Attributes:
        pilot: The study that defines the groups, the scale and the covariate patterns.
        centered_covariates: The whole pilot's covariate distribution, centered at its mean.
        thresholds: At the covariates' means, shape (group, threshold).
        coefficients: Shape (group, term).
    """

    pilot: CellCounts
    centered_covariates: CovariateDistribution
    link: Link
    thresholds: FloatArray
    coefficients: FloatArray

    @classmethod
    def list_posterior_draws(cls, posterior: Posterior) -> list[Self]:
        """Return the parameters of each draw, thinned to at most `MAX_POSTERIOR_DRAWS`."""
        pilot = posterior.counts
        partition = posterior.model.partition
        thinning = math.ceil(math.prod(posterior.shape) / MAX_POSTERIOR_DRAWS)
        thresholds = [posterior.compute_thresholds(block)[::thinning] for block in partition]
        coefficients = [posterior.get_coefficients(block)[::thinning] for block in partition]
        covariates = CovariateDistribution.from_patterns(
            pilot.regressors - pilot.covariate_means, pilot.pattern_weights
        )
        draws = zip(np.stack(thresholds, axis=1), np.stack(coefficients, axis=1), strict=True)
        return [cls(pilot, covariates, posterior.model.link, *draw) for draw in draws]

    @property
    def pattern_cdfs(self) -> FloatArray:
        """The CDF of each of the pilot's patterns, shape (pattern, threshold)."""
        group = self.pilot.pattern_group
        centered_regressors = self.pilot.regressors - self.pilot.covariate_means
        linear_predictor = (centered_regressors * self.coefficients[group]).sum(axis=1)
        return cdf(self.thresholds[group] - linear_predictor[:, None], self.link)

    def compute_distribution(self, group: int, latent_shift: float = 0) -> FloatArray:
        """Return a group's score probabilities, standardized to the whole pilot's covariates.

        Args:
            latent_shift: Is added to the linear predictor.
        """
        covariates = self.centered_covariates
        linear_predictor = covariates.regressors @ self.coefficients[group] + latent_shift
        cdfs = cdf(self.thresholds[group] - linear_predictor[:, None], self.link)
        return to_probabilities(covariates.weights @ cdfs)

    def shift_to_effect(self, comparison: Comparison, effect: float) -> Self:
        """Return parameters under which the comparison's mean difference is `effect`.

        The first operand is shifted on the latent scale, where it keeps its spread and shape.

        Raises:
            StudyError: If no shift gives that difference.
        """
        first, *remaining = comparison.operands
        offset = sum(
            sign * self._compute_mixture_mean(operand)
            for sign, operand in zip(comparison.signs[1:], remaining, strict=True)
        )
        validate_effect(effect, comparison, offset, self.pilot.scale)
        bound = MAX_LATENT_SHIFT + abs(self.thresholds).max()
        latent_shift = brentq(
            lambda shift: self._compute_mixture_mean(first, shift) + offset - effect, -bound, bound
        )
        thresholds = self.thresholds.copy()
        thresholds[list(first.group_indices)] -= latent_shift
        return replace(self, thresholds=thresholds)

    def _compute_mixture_mean(self, mixture: GroupMixture, latent_shift: float = 0) -> float:
        means = [
            self.compute_distribution(group, latent_shift) @ self.pilot.scale.scores
            for group in mixture.group_indices
        ]
        return float(np.dot(mixture.mixture_weights, means))
