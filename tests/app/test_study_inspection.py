"""The inference and the check of a study that is not completely configured."""

import pytest

from beyondmeans.app.project.study_inspection import infer_study
from beyondmeans.config.study import StudyConfig


def test_infer_study_omits_the_scale_if_it_finds_no_items(tmp_path):
    upload_path = tmp_path / "upload"
    lines = [f"{group},text {index}" for index, group in enumerate(["a", "b"] * 20)]
    upload_path.write_text("\n".join(["group,remark", *lines, ""]))
    expected_keys = {"data": "notes.csv", "group": "group"}
    assert infer_study(upload_path, "notes.csv") == ("notes", expected_keys)


def test_check_study_accepts_an_item_range(check_changed_study):
    assert check_changed_study(items=["q1:q3"]).error is None


def test_check_study_summarizes_the_columns_of_an_invalid_study(check_changed_study):
    check = check_changed_study(scale=None, interval="95")
    assert check.error is not None
    assert check.columns["q1"].nonblank_count == 79
    assert check.columns["town"].preview == "north, south"


def test_check_study_keeps_the_counts_if_a_cutoff_is_invalid(check_changed_study):
    check = check_changed_study(cutoffs=["9"])
    assert check.error is not None
    assert len(check.site_counts) == 1


@pytest.mark.parametrize("value", ["x", [["x"], None], {"a": None}, {"data": {"b": ["c"]}}])
def test_check_study_does_not_crash_on_a_malformed_value(check_changed_study, value):
    for key in StudyConfig.model_fields:
        assert "crashed" not in str(check_changed_study(**{key: value}).error), key
