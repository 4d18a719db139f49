"""Config keys that filter and group rows, and `DataConfig`: all keys that preprocessing reads."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from beyondmeans.config.base import (
    ConfigSection,
    FieldError,
    OneOrMany,
    contains_name,
    find_duplicate,
    is_same_name,
    list_configured,
)
from beyondmeans.config.files import FilesConfig
from beyondmeans.config.published_summary import GroupSummaryConfig
from beyondmeans.config.sampling import DesignConfig
from beyondmeans.config.scoring import ScoringConfig
from beyondmeans.errors import suggest_choice
from beyondmeans.text import parse_number

SCORE_SOURCE_KEYS = ("items", "score", "counts", "wide", "summary")  # a study has exactly one
SUMMARY_STUDY_KEYS = ("summary", "scale", "unit", "moderators")  # all that `summary` allows
FILTER_OPERATORS = ("min", "max", "not")

CovariateKind = Literal["continuous", "categorical", "spline"]
FilterOperands = dict[str, list[str]]  # by operator: {"min": ["18"], "not": ["3", "7"]}


def parse_filter_bounds(operands: FilterOperands) -> tuple[float, float]:
    """Return the `min` and `max` of a `where` condition. An absent bound is infinite."""
    lower = _parse_bound(operands, "min")
    upper = _parse_bound(operands, "max")
    return -math.inf if lower is None else lower, math.inf if upper is None else upper


def _parse_bound(operands: FilterOperands, operator: str) -> float | None:
    return parse_number(" ".join(operands.get(operator, ())))


def _replace_none_with_empty(value: Any) -> Any:
    """Replace None, at any depth, with the empty string that denotes a missing value."""
    if isinstance(value, dict):
        return {key: _replace_none_with_empty(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_none_with_empty(item) for item in value]
    return "" if value is None else value


def _validate_filter(condition: list[str] | FilterOperands) -> list[str] | FilterOperands:
    if isinstance(condition, list):
        return condition
    if not condition or not set(condition).issubset(FILTER_OPERATORS):
        raise ValueError("should be a list of values, or a map of the keys `min`, `max` and `not`")
    for operator in ("min", "max"):
        if operator in condition and _parse_bound(condition, operator) is None:
            raise ValueError(f"should have one number as `{operator}`")
    lower, upper = parse_filter_bounds(condition)
    if lower > upper:
        raise ValueError("should have a `max` that is not below its `min`")
    return condition


FilterCondition = Annotated[
    OneOrMany[str] | dict[str, OneOrMany[str]],
    BeforeValidator(_replace_none_with_empty),
    AfterValidator(_validate_filter),
]
RecodedLabel = Annotated[str, BeforeValidator(_replace_none_with_empty)]


class ModeratorColumnConfig(ConfigSection):
    """A study-level moderator whose value is read from the study's data."""

    column: str
    """The column, which must be constant within each study."""


class GroupingConfig(ConfigSection):
    """Row filters, groups, covariates and moderators."""

    group: OneOrMany[str] = []
    """The grouping column, or several columns to cross. Required unless `time` or `summary` is
    given."""
    order: dict[str, OneOrMany[str]] = {}
    """The order of a column's levels, in tables, figures and time: `{visit: [pre, post]}`."""
    where: dict[str, FilterCondition] = {}
    """Row filters. For each column: the values to keep, a range such as `{min: 120, max: 3600}`, or
    the values to exclude, as in `{not: [3, 7]}`."""
    recode: dict[str, RecodedLabel | dict[str, RecodedLabel]] = {}
    """Labels to merge or rename: `{old: new}` for groups, or `{column: {old: new}}` for a group,
    split or covariate column. An empty or `null` new label marks the value as missing."""
    min_size: int | None = Field(None, ge=1)
    """The minimum group size. Groups with fewer respondents are excluded."""
    split_by: str | None = None
    """A column, such as the site, that splits the data into one study for each of its values."""
    covariates: OneOrMany[str] | dict[str, CovariateKind] = []
    """Columns to adjust for: a list, or a map from column to `continuous`, `categorical` or
    `spline`. In a list, text and one-digit codes are categorical, and other numbers continuous."""
    moderated_by: str | dict[str, OneOrMany[float]] | None = None
    """A continuous covariate whose slope may differ between groups: `sexism`, or with the values at
    which to compare the groups, `{sexism: [4.3, 5.1]}`."""
    moderators: dict[str, str | ModeratorColumnConfig] = {}
    """Study-level moderators for the meta-analysis: `{year: 2019}`, or `{weird: {column: Weird}}`
    to read the value from each site's rows."""
    summary: dict[str, GroupSummaryConfig] | None = Field(None, min_length=2)
    """Published summary statistics, in place of `data`, `group` and the scores:
    `{GROUP: {n: 28, mean: 2.89, sd: 0.79}}`."""

    @property
    def moderator(self) -> str | None:
        """The column that `moderated_by` names."""
        if isinstance(self.moderated_by, dict):
            return next(iter(self.moderated_by))
        return self.moderated_by

    @property
    def moderator_values(self) -> list[float]:
        """The values of the moderator at which to compare groups, if `moderated_by` lists any."""
        if isinstance(self.moderated_by, dict):
            return next(iter(self.moderated_by.values()))
        return []

    @property
    def covariate_kinds(self) -> dict[str, CovariateKind | None]:
        """The declared kind, or None, of each covariate. It includes the `moderator`."""
        moderator = self.moderator or ""
        kinds: dict[str, CovariateKind | None] = {}
        for name in self.covariates:
            kind = self.covariates[name] if isinstance(self.covariates, dict) else None
            kinds[moderator if is_same_name(name, moderator) else name] = kind
        if moderator:
            kinds.setdefault(moderator, None)
        return kinds

    @property
    def study_moderator_columns(self) -> dict[str, str]:
        """The column of each study-level moderator that is read from the data."""
        return {
            name: moderator.column
            for name, moderator in self.moderators.items()
            if isinstance(moderator, ModeratorColumnConfig)
        }

    @field_validator("moderators", mode="before")
    @classmethod
    def _drop_blank_moderators(cls, moderators: Any) -> Any:
        if not isinstance(moderators, dict):
            return moderators
        return {name: value for name, value in moderators.items() if value not in (None, "")}

    @field_validator("moderated_by")
    @classmethod
    def _require_single_moderator(cls, moderated_by: Any) -> Any:
        if isinstance(moderated_by, dict) and len(moderated_by) != 1:
            raise ValueError("should name one column, as in {sexism: [4.3, 5.1]}")
        return moderated_by


class DataConfig(DesignConfig, GroupingConfig, ScoringConfig, FilesConfig):
    """All keys that determine how a study's data become counts of scores by group."""

    @property
    def arm_columns(self) -> list[str]:
        """The group columns other than `time`."""
        return [name for name in self.group if not is_same_name(name, self.time or "")]

    @property
    def group_columns(self) -> list[str]:
        """The columns that are crossed to form the groups, with `time` last."""
        return [*self.arm_columns, *list_configured(self.time)]

    @property
    def label_columns(self) -> list[str]:
        """The group, split and covariate columns."""
        return [*self.group_columns, *list_configured(self.split_by), *self.covariate_kinds]

    @property
    def columns(self) -> dict[str, str]:
        """Every column that the study reads or creates, mapped to the first key that names it."""
        answer_key = "long" if self.long else self.answer_key
        columns_by_key: dict[str, Iterable[str | None]] = {
            "group": self.arm_columns,
            "time": [self.time],
            "split_by": [self.split_by],
            "moderated_by": [self.moderator],
            "covariates": self.covariate_kinds,
            answer_key: self._source_answer_columns,
            "count": [self.count],
            "person": self.person or (),
            "nested_in": self.nested_in,
            "strata": [self.strata],
            "weight": [self.weight],
            "replicate_weights": self.weight_columns,
            "moderators": self.study_moderator_columns.values(),
            "where": self.where,
            "join": self.join.by if self.join else (),
        }
        keys_by_column: dict[str, str] = {}
        for key, columns in columns_by_key.items():
            for column in list_configured(*columns):
                keys_by_column.setdefault(column, key)
        return keys_by_column

    @property
    def _source_answer_columns(self) -> list[str]:
        """The columns that hold the answers in the file, before any reshaping."""
        if self.long:
            return [self.long.item, self.long.answer]
        return self.all_answer_columns

    @property
    def may_have_undeclared_repeats(self) -> bool:
        """Whether each row is a respondent, and `person` does not say if a column has their ids."""
        return self.person is None and not (self.count or self.counts)

    def get_recoding(self, column: str) -> dict[str, str]:
        """Return the new label of each old label that `recode` changes in `column`.

        An entry for this column takes precedence over an entry for all group columns.
        """
        group_recoding: dict[str, str] = {}
        column_recoding: dict[str, str] = {}
        for key, entry in self.recode.items():
            if isinstance(entry, str) and column in self.group_columns:
                group_recoding[key] = entry
            elif isinstance(entry, dict) and is_same_name(key, column):
                column_recoding |= entry
        return group_recoding | column_recoding

    def get_level_order(self, column: str) -> list[str]:
        """Return the levels that `order` lists for `column`, or an empty list."""
        for name, levels in self.order.items():
            if is_same_name(name, column):
                return levels
        return []

    @model_validator(mode="after")
    def _validate_score_source(self) -> Self:
        source_keys = [f"`{key}`" for key in SCORE_SOURCE_KEYS if getattr(self, key)]
        if len(source_keys) != 1:
            raise FieldError(
                "items",
                "expected exactly one of `items`, `score`, `counts`, `wide` and `summary`, but "
                f"found {' and '.join(source_keys) or 'none'}",
            )
        if not self.group_columns and not self.summary:
            raise FieldError("group", "`group` is missing. Set it to the column of group labels")
        if self.counts and self.count:
            raise FieldError(
                "count",
                f"`count` is '{self.count}', but `counts` already names the frequency columns. "
                "Remove `count`",
            )
        return self

    @model_validator(mode="after")
    def _validate_layout(self) -> Self:
        if self.long and not (self.items and self.person):
            missing_key = "items" if self.person else "person"
            raise FieldError(
                "long",
                f"`{missing_key}` is missing, but `long` needs `person` to identify each person, "
                "and `items` to list the item names",
            )
        if self.time and not (self.person or self.wide):
            raise FieldError(
                "time",
                f"`time` is '{self.time}', which needs `person`. Set `person` to the column that "
                "identifies each person",
            )
        if not (self.count or self.counts):
            return self
        frequency_key = "count" if self.count else "counts"
        for key in ("person", "nested_in", "weight", "strata", "wide"):
            if value := getattr(self, key):
                raise FieldError(
                    key,
                    f"`{key}` is {value!r}, which needs a row for each respondent, not a frequency "
                    f"table. Remove `{key}` or `{frequency_key}`",
                )
        return self

    @model_validator(mode="after")
    def _validate_column_roles(self) -> Self:
        columns = [
            *self.label_columns,
            *self._source_answer_columns,
            *list_configured(self.count, self.weight),
        ]
        if duplicate := find_duplicate(columns) or find_duplicate(list(self.covariates)):
            key = self.columns[duplicate]
            raise FieldError(
                key, f"column '{duplicate}' of `{key}` is named twice. Give each column one role"
            )
        for key in ("person", "nested_in"):
            for name in getattr(self, key) or ():
                if contains_name(self._source_answer_columns, name):
                    raise FieldError(
                        key, f"column '{name}' of `{key}` holds answers. Expected a column of ids"
                    )
        for name, entry in self.recode.items():
            if isinstance(entry, dict):
                self._require_label_column("recode", name)
        for name in self.order:
            self._require_label_column("order", name)
        return self

    def _require_label_column(self, key: str, name: str) -> None:
        allowed_columns = [*self.label_columns, *self.study_moderator_columns.values()]
        if contains_name(allowed_columns, name):
            return
        if contains_name(self.all_answer_columns, name):
            hint = "For an item, write `per_item: {ITEM: {labels: {CODE: NUMBER}}}`"
        else:
            hint = suggest_choice(name, allowed_columns)
        raise FieldError(
            key, f"`{key}` names '{name}', which is no group, split or covariate column. {hint}"
        )

    @model_validator(mode="after")
    def _validate_summary(self) -> Self:
        if not self.summary:
            return self
        self._validate_summary_keys()
        multiplier = self.item_count if self.unit == "sum" else 1
        min_score = multiplier * self.scale.min
        max_score = multiplier * self.scale.max
        score_step = multiplier * self.scale.step / self.item_count
        for group, statistics in self.summary.items():
            if problem := statistics.find_inconsistency(min_score, max_score, score_step):
                raise FieldError(f"summary.{group}", f"`summary`, group '{group}': {problem}")
        return self

    def _validate_summary_keys(self) -> None:
        for key, field in DataConfig.model_fields.items():
            if key not in SUMMARY_STUDY_KEYS and getattr(self, key) != field.default:
                value = self.model_dump(mode="json", include={key})[key]
                raise FieldError(
                    key,
                    f"`{key}` is {value!r}, but a study with `summary` has no rows. Remove `{key}`",
                )
        for name, column in self.study_moderator_columns.items():
            raise FieldError(
                "moderators",
                f"`moderators` reads '{name}' from column '{column}', but a study with `summary` "
                "has no columns. Give the moderator's value instead",
            )
        self._require_unit("summary")
