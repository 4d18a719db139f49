"""Rejects answers and scores that are outside the declared scale, with the likeliest remedy."""

import re
from collections.abc import Mapping

import numpy as np

from beyondmeans.arrays import BoolArray, FloatArray
from beyondmeans.config.scoring import ResolvedItem
from beyondmeans.counts import ScoreScale
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.preprocessing.answers import AnswersByColumn
from beyondmeans.preprocessing.disclosure import redact_errors
from beyondmeans.preprocessing.scale_validation import (
    MAX_RESPONSE_OPTIONS,
    find_distinct_answers,
    format_renumbering_labels,
)
from beyondmeans.preprocessing.score_grid import is_fractional, is_out_of_range

# Codes that span more than this include a missing code such as 99, and are not option codes.
_MAX_OPTION_CODE_RANGE = 50
# With fewer distinct whole values outside the scale, they are missing codes rather than sums.
_MIN_VALUES_TO_SUGGEST_SUMS = 3

_DEFAULT_REMEDY = "List codes for no answer under `missing`, or correct `scale`."
_LABELS_PLACEHOLDER = "labels: {CODE: NUMBER}"
_LABELS_PATTERN = re.compile(r"labels: \{[^}]*\}")


def validate_item_ranges(
    table: TextTable, answers: AnswersByColumn, items: Mapping[str, ResolvedItem]
) -> None:
    """Raise an error if an answer is outside its item's range."""
    for name, item in items.items():
        is_invalid = is_out_of_range(answers[name], item.min, item.max)
        if not is_invalid.any():
            continue
        option_count = item.step_count + 1
        all_codes = find_distinct_answers(*answers.values())
        if len(all_codes) <= option_count:
            remedy = _suggest_remedy(all_codes, item.min, option_count, item.step)
        else:
            item_codes = find_distinct_answers(answers[name])
            remedy = _suggest_remedy(item_codes, item.min, option_count, item.step, name)
        problem = f"outside the scale of {item.min} to {item.max}. {remedy}"
        _raise_for_invalid_values(table, name, is_invalid, problem)


def validate_score_range(
    table: TextTable, name: str, values: FloatArray, scale: ScoreScale
) -> None:
    """Raise an error if a score is outside the scale, or if means are declared as sums.

    Args:
        values: The number of each distinct value of the column `name`, or NaN for no answer.
    """
    low, high = scale.scores[[0, -1]]
    is_invalid = is_out_of_range(values, low, high)
    is_between_item_steps = is_fractional(values / scale.item_step)
    remedy = _DEFAULT_REMEDY
    if scale.n_items == 1:
        remedy = _suggest_remedy(find_distinct_answers(values), low, scale.size, scale.step)
    if scale.n_items > 1 and scale.unit == "sum":
        if not is_out_of_range(values, scale.min, scale.max).any():
            table.raise_for_values(
                name,
                is_invalid | (is_between_item_steps & is_fractional(values - low)),
                f"these look like means, not sums of {scale.n_items} items: set `unit: mean`.",
            )
    elif not is_between_item_steps.any() and is_invalid.sum() >= _MIN_VALUES_TO_SUGGEST_SUMS:
        remedy = f"If these are sums, set `unit: sum` and check `n_items`. {remedy}"
    problem = f"outside the scale of {low:g} to {high:g}. {remedy}"
    _raise_for_invalid_values(table, name, is_invalid, problem)


def _raise_for_invalid_values(
    table: TextTable, name: str, is_invalid: BoolArray, problem: str
) -> None:
    """Raise an error. Its stored message omits suggested `labels`, which quote invalid values."""
    with redact_errors(lambda message: _LABELS_PATTERN.sub(_LABELS_PLACEHOLDER, message)):
        table.raise_for_values(name, is_invalid, problem)


def _suggest_remedy(
    codes: FloatArray, low: float, option_count: int, step: float, item_name: str = ""
) -> str:
    """Suggest `labels` if the observed `codes` look like option codes with gaps."""
    if not 2 < len(codes) <= min(option_count, MAX_RESPONSE_OPTIONS):
        return _DEFAULT_REMEDY
    if np.ptp(codes) > _MAX_OPTION_CODE_RANGE or np.allclose(np.diff(codes), step):
        return _DEFAULT_REMEDY
    suggestion = _LABELS_PLACEHOLDER
    if len(codes) == option_count:
        suggestion = format_renumbering_labels(codes, low, step)
    if item_name:
        suggestion = f"per_item: {{{item_name}: {{{suggestion}}}}}"
    return (
        "List codes for no answer under `missing`. If the options' codes have gaps, as after "
        "editing a Qualtrics question, keep `scale`, and number the codes in the order in which "
        f"the options were shown: `{suggestion}`."
    )
