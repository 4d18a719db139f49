import numpy as np
import pytest
from scipy import stats
from scipy.special import gammaln

from beyondmeans.model_comparison.bridge_sampling import (
    estimate_by_bridge_sampling,
    estimate_by_importance_sampling,
    estimate_by_tempering,
)

LOG_RATIO = 7


def compute_log_beta(alpha):
    return gammaln(alpha).sum() - gammaln(alpha.sum())


def estimate_dirichlet_log_density(multiplier):
    """Return an estimate of a Dirichlet predictive density, its true value and the steps tried."""
    alpha = 1 + multiplier * np.array([6, 3, 1, 0])
    removed_counts = multiplier * np.array([1, 1, 3, 5])
    rng = np.random.default_rng(multiplier)
    steps = []

    def estimate_step(lower, upper):
        steps.append((lower, upper))
        lower_draws = rng.dirichlet(alpha + lower * removed_counts, (2, 500))
        upper_draws = rng.dirichlet(alpha + upper * removed_counts, (2, 500))
        exponents = (upper - lower) * removed_counts
        return estimate_by_bridge_sampling(
            np.log(lower_draws) @ exponents, np.log(upper_draws) @ exponents
        )

    estimate = estimate_by_tempering(estimate_step, removed_counts.sum())
    return estimate, compute_log_beta(alpha + removed_counts) - compute_log_beta(alpha), steps


@pytest.mark.parametrize("multiplier", [1, 30, 1000])
def test_estimate_by_tempering_recovers_a_dirichlet_predictive_density(multiplier):
    estimate, expected, _ = estimate_dirichlet_log_density(multiplier)
    assert abs(estimate.value - expected) < 3 * np.sqrt(estimate.variance)
    assert estimate.variance < 1.5


@pytest.mark.parametrize(("multiplier", "is_bisected"), [(1, False), (30, True), (1000, True)])
def test_estimate_by_tempering_bisects_only_steps_with_little_overlap(multiplier, is_bisected):
    _, _, steps = estimate_dirichlet_log_density(multiplier)
    assert (len(steps) > 1) == is_bisected


def compute_normal_log_ratios(mean_difference):
    draws = np.random.default_rng(1).normal(size=(4, 125))
    return LOG_RATIO + stats.norm.logpdf(draws) - stats.norm.logpdf(draws, mean_difference)


def test_estimate_by_importance_sampling_recovers_the_ratio_of_similar_normals():
    estimate = estimate_by_importance_sampling(compute_normal_log_ratios(0.5))
    assert abs(estimate.value - LOG_RATIO) < 3 * np.sqrt(estimate.variance) < 0.1


def test_estimate_by_importance_sampling_returns_none_for_distant_normals():
    assert estimate_by_importance_sampling(compute_normal_log_ratios(2)) is None
