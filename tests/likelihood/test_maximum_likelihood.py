"""Compares maximum-likelihood fits with R's ordinal::clm, closed forms and linear programming."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from beyondmeans import likelihood
from beyondmeans.counts import CellCounts
from simulated_studies import load_reference

WINE = load_reference("clm")
TABLE = np.array(WINE["table"])
DESIGN = np.array(WINE["design"])
LINKS = list(WINE["fits"])


def build_counts(table, pattern_group, covariate):
    """Return the counts of a (pattern, score) table with one covariate, named "x"."""
    return replace(
        CellCounts.from_table(table, groups=tuple(map(str, np.unique(pattern_group)))),
        pattern_group=np.array(pattern_group),
        regressors=np.array(covariate, float)[:, None],
        terms=("x",),
    )


def find_unbounded_coefficients(table, design):
    """Return whether each coefficient changes along a direction that shrinks no observed cell."""
    table = table[:, table.any(axis=0)]
    threshold_count = table.shape[1] - 1
    threshold_vectors = np.eye(threshold_count)
    constraints = []
    for pattern, score in zip(*np.nonzero(table), strict=True):
        if score > 0:
            constraints.append([*threshold_vectors[score - 1], *-design[pattern]])
        if score < threshold_count:
            constraints.append([*-threshold_vectors[score], *design[pattern]])

    def can_decrease(objective):
        optimum = linprog(objective, constraints, np.zeros(len(constraints)), bounds=(-1, 1))
        return optimum.fun < -1e-7

    coefficient_vectors = np.eye(len(constraints[0]))[threshold_count:]
    return [can_decrease(vector) or can_decrease(-vector) for vector in coefficient_vectors]


@pytest.mark.parametrize("link", LINKS)
def test_fit_matches_clm(link):
    fit = likelihood.fit(TABLE, DESIGN, link)
    expected = WINE["fits"][link]
    expected_se = np.sqrt(np.diag(expected["covariance"]))
    assert fit.log_likelihood - fit.constant == pytest.approx(expected["log_likelihood"], 1e-10)
    assert fit.constant == pytest.approx(69.0143502)
    assert [*fit.thresholds, *fit.coefficients] == pytest.approx(expected["estimates"], 1e-8)
    assert fit.covariance == pytest.approx(np.array(expected["covariance"]), 1e-7)
    assert [*fit.threshold_se, *fit.coefficient_se] == pytest.approx(expected_se, 1e-7)
    assert fit.note is None


def test_fit_gives_the_log_odds_ratio_of_a_two_by_two_table_with_rare_cells():
    fit = likelihood.fit([[10**7, 1], [1, 10**7]], [0, 1])
    assert fit.coefficients == pytest.approx([np.log(1e14)])
    assert fit.coefficient_se == pytest.approx([np.sqrt(2)], rel=1e-5)


def test_fit_gives_unused_scores_zero_probability():
    padded_table = np.insert(TABLE, [0, 2, 2, 5], 0, axis=1)
    fit = likelihood.fit(padded_table, DESIGN)
    unpadded = likelihood.fit(TABLE, DESIGN)
    expected_thresholds = [-np.inf, *unpadded.thresholds[[0, 1, 1, 1, 2, 3]], np.inf]
    assert fit.thresholds == pytest.approx(expected_thresholds)
    assert fit.coefficient_se == pytest.approx(unpadded.coefficient_se)
    maximum = likelihood.log_likelihood(padded_table, fit.thresholds, DESIGN, fit.coefficients)
    assert maximum == pytest.approx(unpadded.log_likelihood)


@pytest.mark.parametrize(("weight", "unit"), [(1e-9, 1e9), (0.5, 1), (1e6, 1e-9)])
def test_fit_is_equivariant_to_the_scale_of_counts_and_regressors(weight, unit):
    fit = likelihood.fit(TABLE * weight, (DESIGN + 2000) * unit)
    unscaled = likelihood.fit(TABLE, DESIGN)
    assert fit.coefficients * unit == pytest.approx(unscaled.coefficients)
    assert fit.coefficient_se * unit * weight**0.5 == pytest.approx(unscaled.coefficient_se)


@pytest.mark.parametrize("link", LINKS)
def test_fit_detects_separation_among_millions_of_observations(link):
    table = np.kron(np.eye(2), np.full(25, 10**5))
    assert np.isnan(likelihood.fit(table, [0, 1], link).coefficients).all()


def test_fit_returns_nan_for_collinear_and_constant_columns():
    fit = likelihood.fit(TABLE, np.column_stack([DESIGN, 3 * DESIGN[:, 1], np.full(4, 0.1)]))
    assert fit.coefficients == pytest.approx([2.503102, np.nan, np.nan, np.nan], nan_ok=True)


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.sampled_from(LINKS), st.sampled_from([0, 6]))
def test_fit_detects_the_same_separation_as_linear_programming(seed, link, max_exponent):
    rng = np.random.default_rng(seed)
    table = rng.poisson(0.4, (5, 4)) * np.ceil(10 ** rng.uniform(0, max_exponent, (5, 4)))
    design = rng.integers(0, 3, (5, 2))
    assume(table.any(axis=0).sum() > 1)
    fit = likelihood.fit(table, design, link)
    assert np.isnan(fit.coefficients).tolist() == find_unbounded_coefficients(table, design)


def test_fit_rejects_a_table_with_one_used_score():
    with pytest.raises(ValueError, match="`table` has counts in 1 "):
        likelihood.fit([[0, 4], [0, 2]], [0, 1])


@pytest.mark.parametrize("link", LINKS)
def test_covariate_estimates_match_clm(link):
    counts = build_counts(TABLE, DESIGN[:, 0], DESIGN[:, 1])
    estimates, se, note = likelihood.covariate_estimates(counts, link)
    expected = WINE["fits"][link]
    assert estimates == pytest.approx(expected["estimates"][-1:])
    assert se == pytest.approx([expected["covariance"][-1][-1] ** 0.5])
    assert note is None


def test_covariate_estimates_exist_when_one_group_is_at_the_floor():
    counts = build_counts(np.vstack([[3, 0, 0, 0, 0], TABLE]), [0, 1, 1, 2, 2], [1, 0, 1, 0, 1])
    estimates, se, note = likelihood.covariate_estimates(counts)
    assert estimates == pytest.approx([1.527798], 1e-6)
    assert se == pytest.approx([0.476623], 1e-6)
    assert note is None


def test_covariate_estimates_name_a_separated_term():
    counts = build_counts([[3, 2, 0], [0, 1, 4], [2, 2, 0], [0, 0, 3]], [0, 0, 1, 1], [0, 1, 0, 1])
    estimates, se, note = likelihood.covariate_estimates(counts)
    assert np.isnan([estimates, se]).all()
    assert "for 'x'" in note
    assert "separation" in note


def test_covariate_estimates_recover_the_slope_from_many_patterns_groups_and_scores():
    rng = np.random.default_rng(1)
    group = np.repeat(np.arange(100), 50)
    covariate = rng.normal(40, 10, 5000)
    latent = rng.normal(size=100)[group] + 0.05 * (covariate - 40) + rng.logistic(size=5000)
    table = np.eye(201, dtype=int)[np.digitize(latent, np.linspace(-6, 6, 200))]
    estimates, se, _ = likelihood.covariate_estimates(build_counts(table, group, covariate))
    assert abs(estimates - 0.05) < 3 * se < 0.01
