import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from beyondmeans.config.json_schema import build_config_schema
from beyondmeans.config.loader import ProjectConfig, load_config
from beyondmeans.config.study import StudyConfig
from beyondmeans.errors import ConfigError

ROOT = Path(__file__).parents[2]
DEFAULTS = "defaults: {data: d.csv, group: g, score: y, scale: {min: 1, max: 5}}"
DOC_EXAMPLES = [
    pytest.param(example, id=page.name)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for example in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.fixture(scope="module")
def schema():
    return json.loads((ROOT / "workflow/schemas/config.schema.json").read_text())


def parse_typed_yaml(text):
    """Parse YAML as an editor does, with numbers, booleans and nulls."""
    return YAML(typ="safe", pure=True).load(text)


def write_config(directory, study_keys):
    path = directory / "c.yaml"
    path.write_text(f"{DEFAULTS}\nstudies: {{s: {{{study_keys}}}}}")
    return path


def test_build_config_schema_matches_the_committed_file(schema):
    assert build_config_schema() == schema


def test_config_schema_is_a_valid_json_schema(schema):
    Draft202012Validator.check_schema(schema)


def test_config_schema_describes_every_study_key(schema):
    properties = schema["$defs"]["StudyConfig"]["properties"]
    for key, field in StudyConfig.model_fields.items():
        assert properties[key]["description"].split() == field.description.split()


def test_config_schema_accepts_the_example_project(schema):
    document = parse_typed_yaml((ROOT / "config/config.yaml").read_text())
    Draft202012Validator(schema).validate(document)


@pytest.mark.parametrize("example", DOC_EXAMPLES)
def test_config_schema_accepts_the_examples_in_the_docs(schema, example):
    document = parse_typed_yaml(example)
    if not document.keys() & ProjectConfig.model_fields:
        document = {"studies": {"example": document}}
    Draft202012Validator(schema).validate(document)


@pytest.mark.parametrize(
    "study_keys",
    [
        "",
        "scale: {max: 7}",
        "group: [a, 2], cutoffs: 3, power: {sizes: 50}",
        "reference: 1, missing: [-9, NA], where: {consent: true, wave: [1, null]}",
        "where: {age: {min: 18, not: [20, 21]}}",
        "data: 2024, sheet: 1",
        "interval: '0.9', sampler: {seed: '3'}",
        "interval: null, link: '', title: , priors: {shape: ~}",
        "models: null",
        "recode: {g: {test: null, 1: 2}}, moderators: {year: 2020, site: {column: s}}",
    ],
)
def test_config_schema_accepts_what_load_config_accepts(schema, tmp_path, study_keys):
    path = write_config(tmp_path, study_keys)
    load_config(path)
    Draft202012Validator(schema).validate(parse_typed_yaml(path.read_text()))


@pytest.mark.parametrize(
    "study",
    [
        {"<<": {"group": "g"}},
        {"<<": [{"group": "g"}, {"score": "y"}]},
        {"contrasts": {"c": {"<<": {"first": "a"}, "second": "b"}}},
        {"summary": {"<<": {"a": {}, "b": {}}}},
    ],
)
def test_config_schema_accepts_unresolved_merge_keys(schema, study):
    Draft202012Validator(schema).validate({"studies": {"s": study}})


@pytest.mark.parametrize(
    "study_keys",
    [
        "cutofs: [3]",
        "sampler: {sed: 1}",
        "where: {age: {over: 18}}",
        "contrasts: {c: {first: a}}",
        "interval: 95",
        "interval: high",
        "link: tobit",
        "score: [a, b]",
    ],
)
def test_config_schema_rejects_what_load_config_rejects(schema, tmp_path, study_keys):
    path = write_config(tmp_path, study_keys)
    with pytest.raises(ConfigError):
        load_config(path)
    assert not Draft202012Validator(schema).is_valid(parse_typed_yaml(path.read_text()))


@pytest.mark.parametrize("document", [{"studys": {}}, {"defaults": {"grop": "g"}}])
def test_config_schema_rejects_a_misspelt_key_outside_studies(schema, document):
    assert not Draft202012Validator(schema).is_valid(document)
