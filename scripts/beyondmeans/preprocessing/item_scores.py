"""Computes each row's score, from its items or from a column of scores."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from beyondmeans.arrays import BoolArray, CodeArray, FloatArray
from beyondmeans.config.data import DataConfig
from beyondmeans.config.scoring import ResolvedItem
from beyondmeans.counts import ScoreScale
from beyondmeans.io.readers.text_table import TextColumn, TextTable
from beyondmeans.preprocessing.answers import AnswersByColumn, read_answers
from beyondmeans.preprocessing.exclusions import ExclusionLog, RowsByReason
from beyondmeans.preprocessing.range_validation import validate_item_ranges, validate_score_range
from beyondmeans.preprocessing.scale_validation import (
    check_unused_item_values,
    check_unused_scores,
)
from beyondmeans.preprocessing.score_grid import (
    GRID_TOLERANCE,
    count_decimals,
    is_fractional,
    restore_sums,
    round_to_grid,
)
from beyondmeans.text import pluralize

# With this many rows, means of several items are unlikely to be all whole numbers by chance.
_MIN_ROWS_TO_QUESTION_WHOLE_MEANS = 20

_OFF_GRID_REMEDY = (
    "`off_grid: round` takes the nearest possible value, and `off_grid: drop` excludes the row."
)
_STEP_REMEDY = "If the values go in other steps, such as 0.5 or 2.5, add `step` to `scale`."


@dataclass(frozen=True, eq=False)
class RowScores:
    """The score of each row.

    Attributes:
        score_indices: The index in `ScoreScale.scores` of each row, shape (row,). It is
            meaningless for an unscored row.
        unscored_rows: The rows without a usable score.
        item_steps: For each item, each row's answer after reverse keying, in steps above the
            item's minimum, or -1 for no answer. Empty for a column of scores.
    """

    score_indices: CodeArray
    unscored_rows: RowsByReason
    item_steps: dict[str, CodeArray] = field(default_factory=dict)


def score_items(exclusion_log: ExclusionLog, config: DataConfig, scale: ScoreScale) -> RowScores:
    """Score each row as the sum of its items, after reverse keying and prorating."""
    table = exclusion_log.table
    items = dict(zip(config.answer_columns, config.resolved_items, strict=True))
    answers = read_answers(exclusion_log, config, items)
    validate_item_ranges(table, answers, items)
    item_steps, is_off_grid = _convert_answers_to_steps(table, config, items, answers)

    totals = np.zeros(len(table), dtype=np.int16)
    missing_counts = np.zeros(len(table), dtype=np.int16)
    for steps in item_steps.values():
        totals += steps
        missing_counts += steps < 0
    totals += missing_counts  # Each missing answer added -1.

    item_count = scale.n_items
    required_count = config.min_items or item_count
    answered_counts = item_count - missing_counts
    unscored_rows = {
        "no answer": answered_counts == 0,
        f"fewer than {required_count} of {item_count} items answered": (
            answered_counts < required_count
        ),
        **_find_off_grid_exclusions(exclusion_log, is_off_grid, config),
    }
    is_prorated = (missing_counts > 0) & (answered_counts >= required_count)
    if is_prorated.any():
        answered_ranges = sum(
            item.step_count * (item_steps[name][is_prorated] >= 0) for name, item in items.items()
        )
        prorated = totals[is_prorated].astype(np.int64) * (scale.size - 1) / answered_ranges
        totals[is_prorated] = round_to_grid(prorated, scale.sum_range[0] / scale.item_step)
        exclusion_log.add_note(
            f"{pluralize(int(is_prorated.sum()), 'row')} with unanswered items got the mean of the "
            "answered ones, rounded to the nearest possible score."
        )
    max_answered_count = answered_counts.max()
    if 0 < 2 * max_answered_count <= item_count:
        exclusion_log.add_warning(
            f"No row has more than {max_answered_count} of the {item_count} items. If each "
            "condition has its own block of columns, list the blocks under `wide`, not `items`."
        )
    check_unused_item_values(exclusion_log, config, answers)
    return RowScores(totals, unscored_rows, item_steps)


def _convert_answers_to_steps(
    table: TextTable,
    config: DataConfig,
    items: Mapping[str, ResolvedItem],
    answers: AnswersByColumn,
) -> tuple[dict[str, CodeArray], BoolArray]:
    """Return `RowScores.item_steps`, and a mask of the rows with an answer between two steps."""
    max_step_count = max(item.step_count for item in items.values())
    dtype = np.int8 if max_step_count <= np.iinfo(np.int8).max else np.int16
    is_off_grid = np.zeros(len(table), dtype=bool)
    item_steps = {}
    for name, item in items.items():
        steps = (answers[name] - item.min) / item.step
        is_between_steps = is_fractional(steps)
        if is_between_steps.any():
            if config.off_grid == "stop":
                problem = f"not an answer in steps of {item.step}. {_STEP_REMEDY}"
                table.raise_for_values(name, is_between_steps, f"{problem} {_OFF_GRID_REMEDY}")
            is_off_grid |= table[name].expand_to_rows(is_between_steps)
        steps = round_to_grid(steps, item.min / item.step)
        if config.is_reversed(name):
            steps = item.step_count - steps
        item_steps[name] = table[name].expand_to_rows(np.nan_to_num(steps, nan=-1), dtype)
    return item_steps, is_off_grid


def score_column(exclusion_log: ExclusionLog, config: DataConfig, scale: ScoreScale) -> RowScores:
    """Score each row by the column `score`, restoring means that were rounded or truncated."""
    table = exclusion_log.table
    name = config.answer_columns[0]
    column = table[name]
    low, high = scale.scores[[0, -1]]
    item = config.resolve_item(name).model_copy(update={"min": low, "max": high})
    values = read_answers(exclusion_log, config, {name: item})[name]
    is_answer = ~np.isnan(values)
    validate_score_range(table, name, values, scale)

    steps = (values - low) / scale.step
    indices = np.where(is_fractional(steps), np.nan, np.round(steps))
    if scale.n_items > 1 and scale.unit == "mean" and is_answer.any():
        indices[is_answer] = _restore_score_indices(column, values, scale)
        _report_restored_means(exclusion_log, name, values, indices, scale)
    is_between_steps = is_answer & np.isnan(indices)
    if config.off_grid == "stop":
        table.raise_for_values(
            name,
            is_between_steps,
            f"fits no single possible score of {pluralize(scale.n_items, 'item')}, which go in "
            f"steps of {scale.step:.4g}. Check `n_items`. {_STEP_REMEDY} If scores were prorated "
            f"or coarsely rounded, {_OFF_GRID_REMEDY}",
        )
    indices[is_between_steps] = round_to_grid(steps[is_between_steps], low / scale.step)
    check_unused_scores(exclusion_log, config, name, indices, scale)
    is_off_grid = column.expand_to_rows(is_between_steps)
    unscored_rows = {
        "no answer": column.expand_to_rows(~is_answer),
        **_find_off_grid_exclusions(exclusion_log, is_off_grid, config),
    }
    return RowScores(column.expand_to_rows(np.nan_to_num(indices), np.int16), unscored_rows)


def _restore_score_indices(column: TextColumn, means: FloatArray, scale: ScoreScale) -> FloatArray:
    """Return the score index of each mean that is not NaN, or NaN unless exactly one fits."""
    is_answer = ~np.isnan(means)
    decimal_counts = np.array([count_decimals(text) for text in column.values], dtype=np.float64)
    offset = scale.scores[0] / scale.step
    shift = round(offset, 9) % 1
    sums = restore_sums(means[is_answer], decimal_counts[is_answer], 1 / scale.step, shift)
    return np.round(sums - offset)


def _find_off_grid_exclusions(
    exclusion_log: ExclusionLog, is_off_grid: BoolArray, config: DataConfig
) -> RowsByReason:
    """Return the rows that `off_grid: drop` excludes, or else note those that were rounded."""
    if config.off_grid == "drop":
        return {"value between two possible ones (`off_grid: drop`)": is_off_grid}
    if row_count := int(is_off_grid.sum()):
        exclusion_log.add_note(
            f"In {pluralize(row_count, 'row')}, a value between two possible ones was rounded "
            "(`off_grid: round`)."
        )
    return {}


def _report_restored_means(
    exclusion_log: ExclusionLog,
    name: str,
    means: FloatArray,
    score_indices: FloatArray,
    scale: ScoreScale,
) -> None:
    row_counts = exclusion_log.table[name].value_counts
    restored_means = scale.scores[0] + score_indices * scale.step
    changed_row_count = int(row_counts[np.abs(restored_means - means) > GRID_TOLERANCE].sum())
    if changed_row_count:
        exclusion_log.add_note(
            f"In {pluralize(changed_row_count, 'row')}, a mean with few decimals was restored to "
            "the only possible score that fits it."
        )
    has_enough_rows = row_counts[~np.isnan(means)].sum() >= _MIN_ROWS_TO_QUESTION_WHOLE_MEANS
    if scale.step < 1 and has_enough_rows and not is_fractional(means).any():
        exclusion_log.add_warning(
            f"Every value of '{name}' is whole, which is odd for means of {scale.n_items} items. "
            "Check `unit` and `n_items`."
        )
