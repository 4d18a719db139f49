"""The meta-analysis's tables, grouped into the comparisons and pools that the pages show.

A pool is the set of effect sizes behind one row of pooled.csv: one comparison of two groups, on
one outcome and one measure.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import polars as pl

from beyondmeans.report.index.effect_formats import MEASURE_ORDER, EffectFormat, get_effect_format
from beyondmeans.report.measure_formats import TableRow
from beyondmeans.report.rendering import format_interval_level


@dataclass(frozen=True)
class ModeratorView:
    """The meta-regression of one pool on one moderator.

    Attributes:
        coefficients: Its rows of moderators.csv, the intercept first.
        fitted_rows: Its rows of moderator_fits.csv: one for each level, or for each grid value.
    """

    name: str
    coefficients: list[TableRow]
    fitted_rows: list[TableRow]

    @property
    def is_numeric(self) -> bool:
        return self.fitted_rows[0]["level"] is None

    @property
    def test(self) -> TableRow:
        """A row with the moderator's F test, which every row of `coefficients` repeats."""
        return self.coefficients[0]


@dataclass(frozen=True)
class PoolView:
    """One pool's rows of the meta-analysis's tables.

    Attributes:
        row: Its row of pooled.csv.
        effects: Its rows of effects.csv that have an estimate, in descending order of `yi`.
        moderators: Its meta-regressions, by the moderator's name.
        leave_one_out: Its rows of leave_one_out.csv, in descending order of `estimate`.
    """

    row: TableRow
    effects: list[TableRow]
    moderators: dict[str, ModeratorView]
    leave_one_out: list[TableRow]

    @property
    def kind(self) -> str:
        return self.effects[0]["kind"]

    @property
    def effect_format(self) -> EffectFormat:
        return get_effect_format(self.row["measure"], self.kind)

    @property
    def interval_level(self) -> str:
        """The confidence level, such as "95%"."""
        return format_interval_level(self.row["interval"])

    @property
    def name(self) -> str:
        """The measure's name, with the score scale if the pool is limited to one."""
        if self.row["basis"]:
            return f"{self.effect_format.name} ({self.row['basis']})"
        return self.effect_format.name

    @property
    def comparison_title(self) -> str:
        first = _format_operand_label(self.row["grp1"])
        second = _format_operand_label(self.row["grp2"])
        return f"{self.row['outcome']}: {first} − {second}"

    @property
    def title(self) -> str:
        return f"{self.comparison_title}. {self.name}"

    @property
    def most_influential_study(self) -> str:
        """The study, or sample, whose omission changes the pooled estimate most."""
        estimate = self.row["estimate"]
        return max(self.leave_one_out, key=lambda row: abs(row["estimate"] - estimate))["without"]

    @property
    def pivotal_studies(self) -> list[str]:
        """The studies whose omission changes on which side of zero the interval lies, if any."""
        sign = _get_interval_sign(self.row)
        return [row["without"] for row in self.leave_one_out if _get_interval_sign(row) != sign]


def _get_interval_sign(row: TableRow) -> int:
    """Return 1 or -1 for an interval above or below zero, and 0 for any other or no interval."""
    if row["lower"] is None:
        return 0
    if row["lower"] > 0:
        return 1
    if row["upper"] < 0:
        return -1
    return 0


def _format_operand_label(label: str) -> str:
    """Put brackets around a label that is itself a difference, and parentheses around a sum."""
    if " − " in label:
        return f"[{label}]"
    if " + " in label:
        return f"({label})"
    return label


@dataclass(frozen=True)
class PooledComparisonView:
    """One comparison of two groups on one outcome, with its `pools` in `MEASURE_ORDER`."""

    pools: list[PoolView]

    @property
    def primary_pool(self) -> PoolView:
        """The pool that the text and most figures describe, normally that of the SMD."""
        return self.pools[0]

    @property
    def title(self) -> str:
        return self.primary_pool.comparison_title

    @property
    def pooled_distribution_scales(self) -> dict[str, str]:
        """The score scale of each pooled distribution that its studies are in, by that one's id."""
        return {
            effect["stacked_in"]: effect["basis"]
            for pool in self.pools
            for effect in pool.effects
            if effect["stacked_in"]
        }

    @property
    def notes(self) -> dict[str, list[str]]:
        """For each note, the names of the pools that have it; no names if all of them do."""
        pool_names = defaultdict(list)
        for pool in self.pools:
            if pool.row["note"]:
                pool_names[pool.row["note"]].append(pool.name)
        return {
            note: names if len(names) < len(self.pools) else []
            for note, names in pool_names.items()
        }


def _group_rows(rows: Iterable[TableRow], column: str) -> dict[Any, list[TableRow]]:
    """Group rows by their value in `column`. Looking up any other value gives an empty list."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups


def build_comparison_views(meta: dict[str, pl.DataFrame]) -> list[PooledComparisonView]:
    """Return the pooled comparisons: those with most studies first, and then contrasts first.

    Args:
        meta: The tables of results/meta/, by their names.
    """
    sorted_effects = meta["effects"].drop_nulls("weight").sort(-pl.col("yi"), maintain_order=True)
    sorted_refits = meta["leave_one_out"].sort(-pl.col("estimate"), maintain_order=True)
    effects = _group_rows(sorted_effects.to_dicts(), "pool")
    leave_one_out = _group_rows(sorted_refits.to_dicts(), "pool")
    coefficients = _group_rows(meta["moderators"].to_dicts(), "pool")
    fitted_rows = _group_rows(meta["moderator_fits"].to_dicts(), "pool")

    pools_by_comparison = defaultdict(list)
    for row in meta["pooled"].iter_rows(named=True):
        pool_id = row["pool"]
        fitted_by_moderator = _group_rows(fitted_rows[pool_id], "moderator")
        moderators = {
            name: ModeratorView(name, rows, fitted_by_moderator[name])
            for name, rows in _group_rows(coefficients[pool_id], "moderator").items()
        }
        pool = PoolView(row, effects[pool_id], moderators, leave_one_out[pool_id])
        pools_by_comparison[row["outcome"], row["grp1"], row["grp2"]].append(pool)

    views = [
        PooledComparisonView(sorted(pools, key=lambda p: MEASURE_ORDER.index(p.row["measure"])))
        for pools in pools_by_comparison.values()
    ]
    # The kinds sort alphabetically as contrast, interaction, pair.
    return sorted(views, key=lambda view: (-view.primary_pool.row["k"], view.primary_pool.kind))
