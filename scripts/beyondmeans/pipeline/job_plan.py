"""The plan: the studies of a project and the jobs of each, known once the data are counted.

The checkpoint `plan_studies` writes it, and the rules' input functions read it.
"""

from functools import lru_cache
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from beyondmeans import paths
from beyondmeans.pipeline import cache

PLAN_FILE = cache.PLAN / "plan.json"
OUTCOME_FILE = "outcome.txt"  # in a run directory: the summary for the terminal
PUBLISH_STAMP = "published"  # the output of a publish job, whose real files a manifest lists

Step = Literal["fit", "check", "compare", "estimate", "simulate", "power", "report", "publish"]


class Job(BaseModel):
    """One run of a step for one study.

    Attributes:
        key: A digest of all that the outputs depend on.
        dependencies: The names of the jobs whose outputs it reads.
        model_name: For a fit, its model.
        batch: For a simulation, the group size and the range of replicates.
        mem_mb: Memory to request from a cluster.
        runtime: Minutes to request from a cluster.
    """

    step: Step
    key: str
    dependencies: list[str] = []
    model_name: str | None = None
    batch: tuple[int, int, int] | None = None
    mem_mb: int = 0
    runtime: int = 0

    @property
    def name(self) -> str:
        return f"{self.step}-{self.key}"


class StudyJobs(BaseModel):
    """A study's config entry (None for pooled distributions), and its jobs by name, in order."""

    entry: str | None
    jobs: dict[str, Job]

    @property
    def publish_job(self) -> Job:
        return next(reversed(self.jobs.values()))

    @property
    def has_power(self) -> bool:
        return any(job.step == "power" for job in self.jobs.values())

    def list_dependencies(self, job: Job, step: Step) -> list[Job]:
        """Return the jobs of one step that `job` reads from."""
        dependencies = (self.jobs[name] for name in job.dependencies)
        return [dependency for dependency in dependencies if dependency.step == step]


class ProjectPlan(BaseModel):
    """The jobs of every study.

    Attributes:
        run_name: The name of the run directory that the plan was made for.
        project_key: See `run_state.compute_project_key`.
        config_id: Identifies the config file among those used in one project directory.
        export_key: A digest of all that the meta-analysis export depends on.
        studies: By study key.
    """

    run_name: str
    project_key: str
    config_id: str
    export_key: str
    studies: dict[str, StudyJobs]

    @property
    def export_directory(self) -> Path:
        return cache.EXPORTS / self.export_key


def get_job_directory(study_key: str, job: Job) -> Path:
    return paths.CACHE / study_key / job.name


def get_planned_study_directory(study_key: str) -> Path:
    """Return the directory with a study's config and counts, which all its jobs read."""
    return cache.PLAN / study_key


def read_plan() -> ProjectPlan:
    """Return the stored plan. It is parsed once for each version of its file."""
    status = PLAN_FILE.stat()
    return _parse_plan(PLAN_FILE.absolute(), status.st_mtime_ns, status.st_ino)


@lru_cache(maxsize=1)
def _parse_plan(path: Path, mtime_ns: int, inode: int) -> ProjectPlan:
    return ProjectPlan.model_validate_json(path.read_bytes())


def _build_preview_study() -> StudyJobs:
    fit = Job(step="fit", key="pending", model_name="full")
    check = Job(step="check", key="pending", dependencies=[fit.name])
    compare = Job(step="compare", key="pending", dependencies=[fit.name, check.name])
    estimate = Job(step="estimate", key="pending", dependencies=[fit.name, check.name])
    report = Job(step="report", key="pending", dependencies=[compare.name, estimate.name])
    publish = Job(step="publish", key="pending", dependencies=[report.name])
    jobs = (fit, check, compare, estimate, report, publish)
    return StudyJobs(entry=None, jobs={job.name: job for job in jobs})


# Until the checkpoint has run, this stands for the real studies, so that `--dry-run` and
# `--rulegraph` show the whole chain of rules. Its jobs leave the DAG before any can start.
PREVIEW_STUDY_KEY = "studies/(not-yet-counted)"
PREVIEW_STUDY = _build_preview_study()


def find_planned_run() -> Path | None:
    """Return the latest run's directory, or None if that run has not written its plan."""
    if not cache.is_complete(cache.PLAN):
        return None
    run_directory = cache.RUNS / read_plan().run_name
    return run_directory if run_directory.exists() else None
