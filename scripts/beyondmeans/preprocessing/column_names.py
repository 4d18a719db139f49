"""Recognizes the roles of columns by their names, and expands ranges and globs of names."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Any

from natsort import natsorted

from beyondmeans.config.data import DataConfig
from beyondmeans.config.scoring import is_column_pattern
from beyondmeans.errors import StudyError, suggest_choice
from beyondmeans.text import format_quoted_list, normalize_label, normalize_text

_PERSON_WORDS = "participant|subject|subj|respondent|person|patient"
_NAME_PATTERNS_BY_KEY = {
    "person": rf"id|pid|ppid|({_PERSON_WORDS})(id|nr|no|num|number|code)?|usubjid|prolific(p?id)"
    r"|(record|response|worker|user|student|pupil|child|mturk|sub|case)id|seqn",
    "time": r"time(point)?|wave|visit(num)?|week|month|occasion|session|redcapeventname",
    "nested_in": r"(school|class(room)?|clust(er)?|clinic|therapist|hospital|village|household)"
    r"(id)?|id(school|class)|.{0,4}psu",
    "weight": r"(survey|sampl(e|ing)|final|person|design|pspw|tot)?(weights?|wgt|wght|wt)|wt.{2,8}",
    "strata": r".{0,4}(stra|strata|stratum)(id)?",
}
_PERSONAL_NAME_PATTERN = re.compile(
    r"mail|phone|mobile|address|^ip|(first|last|sur|full|user|^)name|initials|birth|dob$|zip"
    r"|postcode|latitude|longitude|comment|feedback|remark|notes?$|text$|other$|signature|token"
)
_NUMBERED_NAME_PATTERN = re.compile(r"(?P<prefix>.*?)(?P<number>[0-9]+)(?P<suffix>\D*)")
# With fewer columns than this, evenly spaced numbers such as 1, 3, 5 may be a coincidence.
_MIN_COLUMNS_TO_INFER_STRIDE = 4


def normalize_column_name(name: str) -> str:
    """Return a name in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", normalize_text(name))


def is_personal_column(name: str) -> bool:
    """Return whether a column's name suggests ids, contact details or free text."""
    if find_columns_by_role("person", [name]):
        return True
    return bool(_PERSONAL_NAME_PATTERN.search(normalize_column_name(name)))


def is_file_name_column(name: str) -> bool:
    """Return whether a name is `file`, the column that is generated if the data lack it."""
    return normalize_label(name) == "file"


def find_columns_by_role(key: str, names: Iterable[str]) -> list[str]:
    """Return the names that are conventional for the column of a config key.

    Args:
        key: One of `person`, `time`, `nested_in`, `weight` and `strata`.
    """
    pattern = re.compile(_NAME_PATTERNS_BY_KEY[key])
    return [name for name in names if pattern.fullmatch(normalize_column_name(name))]


def find_undeclared_id_columns(names: Iterable[str], config: DataConfig) -> list[str]:
    """Return the columns that are named like person ids and have no role, if `person` is absent."""
    if not config.may_have_undeclared_repeats:
        return []
    keys_by_column = config.columns
    candidates = [name for name in names if keys_by_column.get(name) in (None, "where", "join")]
    return find_columns_by_role("person", candidates)


def expand_column_patterns(entries: Sequence[str], names: Sequence[str], key: str) -> list[str]:
    """Replace each range (`q1:q9`) or glob (`q*`) in `entries` by the `names` that it matches.

    Args:
        key: The config key that holds `entries`, for error messages.
    """
    if not any(map(is_column_pattern, entries)):
        return list(entries)
    indices = {normalize_label(name): index for index, name in enumerate(names)}
    return [name for entry in entries for name in _expand_entry(entry, names, indices, key)]


def _expand_entry(entry: str, names: Sequence[str], indices: dict[str, int], key: str) -> list[str]:
    """Expand one entry. `indices` maps each normalized name to its index in `names`."""
    normalized = normalize_label(entry)
    if normalized in indices or not is_column_pattern(entry):
        return [entry]
    for colon in re.finditer(":", normalized):
        first_name = normalized[: colon.start()]
        last_name = normalized[colon.end() :]
        if first_name in indices and last_name in indices:
            return _expand_range(names, indices[first_name], indices[last_name], key)
    if "*" not in entry:
        return [entry]
    glob = re.sub(r"([?\[])", r"[\1]", normalized)  # Only * is a wildcard.
    matches = [name for name in names if fnmatchcase(normalize_label(name), glob)]
    if not matches:
        problem = f"`{key}`: nothing matches '{entry}'."
        raise StudyError(f"{problem} {suggest_choice(entry, names)}", redacted=problem, key=key)
    return natsorted(matches)


def _expand_range(names: Sequence[str], first_index: int, last_index: int, key: str) -> list[str]:
    """Expand a range by number if its ends differ only in a number, and otherwise by position."""
    by_position = list(names[min(first_index, last_index) : max(first_index, last_index) + 1])
    matches = [_NUMBERED_NAME_PATTERN.fullmatch(normalize_label(name)) for name in names]
    first = matches[first_index]
    last = matches[last_index]
    if not first or not last:
        return by_position
    affixes = first.group("prefix", "suffix")
    if last.group("prefix", "suffix") != affixes:
        return by_position

    low, high = sorted([int(first["number"]), int(last["number"])])
    numbered_names = sorted(
        (int(match["number"]), name)
        for match, name in zip(matches, names, strict=True)
        if match
        and match.group("prefix", "suffix") == affixes
        and low <= int(match["number"]) <= high
    )
    numbers = [number for number, _ in numbered_names]
    by_number = [name for _, name in numbered_names]
    is_uneven = len({later - earlier for earlier, later in pairwise(numbers)}) > 1
    has_unclear_gap = len(numbers) <= high - low and len(numbers) < _MIN_COLUMNS_TO_INFER_STRIDE
    ambiguous_names = [name for name in by_position if name not in by_number]
    if (is_uneven or has_unclear_gap) and ambiguous_names:
        raise StudyError(
            f"`{key}`: the numbers from '{names[first_index]}' to '{names[last_index]}' have a "
            f"gap, and {format_quoted_list(ambiguous_names)} may or may not be meant. List the "
            "columns, or use shorter ranges.",
            key=key,
        )
    return by_number


def expand_answer_patterns(config: DataConfig, names: Sequence[str]) -> DataConfig:
    """Expand the ranges and globs in `items`, `counts`, `wide`, `reverse` and `per_item`.

    Args:
        names: The file's columns, or under `long`, its item names.
    """
    update: dict[str, Any] = {}
    if config.wide:
        blocks = {
            level: expand_column_patterns(columns, names, "wide")
            for level, columns in config.wide_blocks.items()
        }
        update["wide"] = {config.wide_column: blocks}
    if config.items:
        update["items"] = expand_column_patterns(config.items, names, "items")
    if config.counts:
        update["counts"] = expand_column_patterns(config.counts, names, "counts")
    answer_columns = config.model_copy(update=update).all_answer_columns
    update["reverse"] = expand_column_patterns(config.reverse, answer_columns, "reverse")
    update["per_item"] = {
        name: overrides
        for entry, overrides in config.per_item.items()
        for name in expand_column_patterns([entry], answer_columns, "per_item")
    }
    return config.model_copy(update=update)


def expand_replicate_patterns(config: DataConfig, names: Sequence[str]) -> DataConfig:
    """Expand the ranges and globs in `replicate_weights`, leaving out the column of `weight`."""
    if not config.replicate_weights:
        return config
    matches = expand_column_patterns(config.replicate_weights.columns, names, "replicate_weights")
    weight_name = normalize_label(config.weight or "")
    columns = [name for name in dict.fromkeys(matches) if normalize_label(name) != weight_name]
    replicate_weights = config.replicate_weights.model_copy(update={"columns": columns})
    return config.model_copy(update={"replicate_weights": replicate_weights})
