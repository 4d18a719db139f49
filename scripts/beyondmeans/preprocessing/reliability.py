"""Computes Cronbach's alpha and item-rest correlations, from the rows that have every item."""

from dataclasses import dataclass, field

import numpy as np

from beyondmeans.arrays import BoolArray, CodeArray, FloatArray
from beyondmeans.text import format_quoted_list

_CHUNK_ROW_COUNT = 16_384
_MIN_COMPLETE_RESPONDENTS = 3
_MIN_SUM_OF_SQUARES = 1e-9  # A smaller one is rounding error.
_NEGATIVE_CRITICAL_Z = -1.64  # one-sided, at 5%
_STORED_DECIMALS = 12
_MAX_LISTED_ITEMS = 20


@dataclass(frozen=True)
class Reliability:
    """The internal consistency of a scale. The defaults mean that it cannot be estimated.

    Attributes:
        cronbach_alpha: Cronbach's alpha.
        item_rest_correlations: Correlation of each item with the sum of the other items, or None
            if either is constant.
        warnings: Sentences on the items that seem to be keyed in the wrong direction.
    """

    cronbach_alpha: float | None = None
    item_rest_correlations: dict[str, float | None] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def compute_reliability(
    item_steps: dict[str, CodeArray], is_counted: BoolArray, frequencies: FloatArray | None
) -> Reliability:
    """Estimate internal consistency from the counted rows that have every item.

    Args:
        item_steps: For each item, each row's answer after reverse keying, or -1, shape (row,).
        is_counted: Mask of the rows to use, shape (row,).
        frequencies: The number of respondents in each row, or None for one each.
    """
    item_count = len(item_steps)
    if item_count < 2:
        return Reliability()
    respondent_count, scatter = _compute_scatter_matrix(
        list(item_steps.values()), is_counted, frequencies
    )
    if respondent_count < _MIN_COMPLETE_RESPONDENTS or not scatter.sum() > _MIN_SUM_OF_SQUARES:
        return Reliability()
    names = list(item_steps)
    alpha = item_count / (item_count - 1) * (1 - np.trace(scatter) / scatter.sum())
    is_rest = ~np.eye(item_count, dtype=bool)
    correlations = {
        name: _compute_item_sum_correlation(scatter, index, is_rest[index])
        for index, name in enumerate(names)
    }
    warnings = []
    miskeyed = [names[index] for index in _find_miskeyed_items(scatter, respondent_count)]
    if miskeyed:
        verb = "runs" if len(miskeyed) == 1 else "run"
        warnings.append(
            f"{format_quoted_list(miskeyed, _MAX_LISTED_ITEMS)} {verb} against the other items, as "
            "happens when a reverse key is forgotten or applied twice. Check `reverse`."
        )
    return Reliability(round(float(alpha), _STORED_DECIMALS), correlations, warnings)


def _compute_scatter_matrix(
    item_steps: list[CodeArray], is_counted: BoolArray, frequencies: FloatArray | None
) -> tuple[float, FloatArray]:
    """Return the number of complete respondents, and their centered cross-products (item, item)."""
    # The first variable is the constant 1, whose products are the count and the item sums.
    products = np.zeros((len(item_steps) + 1, len(item_steps) + 1))
    for start in range(0, len(is_counted), _CHUNK_ROW_COUNT):
        rows = slice(start, start + _CHUNK_ROW_COUNT)
        chunk = np.stack([is_counted[rows], *(steps[rows] for steps in item_steps)])
        chunk *= is_counted[rows] & (chunk.min(axis=0) >= 0)
        answers = chunk.astype(np.float64)
        weighted_answers = answers if frequencies is None else answers * frequencies[rows]
        products += weighted_answers @ answers.T
    respondent_count = products[0, 0]
    sums = products[0, 1:]
    return respondent_count, products[1:, 1:] - np.outer(sums, sums) / max(respondent_count, 1)


def _compute_item_sum_correlation(
    scatter: FloatArray, item_index: int, is_summed: BoolArray
) -> float | None:
    """Return the correlation of an item with the sum of some others, or None if undefined."""
    variance_product = scatter[item_index, item_index] * scatter[np.ix_(is_summed, is_summed)].sum()
    if not variance_product > _MIN_SUM_OF_SQUARES:
        return None
    correlation = scatter[item_index, is_summed].sum() / np.sqrt(variance_product)
    return round(float(correlation), _STORED_DECIMALS)


def _find_miskeyed_items(scatter: FloatArray, respondent_count: float) -> list[int]:
    """Return the indices of the items that seem to be keyed in the wrong direction.

    Such an item loads on the first principal component with the sign of the minority, and has a
    significantly negative correlation with the sum of the majority. Item-rest correlations would
    not do: with several reverse keys forgotten, they are all near zero.
    """
    norms = np.sqrt(np.maximum(np.diag(scatter), _MIN_SUM_OF_SQUARES))
    loadings = np.linalg.eigh(scatter / np.outer(norms, norms)).eigenvectors[:, -1]
    majority_sign = np.sign(loadings).sum()
    if majority_sign == 0:
        majority_sign = np.sign(loadings[0])
    is_majority = loadings * majority_sign > 0
    miskeyed = []
    for index in np.flatnonzero(~is_majority).tolist():
        correlation = _compute_item_sum_correlation(scatter, index, is_majority) or 0
        if correlation * np.sqrt(respondent_count) < _NEGATIVE_CRITICAL_Z:
            miskeyed.append(index)
    return miskeyed
