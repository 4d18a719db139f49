import numpy as np
import pytest
from scipy import stats

from beyondmeans.backends.retries import fit_model
from beyondmeans.counts import CellCounts, ScoreScale
from beyondmeans.diagnostics.convergence import check_convergence
from fits import fit_counts, make_counts_with_covariate, make_model
from item_response import Questionnaire

pytestmark = pytest.mark.stan


def simulate_table(item_count, max_answer, *groups):
    """Simulate counts for groups given as (size, trait mean) or (size, trait mean, trait SD)."""
    rng = np.random.default_rng(5)
    questionnaire = Questionnaire(ScoreScale(item_count, 1, max_answer))
    return np.array([questionnaire.simulate_counts(rng, *group) for group in groups])


EDGE_CASE_TABLES = {
    "unused middle and end scores": [[10, 20, 0, 15, 0, 0], [5, 12, 0, 30, 4, 0]],
    "two scores": [[10, 20], [25, 12]],
    "three scores": [[10, 20, 4], [25, 12, 9]],
    "three scores, the middle unused": [[10, 0, 14], [25, 0, 9]],
    "five scores": simulate_table(1, 5, (40, 0), (40, 0.5), (40, 1)),
    "175 scores": simulate_table(29, 7, (100, 0), (120, 0.4)),
    "a group of size 1": simulate_table(5, 5, (1, 0), (40, 0), (50, 0.4)),
    "no overlap": [[20, 15, 5, 0, 0, 0, 0], [0, 0, 0, 0, 6, 14, 22]],
    "sizes 5 and 50,000": simulate_table(5, 5, (5, 0.5), (50_000, 0)),
    "two thirds at the floor": simulate_table(12, 5, (200, -3.9, 1.3), (300, -3.7, 1.3)),
    "21 of 101 scores": np.pad(simulate_table(5, 5, (80, 0), (90, 0.4)), [(0, 0), (0, 80)]),
    "a constant inner score": [30 * np.eye(25)[9], *simulate_table(6, 5, (40, 0))],
    "a group at the floor": [30 * np.eye(13)[0], *simulate_table(3, 5, (40, 0))],
}


@pytest.mark.parametrize("name", EDGE_CASE_TABLES)
def test_fit_model_converges_to_the_sample_means_in_edge_cases(name):
    fit = fit_counts(EDGE_CASE_TABLES[name])
    assert check_convergence(fit).reason is None
    counts = fit.posterior.counts
    for group in np.flatnonzero(counts.group_sizes >= 20):
        scores = np.repeat(counts.scale.scores, counts.table[group])
        estimate = np.median(fit.posterior.variables["group_mean"][..., group])
        tolerance = stats.sem(scores) if np.ptp(scores) else 0.3
        assert abs(estimate - scores.mean()) < tolerance


def test_fit_model_converges_in_one_attempt_for_80_million_respondents():
    table = np.array([[10, 20, 4], [25, 12, 9]]) * 10**6
    diagnostics = check_convergence(fit_counts(table, "shift"))
    assert diagnostics.passed
    assert diagnostics.attempts == 1
    assert 0.7 < diagnostics.ebfmi < 1.4


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("narrow_row", [[0, 0, 1, 0, 0], [0, 0, 5, 0, 0], [0, 0, 3, 3, 0]])
def test_fit_model_converges_with_a_small_narrow_group(narrow_row, seed):
    table = [[18, 18, 9, 9, 9], [5, 5, 10, 5, 5], narrow_row]
    assert check_convergence(fit_counts(table, sampler={"seed": seed})).passed


def sample_increments(seed, threads):
    counts = CellCounts.from_table([[10, 20, 4, 7], [25, 12, 9, 3]])
    fit = fit_model(counts, make_model(counts, sampler={"seed": seed}), threads)
    return fit.posterior.variables["gap_weight"]


def test_fit_model_gives_the_same_draws_for_any_number_of_threads():
    np.testing.assert_array_equal(sample_increments(1, threads=1), sample_increments(1, threads=3))


def test_fit_model_gives_different_draws_for_a_different_seed():
    assert not np.array_equal(sample_increments(1, threads=1), sample_increments(2, threads=1))


def test_fit_model_returns_the_third_attempt_if_none_converges():
    diagnostics = check_convergence(fit_counts([[10, 20, 4], [25, 12, 9]], sampler={"draws": 10}))
    assert not diagnostics.passed
    assert diagnostics.attempts == 3
    assert diagnostics.adapt_delta == 0.99
    assert "ESS" in diagnostics.reason
    assert "sampler." in diagnostics.reason


def test_fit_model_does_not_shrink_the_main_effect_of_a_crossed_column():
    table = np.repeat([[5, 4, 5, 3, 3], [3, 3, 5, 5, 4]], 8, axis=0)
    factors = {"arm": tuple("aaaaaaaabbbbbbbb"), "site": tuple("1234567812345678")}
    fit = fit_counts(CellCounts.from_table(table, factors=factors))
    arm_contrast = np.repeat([-1 / 8, 1 / 8], 8)
    sample_difference = arm_contrast @ table @ np.arange(5) / 20
    estimate = np.median(fit.posterior.variables["group_mean"] @ arm_contrast)
    assert estimate == pytest.approx(sample_difference, rel=0.1)


def test_fit_model_estimates_coefficients_within_groups():
    # Groups of mostly old people score higher, but age has no effect within any group.
    low = np.array([3, 2, 1])
    high = np.array([1, 2, 3])
    tables = np.repeat([[4 * low, low], [high, 4 * high]], 10, axis=0)
    fit = fit_counts(make_counts_with_covariate(tables, [20, 50]))
    coefficient = fit.posterior.variables["coefficient"]
    assert abs(coefficient.mean()) < 0.2 * coefficient.std()
