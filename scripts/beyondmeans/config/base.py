"""The base class, field types and name matching that all config sections share."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from beyondmeans.errors import find_closest_match

T = TypeVar("T")

# The names that other statistical software uses for these keys.
_KEY_SYNONYMS = {
    "person": ("id", "ids", "subject", "participant", "respondent", "paired"),
    "nested_in": ("cluster", "psu", "school", "nested", "random"),
    "weight": ("weights", "wt"),
    "strata": ("stratum",),
    "time": ("wave", "occasion", "visit"),
}
_SCALE_KEYS = ("min", "max", "n_items", "step")


def wrap_scalar_in_list(value: Any) -> Any:
    """Return a string or number as a list of one element, and any other value unchanged."""
    return [value] if isinstance(value, str | int | float) else value


def _convert_whole_number_to_int(value: float) -> float:
    return value if value % 1 else int(value)


OneOrMany = Annotated[list[T], BeforeValidator(wrap_scalar_in_list)]
Number = Annotated[float, AfterValidator(_convert_whole_number_to_int)]


class FieldError(ValueError):
    """An error that a section's model validator attributes to one of the section's keys.

    The message is a sentence that names the key, its value and what was expected. A validator of
    a single value raises a plain `ValueError` that starts with "should" instead, and the loader
    prefixes the key and the value.

    Attributes:
        key: The key at fault, as a dotted path relative to the section.
    """

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class ConfigSection(BaseModel):
    """An immutable set of config keys. It rejects unknown keys, and treats None as unset.

    The docstrings of a subclass and of its fields are user documentation: they appear in
    docs/config.md, in the JSON Schema and in the application.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _normalize_input(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        known_keys = cls.model_fields
        for key in values:
            if key not in known_keys:
                raise FieldError(str(key), _describe_unknown_key(str(key), sorted(known_keys)))
        return {key: _to_builtin_value(value) for key, value in values.items() if value is not None}


def _describe_unknown_key(key: str, known_keys: list[str]) -> str:
    synonyms = (known for known in known_keys if key.lower() in _KEY_SYNONYMS.get(known, ()))
    sentences = [f"unknown key '{key}'."]
    if ":" in key:
        sentences.append("Put a space after the colon.")
    elif key in _SCALE_KEYS and "scale" in known_keys:
        sentences.append(f"It belongs under `scale`; in a study sheet, write `scale.{key}`.")
    elif suggestion := next(synonyms, None) or find_closest_match(key, known_keys):
        sentences.append(f"Did you mean '{suggestion}'?")
    sentences.append(f"Expected one of: {', '.join(known_keys)}.")
    return " ".join(sentences)


def _to_builtin_value(value: Any) -> Any:
    """Convert NumPy values and tuples to built-in scalars and lists, and `True` to "true"."""
    if type(value) in (str, int, float):
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {_to_builtin_value(key): _to_builtin_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_to_builtin_value(item) for item in value]
    if isinstance(value, bool):
        return str(value).lower()
    return value


def normalize_name(name: str) -> str:
    """Return the key by which names in a config are compared: stripped and case-folded."""
    return name.strip().casefold()


def is_same_name(first: str, second: str) -> bool:
    """Return whether two names are equal, ignoring case and surrounding whitespace."""
    return normalize_name(first) == normalize_name(second)


def contains_name(names: Iterable[str], name: str) -> bool:
    """Return whether `name` is among `names`, ignoring case and surrounding whitespace."""
    return normalize_name(name) in map(normalize_name, names)


def find_duplicate(names: Iterable[str]) -> str | None:
    """Return the first name that occurs more than once, or None."""
    return next((name for name, count in Counter(names).items() if count > 1), None)


def list_configured[Value](*values: Value | None) -> list[Value]:
    """Return the values of optional keys as a list, without those that are None or empty."""
    return [value for value in values if value]
