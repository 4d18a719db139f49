"""Compares the exported tables with the values that tests/reference/metafor.R stored."""

import numpy as np
import pytest

from beyondmeans.meta_analysis.export import build_meta_tables
from simulated_studies import load_reference, make_counted_study, make_summary_study

METAFOR = load_reference("metafor")
STUDY_COUNT = len(METAFOR["studies"])
TOLERANCE = 1e-7
RMA_MV_TOLERANCE = 1e-4  # the precision of that function's optimizer


def make_studies(sample_labels):
    studies = []
    for index, sample_label in enumerate(sample_labels):
        attributes = METAFOR["facts"][index]
        study = make_counted_study(
            f"s{index}",
            METAFOR["studies"][index]["table"],
            sample=str(sample_label),
            moderators={
                name: str(attributes[name]) for name in ("year", "site") if name in attributes
            },
        )
        studies.append(study)
    return studies


@pytest.fixture(scope="module")
def independent_tables():
    return build_meta_tables(make_studies(range(STUDY_COUNT)))


@pytest.fixture(scope="module")
def shared_sample_tables():
    return build_meta_tables(make_studies(study["sample"] for study in METAFOR["facts"]))


@pytest.fixture(scope="module")
def single_sample_tables():
    return build_meta_tables(make_studies(["all"] * STUDY_COUNT))


def assert_columns_close(table, expected, tolerance=TOLERANCE):
    for column, values in expected.items():
        np.testing.assert_allclose(table[column], values, tolerance, tolerance, err_msg=column)


def assert_pool_close(tables, measure, expected, tolerance=TOLERANCE):
    row = tables["pooled"].filter(measure=measure).row(0, named=True)
    row["weights"] = tables["effects"].filter(pool=row["pool"])["weight"]
    assert_columns_close(row, expected, tolerance)


def assert_regressions_close(tables, measure, expected, tolerance=TOLERANCE):
    for moderator, regression in expected.items():
        terms = tables["moderators"].filter(measure=measure, moderator=moderator)
        fitted = tables["moderator_fits"].filter(measure=measure, moderator=moderator)
        assert_columns_close(terms, regression["terms"], tolerance)
        assert_columns_close(fitted, regression["fitted"], tolerance)


@pytest.mark.parametrize("measure", METAFOR["pooled"])
def test_build_meta_tables_matches_the_mean_tau2_and_egger_test(independent_tables, measure):
    assert_pool_close(independent_tables, measure, METAFOR["pooled"][measure])
    assert independent_tables["left_out"].is_empty()


@pytest.mark.parametrize("measure", METAFOR["pooled"])
def test_build_meta_tables_matches_leave1out(independent_tables, measure):
    refits = independent_tables["leave_one_out"].filter(measure=measure)
    assert refits["without"].to_list() == [f"s{index}" for index in range(STUDY_COUNT)]
    assert_columns_close(refits, METAFOR["leave_one_out"][measure])


@pytest.mark.parametrize("measure", METAFOR["pooled"])
def test_build_meta_tables_covers_the_metafor_prediction_interval(independent_tables, measure):
    row = independent_tables["pooled"].filter(measure=measure).row(0, named=True)
    metafor_lower, metafor_upper = METAFOR["usual_prediction"][measure]
    assert row["pi_lower"] <= metafor_lower + TOLERANCE
    assert row["pi_upper"] >= metafor_upper - TOLERANCE


@pytest.mark.parametrize("measure", METAFOR["regressions"])
def test_build_meta_tables_matches_the_meta_regressions(independent_tables, measure):
    assert_regressions_close(independent_tables, measure, METAFOR["regressions"][measure])


def test_build_meta_tables_pools_summaries_with_mean_differences_only():
    summary_studies = [
        make_summary_study(f"paper{index}", dict(zip("ba", arms, strict=True)))
        for index, arms in enumerate(METAFOR["summaries"])
    ]
    tables = build_meta_tables(make_studies(range(6)) + summary_studies)
    assert tables["pooled"]["k"].to_list() == [12, 12, 6, 6, 6]
    for measure, expected in METAFOR["with_summaries"].items():
        assert_pool_close(tables, measure, expected)


def test_build_meta_tables_matches_the_rma_mv_mean(shared_sample_tables):
    assert_pool_close(shared_sample_tables, "SMD", METAFOR["shared"]["pooled"], RMA_MV_TOLERANCE)


def test_build_meta_tables_matches_the_rma_mv_regressions(shared_sample_tables):
    expected = METAFOR["shared"]["regressions"]
    assert_regressions_close(shared_sample_tables, "SMD", expected, RMA_MV_TOLERANCE)


def test_build_meta_tables_matches_leave1out_of_sample_means(shared_sample_tables):
    refits = shared_sample_tables["leave_one_out"].filter(measure="SMD")
    assert_columns_close(refits, METAFOR["shared"]["leave_one_out"])


def test_build_meta_tables_notes_the_assumed_correlation(shared_sample_tables):
    assert "correlate at 0.5" in shared_sample_tables["pooled"]["note"][0]


def test_build_meta_tables_matches_the_fixed_effect_mean_of_one_sample(single_sample_tables):
    assert_pool_close(single_sample_tables, "SMD", METAFOR["shared"]["one_sample"])


def test_build_meta_tables_omits_between_sample_statistics_for_one_sample(single_sample_tables):
    assert single_sample_tables["pooled"]["tau2"].count() == 0
    assert single_sample_tables["pooled"]["pi_lower"].count() == 0
    assert single_sample_tables["moderators"].is_empty()
    assert single_sample_tables["leave_one_out"].is_empty()
