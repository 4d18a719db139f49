"""The Jinja environment of the reports, and the text formats that it offers as filters."""

import math
import re
from contextlib import suppress
from functools import cache
from typing import Any, override

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from jinja2.bccache import Bucket
from markupsafe import Markup, escape

from beyondmeans.bundle import TEMPLATE_DIRECTORY
from beyondmeans.text import pluralize

MISSING_VALUE_DASH = "–"
MAX_SIGNIFICANT_DECIMALS = 10

_CONFIG_KEY_PATTERN = re.compile(r"`([a-z][\w.: -]*)`")
_PARENTHESIZED_CODE_PATTERN = re.compile(r" \(`[^`]*`\)")
_SENTENCE_BOUNDARY_PATTERN = re.compile(r"(?<=\.) (?=[A-Z`])")


def format_number(value: float | None, decimals: int = 2) -> str:
    """Format a number with fixed decimals, thousands separators and a Unicode minus sign.

    A value that rounds to zero has no sign. None and NaN become a dash.
    """
    if value is None or math.isnan(value):
        return MISSING_VALUE_DASH
    return f"{value:z,.{decimals}f}".replace("-", "−").replace("inf", "∞")


def format_count(value: float | None) -> str:
    """Format a number without decimals, such as "1,024"."""
    return format_number(value, 0)


def format_compact(value: float) -> str:
    """Format a score or config value with up to six significant digits and no trailing zeros."""
    return f"{value:z.6g}".replace("-", "−")


def format_interval_level(probability: float) -> str:
    """Format the probability of an interval as a percentage, such as `97.5%`."""
    return f"{format_compact(100 * probability)}%"


def format_significant(value: float | None) -> str:
    """Format a number of any magnitude with at least three significant digits and two decimals."""
    if not value or not math.isfinite(value):
        return format_number(value)
    exponent = math.floor(math.log10(abs(value)))
    decimals = max(2, 2 - exponent)
    return format_number(value, min(decimals, MAX_SIGNIFICANT_DECIMALS))


def format_percent(proportion: float | None, decimals: int = 0) -> str:
    """Format a proportion as a percentage: 0.25 becomes "25%"."""
    if proportion is None:
        return MISSING_VALUE_DASH
    return f"{format_number(100 * proportion, decimals)}%"


def format_probability(probability: float | None) -> str:
    """Format a posterior probability as a percentage, with a decimal outside 10% to 90%.

    The result is never "0%" or "100%", which a finite number of draws cannot establish.
    """
    if probability is None:
        return MISSING_VALUE_DASH
    if probability < 0.001:
        return "<0.1%"
    if probability > 0.999:
        return ">99.9%"
    if 0.1 <= probability <= 0.9:
        return format_percent(probability)
    return format_percent(probability, decimals=1)


def format_p_value(p_value: float | None) -> str:
    """Format a p value in APA style: ".042" or "<.001"."""
    if p_value is not None and p_value < 0.001:
        return "<.001"
    return format_number(p_value, 3).removeprefix("0")


def mark_config_keys(message: str) -> Markup:
    """Escape a message as HTML, and put its backquoted config keys in <code> elements."""
    return Markup(_CONFIG_KEY_PATTERN.sub(r"<code>\1</code>", str(escape(message))))


def strip_config_hints(message: str) -> str:
    """Remove advice about config keys from a message, for readers who do not have the config.

    Parenthesized `code` is removed, as is any sentence after the first that contains a backquote.
    """
    message = _PARENTHESIZED_CODE_PATTERN.sub("", message)
    first_sentence, *later_sentences = _SENTENCE_BOUNDARY_PATTERN.split(message)
    kept_sentences = [sentence for sentence in later_sentences if "`" not in sentence]
    return " ".join([first_sentence, *kept_sentences])


class _BestEffortBytecodeCache(FileSystemBytecodeCache):
    """A cache of compiled templates whose write errors, as on a full disk, do not fail a report.

    Without a cache, compiling the templates takes a quarter of a small study's rendering time.
    """

    @override
    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        bytecode_cache=_BestEffortBytecodeCache(pattern="beyondmeans-%s"),
        optimized=False,  # A process renders each template about once.
    )
    environment.filters.update(
        number=format_number,
        count=format_count,
        compact=format_compact,
        significant=format_significant,
        percent=format_percent,
        probability=format_probability,
        p_value=format_p_value,
        plural=pluralize,
        message=mark_config_keys,
        without_hints=strip_config_hints,
    )
    return environment


def render_template(template_name: str, /, **context: Any) -> str:
    """Render a template of reports/templates. Values from `context` are escaped as HTML."""
    return _get_environment().get_template(template_name).render(**context)
