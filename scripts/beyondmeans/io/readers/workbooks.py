"""The reader of Excel and OpenDocument workbooks, through fastexcel and its calamine parser."""

import io
import re
import zlib
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

from beyondmeans.errors import StudyError
from beyondmeans.io.readers.cell_grid import CellGridSource
from beyondmeans.io.readers.data_source import SelectedSheet, select_sheet
from beyondmeans.io.readers.header_detection import MAX_HEADER_SEARCH_ROWS
from beyondmeans.io.readers.read_errors import translate_parser_errors

WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

# calamine allocates the whole used range of a sheet, at 32 bytes a cell. A range is rejected if it
# exceeds both limits.
_MAX_SPARSE_RANGE_CELLS = 15_000_000
_MAX_RANGE_CELLS_PER_FILLED_CELL = 20

_ZIP_SIGNATURE = b"PK"
# zipfile raises ValueError for a bad offset or member name, and RuntimeError for encryption or an
# unknown compression method.
_ZIP_ERRORS = (BadZipFile, EOFError, zlib.error, ValueError, RuntimeError)
_WORKBOOK_MEMBER = "xl/workbook.xml"
_RELATIONSHIPS_MEMBER = "xl/_rels/workbook.xml.rels"

# The error values of newer Excel versions, such as #SPILL!, which calamine rejects.
_UNSUPPORTED_ERROR_PATTERN = re.compile(rb"v>#(?!NULL|NUM|REF|VALUE)[A-Z_]+!<")
# The start tag of a cell with content, as in <c r="AB12" t="s">.
_FILLED_CELL_COLUMN_PATTERN = re.compile(rb' r="([A-Z]+)[0-9]+"[^>/]*>')
_FILLED_CELL_ADDRESS_PATTERN = re.compile(rb' r="(?P<address>[A-Z]+(?P<row>[0-9]+))"[^>/]*>')
_LONG_ROW_REPEAT_PATTERN = re.compile(rb'number-rows-repeated="[0-9]{6,}"')

_STRAY_CELL_REMEDY = "Delete the stray cells far from the table, or save the table as CSV."
_UNREADABLE_REMEDY = "Save it again as .xlsx or, if it is text, change its extension to .csv."


def open_workbook(path: Path, expected_names: Sequence[str], sheet: str | None) -> CellGridSource:
    """Open one sheet of a workbook, and detect its header.

    Args:
        expected_names: Column names by which to recognise the header.
        sheet: The name of the sheet, or None for the first.
    """
    import fastexcel

    content = path.read_bytes()
    is_zip = content.startswith(_ZIP_SIGNATURE)
    if is_zip and path.suffix.lower() == ".ods":
        _validate_ods_range(content, path.name)
    with _translate_errors(path.name, fastexcel.FastExcelError):
        sheet_names = fastexcel.read_excel(content).sheet_names
    selected = select_sheet(path.name, sheet_names, sheet)
    if is_zip:
        content = _prepare_xlsx(content, selected)
    with _translate_errors(path.name, fastexcel.FastExcelError):
        workbook = fastexcel.read_excel(content)
        worksheet = workbook.load_sheet(
            selected.name, header_row=None, skip_rows=0, dtypes="string"
        )
        cells = worksheet.to_polars()
    first_rows = cells.head(MAX_HEADER_SEARCH_ROWS).fill_null("").rows()
    grid = CellGridSource.from_cells(selected.source_name, cells.lazy(), first_rows, expected_names)
    return replace(grid, notes=(*selected.notes, *grid.notes))


def _translate_errors(source: str, *error_types: type[Exception]) -> AbstractContextManager[None]:
    return translate_parser_errors(source, error_types, _UNREADABLE_REMEDY)


def _open_archive(content: bytes, source: str) -> ZipFile:
    with _translate_errors(source, *_ZIP_ERRORS):
        return ZipFile(io.BytesIO(content))


def _read_member(archive: ZipFile, member: str, source: str) -> bytes:
    with _translate_errors(source, *_ZIP_ERRORS):
        return archive.read(member)


def _parse_member(archive: ZipFile, member: str, source: str) -> ElementTree.Element:
    xml = _read_member(archive, member, source)
    with _translate_errors(source, ElementTree.ParseError):
        return ElementTree.fromstring(xml)


def _prepare_xlsx(content: bytes, sheet: SelectedSheet) -> bytes:
    """Validate the sheet's used range, and replace its unsupported error values with #N/A.

    A zip archive in another format is returned unchanged.
    """
    archive = _open_archive(content, sheet.source_name)
    sheet_member = _find_sheet_member(archive, sheet)
    if sheet_member is None:
        return content
    sheet_xml = _read_member(archive, sheet_member, sheet.source_name)
    _validate_xlsx_range(sheet_xml, sheet.source_name)
    sheet_xml, replacement_count = _UNSUPPORTED_ERROR_PATTERN.subn(b"v>#N/A<", sheet_xml)
    if not replacement_count:
        return content
    output = io.BytesIO()
    with ZipFile(output, "w") as new_archive:
        for member in archive.namelist():
            if member == sheet_member:
                new_archive.writestr(member, sheet_xml)
            else:
                new_archive.writestr(member, _read_member(archive, member, sheet.source_name))
    return output.getvalue()


def _find_sheet_member(archive: ZipFile, sheet: SelectedSheet) -> str | None:
    """Return the member of an .xlsx archive that holds the sheet's cells."""
    members = archive.namelist()
    if _WORKBOOK_MEMBER not in members or _RELATIONSHIPS_MEMBER not in members:
        return None
    workbook = _parse_member(archive, _WORKBOOK_MEMBER, sheet.source_name)
    relationship_ids = {
        value
        for element in workbook.iterfind(".//{*}sheet")
        if element.get("name") == sheet.name
        for attribute, value in element.items()
        if attribute.endswith("}id")
    }
    targets = tuple(
        relationship.get("Target", "").lstrip("./")
        for relationship in _parse_member(archive, _RELATIONSHIPS_MEMBER, sheet.source_name)
        if relationship.get("Id") in relationship_ids
    )
    return next((member for member in members if member.endswith(targets)), None)


def _validate_xlsx_range(sheet_xml: bytes, source: str) -> None:
    """Reject a sheet whose used range would exhaust memory only because of a stray cell."""
    cell_columns = _FILLED_CELL_COLUMN_PATTERN.findall(sheet_xml)
    last_value_offset = max(sheet_xml.rfind(b"v>"), sheet_xml.rfind(b"is>"))
    last_cell_offset = sheet_xml.rfind(b' r="', 0, last_value_offset)
    last_cell = _FILLED_CELL_ADDRESS_PATTERN.match(sheet_xml, last_cell_offset)
    if not cell_columns or not last_cell:
        return
    last_column = max(set(cell_columns), key=_parse_column_letters)
    range_size = int(last_cell["row"]) * _parse_column_letters(last_column)
    max_size = max(_MAX_SPARSE_RANGE_CELLS, _MAX_RANGE_CELLS_PER_FILLED_CELL * len(cell_columns))
    if range_size > max_size:
        raise StudyError(
            f"{source} extends to column {last_column.decode()}, and its last cell is "
            f"{last_cell['address'].decode()}, but it is nearly empty. {_STRAY_CELL_REMEDY}",
            key="data",
        )


def _parse_column_letters(letters: bytes) -> int:
    """Return the number of a spreadsheet column: 1 for A, 27 for AA."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


def _validate_ods_range(content: bytes, source: str) -> None:
    """Reject a value far below the table in any sheet, since calamine loads them all on opening."""
    archive = _open_archive(content, source)
    if "content.xml" not in archive.namelist():
        return
    for sheet_xml in _read_member(archive, "content.xml", source).split(b"</table:table>"):
        last_value_offset = max(sheet_xml.rfind(b"office:value-type"), 0)
        if _LONG_ROW_REPEAT_PATTERN.search(sheet_xml, 0, last_value_offset):
            raise StudyError(
                f"{source} has a cell below more than 100,000 empty rows. {_STRAY_CELL_REMEDY}",
                key="data",
            )
