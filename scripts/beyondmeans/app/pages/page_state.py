"""The reactive state of one open project page.

The project directory is the source of truth. The state polls it, so the page also reflects edits
and runs that are made elsewhere.
"""

import asyncio
import json
import time
from typing import Any

from shiny import reactive, ui

from beyondmeans.app.forms.field_lookup import get_key_label
from beyondmeans.app.forms.study_draft import StudyDraft
from beyondmeans.app.project.config_editing import (
    StudyKeys,
    parse_config_text,
    parse_studies,
    resolve_study_keys,
    set_study_keys,
)
from beyondmeans.app.project.project_directory import Project
from beyondmeans.app.project.status import get_project_status
from beyondmeans.app.project.study_inspection import StudyCheck, check_study
from beyondmeans.errors import ConfigError
from beyondmeans.text import format_list

LONG_NOTIFICATION_SECONDS = 12
_SHORT_NOTIFICATION_SECONDS = 8
_POLL_INTERVAL_SECONDS = 0.3
_STATUS_POLL_INTERVAL_SECONDS = 3.0


def create_reactive_value[T](initial_value: T) -> reactive.Value[T]:
    """Create a reactive value with a fixed name.

    Without a name, Shiny infers one from the source code, which takes seconds for a whole form.
    """
    return reactive.value(initial_value, name="value")


def set_if_changed[T](reactive_value: reactive.Value[T], new_value: T) -> None:
    """Set a reactive value unless it is equal. Shiny itself compares by identity."""
    with reactive.isolate():
        if reactive_value() != new_value:
            reactive_value.set(new_value)


def _read_config_text_or_notify(project: Project) -> str:
    try:
        return project.read_config_text()
    except ConfigError as error:
        ui.notification_show(str(error), id="unreadable_config", type="error")
        # The unreadable file cannot be overwritten: `save_config_text` reads it first, and raises.
        return ""


def _list_data_change_times(project: Project) -> list[int]:
    return [path.stat().st_ctime_ns for path in project.list_data_files() if path.is_file()]


def _validate_cleared_keys(config_text: str, study_name: str, changes: StudyKeys) -> None:
    """Raise if a key that `changes` clears still has a value, from the config's `defaults`."""
    for key, value in changes.items():
        if value in (None, "") and resolve_study_keys(config_text, study_name).get(key):
            raise ConfigError(
                f"{get_key_label(key)} comes from the config's `defaults`, so it cannot "
                "be cleared here. Edit the config file.",
                key=key,
            )


class PageState:
    """The reactive values that the parts of a project page share.

    Attributes:
        config_text: The version of the config that the page displays.
        requested_study_name: The study that the user selected. It may not exist in the config.
        progress: The progress of the project's run.
        status: The project's reports, and whether they are current.
        latest_check: The last completed check, which may be of a previously selected study.
        get_document: Reactive calculation of the parsed config, or of its ConfigError.
        get_draft: Reactive calculation of the selected study's draft. It is None until the first
            check of that study has completed.
    """

    def __init__(self, project: Project, requested_study_name: str) -> None:
        self.project = project
        self.config_text = create_reactive_value(_read_config_text_or_notify(project))
        self.requested_study_name = create_reactive_value(requested_study_name)
        self.progress = create_reactive_value(project.runner.get_progress())
        self.status = create_reactive_value(get_project_status(project))
        self.latest_check: reactive.Value[StudyCheck | None] = create_reactive_value(None)
        self.get_document = reactive.calc(self._parse_document)
        self.get_draft = reactive.calc(self._build_draft)

        self._selectable_files = create_reactive_value(project.list_selectable_files())
        self._data_change_times = create_reactive_value(_list_data_change_times(project))
        self._status_poll_tick = create_reactive_value(0.0)
        self._check_task = reactive.extended_task(self._run_check)
        self._checked_inputs = ""  # the inputs of the last check that was started, as JSON
        reactive.effect(self._scan_project)
        reactive.effect(self._update_status)
        reactive.effect(self._update_check)

    def get_studies(self) -> dict[str, StudyKeys]:
        """Return the keys written under each study. An unparsable config has no studies."""
        document = self.get_document()
        if isinstance(document, ConfigError):
            return {}
        return document["studies"]

    def get_study_name(self) -> str | None:
        """Return the selected study: the requested one if it exists, else the first, else None."""
        studies = self.get_studies()
        if self.requested_study_name() in studies:
            return self.requested_study_name()
        return next(iter(studies), None)

    def is_checking(self) -> bool:
        return self._check_task.status() == "running"

    def save_config_text(self, config_text: str, base_text: str) -> None:
        """Save and display a config that was edited from `base_text`, unless it is unparsable."""
        parse_config_text(config_text)
        self.project.save_config_text(config_text, base_text)
        self.config_text.set(config_text)

    def update_study(
        self, study_name: str, changes: StudyKeys, base_text: str | None = None
    ) -> None:
        """Set keys of a study and save the config.

        Args:
            study_name: The study to change.
            changes: The new value of each key. None removes a key.
            base_text: The config that the user saw when editing. By default, the displayed one.
        """
        if base_text is None:
            base_text = self.config_text()
        new_text = set_study_keys(base_text, study_name, changes)
        _validate_cleared_keys(new_text, study_name, changes)
        old_studies = parse_studies(base_text)
        new_studies = parse_studies(new_text)
        self.save_config_text(new_text, base_text)

        guessed_keys = self.project.guessed_keys.get(study_name, set())
        for key in changes:
            if old_studies[study_name].get(key) != new_studies[study_name].get(key):
                guessed_keys.discard(key)

        # A study that merges this one's keys through a YAML anchor changes with it.
        linked_names = [
            name
            for name in old_studies
            if name != study_name and old_studies[name] != new_studies[name]
        ]
        if linked_names:
            ui.notification_show(
                f"This changed {format_list(linked_names)} too, "
                "which the config ties to this study.",
                id="linked_studies",
                duration=_SHORT_NOTIFICATION_SECONDS,
            )

    def _parse_document(self) -> dict[str, Any] | ConfigError:
        try:
            return parse_config_text(self.config_text())
        except ConfigError as error:
            return error

    def _build_draft(self) -> StudyDraft | None:
        study_name = self.get_study_name()
        check = self.latest_check()
        if study_name is None or check is None or check.study_name != study_name:
            return None
        return StudyDraft(
            name=study_name,
            keys=resolve_study_keys(self.config_text(), study_name),
            written_keys=self.get_studies()[study_name],
            columns=check.columns,
            site_counts=check.site_counts,
            selectable_files=self._selectable_files(),
        )

    def _scan_project(self) -> None:
        """Poll the run's progress, the list of data files and the config file."""
        reactive.invalidate_later(_POLL_INTERVAL_SECONDS)
        set_if_changed(self._status_poll_tick, time.monotonic() // _STATUS_POLL_INTERVAL_SECONDS)
        set_if_changed(self.progress, self.project.runner.get_progress())
        set_if_changed(self._selectable_files, self.project.list_selectable_files())
        stored_text = _read_config_text_or_notify(self.project)
        with reactive.isolate():
            if stored_text != self.config_text():
                self.config_text.set(stored_text)
                ui.notification_show(
                    "The config file was changed elsewhere. This page now shows that version.",
                    id="reloaded_config",
                    duration=LONG_NOTIFICATION_SECONDS,
                )

    def _update_status(self) -> None:
        """Update the status after an edit or a run.

        It is also polled, to detect a run in a terminal and a modified data file.
        """
        # Reading these two values makes the effect depend on them.
        self._status_poll_tick()
        self.config_text()
        if not self.progress().is_busy:
            set_if_changed(self.status, get_project_status(self.project))
            set_if_changed(self._data_change_times, _list_data_change_times(self.project))

    async def _run_check(self, study_name: str, keys: StudyKeys) -> StudyCheck:
        return await asyncio.to_thread(check_study, self.project, study_name, keys)

    def _update_check(self) -> None:
        """Publish a completed check, and start another if the study or its data have changed.

        One check runs at a time. Of the edits made while it runs, only the last is checked.
        """
        task_status = self._check_task.status()
        study_name = self.get_study_name()
        if task_status == "success":
            self.latest_check.set(self._check_task.result())
        if task_status == "running" or study_name is None:
            return
        keys = resolve_study_keys(self.config_text(), study_name)
        inputs = json.dumps([study_name, keys, self._data_change_times()])
        if inputs != self._checked_inputs:
            self._checked_inputs = inputs
            self._check_task.invoke(study_name, keys)
