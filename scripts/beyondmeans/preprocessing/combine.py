"""Combines the tables of several files, by stacking their rows or joining their columns."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from beyondmeans.config.data import DataConfig
from beyondmeans.errors import StudyError
from beyondmeans.io.readers.text_table import (
    CATEGORICAL_DTYPE,
    FILE_COLUMN,
    ROW_NUMBER_COLUMN,
    TextTable,
)
from beyondmeans.preprocessing.filters import mark_filtered_rows
from beyondmeans.preprocessing.identifiers import hash_ids, normalize_ids
from beyondmeans.text import format_list, normalize_label, pluralize

_MAX_LISTED_FILES = 20


def get_file_labels(paths: Sequence[Path]) -> list[str]:
    """Return the files' names, or if some are equal, their paths below the common directory."""
    if len({path.name for path in paths}) == len(paths):
        return [path.name for path in paths]
    common_directory = os.path.commonpath([path.absolute() for path in paths])
    return [path.absolute().relative_to(common_directory).as_posix() for path in paths]


def build_constant_column(text: str, row_count: int) -> pl.Series:
    """Return a categorical column that holds `text` in every row."""
    return pl.repeat(text, row_count, dtype=CATEGORICAL_DTYPE, eager=True)


def stack_tables(
    tables: Sequence[TextTable], file_names: Sequence[str], label_columns: Collection[str]
) -> TextTable:
    """Concatenate the rows of several tables.

    Args:
        file_names: What messages call each table's file.
        label_columns: The columns whose value labels name groups, and so must agree in all files.
    """
    if len(tables) == 1:
        return tables[0]
    value_labels = _merge_value_labels(tables, file_names, label_columns)
    frames = []
    sizes = []
    for table, file_name in zip(tables, file_names, strict=True):
        file_column = build_constant_column(file_name, len(table))
        frames.append(table.add_columns({FILE_COLUMN: file_column}).frame)
        sizes.append(f"{file_name} ({len(table):,})")
    stacking_note = (
        f"The rows of {len(tables):,} files were stacked: {format_list(sizes, _MAX_LISTED_FILES)}."
    )
    reader_notes = dict.fromkeys(note for table in tables for note in table.notes)
    return replace(
        tables[0],
        source_name=f"{file_names[0]} to {file_names[-1]}",
        frame=pl.concat(frames, how="diagonal").with_columns(pl.col(pl.String).fill_null("")),
        value_labels=value_labels,
        notes=(stacking_note, *reader_notes),
        warnings=tuple(warning for table in tables for warning in table.warnings),
    )


def _merge_value_labels(
    tables: Sequence[TextTable], file_names: Sequence[str], label_columns: Collection[str]
) -> dict[str, dict[str, str]]:
    """Return each column's label for each code, from the first file that has one."""
    merged: dict[str, dict[str, str]] = {}
    for table, file_name in zip(tables, file_names, strict=True):
        for name, labels in table.value_labels.items():
            merged_labels = merged.setdefault(name, {})
            for code, label in labels.items():
                first_label = merged_labels.setdefault(code, label)
                if name in label_columns and normalize_label(first_label) != normalize_label(label):
                    remedy = "Give the files of `data` the same codes."
                    raise StudyError(
                        f"In '{name}', {file_name} labels the code {code} '{label}', and an "
                        f"earlier file '{first_label}'. {remedy}",
                        redacted=f"In '{name}', {file_name} labels a code differently from an "
                        f"earlier file. {remedy}",
                        key="data",
                        column=name,
                    )
    return merged


def join_tables(
    table: TextTable, joined: TextTable, by: list[str], config: DataConfig
) -> TextTable:
    """Add the columns of `joined` to `table`, by a many-to-one left join on the columns `by`.

    Raises:
        StudyError: If the join would duplicate a row, or lose a row or its answers.
    """
    joined_indices, unused_row_count = _match_rows(table, joined, by, config)
    added_columns = {}
    for name in joined.columns:
        if name in by:
            continue
        cells = joined[name].cells.gather(joined_indices).fill_null("")
        if name in table:
            added_columns[name] = _coalesce_column(table, name, cells, joined.source_name)
        else:
            added_columns[name] = cells
            row_numbers = joined.frame[ROW_NUMBER_COLUMN].gather(joined_indices)
            added_columns[ROW_NUMBER_COLUMN + name] = row_numbers
    notes = list(table.notes)
    if unused_row_count:
        unused_rows = pluralize(unused_row_count, "row")
        notes.append(f"{unused_rows} of {joined.source_name} matched none of {table.source_name}.")
    columns = joined.columns | table.columns
    return replace(
        table.add_columns(added_columns),
        joined_source_names={
            name: joined.source_name for name in joined.columns if name not in table
        },
        headings={**joined.headings, **table.headings},
        value_labels={name: dict(column.value_labels) for name, column in columns.items()},
        notes=tuple(notes),
        warnings=(*table.warnings, *joined.warnings),
        unread_columns=(*table.unread_columns, *joined.unread_columns),
    )


def _match_rows(
    table: TextTable, joined: TextTable, by: list[str], config: DataConfig
) -> tuple[pl.Series, int]:
    """Return each row's index in `joined`, or null, and how many rows of `joined` are unused."""
    joined_keys = hash_ids(joined, by)
    keys = hash_ids(table, by)
    is_used = joined_keys.is_in(keys.implode()).fill_null(False).to_numpy()
    joined.raise_for_rows(
        by[0],
        is_used & joined_keys.is_duplicated().to_numpy(),
        "several rows have one value of `join.by`, which would multiply those of "
        f"{table.source_name}. Keep one row for each value, or add a column to `by`.",
        "join",
    )
    lookup = pl.DataFrame({"key": joined_keys}).with_row_index("index")
    matches = pl.DataFrame({"key": keys}).join(lookup, "key", "left", maintain_order="left")
    table.raise_for_rows(
        by[0],
        matches["index"].is_null().to_numpy() & ~mark_filtered_rows(table, config),
        f"not in {joined.source_name}, so the `join` would lose these rows. Correct the ids, or "
        f"exclude the rows with `where: {{{by[0]}: {{not: [ID]}}}}`.",
        "join",
    )
    if not config.long and not any(name in table for name in config.all_answer_columns):
        joined.raise_for_rows(
            by[0],
            ~is_used,
            f"not in {table.source_name}, so the `join` would lose these answers. "
            "Swap the two files.",
            "join",
        )
    return matches["index"], int((~is_used).sum())


def _coalesce_column(
    table: TextTable, name: str, joined_cells: pl.Series, joined_source: str
) -> pl.Series:
    """Merge a column that both files have. Where both have a value, the values must be equal."""
    normalized = normalize_ids(table[name].cells)
    table.raise_for_rows(
        name,
        (normalized != normalize_ids(joined_cells)).fill_null(False).to_numpy(),
        f"{joined_source} has this column too, with other values. Rename it in one of the files.",
        "join",
    )
    return table[name].cells.zip_with(normalized.is_not_null(), joined_cells)
