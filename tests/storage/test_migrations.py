"""What a release stored keeps opening. These projects are simulated, and must never be remade."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import beyondmeans
from beyondmeans.counts import CellCounts
from beyondmeans.io.storage.migrations import migrate_model
from projects import BEYONDMEANS, read_files, run_command

REFERENCE = Path(__file__).parents[1] / "reference"

# Draws are stored in single precision, so summaries of them agree to a few times 1e-7.
ESTIMATE_TOLERANCE = 1e-5
# R-hat and ESS are computed from ranks. On another CPU, rounding can swap two nearly equal draws,
# or move one across the median or a tail quantile. Each such draw changes R-hat by about
# 1 / draw_count and ESS by about 1 / tail_draw_count, and these have 1,400 draws, 70 in a tail.
RHAT_TOLERANCE = 1 / 1400
ESS_TOLERANCE = 1 / 70


@pytest.fixture(params=[1, 2, 3, 4])
def stored_format(request):
    return request.param


@pytest.fixture
def project(stored_format, tmp_path):
    with tarfile.open(REFERENCE / f"format-{stored_format}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("name", ["arms", "sites"])
def test_load_reads_every_stored_table(project, name):
    directory = project / "results/studies" / name
    study = beyondmeans.load(directory)
    for path in directory.glob("*.csv"):
        stored = pl.read_csv(path, schema_overrides=study.tables[path.stem].schema)
        assert_frame_equal(study.tables[path.stem].select(stored.columns), stored)


@pytest.mark.stan
@pytest.mark.parametrize("name", ["arms", "sites"])
def test_summarise_reproduces_the_stored_estimates(project, stored_format, name):
    stored = beyondmeans.load(project / "results/studies" / name)
    recomputed = stored.summarise()
    for columns, tolerance in [
        (pl.exclude("rhat", "ess"), ESTIMATE_TOLERANCE),
        ("rhat", RHAT_TOLERANCE),
        ("ess", ESS_TOLERANCE),
    ]:
        expected = stored.groups.select(columns)
        assert_frame_equal(recomputed.groups.select(columns), expected, rel_tol=tolerance)
    assert recomputed.differences.filter(kind="contrast")["unshrunk"].all()
    lacks_contrast_fit = name == "sites" and stored_format < 3
    assert ("without a fit of its own" in stored.report) == lacks_contrast_fit
    assert "without a fit of its own" not in recomputed.report


def test_load_names_a_damaged_fit(project):
    os.truncate(project / "results/studies/arms/fits/full.nc", 1000)
    with pytest.raises(beyondmeans.StudyError, match=r"full\.nc is damaged"):
        beyondmeans.load(project / "results/studies/arms")


@pytest.mark.stan
def test_run_updates_a_stored_project_and_leaves_foreign_files(project, stored_format):
    before = beyondmeans.load(project / "results/studies/arms").differences
    foreign_paths = [
        project / "results/studies/lost/notes.txt",
        project / "reports/figures/arms/my.svg",
    ]
    for path in foreign_paths:
        path.write_text("mine")
    os.truncate(project / "results/studies/arms/fits/full.nc", 1000)
    stored_files = read_files(project, "results/studies/[as]*/**/*")

    assert "Studies: 2 ok, 1 failed." in run_command([*BEYONDMEANS, "run"], project, status=1)
    after = beyondmeans.load(project / "results/studies/arms").differences
    after = after.filter(pl.col("measure").is_in(before["measure"].implode()))
    assert (abs(after["estimate"] - before["estimate"]) <= 0.2 * before["sd"]).all()
    assert all(path.read_text() == "mine" for path in foreign_paths)
    assert not list(project.glob("results/studies/*/requests"))
    if stored_format < 3:  # without checksums, nothing shows that a file is unedited
        kept_files = read_files(project, "backups/**/*", "results/studies/**/*")
        assert set(stored_files.values()) <= set(kept_files.values())


@pytest.mark.parametrize("stored_format", [4])
def test_run_stops_at_a_file_that_was_edited_under_an_earlier_release(project):
    shutil.rmtree(project / "reports/.written")
    with (project / "results/studies/arms/groups.csv").open("a") as file:
        file.write("my note\n")
    assert "arms/groups.csv:" in run_command([*BEYONDMEANS, "run"], project, status=1)


def test_load_opens_a_single_study_of_format_1():
    study = beyondmeans.load(REFERENCE / "format-1-study")
    assert study.counts["count"].to_list() == [20, 14, 6, 9, 16, 15]
    assert "treated" in study.report


@pytest.mark.parametrize(
    ("release", "group", "priors"),
    [
        ("0.2.0", [0, 2, 1, 0, 0], ["narrow_gaps"]),
        ("0.1.0", [0, 12, 0, 0, 0], ["repeated_gaps"]),
        ("0.1.0", [0, 2, 1, 0, 0], []),
    ],
)
def test_migrate_model_gives_the_increment_prior_of_the_release(release, group, priors):
    stored = {"name": "full", "clusters": [0, 1], "variant": "extended", "link": "logit"}
    model = migrate_model(stored, release, CellCounts.from_table([[9, 8, 7, 6, 5], group]))
    assert [term.name for term in model["terms"] if "gaps" in term.name] == priors


def test_load_asks_for_an_upgrade_for_a_newer_format(tmp_path):
    (tmp_path / "study.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(beyondmeans.StudyError, match="newer beyondmeans"):
        beyondmeans.load(tmp_path)
