"""Tests of prior sensitivity on a beta-binomial model, whose power-scaled posterior is known."""

import numpy as np
import pytest
from arviz_base import from_dict, rc_context
from arviz_stats import psense
from scipy import stats

from beyondmeans.counts import CellCounts
from beyondmeans.diagnostics.sensitivity import compute_prior_sensitivity
from dirichlet import make_config, make_draw_sources

# The beta prior on the first group's probability of the higher of two scores.
PRIOR_ALPHA = 20
PRIOR_BETA = 5


def sample_posterior(failures, successes):
    rng = np.random.default_rng(0)
    return rng.beta(PRIOR_ALPHA + successes, PRIOR_BETA + failures, (4, 2000))


def compute_sensitivity_table(failures, successes):
    """Compare the first group with a group whose probability is known to be 0.5."""
    draws = sample_posterior(failures, successes)
    first_group = np.stack([1 - draws, draws], axis=-1)
    probabilities = np.stack([first_group, np.full_like(first_group, 0.5)])
    counts = CellCounts.from_table([[failures, successes], [9, 9]])
    log_prior = stats.beta.logpdf(draws, PRIOR_ALPHA, PRIOR_BETA)
    sources = make_draw_sources(probabilities, counts, make_config(), log_prior)
    return compute_prior_sensitivity(sources)


def test_compute_prior_sensitivity_matches_conjugate_posterior_medians():
    row = compute_sensitivity_table(15, 5).row(0, named=True)
    powers = np.array([1, 0.8, 1.25])
    medians = stats.beta.median(powers * (PRIOR_ALPHA - 1) + 6, powers * (PRIOR_BETA - 1) + 16)
    estimates = [row["estimate"], row["weaker"], row["stronger"]]
    assert estimates == pytest.approx(medians - 0.5, abs=0.004)
    expected_change = (medians[2] - medians[0]) / sample_posterior(15, 5).std()
    assert row["moved"] == pytest.approx(expected_change, abs=0.05)


def test_compute_prior_sensitivity_matches_arviz():
    row = compute_sensitivity_table(15, 5).row(0, named=True)
    draws = sample_posterior(15, 5)
    log_prior = stats.beta.logpdf(draws, PRIOR_ALPHA, PRIOR_BETA)
    fit = from_dict({"posterior": {"p": draws}, "log_prior": {"p": log_prior}})
    with rc_context({"stats.ci_prob": 0.9}):  # sets the quantiles of ArviZ's tail ESS
        expected = float(psense(fit, group="prior")["p"])
    assert row["sensitivity"] == pytest.approx(expected)
    assert row["sensitive"]


def test_compute_prior_sensitivity_skips_a_quantile_that_is_mostly_at_the_floor():
    assert 0 < np.mean(sample_posterior(270, 30) > 0.2) < 0.05
    table = compute_sensitivity_table(270, 30)
    assert table.filter(at=0.8).select("sensitivity", "sensitive").row(0) == (None, False)


def test_compute_prior_sensitivity_flags_nothing_in_a_large_sample():
    assert not compute_sensitivity_table(1500, 8500)["sensitive"].any()


def test_compute_prior_sensitivity_is_null_for_a_constant_measure():
    table = compute_sensitivity_table(1500, 8500)
    assert table.filter(at=0.2)["sensitivity"].to_list() == [None]
