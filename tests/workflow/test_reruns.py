"""With real Snakemake and real Stan, a rerun repeats what changed and nothing else."""

import os
import shutil

import arviz
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import beyondmeans
from projects import DEFAULTS, SimulatedProject, simulate_rows

pytestmark = pytest.mark.stan


def test_run_changes_no_result_when_nothing_changed(finished):
    finished.run()
    before = finished.read_mtimes("re*s/**/*.*")
    output = finished.run()
    changed = finished.read_mtimes("re*s/**/*.*").items() - before.items()
    assert "Nothing to be done" in output
    assert str(finished.directory / "reports/index.html") in output
    assert {path.name for path, _ in changed} <= {"run.lock"}


def test_analyze_gives_the_same_tables_as_the_workflow(finished):
    keys = DEFAULTS | finished.studies["a"]
    direct = beyondmeans.analyze(finished.directory / keys.pop("data"), **keys)
    stored = beyondmeans.load(finished.get_study_directory("a"))
    assert stored.tables.keys() == direct.tables.keys()
    for name, table in direct.tables.items():
        columns = pl.exclude("cpu_seconds")
        assert_frame_equal(stored.tables[name].select(columns), table.select(columns), rel_tol=1e-9)


def test_run_fits_only_the_site_whose_data_changed(finished):
    sites = [
        simulate_rows(seed).with_columns(site=pl.lit(site))
        for seed, site in enumerate(["x", "y/z"])
    ]
    pl.concat(sites).write_csv(finished.directory / "sites.csv")
    finished.studies["s"] = finished.studies["a"] | {"data": "sites.csv", "split_by": "site"}
    assert len(finished.run_and_list_jobs() - {"a/shift"}) == 2
    pl.concat([sites[0].head(70), sites[1]]).write_csv(finished.directory / "sites.csv")
    assert finished.run_and_list_jobs() == {"s-x/shift"}


def test_run_refits_no_model_for_reporting_keys(finished):
    contrasts = {"c": {"first": ["No"], "second": ["=1+1"]}}
    finished.studies["a"] |= {"interval": 0.8, "contrasts": contrasts, "moderators": {"year": 2020}}
    jobs = finished.run_and_list_jobs(step="*")
    assert {"a/estimate", "a/contrast"} <= jobs
    assert jobs.isdisjoint({"a/shift", "a/compare"})
    assert "2020" in finished.read_table("meta/effects.csv")["year"]


def test_run_renders_only_the_report_for_a_new_title(finished):
    finished.studies["a"]["title"] = "=Pilot"
    assert finished.run_and_list_jobs(step="*") == {"a/report", "a/publish"}
    assert finished.read_table("findings.csv")["title"].to_list() == ["'=Pilot"]


def test_run_notices_other_data_of_the_same_size_and_date_without_snakemake_metadata(finished):
    finished.run("counts")
    path = finished.directory / "a.csv"
    before = finished.read_estimates("a")
    status = path.stat()
    simulate_rows(seed=9).write_csv(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    shutil.rmtree(finished.directory / ".snakemake")
    assert finished.run_and_list_jobs() == {"a/shift"}
    assert finished.read_estimates("a") != before


def test_run_finds_a_fit_again_when_a_setting_changes_back(finished):
    before = finished.read_estimates("a")
    finished.studies["a"]["priors"] = {"intercept": 3}
    assert finished.run_and_list_jobs() == {"a/shift"}
    del finished.studies["a"]["priors"]
    assert finished.run_and_list_jobs() == set()
    assert finished.read_estimates("a") == before


def test_run_fits_only_an_added_model(finished):
    finished.studies["a"]["models"] = ["shift", "null"]
    assert finished.run_and_list_jobs() == {"a/null-model"}
    assert set(finished.read_table("studies/a/comparison.csv")["model"]) == {"shift", "null-model"}


def test_run_refits_nothing_after_the_cache_is_deleted(finished):
    before = finished.read_published_files()
    shutil.rmtree(finished.directory / "results/.cache")
    assert finished.run_and_list_jobs() == set()
    assert finished.read_published_files() == before


def test_run_reproduces_deleted_results_on_any_number_of_cores(finished):
    before = finished.read_estimates("a")
    shutil.rmtree(finished.directory / "results")
    assert finished.run_and_list_jobs("--cores", "8") == {"a/shift"}
    assert finished.read_estimates("a") == before


def test_run_keeps_earlier_power_batches_for_a_new_size(finished):
    finished.studies["a"]["power"] = {"sizes": [20], "replicates": 10}
    finished.run()
    before = finished.read_table("studies/a/power.csv")
    batches = "results/.cache/studies/a/simulate-*/replicates.csv"
    mtimes = finished.read_mtimes(batches)
    finished.studies["a"]["power"]["sizes"] = [20, 40]
    finished.run()
    assert mtimes.items() < finished.read_mtimes(batches).items()
    assert finished.read_table("studies/a/power.csv").filter(n="20").equals(before)
    assert set(beyondmeans.load(finished.get_study_directory("a")).power["n"]) == {20, 40}


def test_published_fits_give_arviz_the_same_loo(tmp_path):
    keys = {"data": "a.csv", "models": ["shift", "null"], "sampler": {"max_refits": 0}}
    simulate_rows(n=12, arms=("No", *"bcdefg")).write_csv(tmp_path / "a.csv")
    project = SimulatedProject(tmp_path, a=keys)
    project.run()
    directory = project.get_study_directory("a")
    fits = {path.stem: arviz.from_netcdf(path) for path in directory.glob("fits/*")}
    assert list(fits["shift"].posterior["group"].values) == [*"bcdefg", "No"]
    scores = {name: arviz.loo(fit, reff=1, pointwise=True) for name, fit in fits.items()}
    expected = arviz.compare(scores, round_to="none")
    actual = beyondmeans.load(directory).comparison.filter(left_out="group", criterion="loo")
    assert list(expected.index) == actual["model"].to_list()
    np.testing.assert_allclose(expected["elpd"], actual["elpd"], atol=0.02)
    np.testing.assert_allclose(expected["elpd_diff"].abs(), actual["elpd_diff"].abs(), atol=0.02)
    np.testing.assert_allclose(expected["weight"], actual["weight"], atol=0.02)
