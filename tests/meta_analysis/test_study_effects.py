"""Tests of the effect sizes of studies with independent respondents."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beyondmeans.counts import CellCounts, ScoreScale
from beyondmeans.errors import StudyError
from beyondmeans.meta_analysis.effect_sizes import ALL_MEASURES
from beyondmeans.meta_analysis.study_effects import compute_study_effects
from meta_coverage import simulate_variance_ratios
from simulated_studies import (
    build_covariance_matrix,
    compute_effects,
    compute_floor_probabilities,
    get_effect_column,
    load_reference,
    make_summary_study,
)

WINE = load_reference("clm")
THREE_GROUPS = ("c", "b", "a")
THREE_GROUP_TABLE = np.array([[5, 3, 9], [1, 8, 2], [6, 2, 3]])
MIXTURE_CONTRASTS = {"x": {"first": ["b", "c"], "second": "a"}}
REPLICATE_COUNT = 600
GROUP_COUNTS = st.lists(st.integers(0, 4), min_size=4, max_size=4).filter(any)


def compute_adjusted_wine_effects():
    design = np.array(WINE["design"])
    counts = replace(
        CellCounts.from_table(WINE["table"], groups=("a", "warm")),
        pattern_group=design[:, 0],
        regressors=design[:, 1:],
        terms=("contact",),
    )
    return compute_effects(counts, covariates=["contact"])


def assert_effects_equal(actual, expected, signs):
    estimates = signs * get_effect_column(actual, "yi")
    np.testing.assert_allclose(estimates, get_effect_column(expected, "yi"), atol=1e-8)
    np.testing.assert_allclose(get_effect_column(actual, "vi"), get_effect_column(expected, "vi"))


@pytest.mark.parametrize("study", load_reference("metafor")["studies"])
def test_compute_study_effects_matches_r(study):
    rows = compute_effects(study["table"]).rows
    assert {row["measure"]: [row["yi"], row["vi"]] for row in rows} == {
        measure: pytest.approx(expected, 1e-8) for measure, expected in study["effects"].items()
    }


def test_compute_study_effects_matches_clm_for_the_adjusted_odds_ratio():
    row = compute_adjusted_wine_effects().rows[-1]
    assert row["yi"] == pytest.approx(WINE["fits"]["logit"]["estimates"][4])
    assert row["vi"] == pytest.approx(WINE["fits"]["logit"]["covariance"][4][4])
    assert row["basis"] == "adjusted for contact"


def test_compute_study_effects_notes_which_measures_are_adjusted():
    assert {row["measure"]: row["note"] for row in compute_adjusted_wine_effects().rows} == {
        "MD": "Adjusted for contact.",
        "SMD": "Adjusted for contact.",
        "logitPS": "Not adjusted for the covariates.",
        "lnSDR": "Not adjusted for the covariates.",
        "lnOR": None,
    }


@given(st.tuples(GROUP_COUNTS, GROUP_COUNTS))
def test_compute_study_effects_negates_effects_for_the_opposite_reference(table):
    assert_effects_equal(compute_effects(table, reference="b"), compute_effects(table), signs=-1)


@given(st.tuples(GROUP_COUNTS, GROUP_COUNTS))
def test_compute_study_effects_negates_location_effects_for_a_reversed_scale(table):
    signs = np.array([1 if measure == "lnSDR" else -1 for measure in ALL_MEASURES])
    assert_effects_equal(compute_effects(np.fliplr(table)), compute_effects(table), signs)


@pytest.mark.filterwarnings("error")
@given(st.tuples(GROUP_COUNTS, GROUP_COUNTS, GROUP_COUNTS))
def test_compute_study_effects_gives_valid_estimates_or_a_note_for_any_table(table):
    contrasts = {"x": {"first": ["c", "a"], "second": "b"}}
    effects = compute_effects(table, THREE_GROUPS, contrasts=contrasts)
    for row in effects.rows:
        if row["yi"] is None:
            assert row["note"]
        else:
            assert abs(row["yi"]) < 20
            assert 0 < row["vi"] < 100
    assert np.linalg.eigvalsh(build_covariance_matrix(effects)).min() > -1e-12


@pytest.mark.parametrize(
    ("table", "undefined_measures", "cause"),
    [
        ([[0, 1, 0, 0], [2, 2, 2, 1]], {"MD", "SMD", "logitPS", "lnSDR"}, "one respondent"),
        ([[0, 0, 3, 2], [4, 1, 0, 0]], {"logitPS", "lnOR"}, "do not overlap"),
        ([[0, 7, 0, 0], [2, 2, 2, 1]], {"lnSDR"}, "SD of zero"),
        ([[0, 7, 0, 0], [0, 3, 0, 0]], set(ALL_MEASURES), "neither group"),
    ],
)
def test_compute_study_effects_notes_why_an_effect_is_undefined(table, undefined_measures, cause):
    rows = compute_effects(CellCounts.from_table(table, ScoreScale(3, 1, 2), ("b", "a"))).rows
    undefined_rows = [row for row in rows if row["yi"] is None]
    assert {row["measure"] for row in undefined_rows} == undefined_measures
    assert cause in undefined_rows[0]["note"]


def test_compute_study_effects_requires_a_reference_or_a_contrast():
    with pytest.raises(StudyError) as raised:
        compute_effects(THREE_GROUP_TABLE, THREE_GROUPS, reference=None)
    assert raised.value.key == "reference"


def test_compute_study_effects_gives_mean_differences_the_covariance_of_the_reference_mean():
    covariance = build_covariance_matrix(compute_effects(THREE_GROUP_TABLE, THREE_GROUPS))
    reference_scores = np.repeat([1, 2, 3], THREE_GROUP_TABLE[2])
    assert covariance[0, 1] == pytest.approx(reference_scores.var(ddof=1) / len(reference_scores))


@pytest.fixture(scope="module")
def simulated_covariances():
    """The mean reported and the empirical covariance of five measures × three comparisons."""
    rng = np.random.default_rng(1)
    probabilities = [compute_floor_probabilities(shift) for shift in (1.2, 0.5, 0)]
    contrasts = {"x": {"first": "c", "second": ["b", "a"]}}
    replicates = []
    for _ in range(REPLICATE_COUNT):
        table = rng.multinomial([300, 400, 200], probabilities)
        replicates.append(compute_effects(table, THREE_GROUPS, contrasts=contrasts))
    reported = np.mean([build_covariance_matrix(effects) for effects in replicates], axis=0)
    empirical = np.cov([get_effect_column(effects, "yi") for effects in replicates], rowvar=False)
    return reported, empirical


def test_compute_study_effects_matches_simulated_correlations(simulated_covariances):
    reported, empirical = simulated_covariances
    is_within_measure = np.triu(np.kron(np.eye(5), np.ones((3, 3))), 1) == 1

    def compute_fisher_z(covariance):
        sds = np.sqrt(covariance.diagonal())
        return np.arctanh((covariance / np.outer(sds, sds))[is_within_measure])

    tolerance = 3 / np.sqrt(REPLICATE_COUNT)  # three Monte Carlo standard errors
    assert compute_fisher_z(reported) == pytest.approx(compute_fisher_z(empirical), abs=tolerance)


def test_compute_study_effects_matches_simulated_variances(simulated_covariances):
    reported, empirical = simulated_covariances
    # The variance of the SMD assumes that the groups have the same shape, which these do not.
    is_tested = np.repeat([measure != "SMD" for measure in ALL_MEASURES], 3)
    tolerance = 3 * np.sqrt(2 / REPLICATE_COUNT)  # three Monte Carlo standard errors
    expected = empirical.diagonal()[is_tested]
    assert reported.diagonal()[is_tested] == pytest.approx(expected, rel=tolerance)


def test_compute_log_sd_ratio_matches_the_simulated_variance_at_a_floor():
    ratios = simulate_variance_ratios("30% at the floor", 30, 3000)
    assert ratios["lnSDR"] == pytest.approx(1, abs=0.1)


def test_compute_study_effects_merges_the_groups_of_a_contrast():
    effects = compute_effects(THREE_GROUP_TABLE, THREE_GROUPS, contrasts=MIXTURE_CONTRASTS)
    merged = compute_effects([THREE_GROUP_TABLE[:2].sum(axis=0), THREE_GROUP_TABLE[2]])
    assert [row["grp1"] for row in effects.rows] == ["c", "b", "c + b"] * 5
    for column in ("yi", "vi"):
        expected = get_effect_column(merged, column)
        assert get_effect_column(effects, column)[2::3] == pytest.approx(expected)


def test_compute_study_effects_skips_a_duplicate_contrast():
    contrasts = {"again": {"first": "a", "second": "b"}}
    effects = compute_effects(THREE_GROUP_TABLE, THREE_GROUPS, contrasts=contrasts)
    assert [row["grp1"] for row in effects.rows] == ["c", "b"] * 5
    assert "'again' is exported once only, as b − a" in effects.skipped[0]


def test_compute_study_effects_gives_a_summary_the_mean_differences_of_its_scores():
    table = np.array([[5, 3, 9], [1, 0, 1], [6, 2, 3]])
    summary = {}
    for group, score_counts in zip(THREE_GROUPS, table, strict=True):
        scores = np.repeat([1, 2, 3], score_counts)
        summary[group] = {"n": len(scores), "mean": scores.mean(), "sd": scores.std(ddof=1)}
    study = make_summary_study("study", summary, contrasts=MIXTURE_CONTRASTS)
    actual = compute_study_effects(study.preprocessing, study.config)
    expected = compute_effects(table, THREE_GROUPS, contrasts=MIXTURE_CONTRASTS)
    assert [row["measure"] for row in actual.rows] == ["MD"] * 3 + ["SMD"] * 3
    for column in ("yi", "vi", "n1i", "m1i", "sd1i"):
        expected_values = get_effect_column(expected, column)[:6]
        assert get_effect_column(actual, column) == pytest.approx(expected_values)
    expected_covariance = build_covariance_matrix(expected)[0, 1]
    assert build_covariance_matrix(actual)[0, 1] == pytest.approx(expected_covariance)
