"""CSV serialization of result tables, escaped against formula injection in spreadsheets."""

import re
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

TableSchema = Mapping[str, type[pl.DataType] | pl.DataType]

# Leading apostrophes are matched too, so that escaping is reversible.
_FORMULA_PREFIX_PATTERN = r"'*[=+\-@\t\r]"
_NUMBER_PATTERN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"


def serialize_csv_table(table: pl.DataFrame) -> bytes:
    """Return `table` as CSV, with an apostrophe before text that a spreadsheet would evaluate."""
    for column in table.get_columns():
        if column.dtype == pl.String and (escapes := _build_formula_escapes(column.to_list())):
            table = table.with_columns(column.replace(escapes))
    if escapes := _build_formula_escapes(table.columns):
        table = table.rename(escapes)
    return table.write_csv().encode()


def read_csv_table(content: bytes, schema: TableSchema) -> pl.DataFrame:
    """Parse the output of `serialize_csv_table`. Columns that are not in `schema` are strings.

    Raises:
        ValueError: If `content` does not end with a line break, and so is truncated.
    """
    if not content.endswith(b"\n"):
        line_number = content.count(b"\n") + 1
        raise ValueError(f"the table is truncated: expected a line break after line {line_number}")
    table = pl.read_csv(content, infer_schema=False, schema_overrides=schema)
    table.columns = unescape_formulas(table.columns)
    return table.with_columns(_remove_escape_prefix(pl.col(pl.String)))


def unescape_formulas(texts: Sequence[str]) -> list[str]:
    """Remove the apostrophe that `serialize_csv_table` puts before formula-like text."""
    literal = pl.lit(pl.Series(texts, dtype=pl.String))
    return pl.select(_remove_escape_prefix(literal)).to_series().to_list()


def _build_formula_escapes(texts: Iterable[str | None]) -> dict[str, str]:
    """Map each text that resembles a formula, and is not a signed number, to its escaped form."""
    return {
        text: f"'{text}"
        for text in set(texts)
        if text
        and re.match(_FORMULA_PREFIX_PATTERN, text)
        and not re.fullmatch(_NUMBER_PATTERN, text)
    }


def _remove_escape_prefix(texts: pl.Expr) -> pl.Expr:
    return texts.str.replace(f"^'({_FORMULA_PREFIX_PATTERN})", "$1")
