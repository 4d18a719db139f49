"""The types of form field, each of which edits one config key, and the views that they build.

A view is a plain value that describes what to display. Views compare by equality, so the page
renders a field again only when its view changes. A field's help text, default and fixed choices
come from the config schema.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from beyondmeans.app.forms.study_draft import (
    ALL_LAYOUTS,
    DATA_FILE_LAYOUTS,
    Choices,
    StudyDraft,
    drop_empty_values,
    format_config_value,
    to_mapping,
    to_string_list,
)
from beyondmeans.app.project.config_editing import StudyKeys
from beyondmeans.config.base import ConfigSection
from beyondmeans.config.study import StudyConfig

type InputKind = Literal["select", "multiselect", "text", "numbers"]
type InputValue = str | list[str]

# A comma separates numbers only before whitespace or at the end. A decimal comma, as in `2,5`,
# therefore stays in one value, which validation rejects.
_NUMBER_SEPARATOR_PATTERN = re.compile(r",(\s|$)|;")


@dataclass(frozen=True)
class InputControl:
    """The view of one input element.

    Attributes:
        allows_custom_values: Whether a multiselect accepts typed values that are not in `choices`.
    """

    label: str
    kind: InputKind = "text"
    value: InputValue = ""
    choices: Choices = field(default_factory=dict)
    placeholder: str = ""
    allows_custom_values: bool = False

    def parse_value(self, browser_value: Any) -> InputValue:
        """Convert the value that the browser sent to the form that the config stores."""
        if self.kind == "multiselect":
            return list(browser_value or ())
        text = str(browser_value or "").strip()
        if self.kind == "numbers":
            return _NUMBER_SEPARATOR_PATTERN.sub(" ", text).split()
        return text


@dataclass(frozen=True)
class EntryList:
    """The view of a key whose value is a mapping, each entry of which is edited in a dialog.

    Attributes:
        descriptions: A one-line description of each entry, by name.
        add_label: Label of the button that adds an entry.
        name_choices: The possible names of a new entry, if an entry is named after a column.
    """

    label: str
    descriptions: dict[str, str]
    add_label: str
    name_choices: Choices | None = None


@dataclass(frozen=True)
class ReadOnlyValue:
    """The view of a value whose structure the field's input cannot represent."""

    label: str
    text: str


type FieldView = InputControl | EntryList | ReadOnlyValue


@dataclass(frozen=True)
class EntryDialog:
    """The view of a modal dialog that edits one entry of a mapping.

    Attributes:
        build_changes: Takes the value of each of `all_controls` as a positional argument, and
            returns the study keys to set. It raises ConfigError if the values are inconsistent.
        advanced_controls: Controls in a section that is collapsed unless one of them has a value.
        advanced_title: Title of that section.
    """

    title: str
    instructions: str
    controls: list[InputControl]
    build_changes: Callable[..., StudyKeys]
    advanced_controls: Sequence[InputControl] = ()
    advanced_title: str = ""

    @property
    def all_controls(self) -> list[InputControl]:
        return [*self.controls, *self.advanced_controls]


def _flatten_annotation(annotation: Any) -> list[Any]:
    """Return a type annotation and, recursively, all its type arguments."""
    annotations = [annotation]
    for argument in get_args(annotation):
        annotations += _flatten_annotation(argument)
    return annotations


def _get_schema_field(dotted_key: str, section: type[ConfigSection] = StudyConfig) -> FieldInfo:
    """Return the pydantic definition of a config key such as `scale.min`."""
    key, _, nested_key = dotted_key.partition(".")
    schema_field = section.model_fields[key]
    if not nested_key:
        return schema_field
    nested_section = next(
        annotation
        for annotation in _flatten_annotation(schema_field.annotation)
        if isinstance(annotation, type) and issubclass(annotation, ConfigSection)
    )
    return _get_schema_field(nested_key, nested_section)


def get_literal_choices(dotted_key: str, choice_labels: Mapping[str, str]) -> Choices:
    """Return the values of a key's `Literal` type, if it has one, labeled by `choice_labels`."""
    for annotation in _flatten_annotation(_get_schema_field(dotted_key).annotation):
        if get_origin(annotation) is Literal:
            return {value: choice_labels.get(value, value) for value in get_args(annotation)}
    return {}


def _format_default(dotted_key: str) -> str:
    """Return a key's default as text, or "" unless it is a scalar or a list."""
    default = _get_schema_field(dotted_key).default
    if isinstance(default, list):
        return ", ".join(map(str, default))
    if isinstance(default, str | int | float):
        return str(default)
    return ""


@dataclass(frozen=True)
class FormField:
    """A form field that edits one config key with one input.

    Attributes:
        key: The config key. A nested key has one dot, as in `scale.min`.
        get_choices: Returns the options for a draft. By default they are the key's literal values.
        hint: Text below the input.
        choice_labels: Display labels of the key's literal values.
        layouts: The layouts to which the field applies. A field with a value is always displayed.
        prerequisite_key: A key that must have a value before the field applies.
        is_narrow: Whether the field takes half the width of the form.
        has_mapping_field: Whether a `MappingField` displays this key when its value is a mapping.
    """

    key: str
    label: str
    kind: InputKind = "text"
    get_choices: Callable[[StudyDraft], Choices] | None = None
    _: KW_ONLY
    hint: str = ""
    placeholder: str = ""
    choice_labels: Mapping[str, str] = field(default_factory=dict)
    layouts: Collection[str] = DATA_FILE_LAYOUTS
    prerequisite_key: str = ""
    is_required: bool = False
    allows_custom_values: bool = False
    is_narrow: bool = False
    has_mapping_field: bool = False

    @property
    def help_text(self) -> str:
        return " ".join((_get_schema_field(self.key).description or "").split())

    def is_applicable(self, draft: StudyDraft) -> bool:
        if self.prerequisite_key and not draft.get_value(self.prerequisite_key):
            return False
        return draft.layout in self.layouts

    def is_missing(self, draft: StudyDraft) -> bool:
        """Return whether the field is required for `draft` and has no value."""
        return self.is_required and self.is_applicable(draft) and not draft.get_value(self.key)

    def get_value(self, draft: StudyDraft) -> Any:
        return draft.get_value(self.key)

    def build_view(self, draft: StudyDraft) -> FieldView | None:
        """Return what to display for `draft`, or None to hide the field."""
        value = self.get_value(draft)
        if not value and not self.is_applicable(draft):
            return None
        if self._can_represent(value):
            return self._build_control(draft, value)
        if self.has_mapping_field:
            return None
        return ReadOnlyValue(self.label, format_config_value(value))

    def build_changes(self, draft: StudyDraft, value: InputValue) -> StudyKeys:
        """Return the top-level keys to set when the user enters `value`. None removes a key."""
        key, _, nested_key = self.key.partition(".")
        new_value: Any = value
        if nested_key:
            new_value = drop_empty_values(draft.get_mapping(key) | {nested_key: value})
        if new_value:
            return {key: new_value}
        if key == draft.layout:
            return {key: ""}  # a blank key keeps the layout selected
        return {key: None}

    @property
    def _is_list(self) -> bool:
        return self.kind in ("multiselect", "numbers")

    def _can_represent(self, value: Any) -> bool:
        if not value or isinstance(value, str):
            return True
        return self._is_list and value == to_string_list(value)

    def _build_control(self, draft: StudyDraft, value: Any) -> InputControl:
        default_text = _format_default(self.key)
        if self.get_choices:
            choices = self.get_choices(draft)
        else:
            choices = get_literal_choices(self.key, self.choice_labels)
        if self.kind == "select" and not default_text:
            blank_label = "Choose…" if self.is_required else "None"
            choices = {"": self.placeholder or blank_label} | choices

        if self._is_list:
            value = to_string_list(value)
        elif not value:
            value = default_text if self.kind == "select" else ""
        placeholder = self.placeholder or default_text
        return InputControl(
            self.label, self.kind, value, choices, placeholder, self.allows_custom_values
        )


class LayoutField(FormField):
    """Selects which config key holds the answers. `layout` is not itself a config key."""

    help_text = "Where the answers are in the file. Changing this clears the chosen columns."

    def build_view(self, draft: StudyDraft) -> FieldView | None:
        if not self.is_applicable(draft):
            return None
        return InputControl(self.label, "select", draft.layout, dict(self.choice_labels))

    def build_changes(self, draft: StudyDraft, value: InputValue) -> StudyKeys:
        changes: StudyKeys = dict.fromkeys(
            [*ALL_LAYOUTS, "reverse", "per_item", "min_items", "count"]
        )
        if format_config_value(draft.get_value("time")) in draft.get_mapping("wide"):
            changes["time"] = None  # it names the column that `wide` creates
        scale = dict(draft.get_mapping("scale"))
        scale.pop("n_items", None)
        changes["scale"] = scale or None
        changes[str(value)] = ""
        return changes


class GroupField(FormField):
    """Edits `group`, which is optional when `time` is set: time points are then the groups."""

    def is_missing(self, draft: StudyDraft) -> bool:
        return super().is_missing(draft) and not draft.get_value("time")


class ItemsField(FormField):
    """Edits `items`, and removes each deselected item from `reverse`."""

    def build_changes(self, draft: StudyDraft, value: InputValue) -> StudyKeys:
        changes = super().build_changes(draft, value)
        new_draft = replace(draft, keys=draft.keys | changes)
        deselected_items = draft.get_selected_items().keys() - new_draft.get_selected_items().keys()
        reversed_items = draft.get_list("reverse")
        remaining_items = [item for item in reversed_items if item not in deselected_items]
        if remaining_items != reversed_items:
            changes["reverse"] = remaining_items or None
        return changes


class PersonField(FormField):
    """Edits `person`. Unlike an absent key, `[]` declares that no column identifies people."""

    EMPTY_LIST_CHOICE = "[]"

    def get_value(self, draft: StudyDraft) -> Any:
        value = draft.get_value(self.key)
        if value == []:
            return [self.EMPTY_LIST_CHOICE]
        return value

    def build_changes(self, draft: StudyDraft, value: InputValue) -> StudyKeys:
        if not value:
            return {self.key: None}
        return {self.key: [column for column in value if column != self.EMPTY_LIST_CHOICE]}


@dataclass(frozen=True)
class MappingField(FormField):
    """Edits a key whose value maps names to entries, with a dialog for each entry.

    Attributes:
        add_label: Label of the button that adds an entry.
        build_dialog: Takes the draft and an entry's name, which is "" for a new unnamed entry.
        describe_entry: Formats an entry's value on one line.
    """

    _: KW_ONLY
    add_label: str
    build_dialog: Callable[[StudyDraft, str], EntryDialog]
    describe_entry: Callable[[Any], str] = format_config_value

    def get_entries(self, draft: StudyDraft) -> dict[str, Any]:
        return draft.get_mapping(self.key)

    def build_view(self, draft: StudyDraft) -> FieldView | None:
        entries = self.get_entries(draft)
        if not entries and not self.is_applicable(draft):
            return None
        descriptions = {name: self.describe_entry(entry) for name, entry in entries.items()}
        name_choices = self.get_choices(draft) if self.get_choices else None
        return EntryList(self.label, descriptions, self.add_label, name_choices)

    def build_removal(self, draft: StudyDraft, name: str) -> StudyKeys:
        """Return the keys to set in order to remove the entry `name`."""
        entries = dict(self.get_entries(draft))
        entries.pop(name, None)
        return {self.key: entries or None}


class WideBlocksField(MappingField):
    """Edits `wide`, whose entries are nested under the name of the column that it creates."""

    def get_entries(self, draft: StudyDraft) -> dict[str, Any]:
        return to_mapping(next(iter(draft.get_mapping(self.key).values()), None))

    def build_removal(self, draft: StudyDraft, name: str) -> StudyKeys:
        blocks = super().build_removal(draft, name)[self.key]
        if not blocks:
            return {self.key: ""}  # a blank key keeps the layout selected
        created_column = next(iter(draft.get_mapping(self.key)))
        return {self.key: {created_column: blocks}}
