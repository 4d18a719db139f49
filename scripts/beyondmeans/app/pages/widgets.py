"""Renders the HTML elements that the pages share: buttons, messages, inputs, dialogs and templates.

Column names and labels come from the user's files, so all text is escaped.
"""

from collections.abc import Callable
from itertools import count
from typing import Any

from htmltools import HTML, Tag, TagChild, tags
from jinja2 import Environment, PackageLoader, StrictUndefined
from shiny import Inputs, reactive, render, ui

from beyondmeans.app.forms.field_lookup import format_message_html
from beyondmeans.app.forms.form_fields import EntryList, FieldView, InputControl, ReadOnlyValue
from beyondmeans.app.forms.study_draft import to_string_list
from beyondmeans.app.pages.page_state import LONG_NOTIFICATION_SECONDS, create_reactive_value
from beyondmeans.errors import BeyondMeansError
from beyondmeans.report.rendering import (
    format_compact,
    format_count,
    format_number,
    format_percent,
)
from beyondmeans.text import format_list, pluralize

SECONDARY_BUTTON_CLASS = "btn btn-outline-secondary"
SMALL_BUTTON_CLASS = f"{SECONDARY_BUTTON_CLASS} btn-sm"
REMOVE_INPUT_SUFFIX = "_remove"

_MAX_DROPDOWN_OPTIONS = 5000
_INPUT_ID_COUNTER = count()

_TEMPLATE_ENVIRONMENT = Environment(
    loader=PackageLoader("beyondmeans.app"), autoescape=True, undefined=StrictUndefined
)
_TEMPLATE_ENVIRONMENT.filters.update(
    format_compact=format_compact,
    format_count=format_count,
    format_list=format_list,
    format_message=format_message_html,
    format_number=format_number,
    format_percent=format_percent,
    pluralize=pluralize,
)


def render_template(template_name: str, **context: Any) -> HTML:
    """Render a Jinja template of `app/templates/`. These hold the parts that have no inputs."""
    return HTML(_TEMPLATE_ENVIRONMENT.get_template(template_name).render(**context))


def generate_input_id() -> str:
    """Return a unique input id, so that a late value is never attributed to a newer input."""
    return f"control_{next(_INPUT_ID_COUNTER)}"


def render_event_button(label: TagChild, input_id: str, value: str = "", **attributes: Any) -> Tag:
    """Render a button that sends `value` to the input `input_id` on every click (see app.js)."""
    return tags.button(label, type="button", data_send=input_id, value=value, **attributes)


def render_menu_item(label: str, input_id: str, value: str = "") -> Tag:
    return render_event_button(label, input_id, value, class_="dropdown-item")


def render_menu(label: TagChild, items: list[Tag], button_class: str, **attributes: Any) -> Tag:
    """Render a dropdown menu. `attributes` apply to the button that opens it."""
    button = tags.button(
        label, class_=f"{button_class} dropdown-toggle", data_bs_toggle="dropdown", **attributes
    )
    return ui.div(button, ui.div(*items, class_="dropdown-menu"), class_="dropdown")


def render_error(message: str) -> Tag | None:
    """Render an error message, or nothing if `message` is empty."""
    if not message:
        return None
    return ui.div(HTML(format_message_html(message)), class_="message error", role="alert")


def show_warning(message: str) -> None:
    """Show a temporary notification."""
    content = ui.span(HTML(format_message_html(message)), role="alert")
    ui.notification_show(content, type="warning", duration=LONG_NOTIFICATION_SECONDS)


def render_field_view(view: FieldView, input_id: str) -> Tag:
    """Render the view of a field, or a control of a dialog, bound to `input_id`."""
    if isinstance(view, EntryList):
        return _render_entry_list(view, input_id)
    if isinstance(view, ReadOnlyValue):
        return _render_read_only_value(view)
    return _render_input(view, input_id)


def _render_input(control: InputControl, input_id: str) -> Tag:
    values = to_string_list(control.value)
    if control.kind in ("text", "numbers"):
        return ui.input_text(
            input_id,
            control.label,
            ", ".join(values),
            placeholder=control.placeholder,
            width="100%",
        )
    selected_choices = {value: control.choices.get(value, value) for value in values}
    if control.kind == "select":
        choices = control.choices | selected_choices
        return ui.input_select(
            input_id, control.label, choices, selected=control.value, width="100%"
        )
    selectize_options: Any = {
        "placeholder": control.placeholder,
        "create": control.allows_custom_values,
        "delimiter": "\t",  # a column name may contain commas
        "selectOnTab": False,
        "maxOptions": _MAX_DROPDOWN_OPTIONS,
    }
    return ui.input_selectize(
        input_id,
        control.label,
        # Selectize orders the selected values as the choices are ordered, so they must come first.
        selected_choices | control.choices,
        selected=list(selected_choices),
        multiple=True,
        width="100%",
        options=selectize_options,
    )


def _render_entry_list(entry_list: EntryList, input_id: str) -> Tag:
    """Render entries with buttons that send an entry's name.

    The buttons that add and edit send to `input_id`, and those that remove send to `input_id`
    followed by `REMOVE_INPUT_SUFFIX`.
    """
    remove_id = input_id + REMOVE_INPUT_SUFFIX
    rows = [
        tags.li(
            ui.div(tags.b(name), " ", description),
            render_event_button("Edit", input_id, name, class_="link", aria_label=f"Edit {name}"),
            render_event_button(
                "Remove", remove_id, name, class_="link", aria_label=f"Remove {name}"
            ),
        )
        for name, description in entry_list.descriptions.items()
    ]
    if entry_list.name_choices is None:
        add_button = render_event_button(entry_list.add_label, input_id, class_=SMALL_BUTTON_CLASS)
    else:
        items = [render_menu_item(name, input_id, name) for name in entry_list.name_choices]
        add_button = render_menu(
            entry_list.add_label, items, SMALL_BUTTON_CLASS, disabled=not items
        )
    return ui.div(
        ui.div(entry_list.label, class_="control-label"),
        tags.ul(rows, class_="entries"),
        add_button,
        role="group",
        aria_label=entry_list.label,
    )


def _render_read_only_value(value: ReadOnlyValue) -> Tag:
    return ui.div(
        ui.div(value.label, class_="control-label"),
        ui.div(value.text),
        render_event_button("Edit in the config file", "edit_config", class_="link"),
    )


class DialogManager:
    """Shows one modal dialog at a time, and runs its action when the user confirms.

    If the action raises a BeyondMeansError, the dialog stays open and displays the message.
    """

    def __init__(self, inputs: Inputs) -> None:
        self._on_confirm: Callable[[], None] | None = None
        self._error_message = create_reactive_value("")
        reactive.effect(reactive.event(inputs.confirm)(self._handle_confirmation))

        @render.ui
        def dialog_error() -> TagChild:
            return render_error(self._error_message())

    def show_dialog(
        self,
        title: str,
        *body: TagChild,
        confirm_label: str,
        on_confirm: Callable[[], None],
        is_wide: bool = False,
    ) -> None:
        self._on_confirm = on_confirm
        self._error_message.set("")
        footer = [
            ui.output_ui("dialog_error"),
            ui.modal_button("Cancel", class_="btn-outline-secondary"),
            render_event_button(confirm_label, "confirm", class_="btn btn-primary"),
        ]
        ui.modal_show(
            ui.modal(*body, title=title, footer=footer, size="xl" if is_wide else "m", fade=False)
        )

    def show_error(self, error: BeyondMeansError) -> None:
        self._error_message.set(str(error))

    def close_dialog(self) -> None:
        self._on_confirm = None
        ui.modal_remove()

    def _handle_confirmation(self) -> None:
        try:
            if self._on_confirm:
                self._on_confirm()
        except BeyondMeansError as error:
            self.show_error(error)
        else:
            self.close_dialog()
