"""The view model of a study's report: its result tables, indexed for templates and figures.

Only group-level data are used, so a study renders without its person-level file.
"""

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from beyondmeans.counts import GroupCounts, GroupMixture
from beyondmeans.estimands.comparison_plan import (
    MAX_GROUPS_REPORTED_PAIRWISE,
    choose_reference_group,
    list_featured_comparisons,
    list_moderated_comparisons,
    list_pairs,
)
from beyondmeans.estimands.contrasts import (
    Comparison,
    find_reference_group,
    list_contrasts,
    list_time_points,
)
from beyondmeans.estimands.derived_statistics import find_significant_regions, find_unequal_slopes
from beyondmeans.estimands.measures import NULL_VALUES
from beyondmeans.report.measure_formats import (
    MeasureFormat,
    MeasureRows,
    TableRow,
    build_measure_formats,
)
from beyondmeans.report.rendering import format_interval_level
from beyondmeans.results import StudyResults
from beyondmeans.text import parse_number

GroupPair = tuple[str, str]  # The labels of the first and the second group.

MAX_MIXTURE_LABEL_LENGTH = 60
MAX_PLOTTED_GROUPS = 40
MAX_HEADLINE_DIFFERENCES = 3
OVERALL_LABEL = "All groups together"

_SAFE_FILE_NAME_PATTERN = re.compile(r"[\w-]{1,60}", re.ASCII)


@dataclass(frozen=True)
class ComparisonView:
    """A comparison of two groups, or a contrast, with its estimates.

    Attributes:
        estimates: The comparison's rows of differences.csv.
        operand_labels: The label of each operand, with long lists of groups abbreviated.
        operand_estimates: Each operand's estimates from the contrast's separate fit. Empty if
            there is no such fit.
        figure_suffix: The end of the file names of this comparison's figures.
    """

    comparison: Comparison
    estimates: MeasureRows
    operand_labels: tuple[str, ...]
    operand_estimates: list[MeasureRows]
    figure_suffix: str = ""

    @property
    def has_pooled_operand(self) -> bool:
        """Whether any operand is a mixture of several groups."""
        return any(len(operand.group_indices) > 1 for operand in self.comparison.operands)

    @property
    def is_standardized(self) -> bool:
        """Whether the operands are reweighted to a common mix of the other group columns."""
        return self.comparison.has_common_mix and self.has_pooled_operand

    @property
    def title(self) -> str:
        if self.comparison.kind == "interaction":
            return "{} against {}, less {} against {}".format(*self.operand_labels)
        return "{} against {}".format(*self.operand_labels)


@dataclass(frozen=True)
class ModerationView:
    """A comparison as a function of the moderator.

    Attributes:
        average: The comparison averaged over the sample's values of the moderator.
        estimates_by_value: The comparison at selected values of the moderator.
        highest_against_lowest: The comparison at the highest of these values against that at the
            lowest, or None if there is only one value.
        curve: The comparison's rows of moderation_curve.csv.
    """

    average: ComparisonView
    estimates_by_value: dict[float, MeasureRows]
    highest_against_lowest: MeasureRows | None
    curve: pl.DataFrame

    @cached_property
    def significant_regions(self) -> list[tuple[float, float, bool]]:
        """The (start, end, is_positive) of each range in which the interval excludes zero."""
        return find_significant_regions(self.curve)


class StudyView:
    """The estimates of a study that has not failed, indexed by group, comparison and measure.

    Attributes:
        is_adjusted: Whether the estimates are adjusted for covariates.
        covariates: The names of the covariates, including the moderator.
        interval_level: The probability of the credible intervals, such as "95%".
        has_many_groups: Whether groups are compared only with `reference_group`, not pairwise.
        has_pair_matrices: Whether the comparisons of all pairs are drawn as matrices.
        has_configured_reference: Whether the config names the reference group.
        reference_group: The label of the group that is second in all its pairs, if any.
        group_measures: The measures of a single group, such as the mean.
        difference_measures: The measures that compare groups, such as the mean difference.
        overall_estimates: The estimates for all groups together.
        group_estimates: The estimates of each group, by its label.
        pair_estimates: The estimates of each reported pair of groups.
        contrasts: All planned contrasts.
        featured_comparisons: The comparisons that have a section and figures each.
    """

    def __init__(self, results: StudyResults, counts: GroupCounts) -> None:
        config = results.config
        self.config = config
        self.counts = counts
        self.tables = results.tables

        self.is_adjusted = bool(counts.terms)
        self.covariates = self._list_covariates()
        self.interval_level = format_interval_level(config.interval)
        self.has_many_groups = len(counts.groups) > MAX_GROUPS_REPORTED_PAIRWISE
        self.has_pair_matrices = len(counts.groups) > 2 and not self.has_many_groups
        self.has_configured_reference = find_reference_group(counts, config) is not None
        reference_index = choose_reference_group(counts, config)
        self.reference_group = None if reference_index is None else counts.groups[reference_index]

        self._measures = build_measure_formats(self.tables["groups"], counts.scale)
        self._measures |= build_measure_formats(self.tables["differences"], counts.scale)
        measures = self._measures.values()
        self.group_measures = [measure for measure in measures if measure.name not in NULL_VALUES]
        self.difference_measures = [measure for measure in measures if measure.name in NULL_VALUES]

        group_estimates = self._index_estimates("groups", "kind", "group")
        self.overall_estimates = group_estimates["overall", "overall"]
        self.group_estimates = {label: group_estimates["group", label] for label in counts.groups}

        self._difference_estimates = self._index_estimates(
            "differences", "kind", "contrast", "first", "second"
        )
        self._operand_estimates = self._index_estimates("contrast_sides", "contrast", "side")
        self.pair_estimates: dict[GroupPair, MeasureRows] = {
            (pair.first, pair.second): self._build_comparison_view(pair).estimates
            for pair in list_pairs(counts, config, MAX_GROUPS_REPORTED_PAIRWISE)
        }
        self.contrasts = list(map(self._build_comparison_view, list_contrasts(counts, config)))
        featured = list_featured_comparisons(counts, config)
        self.featured_comparisons = [
            self._build_comparison_view(comparison, suffix)
            for comparison, suffix in zip(featured, _choose_figure_suffixes(featured), strict=True)
        ]

    def _list_covariates(self) -> list[str]:
        names = list(self.config.covariates)
        if self.config.moderator:
            names.append(self.config.moderator)
        return list(dict.fromkeys(names or self.counts.terms))

    def _index_estimates(self, table_name: str, *key_columns: str) -> dict[tuple, MeasureRows]:
        """Index a table's rows by the values of `key_columns`, and then by measure."""
        estimates: dict[tuple, MeasureRows] = defaultdict(dict)
        for row in self.tables[table_name].iter_rows(named=True):
            key = tuple(row[column] for column in key_columns)
            measure = self.get_measure(row["measure"], row["at"])
            estimates[key][replace(measure, kind=row.get("kind", "group"))] = row
        return dict(estimates)

    def _build_comparison_view(
        self, comparison: Comparison, figure_suffix: str = ""
    ) -> ComparisonView:
        key = (comparison.kind, comparison.name, comparison.first, comparison.second)
        labels = [abbreviate_mixture_label(operand, self.counts) for operand in comparison.operands]
        operand_estimates = [
            self._operand_estimates[comparison.name, operand.label]
            for operand in comparison.operands
            if (comparison.name, operand.label) in self._operand_estimates
        ]
        estimates = self._difference_estimates[key]
        return ComparisonView(
            comparison, estimates, tuple(labels), operand_estimates, figure_suffix
        )

    def get_measure(self, name: str, at: float | None = None) -> MeasureFormat:
        """Return the format of a measure, given its `measure` and `at` columns."""
        return self._measures[name, at]

    def partition_table(self, table_name: str, *key_columns: str) -> dict[tuple, pl.DataFrame]:
        """Split a result table by the values of `key_columns`."""
        return self.tables[table_name].partition_by(*key_columns, as_dict=True)

    def mark_adjusted(self, title: str) -> str:
        """Append ", adjusted" to a title if the estimates are adjusted for covariates."""
        return f"{title}, adjusted" if self.is_adjusted else title

    def mark_unadjusted(self, title: str) -> str:
        """Append ", unadjusted" to the title of a linear model if the estimates are adjusted."""
        return f"{title}, unadjusted" if self.is_adjusted else title

    def list_pairs_excluding_null(self, measure: MeasureFormat) -> list[TableRow]:
        """Return the pairs whose interval excludes the null value, largest difference first."""
        rows = [estimates[measure] for estimates in self.pair_estimates.values()]
        return sorted(
            filter(measure.excludes_null, rows),
            key=lambda row: -abs(row["estimate"] - measure.null_value),
        )

    @property
    def estimate_legend_label(self) -> str:
        """The legend's label for the model's estimates."""
        return f"{self.mark_adjusted('Estimate')}, with {self.interval_level} interval"

    @property
    def score_label(self) -> str:
        """The label of an axis of scores."""
        scale = self.counts.scale
        if self.config.score_label:
            return self.config.score_label
        if scale.n_items > 1:
            return f"Score ({scale.unit} of {scale.n_items} items)"
        return "Score"

    @cached_property
    def group_sizes(self) -> dict[str, int]:
        """The number of observations in each group, by its label."""
        return dict(zip(self.counts.groups, self.counts.group_sizes.tolist(), strict=True))

    @cached_property
    def groups_by_mean(self) -> list[str]:
        """The groups' labels, from the highest estimated mean to the lowest."""
        mean = self.get_measure("mean")
        estimates = self.group_estimates
        return sorted(estimates, key=lambda label: -estimates[label][mean]["estimate"])

    @cached_property
    def is_sorted_by_mean(self) -> bool:
        """Whether figures sort the groups by mean: if they are many, and have no natural order."""
        has_numeric_levels = any(
            None not in map(parse_number, levels) for levels in self.counts.factors.values()
        )
        has_natural_order = self.counts.is_reordered or self.config.time or has_numeric_levels
        return self.has_many_groups and not has_natural_order

    @cached_property
    def plotted_groups(self) -> list[str]:
        """The groups in figures: the reference group and the largest, up to MAX_PLOTTED_GROUPS."""
        sizes = self.group_sizes
        by_priority = sorted(
            sizes, key=lambda label: (label != self.reference_group, -sizes[label])
        )
        selected = set(by_priority[:MAX_PLOTTED_GROUPS])
        labels = self.groups_by_mean if self.is_sorted_by_mean else self.counts.groups
        return [label for label in labels if label in selected]

    @cached_property
    def plotted_pairs(self) -> list[GroupPair]:
        """The pairs of groups in figures."""
        reference = self.reference_group
        if self.has_many_groups and reference is not None:
            return [(label, reference) for label in self.plotted_groups if label != reference]
        return list(self.pair_estimates)

    @cached_property
    def headline_differences(self) -> list[TableRow]:
        """The largest mean differences from a configured reference group. A trial has none."""
        if not self.has_configured_reference or self.trajectories:
            return []
        measure = self.get_measure("mean_difference")
        rows = [
            estimates[measure]
            for (_, second), estimates in self.pair_estimates.items()
            if second == self.reference_group
        ]
        rows.sort(key=lambda row: -abs(row["estimate"]))
        return rows[:MAX_HEADLINE_DIFFERENCES]

    @cached_property
    def differences_excluding_null(self) -> list[tuple[MeasureFormat, TableRow]]:
        """All reported differences whose interval excludes the null value.

        They are sorted by decreasing probability of direction.
        """
        contrast_estimates = [contrast.estimates for contrast in self.contrasts]
        differences = [
            (measure, row)
            for estimates in [*contrast_estimates, *self.pair_estimates.values()]
            for measure, row in estimates.items()
            if measure.excludes_null(row)
        ]
        return sorted(differences, key=lambda difference: -(difference[1]["p_direction"] or 0))

    @property
    def separately_fitted_contrasts(self) -> list[ComparisonView]:
        """The contrasts that have a fit without partial pooling, apart from the primary model."""
        return [contrast for contrast in self.contrasts if contrast.operand_estimates]

    @cached_property
    def secondary_contrasts(self) -> list[ComparisonView]:
        """The simple effects and contrasts of levels that are not among the featured."""
        featured = [contrast.comparison for contrast in self.featured_comparisons]
        return [
            contrast
            for contrast in self.contrasts
            if contrast.comparison.role in ("level", "simple")
            and contrast.comparison not in featured
        ]

    @cached_property
    def moderations(self) -> list[ModerationView]:
        """The main comparisons along the moderator. Empty if the study has no moderator."""
        key_columns = ("contrast", "first", "second")
        conditional_estimates = self._index_estimates("moderation", *key_columns, "value")
        curves = self.partition_table("moderation_curve", *key_columns)
        moderations = []
        for comparison in list_moderated_comparisons(self.counts, self.config):
            key = (comparison.name, comparison.first, comparison.second)
            estimates_by_value = {
                value: estimates
                for (*row_key, value), estimates in conditional_estimates.items()
                if tuple(row_key) == key
            }
            moderations.append(
                ModerationView(
                    average=self._build_comparison_view(comparison),
                    estimates_by_value=estimates_by_value,
                    highest_against_lowest=self._difference_estimates.get(("moderation", *key)),
                    curve=curves[key],
                )
            )
        return moderations

    @cached_property
    def time_points(self) -> list[str]:
        """The levels of the config's `time` column, in order. Empty if it has none."""
        if not self.config.time:
            return []
        return list_time_points(self.counts, self.config.time)

    @cached_property
    def trajectories(self) -> dict[str, dict[str, MeasureRows]]:
        """A trial's estimates by arm and then by time point. Empty for any other study."""
        if not self.config.time:
            return {}
        # Where the trial's contrasts have a fit, its estimates are used, so that the two agree.
        estimates = list(self.group_estimates.values())
        for contrast in self.contrasts:
            if contrast.comparison.role in ("named", "simple"):
                continue
            operands = zip(contrast.comparison.operands, contrast.operand_estimates, strict=True)
            for operand, operand_estimates in operands:
                if len(operand.group_indices) == 1:
                    estimates[operand.group_indices[0]] = operand_estimates

        arm_factors = dict(self.counts.factors)
        time_levels = arm_factors.pop(self.config.time, ())
        trajectories: dict[str, dict[str, MeasureRows]] = defaultdict(dict)
        for group_index, time_point in enumerate(time_levels):
            arm = " / ".join(levels[group_index] for levels in arm_factors.values())
            trajectories[arm or "Everyone"][time_point] = estimates[group_index]
        return dict(trajectories)

    @cached_property
    def unequal_slopes(self) -> list[TableRow]:
        """The rows of coefficients.csv whose test rejects a common slope for all groups."""
        coefficients = self.tables.get("coefficients", pl.DataFrame())
        return find_unequal_slopes(coefficients, self.config.moderator)


def build_study_view(results: StudyResults) -> StudyView | None:
    """Return the view of a study, or None if it failed or has no counts, and so no estimates."""
    counts = results.group_counts
    if results.failure or counts is None:
        return None
    return StudyView(results, counts)


def abbreviate_mixture_label(mixture: GroupMixture, counts: GroupCounts) -> str:
    """Return a mixture's label, or "A + 9 more groups" if it is a long list of groups."""
    group_count = len(mixture.group_indices)
    if len(mixture.label) <= MAX_MIXTURE_LABEL_LENGTH or group_count < 3:
        return mixture.label
    first_group = counts.groups[mixture.group_indices[0]]
    return f"{first_group} + {group_count - 1} more groups"


def _choose_figure_suffixes(featured: list[Comparison]) -> list[str]:
    """Return a distinct file name suffix for each featured comparison.

    The contrasts that the config names come first. They use their names if all are safe and
    distinct as file names. Other contrasts are numbered, and a single pair has no suffix.
    """
    names = [
        comparison.name for comparison in featured if comparison.role == "named" and comparison.name
    ]
    safe_names = {name.lower() for name in names if _SAFE_FILE_NAME_PATTERN.fullmatch(name)}
    if len(safe_names) < len(names):
        names = [str(index + 1) for index in range(len(names))]

    unused_numbers = (str(number) for number in itertools.count(1) if str(number) not in names)
    for comparison in featured[len(names) :]:
        if comparison.name:
            names.append(next(unused_numbers))
    if not names:
        return [""] * len(featured)
    return [f"-{name}" for name in names]
