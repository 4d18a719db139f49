"""Writers of a small data frame in each supported file format."""

import gzip
import struct
import zipfile
from base64 import b64decode

import pandas as pd
import polars as pl
import pyreadstat
import rdata
import xlsxwriter
import xlwt

SAMPLE_FRAME = pd.DataFrame({"group": ["élève", "b", "b"], "answer": [4.0, 0.0, 2.5]})
SAMPLE_FRAME = SAMPLE_FRAME.astype({"group": object})
SAMPLE_CELLS = {"group": ["élève", "b", "b"], "answer": ["4", "0", "2.5"]}

# SAMPLE_FRAME, converted from SPSS by ReadStat's command line tool and gzipped.
SAMPLE_SAS7BDAT = """
H4sIAAAAAAACA+3aP0vDQBjH8Sdt1YoOLXToIFjEoYNIg0UQHBqwglCn9gVUoYggVSpVR3Xu5Gtw0NlZEDs4urq5OPkC7OCf
eGmuxBxUu2nx+wnh4X655yCQQAInErh9PqlepZL312dxGb+zW+npRHJBZEYsseVbqdCo7JQzq2ul4opTccrFSqYf+YHX7887
ls7poxNUg7dSQiRixEvzOTtnr+dUzau6WNquN48EAAAAAAAAAAAAAID/aEwdIg+T/igbDV+90Xna6GrpPN8LLL9UdT5n5LM6
Xzbypwm/Foz1z/vkAAAAwLD7eHW7fqv/zW93s0YeV2dMIt0ajK3QHN3qBv8HUzLif/HLqLHeu56b+ZKZe4W3GrvNPVU36vuH
tYbIi+Ll5t7fjjLIvSV0jfa5Hhl0AYNr4CnGULL8N6N9udO+OKj1HvrCpjEtPI7xWw4AAAAAwB/yCTShdUMAQAAA
"""


def get_cells(table):
    """Return the decoded strings of each column of a TextTable."""
    return {
        name: [column.values[code] for code in column.codes]
        for name, column in table.columns.items()
    }


def to_rows(frame):
    return [list(frame.columns), *frame.to_numpy().tolist()]


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def write_xlsx(frame, path, edit_workbook=None):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(to_rows(frame)):
            sheet.write_row(index, 0, row)
        if edit_workbook:
            edit_workbook(workbook, sheet)


def write_xls(frame, path):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Data")
    for row_index, row in enumerate(to_rows(frame)):
        for column_index, value in enumerate(row):
            sheet.write(row_index, column_index, value)
    workbook.save(path)


def format_ods_cell(value):
    if isinstance(value, str):
        attributes = 'office:value-type="string"'
    else:
        attributes = f'office:value-type="float" office:value="{value}"'
    return f"<table:table-cell {attributes}><text:p>{value}</text:p></table:table-cell>"


def write_ods(frame, path, trailing_xml=""):
    rows_xml = "".join(
        f"<table:table-row>{''.join(map(format_ods_cell, row))}</table:table-row>"
        for row in to_rows(frame)
    )
    members = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "content.xml": f'<table:table table:name="Data">{rows_xml}{trailing_xml}</table:table>',
        "META-INF/manifest.xml": "<manifest/>",
    }
    write_zip(path, members)


XLSB_RECORD_TYPES = {
    "RowHdr": 0,
    "CellReal": 5,
    "CellSt": 6,
    "BeginSheet": 129,
    "EndSheet": 130,
    "BeginBook": 131,
    "EndBook": 132,
    "BeginBundleShs": 143,
    "EndBundleShs": 144,
    "BeginSheetData": 145,
    "EndSheetData": 146,
    "WsDim": 148,
    "BundleSh": 156,
}


def pack_xlsb_record(record_name, content=b""):
    record_type = XLSB_RECORD_TYPES[record_name]
    if record_type < 128:
        return bytes([record_type, len(content)]) + content
    return bytes([record_type % 128 + 128, record_type // 128, len(content)]) + content


def pack_xlsb_string(text):
    return struct.pack("<I", len(text)) + text.encode("utf-16-le")


def write_xlsb(frame, path):
    """Write the minimal MS-XLSB records of a workbook, since no library writes the format."""
    sheet = pack_xlsb_record("BeginSheet")
    sheet += pack_xlsb_record("WsDim", struct.pack("<4I", 0, len(frame), 0, frame.shape[1] - 1))
    sheet += pack_xlsb_record("BeginSheetData")
    for row_index, row in enumerate(to_rows(frame)):
        sheet += pack_xlsb_record("RowHdr", struct.pack("<I13x", row_index))
        for column_index, value in enumerate(row):
            cell_header = struct.pack("<I4x", column_index)
            if isinstance(value, str):
                sheet += pack_xlsb_record("CellSt", cell_header + pack_xlsb_string(value))
            else:
                sheet += pack_xlsb_record("CellReal", cell_header + struct.pack("<d", value))
    sheet += pack_xlsb_record("EndSheetData") + pack_xlsb_record("EndSheet")

    sheet_entry = struct.pack("<II", 0, 1) + pack_xlsb_string("r1") + pack_xlsb_string("Data")
    workbook = pack_xlsb_record("BeginBook") + pack_xlsb_record("BeginBundleShs")
    workbook += pack_xlsb_record("BundleSh", sheet_entry)
    workbook += pack_xlsb_record("EndBundleShs") + pack_xlsb_record("EndBook")
    relationship = '<Relationship Id="r1" Target="worksheets/s.bin"/>'
    members = {
        "xl/workbook.bin": workbook,
        "xl/_rels/workbook.bin.rels": f"<Relationships>{relationship}</Relationships>",
        "xl/worksheets/s.bin": sheet,
    }
    write_zip(path, members)


def write_sas7bdat(frame, path):
    """Write the stored file, since no Python library writes the format."""
    assert frame.equals(SAMPLE_FRAME)
    path.write_bytes(gzip.decompress(b64decode(SAMPLE_SAS7BDAT)))


def write_parquet(frame, path):
    pl.DataFrame(frame.to_dict("list")).write_parquet(path)


def write_workspace(frame, path):
    rdata.write_rda(path, {"seed": 1, "survey": frame})


WRITERS_BY_EXTENSION = {
    ".csv": lambda frame, path: frame.to_csv(path, index=False),
    ".tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    ".txt": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    ".gz": lambda frame, path: frame.to_csv(path, index=False, compression="gzip"),
    ".xlsx": write_xlsx,
    ".xlsm": write_xlsx,
    ".xlsb": write_xlsb,
    ".xls": write_xls,
    ".ods": write_ods,
    ".sav": pyreadstat.write_sav,
    ".zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    ".dta": pyreadstat.write_dta,
    ".xpt": pyreadstat.write_xport,
    ".sas7bdat": write_sas7bdat,
    ".rds": lambda frame, path: rdata.write_rds(path, frame),
    ".RData": write_workspace,
    ".rda": write_workspace,
    ".parquet": write_parquet,
    ".pq": write_parquet,
}
