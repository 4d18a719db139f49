"""One study's exported effect sizes, with their variances and covariances under its design."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import batched
from typing import Any

import numpy as np

from beyondmeans.arrays import FloatArray, IntArray
from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts, GroupMixture, ScoreScale
from beyondmeans.errors import StudyError
from beyondmeans.estimands.contrasts import Comparison, find_reference_group, list_contrasts
from beyondmeans.meta_analysis.arms import (
    AncovaAdjustment,
    ArmPair,
    ComparisonArm,
    build_pseudo_counts,
)
from beyondmeans.meta_analysis.effect_sizes import (
    ALL_MEASURES,
    EFFECT_SIZE_ESTIMATORS,
    MEAN_DIFFERENCE_MEASURES,
    EffectSize,
    UndefinedEffectError,
)
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.text import format_list

EXPORTED_CONTRAST_ROLES = ("named", "level", "difference in change")
MIN_SAMPLING_VARIANCE = 1e-20  # anything less is rounding error

# A row of an exported table, by column name. It may have further keys, which are not exported.
ExportRow = dict[str, Any]
# Entries of a covariance matrix: their row indices, column indices and values.
CovarianceEntries = tuple[IntArray, IntArray, FloatArray]


@dataclass
class StudyEffects:
    """The effect sizes of one study.

    Attributes:
        rows: A row of effects.csv for each measure and comparison, in which `yi` is the estimate
            and `vi` its variance. A row also holds its `comparison` and the arms' pooled `sd`.
        covariances: For each measure, the non-zero upper triangle, indexed by position in `rows`.
        skipped: A sentence for each contrast that was not exported.
    """

    rows: list[ExportRow] = field(default_factory=list)
    covariances: list[CovarianceEntries] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class _EstimatedEffect:
    """One measure of one comparison.

    Attributes:
        columns: Its values in the exported row.
        influence: Its derivative by each cell's weight, or None if it has no estimate.
        domain: The domain index of each cell, if its variance is design-based.
    """

    columns: ExportRow
    influence: FloatArray | None = None
    domain: IntArray | None = None

    @classmethod
    def from_failure(cls, note: str) -> _EstimatedEffect:
        return cls({"yi": None, "vi": None, "note": note})


def compute_study_effects(
    preprocessing: PreprocessingResult, config: StudyConfig, measures: Sequence[str] = ALL_MEASURES
) -> StudyEffects:
    """Compute the effect sizes of a study's exported comparisons, from its counts or its summary.

    Args:
        preprocessing: The study's data.
        config: The study's config.
        measures: Keys of `EFFECT_SIZE_ESTIMATORS`, which must include "MD".

    Raises:
        StudyError: If the study has no data, or no comparison with a direction.
    """
    if preprocessing.counts:
        counts = preprocessing.counts
        scale = counts.scale
        cell_values = scale.scores[counts.cell_score]
    elif preprocessing.summary:
        counts, cell_values = build_pseudo_counts(preprocessing.summary)
        scale = ScoreScale.from_config(config)
        measures = [measure for measure in measures if measure in MEAN_DIFFERENCE_MEASURES]
    else:
        failure = f"Its data could not be counted. {preprocessing.failure}"
        raise StudyError(preprocessing.skipped or failure)

    comparisons, skipped = _select_comparisons(counts, config)
    estimates = []
    for comparison, pairs in zip(
        comparisons, _build_arm_pairs(counts, cell_values, comparisons), strict=True
    ):
        effects = _estimate_effects(counts, comparison, pairs, measures)
        columns = _describe_arms(comparison, pairs) | _describe_precision(pairs, effects["MD"])
        estimates.append((comparison, columns, effects))

    study_effects = StudyEffects(skipped=skipped)
    for measure in measures:
        measure_columns = _describe_measure(measure, scale, config)
        effects_by_row = {}
        for comparison, columns, effects in estimates:
            effect = effects[measure]
            row = columns | measure_columns | effect.columns
            if effect.influence is not None:
                row["note"] = _build_note(measure, comparison, preprocessing, config)
                effects_by_row[len(study_effects.rows)] = effect
            study_effects.rows.append(row)
        if effects_by_row:
            covariance = _compute_covariance(counts, list(effects_by_row.values()))
            rows = np.array(list(effects_by_row))
            first, second = np.nonzero(np.triu(covariance))
            study_effects.covariances.append((rows[first], rows[second], covariance[first, second]))
    return study_effects


def _select_comparisons(
    counts: CellCounts, config: StudyConfig
) -> tuple[list[Comparison], list[str]]:
    """Return the distinct exported comparisons, and a sentence for each duplicate."""
    comparisons = []
    duplicate_notes = []
    comparisons_by_key: dict[frozenset[object], Comparison] = {}
    for comparison in _list_directed_comparisons(counts, config):
        # Two mixes of one contrast have the same labels, but may have different groups.
        groups_key = frozenset(operand.group_indices for operand in comparison.operands)
        labels_key = frozenset((comparison.first, comparison.second))
        original = comparisons_by_key.get(groups_key) or comparisons_by_key.get(labels_key)
        if original is not None:
            duplicate_notes.append(
                f"The contrast '{comparison.name}' is exported once only, as {original.first} − "
                f"{original.second}, which compares the same respondents."
            )
            continue
        comparisons.append(comparison)
        comparisons_by_key[groups_key] = comparison
        comparisons_by_key[labels_key] = comparison
    return comparisons, duplicate_notes


def _list_directed_comparisons(counts: CellCounts, config: StudyConfig) -> list[Comparison]:
    """Return each group against the reference group, and then the contrasts."""
    reference_group = find_reference_group(counts, config)
    roles = list(EXPORTED_CONTRAST_ROLES)
    comparisons = []
    if reference_group is not None:
        operands = [GroupMixture(label, (index,)) for index, label in enumerate(counts.groups)]
        reference = operands.pop(reference_group)
        for operand in operands:
            comparisons.append(Comparison(operand.label, reference.label, (operand, reference)))
    elif len(counts.factors) == 1:
        roles.append("change")  # in a single-arm trial
    comparisons += [
        contrast for contrast in list_contrasts(counts, config) if contrast.role in roles
    ]
    if not comparisons:
        raise StudyError(
            "Effects need a direction. Add `reference`, naming the group that the others are "
            "compared with, or a contrast under `contrasts`.",
            key="reference",
        )
    return comparisons


def _build_arm_pairs(
    counts: CellCounts, cell_values: FloatArray, comparisons: Sequence[Comparison]
) -> list[list[ArmPair]]:
    """Return each comparison's pair of arms, or the two pairs of an interaction."""
    adjustment = AncovaAdjustment.from_counts(counts) if counts.terms else None

    @cache  # comparisons share the reference arm, and so its moments
    def get_arm(mixture: GroupMixture, is_simple_random_sample: bool) -> ComparisonArm:
        return ComparisonArm(counts, mixture, cell_values, is_simple_random_sample)

    pairs = []
    for comparison in comparisons:
        is_simple_random_sample = counts.design is None and not _is_blocked(counts, comparison)
        arms = [get_arm(operand, is_simple_random_sample) for operand in comparison.operands]
        pairs.append(
            [ArmPair(first, second, adjustment) for first, second in batched(arms, 2, strict=True)]
        )
    return pairs


def _is_blocked(counts: CellCounts, comparison: Comparison) -> bool:
    """Return whether a common mix of the other group columns fixes the mixture weights."""
    has_mixture = any(len(operand.group_indices) > 1 for operand in comparison.operands)
    return comparison.has_common_mix and has_mixture and len(counts.factors) > 1


def _estimate_effects(
    counts: CellCounts, comparison: Comparison, pairs: Sequence[ArmPair], measures: Sequence[str]
) -> dict[str, _EstimatedEffect]:
    """Estimate each measure, with its textbook variance if that applies, or else the design's."""
    effects = {}
    design_based = {}
    for measure in measures:
        estimator = EFFECT_SIZE_ESTIMATORS[measure]
        try:
            effect_size = estimator(pairs[0])
            if len(pairs) == 2:
                effect_size -= estimator(pairs[1])
        except UndefinedEffectError as error:
            effects[measure] = _EstimatedEffect.from_failure(str(error))
            continue
        if pairs[0].first.is_simple_random_sample and effect_size.variance is not None:
            columns = {"yi": effect_size.estimate, "vi": effect_size.variance}
            effects[measure] = _EstimatedEffect(columns, effect_size.influence)
        else:
            design_based[measure] = effect_size
    if design_based:
        effects |= _compute_design_based_effects(counts, comparison, design_based)
    return effects


def _compute_design_based_effects(
    counts: CellCounts, comparison: Comparison, effect_sizes: dict[str, EffectSize]
) -> dict[str, _EstimatedEffect]:
    """Give each measure its Taylor-linearized variance, and under a survey design its df."""
    design = counts.sampling_design.replace_domain(_get_domain(counts, comparison))
    influence = np.column_stack([effect_size.influence for effect_size in effect_sizes.values()])
    variances = design.compute_variance(influence).tolist()
    dfs = design.compute_df(influence).tolist() if counts.design else None
    effects = {}
    for index, (measure, effect_size) in enumerate(effect_sizes.items()):
        if variances[index] > MIN_SAMPLING_VARIANCE:
            df = None if dfs is None else dfs[index]
            columns = {"yi": effect_size.estimate, "vi": variances[index], "vi_df": df}
            effects[measure] = _EstimatedEffect(columns, effect_size.influence, design.domain)
        else:
            effects[measure] = _EstimatedEffect.from_failure(
                "It would be the same in every sample, so it has no variance."
            )
    return effects


def _get_domain(counts: CellCounts, comparison: Comparison) -> IntArray:
    """Return each cell's domain: the set of cells whose total weight the comparison holds fixed.

    An operand that mixes groups by their observed weights varies with those weights too, so its
    groups form one domain.
    """
    has_mixture = any(len(operand.group_indices) > 1 for operand in comparison.operands)
    if not has_mixture or _is_blocked(counts, comparison):
        return counts.sampling_design.domain
    group_domain = np.arange(len(counts.groups))
    for operand in comparison.operands:
        group_domain[list(operand.group_indices)] = operand.group_indices[0]
    return np.unique(group_domain[counts.cell_group], return_inverse=True)[1]


def _compute_covariance(counts: CellCounts, effects: Sequence[_EstimatedEffect]) -> FloatArray:
    """Return the effects' linearized correlations, scaled to their exported variances.

    The scaling keeps the matrix positive semidefinite. For mean differences with a shared arm, the
    covariance is the usual s² / n.
    """
    variances = np.array([effect.columns["vi"] for effect in effects])
    if len(effects) == 1:
        return variances[None]
    influence = np.array([effect.influence for effect in effects]).T
    domains = [effect.domain for effect in effects]
    covariance = counts.sampling_design.compute_joint_covariance(influence, domains)
    linearized_variances = covariance.diagonal()
    scale = np.sqrt(variances / np.where(linearized_variances > 0, linearized_variances, 1))
    covariance *= np.outer(scale, scale)
    np.fill_diagonal(covariance, variances)
    return covariance


def _describe_arms(comparison: Comparison, pairs: Sequence[ArmPair]) -> ExportRow:
    """Return the labels of a comparison, and each operand's size, mean and SD."""
    row: ExportRow = {
        "comparison": comparison,
        "kind": comparison.kind,
        "grp1": comparison.first,
        "grp2": comparison.second,
    }
    if len(pairs) == 1:
        for number, arm in enumerate((pairs[0].first, pairs[0].second), start=1):
            row |= {f"n{number}i": arm.size, f"m{number}i": arm.mean, f"sd{number}i": arm.sd}
        return row
    # Each operand of an interaction is itself a difference, which has no SD.
    for number, pair in enumerate(pairs, start=1):
        row[f"n{number}i"] = pair.first.size + pair.second.size
        row[f"m{number}i"] = pair.first.mean - pair.second.mean
        row[f"sd{number}i"] = None
    return row


def _describe_precision(pairs: Sequence[ArmPair], mean_difference: _EstimatedEffect) -> ExportRow:
    """Return the pooled `sd`, and `se_null`: the standard error of an SMD of zero.

    Unlike the usual standard error, `se_null` does not depend on the estimated effect.
    """
    arms = [arm for pair in pairs for arm in (pair.first, pair.second)]
    columns = {"se_null": sum(1 / arm.size for arm in arms) ** 0.5}
    variance = mean_difference.columns["vi"]
    if not variance:
        return columns
    sum_of_squares = sum(pair.sum_of_squares for pair in pairs)
    columns["sd"] = (sum_of_squares / sum(pair.df for pair in pairs)) ** 0.5
    if mean_difference.domain is not None:
        columns["se_null"] = variance**0.5 / columns["sd"]
    return columns


def _describe_measure(measure: str, scale: ScoreScale, config: StudyConfig) -> ExportRow:
    """Return the scale's columns, and the `basis` that studies must share to pool this measure."""
    basis = None
    if measure == "MD":
        basis = str(scale)
    elif measure == "lnOR" and config.covariate_kinds:
        basis = f"adjusted for {_format_covariates(config)}"
    return {
        "measure": measure,
        "basis": basis,
        "unit": scale.unit,
        "n_items": scale.n_items,
        "item_min": scale.min,
        "item_max": scale.max,
    }


def _build_note(
    measure: str, comparison: Comparison, preprocessing: PreprocessingResult, config: StudyConfig
) -> str | None:
    """Return the `note` of an effect that has an estimate."""
    sentences = []
    if preprocessing.summary:
        sentences.append("From each group's n, mean and SD.")
    if config.covariate_kinds:
        if measure in MEAN_DIFFERENCE_MEASURES:
            sentences.append(f"Adjusted for {_format_covariates(config)}.")
        elif measure in ("logitPS", "lnSDR"):
            sentences.append("Not adjusted for the covariates.")
    if preprocessing.counts and _is_blocked(preprocessing.counts, comparison):
        sentences.append("Both sides have a common mix of the other group columns.")
    if comparison.excluded_groups:
        sentences.append(f"The common mix leaves out {format_list(comparison.excluded_groups)}.")
    return " ".join(sentences) or None


def _format_covariates(config: StudyConfig) -> str:
    return ", ".join(sorted(config.covariate_kinds, key=str.casefold))
