"""Compares design-based variances with closed forms, R's survey package and simulation."""

import json
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

from beyondmeans.counts import CellCounts
from beyondmeans.survey.design import SurveyDesign
from beyondmeans.survey.dropout import VisitRecords, compute_dropout_weights
from beyondmeans.survey.observations import MAX_SAMPLING_UNITS, Observations, build_survey_design
from simulated_studies import count_survey_observations, load_reference

SURVEY = {name: np.array(values) for name, values in load_reference("design").items()}
SEEDS = st.integers(0, 999)
GROUP_SIZES = st.integers(3, 30)


class DifferenceEstimate(NamedTuple):
    value: float
    se: float
    df: float


def estimate_difference(score, group, weight=None, **design_attributes):
    """Estimate group 0's weighted mean minus group 1's, with a design that was stored as JSON."""
    (cell_group, cell_score), cell = np.unique([group, score], axis=1, return_inverse=True)
    if weight is None:
        weight = np.ones(len(score))
    design = build_survey_design(Observations(cell, weight, **design_attributes), cell_group)
    design = SurveyDesign.from_json(json.loads(json.dumps(design.to_json())))
    signs = np.where(cell_group == 0, 1, -1)
    influence = cell_score * signs / np.bincount(cell_group, design.weight)[cell_group]
    return DifferenceEstimate(
        value=design.weight @ influence,
        se=design.compute_variance(influence[:, None])[0] ** 0.5,
        df=design.compute_df(influence[:, None])[0],
    )


def estimate_paired_difference(scores):
    """Estimate the difference from scores of shape (2, person)."""
    time_point, person = np.indices(scores.shape)
    return estimate_difference(scores.ravel(), time_point.ravel(), unit=person.ravel())


@given(GROUP_SIZES, SEEDS)
def test_compute_variance_and_df_match_the_paired_t_test(person_count, seed):
    scores = np.random.default_rng(seed).integers(0, 50, (2, person_count))
    estimate = estimate_paired_difference(scores)
    assert estimate.se == pytest.approx(stats.sem(scores[0] - scores[1]))
    assert estimate.df == pytest.approx(person_count - 1)


@given(GROUP_SIZES, GROUP_SIZES, SEEDS)
def test_compute_variance_matches_welch_for_independent_respondents(first_size, second_size, seed):
    score = np.random.default_rng(seed).integers(0, 50, first_size + second_size)
    estimate = estimate_difference(score, np.repeat([0, 1], [first_size, second_size]))
    expected = np.hypot(stats.sem(score[:first_size]), stats.sem(score[first_size:]))
    assert estimate.se == pytest.approx(expected)


def test_compute_variance_matches_the_t_test_of_equal_sized_cluster_means():
    scores = np.random.default_rng(1).integers(0, 9, (2, 6, 7))
    cluster = np.repeat(np.arange(12), 7)
    estimate = estimate_difference(scores.ravel(), np.repeat([0, 1], 42), unit=cluster)
    assert estimate.se == pytest.approx(np.hypot(*stats.sem(scores.mean(axis=2), axis=1)))


def test_compute_variance_matches_r_for_a_stratified_survey():
    estimate = estimate_difference(
        SURVEY["y"],
        SURVEY["group"],
        SURVEY["weight"],
        unit=SURVEY["unit"],
        unit_stratum=np.arange(SURVEY["unit"].max() + 1) // 3,
    )
    assert [estimate.value, estimate.se] == pytest.approx(SURVEY["taylor"], rel=1e-9)


def test_compute_variance_matches_r_for_jackknife_replicate_weights():
    estimate = estimate_difference(
        SURVEY["y"],
        SURVEY["group"],
        SURVEY["weight"],
        replicates=SURVEY["replicates"],
        replicate_factor=2 / 3,
    )
    assert estimate.se == pytest.approx(SURVEY["jackknife"], rel=0.03)


def test_build_survey_design_preserves_the_variance_when_merging_units():
    rng = np.random.default_rng(1)
    person_count = 4 * MAX_SAMPLING_UNITS
    scores = rng.integers(0, 5, person_count) + rng.integers(0, 3, (2, person_count))
    expected = stats.sem(scores[0] - scores[1])
    assert estimate_paired_difference(scores).se == pytest.approx(expected, rel=0.04)


@pytest.fixture(params=["respondents", "clusters", "strata", "replicates"])
def design(request):
    """A design with three groups, of each kind."""
    rng = np.random.default_rng(1)
    weight = rng.uniform(0.5, 2, 90)
    cluster = rng.permutation(90) % 12
    attributes = {
        "respondents": {},
        "clusters": {"unit": cluster},
        "strata": {"unit": cluster, "unit_stratum": np.arange(12) // 4},
        "replicates": {"replicates": weight[:, None] * rng.uniform(0, 2, (90, 8))},
    }[request.param]
    score = rng.integers(10, size=90)
    attributes["weight"] = weight
    return count_survey_observations(np.arange(90) % 3, score, design=attributes).design


def draw_influence(design, statistic_count):
    return np.random.default_rng(2).normal(size=(len(design.weight), statistic_count))


def test_compute_covariance_has_the_variances_on_its_diagonal(design):
    influence = draw_influence(design, 3)
    covariance = design.compute_covariance(influence)
    assert covariance.diagonal() == pytest.approx(design.compute_variance(influence))


def test_compute_joint_covariance_matches_the_covariance_within_each_domain(design):
    influence = draw_influence(design, 4)
    merged_domain = design.domain // 2
    domains = [design.domain, merged_domain, design.domain, merged_domain.copy()]
    joint = design.compute_joint_covariance(influence, domains)
    merged_design = design.select_cells(
        np.arange(len(design.weight)), np.ones(len(design.weight)), merged_domain
    )
    assert joint[::2, ::2] == pytest.approx(design.compute_covariance(influence[:, ::2]))
    assert joint[1::2, 1::2] == pytest.approx(merged_design.compute_covariance(influence[:, 1::2]))


def test_compute_joint_covariance_matches_a_closed_form_across_domains():
    counts = CellCounts.from_table([[5, 3, 9], [8, 2, 1]])
    score = counts.cell_score
    group_mean_influence = np.where(counts.cell_group == 0, score / 17, 0)
    overall_mean_influence = score / 28
    covariance = counts.sampling_design.compute_joint_covariance(
        np.column_stack([group_mean_influence, overall_mean_influence]),
        [counts.cell_group, np.zeros_like(score)],
    )
    sum_of_squares = 17 * np.repeat([0, 1, 2], [5, 3, 9]).var()
    assert covariance[0, 1] == pytest.approx(sum_of_squares / np.sqrt(17 * 16 * 28 * 27))


def test_compute_joint_covariance_gives_the_poisson_variance_without_a_domain():
    counts = CellCounts.from_table([[5, 3, 9], [8, 2, 1]])
    total_count_influence = np.ones((6, 1))
    covariance = counts.sampling_design.compute_joint_covariance(
        np.tile(total_count_influence, 2), [None, counts.cell_group]
    )
    assert covariance == pytest.approx(np.array([[28, 0], [0, 0]]))


@pytest.fixture(scope="module")
def dropout_estimates():
    """Weighted and unweighted estimates of a true change of 0, where high scorers drop out."""
    rng = np.random.default_rng(1)
    person_count = 300
    weighted = []
    unweighted = []
    for _ in range(300):
        scores = rng.integers(0, 6, person_count) + rng.integers(0, 3, (2, person_count))
        stays = rng.random(person_count) < expit(2.5 - 0.5 * scores[0])
        time_point, person = np.nonzero([np.ones(person_count, bool), stays])
        score = scores[time_point, person]
        visits = VisitRecords(person, time_point, np.zeros_like(person), score)
        weighted.append(estimate_difference(score, time_point, unit=person, visits=visits))
        unweighted.append(scores[0].mean() - scores[1, stays].mean())
    return DifferenceEstimate(*np.transpose(weighted)), np.array(unweighted)


def test_compute_dropout_weights_removes_the_bias(dropout_estimates):
    weighted, unweighted = dropout_estimates
    assert unweighted.mean() > 0.3
    assert abs(weighted.value.mean()) < 3 * stats.sem(weighted.value)


def test_compute_variance_matches_simulation_with_dropout_weights(dropout_estimates):
    weighted, _ = dropout_estimates
    assert weighted.se.mean() == pytest.approx(weighted.value.std(), rel=0.12)


def test_compute_dropout_weights_returns_none_if_everyone_returns():
    time_point, person = np.nonzero([[1, 1, 1], [1, 0, 1], [1, 1, 1]])
    visits = VisitRecords(person, time_point, np.zeros_like(person), score=person)
    assert compute_dropout_weights(visits, np.ones(len(person))) is None
