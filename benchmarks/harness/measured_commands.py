"""Runs beyondmeans through each of its interfaces, as users do, and measures the resource usage."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

METER_COMMAND = (sys.executable, str(Path(__file__).with_name("process_meter.py")))
RUN_ARGUMENTS = ("-m", "beyondmeans", "run", "--")

_SNAKEMAKE_SCRIPT = """
import beyondmeans.bundle, snakemake.cli
snakefile = str(beyondmeans.bundle.WORKFLOW / "Snakefile")
snakemake.cli.main(["-s", snakefile, "--cores", "all", "--config", "project=config/config.yaml"])
"""
# `create_project` writes the config as JSON.
_ANALYZE_SCRIPT = """
import beyondmeans, json
(keys,) = json.load(open("config/config.yaml"))["studies"].values()
results = beyondmeans.analyze(keys.pop("data"), **keys)
for study in results.values() if "split_by" in keys else [results]:
    study.report
"""
# The interpreter's arguments, by the label of the interface.
INTERFACE_ARGUMENTS = {
    "`beyondmeans.analyze`, with its report": ("-c", _ANALYZE_SCRIPT),
    "Plain `snakemake`": ("-c", _SNAKEMAKE_SCRIPT),
    "`beyondmeans run`": RUN_ARGUMENTS,
}


@dataclass(frozen=True)
class ResourceUsage:
    """The resource usage of a command and all of its descendant processes.

    Attributes:
        cpu_seconds: User and system time, summed over the processes.
        peak_megabytes: Peak resident memory of the largest single process.
    """

    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float


def measure_command(
    directory: Path, command: Sequence[str], environment: Mapping[str, str] | None = None
) -> ResourceUsage:
    """Run a command in `directory`. If it fails, exit with its output."""
    process = subprocess.run(
        [*METER_COMMAND, *command], cwd=directory, env=environment, capture_output=True, text=True
    )
    if process.returncode:
        sys.exit(f"{process.stderr}\nThe command failed with exit status {process.returncode}.")
    return ResourceUsage(**json.loads(process.stdout))


def measure_workflow(directory: Path, *snakemake_arguments: str) -> ResourceUsage:
    """Run `beyondmeans run` on the project in `directory`."""
    return measure_command(directory, [sys.executable, *RUN_ARGUMENTS, *snakemake_arguments])


def build_release_environment() -> dict[str, str]:
    """Return the environment without PYTHONPATH, where this checkout may shadow a release."""
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
