"""The view model of the power analysis: power.csv, indexed by comparison and measure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from beyondmeans.estimands.derived_statistics import interpolate_sample_size
from beyondmeans.report.measure_formats import MeasureFormat, TableRow
from beyondmeans.report.rendering import format_count
from beyondmeans.report.study_view import StudyView

TARGET_POWER = 0.8


@dataclass(frozen=True)
class PowerView:
    """The simulated power of one comparison.

    Attributes:
        rows_by_measure: Each measure's rows of power.csv, by increasing sample size.
    """

    title: str
    figure_name: str
    rows_by_measure: dict[MeasureFormat, list[TableRow]]

    def format_required_size(self, measure: MeasureFormat, column: str = "power") -> str:
        """Describe the group size at which `column`, "power" or "equivalence", reaches 80%."""
        rows = self.rows_by_measure[measure]
        sizes = [row["n"] for row in rows]
        return format_required_size(sizes, [row[column] for row in rows])


def format_required_size(sizes: Sequence[int], powers: Sequence[float]) -> str:
    """Describe the sample size from which the power stays at or above TARGET_POWER.

    An interpolated size is rounded up to two significant digits, but not beyond the next size
    that was simulated.

    Args:
        sizes: Simulated sample sizes, in increasing order.
        powers: The power at each size.
    """
    underpowered = [index for index, power in enumerate(powers) if power < TARGET_POWER]
    if not underpowered:
        return f"{format_count(sizes[0])} or fewer"
    if underpowered[-1] == len(sizes) - 1:
        return f"not reached by {format_count(sizes[-1])}"
    size = interpolate_sample_size(sizes, powers, TARGET_POWER)
    rounding_unit = 10 ** max(math.floor(math.log10(size)) - 1, 0)
    rounded_size = math.ceil(size / rounding_unit) * rounding_unit
    next_simulated_size = sizes[underpowered[-1] + 1]
    return f"about {format_count(min(rounded_size, next_simulated_size))}"


def build_power_views(view: StudyView) -> list[PowerView]:
    """Return a view for each comparison in power.csv, or [] if power was not simulated."""
    if "power" not in view.tables:
        return []
    tables = view.partition_table("power", "kind", "contrast", "first", "second")
    power_views = []
    for number, ((kind, contrast, first, second), table) in enumerate(tables.items(), start=1):
        rows_by_measure = {
            replace(view.get_measure(*key), kind=kind): rows.to_dicts()
            for key, rows in table.partition_by("measure", "at", as_dict=True).items()
        }
        title = contrast or f"{first} against {second}"
        figure_name = "power" if number == 1 else f"power-{number}"
        power_views.append(PowerView(title, figure_name, rows_by_measure))
    return power_views
