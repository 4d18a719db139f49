"""A small simulated project, and functions that run the real command on it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl

ROOT = Path(__file__).parents[1]
BEYONDMEANS = [sys.executable, "-m", "beyondmeans"]
SNAKEMAKE = [sys.executable, "-m", "snakemake"]
CONFIG_NAME = "my config.yaml"
DEFAULTS = {"group": "arm", "score": "y", "scale": {"min": 1, "max": 4}, "reference": "No"}
QUICK_STUDY = {"data": "a.csv", "models": ["shift"], "sampler": {"chains": 2, "max_refits": 0}}

# Runs a statement in a worker, just as the worker opens a job's log.
_FAULT_INJECTION = """
import os, signal, sys
def inject_fault(event, details):
    frame = sys._getframe(1).f_back if event == "open" else None
    if frame and frame.f_code.co_name == "_execute_job":
        function_name = frame.f_locals["function_name"]
        arguments = frame.f_locals["arguments"]
        if {condition}:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            {statement}
sys.addaudithook(inject_fault)
"""


def simulate_rows(seed=1, n=40, arms=("No", "=1+1")):
    rng = np.random.default_rng(seed)
    return pl.DataFrame({"arm": np.repeat(arms, n), "y": rng.integers(1, 5, n * len(arms))})


def run_command(command, directory, status=0, **environment):
    """Return the output of a command, which must end with `status`, unless that is None."""
    completed = subprocess.run(
        command,
        cwd=directory,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=1500,
        process_group=0,
    )
    output = completed.stdout + completed.stderr
    logs = "".join(path.read_text()[-1500:] for path in sorted(directory.glob("logs/**/*.log")))
    assert status in (None, completed.returncode), output + logs
    assert "Traceback" not in output, output
    return output


def read_files(directory, *patterns):
    """Return the content of the matching files that are not hidden, by relative path."""
    paths = (path for pattern in patterns for path in directory.glob(pattern) if path.is_file())
    names = (path.relative_to(directory).as_posix() for path in paths)
    return {name: (directory / name).read_bytes() for name in names if "/." not in name}


class SimulatedProject:
    """A directory with the data file `a.csv`. Its config is written from `studies` for each run."""

    def __init__(self, directory, **studies):
        self.directory = directory
        self.studies = {name: dict(keys) for name, keys in studies.items()}
        directory.mkdir(parents=True, exist_ok=True)
        if not (directory / "a.csv").exists():
            simulate_rows().write_csv(directory / "a.csv")

    def write_config(self, name=CONFIG_NAME):
        config = {"defaults": DEFAULTS, "studies": self.studies}
        (self.directory / name).write_text(json.dumps(config, indent=1))

    def build_command(self, *arguments, config_name=CONFIG_NAME):
        self.write_config(config_name)
        return [*BEYONDMEANS, "run", config_name, "--", *arguments]

    def run(self, *arguments, status=0, prefix=(), config_name=CONFIG_NAME, **environment):
        command = [*prefix, *self.build_command(*arguments, config_name=config_name)]
        return run_command(command, self.directory, status, **environment)

    def run_and_list_jobs(self, *arguments, step="fit", **options):
        """Run, and name the jobs of `step` that ran: STUDY/MODEL for a fit, or else STUDY/STEP."""
        pattern = f"results/.cache/studies/*/{step}-*/checksums.json"
        before = self.read_mtimes(pattern)
        self.run(*arguments, **options)
        directories = (
            path.parent for path, _ in self.read_mtimes(pattern).items() - before.items()
        )
        return {
            f"{path.parent.name}/{re.sub(r'^fit-|(-[0-9a-f]{8,})+$', '', path.name)}"
            for path in directories
        }

    def get_study_directory(self, name):
        return self.directory / "results/studies" / name

    def read_table(self, path):
        return pl.read_csv(self.directory / "results" / path, infer_schema=False)

    def read_statuses(self):
        return dict(self.read_table("summary.csv").select("study", "status").rows())

    def read_mtimes(self, pattern):
        return {path: path.stat().st_mtime_ns for path in self.directory.glob(pattern)}

    def read_published_files(self):
        files = read_files(self.directory, "results/**/*", "reports/**/*")
        return {name: content for name, content in files.items() if "/manifests/" not in name}

    def read_study_files(self, name):
        patterns = [f"results/studies/{name}/**/*", f"reports/figures/{name}/*"]
        return read_files(self.directory, *patterns, f"reports/studies/{name}.html")

    def read_backups(self):
        """Return the set of (path within its backup directory, content)."""
        files = read_files(self.directory, "backups/beyondmeans/**/*")
        return {(name.split("/", 3)[3], content) for name, content in files.items()}

    def read_estimates(self, name):
        tables = ("groups", "differences", "comparison", "predictive")
        directory = self.get_study_directory(name)
        return [(directory / f"{table}.csv").read_text() for table in tables]

    def inject_fault(self, condition, statement):
        """Return an environment in which a job that meets `condition` runs `statement`."""
        directory = self.directory.parent / "fault"  # PYTHONPATH cannot hold a path with a colon
        directory.mkdir(exist_ok=True)
        source = _FAULT_INJECTION.format(condition=condition, statement=statement)
        (directory / "sitecustomize.py").write_text(source)
        search_paths = [str(directory), *filter(None, [os.environ.get("PYTHONPATH")])]
        return {"PYTHONPATH": os.pathsep.join(search_paths), "PYTHONDONTWRITEBYTECODE": "1"}
