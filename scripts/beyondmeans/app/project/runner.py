"""Runs `beyondmeans run` in a project's directory. A run outlives the page that started it."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from beyondmeans.pipeline.run_progress import PROGRESS_FILE, WorkflowProgress

# Empty lines, the progress bar and the report's path are of use only in a terminal.
_TERMINAL_ONLY_LINE = re.compile(r"\d+ of \d+ steps \|.*|Report: .*|")

Phase = Literal["idle", "running", "stopping", "cancelled", "failed", "finished"]


@dataclass(frozen=True)
class RunProgress:
    """The state of a project's latest run.

    Attributes:
        total_count: The number of jobs, which is 0 until the studies are planned.
        output: What the run printed, once it has ended.
    """

    phase: Phase = "idle"
    activity: str = ""
    completed_count: int = 0
    total_count: int = 0
    elapsed_seconds: int = 0
    output: str = ""

    @property
    def is_busy(self) -> bool:
        return self.phase in ("running", "stopping")


class Runner:
    """Starts, cancels and observes the runs of one project, one at a time."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._process: subprocess.Popen[str] | None = None
        self._output_reader = threading.Thread()
        self._output = ""
        self._is_cancelled = False
        self._start_time = 0.0
        self._end_time = 0.0

    def start(self) -> None:
        """Start a run, unless one is in progress."""
        if self._output_reader.is_alive():
            return
        self._start_time = time.time()
        self._is_cancelled = False
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "beyondmeans", "run"],
            cwd=self._directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self._output_reader = threading.Thread(
            target=self._read_output, args=[self._process], daemon=True
        )
        self._output_reader.start()

    def _read_output(self, process: subprocess.Popen[str]) -> None:
        lines = process.communicate()[0].splitlines()
        kept_lines = (line for line in lines if not _TERMINAL_ONLY_LINE.fullmatch(line.strip()))
        self._output = "\n".join(kept_lines)
        self._end_time = time.time()

    def cancel(self) -> None:
        """Interrupt the run and its samplers, as Ctrl-C does in a terminal."""
        if self._process and self._output_reader.is_alive() and not self._is_cancelled:
            self._is_cancelled = True
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGINT)

    def wait(self) -> None:
        if self._output_reader.is_alive():
            self._output_reader.join()

    def _read_workflow_progress(self) -> WorkflowProgress:
        path = self._directory / PROGRESS_FILE
        with suppress(OSError, ValueError):
            if path.stat().st_mtime >= self._start_time:  # an older file is the previous run's
                return WorkflowProgress.model_validate_json(path.read_bytes())
        return WorkflowProgress()

    def get_progress(self) -> RunProgress:
        if self._process is None:
            return RunProgress()
        if self._output_reader.is_alive():
            return RunProgress(
                "stopping" if self._is_cancelled else "running",
                elapsed_seconds=int(time.time() - self._start_time),
                **self._read_workflow_progress().model_dump(),
            )
        phase: Phase = "failed"
        if self._process.returncode == 0:
            phase = "finished"
        elif self._is_cancelled:
            phase = "cancelled"
        elapsed_seconds = round(self._end_time - self._start_time)
        return RunProgress(phase, elapsed_seconds=elapsed_seconds, output=self._output)
