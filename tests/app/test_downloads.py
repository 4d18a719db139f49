"""The ZIP archives that the application serves: what may be shared holds no person-level data."""

import io
import json
import shutil
import zipfile
from http import HTTPStatus
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

import beyondmeans
from beyondmeans.io.storage.study_files import read_study, serialize_study
from projects import read_files

SHAREABLE_KINDS = ["tables", "figures", "project"]
STORED_FORMATS = [1, 2, 3, 4]
CONFIG_NAME = "config/config.yaml"
MARKER = b"secret"
# The JSON keys of the counts by covariate values, and of config values that can name a respondent.
PERSON_LEVEL_KEYS = [b'"regressors"', b'"pattern"', b'"checksums"', b'"where":', b'"data":']
PRIVATE_PATHS = [
    "results/studies/arms/person_level.json",
    "results/studies/arms/person_level.json.bak",
    "results/studies/arms/study (copy).json",
    "results/studies/arms/rows.csv",
    "results/studies/arms/requests/counts.json",
    "results/studies/arms/.groups.csv.beyondmeans-tmp",
    "results/.cache/studies/arms/groups.csv",
    "results/.cache/studies/arms/groups.svg",
    "results/export.csv",
    "reports/participants.docx",
    "reports/figures/arms/scatter.svg",
    "backups/beyondmeans/2027-01-01_120000/results/studies/arms/study.json",
    "logs/beyondmeans/count.log",
    ".snakemake/log/run.log",
    "data/unused.csv",
    "config/unused.csv",
]


def download_archive(server, project, kind):
    """Return the content of each file in a download, by name."""
    response = server.send_request(f"/download/{project.key}/{kind}")
    assert response.status == HTTPStatus.OK
    with zipfile.ZipFile(io.BytesIO(response.body)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def find_files_containing(files, texts):
    """Return the names of the files that contain any of `texts`."""
    assert files
    return [name for name, content in files.items() if any(text in content for text in texts)]


def convert_studies(project):
    """Rewrite each `study.json` in the current format, which takes no Stan."""
    for path in project.directory.glob("results/*/*/study.json"):
        study = read_study(path.parent)
        write_files(path.parent, serialize_study(study.results, study.model_names))


@pytest.fixture
def stored_project(extract_stored_project):
    project = extract_stored_project(4)
    convert_studies(project)
    return project


@pytest.mark.stan
@pytest.mark.parametrize("kind", SHAREABLE_KINDS)
def test_serve_archive_omits_ids_file_names_and_covariate_values(server, finished_project, kind):
    files = download_archive(server, finished_project, kind)
    assert find_files_containing(files, [MARKER, b"987.65", *PERSON_LEVEL_KEYS]) == []


@pytest.mark.stan
def test_serve_archive_includes_person_level_data_on_request(server, finished_project):
    files = download_archive(server, finished_project, "project-with-data")
    for text in (MARKER, b"987.65"):
        assert set(find_files_containing(files, [text])) - {CONFIG_NAME} == {
            "data/secret-file.csv",
            "results/studies/mood/person_level.json",
        }


@pytest.mark.stan
def test_serve_archive_includes_every_other_result_unchanged(server, finished_project):
    expected = read_files(finished_project.directory, "results/**/*", "reports/**/*")
    del expected["results/studies/mood/person_level.json"]
    files = download_archive(server, finished_project, "project")
    del files[CONFIG_NAME]
    assert files == expected


@pytest.mark.stan
def test_load_reads_a_downloaded_study(server, finished_project, tmp_path):
    write_files(tmp_path, download_archive(server, finished_project, "project"))
    expected = beyondmeans.load(finished_project.directory / "results/studies/mood")
    actual = beyondmeans.load(tmp_path / "results/studies/mood")
    assert_frame_equal(actual.differences, expected.differences)
    assert actual.report == expected.report


@pytest.mark.parametrize("stored_format", STORED_FORMATS)
@pytest.mark.parametrize("kind", SHAREABLE_KINDS)
def test_serve_archive_omits_every_result_of_an_earlier_format(
    server, extract_stored_project, stored_format, kind
):
    project = extract_stored_project(stored_format)
    assert download_archive(server, project, kind).keys() <= {CONFIG_NAME}


def test_serve_archive_includes_an_earlier_format_with_the_data(server, extract_stored_project):
    files = download_archive(server, extract_stored_project(4), "project-with-data")
    assert "results/studies/sites/study.json" in files


@pytest.mark.parametrize("kind", SHAREABLE_KINDS)
def test_serve_archive_omits_cache_backups_logs_and_foreign_files(server, stored_project, kind):
    write_files(stored_project.directory, dict.fromkeys(PRIVATE_PATHS, MARKER))
    assert find_files_containing(download_archive(server, stored_project, kind), [MARKER]) == []


@pytest.mark.parametrize("kind", ["tables", "project"])
def test_serve_archive_omits_data_when_the_config_is_invalid(server, stored_project, kind):
    write_files(stored_project.directory, {"results/rows.csv": MARKER})
    stored_project.config_path.write_text("studies: {a: {data: ../results/rows.csv")
    assert find_files_containing(download_archive(server, stored_project, kind), [MARKER]) == []


def test_serve_archive_omits_a_data_file_at_the_path_of_a_result(server, stored_project):
    stored_project.config_path.write_text("studies: {a: {data: ../results/summary.csv}}")
    assert "results/summary.csv" not in download_archive(server, stored_project, "tables")


def test_serve_archive_omits_a_symbolic_link_at_the_path_of_a_result(server, stored_project):
    write_files(stored_project.directory, {"data/unused.csv": MARKER})
    link_path = stored_project.directory / "results/studies/arms/power.csv"
    link_path.symlink_to(stored_project.directory / "data/unused.csv")
    assert find_files_containing(download_archive(server, stored_project, "tables"), [MARKER]) == []


@pytest.mark.parametrize(
    "change_text",
    [
        pytest.param(lambda text: text[:-10], id="truncated"),
        pytest.param(lambda text: json.dumps(json.loads(text) | {"format": 99}), id="newer"),
    ],
)
def test_serve_archive_omits_an_unreadable_study_file(server, stored_project, change_text):
    study_file = Path("results/studies/sites/study.json")
    text = (stored_project.directory / study_file).read_text()
    (stored_project.directory / study_file).write_text(change_text(text))
    assert study_file.as_posix() not in download_archive(server, stored_project, "project")


def test_serve_archive_changes_no_file(server, stored_project):
    expected = read_files(stored_project.directory, "**/*")
    download_archive(server, stored_project, "project")
    assert read_files(stored_project.directory, "**/*") == expected


@pytest.mark.parametrize(
    ("kind", "patterns"),
    [("tables", ["results/**/*.csv", "reports/*.docx"]), ("figures", ["reports/**/*.svg"])],
)
def test_serve_archive_includes_every_file_of_its_kind(server, stored_project, kind, patterns):
    expected = read_files(stored_project.directory, *patterns)
    assert download_archive(server, stored_project, kind) == expected


def test_serve_archive_rejects_an_unknown_kind(server, stored_project):
    response = server.send_request(f"/download/{stored_project.key}/cache")
    assert response.status == HTTPStatus.NOT_FOUND


def test_serve_archive_rejects_a_deleted_project(server, stored_project):
    shutil.rmtree(stored_project.directory)
    response = server.send_request(f"/download/{stored_project.key}/tables")
    assert response.status == HTTPStatus.NOT_FOUND
