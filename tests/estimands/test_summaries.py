"""Tests of the tables of estimates, mostly against statistics of individual scores."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy import stats

from beyondmeans.counts import CellCounts, ScoreScale
from beyondmeans.errors import StudyError
from beyondmeans.estimands.estimate_schemas import ESTIMATE_SCHEMAS
from beyondmeans.estimands.summaries import summarize_estimands
from beyondmeans.io.csv_tables import read_csv_table, serialize_csv_table
from dirichlet import make_config, make_draw_sources, sample_dirichlet_posterior, simulate_counts

COUNTS = simulate_counts(["a", "b", "=c"], ScoreScale(2, 1, 4), size=20)
SCORES = COUNTS.scale.scores
CONTRASTS = {"merged": {"first": ["a", "b"], "second": "=c"}}
SMALLEST_EFFECT = 0.123


def get_row(table, **column_values):
    return table.filter(**column_values).row(by_predicate=pl.lit(True), named=True)


def summarize_counts(counts, **keys):
    probabilities = sample_dirichlet_posterior(counts, 25)
    return summarize_estimands(make_draw_sources(probabilities, counts, make_config(**keys)))


def expand_scores(bootstrap_counts, group_indices):
    """Return the individual scores of the pooled groups, shape (draw, respondent)."""
    pooled = bootstrap_counts[group_indices].sum(axis=0).reshape(-1, len(SCORES))
    return np.array([np.repeat(SCORES, frequencies) for frequencies in pooled])


def assert_summarizes(row, draws):
    expected = np.quantile(draws, [0.5, 0.05, 0.95])
    assert [row["estimate"], row["lower"], row["upper"]] == pytest.approx(expected)


@pytest.fixture(scope="module")
def bootstrap_counts():
    """Resampled counts that serve as posterior draws, shape (group, chain, draw, score)."""
    rng = np.random.default_rng(0)
    return np.array([rng.multinomial(row.sum(), row / row.sum(), (4, 50)) for row in COUNTS.table])


@pytest.fixture(scope="module")
def tables(bootstrap_counts):
    config = make_config(
        contrasts=CONTRASTS, cutoffs=[2], smallest_effect=SMALLEST_EFFECT, interval=0.9
    )
    probabilities = bootstrap_counts / COUNTS.group_sizes[:, None, None, None]
    return summarize_estimands(make_draw_sources(probabilities, COUNTS, config))


@pytest.fixture(scope="module")
def contrast_draws(bootstrap_counts):
    """The contrast's measures in each draw, computed from individual scores."""
    first = expand_scores(bootstrap_counts, [0, 1])
    second = expand_scores(bootstrap_counts, [2])
    mean_difference = first.mean(axis=1) - second.mean(axis=1)
    residuals = np.hstack([y - y.mean(axis=1, keepdims=True) for y in (first, second)])
    pair_count = first.shape[1] * second.shape[1]
    return {
        "mean_difference": mean_difference,
        "exceedance_difference": (first > 2).mean(axis=1) - (second > 2).mean(axis=1),
        "sd_ratio": first.std(axis=1) / second.std(axis=1),
        "smd": mean_difference / residuals.std(axis=1),
        "superiority": stats.mannwhitneyu(first, second, axis=1).statistic / pair_count,
    }


def get_contrast_row(tables, measure, **column_values):
    return get_row(tables["differences"], contrast="merged", measure=measure, **column_values)


@pytest.mark.parametrize(("label", "group_indices"), [("b", [1]), ("overall", [0, 1, 2])])
@pytest.mark.parametrize(
    ("table", "column_values", "statistic"),
    [
        ("groups", {"measure": "mean"}, np.mean),
        ("groups", {"measure": "sd"}, np.std),
        ("groups", {"measure": "exceedance"}, lambda scores: np.mean(scores > 2)),
        ("exceedance", {"score": 2}, lambda scores: np.mean(scores > 2)),
        ("distributions", {"score": 2}, lambda scores: np.mean(scores == 2)),
    ],
)
def test_summarize_estimands_matches_group_statistics(
    tables, bootstrap_counts, label, group_indices, table, column_values, statistic
):
    draws = list(map(statistic, expand_scores(bootstrap_counts, group_indices)))
    assert_summarizes(get_row(tables[table], group=label, **column_values), draws)


def test_summarize_estimands_reports_the_observed_statistic(tables):
    expected = np.repeat(SCORES, COUNTS.table.sum(axis=0)).std()
    row = get_row(tables["groups"], kind="overall", measure="sd")
    assert row["sample"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "measure", ["mean_difference", "exceedance_difference", "sd_ratio", "smd", "superiority"]
)
def test_summarize_estimands_matches_contrast_statistics(tables, contrast_draws, measure):
    row = get_contrast_row(tables, measure)
    assert_summarizes(row, contrast_draws[measure])
    assert row["sd"] == pytest.approx(contrast_draws[measure].std(ddof=1))


@pytest.mark.parametrize(("measure", "null_value"), [("mean_difference", 0), ("sd_ratio", 1)])
def test_summarize_estimands_reports_probability_of_direction(
    tables, contrast_draws, measure, null_value
):
    draws = contrast_draws[measure]
    expected = max(np.mean(draws > null_value), np.mean(draws < null_value))
    assert get_contrast_row(tables, measure)["p_direction"] == pytest.approx(expected)


def test_summarize_estimands_compares_score_units_with_smallest_effect(tables, contrast_draws):
    row = get_contrast_row(tables, "mean_difference")
    draws = contrast_draws["mean_difference"]
    assert row["p_above_smallest"] == pytest.approx(np.mean(draws > SMALLEST_EFFECT))
    assert row["p_below_smallest"] == pytest.approx(np.mean(draws < -SMALLEST_EFFECT))
    assert row["p_within_smallest"] == pytest.approx(np.mean(abs(draws) <= SMALLEST_EFFECT))
    assert get_contrast_row(tables, "smd")["p_above_smallest"] is None


def test_summarize_estimands_marks_twenty_quantiles_as_dots(tables, contrast_draws):
    dots = tables["contrast_curves"].filter("dot", measure="mean_difference")
    expected = np.quantile(contrast_draws["mean_difference"], np.linspace(0.025, 0.975, 20))
    assert dots["value"].to_list() == pytest.approx(expected)


def test_summarize_estimands_traces_the_complementary_cdf(tables, contrast_draws):
    draws = contrast_draws["mean_difference"]
    curve = tables["contrast_curves"].filter(measure="mean_difference")
    assert len(curve) == 100
    for value, p_above in curve.select("value", "p_above").rows():
        assert p_above >= np.mean(draws > value + 1e-9) - 1e-9
        assert p_above <= np.mean(draws > value - 1e-9) + 1e-9


def test_summarize_estimands_has_shift_function_equal_to_quantile_difference(tables):
    expected = get_contrast_row(tables, "quantile_difference", at=0.8)["upper"]
    assert get_row(tables["shift"], quantile=0.8)["upper"] == pytest.approx(expected)


def test_summarize_estimands_returns_tables_that_round_trip_through_csv(tables):
    for name, table in tables.items():
        restored = read_csv_table(serialize_csv_table(table), ESTIMATE_SCHEMAS[name])
        assert_frame_equal(restored, table, check_exact=True)


@settings(max_examples=5)
@given(st.integers(2, 9), st.integers(0, 99))
def test_summarize_estimands_scales_sum_scores_by_the_item_count(item_count, seed):
    mean_counts = simulate_counts("ab", ScoreScale(item_count, 0, 3, "mean"), seed=seed)
    sum_counts = simulate_counts("ab", ScoreScale(item_count, 0, 3, "sum"), seed=seed)
    mean_tables = summarize_counts(mean_counts, cutoffs=[1])
    sum_tables = summarize_counts(sum_counts, cutoffs=[item_count])
    score_unit_measures = ["mean", "sd", "quantile", "mean_difference", "quantile_difference"]
    columns = ["estimate", "lower", "upper", "sample"]
    for name in ("groups", "differences"):
        factors = np.where(mean_tables[name]["measure"].is_in(score_unit_measures), item_count, 1)
        expected = factors[:, None] * mean_tables[name].select(columns).to_numpy()
        np.testing.assert_allclose(sum_tables[name].select(columns).to_numpy(), expected, atol=1e-9)


def test_summarize_estimands_gives_identical_groups_no_direction():
    probabilities = sample_dirichlet_posterior(COUNTS, 25)[[0, 0, 0]]
    config = make_config(contrasts=CONTRASTS, cutoffs=[2])
    tables = summarize_estimands(make_draw_sources(probabilities, COUNTS, config))
    assert tables["differences"]["p_direction"].is_null().all()
    assert tables["differences"]["lower"].equals(tables["differences"]["upper"])


def test_summarize_estimands_reports_undefined_values_as_null():
    counts = CellCounts.from_table([[900, 50, 50], [900, 0, 0]])
    differences = summarize_counts(counts, quantiles=[0.2])["differences"]
    constant = get_row(differences, measure="quantile_difference")
    assert (constant["estimate"], constant["p_direction"], constant["rhat"]) == (0, None, None)
    assert get_row(differences, measure="sd_ratio")["sample"] is None


def test_summarize_estimands_rejects_a_cutoff_outside_the_scale():
    with pytest.raises(StudyError, match="has 9, but scores run from 1 to 4") as error:
        summarize_counts(COUNTS, cutoffs=[9])
    assert error.value.key == "cutoffs"
