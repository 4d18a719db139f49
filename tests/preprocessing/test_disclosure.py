"""Stored results hold no respondent's id, words or values, while the terminal shows them."""

import json

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from beyondmeans.preprocessing.inference.config_draft import draft_config
from beyondmeans.report.terminal import format_check_summary
from preprocessing_helpers import FilePreprocessor, preprocess_single_frame

SECRET = "ann@example.org"
ROWS = "id,g,y,age|1,a,1,20|2,a,2,30|3,b,3,40|4,b,4,55"


def format_stored_text(results):
    """Return all that is stored of some results, except the numeric design matrix."""
    stored = [result.to_json() for result in results]
    for values in stored:
        if values["counts"]:
            del values["counts"]["regressors"]
    return json.dumps(stored, ensure_ascii=False)


def format_terminal_text(results):
    return "\n".join(format_check_summary("study", result) for result in results)


def assert_only_on_terminal(secret, results):
    assert secret in format_terminal_text(results)
    assert secret not in format_stored_text(results)


def build_job_rows(*jobs):
    """Return 24 respondents who are nurses or teachers, and one with each of `jobs`."""
    jobs = ["nurse"] * 12 + ["teacher"] * 12 + list(jobs)
    rows = [f"{row},{'ab'[row % 2]},{row % 5 + 1},{job}" for row, job in enumerate(jobs)]
    return "|".join(["id,g,y,job", *rows])


@pytest.mark.parametrize(
    ("lines", "keys"),
    [
        (f"{ROWS}|5,a,{SECRET},20", {}),
        (f"{ROWS}|5,a,{SECRET},20", {"missing": SECRET}),
        (f"{ROWS}|5,{SECRET},,20", {}),
        (f"{ROWS}|5,{SECRET},1,20", {"recode": {SECRET: None}}),
        (f"{ROWS}|5,{SECRET},1,20", {"where": {"id": 5}}),
        (f"{ROWS}|5,{SECRET},1,20", {"nested_in": "age"}),
        (f"{ROWS}|5,{SECRET},1,20", {"moderated_by": "age"}),
        (f"{ROWS}|5,a,1,{SECRET}", {"covariates": "age"}),
        (f"{ROWS}|5,a,1,{SECRET}", {"where": {"age": {"min": 18}}}),
        (f"{ROWS}|5,a,1,{SECRET}", {"where": {"age": [20, 40, "ann@example.com"]}}),
        (f"{ROWS}|5,a,1,{SECRET}", {"weight": "age"}),
        (f"{ROWS}|{SECRET},a,1,20|{SECRET},a,1,20", {}),
        (f"{ROWS}|{SECRET},a,1,20|{SECRET},a,1,20", {"person": "id"}),
        (f"{ROWS}|5,{SECRET},1,20", {"missing": SECRET}),
        (f"{ROWS}|5,a,1,{SECRET}", {"covariates": "age", "recode": {"age": {SECRET: None}}}),
        (ROWS, {"where": {"id": {"not": [1, SECRET]}}}),
        (ROWS, {"recode": {SECRET: None}}),
        (f"{SECRET},a,1|x,b,2", {}),
    ],
)
def test_preprocess_files_shows_text_of_one_respondent_only_on_terminal(preprocessor, lines, keys):
    assert_only_on_terminal(SECRET, preprocessor.run(lines, **keys))


def test_build_study_design_stores_no_ids(preprocessor):
    rows = "|".join(f"who{row // 2},site{row // 4},{row % 2},{row % 5 + 1}" for row in range(16))
    result = preprocessor.count(f"id,s,g,y|{rows}", person="id", nested_in="s")
    stored = json.dumps(result.to_json())
    assert '"units": {"s": 4}' in stored
    assert "who" not in stored
    assert "site" not in stored


def test_preprocess_files_locates_error_and_points_to_terminal(preprocessor):
    [result] = preprocessor.run(f"{ROWS}|5,a,7,20|6,a,8,20", score="Y")
    assert (result.error.key, result.error.column, result.error.rows) == ("score", "y", (6, 7))
    assert result.failure.endswith("`beyondmeans check` shows the values.")


@pytest.mark.parametrize(
    ("ids", "keys", "description"),
    [
        ("5 6", {}, "rare label"),
        ("5 6 7", {}, "test"),
        ("5 6 7", {"min_size": 4}, "rare label"),
        ("5 5 6", {"person": "id"}, "rare label"),
        ("5 5 6", {}, "rare label"),
        ("5 5 6", {"person": []}, "test"),
        ("NA NA NA", {}, "test"),
    ],
)
def test_find_unlabeled_rows_counts_people_against_threshold(preprocessor, ids, keys, description):
    rows = "".join(f"|{person},test,1,20" for person in ids.split())
    [result] = preprocessor.run(ROWS + rows, recode={"test": None}, **keys)
    assert result.exclusions[f"no value for 'g' ({description})"] == len(ids.split())


@pytest.mark.parametrize(("frequency", "description"), [(2, "rare label"), (3, "test")])
@pytest.mark.parametrize(
    "keys", [{"count": "n"}, {"counts": ["y", "n"], "scale": {"min": 0, "max": 1}}]
)
def test_find_unlabeled_rows_counts_respondents_of_frequency_table(
    preprocessor, keys, frequency, description
):
    lines = f"g,y,n|a,1,5|b,2,6|test,0,{frequency}"
    result = preprocessor.count(lines, recode={"test": None}, **keys)
    assert result.exclusions == {f"no value for 'g' ({description})": 1}


def test_find_unlabeled_rows_counts_blocks_of_one_row_as_one_person(preprocessor):
    keys = {"wide": {"t": {"1": "a", "2": "b", "3": "c"}}, "time": "t", "recode": {SECRET: None}}
    results = preprocessor.run(f"g,a,b,c|x,1,2,3|x,2,2,4|{SECRET},1,1,1", **keys)
    assert_only_on_terminal(SECRET, results)


@pytest.mark.parametrize(("people_count", "description"), [(2, "rare label"), (3, "test")])
def test_find_rare_codes_counts_people_outside_screening_sample(people_count, description):
    rows = np.arange(60_000)
    labels = pl.Series(["a", "b"]).gather(rows % 2).scatter([1, 4, 7], "test")
    ids = pl.Series(rows).scatter(7, 4 if people_count == 2 else 7)
    frame = pl.DataFrame({"id": ids, "g": labels, "y": rows % 5 + 1})
    result = preprocess_single_frame(frame, person="id", recode={"test": None})
    assert result.exclusions == {f"no value for 'g' ({description})": 3}


def test_find_filtered_rows_works_before_person_column_is_joined(preprocessor):
    join = {"data": preprocessor.write_csv("ids.csv", "key,id|1,p|2,q|3,r"), "by": "key"}
    lines = "key,g,y|1,a,1|2,b,2|3,b,3|4,c,3"
    result = preprocessor.count(lines, join=join, person="id", where={"g": {"not": "c"}})
    assert result.exclusions == {"'g' is among 1 rare value (`where`)": 1}


def test_find_filtered_rows_quotes_only_common_values(preprocessor):
    where = {"job": {"not": ["teacher", SECRET]}}
    result = preprocessor.count(build_job_rows(SECRET), where=where)
    assert result.exclusions == {"'job' is among teacher and 1 rare value (`where`)": 13}


@pytest.mark.parametrize(
    ("min_size", "spellings"), [(None, "'Nurse', 'nurse'"), (4, "'nurse' and 1 rare spelling")]
)
def test_report_merged_spellings_quotes_only_common_spellings(preprocessor, min_size, spellings):
    lines = build_job_rows("Nurse", "Nurse", "Nurse")
    result = preprocessor.count(lines, covariates="job", min_size=min_size)
    assert f"In 'job', {spellings} were merged as 'nurse'." in result.notes


def test_read_answers_counts_missing_code_over_all_items(preprocessor):
    lines = "g,a,b|x,1,2|z,3,4|x,99,1|x,99,1|z,1,99|z,77,77|z,77,77"
    result = preprocessor.count(lines, items=["a", "b"], missing=[77, 99])
    assert result.notes == ["Cells read as no answer: '99' (3), 1 rare value (4)."]


def test_warn_about_groups_does_not_store_group_below_min_size(preprocessor):
    lines = build_job_rows(*[SECRET] * 9)
    assert_only_on_terminal(SECRET, preprocessor.run(lines, group="job", min_size=10))


def test_warn_about_groups_does_not_store_value_label_of_excluded_respondent(preprocessor):
    columns = {"g": [1.0, 1, 2, 2, 3], "y": [1.0, 2, 3, 4, 5]}
    path = preprocessor.write_spss(columns, {"g": {1: "a", 3: SECRET}})
    assert_only_on_terminal(SECRET, preprocessor.run(path, recode={"3": None}))


def test_preprocess_files_does_not_store_only_group_of_skipped_site(preprocessor):
    results = preprocessor.run(f"s,g,y|n,a,1|n,b,2|isle,{SECRET},3", split_by="s")
    assert results[0].skipped
    assert_only_on_terminal(SECRET, results)


def test_validate_score_range_does_not_store_invalid_answer(preprocessor):
    assert_only_on_terminal("47", preprocessor.run("g,y|a,1|a,2|b,3|b,4|b,47"))


@pytest.mark.parametrize(
    ("jobs", "terms"),
    [
        (["zoo"], ("job: teacher vs nurse", "job: rare category 1 vs nurse")),
        (["abbot"], ("job: nurse vs rare category 1", "job: teacher vs rare category 1")),
        (["zoo"] * 3, ("job: teacher vs nurse", "job: zoo vs nurse")),
        (
            ["zoo", *["rare category 1"] * 3],
            (
                "job: rare category 1 vs nurse",
                "job: teacher vs nurse",
                "job: rare category 2 vs nurse",
            ),
        ),
    ],
)
def test_find_covariate_patterns_renames_rare_categories(preprocessor, jobs, terms):
    assert preprocessor.count(build_job_rows(*jobs), covariates="job").counts.terms == terms


def test_find_covariate_patterns_keeps_design_matrix_of_rare_category(preprocessor):
    lines = build_job_rows(*["abbot"] * 4)
    named = preprocessor.count(lines, covariates="job").counts
    renamed = preprocessor.count(lines, covariates="job", min_size=5).counts
    assert named.terms != renamed.terms
    assert named.to_json() | {"terms": None} == renamed.to_json() | {"terms": None}


@pytest.mark.parametrize(
    "keys",
    [
        {"covariates": "age"},
        {"covariates": {"age": "spline"}},
        {"covariates": "age", "missing": 87.31},
        {"moderated_by": {"age": [30, 95]}},
    ],
)
def test_find_covariate_patterns_does_not_store_extremes(preprocessor, keys):
    results = preprocessor.run(f"{ROWS}|5,a,1,87.31|6,b,2,18.77|7,a,3,44", **keys)
    assert_only_on_terminal("87.31", results)
    assert_only_on_terminal("18.77", results)


@pytest.mark.parametrize(
    ("name", "lines", "keys"),
    [
        ("p5f3a.csv", "g,y|a,1", {}),
        ("p5f3a.csv", "g,y|a,9", {}),
        ("p5f3a.csv", "g|a", {}),
        ("p5f3a.csv", "", {}),
        ("p5f3a.csv", "g,y|a,1,1", {}),
        ("p5f3a.csv", 'g,y|"a"b,1', {}),
        ("p5f3a.csv", "g,y,y|a,1,1", {}),
        ("p5f3a.csv", "g,y|a,1", {"covariates": "file"}),
        ("p5f3a.csv", "g,y|a,1", {"where": {"file": {"not": "p5f3a.csv"}}}),
        ("p5f3a.csv", "g,y|a,1", {"covariates": "file", "recode": {"file": {"p5f3a.csv": None}}}),
        ("p5f3a.xlsx", "g,y|a,1", {}),
        ("p5f3a.sav", "g,y|a,1", {}),
        ("p5f3a.rds", "g,y|a,1", {}),
        ("p5f3a.parquet", "g,y|a,1", {}),
        ("p5f3a/first.csv", "g,y|a,1,1", {}),
    ],
)
def test_preprocess_files_does_not_store_names_of_stacked_files(preprocessor, name, lines, keys):
    paths = [preprocessor.write_csv("first.csv", "g,y|a,1|a,2|b,3|b,4")]
    paths.append(preprocessor.write_csv(name, lines))
    results = preprocessor.run(paths, **keys)
    assert "p5f3a" not in format_stored_text(results)
    assert "first.csv" not in format_stored_text(results)
    assert name.rpartition("/")[2] in format_terminal_text(results)


def test_preprocess_files_does_not_store_name_of_absent_file(preprocessor):
    paths = [preprocessor.write_csv("first.csv", ROWS), preprocessor.directory / "p5f3a/b.csv"]
    assert_only_on_terminal("p5f3a", preprocessor.run(paths))


def test_preprocess_files_does_not_store_file_name_in_reader_warning(preprocessor):
    path = preprocessor.directory / "p5f3a.csv"
    path.write_text("g,y\nélève,1\nélève,2\nb,3\n", encoding="cp1252")
    results = preprocessor.run(path.with_name("*.csv"))
    assert results[0].warnings[0].startswith("data file 1 ")
    assert_only_on_terminal("p5f3a", results)


def test_preprocess_files_does_not_store_sheet_named_after_file(preprocessor):
    with xlsxwriter.Workbook(preprocessor.directory / "p5f3a.xlsx") as workbook:
        sheet = workbook.add_worksheet("p5f3a")
        for index, row in enumerate([["g", "y"], ["a", 1], ["b", 2]]):
            sheet.write_row(index, 0, row)
        workbook.add_worksheet("notes")
    assert_only_on_terminal("p5f3a", preprocessor.run(preprocessor.directory / "*.xlsx"))


def test_read_moderators_does_not_store_file_name(preprocessor):
    paths = [preprocessor.write_csv(f"p5f3a{s}.csv", f"s,g,y|{s},a,1|{s},b,2") for s in "xz"]
    results = preprocessor.run(paths, split_by="s", moderators={"lab": {"column": "file"}})
    assert results[0].moderators["lab"] != results[1].moderators["lab"]
    assert "p5f3a" not in format_stored_text(results)


def test_preprocess_files_stores_name_of_single_literal_file(preprocessor):
    [result] = preprocessor.run("g,y|a,1|b,9")
    assert result.failure.startswith("data.csv")


def test_preprocess_files_stores_file_names_that_are_group_labels(preprocessor):
    paths = [preprocessor.write_csv(name, "y|1|2") for name in ("north.csv", "south.csv")]
    assert preprocessor.count(paths, group="file").counts.groups == ("north.csv", "south.csv")


# Each scenario is one cell of the planted person's rows, with the config keys that go with it.
PLANTED_SCENARIOS = [
    ({"g": "secret words"}, {"recode": {"g": {"secret words": None}}}),
    ({"g": "secret words"}, {"missing": "secret words"}),
    ({"g": "secret words"}, {"where": {"g": {"not": "secret words"}}}),
    ({"g": "secret words"}, {"min_size": 4}),
    ({"g": "secret words", "y": ""}, {}),
    ({"y": "secret answer"}, {}),
    ({"y": "secret answer"}, {"missing": "secret answer"}),
    ({"job": "secret job"}, {}),
    ({"job": "a secret job"}, {}),
    ({"job": "secret job"}, {"recode": {"job": {"secret job": None}}}),
    ({"job": "nUrSe"}, {}),
    ({"age": "secret age"}, {}),
    ({"age": "987.65"}, {}),
    ({"age": "987.65"}, {"moderated_by": {"age": [30, 2000]}}),
    ({"age": "987.65"}, {"recode": {"age": {"987.65": None}}}),
    ({"site": ""}, {}),
    ({"site": "isle", "g": "secret words"}, {"split_by": "site", "recode": {"secret words": None}}),
]


def build_respondent(index):
    return {
        "id": f"secret-id-{index}",
        "site": ["north", "south"][index // 20 % 2],
        "g": "ab"[index % 2],
        "y": str(index % 5 + 1),
        "job": ["nurse", "teacher"][index // 2 % 2],
        "age": str(20 + index * 7 % 23),
    }


@settings(max_examples=60)
@given(
    scenario=st.sampled_from(PLANTED_SCENARIOS),
    planted_row_count=st.integers(1, 6),
    file_count=st.integers(1, 3),
    min_size=st.sampled_from([None, 2, 5]),
    split_by=st.sampled_from([None, "site"]),
    repeats=st.sampled_from(["keep", "first", "stop"]),
)
def test_preprocess_files_stores_no_planted_secret(
    tmp_path_factory, scenario, planted_row_count, file_count, min_size, split_by, repeats
):
    planted_cells, scenario_keys = scenario
    rows = [build_respondent(index) for index in range(40)]
    rows += [build_respondent(40) | planted_cells] * planted_row_count
    frame = pl.DataFrame(rows)
    directory = tmp_path_factory.mktemp("planted")
    for index in range(file_count):
        frame.gather_every(file_count, index).write_csv(directory / f"secret-file-{index}.csv")
    keys = {"min_size": min_size, "split_by": split_by, "repeats": repeats} | scenario_keys
    results = FilePreprocessor(directory).run(
        directory, person="id", covariates=["job", "age"], **keys
    )
    stored = format_stored_text(results)
    assert "secret" not in stored.casefold()
    assert "nUrSe" not in stored
    assert "987.65" not in stored


@pytest.mark.parametrize("rows_per_person", [1, 4])
def test_draft_config_copies_no_text_of_one_respondent(preprocessor, rows_per_person):
    rows = [
        f"9000{n},{'xz'[n % 2]},{n % 5 + 1},{n % 3 + 1},u{n}@example.org,secret{n},55501{n}"
        for n in range(8)
    ]
    lines = "|".join(["id,g,q1,q2,Q7,Q8,Q9", *rows * rows_per_person])
    draft = draft_config(preprocessor.write_csv("a.csv", lines), preprocessor.directory)
    assert '"g": "x", "z"' in draft
    assert not any(text in draft for text in ("9000", "example.org", "secret", "555"))
