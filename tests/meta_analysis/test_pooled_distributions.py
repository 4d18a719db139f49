"""Tests of stacking several studies into one pooled study."""

from dataclasses import replace

import numpy as np
import pytest

from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts, ScoreScale
from beyondmeans.meta_analysis.export import build_meta_tables
from beyondmeans.meta_analysis.pooled_distributions import build_pooled_studies
from simulated_studies import load_reference, make_counted_study, make_summary_study, simulate_sites

TABLES = np.array([study["table"] for study in load_reference("metafor")["studies"]])


def make_studies(tables):
    return [make_counted_study(f"s{index}", table) for index, table in enumerate(tables)]


def make_studies_that_add_no_sample():
    """Return a summary, a study on another scale, and a second study of the sample "s0"."""
    arm = {"n": 20, "mean": 3, "sd": 2}
    summed_counts = CellCounts.from_table(TABLES[2], ScoreScale(3, 0, 3, "sum"), ("b", "a"))
    return [
        make_summary_study("paper", {"b": arm, "a": arm}),
        make_counted_study("summed", summed_counts),
        make_counted_study("again", TABLES[3], sample="s0"),
    ]


def test_build_pooled_studies_reproduces_the_pooled_mean_difference_and_its_error():
    studies = make_studies(TABLES)
    (pooled_study,) = build_pooled_studies(studies)
    counts = pooled_study.preprocessing.counts
    signed_scores = np.where(counts.cell_group == 0, 1, -1) * counts.scale.scores[counts.cell_score]
    influence = signed_scores / counts.group_weights[counts.cell_group]
    se = counts.design.compute_variance(influence[:, None])[0] ** 0.5
    expected = build_meta_tables(studies)["pooled"].row(0, named=True)
    assert counts.weight @ influence == pytest.approx(expected["estimate"], abs=expected["se"] / 5)
    assert se == pytest.approx(expected["se"], rel=0.1)


def test_build_pooled_studies_sums_the_counts_with_a_sampling_unit_for_each_study():
    (pooled_study,) = build_pooled_studies(make_studies(TABLES))
    counts = pooled_study.preprocessing.counts
    assert pooled_study.study_id == "mood"
    assert counts.groups == ("b", "a")
    assert counts.table.tolist() == TABLES.sum(axis=0).tolist()
    assert counts.design.df == 11
    assert pooled_study.preprocessing.design_statistics["units"] == {"study": 12}


def test_build_pooled_studies_weights_equal_sized_studies_equally_despite_their_sds():
    tables = np.array([[[9, 1, 0], [8, 2, 0]], [[4, 2, 4], [5, 0, 5]], [[2, 5, 3], [6, 3, 1]]])
    (pooled_study,) = build_pooled_studies(make_studies(tables))
    assert pooled_study.preprocessing.counts.proportions == pytest.approx(tables.mean(axis=0) / 10)


def test_build_pooled_studies_is_not_confounded_by_unequal_allocation():
    low = np.array([8, 4, 2, 1])
    high = np.array([1, 2, 4, 8])
    tables = [[low, 9 * low], [9 * high, high], [5 * high, high]]
    (pooled_study,) = build_pooled_studies(make_studies(tables))
    first, second = pooled_study.preprocessing.counts.proportions
    assert first == pytest.approx(second)


def test_build_pooled_studies_counts_people_in_both_arms_once():
    paired_studies = [
        replace(study, preprocessing=replace(study.preprocessing, design_statistics={"people": 60}))
        for study in simulate_sites(3)
    ]
    statistics = build_pooled_studies(paired_studies)[0].preprocessing.design_statistics
    assert statistics["people"] == 180
    assert statistics["observations"] == 360


def test_build_pooled_studies_needs_three_samples_with_scores_on_one_scale():
    assert build_pooled_studies(make_studies(TABLES[:2]) + make_studies_that_add_no_sample()) == []


def test_build_pooled_studies_treats_studies_of_one_sample_as_one_unit():
    studies = make_studies(TABLES[:3]) + make_studies_that_add_no_sample()
    (pooled_study,) = build_pooled_studies(studies)
    assert pooled_study.preprocessing.design_statistics["units"] == {"study": 3}
    assert "4 studies: s0, s1, s2, again" in pooled_study.preprocessing.notes[0]


def test_build_pooled_studies_gives_each_comparison_a_distinct_safe_id():
    pooled_studies = build_pooled_studies(simulate_sites(3, ("c", "b", "a"), outcome="../Mood"))
    study_ids = {study.study_id.casefold() for study in pooled_studies}
    assert len(study_ids) == 2
    assert not any("/" in study_id for study_id in study_ids)


def test_build_meta_tables_names_the_pooled_study_of_each_effect():
    studies = simulate_sites(3, ("c", "b", "a"), outcome="../Mood")
    effects = build_meta_tables(studies)["effects"].drop_nulls("stacked_in")
    assert dict(effects.select("stacked_in", "grp1").rows()) == {
        study.study_id: study.preprocessing.counts.groups[0]
        for study in build_pooled_studies(studies)
    }


def test_build_pooled_studies_gives_a_valid_two_group_config():
    factors = {"arm": ("b", "b", "a", "a"), "site": ("x", "y", "x", "y")}
    studies = [
        make_counted_study(
            str(index),
            CellCounts.from_table(np.vstack(TABLES[[index, index + 3]]), factors=factors),
            cutoffs=[2 + index],
            contrasts={"x": {"first": {"arm": "b"}, "second": {"arm": "a"}}},
            outcome="group",
        )
        for index in range(3)
    ]
    (pooled_study,) = build_pooled_studies(studies)
    config = pooled_study.config
    assert config.reference == "a"
    assert config.models == ["full"]
    assert config.contrasts == {}
    assert config.cutoffs == [2, 3, 4]
    assert StudyConfig.model_validate(config.model_dump(mode="json")) == config


def test_build_pooled_studies_warns_that_covariates_are_ignored():
    counts = replace(
        CellCounts.from_table(np.vstack(TABLES[4:6]), groups=("b", "a")),
        pattern_group=np.array([0, 0, 1, 1]),
        regressors=np.array([[0.0], [1], [0], [1]]),
        terms=("age",),
    )
    adjusted_study = make_counted_study("adjusted", counts, covariates="age")
    (pooled_study,) = build_pooled_studies([*make_studies(TABLES[:2]), adjusted_study])
    assert "not adjusted for the covariates of adjusted" in pooled_study.preprocessing.warnings[0]
