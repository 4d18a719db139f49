"""Array type aliases, and numerical primitives that several packages share."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
CodeArray = NDArray[np.integer[Any]]  # category codes or row indices, of any integer width
SparseMatrix: TypeAlias = csr_array  # noqa: UP040, since a `type` alias is not callable

_MAX_CHUNK_ELEMENTS = 2**16  # a temporary array of this size fits in the CPU cache


def split_into_chunks(indices: IntArray, elements_per_index: int) -> list[IntArray]:
    """Split `indices` into consecutive chunks whose temporary arrays fit in the CPU cache.

    Args:
        elements_per_index: Number of array elements that the caller allocates for one index.
    """
    chunk_size = max(_MAX_CHUNK_ELEMENTS // elements_per_index, 1)
    return [indices[start : start + chunk_size] for start in range(0, len(indices), chunk_size)]


def log_mean_exp(values: FloatArray) -> FloatArray:
    """Return log(mean(exp(values))) along the last axis, without overflow.

    It takes a quarter of the time of SciPy's `logsumexp`.
    """
    maximum = values.max(axis=-1, keepdims=True)
    return np.log(np.exp(values - maximum).mean(axis=-1)) + maximum[..., 0]


def compute_sorted_quantiles(sorted_values: FloatArray, levels: ArrayLike) -> FloatArray:
    """Return linearly interpolated quantiles of sorted rows, which `np.quantile` would re-sort.

    Args:
        sorted_values: Shape (row, value), with each row ascending and any NaN last.
        levels: Probabilities between 0 and 1, shape (level,).

    Returns:
        Quantiles, shape (level, row). They are NaN for a row that contains NaN.
    """
    positions = np.asarray(levels) * (sorted_values.shape[1] - 1)
    lower = sorted_values[:, np.floor(positions).astype(int)]
    upper = sorted_values[:, np.ceil(positions).astype(int)]
    with np.errstate(invalid="ignore"):  # infinite values
        quantiles = np.where(lower == upper, lower, lower + (upper - lower) * (positions % 1))
    return np.where(np.isnan(sorted_values[:, -1:]), np.nan, quantiles).T


def build_aggregation_matrix(
    index: IntArray, size: int | np.integer, values: FloatArray | None = None
) -> SparseMatrix:
    """Build the sparse matrix A for which `A @ x` sums the rows of x by group.

    Args:
        index: Group of each row of x, from 0 to `size` - 1, shape (row,).
        size: Number of groups.
        values: Weight of each row in its sum, shape (row,). Default: 1.

    Returns:
        A, shape (size, row).
    """
    if values is None:
        values = np.ones(len(index))
    return SparseMatrix((values, (index, np.arange(len(index)))), shape=(size, len(index)))


def compute_ridits(probabilities: FloatArray) -> FloatArray:
    """Return the ridit P(Y < y) + P(Y = y) / 2 of each score y, from shape (..., score)."""
    return np.cumsum(probabilities, axis=-1) - probabilities / 2


def to_probabilities(cumulative: FloatArray) -> FloatArray:
    """Convert cumulative probabilities to the probability of each score, clipped at zero.

    Args:
        cumulative: P(Y <= y) for every score y but the highest, shape (..., score - 1).

    Returns:
        Probabilities, shape (..., score).
    """
    return np.maximum(np.diff(cumulative, axis=-1, prepend=0, append=1), 0)
