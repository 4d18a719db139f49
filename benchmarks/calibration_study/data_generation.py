"""Simulates studies whose true score distributions are known.

A Gaussian copula makes respondents dependent, and leaves each group's distribution unchanged.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.random import Generator
from scipy.special import expit, ndtr

from beyondmeans.arrays import FloatArray, IntArray
from beyondmeans.counts import ScoreScale
from beyondmeans.likelihood import links

# Draws a row for each observation: `group_index`, the standard normal `latent`, and optionally the
# covariate `x` and the design columns `unit`, `stratum` and `weight`.
type RespondentSampler = Callable[[DataGeneratingProcess, Generator], pl.DataFrame]

_MIN_PROBABILITY = 1e-12
_COVARIATE_CORRELATION = 0.3
_TIME_POINT_COUNT = 3
_SURVEY_UNIT_SIZE = 80


@dataclass(frozen=True)
class DataGeneratingProcess:
    """The population and the sampling design of a simulated study.

    Attributes:
        probabilities: Score distributions where the covariate `x` is 0, shape (group, score).
        group_levels: By group column, the level of each group.
        config_keys: The config keys that declare the design and the analysis.
        slopes: The effect of `x` on the link scale, common or for each group.
    """

    scale: ScoreScale
    probabilities: FloatArray
    group_levels: dict[str, list[Any]]
    sample_respondents: RespondentSampler
    config_keys: dict[str, Any] = field(default_factory=dict)
    slopes: FloatArray | float = 0

    def compute_distribution(self, group_index: int, x: FloatArray) -> FloatArray:
        """Return a group's score probabilities, averaged over the covariate values `x`."""
        cdf = self._compute_cdf(np.full(len(x), group_index), x).mean(axis=0)
        return np.diff(cdf, prepend=0, append=1)

    def compute_score_indices(self, rows: pl.DataFrame) -> IntArray:
        """Return the index of the score that each row's `latent` value implies."""
        x = rows["x"].to_numpy() if "x" in rows else np.zeros(len(rows))
        cdf = self._compute_cdf(rows["group_index"].to_numpy(), x)
        return (ndtr(rows["latent"].to_numpy())[:, None] > cdf).sum(axis=1)

    def simulate_rows(self, rng: Generator) -> pl.DataFrame:
        """Return one study: the sampler's columns, the score `y` and the group columns."""
        rows = self.sample_respondents(self, rng)
        group_indices = rows["group_index"].to_numpy()
        group_columns = {
            name: np.array(levels)[group_indices] for name, levels in self.group_levels.items()
        }
        scores = self.scale.scores[self.compute_score_indices(rows)]
        return rows.with_columns(y=scores, **group_columns)

    def _compute_cdf(self, group_indices: IntArray, x: FloatArray) -> FloatArray:
        link = self.config_keys.get("link", "logit")
        cdf = self.probabilities.cumsum(axis=1)[group_indices, :-1]
        thresholds = links.quantile(cdf.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY), link)
        linear_predictor = np.broadcast_to(self.slopes, len(self.probabilities))[group_indices] * x
        return links.cdf(thresholds - linear_predictor[:, None], link)


def _draw_correlated_normals(rng: Generator, units: IntArray, correlation: float) -> FloatArray:
    """Return standard normal values with this correlation within each unit."""
    unit_effects = rng.normal(size=units.max() + 1)[units]
    residuals = rng.normal(size=len(units))
    return correlation**0.5 * unit_effects + (1 - correlation) ** 0.5 * residuals


def build_independent_sampler(
    group_sizes: Sequence[int], covariate_means: FloatArray | float | None = None
) -> RespondentSampler:
    """Sample independent respondents. `covariate_means` adds a normal `x`, rounded to halves."""

    def sample_respondents(process: DataGeneratingProcess, rng: Generator) -> pl.DataFrame:
        groups = np.repeat(np.arange(len(group_sizes)), group_sizes)
        rows = pl.DataFrame({"group_index": groups, "latent": rng.normal(size=len(groups))})
        if covariate_means is None:
            return rows
        x = rng.normal(np.broadcast_to(covariate_means, len(group_sizes))[groups])
        return rows.with_columns(x=(2 * x).round() / 2)

    return sample_respondents


def build_paired_sampler(pair_count: int, correlation: float) -> RespondentSampler:
    """Sample respondents who are each observed in both of two groups."""

    def sample_respondents(process: DataGeneratingProcess, rng: Generator) -> pl.DataFrame:
        units = np.tile(np.arange(pair_count), 2)
        latent = _draw_correlated_normals(rng, units, correlation)
        groups = np.repeat([0, 1], pair_count)
        return pl.DataFrame({"group_index": groups, "latent": latent, "unit": units})

    return sample_respondents


def build_cluster_sampler(
    clusters_per_arm: int, correlation: float, has_covariate: bool = False
) -> RespondentSampler:
    """Sample two arms of clusters, each of 5 to 60 respondents."""

    def sample_respondents(process: DataGeneratingProcess, rng: Generator) -> pl.DataFrame:
        cluster_count = 2 * clusters_per_arm
        units = np.repeat(np.arange(cluster_count), rng.integers(5, 61, cluster_count))
        latent = _draw_correlated_normals(rng, units, correlation)
        columns = {"group_index": units // clusters_per_arm, "latent": latent, "unit": units}
        if has_covariate:
            columns["x"] = _draw_correlated_normals(rng, units, _COVARIATE_CORRELATION).round()
        return pl.DataFrame(columns)

    return sample_respondents


def build_trial_sampler(arm_size: int, correlation: float) -> RespondentSampler:
    """Sample two arms at three time points. About a third drop out, high scorers more often."""

    def sample_respondents(process: DataGeneratingProcess, rng: Generator) -> pl.DataFrame:
        row_indices = np.arange(2 * arm_size * _TIME_POINT_COUNT)
        units, time_points = np.divmod(row_indices, _TIME_POINT_COUNT)
        groups = units // arm_size * _TIME_POINT_COUNT + time_points
        latent = _draw_correlated_normals(rng, units, correlation)
        rows = pl.DataFrame({"group_index": groups, "unit": units, "latent": latent})
        scores = process.compute_score_indices(rows).reshape(-1, _TIME_POINT_COUNT)[:, :-1]
        retention_probabilities = expit(1.7 - 0.9 * (scores - scores.mean()) / scores.std())
        is_retained = (rng.random(scores.shape) < retention_probabilities).cumprod(axis=1)
        is_observed = np.pad(is_retained, [(0, 0), (1, 0)], constant_values=1)
        return rows.filter(is_observed.ravel() > 0)

    return sample_respondents


def build_survey_sampler(stratum_count: int, correlation: float) -> RespondentSampler:
    """Sample two units in each stratum. High scorers are up to four times as likely to be drawn."""

    def sample_respondents(process: DataGeneratingProcess, rng: Generator) -> pl.DataFrame:
        units = np.repeat(np.arange(2 * stratum_count), _SURVEY_UNIT_SIZE)
        latent = _draw_correlated_normals(rng, units, correlation)
        inclusion_probabilities = 0.2 + 0.6 * ndtr(latent)
        population = pl.DataFrame(
            {
                "group_index": rng.integers(2, size=len(units)),
                "latent": latent,
                "unit": units,
                "stratum": units // 2,
                "weight": 1 / inclusion_probabilities,
            }
        )
        return population.filter(rng.random(len(units)) < inclusion_probabilities)

    return sample_respondents
