import numpy as np
import pytest
from scipy import stats

from beyondmeans.diagnostics.predictive import simulate_replicated_counts
from beyondmeans.io.storage.netcdf import parse_fit, serialize_fit
from fits import fit_counts, make_counts_with_covariate

pytestmark = pytest.mark.stan

TABLES = np.array([[[9, 5, 2], [3, 6, 4]], [[5, 5, 1], [1, 5, 12]]])  # (group, covariate, score)
COVARIATE_VALUES = np.array([20, 50])
COVARIATE_PROPORTIONS = TABLES.sum(axis=(0, 2)) / TABLES.sum()
DRAW = 7


@pytest.fixture(scope="module")
def covariate_fit():
    return fit_counts(make_counts_with_covariate(TABLES, COVARIATE_VALUES), link="probit")


@pytest.fixture(scope="module")
def spline_fit():
    return fit_counts(np.random.default_rng(1).poisson(3, (2, 25)))


def compute_probit_probabilities(posterior, group):
    """Return the probabilities of `DRAW`, shape (covariate value, score)."""
    centered_values = COVARIATE_VALUES - COVARIATE_PROPORTIONS @ COVARIATE_VALUES
    linear_predictor = posterior.variables["coefficient"][0, DRAW] * centered_values
    bounds = posterior.compute_thresholds(group)[DRAW] - linear_predictor[:, None]
    return np.diff(stats.norm.cdf(bounds), prepend=0, append=1)


@pytest.mark.parametrize("group", [0, 1])
def test_group_log_likelihood_has_a_multinomial_term_for_each_pattern(covariate_fit, group):
    posterior = covariate_fit.posterior
    probabilities = compute_probit_probabilities(posterior, group)
    table = TABLES[group]
    expected = stats.multinomial.logpmf(table, table.sum(axis=1), probabilities).sum()
    assert posterior.group_log_likelihood[group, DRAW] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("group", [0, 1])
def test_predict_standardizes_to_the_covariates_of_the_whole_sample(covariate_fit, group):
    posterior = covariate_fit.posterior
    expected = COVARIATE_PROPORTIONS @ compute_probit_probabilities(posterior, group)
    np.testing.assert_allclose(posterior.predict(group)[0, DRAW], expected, atol=1e-12)


def test_simulate_replicated_counts_keeps_the_covariates_of_each_group(covariate_fit):
    replicates = np.array(list(simulate_replicated_counts(covariate_fit.posterior)))
    assert (replicates.sum(axis=2) == TABLES.sum(axis=(1, 2))[:, None]).all()
    np.testing.assert_allclose(replicates.mean(axis=1), TABLES.sum(axis=1), atol=1.5)


@pytest.mark.parametrize("fixture_name", ["covariate_fit", "spline_fit"])
def test_parse_fit_restores_a_serialized_fit(request, fixture_name):
    fit = request.getfixturevalue(fixture_name)
    restored = parse_fit(serialize_fit(fit), fit.posterior.counts)
    assert restored.posterior.model == fit.posterior.model
    assert restored.sampler_run == fit.sampler_run
    np.testing.assert_equal(restored.posterior.variables, fit.posterior.variables)
    np.testing.assert_equal(restored.posterior.sample_stats, fit.posterior.sample_stats)
    np.testing.assert_equal(
        restored.posterior.compute_thresholds(1), fit.posterior.compute_thresholds(1)
    )
