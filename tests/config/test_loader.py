import subprocess
import sys
from pathlib import Path

import pytest

from beyondmeans.config.loader import load_config
from beyondmeans.config.study import StudyConfig
from beyondmeans.errors import ConfigError

STUDY = "data: d.csv, group: g, score: y, scale: {min: 1, max: 5}"
SHEET_CONFIG = f"defaults: {{{STUDY}}}\nstudy_sheet: sheet.csv"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load_text(text, path=Path("c.yaml")):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return load_config(path.absolute())


def load_study(keys, defaults=STUDY):
    return load_text(f"defaults: {{{defaults}}}\nstudies: {{s: {{{keys}}}}}")["s"]


def test_load_config_keeps_ids_and_labels_as_text():
    studies = load_text(f"studies: {{01: {{{STUDY}, reference: No, where: {{g: [010, 1.10]}}}}}}")
    assert studies["01"].reference == "No"
    assert studies["01"].where == {"g": ["010", "1.10"]}


def test_load_config_resolves_paths_against_the_config_directory():
    studies = load_text(f"studies: {{s: {{{STUDY}}}}}", Path("project/c.yaml"))
    assert studies["s"].data == Path("project/d.csv")


def test_load_config_lists_globbed_missing_and_joined_files_as_relative_paths(tmp_path):
    for name in ("b.csv", "a.csv", "arms.csv", "~$a.csv"):
        Path(name).touch()
    study = load_study(f"data: ['{tmp_path}/*.csv', gone.csv], join: {{data: arms.csv, by: id}}")
    assert list(map(str, study.files)) == ["a.csv", "b.csv", "gone.csv", "arms.csv"]


def test_load_config_returns_studies_that_round_trip_through_json():
    study = load_study("data: [a.csv, b.csv], join: {data: arms.csv, by: id}")
    assert StudyConfig.model_validate_json(study.model_dump_json()) == study


@pytest.mark.parametrize(("keys", "expected"), [("", 0.9), ("interval: 0.8", 0.8)])
def test_load_config_uses_a_default_unless_the_study_overrides_it(keys, expected):
    assert load_study(keys, f"{STUDY}, interval: 0.9").interval == expected


def test_load_config_merges_sampler_defaults_key_by_key():
    study = load_study("sampler: {draws: 2000}", f"{STUDY}, sampler: {{seed: 7, draws: 500}}")
    assert (study.sampler.seed, study.sampler.draws) == (7, 2000)


def test_load_config_inherits_no_second_source_of_scores():
    assert load_study("items: [a, b]").score is None


def test_load_config_gives_a_summary_study_the_default_scale_but_no_data_keys():
    study = load_study("summary: {a: {n: 9, mean: 2, sd: 1}, b: {n: 9, mean: 3, sd: 1}}")
    assert study.files == []
    assert study.scale.max == 5
    assert study.summary["b"].mean == 3


def test_load_config_resolves_merge_keys():
    studies = load_text(
        f"studies:\n  a: &a {{{STUDY}, reference: x, interval: 0.9}}\n"
        "  b: &b {<<: *a, reference: z}\n  c: {<<: [*b, *a], score: w}"
    )
    assert (studies["c"].reference, studies["c"].score, studies["c"].interval) == ("z", "w", 0.9)


def test_load_config_treats_null_as_unset():
    study = load_study("outcome: null, sample: ~, priors: {shape: null}")
    assert (study.outcome, study.sample, study.priors.shape) == (None, None, None)


@pytest.mark.parametrize("models", ["null", "[null]"])
def test_load_config_reads_null_as_the_null_model(models):
    assert load_study(f"models: {models}").models == ["null-model"]


def test_load_config_recodes_to_missing_only_for_an_unquoted_null():
    study = load_study("recode: {g: {t: null, p: ~, q: 'null'}}")
    assert study.get_recoding("g") == {"t": "", "p": "", "q": "null"}


def test_load_config_removes_a_default_moderator_that_is_set_to_null():
    study = load_study("moderators: {a: ~}", f"{STUDY}, moderators: {{a: 1, b: 2}}")
    assert study.moderators == {"b": "2"}


def test_load_config_adds_a_study_for_each_row_of_the_sheet():
    Path("sheet.csv").write_text(
        "Study;data;items;scale.min;scale.max;moderators.Year;where\n"
        "first;1.csv;a, b;1;7;2020;{g: [x, No]}\n"
        "second;2.csv;[c];0;3;;\n"
    )
    studies = load_text("defaults: {group: g}\nstudy_sheet: sheet.csv")
    assert {
        study_id: (study.items, study.scale.max, study.moderators, study.where)
        for study_id, study in studies.items()
    } == {
        "first": (["a", "b"], 7, {"Year": "2020"}, {"g": ["x", "No"]}),
        "second": (["c"], 3, {}, {}),
    }


@pytest.mark.parametrize(
    ("sheet", "key", "message"),
    [
        ("study;interval;cutoffs\na;0.9;2,5\n", "cutoffs", "decimal mark"),
        ("study,interval\na,0.9\na,0.8\n", "study_sheet", "used twice"),
        ("study,interval\na,0.9\n,0.8\n", "study_sheet", "study 2 has no id"),
    ],
)
def test_load_config_rejects_an_invalid_sheet(sheet, key, message):
    Path("sheet.csv").write_text(sheet)
    with pytest.raises(ConfigError, match=message) as raised:
        load_text(SHEET_CONFIG)
    assert raised.value.key == key


@pytest.mark.parametrize(
    ("text", "key", "message"),
    [
        (f"studies: {{s: {{{STUDY}, interval: 95}}}}", "interval", "c.yaml, study 's': .*'95'"),
        (f"studies:\n  s: {{{STUDY}}}\n  s: {{{STUDY}}}", None, "c.yaml, line 3"),
        ("studies: {s: {group: g, score: y, scale: {min: 1, max: 5}}}", "data", "is missing"),
        ("studys: {}", "studys", "Did you mean 'studies'"),
        ("- a", None, "should be a map"),
        ("", "studies", "has no study"),
        ("study_sheet: gone.csv", "study_sheet", "gone.csv"),
    ],
)
def test_load_config_rejects_an_invalid_file(text, key, message):
    with pytest.raises(ConfigError, match=message) as raised:
        load_text(text)
    assert raised.value.key == key


def test_import_of_loader_loads_no_numerical_library():
    code = "import sys, beyondmeans.config.loader; print({'numpy', 'polars'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
