"""The form's fields display a study's keys, write valid changes, and locate errors."""

import pytest

from beyondmeans.app.forms.field_catalog import FIELDS
from beyondmeans.app.forms.field_lookup import (
    find_error_field,
    format_message_html,
    list_keys_without_field,
    list_missing_field_labels,
)
from beyondmeans.app.forms.form_fields import InputControl, ReadOnlyValue
from beyondmeans.app.forms.study_draft import StudyDraft
from beyondmeans.config.study import StudyConfig


def get_field(key):
    return next(field for field in FIELDS if field.key == key)


def test_list_keys_without_field_returns_only_the_advanced_keys():
    draft = StudyDraft("", dict.fromkeys(StudyConfig.model_fields, "x"), {})
    assert set(list_keys_without_field(draft)) == {"summary", "models", "clusters", "priors"}


def test_help_text_exists_for_every_field():
    assert [field.key for field in FIELDS if not field.help_text] == []


@pytest.mark.parametrize(
    ("changes", "expected_key"),
    [
        ({"scale": {"min": "1", "max": "3"}}, "scale.min"),
        ({"scale": {"min": "1", "max": "four"}}, "scale.max"),
        ({"interval": "95"}, "interval"),
        ({"cutoffs": ["2,5"]}, "cutoffs"),
        ({"cutoffs": ["9"]}, "cutoffs"),
        ({"group": "height"}, "group"),
        ({"reference": "placebo"}, "reference"),
        ({"contrasts": {"c": {"first": ["x"], "second": ["control"]}}}, "contrasts"),
        ({"weight": "town"}, "weight"),
        ({"encoding": "morse"}, "encoding"),
        ({"data": "absent.csv"}, "data"),
    ],
)
def test_find_error_field_returns_the_field_with_the_invalid_value(
    check_changed_study, build_draft, changes, expected_key
):
    error = check_changed_study(**changes).error
    assert find_error_field(error, build_draft(**changes)).key == expected_key


@pytest.mark.parametrize(
    ("message", "expected_html"),
    [
        ("Set `scale.min`.", "Set <b>Lowest answer</b>."),
        ("Set `person: []`.", "Set <b>Participant ID</b>: none."),
        ("Set `priors`.", "Set <code>priors</code>."),
        ("<i> and `<i>`", "&lt;i&gt; and <code>&lt;i&gt;</code>"),
    ],
)
def test_format_message_html_labels_keys_and_escapes_markup(message, expected_html):
    assert format_message_html(message) == expected_html


@pytest.mark.parametrize("value", ["x", [["x"], None], {"a": None}, {"data": {"b": ["c"]}}])
def test_build_view_displays_the_form_for_a_malformed_value(build_draft, value):
    for key in StudyConfig.model_fields:
        draft = build_draft(**{key: value})
        visible_fields = [field for field in FIELDS if field.build_view(draft) is not None]
        assert len(visible_fields) > 5, key


def test_build_view_offers_an_item_range_first(build_draft):
    choices = get_field("items").build_view(build_draft(items=["q1:q3"])).choices
    assert next(iter(choices)) == "q1:q3"


def test_build_view_offers_each_item_of_a_range_for_reversal(build_draft):
    choices = get_field("reverse").build_view(build_draft(items=["q1:q3"])).choices
    assert list(choices) == ["q1", "q2", "q3"]


def test_build_view_is_read_only_for_a_value_that_the_input_cannot_represent(build_draft):
    field = get_field("moderated_by")
    view = field.build_view(build_draft(moderated_by={"age": ["30", "60"]}))
    assert view == ReadOnlyValue(field.label, "age: 30, 60")


def test_parse_value_does_not_split_at_a_decimal_comma():
    assert InputControl("", "numbers").parse_value("2,5, 3;4 5,") == ["2,5", "3", "4", "5"]


def test_build_changes_removes_a_deselected_item_from_reverse(build_draft):
    changes = get_field("items").build_changes(build_draft(items=["q1:q3"]), ["q1", "q2"])
    assert changes == {"items": ["q1", "q2"], "reverse": None}


def test_build_changes_records_a_layout_that_has_no_columns_yet(build_draft):
    changes = get_field("layout").build_changes(build_draft(), "score")
    assert list_missing_field_labels(build_draft(**changes)) == ["Score"]
