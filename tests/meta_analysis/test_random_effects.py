"""Compares the random-effects models with closed forms, dense linear algebra and simulation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from beyondmeans.meta_analysis.least_squares import (
    ASSUMED_WITHIN_SAMPLE_CORRELATION,
    EffectEstimates,
)
from beyondmeans.meta_analysis.leave_one_out import refit_without_each_study
from beyondmeans.meta_analysis.pooling import EffectPool
from beyondmeans.meta_analysis.random_effects import fit_random_effects
from meta_coverage import simulate_pool_rates

SEEDS = st.integers(0, 10**6)
STUDY_VARIANCE = 0.3
SAMPLE_VARIANCE = 0.2
# Ten estimates that are about three of their standard errors, as under publication bias.
BIASED_VI = np.geomspace(0.004, 0.2, 10)
BIASED_YI = np.sqrt(BIASED_VI) * (3 + np.resize([0.5, -0.5], 10))


def summarize_pool(yi, vi, interval=0.95):
    effects = [
        {
            "measure": "SMD",
            "yi": estimate,
            "vi": variance,
            "se_null": variance**0.5,
            "sample": index,
            "n1i": 1,
            "n2i": 1,
        }
        for index, (estimate, variance) in enumerate(zip(yi, vi, strict=True))
    ]
    return EffectPool(effects, interval).summarize()


def draw_heavy_tailed_estimates(seed, study_count):
    rng = np.random.default_rng(seed)
    vi = rng.lognormal(0, 3, study_count)
    return EffectEstimates.from_arrays(np.sqrt(vi) * rng.standard_t(2, study_count), vi)


def draw_shared_sample_estimates(seed):
    rng = np.random.default_rng(seed)
    return EffectEstimates.from_arrays(
        rng.normal(size=7), rng.lognormal(size=7), rng.integers(4, size=7)
    )


def compute_dense_precision(estimates, study_variance, sample_variance):
    identity = np.eye(len(estimates.yi))
    is_same_sample = estimates.sample_index[:, None] == estimates.sample_index
    correlation = np.where(identity, 1, ASSUMED_WITHIN_SAMPLE_CORRELATION * is_same_sample)
    error_covariance = np.sqrt(np.outer(estimates.vi, estimates.vi)) * correlation
    effect_covariance = study_variance * identity + sample_variance * is_same_sample
    return np.linalg.inv(error_covariance + effect_covariance)


@given(SEEDS, st.integers(2, 6))
def test_fit_random_effects_finds_the_global_reml_maximum(seed, study_count):
    estimates = draw_heavy_tailed_estimates(seed, study_count)
    fitted_tau2 = fit_random_effects(estimates, estimates.intercept).tau2
    tau2 = np.append(fitted_tau2, np.geomspace(1e-6, 1e6, 400))
    # The restricted likelihood is that of the differences between successive estimates.
    contrasts = np.diff(np.eye(study_count), axis=0)
    covariances = contrasts * (estimates.vi + tau2[:, None, None]) @ contrasts.T
    differences = np.diff(estimates.yi)
    quadratic_forms = np.linalg.inv(covariances) @ differences @ differences
    deviances = np.linalg.slogdet(covariances)[1] + quadratic_forms
    assert deviances[0] <= deviances.min() + 1e-6


@given(SEEDS, st.integers(3, 8))
def test_refit_without_each_study_matches_separate_fits(seed, study_count):
    estimates = draw_heavy_tailed_estimates(seed, study_count)
    refits = refit_without_each_study(estimates, 0.95)
    for index in range(study_count):
        remaining = estimates.select_studies(np.arange(study_count) != index)
        fit = fit_random_effects(remaining, remaining.intercept)
        actual = [refits[column][index] for column in ("estimate", "se", "tau2")]
        expected = [fit.coefficients[0], fit.covariance[0, 0] ** 0.5, fit.tau2]
        assert actual == pytest.approx(expected, rel=1e-5, abs=1e-9)


@given(SEEDS)
def test_solve_least_squares_matches_the_dense_solution(seed):
    estimates = draw_shared_sample_estimates(seed)
    precision = compute_dense_precision(estimates, STUDY_VARIANCE, SAMPLE_VARIANCE)
    design = np.column_stack([np.ones(7), np.arange(7)])
    expected = np.linalg.solve(design.T @ precision @ design, design.T @ precision @ estimates.yi)
    solution = estimates.solve_least_squares(design, STUDY_VARIANCE, SAMPLE_VARIANCE)
    assert solution.coefficients == pytest.approx(expected)


@given(SEEDS)
def test_compute_weights_matches_the_row_sums_of_the_dense_precision(seed):
    estimates = draw_shared_sample_estimates(seed)
    expected = compute_dense_precision(estimates, STUDY_VARIANCE, SAMPLE_VARIANCE).sum(axis=1)
    assert estimates.compute_weights(STUDY_VARIANCE, SAMPLE_VARIANCE) == pytest.approx(expected)


@given(SEEDS)
def test_typical_variance_matches_the_dense_formula(seed):
    estimates = draw_shared_sample_estimates(seed)
    precision = compute_dense_precision(estimates, 0, 0)
    trace = np.trace(precision) - (precision.sum(axis=1) ** 2).sum() / precision.sum()
    assert estimates.typical_variance == pytest.approx(6 / trace)


def test_pool_gives_the_one_sample_t_interval_for_equal_variances():
    yi = np.array([0.1, 0.9, 0.4, -0.3, 1.2])
    row = summarize_pool(yi, np.full(5, 0.05), interval=0.9)
    expected = stats.ttest_1samp(yi, 0).confidence_interval(0.9)
    assert row["tau2"] == pytest.approx(yi.var(ddof=1) - 0.05)
    assert (row["lower"], row["upper"]) == pytest.approx(expected)


def test_pool_gives_no_zero_width_interval_for_equal_estimates():
    row = summarize_pool([0.3, 0.3], [0.1, 0.2])
    assert row["estimate"] == pytest.approx(0.3)
    assert np.isnan([row["se"], row["lower"]]).all()
    assert row["pi_lower"] < -0.3


def test_compute_prediction_interval_stays_wide_when_studies_agree_by_chance():
    row = summarize_pool([0.29, 0.3, 0.31, 0.3, 0.3], np.full(5, 0.004))
    assert row["pi_lower"] < row["z_lower"] < row["lower"]
    assert row["pi_upper"] > row["z_upper"] > row["upper"]


def test_compute_egger_test_detects_small_study_bias():
    assert summarize_pool(BIASED_YI, BIASED_VI)["egger_p"] < 0.001


def test_compute_egger_test_needs_ten_studies():
    assert "egger_p" not in summarize_pool(BIASED_YI[:9], BIASED_VI[:9])


def test_compute_egger_test_needs_unequal_standard_errors():
    assert "egger_p" not in summarize_pool(BIASED_YI, np.full(10, 0.1))


@pytest.fixture(scope="module")
def simulated_rates():
    """Coverage and rejection rates by study count and statistic, averaged over the measures."""
    rates = {}
    for (study_count, statistic, _), rate in simulate_pool_rates(0.3, 150, (3, 10)).items():
        rates.setdefault((study_count, statistic), []).append(rate)
    return {key: np.mean(measure_rates) for key, measure_rates in rates.items()}


@pytest.mark.parametrize("study_count", [3, 10])
def test_compute_prediction_interval_covers_a_new_study(simulated_rates, study_count):
    assert simulated_rates[study_count, "prediction interval"] >= 0.92


def test_fit_random_effects_covers_the_true_mean(simulated_rates):
    assert 0.92 <= simulated_rates[10, "mean"] <= 0.98


@pytest.mark.parametrize("statistic", ["Egger", "moderator: number"])
def test_pool_keeps_the_type_i_error_rate_of_its_regressions(simulated_rates, statistic):
    assert simulated_rates[10, statistic] <= 0.075
