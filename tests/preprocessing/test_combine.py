"""Stacked and joined files."""

import pytest

from preprocessing_helpers import get_group_scores

SCORES = "id,y|p1,1|P2 ,2|p3,5"
ARMS_WITHOUT_P2 = "id,g|p1,a|p3,b"


@pytest.fixture
def lab_files(preprocessor):
    """Two files in a directory whose name looks like a glob, beside an Excel lock file."""
    preprocessor.write_csv("labs [1]/~$b.csv", "locked")
    return [
        preprocessor.write_csv("labs [1]/a.csv", "g,y|x,1|z,2"),
        preprocessor.write_csv("labs [1]/b.csv", "Y;note;g|3;;x|4;;z"),
    ]


def write_join(preprocessor, lines):
    """Write the joined file, and return the value of the config key `join`."""
    return {"data": preprocessor.write_csv("arms.csv", lines), "by": "id"}


@pytest.mark.parametrize("form", ["list", "directory", "glob"])
def test_stack_tables_aligns_columns_by_name(preprocessor, lab_files, form):
    directory = lab_files[0].parent
    data = {"list": lab_files, "directory": directory, "glob": directory / "*.csv"}[form]
    assert get_group_scores(preprocessor.count(data)) == {"x": [1, 3], "z": [2, 4]}


def test_assemble_table_generates_file_column(preprocessor, lab_files):
    results = preprocessor.run(lab_files, split_by="file")
    assert [result.split_value for result in results] == ["a.csv", "b.csv"]


@pytest.mark.parametrize(
    ("lines", "key", "message"),
    [
        ("id,g,q1,q2,q3|3,x,1,1,1", "data", "'q3' is in b.csv, but not in 'a.csv'"),
        ("id,g,q1,q2|3,x,1,1|4,x,9,1", "items", "row 3 of b.csv: '9'"),
        ("id,g,q1,q2|1,x,1,1", "person", "`person: [file, id]`"),
    ],
)
def test_preprocess_files_names_stacked_file_in_error(preprocessor, lines, key, message):
    first = preprocessor.write_csv("a.csv", "id,g,q1,q2|1,x,1,1|2,z,2,2")
    error = preprocessor.get_error([first, preprocessor.write_csv("b.csv", lines)], items="q*")
    assert error.key == key
    assert message in str(error)


def test_stack_tables_rejects_conflicting_value_labels(preprocessor):
    columns = {"g": [1.0, 2.0], "y": [1.0, 2.0]}
    preprocessor.write_spss(columns, {"g": {1: "drug", 2: "placebo"}}, "a.sav")
    preprocessor.write_spss(columns, {"g": {1: "placebo", 2: "drug"}}, "b.sav")
    error = preprocessor.get_error(preprocessor.directory / "*.sav")
    assert (error.key, error.column) == ("data", "g")
    assert "b.sav labels the code 1 'placebo'" in str(error)


def test_join_tables_adds_group_column(preprocessor):
    result = preprocessor.count(SCORES, join=write_join(preprocessor, "g,id|b,p3|a,p2|a,p1|b,p9"))
    assert get_group_scores(result) == {"a": [1, 2], "b": [5]}
    assert "1 row of arms.csv matched none" in result.notes[0]


@pytest.mark.parametrize(
    ("lines", "joined_lines", "message"),
    [
        (SCORES, "id,g|p1,a|p2,a|p3,b|p1,b", "arms.csv, column 'id', rows 2, 5: 'p1': several"),
        (SCORES, ARMS_WITHOUT_P2, "data.csv, column 'id', row 3: 'P2 ': not in arms.csv"),
        (SCORES, "id,g,y|p1,a,1|p2,a,3|p3,b,5", "row 3: '2': arms.csv has this column too"),
        (SCORES, "name,g|p1,a", "arms.csv has no column 'id'"),
        (ARMS_WITHOUT_P2, SCORES, "would lose these answers"),
    ],
)
def test_join_tables_rejects_join_that_changes_rows(preprocessor, lines, joined_lines, message):
    error = preprocessor.get_error(lines, join=write_join(preprocessor, joined_lines))
    assert error.key == "join"
    assert message in str(error)


def test_join_tables_keeps_file_and_row_of_joined_column(preprocessor):
    join = write_join(preprocessor, "id,g,w|p3,b,-1|p2,a,1|p1,a,1")
    error = preprocessor.get_error(SCORES, join=join, weight="w")
    assert str(error).startswith("arms.csv, column 'w', row 2: '-1'")


def test_join_tables_accepts_unmatched_row_that_where_excludes(preprocessor):
    join = write_join(preprocessor, ARMS_WITHOUT_P2)
    result = preprocessor.count(SCORES, join=join, where={"id": {"not": "p2"}})
    assert sum(result.exclusions.values()) == 1


def test_join_tables_rejects_unmatched_row_despite_where_on_joined_column(preprocessor):
    join = write_join(preprocessor, ARMS_WITHOUT_P2)
    error = preprocessor.get_error(SCORES, join=join, where={"g": ["a", "b"]})
    assert (error.key, error.rows) == ("join", (3,))
