"""The summary of a study's preprocessed data that `beyondmeans check` prints."""

import unicodedata
from itertools import groupby
from typing import Any

import numpy as np

from beyondmeans.counts import CellCounts, GroupCounts, ScoreScale
from beyondmeans.estimands.classical_tests import compute_descriptives
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.text import escape_control_characters, pluralize

COLUMN_SEPARATOR = "  "


def format_check_summary(study_id: str, preprocessing: PreprocessingResult) -> str:
    """Return a heading and indented lines that describe a study's data, or why it has none.

    The text is for the terminal only: its errors and hints may quote a respondent's values.
    """
    heading, lines = _describe_outcome(preprocessing)
    lines += [f"Moderator {name}: {value}" for name, value in preprocessing.moderators.items()]
    lines += [f"Warning: {warning}" for warning in preprocessing.warnings]
    lines += [f"Hint: {hint}" for hint in preprocessing.hints]
    return "\n  ".join(map(escape_control_characters, [f"{study_id}: {heading}", *lines]))


def format_respondent_count(counts: GroupCounts, design_statistics: dict[str, Any]) -> str:
    """Describe the sample size, with people and observations apart if they differ."""
    observation_count = int(counts.group_sizes.sum())
    person_count = design_statistics.get("people", observation_count)
    if person_count == observation_count:
        return pluralize(observation_count, "respondent")
    return f"{person_count:,} people, with {pluralize(observation_count, 'observation')}"


def format_design_lines(counts: GroupCounts, design_statistics: dict[str, Any]) -> list[str]:
    """Describe the sampling units, design effects, correlations and dropout of a study.

    Args:
        design_statistics: `PreprocessingResult.design_statistics`.

    Returns:
        Lines of text, or [] for independent respondents of equal weight.
    """
    design = counts.design_summary
    if design is None or not design_statistics:
        return []
    lines = []
    if units := _list_sampling_units(design_statistics):
        lines.append(f"Units: {', '.join(units)}")

    min_effect = f"{design.min_design_effect:.2f}"
    max_effect = f"{design.max_design_effect:.2f}"
    effects = min_effect if min_effect == max_effect else f"{min_effect} to {max_effect}"
    lines.append(
        f"Design effect of the differences: {effects}, with {design.df:,.0f} degrees of freedom"
    )

    for key, name in (("icc", "Intraclass"), ("within_person", "Within-person")):
        if design_statistics[key] is not None:
            lines.append(f"{name} correlation: {design_statistics[key]:.2f}")
    lines += _format_retention_lines(design_statistics["retention"])
    if design_statistics["dropout_weighted"]:
        max_weight = design_statistics["largest_dropout_weight"]
        lines.append(f"Dropout is weighted for, by up to {max_weight:.2f}")
    return lines


def _describe_outcome(preprocessing: PreprocessingResult) -> tuple[str, list[str]]:
    """Return the heading and the lines for a published summary, a skip, a failure or counts."""
    if preprocessing.summary:
        lines = [
            f"{group}: n {summary['n']:,}, mean {summary['mean']:g}, SD {summary['sd']:g}"
            for group, summary in preprocessing.summary.items()
        ]
        return f"published figures for {len(preprocessing.summary)} groups", lines
    if preprocessing.skipped:
        return "skipped", [preprocessing.skipped]
    counts = preprocessing.counts
    if counts is None:
        return "FAILED", [str(preprocessing.error or preprocessing.failure)]

    respondents = format_respondent_count(counts, preprocessing.design_statistics)
    lines = [
        _format_scale(counts.scale),
        *_format_row_counts(preprocessing),
        *_format_group_table(counts),
        *format_design_lines(counts, preprocessing.design_statistics),
        *_format_reliability(preprocessing),
        *(f"Note: {note}" for note in preprocessing.notes),
    ]
    return f"{respondents} in {len(counts.groups)} groups", lines


def _list_sampling_units(design_statistics: dict[str, Any]) -> list[str]:
    units = [f"{count:,} of '{column}'" for column, count in design_statistics["units"].items()]
    for key in ("strata", "replicates"):
        if design_statistics[key]:
            units.append(f"{design_statistics[key]:,} {key}")
    return units


def _format_retention_lines(retention: list[dict[str, Any]]) -> list[str]:
    """Return a line for each arm, with the number of people observed at each time point."""
    lines = []
    for arm, rows in groupby(retention, lambda row: row["arm"]):
        visits = [f"{row['occasion']}: {row['people']:,} ({row['share']:.0%})" for row in rows]
        prefix = f"Seen in {arm}" if arm else "Seen"
        lines.append(f"{prefix}, at {'; '.join(visits)}")
    return lines


def _format_scale(scale: ScoreScale) -> str:
    items = "one item" if scale.n_items == 1 else f"{scale.unit} of {scale.n_items} items"
    score_range = f"{scale.scores[0]:g} to {scale.scores[-1]:g}"
    return f"Scale: {items}, {score_range}, with {scale.size} possible scores"


def _format_row_counts(preprocessing: PreprocessingResult) -> list[str]:
    read_count = preprocessing.row_count
    excluded_count = sum(preprocessing.exclusions.values())
    included_count = read_count - excluded_count
    return [
        f"Rows: {read_count:,} read, {included_count:,} counted, {excluded_count:,} excluded",
        *(f"  {count:,}: {reason}" for reason, count in preprocessing.exclusions.items()),
    ]


def _format_group_table(counts: CellCounts) -> list[str]:
    is_weighted = not np.allclose(counts.weight, counts.count)
    mean_heading = "Weighted mean" if is_weighted else "Mean"
    rows = [["Group", "n", mean_heading, "Lowest", "Highest", "At floor", "At ceiling"]]
    for group in compute_descriptives(counts).iter_rows(named=True):
        rows.append(
            [
                escape_control_characters(group["group"]),
                f"{group['n']:,}",
                f"{group['mean']:.2f}",
                f"{group['lowest']:.4g}",
                f"{group['highest']:.4g}",
                f"{group['floor']:.1%}",
                f"{group['ceiling']:.1%}",
            ]
        )
    return _align_columns(rows)


def _align_columns(rows: list[list[str]]) -> list[str]:
    """Join each row's cells into a line, with the first column aligned left and the rest right."""
    label_width, *cell_widths = (
        max(map(_measure_terminal_width, column)) for column in zip(*rows, strict=True)
    )
    lines = []
    for label, *cells in rows:
        padded_label = label + " " * (label_width - _measure_terminal_width(label))
        padded_cells = [cell.rjust(width) for cell, width in zip(cells, cell_widths, strict=True)]
        lines.append(COLUMN_SEPARATOR.join([padded_label, *padded_cells]))
    return lines


def _format_reliability(preprocessing: PreprocessingResult) -> list[str]:
    if preprocessing.cronbach_alpha is None:
        return []
    line = f"Cronbach's alpha: {preprocessing.cronbach_alpha:.2f}"
    correlations = {
        item: correlation
        for item, correlation in preprocessing.item_rest_correlations.items()
        if correlation is not None
    }
    if correlations:
        item = min(correlations, key=correlations.__getitem__)
        line += f" (lowest item-rest correlation: {correlations[item]:.2f}, for '{item}')"
    return [line]


def _measure_terminal_width(text: str) -> int:
    """Return the number of terminal columns of `text`. An East Asian wide character takes two."""
    wide_count = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide_count
