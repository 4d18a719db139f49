from dataclasses import fields, replace

import numpy as np
import polars as pl
import pytest

from beyondmeans.counts import CellCounts, MarginalCounts
from beyondmeans.report.findings import (
    MEASURE_NAMES,
    build_findings_table,
    iter_findings,
    select_footnotes,
)
from dirichlet import make_config, make_study_results, simulate_counts

SCORE_COUNTS = [[5, 10, 30, 40, 15], [30, 30, 25, 10, 5]]


def tabulate_findings(results):
    return build_findings_table(iter_findings(results))


def replace_table(results, name, table):
    return replace(results, tables=results.tables | {name: table})


@pytest.fixture(scope="module")
def results():
    counts = CellCounts.from_table(SCORE_COUNTS, groups=("a", "b"))
    return make_study_results(counts, score_label="Calm")


@pytest.fixture(scope="module")
def interaction_results():
    factors = {"arm": ("x", "x", "y", "y"), "sex": ("f", "m", "f", "m")}
    counts = CellCounts.from_table(simulate_counts("abcd").table, factors=factors)
    across = {"first": {"sex": "f"}, "second": {"sex": "m"}}
    contrast = {"first": {"arm": "x"}, "second": {"arm": "y"}, "across": across}
    return make_study_results(counts, contrasts={"both": contrast})


def test_build_findings_table_describes_the_sample(results):
    [row] = tabulate_findings(results).to_dicts()
    scores = np.repeat(range(1, 6), SCORE_COUNTS[0])
    assert [row["n1"], row["mean1"], row["sd1"]] == pytest.approx([100, 3.5, scores.std(ddof=1)])


@pytest.mark.parametrize("measure", MEASURE_NAMES)
def test_build_findings_table_copies_estimates_from_differences(results, measure):
    actual = tabulate_findings(results).select(measure, f"{measure}_lower", f"{measure}_upper")
    expected = results.tables["differences"].filter(measure=measure)
    assert actual.rows() == expected.select("estimate", "lower", "upper").rows()


def test_format_sentence_states_direction_descriptives_and_estimate(results):
    [row] = tabulate_findings(results).to_dicts()
    assert row["sentence"].startswith(
        "The mean of Calm was higher for “a” (M = 3.50, SD = 1.03, n = 100) than for “b” "
        f"(M = 2.30, SD = 1.15, n = 100): mean difference = {row['mean_difference']:.2f}, 95% CrI"
    )


def test_format_sentence_claims_no_direction_if_interval_includes_zero():
    results = make_study_results(CellCounts.from_table([[9, 8, 7], [8, 8, 8]]))
    [sentence] = tabulate_findings(results)["sentence"]
    assert "did not clearly differ between" in sentence


def test_format_sentence_names_the_difference_within_an_interaction(interaction_results):
    assert "(“x” minus “y”)" in tabulate_findings(interaction_results)["sentence"][0]


def test_iter_findings_compares_each_group_with_the_reference():
    table = tabulate_findings(make_study_results(simulate_counts("abcd"), reference="b"))
    assert table.select("first", "second").rows() == [("a", "b"), ("c", "b"), ("d", "b")]


def test_iter_findings_follows_an_interaction_with_its_simple_effects(interaction_results):
    rows = tabulate_findings(interaction_results).select("kind", "n1").rows()
    assert rows == [("interaction", None), ("contrast", 60), ("contrast", 67)]


def test_iter_findings_needs_only_group_level_counts(interaction_results):
    counts = interaction_results.group_counts
    marginal_counts = MarginalCounts(
        **{field.name: getattr(counts, field.name) for field in fields(MarginalCounts)}
    )
    shareable_results = replace(
        interaction_results,
        preprocessing=replace(interaction_results.preprocessing, counts=None),
        marginal_counts=marginal_counts,
    )
    assert tabulate_findings(shareable_results).equals(tabulate_findings(interaction_results))


def test_iter_findings_takes_the_moderator_range_from_the_moderation_table(results):
    differences = results.tables["differences"]
    moderation_rows = differences.with_columns(kind=pl.lit("moderation"))
    tables = {
        "differences": pl.concat([differences, moderation_rows]),
        "moderation": pl.DataFrame({"value": [20.0, 35.0, 61.5]}),
    }
    config = make_config(moderated_by="age")
    _, finding = iter_findings(replace(results, config=config, tables=results.tables | tables))
    assert finding.comparison_label == "a vs b, at age 61.5 less at age 20"


def test_iter_findings_gives_no_caution_without_a_warning(results):
    assert tabulate_findings(results)["caution"][0] is None


def test_iter_findings_cautions_about_misfit(results):
    predictive = results.tables["predictive"].with_columns(misfit=pl.lit(True))
    [finding] = iter_findings(replace_table(results, "predictive", predictive))
    assert "does not reproduce" in finding.caution


def test_iter_findings_cautions_about_unequal_slopes(results):
    coefficients = pl.DataFrame({"term": ["age"], "p_same_slope": [0.01]})
    [finding] = iter_findings(replace_table(results, "coefficients", coefficients))
    assert "slope differs" in finding.caution


def test_select_footnotes_omits_those_that_apply_to_no_finding(interaction_results):
    assert list(select_footnotes(iter_findings(interaction_results))) == ["c"]
