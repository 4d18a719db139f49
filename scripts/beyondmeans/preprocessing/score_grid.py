"""Maps written scores to the grid of scores that the scale allows."""

from decimal import Decimal

import numpy as np

from beyondmeans.arrays import BoolArray, FloatArray
from beyondmeans.text import normalize_text, parse_number

# The rounding error of single precision, in which Stata stores means.
GRID_TOLERANCE = 1e-5

# A value with more decimals than this may be a short decimal that passed through single precision.
_MAX_TYPED_DECIMALS = 6
_MAX_RECOVERED_DECIMALS = 4
_MAX_DOUBLE_PRECISION_DECIMALS = 15


def round_to_grid(steps: FloatArray, offset: float) -> FloatArray:
    """Round positions on a grid to whole steps. Ties go to the even value, not the even position.

    Args:
        steps: Distances above the grid's lowest value, in steps.
        offset: The grid's lowest value, in steps.
    """
    return np.round(np.round(steps + round(offset), 9)) - round(offset)


def is_fractional(values: FloatArray) -> BoolArray:
    """Return whether each value differs from a whole number. NaN gives False."""
    return np.abs(values - np.round(values)) > GRID_TOLERANCE


def is_out_of_range(values: FloatArray, low: float, high: float) -> BoolArray:
    """Return whether each value is below `low` or above `high`. NaN gives False."""
    return (values < low - GRID_TOLERANCE) | (values > high + GRID_TOLERANCE)


def count_decimals(text: str) -> int:
    """Return the intended number of decimals: 2 for 2.6700000763, which is 2.67 as a float32."""
    value = parse_number(text)
    if value is None:
        return 0
    exponent = Decimal(normalize_text(text).replace(",", ".")).as_tuple().exponent
    written_count = max(0, -int(exponent))
    if written_count > _MAX_TYPED_DECIMALS:
        for decimal_count in range(_MAX_RECOVERED_DECIMALS + 1):
            if abs(round(value, decimal_count) - value) < 1e-6:
                return decimal_count
    return written_count


def restore_sums(
    means: FloatArray, decimal_counts: FloatArray, sum_per_mean: float, shift: float = 0
) -> FloatArray:
    """Recover the item sums behind means that were rounded or truncated.

    Spreadsheets drop trailing zeros, so all the means are taken to have the precision of the
    longest. A mean that then fits no sum is tried at its own precision, but at least two decimals.

    Args:
        means: The written means, shape (value,).
        decimal_counts: The number of decimals of each mean, shape (value,).
        sum_per_mean: The ratio of a sum to its mean.
        shift: The fractional part of every possible sum.

    Returns:
        The sum behind each mean, or NaN unless exactly one sum fits, shape (value,).
    """
    sums = np.round(means * sum_per_mean - shift) + shift
    if (np.abs(means - sums / sum_per_mean) <= GRID_TOLERANCE).all():
        return sums
    powers = 10 ** decimal_counts.clip(0, _MAX_DOUBLE_PRECISION_DECIMALS)
    magnitudes = np.round(np.abs(means) * powers) / powers
    shifts = np.where(means < 0, -shift, shift)
    max_decimal_count = decimal_counts.max()
    lowest, highest = _compute_sum_bounds(
        magnitudes, np.full_like(decimal_counts, max_decimal_count), sum_per_mean, shifts
    )
    fits_none = lowest > highest
    if fits_none.any():
        retry_counts = np.clip(decimal_counts[fits_none], min(2, max_decimal_count), None)
        lowest[fits_none], highest[fits_none] = _compute_sum_bounds(
            magnitudes[fits_none], retry_counts, sum_per_mean, shifts[fits_none]
        )
    return np.where(lowest == highest, np.copysign(lowest + shifts, means), np.nan)


def _compute_sum_bounds(
    magnitudes: FloatArray, decimal_counts: FloatArray, sum_per_mean: float, shifts: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the whole parts of the lowest and highest sum that each non-negative mean allows.

    If only rounding, or only truncation, explains every mean, the other is ruled out.
    """
    resolution = 10.0**-decimal_counts
    slack = np.where(resolution > 10 * GRID_TOLERANCE, 1e-9, GRID_TOLERANCE)
    if_rounded = (magnitudes - resolution / 2 - slack, magnitudes + resolution / 2 + slack)
    if_truncated = (magnitudes - slack, magnitudes + np.maximum(resolution - slack, slack))
    bounds = [
        (np.ceil(low * sum_per_mean - shifts), np.floor(high * sum_per_mean - shifts))
        for low, high in (if_rounded, if_truncated)
    ]
    consistent_bounds = [(low, high) for low, high in bounds if (low <= high).all()]
    lows, highs = zip(*(consistent_bounds or bounds), strict=True)
    return np.stack(lows).min(axis=0), np.stack(highs).max(axis=0)
