"""The menus that select, add, copy, rename and remove studies, and the config's text editor."""

from collections.abc import Callable
from functools import partial

from htmltools import TagChild, TagList, tags
from shiny import Inputs, Session, reactive, render, ui

from beyondmeans.app.pages import uploads
from beyondmeans.app.pages.page_state import PageState, create_reactive_value
from beyondmeans.app.pages.widgets import (
    SMALL_BUTTON_CLASS,
    DialogManager,
    generate_input_id,
    render_menu,
    render_menu_item,
)
from beyondmeans.app.project.config_editing import remove_study, rename_study, set_study_keys
from beyondmeans.app.project.project_directory import find_unused_name
from beyondmeans.errors import BeyondMeansError, ConfigError


def register_study_menu(
    inputs: Inputs, session: Session, state: PageState, dialogs: DialogManager
) -> None:
    """Register the output `study_menu` and the handlers of its items with the current session."""
    # The selected study and all study names. An edit that changes neither leaves the menu as it is.
    menu_contents: reactive.Value[tuple[str | None, list[str]]] = create_reactive_value((None, []))

    @reactive.effect
    async def update_menu_contents() -> None:
        study_name = state.get_study_name()
        contents = (study_name, list(state.get_studies()))
        if contents != menu_contents():
            menu_contents.set(contents)
            await session.send_custom_message("update_url", {"study": study_name or ""})

    @render.ui
    def study_menu() -> TagChild:
        return _render_menus(*menu_contents())

    @reactive.effect
    @reactive.event(inputs.select_study)
    def select_study() -> None:
        state.requested_study_name.set(inputs.select_study())

    @reactive.effect
    @reactive.event(inputs.study_data)
    async def add_study_from_upload() -> None:
        (upload,) = inputs.study_data()
        try:
            study_name, keys = await uploads.infer_uploaded_study(upload)
            base_text = state.config_text()
            config_text, study_name = uploads.add_uploaded_study(
                state.project, base_text, upload, study_name, keys
            )
            state.save_config_text(config_text, base_text)
        except BeyondMeansError as error:
            dialogs.show_error(error)
        else:
            state.requested_study_name.set(study_name)
            dialogs.close_dialog()

    dialog_handlers = {
        "new_study": partial(_show_upload_dialog, dialogs),
        "copy_study": partial(_show_name_dialog, inputs, state, dialogs, is_copy=True),
        "rename_study": partial(_show_name_dialog, inputs, state, dialogs, is_copy=False),
        "remove_study": partial(_show_removal_dialog, state, dialogs),
        "edit_config": partial(_show_config_editor, inputs, state, dialogs),
    }
    for input_id, show_dialog in dialog_handlers.items():
        _register_event_handler(inputs, input_id, show_dialog)


def _register_event_handler(inputs: Inputs, input_id: str, handler: Callable[[], None]) -> None:
    @reactive.effect
    @reactive.event(inputs[input_id])
    def handle_event() -> None:
        handler()


def _render_menus(selected_name: str | None, study_names: list[str]) -> TagList:
    study_items = [render_menu_item(name, "select_study", name) for name in study_names]
    action_items = [render_menu_item("New study from a file…", "new_study")]
    position = ""
    if selected_name is not None:
        position = f"Study {study_names.index(selected_name) + 1} of {len(study_names)}"
        action_items += [
            render_menu_item("Copy this study…", "copy_study"),
            render_menu_item("Rename this study…", "rename_study"),
            render_menu_item("Remove this study…", "remove_study"),
        ]
    label = ui.span(tags.small(position), tags.b(selected_name or "No study"))
    return TagList(
        render_menu(
            label, study_items, "btn study", aria_label=f"Study: {selected_name or 'none'}"
        ),
        render_menu("Studies", action_items, SMALL_BUTTON_CLASS, aria_label="Studies"),
    )


def _show_upload_dialog(dialogs: DialogManager) -> None:
    def raise_missing_file_error() -> None:
        # A successful upload closes the dialog, so a confirmation means that there was none.
        raise ConfigError("Choose a file first.")

    dialogs.show_dialog(
        "New study",
        uploads.render_file_input("study_data", "Data file"),
        ui.p(uploads.FILE_FORMATS_HINT, class_="hint"),
        confirm_label="Add",
        on_confirm=raise_missing_file_error,
    )


def _show_name_dialog(
    inputs: Inputs, state: PageState, dialogs: DialogManager, *, is_copy: bool
) -> None:
    """Ask for a name, and then copy the selected study to it or rename that study."""
    study_name = state.get_study_name() or ""
    base_text = state.config_text()
    studies = state.get_studies()
    input_id = generate_input_id()

    def save_study() -> None:
        new_name = inputs[input_id]().strip()
        if not new_name or find_unused_name(new_name, studies) != new_name:
            raise ConfigError("Give it a name that no study has.")
        if is_copy:
            # With the same `outcome`, the meta-analysis would pool the same respondents twice.
            keys = studies[study_name] | {"outcome": None}
            config_text = set_study_keys(base_text, new_name, keys)
        else:
            config_text = rename_study(base_text, study_name, new_name)
        state.save_config_text(config_text, base_text)
        state.requested_study_name.set(new_name)

    action_label = "Copy" if is_copy else "Rename"
    dialogs.show_dialog(
        f"{action_label} {study_name}",
        ui.input_text(input_id, "Name", find_unused_name(study_name, studies), width="100%"),
        confirm_label=action_label,
        on_confirm=save_study,
    )


def _show_removal_dialog(state: PageState, dialogs: DialogManager) -> None:
    study_name = state.get_study_name() or ""
    base_text = state.config_text()
    dialogs.show_dialog(
        f"Remove {study_name}?",
        ui.p("Its settings are removed from the config. Its files stay in the folder."),
        confirm_label="Remove",
        on_confirm=lambda: state.save_config_text(remove_study(base_text, study_name), base_text),
    )


def _show_config_editor(inputs: Inputs, state: PageState, dialogs: DialogManager) -> None:
    base_text = state.config_text()
    input_id = generate_input_id()
    editor = ui.input_text_area(
        input_id,
        str(state.project.config_path),
        "\n" + base_text,  # HTML parsers drop a newline at the start of a textarea
        width="100%",
        spellcheck="false",
    )
    dialogs.show_dialog(
        "The config file",
        editor,
        confirm_label="Save",
        on_confirm=lambda: state.save_config_text(inputs[input_id](), base_text),
        is_wide=True,
    )
