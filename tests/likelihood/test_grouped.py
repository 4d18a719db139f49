"""Tests of the grouped log-likelihood, its gradient and the cell probabilities."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from beyondmeans import likelihood
from beyondmeans.config.modeling import Link
from beyondmeans.counts import CellCounts, ScoreScale

SEEDS = st.integers(0, 10**6)
LINKS = st.sampled_from(get_args(Link))


def draw_arguments(seed):
    """Return a random table, thresholds, design matrix and two coefficients."""
    rng = np.random.default_rng(seed)
    score_count = rng.integers(2, 7)
    thresholds = np.cumsum(rng.uniform(0.2, 0.8, score_count - 1)) - 1.5
    table = rng.poisson(2, (5, score_count))
    return table, thresholds, rng.uniform(-1, 1, (5, 2)), rng.random(2) / 2


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (([12, 10, 8], [-0.5, 1]), -3.631222239197399),
        (([[8, 12, 10], [5, 9, 16]], [-1, 1], [0, 1], [0.5]), -9.023320590039134),
        (([6, 9, 5, 10], [-1, 0, 1]), -6.138109847924042),
    ],
)
def test_log_likelihood_matches_worked_examples(arguments, expected):
    assert likelihood.log_likelihood(*arguments) == pytest.approx(expected, abs=1e-12)


@given(SEEDS, LINKS)
def test_log_likelihood_matches_the_scipy_multinomial(seed, link):
    table, thresholds, design, coefficients = draw_arguments(seed)
    probabilities = likelihood.cell_probabilities(thresholds, design @ coefficients, link)
    expected = stats.multinomial.logpmf(table, table.sum(axis=1), probabilities).sum()
    actual = likelihood.log_likelihood(table, thresholds, design, coefficients, link)
    assert actual == pytest.approx(expected)


def test_log_likelihood_without_the_constant_sums_over_observations():
    actual = likelihood.log_likelihood([1.5, 0, 2], [0, 0], constant=False)
    assert actual == pytest.approx(3.5 * np.log(0.5))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, -1], [0]), "`table` contains -1"),
        (([[[1, 1]]], [0]), "`table` has shape"),
        (([1, 1, 1], [1, 0]), "`thresholds` has 0 after 1"),
        (([1, 1, 1], [0]), "`thresholds` has shape"),
        (([1, 1], [0], [0, 1], [1]), "`design` has shape"),
        (([1, 1], [0], [np.nan], [1]), "`design` contains nan"),
        (([1, 1], [0], [1], [1, 2]), "`coefficients` has shape"),
    ],
)
def test_log_likelihood_names_the_invalid_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        likelihood.log_likelihood(*arguments)


@given(SEEDS, LINKS)
def test_gradient_matches_finite_differences_for_fractional_counts(seed, link):
    table, thresholds, design, coefficients = draw_arguments(seed)
    table = table * 0.37
    parameters = np.concatenate([thresholds, coefficients])

    def compute_value(point):
        return likelihood.log_likelihood(table, point[:-2], design, point[-2:], link)

    expected = [
        (compute_value(parameters + step) - compute_value(parameters - step)) / 2e-6
        for step in 1e-6 * np.eye(len(parameters))
    ]
    actual = likelihood.gradient(table, thresholds, design, coefficients, link)
    assert actual == pytest.approx(expected, abs=1e-6)


def test_gradient_is_accurate_far_in_a_tail():
    assert likelihood.gradient([0, 2], [900.0]) == pytest.approx([-2])


@given(SEEDS, LINKS)
def test_cell_probabilities_sum_to_one(seed, link):
    _, thresholds, design, coefficients = draw_arguments(seed)
    probabilities = likelihood.cell_probabilities(thresholds, design @ coefficients, link)
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-14)


def test_log_cell_probabilities_broadcast_over_draws_and_patterns():
    actual = likelihood.log_cell_probabilities([[[-1, 1]], [[0, 2]]], eta=[0, 1, 2])
    assert actual.shape == (2, 3, 3)
    assert np.exp(actual[1, 2]) == pytest.approx(np.diff([0, stats.logistic.cdf(-2), 0.5, 1]))


def test_group_constants_sum_over_patterns():
    counts = CellCounts(
        scale=ScoreScale(1, 1, 2),
        groups=("a", "b"),
        cell_pattern=np.array([0, 0, 1, 1, 2, 2]),
        cell_score=np.array([0, 1, 0, 1, 0, 1]),
        count=np.array([2, 2, 1, 4, 3, 2]),
        pattern_group=np.array([0, 0, 1]),
        regressors=np.array([[0.0], [1], [0]]),
        terms=("x",),
    )
    assert np.exp(likelihood.group_constants(counts)) == pytest.approx([6 * 5, 10])
