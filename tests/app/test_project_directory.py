"""A project overwrites no file unexpectedly and writes nothing outside its directory."""

import pytest

from beyondmeans.app.project.project_directory import (
    ConfigConflictError,
    Project,
    find_unused_name,
)
from beyondmeans.app.project.workspace import Workspace
from beyondmeans.errors import BeyondMeansError

GROUP_AND_OTHER_PERMISSIONS = 0o077


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def upload_path(tmp_path):
    path = tmp_path / "upload"
    path.write_text("a,b\n")
    return path


@pytest.mark.parametrize(
    ("client_file_name", "expected_name"),
    [
        ("../../x.csv", "x.csv"),
        ("/x.csv.gz", "x.csv.gz"),
        ("C:\\me\\x.sav", "x.sav"),
        ("..", "data"),
        (".x[1]*.csv", "x_1_.csv"),
        pytest.param("é" * 300 + ".xlsx", "é" * 55 + ".xlsx", id="long"),
    ],
)
def test_store_upload_writes_only_a_safe_name_in_the_data_directory(
    tmp_path, project, upload_path, client_file_name, expected_name
):
    assert project.store_upload(upload_path, client_file_name) == f"../data/{expected_name}"
    data_directory = project.directory / "data"
    expected = {upload_path, project.directory, data_directory, data_directory / expected_name}
    assert set(tmp_path.rglob("*")) == expected


def test_store_upload_gives_permissions_only_to_the_owner(project, upload_path):
    project.store_upload(upload_path, "x.csv")
    assert (project.directory / "data/x.csv").stat().st_mode & GROUP_AND_OTHER_PERMISSIONS == 0


def test_store_upload_reuses_an_identical_file(project, upload_path):
    project.store_upload(upload_path, "x.csv")
    assert project.store_upload(upload_path, "x.csv") == "../data/x.csv"


def test_store_upload_does_not_replace_a_different_file(project, upload_path):
    project.store_upload(upload_path, "x.csv")
    upload_path.write_text("c,d\n")
    assert project.store_upload(upload_path, "x.csv") == "../data/x-2.csv"
    assert (project.directory / "data/x.csv").read_text() == "a,b\n"


def test_store_upload_rejects_a_data_directory_linked_outside(tmp_path, project, upload_path):
    project.directory.mkdir()
    (project.directory / "data").symlink_to(tmp_path)
    with pytest.raises(BeyondMeansError):
        project.store_upload(upload_path, "x.csv")
    assert not (tmp_path / "x.csv").exists()


def test_save_config_text_rejects_an_outdated_base_text(project):
    project.save_config_text("original", base_text="")
    project.config_path.write_text("external edit")
    with pytest.raises(ConfigConflictError):
        project.save_config_text("page edit", base_text="original")
    assert project.read_config_text() == "external edit"


def test_find_unused_name_ignores_case():
    assert find_unused_name("mood", ["Mood", "MOOD-2"]) == "mood-3"


def test_create_example_project_uses_an_empty_root_and_then_subdirectories(tmp_path):
    workspace = Workspace(tmp_path)
    directories = [workspace.create_example_project().directory for _ in range(3)]
    assert directories == [tmp_path, tmp_path / "projects/example", tmp_path / "projects/example-2"]


def test_create_example_project_writes_a_valid_config(tmp_path):
    assert "phq9" in Workspace(tmp_path).create_example_project().load_entries()


def test_list_projects_finds_the_projects_of_an_earlier_session(tmp_path):
    earlier_workspace = Workspace(tmp_path)
    expected_keys = {earlier_workspace.create_example_project().key for _ in range(3)}
    assert {project.key for project in Workspace(tmp_path).list_projects()} == expected_keys
