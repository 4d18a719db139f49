"""Which reports the application finds in a project, and whether it takes them as current."""

import shutil
from contextlib import contextmanager

import pytest

from beyondmeans.app.project.project_directory import Project
from beyondmeans.app.project.status import ProjectStatus, get_project_status


@contextmanager
def replace_file(path, text):
    """Replace a file with `text`, or remove it if that is None, until the block ends."""
    backup_path = path.rename(path.with_name(f".{path.name}.original"))
    try:
        if text is not None:
            path.write_text(text)
        yield
    finally:
        backup_path.replace(path)


def test_get_project_status_is_empty_before_the_first_run(project_factory, tmp_path):
    assert get_project_status(project_factory(tmp_path)) == ProjectStatus()


@pytest.mark.stan
def test_get_project_status_is_current_after_a_command_line_run(finished_project):
    status = get_project_status(finished_project)
    assert status.is_current
    assert not status.has_earlier_format


@pytest.mark.stan
def test_get_project_status_lists_each_page_with_its_entry(finished_project):
    pages = get_project_status(finished_project).pages
    assert list(pages.items()) == [("index.html", None), ("studies/mood.html", "mood")]


@pytest.mark.stan
@pytest.mark.parametrize(
    ("appended_text", "is_current"),
    [
        ("# a comment\n", True),
        ("    interval: 0.8\n", False),
        ("    unknown_key: 1\n", False),
        ("    invalid: [\n", False),
    ],
)
def test_get_project_status_follows_the_meaning_of_the_config(
    finished_project, appended_text, is_current
):
    config_text = finished_project.read_config_text() + appended_text
    with replace_file(finished_project.config_path, config_text):
        status = get_project_status(finished_project)
    assert status.is_current == is_current
    assert "studies/mood.html" in status.pages


@pytest.mark.stan
def test_get_project_status_is_outdated_when_a_pattern_matches_another_file(finished_project, rows):
    added_path = finished_project.directory / "data/added.csv"
    rows.write_csv(added_path)
    try:
        assert not get_project_status(finished_project).is_current
    finally:
        added_path.unlink()


@pytest.mark.stan
@pytest.mark.parametrize(
    "name",
    [
        "reports/index.html",
        "reports/studies/mood.html",
        "results/studies/mood/differences.csv",
        "results/summary.csv",
    ],
)
def test_get_project_status_is_outdated_when_a_result_is_missing(finished_project, name):
    with replace_file(finished_project.directory / name, None):
        assert not get_project_status(finished_project).is_current


@pytest.mark.stan
def test_get_project_status_reads_the_second_copy_of_a_damaged_manifest(finished_project):
    with replace_file(finished_project.directory / "results/manifests/project.json", "{"):
        assert get_project_status(finished_project).is_current


@pytest.mark.stan
def test_get_project_status_lists_the_pages_of_a_copy_without_data(finished_project, tmp_path):
    ignore = shutil.ignore_patterns("data", ".*", "person_level.json")
    shutil.copytree(finished_project.directory, tmp_path / "copy", ignore=ignore)
    status = get_project_status(Project(tmp_path / "copy"))
    assert list(status.pages) == ["index.html", "studies/mood.html"]
    assert not status.is_current
    assert not status.has_earlier_format


@pytest.mark.parametrize("stored_format", [1, 2, 3, 4])
def test_get_project_status_lists_the_pages_of_an_earlier_format_as_outdated(
    extract_stored_project, stored_format
):
    status = get_project_status(extract_stored_project(stored_format))
    study_pages = [f"studies/{name}.html" for name in ("arms", "lost", "sites")]
    assert list(status.pages) == ["index.html", *study_pages]
    assert not status.is_current
    assert status.has_earlier_format
