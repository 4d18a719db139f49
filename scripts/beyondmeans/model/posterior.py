"""Posterior draws of one model's parameters, and the score probabilities that they imply."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beyondmeans import likelihood
from beyondmeans.arrays import FloatArray, IntArray, split_into_chunks, to_probabilities
from beyondmeans.counts import CellCounts
from beyondmeans.likelihood.links import cdf, log_cell_probability
from beyondmeans.model.terms import ModelSpecification


@dataclass(frozen=True, eq=False)
class UnconstrainedDraws:
    """Thinned draws of the parameters that the sampler moves through, for bridge sampling.

    Attributes:
        names: Name of each parameter in the program that made the draws.
        values: Shape (chain, draw, parameter).
        log_density: Unnormalized log posterior density, shape (chain, draw).
    """

    names: tuple[str, ...]
    values: NDArray[np.float32]
    log_density: FloatArray

    def to_matrix(self) -> FloatArray:
        """Return the values with chains concatenated, shape (draw, parameter)."""
        return self.values.reshape(-1, len(self.names)).astype(np.float64)


@dataclass(frozen=True, eq=False)
class CovariateDistribution:
    """A discrete distribution of covariate values, over which predictions are averaged.

    Attributes:
        regressors: Covariate patterns in their original units, shape (pattern, term).
        weights: Probability of each pattern.
    """

    regressors: FloatArray
    weights: FloatArray

    @classmethod
    def from_patterns(cls, regressors: FloatArray, weights: FloatArray) -> CovariateDistribution:
        """Merge equal rows of `regressors`, and normalize their `weights` to sum to 1."""
        distinct_patterns, pattern_indices = np.unique(regressors, axis=0, return_inverse=True)
        return cls(distinct_patterns, np.bincount(pattern_indices, weights) / weights.sum())


@dataclass(frozen=True, eq=False)
class Posterior:
    """Posterior draws of one model.

    Thresholds are stored as each block's first threshold and the factors of the increments above
    it, so that small increments keep their precision and a long scale takes little memory. They
    apply where the covariates are at their sample means.

    Attributes:
        counts: The data that the model was fitted to.
        variables: Draws by their name in the stored fit, shape (chain, draw, ...).
        sample_stats: The sampler's statistics by ArviZ's names, shape (chain, draw).
        basis: Maps the spline coefficients in `variables["gap_weight"]` to increments, shape
            (increment, spline). None if the coefficients are the increments.
    """

    counts: CellCounts
    model: ModelSpecification
    variables: dict[str, NDArray[np.float32]]
    sample_stats: dict[str, NDArray[Any]]
    basis: FloatArray | None = None
    unconstrained_draws: UnconstrainedDraws | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of chains, and of draws in each."""
        return self.variables["intercept"].shape

    @property
    def hyperparameters(self) -> dict[str, FloatArray]:
        """Draws of the intercept and of each estimated prior scale, shape (chain, draw)."""
        names = self.model.hyperparameter_names
        return {name: self.variables[name].astype(np.float64) for name in names}

    def reorder_groups(self, counts: CellCounts) -> Posterior:
        """Return this posterior of `counts.unordered` with the groups in the order of `counts`."""
        partition = tuple(self.model.partition[group] for group in counts.order)
        model = self.model.model_copy(update={"partition": partition})
        return replace(self, counts=counts, model=model)

    def compute_increments(self, block: int) -> FloatArray:
        """Return the differences of adjacent thresholds, shape (chain, draw, increment)."""
        if "gap_weight" not in self.variables:
            return np.zeros((*self.shape, 0))
        increments = self.variables["gap_weight"][:, :, block].astype(np.float64)
        if self.basis is not None:
            increments = increments @ self.basis.T
        if "heaping" in self.variables:
            increments = increments * np.exp(self.variables["heaping"])
        return increments

    def compute_thresholds(self, block: int) -> FloatArray:
        """Return a block's thresholds with chains concatenated, shape (draw, threshold)."""
        first_threshold = self.variables["first_threshold"][:, :, block, None]
        steps = np.concatenate([first_threshold, self.compute_increments(block)], axis=-1)
        thresholds = np.cumsum(steps, axis=-1)
        return thresholds.reshape(-1, thresholds.shape[-1])

    def get_coefficients(self, block: int) -> FloatArray:
        """Return a block's covariate coefficients per original unit, shape (draw, term)."""
        if "coefficient" not in self.variables:
            return np.zeros((np.prod(self.shape), 0))
        coefficients = self.variables["coefficient"].astype(np.float64)
        if self.model.moderator:
            moderator_index = self.counts.terms.index(self.model.moderator)
            coefficients[..., moderator_index] += self.variables["slope_departure"][..., block]
        return np.concatenate(coefficients)

    def iter_cumulative_probabilities(
        self, group: int, regressors: FloatArray, draws: IntArray | slice = slice(None)
    ) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield a group's cumulative probabilities at covariate patterns, in chunks.

        Args:
            group: Index of the group.
            regressors: Covariate patterns in their original units, shape (pattern, term).
            draws: The draws to use, as indices into the concatenated chains.

        Yields:
            Row indices into `regressors`, and an array of shape (pattern, draw, threshold).
        """
        block = self.model.partition[group]
        thresholds = self.compute_thresholds(block)[draws]
        coefficients = self.get_coefficients(block)[draws]
        for rows in split_into_chunks(np.arange(len(regressors)), thresholds.size):
            linear_predictor = (regressors[rows] - self.counts.covariate_means) @ coefficients.T
            yield rows, cdf(thresholds - linear_predictor[..., None], self.model.link)

    def predict(self, group: int, population: CovariateDistribution | None = None) -> FloatArray:
        """Return a group's score probabilities, standardized to a distribution of covariates.

        Args:
            group: Index of the group.
            population: The covariates to average over; by default, those of the whole sample.

        Returns:
            Shape (chain, draw, score).
        """
        if population is None:
            population = self._sample_covariates
        chunks = self.iter_cumulative_probabilities(group, population.regressors)
        cumulative = sum(np.tensordot(population.weights[rows], chunk, 1) for rows, chunk in chunks)
        return to_probabilities(np.asarray(cumulative)).reshape(*self.shape, -1)

    @cached_property
    def _sample_covariates(self) -> CovariateDistribution:
        return CovariateDistribution.from_patterns(
            self.counts.regressors, self.counts.pattern_weights
        )

    def iter_cell_log_probabilities(
        self, cells: IntArray | None = None
    ) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield the log-likelihood of one observation in each cell, in chunks.

        Args:
            cells: Indices of the cells of `counts` to evaluate; by default, all.

        Yields:
            Cell indices, and an array of shape (cell, draw) with chains concatenated.
        """
        counts = self.counts
        if cells is None:
            cells = np.arange(len(counts.count))
        cell_blocks = np.array(self.model.partition)[counts.cell_group[cells]]
        centered_regressors = counts.regressors - counts.covariate_means
        for block in np.unique(cell_blocks):
            bounds = self._compute_score_bounds(block)
            coefficients = self.get_coefficients(block)
            for chunk in split_into_chunks(cells[cell_blocks == block], bounds.shape[1]):
                scores = counts.cell_score[chunk]
                linear_predictor = centered_regressors[counts.cell_pattern[chunk]] @ coefficients.T
                lower = bounds[scores] - linear_predictor
                upper = bounds[scores + 1] - linear_predictor
                yield chunk, log_cell_probability(lower, upper, self.model.link)

    def _compute_score_bounds(self, block: int) -> FloatArray:
        """Return the thresholds between -inf and inf, shape (score + 1, draw)."""
        thresholds = self.compute_thresholds(block)
        bounds = np.empty((thresholds.shape[1] + 2, len(thresholds)))
        bounds[0] = -np.inf
        bounds[1:-1] = thresholds.T
        bounds[-1] = np.inf
        return bounds

    @cached_property
    def group_log_likelihood(self) -> FloatArray:
        """Each group's log-likelihood, with its multinomial constant, shape (group, draw)."""
        constants = likelihood.group_constants(self.counts)
        total = np.repeat(constants[:, None], np.prod(self.shape), axis=1)
        for cells, log_probabilities in self.iter_cell_log_probabilities():
            groups, group_indices = np.unique(self.counts.cell_group[cells], return_inverse=True)
            counts_by_group = np.eye(len(groups))[group_indices].T * self.counts.count[cells]
            total[groups] += counts_by_group @ log_probabilities
        return total
