"""Evidence that the declared scale is not the real one."""

import numpy as np
import pytest

from beyondmeans.preprocessing.scale_validation import ScaleMismatchError
from preprocessing_helpers import get_group_scores

ITEMS = {"items": ["a", "b"], "unit": "sum"}
GAPS = "g,a,b|" + "|".join(f"{group},{code},{code}" for group in "xzz" for code in (1, 2, 4, 5, 8))
GAP_LABELS = {1: 1, 2: 2, 4: 3, 5: 4, 8: 5}
EIGHT_POINTS = {"min": 1, "max": 8}
TRUNCATED_FREQUENCIES = [(3, 4, 5), (20, 25, 15), (30, 30, 30, 30)]
STEPS_OF_FOUR = "g,y|x,8|x,12|x,36|z,52|z,72"


def build_item_rows(*frequencies):
    """Return rows in which item b has these frequencies from 1 up, and item a has all 5 answers."""
    answers = np.repeat(np.arange(len(frequencies)) + 1, frequencies)
    rows = [f"{'xz'[row % 2]},{row % 5 + 1},{answer}" for row, answer in enumerate(answers)]
    return "|".join(["g,a,b", *rows])


def build_sites(*sites):
    rows = [f"{site},{row}" for site, lines in enumerate(sites) for row in lines.split("|")[1:]]
    return "|".join(["site,g,a,b", *rows])


@pytest.mark.parametrize("frequencies", TRUNCATED_FREQUENCIES)
@pytest.mark.parametrize("per_item", [{}, {"b": {"missing": 9}}])
def test_check_unused_item_values_rejects_short_reversed_item(preprocessor, frequencies, per_item):
    lines = build_item_rows(*frequencies)
    error = preprocessor.get_error(lines, **ITEMS, reverse="b", per_item=per_item)
    assert (type(error), error.key) == (ScaleMismatchError, "unused_values")
    assert f"`per_item: {{b: {{min: 1, max: {len(frequencies)}}}}}`" in str(error)


@pytest.mark.parametrize("frequencies", TRUNCATED_FREQUENCIES)
def test_check_unused_item_values_only_warns_with_keep(preprocessor, frequencies):
    lines = build_item_rows(*frequencies)
    result = preprocessor.count(lines, **ITEMS, reverse="b", unused_values="keep")
    assert f"`per_item: {{b: {{min: 1, max: {len(frequencies)}}}}}`" in result.warnings[0]


@pytest.mark.parametrize("frequencies", TRUNCATED_FREQUENCIES)
def test_check_unused_item_values_accepts_short_unreversed_item(preprocessor, frequencies):
    assert preprocessor.count(build_item_rows(*frequencies), **ITEMS).counts


@pytest.mark.parametrize("frequencies", [(12, 6, 2), (40, 20, 2), (60, 40, 15, 4)])
def test_check_unused_item_values_only_warns_about_thinning_tail(preprocessor, frequencies):
    result = preprocessor.count(build_item_rows(*frequencies), **ITEMS, reverse="b")
    assert "never reaches an end" in result.warnings[0]


@pytest.mark.parametrize("scale", [{"min": 1, "max": 7}, {"min": 0, "max": 5}])
def test_check_unused_item_values_rejects_wide_range_with_reversal(preprocessor, scale):
    lines = build_item_rows(9, 9, 9, 9, 9)
    error = preprocessor.get_error(lines, **ITEMS, scale=scale, reverse="b")
    assert error.key == "unused_values"
    assert "Answers run from 1 to 5 only" in str(error)


@pytest.mark.parametrize("scale", [{"min": 1, "max": 7}, {"min": 0, "max": 5}])
def test_check_unused_item_values_accepts_wide_range_without_reversal(preprocessor, scale):
    assert preprocessor.count(build_item_rows(9, 9, 9, 9, 9), **ITEMS, scale=scale).counts


def test_check_unused_item_values_ignores_labels_of_missing_codes(preprocessor):
    columns = {"g": list("xxzz"), "a": [1, 2, 4, 5], "b": [1, 2, 3, 4]}
    path = preprocessor.write_spss(columns, {"b": {-9: "Refused", -8: "Skipped"}})
    assert preprocessor.count(path, **ITEMS, reverse="b").counts


def test_check_unused_item_values_rejects_gap_in_one_item(preprocessor):
    error = preprocessor.get_error(build_item_rows(15, 15, 0, 15, 15), **ITEMS)
    assert (type(error), error.key) == (ScaleMismatchError, "unused_values")
    assert "`per_item: {b: {max: 4, labels: {1: 1, 2: 2, 4: 3, 5: 4}}}`" in str(error)


def test_check_unused_item_values_accepts_renumbered_item(preprocessor):
    per_item = {"b": {"max": 4, "labels": {1: 1, 2: 2, 4: 3, 5: 4}}}
    result = preprocessor.count(build_item_rows(15, 15, 0, 15, 15), **ITEMS, per_item=per_item)
    assert result.warnings == []


def test_check_unused_item_values_rejects_gaps_in_all_items(preprocessor):
    error = preprocessor.get_error(GAPS, **ITEMS, scale=EIGHT_POINTS)
    assert error.key == "unused_values"
    assert f"`labels: {GAP_LABELS}`" in str(error)
    assert "`unused_values: keep`" in str(error)


@pytest.mark.parametrize(
    ("keys", "scores"),
    [
        ({"scale": EIGHT_POINTS, "unused_values": "keep"}, [2, 4, 8, 10, 16]),
        ({"scale": EIGHT_POINTS, "labels": {8: 8}}, [2, 4, 8, 10, 16]),
        ({"labels": GAP_LABELS}, [2, 4, 6, 8, 10]),
    ],
)
def test_check_unused_item_values_accepts_declared_gaps(preprocessor, keys, scores):
    assert get_group_scores(preprocessor.count(GAPS, **ITEMS, **keys))["x"] == scores


@pytest.mark.parametrize(
    ("lines", "suggestion"),
    [
        (GAPS, f"`labels: {GAP_LABELS}`"),
        (GAPS.replace(",8,", ",3,"), f"`per_item: {{b: {{labels: {GAP_LABELS}}}}}`"),
    ],
    ids=["all items", "one item"],
)
def test_validate_item_ranges_suggests_labels_for_codes_with_gaps(preprocessor, lines, suggestion):
    error = preprocessor.get_error(lines, **ITEMS)
    assert error.key == "items"
    assert suggestion in str(error)


def test_preprocess_files_fails_sites_if_most_contradict_scale(preprocessor):
    lines = build_sites(*[build_item_rows(3, 4, 5)] * 2)
    results = preprocessor.run(lines, **ITEMS, reverse="b", split_by="site")
    assert [type(result.error) for result in results] == [ScaleMismatchError] * 2


def test_preprocess_files_only_warns_if_most_sites_confirm_scale(preprocessor):
    lines = build_sites(*[build_item_rows(3, 4, 5)] * 2, *[build_item_rows(3, 3, 2, 2, 2)] * 3)
    results = preprocessor.run(lines, **ITEMS, reverse="b", split_by="site")
    assert [result.failure for result in results] == [None] * 5
    assert "never reaches an end" in results[0].warnings[0]


def test_preprocess_files_fails_only_site_whose_whole_scale_is_shorter(preprocessor):
    rows = [
        f"{highest},{group},{answer},{answer % highest + 1}"
        for highest in (5, 7)
        for group in "xzxzxz"
        for answer in range(1, highest + 1)
    ]
    keys = {"scale": {"min": 1, "max": 7}, "reverse": "b", "split_by": "site"}
    short, complete = preprocessor.run("|".join(["site,g,a,b", *rows]), **ITEMS, **keys)
    assert "Answers run from 1 to 5 only" in short.failure
    assert complete.counts


def test_check_unused_scores_rejects_gap_in_frequency_table(preprocessor):
    rows = [f"{group},{score},{20 + score}" for group in "xz" for score in (1, 2, 4, 5)]
    error = preprocessor.get_error("|".join(["g,y,n", *rows]), count="n")
    assert error.key == "unused_values"
    assert "No one answered 3." in str(error)


def test_check_unused_scores_warns_about_possible_coarser_grid(preprocessor):
    result = preprocessor.count(STEPS_OF_FOUR, scale={"min": 0, "max": 100})
    assert "`step: 4`" in result.warnings[0]


def test_check_unused_scores_rejects_conclusive_coarser_grid(preprocessor):
    error = preprocessor.get_error(f"{STEPS_OF_FOUR}|z,96", scale={"min": 0, "max": 100})
    assert error.key == "unused_values"
    assert "`step: 4`" in str(error)


@pytest.mark.parametrize(
    ("scale", "findings"),
    [
        ({"n_items": 4, "max": 7}, []),
        ({"n_items": 8, "max": 7}, ["only one in 2 of the possible scores"]),
        ({"n_items": 4, "max": 28}, ["reaches only 7 of a possible 28"]),
    ],
)
def test_check_unused_scores_warns_about_means_of_another_scale(preprocessor, scale, findings):
    rows = "|".join(f"{group},{total / 4}" for group in "aabb" for total in range(4, 29))
    keys = {"unit": "mean", "scale": {"min": 1} | scale, "unused_values": "keep"}
    warnings = preprocessor.count(f"g,y|{rows}", **keys).warnings
    for finding, warning in zip(findings, warnings, strict=True):
        assert finding in warning
