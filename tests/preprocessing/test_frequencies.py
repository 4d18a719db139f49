"""Frequency tables, with `count` or `counts`."""

import pytest

WIDE_KEYS = {"counts": ["no", "yes"], "scale": {"min": 0, "max": 1}}
PERCENTAGES = "a,1,40|a,2,60|b,1,30|b,2,71"
WITH_TOTAL_ROW = "g,no,yes|a,3,1|b,1,2|Total,4,3"
UNDECLARED = "g,y,Freq|a,1,30|a,2,12|b,1,9|b,2,40"


def test_count_rows_sums_long_frequency_table(preprocessor):
    result = preprocessor.count("g,y,n|a,1,3|a,1,4.0|a,2,0|b,5,2|b,,6|b,4,", count="n")
    assert result.counts.table.tolist() == [[7, 0, 0, 0, 0], [0, 0, 0, 0, 2]]
    assert result.exclusions == {"no count": 1, "count of 0": 1, "no answer": 1}
    assert "6 respondents" in result.notes[0]
    assert "3 rows counted stand for 9 respondents" in result.notes[1]


def test_count_rows_reads_empty_cell_of_wide_table_as_zero(preprocessor):
    result = preprocessor.count("g,yes,no|a,3,|b,1,2", **WIDE_KEYS)
    assert result.counts.table.tolist() == [[0, 3], [2, 1]]
    assert "row 2" in result.warnings[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("12.5", "percentages"),
        ("12%", "percentages"),
        ('"1,000"', "thousands"),
        ("1.000", "thousands"),
        ("-3", "not a count"),
        ("1e30", "not a count"),
        ("many", "not a count"),
    ],
)
def test_read_frequencies_rejects_invalid_count(preprocessor, text, cause):
    error = preprocessor.get_error(f"g,y,n|a,1,3|b,2,{text}", count="n")
    assert (error.key, error.column, error.rows) == ("count", "n", (3,))
    assert cause in str(error)


def test_validate_frequency_totals_rejects_column_named_like_percentages(preprocessor):
    error = preprocessor.get_error(f"g,y,pct|{PERCENTAGES}", count="pct")
    assert error.key == "count"
    assert "as percentages do" in str(error)


def test_validate_frequency_totals_warns_about_totals_near_100(preprocessor):
    assert "as percentages do" in preprocessor.count(f"g,y,n|{PERCENTAGES}", count="n").warnings[0]


def test_validate_frequency_totals_rejects_total_row(preprocessor):
    error = preprocessor.get_error(WITH_TOTAL_ROW, **WIDE_KEYS)
    assert (error.key, error.column) == ("recode", "g")


def test_validate_frequency_totals_accepts_excluded_total_row(preprocessor):
    result = preprocessor.count(WITH_TOTAL_ROW, recode={"Total": ""}, **WIDE_KEYS)
    assert result.counts.groups == ("a", "b")


def test_check_undeclared_frequencies_rejects_evident_frequency_table(preprocessor):
    error = preprocessor.get_error(UNDECLARED)
    assert (error.key, error.column) == ("count", "Freq")


def test_check_undeclared_frequencies_warns_about_possible_frequency_table(preprocessor):
    assert "add `count: Freq`" in preprocessor.count(f"{UNDECLARED}|b,2,3").warnings[0]


def test_check_undeclared_frequencies_ignores_other_column_names(preprocessor):
    result = preprocessor.count(UNDECLARED.replace("Freq", "age"))
    assert result.counts.group_sizes.tolist() == [2, 2]
