"""A study's observations, counted by group, covariate values and score.

These counts, with their survey design, are all that the later stages know of the data.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from beyondmeans.arrays import BoolArray, FloatArray, IntArray, compute_ridits
from beyondmeans.config.scoring import ScoringConfig
from beyondmeans.survey.design import SurveyDesign
from beyondmeans.text import compute_digest

MAX_SPLINE_COEFFICIENTS = 18
# Paired observations have a design effect below 1, which inflates the effective counts. The
# inflation is limited, since a fit to heavily inflated counts follows the sample's noise.
MAX_INFLATION = 4
MAX_INFLATION_PER_OBSERVATION = 0.5  # for each observation per group and spline coefficient
MAX_INFLATION_FOR_PREDICTION = 1.1
# Added to both variances of a design effect, which is then 1 for a group with constant scores.
RIDIT_VARIANCE_OFFSET = 1e-12


@dataclass(frozen=True)
class ScoreScale:
    """The possible scores of a questionnaire, which are the means or sums of its items.

    Attributes:
        n_items: Number of items.
        min: Lowest answer to any item.
        max: Highest answer to any item.
        unit: Whether a score is the mean or the sum of the items.
        item_step: Difference between adjacent answers to an item.
        lowest_sum: Lowest possible sum if the items' ranges differ, otherwise None.
        highest_sum: Highest possible sum if the items' ranges differ, otherwise None.
    """

    n_items: int
    min: float
    max: float
    unit: Literal["mean", "sum"] = "mean"
    item_step: float = 1
    lowest_sum: float | None = None
    highest_sum: float | None = None

    @classmethod
    def from_config(cls, config: ScoringConfig) -> Self:
        """Build the scale of a config whose column ranges and globs have been expanded."""
        items = config.resolved_items
        minima = [item.min for item in items]
        maxima = [item.max for item in items]
        ranges_differ = len(set(minima)) > 1 or len(set(maxima)) > 1
        return cls(
            n_items=config.item_count,
            min=min(minima),
            max=max(maxima),
            unit=config.unit or "mean",
            item_step=config.scale.step,
            lowest_sum=sum(minima) if ranges_differ else None,
            highest_sum=sum(maxima) if ranges_differ else None,
        )

    @property
    def sum_range(self) -> tuple[float, float]:
        """The lowest and the highest possible sum of the items."""
        if self.lowest_sum is None or self.highest_sum is None:
            return self.n_items * self.min, self.n_items * self.max
        return self.lowest_sum, self.highest_sum

    @property
    def size(self) -> int:
        """The number of possible scores, observed or not."""
        lowest, highest = self.sum_range
        return round((highest - lowest) / self.item_step) + 1

    @property
    def scores(self) -> FloatArray:
        """The possible scores, in increasing order."""
        offsets = self.item_step * np.arange(self.size, dtype=np.float64)
        sums = np.round(self.sum_range[0] + offsets, 9)
        return sums / self.n_items if self.unit == "mean" else sums

    @property
    def step(self) -> float:
        """The difference between adjacent scores."""
        return self.item_step / (self.n_items if self.unit == "mean" else 1)

    def __str__(self) -> str:
        """Describe the scale, in text that differs whenever the possible scores do."""
        text = "1 item" if self.n_items == 1 else f"{self.unit} of {self.n_items} items"
        text += f" from {self.min:g} to {self.max:g}"
        if self.item_step != 1:
            text += f" in steps of {self.item_step:g}"
        if self.lowest_sum is not None:
            text += ", adding up to {:g} to {:g}".format(*self.sum_range)
        return text


@dataclass(frozen=True)
class GroupMixture:
    """An operand of a comparison: one group, or a mixture of groups whose weights sum to 1."""

    label: str
    group_indices: tuple[int, ...]
    mixture_weights: tuple[float, ...] = (1.0,)


@dataclass(frozen=True)
class DesignSummary:
    """The aggregate figures that describe a survey design in a report."""

    kind: Literal["units", "replicates", "respondents"]
    df: float
    min_design_effect: float  # over the differences of all pairs of groups
    median_design_effect: float
    max_design_effect: float


class GroupCounts:
    """Counts by group and score: all that planning comparisons and rendering reports need.

    Attributes:
        groups: Label of each group.
        terms: Names of the covariate terms.
        factors: For each group column, the level of each group.
        table: Number of observations, shape (group, score).
        weighted_table: Sum of their weights, shape (group, score).
        design_summary: None for independent respondents of equal weight.
        is_reordered: Whether the config key `order` arranged the groups.
    """

    scale: ScoreScale
    groups: tuple[str, ...]
    terms: tuple[str, ...]
    factors: dict[str, tuple[str, ...]]
    table: IntArray
    weighted_table: FloatArray
    design_summary: DesignSummary | None
    is_reordered: bool

    @cached_property
    def group_sizes(self) -> IntArray:
        """The number of observations in each group."""
        return self.table.sum(axis=1)

    @cached_property
    def group_weights(self) -> FloatArray:
        """The total weight of each group."""
        return self.weighted_table.sum(axis=1)

    @cached_property
    def proportions(self) -> FloatArray:
        """Each group's weighted distribution of scores, shape (group, score)."""
        return self.weighted_table / self.group_weights[:, None]

    def build_mixture(self, label: str, group_indices: Sequence[int]) -> GroupMixture:
        """Return the mixture of these groups in proportion to their total weights."""
        weights = self.group_weights[list(group_indices)]
        return GroupMixture(label, tuple(group_indices), tuple((weights / weights.sum()).tolist()))

    @property
    def crossed_columns(self) -> dict[str, tuple[str, ...]]:
        """The `factors` that have several levels, but fewer levels than there are groups."""
        return {
            column: levels
            for column, levels in self.factors.items()
            if 1 < len(set(levels)) < len(levels)
        }

    @property
    def is_narrow(self) -> BoolArray:
        """Whether each group used only one interior score, or that and one adjacent score."""
        adjacent_counts = self.table[:, :-1] + self.table[:, 1:]
        return (adjacent_counts.max(axis=1) == self.group_sizes) & self.table[:, 1:-1].any(axis=1)


@dataclass(frozen=True, eq=False)
class MarginalCounts(GroupCounts):
    """Group counts without cells, covariate values or sampling units, which are safe to share."""

    scale: ScoreScale
    groups: tuple[str, ...]
    terms: tuple[str, ...]
    factors: dict[str, tuple[str, ...]]
    table: IntArray
    weighted_table: FloatArray
    design_summary: DesignSummary | None
    is_reordered: bool


@dataclass(frozen=True, eq=False)
class CellCounts(GroupCounts):
    """The non-empty cells of a (pattern, score) table, sorted by pattern and then by score.

    A pattern is a distinct combination of group and covariate values. Patterns are sorted by group.

    Attributes:
        cell_pattern: Pattern index of each cell.
        cell_score: Index into `scale.scores` of each cell.
        count: Number of observations in each cell.
        pattern_group: Index into `groups` of each pattern.
        regressors: Covariates in their original units, without an intercept, shape (pattern, term).
        design: None for independent respondents of equal weight.
        fitted_design_effect: If set, `effective_counts` uses it in place of the estimated one.
    """

    scale: ScoreScale
    groups: tuple[str, ...]
    cell_pattern: IntArray
    cell_score: IntArray
    count: IntArray
    pattern_group: IntArray
    regressors: FloatArray
    terms: tuple[str, ...] = ()
    factors: dict[str, tuple[str, ...]] = field(default_factory=dict)
    design: SurveyDesign | None = None
    _before_reordering: CellCounts | None = None
    fitted_design_effect: float | None = None

    @classmethod
    def from_table(
        cls,
        table: ArrayLike,
        scale: ScoreScale | None = None,
        groups: tuple[str, ...] | None = None,
        factors: dict[str, tuple[str, ...]] | None = None,
    ) -> Self:
        """Build counts without covariates from a table of shape (group, score).

        By default the scale is one item, and both its scores and the groups are numbered from 1.
        """
        table = np.asarray(table, dtype=np.int64)
        group_count, score_count = table.shape
        cell_group, cell_score = np.nonzero(table)
        return cls(
            scale=scale or ScoreScale(1, 1, score_count),
            groups=groups or tuple(str(index + 1) for index in range(group_count)),
            cell_pattern=cell_group,
            cell_score=cell_score,
            count=table[cell_group, cell_score],
            pattern_group=np.arange(group_count),
            regressors=np.zeros((group_count, 0)),
            factors=factors or {},
        )

    def reorder_groups(self, order: Sequence[int]) -> Self:
        """Return the counts with the group at index `order[0]` first, `order[1]` second, etc."""
        new_group_index = np.argsort(order)
        pattern_order = np.argsort(new_group_index[self.pattern_group], kind="stable")
        cell_order = np.argsort(new_group_index[self.cell_group], kind="stable")
        design = None
        if self.design is not None:
            design = self.design.select_cells(cell_order, np.ones(len(cell_order)))
        return replace(
            self,
            groups=tuple(self.groups[index] for index in order),
            cell_pattern=np.argsort(pattern_order)[self.cell_pattern[cell_order]],
            cell_score=self.cell_score[cell_order],
            count=self.count[cell_order],
            pattern_group=new_group_index[self.pattern_group[pattern_order]],
            regressors=self.regressors[pattern_order],
            factors={
                column: tuple(levels[index] for index in order)
                for column, levels in self.factors.items()
            },
            design=design,
            _before_reordering=self,
        )

    @property
    def unordered(self) -> CellCounts:
        """The counts before `reorder_groups`. Fits use these, so a new order causes no refit."""
        return self._before_reordering or self

    @cached_property
    def order(self) -> list[int]:
        """Each group's index in `unordered`."""
        return [self.unordered.groups.index(label) for label in self.groups]

    @cached_property
    def cell_group(self) -> IntArray:
        """The group index of each cell."""
        return self.pattern_group[self.cell_pattern]

    @cached_property
    def weight(self) -> FloatArray:
        """Each cell's total weight, which is proportional to the population that it represents."""
        return self.design.weight if self.design else self.count.astype(np.float64)

    @cached_property
    def sampling_design(self) -> SurveyDesign:
        """`design`, or if that is None the explicit design of independent respondents."""
        if self.design is not None:
            return self.design
        return SurveyDesign.from_independent_respondents(self.weight, self.weight, self.cell_group)

    def tabulate(self, cell_values: NDArray[Any]) -> NDArray[Any]:
        """Sum a value for each cell over the patterns, into a table of shape (group, score)."""
        table = np.zeros((len(self.groups), self.scale.size), cell_values.dtype)
        np.add.at(table, (self.cell_group, self.cell_score), cell_values)
        return table

    @cached_property
    def table(self) -> IntArray:  # type: ignore[override]
        return self.tabulate(self.count)

    @cached_property
    def weighted_table(self) -> FloatArray:  # type: ignore[override]
        return self.tabulate(self.weight)

    @cached_property
    def is_reordered(self) -> bool:  # type: ignore[override]
        return self._before_reordering is not None

    @cached_property
    def design_summary(self) -> DesignSummary | None:  # type: ignore[override]
        if self.design is None:
            return None
        design_effects = np.sort(self.design_effects).tolist()
        return DesignSummary(
            kind=self.design.kind,
            df=float(self.design.df),
            min_design_effect=design_effects[0],
            median_design_effect=design_effects[len(design_effects) // 2],
            max_design_effect=design_effects[-1],
        )

    @cached_property
    def pattern_weights(self) -> FloatArray:
        """The total weight of each pattern."""
        return np.asarray(np.bincount(self.cell_pattern, self.weight), np.float64)

    @cached_property
    def _ridit_covariances(self) -> tuple[FloatArray, FloatArray]:
        """The covariance of the groups' mean ridits: under the design, and under independence."""
        ridits = compute_ridits(self.group_sizes @ self.proportions / self.group_sizes.sum())
        deviations = ridits - (self.proportions @ ridits)[:, None]
        variances = (self.proportions * deviations**2).sum(axis=1)
        independent_covariance = np.diag(variances / np.maximum(self.group_sizes - 1, 1))

        derivatives = ridits[self.cell_score] / self.group_weights[self.cell_group]
        influence = np.zeros((len(self.count), len(self.groups)))
        influence[np.arange(len(self.count)), self.cell_group] = derivatives
        design_covariance = self.sampling_design.compute_covariance(influence)
        offset = RIDIT_VARIANCE_OFFSET * np.eye(len(self.groups))
        return design_covariance + offset, independent_covariance + offset

    @cached_property
    def group_design_effects(self) -> FloatArray:
        """The factor by which the design multiplies the variance of each group's mean ridit."""
        design_covariance, independent_covariance = self._ridit_covariances
        return design_covariance.diagonal() / independent_covariance.diagonal()

    @cached_property
    def design_effects(self) -> FloatArray:
        """The design effect of each pairwise difference in mean ridits; one 1 without a design."""
        if self.design is None:
            return np.ones(1)
        first, second = np.triu_indices(len(self.groups), 1)
        design_variances, independent_variances = (
            covariance[first, first] + covariance[second, second] - 2 * covariance[first, second]
            for covariance in self._ridit_covariances
        )
        return design_variances / independent_variances

    @cached_property
    def effective_counts(self) -> FloatArray:
        """The cell counts that models are fitted to: those of an equally precise simple sample.

        Each group's weights are scaled to sum to its size over the smallest design effect.
        """
        coefficient_count = np.clip(self.scale.size - 2, 1, MAX_SPLINE_COEFFICIENTS)
        size_per_coefficient = np.median(self.group_sizes) / coefficient_count
        max_inflation = min(1 + MAX_INFLATION_PER_OBSERVATION * size_per_coefficient, MAX_INFLATION)
        design_effect = self.fitted_design_effect
        if design_effect is None:
            design_effect = max(self.design_effects.min(), 1 / max_inflation)
        group_factors = self.group_sizes / self.group_weights / design_effect
        return self.weight * group_factors[self.cell_group]

    @cached_property
    def without_inflation(self) -> Self:
        """The counts for predictive fits, whose effective counts hardly exceed the observed ones.

        Pairing makes a difference more precise, but adds no information on a distribution's shape,
        which inflated counts would therefore overfit.
        """
        if self.effective_counts.sum() > MAX_INFLATION_FOR_PREDICTION * self.count.sum():
            return replace(self, fitted_design_effect=1)
        return self

    def compute_mixture_cell_weights(self, mixture: GroupMixture) -> FloatArray:
        """Return each cell's proportion of a mixture, which is 0 for cells of other groups."""
        mixture_weights = np.zeros(len(self.groups))
        mixture_weights[list(mixture.group_indices)] = mixture.mixture_weights
        return self.weight * (mixture_weights / self.group_weights)[self.cell_group]

    @cached_property
    def covariate_means(self) -> FloatArray:
        """The weighted mean of each term over the observations."""
        return self.pattern_weights @ self.regressors / self.weight.sum()

    @cached_property
    def covariate_sds(self) -> FloatArray:
        """The weighted SD of each term, or 1 if it is constant, as it can be in a few groups."""
        squared_deviations = (self.regressors - self.covariate_means) ** 2
        sds = np.sqrt(self.pattern_weights @ squared_deviations / self.weight.sum())
        varies = np.ptp(self.regressors, axis=0) > 1e-9 * abs(self.covariate_means)
        return np.where(varies, sds, 1)

    @property
    def standardized_regressors(self) -> FloatArray:
        """`regressors` with a weighted mean of 0 and an SD of 1, shape (pattern, term)."""
        return (self.regressors - self.covariate_means) / self.covariate_sds

    @cached_property
    def digest(self) -> str:
        """A hash of the serialized counts."""
        return compute_digest(json.dumps(self.to_json()))

    def to_json(self) -> dict[str, Any]:
        """Serialize the counts. Keys and their order determine `digest`, and so fits' names."""
        if self._before_reordering is not None:
            return self._before_reordering.to_json() | {"order": self.order}
        return {
            "scale": asdict(self.scale),
            "groups": self.groups,
            "terms": self.terms,
            "factors": self.factors,
            "fitted_effect": self.fitted_design_effect,
            "pattern": self.cell_pattern.tolist(),
            "score": self.cell_score.tolist(),
            "count": self.count.tolist(),
            "pattern_group": self.pattern_group.tolist(),
            "regressors": self.regressors.tolist(),
            "design": None if self.design is None else self.design.to_json(),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Restore counts from the output of `to_json`."""
        counts = cls(
            scale=ScoreScale(**stored["scale"]),
            groups=tuple(stored["groups"]),
            cell_pattern=np.array(stored["pattern"], dtype=np.int64),
            cell_score=np.array(stored["score"], dtype=np.int64),
            count=np.array(stored["count"], dtype=np.int64),
            pattern_group=np.array(stored["pattern_group"], dtype=np.int64),
            regressors=np.array(stored["regressors"], dtype=np.float64),
            terms=tuple(stored["terms"]),
            factors={column: tuple(levels) for column, levels in stored["factors"].items()},
            design=SurveyDesign.from_json(stored["design"]) if stored["design"] else None,
            fitted_design_effect=stored["fitted_effect"],
        )
        if "order" in stored:
            return counts.reorder_groups(stored["order"])
        return counts
