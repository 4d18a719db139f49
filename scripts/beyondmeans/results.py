"""The results of one study, as the report and the Python interface see them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts, GroupCounts
from beyondmeans.model.fit_metadata import FitMetadata
from beyondmeans.preprocessing.result import PreprocessingResult

Tables = dict[str, pl.DataFrame]  # keyed by the stem of each table's CSV file


@dataclass(frozen=True)
class StudyResults:
    """A study's config and counts, with the tables that have been computed so far.

    Attributes:
        failure: Why the study has no estimates: invalid data, or a fit that did not converge.
        checksums: SHA-256 of each data file, by path.
        fit_metadata: By model name, with the primary model first.
        marginal_counts: Replaces `preprocessing.counts` in a study that was loaded without its
            person-level file.
    """

    study_id: str
    config: StudyConfig
    preprocessing: PreprocessingResult
    failure: str | None = None
    checksums: dict[str, str] = field(default_factory=dict)
    tables: Tables = field(default_factory=dict)
    fit_metadata: dict[str, FitMetadata] = field(default_factory=dict)
    marginal_counts: GroupCounts | None = None

    @property
    def group_counts(self) -> GroupCounts | None:
        """The counts that reports use, or None if the study has no counts."""
        return self.preprocessing.counts or self.marginal_counts

    @property
    def cell_counts(self) -> CellCounts:
        """The counts that models are fitted to. Only a study that has them may be asked."""
        if self.preprocessing.counts is None:
            raise ValueError(f"expected study '{self.study_id}' to have cell counts")
        return self.preprocessing.counts

    @property
    def title(self) -> str:
        """The config's `title`, followed by the site in a split study; or else the study id."""
        site = self.preprocessing.split_value
        if self.config.title and site:
            return f"{self.config.title}: {site}"
        return self.config.title or self.study_id

    @property
    def primary_model_name(self) -> str:
        """The name of the model that the groups' estimates come from."""
        return next(iter(self.fit_metadata), "full")

    def add_fit_metadata(self, metadata: Iterable[FitMetadata]) -> Self:
        """Return a copy with the metadata of these fits."""
        return replace(self, fit_metadata={item.model.name: item for item in metadata})

    def add_tables(self, tables: Mapping[str, pl.DataFrame]) -> Self:
        """Return a copy with `tables`. It has a `failure` if `diagnostics` has a failed fit."""
        failure = self.failure
        if "diagnostics" in tables:
            for row in tables["diagnostics"].filter(~pl.col("passed")).head(1).to_dicts():
                failure = (
                    f"The model '{row['model']}' did not converge in {row['attempts']} attempts: "
                    f"{row['reason']}"
                )
        return replace(self, failure=failure, tables={**self.tables, **tables})


@dataclass(frozen=True)
class StudyReport:
    """A study's self-contained HTML page, and the SVG text of each figure by name."""

    html: str
    figures: dict[str, str]
