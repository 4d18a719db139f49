"""Statistics that reports derive from result tables and group counts, without posterior draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtri

from beyondmeans.counts import GroupCounts, GroupMixture
from beyondmeans.estimands.measures import compute_mean, compute_sd

REGION_GRID_SIZE = 2001
SLOPE_TEST_ALPHA = 0.05
# Simulated powers of exactly 0 or 1 have no finite probit, so they are clipped to these bounds.
MIN_INTERPOLATED_POWER = 0.005
MAX_INTERPOLATED_POWER = 0.995


def find_significant_regions(curve: pl.DataFrame) -> list[tuple[float, float, bool]]:
    """Return the Johnson-Neyman regions: moderator ranges in which the interval excludes zero.

    The interval's bounds are interpolated linearly between the rows of `curve`.

    Args:
        curve: One comparison's rows of the `moderation_curve` table, sorted by `value`.

    Returns:
        For each region in increasing order, its start, its end, and whether the mean difference
        is positive in it.
    """
    moderator_values = curve["value"].to_numpy()
    grid = np.linspace(moderator_values[0], moderator_values[-1], REGION_GRID_SIZE)
    above_zero = np.interp(grid, moderator_values, curve["lower"]) > 0
    below_zero = np.interp(grid, moderator_values, curve["upper"]) < 0
    regions = []
    for excludes_zero, is_positive in ((above_zero, True), (below_zero, False)):
        edges = np.flatnonzero(np.diff(excludes_zero, prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2):
            regions.append((float(grid[start]), float(grid[stop - 1]), is_positive))
    return sorted(regions)


def find_unequal_slopes(coefficients: pl.DataFrame, moderator: str | None) -> list[dict[str, Any]]:
    """Return the covariate terms whose test rejects the model's common slope for all groups.

    Args:
        coefficients: The `coefficients` table, which may be empty.
        moderator: Name of the moderator. It is skipped, since the model lets its slope vary.

    Returns:
        The rows of `coefficients` with `p_same_slope` below `SLOPE_TEST_ALPHA`.
    """
    return [
        row
        for row in coefficients.to_dicts()
        if row["term"] != moderator
        and row["p_same_slope"] is not None
        and row["p_same_slope"] < SLOPE_TEST_ALPHA
    ]


def compute_mixture_descriptives(
    mixture: GroupMixture, counts: GroupCounts
) -> tuple[int, float, float | None]:
    """Return the sample size, mean and SD of the observed scores in a mixture of groups.

    The mean and SD use the mixture weights and any survey weights. The SD has Bessel's
    correction, and is None for a single observation.
    """
    group_indices = list(mixture.group_indices)
    proportions = np.array(mixture.mixture_weights) @ counts.proportions[group_indices]
    size = int(counts.group_sizes[group_indices].sum())
    mean = float(compute_mean(proportions, counts.scale.scores))
    if size <= 1:
        return size, mean, None
    sd = compute_sd(proportions, counts.scale.scores) * np.sqrt(size / (size - 1))
    return size, mean, float(sd)


def interpolate_sample_size(
    sizes: Sequence[int], powers: Sequence[float], target_power: float
) -> float:
    """Return the sample size from which the power stays at or above `target_power`.

    The probit of the power is taken to be linear in the square root of the sample size, as for a
    z test, between the last size whose power is below the target and the next size.

    Args:
        sizes: Simulated sample sizes, in increasing order.
        powers: The power at each size.

    Raises:
        ValueError: If no power is below `target_power`, or the last one is.
    """
    underpowered = [index for index, power in enumerate(powers) if power < target_power]
    if not underpowered or underpowered[-1] == len(sizes) - 1:
        raise ValueError(
            f"Expected `powers` to cross target_power={target_power} and stay above it, "
            f"got {list(powers)}."
        )
    bracket = slice(underpowered[-1], underpowered[-1] + 2)
    probits = ndtri(np.clip(powers[bracket], MIN_INTERPOLATED_POWER, MAX_INTERPOLATED_POWER))
    root_size = np.interp(ndtri(target_power), probits, np.sqrt(sizes[bracket]))
    # Without rounding, floating-point error could put an exact size just above an integer.
    return float(round(root_size**2, 6))
