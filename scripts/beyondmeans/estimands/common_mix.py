"""Direct standardization of a contrast's operands to a common distribution of other factors."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from beyondmeans.counts import GroupCounts, GroupMixture
from beyondmeans.errors import StudyError
from beyondmeans.text import format_quoted_list

# A combination of levels, one for each group column that is standardized.
LevelCombination = tuple[str, ...]


def standardize_operands(
    counts: GroupCounts, operands: Sequence[GroupMixture], columns: Sequence[str], key: str
) -> list[GroupMixture]:
    """Reweight the operands so that all have the same distribution over the levels of `columns`.

    The standard distribution is that of the operands pooled, restricted to the combinations of
    levels that every operand has. Groups with any other combination are dropped.

    Args:
        key: The contrast's config key, for the error message.

    Raises:
        StudyError: If the operands have no combination of levels in common.
    """
    group_levels = [
        tuple(counts.factors[column][group] for column in columns)
        for group in range(len(counts.groups))
    ]
    distributions = [_sum_weights_by_level(operand, group_levels) for operand in operands]
    common_levels = [
        levels
        for levels in distributions[0]
        if all(levels in distribution for distribution in distributions)
    ]
    if not common_levels:
        raise StudyError(
            f"The sides of `{key}` share no level of {format_quoted_list(columns)}, so they cannot "
            "be standardised to a common distribution. If the levels are sampling units, such as "
            "classes within arms, move the column from `group` to `nested_in`. Otherwise, write "
            "the contrast with `mix: own`.",
            key=key,
        )
    operand_weights = np.array(
        [counts.group_weights[list(operand.group_indices)].sum() for operand in operands]
    )
    standard_weights = {
        levels: operand_weights @ [distribution[levels] for distribution in distributions]
        for levels in common_levels
    }
    total_weight = sum(standard_weights.values())

    standardized = []
    for operand, distribution in zip(operands, distributions, strict=True):
        new_weights = {}
        for group, weight in zip(operand.group_indices, operand.mixture_weights, strict=True):
            levels = group_levels[group]
            if levels in standard_weights:
                conditional = weight / distribution[levels]
                new_weights[group] = float(conditional * standard_weights[levels] / total_weight)
        standardized.append(
            GroupMixture(operand.label, tuple(new_weights), tuple(new_weights.values()))
        )
    return standardized


def _sum_weights_by_level(
    operand: GroupMixture, group_levels: Sequence[LevelCombination]
) -> dict[LevelCombination, float]:
    totals: dict[LevelCombination, float] = defaultdict(float)
    for group, weight in zip(operand.group_indices, operand.mixture_weights, strict=True):
        totals[group_levels[group]] += weight
    return totals
