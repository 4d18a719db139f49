"""Converts what earlier releases stored to the current format, as it is read.

Formats 1 to 5 are those of releases 0.1.0 to 0.5.0. Format 4 added only a key with a default.
Format 5 moved the person-level data from `study.json` to a file of their own.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from beyondmeans.config.modeling import ModelingConfig
from beyondmeans.counts import GroupCounts
from beyondmeans.io.csv_tables import TableSchema
from beyondmeans.model.terms import ModelTerm, build_model
from beyondmeans.results import Tables

_TABLES_ADDED_IN_FORMAT_3 = ("column_verdicts", "contrast_sides", "moderation", "moderation_curve")
_KEYS_RENAMED_IN_FORMAT_5 = {
    "sample": "counts",
    "rows": "row_count",
    "design": "design_statistics",
    "item_rest": "item_rest_correlations",
    "alpha": "cronbach_alpha",
}
_MIN_SIZE_FOR_REPEATED_SCORE_PRIOR = 10  # in release 0.1.0


def migrate_study(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert the JSON of a `study.json` of formats 1 to 4, which includes person-level data."""
    preprocessing = stored["intake"]
    if stored["format"] < 3:
        counts = preprocessing.pop("counts")
        if counts:
            counts |= {"regressors": counts["design"], "design": None, "fitted_effect": None}
        for contrast in stored["settings"]["contrasts"].values():
            contrast["mix"] = "own"
        preprocessing |= {"sample": counts, "moderators": stored["settings"]["moderators"]}
    renamed = {
        _KEYS_RENAMED_IN_FORMAT_5.get(key, key): value for key, value in preprocessing.items()
    }
    return {"checksums": {}} | stored | {"intake": renamed}


def migrate_model(stored: dict[str, Any], release: str, counts: GroupCounts) -> dict[str, Any]:
    """Convert the JSON of a fit's model specification.

    Args:
        release: The version of beyondmeans that made the fit.
        counts: The fitted counts. Only formats 1 and 2 need them.
    """
    if "terms" not in stored:
        return _rebuild_model(stored, release, counts)
    for term in stored["terms"]:
        if "learned" in term:
            term["has_hyperprior"] = term.pop("learned")
    return stored


def _rebuild_model(stored: dict[str, Any], release: str, counts: GroupCounts) -> dict[str, Any]:
    """Formats 1 and 2 stored only the config keys, from which each release derived the terms."""
    name = stored.pop("name")
    partition = tuple(stored.pop("clusters"))
    model = build_model(
        name, partition, counts, ModelingConfig(**stored), has_nonproportional_odds=name != "shift"
    )
    terms = list(model.terms)
    if release == "0.1.0":
        terms = [term for term in terms if term.name not in ("mean_covariates", "narrow_gaps")]
        sizes = counts.group_sizes
        has_repeated_score = (counts.table[:, 1:-1] == sizes[:, None]).any(axis=1)
        has_repeated_score &= sizes >= _MIN_SIZE_FOR_REPEATED_SCORE_PRIOR
        restrained_blocks = np.setdiff1d(partition, np.array(partition)[~has_repeated_score])
        if model.variant == "extended" and restrained_blocks.size:
            prior = "half-normal(5) for the gaps of groups of ten or more who all gave one score"
            terms.append(ModelTerm(name="repeated_gaps", prior=prior))
    return model.model_dump() | {"terms": terms}


def is_table_in_format(table: str, stored_format: int) -> bool:
    return stored_format >= 3 or table not in _TABLES_ADDED_IN_FORMAT_3


def migrate_tables(
    tables: Tables, schemas: Mapping[str, TableSchema], stored_format: int
) -> Tables:
    """Add the tables that a format lacks as empty, and the columns that it lacks as null."""
    if stored_format >= 3:
        return tables
    migrated = {name: pl.DataFrame(schema=schemas[name]) for name in _TABLES_ADDED_IN_FORMAT_3}
    for name, table in tables.items():
        schema = schemas[name]
        added = {column: pl.lit(None, schema[column]) for column in schema if column not in table}
        migrated[name] = table.with_columns(**added).select(*schema)
    # Format 1 partially pooled every contrast.
    unshrunk = pl.col("unshrunk").fill_null(False)
    migrated["differences"] = migrated["differences"].with_columns(unshrunk)
    return migrated
