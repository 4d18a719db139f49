"""Paired, clustered, weighted and longitudinal designs."""

import json

import numpy as np
import polars as pl
import pytest

from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.report.terminal import format_check_summary
from preprocessing_helpers import get_group_scores, preprocess_single_frame

TRIAL = "id,g,t,y|1,a,0,1|1,a,6,2|2,a,0,3|2,a,6,5|3,a,0,4|4,b,0,2|4,b,6,2|5,b,0,5|5,b,6,4"
DOUBLE_SUBMISSION = "id,g,y|7,a,|7,a,1|8,b,2|7,a,3|9,a,4|6,b,5"
RETURN_IN_OTHER_GROUP = "id,g,y|1,a,1|2,a,2|3,b,3|4,b,4|5,b,4|1,b,2"


@pytest.fixture
def survey():
    """240 rows in 4 strata of 3 PSUs. The first PSU has no adults."""
    generator = np.random.default_rng(1)
    rows = np.arange(240)
    return pl.DataFrame(
        {
            "stratum": rows // 60,
            "psu": rows // 20 % 3,
            "g": generator.choice(["a", "b"], 240),
            "y": generator.integers(1, 6, 240),
            "w": generator.uniform(1, 9, 240),
            "adult": (rows >= 20) & (generator.random(240) < 0.8),
        }
    )


def estimate_mean_difference(counts):
    """Return the difference of the two groups' means, and its design-based variance."""
    signs = np.array([1, -1])[counts.cell_group]
    scores = counts.scale.scores[counts.cell_score]
    influence = signs * scores / counts.group_weights[counts.cell_group]
    return influence @ counts.weight, counts.design.compute_variance(influence[:, None])[0]


def relabel_time_points(first, second):
    return TRIAL.replace(",0,", f",{first},").replace(",6,", f",{second},")


def test_build_study_design_matches_paired_t_test():
    generator = np.random.default_rng(1)
    before = generator.integers(1, 5, 30)
    after = before + generator.integers(0, 2, 30)
    ids = [f"P{person}" for person in range(30)] + [f" p{person}" for person in range(30)]
    frame = pl.DataFrame({"id": ids, "y": [*before, *after], "g": np.arange(60) // 30})
    result = preprocess_single_frame(frame, person="id")
    changes = before - after
    expected = (changes.mean(), changes.var(ddof=1) / 30)
    assert estimate_mean_difference(result.counts) == pytest.approx(expected)
    assert result.counts.design.df == 29
    assert result.design_statistics["people"] == 30
    correlation = np.corrcoef(before, after)[0, 1]
    assert result.design_statistics["within_person"] == pytest.approx(correlation, abs=0.02)
    assert not result.warnings


@pytest.mark.parametrize(
    ("keys", "unit_column", "cluster_counts"),
    [({"nested_in": "psu"}, "psu", {"psu": 11}), ({}, "index", {})],
)
def test_add_stratum_sizes_keeps_units_outside_domain(survey, keys, unit_column, cluster_counts):
    result = preprocess_single_frame(
        survey, weight="w", strata="stratum", where={"adult": True}, **keys
    )
    weight = pl.col("w") * pl.col("adult")
    mean = ((weight * pl.col("y")).sum() / weight.sum()).over("g")
    sign = pl.when(g="a").then(1).otherwise(-1)
    residual = sign * weight * (pl.col("y") - mean) / weight.sum().over("g")
    rows = survey.with_row_index().with_columns(residual=residual)
    totals = rows.group_by("stratum", unit_column).agg(pl.sum("residual"))
    variance = totals.group_by("stratum").agg(pl.var("residual") * pl.len())["residual"].sum()
    assert estimate_mean_difference(result.counts)[1] == pytest.approx(variance)
    assert result.counts.group_sizes.sum() == survey["adult"].sum()
    assert result.design_statistics["strata"] == 4
    assert result.design_statistics["units"] == cluster_counts


def test_read_replicate_weights_gives_variance_of_replicate_estimates(survey):
    generator = np.random.default_rng(2)
    names = [f"RW{index}" for index in range(12)]
    frame = survey.with_columns(
        (pl.col("w") * generator.uniform(0.99, 1.01, 240)).alias(name) for name in names
    )
    replicate_weights = {"columns": "RW*", "factor": 0.5}
    result = preprocess_single_frame(frame, weight="w", replicate_weights=replicate_weights)
    estimate, variance = estimate_mean_difference(result.counts)
    replicates = [preprocess_single_frame(frame, weight=name).counts for name in names]
    estimates = np.array([estimate_mean_difference(counts)[0] for counts in replicates])
    assert variance == pytest.approx(0.5 * ((estimates - estimate) ** 2).sum(), rel=0.01)


@pytest.mark.parametrize("nested_in", ["school", ["g", "school"]])
def test_build_study_design_computes_anova_intraclass_correlation(survey, nested_in):
    frame = survey.with_columns(school=pl.int_range(240) // 20, g=pl.int_range(240) // 120)
    residuals = frame.select(pl.col("y") - pl.mean("y").over("g")).to_numpy().reshape(12, 20)
    between = 20 * residuals.mean(axis=1).var(ddof=1)
    within = residuals.var(axis=1, ddof=1).mean()
    result = preprocess_single_frame(frame, nested_in=nested_in)
    expected = (between - within) / (between + 19 * within)
    assert result.design_statistics["icc"] == pytest.approx(expected)
    assert result.design_statistics["units"] == {"school": 12}
    assert result.counts.design.df == 10


def test_build_study_design_notes_clusters_shared_by_arms(survey):
    frame = survey.with_columns(g=pl.int_range(240) // 120)
    assert "`nested_in: [g, psu]`" in preprocess_single_frame(frame, nested_in="psu").notes[0]


def test_read_sampling_units_restarts_numbers_in_each_arm(survey):
    frame = survey.with_columns(g=pl.int_range(240) // 120)
    result = preprocess_single_frame(frame, nested_in=["g", "psu"])
    assert result.design_statistics["units"] == {"psu": 6}


def test_build_study_design_ignores_row_order(survey):
    keys = {"weight": "w", "strata": "stratum", "nested_in": "psu"}
    forward = preprocess_single_frame(survey, **keys).counts.design
    backward = preprocess_single_frame(survey.reverse(), **keys).counts.design
    assert forward.totals.toarray() == pytest.approx(backward.totals.toarray())


def test_assign_groups_crosses_time_last(preprocessor):
    counts = preprocessor.count(TRIAL, group=["T", "g"], time="t", person="id").counts
    assert counts.factors == {"g": tuple("aabb"), "t": ("0", "6", "0", "6")}
    assert counts.group_sizes.tolist() == [3, 2, 2, 2]


def test_build_study_design_weights_for_dropout(preprocessor):
    result = preprocessor.count(TRIAL, time="t", person="id")
    expected = {"arm": "a", "occasion": "6", "people": 2, "share": 2 / 3}
    assert result.design_statistics["retention"][1] == expected
    assert result.design_statistics["dropout_weighted"]
    assert result.counts.group_weights[1] > 2


def test_from_json_restores_design_for_check_summary(preprocessor):
    stored = json.dumps(preprocessor.count(TRIAL, time="t", person="id").to_json())
    text = format_check_summary("trial", PreprocessingResult.from_json(json.loads(stored)))
    assert "5 people, with 9 observations" in text
    assert "3 degrees of freedom" in text
    assert "Seen in a, at 0: 3 (100%); 6: 2 (67%)" in text


@pytest.mark.parametrize(
    ("first", "second", "keys"),
    [
        ("week 2", "Week 10", {}),
        ("-7", "-1", {}),
        ("2020-12-01", "2021-01-15", {}),
        ("pre", "post", {"order": {"t": ["PRE", "post"]}}),
    ],
)
def test_assign_groups_orders_time_points(preprocessor, first, second, keys):
    result = preprocessor.count(relabel_time_points(first, second), time="t", person="id", **keys)
    assert result.counts.factors["t"][:2] == (first, second)


@pytest.mark.parametrize(("first", "second"), [("pre", "post"), ("2 weeks", "1 month")])
def test_assign_groups_rejects_time_points_without_evident_order(preprocessor, first, second):
    error = preprocessor.get_error(relabel_time_points(first, second), time="t", person="id")
    assert error.key == "order"


@pytest.mark.parametrize("name", ["id", "participant_id", "Subject", "PROLIFIC_PID"])
def test_validate_no_undeclared_repeats_rejects_duplicate_ids(preprocessor, name):
    error = preprocessor.get_error(f"{name},g,y|7,a,1|8,b,2|7,a,3")
    assert error.key == "person"
    assert all(remedy in str(error) for remedy in (f"`person: {name}`", "`repeats", "`person: []`"))


@pytest.mark.parametrize(
    ("lines", "keys", "respondent_count"),
    [
        ("id,g,y|7,a,1|8,b,2|7,a,3", {"person": []}, 3),
        ("id,g,y|7,a,1|8,b,2|7,a,|,a,1|,b,2", {}, 4),
        ("id,g,y,n|7,a,1,5|7,b,2,6", {"count": "n"}, 11),
        ("subject,y|art,1|art,2|maths,3", {"group": "subject"}, 3),
    ],
)
def test_validate_no_undeclared_repeats_accepts_independent_rows(
    preprocessor, lines, keys, respondent_count
):
    counts = preprocessor.count(lines, **keys).counts
    assert counts.group_sizes.sum() == respondent_count
    assert counts.design is None


@pytest.mark.parametrize(
    ("repeats", "scores", "has_design"),
    [("first", [1, 4], False), ("last", [3, 4], False), ("keep", [1, 3, 4], True)],
)
def test_find_person_exclusions_applies_repeats(preprocessor, repeats, scores, has_design):
    result = preprocessor.count(DOUBLE_SUBMISSION, person="id", repeats=repeats)
    assert get_group_scores(result)["a"] == scores
    assert (result.counts.design is not None) == has_design
    assert bool(result.design_statistics) == has_design


@pytest.mark.parametrize(
    ("lines", "rows", "problem"),
    [(DOUBLE_SUBMISSION, (3, 5), "several rows"), (RETURN_IN_OTHER_GROUP, (2, 7), "two groups")],
)
def test_find_person_exclusions_rejects_repeats_by_default(preprocessor, lines, rows, problem):
    error = preprocessor.get_error(lines, person="id")
    assert (error.key, error.rows) == ("repeats", rows)
    assert problem in str(error)


def test_find_person_exclusions_excludes_return_in_other_group(preprocessor):
    result = preprocessor.count(RETURN_IN_OTHER_GROUP, person="id", repeats="first")
    assert get_group_scores(result) == {"a": [1, 2], "b": [3, 4, 4]}
    assert "row 7, a person took part again" in result.warnings[0]


def test_find_person_exclusions_keeps_return_in_other_group_on_request(preprocessor):
    result = preprocessor.count(RETURN_IN_OTHER_GROUP, person="id", repeats="keep")
    assert result.design_statistics["people"] == 5


def test_find_person_exclusions_keeps_pairs(preprocessor):
    result = preprocessor.count("id,g,y|1,a,1|1,b,2|2,a,3|2,b,4|2,b,5", person="id", repeats="last")
    assert get_group_scores(result) == {"a": [1, 3], "b": [2, 5]}


def test_build_study_design_warns_about_ids_that_restart_in_each_group(survey):
    frame = survey.with_columns(id=pl.int_range(pl.len()).over("g"))
    assert "`person: [g, id]`" in preprocess_single_frame(frame, person="id").warnings[0]


def test_encode_people_combines_several_id_columns(survey):
    frame = survey.with_columns(id=pl.int_range(pl.len()).over("g"))
    assert preprocess_single_frame(frame, person=["g", "id"]).counts.design is None


def test_find_zero_weight_rows_excludes_rows(preprocessor):
    result = preprocessor.count('g,y,w|a,1,"1,5"|a,2,0|b,3,2|b,4,6', weight="w")
    assert result.exclusions == {"weight of 0": 1}
    assert result.counts.weight.tolist() == [1.5, 2, 6]


@pytest.mark.parametrize(
    ("lines", "keys", "key", "message"),
    [
        ("g,y,w|a,1,1|b,2,", {"weight": "w"}, "weight", "row 3: '': no weight"),
        ("g,y,w|a,1,1|b,2,-9", {"weight": "w"}, "weight", "row 3: '-9': a negative weight"),
        ('g,y,w|a,1,950|b,2,"1,200"', {"weight": "w"}, "weight", "decimals or thousands"),
        ("g,y,s|a,1,1|a,2,1|b,2,2|b,3,3", {"nested_in": "s"}, "nested_in", "'a' come from one 's'"),
        ("g,y,s|a,1,1|a,2,|b,2,2", {"nested_in": "s"}, "nested_in", "row 3: '': empty"),
        ("g,y,s|a,1,1|b,2,1|b,2,2", {"strata": "s"}, "strata", "'2': a stratum with one unit"),
        (
            "g,y,s,c|a,1,1,1|a,2,1,2|b,2,2,3|b,3,2,4",
            {"nested_in": ["c", "s"]},
            "nested_in",
            "`nested_in: [s, c]`",
        ),
        (
            "id,g,y,s|1,a,1,1|1,b,2,2|2,a,2,2|3,b,3,1",
            {"person": "id", "nested_in": "s"},
            "person",
            "`person: [s, id]`",
        ),
        (TRIAL.replace("|4,", "|1,"), {"person": "id", "time": "t"}, "person", "`person: [g, id]`"),
        (
            "g,y,w,r1,r2|a,1,50,0,2|b,2,70,2,0",
            {"weight": "w", "replicate_weights": {"columns": "r*", "factor": 1}},
            "replicate_weights",
            "not factors",
        ),
    ],
)
def test_build_study_design_rejects_invalid_design(preprocessor, lines, keys, key, message):
    error = preprocessor.get_error(lines, **keys)
    assert error.key == key
    assert message in str(error)


def test_suggest_design_keys_names_unused_design_columns(preprocessor):
    hints = preprocessor.count("g,y,WTMEC2YR,SDMVSTRA,school,wave,height|a,1,,,,,|b,2,,,,,").hints
    expected = ["weight: WTMEC2YR", "strata: SDMVSTRA", "nested_in: school", "time: wave"]
    assert [hint.split("`")[1] for hint in hints] == expected
