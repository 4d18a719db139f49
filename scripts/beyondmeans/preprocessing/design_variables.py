"""Reads the variables of a sampling design: sampling units, strata and weights."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from beyondmeans.arrays import FloatArray, IntArray
from beyondmeans.config.data import DataConfig
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.preprocessing.column_names import find_columns_by_role
from beyondmeans.preprocessing.exclusions import ExclusionLog, RowsByReason
from beyondmeans.preprocessing.identifiers import (
    MISSING_ID,
    count_distinct_within,
    cross_classify,
    encode_ids,
)
from beyondmeans.preprocessing.people import encode_people, validate_constant_within_people
from beyondmeans.preprocessing.qualtrics_previews import find_preview_rows
from beyondmeans.text import AMBIGUOUS_THOUSANDS_PATTERN

DESIGN_KEY_DESCRIPTIONS = {
    "weight": "survey weights",
    "strata": "survey strata",
    "nested_in": "sampled units, such as schools",
    "time": "occasions",
}

# Internal column: the number of sampling units in each row's stratum, in the whole file.
_STRATUM_SIZE_COLUMN = "\tstratum size"
_MAX_WEIGHT = 1e30
# The mean replicate weight must be within this factor of the mean full-sample weight.
_MAX_REPLICATE_WEIGHT_RATIO = 2


@dataclass(frozen=True, eq=False)
class SamplingUnits:
    """The primary sampling units: the outermost clusters of `nested_in`, or else the people.

    Attributes:
        codes: The unit of each row, shape (row,).
        unit_strata: The stratum of each unit, followed by those of the units without a counted
            row. None without `strata`.
        cluster_counts: The number of clusters for each column of `nested_in`, outermost first.
    """

    codes: IntArray
    unit_strata: IntArray | None
    cluster_counts: dict[str, int]


def _get_stratum_columns(config: DataConfig) -> list[str]:
    return [config.strata] if config.strata else []


def _list_cluster_columns(config: DataConfig) -> list[list[str]]:
    """Return, for each level of `nested_in`, the columns that together identify a cluster.

    A leading group column is no level: it only says where the clusters' numbers restart.
    """
    names = config.nested_in
    outermost = 0
    while outermost < len(names) - 1 and names[outermost] in config.group_columns:
        outermost += 1
    strata = _get_stratum_columns(config)
    return [[*strata, *names[: level + 1]] for level in range(outermost, len(names))]


def _encode_sampling_units(table: TextTable, config: DataConfig) -> IntArray:
    if config.nested_in:
        return encode_ids(table, _list_cluster_columns(config)[0])
    people = encode_people(table, config)
    return np.arange(len(table)) if people is None else people


def add_stratum_sizes(table: TextTable, config: DataConfig) -> TextTable:
    """Record the number of sampling units in each stratum, before any row is excluded.

    In domain estimation, a unit that loses all its rows still counts in its stratum's variance.
    """
    if not config.strata:
        return table
    strata = encode_ids(table, [config.strata])
    units = _encode_sampling_units(table, config)
    is_sampled = (strata != MISSING_ID) & (units != MISSING_ID)
    for is_preview in find_preview_rows(table).values():
        is_sampled &= ~is_preview
    sizes = np.zeros(len(table), np.int64)
    if is_sampled.any():
        sampled_strata = strata[is_sampled]
        sizes[is_sampled] = count_distinct_within(sampled_strata, units[is_sampled])[sampled_strata]
    return table.add_columns({_STRATUM_SIZE_COLUMN: sizes})


def read_sampling_units(
    exclusion_log: ExclusionLog, config: DataConfig, people: IntArray | None
) -> SamplingUnits:
    """Read and validate the sampling units and their strata.

    Args:
        people: The person of each row, or None if every row is a separate person.
    """
    table = exclusion_log.table
    for name in [*_get_stratum_columns(config), *config.nested_in]:
        table.raise_for_rows(
            name,
            encode_ids(table, [name]) == MISSING_ID,
            f"empty, but every counted row needs its `{config.columns[name]}`. Fill it in, or "
            f"exclude these rows with `where: {{{name}: {{not: ''}}}}`.",
        )
    codes = _encode_sampling_units(table, config)
    cluster_columns = _list_cluster_columns(config)
    outer_columns = cluster_columns[0] if cluster_columns else _get_stratum_columns(config)
    if people is not None and outer_columns:
        id_columns = ", ".join([*outer_columns, *(config.person or ())])
        problem = (
            f"one person is in more than one '{outer_columns[-1]}'. If ids restart in each, write "
            f"`person: [{id_columns}]`. People who move between units are not modelled."
        )
        outer_codes = encode_ids(table, outer_columns)
        validate_constant_within_people(table, config, people, outer_codes, problem)
    cluster_counts = {
        names[-1]: int(encode_ids(table, names).max()) + 1 for names in cluster_columns
    }
    _validate_nesting_order(exclusion_log, config, cluster_counts)
    return SamplingUnits(codes, _read_unit_strata(table, config, codes), cluster_counts)


def _validate_nesting_order(
    exclusion_log: ExclusionLog, config: DataConfig, cluster_counts: dict[str, int]
) -> None:
    """Raise an error if the first level of `nested_in` is nested in the second."""
    if len(cluster_counts) < 2:
        return
    first, second = list(cluster_counts)[:2]
    second_codes = encode_ids(exclusion_log.table, [*_get_stratum_columns(config), second])
    if cluster_counts[first] == cluster_counts[second] > second_codes.max() + 1 > 1:
        raise exclusion_log.build_error(
            f"each '{first}' lies within one '{second}', but `nested_in` lists the outermost "
            f"first. Write `nested_in: [{second}, {first}]`.",
            "nested_in",
        )


def _read_unit_strata(table: TextTable, config: DataConfig, units: IntArray) -> IntArray | None:
    if not config.strata:
        return None
    strata = encode_ids(table, [config.strata])
    sizes = table.frame[_STRATUM_SIZE_COLUMN].to_numpy()
    table.raise_for_rows(
        config.strata,
        sizes < 2,
        "a stratum with one unit, whose variance cannot be estimated. Merge it with a similar "
        "stratum in the file, or remove `strata`, which widens the intervals a little.",
    )
    _, unit_first_rows = cross_classify([units])
    _, stratum_first_rows = cross_classify([strata])
    unit_strata = strata[unit_first_rows]
    empty_unit_counts = np.maximum(sizes[stratum_first_rows] - np.bincount(unit_strata), 0)
    empty_unit_strata = np.repeat(np.arange(len(empty_unit_counts)), empty_unit_counts)
    return np.concatenate([unit_strata, empty_unit_strata])


def _parse_weights(table: TextTable, name: str) -> FloatArray:
    texts = table[name].cells.cast(pl.String).str.strip_chars()
    has_comma = texts.str.contains(",", literal=True)
    if has_comma.any() and not has_comma.all():
        is_ambiguous = texts.str.contains(f"^{AMBIGUOUS_THOUSANDS_PATTERN.pattern}$")
        if is_ambiguous.sum() == has_comma.sum():
            problem = "the comma may mark decimals or thousands. Write these numbers without it."
            table.raise_for_rows(name, is_ambiguous.to_numpy(), problem)
    weights = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).to_numpy()
    table.raise_for_rows(
        name,
        ~(np.abs(weights) < _MAX_WEIGHT),
        "no weight. Every counted row needs one, as a plain number without thousands separators. "
        "Give 0 to rows outside the sample, or exclude them with "
        f"`where: {{{name}: {{not: ''}}}}`.",
    )
    return weights


def read_weights(table: TextTable, config: DataConfig) -> FloatArray:
    """Return the survey weight of each row, which is 1 without `weight`."""
    if not config.weight:
        return np.ones(len(table))
    weights = _parse_weights(table, config.weight)
    table.raise_for_rows(
        config.weight,
        weights < 0,
        "a negative weight. If it is a missing code, exclude these rows with "
        f"`where: {{{config.weight}: {{min: 0}}}}`.",
    )
    return weights


def find_zero_weight_rows(table: TextTable, config: DataConfig) -> RowsByReason:
    """Return the rows whose survey weight is 0."""
    if not config.weight:
        return {}
    return {"weight of 0": read_weights(table, config) == 0}


def read_replicate_weights(
    exclusion_log: ExclusionLog, config: DataConfig, weights: FloatArray
) -> FloatArray | None:
    """Return the replicate weights, shape (row, replicate), or None if there are none.

    Args:
        weights: The full-sample weights, shape (row,).
    """
    if not config.replicate_weights:
        return None
    names = config.replicate_weights.columns
    if len(names) < 2:
        raise exclusion_log.build_error(
            f"`replicate_weights` needs several columns, but names {len(names)}.",
            "replicate_weights",
        )
    replicates = np.column_stack([_parse_weights(exclusion_log.table, name) for name in names])
    ratio = replicates.mean() / weights.mean()
    if not 1 / _MAX_REPLICATE_WEIGHT_RATIO < ratio < _MAX_REPLICATE_WEIGHT_RATIO:
        raise exclusion_log.build_error(
            f"the `replicate_weights` are on average {ratio:.2g} times '{config.weight}'. They "
            "must be complete weights that can replace it, not factors to multiply it by.",
            "replicate_weights",
        )
    return replicates


def suggest_design_keys(unread_columns: Collection[str], config: DataConfig) -> list[str]:
    """Return hints on the unused columns that are named like design variables."""
    if config.count or config.counts:
        return []
    declared_keys = {key for key in DESIGN_KEY_DESCRIPTIONS if getattr(config, key)}
    if config.replicate_weights:
        declared_keys |= {"strata", "nested_in"}
    return [
        f"'{name}' is not used, and may hold {description}. If so, add `{key}: {name}`."
        for key, description in DESIGN_KEY_DESCRIPTIONS.items()
        if key not in declared_keys
        for name in find_columns_by_role(key, unread_columns)[:1]
    ]
