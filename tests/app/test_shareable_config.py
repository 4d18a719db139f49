import io
import json
import zipfile

import pytest

from beyondmeans.app.shareable_config import format_shareable_config
from beyondmeans.config.loader import load_config
from beyondmeans.io.storage.study_files import PERSON_LEVEL_CONFIG_KEYS
from projects import ROOT

STUDY_KEYS = {"data": "rows.csv", "group": "arm", "score": "y", "scale": {"min": 1, "max": 5}}


def download_config(server, name, **keys):
    text = json.dumps({"studies": {"s": STUDY_KEYS | keys}})
    project = server.create_project(name, text)
    response = server.send_request(f"/download/{project.key}/project")
    archive = zipfile.ZipFile(io.BytesIO(response.body))
    return text, [archive.read(member).decode() for member in archive.namelist()]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("where", {"where": {"id": {"not": ["P017"]}}}),
        ("recode", {"recode": {"arm": {"P017": None}}}),
        ("files", {"data": ["P017.csv", "P018.csv"]}),
        ("invalid", {"where": {"id": {"not": ["P017"]}}, "interval": 95}),
    ],
)
def test_project_download_omits_config_values_that_can_be_ids(server, name, keys):
    _, contents = download_config(server, f"private-{name}", **keys)
    assert len(contents) == int(name != "invalid")
    assert "P017" not in "".join(contents)


def test_project_download_keeps_any_other_config_as_written(server):
    text, contents = download_config(server, "public", cutoffs=[3])
    assert contents == [text]


def test_format_shareable_config_keeps_every_other_key(tmp_path):
    entries = load_config(ROOT / "config/config.yaml")
    (tmp_path / "config.yaml").write_text(format_shareable_config(entries))
    reloaded = load_config(tmp_path / "config.yaml")
    for name, config in entries.items():
        expected = config.model_dump(exclude=PERSON_LEVEL_CONFIG_KEYS)
        assert reloaded[name].model_dump(exclude=PERSON_LEVEL_CONFIG_KEYS) == expected
