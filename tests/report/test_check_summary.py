import polars as pl

from beyondmeans.config.data import DataConfig
from beyondmeans.preprocessing.entry import preprocess_frame
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.report.terminal import format_check_summary


def test_format_check_summary_lists_groups_exclusions_and_reliability():
    frame = pl.DataFrame(
        {"g": ["x", "x", "y\x1b", "y\x1b"], "a": [1, 2, 5, 4], "b": [1, 2, 5, None]}
    )
    config = DataConfig(group="g", items=["a", "b"], scale={"min": 1, "max": 5})
    [preprocessing] = preprocess_frame(frame, config)
    summary = format_check_summary("pilot", preprocessing)
    lines = [" ".join(line.split()) for line in summary.splitlines()]
    assert lines[0] == "pilot: 3 respondents in 2 groups"
    assert "Rows: 4 read, 3 counted, 1 excluded" in lines
    assert "x 2 1.50 1 2 50.0% 0.0%" in lines
    assert r"y\x1b 1 5.00 5 5 0.0% 100.0%" in lines
    assert lines[-2].startswith("Cronbach's alpha: 1.00")
    assert lines[-1].startswith("Warning: With under 5 respondents")


def test_format_check_summary_gives_the_reason_for_a_failure():
    summary = format_check_summary("pilot", PreprocessingResult(failure="No file."))
    assert summary == "pilot: FAILED\n  No file."
