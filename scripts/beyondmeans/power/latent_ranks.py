"""Samples a continuous rank for each of a pilot study's observations within its group.

Breaking ties between equal scores at random would weaken the correlation within sampling units,
especially on a short scale. So each observation has a latent normal value, truncated to its score's
interval, which is drawn by Gibbs sampling from a model with a random intercept for each unit. That
model determines only the order of ties.
"""

import numpy as np
from scipy.special import ndtr, ndtri

from beyondmeans.arrays import FloatArray, IntArray

BURN_IN_SWEEPS = 100
SWEEPS_PER_REPLICATE = 3
MAX_INTRACLASS_CORRELATION = 0.99
MIN_PROBABILITY = 1e-12  # keeps probits finite
MIN_RESIDUAL_VARIANCE_RATIO = 1e-12  # the ratio is 0 for a group with only one unit


class LatentRankSampler:
    """Draws ranks that are uniform within groups and keep the pilot's within-unit correlation.

    Args:
        unit: Sampling unit of each observation.
        group: Group of each observation.
        weight: Weight of each observation.
        cdf_bounds: Fitted P(Y < score) and P(Y <= score) of each observation, shape
            (2, observation).
    """

    def __init__(
        self, unit: IntArray, group: IntArray, weight: FloatArray, cdf_bounds: FloatArray
    ) -> None:
        self._unit = unit
        self._group = group
        self._normalized_weight = weight / np.bincount(group, weight)[group]
        # A cluster is the set of observations that have the same unit and the same group.
        _, self._cluster = np.unique(group * (unit.max() + 1) + unit, return_inverse=True)
        self._latent_bounds = _compute_probits(cdf_bounds)
        midpoints = _compute_probits(cdf_bounds.mean(axis=0))
        self._initial_latent = self._run_gibbs_sweeps(
            np.random.default_rng(0), midpoints, BURN_IN_SWEEPS
        )

    def draw_ranks(
        self, rng: np.random.Generator, observation_indices: IntArray, new_unit: IntArray
    ) -> FloatArray:
        """Return a rank from 0 to 1 for each resampled observation.

        Args:
            observation_indices: The pilot's observations that were drawn, with replacement.
            new_unit: The unit of each in the simulated study.
        """
        latent = self._run_gibbs_sweeps(rng, self._initial_latent, SWEEPS_PER_REPLICATE)
        variants = self._build_sign_flipped_variants(latent)
        variant_count, observation_count = variants.shape
        group = np.tile(self._group, variant_count)
        weight = np.tile(self._normalized_weight, variant_count) / variant_count
        order = np.lexsort((variants.ravel(), group))
        # Each group's weights sum to 1, so subtracting the group index restarts the sum at 0.
        empirical_cdf = np.empty(len(order))
        empirical_cdf[order] = weight[order].cumsum() - group[order]
        unit_variant = rng.integers(variant_count, size=new_unit.max() + 1)
        indices = unit_variant[new_unit] * observation_count + observation_indices
        return empirical_cdf[indices] - rng.random(len(indices)) * weight[indices]

    def _run_gibbs_sweeps(
        self, rng: np.random.Generator, latent: FloatArray, sweep_count: int
    ) -> FloatArray:
        """Alternately draw the unit intercepts and the latent values, which have variance 1.

        Each sweep estimates the intraclass correlation (ICC) by the method of moments.
        """
        unit_sizes = np.bincount(self._unit)
        pair_count = max(unit_sizes @ (unit_sizes - 1), 1)
        for _ in range(sweep_count):
            unit_sums = np.bincount(self._unit, latent)
            sum_of_squares = latent @ latent
            covariance = (unit_sums @ unit_sums - sum_of_squares) / pair_count
            icc = np.clip(covariance * len(latent) / sum_of_squares, 0, MAX_INTRACLASS_CORRELATION)
            shrinkage = icc / (1 + (unit_sizes - 1) * icc)
            unit_intercepts = rng.normal(shrinkage * unit_sums, np.sqrt(shrinkage * (1 - icc)))
            intercepts = unit_intercepts[self._unit]
            residual_sd = np.sqrt(1 - icc)
            lower, upper = ndtr((self._latent_bounds - intercepts) / residual_sd)
            residuals = ndtri(lower + rng.random(len(latent)) * (upper - lower))
            latent = np.clip(intercepts + residual_sd * residuals, *self._latent_bounds)
        return latent

    def _build_sign_flipped_variants(self, latent: FloatArray) -> FloatArray:
        """Return latent values whose clusters vary as much as newly sampled clusters would.

        A cluster's residual from its group's mean is too small, because the cluster contributes to
        that mean, and a large cluster nearly determines it. So the residual is rescaled for its
        leverage, and is used with both signs, as in the wild cluster bootstrap.

        Returns:
            Shape (2, observation), or (1, observation) if every cluster is a single observation.
        """
        cluster = self._cluster
        group = self._group
        if cluster.max() + 1 == len(cluster):
            return latent[None]
        cluster_sizes = np.bincount(cluster)[cluster]
        leverages = np.bincount(cluster, self._normalized_weight)[cluster]
        group_means = np.bincount(group, self._normalized_weight * latent)[group]
        residuals = np.bincount(cluster, latent)[cluster] / cluster_sizes - group_means
        squared_leverage_sums = np.bincount(group, leverages**2 / cluster_sizes)[group]
        variance_ratios = 1 - 2 * leverages + squared_leverage_sums
        rescaled = residuals / np.sqrt(variance_ratios.clip(MIN_RESIDUAL_VARIANCE_RATIO))
        return latent - residuals + np.array([rescaled, -rescaled])


def _compute_probits(probabilities: FloatArray) -> FloatArray:
    return ndtri(probabilities.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))
