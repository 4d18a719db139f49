"""What a run starts from: one version of the config, the data files and the code.

The workflow computes this while it is parsed, so nothing here writes a file.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache as memoize
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from beyondmeans import bundle
from beyondmeans.backends import toolchain
from beyondmeans.config.data import DataConfig
from beyondmeans.config.loader import load_config
from beyondmeans.config.study import StudyConfig
from beyondmeans.io.storage.manifests import PROJECT, Manifest
from beyondmeans.pipeline import cache
from beyondmeans.pipeline.job_plan import get_job_directory, read_plan
from beyondmeans.text import compute_digest

CRASH_MARKER = "crashed"  # in a counts directory: its failure is valid for one run only


class ConfigSnapshot(BaseModel):
    """The validated config that every job of a run sees, whatever happens to its file.

    Attributes:
        entries: The JSON of each entry's StudyConfig, by entry name.
    """

    project_key: str
    config_id: str
    entries: dict[str, str]


@memoize
def compute_source_digest() -> str:
    """Return a digest of all the code that results depend on, which Snakemake cannot track."""
    directories = (bundle.PACKAGE_DIRECTORY, bundle.STAN_DIRECTORY, bundle.TEMPLATE_DIRECTORY)
    source_paths = (path for directory in directories for path in sorted(directory.rglob("*.*")))
    contents = (
        path.read_bytes()
        for path in source_paths
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    )
    return compute_digest(toolchain.get_build_directory().name, *contents)


def _compute_data_signature(config: DataConfig, root: Path = Path()) -> str:
    """Return a text that changes when a data file does, or when `config` names other files.

    It includes the inode change time, which a copy with an older modification time cannot keep.
    """
    parts: list[object] = []
    for path in config.files:
        parts.append(os.path.relpath(path, root))
        with suppress(OSError):
            status = path.stat()
            parts += [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return " ".join(map(str, parts))


def compute_project_key(entries: Mapping[str, StudyConfig], root: Path = Path()) -> str:
    """Return a digest of the code, config and data files of the project in directory `root`.

    Results are current if and only if they were made under this key. It does not depend on the
    working directory, to which the paths in `entries` are relative.
    """
    parts = [compute_source_digest()]
    for name, config in entries.items():
        without_paths = config.model_dump_json(exclude={"data": True, "join": {"data"}})
        parts += [name, without_paths, _compute_data_signature(config, root)]
    return compute_digest(*parts)


def compute_counts_key(config: StudyConfig) -> str:
    """Return a digest of the code, config keys and data files that counting depends on."""
    data_keys = config.model_dump_json(include=set(DataConfig.model_fields))
    return compute_digest(compute_source_digest(), data_keys, _compute_data_signature(config))


@dataclass(frozen=True)
class RunState:
    """A config, with the directories of its run and of each entry's counts.

    A directory is named for a key and a serial number. If the latest directory with that key can
    no longer be used, the next number is chosen, so that Snakemake finds its outputs missing.
    """

    entries: dict[str, StudyConfig]
    snapshot: ConfigSnapshot
    run_directory: Path
    counts_directories: dict[str, Path]

    @classmethod
    def from_config(cls, config_path: Path, is_new_run: bool = True) -> Self:
        """Load a config file, and compare the cache and the published results with it.

        Args:
            is_new_run: False in a process that Snakemake starts for one job, which must find the
                directories that the main process chose.
        """
        entries = load_config(config_path)
        snapshot = ConfigSnapshot(
            project_key=compute_project_key(entries),
            config_id=compute_digest(Path(os.path.relpath(config_path)).as_posix()),
            entries={name: config.model_dump_json() for name, config in entries.items()},
        )

        def choose_directory(
            existing: Mapping[str, int], stem: Path, is_usable: Callable[[Path], bool]
        ) -> Path:
            number = existing.get(stem.name, 0)
            if not number or (is_new_run and not is_usable(Path(f"{stem}-{number}"))):
                number += 1
            return Path(f"{stem}-{number}")

        existing_counts = _find_latest_numbers(cache.COUNTS)
        counts_directories = {
            name: choose_directory(
                existing_counts, cache.COUNTS / compute_counts_key(config), _are_counts_usable
            )
            for name, config in entries.items()
        }
        run_directory = choose_directory(
            _find_latest_numbers(cache.RUNS),
            cache.RUNS / compute_digest(snapshot.project_key, snapshot.config_id),
            lambda directory: (
                all(map(_are_counts_usable, counts_directories.values()))
                and _is_plan_usable(directory)
            ),
        )
        return cls(entries, snapshot, run_directory, counts_directories)


def _find_latest_numbers(parent: Path) -> dict[str, int]:
    """Return the highest serial number among the directories in `parent`, by key."""
    numbers: dict[str, int] = {}
    for directory in parent.glob("*-*"):
        key, _, number = directory.name.partition("-")
        if number.isdigit():
            numbers[key] = max(int(number), numbers.get(key, 0))
    return numbers


def _are_counts_usable(directory: Path) -> bool:
    return cache.is_complete(directory) and not (directory / CRASH_MARKER).exists()


def _is_plan_usable(run_directory: Path) -> bool:
    """Return whether the plan is this run's, and all that its jobs have written is unchanged."""
    if not (cache.is_complete(run_directory) and cache.is_complete(cache.PLAN)):
        return False
    plan = read_plan()
    if plan.run_name != run_directory.name:
        return False
    if cache.COMPILED.exists() and not toolchain.is_built():
        return False
    project_manifest = Manifest.read(PROJECT)
    if project_manifest is None or not project_manifest.is_intact():
        return False

    job_directories = [plan.export_directory]
    has_published_counts = (run_directory / "publish-counts").exists()
    for study_key, study in plan.studies.items():
        job_directories += [get_job_directory(study_key, job) for job in study.jobs.values()]
        manifest = Manifest.read(study_key)
        if get_job_directory(study_key, study.publish_job).exists():
            if manifest is None or not manifest.is_current(study.publish_job.key):
                return False
        elif has_published_counts and (manifest is None or not manifest.is_intact()):
            return False
    return all(cache.is_complete(directory) for directory in job_directories if directory.exists())
