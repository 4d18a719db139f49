"""Design-based covariances of statistics that are computed from a study's weighted cells.

An estimator passes its influence, the derivative of each statistic by each cell's weight, to a
`SurveyDesign`, and gets the covariance by Taylor linearization.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from beyondmeans.arrays import FloatArray, IntArray, SparseMatrix, build_aggregation_matrix

# A domain whose squared leverages sum to more than this consists of one sampling unit.
MAX_SQUARED_LEVERAGE_SUM = 1 - 1e-9
# Added to each domain's variance, so that a constant statistic has defined degrees of freedom.
VARIANCE_OFFSET = 1e-100


@dataclass(frozen=True, eq=False)
class SurveyDesign:
    """The sampling variability of the weights of a study's cells.

    Attributes:
        kind: What a row of `totals` holds. For `units`, the weight of one sampling unit (a person
            or a cluster) in each cell. For `replicates`, the scaled change in each cell's weight
            under one set of replicate weights. For `respondents`, who are sampled independently,
            there is a row for each cell, with the root of the sum of their squared weights.
        totals: Rows that vary independently from sample to sample, shape (row, cell).
        weight: Total weight of each cell.
        domain: Domain index of each cell. A domain, usually a group, is a set of cells whose total
            weight is treated as fixed.
        stratum: Stratum index of each sampling unit, or None without strata.
        weight_model: For weights that were estimated, such as dropout weights, the influence of
            each unit on the weight model's parameters, shape (row, parameter), and the derivative
            of each cell's weight by them, shape (parameter, cell).
    """

    kind: Literal["units", "replicates", "respondents"]
    totals: SparseMatrix
    weight: FloatArray
    domain: IntArray
    stratum: IntArray | None = None
    weight_model: tuple[SparseMatrix, SparseMatrix] | None = None

    @classmethod
    def from_independent_respondents(
        cls, weight: FloatArray, squared_weight_sums: FloatArray, domain: IntArray
    ) -> Self:
        """Build the design of a sample without clusters. Each argument has a value per cell."""
        totals = SparseMatrix(sparse.diags_array(np.sqrt(squared_weight_sums)))
        return cls("respondents", totals, weight, domain)

    def compute_variance(self, influence: FloatArray) -> FloatArray:
        """Return the Taylor-linearized variance of each statistic, at a cost linear in their count.

        Args:
            influence: Derivative of each statistic by each cell's weight, shape (cell, statistic).
        """
        return (self._compute_linearized_residuals(influence) ** 2).sum(axis=0)

    def compute_covariance(self, influence: FloatArray) -> FloatArray:
        """Return the Taylor-linearized covariance matrix of the statistics.

        Args:
            influence: Derivative of each statistic by each cell's weight, shape (cell, statistic).
        """
        residuals = self._compute_linearized_residuals(influence)
        return residuals.T @ residuals

    def compute_joint_covariance(
        self, influence: FloatArray, domains: Sequence[IntArray | None]
    ) -> FloatArray:
        """Return the covariance matrix of statistics that treat different totals as fixed.

        Statistics with the same domains have the covariance that `replace_domain` and then
        `compute_covariance` give.

        Args:
            influence: Derivative of each statistic by each cell's weight, shape (cell, statistic).
            domains: For each statistic, the domain index of each cell. With None no total is
                fixed: the influence is neither centered nor corrected for small samples.
        """
        statistics_by_design: dict[SurveyDesign | None, list[int]] = defaultdict(list)
        for statistic, domain in enumerate(domains):
            design = None if domain is None else self.replace_domain(domain)
            statistics_by_design[design].append(statistic)

        residuals = np.empty((self.totals.shape[0], len(domains)))
        for design, statistics in statistics_by_design.items():
            columns = influence[:, statistics]
            if design is None:
                residuals[:, statistics] = self._sum_by_row(columns, self.totals)
            else:
                residuals[:, statistics] = design._compute_linearized_residuals(columns)
        return residuals.T @ residuals

    @cached_property
    def df(self) -> float:
        """The design's degrees of freedom, at least 1.

        For sampling units, this is their count minus that of the strata or, without strata, of the
        sets of domains that share no unit. For independent respondents, it is Kish's effective
        sample size minus the count of domains.
        """
        row_count = self.totals.shape[0]
        if self.kind == "replicates":
            return row_count - 1
        if self.kind == "respondents":
            effective_size = self.weight.sum() ** 2 / self.totals.power(2).sum()
            return max(effective_size - self.domain.max() - 1, 1)
        if self.stratum is not None:
            stratum_count = len(np.unique(self.stratum[self._observed_units]))
            return max(len(self._observed_units) - stratum_count, 1)
        domain_overlap = self._leverage.T @ self._leverage
        return max(row_count - connected_components(domain_overlap, return_labels=False), 1)

    def compute_df(self, influence: FloatArray) -> FloatArray:
        """Return the degrees of freedom of each statistic's variance estimate.

        They are below `df` for a statistic that depends on a subset of the sampling units, or
        mostly on a few large ones. Independent respondents get the Welch-Satterthwaite formula.

        Args:
            influence: Derivative of each statistic by each cell's weight, shape (cell, statistic).
        """
        if self.kind == "replicates":
            return np.full(influence.shape[1], self.df)
        centered = influence - (self._domain_averaging_matrix @ influence)[self.domain]
        mean_squares = self._domain_averaging_matrix @ centered**2
        # The fraction of each statistic's variance that is due to each domain.
        variance_fractions = self._domain_weights[:, None] * mean_squares + VARIANCE_OFFSET
        variance_fractions /= variance_fractions.sum(axis=0)
        if self.kind == "respondents":
            effective_sizes = 1 / self._squared_leverage_sums
            return 1 / ((1 / np.maximum(effective_sizes - 1, 1)) @ variance_fractions**2)
        effective_unit_counts = 1 / ((self._leverage @ variance_fractions) ** 2).sum(axis=0)
        return np.maximum(self.df * effective_unit_counts / len(self._observed_units), 1)

    def replace_domain(self, domain: IntArray) -> SurveyDesign:
        """Return the design with this domain index for each cell, numbered from 0 without gaps."""
        if domain is self.domain:
            return self
        key = domain.tobytes()
        if key not in self._designs_by_domain:
            self._designs_by_domain[key] = replace(self, domain=domain)
        return self._designs_by_domain[key]

    def select_cells(
        self, cells: IntArray, weight_factor: FloatArray, domain: IntArray | None = None
    ) -> Self:
        """Return the design of a subset of the cells, with rescaled weights.

        Args:
            cells: Indices of the cells to keep, in their new order.
            weight_factor: Multiplier of each kept cell's weight, constant within a domain.
            domain: New domain of each kept cell; by default its current one. If several groups
                form one domain, their proportions of it contribute to the variance.
        """
        if domain is None:
            domain = self.domain[cells]
        selection = build_aggregation_matrix(cells, len(self.weight), weight_factor)
        totals = self.totals @ selection
        if self.stratum is None and self.kind != "replicates":
            rows = np.flatnonzero(totals.sum(axis=1))
        else:
            # A unit without observations still counts in its stratum.
            rows = np.arange(totals.shape[0])
        weight_model = None
        if self.weight_model is not None:
            parameter_influence, weight_derivatives = self.weight_model
            weight_model = (parameter_influence[rows], weight_derivatives @ selection)
        return replace(
            self,
            totals=totals[rows],
            weight=self.weight[cells] * weight_factor,
            domain=np.unique(domain, return_inverse=True)[1],
            weight_model=weight_model,
        )

    def to_json(self) -> dict[str, Any]:
        """Serialize the design. The keys and their order enter the digest that names a fit."""
        weight_model = None
        if self.weight_model is not None:
            weight_model = [_serialize_matrix(matrix) for matrix in self.weight_model]
        return {
            "kind": self.kind,
            "totals": _serialize_matrix(self.totals),
            "weight": self.weight.tolist(),
            "block": self.domain.tolist(),
            "stratum": None if self.stratum is None else self.stratum.tolist(),
            "estimated": weight_model,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Restore a design from the output of `to_json`."""
        weight_model = None
        if stored["estimated"] is not None:
            parameter_influence, weight_derivatives = stored["estimated"]
            weight_model = (_parse_matrix(parameter_influence), _parse_matrix(weight_derivatives))
        return cls(
            kind=stored["kind"],
            totals=_parse_matrix(stored["totals"]),
            weight=np.array(stored["weight"], np.float64),
            domain=np.array(stored["block"], np.int64),
            stratum=None if stored["stratum"] is None else np.array(stored["stratum"], np.int64),
            weight_model=weight_model,
        )

    def _compute_linearized_residuals(self, influence: FloatArray) -> FloatArray:
        """Return residuals of shape (row, statistic), whose inner products are the covariances."""
        domain_means = self._is_centered[:, None] * (self._domain_averaging_matrix @ influence)
        return self._sum_by_row(influence - domain_means[self.domain], self._corrected_totals)

    def _sum_by_row(self, influence: FloatArray, totals: SparseMatrix) -> FloatArray:
        """Return each row's total influence, centered within strata, shape (row, statistic)."""
        row_sums = totals @ influence
        if self.weight_model is not None:
            parameter_influence, weight_derivatives = self.weight_model
            row_sums += parameter_influence @ (weight_derivatives @ influence)
        if self.stratum is None:
            return row_sums
        stratum_sizes = np.bincount(self.stratum)[self.stratum]
        row_sums -= (self._stratum_averaging_matrix @ row_sums)[self.stratum]
        return row_sums * np.sqrt(stratum_sizes / (stratum_sizes - 1))[:, None]

    @cached_property
    def _designs_by_domain(self) -> dict[bytes, SurveyDesign]:
        """The cache of `replace_domain`, which keeps each design's sparse matrices for reuse."""
        return {}

    @cached_property
    def _domain_weights(self) -> FloatArray:
        return np.asarray(np.bincount(self.domain, self.weight), np.float64)

    @cached_property
    def _domain_averaging_matrix(self) -> SparseMatrix:
        """The matrix that takes weighted means within domains, shape (domain, cell)."""
        proportions = self.weight / self._domain_weights[self.domain]
        return build_aggregation_matrix(self.domain, len(self._domain_weights), proportions)

    @cached_property
    def _stratum_averaging_matrix(self) -> SparseMatrix:
        """The matrix that takes means within strata, shape (stratum, row)."""
        assert self.stratum is not None
        sizes = np.bincount(self.stratum)
        return build_aggregation_matrix(self.stratum, len(sizes), 1 / sizes[self.stratum])

    @cached_property
    def _leverage(self) -> SparseMatrix:
        """Each row's proportion of each domain's weight, shape (row, domain)."""
        inverse_weights = 1 / self._domain_weights[self.domain]
        domain_count = len(self._domain_weights)
        return self.totals @ build_aggregation_matrix(self.domain, domain_count, inverse_weights).T

    @cached_property
    def _squared_leverage_sums(self) -> FloatArray:
        """The inverse of each domain's effective number of units or respondents."""
        return self._leverage.power(2).sum(axis=0)

    @cached_property
    def _is_centered(self) -> FloatArray:
        """1 for each domain, or 0 if it has one unit, whose error centering would remove."""
        if self.kind == "replicates":
            return np.ones(len(self._domain_weights))
        return (self._squared_leverage_sums < MAX_SQUARED_LEVERAGE_SUM).astype(np.float64)

    @cached_property
    def _corrected_totals(self) -> SparseMatrix:
        """`totals` with the CR2 correction of Bell and McCaffrey (2002).

        It restores the variance that estimating the domain means removes from the residuals.
        Stratified and replicate designs have their own factors instead.
        """
        if self.kind == "replicates" or self.stratum is not None:
            return self.totals
        entries = self.totals.tocoo()
        domain = self.domain[entries.col]
        if self.kind == "units":
            leverage = self._leverage[entries.row, domain]
        else:
            leverage = self._squared_leverage_sums[domain]
        corrected = entries.data / np.sqrt(1 - leverage * self._is_centered[domain])
        return SparseMatrix((corrected, entries.coords), shape=entries.shape)

    @cached_property
    def _observed_units(self) -> IntArray:
        """The units with observations. The others count in their stratum, but add no df."""
        return np.flatnonzero(self.totals.sum(axis=1))


def _serialize_matrix(matrix: SparseMatrix) -> list[Any]:
    return [[matrix.data.tolist(), matrix.indices.tolist(), matrix.indptr.tolist()], matrix.shape]


def _parse_matrix(stored: list[Any]) -> SparseMatrix:
    csr_arrays, shape = stored
    return SparseMatrix(tuple(csr_arrays), shape=tuple(shape), dtype=np.float64)
