"""What decides whether a job runs again, what it requests, and what the cache keeps."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from beyondmeans import bundle, paths
from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts
from beyondmeans.errors import BeyondMeansError
from beyondmeans.io.storage.study_files import TABLE_SCHEMAS
from beyondmeans.meta_analysis.export_schemas import META_SCHEMAS
from beyondmeans.pipeline import cache
from beyondmeans.pipeline.job_graph import build_jobs
from beyondmeans.pipeline.run_state import compute_source_digest
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.results import StudyResults
from beyondmeans.steps.study_plan import plan_fits


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_study_jobs(group_count=2, source_digest="code", **keys):
    table = np.random.default_rng(1).multinomial(50, [1 / 21] * 21, group_count)
    config = StudyConfig(group="group", score="score", scale={"min": 1, "max": 21}, **keys)
    results = StudyResults("a", config, PreprocessingResult(CellCounts.from_table(table)))
    return build_jobs(results, plan_fits(results), source_digest, config.model_dump_json())


def list_changed_steps(before, after):
    earlier_names = {job.name for job in before}
    return {job.step for job in after if job.name not in earlier_names} - {"report", "publish"}


def write_job(name, size=10, mtime=0):
    directory = paths.CACHE / "studies/a" / name
    cache.write_outputs(directory, {directory / "output": bytes(size)})
    os.utime(directory, (mtime, mtime))
    return directory


@pytest.mark.parametrize(
    ("keys", "steps"),
    [
        ({"title": "Other"}, set()),
        ({"interval": 0.8}, {"estimate"}),
        ({"sampler": {"max_refits": 5}}, {"compare"}),
        ({"priors": {"intercept": 3}}, {"fit", "check", "compare", "estimate"}),
        ({"source_digest": "other code"}, {"fit", "check", "compare", "estimate"}),
    ],
)
def test_build_jobs_changes_the_keys_of_only_the_affected_steps(keys, steps):
    assert list_changed_steps(build_study_jobs(), build_study_jobs(**keys)) == steps


def test_build_jobs_requests_less_time_without_refits():
    def sum_runtimes(jobs):
        return sum(job.runtime for job in jobs if job.step in ("fit", "compare", "estimate"))

    without_refits = sum_runtimes(build_study_jobs(100, sampler={"max_refits": 0}))
    assert sum_runtimes(build_study_jobs(2)) <= without_refits
    assert without_refits < sum_runtimes(build_study_jobs(100)) <= 12


def test_compute_source_digest_changes_with_any_module(tmp_path, monkeypatch):
    before = compute_source_digest()
    package = shutil.copytree(bundle.PACKAGE_DIRECTORY, tmp_path / "package")
    monkeypatch.setattr(bundle, "PACKAGE_DIRECTORY", package)
    assert compute_source_digest.__wrapped__() == before
    (package / "arrays.py").write_text("changed")
    assert compute_source_digest.__wrapped__() != before


def test_prune_cache_keeps_the_most_recent_unused_fits_within_the_limit():
    used = write_job("fit-used", size=5000)
    recent = write_job("fit-recent", size=1000, mtime=200)
    write_job("fit-old", size=1000, mtime=100)
    write_job("report-unused", mtime=300)
    cache.prune_cache({used}, max_unused_bytes=1500)
    assert set(used.parent.iterdir()) == {used, recent}


def test_prune_cache_removes_a_truncated_output_that_is_in_use():
    directory = write_job("fit-used")
    os.truncate(directory / "output", 5)
    cache.prune_cache({directory})
    assert not directory.exists()


def test_read_output_invalidates_a_corrupt_file_of_the_right_size():
    directory = write_job("fit-used")
    (directory / "output").write_bytes(b"0123456789")
    with pytest.raises(BeyondMeansError):
        cache.read_output(directory / "output")
    assert not cache.is_complete(directory)


def test_paths_lists_exactly_the_tables_that_have_schemas():
    assert set(paths.STUDY_TABLES) == set(TABLE_SCHEMAS)
    assert set(paths.META_TABLES) == set(META_SCHEMAS)


@pytest.mark.parametrize(
    ("path", "study_key"),
    [
        ("results/meta/effects.csv", None),
        ("results/studies/a.b/fits/contrasts/contrast-1f.nc", "studies/a.b"),
        ("reports/studies/a.b.html", "studies/a.b"),
        ("reports/figures/a/matrix-quantile_difference-0.5.svg", "studies/a"),
        ("reports/pooled/figures/mood/groups.svg", "pooled/mood"),
    ],
)
def test_find_study_key_names_the_study_of_a_result(path, study_key):
    assert re.fullmatch(paths.RESULT_PATH_PATTERN, path)
    assert paths.find_study_key(Path(path)) == study_key
