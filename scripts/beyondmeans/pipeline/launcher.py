"""Runs Snakemake for `beyondmeans run`, in this process, under a lock on the project directory."""

import io
import json
import os
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import beyondmeans.pipeline.worker_startup  # noqa: F401, as Snakemake's plugins import NumPy

# isort: split

import snakemake.cli
from filelock import Timeout
from snakemake_interface_logger_plugins.registry import LoggerPluginRegistry

from beyondmeans import bundle, paths
from beyondmeans.errors import BeyondMeansError
from beyondmeans.io.storage.atomic_files import translate_write_errors
from beyondmeans.io.storage.publication import choose_backup_directory
from beyondmeans.locks import acquire_lock
from beyondmeans.pipeline import cache, log_handler
from beyondmeans.pipeline.job_plan import OUTCOME_FILE, find_planned_run
from beyondmeans.pipeline.sbatch_errors import record_sbatch_errors
from beyondmeans.pipeline.workers import run_in_worker

# With any of these options Snakemake runs no job, and its own output is the result.
_QUERY_OPTIONS = (
    "dryrun",
    "lint",
    "summary",
    "detailed_summary",
    "report",
    "dag",
    "rulegraph",
    "filegraph",
    "d3dag",
    "list_rules",
    "list_target_rules",
    "list_changes",
    "list_untracked",
)
_MAX_PRINTED_ERRORS = 10
_INTERRUPTED_EXIT_STATUS = 130


def run_workflow(config_path: Path, arguments: list[str]) -> int:
    """Run the workflow on a config file, print the outcome, and return the exit status.

    Args:
        arguments: Further command-line arguments for Snakemake.
    """
    LoggerPluginRegistry().register_plugin(log_handler.PLUGIN_NAME, log_handler)
    parser, options = _parse_snakemake_arguments(config_path, arguments)
    if any(getattr(options, name) for name in _QUERY_OPTIONS):
        return int(not snakemake.cli.args_to_api(options, parser))

    has_file_targets = any("/" in target for target in options.targets)
    if has_file_targets:
        options.targets = {*options.targets, "plan"}
    options.logger = [log_handler.PLUGIN_NAME]
    options.no_hooks = True  # `_finish_run` knows more than the workflow's own error handler
    if options.executor in (None, "local"):
        # The limiter leaves a timer running for each job, at a cost that grows with their square.
        options.max_jobs_per_timespan = None

    with _lock_project(), _record_interrupts() as interrupts:
        with record_sbatch_errors(log_handler.EVENTS.job_errors):
            is_success = snakemake.cli.args_to_api(options, parser)
        crashed_studies = set() if interrupts else log_handler.EVENTS.failed_studies
        if has_file_targets or not is_success:
            is_success &= _finish_run(crashed_studies)
        _print_outcome(is_success or bool(interrupts))
    if interrupts:
        print("Stopped. The same command resumes the run.", file=sys.stderr)
        return _INTERRUPTED_EXIT_STATUS
    return int(not is_success)


def _resolve_bundled_profiles(arguments: list[str]) -> list[str]:
    """Make `--profile slurm` the bundled profile, unless the working directory has its own."""
    words = []
    for argument in arguments:
        if argument.startswith("--profile="):
            words += argument.split("=", 1)
        else:
            words.append(argument)
    for index, name in enumerate(words[1:], start=1):
        bundled = bundle.WORKFLOW / "profiles" / name
        if words[index - 1] == "--profile" and not Path(name).exists() and bundled.is_dir():
            words[index] = str(bundled)
    return words


def _parse_snakemake_arguments(
    config_path: Path, arguments: list[str]
) -> tuple[ArgumentParser, Namespace]:
    arguments = _resolve_bundled_profiles(arguments)
    defaults = ["--snakefile", str(bundle.WORKFLOW / "Snakefile")]
    # Snakemake parses the value as YAML, which would cut an unquoted path at " #".
    defaults += ["--config", f"project={json.dumps(str(config_path), ensure_ascii=False)}"]
    defaults += ["--scheduler", "greedy"]  # the default one takes minutes over many small jobs
    if "--profile" not in arguments:
        defaults += ["--cores", str(os.process_cpu_count())]
    # Snakemake's own lock would outlive a killed run.
    defaults += ["--nolock", "--keep-going", "--rerun-incomplete", "--force-use-threads"]
    messages = io.StringIO()  # it announces the profiles that it uses
    try:
        with redirect_stderr(messages):
            return snakemake.cli.parse_args([*defaults, *arguments])
    except SystemExit:
        print(messages.getvalue(), end="", file=sys.stderr)
        raise


@contextmanager
def _lock_project() -> Iterator[None]:
    for path in (log_handler.SNAKEMAKE_LOG, Path(".snakemake/log"), cache.RUN_LOCK):
        with translate_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with acquire_lock(cache.RUN_LOCK, cache.LOCK_REMEDY, blocking=False):
            yield
    except Timeout as error:
        raise BeyondMeansError(
            "Another run is in progress in this directory. Wait until it ends."
        ) from error


@contextmanager
def _record_interrupts() -> Iterator[list[int]]:
    """Yield a list that records each Ctrl-C, which Snakemake would report only as a failure."""
    interrupts: list[int] = []

    def handle_interrupt(signal_number: int, frame: object) -> None:
        interrupts.append(signal_number)
        raise KeyboardInterrupt

    previous_handler = signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def _finish_run(crashed_studies: set[str]) -> bool:
    """Update the index after a run that did not reach that job. Return False if this fails."""
    if find_planned_run() is None:
        return True
    failure = run_in_worker(
        "index_jobs.update_index",
        {},
        str(paths.LOGS / "update_index.log"),
        backup_directory=choose_backup_directory(),
        crashed_studies=sorted(crashed_studies),
    )
    if failure:
        log_handler.EVENTS.job_errors.append(failure.message)
    return failure is None


def _print_outcome(is_expected_end: bool) -> None:
    events = log_handler.EVENTS
    if is_expected_end and not events.has_started_jobs:
        print("Nothing to be done: every result is up to date.")
    outcome = ""
    run_directory = find_planned_run()
    if run_directory is not None and (run_directory / OUTCOME_FILE).exists():
        outcome = (run_directory / OUTCOME_FILE).read_text("utf-8")
        print(f"{outcome}\nReport: {paths.INDEX.absolute()}", flush=True)
    if is_expected_end:
        return
    errors = events.job_errors or events.other_errors
    for message in list(dict.fromkeys(errors))[:_MAX_PRINTED_ERRORS]:
        if message != outcome:
            print(f"Error: {message}", file=sys.stderr)
    if not events.job_errors:
        print(f"Snakemake stopped. Its log is {log_handler.SNAKEMAKE_LOG}.", file=sys.stderr)
