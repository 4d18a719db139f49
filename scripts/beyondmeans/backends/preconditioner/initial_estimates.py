"""Closed-form estimates from the counts, and the contrasts in which block effects are sampled."""

from typing import Any

import numpy as np

from beyondmeans.arrays import FloatArray
from beyondmeans.config.modeling import Link
from beyondmeans.likelihood.links import quantile
from beyondmeans.model.basis import compute_smoothed_proportions

# A fraction of a respondent, added to information so that a block without data has a positive one.
INFORMATION_OFFSET = 1e-3
MIN_CONTRAST_INFORMATION = 1e-9
MAX_BLOCKS_FOR_DENSE_MAP = 20

_MIN_INCREMENT = 1e-12
# Tuned by simulation:
_NON_LOGIT_RELATIVE_INFORMATION = 2.9
_CONSTANT_SCORE_RELATIVE_INFORMATION = 0.1


class EmpiricalThresholds:
    """Each block's thresholds, as the link function of its smoothed cumulative proportions.

    An inner score is any but the lowest and the highest. Its count is about Poisson, with a mean
    of its exposure times the increment between its two thresholds.

    Args:
        table: Counts, shape (block, score). Each block gets one more respondent, who is spread
            over the scores in their pooled proportions.

    Attributes:
        thresholds: Shape (block, threshold).
        threshold_weights: Each threshold's fraction of the information about the block's location.
        information: Approximate Fisher information about each block's location.
        link_information: One respondent's information, relative to that under the logit link.
        inner_counts: Shape (block, inner score).
        exposure: Shape (block, inner score).
        variance_factor: One minus the proportion at each inner score: the ratio of the binomial
            variance of its count to the Poisson variance.
    """

    def __init__(self, table: FloatArray, link: Link) -> None:
        block_sizes = table.sum(axis=1, keepdims=True)
        smoothed = table + compute_smoothed_proportions(table.sum(axis=0))
        observed_fraction = block_sizes / (block_sizes + 1)
        cumulative = np.cumsum(smoothed, axis=1)[:, :-1] / (block_sizes + 1)
        self.thresholds = quantile(cumulative, link)
        self.inner_counts = table[:, 1:-1]

        by_threshold = (smoothed[:, :-1] + smoothed[:, 1:]) * cumulative * (1 - cumulative)
        self.threshold_weights = by_threshold / by_threshold.sum(axis=1, keepdims=True)
        self.link_information = 1.0 if link == "logit" else _NON_LOGIT_RELATIVE_INFORMATION
        information = (by_threshold * observed_fraction).sum(axis=1) * self.link_information
        # A block with all its respondents at one inner score hardly identifies its location.
        is_constant = (self.inner_counts == block_sizes).any(axis=1)
        information[is_constant] *= _CONSTANT_SCORE_RELATIVE_INFORMATION
        self.information = information + INFORMATION_OFFSET

        increments = np.maximum(np.diff(self.thresholds, axis=1), _MIN_INCREMENT)
        self.exposure = smoothed[:, 1:-1] * observed_fraction / increments
        self.variance_factor = 1 - smoothed[:, 1:-1] / (block_sizes + 1)


class HouseholderContrasts:
    """Contrasts of block effects with uncorrelated estimates, one for each block but the first.

    They come from the Householder reflection that maps the information-weighted mean of the
    effects to the first coordinate.

    Args:
        information: Information about each block's effect, with the largest first.
    """

    def __init__(self, information: FloatArray) -> None:
        self._block_weights = information / information.sum()
        block_count = len(information)
        first_root = np.sqrt(self._block_weights[0])
        self._pivot = np.append(first_root, self._block_weights[1:] / (1 + first_root))
        # Each effect is its contrast, plus its loading times the weighted sum of the contrasts.
        loadings = np.append(-1 / first_root, np.full(block_count - 1, -1 / (1 + first_root)))
        self._to_effects = np.eye(block_count)[1:] + np.outer(self._block_weights[1:], loadings)

    def transform_effects(self, effects: FloatArray) -> FloatArray:
        """Map rows of shape (block,) to rows of shape (contrast,)."""
        return effects[:, 1:] - (effects @ self._pivot)[:, None]

    def transform_information(self, information: FloatArray) -> FloatArray:
        """Map rows of information about effects to that about contrasts, with the mean unknown."""
        total = information.sum(axis=1, keepdims=True)
        lost_to_mean = (information @ self._to_effects.T) ** 2 / total
        marginal = information @ self._to_effects.T**2 - lost_to_mean
        return np.maximum(marginal, MIN_CONTRAST_INFORMATION)

    def to_stan_data(self) -> dict[str, Any]:
        """Return the data of Stan's `expand_contrasts`, whose effects sum to zero."""
        block_count = len(self._block_weights)
        left = self._to_effects - self._to_effects.mean(axis=1, keepdims=True)
        right = np.zeros((0, block_count))
        if block_count > MAX_BLOCKS_FOR_DENSE_MAP:
            # Stan copies each contrast to its block, and the first contrast to the first block too.
            # The remainder is the same for every block but the first, and so has rank 2.
            is_first = np.eye(1, block_count)[0]
            left = left[:, :2] - is_first[:-1, None]
            right = np.stack([is_first, 1 - is_first])
        return {
            "block_weight": self._block_weights,
            "contrast_pivot": self._pivot,
            "contrast_map_rank": len(right),
            "contrast_map_left": left,
            "contrast_map_right": right,
        }
