"""Tests of which effects the exported tables pool, and of their labels and notes."""

from dataclasses import replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from beyondmeans.counts import CellCounts, ScoreScale
from beyondmeans.io.csv_tables import read_csv_table, serialize_csv_table
from beyondmeans.meta_analysis.export import build_meta_tables
from beyondmeans.meta_analysis.export_schemas import META_SCHEMAS
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.steps.study_plan import plan_studies
from simulated_studies import load_reference, make_counted_study, simulate_sites

TABLES = [study["table"] for study in load_reference("metafor")["studies"]]


def get_exclusion_reasons(tables):
    return dict(tables["left_out"].iter_rows())


def make_uncounted_study(name, **preprocessing_attributes):
    preprocessing = PreprocessingResult(**preprocessing_attributes)
    return replace(make_counted_study(name, TABLES[0]), preprocessing=preprocessing)


def build_tables_with_moderator(values):
    return build_meta_tables(
        [
            make_counted_study(str(index), TABLES[index], moderators={"x": value})
            for index, value in enumerate(values)
        ]
    )


def test_build_meta_tables_gives_covariances_within_each_study_and_measure():
    tables = build_meta_tables(simulate_sites(2, ("c", "b", "a")))
    effects = tables["effects"].rows_by_key("es_id", named=True, unique=True)
    assert len(tables["vcov"]) == 2 * 5 * 3
    for first_id, second_id, covariance in tables["vcov"].iter_rows():
        first = effects[first_id]
        second = effects[second_id]
        assert first["study"] == second["study"]
        assert first["measure"] == second["measure"]
        if first_id == second_id:
            assert covariance == first["vi"]
        else:
            assert 0 < covariance < 2 * first["vi"]


@pytest.mark.parametrize(
    ("config_keys", "remedy"),
    [
        ({"reference": None}, "Add `reference`"),
        ({"reference": "aa"}, "Did you mean 'a'?"),
        ({"reference": "b"}, "the other way round"),
        ({"outcome": "sleep"}, "the same `outcome`"),
    ],
)
def test_build_meta_tables_gives_an_unpooled_study_a_remedy(config_keys, remedy):
    study = make_counted_study("unpooled", TABLES[0], **config_keys)
    tables = build_meta_tables([*simulate_sites(2), study])
    reasons = get_exclusion_reasons(tables)
    assert list(reasons) == ["unpooled"]
    assert remedy in reasons["unpooled"]
    assert tables["pooled"]["k"].to_list() == [2] * 5


def test_build_meta_tables_lists_uncounted_studies_in_order_with_their_reasons():
    skipped = make_uncounted_study("tiny", skipped="It has one group.")
    failed = make_uncounted_study("broken", failure="No such file.")
    tables = build_meta_tables([skipped, *simulate_sites(2), failed])
    assert tables["left_out"].rows() == [
        ("tiny", "It has one group."),
        ("broken", "Its data could not be counted. No such file."),
    ]


def test_build_meta_tables_notes_a_reversed_comparison_on_the_pool():
    reversed_study = make_counted_study("reversed", TABLES[0], reference="b")
    tables = build_meta_tables([*simulate_sites(2), reversed_study])
    assert "the other way round" in tables["pooled"]["note"][0]


def test_build_meta_tables_includes_a_study_whose_fit_failed():
    first, second = simulate_sites(2)
    tables = build_meta_tables([first, replace(second, failure="No convergence.")])
    assert set(tables["pooled"]["k"]) == {2}


def test_build_meta_tables_pools_mean_differences_within_one_scale_and_unit():
    scales = {
        "x": ScoreScale(3, 0, 3),
        "y": ScoreScale(3, 0, 3),
        "summed": ScoreScale(3, 0, 3, "sum"),
    }
    studies = [
        make_counted_study(name, CellCounts.from_table(table, scale, ("b", "a")))
        for (name, scale), table in zip(scales.items(), TABLES, strict=False)
    ]
    tables = build_meta_tables(studies)
    assert tables["pooled"]["k"].to_list() == [2, 3, 3, 3, 3]
    reason = get_exclusion_reasons(tables)["summed"]
    assert reason.startswith("Not pooled: MD of b − a. No other study has the same scale")


def test_build_meta_tables_notes_an_undefined_effect_on_its_pool():
    separated_study = make_counted_study("separated", [[0] * 8 + [3, 3], [3, 3] + [0] * 8])
    tables = build_meta_tables([*simulate_sites(2), separated_study])
    assert tables["pooled"]["k"].to_list() == [3, 3, 2, 3, 2]
    assert "1 of 3 studies gave no estimate" in tables["pooled"]["note"][2]


def test_build_meta_tables_pools_labels_that_differ_in_case_spacing_and_order():
    table = [*TABLES[0], TABLES[1][0]]
    config_keys = {
        "reference": None,
        "contrasts": {"x": {"first": ["low dose", "high"], "second": "none"}},
    }
    studies = [
        make_counted_study("1", table, ("Low dose", "High", "None"), **config_keys),
        make_counted_study("2", table, ("high", "lowdose", "none"), outcome="Mood ", **config_keys),
    ]
    pools = build_meta_tables(studies)["pooled"].select("outcome", "grp1", "grp2", "k")
    assert set(pools.rows()) == {("mood", "Low dose + High", "None", 2)}


def test_build_meta_tables_pools_labels_that_differ_in_typography():
    studies = [
        make_counted_study("hyphen", TABLES[0], ("18-25", "a")),
        make_counted_study("dash", TABLES[1], ("18–25", "a")),
    ]
    assert set(build_meta_tables(studies)["pooled"].select("grp1", "k").rows()) == {("18-25", 2)}


def test_build_meta_tables_keeps_the_labels_of_distinct_groups_and_outcomes():
    table = [[5, 9, 4], [8, 3, 6], [2, 7, 7]]
    studies = [
        make_counted_study("first", table, ("x + y", "y + x", "a")),
        make_counted_study("second", table[1:], ("B", "A"), outcome="z"),
    ]
    effects = build_meta_tables(studies)["effects"].filter(measure="MD")
    assert effects.select("grp1", "grp2").rows() == [("x + y", "a"), ("y + x", "a"), ("B", "A")]


def test_build_meta_tables_distinguishes_contrasts_of_columns_with_the_same_levels():
    factors = {"drug": ("no", "no", "yes", "yes"), "stress": ("no", "yes", "no", "yes")}
    counts = CellCounts.from_table([[5, 9, 4], [8, 3, 6], [2, 7, 7], [4, 4, 9]], factors=factors)
    contrasts = {name: {"first": {name: "yes"}, "second": {name: "no"}} for name in factors}
    study = make_counted_study("study", counts, reference=None, contrasts=contrasts)
    effects = build_meta_tables([study])["effects"].filter(measure="MD")
    assert effects["grp1"].to_list() == ["drug: yes", "stress: yes"]


def test_build_meta_tables_prefixes_a_moderator_named_like_a_column():
    moderators = {"YI": "7", "moderator_yi": "8", "year ": "2002"}
    last_study = make_counted_study("last", TABLES[0], moderators=moderators)
    studies = [*simulate_sites(21, moderators={"Year": "2001"}), last_study]
    effects = build_meta_tables(studies)["effects"]
    assert effects.schema["yi"] == pl.Float64
    assert effects.columns[-3:] == ["Year", "moderator_YI", "moderator_moderator_yi"]
    assert effects.row(0)[-3:] == ("2001", None, None)
    assert effects.row(-1)[-3:] == ("2002", "7", "8")


@pytest.mark.parametrize("site_count", [0, 3])
def test_build_meta_tables_returns_tables_that_round_trip_through_csv(site_count):
    studies = simulate_sites(site_count, ("=1+1", "01", "a"), moderators={"@dose": "-5"})
    tables = build_meta_tables(studies)
    assert list(tables) == list(META_SCHEMAS)
    for name, table in tables.items():
        restored = read_csv_table(serialize_csv_table(table), META_SCHEMAS[name])
        assert_frame_equal(restored, table, check_exact=True, check_dtypes=False)


@pytest.mark.parametrize(
    ("has_unsplit_entry", "study_count", "sample_count"), [(False, 2, 2), (True, 3, 1)]
)
def test_build_meta_tables_treats_sites_as_one_sample_only_beside_an_unsplit_entry(
    has_unsplit_entry, study_count, sample_count
):
    unsplit = make_counted_study("unsplit", TABLES[0], sample="panel")
    entries = {"waves": unsplit.config.model_copy(update={"split_by": "wave"})}
    preprocessing_results = [[replace(unsplit.preprocessing, split_value=wave) for wave in "12"]]
    if has_unsplit_entry:
        entries["unsplit"] = unsplit.config
        preprocessing_results.append([unsplit.preprocessing])
    studies = [study for _, study in plan_studies(entries, preprocessing_results)]
    pools = build_meta_tables(studies)["pooled"].select("k", "samples")
    assert set(pools.rows()) == {(study_count, sample_count)}


@pytest.mark.parametrize(
    ("values", "slope_name"),
    [
        (["1", "2.5", "-3e1", "NA"], "x"),
        (["Web", "lab", "web ", "Lab"], "x: Web vs lab"),
        (["1,200", "800", "1,200", "800"], "x: 800 vs 1,200"),
    ],
)
def test_build_meta_tables_codes_a_moderator_as_numeric_or_categorical(values, slope_name):
    terms = build_tables_with_moderator(values)["moderators"].filter(measure="MD")["term"]
    assert terms.to_list() == ["intercept", slope_name]


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (["2020", "2020.0", "2020", ""], "It does not vary"),
        (["p", "q", "r", "s"], "It needs more than 4"),
    ],
)
def test_build_meta_tables_notes_why_a_moderator_is_not_tested(values, reason):
    tables = build_tables_with_moderator(values)
    assert tables["moderators"].is_empty()
    assert reason in tables["pooled"]["note"][0]
