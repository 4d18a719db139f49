"""A study being edited: its unvalidated config keys, and the choices that its data allow."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from natsort import natsorted

from beyondmeans.app.project.config_editing import StudyKeys
from beyondmeans.app.project.study_inspection import ColumnOverview
from beyondmeans.counts import CellCounts
from beyondmeans.errors import StudyError
from beyondmeans.preprocessing.column_names import expand_column_patterns
from beyondmeans.text import normalize_label

# The options of a select input: the display label of each value.
type Choices = dict[str, str]

# A layout is an arrangement of the answers in a file, named after the config key that declares it.
# If a study has several of these keys, the first one determines its layout.
DATA_FILE_LAYOUTS = ("long", "items", "score", "counts", "wide")
ALL_LAYOUTS = (*DATA_FILE_LAYOUTS, "summary")

_NUMBERED_NAME_PATTERN = re.compile(r"(.*?)[0-9]+(\D*)")  # groups: prefix and suffix
_MIN_RANGE_LENGTH = 3


def to_string_list(value: Any) -> list[str]:
    """Return the non-empty strings in an unvalidated value, which may be a scalar or a list."""
    elements = value if isinstance(value, list) else [value]
    return [element for element in elements if element and isinstance(element, str)]


def to_mapping(value: Any) -> dict[str, Any]:
    """Return an unvalidated value if it is a dict, and otherwise an empty dict."""
    return value if isinstance(value, dict) else {}


def to_choices(values: Iterable[str]) -> Choices:
    """Return choices in which each value is also its label."""
    return {value: value for value in values}


def format_config_value(value: Any) -> str:
    """Format an unvalidated value, which may be nested, on one line."""
    if isinstance(value, dict):
        return "; ".join(f"{key}: {format_config_value(child)}" for key, child in value.items())
    if isinstance(value, list):
        return ", ".join(map(format_config_value, value))
    return value or ""


def drop_empty_values(mapping: dict[str, Any]) -> dict[str, Any]:
    """Return the entries whose value is not None, an empty string or an empty collection."""
    return {key: value for key, value in mapping.items() if value}


@lru_cache(maxsize=8)
def _find_item_ranges(names: tuple[str, ...]) -> Choices:
    """Return a range such as `q1:q9` for each series of names that differ only in a number."""
    series_by_affixes = defaultdict(list)
    for name in names:
        if match := _NUMBERED_NAME_PATTERN.fullmatch(name):
            series_by_affixes[match.groups()].append(name)

    ranges = {}
    for unsorted_series in series_by_affixes.values():
        if len(unsorted_series) < _MIN_RANGE_LENGTH:
            continue
        series = natsorted(unsorted_series)
        pattern = f"{series[0]}:{series[-1]}"
        with suppress(StudyError):
            if expand_column_patterns([pattern], names, "items") == series:
                ranges[pattern] = f"{series[0]} to {series[-1]} (all {len(series)})"
    return ranges


@dataclass(frozen=True)
class StudyDraft:
    """A study as the form sees it. Any key may be missing or hold a value of the wrong type.

    Attributes:
        keys: The keys in effect, including the config's `defaults` and excluding blank keys.
        written_keys: The keys written under the study itself. A blank layout key here records a
            layout that was selected but has no columns yet.
        columns: The columns of the study's files, by name.
        site_counts: The counts of each site (value of `split_by`) that could be counted.
        selectable_files: The project's data files, as paths relative to the config's directory.
    """

    name: str
    keys: StudyKeys
    written_keys: StudyKeys
    columns: dict[str, ColumnOverview] = field(default_factory=dict)
    site_counts: list[CellCounts] = field(default_factory=list)
    selectable_files: list[str] = field(default_factory=list)

    @cached_property
    def layout(self) -> str:
        """The element of `ALL_LAYOUTS` that the study uses."""
        for key in ALL_LAYOUTS:
            if key in self.keys or self.written_keys.get(key) == "":
                return key
        return "items"

    def get_value(self, dotted_key: str) -> Any:
        """Return the value of a key such as `group` or `scale.min`, or None if it is not set."""
        value: Any = self.keys
        for key in dotted_key.split("."):
            value = to_mapping(value).get(key)
        return value

    def get_list(self, dotted_key: str) -> list[str]:
        return to_string_list(self.get_value(dotted_key))

    def get_mapping(self, dotted_key: str) -> dict[str, Any]:
        return to_mapping(self.get_value(dotted_key))

    def get_file_choices(self) -> Choices:
        return {path: path.removeprefix("../data/") for path in self.selectable_files}

    def get_column_choices(self) -> Choices:
        """Return the column that `wide` creates, if any, and the columns of the files."""
        return to_choices([*self.get_mapping("wide"), *self.columns])

    def get_level_choices(self, column: str) -> Choices:
        """Return the distinct values of `column`, whose name may differ in case or spacing."""
        if blocks := self.get_mapping("wide").get(column):
            return to_choices(to_mapping(blocks))
        if column in self.columns:
            return self.columns[column].levels
        for name, overview in self.columns.items():
            if normalize_label(name) == normalize_label(column):
                return overview.levels
        return {}

    def _list_item_names(self) -> list[str]:
        if self.layout == "long":
            return list(self.get_level_choices(str(self.get_value("long.item"))))
        return list(self.columns)

    def get_item_choices(self) -> Choices:
        """Return the possible items, preceded by ranges that each select a whole scale."""
        names = tuple(self._list_item_names())
        return _find_item_ranges(names) | to_choices(names)

    def get_selected_items(self) -> Choices:
        """Return the items or score columns that the study uses, with patterns expanded."""
        patterns = [*self.get_list("items"), *self.get_list("score"), *self.get_list("counts")]
        for blocks in self.get_mapping("wide").values():
            for block_columns in to_mapping(blocks).values():
                patterns += to_string_list(block_columns)
        try:
            return to_choices(expand_column_patterns(patterns, self._list_item_names(), "items"))
        except StudyError:  # `check_study` reports the invalid pattern
            return to_choices(patterns)

    def get_answer_choices(self) -> Choices:
        """Return the distinct values of the selected items."""
        choices: Choices = {}
        for column in self.get_list("long.answer") or self.get_selected_items():
            choices |= self.get_level_choices(column)
        return choices

    def get_group_columns(self) -> Choices:
        """Return the columns whose combinations define the groups: `group` and `time`."""
        return to_choices([*self.get_list("group"), *self.get_list("time")])

    def list_covariates(self) -> list[str]:
        return self.get_list("covariates") or list(self.get_mapping("covariates"))

    def get_recodable_columns(self) -> Choices:
        """Return the columns whose values the key `recode` can rename."""
        additional_columns = [*self.get_list("split_by"), *self.list_covariates()]
        return self.get_group_columns() | to_choices(additional_columns)

    def get_group_choices(self) -> Choices:
        return to_choices(group for counts in self.site_counts for group in counts.groups)

    def get_factor_levels(self) -> dict[str, Choices]:
        """Return the levels of each group column after preprocessing, over all sites."""
        levels_by_column: dict[str, Choices] = defaultdict(dict)
        for counts in self.site_counts:
            for column, levels in counts.factors.items():
                levels_by_column[column] |= to_choices(levels)
        return dict(levels_by_column)

    def get_reference_choices(self) -> Choices:
        """Return the possible values of `reference`: groups, and levels of crossed columns."""
        levels_by_column = self.get_factor_levels()
        choices = {}
        if len(levels_by_column) > 1:
            for column, levels in levels_by_column.items():
                for level in levels:
                    choices[level] = f"{level} (every group with this {column})"
        return choices | self.get_group_choices()
