"""An edit changes its key and preserves the rest of the config's text."""

import pytest

from beyondmeans import bundle
from beyondmeans.app.project.config_editing import (
    parse_config_text,
    parse_studies,
    remove_study,
    rename_study,
    resolve_study_keys,
    set_study_keys,
)
from beyondmeans.errors import ConfigError

ANCHORED_CONFIG = """\
# Our trial
defaults:
  scale: {min: 1, max: 5} # as printed
studies:
  first: &first
    data: "a #1.csv"
    where: {site: [01, 1, No, True, 1.50, 2020-01-01, null]}
    cutoffs: [2] # from the manual
    # These were preregistered.
    contrasts:
      main: {first: [a], second: [b]} # the hypothesis
      extra:
        first: [a] # exploratory
        second: [c]
    priors: {spread: 0.25}

  # A replication
  second:
    <<: *first
    data: b.csv
"""
UNANCHORED_CONFIG = ANCHORED_CONFIG.replace(" &first", "").replace("<<: *first", "")
EXAMPLE_CONFIG = (bundle.EXAMPLE_DIRECTORY / "config.yaml").read_text("utf-8")

parametrize_anchors = pytest.mark.parametrize(
    "text", [ANCHORED_CONFIG, UNANCHORED_CONFIG], ids=["anchored", "unanchored"]
)
parametrize_changes = pytest.mark.parametrize(
    "changes",
    [
        {"cutoffs": None},
        {"cutoffs": ["3", "4"]},
        {"contrasts": None},
        {"contrasts": {"main": {"first": ["a"], "second": ["c"]}}},
        {"priors": None},
    ],
)


@pytest.mark.parametrize("text", [ANCHORED_CONFIG, EXAMPLE_CONFIG], ids=["anchored", "example"])
def test_set_study_keys_adds_one_line_for_a_new_key(text):
    last_study_name = list(parse_studies(text))[-1]
    edited_text = set_study_keys(text, last_study_name, {"interval": "0.9"})
    assert edited_text == text + "    interval: 0.9\n"


@parametrize_anchors
@parametrize_changes
def test_set_study_keys_changes_only_the_given_keys(text, changes):
    merged_keys = resolve_study_keys(text, "first") | changes
    expected = {key: value for key, value in merged_keys.items() if value is not None}
    assert resolve_study_keys(set_study_keys(text, "first", changes), "first") == expected


@parametrize_anchors
@parametrize_changes
def test_set_study_keys_keeps_each_comment_once(text, changes):
    comments = [line[line.index("# ") :] for line in text.splitlines() if "# " in line]
    edited_text = set_study_keys(text, "first", changes)
    assert [edited_text.count(comment) for comment in comments] == [1] * len(comments)


def test_set_study_keys_does_not_restore_a_quoted_hash_as_a_comment():
    assert "#1.csv" not in set_study_keys(UNANCHORED_CONFIG, "first", {"data": "c.csv"})


@pytest.mark.parametrize(
    "label",
    ["null", "~", "01", "No", "<<", "a: b", "*x", "#1", "a, b", "", " x", "-", "é 中", "a\nb"],
)
def test_set_study_keys_round_trips_any_label(label):
    keys = {"recode": {label: label}, "group": [label], "reference": label}
    assert parse_studies(set_study_keys("", "01", keys)) == {"01": keys}


def test_set_study_keys_overrides_a_merged_key_without_changing_its_source():
    contrasts = {"main": {"first": ["b"], "second": ["a"]}}
    edited_text = set_study_keys(ANCHORED_CONFIG, "second", {"contrasts": contrasts})
    assert resolve_study_keys(edited_text, "second")["contrasts"] == contrasts
    assert parse_studies(edited_text)["first"] == parse_studies(ANCHORED_CONFIG)["first"]


def test_set_study_keys_clears_a_merged_key_without_changing_its_source():
    edited_text = set_study_keys(ANCHORED_CONFIG, "second", {"cutoffs": None})
    assert "cutoffs" not in resolve_study_keys(edited_text, "second")
    assert parse_studies(edited_text)["first"] == parse_studies(ANCHORED_CONFIG)["first"]


def test_rename_study_keeps_the_position_and_the_merged_keys():
    original = parse_studies(ANCHORED_CONFIG)
    edited = parse_studies(rename_study(ANCHORED_CONFIG, "first", "renamed"))
    assert list(edited.items()) == [("renamed", original["first"]), ("second", original["second"])]


def test_remove_study_keeps_the_keys_that_another_study_merges():
    edited = parse_studies(remove_study(ANCHORED_CONFIG, "first"))
    assert edited == {"second": parse_studies(ANCHORED_CONFIG)["second"]}


@pytest.mark.parametrize(
    "text", ["- a", "studies: [a]", "studies: {a: b}", "studies: {a: [", "defaults: [a]"]
)
def test_parse_config_text_rejects_an_invalid_outline(text):
    with pytest.raises(ConfigError):
        parse_config_text(text)
