"""Builds the tables of results/meta/ from every study's counts.

No fitted model enters them: pooling shrunk estimates would keep their bias while the standard error
falls.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy.special import stdtrit

from beyondmeans.io.csv_tables import TableSchema
from beyondmeans.meta_analysis.effect_collection import EffectCollection, collect_effects
from beyondmeans.meta_analysis.export_schemas import META_SCHEMAS
from beyondmeans.meta_analysis.pooled_distributions import find_stackable_pools
from beyondmeans.meta_analysis.pooling import EffectPool
from beyondmeans.meta_analysis.regression import UntestableModeratorError
from beyondmeans.meta_analysis.study_effects import ExportRow
from beyondmeans.results import StudyResults

MAX_LISTED_COMPARISONS = 3

_REVERSED_COMPARISON_NOTE = (
    "Other studies make this comparison the other way round. "
    "Give them all the same `reference`, or the same contrast, to pool them together."
)
_DIFFERENT_BASIS_NOTE = (
    "No other study has the same scale and unit (for MD) or the same covariates "
    "(for lnOR). The other measures do not depend on these."
)
_SINGLE_STUDY_NOTE = (
    "No other study gives an estimate to pool it with. "
    "Studies are pooled when they have the same `outcome` and the same group labels."
)


def build_meta_tables(studies: Sequence[StudyResults]) -> dict[str, pl.DataFrame]:
    """Compute and pool the studies' effect sizes, and return the tables of `META_SCHEMAS`."""
    collection = collect_effects(studies)
    rows_by_table, unpooled_effects = _pool_effects(collection)
    for pooled_study_id, pool in find_stackable_pools(collection).items():
        for effect in pool.effects:
            effect["stacked_in"] = pooled_study_id
    for study_id, reason in _describe_unpooled_effects(unpooled_effects):
        collection.exclusion_reasons[study_id].append(reason)
    rows_by_table["left_out"] = [
        {"study": study_id, "reason": reason}
        for study_id, reasons in collection.exclusion_reasons.items()
        for reason in reasons
    ]

    tables = {
        name: _build_table(rows_by_table[name], schema) for name, schema in META_SCHEMAS.items()
    }
    tables["effects"] = _build_effects_table(collection)
    if collection.covariances:
        columns = [np.concatenate(arrays) for arrays in zip(*collection.covariances, strict=True)]
        tables["vcov"] = pl.DataFrame(columns, META_SCHEMAS["vcov"], orient="col")
    return tables


def _build_table(rows: Sequence[ExportRow], schema: TableSchema) -> pl.DataFrame:
    columns = {name: [row.get(name) for row in rows] for name in schema}
    return pl.DataFrame(columns, schema).fill_nan(None)


def _build_effects_table(collection: EffectCollection) -> pl.DataFrame:
    table = _build_table(collection.effects, META_SCHEMAS["effects"])
    # The scales' limits are written without decimals, unless some scale has them.
    integer_columns = {
        column: pl.Int64 for column in ("item_min", "item_max") if (table[column] % 1 == 0).all()
    }
    moderators = [
        pl.Series(
            name, [effect["moderators"].get(name) for effect in collection.effects], pl.String
        )
        for name in collection.moderator_columns
    ]
    return table.cast(pl.Schema(integer_columns)).hstack(moderators)


def _pool_effects(
    collection: EffectCollection,
) -> tuple[dict[str, list[ExportRow]], list[tuple[ExportRow, str]]]:
    """Analyze every pool, and add to each effect its pool number, its interval and its weight.

    Returns:
        The pools' rows by table name, and each effect that was not pooled, with the reason.
    """
    pools = collection.group_by_pool()
    basis_counts = Counter(key._replace(basis=None) for key in pools)
    directions = {(key.outcome, key.grp1, key.grp2) for key in pools}
    rows_by_table: dict[str, list[ExportRow]] = defaultdict(list)
    unpooled_effects = []
    for pool_number, (key, effects) in enumerate(pools.items(), start=1):
        interval = max(effect["interval"] for effect in effects)
        estimated_effects = []
        for effect in effects:
            effect |= {"pool": pool_number, "interval": interval}
            if effect["yi"] is None:
                unpooled_effects.append((effect, effect["note"]))
            else:
                effect |= _compute_confidence_limits(effect, interval)
                estimated_effects.append(effect)

        has_reversed_pool = (key.outcome, key.grp2, key.grp1) in directions
        if len(estimated_effects) < 2:
            if has_reversed_pool:
                reason = _REVERSED_COMPARISON_NOTE
            elif basis_counts[key._replace(basis=None)] > 1:
                reason = _DIFFERENT_BASIS_NOTE
            else:
                reason = _SINGLE_STUDY_NOTE
            unpooled_effects += [(effect, reason) for effect in estimated_effects]
            continue

        pool = EffectPool(estimated_effects, interval)
        for effect, weight in zip(estimated_effects, pool.weights.tolist(), strict=True):
            effect["weight"] = weight
        notes = []
        missing_count = len(effects) - len(estimated_effects)
        if missing_count > 0:
            notes.append(
                f"{missing_count} of {len(effects)} studies gave no estimate, which can bias this."
            )
        if has_reversed_pool:
            notes.append(_REVERSED_COMPARISON_NOTE)
        _append_pool_rows(rows_by_table, pool, key._asdict() | {"pool": pool_number}, notes)
    return rows_by_table, unpooled_effects


def _compute_confidence_limits(effect: ExportRow, interval: float) -> ExportRow:
    """Return an effect's t interval if it has degrees of freedom, or else its normal interval."""
    df = effect.get("vi_df") or np.inf
    half_width = stdtrit(df, (1 + interval) / 2) * effect["vi"] ** 0.5
    return {"lower": effect["yi"] - half_width, "upper": effect["yi"] + half_width}


def _append_pool_rows(
    rows_by_table: dict[str, list[ExportRow]],
    pool: EffectPool,
    labels: ExportRow,
    notes: Sequence[str],
) -> None:
    """Append a pool's summary, meta-regressions and leave-one-out refits to their tables."""
    notes = [*notes, *pool.notes]
    for moderator in pool.moderator_names:
        try:
            regression = pool.fit_moderator(moderator)
        except UntestableModeratorError as error:
            notes.append(f"The moderator '{moderator}' is not tested. {error}")
            continue
        moderator_labels = labels | {"moderator": moderator}
        rows_by_table["moderators"] += _to_rows(moderator_labels | regression.terms)
        rows_by_table["moderator_fits"] += _to_rows(moderator_labels | regression.fitted)
    refits = pool.compute_leave_one_out()
    if refits is not None:
        rows_by_table["leave_one_out"] += _to_rows(labels | refits)
    rows_by_table["pooled"].append(labels | pool.summarize() | {"note": " ".join(notes) or None})


def _to_rows(columns: dict[str, Any]) -> list[ExportRow]:
    """Convert columns to rows. A scalar in place of a list or array is repeated in every row."""
    lists = {}
    for name, column in columns.items():
        if isinstance(column, np.ndarray):
            lists[name] = column.tolist()
        elif isinstance(column, list):
            lists[name] = column
    return [
        columns | dict(zip(lists, values, strict=True))
        for values in zip(*lists.values(), strict=True)
    ]


def _describe_unpooled_effects(
    unpooled_effects: Iterable[tuple[ExportRow, str]],
) -> Iterator[tuple[str, str]]:
    """Yield a study id and one sentence for its effects that are unpooled for the same reason."""
    comparisons_by_measure: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for effect, reason in unpooled_effects:
        comparison = f"{effect['grp1']} − {effect['grp2']}"
        comparisons_by_measure[effect["study"], reason, effect["measure"]].append(comparison)

    measures_by_comparisons: dict[tuple[str, str, tuple[str, ...]], list[str]] = defaultdict(list)
    for (study_id, reason, measure), labels in comparisons_by_measure.items():
        measures_by_comparisons[study_id, reason, tuple(labels)].append(measure)

    for (study_id, reason, comparisons), measures in measures_by_comparisons.items():
        comparison_list = "; ".join(comparisons[:MAX_LISTED_COMPARISONS])
        if len(comparisons) > MAX_LISTED_COMPARISONS:
            comparison_list += f"; and {len(comparisons) - MAX_LISTED_COMPARISONS} more"
        yield study_id, f"Not pooled: {', '.join(measures)} of {comparison_list}. {reason}"
