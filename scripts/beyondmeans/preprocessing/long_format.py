"""Reshapes the layout `long`, with a row for each answer, to a row for each response set.

A response set is one person's answers to the items in one group, and gives one score.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from beyondmeans.arrays import CodeArray, IntArray
from beyondmeans.config.data import DataConfig
from beyondmeans.config.scoring import LongFormatConfig
from beyondmeans.errors import StudyError, suggest_choice
from beyondmeans.io.readers.text_table import CHUNK_ROW_COUNT, ROW_NUMBER_COLUMN, TextTable
from beyondmeans.preprocessing.exclusions import SOURCE_ROW_COUNT_COLUMN, ExclusionLog
from beyondmeans.preprocessing.identifiers import (
    MISSING_ID,
    PERSON_COLUMN,
    cross_classify,
    encode_ids,
    mark_run_starts,
)
from beyondmeans.preprocessing.labels import build_factor, get_spellings
from beyondmeans.preprocessing.people import (
    REPEAT_EXCLUSION_REASONS,
    REPEATS_REMEDY,
    find_rows_without_person,
)
from beyondmeans.text import collapse_whitespace, normalize_label, pluralize


def list_item_names(table: TextTable, long_format: LongFormatConfig) -> list[str]:
    """Return the distinct non-empty values of the column `long.item`."""
    names = map(collapse_whitespace, table[long_format.item].values)
    return [name for name in dict.fromkeys(names) if name]


def validate_item_names(
    table: TextTable, long_format: LongFormatConfig, config: DataConfig
) -> None:
    """Raise an error if `items` names an item that no row has."""
    column = table[long_format.item]
    known_items = {
        normalize_label(text) for value in column.values for text in get_spellings(column, value)
    }
    for item in config.answer_columns:
        if normalize_label(item) not in known_items:
            problem = f"{table.source_name} has no item '{item}' in column '{column.name}'."
            suggestion = suggest_choice(item, list_item_names(table, long_format))
            raise StudyError(
                f"{problem} {suggestion}", redacted=problem, key="items", column=column.name
            )


def pivot_items(
    exclusion_log: ExclusionLog, long_format: LongFormatConfig, config: DataConfig
) -> None:
    """Replace the log's table by one with a row for each response set and a column for each item.

    The rows without a group must already be excluded.
    """
    items = config.answer_columns
    item_codes = _encode_items(exclusion_log.table, long_format, items)
    if item_codes.min() < 0:
        reason = f"'{long_format.item}' is not among `items`"
        item_codes = item_codes[exclusion_log.exclude_rows({reason: item_codes < 0})]
    set_codes, set_people = _encode_response_sets(exclusion_log.table, config)
    if set_codes.min() == MISSING_ID:
        is_kept = exclusion_log.exclude_rows(find_rows_without_person(config, set_codes))
        set_codes = set_codes[is_kept]
        item_codes = item_codes[is_kept]
    answer_rows = _index_answer_rows(set_codes, item_codes, len(items))
    has_repeats = np.count_nonzero(answer_rows >= 0) < len(set_codes)
    if has_repeats:
        answer_rows, original_sets = _resolve_repeats(
            exclusion_log, long_format, config, set_codes, item_codes
        )
        set_people = set_people[original_sets]

    table = exclusion_log.table
    last_rows = answer_rows.max(axis=0)
    _validate_items_share_group(table, config, set_people, answer_rows, last_rows)
    _validate_constant_attributes(table, config, answer_rows, last_rows)
    exclusion_log.table = _build_pivoted_table(
        table, long_format, items, answer_rows, last_rows
    ).add_columns({PERSON_COLUMN: set_people})
    exclusion_log.add_note(
        f"{pluralize(len(table), 'row')} of single answers make "
        f"{pluralize(len(set_people), 'set')} of answers (`long`). Exclusions count the file's "
        "rows."
    )


def _build_pivoted_table(
    table: TextTable,
    long_format: LongFormatConfig,
    items: list[str],
    answer_rows: CodeArray,
    last_rows: CodeArray,
) -> TextTable:
    """Gather the answers into item columns. Other columns come from each set's last row."""
    answer_column = table[long_format.answer]
    answers = answer_column.cells.rechunk()
    row_numbers = table.frame[ROW_NUMBER_COLUMN].rechunk()
    columns = {SOURCE_ROW_COUNT_COLUMN: pl.Series((answer_rows >= 0).sum(axis=0, dtype=np.int16))}
    for item, rows in zip(items, answer_rows, strict=True):
        indices = pl.Series(rows).cast(pl.UInt32, strict=False)  # -1 becomes null.
        columns[item] = answers.gather(indices).fill_null("")
        columns[ROW_NUMBER_COLUMN + item] = row_numbers.gather(indices)
    pivoted = table.drop_columns([long_format.item, long_format.answer]).select_rows(last_rows)
    return replace(
        pivoted.add_columns(columns),
        headings={**table.headings, **dict.fromkeys(items, answer_column.name)},
        value_labels={**table.value_labels, **dict.fromkeys(items, answer_column.value_labels)},
    )


def _encode_items(table: TextTable, long_format: LongFormatConfig, items: list[str]) -> CodeArray:
    """Return the index in `items` of each row's item, or -1."""
    column = table[long_format.item]
    indices = {normalize_label(item): index for index, item in enumerate(items)}
    value_codes = [
        max(indices.get(normalize_label(text), -1) for text in get_spellings(column, value))
        for value in column.values
    ]
    return column.expand_to_rows(value_codes, np.int16)


def _encode_response_sets(table: TextTable, config: DataConfig) -> tuple[CodeArray, IntArray]:
    """Number the combinations of person and group, in the order of the file.

    For speed, consecutive rows with the same person and group are encoded once.

    Returns:
        Each row's response set or `MISSING_ID`, shape (row,), and each set's person, shape (set,).
    """
    id_columns = config.person or []
    names = [*id_columns, *config.group_columns]
    is_start = mark_run_starts(table, names)
    run_starts = np.flatnonzero(is_start)
    runs = table.select_columns(names).filter(is_start)
    people = encode_ids(runs, id_columns)
    groups = [build_factor(runs, name, config).codes for name in config.group_columns]
    run_sets = np.full(len(run_starts), MISSING_ID, np.int32)
    has_person = people != MISSING_ID
    set_people = people
    if has_person.any():
        combinations, first_runs = cross_classify(
            [codes[has_person] for codes in (people, *groups)]
        )
        is_first = first_runs[combinations] == np.arange(len(combinations))
        run_sets[has_person] = (is_first.cumsum() - 1)[first_runs[combinations]]
        set_people = people[has_person][is_first]
    return np.repeat(run_sets, np.diff(run_starts, append=len(table))), set_people


def _index_answer_rows(set_codes: CodeArray, item_codes: CodeArray, item_count: int) -> CodeArray:
    """Return the index of the last row that holds each answer, or -1, shape (item, set)."""
    set_count = int(set_codes.max()) + 1
    answer_rows = np.full(item_count * set_count, -1, np.int32)
    for start in range(0, len(item_codes), CHUNK_ROW_COUNT):
        chunk = slice(start, start + CHUNK_ROW_COUNT)
        flat_indices = item_codes[chunk] * np.int64(set_count) + set_codes[chunk]
        answer_rows[flat_indices] = np.arange(start, start + len(flat_indices), dtype=np.int32)
    return answer_rows.reshape(item_count, set_count)


def _resolve_repeats(
    exclusion_log: ExclusionLog,
    long_format: LongFormatConfig,
    config: DataConfig,
    set_codes: CodeArray,
    item_codes: CodeArray,
) -> tuple[CodeArray, CodeArray]:
    """Apply `repeats` to items that a person answered more than once in one group.

    With `repeats: keep`, the second answers form a second response set, and so on.

    Returns:
        The row of each answer, shape (item, set), and each set's code in `set_codes`.
    """
    answers = pl.DataFrame({"set": set_codes, "item": item_codes})
    running_count = pl.col("item").cum_count(reverse=config.repeats == "last")
    repetitions = answers.select(running_count.over("set", "item") - 1).to_series().to_numpy()
    if config.repeats == "stop":
        problem = f"one person answers this item again in one group. {REPEATS_REMEDY}"
        exclusion_log.table.raise_for_rows(long_format.item, repetitions > 0, problem, "repeats")
    if config.repeats != "keep":
        reason = REPEAT_EXCLUSION_REASONS[config.repeats]
        is_kept = exclusion_log.exclude_rows({reason: repetitions > 0})
        set_codes = set_codes[is_kept]
        item_codes = item_codes[is_kept]
        repetitions = repetitions[is_kept]
    new_set_codes, first_rows = cross_classify([set_codes, repetitions])
    answer_rows = _index_answer_rows(new_set_codes, item_codes, len(config.answer_columns))
    return answer_rows, set_codes[first_rows]


def _validate_items_share_group(
    table: TextTable,
    config: DataConfig,
    set_people: IntArray,
    answer_rows: CodeArray,
    last_rows: CodeArray,
) -> None:
    """Raise an error if a person answered each item once, but has several response sets.

    Someone who really was in two groups would have answered some item in both.
    """
    has_several_sets = np.bincount(set_people) > 1
    if not has_several_sets.any() or not config.arm_columns:
        return
    max_answer_counts = np.max([np.bincount(set_people, rows >= 0) for rows in answer_rows], axis=0)
    is_split = has_several_sets & (max_answer_counts == 1)
    table.raise_for_rows(
        config.arm_columns[0],
        np.isin(np.arange(len(table)), last_rows[is_split[set_people]]),
        "one person has two groups, with some items in each. Give all their rows one group.",
    )


def _validate_constant_attributes(
    table: TextTable, config: DataConfig, answer_rows: CodeArray, last_rows: CodeArray
) -> None:
    """Raise an error if a covariate, unit or weight varies within a response set."""
    for name in [*config.covariate_kinds, *config.id_columns, *config.weight_columns]:
        if name in (config.person or ()):
            continue
        codes = encode_ids(table, [name])
        is_different = (answer_rows >= 0) & (codes[answer_rows] != codes[last_rows])
        is_invalid = np.zeros(len(table), dtype=bool)
        is_invalid[answer_rows[is_different]] = True
        table.raise_for_rows(
            name,
            is_invalid,
            "differs between the rows of one person, which make one score. Give them one value, "
            "or if ids restart in each site, list that column too under `person`.",
        )
