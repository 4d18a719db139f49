"""Looks for scale values that no one gave, as evidence that the declared scale is wrong.

Conclusive evidence that the scores would be wrong stops the study, unless `unused_values` is
`keep`. Weaker evidence gives a warning. The thresholds are heuristics, not significance tests.
"""

import math
from enum import IntEnum

import numpy as np

from beyondmeans.arrays import FloatArray
from beyondmeans.config.data import DataConfig
from beyondmeans.counts import ScoreScale
from beyondmeans.errors import StudyError
from beyondmeans.io.readers.text_table import TextColumn
from beyondmeans.preprocessing.answers import AnswersByColumn
from beyondmeans.preprocessing.exclusions import ExclusionLog
from beyondmeans.preprocessing.frequencies import read_frequencies
from beyondmeans.text import format_list, format_quoted_list, parse_number

# A longer scale is probably a slider, on which values may well go unused.
MAX_RESPONSE_OPTIONS = 11
# On a longer scale, an unused inner value is never conclusive.
_MAX_OPTIONS_FOR_CONCLUSIVE_GAP = 2 * MAX_RESPONSE_OPTIONS
# Unused options are not put down to chance if they were expected to have this many answers.
_MIN_EXPECTED_ANSWERS = 10
_MAX_EXTRAPOLATED_OPTIONS = 2

# The sample sizes from which an unused end of the scale gives a warning.
_MIN_ANSWERS_FOR_RANGE_WARNING = 500
_MIN_RESPONDENTS_FOR_ITEM_WARNING = 100
_MIN_RESPONDENTS_FOR_REVERSED_ITEM_WARNING = 10

# Scores on a coarser grid: the odds against chance for a warning and for an error.
_MIN_ODDS_FOR_GRID_WARNING = 200
_MIN_ODDS_FOR_GRID_ERROR = 1000
_MIN_SCORES_FOR_GRID_CHECK = 4

# A warning is given if this many rows and distinct scores stay in the lower part of the scale.
_MIN_ROWS_FOR_CEILING_CHECK = 100
_MIN_SCORES_FOR_CEILING_CHECK = 5
_MIN_USED_PROPORTION_OF_RANGE = 0.7


class ScaleMismatchError(StudyError):
    """Evidence of a wrong scale that a few of many small sites will show by chance."""


class _Evidence(IntEnum):
    NONE = 0
    SUGGESTIVE = 1
    CONCLUSIVE = 2


def find_distinct_answers(*answers: FloatArray) -> FloatArray:
    """Return the distinct numbers in the arrays, ascending and without NaN."""
    values = np.concatenate(answers)
    return np.unique(values[~np.isnan(values)])


def format_renumbering_labels(codes: FloatArray, low: float, step: float = 1) -> str:
    """Return the config key `labels` that maps `codes` to consecutive values from `low`."""
    entries = (f"{code:g}: {low + index * step:g}" for index, code in enumerate(codes))
    return f"labels: {{{', '.join(entries)}}}"


def has_unused_codes(values: FloatArray, frequencies: np.ndarray, step: float) -> bool:
    """Return whether options are unused between others that are too frequent for that to be chance.

    An unused option is expected to be as frequent as the rarer of the used options around it.

    Args:
        values: The distinct answers, ascending.
        frequencies: The number of times that each answer was given.
        step: The distance between adjacent options.
    """
    unused_counts = np.round(np.diff(values) / step) - 1
    expected_count = float(unused_counts @ np.minimum(frequencies[1:], frequencies[:-1]))
    return 2 < len(values) <= MAX_RESPONSE_OPTIONS and expected_count >= _MIN_EXPECTED_ANSWERS


def check_unused_item_values(
    exclusion_log: ExclusionLog, config: DataConfig, answers: AnswersByColumn
) -> None:
    """Check for unused ends and unused inner options, in all items together and in each one."""
    values, frequencies = _tabulate_answers(exclusion_log, config, answers)
    if not len(values):
        return
    _check_unused_ends(exclusion_log, config, values, frequencies)
    has_shared_gaps = _check_gaps(exclusion_log, config, answers)
    if not has_shared_gaps:
        for name in answers:
            _check_gaps(exclusion_log, config, {name: answers[name]}, item_name=name)
    _check_short_items(exclusion_log, config, answers, values)


def check_unused_scores(
    exclusion_log: ExclusionLog,
    config: DataConfig,
    name: str,
    score_indices: FloatArray,
    scale: ScoreScale,
) -> None:
    """Check a column of scores for a coarser grid, unused inner values and an unused upper range.

    Args:
        score_indices: The index in `scale.scores` of each distinct value of the column `name`, or
            NaN for no answer.
    """
    indices, frequencies = _tabulate_answers(exclusion_log, config, {name: score_indices})
    if len(indices) < 2:
        return
    stride = int(np.gcd.reduce(indices.astype(np.int64)))
    # By chance, each further distinct score is on the coarser grid once in `stride` times.
    log_odds = (len(indices) - 1) * math.log10(stride)
    has_enough_scores = len(indices) >= _MIN_SCORES_FOR_GRID_CHECK
    if has_enough_scores and log_odds > math.log10(_MIN_ODDS_FOR_GRID_WARNING):
        finding = (
            f"'{name}' uses only one in {stride} of the possible scores. Check `n_items`, or if "
            f"the scores go in larger steps, add `step: {scale.item_step * stride:g}` to `scale`."
        )
        grid_fits_scale = (scale.size - 1) % stride == 0
        is_conclusive = log_odds > math.log10(_MIN_ODDS_FOR_GRID_ERROR) and grid_fits_scale
        _raise_or_warn(exclusion_log, config, finding, is_conclusive)
    elif scale.n_items == 1 and scale.size <= _MAX_OPTIONS_FOR_CONCLUSIVE_GAP:
        _check_gaps(exclusion_log, config, {name: scale.scores[0] + score_indices * scale.step})

    has_enough_data = (
        not config.count
        and frequencies.sum() >= _MIN_ROWS_FOR_CEILING_CHECK
        and len(indices) >= _MIN_SCORES_FOR_CEILING_CHECK
    )
    if has_enough_data and indices[-1] < (scale.size - 1) * _MIN_USED_PROPORTION_OF_RANGE:
        exclusion_log.add_warning(
            f"'{name}' reaches only {scale.scores[int(indices[-1])]:.4g} of a possible "
            f"{scale.scores[-1]:g}. Check that `scale` has the range of one item."
        )


def _raise_or_warn(
    exclusion_log: ExclusionLog,
    config: DataConfig,
    finding: str,
    is_conclusive: bool,
    error_type: type[StudyError] = ScaleMismatchError,
) -> None:
    if is_conclusive and config.unused_values == "stop":
        raise exclusion_log.build_error(
            f"{finding} If the scale is right as it stands, write `unused_values: keep`.",
            "unused_values",
            error_type=error_type,
        )
    exclusion_log.add_warning(finding)


def _tabulate_answers(
    exclusion_log: ExclusionLog, config: DataConfig, answers: AnswersByColumn
) -> tuple[FloatArray, FloatArray]:
    """Return the distinct answers in these columns, ascending, and the frequency of each."""
    columns = [exclusion_log.table[name] for name in answers]
    value_counts = [column.value_counts.astype(np.float64) for column in columns]
    if config.count:
        row_frequencies = read_frequencies(exclusion_log.table, [config.count])[:, 0]
        value_counts = [
            np.bincount(column.codes, row_frequencies, len(column.values)) for column in columns
        ]
    values = np.concatenate(list(answers.values()))
    is_answer = ~np.isnan(values)
    distinct_values, indices = np.unique(values[is_answer], return_inverse=True)
    frequencies = np.bincount(indices, np.concatenate(value_counts)[is_answer])
    return distinct_values, frequencies.astype(np.float64)


def _list_labeled_codes(column: TextColumn) -> list[float]:
    return [code for code in map(parse_number, column.value_labels) if code is not None]


def _is_truncated(frequencies: FloatArray, unused_below: int, unused_above: int) -> bool:
    """Return whether a distribution ends abruptly, with this many unused options at each end.

    A tail that thins out may end early by chance, so it is extrapolated geometrically, at the ratio
    of its last two frequencies.
    """
    if len(frequencies) < 2:
        return False
    tails = [
        (frequencies[0], frequencies[1], unused_below),
        (frequencies[-1], frequencies[-2], unused_above),
    ]
    for outer_frequency, inner_frequency, unused_count in tails:
        ratio = min(outer_frequency / inner_frequency, 1)
        distances = range(1, _MAX_EXTRAPOLATED_OPTIONS + 1)[:unused_count]
        expected_count = outer_frequency * sum(ratio**distance for distance in distances)
        if expected_count >= _MIN_EXPECTED_ANSWERS:
            return True
    return False


def _check_unused_ends(
    exclusion_log: ExclusionLog, config: DataConfig, values: FloatArray, frequencies: FloatArray
) -> None:
    """Check that the range is not too wide. If it is at one end, every reversed item is shifted."""
    low = min(item.min for item in config.resolved_items)
    high = max(item.max for item in config.resolved_items)
    unused_below = round((values[0] - low) / config.scale.step)
    unused_above = round((high - values[-1]) / config.scale.step)
    unused_count = unused_below + unused_above
    is_conclusive = (
        len(values) + unused_count <= MAX_RESPONSE_OPTIONS
        and unused_below != unused_above
        and _is_truncated(frequencies, unused_below, unused_above)
        and bool(config.reverse)
    )
    if is_conclusive or (unused_count and frequencies.sum() >= _MIN_ANSWERS_FOR_RANGE_WARNING):
        finding = (
            f"Answers run from {values[0]:g} to {values[-1]:g} only, while `scale` declares {low} "
            f"to {high}. Check that this is the range that respondents were offered."
        )
        _raise_or_warn(exclusion_log, config, finding, is_conclusive, StudyError)


def _check_short_items(
    exclusion_log: ExclusionLog,
    config: DataConfig,
    answers: AnswersByColumn,
    all_values: FloatArray,
) -> None:
    """Check for items with fewer options than the others. Only a reversed one stops the study."""
    evidence = {
        name: _evaluate_short_item(exclusion_log, config, name, answers[name], all_values)
        for name in answers
    }
    misscored_items = [
        name
        for name in answers
        if evidence[name] == _Evidence.CONCLUSIVE and config.is_reversed(name)
    ]
    names = misscored_items or [name for name in answers if evidence[name] != _Evidence.NONE]
    if not names:
        return
    low, high = find_distinct_answers(answers[names[0]])[[0, -1]]
    verb = "reaches" if len(names) == 1 else "reach"
    finding = (
        f"Unlike the other items, {format_quoted_list(names)} never {verb} an end of the scale. "
        "An item with fewer options is reversed and counted wrongly, unless its range is given: "
        f"`per_item: {{{names[0]}: {{min: {low:g}, max: {high:g}}}}}`."
    )
    _raise_or_warn(exclusion_log, config, finding, bool(misscored_items))


def _evaluate_short_item(
    exclusion_log: ExclusionLog,
    config: DataConfig,
    name: str,
    item_answers: FloatArray,
    all_values: FloatArray,
) -> _Evidence:
    """Return the evidence that an item has a narrower range than `all_values`, of all items."""
    values, frequencies = _tabulate_answers(exclusion_log, config, {name: item_answers})
    item = config.resolve_item(name)
    overrides = config.get_item_overrides(name)
    has_declared_range = overrides.min is not None or overrides.max is not None
    if len(values) < 2 or item.step_count >= MAX_RESPONSE_OPTIONS or has_declared_range:
        return _Evidence.NONE

    low = max(all_values[0], item.min)
    high = min(all_values[-1], item.max)
    labeled_codes = [
        code for code in _list_labeled_codes(exclusion_log.table[name]) if low <= code <= high
    ]
    unused_below = round((min([values[0], *labeled_codes]) - low) / item.step)
    unused_above = round((high - max([values[-1], *labeled_codes])) / item.step)
    unused_count = max(unused_below, unused_above)
    if unused_count <= 0:
        return _Evidence.NONE
    if len(labeled_codes) > 1 and not item.labels:
        return _Evidence.CONCLUSIVE  # The file's value labels end early too.

    is_reversed = config.is_reversed(name)
    if unused_count == 1 and not is_reversed:
        return _Evidence.NONE
    min_respondents = _MIN_RESPONDENTS_FOR_ITEM_WARNING
    if unused_count > 1 and is_reversed:
        min_respondents = _MIN_RESPONDENTS_FOR_REVERSED_ITEM_WARNING
    if int(frequencies.sum()) < min_respondents:
        return _Evidence.NONE
    if _is_truncated(frequencies, unused_below, unused_above):
        return _Evidence.CONCLUSIVE
    return _Evidence.SUGGESTIVE


def _check_gaps(
    exclusion_log: ExclusionLog, config: DataConfig, answers: AnswersByColumn, item_name: str = ""
) -> bool:
    """Check for unused inner options, and return whether there are any.

    Args:
        item_name: The name of the one item in `answers`, if it is checked apart from the others.
    """
    values, frequencies = _tabulate_answers(exclusion_log, config, answers)
    step = config.scale.step
    if not has_unused_codes(values, frequencies, step):
        return False
    indices = np.round((values - values[0]) / step)
    gaps = values[0] + step * np.setdiff1d(np.arange(indices[-1]), indices)
    labeled_codes = [
        code for name in answers for code in _list_labeled_codes(exclusion_log.table[name])
    ]
    has_config_labels = any(config.resolve_item(name).labels for name in answers)
    is_intended = has_config_labels or np.isin(gaps, labeled_codes).all()
    # On a long scale, or next to a single answer, a gap may well be chance.
    is_conclusive = (
        indices[-1] < _MAX_OPTIONS_FOR_CONCLUSIVE_GAP
        and has_unused_codes(values, frequencies - 1, step)
        and not is_intended
    )
    if item_name and not is_conclusive:
        return True

    labels = format_renumbering_labels(values, values[0], step)
    unused_options = format_list([f"{gap:g}" for gap in gaps])
    remedy = f"declare a `scale` of that many, and write `{labels}`"
    if item_name:
        renumbered_max = values[0] + (len(values) - 1) * step
        unused_options += f" to '{item_name}'"
        remedy = f"write `per_item: {{{item_name}: {{max: {renumbered_max:g}, {labels}}}}}`"
    finding = (
        f"No one answered {unused_options}. If there were only {len(values)} options, {remedy} in "
        "the order of the options."
    )
    error_type = ScaleMismatchError if item_name else StudyError
    _raise_or_warn(exclusion_log, config, finding, is_conclusive, error_type)
    return True
