"""A Snakemake logger plugin for `beyondmeans run`: it shows progress, and logs the rest."""

import logging
import re
from contextlib import ExitStack
from dataclasses import dataclass, field

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

from beyondmeans import paths
from beyondmeans.backends import toolchain
from beyondmeans.io.storage.atomic_files import write_file
from beyondmeans.pipeline.run_progress import PROGRESS_FILE, WorkflowProgress
from beyondmeans.progress import show_progress

PLUGIN_NAME = "beyondmeans"
SNAKEMAKE_LOG = paths.LOGS / "snakemake.log"

_BAR_FORMAT = "{n} of {total} steps |{bar}| {elapsed} {desc}"
_COUNTING = "Reading the data."
_COMPILING = "Installing CmdStan and compiling the model. This happens once, and takes minutes."
_FITTING = "Fitting the models and writing the reports."
_STUDY_LOG = re.compile(rf"{paths.LOGS.as_posix()}/({paths.STUDY_KEY_PATTERN})/")


@dataclass
class WorkflowEvents:
    """What the launcher needs to know of a run.

    Attributes:
        job_errors: The messages of jobs that failed, and of the cluster's scheduler.
        other_errors: Snakemake's own messages, which mostly repeat those with a traceback.
        failed_studies: The keys of the studies with a job that failed.
    """

    has_started_jobs: bool = False
    job_errors: list[str] = field(default_factory=list)
    other_errors: list[str] = field(default_factory=list)
    failed_studies: set[str] = field(default_factory=set)


# Snakemake creates the handler itself, so the launcher finds its record here.
EVENTS = WorkflowEvents()


class LogHandler(LogHandlerBase):
    """Snakemake finds a plugin's handler by this class name."""

    writes_to_stream = True
    writes_to_file = False
    has_filter = False
    has_formatter = False
    needs_rulegraph = False

    def __post_init__(self) -> None:
        self._resources = ExitStack()
        self._log = self._resources.enter_context(SNAKEMAKE_LOG.open("w", 1, "utf-8"))
        self._bar = self._resources.enter_context(show_progress(_BAR_FORMAT))
        self._rule_by_job_id: dict[object, str] = {}
        self._progress = WorkflowProgress()
        self._set_activity(_COUNTING)

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=self._log)
        fields = vars(record)
        match fields.get("event"):
            case LogEvent.JOB_INFO:
                EVENTS.has_started_jobs = True
                self._rule_by_job_id[fields["jobid"]] = fields["rule_name"]
                if fields["rule_name"] == "compile_model" and not toolchain.is_built():
                    self._set_activity(_COMPILING)
            case LogEvent.JOB_FINISHED:
                if self._rule_by_job_id.get(fields["job_id"]) in ("plan_studies", "compile_model"):
                    self._set_activity(_FITTING)
            case LogEvent.PROGRESS:
                self._set_job_counts(fields["done"], fields["total"])
            case LogEvent.JOB_ERROR:
                EVENTS.failed_studies.update(_STUDY_LOG.findall(" ".join(fields["log"])))
                self._record_scheduler_message(fields["rule_msg"])
            case _ if "job_error" in fields:
                EVENTS.job_errors.append(fields["job_error"])
            case _ if record.levelno >= logging.ERROR:
                EVENTS.other_errors.append(record.getMessage())

    def _record_scheduler_message(self, message: str | None) -> None:
        if message:
            EVENTS.job_errors.append(message.strip())

    def _set_activity(self, activity: str) -> None:
        was_compiling = self._progress.activity == _COMPILING
        self._progress.activity = activity
        if activity == _COMPILING:
            self._bar.set_description_str(activity)
        elif was_compiling:
            self._bar.set_description_str("", refresh=False)
        write_file(PROGRESS_FILE, self._progress.model_dump_json())

    def _set_job_counts(self, completed_count: int, total_count: int) -> None:
        self._bar.total = total_count
        self._bar.update(completed_count - self._bar.n)
        if self._progress.activity == _FITTING:  # until then, the total is provisional
            self._progress.completed_count = completed_count
            self._progress.total_count = total_count
            write_file(PROGRESS_FILE, self._progress.model_dump_json())

    def close(self) -> None:
        self._resources.close()
        super().close()
