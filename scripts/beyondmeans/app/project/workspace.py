"""Finds, opens and creates the projects of one running application."""

import shutil
from pathlib import Path

from beyondmeans import bundle
from beyondmeans.app.project.project_directory import (
    CONFIG_PATH,
    NON_HIDDEN_GLOB,
    Project,
    find_unused_name,
)
from beyondmeans.errors import BeyondMeansError
from beyondmeans.io.storage import atomic_files

_PROJECTS_DIRECTORY = Path("projects")


class Workspace:
    """The projects in a root directory or below it, and those that the user opened by path.

    Attributes:
        root_project: The root directory as a project. It need not have a config file.
    """

    def __init__(self, root_directory: Path) -> None:
        # A Project holds its active run, so each directory must have exactly one instance.
        self._projects_by_directory: dict[Path, Project] = {}
        self.root_project = self._register_project(root_directory)

    def _register_project(self, directory: Path) -> Project:
        directory = directory.resolve()
        return self._projects_by_directory.setdefault(directory, Project(directory))

    def list_projects(self) -> list[Project]:
        """Return the projects that have a config file, the most recently modified first."""
        for pattern in ("*/", f"{_PROJECTS_DIRECTORY}/*/"):
            for directory in self.root_project.directory.glob(pattern):
                if Project(directory).exists:
                    self._register_project(directory)
        projects = [project for project in self._projects_by_directory.values() if project.exists]
        return sorted(projects, key=lambda project: -project.config_path.stat().st_mtime)

    def find_project(self, key: str | None) -> Project | None:
        """Return the project whose `Project.key` equals `key`, or None."""
        return next((project for project in self.list_projects() if project.key == key), None)

    def open_project(self, path_text: str) -> Project:
        """Return the existing project at a path that is absolute or relative to the root."""
        directory = self.root_project.directory / Path(path_text.strip()).expanduser()
        project = self._register_project(directory)
        if not project.exists:
            raise BeyondMeansError(f"{project.directory} is no project: it has no {CONFIG_PATH}.")
        return project

    def create_project(self, name: str) -> Project:
        """Return a new project, without writing any file.

        Its directory is the root if that is empty, and otherwise `projects/NAME`, with a numeric
        suffix if that name is in use.
        """
        root_directory = self.root_project.directory
        if not any(root_directory.glob(NON_HIDDEN_GLOB)):
            return self.root_project
        parent_directory = root_directory / _PROJECTS_DIRECTORY
        used_names = [path.name for path in parent_directory.glob("*")]
        return self._register_project(parent_directory / find_unused_name(name, used_names))

    def create_example_project(self) -> Project:
        """Copy the bundled example into a new project."""
        project = self.create_project("example")
        with atomic_files.translate_write_errors(project.config_path):
            project.config_path.parent.mkdir(parents=True)
            for path in bundle.list_example_files():
                shutil.copyfile(path, project.config_path.with_name(path.name))
        return project

    def cancel_runs(self) -> None:
        """Cancel the run of every project, and wait until all have stopped."""
        for project in self._projects_by_directory.values():
            project.runner.cancel()
        for project in self._projects_by_directory.values():
            project.runner.wait()
