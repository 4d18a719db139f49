"""Tests of the variance adjustment on Dirichlet posteriors, against closed-form variances."""

import numpy as np
import pytest
from scipy import stats

from beyondmeans.survey import variance_adjustment
from beyondmeans.survey.observations import Observations, build_survey_design
from beyondmeans.survey.variance_adjustment import (
    FINITE_DIFFERENCE_STEP,
    REAL_LINE,
    UNIT_INTERVAL,
    DesignVarianceAdjustment,
    Support,
)

SCORE_COUNT = 5
SCORES = np.arange(SCORE_COUNT)
DRAW_SHAPE = (4, 5000)


def simulate_scores(size, probability=0.5):
    """Return scores among which each possible score occurs."""
    scores = np.random.default_rng(0).binomial(SCORE_COUNT - 1, probability, size)
    scores[:SCORE_COUNT] = SCORES
    return scores


def fit_dirichlet(scores, *, group=None, unit=None, weight=None):
    """Return the adjustment, and probabilities of shape (group, chain, draw, score).

    The posterior treats the observations as independent, with weights that average 1.
    """
    group = np.zeros_like(scores) if group is None else group
    weight = np.ones(len(scores)) if weight is None else weight
    cell_group = np.arange(group.max() + 1).repeat(SCORE_COUNT)
    observations = Observations(group * SCORE_COUNT + scores, weight, unit)
    design = build_survey_design(observations, cell_group)
    effective_counts = design.weight / weight.mean()
    rng = np.random.default_rng(1)
    probabilities = np.array(
        [rng.dirichlet(row, DRAW_SHAPE) for row in effective_counts.reshape(-1, SCORE_COUNT)]
    )
    log_probabilities = np.log(np.moveaxis(probabilities, -1, 1)).reshape(len(cell_group), -1)

    def iter_cell_log_probabilities():
        for cells in np.array_split(np.arange(len(cell_group)), 2):
            yield cells, log_probabilities[cells]

    adjustment = DesignVarianceAdjustment(
        design, cell_group, effective_counts, np.prod(DRAW_SHAPE), iter_cell_log_probabilities
    )
    return adjustment, probabilities


def adjust_quantity(adjustment, draws, support=REAL_LINE, perturbed_values=None):
    return adjustment.adjust_draws(draws[None], [support], perturbed_values)[0]


def fit_duplicated_scores(scores, copy_count):
    """Fit clusters that each hold `copy_count` copies of one score."""
    unit = np.arange(len(scores)).repeat(copy_count)
    return fit_dirichlet(scores[unit], unit=unit)


@pytest.mark.parametrize("copy_count", [1, 4, 9])
def test_adjust_draws_scales_the_sd_by_the_root_of_the_design_effect(copy_count):
    adjustment, probabilities = fit_duplicated_scores(simulate_scores(500), copy_count)
    means = probabilities[0] @ SCORES
    sd_ratio = adjust_quantity(adjustment, means).std() / means.std()
    assert sd_ratio == pytest.approx(np.sqrt(copy_count), rel=0.01)


def test_adjust_draws_keeps_the_sd_of_independent_respondents():
    adjustment, probabilities = fit_dirichlet(simulate_scores(500))
    means = probabilities[0] @ SCORES
    assert adjust_quantity(adjustment, means).std() == pytest.approx(means.std(), rel=0.01)


def test_adjust_draws_matches_the_standard_error_of_a_weighted_mean():
    scores = simulate_scores(1000)
    weight = np.random.default_rng(2).lognormal(0, 0.7, len(scores))
    adjustment, probabilities = fit_dirichlet(scores, weight=weight)
    residuals = scores - np.average(scores, weights=weight)
    expected = np.linalg.norm(weight * residuals) / weight.sum()
    adjusted = adjust_quantity(adjustment, probabilities[0] @ SCORES)
    assert adjusted.std() == pytest.approx(expected, rel=0.03)


def test_adjust_draws_matches_the_standard_error_of_a_paired_difference():
    before = simulate_scores(400)
    after = np.clip(before + np.random.default_rng(2).choice([-1, 0, 0, 1], 400), 0, 4)
    adjustment, probabilities = fit_dirichlet(
        np.r_[before, after], group=np.repeat([0, 1], 400), unit=np.tile(np.arange(400), 2)
    )
    adjusted = adjust_quantity(adjustment, (probabilities[1] - probabilities[0]) @ SCORES)
    assert adjusted.std() == pytest.approx(stats.sem(after - before), rel=0.03)


def test_adjust_draws_gives_the_t_interval_of_a_few_clusters():
    cluster_scores = simulate_scores(6)
    adjustment, probabilities = fit_duplicated_scores(cluster_scores, 200)
    adjusted = adjust_quantity(adjustment, probabilities[0] @ SCORES)
    t_statistics = (adjusted - cluster_scores.mean()) / stats.sem(cluster_scores)
    levels = [0.025, 0.25, 0.75, 0.975]
    assert np.quantile(t_statistics, levels) == pytest.approx(stats.t.ppf(levels, 5), rel=0.05)


def test_adjust_draws_adds_the_variance_of_estimated_group_sizes():
    scores = np.r_[simulate_scores(500, 0.15), simulate_scores(500, 0.85)]
    adjustment, probabilities = fit_dirichlet(scores, group=np.repeat([0, 1], 500))
    group_means = scores.reshape(2, -1).mean(axis=1)
    changes = FINITE_DIFFERENCE_STEP * (group_means - scores.mean())
    perturbed_values = scores.mean() + np.r_[0, changes][None]
    overall_means = probabilities.mean(axis=0) @ SCORES
    adjusted = adjust_quantity(adjustment, overall_means, REAL_LINE, perturbed_values)
    assert adjusted.std() == pytest.approx(stats.sem(scores), rel=0.03)
    assert adjusted.std() > 2 * overall_means.std()


@pytest.mark.parametrize(
    "support", [UNIT_INTERVAL, Support("log", 0, 1), Support("identity", 0, 1)], ids=str
)
def test_adjust_draws_keeps_the_bounds_and_the_median(support):
    adjustment, probabilities = fit_duplicated_scores(simulate_scores(6), 200)
    floor_probabilities = probabilities[0, ..., 0]
    unbounded = adjust_quantity(adjustment, floor_probabilities)
    assert unbounded.min() < 0 < 1 < unbounded.max()
    adjusted = adjust_quantity(adjustment, floor_probabilities, support)
    assert 0 <= adjusted.min() < adjusted.max() <= 1
    assert np.median(adjusted) == pytest.approx(np.median(floor_probabilities), rel=1e-3)


def test_adjust_draws_returns_a_constant_unchanged():
    adjustment, _ = fit_duplicated_scores(simulate_scores(50), 4)
    constant = np.full(DRAW_SHAPE, 0.3)
    np.testing.assert_equal(adjust_quantity(adjustment, constant, UNIT_INTERVAL), constant)


def test_adjust_draws_gives_the_same_factor_with_thinned_draws(monkeypatch):
    monkeypatch.setattr(variance_adjustment, "MAX_STORED_LOG_PROBABILITIES", SCORE_COUNT * 700)
    adjustment, probabilities = fit_duplicated_scores(simulate_scores(500), 4)
    means = probabilities[0] @ SCORES
    assert adjust_quantity(adjustment, means).std() == pytest.approx(2 * means.std(), rel=0.01)


@pytest.mark.parametrize("transform", ["identity", "log", "logit"])
def test_constrain_inverts_unconstrain(transform):
    support = Support(transform, 1, 5)
    values = np.linspace(1, 5, 9)
    assert support.constrain(support.unconstrain(values)) == pytest.approx(values)
