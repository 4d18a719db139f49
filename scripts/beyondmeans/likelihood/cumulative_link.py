"""The cumulative-link log-likelihood and its derivatives, summed over the non-empty cells."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from beyondmeans.arrays import FloatArray, IntArray
from beyondmeans.config.modeling import Link
from beyondmeans.counts import CellCounts
from beyondmeans.likelihood import links


@dataclass(frozen=True, eq=False)
class CumulativeLinkLikelihood:
    """The likelihood of the non-empty cells of a (pattern, score) table.

    A parameter vector holds the thresholds, the effect of every group but the first, and the
    coefficients of `regressors`. Groups are indices, not dummy columns, so hundreds cost little.

    Attributes:
        cell_pattern: Pattern index of each cell.
        cell_score: Score index of each cell.
        cell_group: Group index of each cell.
        count: Number of observations in each cell, which may be fractional.
        regressors: Design matrix without an intercept, shape (pattern, term).
    """

    cell_pattern: IntArray
    cell_score: IntArray
    cell_group: IntArray
    count: FloatArray
    regressors: FloatArray
    score_count: int
    group_count: int
    link: Link

    @classmethod
    def from_table(cls, table: ArrayLike, design: ArrayLike | None, link: Link) -> Self:
        """Build the likelihood of one group from a (pattern, score) table and its design matrix.

        Raises:
            ValueError: If `table` or `design` is malformed.
        """
        table = _parse_table(table)
        cell_pattern, cell_score = np.nonzero(table)
        return cls(
            cell_pattern=cell_pattern,
            cell_score=cell_score,
            cell_group=np.zeros_like(cell_pattern),
            count=table[cell_pattern, cell_score],
            regressors=_parse_design_matrix(design, len(table)),
            score_count=table.shape[1],
            group_count=1,
            link=link,
        )

    @classmethod
    def from_counts(cls, counts: CellCounts, link: Link) -> Self:
        """Build the likelihood of a study's effective counts."""
        return cls(
            cell_pattern=counts.cell_pattern,
            cell_score=counts.cell_score,
            cell_group=counts.cell_group,
            count=counts.effective_counts,
            regressors=counts.regressors,
            score_count=counts.scale.size,
            group_count=len(counts.groups),
            link=link,
        )

    @cached_property
    def threshold_count(self) -> int:
        return self.score_count - 1

    @cached_property
    def coefficient_offset(self) -> int:
        """The index in a parameter vector of the first coefficient of `regressors`."""
        return self.threshold_count + self.group_count - 1

    def compute_log_likelihood(self, parameters: FloatArray) -> float:
        """Return the log-likelihood without the multinomial constant."""
        lower, upper = self._compute_bounds(parameters)
        return float(self.count @ links.log_cell_probability(lower, upper, self.link))

    def compute_directional_derivatives(
        self, parameters: FloatArray, direction: FloatArray
    ) -> FloatArray:
        """Return the derivative of each cell's log probability along a vector of parameters."""
        (lower_ratio, _), (upper_ratio, _) = self._compute_density_ratios(parameters)
        lower_change, upper_change = self._compute_bounds(direction, outer_threshold=0)
        return upper_ratio * upper_change - lower_ratio * lower_change

    def compute_derivatives(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the log-likelihood's gradient and the observed information matrix."""
        (lower_ratio, lower_slope), (upper_ratio, upper_slope) = self._compute_density_ratios(
            parameters
        )
        # Threshold j is the upper bound of score j and the lower bound of score j + 1.
        threshold_gradient = (
            self._sum_by_score(self.count * upper_ratio)[:-1]
            - self._sum_by_score(self.count * lower_ratio)[1:]
        )
        predictor_gradient = self._sum_predictors(
            self.count * (lower_ratio - upper_ratio), np.zeros_like(self.cell_score), 1
        )[0]
        information = self._build_information(
            lower_lower=self.count * (lower_ratio**2 + lower_slope),
            upper_upper=self.count * (upper_ratio**2 - upper_slope),
            lower_upper=-self.count * lower_ratio * upper_ratio,
        )
        return np.concatenate([threshold_gradient, predictor_gradient]), information

    def _build_information(
        self, lower_lower: FloatArray, upper_upper: FloatArray, lower_upper: FloatArray
    ) -> FloatArray:
        """Apply the chain rule to each cell's negative second derivatives by its two bounds."""
        # The linear predictor eta is subtracted from both bounds.
        lower_eta = -(lower_lower + lower_upper)
        upper_eta = -(upper_upper + lower_upper)
        eta_eta = -(lower_eta + upper_eta)

        parameter_count = self.coefficient_offset + self.regressors.shape[1]
        thresholds = np.arange(self.threshold_count)
        predictors = slice(self.threshold_count, None)
        groups = slice(self.threshold_count, self.coefficient_offset)
        terms = slice(self.coefficient_offset, None)

        # Only the upper triangle is filled, and then mirrored.
        information = np.zeros((parameter_count, parameter_count))
        information[thresholds, thresholds] = (
            self._sum_by_score(upper_upper)[:-1] + self._sum_by_score(lower_lower)[1:]
        )
        information[thresholds[:-1], thresholds[1:]] = self._sum_by_score(lower_upper)[1:-1]
        information[: self.threshold_count, predictors] = (
            self._sum_predictors(upper_eta, self.cell_score, self.score_count)[:-1]
            + self._sum_predictors(lower_eta, self.cell_score, self.score_count)[1:]
        )
        group_sums = self._sum_predictors(eta_eta, self.cell_group, self.group_count)
        information[groups, predictors] = group_sums[1:]
        pattern_sums = np.bincount(self.cell_pattern, eta_eta, len(self.regressors))
        information[terms, terms] = self.regressors.T * pattern_sums @ self.regressors
        return np.triu(information) + np.triu(information, 1).T

    def _compute_bounds(
        self, parameters: FloatArray, outer_threshold: float = np.inf
    ) -> tuple[FloatArray, FloatArray]:
        """Return each cell's lower and upper threshold, minus its linear predictor."""
        inner_thresholds = parameters[: self.threshold_count]
        thresholds = np.concatenate([[-outer_threshold], inner_thresholds, [outer_threshold]])
        group_effects = np.concatenate(
            [[0], parameters[self.threshold_count : self.coefficient_offset]]
        )
        covariate_effects = self.regressors @ parameters[self.coefficient_offset :]
        eta = group_effects[self.cell_group] + covariate_effects[self.cell_pattern]
        return thresholds[self.cell_score] - eta, thresholds[self.cell_score + 1] - eta

    def _compute_density_ratios(
        self, parameters: FloatArray
    ) -> list[tuple[FloatArray, FloatArray]]:
        """Return `links.compute_density_ratios` at the lower bounds, and at the upper bounds."""
        bounds = self._compute_bounds(parameters)
        log_probability = links.log_cell_probability(*bounds, self.link)
        return [links.compute_density_ratios(bound, log_probability, self.link) for bound in bounds]

    def _sum_by_score(self, cell_values: FloatArray) -> FloatArray:
        return np.asarray(np.bincount(self.cell_score, cell_values, self.score_count), np.float64)

    def _sum_predictors(
        self, cell_weights: FloatArray, cell_row: IntArray, row_count: int
    ) -> FloatArray:
        """Sum the weighted group dummies and regressors by `cell_row`, shape (row, predictor)."""
        group_sums = np.bincount(
            cell_row * self.group_count + self.cell_group,
            cell_weights,
            row_count * self.group_count,
        ).reshape(row_count, self.group_count)
        term_sums = [
            np.bincount(cell_row, cell_weights * regressor[self.cell_pattern], row_count)
            for regressor in self.regressors.T
        ]
        return np.column_stack([group_sums[:, 1:], *term_sums])


def _parse_table(table: ArrayLike) -> FloatArray:
    table = np.atleast_2d(np.asarray(table, dtype=np.float64))
    if table.ndim != 2:
        raise ValueError(f"`table` has shape {table.shape}; expected (pattern, score).")
    is_valid = np.isfinite(table) & (table >= 0)
    if not is_valid.all():
        raise ValueError(
            f"`table` contains {table[~is_valid][0]:g}; expected finite, non-negative counts."
        )
    return table


def _parse_design_matrix(design: ArrayLike | None, pattern_count: int) -> FloatArray:
    if design is None:
        return np.zeros((pattern_count, 0))
    matrix = np.asarray(design, np.float64)
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2 or len(matrix) != pattern_count:
        raise ValueError(
            f"`design` has shape {matrix.shape}; expected ({pattern_count}, term), "
            "with one row for each row of `table`."
        )
    is_finite = np.isfinite(matrix)
    if not is_finite.all():
        raise ValueError(f"`design` contains {matrix[~is_finite][0]:g}; expected finite numbers.")
    return matrix
