from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

from beyondmeans.backends.retries import create_backend, iter_attempts
from beyondmeans.backends.stan_data import build_stan_data
from beyondmeans.counts import CellCounts
from beyondmeans.model_comparison.refits import Refitter
from fits import compare_posteriors, fit_counts, make_counts_with_covariate, select_group_counts

pytestmark = pytest.mark.stan

BINARY_TABLE = np.array([[170, 30], [20, 180], [90, 110]])
INTERCEPT_GRID = np.linspace(-30, 30, 30_001)


def integrate_log_density(kept_counts, removed_counts):
    """Return the null model's log predictive density of binary counts, by quadrature."""
    log_probabilities = np.log(expit([-INTERCEPT_GRID, INTERCEPT_GRID]))
    log_posterior = stats.norm.logpdf(INTERCEPT_GRID, 0, 5) + kept_counts @ log_probabilities
    return logsumexp(log_posterior + removed_counts @ log_probabilities) - logsumexp(log_posterior)


def integrate_group_elpd():
    totals = BINARY_TABLE.sum(axis=0)
    return sum(integrate_log_density(totals - row, row) for row in BINARY_TABLE)


def compute_group_loo_row(posterior, max_refits):
    table = compare_posteriors(posterior, max_refits=max_refits)["comparison"]
    return table.filter(left_out="group", criterion="loo").row(0, named=True)


@pytest.fixture(scope="module")
def null_posterior():
    return fit_counts(BINARY_TABLE, "null").posterior


@pytest.fixture(scope="module")
def binary_comparison(null_posterior):
    return compare_posteriors(fit_counts(BINARY_TABLE).posterior, null_posterior)


def test_compare_models_matches_quadrature_after_refitting_groups(null_posterior):
    row = compute_group_loo_row(null_posterior, max_refits=100)
    assert row["reliable"]
    assert row["refits"] >= 2
    assert row["mcse"] < 0.1
    assert abs(row["elpd"] - row["constant"] - integrate_group_elpd()) < 3 * row["mcse"]


def test_compare_models_marks_a_row_unreliable_if_it_needs_more_than_max_refits(null_posterior):
    row = compute_group_loo_row(null_posterior, max_refits=1)
    assert row["elpd"] - row["constant"] - integrate_group_elpd() > 10  # the error of PSIS
    assert not row["reliable"]
    assert not row["ranked"]
    assert row["refits"] == 0
    assert "max_refits" in row["note"]


def test_compare_models_ranks_only_by_respondents_with_few_groups(binary_comparison):
    loo = binary_comparison["comparison"].filter(criterion="loo")
    assert loo["reliable"].all()
    assert (loo["ranked"] == (loo["left_out"] == "respondent")).all()


def test_compare_models_finds_clear_evidence_for_very_different_groups(binary_comparison):
    verdict = binary_comparison["verdict"].select("evidence", "best", "simplest")
    assert verdict.rows() == [("clear", "full", "full")]


def test_estimate_joint_log_density_matches_quadrature_for_one_outlying_respondent():
    refitter = Refitter(fit_counts([[60, 1], [80, 0]], "null").posterior, 5)
    estimate, variance = refitter.estimate_joint_log_density(np.array([0, 1, 0.0]))
    expected = integrate_log_density(np.array([140, 0]), np.array([0, 1]))
    assert abs(estimate - expected) < 3 * np.sqrt(variance) < 0.5


@pytest.mark.parametrize("mismatch", ["preconditioner", "names", "parameter count", "missing"])
def test_estimate_joint_log_density_resamples_if_the_stored_draws_do_not_apply(
    null_posterior, mismatch
):
    draws = null_posterior.unconstrained_draws
    # Only the first draws are verified by their log density, so just the names reveal these.
    late_draws_shifted = draws.values + 3 * (np.arange(draws.values.shape[1]) >= 5)[:, None]
    stored_draws = {
        "preconditioner": replace(draws, values=3 - draws.values),
        "names": replace(draws, names=("level_raw",), values=late_draws_shifted),
        "parameter count": replace(draws, names=("a", "b"), values=draws.values.repeat(2, axis=2)),
        "missing": None,
    }[mismatch]
    refitter = Refitter(replace(null_posterior, unconstrained_draws=stored_draws), 5)
    removed_counts = select_group_counts(null_posterior.counts, 0)
    estimate, variance = refitter.estimate_joint_log_density(removed_counts)
    expected = integrate_log_density(BINARY_TABLE[1:].sum(axis=0), BINARY_TABLE[0])
    assert abs(estimate - expected) < 3 * np.sqrt(variance) < 0.1


def simulate_sparse_table(*shape):
    second_score = np.eye(1, shape[-1], 1, dtype=int)[0]
    return np.random.default_rng(sum(shape)).poisson(0.7, shape) + second_score


CROSSED_FACTORS = {"arm": tuple("aaabbb"), "site": tuple("xyzxyz")}
SPLINE_TABLE = simulate_sparse_table(3, 22) // [[1], [1], [3]] + np.eye(3, 22, 5, dtype=int)
STUDIES = {
    "two groups": (CellCounts.from_table(simulate_sparse_table(2, 5) + np.array([[3], [0]])), {}),
    "crossed": (CellCounts.from_table(simulate_sparse_table(6, 5), factors=CROSSED_FACTORS), {}),
    "many groups": (CellCounts.from_table(simulate_sparse_table(22, 4)), {"link": "probit"}),
    "splines": (CellCounts.from_table(SPLINE_TABLE), {}),
    "published": (CellCounts.from_table(simulate_sparse_table(3, 6)), {"variant": "published"}),
    "covariate": (make_counts_with_covariate(simulate_sparse_table(3, 2, 3), [0, 1]), {}),
}


def estimate_by_long_refit(counts, model, removed_counts):
    """Average the likelihood over a fit without the data, which needs no map and no Jacobian."""
    data = build_stan_data(counts, model, counts.weight - removed_counts)
    config = model.sampler.model_copy(update={"draws": 2000})
    posterior = next(iter_attempts(create_backend(), data, config)).posterior
    chunks = posterior.iter_cell_log_probabilities()
    log_likelihood = sum(removed_counts[cells] @ chunk for cells, chunk in chunks)
    relative_likelihood = np.exp(log_likelihood - log_likelihood.max())
    mean = relative_likelihood.mean()
    effective_size = len(log_likelihood) / 2
    variance = relative_likelihood.var() / mean**2 / effective_size
    return np.log(mean) + log_likelihood.max(), variance


@pytest.mark.parametrize("name", STUDIES)
def test_estimate_joint_log_density_matches_a_long_refit_without_the_group(name):
    counts, config = STUDIES[name]
    posterior = fit_counts(counts, **config).posterior
    for group in {0, counts.group_sizes.argmin()}:
        removed_counts = select_group_counts(counts, group)
        expected, refit_variance = estimate_by_long_refit(counts, posterior.model, removed_counts)
        estimate, variance = Refitter(posterior, 5).estimate_joint_log_density(removed_counts)
        assert abs(estimate - expected) < 3 * np.sqrt(variance + refit_variance) < 0.6


def test_estimate_joint_log_density_needs_one_refit_with_a_hundred_coefficients():
    rng = np.random.default_rng(1)
    scores = rng.binomial(20, rng.beta(4, 4, 404))
    by_respondent = CellCounts.from_table(np.eye(21, dtype=int)[scores])
    counts = replace(
        by_respondent,
        groups=by_respondent.groups[:4],
        pattern_group=np.arange(4).repeat(101),
        regressors=np.tile(np.eye(101)[:, 1:], (4, 1)),
        terms=tuple(f"x{index}" for index in range(100)),
    )
    refitter = Refitter(fit_counts(counts, "null").posterior, max_refits=3)
    for group in range(3):
        _, variance = refitter.estimate_joint_log_density(select_group_counts(counts, group))
        assert variance < 0.05
