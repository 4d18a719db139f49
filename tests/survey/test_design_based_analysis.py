"""End-to-end tests of designs and planned contrasts, against classical analyses of the rows."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy import stats

import beyondmeans
from beyondmeans.model_comparison.elpd import build_folds, compute_pointwise_by_cluster
from beyondmeans.model_comparison.refits import Refitter
from calibration_study.classical_estimators import RobustLeastSquares
from calibration_study.interval_evaluation import build_study_config
from calibration_study.scenarios import find_scenario

pytestmark = pytest.mark.stan

DESIGN_SCENARIOS = ["40 pairs", "15 clusters an arm", "Informative survey"]
COMMON_SLOPE_KEYS = {"moderated_by": None, "covariates": {"x": "continuous"}, "models": ["full"]}
# Keys that replace those of a calibration scenario, by the start of the scenario's name.
SCENARIO_KEYS = {
    "Trial with dropout": {"models": ["full"]},
    "Unequal allocation": {"smallest_effect": 1},
    "2 × 2 interaction": {"models": ["full"]},
    "5 clusters an arm": {"models": ["shift"]},
}


def analyze_scenario(name, **keys):
    """Return the simulated rows of a calibration scenario, and their analysis."""
    process = find_scenario(name).process
    frame = process.simulate_rows(np.random.default_rng(1))
    scenario_keys = build_study_config(process).model_dump(exclude_unset=True)
    return frame, beyondmeans.analyze(frame, **scenario_keys | keys)


@pytest.fixture(scope="module")
def scenarios():
    """A function from a scenario's name to its rows and analysis, which fits each only once."""
    return cache(lambda name: analyze_scenario(name, **SCENARIO_KEYS.get(name, {})))


@pytest.fixture(scope="module")
def two_type_survey():
    """Cluster means of shape (sex, cluster), and the analysis.

    Each cluster is of one type, and the types differ far more than clusters of one type do.
    """
    unit = np.repeat(np.arange(40), 20)
    scores = np.random.default_rng(1).binomial(4, 0.25 + 0.5 * (unit % 2))
    frame = pl.DataFrame(
        {"unit": unit, "type": unit % 2, "weight": 2.0, "sex": unit // 20, "y": scores}
    )
    analysis = beyondmeans.analyze(
        frame,
        group=["sex", "type"],
        score="y",
        scale={"min": 0, "max": 4},
        contrasts={"sex": {"first": {"sex": 0}, "second": {"sex": 1}}},
        nested_in="unit",
        weight="weight",
        models=["shift"],
    )
    return scores.reshape(2, 20, 20).mean(axis=2), analysis


def get_mean_difference(analysis, table="differences", **column_values):
    rows = analysis.tables[table].filter(measure="mean_difference", **column_values)
    return rows.row(0, named=True)


def build_group_indicators(frame):
    return np.eye(frame["group_index"].max() + 1)[frame["group_index"].to_numpy()]


def assert_matches_least_squares(row, frame, design_matrix, contrast, max_sds=0.5):
    fit = RobustLeastSquares(frame, design_matrix)
    estimate = contrast @ fit.coefficients
    assert abs(row["estimate"] - estimate) < max_sds * row["sd"]
    expected_width = fit.compute_interval_width(np.array(contrast))
    assert row["upper"] - row["lower"] == pytest.approx(expected_width, rel=0.2)


@pytest.mark.parametrize("name", DESIGN_SCENARIOS)
def test_analyze_matches_the_cluster_robust_interval(scenarios, name):
    frame, analysis = scenarios(name)
    row = get_mean_difference(analysis)
    assert_matches_least_squares(row, frame, build_group_indicators(frame), [1, -1])


@pytest.mark.parametrize("name", DESIGN_SCENARIOS)
def test_analyze_cross_validates_a_design_only_by_unit(scenarios, name):
    _, analysis = scenarios(name)
    assert analysis.comparison.select("left_out", "criterion").unique().rows() == [("unit", "loo")]
    assert "log_likelihood" not in analysis.fits["full"]


@pytest.mark.parametrize("name", DESIGN_SCENARIOS)
def test_analyze_reports_the_design_effect(scenarios, name):
    _, analysis = scenarios(name)
    assert "Design effect" in analysis.report
    assert "treated as independent" not in analysis.report


def test_analyze_matches_the_paired_t_test(scenarios):
    frame, analysis = scenarios("40 pairs")
    expected = stats.ttest_rel(*frame["y"].to_numpy().reshape(2, -1)).pvalue
    assert analysis.tukey["p_value"][0] == pytest.approx(expected, abs=1e-6)


def test_analyze_reports_respondents_and_observations_of_pairs(scenarios):
    _, analysis = scenarios("40 pairs")
    assert "40 respondents with 80 observations" in analysis.report


def test_analyze_includes_estimated_group_sizes_in_the_overall_mean(two_type_survey):
    cluster_means, analysis = two_type_survey
    sd = analysis.groups.filter(kind="overall", measure="mean")["sd"][0]
    assert sd == pytest.approx(stats.sem(cluster_means, axis=None), rel=0.12)


def test_analyze_includes_estimated_group_sizes_in_a_contrast(two_type_survey):
    cluster_means, analysis = two_type_survey
    sd = get_mean_difference(analysis, kind="contrast")["sd"]
    assert sd == pytest.approx(np.hypot(*stats.sem(cluster_means, axis=1)), rel=0.12)


def test_analyze_estimates_the_difference_in_change_of_a_trial(scenarios):
    _, analysis = scenarios("Trial with dropout")
    change = get_mean_difference(analysis, contrast="treated vs control, change from 0 to 2")
    final = get_mean_difference(analysis, contrast="treated vs control at 2")
    baseline = get_mean_difference(analysis, contrast="treated vs control at 0")
    assert change["kind"] == "interaction"
    assert change["unshrunk"]
    assert change["estimate"] == pytest.approx(final["estimate"] - baseline["estimate"], abs=0.05)
    assert change["sd"] < np.hypot(final["sd"], baseline["sd"])


def test_analyze_reports_dropout_and_trajectories_of_a_trial(scenarios):
    _, analysis = scenarios("Trial with dropout")
    assert "Dropout is weighted for" in analysis.report
    assert "course" in analysis.figures


def test_analyze_removes_confounding_by_unequal_allocation(scenarios):
    frame, analysis = scenarios("Unequal allocation")
    row = get_mean_difference(analysis, kind="contrast")
    assert_matches_least_squares(row, frame, build_group_indicators(frame), [0.5, 0.5, -0.5, -0.5])
    assert row["lower"] < 0 < row["upper"]
    assert row["p_within_smallest"] > 0.95


def test_analyze_attributes_the_difference_to_the_confounding_column(scenarios):
    _, analysis = scenarios("Unequal allocation")
    evidence = dict(analysis.column_verdicts.select("column", "evidence").rows())
    assert evidence == {"arm": "none", "site": "clear"}


def test_summarise_keeps_confounding_without_a_common_mix(scenarios):
    _, analysis = scenarios("Unequal allocation")
    contrast = {"first": {"arm": "a"}, "second": {"arm": "b"}, "mix": "own"}
    unstandardized = analysis.summarise(contrasts={"unstandardized": contrast})
    assert get_mean_difference(unstandardized, kind="contrast")["lower"] > 0.5


def test_analyze_matches_the_least_squares_interaction(scenarios):
    frame, analysis = scenarios("2 × 2 interaction")
    row = get_mean_difference(analysis, kind="interaction")
    assert_matches_least_squares(row, frame, build_group_indicators(frame), [1, -1, -1, 1])


def test_analyze_reports_simple_effects_and_an_interaction_plot(scenarios):
    _, analysis = scenarios("2 × 2 interaction")
    assert analysis.differences.filter(kind="contrast")["contrast"].n_unique() == 2
    assert 'id="figure-interaction-planned"' in analysis.report


@pytest.mark.parametrize(
    ("table", "column_values", "contrast"),
    [
        ("differences", {"kind": "moderation"}, [0, 0, 2, -2]),
        ("moderation", {"value": 1}, [1, -1, 1, -1]),
    ],
)
def test_analyze_matches_least_squares_moderation(scenarios, table, column_values, contrast):
    frame, analysis = scenarios("Moderation")
    indicators = build_group_indicators(frame)
    design_matrix = np.hstack([indicators, indicators * frame["x"].to_numpy()[:, None]])
    row = get_mean_difference(analysis, table, **column_values)
    # Least squares is linear in the moderator, but the true means flatten at the scale's ends.
    assert_matches_least_squares(row, frame, design_matrix, contrast, max_sds=1)


def test_analyze_reports_evidence_of_moderation(scenarios):
    _, analysis = scenarios("Moderation")
    assert "common-slope" in analysis.comparison["model"]
    assert "lies above zero" in analysis.report


def test_analyze_reports_unequal_slopes_of_a_covariate():
    _, analysis = analyze_scenario("Moderation", **COMMON_SLOPE_KEYS)
    assert "slope of x differs" in analysis.report


def test_analyze_does_not_reject_equal_slopes():
    _, analysis = analyze_scenario("No moderation", **COMMON_SLOPE_KEYS)
    assert analysis.coefficients["p_same_slope"][0] > 0.05


def test_compute_pointwise_by_cluster_matches_a_refit_without_the_cluster(scenarios):
    _, analysis = scenarios("5 clusters an arm")
    posterior = analysis._fits["shift"].posterior
    fitted_counts, scored_counts = build_folds(posterior.counts)
    pointwise = compute_pointwise_by_cluster(posterior, fitted_counts, scored_counts)
    cluster = int(np.argmax(pointwise.is_reliable * (pointwise.lppd - pointwise.loo)))
    proportions = scored_counts[[cluster]] / scored_counts[[cluster]].sum()
    held_out_counts = fitted_counts[[cluster]].sum(axis=0)
    (exact,), variance = Refitter(posterior, 1).estimate_marginal_log_densities(
        held_out_counts, proportions
    )
    tolerance = 4 * variance**0.5
    assert abs(pointwise.loo[cluster] - exact) < tolerance < pointwise.lppd[cluster] - exact


def test_analyze_finds_the_elpd_gain_of_highly_correlated_pairs():
    rng = np.random.default_rng(1)
    latent = rng.normal(size=(80, 1)) + rng.normal(0, 0.3, (80, 2)) + [0.5, -0.5]
    frame = pl.DataFrame((25 + 9 * latent).round().clip(0, 63), schema=["pre", "post"])
    wide = {"visit": {"pre": "pre", "post": "post"}}
    analysis = beyondmeans.analyze(frame, group="visit", wide=wide, scale={"min": 0, "max": 63})
    assert analysis.results.preprocessing.counts.effective_counts.sum() > 2 * 160
    # For two normal distributions one SD apart, knowing the group gains 0.11 per observation.
    assert analysis.verdict["gain"][0] == pytest.approx(0.11 * 160, rel=0.4)


def test_analyze_lets_a_quantile_interval_leave_the_floor_if_clusters_differ():
    floor_percentages = [10, 50, 18, 42, 30, 30]  # a mean of 30, with a standard error of 6
    rows = [
        (site, arm, score, frequency)
        for site, site_percentage in enumerate(floor_percentages)
        for arm, percentage in {"a": site_percentage, "b": 60}.items()
        for score, frequency in enumerate([4 * percentage, *[200 - 2 * percentage] * 2])
    ]
    frame = pl.DataFrame(rows, ["site", "arm", "y", "n"], orient="row")
    analysis = beyondmeans.analyze(
        frame.select(pl.exclude("n").repeat_by("n").explode()),
        group="arm",
        score="y",
        scale={"min": 0, "max": 3},
        nested_in="site",
        quantiles=[0.22],
        models=["full"],
    )
    quantiles = analysis.groups.filter(measure="quantile", kind="group")
    assert quantiles["estimate"].to_list() == [0, 0]
    assert quantiles["upper"][0] >= 0.5
    assert analysis.differences.filter(measure="quantile_difference")["upper"][0] >= 0.5
