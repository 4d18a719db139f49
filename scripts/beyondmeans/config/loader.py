"""Loading of a config file: its defaults, its studies, and the studies of its study sheet."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from beyondmeans.config.base import ConfigSection
from beyondmeans.config.data import SCORE_SOURCE_KEYS, SUMMARY_STUDY_KEYS, DataConfig
from beyondmeans.config.study import StudyConfig
from beyondmeans.config.study_sheet import parse_study_sheet
from beyondmeans.config.validation_messages import to_config_error
from beyondmeans.config.yaml_text import parse_yaml
from beyondmeans.errors import ConfigError, StudyError

# A study's value is merged with the default key by key. Any other default is replaced whole.
_MERGED_KEYS = ("scale", "priors", "sampler", "moderators")


class ProjectConfig(ConfigSection):
    """The top-level keys of a config file."""

    defaults: dict[str, Any] = {}
    """Default values of any study keys. A study's value overrides the default; `scale`, `priors`,
    `sampler` and `moderators` are merged key by key."""
    studies: dict[str, dict[str, Any]] = {}
    """The studies, by id."""
    study_sheet: Path | None = None
    """A CSV or Excel file of more studies, with one row for each study, its id in the column
    `study`, and one column for each key."""


def load_config(path: Path) -> dict[str, StudyConfig]:
    """Load a config file, and return each study by id, with defaults applied and paths resolved.

    Raises:
        ConfigError: If the file is missing, or it or any of its studies is invalid.
    """
    project = _read_project(path)
    directory = path.parent.resolve()
    entries = dict(project.studies)
    if project.study_sheet:
        sheet_path = Path(os.path.relpath(directory / project.study_sheet))
        entries |= _read_study_sheet(sheet_path, existing_ids=project.studies)
    if not entries:
        raise ConfigError(f"{path} has no study. Add one under `studies`.", key="studies")

    defaults = drop_blank_keys(project.defaults)
    studies = {}
    for study_id, keys in entries.items():
        source = path if study_id in project.studies else project.study_sheet
        location = f"{source}, study '{study_id}'"
        study = validate_study(apply_defaults(drop_blank_keys(keys), defaults), location)
        if study.data is None and not study.summary:
            raise ConfigError(
                f"{location}: `data` is missing. Set it to the path of the data file.", key="data"
            )
        studies[study_id] = resolve_data_paths(study, directory)
    return studies


def validate_study(keys: dict[str, Any], location: str) -> StudyConfig:
    """Validate a study's keys, or raise a `ConfigError` whose message starts with `location`."""
    try:
        return StudyConfig.model_validate(keys)
    except ValidationError as error:
        raise to_config_error(error, location) from error


def drop_blank_keys(keys: Any) -> Any:
    """Return a dict without its None and empty-string values, or any other input unchanged.

    `models: null` is kept, because it names the null model.
    """
    if not isinstance(keys, dict):
        return keys
    if keys.get("models", "") in (None, "null"):
        keys = keys | {"models": ["null"]}
    return {key: value for key, value in keys.items() if value not in (None, "")}


def apply_defaults(keys: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Return a study's keys, completed with the defaults that are compatible with them.

    A study that names its source of scores inherits no other source. A study with `summary`
    inherits no key that refers to rows of data.
    """
    incompatible_keys: set[str] = set()
    if "summary" in keys:
        incompatible_keys = DataConfig.model_fields.keys() - SUMMARY_STUDY_KEYS
    elif keys.keys() & SCORE_SOURCE_KEYS:
        incompatible_keys = set(SCORE_SOURCE_KEYS)
    inherited = {key: value for key, value in defaults.items() if key not in incompatible_keys}
    completed = inherited | keys
    for key in _MERGED_KEYS:
        if isinstance(inherited.get(key), dict) and isinstance(keys.get(key), dict):
            completed[key] = inherited[key] | keys[key]
    return completed


def resolve_data_paths(study: StudyConfig, config_directory: Path) -> StudyConfig:
    """Return `study` with its data paths relative to the working directory.

    They are relative so that stored results do not reveal the project's absolute path.
    """

    def resolve_path(path: Path) -> Path:
        return Path(os.path.relpath(config_directory / path.expanduser()))

    data = study.data
    if isinstance(data, list):
        data = [resolve_path(path) for path in data]
    elif data is not None:
        data = resolve_path(data)
    join = study.join
    if join is not None:
        join = join.model_copy(update={"data": resolve_path(join.data)})
    return study.model_copy(update={"data": data, "join": join})


def _read_project(path: Path) -> ProjectConfig:
    if not path.is_file():
        raise ConfigError(
            f"There is no config file {path}. Give the path of an existing one, or write one with "
            "`beyondmeans init`. A target comes after two dashes: `beyondmeans run -- meta`."
        )
    document = parse_yaml(path.read_bytes(), str(path)) or {}
    try:
        return ProjectConfig.model_validate(drop_blank_keys(document))
    except ValidationError as error:
        raise to_config_error(error, str(path)) from error


def _read_study_sheet(path: Path, existing_ids: Collection[str]) -> dict[str, dict[str, Any]]:
    from beyondmeans.io.readers.file_formats import read_text_frame  # imports polars, which is slow

    try:
        rows = read_text_frame(path).to_dicts()
    except StudyError as error:
        raise ConfigError(f"`study_sheet`: {error}", key="study_sheet") from error
    return parse_study_sheet(rows, path.name, existing_ids)
