"""Parsing of a study sheet: a table with one row for each study and one column for each key."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from beyondmeans.config.yaml_text import YAML_NULL_TOKENS, parse_yaml
from beyondmeans.errors import ConfigError

SheetRow = Mapping[str, str | None]

_ID_COLUMNS = ("study", "id")
_NUMBER_LIST_KEYS = frozenset({"cutoffs", "quantiles"})
_LIST_KEYS = _NUMBER_LIST_KEYS | {
    "counts",
    "covariates",
    "group",
    "items",
    "labels",
    "missing",
    "models",
    "nested_in",
    "person",
    "reverse",
}


def parse_study_sheet(
    rows: Iterable[SheetRow], sheet_name: str, existing_ids: Collection[str]
) -> dict[str, dict[str, Any]]:
    """Return the unvalidated config keys of each study in a sheet, by study id.

    Args:
        rows: The cells of each row by column name, with None for an empty cell.
        sheet_name: The name of the sheet in error messages.
        existing_ids: The ids of the config file's studies, which the sheet may not reuse.
    """
    studies: dict[str, dict[str, Any]] = {}
    for study_number, row in enumerate(rows, start=1):
        location = f"{sheet_name}, study {study_number}"
        keys = _parse_row(row, location)
        id_column = next((column for column in _ID_COLUMNS if column in keys), "study")
        study_id = keys.pop(id_column, None)
        if not isinstance(study_id, str):
            raise ConfigError(
                f"{location} has no id. Expected one in a column named `study`.", key="study_sheet"
            )
        if study_id in studies or study_id in existing_ids:
            raise ConfigError(
                f"{location}: the id '{study_id}' is used twice. Give each study a unique id.",
                key="study_sheet",
            )
        studies[study_id] = keys
    return studies


def _parse_row(row: SheetRow, location: str) -> dict[str, Any]:
    """Convert a row to config keys. A column name such as `scale.min` sets a nested key."""
    keys: dict[str, Any] = {}
    for column, cell in row.items():
        if cell is None:
            continue
        key, _, nested_key = column.strip().partition(".")
        key = key.lower()
        value = _parse_cell(cell, key, f"{location}, column '{column}'")
        if nested_key:
            value = {nested_key: value}
        if isinstance(value, dict) and isinstance(keys.get(key), dict):
            value = keys[key] | value
        keys[key] = value
    return keys


def _parse_cell(cell: str, key: str, location: str) -> Any:
    """Parse a cell as YAML if it starts with a bracket, or else as a list or as text."""
    if cell.startswith(("[", "{")):
        return parse_yaml(cell, location)
    if key in _NUMBER_LIST_KEYS and re.search(r"\d,\d", cell):
        raise ConfigError(
            f"{location}: `{key}` is '{cell}', whose comma may be a decimal mark. Write decimals "
            "with a point, and put a space after each comma of a list.",
            key=key,
        )
    if cell in YAML_NULL_TOKENS:
        return None
    if key in _LIST_KEYS:
        return [item.strip() for item in cell.split(",")]
    return cell
