"""Text files: encodings, separators, quoting, header detection and column lookup."""

import gzip

import polars as pl
import pytest

from beyondmeans.errors import StudyError
from beyondmeans.io.csv_tables import serialize_csv_table
from beyondmeans.io.readers.file_formats import read_file, read_text_frame
from format_writers import get_cells

CSV_TEXT = "group,answer\n01,4\n1,\nMänner,2\n"
EXPECTED_CELLS = {"group": ["01", "1", "Männer"], "answer": ["4", "", "2"]}
TWO_ROW_HEADER_TEXT = "ID,Like?,,Buy?,,Shift\n,Figs,Nuts,Figs,Oats,Response\n1,a,b,c,d,e\n"
NAMES_BY_ENCODING = [("cp1250", "pleť"), ("cp1251", "пол"), ("gbk", "性别")]


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, columns=("group", "answer"), name="data.csv", encoding=None):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(path, columns, encoding=encoding)

    return read_content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_read_file_detects_the_dialect(read_content, encoding, separator, line_ending):
    text = CSV_TEXT.replace(",", separator).replace("\n", line_ending)
    assert get_cells(read_content(text.encode(encoding))) == EXPECTED_CELLS


def test_read_file_decompresses_a_file_whose_name_resembles_a_glob(read_content):
    table = read_content(gzip.compress(CSV_TEXT.encode()), name="wave [1]*.CSV.GZ")
    assert get_cells(table) == EXPECTED_CELLS


def test_read_file_does_not_split_at_decimal_commas(read_content):
    table = read_content("group;answer\na;4,5\nb;3,25\nb;1,5\n")
    assert get_cells(table)["answer"] == ["4,5", "3,25", "1,5"]


def test_read_file_accepts_a_space_before_a_quoted_cell(read_content):
    table = read_content('answer, group\n1, "a, b"\n2, "c"\n')
    assert get_cells(table)["group"] == ["a, b", "c"]


def test_read_file_loses_no_rows_to_stray_quotes_or_nul_bytes(read_content):
    table = read_content('group,answer,note\na\0,1,5" tall; ok\nb,2,\nc,3,6" tall\nd,4,"x\ny"\n')
    assert get_cells(table) == {"group": list("abcd"), "answer": list("1234")}


def test_read_file_accepts_a_very_long_cell(read_content):
    essay = 'word, ""word""\n' * 11_000
    table = read_content(f'group,answer,essay\na,1,"{essay}"\nb,2,5" tall\n')
    assert get_cells(table)["answer"] == ["1", "2"]


@pytest.mark.parametrize("label", ["A×B", "Ü30", "élève", "aîné", "€"])
@pytest.mark.parametrize(("encoding", "warning_count"), [("utf-8", 0), ("cp1252", 1)])
def test_read_file_decodes_short_labels_and_warns_of_a_guess(
    read_content, label, encoding, warning_count
):
    table = read_content(f"group,answer\n{label},1\nb,2\n".encode(encoding))
    assert get_cells(table)["group"] == [label, "b"]
    assert len(table.warnings) == warning_count
    assert all("`encoding" in warning for warning in table.warnings)


@pytest.mark.parametrize(("encoding", "name"), NAMES_BY_ENCODING)
def test_read_file_uses_a_declared_encoding(read_content, encoding, name):
    table = read_content(f"{name};y\n{name};1\n".encode(encoding), [name], encoding=encoding)
    assert get_cells(table) == {name: [name]}
    assert table.warnings == ()


@pytest.mark.parametrize(("encoding", "name"), NAMES_BY_ENCODING)
def test_read_file_asks_for_an_encoding_that_it_cannot_detect(read_content, encoding, name):
    with pytest.raises(StudyError, match="`encoding"):
        read_content(f"{name};y\n{name};1\n".encode(encoding), [name])


@pytest.mark.parametrize("columns", [("group", "answer"), None])
def test_read_file_skips_titles_and_blank_rows_and_keeps_row_numbers(read_content, columns):
    table = read_content("Survey\n\nid,group,answer\n1,a,4\n\n,,\n  \n2,,\n3,b,5\n", columns)
    assert get_cells(table)["group"] == ["a", "", "b"]
    assert table.row_numbers.tolist() == [4, 8, 9]
    assert "row 3" in table.notes[0]


@pytest.mark.parametrize(
    "extra_rows", ['Case,Time,Arm,"How are\nyou?"\n', 'a,b,c,d\n"{""ImportId"":""a""}",x,y,z\n']
)
def test_read_file_skips_extra_header_rows(read_content, extra_rows):
    table = read_content(f"id,time,group,answer\n{extra_rows}1,20,a,4\n2,31,b,5\n")
    assert get_cells(table) == {"group": ["a", "b"], "answer": ["4", "5"]}
    assert "header row" in table.notes[0]


@pytest.mark.parametrize("row", ["a,NA,NA,NA", "a,low,high,3", "a,1 (no),3 (so-so),5 (yes)"])
def test_read_file_keeps_a_first_respondent_with_text_answers(read_content, row):
    assert len(read_content(f"group,answer,b,c\n{row}\na,1,2,3\nb,2,3,4\n")) == 3


@pytest.mark.parametrize("answers", [["1", "2", "3"], ["Never", "Often", "Often"]])
def test_read_file_skips_a_row_of_numbered_questions(read_content, answers):
    header_rows = ["group,answer,b,c", "Condition,1. I am calm,2. I am sad,3. I am fine"]
    rows = [",".join(["ab"[index % 2], *[answer] * 3]) for index, answer in enumerate(answers * 4)]
    assert get_cells(read_content("\n".join(header_rows + rows)))["answer"] == answers * 4


def test_read_file_merges_a_two_row_header(read_content):
    names = ["ID", "Like? - Figs", "Nuts", "Buy? - Figs", "Oats", "Shift"]
    expected = {name: [cell] for name, cell in zip(names, "1abcde", strict=True)}
    assert get_cells(read_content(TWO_ROW_HEADER_TEXT, None)) == expected


def test_read_file_finds_columns_by_either_header_row(read_content):
    expected = {"Nuts": ["b"], "Shift": ["e"], "Response": ["e"], "Figs (column 4)": ["c"]}
    assert get_cells(read_content(TWO_ROW_HEADER_TEXT, list(expected))) == expected


def test_read_file_detects_a_two_row_header_above_ticked_checkboxes(read_content):
    text = "ID,Own?,,group,answer\n,Cat,Dog,Response,Response\n1,Cat,,a,4\n2,Cat,Dog,b,5\n"
    assert get_cells(read_content(text)) == {"group": ["a", "b"], "answer": ["4", "5"]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param(" GROUP ,Answer\na,1\n", {"group": ["a"], "answer": ["1"]}, id="inexact"),
        pytest.param("q,Q\n1,2\n", {"Q": ["2"]}, id="exact match preferred"),
        pytest.param('"",n\na,2\n', {"column_1": ["a"], "n": ["2"]}, id="unnamed"),
    ],
)
def test_read_file_matches_column_names(read_content, text, expected):
    assert get_cells(read_content(text, list(expected))) == expected


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        ("group,anwser\na,1\n", "answer", "Did you mean 'anwser'"),
        ("group,answer,answer\na,1,2\n", "answer", "several columns"),
        ("group,Answer,ANSWER\na,1,2\n", "answer", "several columns"),
        ('"group,answer"\n"a,1"\n"b,2"\n', "group", "Each whole line is one cell"),
    ],
)
def test_read_file_rejects_a_missing_or_ambiguous_column(read_content, text, column, message):
    with pytest.raises(StudyError, match=message) as raised:
        read_content(text)
    assert raised.value.column == column


@pytest.mark.parametrize(
    ("text", "rows", "message"),
    [
        ("", (), "is empty"),
        ("group,answer\n1,a,4\n2,b,5\n", (2, 3), "rows 2, 3: more cells"),
        ("group,answer\n" + "a,4\n" * 99 + "b,4,5\n", (101,), "row 101: more cells"),
        ('group,answer\n"a,4\nb,5\n', (2,), "row 2: .* unclosed"),
        ("group,answer,note\n" + "a,4,\n" * 99 + 'a,4,"so\nb,5,\n', (101,), "unclosed"),
    ],
    ids=["empty", "long rows", "late long row", "unclosed quote", "late unclosed quote"],
)
def test_read_file_rejects_malformed_text(read_content, text, rows, message):
    with pytest.raises(StudyError, match=message) as raised:
        read_content(text)
    assert raised.value.key == "data"
    assert raised.value.rows == rows


def test_read_file_rejects_binary_content(read_content):
    with pytest.raises(StudyError) as raised:
        read_content(bytes(range(256)) * 9)
    assert raised.value.key == "encoding"


def test_read_text_frame_unescapes_formulas_in_a_result_table(tmp_path):
    table = pl.DataFrame({"=name": ["=1+1", "-3", "'tis"], "^regex$": ["@x", None, "01"]})
    content = serialize_csv_table(table.rename({"^regex$": "regex"}))
    path = tmp_path / "a.csv"
    path.write_bytes(content.replace(b"regex", b"^regex$"))
    assert read_text_frame(path).equals(table)
