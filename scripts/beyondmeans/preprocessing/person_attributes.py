"""Copies a value written on only one of a person's rows, such as the arm, to their other rows."""

import numpy as np
import polars as pl

from beyondmeans.arrays import BoolArray, IntArray
from beyondmeans.config.data import DataConfig
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.preprocessing.column_names import find_columns_by_role
from beyondmeans.preprocessing.identifiers import MISSING_ID, encode_ids
from beyondmeans.preprocessing.labels import build_factor, resolve_labels
from beyondmeans.text import MISSING_LABEL_TOKENS, pluralize


def fill_person_attributes(table: TextTable, config: DataConfig) -> TextTable:
    """Fill empty sites, arms, covariates, units and moderators from the same person's other rows.

    A column is filled only if it describes people, which means that no one has two values in it.
    """
    if not config.person:
        return table
    id_columns = list(config.person)
    if config.split_by and config.split_by in table:
        table = _fill_column(table, config.split_by, id_columns, config)
        id_columns = list(dict.fromkeys([config.split_by, *id_columns]))
    attribute_columns = [
        *config.arm_columns,
        *config.covariate_kinds,
        *config.id_columns,
        *config.study_moderator_columns.values(),
    ]
    for name in dict.fromkeys(attribute_columns):
        if name in table and name not in id_columns:
            table = _fill_column(table, name, id_columns, config)
    return table


def suggest_person_key(table: TextTable, config: DataConfig) -> list[str]:
    """Return a warning for each group column that would be filled if `person` were given."""
    id_columns = find_columns_by_role("person", table.columns)[:1]
    if config.person is not None or not id_columns:
        return []
    warnings = []
    for name in config.arm_columns:
        if name not in table:
            continue
        is_empty = _mark_empty_rows(table, name, config)
        if is_empty is None:
            continue
        donor_rows = _find_donor_rows(encode_ids(table, id_columns), is_empty)
        if (donor_rows[is_empty] >= 0).any():
            warnings.append(
                f"'{name}' is on only some of the rows of one '{id_columns[0]}'. To carry it to "
                f"the others, add `person: {id_columns[0]}`."
            )
    return warnings


def _mark_empty_rows(table: TextTable, name: str, config: DataConfig) -> BoolArray | None:
    """Return a mask of the rows whose cell is empty or NA, or None if there are no such rows."""
    labeled_values = zip(table[name].values, resolve_labels(table, name, config), strict=True)
    is_empty = [
        label is None and value.strip() in MISSING_LABEL_TOKENS for value, label in labeled_values
    ]
    if not any(is_empty):
        return None
    return table[name].expand_to_rows(is_empty)


def _find_donor_rows(people: IntArray, is_empty: BoolArray) -> IntArray:
    """Return, for each row, the index of a non-empty row of the same person, or -1."""
    candidates = np.flatnonzero(~is_empty & (people != MISSING_ID))
    donors_by_person = np.full(people.max() + 2, -1)  # `MISSING_ID` indexes the last entry.
    donors_by_person[people[candidates]] = candidates
    return donors_by_person[people]


def _fill_column(
    table: TextTable, name: str, id_columns: list[str], config: DataConfig
) -> TextTable:
    is_empty = _mark_empty_rows(table, name, config)
    if is_empty is None:
        return table
    people = encode_ids(table, id_columns)
    donor_rows = _find_donor_rows(people, is_empty)
    has_donor = donor_rows >= 0
    is_filled = is_empty & has_donor
    if not is_filled.any():
        return table

    codes = build_factor(table, name, config).codes
    is_conflicting = ~is_empty & has_donor & (codes != codes[donor_rows])
    if is_conflicting.any():
        # An arm that varies within a minority of people is a data error. Any other column that
        # varies within people is no attribute of theirs.
        conflicting_people = np.unique(people[is_conflicting])
        is_minority = 2 * len(conflicting_people) < len(np.unique(people[has_donor]))
        if not is_minority or name not in config.arm_columns:
            return table
        has_conflict = np.isin(people, conflicting_people)
        table.raise_for_rows(
            name,
            has_conflict & np.isin(people, people[is_filled]) & ~is_empty,
            "one person has two groups, so their rows without a group cannot be assigned. Correct "
            "the file, or if ids restart in each site, list that column too under `person`.",
        )
        is_filled &= ~has_conflict

    source_rows = pl.Series(np.where(is_filled, donor_rows, np.arange(len(table))))
    return table.add_columns({name: table[name].cells.gather(source_rows)}).add_notes(
        f"In {pluralize(int(is_filled.sum()), 'row')}, an empty '{name}' was filled from another "
        "row of the same person."
    )
