"""Rescales posterior draws so that their variance is the one that the survey design implies.

The model is fitted to effective counts as if they were independent respondents. The posterior
covariance of a quantity with a cell's log-probability is the quantity's derivative by that cell's
count: the infinitesimal jackknife (Giordano and Broderick, 2023). These influence values give two
sampling variances, one under the design and one under independence. The draws are scaled about
their median by the square root of the ratio, as in a sandwich correction, and are given the tails
of Student's t with the design's degrees of freedom.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import chdtri, expit, logit, ndtr, ndtri

from beyondmeans.arrays import FloatArray, IntArray, build_aggregation_matrix
from beyondmeans.survey.design import SurveyDesign

# The proportion of the population that is moved to one group to differentiate by its size.
FINITE_DIFFERENCE_STEP = 1e-3

# With many cells, draws are thinned so that at most this many log-probabilities are stored.
MAX_STORED_LOG_PROBABILITIES = 10**8
MIN_THINNED_DRAWS = 500

# A quantity below either limit does not depend on the data, and is not adjusted.
MIN_INDEPENDENT_VARIANCE = 1e-20
MIN_VARIANCE_RATIO = 1e-9

BOUNDARY_TOLERANCE = 1e-12  # keeps logarithms and logits finite
MAX_LOG_VALUE = 50  # prevents overflow in exp()

# Yields cell indices, with the log-probability of one respondent in each, shape (cell, draw).
CellLogProbabilitySource = Callable[[], Iterable[tuple[IntArray, FloatArray]]]


@dataclass(frozen=True)
class Support:
    """The bounds of a quantity, and the transform under which its draws are rescaled.

    Attributes:
        transform: `logit` maps the bounds to the real line. With `log` and `identity`, values that
            are rescaled past a bound are clipped to it.
    """

    transform: Literal["identity", "log", "logit"]
    lower: float
    upper: float

    def unconstrain(self, values: FloatArray) -> FloatArray:
        """Apply the transform."""
        if self.transform == "logit":
            proportions = (values - self.lower) / (self.upper - self.lower)
            return logit(np.clip(proportions, BOUNDARY_TOLERANCE, 1 - BOUNDARY_TOLERANCE))
        if self.transform == "log":
            return np.log(np.clip(values, BOUNDARY_TOLERANCE, 1 / BOUNDARY_TOLERANCE))
        return values

    def constrain(self, values: FloatArray) -> FloatArray:
        """Invert the transform, and return values within the bounds."""
        if self.transform == "logit":
            return self.lower + (self.upper - self.lower) * expit(values)
        if self.transform == "log":
            values = np.exp(values.clip(max=MAX_LOG_VALUE))
        return np.clip(values, self.lower, self.upper)


UNIT_INTERVAL = Support("logit", 0, 1)
REAL_LINE = Support("identity", -math.inf, math.inf)


class DesignVarianceAdjustment:
    """The design-based correction for the draws of any quantity derived from one fit.

    Args:
        design: The sampling design of the fit's cells.
        cell_group: Group index of each cell. The fit conditions on each group's total count.
        effective_counts: The count that the model was fitted to in each cell.
        draw_count: Number of posterior draws, over all chains.
        iter_cell_log_probabilities: Yields every cell once, with the chains concatenated. It is
            called once, when the first quantity is adjusted.
    """

    def __init__(
        self,
        design: SurveyDesign,
        cell_group: IntArray,
        effective_counts: FloatArray,
        draw_count: int,
        iter_cell_log_probabilities: CellLogProbabilitySource,
    ) -> None:
        self._design = design
        self._cell_group = cell_group
        self._effective_counts = effective_counts
        self._draw_count = draw_count
        self._iter_cell_log_probabilities = iter_cell_log_probabilities
        max_draws = max(MAX_STORED_LOG_PROBABILITIES // len(cell_group), MIN_THINNED_DRAWS)
        self._thinning = math.ceil(draw_count / max_draws)
        self._t_factors_by_df: dict[float, FloatArray] = {}

    def adjust_draws(
        self,
        draws: FloatArray,
        supports: Sequence[Support],
        perturbed_values: FloatArray | None = None,
    ) -> FloatArray:
        """Return the draws rescaled about their medians to have the design-based variance.

        A quantity that does not depend on the data is returned unchanged.

        Args:
            draws: Shape (quantity, chain, draw).
            supports: The support of each quantity.
            perturbed_values: For quantities that also depend on the groups' estimated proportions
                of the population, shape (quantity, 1 + group). Column 0 has each quantity's value,
                and column 1 + g its value after a proportion `FINITE_DIFFERENCE_STEP` of the
                population is moved to group g. By default the proportions are taken as fixed.
        """
        flat_draws = draws.reshape(len(draws), -1)
        unconstrained = _unconstrain_rows(flat_draws, supports)
        medians = np.median(unconstrained, axis=1, keepdims=True)
        deviations = unconstrained - medians

        count_influence = self._compute_count_influence(deviations)
        independent_variance = self._effective_counts @ count_influence**2
        design = self._design
        weight_influence = count_influence * (self._effective_counts / design.weight)[:, None]
        if perturbed_values is not None:
            weight_influence += self._compute_group_size_influence(perturbed_values, supports)
            design = self._single_domain_design
        design_variance = design.compute_variance(weight_influence)
        df = design.compute_df(weight_influence)

        is_adjustable = independent_variance > MIN_INDEPENDENT_VARIANCE
        is_adjustable &= design_variance > MIN_VARIANCE_RATIO * independent_variance
        adjusted = flat_draws.astype(np.float64)
        for index in np.flatnonzero(is_adjustable).tolist():
            sd_ratio = np.sqrt(design_variance[index] / independent_variance[index])
            factors = sd_ratio * self._get_t_factors(df[index])
            rescaled = supports[index].constrain(medians[index] + factors * deviations[index])
            # Draws that equal the median must not pick up the transform's rounding error.
            is_median = unconstrained[index] == medians[index]
            adjusted[index] = np.where(is_median, flat_draws[index], rescaled)
        return adjusted.reshape(draws.shape)

    def _compute_count_influence(self, deviations: FloatArray) -> FloatArray:
        """Return each quantity's derivative by each cell's count, centered within groups.

        Args:
            deviations: Draws minus their median, shape (quantity, draw).

        Returns:
            Shape (cell, quantity).
        """
        thinned = deviations[:, :: self._thinning].astype(np.float32)
        cross_products = self._centered_log_probabilities @ thinned.T
        influence = cross_products.astype(np.float64) / thinned.shape[1]
        group_counts = build_aggregation_matrix(
            self._cell_group, self._cell_group.max() + 1, self._effective_counts
        )
        group_means = group_counts @ influence / group_counts.sum(axis=1)[:, None]
        return influence - group_means[self._cell_group]

    def _compute_group_size_influence(
        self, perturbed_values: FloatArray, supports: Sequence[Support]
    ) -> FloatArray:
        """Return the derivative by each cell's weight that acts through its group's size."""
        unconstrained = _unconstrain_rows(perturbed_values, supports)
        changes = (unconstrained[:, 1:] - unconstrained[:, :1]).T
        return changes[self._cell_group] / FINITE_DIFFERENCE_STEP / self._design.weight.sum()

    @cached_property
    def _centered_log_probabilities(self) -> FloatArray:
        """Each cell's thinned log-probabilities minus their mean, shape (cell, draw)."""
        thinned_count = math.ceil(self._draw_count / self._thinning)
        centered: FloatArray = np.empty((len(self._cell_group), thinned_count), "float32")
        for cells, log_probabilities in self._iter_cell_log_probabilities():
            thinned = log_probabilities[:, :: self._thinning]
            centered[cells] = thinned - thinned.mean(axis=1, keepdims=True)
        return centered

    @cached_property
    def _single_domain_design(self) -> SurveyDesign:
        """The design with all cells in one domain, so that the groups' total weights vary too."""
        cells = np.arange(len(self._cell_group))
        return self._design.select_cells(cells, np.ones(len(cells)), np.zeros_like(cells))

    def _get_t_factors(self, df: float) -> FloatArray:
        """Return the cached result of `_compute_t_factors` for `df` at two significant digits."""
        df = float(f"{df:.2g}")
        if df not in self._t_factors_by_df:
            self._t_factors_by_df[df] = _compute_t_factors(df, self._draw_count)
        return self._t_factors_by_df[df]


def _unconstrain_rows(values: FloatArray, supports: Sequence[Support]) -> FloatArray:
    return np.array(
        [support.unconstrain(row) for row, support in zip(values, supports, strict=True)]
    )


def _compute_t_factors(df: float, draw_count: int) -> FloatArray:
    """Return sqrt(df / chi-square) for each draw, which turns normal draws into Student's t.

    The chi-square values are evenly spaced quantiles in a fixed random order. They are interpolated
    on a grid of normal scores, because the chi-square quantile function is slow.
    """
    probabilities = (np.random.default_rng(0).permutation(draw_count) + 0.5) / draw_count
    normal_scores = np.linspace(-5, 5, 201)
    log_quantiles = np.log(chdtri(df, ndtr(normal_scores)))
    chi_squares = np.exp(np.interp(ndtri(probabilities), normal_scores, log_quantiles))
    return np.sqrt(df / chi_squares)
