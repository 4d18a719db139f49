import shutil

import pytest

from projects import QUICK_STUDY, SimulatedProject


@pytest.fixture(scope="session")
def finished_template(tmp_path_factory):
    project = SimulatedProject(tmp_path_factory.mktemp("template"), a=QUICK_STUDY)
    project.run()
    return project


@pytest.fixture
def finished(finished_template, tmp_path):
    """A copy of a project whose study `a` is finished, under a path with special characters."""
    directory = tmp_path / "Ann's study #2: pilot"
    shutil.copytree(finished_template.directory, directory)
    return SimulatedProject(directory, **finished_template.studies)


@pytest.fixture
def fresh(tmp_path):
    """A project with the study `a`, which has not been run."""
    return SimulatedProject(tmp_path / "project", a=QUICK_STUDY)
