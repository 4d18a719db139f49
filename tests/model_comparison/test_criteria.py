import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beyondmeans.model_comparison.criteria import (
    compute_pointwise_elpd,
    compute_stacking_weights,
    compute_total_and_se,
)

FREQUENCIES = st.lists(st.integers(1, 6), min_size=2, max_size=12)
SEEDS = st.integers(0, 99)


@given(FREQUENCIES, SEEDS)
def test_compute_total_and_se_treats_frequencies_as_repeated_points(frequencies, seed):
    values = np.random.default_rng(seed).normal(size=len(frequencies))
    expanded = np.repeat(values, frequencies)
    expected = (expanded.sum(), np.sqrt(len(expanded)) * expanded.std(ddof=1))
    assert compute_total_and_se(values, np.array(frequencies, float)) == pytest.approx(expected)


@given(FREQUENCIES, SEEDS)
def test_compute_stacking_weights_is_optimal_for_the_repeated_points(frequencies, seed):
    elpd = np.random.default_rng(seed).normal(size=(3, len(frequencies)))
    weights = compute_stacking_weights(elpd, np.array(frequencies, float))
    densities = np.exp(np.repeat(elpd, frequencies, axis=1))
    # At the optimum, no model's mean ratio to the stacked density exceeds 1.
    assert (densities / (weights @ densities)).mean(axis=1).max() < 1 + 1e-4


def test_compute_pointwise_elpd_returns_a_constant_log_likelihood_unchanged():
    pointwise = compute_pointwise_elpd(np.full((1, 1000), -2.0), np.ones(1))
    assert pointwise.loo[0] == pytest.approx(-2)
    assert pointwise.is_reliable[0]
