"""How the meta-analysis's effect sizes are named and written.

Ratios and probabilities are pooled and plotted on a log or logit scale, the analysis scale. Numbers
and tick labels are back-transformed to the natural scale.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from scipy.special import expit, logit

from beyondmeans.report.index.plot_builder import PlotAxis, measure_text_width
from beyondmeans.report.rendering import (
    MISSING_VALUE_DASH,
    format_compact,
    format_number,
    format_p_value,
)

MAX_DISPLAYED_RATIO = 9999
_MAX_EXPONENT = 700  # `math.exp` overflows a little above it
_MIN_TICK_SPACING = 28  # points
_MAX_TICK_INTERVALS = 10
_MIN_TICK_LABEL_GAP = 5  # points
_MAX_TICK_DIGITS = 6


def _compute_exp(value: float) -> float:
    return math.exp(value) if value < _MAX_EXPONENT else math.inf


def _compute_log(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf


type _Transform = Callable[[float], float]
_LINKS: dict[str, _Transform] = {"log": _compute_log, "logit": logit}
_INVERSE_LINKS: dict[str, _Transform] = {"log": _compute_exp, "logit": expit}


@dataclass(frozen=True)
class EffectFormat:
    """An effect size's display name, and the `link` from its natural to its analysis scale."""

    name: str
    link: Literal["log", "logit"] | None = None

    @property
    def name_in_sentence(self) -> str:
        """The name in lower case, unless it starts with an abbreviation."""
        if self.name[1].islower():
            return self.name[0].lower() + self.name[1:]
        return self.name

    def format_value(self, value: float | None) -> str:
        """Write a value of the analysis scale on the natural scale."""
        if value is not None and self.link:
            value = _INVERSE_LINKS[self.link](value)
            if value > MAX_DISPLAYED_RATIO:
                return f">{MAX_DISPLAYED_RATIO:,}"
        return format_number(value)

    def format_range(self, lower: float | None, upper: float | None) -> str:
        """Write an interval of the analysis scale on the natural scale."""
        if lower is None:
            return MISSING_VALUE_DASH
        return f"{self.format_value(lower)} to {self.format_value(upper)}"

    def choose_ticks(self, axis: PlotAxis) -> dict[float, str]:
        """Return roughly evenly spaced ticks whose labels are round on the natural scale.

        Returns:
            The label at each value of the analysis scale. Of two labels that would overlap, the
            one closer to the null value is kept.
        """
        spacing = max(_MIN_TICK_SPACING, axis.length / _MAX_TICK_INTERVALS)
        targets = axis.choose_tick_values(spacing)
        tolerance = axis.value_range / (len(targets) + 1) / 3
        ticks: dict[float, str] = {}
        for target in sorted(targets, key=abs):
            tick = self._round_tick(target, tolerance)
            if tick is None:
                continue
            value, label = tick
            position = axis.to_position(value)
            min_distance = measure_text_width(label) + _MIN_TICK_LABEL_GAP
            overlaps = any(abs(position - axis.to_position(kept)) <= min_distance for kept in ticks)
            if axis.min_value <= value <= axis.max_value and not overlaps:
                ticks[value] = label
        return ticks

    def _round_tick(self, target: float, tolerance: float) -> tuple[float, str] | None:
        """Return the roundest value within `tolerance` of `target`, and its label."""
        if self.link is None:
            return target, format_compact(target)
        natural_value = _INVERSE_LINKS[self.link](target)
        for digits in range(1, _MAX_TICK_DIGITS + 1):
            rounded = float(f"{natural_value:.{digits}g}")
            value = float(_LINKS[self.link](rounded))
            if abs(value - target) < tolerance:
                return value, format_compact(rounded)
        return None


_DIFFERENCE_FORMATS = {
    "SMD": EffectFormat("Standardised difference"),
    "MD": EffectFormat("Mean difference"),
    "logitPS": EffectFormat("Superiority", "logit"),
    "lnSDR": EffectFormat("SD ratio", "log"),
    "lnOR": EffectFormat("Odds ratio", "log"),
}
_INTERACTION_FORMATS = {
    "SMD": EffectFormat("Difference of standardised differences"),
    "MD": EffectFormat("Difference of mean differences"),
    "logitPS": EffectFormat("Ratio of the odds of superiority", "log"),
    "lnSDR": EffectFormat("Ratio of SD ratios", "log"),
    "lnOR": EffectFormat("Ratio of odds ratios", "log"),
}
MEASURE_ORDER = list(_DIFFERENCE_FORMATS)


def get_effect_format(measure: str, kind: str) -> EffectFormat:
    """Return the format for the `measure` and `kind` of a row of effects.csv."""
    formats = _INTERACTION_FORMATS if kind == "interaction" else _DIFFERENCE_FORMATS
    return formats[measure]


def format_p_clause(p_value: float | None) -> str:
    """Return "p = .012", "p < .001", or for no p-value "no test"."""
    if p_value is None:
        return "no test"
    return f"p = {format_p_value(p_value)}".replace("= <", "< ")
