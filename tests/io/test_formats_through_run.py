"""Every documented file format, through the command line and the workflow's worker processes."""

import csv
import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from format_writers import SAMPLE_FRAME, WRITERS_BY_EXTENSION

DEFAULTS = {"group": "group", "score": "answer", "scale": {"min": 0, "max": 4, "step": 0.5}}


def simulate_frame(extension):
    """Return different data for each format, except the one that only exists as a stored file."""
    if extension == ".sas7bdat":
        return SAMPLE_FRAME
    rng = np.random.default_rng(list(extension.encode()))
    frame = pd.DataFrame({"group": ["élève", "b"] * 20, "answer": rng.integers(0, 9, 40) / 2})
    return frame.astype({"group": object})


def get_study_id(extension):
    return extension.removeprefix(".")


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    """A project with one study for each format, after its counts have been aggregated."""
    directory = tmp_path_factory.mktemp("formats")
    studies = {}
    for extension, write_frame in WRITERS_BY_EXTENSION.items():
        write_frame(simulate_frame(extension), directory / f"data{extension}")
        studies[get_study_id(extension)] = {"data": f"data{extension}"}
    (directory / "config.yaml").write_text(json.dumps({"defaults": DEFAULTS, "studies": studies}))
    command = [sys.executable, "-m", "beyondmeans", "run", "config.yaml", "--", "counts"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=900)
    assert process.returncode == 0, process.stdout + process.stderr
    return directory


def test_writers_cover_every_documented_extension():
    page = (Path(__file__).parents[2] / "docs/data.md").read_text()
    formats_section = page.split("## Formats")[1].split("\n## ")[0]
    documented_extensions = set(re.findall(r"`(\.\w+)`", formats_section))
    assert documented_extensions == WRITERS_BY_EXTENSION.keys() - {".txt"}


@pytest.mark.parametrize("extension", WRITERS_BY_EXTENSION)
def test_run_counts_the_scores_in_each_format(project_directory, extension):
    path = project_directory / "results/studies" / get_study_id(extension) / "counts.csv"
    rows = csv.DictReader(path.read_text(encoding="utf-8").splitlines())
    counts = Counter({(row["group"], float(row["score"])): int(row["count"]) for row in rows})
    assert counts == Counter(simulate_frame(extension).itertuples(index=False, name=None))
