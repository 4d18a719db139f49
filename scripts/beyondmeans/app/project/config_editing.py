"""Reads and edits the text of a config, preserving its comments, key order and unrelated keys."""

import io
import re
from collections import Counter
from collections.abc import Callable, Mapping
from difflib import SequenceMatcher
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, PlainScalarString
from ruamel.yaml.tokens import ScalarToken

from beyondmeans.config.loader import apply_defaults, drop_blank_keys
from beyondmeans.config.yaml_text import YAML_NULL_TOKENS, parse_yaml
from beyondmeans.errors import ConfigError

# A study's config keys before validation. Every scalar is a string, as `parse_yaml` returns it.
type StudyKeys = dict[str, Any]

_MAX_LINE_WIDTH = 2**20  # large enough that no line is wrapped
_PLAIN_SCALAR_PATTERN = re.compile(r"-?\w([\w./ -]*\w)?")  # needs no quotes in any context


def parse_config_text(config_text: str) -> dict[str, Any]:
    """Parse a config and check only its outline, so that an incomplete study can be edited.

    Returns:
        The top-level mapping, in which `defaults`, `studies` and each study are always dicts.

    Raises:
        ConfigError: If the text is not YAML, or if one of those values is not a mapping.
    """
    document = _require_mapping(parse_yaml(config_text, "The config file"))
    defaults = _require_mapping(document.get("defaults"))
    studies = {
        study_name: _require_mapping(keys)
        for study_name, keys in _require_mapping(document.get("studies")).items()
    }
    return document | {"defaults": defaults, "studies": studies}


def _require_mapping(value: Any) -> dict[str, Any]:
    if not value:
        return {}
    if not isinstance(value, dict):
        raise ConfigError("The config file should have `studies`, each with its keys and values.")
    return value


def parse_studies(config_text: str) -> dict[str, StudyKeys]:
    """Return the keys that are written under each study, without the config's `defaults`."""
    return parse_config_text(config_text)["studies"]


def resolve_study_keys(config_text: str, study_name: str) -> StudyKeys:
    """Return the keys in effect for a study: its non-blank keys merged with `defaults`."""
    document = parse_config_text(config_text)
    return apply_defaults(
        drop_blank_keys(document["studies"][study_name]), drop_blank_keys(document["defaults"])
    )


def set_study_keys(config_text: str, study_name: str, keys: Mapping[str, Any]) -> str:
    """Return the config text with `keys` set in a study, which is created if it is absent.

    A value of None removes its key.
    """

    def set_keys(studies: CommentedMap) -> None:
        if not isinstance(studies.get(study_name), CommentedMap):
            studies[_to_yaml_node(study_name)] = CommentedMap()
        for key, value in keys.items():
            if value is None:
                _remove_key(studies[study_name], key)
            else:
                _assign_value(studies[study_name], key, value)

    return _update_studies(config_text, set_keys)


def rename_study(config_text: str, study_name: str, new_name: str) -> str:
    """Return the config text with a study renamed, at the same position."""

    def rename(studies: CommentedMap) -> None:
        index = list(studies).index(study_name)
        studies.insert(index, _to_yaml_node(new_name), studies[study_name])
        del studies[study_name]

    return _update_studies(config_text, rename)


def remove_study(config_text: str, study_name: str) -> str:
    """Return the config text without a study. Studies that merge its keys keep those keys."""

    def remove(studies: CommentedMap) -> None:
        del studies[study_name]

    return _update_studies(config_text, remove)


class _StringScalarResolver(VersionedResolver):
    """Resolves scalars as strings, as `parse_yaml` does, so `01` and `True` are written back."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and value != "<<":
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


def _create_round_trip_yaml() -> YAML:
    yaml = YAML()
    yaml.Resolver = _StringScalarResolver
    yaml.preserve_quotes = True
    yaml.width = _MAX_LINE_WIDTH
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def _update_studies(config_text: str, edit: Callable[[CommentedMap], None]) -> str:
    """Return the config text after `edit` has modified its `studies` mapping in place."""
    output = io.StringIO()
    try:
        document = _create_round_trip_yaml().load(config_text) or CommentedMap()
        if not isinstance(document.get("studies"), CommentedMap) or not document["studies"]:
            document["studies"] = CommentedMap()
        edit(document["studies"])
        _create_round_trip_yaml().dump(document, output)
    except YAMLError as error:
        raise ConfigError("The forms cannot change this config. Edit it as text.") from error
    return _restore_comments(config_text, output.getvalue())


def _to_yaml_node(value: Any) -> Any:
    """Convert a value for ruamel.yaml. Lists, and mappings without nested ones, use flow style."""
    if value is None:
        return PlainScalarString("null")
    if isinstance(value, dict):
        mapping = CommentedMap(
            (_to_yaml_node(key), _to_yaml_node(child)) for key, child in value.items()
        )
        if not any(isinstance(child, dict) for child in value.values()):
            mapping.fa.set_flow_style()
        return mapping
    if isinstance(value, list):
        sequence = CommentedSeq(map(_to_yaml_node, value))
        sequence.fa.set_flow_style()
        return sequence
    if _PLAIN_SCALAR_PATTERN.fullmatch(value) and value not in YAML_NULL_TOKENS:
        return PlainScalarString(value)
    return DoubleQuotedScalarString(value)


def _assign_value(mapping: CommentedMap, key: str, value: Any) -> None:
    """Set `mapping[key]`, changing only the nested values that differ.

    A nested mapping with an anchor or a merge key is shared with another study, so it is replaced
    rather than modified.
    """
    current = dict(mapping.non_merged_items()).get(key)
    is_unshared = (
        isinstance(current, CommentedMap) and not current.anchor.value and not current.merge
    )
    if is_unshared and current and isinstance(value, dict) and value:
        for removed_key in current.keys() - value.keys():
            del current[removed_key]
        for child_key, child in value.items():
            _assign_value(current, child_key, child)
        return
    node = _to_yaml_node(value)
    if current != node:
        mapping[_to_yaml_node(key)] = node


def _remove_key(study: CommentedMap, key: str) -> None:
    """Delete a key, or set it to null where studies share keys through an anchor.

    Deleting a key does not remove the value that a merge key (`<<`) supplies.
    """
    if key not in study:
        return
    if study.anchor.value or any(key in parent for parent in study.merge):
        _assign_value(study, key, None)
    else:
        del study[key]


def _extract_comments(yaml_text: str) -> list[str]:
    """Return each line's comment, or "" if it has none. A `#` inside a scalar starts no comment."""
    characters = list(yaml_text)
    for token in YAML(typ="safe", pure=True).scan(yaml_text):
        if isinstance(token, ScalarToken):
            span = slice(token.start_mark.index, token.end_mark.index)
            characters[span] = yaml_text[span].replace("#", " ")
    comments = []
    for line in "".join(characters).split("\n"):
        _, marker, comment = line.partition("#")
        comments.append((marker + comment).rstrip())
    return comments


def _restore_comments(original_text: str, edited_text: str) -> str:
    """Reinsert the comments that ruamel.yaml drops with a removed value, at that value's line."""
    original_lines = original_text.split("\n")
    edited_lines = edited_text.split("\n")
    comments = _extract_comments(original_text)
    missing_counts = Counter(filter(None, comments)) - Counter(_extract_comments(edited_text))

    lines = []
    matcher = SequenceMatcher(None, original_lines, edited_lines, autojunk=False)
    for operation, original_start, original_end, edited_start, edited_end in matcher.get_opcodes():
        lines += edited_lines[edited_start:edited_end]
        if operation == "equal":
            continue
        for index in range(original_start, original_end):
            comment = comments[index]
            if missing_counts[comment] > 0:
                missing_counts[comment] -= 1
                indentation = original_lines[index].removesuffix(original_lines[index].lstrip())
                lines.append(indentation + comment)
    return "\n".join(lines).rstrip("\n") + "\n"
