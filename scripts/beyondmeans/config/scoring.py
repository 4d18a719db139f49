"""Config keys that define the response scale, and how answers are combined into scores."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from beyondmeans.config.base import (
    ConfigSection,
    FieldError,
    Number,
    OneOrMany,
    contains_name,
    find_duplicate,
    is_same_name,
    list_configured,
    normalize_name,
)
from beyondmeans.errors import suggest_choice

MAX_SCORE_POINTS = 1001

_STEP_TOLERANCE = 1e-6
_RANGE_TOLERANCE = 1e-9

AnswerLabels = dict[str, Number] | list[str]
ColumnBlock = Annotated[OneOrMany[str], Field(min_length=1)]


def is_column_pattern(name: str) -> bool:
    """Return whether `name` may be a range (`q1:q9`) or a glob (`q*`).

    A column with exactly that name takes precedence over the pattern.
    """
    return "*" in name or ":" in name


class ItemRange(ConfigSection):
    """The declared response scale. It determines the possible scores."""

    n_items: int | None = Field(None, ge=1)
    """The number of items in a score. Default: the number of `items`, or else 1."""
    min: Number
    """The lowest possible answer to one item."""
    max: Number
    """The highest possible answer to one item."""
    step: Number = Field(1, gt=0)
    """The distance between adjacent answers to one item, such as 0.5, or between the values of a
    single `score`, such as 4."""

    @property
    def step_count(self) -> int:
        """The number of steps from `min` to `max`: one less than the number of possible answers."""
        return round((self.max - self.min) / self.step)

    @property
    def has_whole_step_count(self) -> bool:
        """Whether `max` - `min` is a multiple of `step`."""
        return abs((self.max - self.min) / self.step - self.step_count) <= _STEP_TOLERANCE

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.min >= self.max:
            raise FieldError("max", f"`max` is {self.max}, but must be above `min`, {self.min}")
        if not self.has_whole_step_count:
            raise ValueError(
                f"should have a whole number of steps of {self.step} from `min` to `max`"
            )
        return self


class ItemOverrides(ConfigSection):
    """The settings in which one item differs from the rest of the scale."""

    min: Number | None = None
    """The item's lowest possible answer."""
    max: Number | None = None
    """The item's highest possible answer."""
    missing: OneOrMany[str] = []
    """The item's missing-value codes, in addition to the study's."""
    labels: AnswerLabels | None = None
    """The item's answer labels or codes, in place of the study's."""


class ResolvedItem(ItemRange):
    """The range, missing-value codes and labels of one item, after `per_item` is applied."""

    missing: list[str]
    labels: AnswerLabels | None = None

    @property
    def label_values(self) -> dict[str, float]:
        """The numeric value of each answer label."""
        if isinstance(self.labels, list):
            return {label: self.min + index * self.step for index, label in enumerate(self.labels)}
        return self.labels or {}

    def validate_labels(self) -> None:
        """Raise `FieldError` unless the labels are distinct and match the item's range."""
        answer_count = self.step_count + 1
        if isinstance(self.labels, list) and len(self.labels) != answer_count:
            raise FieldError(
                "labels",
                f"`labels` lists {len(self.labels)} answers, but expected {answer_count} for "
                f"{self.min} to {self.max}. List them all, or write a map: {{text: number}}",
            )
        if duplicate := find_duplicate(map(normalize_name, self.labels or ())):
            raise FieldError("labels", f"`labels` has '{duplicate}' twice. List each label once")
        for label, value in self.label_values.items():
            is_in_range = self.min - _RANGE_TOLERANCE <= value <= self.max + _RANGE_TOLERANCE
            if not is_in_range and str(value) not in self.missing:
                raise FieldError(
                    "labels",
                    f"`labels` maps '{label}' to {value}, which is outside {self.min} to "
                    f"{self.max}. If it means no answer, list it under `missing` instead. An item "
                    "with its own range needs its own `labels` too",
                )


class LongFormatConfig(ConfigSection):
    """Data in long format: one row for each person and item."""

    item: str
    """The column of item names. `items` lists the values to use."""
    answer: str
    """The column of answers."""


class ScoringConfig(ConfigSection):
    """The columns that hold the answers, and how they are scored."""

    scale: ItemRange
    """The response scale of one item, and the number of items."""
    items: OneOrMany[str] | None = Field(None, min_length=1)
    """The item columns: a list, a range such as `q1:q20`, or a glob such as `DPQ*`. Give exactly
    one of `items`, `score`, `counts`, `wide` and `summary`."""
    score: str | None = None
    """The column of scale scores, if they are already computed."""
    counts: list[str] | None = None
    """The columns of a wide frequency table: one for each possible score, lowest first."""
    count: str | None = None
    """The column of frequencies, if each row represents several respondents."""
    long: LongFormatConfig | None = None
    """For long format, with one row for each person and item: `{item: COLUMN, answer: COLUMN}`.
    Requires `person`."""
    wide: dict[str, Annotated[dict[str, ColumnBlock], Field(min_length=1)]] | None = Field(
        None, min_length=1, max_length=1
    )
    """For wide format, with a block of items or a score for each time point or condition:
    `{COLUMN: {LEVEL: columns}}`. It creates COLUMN, for `group` or `time`. An empty block is not an
    observation."""
    unit: Literal["mean", "sum"] | None = None
    """Whether `score`, and every result, is the `mean` or the `sum` of the items. Required for a
    `score` of several items. Default: `mean`."""
    reverse: OneOrMany[str] = []
    """The reverse-keyed items."""
    missing: OneOrMany[str] = []
    """Missing-value codes. Negative numbers and text also apply to groups and covariates."""
    labels: AnswerLabels | None = None
    """The numeric value of each answer label or code: a map, or a list from lowest to highest."""
    per_item: dict[str, ItemOverrides] = {}
    """Overrides of `min`, `max`, `missing` or `labels` for single items: `{q3: {max: 3}}`."""
    min_items: int | None = Field(None, ge=1)
    """The minimum number of answered items for a prorated score, which is rounded to the nearest
    possible score. Default: all items."""
    off_grid: Literal["stop", "round", "drop"] = "stop"
    """How to handle a value between two possible values: `stop`, `round` it, or `drop` its row."""
    unused_values: Literal["stop", "keep"] = "stop"
    """How to handle answers that clearly fit a different scale, as when the codes have gaps or a
    reverse-keyed item has fewer options: `stop`, or `keep` the declared scale."""

    @property
    def wide_column(self) -> str | None:
        """The column that `wide` creates."""
        return next(iter(self.wide or ()), None)

    @property
    def wide_blocks(self) -> dict[str, list[str]]:
        """The answer columns of each level of `wide`."""
        return next(iter(self.wide.values())) if self.wide else {}

    @property
    def answer_columns(self) -> list[str]:
        """The columns from which one score is computed. With `wide`, those of the first block."""
        first_block = next(iter(self.wide_blocks.values()), None)
        return self.items or self.counts or first_block or list_configured(self.score)

    @property
    def all_answer_columns(self) -> list[str]:
        """The answer columns of every block of `wide`, or else `answer_columns`."""
        return [
            name for block in self.wide_blocks.values() for name in block
        ] or self.answer_columns

    @property
    def answer_key(self) -> str:
        """The config key that names the answer columns."""
        return next((key for key in ("items", "counts", "wide") if getattr(self, key)), "score")

    @property
    def has_items(self) -> bool:
        """Whether the data hold answers to single items, rather than scores or frequencies."""
        return bool(self.items or (self.wide and len(self.answer_columns) > 1))

    @property
    def item_count(self) -> int:
        """The number of items in a score: `scale.n_items`, or else its default."""
        if self.scale.n_items:
            return self.scale.n_items
        return len(self.answer_columns) if self.has_items else 1

    @property
    def resolved_items(self) -> list[ResolvedItem]:
        """The settings of each of the `n_items` items."""
        if self.has_items:
            return [self.resolve_item(name) for name in self.answer_columns]
        return [self.resolve_item(next(iter(self.answer_columns), ""))] * self.item_count

    def get_item_overrides(self, item: str) -> ItemOverrides:
        """Return the entry of `per_item` for `item`, or an entry that overrides nothing."""
        for name, overrides in self.per_item.items():
            if is_same_name(name, item):
                return overrides
        return ItemOverrides()

    def resolve_item(self, item: str) -> ResolvedItem:
        """Return the study's scale, missing-value codes and labels, with the item's overrides."""
        overrides = self.get_item_overrides(item)
        return ResolvedItem.model_construct(
            min=self.scale.min if overrides.min is None else overrides.min,
            max=self.scale.max if overrides.max is None else overrides.max,
            step=self.scale.step,
            missing=self.missing + overrides.missing,
            labels=overrides.labels or self.labels,
        )

    def is_reversed(self, item: str) -> bool:
        """Return whether `item` is reverse-keyed."""
        return contains_name(self.reverse, item)

    @field_validator("missing", mode="before")
    @classmethod
    def _validate_missing_codes(cls, codes: Any) -> Any:
        if isinstance(codes, dict):
            raise ValueError(
                "should be a list of codes. For one item's codes, write "
                "`per_item: {ITEM: {missing: [CODE]}}`"
            )
        return codes

    @model_validator(mode="after")
    def _validate_explicit_columns(self) -> Self:
        """Validate the answer keys, unless they hold patterns that only the data can expand."""
        names = [*self.all_answer_columns, *self.reverse, *self.per_item]
        if not any(map(is_column_pattern, names)):
            self.validate_answer_keys()
        return self

    def validate_answer_keys(self) -> None:
        """Raise `FieldError` unless the scoring keys are consistent with the answer columns.

        Ranges and globs of columns must already be expanded.
        """
        if not self.answer_columns:
            return
        if duplicate := find_duplicate(self.all_answer_columns):
            raise FieldError(
                self.answer_key,
                f"column '{duplicate}' is named twice in `{self.answer_key}`. List it once",
            )
        self._validate_item_keys()
        self._validate_item_ranges()
        self._validate_blocks()
        self._validate_scale_size()
        if not (self.has_items or self.counts):
            self._require_unit("score")
            if self.item_count > 1 and self.labels:
                raise FieldError(
                    "labels",
                    f"`labels` names the answers to one item, but `score` combines "
                    f"{self.item_count} items. Remove `labels`",
                )
        for item in self.resolved_items:
            item.validate_labels()

    def _require_unit(self, score_key: str) -> None:
        if self.item_count > 1 and self.unit is None:
            raise FieldError(
                "unit",
                f"`unit` is missing, but `{score_key}` combines {self.item_count} items. "
                "Add `unit: mean` or `unit: sum`",
            )

    def _validate_item_keys(self) -> None:
        if not self.has_items and (self.reverse or self.min_items or self.per_item):
            raise FieldError(
                "items",
                "`reverse`, `per_item` and `min_items` need `items`, but the study has "
                f"`{self.answer_key}`. Remove them, or list the item columns",
            )
        for key in ("reverse", "per_item"):
            for name in getattr(self, key):
                if not contains_name(self.all_answer_columns, name):
                    hint = suggest_choice(name, self.all_answer_columns)
                    raise FieldError(
                        key, f"`{key}` names '{name}', which is not in `{self.answer_key}`. {hint}"
                    )
        if self.min_items and self.min_items > self.item_count:
            raise FieldError(
                "min_items",
                f"`min_items` is {self.min_items}, which is above the number of items. "
                f"Expected at most {self.item_count}",
            )

    def _validate_item_ranges(self) -> None:
        for name in self.per_item:
            item = self.resolve_item(name)
            if item.step_count < 1 or not item.has_whole_step_count:
                raise FieldError(
                    "per_item",
                    f"`per_item` gives '{name}' the range {item.min} to {item.max}, but `max` must "
                    f"be above `min` by a whole number of steps of {item.step}",
                )

    def _validate_blocks(self) -> None:
        first_block = self.answer_columns
        for level, block in self.wide_blocks.items():
            if len(block) != len(first_block):
                raise FieldError(
                    "wide",
                    f"the blocks of `wide` must hold the same items, but '{level}' has "
                    f"{len(block)} columns, and the first has {len(first_block)}",
                )
            for first_column, column in zip(first_block, block, strict=True):
                premise = f"'{first_column}' and '{column}' are one item in two blocks of `wide`"
                if self.is_reversed(first_column) != self.is_reversed(column):
                    raise FieldError(
                        "reverse", f"{premise}, so `reverse` must name both or neither"
                    )
                if self.resolve_item(first_column) != self.resolve_item(column):
                    raise FieldError(
                        "per_item", f"{premise}, so `per_item` must be the same for both"
                    )

    def _validate_scale_size(self) -> None:
        column_count = len(self.answer_columns)
        if self.has_items and column_count != self.item_count:
            raise FieldError(
                "scale.n_items",
                f"`n_items` is {self.item_count}, but `{self.answer_key}` lists {column_count} "
                "columns. Make them equal, or remove `n_items`",
            )
        if self.per_item:
            score_count = sum(item.step_count for item in self.resolved_items) + 1
        else:
            score_count = self.item_count * self.scale.step_count + 1
        if score_count > MAX_SCORE_POINTS:
            raise FieldError(
                "scale",
                f"`scale` has {score_count:,} possible scores, and the limit is "
                f"{MAX_SCORE_POINTS:,}. `min` and `max` are the range of one item, not of the "
                "total. For sliders, give `scale` a coarser `step`, such as 2 or 5, and add "
                "`off_grid: round`",
            )
        if self.counts and column_count != score_count:
            raise FieldError(
                "counts",
                f"`counts` lists {column_count} columns, but `scale` has {score_count} possible "
                "scores. List one column for each score, lowest first",
            )
