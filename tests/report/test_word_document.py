import io
import re
import zipfile

import docx
import pytest

from beyondmeans.report.findings import build_findings_table, iter_findings
from beyondmeans.report.word_document import render_findings_document
from dirichlet import make_study_results, simulate_counts

LABELS = ["</w:t><w:b/>&amp;", "=1+1 {{ 7 * 7 }}", "東京\x0b"]
TITLE = '<w:p> & "q"'
HEADER_ROW_COUNT = 2


def read_document(findings):
    return docx.Document(io.BytesIO(render_findings_document(findings)))


@pytest.fixture(scope="module")
def findings():
    return list(iter_findings(make_study_results(simulate_counts(LABELS), title=TITLE)))


def test_render_findings_document_keeps_labels_as_text(findings):
    rows = read_document(findings).tables[0].rows[HEADER_ROW_COUNT:]
    assert [[cell.text for cell in row.cells[:2]] for row in rows] == [
        [TITLE, f"{LABELS[0]} vs {LABELS[1]}"],
        ["", f"{LABELS[0]} vs 東京 "],
        ["", f"{LABELS[1]} vs 東京 "],
    ]


def test_render_findings_document_puts_numbers_under_their_headings(findings):
    table = read_document(findings).tables[0]
    headings, cells = ([cell.text for cell in table.rows[index].cells] for index in (1, 2))
    row = findings[0].to_row()
    assert headings[2:8] == ["n", "M (SD)", "n", "M (SD)", "Mean difference", "SMD"]
    assert cells[4:6] == [str(row["n2"]), f"{row['mean2']:.2f} ({row['sd2']:.2f})"]
    smd_cell = f"{row['smd']:.2f}\n[{row['smd_lower']:.2f}, {row['smd_upper']:.2f}]"
    assert cells[7] == smd_cell.replace("-", "−")


def test_render_findings_document_writes_sentences_with_italic_symbols(findings):
    sentence = build_findings_table(findings)["sentence"][0]
    paragraphs = {paragraph.text: paragraph for paragraph in read_document(findings).paragraphs}
    assert [run.text for run in paragraphs[sentence].runs if run.italic] == ["M", "SD", "n"] * 2


def test_render_findings_document_stores_no_date(findings):
    with zipfile.ZipFile(io.BytesIO(render_findings_document(findings))) as archive:
        assert {entry.date_time for entry in archive.infolist()} == {(1980, 1, 1, 0, 0, 0)}
        for name in archive.namelist():
            assert not re.search(rb"\d{4}-\d\d-\d\dT", archive.read(name))


def test_render_findings_document_explains_an_empty_table():
    assert read_document([]).paragraphs[-1].text == "No study has estimates yet."
