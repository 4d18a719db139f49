"""The Stan program at single points, against SciPy and against finite differences."""

from dataclasses import replace

import cmdstanpy
import numpy as np
import pytest
from scipy import stats

from beyondmeans import likelihood
from beyondmeans.backends.preconditioner import initial_estimates
from beyondmeans.backends.protocol import SamplerOutput
from beyondmeans.backends.stan_data import build_stan_data
from beyondmeans.backends.stan_output import build_posterior
from beyondmeans.backends.stan_parameters import ParameterLayout
from beyondmeans.backends.toolchain import ensure_executable
from beyondmeans.counts import CellCounts
from fits import make_counts_with_covariate, make_model, make_stan_data

pytestmark = pytest.mark.stan

LINK_DISTRIBUTIONS = {
    "logit": stats.logistic,
    "probit": stats.norm,
    "cloglog": stats.gumbel_l,
    "loglog": stats.gumbel_r,
}


@pytest.fixture(scope="module")
def program():
    return cmdstanpy.CmdStanModel(exe_file=ensure_executable())


def simulate_counts(group_count, score_count, has_covariate=False):
    """Simulate Poisson counts, with a crossed column that alternates between groups."""
    rng = np.random.default_rng(group_count)
    lowest_score = np.eye(1, score_count, dtype=int)[0]
    if has_covariate:
        tables = rng.poisson(2, (group_count, 3, score_count)) + lowest_score
        counts = make_counts_with_covariate(tables, [3, 4, 9])
    else:
        counts = CellCounts.from_table(rng.poisson(2, (group_count, score_count)) + lowest_score)
    return replace(counts, factors={"arm": tuple("ab"[group % 2] for group in range(group_count))})


def evaluate_at_random_point(program, values):
    """Return every variable of the program at one point, in full precision."""
    run = program.sample(
        values,
        chains=1,
        fixed_param=True,
        iter_sampling=1,
        iter_warmup=0,
        adapt_engaged=False,
        inits=1.0,
        seed=1,
        sig_figs=18,
        show_progress=False,
    )
    return {name: draws[0] for name, draws in run.stan_variables().items()}


def compute_thresholds_without_splines(variables, data):
    steps = np.vstack([variables["first_threshold"], variables["saved_spline_coefficient"]])
    return np.cumsum(steps, axis=0).T[data.block_ranks]


@pytest.mark.parametrize("link", LINK_DISTRIBUTIONS)
def test_log_likelihood_matches_scipy_multinomial(program, link):
    counts = simulate_counts(3, 6, has_covariate=True)
    data = make_stan_data(counts, link=link)
    variables = evaluate_at_random_point(program, data.values)

    covariate = (counts.regressors - counts.covariate_means) / counts.covariate_sds
    thresholds = compute_thresholds_without_splines(variables, data)[counts.pattern_group]
    cumulative = LINK_DISTRIBUTIONS[link].cdf(thresholds - covariate * variables["coefficient"])
    probabilities = np.diff(cumulative, prepend=0, append=1)
    table = np.zeros(probabilities.shape)
    table[counts.cell_pattern, counts.cell_score] = counts.count
    expected = stats.multinomial.logpmf(table, table.sum(axis=1), probabilities).sum()

    actual = variables["log_likelihood"] + likelihood.group_constants(counts).sum()
    assert actual == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("variant", ["extended", "published"])
def test_build_posterior_reproduces_the_log_likelihood_of_the_program(program, variant):
    counts = simulate_counts(6, 30)
    data = make_stan_data(counts, variant=variant)
    variables = evaluate_at_random_point(program, data.values)
    output = SamplerOutput(
        variables={name: np.array([[value]]) for name, value in variables.items()},
        sample_stats={"lp": np.zeros((1, 1))},
        parameter_values=np.zeros((1, 1, len(data.parameters.names))),
        cpu_seconds=0,
    )
    expected = variables["log_likelihood"] + likelihood.group_constants(counts).sum()
    actual = build_posterior(data, output).group_log_likelihood.sum()
    assert actual == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(
    ("link", "shift"),
    [
        ("logit", 60),
        ("logit", -60),
        ("probit", 25),
        ("probit", -25),
        ("cloglog", 50),
        ("loglog", -50),
    ],
)
def test_log_likelihood_is_accurate_for_fractional_counts_far_in_the_tails(program, link, shift):
    counts = simulate_counts(2, 5)
    fitted_counts = counts.count * np.where(counts.cell_group == 1, 0.3, 1)
    data = build_stan_data(counts, make_model(counts, link=link), fitted_counts)
    shifted = {"block_empirical_threshold": data.values["block_empirical_threshold"] - shift}
    variables = evaluate_at_random_point(program, data.values | shifted)

    thresholds = compute_thresholds_without_splines(variables, data)
    log_probabilities = likelihood.log_cell_probabilities(thresholds, 0, link)
    assert log_probabilities.min() < -40
    expected = fitted_counts @ log_probabilities[counts.cell_group, counts.cell_score]
    assert variables["log_likelihood"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("dimensions", "config"),
    [
        ((2, 2), {}),
        ((2, 3), {}),
        ((2, 7), {"link": "probit"}),
        ((5, 25, True), {}),
        ((3, 6, True), {"link": "cloglog"}),
        ((22, 5), {"link": "loglog"}),
        ((3, 25), {"name": "null"}),
        ((6, 9), {"name": "shift"}),
        ((3, 12), {"variant": "published"}),
    ],
)
def test_gradient_matches_finite_differences(program, dimensions, config):
    # Stan's struct-of-arrays form can lose a gradient, with no symptom but slow sampling.
    counts = simulate_counts(*dimensions)
    values = make_stan_data(counts, **config).values
    values |= {"narrow_block_count": 1, "narrow_blocks": [1]}
    if len(counts.groups) == 3:  # to cover the fixed priors too
        values |= {"has_log_scale_hyperprior": 0, "has_shape_hyperprior": 0}
    variables = evaluate_at_random_point(program, values)
    point = {name: variables[name] for name in ParameterLayout(values).shapes}
    gradients = program.diagnose(inits=point, data=values, require_gradients_ok=False)
    np.testing.assert_allclose(gradients["model"], gradients["finite_diff"], atol=1e-4, rtol=1e-4)


def test_expand_contrasts_is_the_same_in_low_rank_and_dense_form(program, monkeypatch):
    counts = simulate_counts(22, 6)
    low_rank_values = make_stan_data(counts).values
    monkeypatch.setattr(initial_estimates, "MAX_BLOCKS_FOR_DENSE_MAP", 100)
    dense_values = make_stan_data(counts).values
    assert low_rank_values["contrast_map_rank"] == 2
    assert dense_values["contrast_map_rank"] == 0

    low_rank = evaluate_at_random_point(program, low_rank_values)
    dense = evaluate_at_random_point(program, dense_values)
    for name in ("saved_spline_coefficient", "first_threshold", "log_joint"):
        np.testing.assert_allclose(low_rank[name], dense[name], rtol=1e-5, atol=1e-5)
