"""Heuristics that guess the response scale of some columns, and write it as lines of a config."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from beyondmeans.config.yaml_text import quote_yaml_string
from beyondmeans.preprocessing.inference.column_profiles import ColumnProfile
from beyondmeans.preprocessing.scale_validation import format_renumbering_labels, has_unused_codes
from beyondmeans.text import MIN_RESPONDENTS_TO_QUOTE, parse_number

_DEFAULT_RANGE = (1, 5)

# Codes are treated as a long scale, such as a slider, if more than a few exceed a Likert item's.
_MAX_LIKERT_CODE = 11
_MAX_OUTLYING_CODES = 4
_MIN_LONG_SCALE_MAXIMUM = 20
_MIN_PERCENTAGE_MAXIMUM = 80  # an observed maximum from here to 100 suggests a maximum of 100
_MAX_ZERO_MINIMUM_RATIO = 1 / 8  # a lower ratio of minimum to maximum suggests a minimum of 0

_MIN_STEP = 0.1  # a smaller common divisor is due to rounding
_MIN_VALUES_FOR_STEP = 4
_MIN_STEP_ODDS = 200  # against all values being multiples of the step by chance
_STEP_TOLERANCE_FACTOR = 1.01
_MIN_CONSECUTIVE_PROPORTION = 0.7  # of the codes, for the rest to be proposed as missing codes

_CONVENTIONAL_MISSING_CODES = (9, 66, 77, 88, 97, 98, 99, 999, 9999)  # with either sign
_SINGLE_DIGIT_MISSING_CODES = (7, 8, 9)
_MAX_SINGLE_DIGIT_MISSING_PROPORTION = 0.1
_MIN_MISSING_CODE_DISTANCE = 5
_MIN_HIGH_MISSING_CODE = 97  # 97, 98 and 99 are adjacent, yet are all missing codes

_MAX_SUGGESTED_OVERRIDES = 12


def draft_scale_lines(items: Sequence[ColumnProfile]) -> list[str]:
    """Return the YAML lines of `scale`, and of `labels`, `missing` and `per_item` where needed."""
    if items and all(item.code_counts for item in items):
        return _draft_coded_scale(items) + _draft_missing_labels(items)
    numbers = sorted({number for item in items if item.is_numeric for number in item.numbers})
    if numbers:
        return [_draft_numeric_scale(numbers)]
    return _draft_labeled_scale(items) + _draft_missing_labels(items)


def _format_scale_line(minimum: float, maximum: float, step: float = 1) -> str:
    keys = f"min: {minimum:g}, max: {maximum:g}"
    if step != 1:
        keys += f", step: {step:g}"
    return f"scale: {{{keys}}}  # guess: the lowest and highest answer on offer for one item"


def _draft_numeric_scale(numbers: Sequence[float]) -> str:
    """Guess the scale of ascending numbers.

    A sample seldom reaches the ends of a long scale, so they are extended to 0 and 100 if close.
    """
    step = _guess_step(numbers)
    minimum = numbers[0]
    maximum = numbers[-1]
    if maximum < _MIN_LONG_SCALE_MAXIMUM or minimum < 0:
        return _format_scale_line(math.floor(minimum), math.ceil(maximum), step)
    if minimum < maximum * _MAX_ZERO_MINIMUM_RATIO:
        minimum = 0
    if _MIN_PERCENTAGE_MAXIMUM <= maximum <= 100 and 100 % step == 0:
        maximum = 100
    return _format_scale_line(minimum, maximum, step)


def _guess_step(numbers: Sequence[float]) -> float:
    """Return the greatest common divisor of `numbers`, or 1 if it may be chance or rounding."""
    step = math.gcd(*(round(100 * number) for number in numbers)) / 100
    if step < _MIN_STEP:
        return 1
    if step < 1:
        return step
    # Each of n arbitrary integers is a multiple of the step with probability 1 / step.
    log_odds = len(numbers) * math.log(step)
    if len(numbers) >= _MIN_VALUES_FOR_STEP and log_odds > math.log(_MIN_STEP_ODDS):
        return step
    return 1


def _draft_coded_scale(items: Sequence[ColumnProfile]) -> list[str]:
    """Guess the scale of items whose answers are numeric codes."""
    code_counts: Counter[float] = Counter()
    for item in items:
        code_counts.update(item.code_counts)
    codes = sorted(code_counts)
    if sum(code > _MAX_LIKERT_CODE for code in codes) > _MAX_OUTLYING_CODES:
        return [_draft_numeric_scale(codes)]

    answers = [code for code in codes if not _is_missing_code(code, code_counts)]
    answers = answers or list(_DEFAULT_RANGE)
    step = _guess_step(answers)
    consecutive_answers = _find_longest_run(answers, step)
    answer_counts = np.array([code_counts[code] for code in answers])
    if len(consecutive_answers) >= _MIN_CONSECUTIVE_PROPORTION * len(answers):
        answers = consecutive_answers
    elif has_unused_codes(np.array(answers), answer_counts, step):
        labels = format_renumbering_labels(np.array(answers), answers[0], step)
        return [
            _format_scale_line(answers[0], answers[0] + (len(answers) - 1) * step, step),
            f"{labels}  # guess: the codes have gaps; check that they are in the options' order",
        ]

    lines = [_format_scale_line(answers[0], max(answers[-1], answers[0] + step), step)]
    if outlying_codes := [f"{code:g}" for code in codes if code not in answers]:
        lines.append(f"# missing: [{', '.join(outlying_codes)}]  # if these codes mean no answer")
    return lines + _draft_item_overrides(items, answers)


def _find_longest_run(codes: Sequence[float], step: float) -> list[float]:
    """Return the longest run of ascending `codes` that are one `step` apart."""
    run_starts = np.flatnonzero(np.diff(codes) > step * _STEP_TOLERANCE_FACTOR) + 1
    return max(np.split(codes, run_starts), key=len).tolist()


def _is_missing_code(code: float, code_counts: Counter[float]) -> bool:
    """Detect a conventional code: -9 or 99 far from the others, or a rare 7, 8 or 9 after a gap."""
    if code in _SINGLE_DIGIT_MISSING_CODES:
        is_rare = code_counts[code] < _MAX_SINGLE_DIGIT_MISSING_PROPORTION * code_counts.total()
        return is_rare and 9 in code_counts and 6 not in code_counts
    is_near_an_answer = any(
        0 < abs(code - neighbor) < _MIN_MISSING_CODE_DISTANCE
        for neighbor in code_counts
        if abs(neighbor) < _MIN_HIGH_MISSING_CODE
    )
    return abs(code) in _CONVENTIONAL_MISSING_CODES and not is_near_an_answer


def _draft_item_overrides(items: Sequence[ColumnProfile], answers: Sequence[float]) -> list[str]:
    """Return a `per_item` line for the items whose range is narrower than that of `answers`.

    Value labels at both ends show that an item has fewer options. Unused answers only suggest it,
    so that line is commented out.
    """
    labeled_entries = []
    suggested_entries = []
    for item in items:
        item_answers = sorted(code for code in item.code_counts if code in answers)
        if len(item_answers) < 2:
            continue
        minimum = item_answers[0]
        maximum = item_answers[-1]
        unused_count = sum(not minimum <= code <= maximum for code in answers)
        if not unused_count:
            continue
        entry = f"{quote_yaml_string(item.name)}: {{min: {minimum:g}, max: {maximum:g}}}"
        if {minimum, maximum}.issubset(map(parse_number, item.column.value_labels)):
            labeled_entries.append(entry)
        elif unused_count > 1:
            suggested_entries.append(entry)
    if labeled_entries:
        return [f"per_item: {{{', '.join(labeled_entries)}}}  # guess: these have fewer options"]
    if suggested_entries:
        entries = ", ".join(suggested_entries[:_MAX_SUGGESTED_OVERRIDES])
        return [f"# per_item: {{{entries}}}  # if these have fewer options"]
    return []


def _find_common_answers(items: Sequence[ColumnProfile]) -> list[str]:
    """Return the sorted answers that occur often enough not to be one respondent's free text."""
    counts = sum((item.respondent_counts for item in items), Counter[str]())
    return sorted(answer for answer, count in counts.items() if count >= MIN_RESPONDENTS_TO_QUOTE)


def _draft_labeled_scale(items: Sequence[ColumnProfile]) -> list[str]:
    """Guess the scale of items whose answers are text. Only the user can order the labels."""
    non_answers = {value for item in items for value in item.non_answers}
    labels = [answer for answer in _find_common_answers(items) if answer not in non_answers]
    if len(labels) < 2:
        return [_format_scale_line(*_DEFAULT_RANGE)]
    listing = ", ".join(map(quote_yaml_string, labels))
    return [
        _format_scale_line(1, len(labels)),
        f"# labels: [{listing}]  # needed: put them in order, lowest first",
    ]


def _draft_missing_labels(items: Sequence[ColumnProfile]) -> list[str]:
    """Return a `missing` line for options such as "don't know".

    It lists labels and not codes, because the same code may be a valid answer to another item.
    """
    if not any(item.non_answers for item in items):
        return []
    common_answers = set(_find_common_answers(items))
    labels = {
        item.column.value_labels.get(value, value)
        for item in items
        for value in item.non_answers
        if value in item.column.value_labels or value in common_answers
    }
    if not labels:
        return []
    listing = ", ".join(map(quote_yaml_string, sorted(labels)))
    return [f"missing: [{listing}]  # guess: options that are no answer"]
