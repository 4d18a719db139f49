"""The outcome of preprocessing one study: its counts, exclusions and messages."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

from beyondmeans.counts import CellCounts
from beyondmeans.errors import StudyError


@dataclass(frozen=True)
class PreprocessingResult:
    """The outcome of preprocessing one study.

    Exactly one of `counts`, `summary`, `skipped` and `failure` is set. Every field but `error` and
    `hints` is stored and reaches reports, so its text follows the rules of `disclosure`.

    Attributes:
        counts: The respondents, counted by group, covariate values and score.
        failure: The redacted message of the error that stopped the study.
        split_value: The value of `split_by` that the study's rows share.
        row_count: Number of data rows read: those counted plus those excluded.
        exclusions: Number of excluded rows, by reason.
        notes: Sentences that describe choices made for the user.
        warnings: Sentences that describe signs of an error in the data or the config.
        cronbach_alpha: Cronbach's alpha, if there are several items.
        item_rest_correlations: Correlation of each item with the sum of the other items.
        summary: The published `n`, `mean` and `sd` of each group, for a study without rows.
        skipped: Why a site of a split has nothing to compare.
        moderators: The study's value of each study-level moderator.
        design_statistics: Descriptive statistics of the sampling design. Empty for independent
            rows of equal weight.
        error: The error that stopped the study. It may quote respondents' values.
        hints: Sentences for the terminal. They may quote respondents' values.
    """

    counts: CellCounts | None = None
    failure: str | None = None
    split_value: str | None = None
    row_count: int = 0
    exclusions: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    cronbach_alpha: float | None = None
    item_rest_correlations: dict[str, float | None] = field(default_factory=dict)
    summary: dict[str, dict[str, float]] = field(default_factory=dict)
    skipped: str | None = None
    moderators: dict[str, str] = field(default_factory=dict)
    design_statistics: dict[str, Any] = field(default_factory=dict)
    error: StudyError | None = field(default=None, compare=False)
    hints: list[str] = field(default_factory=list, compare=False)

    def to_json(self) -> dict[str, Any]:
        """Return every field but `error` and `hints`, as JSON values."""
        stored = {item.name: getattr(self, item.name) for item in fields(self) if item.compare}
        if self.counts is not None:
            stored["counts"] = self.counts.to_json()
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Rebuild a result from the output of `to_json`."""
        values = dict(stored)
        if stored["counts"]:
            values["counts"] = CellCounts.from_json(stored["counts"])
        return cls(**values)
