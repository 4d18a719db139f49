"""Conversion of pydantic's validation errors to messages that name the key, value and rule."""

import re
import reprlib

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from beyondmeans.config.base import FieldError
from beyondmeans.errors import ConfigError

# In an error's `loc`, pydantic inserts the name of each member of a union among the keys.
_UNION_MEMBER_PATTERN = re.compile(
    r"str|ModeratorColumnConfig|\[key\]|(list|dict|function-[a-z]+|lax-or-strict)\[.*\]"
)
_MAP_DESCRIPTION = "a map, as in {key: value}"
# By pydantic's error type, where its own message uses Python's terms.
_EXPECTED_TYPES = {
    "model_type": _MAP_DESCRIPTION,
    "dict_type": _MAP_DESCRIPTION,
    "list_type": "a list",
    "string_type": "text",
    "path_type": "a path",
    "float_type": "a number",
    "float_parsing": "a number",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
}
_VALUE_FORMATTER = reprlib.Repr(maxlevel=3, maxdict=6, maxlist=6, maxstring=80, maxother=80)


def to_config_error(error: ValidationError, location: str) -> ConfigError:
    """Convert the first problem in a pydantic error to a `ConfigError` with its dotted `key`.

    Args:
        location: The prefix of the message, such as the file name and the study id.
    """
    all_details = error.errors()
    details = _select_details(all_details)
    key_path = _get_key_path(details)
    key = ".".join(key_path)
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, FieldError):
        message = f"`{key}`: {cause}" if key else str(cause)
        key_path.append(cause.key)
    elif details["type"] == "missing":
        message = f"`{key}` is missing, but is required. Add it"
    else:
        subject = f"`{key}`" if key else "the top level"
        value = _VALUE_FORMATTER.repr(details["input"])
        message = f"{subject} is {value}, but {_describe_requirement(details, all_details)}"
    if key == "clusters":
        message += ". For schools and other sampling units, the key is `nested_in`"
    if not message.endswith((".", "?")):
        message += "."
    return ConfigError(f"{location}: {message}", key=".".join(key_path) or None)


def _select_details(all_details: list[ErrorDetails]) -> ErrorDetails:
    """Return the most specific error of the first invalid key.

    A union has an error for each of its members. The deepest one, and then one that is not a type
    mismatch, belongs to the member that the user most likely intended.
    """
    first_key = all_details[0]["loc"][:1]
    return max(
        (details for details in all_details if details["loc"][:1] == first_key),
        key=lambda details: (len(details["loc"]), not details["type"].endswith("_type")),
    )


def _get_key_path(details: ErrorDetails) -> list[str]:
    parts = map(str, details["loc"])
    return [part for part in parts if not _UNION_MEMBER_PATTERN.fullmatch(part)]


def _describe_requirement(details: ErrorDetails, all_details: list[ErrorDetails]) -> str:
    """Return what was expected of the value, as a clause that starts with "should"."""
    if details["type"] not in _EXPECTED_TYPES:
        # For example "Input should be less than 1", or "Value error, should name one column".
        clause = re.sub(r"^.*?\b(?=should )", "", details["msg"])
        return clause.replace(" after validation", "")
    key_path = _get_key_path(details)
    expected_types = dict.fromkeys(
        _EXPECTED_TYPES[alternative["type"]]
        for alternative in all_details
        if alternative["type"] in _EXPECTED_TYPES and _get_key_path(alternative) == key_path
    )
    return f"should be {' or '.join(expected_types)}"
