"""The observations in each arm of a comparison, their moments, and their covariate adjustment.

Throughout, a statistic's influence is its derivative by the weight of each of the study's cells.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from beyondmeans.arrays import FloatArray, IntArray, build_aggregation_matrix, compute_ridits
from beyondmeans.counts import CellCounts, GroupMixture

# A symmetric three-point distribution has the normal kurtosis of 3 with a sixth in each tail.
OBSERVATIONS_PER_TAIL_OBSERVATION = 6
# Below this eigenvalue of their within-group covariance, the regressors are collinear.
MIN_REGRESSOR_EIGENVALUE = 1e-10


@dataclass(frozen=True, eq=False)
class ComparisonArm:
    """The observations of one operand of a comparison.

    Attributes:
        counts: The whole study's counts.
        mixture: The arm's groups.
        cell_values: The numeric score of each of the study's cells.
        is_simple_random_sample: Whether the textbook variance formulas apply.
    """

    counts: CellCounts
    mixture: GroupMixture
    cell_values: FloatArray
    is_simple_random_sample: bool

    @cached_property
    def cells(self) -> IntArray:
        """The indices of the arm's cells. The arm's other arrays have a value for each of them."""
        is_member = np.zeros(len(self.counts.groups), bool)
        is_member[list(self.mixture.group_indices)] = True
        return np.flatnonzero(is_member[self.counts.cell_group])

    @cached_property
    def size(self) -> int:
        """The number of observations."""
        return int(self.counts.count[self.cells].sum())

    @cached_property
    def weighted_count(self) -> FloatArray:
        """Each cell's weight in the arm, scaled to sum to `size`."""
        if self.is_simple_random_sample:
            return self.counts.weight[self.cells]
        return self.size * self.counts.compute_mixture_cell_weights(self.mixture)[self.cells]

    @cached_property
    def cell_score(self) -> IntArray:
        """Each cell's index into the scale's scores."""
        return self.counts.cell_score[self.cells]

    @cached_property
    def mean(self) -> float:
        # An observed value is subtracted first, so a constant arm has deviations of exactly 0.
        values = self.cell_values[self.cells]
        return float(values[0] + self.weighted_count @ (values - values[0]) / self.size)

    @cached_property
    def deviations(self) -> FloatArray:
        """Each cell's value minus the arm's mean."""
        return self.cell_values[self.cells] - self.mean

    @cached_property
    def sum_of_squares(self) -> float:
        """The weighted sum of the squared deviations."""
        return float(self.weighted_count @ self.deviations**2)

    @property
    def sd(self) -> float | None:
        """The sample standard deviation, or None for a single observation."""
        if self.size < 2:
            return None
        return (self.sum_of_squares / (self.size - 1)) ** 0.5

    @cached_property
    def ridits(self) -> FloatArray:
        """For each score of the scale, the arm's proportion below it, with ties counted half."""
        score_totals = np.bincount(self.cell_score, self.weighted_count, self.counts.scale.size)
        return compute_ridits(np.asarray(score_totals, np.float64)) / self.size

    def compute_influence(self, count_derivatives: FloatArray) -> FloatArray:
        """Return a statistic's influence, given its derivatives by the arm's `weighted_count`."""
        influence = np.zeros(len(self.cell_values))
        cell_weights = self.counts.weight[self.cells]
        influence[self.cells] = count_derivatives * self.weighted_count / cell_weights
        return influence

    def compute_mean_influence(self, deviations: FloatArray) -> FloatArray:
        """Return the influence of a variable's mean, given each cell's deviation from that mean.

        For a simple random sample it includes Bessel's correction. A survey design makes its own
        small-sample correction.
        """
        df = self.size - 1 if self.is_simple_random_sample else self.size
        return self.compute_influence(deviations / (self.size * df) ** 0.5)


@dataclass(frozen=True, eq=False)
class AncovaAdjustment:
    """The covariates' least-squares slopes, common to all of a study's groups, as in an ANCOVA.

    Attributes:
        regressors: Standardized covariates, shape (cell, term).
        slopes: Slope of each term.
        slope_influence: Influence of each slope, shape (cell, term).
        df_correction: Multiplier of an influence for the degrees of freedom that the slopes use.
    """

    regressors: FloatArray
    slopes: FloatArray
    slope_influence: FloatArray
    df_correction: float

    @classmethod
    def from_counts(cls, counts: CellCounts) -> Self | None:
        """Fit the slopes, or return None if they or the residual variance are not estimable."""
        regressors = counts.standardized_regressors[counts.cell_pattern]
        columns = np.column_stack([regressors, counts.scale.scores[counts.cell_score]])
        group = counts.cell_group
        average_by_group = build_aggregation_matrix(
            group, len(counts.groups), counts.weight / counts.group_weights[group]
        )
        centered = columns - (average_by_group @ columns)[group]
        x = centered[:, :-1]
        y = centered[:, -1]

        within_df = int(counts.count.sum()) - len(counts.groups)
        residual_df = within_df - x.shape[1]
        information = x.T * counts.weight @ x
        min_eigenvalue = MIN_REGRESSOR_EIGENVALUE * counts.weight.sum()
        if residual_df <= 0 or np.linalg.eigvalsh(information)[0] < min_eigenvalue:
            return None
        projection = np.linalg.solve(information, x.T)
        slopes = projection @ (counts.weight * y)
        slope_influence = (projection * (y - x @ slopes)).T
        return cls(regressors, slopes, slope_influence, (within_df / residual_df) ** 0.5)

    def compute_adjusted_mean(self, arm: ComparisonArm) -> tuple[float, FloatArray]:
        """Return the arm's mean at the study's average covariates, and its influence."""
        regressors = self.regressors[arm.cells]
        regressor_means = arm.weighted_count @ regressors / arm.size
        residuals = arm.deviations - (regressors - regressor_means) @ self.slopes
        influence = arm.compute_influence(residuals / arm.size)
        influence -= self.slope_influence @ regressor_means
        return arm.mean - float(regressor_means @ self.slopes), self.df_correction * influence


@dataclass(frozen=True, eq=False)
class ArmPair:
    """Two arms of one study, whose effects are `first` minus `second`."""

    first: ComparisonArm
    second: ComparisonArm
    adjustment: AncovaAdjustment | None = None

    @cached_property
    def sum_of_squares(self) -> float:
        """The sum of squared deviations within the arms."""
        return self.first.sum_of_squares + self.second.sum_of_squares

    @property
    def df(self) -> int:
        """The degrees of freedom of `pooled_sd`."""
        return self.first.size + self.second.size - 2

    @property
    def pooled_sd(self) -> float:
        return (self.sum_of_squares / self.df) ** 0.5


def build_pseudo_counts(
    summary: Mapping[str, Mapping[str, float]],
) -> tuple[CellCounts, FloatArray]:
    """Build three-point distributions that reproduce each group's published n, mean and SD.

    Their kurtosis is nearly that of a normal distribution, so they give the exact mean differences
    and the normal-theory covariances between them.

    Args:
        summary: For each group's label, its `n`, `mean` and `sd`.

    Returns:
        The counts, and the numeric value of each of their cells.
    """
    sizes = np.array([group["n"] for group in summary.values()])
    means = np.array([group["mean"] for group in summary.values()])
    sds = np.array([group["sd"] for group in summary.values()])
    tail_sizes = np.clip(np.round(sizes / OBSERVATIONS_PER_TAIL_OBSERVATION), 1, sizes // 2)
    table = np.column_stack([tail_sizes, sizes - 2 * tail_sizes, tail_sizes])
    counts = CellCounts.from_table(table, groups=tuple(summary))
    tail_distances = sds * np.sqrt((sizes - 1) / np.maximum(2 * tail_sizes, 1))
    signs = counts.cell_score - 1
    return counts, means[counts.cell_group] + tail_distances[counts.cell_group] * signs
