"""How labels become groups: their spelling, order, recoding and limits."""

import pandas as pd
import polars as pl
import pytest

from beyondmeans.errors import InsufficientDataError, StudyError
from preprocessing_helpers import preprocess_single_frame

VALUE_LABELS = {"g": {1: "low", 2: "medium", 3: "high"}, "y": {1: "never"}}


def build_rows(*labels):
    """Return three respondents for each label."""
    return "|".join(["g,y", *(f"{label},{score}" for label in labels for score in (1, 2, 3))])


@pytest.mark.parametrize(
    "labels",
    [
        ("01", "1", "2", "10"),
        ("-2", "-1", "0.25", "0.5"),
        ("arm 2", "Arm 10", "No", "None", "null"),
    ],
)
def test_build_factor_sorts_text_naturally(preprocessor, labels):
    assert preprocessor.count(build_rows(*reversed(labels))).counts.groups == labels


def test_build_factor_puts_configured_order_first(preprocessor):
    lines = "g,y|high,1|low,2|mid,3|mid,3|other,1"
    result = preprocessor.count(lines, order={"g": ["low", "Mid", "high"]})
    assert result.counts.groups == ("low", "mid", "high", "other")


def test_build_factor_merges_spellings_under_commonest(preprocessor):
    lines = build_rows("female", "Female ", "female", "F", "male")
    result = preprocessor.count(lines, recode={"f": "female"})
    assert result.counts.groups == ("female", "male")
    assert result.counts.group_sizes.tolist() == [12, 3]
    assert "'Female ', 'female' were merged as 'female'" in result.notes[0]


def test_build_factor_uses_value_labels_for_names_and_order(preprocessor):
    path = preprocessor.write_spss({"g": [3.0, 2, 1, 1], "y": [1.0, 2, 3, 4]}, VALUE_LABELS)
    counts = preprocessor.count(path, where={"g": ["low", "3"]}).counts
    assert counts.groups == ("low", "high")
    assert counts.table.tolist() == [[0, 0, 1, 1, 0], [1, 0, 0, 0, 0]]


def test_build_factor_sorts_partly_labeled_codes_by_code(preprocessor):
    columns = {"g": [1.0, 2, 3, 3], "y": [1.0, 2, 3, 4]}
    path = preprocessor.write_spss(columns, {"g": {1: "no", 3: "a lot"}})
    assert preprocessor.count(path).counts.groups == ("no", "2", "a lot")


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_build_factor_keeps_category_order_of_frame(library):
    levels = ["low", "unused", "high"]
    columns = {"g": ["high", "low"], "y": [1, 2]}
    if library == "polars":
        frame = pl.DataFrame(columns, {"g": pl.Enum(levels), "y": pl.Int8})
    else:
        frame = pd.DataFrame(columns).astype({"g": pd.CategoricalDtype(levels)})
    assert preprocess_single_frame(frame).counts.groups == ("low", "high")


def test_resolve_labels_applies_recode_before_merging_and_missing(preprocessor):
    recode = {"Aa": "mixed", "aa": "recessive", "NA": "North America", "test": ""}
    lines = build_rows("AA", "Aa", "aa", "NA", "n/a", "test")
    result = preprocessor.count(lines, recode={"G": recode})
    assert result.counts.groups == ("AA", "mixed", "North America", "recessive")
    assert result.exclusions == {"no value for 'g' (n/a)": 3, "no value for 'g' (test)": 3}


def test_resolve_labels_keeps_positive_missing_code(preprocessor):
    result = preprocessor.count(build_rows("1", "9", "-9"), missing=[9, -9])
    assert result.counts.groups == ("1", "9")
    assert "'9', which was kept" in result.warnings[-1]


def test_assign_groups_crosses_columns(preprocessor):
    counts = preprocessor.count("g,h,y|w,B,1|w,A,2|m,B,3|m,B,3", group=["G", "h"]).counts
    assert counts.groups == ("m / B", "w / A", "w / B")
    assert counts.factors == {"G": ("m", "w", "w"), "h": ("B", "A", "B")}


def test_assign_groups_quotes_levels_of_colliding_labels(preprocessor):
    counts = preprocessor.count("g,h,y|a / b,c,1|a,b / c,2", group=["g", "h"]).counts
    assert counts.groups == ('a / "b / c"', '"a / b" / c')


@pytest.mark.parametrize(
    ("lines", "keys", "error_type", "message"),
    [
        ("g,y|a,1|a,2|b,", {}, InsufficientDataError, "only group"),
        ("g,y|a,1|b,2|c,3", {}, InsufficientDataError, "one row each"),
        (build_rows(*range(501)), {}, StudyError, "limit is 500"),
        (build_rows(*range(50)), {"scale": {"min": 0, "max": 1000}}, StudyError, "at most 50,000"),
    ],
    ids=["one group", "one row each", "too many groups", "too many cells"],
)
def test_assign_groups_rejects_group_count(preprocessor, lines, keys, error_type, message):
    error = preprocessor.get_error(lines, **keys)
    assert (type(error), error.key) == (error_type, "group")
    assert message in str(error)


def test_validate_distinct_value_counts_rejects_id_column():
    error = preprocess_single_frame(pl.DataFrame({"g": range(60_000), "y": 1})).error
    assert error.key == "group"
    assert "60,000 different values" in str(error)


def test_warn_about_groups_reports_stale_value_labels(preprocessor):
    path = preprocessor.write_spss({"g": [2.0, 1, 0, 0], "y": [1.0, 2, 3, 4]}, VALUE_LABELS)
    assert "no label for '0'" in preprocessor.count(path).warnings[0]


def test_warn_about_groups_reports_lost_level(preprocessor):
    result = preprocessor.count(build_rows("a", "b") + "|c," * 3)
    assert "no respondent is left for 'c'" in result.warnings[0]


def test_warn_about_groups_reports_labels_that_differ_in_punctuation(preprocessor):
    result = preprocessor.count(build_rows("men", "men."))
    assert "'men' and 'men.' are two groups" in result.warnings[0]
