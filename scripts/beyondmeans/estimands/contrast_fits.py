"""Plans the separate fit of each planned contrast, in which each operand is a single group.

Estimates of groups and their pairs are exploratory, and are partially pooled. A planned contrast's
interval must have its nominal coverage on its own, so its fit has no pooling between operands.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from beyondmeans.arrays import FloatArray, build_aggregation_matrix
from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts, GroupMixture
from beyondmeans.estimands.contrasts import Comparison, list_contrasts
from beyondmeans.model.terms import CONTRAST_MODEL_PREFIX, ModelSpecification, build_model

# The last bits of mixture weights depend on the order of the groups, and must not change a fit.
MIXTURE_WEIGHT_DECIMALS = 11
MODEL_NAME_DIGEST_LENGTH = 8


@dataclass(frozen=True, eq=False)
class ContrastFitPlan:
    """The model and data of one fit, which estimates one or more contrasts.

    Attributes:
        counts: The study's cells, with each operand's groups merged into one group.
        study_regressors: Covariate values of all the patterns of the study's `unordered` counts,
            recentered as in `counts`, shape (pattern, term).
        operands_by_comparison: Each contrast's operands as groups of `counts`.
    """

    model: ModelSpecification
    counts: CellCounts
    study_regressors: FloatArray
    operands_by_comparison: dict[Comparison, tuple[GroupMixture, ...]]


def plan_contrast_fits(counts: CellCounts, config: StudyConfig) -> list[ContrastFitPlan]:
    """Return the fits that the planned contrasts need.

    Contrasts with the same `fit_operands` share a fit. No fit depends on the config key `order`.
    """
    contrasts_by_fit: dict[tuple[tuple[GroupMixture, ...], bool], list[Comparison]] = {}
    for contrast in list_contrasts(counts, config):
        operands = [_to_canonical_mixture(operand, counts) for operand in contrast.fit_operands]
        operands.sort(key=lambda operand: operand.group_indices)
        is_poststratified = contrast.has_common_mix and any(
            len(operand.group_indices) > 1 for operand in operands
        )
        contrasts_by_fit.setdefault((tuple(operands), is_poststratified), []).append(contrast)
    return [
        _plan_fit(counts, config, contrasts, fit_operands, is_poststratified)
        for (fit_operands, is_poststratified), contrasts in contrasts_by_fit.items()
    ]


def _plan_fit(
    counts: CellCounts,
    config: StudyConfig,
    contrasts: Sequence[Comparison],
    fit_operands: Sequence[GroupMixture],
    is_poststratified: bool,
) -> ContrastFitPlan:
    regressors = _center_within_operands(counts.unordered, fit_operands, config.moderator)
    merged_counts = _merge_groups(counts.unordered, fit_operands, regressors, is_poststratified)
    # Operands differ in spread and shape unless the groups' own estimates come from `shift`.
    model_names = config.models or ["full"]
    has_nonproportional_odds = "full" in model_names or "shift" not in model_names
    model = build_model(
        CONTRAST_MODEL_PREFIX + merged_counts.digest[:MODEL_NAME_DIGEST_LENGTH],
        tuple(range(len(fit_operands))),
        merged_counts,
        config,
        has_nonproportional_odds=has_nonproportional_odds,
        is_partially_pooled=False,
        moderator=config.moderator,
    )
    merged_indices = {operand.group_indices: index for index, operand in enumerate(fit_operands)}

    def to_merged_group(operand: GroupMixture) -> GroupMixture:
        index = merged_indices[_to_canonical_mixture(operand, counts).group_indices]
        return GroupMixture(operand.label, (index,))

    operands_by_comparison = {
        contrast: tuple(map(to_merged_group, contrast.operands)) for contrast in contrasts
    }
    return ContrastFitPlan(model, merged_counts, regressors, operands_by_comparison)


def _to_canonical_mixture(mixture: GroupMixture, counts: CellCounts) -> GroupMixture:
    """Return the mixture as groups of `counts.unordered`, sorted and without a label."""
    unordered_indices = [counts.order[group] for group in mixture.group_indices]
    rounded_weights = np.round(mixture.mixture_weights, MIXTURE_WEIGHT_DECIMALS).tolist()
    components = sorted(zip(unordered_indices, rounded_weights, strict=True))
    group_indices, mixture_weights = zip(*components, strict=True)
    return GroupMixture("", group_indices, mixture_weights)


def _center_within_operands(
    counts: CellCounts, operands: Sequence[GroupMixture], moderator: str | None
) -> FloatArray:
    """Return the regressors, shifted so that each group has the covariate means of its operand.

    Coefficients then rest on variation within the original groups, and are not confounded by other
    differences between merged groups. The moderator is not shifted, because contrasts are
    evaluated at its stated values.
    """
    aggregation = build_aggregation_matrix(
        counts.pattern_group, len(counts.groups), counts.pattern_weights
    )
    group_means = aggregation @ counts.regressors / counts.group_weights[:, None]
    shifts = np.zeros_like(group_means)
    for operand in operands:
        group_indices = list(operand.group_indices)
        operand_means = np.array(operand.mixture_weights) @ group_means[group_indices]
        shifts[group_indices] = operand_means - group_means[group_indices]
    shifts[:, [term == moderator for term in counts.terms]] = 0
    return counts.regressors + shifts[counts.pattern_group]


def _merge_groups(
    counts: CellCounts,
    operands: Sequence[GroupMixture],
    regressors: FloatArray,
    is_poststratified: bool,
) -> CellCounts:
    """Return counts with one group for each operand, reweighted to the operand's mixture weights.

    Args:
        regressors: The covariate values to use, shape (pattern, term).
        is_poststratified: Whether the mixture weights are fixed by standardization rather than
            sampled. The original groups then remain the design's domains, and the result has a
            design even if `counts` has none.
    """
    cells_by_operand = []
    weight_factors = []
    for operand in operands:
        operand_cells = np.flatnonzero(np.isin(counts.cell_group, operand.group_indices))
        weights = counts.weight[operand_cells]
        target_proportions = counts.compute_mixture_cell_weights(operand)[operand_cells]
        cells_by_operand.append(operand_cells)
        weight_factors.append(target_proportions * weights.sum() / weights)
    cells = np.concatenate(cells_by_operand)
    cell_operand = np.repeat(np.arange(len(operands)), list(map(len, cells_by_operand)))
    starts_pattern = np.diff(counts.cell_pattern[cells], prepend=-1) != 0

    design = None
    if counts.design or is_poststratified:
        domains = None if is_poststratified else cell_operand
        design = counts.sampling_design.select_cells(cells, np.concatenate(weight_factors), domains)
    labels = tuple(
        " + ".join(counts.groups[group] for group in operand.group_indices) for operand in operands
    )
    return CellCounts(
        scale=counts.scale,
        groups=labels,
        cell_pattern=np.cumsum(starts_pattern) - 1,
        cell_score=counts.cell_score[cells],
        count=counts.count[cells],
        pattern_group=cell_operand[starts_pattern],
        regressors=regressors[counts.cell_pattern[cells][starts_pattern]],
        terms=counts.terms,
        design=design,
    )
