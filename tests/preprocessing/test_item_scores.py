"""How answers are read and scored, and the reliability of items."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from beyondmeans.counts import ScoreScale
from beyondmeans.errors import InsufficientDataError
from beyondmeans.preprocessing.score_grid import restore_sums
from preprocessing_helpers import build_data_config, get_group_scores

TWO_ITEMS = {"items": ["a", "b"], "unit": "sum"}
THREE_ITEMS = {"items": ["a", "b", "c"], "reverse": "B", "missing": "99", "unit": "sum"}
INCOMPLETE_ROWS = "g,a,b,c|x,1,5,2|x,4,,5|y,2,99,|y,,,|y,5,1,5|,1,1,1"
FREQUENCY_LABELS = ["0", "1", "2-5", "6-9", "10+"]
SIX_POINTS = {"min": 1, "max": 6}
SCORE_OR_ITEM = pytest.mark.parametrize("keys", [{}, {"items": "y"}], ids=["score", "item"])


def list_scores(result):
    """Return all scores, by group and then ascending."""
    counts = result.counts
    return np.repeat(counts.scale.scores[counts.cell_score], counts.count).tolist()


def build_mean_keys(item_count):
    return {"scale": {"n_items": item_count, "min": 1, "max": 5}, "unit": "mean"}


def write_dont_know_file(preprocessor, code):
    columns = {"g": list("xxzz"), "y": [1.0, code, 5, 2]}
    return preprocessor.write_spss(columns, {"y": {1: "never", code: "Don’t know"}})


def simulate_items(reversed_indices):
    """Return 300 complete answers to five items, and a file with one more, incomplete row."""
    generator = np.random.default_rng(1)
    traits = generator.normal(3, 1, (300, 1))
    answers = np.clip(np.round(generator.normal(traits, 1, (300, 5))), 1, 5)
    answers[:, reversed_indices] = 6 - answers[:, reversed_indices]
    rows = [f"{index % 2}," + ",".join(map(str, row)) for index, row in enumerate(answers)]
    return answers, "|".join(["g,a,b,c,d,e", *rows, "0,1,,5,1,5"])


def test_score_items_reverses_and_sums_complete_rows(preprocessor):
    result = preprocessor.count(INCOMPLETE_ROWS, **THREE_ITEMS)
    assert list_scores(result) == [4, 15]
    assert result.counts.table.shape == (2, 13)
    assert result.exclusions == {
        "no value for 'g'": 1,
        "no answer": 1,
        "fewer than 3 of 3 items answered": 2,
    }


def test_score_items_prorates_with_min_items(preprocessor):
    result = preprocessor.count(INCOMPLETE_ROWS, **THREE_ITEMS, min_items=2)
    assert list_scores(result) == [4, 14, 15]


def test_score_items_prorates_by_answered_range(preprocessor):
    keys = {"per_item": {"b": {"max": 3}}, "min_items": 1}
    result = preprocessor.count("g,a,b|x,,3|z,3,", **TWO_ITEMS, **keys)
    assert get_group_scores(result) == {"x": [8], "z": [5]}


def test_score_items_reverses_item_within_its_range(preprocessor):
    rows = "|".join(f"{'xz'[row // 6]},{row % 5 + 1},{row % 3 + 1}" for row in range(12))
    result = preprocessor.count(
        f"g,a,b|{rows}", **TWO_ITEMS, reverse="b", per_item={"B": {"max": 3}}
    )
    assert get_group_scores(result)["x"] == [2, 4, 4, 4, 7, 7]
    assert result.counts.scale.scores.tolist() == [2, 3, 4, 5, 6, 7, 8]


def test_score_items_applies_per_item_codes(preprocessor):
    per_item = {"b": {"missing": 5, "labels": {8: 4}}}
    result = preprocessor.count("g,a,b|x,5,8|x,1,5|z,4,1", **TWO_ITEMS, per_item=per_item)
    assert get_group_scores(result) == {"x": [9], "z": [5]}


def test_score_items_rounds_sliders_to_coarser_step(preprocessor):
    keys = {"scale": {"min": 0, "max": 100, "step": 5}, "off_grid": "round", "items": ["a", "b"]}
    result = preprocessor.count("g,a,b|x,3,99|z,41,52", **keys)
    assert get_group_scores(result) == {"x": [52.5], "z": [45]}


def test_score_items_warns_about_blocks_listed_as_items(preprocessor):
    [result] = preprocessor.run("g,a,b|x,1,|z,,2", **TWO_ITEMS)
    assert "`wide`" in result.warnings[0]


@pytest.mark.parametrize(
    "text",
    ["4", "4.0", '"4,0"', " 4 ", "4e0", "４", "AGREE ", "4 (agree)", "4 - Agree", "Agree (4)"],
)
def test_read_answers_parses_spellings_of_answer(preprocessor, text):
    assert list_scores(preprocessor.count(f"g,y|x,1|y,{text}", labels={"Agree": 4})) == [1, 4]


@pytest.mark.parametrize("text", ["", "NA", "n/a", ".", "NaN", "-9.0", "unsure", "-9 (skipped)"])
def test_read_answers_parses_spellings_of_no_answer(preprocessor, text):
    result = preprocessor.count(f"g,y|x,1|y,2|y,{text}", missing=[-9, "Unsure"])
    assert result.exclusions == {"no answer": 1}


@pytest.mark.parametrize(
    ("text", "suggested_key"),
    [
        ("99", "missing"),
        ("0", "scale"),
        ("2.5", "off_grid"),
        ("2.5", "step"),
        *((text, "labels") for text in ["Agre", "None", "2-3 times", "2 hours", "inf", "1_0"]),
        *((text, "labels") for text in ["Room 3", "More than 5"]),
    ],
)
@SCORE_OR_ITEM
def test_count_rows_rejects_invalid_answer(preprocessor, text, suggested_key, keys):
    error = preprocessor.get_error(f"g,y|x,1||y,2|y,{text}", **keys)
    assert str(error).startswith(f"data.csv, column 'y', row 5: '{text}'")
    assert f"`{suggested_key}" in str(error)


def test_read_answers_maps_list_of_labels_by_position(preprocessor):
    assert list_scores(preprocessor.count("g,y|x,0|y,2-5", labels=FREQUENCY_LABELS)) == [1, 3]


def test_read_answers_rejects_number_outside_list_of_numeric_labels(preprocessor):
    error = preprocessor.get_error("g,y|x,0|y,4", labels=FREQUENCY_LABELS)
    assert (error.key, error.rows) == ("score", (3,))


def test_read_answers_parses_number_after_end_anchor(preprocessor):
    result = preprocessor.count('g,y|x,Not a bit 1|x,"Not a bit\n1"|z,Very5|z,3')
    assert get_group_scores(result) == {"x": [1, 1], "z": [3, 5]}


@pytest.mark.parametrize("keys", [{}, {"items": "Q0"}])
def test_read_answers_recognizes_json_cells(preprocessor, keys):
    assert "JSON" in str(preprocessor.get_error('g,y|x,"{""Q0"":1}"', **keys))


def test_read_answers_warns_about_missing_code_on_scale(preprocessor):
    assert "`missing` removed 3" in preprocessor.count("g,y|x,1|y,2|y,3", missing=3).warnings[0]


@pytest.mark.parametrize(
    ("keys", "scores"), [({}, [1]), ({"scale": SIX_POINTS, "labels": {"don't know": 6}}, [1, 6])]
)
def test_read_answers_scores_dont_know_beyond_options_only_if_declared(preprocessor, keys, scores):
    result = preprocessor.count(write_dont_know_file(preprocessor, 6), **keys)
    assert get_group_scores(result)["x"] == scores


@pytest.mark.parametrize("has_value_labels", [True, False])
def test_read_answers_rejects_dont_know_at_end_of_scale(preprocessor, has_value_labels):
    data = "g,y|x,1|z,6 (don't know)"
    if has_value_labels:
        data = write_dont_know_file(preprocessor, 6)
    error = preprocessor.get_error(data, scale=SIX_POINTS)
    assert error.key == "score"
    assert "yet an end of the scale" in str(error)


def test_read_answers_warns_about_dont_know_inside_scale(preprocessor):
    result = preprocessor.count(write_dont_know_file(preprocessor, 3))
    assert "scored as a point" in result.warnings[0]


@pytest.mark.parametrize(
    ("off_grid", "scores", "excluded_count"), [("round", [1, 2, 4], 0), ("drop", [1, 2], 1)]
)
@SCORE_OR_ITEM
def test_count_rows_applies_off_grid(preprocessor, off_grid, scores, excluded_count, keys):
    result = preprocessor.count("g,y|x,1|y,2|y,3.7", off_grid=off_grid, **keys)
    assert list_scores(result) == scores
    assert sum(result.exclusions.values()) == excluded_count


@pytest.mark.parametrize(
    ("lines", "keys", "suggestion"),
    [
        ("g,y|x,4|x,9|y,12|y,15", build_mean_keys(3), "`unit: sum`"),
        (
            "g,y|x,1.33|y,2",
            {"scale": {"n_items": 3, "min": 0, "max": 3}, "unit": "sum"},
            "`unit: mean`",
        ),
    ],
)
def test_validate_score_range_suggests_unit_despite_rounding(preprocessor, lines, keys, suggestion):
    error = preprocessor.get_error(lines, off_grid="round", **keys)
    assert error.key == "score"
    assert suggestion in str(error)


@pytest.mark.parametrize(
    ("lines", "item_count", "row"), [("g,y|x,4.33|y,4.2", 6, 3), ("g,y|x,4.3|y,2.1", 21, 2)]
)
def test_score_column_rejects_mean_without_unique_score(preprocessor, lines, item_count, row):
    error = preprocessor.get_error(lines, **build_mean_keys(item_count))
    assert error.key == "score"
    assert row in error.rows


@pytest.mark.parametrize(
    ("means", "sums"),
    [
        ([1.33, 2.3333332538604736, 3.667, 4], [4, 7, 11, 12]),
        ([float(np.float32(2.67)), float(np.float32(4.33)), 4], [8, 13, 12]),
    ],
)
def test_score_column_restores_means_of_mixed_and_single_precision(preprocessor, means, sums):
    rows = [f"{group},{mean}" for group, mean in zip("xxzz", means, strict=False)]
    result = preprocessor.count("|".join(["g,y", *rows]), **build_mean_keys(3))
    assert list_scores(result) == pytest.approx([total / 3 for total in sums])


@pytest.mark.parametrize(("step", "score_count"), [(4, 26), (2.5, 41), (0.1, 1001)])
def test_score_column_uses_declared_step(preprocessor, step, score_count):
    scores = [round(step * index, 3) for index in (2, 3, 9, 13, 18, 24)]
    lines = "g,y|z,100|" + "|".join(f"x,{score}" for score in scores)
    result = preprocessor.count(lines, scale={"min": 0, "max": 100, "step": step})
    assert result.counts.scale.size == score_count
    assert get_group_scores(result) == {"x": scores, "z": [100]}


@pytest.mark.parametrize("low", [0.5, 0.25])
@pytest.mark.parametrize("keys", [{"items": ["a", "b", "c"]}, {"unit": "mean"}])
def test_count_rows_scores_half_steps(preprocessor, low, keys):
    scale = {"n_items": 3, "min": low, "max": low + 4, "step": 0.5}
    answers = {"x": [low, low + 0.5, low + 3.5], "z": [low + 1, low + 1, low + 1.5]}
    rows = [f"{group},{a},{b},{c},{(a + b + c) / 3:.2f}" for group, (a, b, c) in answers.items()]
    result = preprocessor.count("|".join(["g,a,b,c,y", *rows]), scale=scale, **keys)
    expected = {group: [round(sum(row) / 3, 3)] for group, row in answers.items()}
    assert get_group_scores(result) == expected


def test_count_rows_rejects_constant_score(preprocessor):
    error = preprocessor.get_error("g,y|x,3|y,3")
    assert (type(error), error.key) == (InsufficientDataError, "score")


@given(
    item_count=st.integers(2, 60),
    decimal_count=st.integers(2, 8),
    to_integer=st.sampled_from([round, math.trunc]),
    data=st.data(),
)
def test_restore_sums_inverts_rounding_and_truncation(item_count, decimal_count, to_integer, data):
    sums = data.draw(
        st.lists(st.integers(-3 * item_count, 7 * item_count), min_size=1, max_size=20)
    )
    power = 10**decimal_count
    means = np.array([to_integer(Fraction(total * power, item_count)) / power for total in sums])
    decimal_counts = np.full(len(sums), float(decimal_count))
    assert restore_sums(means, decimal_counts, item_count).tolist() == sums


def test_compute_reliability_matches_definitions(preprocessor):
    answers, lines = simulate_items([])
    result = preprocessor.count(lines, items=list("abcde"), min_items=3)
    totals = answers.sum(axis=1)
    alpha = 5 / 4 * (1 - answers.var(axis=0).sum() / totals.var())
    correlations = [np.corrcoef(item, totals - item)[0, 1] for item in answers.T]
    assert result.cronbach_alpha == pytest.approx(alpha)
    assert list(result.item_rest_correlations.values()) == pytest.approx(correlations)
    assert not result.warnings


@pytest.mark.parametrize(("indices", "start"), [([2], "'c' runs"), ([0, 3], "'a', 'd' run")])
def test_compute_reliability_warns_about_missing_reverse_keys(preprocessor, indices, start):
    _, lines = simulate_items(indices)
    assert preprocessor.count(lines, items=list("abcde")).warnings[0].startswith(start)


@pytest.mark.parametrize(("indices", "reverse"), [([2], ["c"]), ([0, 3], ["a", "d"])])
def test_compute_reliability_accepts_declared_reverse_keys(preprocessor, indices, reverse):
    _, lines = simulate_items(indices)
    assert not preprocessor.count(lines, items=list("abcde"), reverse=reverse).warnings


@pytest.mark.parametrize(
    ("keys", "key"),
    [
        ({"reverse": "d"}, "reverse"),
        ({"items": ["a", "a"]}, "items"),
        ({"covariates": "g"}, "group"),
        ({"min_items": 4}, "min_items"),
        ({"labels": ["no", "yes"]}, "labels"),
        ({"labels": {"unsure": 9}}, "labels"),
        ({"recode": {"h": {"x": "y"}}}, "recode"),
        ({"scale": {"n_items": 4, "min": 1, "max": 5}}, "scale.n_items"),
        ({"scale": {"min": 0, "max": 400}}, "scale"),
        ({"items": None, "counts": ["a", "b"]}, "counts"),
        ({"items": None, "score": "y", "reverse": "y"}, "items"),
    ],
)
def test_data_config_rejects_contradictory_scoring_keys(keys, key):
    with pytest.raises(ValidationError) as raised:
        build_data_config(**{"items": ["a", "b", "c"]} | keys)
    assert raised.value.errors()[0]["ctx"]["error"].key == key


def test_score_scale_str_differs_if_possible_scores_do():
    scales = [
        ScoreScale(3, 1, 5),
        ScoreScale(3, 1, 5, item_step=0.5),
        ScoreScale(3, 1, 5, "mean", 1, 3, 13),
    ]
    assert str(scales[0]) == "mean of 3 items from 1 to 5"
    assert len(set(map(str, scales))) == 3
