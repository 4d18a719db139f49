import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from beyondmeans.estimands.evaluation import winsorize_heavy_tails
from beyondmeans.estimands.measures import (
    compute_exceedance,
    compute_mean,
    compute_quantiles,
    compute_sd,
    compute_superiority,
    standardize_difference,
)

SCORES = np.arange(3, 10) / 3
FREQUENCIES = st.lists(st.integers(0, 9), min_size=7, max_size=7).filter(sum).map(np.array)
LEVELS = st.integers(1, 19).map(lambda twentieths: twentieths / 20)


def normalize(frequencies):
    return frequencies / frequencies.sum()


@given(FREQUENCIES)
def test_compute_mean_matches_individual_scores(frequencies):
    expected = np.repeat(SCORES, frequencies).mean()
    assert compute_mean(normalize(frequencies), SCORES) == pytest.approx(expected)


@given(FREQUENCIES)
def test_compute_sd_matches_individual_scores(frequencies):
    expected = np.repeat(SCORES, frequencies).std()
    assert compute_sd(normalize(frequencies), SCORES) == pytest.approx(expected)


@given(FREQUENCIES, st.sampled_from(SCORES))
def test_compute_exceedance_matches_individual_scores(frequencies, cutoff):
    expected = np.mean(np.repeat(SCORES, frequencies) > cutoff)
    assert compute_exceedance(normalize(frequencies), SCORES, cutoff) == pytest.approx(expected)


@given(FREQUENCIES, FREQUENCIES)
def test_compute_superiority_matches_all_pairs_of_scores(first, second):
    differences = np.subtract.outer(np.repeat(SCORES, first), np.repeat(SCORES, second))
    expected = np.mean(differences > 0) + np.mean(differences == 0) / 2
    assert compute_superiority(normalize(first), normalize(second)) == pytest.approx(expected)


@given(FREQUENCIES, FREQUENCIES)
def test_standardize_difference_divides_by_the_residual_sd(first, second):
    samples = [np.repeat(SCORES, frequencies) for frequencies in (first, second)]
    assume(any(np.ptp(sample) for sample in samples))
    difference = samples[0].mean() - samples[1].mean()
    residual_sd = np.concatenate([sample - sample.mean() for sample in samples]).std()
    smd = standardize_difference(difference, tuple(map(np.std, samples)), tuple(map(len, samples)))
    assert smd == pytest.approx(difference / residual_sd)


@pytest.mark.parametrize("variant", ["extended", "published"])
@given(frequencies=FREQUENCIES, level=LEVELS)
def test_compute_quantiles_matches_uniformly_spread_scores(variant, frequencies, level):
    fractions = (np.arange(2000) + 0.5) / 2000
    if variant == "extended":
        is_inner_score = np.r_[0, np.ones(5), 0]
        spread_scores = SCORES[:, None] + is_inner_score[:, None] * (fractions - 0.5) / 3
    else:
        spread_scores = np.maximum(SCORES[:, None] - fractions / 3, SCORES[0])
    population = np.sort(np.repeat(spread_scores, frequencies, axis=0), axis=None)
    rank = round(level * population.size)
    quantile = compute_quantiles(normalize(frequencies), SCORES, level, variant)
    assert quantile == pytest.approx(population[rank - 1 : rank + 1].mean(), abs=1e-3)


@pytest.mark.parametrize(("variant", "expected"), [("extended", 3), ("published", 2.5)])
def test_compute_quantiles_returns_the_median_of_a_symmetric_item(variant, expected):
    probabilities = np.array([0.1, 0.2, 0.4, 0.2, 0.1])
    median = compute_quantiles(probabilities, np.arange(1.0, 6), 0.5, variant)
    assert median == pytest.approx(expected)


@given(FREQUENCIES, LEVELS)
def test_compute_quantiles_is_mirrored_by_reversing_the_scale(frequencies, level):
    probabilities = normalize(frequencies)
    expected = SCORES[0] + SCORES[-1] - compute_quantiles(probabilities, SCORES, level)
    assert compute_quantiles(probabilities[::-1], SCORES, 1 - level) == pytest.approx(expected)


@given(FREQUENCIES)
def test_compute_mean_is_mirrored_by_reversing_the_scale(frequencies):
    probabilities = normalize(frequencies)
    expected = SCORES[0] + SCORES[-1] - compute_mean(probabilities, SCORES)
    assert compute_mean(probabilities[::-1], SCORES) == pytest.approx(expected)


@given(FREQUENCIES)
def test_compute_sd_is_invariant_to_reversing_the_scale(frequencies):
    probabilities = normalize(frequencies)
    expected = compute_sd(probabilities, SCORES)
    assert compute_sd(probabilities[::-1], SCORES) == pytest.approx(expected)


@given(FREQUENCIES.map(normalize), FREQUENCIES.map(normalize))
def test_compute_superiority_is_complemented_by_swapping_or_reversing(first, second):
    expected = pytest.approx(1 - compute_superiority(first, second))
    assert compute_superiority(second, first) == expected
    assert compute_superiority(first[::-1], second[::-1]) == expected


def test_winsorize_heavy_tails_clips_only_unbounded_measures_with_outliers():
    draws = np.tile(np.random.default_rng(1).lognormal(size=(4, 500)), (3, 1, 1))
    draws[1:, 0, :2] = [1e9, np.inf]
    winsorized, is_heavy_tailed = winsorize_heavy_tails(draws, ["sd_ratio", "sd_ratio", "mean"])
    assert is_heavy_tailed.tolist() == [False, True, False]
    assert winsorized[1].max() < 20
    np.testing.assert_equal(winsorized[[0, 2]], draws[[0, 2]])
