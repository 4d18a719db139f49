"""The reader of CSV and TSV files. It converts them to the strict UTF-8 CSV that polars needs."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import polars as pl
from clevercsv import Detector

from beyondmeans.errors import StudyError
from beyondmeans.io.readers.cell_grid import CellGridSource
from beyondmeans.io.readers.header_detection import MAX_HEADER_SEARCH_ROWS
from beyondmeans.io.readers.read_errors import translate_parser_errors

_SEPARATORS = ",;\t|"
_DETECTED_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]
_MIN_SEPARATOR_SAMPLE_BYTES = 4000
_MAX_CELL_LENGTH = 2**31 - 1
_GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)
_CONTROL_BYTES_TO_SPACES = bytes.maketrans(bytes(range(32)), b" " * 32)


def open_delimited_file(
    path: Path, expected_names: Sequence[str], encoding: str | None
) -> CellGridSource:
    """Open a text file, which may be gzipped, and detect its separator and header.

    Args:
        expected_names: Column names by which to recognise the header.
        encoding: The character encoding, or None to detect it.
    """
    content = path.read_bytes()
    if path.suffix.lower() == ".gz":
        with translate_parser_errors(path.name, _GZIP_ERRORS):
            content = gzip.decompress(content)
    detected_encoding = None
    if encoding:
        content = _convert_to_utf8(content, encoding, path.name)
    elif not content.isascii():
        detected_encoding = _detect_encoding(content)
        content = _convert_to_utf8(content, detected_encoding or "utf-8", path.name)
    if b"\0" in content or b"\r" in content:
        content = content.replace(b"\0", b"").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    separator = _detect_separator(content)
    if b'"' in content and not _is_strictly_quoted(content, separator):
        content = _normalize_quoting(content, separator, path.name)

    first_rows = list(islice(_iter_rows(content, separator, path.name), MAX_HEADER_SEARCH_ROWS))
    # One column more than any header row has, to detect rows that are too long.
    column_count = max(map(len, first_rows), default=0) + 1
    cells = pl.scan_csv(
        content,
        has_header=False,
        separator=separator,
        schema={str(index): pl.String for index in range(column_count)},
        missing_columns="insert",
        truncate_ragged_lines=True,
    )
    grid = CellGridSource.from_cells(path.name, cells, first_rows, expected_names)
    return replace(grid, has_guessed_encoding=detected_encoding == "Windows-1252")


def _detect_encoding(content: bytes) -> str | None:
    import chardet

    # chardet would classify text with a stray control character as binary.
    printable = content.translate(_CONTROL_BYTES_TO_SPACES)
    result = chardet.detect(
        printable, include_encodings=_DETECTED_ENCODINGS, max_bytes=len(content)
    )
    return result["encoding"]


def _convert_to_utf8(content: bytes, encoding: str, file_name: str) -> bytes:
    try:
        return content.decode(encoding).removeprefix("\ufeff").encode()
    except UnicodeError as error:
        raise StudyError(
            f"{file_name} is not text in {encoding}. Name its encoding, as in `encoding: cp1250`, "
            "save it as UTF-8 CSV, or give it the extension of its format, such as .xlsx or .sav.",
            key="encoding",
        ) from error


def _detect_separator(content: bytes) -> str:
    sample_end = content.find(b"\n", _MIN_SEPARATOR_SAMPLE_BYTES)
    sample = content if sample_end < 0 else content[: sample_end + 1]
    dialect = Detector().detect(sample.decode(), delimiters=list(_SEPARATORS))
    if dialect and dialect.delimiter:
        return dialect.delimiter
    return ","


def _is_strictly_quoted(content: bytes, separator: str) -> bool:
    """Return whether quotes only enclose whole cells. Otherwise polars can silently lose rows."""
    cell_pattern = f'(?:"(?:[^"]|"")*"|[^"{separator}\\n]*)'
    text = pl.Series([content]).cast(pl.String)
    return text.str.contains(rf"\A(?:{cell_pattern}[{separator}\n])*{cell_pattern}\z").item()


def _normalize_quoting(content: bytes, separator: str, file_name: str) -> bytes:
    output = io.StringIO()
    writer = csv.writer(output, delimiter=separator, lineterminator="\n")
    writer.writerows(_iter_rows(content, separator, file_name))
    return output.getvalue().encode()


def _iter_rows(content: bytes, separator: str, file_name: str) -> Iterator[list[str]]:
    csv.field_size_limit(_MAX_CELL_LENGTH)
    lines = map(bytes.decode, io.BytesIO(content))
    row_number = 1
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            yield row
            row_number += 1
    except csv.Error as error:
        raise StudyError(
            f"{file_name}, row {row_number}: a cell starts with a quote, but is unclosed or has "
            "text after its closing quote. Remove the quote, or double each quote within the cell.",
            key="data",
            rows=[row_number],
        ) from error
