import polars as pl
import pytest

from beyondmeans.counts import ScoreScale
from beyondmeans.report.measure_formats import (
    MeasureFormat,
    build_measure_formats,
    describe_scores_above,
    format_percentile_rank,
)


@pytest.mark.parametrize(
    ("measure", "lower", "upper", "expected"),
    [
        (MeasureFormat("mean_difference", None, 2), -0.004, 0.5, "[−0.004, 0.50]"),
        (MeasureFormat("mean_difference", None, 2), 0.0, 0.0002, "[0.00, 0.0002]"),
        (MeasureFormat("sd_ratio", None, 2), 0.9996, 1e9, "[0.9996, >1,000]"),
        (MeasureFormat("superiority", None, 1), 0.5003, 0.7, "[50.03, 70.0]"),
        (MeasureFormat("mean", None, 2), 0.001, 1, "[0.00, 1.00]"),
    ],
)
def test_format_interval_never_rounds_a_bound_to_the_null_value(measure, lower, upper, expected):
    assert measure.format_interval({"lower": lower, "upper": upper}) == expected


@pytest.mark.parametrize(("kind", "expected"), [("pair", True), ("interaction", False)])
def test_excludes_null_uses_the_null_value_of_the_row_kind(kind, expected):
    superiority = MeasureFormat("superiority", None, 1, kind=kind)
    assert superiority.excludes_null({"lower": 0.0, "upper": 0.1}) == expected


@pytest.mark.parametrize(
    ("unit", "cutoff", "expected"),
    [
        ("sum", 9, "10 or more"),
        ("sum", 9.5, "10 or more"),
        ("sum", 26, "27"),
        ("sum", 27, "above 27"),
        ("mean", 2, "above 2"),
    ],
)
def test_describe_scores_above_names_the_next_integer_score(unit, cutoff, expected):
    assert describe_scores_above(cutoff, ScoreScale(9, 0, 3, unit)) == expected


@pytest.mark.parametrize(
    ("probability", "expected"), [(0.01, "1st"), (0.12, "12th"), (0.22, "22nd"), (0.25, "25th")]
)
def test_format_percentile_rank_adds_the_ordinal_suffix(probability, expected):
    assert format_percentile_rank(probability) == expected


@pytest.mark.parametrize(
    ("name", "sd", "expected"), [("mean", 0.1, 2), ("mean", 0.005, 3), ("superiority", 0.005, 1)]
)
def test_build_measure_formats_chooses_decimals_by_precision(name, sd, expected):
    table = pl.DataFrame({"measure": [name], "at": [None], "sd": [sd]})
    assert build_measure_formats(table, ScoreScale(1, 1, 5))[name, None].decimals == expected
