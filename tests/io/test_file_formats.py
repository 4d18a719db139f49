"""Workbooks, the files of statistical software, Parquet files and data frames."""

import random
import sys
import zipfile
from base64 import b64decode

import pandas as pd
import polars as pl
import pyreadstat
import pytest
import rdata
import xlsxwriter

from beyondmeans.errors import StudyError
from beyondmeans.io.readers.data_source import DataSource, open_frame
from beyondmeans.io.readers.file_formats import read_file
from format_writers import (
    SAMPLE_CELLS,
    SAMPLE_FRAME,
    WRITERS_BY_EXTENSION,
    get_cells,
    write_ods,
    write_xlsx,
    write_zip,
)

BINARY_EXTENSIONS = sorted(WRITERS_BY_EXTENSION.keys() - {".csv", ".tsv", ".txt"})
DATA_WITH_NAN = {"group": ["01", "1", "Männer"], "answer": [4.0, float("nan"), 2.0]}
CELLS_WITH_BLANK = {"group": ["01", "1", "Männer"], "answer": ["4", "", "2"]}
ODS_EMPTY_ROWS = (
    '<table:table-row table:number-rows-repeated="1000000"><table:table-cell/></table:table-row>'
)

# d <- data.frame(y = 1:3); f <- function(x) x
# d$y <- structure(c(1, 6, 9), labels = c(never = 1, unsure = 6), na_values = 9,
#                  class = c("haven_labelled_spss", "haven_labelled")); save(f, d, file = ...)
HAVEN_WORKSPACE = """
H4sIAAAAAAAAA3VQsQrCMBB9No1iQRFcnN11cXHTQfwAUXAr0aY4xCqtrbr5ye6i8dJWpQEPcne5u/feJYvZeuStPQAMrsvA
OKXgq+V8MAZchy41uGiaGFKBUfK0GxdyDzovwNF2MyDqbl4AaxudyR25TXtl7KO0CrCuxEaqhCgNyrFR1jSPxF7SMDpm+FuU
mYw/fGmUpLEs1qxgm5HwM6HSHG/Ean9W4lslElukuxOZjPx8WyUDPznSSNFqV1s/aa5Lku8vXe2d4sN5+HlTy8jdyGmty89v
2AxeIE5iGMYEKXTwegPXAuZx3AEAAA==
"""


def write_sample_file(directory, extension):
    path = directory / f"a{extension}"
    WRITERS_BY_EXTENSION[extension](SAMPLE_FRAME, path)
    return path


def assert_unreadable(path):
    with pytest.raises(StudyError, match="cannot be read") as raised:
        read_file(path)
    assert raised.value.key == "data"


@pytest.fixture
def two_sheet_workbook(tmp_path):
    path = tmp_path / "book.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        workbook.add_worksheet("Notes").write(0, 0, "See the next sheet")
        sheet = workbook.add_worksheet("Data")
        rows = [["Title"], ["group", "answer"], ["01", 4], [1, None], [], ["Männer", 2.0]]
        for index, row in enumerate(rows, start=2):
            sheet.write_row(index, 1, row)
    return path


@pytest.fixture
def two_frame_workspace(tmp_path):
    path = tmp_path / "a.rda"
    rdata.write_rda(path, {"pilot": SAMPLE_FRAME.head(1), "main": SAMPLE_FRAME})
    return path


@pytest.mark.parametrize("columns", [["group", "answer"], None])
@pytest.mark.parametrize("extension", BINARY_EXTENSIONS)
def test_read_file_gives_the_same_cells_for_every_format(tmp_path, extension, columns):
    expected = SAMPLE_CELLS
    if extension == ".gz":  # text is not reformatted
        expected = SAMPLE_CELLS | {"answer": ["4.0", "0.0", "2.5"]}
    assert get_cells(read_file(write_sample_file(tmp_path, extension), columns)) == expected


@pytest.mark.parametrize("extension", [".parquet", ".dta"])
def test_read_file_reads_nan_as_an_empty_cell(tmp_path, extension):
    path = tmp_path / f"a{extension}"
    WRITERS_BY_EXTENSION[extension](pd.DataFrame(DATA_WITH_NAN), path)
    assert get_cells(read_file(path)) == CELLS_WITH_BLANK


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame(DATA_WITH_NAN),
        pd.DataFrame(DATA_WITH_NAN),
        pd.DataFrame(DATA_WITH_NAN).convert_dtypes(),
    ],
    ids=["polars", "pandas", "nullable pandas"],
)
def test_open_frame_converts_typed_columns_to_strings(frame):
    assert get_cells(open_frame(frame).read()) == CELLS_WITH_BLANK


@pytest.mark.parametrize(
    "content", [b"group,answer\na,1\n", random.Random(1).randbytes(2000)], ids=["text", "random"]
)
@pytest.mark.parametrize("extension", BINARY_EXTENSIONS)
def test_read_file_rejects_content_of_another_format(tmp_path, extension, content):
    path = tmp_path / f"a{extension}"
    path.write_bytes(content)
    assert_unreadable(path)


@pytest.mark.parametrize("extension", BINARY_EXTENSIONS)
def test_read_file_rejects_a_truncated_file(tmp_path, extension):
    path = write_sample_file(tmp_path, extension)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 3])
    assert_unreadable(path)


def test_read_file_rejects_a_corrupt_arrow_schema_in_parquet(tmp_path):
    path = write_sample_file(tmp_path, ".parquet")
    content = bytearray(path.read_bytes())
    content[content.index(b"ARROW:schema") + 40] = ord(":")  # not a base64 digit
    path.write_bytes(content)
    assert_unreadable(path)


@pytest.mark.parametrize("compression", [None, "gzip", "bzip2", "xz"])
def test_read_file_rejects_an_r_file_truncated_at_any_offset(tmp_path, compression):
    path = tmp_path / "a.rds"
    rdata.write_rds(path, SAMPLE_FRAME, compression=compression)
    content = path.read_bytes()
    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        assert_unreadable(path)


@pytest.mark.parametrize(
    ("extension", "library"), [(".rds", "rdata"), (".sav", "pyreadstat"), (".xlsx", "fastexcel")]
)
def test_read_file_propagates_an_import_error(tmp_path, monkeypatch, extension, library):
    path = write_sample_file(tmp_path, extension)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ImportError):
        read_file(path)


def test_read_file_propagates_an_error_in_a_polars_query(tmp_path, monkeypatch):
    monkeypatch.setattr(DataSource, "read", lambda *_: pl.DataFrame().select("absent"))
    with pytest.raises(pl.exceptions.ColumnNotFoundError):
        read_file(write_sample_file(tmp_path, ".parquet"))


def test_read_file_keeps_the_text_and_row_numbers_of_a_named_sheet(two_sheet_workbook):
    table = read_file(two_sheet_workbook, ["group", "answer"], sheet="data")
    assert get_cells(table) == CELLS_WITH_BLANK
    assert table.row_numbers.tolist() == [5, 6, 8]


def test_read_file_names_the_default_sheet_in_errors(two_sheet_workbook):
    with pytest.raises(StudyError, match="sheet 'Notes' has no column"):
        read_file(two_sheet_workbook, ["group"])


def test_read_file_rejects_an_unknown_sheet(two_sheet_workbook):
    with pytest.raises(StudyError, match="Did you mean 'Data'") as raised:
        read_file(two_sheet_workbook, ["group"], sheet="Dta")
    assert raised.value.key == "sheet"


def test_read_file_accepts_newer_excel_error_values(tmp_path):
    path = tmp_path / "a.xlsx"
    write_xlsx(SAMPLE_FRAME, path, lambda _, sheet: sheet.write_formula("C2", "=X", None, "#REF!"))
    with zipfile.ZipFile(path) as archive:
        members = {
            name: archive.read(name).replace(b"#REF!", b"#SPILL!") for name in archive.namelist()
        }
    write_zip(path, members)
    assert get_cells(read_file(path, ["group", "answer"])) == SAMPLE_CELLS


def test_read_file_rejects_a_distant_value_in_xlsx(tmp_path):
    path = tmp_path / "a.xlsx"
    write_xlsx(SAMPLE_FRAME, path, lambda _, sheet: sheet.write("CV1048576", 1))
    with pytest.raises(StudyError, match="last cell is CV1048576"):
        read_file(path)


@pytest.mark.parametrize(
    "edit_workbook",
    [
        lambda book, sheet: sheet.write_blank("CV1048576", None, book.add_format({"bold": True})),
        lambda book, _: book.add_worksheet().write("CV1048576", 1),
    ],
    ids=["formatted blank", "another sheet"],
)
def test_read_file_ignores_a_harmless_distant_cell_in_xlsx(tmp_path, edit_workbook):
    path = tmp_path / "a.xlsx"
    write_xlsx(SAMPLE_FRAME, path, edit_workbook)
    assert get_cells(read_file(path)) == SAMPLE_CELLS


def test_read_file_ignores_trailing_empty_rows_in_ods(tmp_path):
    path = tmp_path / "a.ods"
    write_ods(SAMPLE_FRAME, path, ODS_EMPTY_ROWS)
    assert get_cells(read_file(path)) == SAMPLE_CELLS


def test_read_file_rejects_a_distant_value_in_ods(tmp_path):
    path = tmp_path / "a.ods"
    cell = '<table:table-cell office:value-type="float" office:value="1"/>'
    write_ods(SAMPLE_FRAME, path, f"{ODS_EMPTY_ROWS}<table:table-row>{cell}</table:table-row>")
    with pytest.raises(StudyError, match="Delete the stray cells"):
        read_file(path)


def test_read_file_applies_spss_value_labels_and_user_missing_codes(tmp_path):
    path = tmp_path / "a.sav"
    pyreadstat.write_sav(
        pd.DataFrame({"Arm": [2.0, 1, 1], "answer": [4.0, 9, 2]}),
        path,
        variable_value_labels={"Arm": {2: "active", 1: "placebo"}},
        missing_ranges={"answer": [9]},
    )
    table = read_file(path, ["arm", "answer"])
    assert get_cells(table) == {"arm": ["2", "1", "1"], "answer": ["4", "", "2"]}
    assert list(table["arm"].value_labels.items()) == [("1", "placebo"), ("2", "active")]


def test_read_file_does_not_widen_single_precision_in_stata(tmp_path):
    path = tmp_path / "a.dta"
    pd.DataFrame({"y": [2.67]}, dtype="float32").to_stata(path, write_index=False)
    assert get_cells(read_file(path)) == {"y": ["2.67"]}


def test_read_file_selects_a_frame_of_an_r_workspace_by_sheet(two_frame_workspace):
    assert get_cells(read_file(two_frame_workspace, sheet="main")) == SAMPLE_CELLS


def test_read_file_notes_that_it_chose_the_first_frame_of_an_r_workspace(two_frame_workspace):
    table = read_file(two_frame_workspace)
    assert len(table) == 1
    assert "`sheet` chooses another" in table.notes[0]


def test_read_file_applies_haven_value_labels_and_user_missing_codes(tmp_path):
    path = tmp_path / "a.RData"
    path.write_bytes(b64decode(HAVEN_WORKSPACE))
    table = read_file(path)
    assert get_cells(table) == {"y": ["1", "6", ""]}
    assert table["y"].value_labels == {"1": "never", "6": "unsure"}
