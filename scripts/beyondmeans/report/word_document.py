"""The findings as a Word document: an APA-style table, and a sentence for each of its rows.

python-docx is imported inside the functions, so that only a process that writes the document pays
for the import.
"""

import io
import zipfile
from collections.abc import Iterable, Sequence
from copy import deepcopy
from itertools import groupby
from typing import TYPE_CHECKING

from beyondmeans.report.findings import (
    GENERAL_NOTE,
    Finding,
    TextRun,
    find_common_interval_level,
    select_footnotes,
)
from beyondmeans.report.rendering import format_count, format_number
from beyondmeans.report.xml_text import replace_control_characters

if TYPE_CHECKING:
    from docx.document import Document
    from docx.oxml.xmlchemy import BaseOxmlElement
    from docx.table import Table, _Cell, _Row
    from docx.text.paragraph import Paragraph

# Lengths are in twips (twentieths of a point). The page is A4 in landscape.
_PAGE_WIDTH = 16838
_PAGE_HEIGHT = 11906
_PAGE_MARGIN = 1440
_COLUMN_WIDTHS = (1900, 2360, 700, 1200, 700, 1200, 1470, 1470, 1470, 1470)
_LABEL_COLUMN_COUNT = 2
_DESCRIPTIVE_COLUMN_COUNT = 4

_HEADING_STYLE = "Heading 1"
_LABEL_STYLE = "Table Label"
_NUMBER_STYLE = "Table Figure"
_TABLE_STYLE = "APA Table"

# python-docx has no interface for borders and cell margins.
_RULE = 'w:val="single" w:sz="6" w:space="0" w:color="000000"'
_TABLE_PROPERTIES = (
    f"<w:tblBorders><w:top {_RULE}/><w:bottom {_RULE}/></w:tblBorders>"
    '<w:tblCellMar><w:left w:w="60" w:type="dxa"/><w:right w:w="60" w:type="dxa"/></w:tblCellMar>'
)


def render_findings_document(findings: Sequence[Finding]) -> bytes:
    """Return the content of findings.docx. It has no dates, so equal findings give equal bytes."""
    document = _create_document()
    document.add_paragraph("Table 1", _HEADING_STYLE)
    title = TextRun("Descriptive Statistics and Differences Between Groups", is_italic=True)
    _add_runs(document.add_paragraph(), [title])
    _add_table(document, findings)
    _add_notes(document, findings)
    _add_sentences(document, findings)
    return _serialize_document(document)


def _create_document() -> Document:
    """Return an empty document with the page layout and styles of an APA table."""
    import docx
    from docx.enum.section import WD_ORIENTATION
    from docx.opc.constants import RELATIONSHIP_TYPE
    from docx.shared import Twips

    document = docx.Document()
    # The default template's other parts hold its own author, dates, thumbnail and list styles.
    required_types = (
        RELATIONSHIP_TYPE.OFFICE_DOCUMENT,
        RELATIONSHIP_TYPE.STYLES,
        RELATIONSHIP_TYPE.SETTINGS,
        RELATIONSHIP_TYPE.THEME,
    )
    for relationships in (document.part.package.rels, document.part.rels):
        for key, relationship in list(relationships.items()):
            if relationship.reltype not in required_types:
                del relationships[key]

    section = document.sections[0]
    section.orientation = WD_ORIENTATION.LANDSCAPE
    section.page_width = Twips(_PAGE_WIDTH)
    section.page_height = Twips(_PAGE_HEIGHT)
    section.left_margin = section.right_margin = Twips(_PAGE_MARGIN)
    section.top_margin = section.bottom_margin = Twips(_PAGE_MARGIN)
    _replace_styles(document)
    return document


def _replace_styles(document: Document) -> None:
    """Replace the default template's styles, all of which python-docx scans for each paragraph."""
    from docx.enum.style import WD_STYLE_TYPE
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.shared import Pt

    styles = document.styles
    for style in list(styles):
        if style.name not in ("Normal", "Default Paragraph Font", "Normal Table"):
            style.delete()

    normal = styles["Normal"]
    normal.font.name = "Times New Roman"
    normal.font.size = Pt(12)
    normal.paragraph_format.line_spacing = 1
    normal.paragraph_format.space_before = normal.paragraph_format.space_after = Pt(6)

    heading = styles.add_style(_HEADING_STYLE, WD_STYLE_TYPE.PARAGRAPH, builtin=True)
    heading.base_style = normal
    heading.font.bold = True
    heading.paragraph_format.keep_with_next = True
    heading.paragraph_format.space_before = Pt(12)

    label = styles.add_style(_LABEL_STYLE, WD_STYLE_TYPE.PARAGRAPH)
    label.base_style = normal
    label.font.size = Pt(10)
    label.paragraph_format.space_before = label.paragraph_format.space_after = Pt(2.5)

    number = styles.add_style(_NUMBER_STYLE, WD_STYLE_TYPE.PARAGRAPH)
    number.base_style = label
    number.paragraph_format.alignment = WD_ALIGN_PARAGRAPH.CENTER

    table = styles.add_style(_TABLE_STYLE, WD_STYLE_TYPE.TABLE)
    table.element.append(_create_element("tblPr", _TABLE_PROPERTIES))


def _create_element(tag: str, content: str = "") -> BaseOxmlElement:
    """Return a WordprocessingML element. `content` is XML, and must not hold a user's text."""
    from docx.oxml import parse_xml
    from docx.oxml.ns import nsdecls

    return parse_xml(f"<w:{tag} {nsdecls('w')}>{content}</w:{tag}>")


def _add_runs(paragraph: Paragraph, runs: Iterable[TextRun]) -> None:
    for text, is_italic in runs:
        run = paragraph.add_run(replace_control_characters(text))
        if is_italic:
            run.italic = True


def _add_table(document: Document, findings: Sequence[Finding]) -> None:
    from docx.shared import Twips

    table = document.add_table(rows=0, cols=len(_COLUMN_WIDTHS), style=_TABLE_STYLE)
    table.autofit = False
    for column, width in zip(table.columns, _COLUMN_WIDTHS, strict=True):
        column.width = Twips(width)
    common_level = find_common_interval_level(findings)
    _add_header_rows(table, common_level)
    _add_body_rows(table, findings, include_level=common_level is None)


def _add_body_rows(table: Table, findings: Sequence[Finding], include_level: bool) -> None:
    """Append a row for each finding. A study's heading is only in the first of its rows."""
    from docx.oxml.ns import qn
    from docx.text.paragraph import Paragraph

    # Copying a styled row is many times faster than styling the cells of each.
    empty_row = _add_row(table, "cantSplit")._tr
    table._tbl.remove(empty_row)
    previous_study_id = None
    for finding in findings:
        row = deepcopy(empty_row)
        table._tbl.append(row)
        study_cell, comparison_cell, *number_cells = (
            Paragraph(element, table) for element in row.iter(qn("w:p"))
        )
        if finding.results.study_id != previous_study_id:
            _add_runs(study_cell, [TextRun(finding.study_heading)])
        previous_study_id = finding.results.study_id
        _add_runs(comparison_cell, [TextRun(finding.comparison_label)])
        if finding.footnote_letters:
            comparison_cell.add_run(",".join(finding.footnote_letters)).font.superscript = True
        texts = _format_number_cells(finding, include_level)
        for cell, text in zip(number_cells, texts, strict=True):
            cell.add_run(text)


def _add_row(table: Table, row_property: str) -> _Row:
    """Append an empty, styled row with a flag such as `cantSplit`."""
    row = table.add_row()
    row._tr.get_or_add_trPr().append(_create_element(row_property))
    for index, cell in enumerate(row.cells):
        cell.paragraphs[0].style = _LABEL_STYLE if index < _LABEL_COLUMN_COUNT else _NUMBER_STYLE
    return row


def _add_header_rows(table: Table, common_level: str | None) -> None:
    """Append the column spanners and the column headings, which repeat on each page."""
    estimate_spanner = f"Estimate [{common_level} CrI]" if common_level else "Estimate [CrI]"
    spanners = (("First group", 2, 3), ("Second group", 4, 5), (estimate_spanner, 6, 9))
    cells = _add_row(table, "tblHeader").cells
    for text, first_column, last_column in spanners:
        _write_heading(cells[first_column].merge(cells[last_column]), [TextRun(text)])

    size = TextRun("n", is_italic=True)
    sd = TextRun("SD", is_italic=True)
    mean_and_sd = [TextRun("M", is_italic=True), TextRun(" ("), sd, TextRun(")")]
    headings = (
        [TextRun("Study")],
        [TextRun("Comparison")],
        [size],
        mean_and_sd,
        [size],
        mean_and_sd,
        [TextRun("Mean difference")],
        [TextRun("SMD")],
        [sd, TextRun(" ratio")],
        [TextRun("Superiority (%)")],
    )
    for cell, runs in zip(_add_row(table, "tblHeader").cells, headings, strict=True):
        _write_heading(cell, runs)


def _write_heading(cell: _Cell, runs: Iterable[TextRun]) -> None:
    """Write text at the bottom of a cell, above a rule."""
    from docx.enum.table import WD_CELL_VERTICAL_ALIGNMENT

    _add_runs(cell.paragraphs[0], runs)
    cell._tc.get_or_add_tcPr().append(_create_element("tcBorders", f"<w:bottom {_RULE}/>"))
    cell.vertical_alignment = WD_CELL_VERTICAL_ALIGNMENT.BOTTOM


def _format_number_cells(finding: Finding, include_level: bool) -> list[str]:
    """Return each operand's n and M (SD), then each estimate above its interval."""
    cells = []
    if finding.is_difference_of_differences:
        cells += ["—"] * _DESCRIPTIVE_COLUMN_COUNT
    for operand in finding.descriptives:
        cells.append(format_count(operand.size))
        cells.append(f"{format_number(operand.mean)} ({format_number(operand.sd)})")
    level = f"{finding.interval_level} " if include_level else ""
    for measure, row in finding.estimates.items():
        estimate = measure.format_value(row["estimate"])
        cells.append(f"{estimate}\n{level}{measure.format_interval(row)}")
    return cells


def _add_notes(document: Document, findings: Sequence[Finding]) -> None:
    """Append the table's general note and footnotes."""
    if not findings:
        document.add_paragraph("No study has estimates yet.", _LABEL_STYLE)
        return
    general_note = [TextRun("Note.", is_italic=True), TextRun(f" {GENERAL_NOTE}")]
    _add_runs(document.add_paragraph(style=_LABEL_STYLE), general_note)
    for letter, text in select_footnotes(findings).items():
        paragraph = document.add_paragraph(style=_LABEL_STYLE)
        paragraph.add_run(letter).font.superscript = True
        paragraph.add_run(f" {text}")


def _add_sentences(document: Document, findings: Sequence[Finding]) -> None:
    """Append, for each study, a heading, any caution, and a sentence for each finding."""
    for _, group in groupby(findings, key=lambda finding: finding.results.study_id):
        study_findings = list(group)
        heading = TextRun(study_findings[0].study_heading)
        _add_runs(document.add_paragraph(style=_HEADING_STYLE), [heading])
        caution = study_findings[0].caution
        if caution:
            text = f"See this study's report before quoting it. {caution}"
            _add_runs(document.add_paragraph(), [TextRun(text, is_italic=True)])
        for finding in study_findings:
            _add_runs(document.add_paragraph(), finding.format_sentence())


def _serialize_document(document: Document) -> bytes:
    """Save the document, and repack it without the current time in its zip entries."""
    saved = io.BytesIO()
    document.save(saved)
    repacked = io.BytesIO()
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(repacked, "w") as target:
        for name in source.namelist():
            target.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)
    return repacked.getvalue()
