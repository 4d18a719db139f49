"""Identifies the rows of each person, and handles people who occur more than once."""

import numpy as np

from beyondmeans.arrays import BoolArray, CodeArray, IntArray
from beyondmeans.config.data import DataConfig
from beyondmeans.io.readers.text_table import FILE_COLUMN, TextTable
from beyondmeans.preprocessing.column_names import find_undeclared_id_columns
from beyondmeans.preprocessing.exclusions import ExclusionLog, RowsByReason
from beyondmeans.preprocessing.identifiers import (
    MISSING_ID,
    PERSON_COLUMN,
    count_distinct_within,
    count_duplicate_ids,
    cross_classify,
    encode_ids,
    hash_ids,
)
from beyondmeans.preprocessing.labels import build_factor
from beyondmeans.text import format_quoted_list

# If a smaller proportion of people have several levels of a group column, they are taken to have
# participated twice in a between-subjects design.
_MIN_PAIRED_PROPORTION = 0.25

REPEAT_EXCLUSION_REASONS = {
    "first": "a later row of the same person (`repeats: first`)",
    "last": "an earlier row of the same person (`repeats: last`)",
}
REPEATS_REMEDY = (
    "For double submissions, add `repeats: first` or `last`; for repeated ratings, `repeats: "
    "keep`; for time points, `time`. If ids restart in each site or file, list that column too "
    "under `person`."
)


def encode_people(table: TextTable, config: DataConfig) -> IntArray | None:
    """Return each row's person as an integer from 0, or None if every row is a separate person."""
    if PERSON_COLUMN in table:
        people, _ = cross_classify([table.frame[PERSON_COLUMN].to_numpy()])
        return people
    if config.person:
        return encode_ids(table, config.person)
    return None


def find_rows_without_person(config: DataConfig, people: CodeArray) -> RowsByReason:
    """Return the rows whose code in `people` is `MISSING_ID`."""
    return {f"no value for {format_quoted_list(config.person or ())}": people == MISSING_ID}


def find_person_exclusions(exclusion_log: ExclusionLog, config: DataConfig) -> RowsByReason:
    """Return the rows without a person id, and the repeated rows that `repeats` excludes.

    Raises:
        StudyError: If a person is repeated, and `repeats` is `stop`.
    """
    table = exclusion_log.table
    people = encode_people(table, config)
    if people is None:
        return {}
    rows_by_reason = find_rows_without_person(config, people)
    has_person = people != MISSING_ID
    if people.max() + 1 == has_person.sum() or config.repeats == "keep":
        return rows_by_reason

    factors = {name: build_factor(table, name, config).codes for name in config.group_columns}
    within_subject_factors = [
        codes
        for name, codes in factors.items()
        if _is_within_subject(name, people[has_person], codes[has_person], config)
    ]
    # A person may have one row for each combination of the within-subject factors.
    is_repeat, is_duplicated = _mark_repeats([people + 1, *within_subject_factors], config)
    is_repeat_in_group, is_duplicated_in_group = _mark_repeats(
        [people + 1, *factors.values()], config
    )
    if config.repeats != "stop":
        has_changed_group = is_repeat & ~is_repeat_in_group & has_person
        if has_changed_group.any():
            exclusion_log.add_warning(
                f"In {table.format_rows(has_changed_group)}, a person took part again in another "
                f"group. Only their {config.repeats} row was counted."
            )
        return rows_by_reason | {REPEAT_EXCLUSION_REASONS[config.repeats]: is_repeat}

    if config.person:
        problems = {
            "several rows in one group": is_duplicated_in_group,
            "two groups": is_duplicated,
        }
        for problem, is_invalid in problems.items():
            message = f"one person has {problem}. {REPEATS_REMEDY}"
            table.raise_for_rows(config.person[-1], is_invalid & has_person, message, "repeats")
    elif is_repeat_in_group.any():
        raise exclusion_log.build_error(
            f"{table.format_rows(is_repeat_in_group)}: several blocks of `wide` are answered, and "
            f"fall in one group. Name '{config.wide_column}' under `group` or `time`.",
            "wide",
        )
    return rows_by_reason


def _is_within_subject(name: str, people: IntArray, codes: CodeArray, config: DataConfig) -> bool:
    """Return whether people are meant to have several levels of a group column."""
    if name in (config.time, config.wide_column):
        return True
    has_several_levels = count_distinct_within(people, codes) > 1
    return bool(has_several_levels.mean() >= _MIN_PAIRED_PROPORTION)


def _mark_repeats(factors: list[CodeArray], config: DataConfig) -> tuple[BoolArray, BoolArray]:
    """Find the rows that share their combination of codes with another row.

    Returns:
        A mask of all but the first row of each combination (with `repeats: last`, all but the last
        row), and a mask of all the rows of the combinations that have several.
    """
    direction = slice(None, None, -1 if config.repeats == "last" else 1)
    combinations, first_rows = cross_classify([codes[direction] for codes in factors])
    is_repeat = first_rows[combinations] != np.arange(len(combinations))
    is_duplicated = (np.bincount(combinations) > 1)[combinations]
    return is_repeat[direction], is_duplicated[direction]


def validate_no_undeclared_repeats(table: TextTable, config: DataConfig) -> None:
    """Raise an error if `person` is absent, and a column named like an id has duplicates."""
    id_columns = find_undeclared_id_columns(table.columns, config)
    if id_columns and PERSON_COLUMN in table:
        table = table.filter(table.frame[PERSON_COLUMN].is_first_distinct().to_numpy())
    hashes = {name: hash_ids(table, [name]) for name in id_columns}
    duplicate_counts = {name: count_duplicate_ids(hashes[name]) for name in hashes}
    if not any(duplicate_counts.values()):
        return
    name = max(duplicate_counts, key=duplicate_counts.__getitem__)
    outer_column = "file" if FILE_COLUMN in table else next(iter(config.nested_in), "COLUMN")
    table.raise_for_rows(
        name,
        (hashes[name].is_duplicated() & hashes[name].is_not_null()).to_numpy(),
        "this column seems to name people, and repeats, so the rows are not independent. Add "
        f"`person: {name}`, with `time` for time points, `long` for a row for each item, or "
        "`repeats: first` for double submissions. If ids restart in each group or site, write "
        f"`person: [{outer_column}, {name}]`. If the column names no people, write `person: []`.",
        "person",
    )


def validate_constant_within_people(
    table: TextTable, config: DataConfig, people: IntArray, codes: CodeArray, problem: str
) -> None:
    """Raise an error that says `problem` if the rows of one person have different `codes`."""
    if config.person:
        has_several_codes = count_distinct_within(people, codes) > 1
        table.raise_for_rows(config.person[-1], has_several_codes[people], problem, "person")
