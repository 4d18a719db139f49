"""Writes a config without the values that can be a respondent's id or words."""

import io
from collections.abc import Mapping

from ruamel.yaml import YAML

from beyondmeans.config.study import StudyConfig
from beyondmeans.io.storage.study_files import PERSON_LEVEL_CONFIG_KEYS

# No such file exists, so a run fails, and does not analyze the data without the omitted keys.
_DATA_PLACEHOLDER = "not-shared"
_HEADER = """\
# This copy omits `data`, `join`, `where` and `recode`, whose values can identify a respondent.
# To repeat the analysis, ask its author for the original config.
"""


def has_private_values(config: StudyConfig) -> bool:
    """Return whether `config` lists values from the data, or the names of several files."""
    return bool(config.where or config.recode or isinstance(config.data, list))


def format_shareable_config(entries: Mapping[str, StudyConfig]) -> str:
    """Return the YAML of a config with these studies, without their person-level keys."""
    studies = {}
    for name, config in entries.items():
        keys = config.model_dump(
            mode="json", exclude_defaults=True, exclude=PERSON_LEVEL_CONFIG_KEYS
        )
        if config.data is not None:
            keys["data"] = _DATA_PLACEHOLDER
        studies[name] = keys
    stream = io.StringIO()
    YAML().dump({"studies": studies}, stream)
    return _HEADER + stream.getvalue()
