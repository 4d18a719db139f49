import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

from beyondmeans.counts import CellCounts, GroupMixture
from beyondmeans.estimands.derived_statistics import (
    compute_mixture_descriptives,
    find_significant_regions,
    find_unequal_slopes,
    interpolate_sample_size,
)


def make_curve(estimates, half_width):
    estimates = np.array(estimates, float)
    values = np.linspace(0, 10, len(estimates))
    return pl.DataFrame(
        {"value": values, "lower": estimates - half_width, "upper": estimates + half_width}
    )


@pytest.mark.parametrize(
    ("estimates", "half_width", "expected"),
    [
        ([-5, 5], 1, [(0, 4, False), (6, 10, True)]),
        ([5, -5], 1, [(0, 4, True), (6, 10, False)]),
        ([0, 5, 0], 2, [(2, 8, True)]),
        ([2, 3], 1, [(0, 10, True)]),
        ([-1, 1], 2, []),
    ],
)
def test_find_significant_regions_locates_zero_crossings(estimates, half_width, expected):
    regions = find_significant_regions(make_curve(estimates, half_width))
    np.testing.assert_allclose(np.array(regions, float), np.array(expected, float), atol=0.006)


def test_find_unequal_slopes_returns_rejected_terms_except_the_moderator():
    coefficients = pl.DataFrame(
        {"term": ["age", "income", "sex", "dose"], "p_same_slope": [0.01, 0.05, None, 0.001]}
    )
    assert find_unequal_slopes(coefficients, "dose") == [{"term": "age", "p_same_slope": 0.01}]


def test_find_unequal_slopes_accepts_an_empty_table():
    assert find_unequal_slopes(pl.DataFrame(), None) == []


def test_compute_mixture_descriptives_matches_pooled_scores():
    counts = CellCounts.from_table([[3, 1, 2], [9, 9, 9], [0, 4, 1]])
    scores = np.repeat([1, 2, 3], [3, 5, 3])
    descriptives = compute_mixture_descriptives(counts.build_mixture("pooled", [0, 2]), counts)
    assert descriptives == pytest.approx((11, scores.mean(), scores.std(ddof=1)))


def test_compute_mixture_descriptives_uses_mixture_weights():
    counts = CellCounts.from_table([[9, 0, 0], [0, 0, 1]])
    _, mean, _ = compute_mixture_descriptives(GroupMixture("equal", (0, 1), (0.5, 0.5)), counts)
    assert mean == pytest.approx(2)


def test_compute_mixture_descriptives_has_no_sd_for_one_observation():
    counts = CellCounts.from_table([[0, 1, 0], [2, 2, 2]])
    assert compute_mixture_descriptives(GroupMixture("1", (0,)), counts) == (1, 2, None)


def test_interpolate_sample_size_is_exact_for_a_z_test():
    sizes = [20, 50, 100, 200]
    powers = norm.cdf(0.3 * np.sqrt(sizes) - 1.96).tolist()
    expected = ((1.96 + norm.ppf(0.8)) / 0.3) ** 2
    assert interpolate_sample_size(sizes, powers, 0.8) == pytest.approx(expected)


def test_interpolate_sample_size_uses_the_last_crossing():
    assert 30 < interpolate_sample_size([10, 20, 30, 40], [0, 0.81, 0.79, 1], 0.8) < 40


@pytest.mark.parametrize("powers", [[0.9, 0.95], [0.9, 0.7]])
def test_interpolate_sample_size_rejects_powers_without_a_crossing(powers):
    with pytest.raises(ValueError, match="target_power"):
        interpolate_sample_size([10, 20], powers, 0.8)
