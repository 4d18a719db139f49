"""Generalized least squares for the estimates of one pool, at given variance components."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from beyondmeans.arrays import BoolArray, FloatArray, IntArray

# The correlation between the sampling errors of estimates from the same people. It is assumed,
# since counts do not identify it.
ASSUMED_WITHIN_SAMPLE_CORRELATION = 0.5


@dataclass(frozen=True, eq=False)
class LeastSquaresSolution:
    """A generalized least-squares fit. Leading axes are those of the variance components.

    Attributes:
        coefficients: Shape (..., term).
        covariance: Covariance of the coefficients, shape (..., term, term).
        residual_sum_of_squares: Weighted by the inverse covariance of the estimates.
        deviance: Minus twice the restricted log-likelihood, up to a constant.
    """

    coefficients: FloatArray
    covariance: FloatArray
    residual_sum_of_squares: FloatArray
    deviance: FloatArray


@dataclass(frozen=True, eq=False)
class EffectEstimates:
    """The estimates of one pool, under a model with random effects of study and of sample.

    A sample is a set of people, whom several studies may share. The sampling errors of such
    studies have the correlation `ASSUMED_WITHIN_SAMPLE_CORRELATION`. The methods' `study_variance`
    and `sample_variance` are the variances of the two random effects.

    Attributes:
        yi: Each study's estimate.
        vi: Its sampling variance.
        sample_index: Its sample, numbered from 0.
    """

    yi: FloatArray
    vi: FloatArray
    sample_index: IntArray

    @classmethod
    def from_arrays(
        cls, yi: ArrayLike, vi: ArrayLike, sample_labels: ArrayLike | None = None
    ) -> EffectEstimates:
        """Number the samples in order of appearance. By default, each estimate has its own."""
        yi = np.asarray(yi, np.float64)
        vi = np.asarray(vi, np.float64)
        if sample_labels is None:
            return cls(yi, vi, np.arange(len(yi)))
        labels = np.asarray(sample_labels).tolist()
        index_by_label = {label: index for index, label in enumerate(dict.fromkeys(labels))}
        return cls(yi, vi, np.array([index_by_label[label] for label in labels]))

    @cached_property
    def sample_count(self) -> int:
        return int(self.sample_index.max()) + 1

    @property
    def has_shared_samples(self) -> bool:
        return self.sample_count < len(self.yi)

    @property
    def intercept(self) -> FloatArray:
        """The design matrix of a model without moderators, shape (study, 1)."""
        return np.ones((len(self.yi), 1))

    def select_studies(self, mask: BoolArray) -> EffectEstimates:
        return self.from_arrays(self.yi[mask], self.vi[mask], self.sample_index[mask])

    def solve_least_squares(
        self, design_matrix: FloatArray, study_variance: ArrayLike, sample_variance: ArrayLike = 0
    ) -> LeastSquaresSolution:
        """Regress the estimates on a design matrix of shape (study, term).

        The two variances may be arrays, which broadcast to the solution's leading axes.
        """
        products, log_determinant = self._compute_cross_products(
            np.column_stack([design_matrix, self.yi]), study_variance, sample_variance
        )
        information = products[..., :-1, :-1]
        response_products = products[..., :-1, -1]
        covariance = np.asarray(np.linalg.inv(information), np.float64)
        coefficients = np.matvec(covariance, response_products)
        explained = np.vecdot(coefficients, response_products)
        residual_sum_of_squares = np.maximum(products[..., -1, -1] - explained, 0)
        deviance = log_determinant + np.linalg.slogdet(information)[1] + residual_sum_of_squares
        return LeastSquaresSolution(coefficients, covariance, residual_sum_of_squares, deviance)

    def compute_weights(self, study_variance: float = 0, sample_variance: float = 0) -> FloatArray:
        """Return each estimate's weight in the pooled mean: a row sum of the inverse covariance.

        The weights sum to the mean's precision. Within a shared sample, one can be negative.
        """
        # The Sherman-Morrison formula is applied for the correlated errors, then the sample effect.
        precision = 1 / (self._independent_error_variance + study_variance)
        loading = self._shared_error_sd
        loading_sums = np.bincount(self.sample_index, precision * loading)
        squared_loading_sums = np.bincount(self.sample_index, precision * loading**2)
        shrinkage = loading_sums / (1 + squared_loading_sums)
        weights = precision * (1 - loading * shrinkage[self.sample_index])
        sample_precision = np.bincount(self.sample_index, weights)
        return weights / (1 + sample_variance * sample_precision)[self.sample_index]

    def aggregate_by_sample(self) -> EffectEstimates:
        """Return each sample's generalized least-squares mean. These are independent."""
        weights = self.compute_weights()
        precision = np.bincount(self.sample_index, weights)
        means = np.bincount(self.sample_index, weights * self.yi) / precision
        return self.from_arrays(means, 1 / precision)

    @cached_property
    def typical_variance(self) -> float:
        """Higgins and Thompson's typical sampling variance s², for I² = τ² / (τ² + s²)."""
        rho = ASSUMED_WITHIN_SAMPLE_CORRELATION
        weights = self.compute_weights()
        study_counts = np.bincount(self.sample_index)[self.sample_index]
        precision_diagonal = (1 - rho / (1 + (study_counts - 1) * rho)) / (1 - rho) / self.vi
        trace = precision_diagonal.sum() - weights @ weights / weights.sum()
        return float((len(self.yi) - 1) / trace)

    @property
    def _independent_error_variance(self) -> FloatArray:
        return (1 - ASSUMED_WITHIN_SAMPLE_CORRELATION) * self.vi

    @property
    def _shared_error_sd(self) -> FloatArray:
        return np.sqrt(ASSUMED_WITHIN_SAMPLE_CORRELATION * self.vi)

    def _compute_cross_products(
        self, columns: FloatArray, study_variance: ArrayLike, sample_variance: ArrayLike
    ) -> tuple[FloatArray, FloatArray]:
        """Return X' V⁻¹ X for the matrix X of `columns`, and log |V| for the covariance V.

        A sample's block of V is a diagonal plus two outer products, for its correlated errors and
        for its random effect. Each is swept out in turn by the Sherman-Morrison formula, so the
        cost is linear in the number of studies.
        """
        error_variance = self._independent_error_variance if self.has_shared_samples else self.vi
        weights = 1 / (error_variance + np.asarray(study_variance)[..., None])
        products = columns.T * weights[..., None, :] @ columns
        log_determinant = -np.log(weights).sum(axis=-1)
        if not self.has_shared_samples:
            return products, log_determinant

        order = np.argsort(self.sample_index, kind="stable")
        sample_starts = np.searchsorted(self.sample_index[order], np.arange(self.sample_count))
        # Columns 0 and 1 are the vectors of the two outer products.
        augmented = np.column_stack([self._shared_error_sd, self.intercept, columns])[order]
        study_products = augmented[:, :2, None] * augmented[:, None, :]
        sample_products = np.add.reduceat(
            weights[..., order, None, None] * study_products, sample_starts, axis=-3
        )
        error_products = sample_products[..., 0, :]
        overlap = error_products * error_products[..., 1:2] / (1 + error_products[..., :1])
        effect_products = sample_products[..., 1, :] - overlap
        for vector_products, squared_norm, variance in (
            (error_products, error_products[..., 0], 1),
            (effect_products, effect_products[..., 1], np.asarray(sample_variance)[..., None]),
        ):
            column_products = vector_products[..., 2:]
            shrinkage = variance / (1 + variance * squared_norm)
            products = products - column_products.mT * shrinkage[..., None, :] @ column_products
            log_determinant = log_determinant + np.log1p(variance * squared_norm).sum(axis=-1)
        return products, log_determinant
