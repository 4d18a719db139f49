"""Display names and number formats of the measures, such as the mean difference or SD ratio."""

from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from beyondmeans.counts import ScoreScale
from beyondmeans.estimands.measures import NULL_VALUES, RATIO_MEASURES, get_null_value
from beyondmeans.report.rendering import format_compact, format_number

TableRow = dict[str, Any]  # A row of a result table, by column name.

PERCENTAGE_MEASURES = ("exceedance", "exceedance_difference", "superiority")
MAX_BOUND_DECIMALS = 8
MAX_DISPLAYED_RATIO = 1000  # A larger ratio shows only that its denominator is near zero.
MIN_SD_FOR_TWO_DECIMALS = 0.01  # A measure with a smaller median posterior SD gets three.
CUTOFF_TOLERANCE = 1e-9


def format_percentile_rank(probability: float) -> str:
    """Format a quantile's probability as an ordinal number: 0.25 becomes "25th"."""
    rank = format_compact(100 * probability)
    if rank[-2:-1] == "1":  # 11th, 12th and 13th
        return f"{rank}th"
    return rank + {"1": "st", "2": "nd", "3": "rd"}.get(rank[-1], "th")


def describe_scores_above(cutoff: float, scale: ScoreScale) -> str:
    """Describe the scores above `cutoff`: "above 9", or "10 or more" if all scores are integers."""
    higher_scores = scale.scores[scale.scores > cutoff + CUTOFF_TOLERANCE]
    has_fractional_scores = (scale.scores % 1).any()
    if has_fractional_scores or len(higher_scores) == 0:
        return f"above {format_compact(cutoff)}"
    if len(higher_scores) == 1:
        return format_compact(higher_scores[0])
    return f"{format_compact(higher_scores[0])} or more"


@dataclass(frozen=True)
class MeasureFormat:
    """The title and number format of one measure at one quantile or cutoff.

    Attributes:
        name: The `measure` column of the result tables, such as "quantile_difference".
        at: The quantile's probability or the cutoff, or None if the measure has neither.
        decimals: Number of decimals, after multiplication by `display_factor`.
        kind: The `kind` column of differences.csv, such as "pair" or "interaction".
        score_range: For an exceedance measure, the scores that it counts, such as "10 or more".
    """

    name: str
    at: float | None
    decimals: int
    kind: str = field(default="pair", compare=False)
    score_range: str = field(default="", compare=False)

    @property
    def display_factor(self) -> int:
        """The multiplier for display: 100 for a proportion, shown as a percentage, or else 1."""
        return 100 if self.name in PERCENTAGE_MEASURES else 1

    @property
    def null_value(self) -> float:
        """The value that means no difference. Only a measure that compares groups has one."""
        return get_null_value(self.name, self.kind)

    @property
    def slug(self) -> str:
        """The measure's identifier in file names, such as "quantile_difference-0.5"."""
        if self.at is None:
            return self.name
        return f"{self.name}-{self.at!r}"

    @property
    def title(self) -> str:
        """The heading of the measure's column or panel."""
        is_difference_of_differences = self.kind in ("interaction", "moderation")
        match self.name:
            case "mean_difference":
                return "Mean difference"
            case "smd":
                return "Standardised difference"
            case "sd_ratio" if is_difference_of_differences:
                return "Ratio of SD ratios"
            case "sd_ratio":
                return "SD ratio"
            case "superiority" if is_difference_of_differences:
                return "Superiority: difference (% points)"
            case "superiority":
                return "Probability of superiority (%)"
            case "quantile_difference":
                return f"{self._statistic_title} difference"
            case "exceedance":
                return f"{self._statistic_title} (%)"
            case "exceedance_difference":
                return f"{self._statistic_title}: difference (% points)"
            case "exceedance_ratio" if is_difference_of_differences:
                return f"{self._statistic_title}: ratio of ratios"
            case "exceedance_ratio":
                return f"{self._statistic_title}: ratio"
            case _:
                return self._statistic_title

    @property
    def _statistic_title(self) -> str:
        """The statistic of a single group that the measure reports or compares."""
        if self.at is None:
            return "SD" if self.name == "sd" else "Mean"
        if self.name.startswith("exceedance"):
            if self.score_range.startswith("above"):
                return f"Share {self.score_range}"
            return f"Share scoring {self.score_range}"
        if self.at == 0.5:
            return "Median"
        return f"{format_percentile_rank(self.at)} percentile"

    def format_value(self, value: float | None) -> str:
        """Format a value from a result table, as a percentage if it is a proportion."""
        if value is None:
            return format_number(None)
        if self.name in RATIO_MEASURES and value > MAX_DISPLAYED_RATIO:
            return f">{MAX_DISPLAYED_RATIO:,}"
        return format_number(self.display_factor * value, self.decimals)

    def format_bound(self, value: float | None) -> str:
        """Format an interval's bound, with enough decimals not to round it to the null value."""
        if self.name in NULL_VALUES and value != self.null_value:
            for decimals in range(self.decimals, MAX_BOUND_DECIMALS + 1):
                finer_format = replace(self, decimals=decimals)
                text = finer_format.format_value(value)
                if text != finer_format.format_value(self.null_value):
                    return text
        return self.format_value(value)

    def format_interval(self, row: TableRow) -> str:
        """Format the `lower` and `upper` columns of a row as "[lower, upper]"."""
        return f"[{self.format_bound(row['lower'])}, {self.format_bound(row['upper'])}]"

    def excludes_null(self, row: TableRow) -> bool:
        """Return whether the row's interval excludes the value that means no difference."""
        return not row["lower"] <= self.null_value <= row["upper"]


MeasureRows = dict[MeasureFormat, TableRow]  # The estimates of one group or one comparison.


def build_measure_formats(
    table: pl.DataFrame, scale: ScoreScale
) -> dict[tuple[str, float | None], MeasureFormat]:
    """Choose the format of each measure in a result table.

    Percentages get one decimal. Other measures get two, or three if their estimates are precise
    enough.

    Args:
        table: Estimates with the columns `measure`, `at` and `sd` (the posterior SD).

    Returns:
        The formats by (`measure`, `at`), in the table's order.
    """
    median_sds = table.group_by("measure", "at", maintain_order=True).agg(pl.col("sd").median())
    formats = {}
    for name, at, median_sd in median_sds.rows():
        score_range = describe_scores_above(at, scale) if name.startswith("exceedance") else ""
        decimals = _choose_decimals(name, median_sd)
        formats[name, at] = MeasureFormat(name, at, decimals, score_range=score_range)
    return formats


def _choose_decimals(measure_name: str, median_sd: float | None) -> int:
    if measure_name in PERCENTAGE_MEASURES:
        return 1
    if median_sd and median_sd < MIN_SD_FOR_TWO_DECIMALS:
        return 3
    return 2
