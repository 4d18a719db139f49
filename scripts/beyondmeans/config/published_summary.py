"""A group's published summary statistics, and a check that scores on the scale can produce them."""

import math
from decimal import Decimal

from pydantic import Field

from beyondmeans.config.base import ConfigSection


class GroupSummaryConfig(ConfigSection):
    """The published summary statistics of one group, in the study's `unit`."""

    n: int = Field(ge=2)
    """The number of respondents."""
    mean: float
    """The mean score."""
    sd: float = Field(gt=0)
    """The standard deviation of the scores."""

    def find_inconsistency(self, min_score: float, max_score: float, step: float) -> str | None:
        """Return why no sample of scores can have this mean and SD, or None if one may.

        The scores lie from `min_score` to `max_score`, `step` apart. The check allows for the
        rounding of both statistics.
        """
        if not min_score <= self.mean <= max_score:
            return (
                f"the mean {self.mean:g} is outside {min_score:g} to {max_score:g}. "
                "Check `scale` and `unit`"
            )
        sd_tolerance = _compute_rounding_tolerance(self.sd)
        problem = f"an SD of {self.sd:g} is impossible with a mean of {self.mean:g}"
        max_sd = self._compute_max_sd(min_score, max_score)
        if self.sd - sd_tolerance > max_sd:
            return (
                f"{problem} on a scale of {min_score:g} to {max_score:g}: expected at most "
                f"{max_sd:.3g}. Is it a variance?"
            )
        min_sd = self._compute_min_sd(min_score, step)
        if self.sd + sd_tolerance < min_sd:
            return (
                f"{problem} in steps of {step:.3g}: expected at least {min_sd:.3g}. "
                "Check `n_items`. Is it a standard error?"
            )
        return None

    def _compute_mean_bounds(self) -> tuple[float, float]:
        """Return the lowest and highest value that the mean may have had before rounding."""
        tolerance = _compute_rounding_tolerance(self.mean)
        return self.mean - tolerance, self.mean + tolerance

    def _compute_max_sd(self, min_score: float, max_score: float) -> float:
        """Return the sample SD if every score is at an end of the scale (Bhatia-Davis bound)."""
        min_mean, max_mean = self._compute_mean_bounds()
        midpoint = (min_score + max_score) / 2
        mean = min(max(midpoint, min_mean), max_mean)
        bessel_correction = self.n / (self.n - 1)
        return math.sqrt((mean - min_score) * (max_score - mean) * bessel_correction)

    def _compute_min_sd(self, min_score: float, step: float) -> float:
        """Return the SD if every score is one of the two possible scores adjacent to the mean."""
        min_mean, max_mean = self._compute_mean_bounds()
        lower_index, lower_fraction = divmod((min_mean - min_score) / step, 1)
        upper_index, upper_fraction = divmod((max_mean - min_score) / step, 1)
        if lower_index != upper_index:  # the unrounded mean may equal a possible score
            return 0
        fractions = (lower_fraction, upper_fraction)
        return step * min(math.sqrt(fraction * (1 - fraction)) for fraction in fractions)


def _compute_rounding_tolerance(value: float) -> float:
    """Return half a unit in the last decimal place. A whole number counts as having one decimal."""
    exponent = int(Decimal(repr(value)).as_tuple().exponent)
    return 0.5 * 10.0 ** min(-1, exponent)
