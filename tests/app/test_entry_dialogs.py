"""The dialogs read and write the entries of mapping-valued config keys."""

import pytest

from beyondmeans.app.forms.entry_dialogs import build_contrast_dialog, build_time_point_dialog
from beyondmeans.app.forms.field_catalog import FIELDS
from beyondmeans.app.forms.form_fields import LayoutField, MappingField
from beyondmeans.errors import ConfigError

MAPPING_FIELDS = {field.key: field for field in FIELDS if isinstance(field, MappingField)}
CROSSED_COLUMNS = ["arm", "town"]


def select_options(dialog, *labels):
    """Return the value that an operand's multiselect has when `labels` are selected."""
    options_by_label = {label: option for option, label in dialog.controls[0].choices.items()}
    return [options_by_label[label] for label in labels]


@pytest.fixture
def contrast_dialog(build_draft):
    return build_contrast_dialog(build_draft(group=CROSSED_COLUMNS), "")


@pytest.fixture
def interaction_changes(contrast_dialog):
    return contrast_dialog.build_changes(
        first=select_options(contrast_dialog, "arm: treated"),
        second=select_options(contrast_dialog, "arm: control"),
        new_name="",
        across_first=select_options(contrast_dialog, "town: north"),
        across_second=select_options(contrast_dialog, "town: south"),
        mix="",
    )


@pytest.mark.parametrize(
    ("key", "entry_name", "value"),
    [
        ("where", "age", {"age": {"not": ["20.5"], "min": "19", "max": "90"}, "town": ["north"]}),
        ("where", "town", {"age": {"min": "19"}, "town": ["north"]}),
        ("recode", "arm", {"arm": {"control": "waiting", "other": ""}}),
        ("recode", "control", {"control": "waiting"}),
        ("order", "arm", {"arm": ["treated", "control"]}),
        ("per_item", "q1", {"q1": {"max": "5", "labels": {"top": "5"}}}),
        ("labels", "", {"1": "1", "2": "2", "3": "4", "4": "3"}),
        ("covariates", "age", {"town": "categorical", "age": "spline"}),
        ("moderators", "year", {"year": "2019", "region": {"column": "town"}}),
        ("moderators", "region", {"year": "2019", "region": {"column": "town"}}),
        (
            "contrasts",
            "c",
            {"c": {"first": ["treated"], "second": {"arm": ["control"]}, "mix": "own"}},
        ),
    ],
)
def test_build_dialog_round_trips_an_unedited_entry(build_draft, key, entry_name, value):
    dialog = MAPPING_FIELDS[key].build_dialog(build_draft(**{key: value}), entry_name)
    initial_values = [control.value for control in dialog.all_controls]
    assert dialog.build_changes(*initial_values) == {key: value}


def test_build_contrast_dialog_writes_an_interaction(interaction_changes):
    expected = {
        "first": {"arm": ["treated"]},
        "second": {"arm": ["control"]},
        "across": {"first": {"town": ["north"]}, "second": {"town": ["south"]}},
    }
    assert interaction_changes == {"contrasts": {"treated vs control, interaction": expected}}


def test_build_contrast_dialog_writes_an_interaction_that_passes_the_check(
    check_changed_study, interaction_changes
):
    assert check_changed_study(group=CROSSED_COLUMNS, **interaction_changes).error is None


def test_build_contrast_dialog_rejects_groups_and_levels_in_one_operand(contrast_dialog):
    first = select_options(contrast_dialog, "arm: treated", "control / north")
    second = select_options(contrast_dialog, "arm: control")
    with pytest.raises(ConfigError):
        contrast_dialog.build_changes(first, second, new_name="")


def test_build_time_point_dialog_crosses_the_groups_with_time(build_draft):
    (layout_field,) = [field for field in FIELDS if isinstance(field, LayoutField)]
    changes = layout_field.build_changes(build_draft(), "wide")
    for name, column in [("before", "q2"), ("after", "q1")]:
        changes |= build_time_point_dialog(build_draft(**changes), "").build_changes(name, [column])
    (counts,) = build_draft(**changes).site_counts
    assert counts.groups[:2] == ("control / before", "control / after")
