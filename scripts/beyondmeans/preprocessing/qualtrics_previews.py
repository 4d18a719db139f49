"""Detects the rows that Qualtrics records when a survey is previewed or tested."""

import numpy as np

from beyondmeans.config.data import DataConfig
from beyondmeans.io.readers.data_source import DataSource
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.preprocessing.column_names import normalize_column_name
from beyondmeans.preprocessing.exclusions import RowsByReason
from beyondmeans.text import normalize_label

# Internal column: 0 for a real response, or else the number of the row's reason, from 1.
_PREVIEW_COLUMN = "\tpreview"

_STATUS_COLUMNS = ("Status", "Response Type", "DistributionChannel")
_STATUSES_BY_REASON = {
    "Qualtrics preview": ("surveypreview", "surveypreviewspam", "offlinesurveypreview"),
    "Qualtrics test response": ("surveytest",),
}
_STATUSES_BY_CODE = {
    "1": "surveypreview",
    "2": "surveytest",
    "9": "surveypreviewspam",
    "17": "offlinesurveypreview",
}
# Numeric codes in a column named Status may mean anything. They are taken for those of Qualtrics
# if the file has one of its distinctive columns, or several of its generic ones.
_DISTINCTIVE_COLUMNS = {
    "distributionchannel",
    "durationinseconds",
    "recordeddate",
    "responseset",
    "userlanguage",
}
_GENERIC_COLUMNS = {"responseid", "ipaddress", "finished", "progress"}
_MIN_GENERIC_COLUMNS = 3


def find_status_columns(source: DataSource, config: DataConfig) -> list[str]:
    """Return the columns that may mark previews, or none if `where` asks for previews by name."""
    names = [name for name in _STATUS_COLUMNS if len(source.match_columns(name)) == 1]
    if any("preview" in normalize_label(str(condition)) for condition in config.where.values()):
        filtered_indices = {index for name in config.where for index in source.match_columns(name)}
        if any(source.find_column(name) in filtered_indices for name in names):
            return []
    return names


def add_preview_column(
    table: TextTable, source: DataSource, status_columns: list[str]
) -> TextTable:
    """Add the internal column that `find_preview_rows` reads, if there are status columns."""
    if not status_columns:
        return table
    is_qualtrics = _has_qualtrics_columns(source)
    reason_numbers = np.zeros(len(table), np.uint8)
    for name in status_columns:
        column = table[name]
        statuses = [normalize_label(column.value_labels.get(text, text)) for text in column.values]
        if name == "DistributionChannel":
            statuses = [f"survey{channel}" for channel in statuses]
        elif is_qualtrics:
            statuses = [_STATUSES_BY_CODE.get(status, status) for status in statuses]
        for number, excluded_statuses in enumerate(_STATUSES_BY_REASON.values(), start=1):
            is_excluded = [status in excluded_statuses for status in statuses]
            reason_numbers[column.expand_to_rows(is_excluded, bool)] = number
    return table.add_columns({_PREVIEW_COLUMN: reason_numbers})


def _has_qualtrics_columns(source: DataSource) -> bool:
    header_rows = (source.header, *source.alternative_headers)
    names = {normalize_column_name(name) for row in header_rows for name in row}
    if names & _DISTINCTIVE_COLUMNS:
        return True
    return len(names & _GENERIC_COLUMNS) >= _MIN_GENERIC_COLUMNS


def find_preview_rows(table: TextTable) -> RowsByReason:
    """Return the rows of previews and of test responses."""
    if _PREVIEW_COLUMN not in table:
        return {}
    reason_numbers = table.frame[_PREVIEW_COLUMN].fill_null(0).to_numpy()
    return {
        reason: reason_numbers == number
        for number, reason in enumerate(_STATUSES_BY_REASON, start=1)
    }
