"""Collects the effects of all studies, with their labels harmonized so that they can be pooled."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from beyondmeans.errors import StudyError
from beyondmeans.meta_analysis.effect_sizes import ALL_MEASURES
from beyondmeans.meta_analysis.export_schemas import META_SCHEMAS
from beyondmeans.meta_analysis.study_effects import (
    CovarianceEntries,
    ExportRow,
    compute_study_effects,
)
from beyondmeans.results import StudyResults
from beyondmeans.text import normalize_label

MISSING_MODERATOR_VALUES = ("", "na", "n/a", "nan", "null")


class PoolKey(NamedTuple):
    """The columns of effects.csv in which effects must agree to be pooled."""

    outcome: str
    grp1: str
    grp2: str
    measure: str
    basis: str | None


@dataclass
class EffectCollection:
    """The effects of all studies.

    Attributes:
        effects: The rows of effects.csv. Each also holds its study's `results`, and its
            `moderators` by column name.
        covariances: Covariances within each study and measure, indexed by `es_id`.
        exclusion_reasons: For each study, sentences on what was not exported.
        moderator_columns: The column name of every moderator.
    """

    effects: list[ExportRow] = field(default_factory=list)
    covariances: list[CovarianceEntries] = field(default_factory=list)
    exclusion_reasons: dict[str, list[str]] = field(default_factory=dict)
    moderator_columns: list[str] = field(default_factory=list)

    def group_by_pool(self) -> dict[PoolKey, list[ExportRow]]:
        """Return the effects that can be pooled together, including those without an estimate."""
        pools = defaultdict(list)
        for effect in self.effects:
            pools[PoolKey(*(effect[column] for column in PoolKey._fields))].append(effect)
        return pools


def collect_effects(
    studies: Sequence[StudyResults], measures: Sequence[str] = ALL_MEASURES
) -> EffectCollection:
    """Compute every study's effects and number them. A study without any gets a reason instead."""
    moderator_columns = _assign_moderator_columns(
        name for study in studies for name in study.preprocessing.moderators
    )
    collection = EffectCollection(moderator_columns=list(dict.fromkeys(moderator_columns.values())))
    labels = _LabelHarmonizer()
    for study in studies:
        try:
            study_effects = compute_study_effects(study.preprocessing, study.config, measures)
        except StudyError as error:
            collection.exclusion_reasons[study.study_id] = [str(error)]
            continue
        collection.exclusion_reasons[study.study_id] = study_effects.skipped
        study_columns = _describe_study(study, moderator_columns, labels)
        first_id = len(collection.effects) + 1
        for effect_id, row in enumerate(study_effects.rows, first_id):
            label_columns = labels.normalize_effect_labels(row, study_columns["outcome"])
            collection.effects.append(row | study_columns | label_columns | {"es_id": effect_id})
        for rows, columns, values in study_effects.covariances:
            collection.covariances.append((rows + first_id, columns + first_id, values))
    return collection


class _LabelHarmonizer:
    """Maps labels that differ only in case, spacing or typography to their first spelling."""

    def __init__(self) -> None:
        self._first_spellings: dict[tuple[str, ...], str] = {}
        self._cache: dict[tuple[object, ...], str] = {}

    def get_spelling(self, label: str, *namespace: str, is_mixture: bool = False) -> str:
        """Return the first spelling of `label` among the labels of the same `namespace`.

        The label of a mixture lists its groups, in any order.
        """
        cache_key = (label, is_mixture, *namespace)
        if cache_key not in self._cache:
            components = label.split(" + ") if is_mixture else [label]
            normalized = (*namespace, *sorted(map(normalize_label, components)))
            self._cache[cache_key] = self._first_spellings.setdefault(normalized, label)
        return self._cache[cache_key]

    def normalize_effect_labels(self, effect: ExportRow, outcome: str) -> ExportRow:
        """Return an effect's `grp1`, `grp2` and `basis`. Groups are matched within an outcome."""
        operands = effect["comparison"].operands
        columns = {}
        for column, operand in zip(("grp1", "grp2"), operands, strict=False):
            is_mixture = len(operands) == 2 and len(operand.group_indices) > 1
            columns[column] = self.get_spelling(
                effect[column], "group", outcome, is_mixture=is_mixture
            )
        if effect["basis"]:
            columns["basis"] = self.get_spelling(effect["basis"], "basis")
        return columns


def _describe_study(
    study: StudyResults, moderator_columns: dict[str, str], labels: _LabelHarmonizer
) -> ExportRow:
    """Return the values that all of a study's effects share."""
    moderators = {}
    for name, value in study.preprocessing.moderators.items():
        if normalize_label(value) not in MISSING_MODERATOR_VALUES:
            column = moderator_columns[name]
            moderators[column] = labels.get_spelling(value, "moderator", column)
    return {
        "results": study,
        "study": study.study_id,
        "outcome": labels.get_spelling(study.config.outcome or study.study_id, "outcome"),
        "sample": labels.get_spelling(study.config.sample or study.study_id, "sample"),
        "interval": study.config.interval,
        "moderators": moderators,
    }


def _assign_moderator_columns(names: Iterable[str]) -> dict[str, str]:
    """Map each moderator name to a column: its first spelling, prefixed if that is reserved."""
    normalized_names = {name: normalize_label(name) for name in dict.fromkeys(names)}
    reserved_names = {"", *META_SCHEMAS["effects"]}
    columns = {}
    for name, normalized_name in normalized_names.items():
        if normalized_name in columns:
            continue
        column = name
        while normalize_label(column) in reserved_names:
            column = f"moderator_{column}"
        reserved_names.add(normalize_label(column))
        columns[normalized_name] = column
    return {name: columns[normalized_name] for name, normalized_name in normalized_names.items()}
