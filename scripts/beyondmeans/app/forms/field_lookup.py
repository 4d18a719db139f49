"""Relates config keys, and the error messages that name them, to the form's fields."""

import re

from markupsafe import Markup, escape

from beyondmeans.app.forms.field_catalog import FIELDS
from beyondmeans.app.forms.form_fields import FormField
from beyondmeans.app.forms.study_draft import StudyDraft
from beyondmeans.errors import BeyondMeansError

_CODE_SPAN_PATTERN = re.compile(r"`([^`]+)`")

# If two fields edit the same key, the first one supplies the label.
_FIELD_LABELS = {field.key: field.label for field in reversed(FIELDS)}
# Messages also name the keys of `scale` without their prefix, and sections as a whole.
_KEY_LABELS = {
    **_FIELD_LABELS,
    **{key.removeprefix("scale."): label for key, label in _FIELD_LABELS.items()},
    "scale": "Lowest and highest answer",
    "long": "A row for each person and item",
}
# The keys that determine which values an answer may take.
_ANSWER_VALUE_KEYS = ("scale", "labels", "off_grid")


def get_key_label(key: str) -> str:
    """Return the label of the field that edits `key`, or `key` itself if no field does."""
    return _KEY_LABELS.get(key, key)


def format_message_html(message: object) -> Markup:
    """Escape a message as HTML, and replace each config key in backticks by its field's label."""
    # A study that is validated without a location has messages that start with ": ".
    text = str(message).removeprefix(": ")
    return Markup(_CODE_SPAN_PATTERN.sub(_format_code_span, str(escape(text))))


def _format_code_span(match: re.Match[str]) -> str:
    """Format a span of the form `key` or `key: value`, which is already escaped."""
    code = match[1]
    key, separator, value = code.partition(": ")
    if key not in _KEY_LABELS or "{" in value:
        return f"<code>{code}</code>"
    if value == "[]":
        value = "none"
    return f"<b>{_KEY_LABELS[key]}</b>{separator}{value}"


def find_error_field(error: BeyondMeansError, draft: StudyDraft) -> FormField | None:
    """Return the visible field for `error.key`, or else for the first key in the message."""
    keys = _CODE_SPAN_PATTERN.findall(str(error))
    if error.key:
        keys.insert(0, error.key)
    if error.rows and error.key == draft.layout:
        # The columns exist but some of their values are invalid, so the scale is the likely cause.
        keys = [key for key in _ANSWER_VALUE_KEYS if key in keys][:1] + keys

    visible_fields = [field for field in FIELDS if field.build_view(draft)]
    for key in keys:
        for field in visible_fields:
            if _is_within_key(key, field.key) or _is_within_key(field.key, key):
                return field
    return None


def _is_within_key(dotted_key: str, parent_key: str) -> bool:
    return dotted_key == parent_key or dotted_key.startswith(f"{parent_key}.")


def list_missing_field_labels(draft: StudyDraft) -> list[str]:
    """Return the labels of the required fields that have no value."""
    return [field.label for field in FIELDS if field.is_missing(draft)]


def list_keys_without_field(draft: StudyDraft) -> list[str]:
    """Return the keys that the study sets and that no field edits."""
    section_keys = sorted({key.partition(".")[0] for key in _FIELD_LABELS if "." in key})
    keys = [key for key in draft.keys if key not in section_keys]
    for section_key in section_keys:
        keys += [f"{section_key}.{key}" for key in draft.get_mapping(section_key)]
    return [key for key in keys if key not in _FIELD_LABELS]
