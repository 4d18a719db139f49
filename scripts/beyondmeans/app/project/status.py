"""Which reports a project has, and whether they are current."""

from dataclasses import dataclass, field
from pathlib import Path

from beyondmeans import paths
from beyondmeans.app.project.project_directory import Project
from beyondmeans.errors import BeyondMeansError
from beyondmeans.io.storage.manifests import PROJECT, Manifest
from beyondmeans.io.storage.study_files import find_unshareable_studies
from beyondmeans.pipeline.run_state import compute_project_key

_STUDY_FILE_GLOB = f"*/*/{paths.STUDY_FILE}"


@dataclass(frozen=True)
class ProjectStatus:
    """The published reports of a project.

    Attributes:
        pages: The config entry of each page, if it has one, by its path under `reports/`.
        is_current: Whether they are complete, and of the present config, data and code.
        version: Changes whenever the index is written.
        has_earlier_format: Whether a study was stored in formats 1 to 4. Shareable downloads
            omit it.
    """

    pages: dict[str, str | None] = field(default_factory=dict)
    is_current: bool = False
    version: int = 0
    has_earlier_format: bool = False


def get_project_status(project: Project) -> ProjectStatus:
    """Read the status from the manifests of the last run, wherever that was started."""
    root = project.directory
    has_earlier_format = bool(find_unshareable_studies(root))
    try:
        version = (root / paths.INDEX).stat().st_mtime_ns
    except OSError:
        return ProjectStatus(has_earlier_format=has_earlier_format)
    manifest = Manifest.read(PROJECT, root) or Manifest(PROJECT)
    return ProjectStatus(
        _list_pages(root, manifest), _is_current(project, manifest), version, has_earlier_format
    )


def _list_pages(root: Path, manifest: Manifest) -> dict[str, str | None]:
    entries = manifest.linked_studies
    if not entries:  # formats 1 to 4 did not record them
        study_files = sorted((root / paths.RESULTS).glob(_STUDY_FILE_GLOB))
        entries = {f"{path.parent.parent.name}/{path.parent.name}": None for path in study_files}
    pages: dict[str, str | None] = {paths.INDEX.name: None}
    for study_key, entry in entries.items():
        page = paths.StudyPaths(study_key).page
        if (root / page).is_file():
            pages[page.relative_to(paths.REPORTS).as_posix()] = entry
    return pages


def _is_current(project: Project, manifest: Manifest) -> bool:
    root = project.directory
    try:
        project_key = compute_project_key(project.load_entries(), root)
    except OSError, BeyondMeansError:
        return False
    if manifest.completed_project_key != project_key:
        return False
    manifests = [manifest, *(Manifest.read(key, root) for key in manifest.linked_studies)]
    return all(
        item is not None and all((root / path).is_file() for path in item.files)
        for item in manifests
    )
