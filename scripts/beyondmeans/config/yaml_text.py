"""YAML parsing in which every scalar is a string, so that `No` and `01` remain labels."""

import codecs
import io
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from beyondmeans.errors import ConfigError

MAX_YAML_VALUES = 1_000_000
MAX_YAML_DEPTH = 50

YAML_NULL_TOKENS = ("null", "Null", "NULL", "~")
YAML_MERGE_KEY = "<<"

# The group matches indentation and quoted scalars, whose tabs are significant.
_TAB_PATTERN = re.compile(r"""(^[ \t]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')|\t""", re.MULTILINE)


class _YamlStructureError(MarkedYAMLError):
    """A document with valid syntax that breaks a rule or limit of `parse_yaml`."""

    def __init__(self, problem: str, event: Any) -> None:
        super().__init__(problem=problem, problem_mark=event.start_mark)


def parse_yaml(text: str | bytes, location: str) -> Any:
    """Parse one YAML document into dicts, lists and strings. An empty document gives None.

    An unquoted `null` or `~` is None as the value of a key, and a string elsewhere. Aliases and
    merge keys (`<<`) are resolved.

    Args:
        text: The document. Bytes are UTF-8, or UTF-16 with a byte order mark.
        location: The name of the document in error messages.

    Raises:
        ConfigError: For invalid syntax, a duplicate key, or a document that exceeds
            `MAX_YAML_VALUES` or `MAX_YAML_DEPTH` with its aliases expanded.
    """
    try:
        if isinstance(text, bytes):
            is_utf16 = text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            text = text.decode("utf-16" if is_utf16 else "utf-8-sig")
        return _DocumentBuilder(_iter_events(text)).build_document()
    except (UnicodeDecodeError, ReaderError) as error:
        raise ConfigError(f"{location} is not YAML text. Save it as UTF-8.") from error
    except MarkedYAMLError as error:
        line_index = error.problem_mark.line if error.problem_mark else 0
        line = "".join(str(text).splitlines()[line_index : line_index + 1])
        message = f"{location}, line {line_index + 1}, is not valid YAML: {error.problem}."
        if not isinstance(error, _YamlStructureError):
            message += _suggest_syntax_fix(str(error.problem), line)
        raise ConfigError(message) from error


def quote_yaml_string(text: str) -> str:
    """Return `text` as a double-quoted YAML scalar on one line, with control characters escaped."""
    if text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'  # the emitter is slow, and a draft config quotes thousands of names
    yaml: Any = YAML(typ="safe", pure=True)
    yaml.default_style = '"'
    yaml.width = sys.maxsize
    stream = io.StringIO()
    yaml.dump(text, stream)
    return stream.getvalue().strip()


def _iter_events(text: str) -> Iterator[Any]:
    if "\t" in text:  # YAML allows a tab between tokens, but the parser accepts only spaces
        text = _TAB_PATTERN.sub(lambda match: match[1] or " ", text)
    try:
        # The optional C parser is faster, but rejects valid YAML such as `[q1:q20]`.
        yield from YAML(typ="base", pure=True).parse(text)
    except (AssertionError, ValueError, OverflowError) as error:
        # The parser raises these for an unknown %YAML version, or an escape beyond Unicode.
        raise MarkedYAMLError(problem=str(error)) from error


def _suggest_syntax_fix(problem: str, line: str) -> str:
    if re.search(r"[\[,:] *\*", line):
        return ' Put quotes around a name that starts with a star: "*_pre".'
    if "any token" in problem and "\t" in line:
        return " Indent with spaces, not tabs."
    if "any token" in problem or re.search(r"\w ?[\[{?]|: .*: ", line):
        return ' Put quotes around a name that holds brackets or other punctuation: "mood[SQ001]".'
    return ""


@dataclass(frozen=True, slots=True)
class _ParsedNode:
    """A YAML value, with its size and nesting depth after its aliases are expanded."""

    value: Any
    size: int = 1
    depth: int = 0
    is_null: bool = False


class _DocumentBuilder:
    """Builds Python values from parser events, and enforces the limits in the same pass.

    Aliases of aliases let a few lines denote billions of values (the "billion laughs" attack), so
    the limits apply to the expanded document.
    """

    def __init__(self, event_stream: Iterator[Any]) -> None:
        self._events = event_stream
        self._nodes_by_anchor: dict[str, _ParsedNode] = {}
        self._value_count = 0

    def build_document(self) -> Any:
        """Consume all events, and return the value of the only document."""
        root = None
        for event in self._events:
            if not isinstance(event, events.DocumentStartEvent):
                continue
            if root is not None:
                raise _YamlStructureError("expected one document, but found a second", event)
            root = self._build_node(next(self._events), depth=0)
        return None if root is None else root.value

    def _build_node(self, event: Any, depth: int) -> _ParsedNode:
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._nodes_by_anchor:
                problem = f"the alias '*{event.anchor}' is undefined"  # or is an unquoted glob
                raise MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
            node = self._nodes_by_anchor[event.anchor]
            self._check_limits(event, node.size, depth + node.depth)
            return node
        if isinstance(event, events.ScalarEvent):
            self._check_limits(event, 1, depth)
            is_null = event.value in YAML_NULL_TOKENS and not event.style
            node = _ParsedNode(event.value, is_null=is_null)
        else:
            self._check_limits(event, 1, depth + 1)
            node = self._build_collection(event, depth + 1)
        if event.anchor in self._nodes_by_anchor:
            raise _YamlStructureError(f"the anchor '&{event.anchor}' is defined twice", event)
        if event.anchor:
            self._nodes_by_anchor[event.anchor] = node
        return node

    def _build_collection(self, start_event: Any, depth: int) -> _ParsedNode:
        child_events = []
        children = []
        for event in self._events:
            if isinstance(event, events.CollectionEndEvent):
                break
            child_events.append(event)
            children.append(self._build_node(event, depth))
        value: Any
        if isinstance(start_event, events.MappingStartEvent):
            value = _build_mapping(child_events[::2], children[::2], children[1::2])
        else:
            value = [child.value for child in children]
        return _ParsedNode(
            value,
            size=1 + sum(child.size for child in children),
            depth=1 + max((child.depth for child in children), default=0),
        )

    def _check_limits(self, event: Any, added_value_count: int, depth: int) -> None:
        self._value_count += added_value_count
        if self._value_count > MAX_YAML_VALUES:
            problem = f"with its aliases expanded, it has more than {MAX_YAML_VALUES:,} values"
            raise _YamlStructureError(problem, event)
        if depth > MAX_YAML_DEPTH:
            raise _YamlStructureError(f"it is nested more than {MAX_YAML_DEPTH} levels deep", event)


def _build_mapping(
    key_events: list[Any], keys: list[_ParsedNode], values: list[_ParsedNode]
) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for event, key_node, value_node in zip(key_events, keys, values, strict=True):
        key = key_node.value
        if not isinstance(key, str):
            raise _YamlStructureError("expected text as a key, but found a list or map", event)
        if key in mapping:
            raise _YamlStructureError(f"the key '{key}' is given twice", event)
        # The parser reads `{test:, ...}` as the key "test:", which would silently match nothing.
        is_plain = isinstance(event, events.ScalarEvent) and not event.style
        if is_plain and key.endswith(":") and value_node.value == "":
            raise _YamlStructureError(f"expected a space after the colon of '{key}'", event)
        mapping[key] = None if value_node.is_null else value_node.value
    return _apply_merge_key(mapping)


def _apply_merge_key(mapping: dict[str, Any]) -> dict[str, Any]:
    """Add the entries of the maps under `<<`. Explicit keys win, and then earlier maps."""
    merge_value = mapping.get(YAML_MERGE_KEY)
    parents = merge_value if isinstance(merge_value, list) else [merge_value]
    if not all(isinstance(parent, dict) for parent in parents):
        return mapping
    del mapping[YAML_MERGE_KEY]
    return {key: value for source in [*reversed(parents), mapping] for key, value in source.items()}
