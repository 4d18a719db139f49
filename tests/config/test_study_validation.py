import numpy as np
import pytest

from beyondmeans.config.loader import validate_study
from beyondmeans.errors import ConfigError

VALID_KEYS = {"group": "g", "score": "y", "scale": {"min": 1, "max": 5}}
ITEM_KEYS = {"score": None, "items": ["a", "b"]}
REPLICATE_KEYS = {"replicate_weights": {"columns": "R*", "factor": 1}}


def build_summary_keys(mean, sd):
    groups = {"a": {"n": 30, "mean": mean, "sd": sd}, "b": {"n": 30, "mean": 3, "sd": 1}}
    return {"group": None, "score": None, "summary": groups}


@pytest.mark.parametrize(("value", "label"), [(np.int64(1), "1"), (True, "true")])
def test_validate_study_converts_python_values_to_labels(value, label):
    study = validate_study(VALID_KEYS | {"reference": value, "where": {"c": value}}, "analyze")
    assert study.reference == label
    assert study.where == {"c": [label]}


def test_validate_study_accepts_the_maximum_sd_after_rounding():
    scores = np.repeat([1, 5], [1, 29])
    keys = build_summary_keys(round(scores.mean(), 2), round(scores.std(ddof=1), 2))
    assert validate_study(VALID_KEYS | keys, "analyze").summary["a"].sd == 0.73


@pytest.mark.parametrize(
    ("keys", "key", "value", "expectation"),
    [
        ({"interval": "95"}, "interval", "'95'", "less than 1"),
        ({"interval": 95}, "interval", "95", "less than 1"),
        ({"link": "tobit"}, "link", "'tobit'", "'logit', 'probit'"),
        ({"min_size": "few"}, "min_size", "'few'", "a whole number"),
        ({"quantiles": [0.5, 2]}, "quantiles.1", "2", "less than 1"),
        ({"score": ["a", "b"]}, "score", "['a', 'b']", "text"),
        ({"scale": "1-5"}, "scale", "'1-5'", "a map"),
        ({"labels": "low"}, "labels", "'low'", "a map, as in {key: value} or a list"),
        ({"labels": {"mood[1]": "x"}}, "labels.mood[1]", "'x'", "a number"),
        ({"models": []}, "models", "[]", "at least 1"),
        ({"data": {"a": "b"}}, "data", "{'a': 'b'}", "a path or a list"),
        ({"covariates": {"age": "linear"}}, "covariates.age", "'linear'", "'continuous'"),
        ({"moderators": {"a": {"col": "b"}}}, "moderators.a.col", "'col'", "one of: column"),
        ({"moderated_by": {"a": 1, "b": 2}}, "moderated_by", "'b': 2", "one column"),
        ({"clusters": "school"}, "clusters", "'school'", "`nested_in`"),
        ({"person": "y"}, "person", "'y'", "a column of ids"),
        ({"encoding": "klingon"}, "encoding", "'klingon'", "cp1250"),
        ({"scale": {"min": 5, "max": 1}}, "scale.max", "is 1", "above `min`"),
        ({"scale": {"min": 1, "max": 5, "step": 3}}, "scale", "'step': 3", "whole number of steps"),
        ({"where": {"age": {"min": "old"}}}, "where.age", "'old'", "one number"),
        ({"where": {"age": {"over": 3}}}, "where.age", "'over'", "`min`, `max` and `not`"),
        ({"where": {"age": {"min": 3, "max": 2}}}, "where.age", "'max': 2", "not below"),
        ({"missing": {"y": [5]}}, "missing", "{'y': [5]}", "`per_item"),
        ({"recode": {"y": {8: 5}}}, "recode", "'y'", "`per_item"),
        ({"order": {"h": ["a"]}}, "order", "'h'", "The choices are 'g'"),
        ({"items": ["a"]}, "items", "`items` and `score`", "exactly one"),
        ({"time": "t"}, "time", "'t'", "needs `person`"),
        ({"repeats": "first"}, "repeats", "'first'", "needs `person`"),
        ({"count": "n", "weight": "w"}, "weight", "'w'", "not a frequency table"),
        (REPLICATE_KEYS | {"weight": "w", "strata": "s"}, "replicate_weights", "'s'", "Remove"),
        ({"variant": "published", "link": "probit"}, "link", "'probit'", "logit"),
        (ITEM_KEYS | {"min_items": 3}, "min_items", "is 3", "at most 2"),
        (ITEM_KEYS | {"per_item": {"a": {"max": 2.5}}}, "per_item", "1 to 2.5", "steps of 1"),
        (build_summary_keys(5.2, 1), "summary.a", "5.2", "outside 1 to 5"),
        (build_summary_keys(4.5, 1.6), "summary.a", "1.6", "at most 1.4"),
        (build_summary_keys(2.5, 0.18), "summary.a", "0.18", "at least 0.497"),
        (build_summary_keys(3, 1) | {"group": "g"}, "group", "'g'", "has no rows"),
    ],
)
def test_validate_study_reports_key_value_and_expectation(keys, key, value, expectation):
    with pytest.raises(ConfigError) as raised:
        validate_study(VALID_KEYS | keys, "analyze")
    assert raised.value.key == key
    message = str(raised.value)
    assert f"`{key.partition('.')[0]}" in message
    assert value in message
    assert expectation in message


@pytest.mark.parametrize(
    ("keys", "key"),
    [
        ({"group": None}, "group"),
        ({"scale": {"min": 1}}, "scale.max"),
        ({"scale": {"n_items": 2, "min": 1, "max": 5}}, "unit"),
        ({"contrasts": {"c": {"first": "a"}}}, "contrasts.c.second"),
        ({"long": {"item": "i", "answer": "a"}}, "long"),
        (REPLICATE_KEYS, "weight"),
    ],
)
def test_validate_study_reports_a_missing_key(keys, key):
    with pytest.raises(ConfigError, match="is missing") as raised:
        validate_study(VALID_KEYS | keys, "analyze")
    assert raised.value.key == key


@pytest.mark.parametrize(
    ("keys", "key", "suggestion"),
    [
        ({"id": "x"}, "id", "Did you mean 'person'"),
        ({"cluster": "x"}, "cluster", "Did you mean 'nested_in'"),
        ({"weights": "x"}, "weights", "Did you mean 'weight'"),
        ({"intervall": 0.9}, "intervall", "Did you mean 'interval'"),
        ({"sampler": {"sed": 1}}, "sampler.sed", "Did you mean 'seed'"),
        ({"max": 5}, "max", "under `scale`"),
        ({"unit:sum": ""}, "unit:sum", "space after the colon"),
        ({"zzz": 1}, "zzz", "Expected one of: .*data, .*wide"),
    ],
)
def test_validate_study_suggests_a_replacement_for_an_unknown_key(keys, key, suggestion):
    with pytest.raises(ConfigError, match=suggestion) as raised:
        validate_study(VALID_KEYS | keys, "analyze")
    assert raised.value.key == key
