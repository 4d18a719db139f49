"""Runs jobs in reusable worker processes, forked from one that has imported the libraries.

Importing the libraries for each job would double the cost of a small study. Each worker has an
executor of its own, since a worker that is killed would break every job of a shared pool.
"""

import gc
import multiprocessing
import os
import pkgutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache as memoize
from pathlib import Path
from typing import Any

import psutil
from pydantic import validate_call

from beyondmeans.errors import BeyondMeansError
from beyondmeans.pipeline import cache

# By output name: a file's content, or for a directory output, its files' contents by name.
JobOutputs = Mapping[str, bytes | Mapping[str, bytes]]

_STARTUP_MODULE = "beyondmeans.pipeline.worker_startup"
_CONTEXT = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
_MAX_IDLE_BYTES = 400 * 2**20  # the libraries keep the memory of a large job
_MALLOC_PAD_BYTES = 2**24

_idle_executors: list[ProcessPoolExecutor] = []


@dataclass(frozen=True)
class JobFailure:
    """Why a job failed. A crash is any failure other than a BeyondMeansError."""

    message: str
    is_crash: bool


def preload_modules(module_names: Iterable[str]) -> None:
    """Import these modules once for all workers. None of them may start a thread on import."""
    _CONTEXT.set_forkserver_preload([_STARTUP_MODULE, __name__, *module_names])


def run_in_worker(
    function_name: str, output_paths: Mapping[str, str], log_path: str, **arguments: Any
) -> JobFailure | None:
    """Call a job function in a worker, and write what it returns to its outputs.

    Args:
        function_name: Its module within this package and its name, as in `study_jobs.fit`.
        output_paths: By output name. They lie in one directory, or the only one is a directory.
        log_path: Receives what the function prints, and the traceback of a crash.
        **arguments: Converted to the types that the function's annotations give.
    """
    try:
        executor = _idle_executors.pop()
    except IndexError:
        executor = _start_executor()
    try:
        future = executor.submit(_execute_job, function_name, output_paths, log_path, arguments)
        failure, memory_bytes = future.result()
    except BrokenProcessPool:
        message = f"A job crashed, was killed or ran out of memory. See {log_path}."
        return JobFailure(message, is_crash=True)
    if memory_bytes > _MAX_IDLE_BYTES:
        executor.shutdown(wait=False)
    else:
        _idle_executors.append(executor)
    return failure


def _start_executor() -> ProcessPoolExecutor:
    # Otherwise glibc returns each array's memory to the system at once, and must fetch it again.
    for variable in ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TOP_PAD_"):
        os.environ.setdefault(variable, str(_MALLOC_PAD_BYTES))
    return ProcessPoolExecutor(1, _CONTEXT, initializer=_initialize_worker)


def _initialize_worker() -> None:
    pkgutil.resolve_name(_STARTUP_MODULE)
    gc.freeze()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_stop_with_parent, daemon=True).start()


def _stop_with_parent() -> None:
    """Exit when Snakemake is killed, so that no job outlives the lock on the project."""
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)


@memoize
def _load_job_function(function_name: str) -> Callable[..., JobOutputs]:
    return validate_call(pkgutil.resolve_name(f"beyondmeans.pipeline.{function_name}"))


def _execute_job(
    function_name: str, output_paths: Mapping[str, str], log_path: str, arguments: dict[str, Any]
) -> tuple[JobFailure | None, int]:
    """Return the job's failure, if any, and the worker's resident memory in bytes afterwards."""
    failure = None
    Path(log_path).parent.mkdir(parents=True, exist_ok=True)
    with (
        Path(log_path).open("w", encoding="utf-8", buffering=1) as log,
        redirect_stdout(log),
        redirect_stderr(log),
    ):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            _write_job_outputs(output_paths, _load_job_function(function_name)(**arguments))
        except BeyondMeansError as error:
            print(error.redacted_message)
            failure = JobFailure(str(error), is_crash=False)
        except Exception as error:
            traceback.print_exc()
            message = f"A job crashed with {type(error).__name__}. See {log_path}."
            failure = JobFailure(message, is_crash=True)
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.collect()
    return failure, psutil.Process().memory_info().rss


def _write_job_outputs(output_paths: Mapping[str, str], outputs: JobOutputs) -> None:
    contents = {}
    directories = []
    for name, text in output_paths.items():
        path = Path(text)
        output = outputs[name]
        if isinstance(output, bytes):
            contents[path] = output
            directories.append(path.parent)
        else:
            path.mkdir(parents=True, exist_ok=True)
            contents |= {path / file_name: content for file_name, content in output.items()}
            directories.append(path)
    if directories:
        cache.write_outputs(Path(os.path.commonpath(directories)), contents)
