"""The form in the sidebar. A field writes to the config only when the user changes its value."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from htmltools import HTML, Tag, TagChild, tags
from shiny import Inputs, Outputs, reactive, render, ui

from beyondmeans.app.forms.field_catalog import FIELDS, SECTIONS
from beyondmeans.app.forms.field_lookup import (
    find_error_field,
    format_message_html,
    list_keys_without_field,
    list_missing_field_labels,
)
from beyondmeans.app.forms.form_fields import (
    EntryDialog,
    FieldView,
    FormField,
    InputControl,
    MappingField,
)
from beyondmeans.app.forms.study_draft import StudyDraft
from beyondmeans.app.pages import uploads, widgets
from beyondmeans.app.pages.page_state import PageState, create_reactive_value, set_if_changed
from beyondmeans.errors import BeyondMeansError

# Above Shiny's default of 0, so that typed text is saved before a run that the same click starts.
_EDIT_PRIORITY = 1


def _get_output_id(field: FormField) -> str:
    return f"field_{FIELDS.index(field)}"


def _get_error_output_id(field: FormField) -> str:
    return f"{_get_output_id(field)}_error"


def render_form() -> list[TagChild]:
    """Render the form's sections, with an empty output for each field."""
    panels = []
    for title, fields in SECTIONS.items():
        children = [_render_field_container(field) for field in fields]
        if title == "Files":
            file_input = uploads.render_file_input("additional_data", "Add a file to choose from")
            children.append(ui.div(file_input, class_="field"))
        panels.append(ui.accordion_panel(title, *children))
    return [ui.accordion(*panels, id="sections"), ui.output_ui("keys_without_field")]


def _render_field_container(field: FormField) -> Tag:
    return ui.div(
        ui.output_ui(_get_output_id(field)),
        ui.output_ui(_get_error_output_id(field)),
        class_="field narrow" if field.is_narrow else "field",
        data_key=field.key,
    )


def register_form(
    inputs: Inputs, outputs: Outputs, state: PageState, dialogs: widgets.DialogManager
) -> None:
    """Register the outputs and the input handlers of all fields with the current session."""
    controllers = [_FieldController(field, inputs, outputs, state, dialogs) for field in FIELDS]

    @reactive.effect
    def show_check_error() -> None:
        error_field, message = _locate_check_error(state)
        for controller in controllers:
            controller.set_error(message if controller.field is error_field else "")
        for title, fields in SECTIONS.items():
            if error_field in fields:
                ui.update_accordion_panel("sections", title, show=True)

    @reactive.effect
    @reactive.event(inputs.additional_data)
    def store_additional_file() -> None:
        try:
            uploads.store_uploaded_file(state.project, inputs.additional_data()[0])
        except BeyondMeansError as error:
            widgets.show_warning(str(error))

    @render.ui
    def keys_without_field() -> TagChild:
        draft = state.get_draft()
        keys = list_keys_without_field(draft) if draft else []
        if not keys:
            return None
        link = widgets.render_event_button("the config file", "edit_config", class_="link")
        return ui.p("Also set, in ", link, f": {', '.join(keys)}.", class_="hint form-footer")


def _locate_check_error(state: PageState) -> tuple[FormField | None, str]:
    """Return the field at which to display the check's error, and the message.

    No error is displayed in the form while a required field is empty.
    """
    draft = state.get_draft()
    check = state.latest_check()
    if not draft or not check or not check.error or list_missing_field_labels(draft):
        return None, ""
    return find_error_field(check.error, draft), str(check.error)


@dataclass(frozen=True)
class _StudyFieldView:
    """A field's view, with the study that it belongs to. The defaults describe a hidden field."""

    study_name: str = ""
    view: FieldView | None = None


class _FieldController:
    """Keeps one field in the browser and its key in the config synchronized.

    The field is rendered again only if the config differs from what the browser displays, so an
    edit does not replace the input in which the user is typing.
    """

    def __init__(
        self,
        field: FormField,
        inputs: Inputs,
        outputs: Outputs,
        state: PageState,
        dialogs: widgets.DialogManager,
    ) -> None:
        self.field = field
        self._inputs = inputs
        self._state = state
        self._dialogs = dialogs
        # The input id and the view of the last render.
        self._rendered = create_reactive_value((widgets.generate_input_id(), _StudyFieldView()))
        # The view of the last render, updated with the user's edits since then.
        self._displayed = create_reactive_value(_StudyFieldView())
        self._error_message = create_reactive_value("")
        # An input sends its initial value when it is rendered, which must not count as an edit.
        self._has_received_initial_value = False

        reactive.effect(self._update_view)
        if isinstance(field, MappingField):
            self._register_handler("", partial(self._show_entry_dialog, field))
            self._register_handler(widgets.REMOVE_INPUT_SUFFIX, partial(self._remove_entry, field))
        else:
            self._register_handler("", self._handle_input)
        outputs(id=_get_output_id(field), suspend_when_hidden=False)(render.ui(self._render_field))
        outputs(id=_get_error_output_id(field), suspend_when_hidden=False)(
            render.ui(self._render_error)
        )

    def set_error(self, message: str) -> None:
        """Display `message` below the field, or no message if it is empty."""
        set_if_changed(self._error_message, message)

    def _update_view(self) -> None:
        draft = self._state.get_draft()
        expected = _StudyFieldView()
        if draft:
            expected = _StudyFieldView(draft.name, self.field.build_view(draft))
        if expected != self._displayed():
            self._has_received_initial_value = False
            self._displayed.set(expected)
            self._rendered.set((widgets.generate_input_id(), expected))

    def _register_handler(self, id_suffix: str, handler: Callable[[StudyDraft, Any], None]) -> None:
        """Call `handler` with each value of the rendered input whose id ends in `id_suffix`."""

        @reactive.effect(priority=_EDIT_PRIORITY)
        def handle_value() -> None:
            input_id, rendered = self._rendered()
            browser_value = self._inputs[input_id + id_suffix]()
            with reactive.isolate():
                draft = self._state.get_draft()
                if draft is None or draft.name != rendered.study_name:
                    return
                try:
                    handler(draft, browser_value)
                except BeyondMeansError as error:
                    widgets.show_warning(str(error))

    def _handle_input(self, draft: StudyDraft, browser_value: Any) -> None:
        if not self._has_received_initial_value:
            self._has_received_initial_value = True
            return
        displayed = self._displayed()
        control = displayed.view
        if not isinstance(control, InputControl):
            return
        value = control.parse_value(browser_value)
        if value != control.value:
            self._displayed.set(replace(displayed, view=replace(control, value=value)))
            self._state.update_study(draft.name, self.field.build_changes(draft, value))

    def _remove_entry(self, field: MappingField, draft: StudyDraft, name: str) -> None:
        self._state.update_study(draft.name, field.build_removal(draft, name))

    def _show_entry_dialog(self, field: MappingField, draft: StudyDraft, name: str) -> None:
        dialog = field.build_dialog(draft, name)
        base_text = self._state.config_text()
        controls_by_id = {widgets.generate_input_id(): control for control in dialog.all_controls}

        def save_entry() -> None:
            values = [
                control.parse_value(self._inputs[input_id]())
                for input_id, control in controls_by_id.items()
            ]
            self._state.update_study(draft.name, dialog.build_changes(*values), base_text)

        body = _render_dialog_body(dialog, controls_by_id)
        self._dialogs.show_dialog(dialog.title, *body, confirm_label="Save", on_confirm=save_entry)

    def _render_field(self) -> TagChild:
        input_id, rendered = self._rendered()
        if rendered.view is None:
            return None
        return ui.div(
            widgets.render_field_view(rendered.view, input_id),
            _render_help_button(self.field),
            ui.div(self.field.hint, class_="hint") if self.field.hint else None,
            class_="control",
        )

    def _render_error(self) -> TagChild:
        return widgets.render_error(self._error_message())


def _render_help_button(field: FormField) -> Tag:
    button = tags.button("?", type="button", class_="help", aria_label=f"About {field.label}")
    return ui.tooltip(button, HTML(format_message_html(field.help_text)), placement="right")


def _render_dialog_body(dialog: EntryDialog, controls_by_id: dict[str, InputControl]) -> list[Tag]:
    """Render a dialog's instructions and inputs. `controls_by_id` is in `all_controls` order."""
    elements = [
        widgets.render_field_view(control, input_id) for input_id, control in controls_by_id.items()
    ]
    basic_count = len(dialog.controls)
    body = [ui.p(dialog.instructions, class_="muted"), *elements[:basic_count]]
    if dialog.advanced_controls:
        is_expanded = any(control.value for control in dialog.advanced_controls)
        summary = tags.summary(dialog.advanced_title)
        body.append(tags.details(summary, elements[basic_count:], open=is_expanded))
    return body
