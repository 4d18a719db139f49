"""Simulates scale scores from a graded response model, and computes their exact distribution.

beyondmeans fits a different model, so these data do not favor it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from beyondmeans.arrays import FloatArray, IntArray
from beyondmeans.counts import ScoreScale

_DISCRIMINATION = 1.7
_QUADRATURE_NODE_COUNT = 101


@dataclass(frozen=True)
class Questionnaire:
    """Items of evenly spaced difficulty that measure a normally distributed trait.

    Attributes:
        heaping_probability: The probability that a respondent gives the second lowest answer to
            every item, whatever the trait.
    """

    scale: ScoreScale
    heaping_probability: float = 0

    def simulate_answers(
        self, rng: np.random.Generator, respondent_count: int, mean: float, sd: float = 1
    ) -> IntArray:
        """Return answers of shape (respondent, item), for a trait with this `mean` and `sd`."""
        exceedance = self._compute_exceedance(rng.normal(mean, sd, respondent_count))
        uniforms = rng.random((respondent_count, self.scale.n_items, 1))
        answer_indices = (uniforms < exceedance).sum(axis=2)
        answer_indices[rng.random(respondent_count) < self.heaping_probability] = 1
        return answer_indices + int(self.scale.min)

    def simulate_counts(
        self, rng: np.random.Generator, respondent_count: int, mean: float, sd: float = 1
    ) -> IntArray:
        """Return the number of respondents at each possible score."""
        answers = self.simulate_answers(rng, respondent_count, mean, sd)
        score_indices = (answers - int(self.scale.min)).sum(axis=1)
        return np.bincount(score_indices, minlength=self.scale.size)

    def compute_distribution(self, mean: float, sd: float = 1) -> FloatArray:
        """Return the probability of each score, by Gauss-Hermite quadrature over the trait."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_NODE_COUNT)
        exceedance = self._compute_exceedance(mean + sd * nodes)
        answer_probabilities = -np.diff(exceedance, axis=2, prepend=1, append=0)
        # The distribution of a sum is the convolution of its terms' distributions.
        spectrum = np.fft.rfft(answer_probabilities, self.scale.size).prod(axis=1)
        weighted_sum = np.maximum(weights @ np.fft.irfft(spectrum, self.scale.size), 0)
        probabilities = (1 - self.heaping_probability) * weighted_sum / weights.sum()
        probabilities[self.scale.n_items] += self.heaping_probability
        return probabilities

    def _compute_exceedance(self, traits: FloatArray) -> FloatArray:
        """Return the probability of exceeding each threshold, shape (trait, item, threshold)."""
        threshold_count = int(self.scale.max - self.scale.min)
        difficulties = np.linspace(-0.4, 0.4, self.scale.n_items + 2)[1:-1, None]
        thresholds = difficulties + np.linspace(-2, 2, threshold_count + 2)[1:-1]
        return expit(_DISCRIMINATION * (traits[:, None, None] - thresholds))
