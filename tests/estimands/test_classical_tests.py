import numpy as np
import pytest
from scipy import stats

from beyondmeans.counts import CellCounts, ScoreScale
from beyondmeans.estimands.classical_tests import StudentizedRange, fit_linear_model
from dirichlet import make_config, simulate_counts

COUNTS = simulate_counts("abc", ScoreScale(2, 1, 4), size=20)
SAMPLES = [np.repeat(COUNTS.scale.scores, frequencies) for frequencies in COUNTS.table]


def test_fit_linear_model_matches_scipy_tukey_hsd():
    tukey = fit_linear_model(COUNTS, make_config())["tukey"]
    expected = stats.tukey_hsd(*SAMPLES)
    pairs = np.triu_indices(3, 1)
    expected_lower = expected.confidence_interval().low[pairs]
    assert tukey["lower"].to_list() == pytest.approx(expected_lower, abs=1e-7)
    assert tukey["p_value"].to_list() == pytest.approx(expected.pvalue[pairs], abs=1e-7)


def test_fit_linear_model_gives_means_pooled_variance_t_intervals():
    row = fit_linear_model(COUNTS, make_config())["linear_means"].row(0, named=True)
    df = COUNTS.group_sizes.sum() - 3
    pooled_variance = sum(((scores - scores.mean()) ** 2).sum() for scores in SAMPLES) / df
    standard_error = np.sqrt(pooled_variance / len(SAMPLES[0]))
    expected = stats.t.interval(0.95, df, SAMPLES[0].mean(), standard_error)
    assert (row["lower"], row["upper"]) == pytest.approx(expected)
    assert row["sample_sd"] == pytest.approx(SAMPLES[0].std(ddof=1))


def test_fit_linear_model_gives_no_interval_without_residual_variance():
    tukey = fit_linear_model(CellCounts.from_table([[5, 0], [0, 5]]), make_config())["tukey"]
    assert tukey.select("estimate", "lower", "p_value").row(0) == (-1, None, None)


@pytest.mark.parametrize(("mean_count", "df"), [(2, 1), (6, 21), (500, 3), (36, 10_000)])
def test_compute_quantile_matches_scipy_studentized_range(mean_count, df):
    quantile = StudentizedRange(mean_count, df).compute_quantile(0.95)
    assert stats.studentized_range.cdf(quantile, mean_count, df) == pytest.approx(0.95, abs=1e-8)
