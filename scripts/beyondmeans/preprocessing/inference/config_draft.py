"""Generation of a commented draft config for a data file. It discloses no ids or free text."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from natsort import natsorted

from beyondmeans.config.files import FilesConfig
from beyondmeans.config.yaml_text import quote_yaml_string
from beyondmeans.errors import StudyError
from beyondmeans.io.readers.file_formats import read_file
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.preprocessing.column_names import (
    expand_column_patterns,
    find_columns_by_role,
    is_personal_column,
)
from beyondmeans.preprocessing.combine import get_file_labels, stack_tables
from beyondmeans.preprocessing.design_variables import DESIGN_KEY_DESCRIPTIONS
from beyondmeans.preprocessing.identifiers import count_duplicate_ids, hash_ids
from beyondmeans.preprocessing.inference.column_profiles import ColumnProfile
from beyondmeans.preprocessing.inference.layout_inference import (
    ColumnProfiles,
    WideBlocks,
    find_item_sets,
    guess_condition_blocks,
    guess_group_column,
    guess_long_columns,
    guess_score_column,
    guess_time_blocks,
    is_group_name,
)
from beyondmeans.preprocessing.inference.scale_inference import draft_scale_lines
from beyondmeans.text import MIN_RESPONDENTS_TO_QUOTE

_MAX_LISTED_COLUMNS = 6  # more are written as a range, if one denotes exactly them
_DRAFT_TEMPLATE = """\
# A draft. The keys marked "guess" need your eye; then run `beyondmeans check`.
studies:
  {study}:
    data: {data}
{keys}

    # reverse: [ITEM]                 # reverse-keyed items
    # missing: [-9, 99]               # codes for no answer
    # labels: [Never, Often, Always]  # answer texts, lowest first
    # where: {{COLUMN: [VALUE]}}        # rows to keep; also {{min: 120}} or {{not: [VALUE]}}
    # join: {{data: FILE, by: COLUMN}}  # more columns, from another file
    # reference: GROUP                # the group that the others are compared with
    # split_by: COLUMN                # one study for each value

    # In place of `items`, for ready-made scores (add `n_items` to `scale`):
    # score: COLUMN
    # unit: mean                      # or sum
    # count: COLUMN                   # if each row stands for several respondents
    # Or, for a table with a column of frequencies for each score, lowest first:
    # counts: [COLUMN, COLUMN]

# The columns of {file}, with {rows:,} rows:
{columns}
"""


@dataclass(frozen=True)
class _AnswerLayout:
    """A guess of where a file's answers are.

    Attributes:
        lines: The YAML lines of `items`, `score`, `long` or `wide`.
        answer_columns: The columns that hold the answers.
        item_name_column: The column of item names, in long format.
        time_column: The column of time points that `wide` creates.
        group_column: The column of conditions that `wide` creates.
    """

    lines: list[str]
    answer_columns: list[str]
    item_name_column: str | None = None
    time_column: str | None = None
    group_column: str | None = None


def draft_config(data_path: Path, config_directory: Path) -> str:
    """Return the YAML text of a config for one study, with its keys guessed from the data.

    Args:
        data_path: A data file, or a directory or glob of files to concatenate.
        config_directory: The directory that will hold the config, to which its paths are relative.
    """
    files = FilesConfig(data=data_path).data_files
    table = stack_tables([read_file(file) for file in files], get_file_labels(files), ())
    person_column = _find_repeated_person_column(table)
    person_ids = table[person_column].cells if person_column else None
    profiles = {
        name: ColumnProfile(name, column, person_ids) for name, column in table.columns.items()
    }
    lines = _draft_study_lines(profiles, person_column)
    lines += _draft_design_lines(profiles, lines)
    if table.warnings:
        lines.append("# encoding: cp1250  # or another, if the texts below look garbled")
    column_summaries = (
        f"#   {quote_yaml_string(name)}: {profile.summarize_values()}"
        for name, profile in profiles.items()
    )
    return _DRAFT_TEMPLATE.format(
        study=quote_yaml_string(_derive_study_id(data_path)),
        data=quote_yaml_string(Path(os.path.relpath(data_path, config_directory)).as_posix()),
        keys="\n".join(f"    {line}" for line in lines),
        file="the file" if len(files) == 1 else f"the {len(files)} files",
        rows=len(table),
        columns="\n".join(column_summaries),
    )


def _derive_study_id(data_path: Path) -> str:
    stem = data_path.name.partition(".")[0]
    return re.sub(r"[\W_]+", "_", stem, flags=re.ASCII).strip("_") or "study"


def _find_repeated_person_column(table: TextTable) -> str | None:
    """Return the column, named like a person id, that has the most duplicates, if any has one."""
    duplicate_counts = {
        name: count_duplicate_ids(hash_ids(table, [name]))
        for name in find_columns_by_role("person", table.columns)
    }
    if not any(duplicate_counts.values()):
        return None
    return max(duplicate_counts, key=duplicate_counts.__getitem__)


def _draft_study_lines(profiles: ColumnProfiles, person_column: str | None) -> list[str]:
    """Return the YAML lines of the group, time, person, answer and scale keys."""
    candidates = _drop_design_columns(profiles)
    layout = _guess_answer_layout(profiles, candidates, has_repeated_people=bool(person_column))
    time_column = _guess_time_column(profiles) if person_column else None
    time_key_value = layout.time_column or time_column
    layout_columns = {*layout.answer_columns, layout.item_name_column}
    group_column = layout.group_column or guess_group_column(
        {name: profile for name, profile in candidates.items() if name not in layout_columns}
    )

    lines = []
    if group_column or not time_key_value:
        group = quote_yaml_string(group_column or "PUT THE GROUP COLUMN HERE")
        lines.append(f"group: {group}  # guess: the column that names the groups, or a list")
    if time_key_value:
        lines.append(f"time: {quote_yaml_string(time_key_value)}  # guess: the occasions")
    if person_column:
        person = quote_yaml_string(person_column)
        lines.append(f"person: {person}  # guess: it repeats, and seems to name people")
        if not time_column and not layout.item_name_column:
            lines.append("# repeats: first  # for double submissions; `keep` for repeated ratings")
    scale_lines = draft_scale_lines([profiles[name] for name in layout.answer_columns])
    return [*lines, *layout.lines, *scale_lines]


def _drop_design_columns(profiles: ColumnProfiles) -> ColumnProfiles:
    """Drop the columns whose names suggest ids, design variables or personal data."""
    design_columns = {
        name
        for key in ("person", *DESIGN_KEY_DESCRIPTIONS)
        for name in find_columns_by_role(key, profiles)
    }
    return {
        name: profile
        for name, profile in profiles.items()
        if name not in design_columns and not is_personal_column(name)
    }


def _guess_time_column(profiles: ColumnProfiles) -> str | None:
    names = find_columns_by_role("time", profiles)
    return next((name for name in names if len(profiles[name].level_counts) > 1), None)


def _guess_answer_layout(
    profiles: ColumnProfiles, candidates: ColumnProfiles, has_repeated_people: bool
) -> _AnswerLayout:
    """Try long format, blocks by time point, blocks by condition, a score, and then items.

    Args:
        profiles: All columns.
        candidates: The columns that may hold groups or answers.
    """
    if has_repeated_people and (long_columns := guess_long_columns(profiles)):
        item_column, answer_column = long_columns
        lines = _draft_long_lines(profiles[item_column], answer_column)
        return _AnswerLayout(lines, [answer_column], item_name_column=item_column)

    candidates = {name: profile for name, profile in candidates.items() if not is_group_name(name)}
    item_sets = find_item_sets(candidates)
    items = item_sets[0] if item_sets else []
    if blocks := guess_time_blocks(candidates, items):
        lines = _draft_wide_lines("occasion", blocks, list(profiles), "put the earliest first")
        return _AnswerLayout(lines, _flatten_blocks(blocks), time_column="occasion")
    if blocks := guess_condition_blocks(profiles, item_sets):
        lines = _draft_wide_lines("block", blocks, list(profiles), "each row answers one")
        return _AnswerLayout(lines, _flatten_blocks(blocks), group_column="block")
    if not items and (score_column := guess_score_column(candidates)):
        score = quote_yaml_string(score_column)
        line = f"score: {score}  # guess; for a mean or sum of items, see below"
        return _AnswerLayout([line], [score_column])
    line = _draft_items_line(items or ["PUT THE ITEM COLUMNS HERE"], list(profiles))
    return _AnswerLayout([line], items)


def _flatten_blocks(blocks: WideBlocks) -> list[str]:
    return [name for columns in blocks.values() for name in columns]


def _draft_items_line(items: Sequence[str], all_names: Sequence[str]) -> str:
    return f"items: {_format_column_list(items, all_names)}  # guess: the items of one scale"


def _draft_long_lines(item_profile: ColumnProfile, answer_column: str) -> list[str]:
    item_names = natsorted(
        level
        for level in item_profile.level_counts
        if item_profile.respondent_counts[level] >= MIN_RESPONDENTS_TO_QUOTE
    )
    item = quote_yaml_string(item_profile.name)
    answer = quote_yaml_string(answer_column)
    return [
        f"long: {{item: {item}, answer: {answer}}}  # guess",
        _draft_items_line(item_names or ["*"], item_names),
    ]


def _draft_wide_lines(
    new_column: str, blocks: WideBlocks, all_names: Sequence[str], remark: str
) -> list[str]:
    lines = [f"wide:  # guess: a block of columns for each; {remark}", f"  {new_column}:"]
    for level, columns in blocks.items():
        lines.append(f"    {quote_yaml_string(level)}: {_format_column_list(columns, all_names)}")
    return lines


def _format_column_list(columns: Sequence[str], all_names: Sequence[str]) -> str:
    """Format `columns` as a YAML list. A long list becomes a range, if that is equivalent."""
    if len(columns) > _MAX_LISTED_COLUMNS:
        column_range = [f"{columns[0]}:{columns[-1]}"]
        with suppress(StudyError):
            if expand_column_patterns(column_range, all_names, "items") == list(columns):
                columns = column_range
    return f"[{', '.join(map(quote_yaml_string, columns))}]"


def _draft_design_lines(profiles: ColumnProfiles, existing_lines: list[str]) -> list[str]:
    """Return a commented-out line for each unset design key that a column's name suggests."""
    return [
        f"# {key}: {quote_yaml_string(name)}  # if it holds {description}"
        for key, description in DESIGN_KEY_DESCRIPTIONS.items()
        if not any(line.startswith(f"{key}:") for line in existing_lines)
        for name in find_columns_by_role(key, profiles)[:1]
    ]
