"""Descriptive statistics of a column, and which of its values a draft config may disclose."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import polars as pl
from natsort import natsorted

from beyondmeans.config.yaml_text import quote_yaml_string
from beyondmeans.io.readers.text_table import TextColumn
from beyondmeans.preprocessing.answers import (
    is_non_answer,
    parse_anchored_number,
    parse_numbered_answer,
)
from beyondmeans.preprocessing.column_names import is_personal_column
from beyondmeans.text import (
    MIN_RESPONDENTS_TO_QUOTE,
    MISSING_ANSWER_TOKENS,
    collapse_whitespace,
    format_list,
    normalize_label,
    parse_number,
    pluralize,
)

MAX_LEVELS = 12  # of a column that counts as categorical

_MAX_ITEM_CODES = 2 * MAX_LEVELS
_MAX_PROFILED_VALUES = 1100  # distinct values: more than any scale has
_MAX_LABEL_LENGTH = 60
_MIN_ID_NUMBER = 1e5  # a number this large may be a telephone number or a student id


@dataclass(frozen=True, eq=False)
class ColumnProfile:
    """The distinct values of one column, classified for guessing the column's role.

    Attributes:
        person_ids: The person of each row, if people have several rows.
    """

    name: str
    column: TextColumn
    person_ids: pl.Series | None = None

    @cached_property
    def level_counts(self) -> Counter[str]:
        """The row count of each non-missing value, for up to 1,100 distinct values."""
        counts: Counter[str] = Counter()
        for value, row_count in self._value_counts.head(_MAX_PROFILED_VALUES).iter_rows():
            if normalize_label(value) not in MISSING_ANSWER_TOKENS:
                counts[collapse_whitespace(value)] += row_count
        return counts

    @cached_property
    def numbers(self) -> list[float]:
        """The distinct numeric values, ascending."""
        parsed = map(parse_number, self.level_counts)
        return sorted({number for number in parsed if number is not None})

    @property
    def is_numeric(self) -> bool:
        """Whether the column has several numbers, and they are most of its distinct values."""
        return len(self.numbers) > 1 and 2 * len(self.numbers) > len(self.level_counts)

    @property
    def is_categorical(self) -> bool:
        """Whether the column has from 2 to `MAX_LEVELS` distinct values."""
        return 2 <= len(self.level_counts) <= MAX_LEVELS

    @cached_property
    def non_answers(self) -> set[str]:
        """The values, observed or only labelled, whose text or label is like "don't know"."""
        labels = {level: level for level in self.level_counts} | dict(self.column.value_labels)
        return {
            value
            for value, label in labels.items()
            if parse_number(label) is None and is_non_answer(label)
        }

    @cached_property
    def code_counts(self) -> Counter[float]:
        """The row count of each numeric answer code, or empty if the column cannot be an item.

        A code that has a value label but never occurs has a count of 0.
        """
        if not 0 < len(self.level_counts) <= _MAX_ITEM_CODES:
            return Counter()
        counts: Counter[float] = Counter()
        for level in {*self.level_counts, *self.column.value_labels} - self.non_answers:
            code = parse_numbered_answer(level)
            if code is None and self.numbers:
                code = parse_anchored_number(level)
            if code is not None:
                counts[code] += self.level_counts[level]
        if 2 <= len(counts) <= _MAX_ITEM_CODES and all(code % 0.5 == 0 for code in counts):
            return counts
        return Counter()

    @cached_property
    def respondent_counts(self) -> Counter[str]:
        """The number of people who gave each value, except values that may be personal data."""
        if is_personal_column(self.name):
            return Counter()
        counts = self.level_counts
        if self.person_ids is not None:
            pairs = pl.DataFrame({"value": self.column.cells, "person": self.person_ids}).unique()
            counts = Counter(map(collapse_whitespace, pairs["value"]))
        return Counter(
            {
                level: counts[level]
                for level in self.level_counts
                if len(level) <= _MAX_LABEL_LENGTH and "@" not in level
            }
        )

    def summarize_values(self) -> str:
        """Describe the values in one line, without ids, contact details or free text."""
        if not self.level_counts:
            return "empty"
        if self._distinct_count > MAX_LEVELS or is_personal_column(self.name):
            return self._summarize_without_levels()
        public_levels = sorted(filter(self._is_public_level, self.level_counts))
        if not public_levels:
            return self._summarize_without_levels()
        public_levels = natsorted(
            public_levels, key=lambda level: (parse_number(level) or 0, level)
        )
        listing = format_list([self._format_level(level) for level in public_levels], MAX_LEVELS)
        if private_count := len(self.level_counts) - len(public_levels):
            return f"{listing}, and {pluralize(private_count, 'other')}"
        return listing

    @cached_property
    def _value_counts(self) -> pl.DataFrame:
        return self.column.cells.value_counts()

    @property
    def _distinct_count(self) -> int:
        if len(self._value_counts) > _MAX_PROFILED_VALUES:
            return len(self._value_counts)
        return len(self.level_counts)

    def _is_public_level(self, level: str) -> bool:
        number = parse_number(level)
        if number is None:
            return self.respondent_counts[level] >= MIN_RESPONDENTS_TO_QUOTE
        return abs(number) < _MIN_ID_NUMBER

    def _format_level(self, level: str) -> str:
        value = quote_yaml_string(level) if parse_number(level) is None else level
        label = self.column.value_labels.get(level, level)
        if label == level:
            return value
        return f"{value} = {quote_yaml_string(label[:_MAX_LABEL_LENGTH])}"

    def _summarize_without_levels(self) -> str:
        """Give the range of the numbers if it is safe to disclose, or else the distinct count."""
        if not self.is_numeric:
            return pluralize(self._distinct_count, "different text")
        texts = self._value_counts.to_series().str.strip_chars().str.replace(",", ".")
        all_numbers = texts.cast(pl.Float64, strict=False).drop_nulls().drop_nans()
        numbers = [*self.numbers, *all_numbers.top_k(1), *all_numbers.bottom_k(1)]
        if is_personal_column(self.name) or max(map(abs, numbers)) >= _MIN_ID_NUMBER:
            return pluralize(self._distinct_count, "different number")
        summary = f"numbers from {min(numbers):g} to {max(numbers):g}"
        if any(parse_number(level) is None for level in self.level_counts):
            return f"{summary}, and text"
        return summary
