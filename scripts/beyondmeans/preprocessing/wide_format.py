"""Reshapes the layout `wide`, with a block of columns for each time point or condition."""

from dataclasses import replace

import numpy as np
import polars as pl

from beyondmeans.arrays import BoolArray
from beyondmeans.config.data import DataConfig
from beyondmeans.io.readers.text_table import HEADING_PREFIX, ROW_NUMBER_COLUMN, TextTable
from beyondmeans.preprocessing.combine import build_constant_column
from beyondmeans.preprocessing.identifiers import PERSON_COLUMN
from beyondmeans.text import MISSING_ANSWER_TOKENS, normalize_label, pluralize

# Internal column: the index of the row that each block came from.
_ORIGINAL_ROW_COLUMN = "\toriginal row"


def copy_filtered_block_columns(
    table: TextTable, config: DataConfig
) -> tuple[TextTable, DataConfig]:
    """Point each `where` condition on a block's column to a copy that will not be stacked.

    Such a condition selects people, with all their blocks.
    """
    block_columns = {name for columns in config.wide_blocks.values() for name in columns}
    copy_names = {name: f"{name} (whole row)" for name in config.where if name in block_columns}
    if not copy_names:
        return table, config
    copies = {copy_name: table[name] for name, copy_name in copy_names.items()}
    table = replace(
        table.add_columns({name: column.cells for name, column in copies.items()}),
        headings={**table.headings, **{name: column.name for name, column in copies.items()}},
        value_labels={
            **table.value_labels,
            **{name: column.value_labels for name, column in copies.items()},
        },
    )
    where = {copy_names.get(name, name): condition for name, condition in config.where.items()}
    return table, config.model_copy(update={"where": where})


def stack_blocks(table: TextTable, config: DataConfig) -> TextTable:
    """Return a table with a row for each answered block, under the first block's column names.

    A row without any answer keeps its first block, so that it is logged as an exclusion. Without
    `wide`, the table is returned unchanged.
    """
    level_column = config.wide_column
    if not level_column:
        return table
    items = config.answer_columns
    is_included = np.array(
        [_mark_answered_rows(table, columns, config) for columns in config.wide_blocks.values()]
    )
    answered_block_count = int(is_included.sum())
    is_included[0] |= ~is_included.any(axis=0)

    shared = table.drop_columns(config.all_answer_columns)
    shared = shared.add_columns({_ORIGINAL_ROW_COLUMN: np.arange(len(table))})
    value_labels = {
        **table.value_labels,
        level_column: {level: level for level in config.wide_blocks},
    }
    frames = []
    for (level, names), is_kept in zip(config.wide_blocks.items(), is_included, strict=True):
        columns = {level_column: build_constant_column(level, len(table))}
        for item, name in zip(items, names, strict=True):
            columns[item] = table[name].cells
            columns[HEADING_PREFIX + item] = build_constant_column(table[name].name, len(table))
            if ROW_NUMBER_COLUMN + name in table:
                columns[ROW_NUMBER_COLUMN + item] = table.frame[ROW_NUMBER_COLUMN + name]
            value_labels[item] = {**table[name].value_labels, **value_labels[item]}
        frames.append(shared.add_columns(columns).filter(is_kept).frame)

    frame = pl.concat(frames, how="diagonal").sort(_ORIGINAL_ROW_COLUMN, maintain_order=True)
    if config.person:
        frame = frame.drop(_ORIGINAL_ROW_COLUMN)
    else:
        frame = frame.rename({_ORIGINAL_ROW_COLUMN: PERSON_COLUMN})
    return replace(table, frame=frame, value_labels=value_labels).add_notes(
        f"The file's {pluralize(len(table), 'row')} hold "
        f"{pluralize(answered_block_count, 'answered block')} (`wide`). Each is counted as a row "
        "of its own."
    )


def _mark_answered_rows(table: TextTable, names: list[str], config: DataConfig) -> BoolArray:
    """Return a mask of the rows that have an answer in any of these columns."""
    missing_keys = MISSING_ANSWER_TOKENS - set(map(normalize_label, config.labels or ()))
    missing_keys |= set(map(normalize_label, config.missing))
    is_answered = np.zeros(len(table), dtype=bool)
    for name in names:
        is_answer = [normalize_label(value) not in missing_keys for value in table[name].values]
        is_answered |= table[name].expand_to_rows(is_answer, bool)
    return is_answered
