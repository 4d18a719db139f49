"""Which rows are counted: `where`, `min_size` and Qualtrics previews."""

import pytest

from preprocessing_helpers import get_group_scores

TIMED = "id,g,y,secs|1,a,1,119|2,a,2,120|3,a,3,900|4,b,4,3600|5,b,5,3601|6,b,1,|7,b,2,-99"


def test_find_filtered_rows_applies_ranges_and_not(preprocessor):
    where = {"secs": {"min": 120, "max": 3600}, "id": {"not": [3]}}
    result = preprocessor.count(TIMED, where=where, missing=-99)
    assert get_group_scores(result) == {"a": [2], "b": [4]}
    assert result.exclusions == {
        "no value for 'secs' (`where`)": 2,
        "'secs' is below 120 (`where`)": 1,
        "'secs' is above 3600 (`where`)": 1,
        "'id' is among the 1 listed value (`where`)": 1,
    }


def test_find_filtered_rows_rejects_range_over_text(preprocessor):
    error = preprocessor.get_error(TIMED, where={"g": {"min": 1}})
    assert error.column == "g"
    assert "'a', 'b': not a number" in str(error)


def test_find_unmatched_values_rejects_comparison_operator(preprocessor):
    error = preprocessor.get_error(TIMED, where={"secs": ">= 120"})
    assert error.key == "where"
    assert "`{min: 120, max: 3600}`" in str(error)


def test_find_unmatched_values_suggests_closest_value(preprocessor):
    result = preprocessor.count("g,y|a,1|b,2|black,3", where={"g": ["a", "b", "blck"]})
    assert "`where` names 'blck'" in result.warnings[0]
    assert "Did you mean 'black'" in result.hints[0]


def test_count_rows_applies_min_size_after_other_exclusions(preprocessor):
    result = preprocessor.count("g,y|a,1|a,2|b,3|b,3|c,4|c,", min_size=2)
    assert result.exclusions == {"no answer": 1, "in a group of fewer than 2 (`min_size`)": 1}


def test_count_rows_applies_min_size_to_frequencies(preprocessor):
    result = preprocessor.count("g,y,n|a,1,5|b,3,2|c,4,1", min_size=2, count="n")
    assert result.counts.groups == ("a", "b")


@pytest.mark.parametrize(
    ("header", "preview", "real"),
    [
        ("Status", "Survey Preview", "IP Address"),
        ("Status,RecordedDate", "1,x", "0,x"),
        ("DistributionChannel", "preview", "anonymous"),
    ],
)
def test_find_preview_rows_excludes_qualtrics_previews(preprocessor, header, preview, real):
    result = preprocessor.count(f"{header},g,y|{preview},a,1|{real},a,2|{real},b,3")
    assert get_group_scores(result) == {"a": [2], "b": [3]}
    assert result.exclusions == {"Qualtrics preview": 1}


def test_add_preview_column_reads_value_labels(preprocessor):
    columns = {"Status": [1.0, 0, 0], "g": list("aab"), "y": [1.0, 2, 3]}
    path = preprocessor.write_spss(columns, {"Status": {0: "IP Address", 1: "Survey Preview"}})
    assert preprocessor.count(path).exclusions == {"Qualtrics preview": 1}


def test_add_preview_column_ignores_status_codes_outside_qualtrics(preprocessor):
    assert not preprocessor.count("StartDate,Status,g,y|x,1,a,1|x,2,a,2|x,0,b,3").exclusions


def test_find_status_columns_keeps_previews_that_where_requests(preprocessor):
    lines = "Status,g,y|Survey Preview,a,1|Survey Preview,b,3"
    assert not preprocessor.count(lines, where={"Status": "Survey Preview"}).exclusions
