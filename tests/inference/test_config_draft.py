from pathlib import Path

import pandas as pd
import polars as pl
import pyreadstat
import pytest

from beyondmeans.config.data import DataConfig
from beyondmeans.config.loader import load_config
from beyondmeans.config.yaml_text import parse_yaml
from beyondmeans.io.readers.file_formats import read_file
from beyondmeans.preprocessing.entry import preprocess_files
from beyondmeans.preprocessing.inference.config_draft import draft_config

RESPONDENTS = [
    {"id": index, "arm": "xz"[index % 2], "q1": index % 5 + 1, "q2": (index + index // 5) % 5 + 1}
    for index in range(20)
]
CODES_WITH_GAPS = {1: 1, 2: 2, 3: 4, 4: 5, 5: 8}
PUNCTUATED_GROUP_COLUMN = 'group: "x" #{a}'


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def punctuated_file():
    """A file whose name, column names and values all hold YAML syntax."""
    path = Path("wave #1: it's.csv")
    columns = {
        "email": [f"person{index}@example.org" for index in range(20)],
        PUNCTUATED_GROUP_COLUMN: ["No", "a\u2028studies: [\x1b"] * 10,
        "q1": [1, 2, 3, 4] * 5,
        "q2": [2, 9, 3, 5] * 5,
    }
    pl.DataFrame(columns).write_csv(path)
    return path


@pytest.fixture
def survey_file():
    """A file with a total in steps of 4, and columns named like design variables."""
    return write_respondents(
        "arm,total,weight,school", lambda id, arm, q1, q2: f"{arm},{4 * id + 8},{q1}.5,{q2}"
    )


def write_lines(lines):
    path = Path("a.csv")
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def write_respondents(header, format_rows):
    return write_lines([header, *(format_rows(**respondent) for respondent in RESPONDENTS)])


def load_draft(data_path):
    config_path = Path("c.yaml")
    config_path.write_text(draft_config(data_path, Path()), encoding="utf-8")
    [config] = load_config(config_path).values()
    return config


def parse_draft_keys(data_path, config_directory):
    [keys] = parse_yaml(draft_config(data_path, config_directory), "draft")["studies"].values()
    return keys


@pytest.mark.parametrize(
    ("header", "format_rows"),
    [
        ("arm,m[S1],m[S2]", "{arm},{q1},{q2}".format),
        ("arm,q1,q2", lambda id, arm, q1, q2: f"{arm},{CODES_WITH_GAPS[q1]},{CODES_WITH_GAPS[q2]}"),
        ("arm,q1,q2", lambda id, arm, q1, q2: f"{arm},{q1},{q2}".replace("1", "Never 1")),
        ("id,arm,item,response", "{id},{arm},q1,{q1}\n{id},{arm},q2,{q2}".format),
        (
            "x_1,x_2,z_1,z_2",
            lambda id, arm, q1, q2: f"{q1},{q2},," if arm == "x" else f",,{q1},{q2}",
        ),
    ],
    ids=["brackets", "codes with gaps", "anchored answers", "long format", "condition blocks"],
)
def test_draft_config_recovers_the_scores(header, format_rows):
    [preprocessing] = preprocess_files(load_draft(write_respondents(header, format_rows)))
    counts = preprocessing.counts
    scores = {
        group: counts.scale.scores.repeat(frequencies).tolist()
        for group, frequencies in zip(counts.groups, counts.table, strict=True)
    }
    assert counts.scale.size == 9
    assert scores == {
        arm: sorted((row["q1"] + row["q2"]) / 2 for row in RESPONDENTS if row["arm"] == arm)
        for arm in "xz"
    }


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        ("id,arm,wave,q1,q2", "{id},{arm},1,{q1},{q2}\n{id},{arm},2,{q2},{q2}"),
        ("arm,q1_pre,q2_pre,q1_post,q2_post", "{arm},{q1},{q2},{q2},{q2}"),
        ("arm,mood.pre,mood.2m", "{arm},{q1},{q2}"),
    ],
)
def test_draft_config_detects_time_points(header, row_template):
    [preprocessing] = preprocess_files(load_draft(write_respondents(header, row_template.format)))
    assert preprocessing.design_statistics["people"] == 20
    assert preprocessing.counts.group_sizes.tolist() == [10] * 4


def test_draft_config_detects_the_step_of_a_score(survey_file):
    scale = load_draft(survey_file).scale
    assert scale.model_dump() == {"n_items": None, "min": 0, "max": 100, "step": 4}


def test_draft_config_suggests_design_keys(survey_file):
    draft = draft_config(survey_file, Path())
    assert '# weight: "weight"' in draft
    assert '# nested_in: "school"' in draft


def test_draft_config_derives_ranges_and_missing_codes_from_value_labels():
    frame = pd.DataFrame(RESPONDENTS).assign(q2=[1, 2, 3, 6] * 5)
    labels = {"q1": {1: "no", 5: "yes"}, "q2": {1: "no", 3: "yes", 6: "don't know"}}
    pyreadstat.write_sav(frame, "a.sav", variable_value_labels=labels)
    config = load_draft(Path("a.sav"))
    assert (config.scale.max, config.per_item["q2"].max) == (5, 3)
    assert preprocess_files(config)[0].counts.group_sizes.sum() == 15


def test_draft_config_lists_a_unique_name_for_each_column():
    path = write_lines(["a,a,A,,null,q: 1,*, b ,b", "1,2,3,4,5,6,7,8,9"])
    listing = draft_config(path, Path()).split("rows:\n")[1]
    names = list(parse_yaml(listing.replace("#   ", ""), "listing"))
    table = read_file(path, names)
    assert [table[name].values for name in names] == [[str(number)] for number in range(1, 10)]


def test_draft_config_writes_thousands_of_items_as_a_range():
    header = ",".join(f"q{index}" for index in range(4000))
    path = write_lines([header, *(",".join(answer * 4000) for answer in "123")])
    assert '"q0:q3999"' in draft_config(path, Path())


def test_draft_config_quotes_names_that_hold_yaml_syntax(punctuated_file):
    assert parse_draft_keys(punctuated_file, Path("config")) == {
        "data": f"../{punctuated_file.name}",
        "group": PUNCTUATED_GROUP_COLUMN,
        "items": ["q1", "q2"],
        "scale": {"min": "1", "max": "5"},
    }


def test_draft_config_names_columns_so_that_preprocessing_finds_them(punctuated_file):
    keys = parse_draft_keys(punctuated_file, Path())
    [preprocessing] = preprocess_files(DataConfig(**keys, missing=9))
    assert preprocessing.counts.group_sizes.tolist() == [5, 10]


def test_draft_config_lists_codes_but_not_email_addresses(punctuated_file):
    draft = draft_config(punctuated_file, Path())
    assert '#   "q2": 2, 3, 5, 9' in draft
    assert '#   "email": 20 different texts' in draft
