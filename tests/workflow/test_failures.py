"""One study's failure stops no other, and a run that is stopped can be resumed."""

import json

import polars as pl
import pytest
from filelock import FileLock

from projects import QUICK_STUDY, SimulatedProject, simulate_rows

pytestmark = pytest.mark.stan

IS_FIT = "function_name == 'study_jobs.fit_model'"
IS_COUNTING = "function_name == 'project_jobs.aggregate_counts'"
BAD_STUDIES = {
    "file": ({"data": "gone.csv"}, "gone.csv"),
    "column": ({"score": "why"}, "why"),
    "value": ({"data": "outside.csv"}, "column 'y'"),
    "alone": ({"data": "one_group.csv"}, "only group"),
    "cluster": ({"clusters": {"c": {"a": ["No"]}}}, "'=1+1'"),
    "stuck": ({"sampler": {"draws": 10}}, "did not converge in 3 attempts"),
}


@pytest.fixture(scope="module")
def failed_run(tmp_path_factory):
    """A project of one valid study and all `BAD_STUDIES`, and the output of its run."""
    directory = tmp_path_factory.mktemp("failures")
    simulate_rows().with_columns(y=pl.col("y").replace(4, 99)).write_csv(directory / "outside.csv")
    simulate_rows(arms=("No",)).write_csv(directory / "one_group.csv")
    studies = {name: QUICK_STUDY | keys for name, (keys, _) in BAD_STUDIES.items()}
    project = SimulatedProject(directory, good=QUICK_STUDY, **studies)
    return project, project.run(status=1)


def test_run_finishes_the_valid_study_beside_failed_ones(failed_run):
    project, output = failed_run
    assert project.read_statuses() == {"good": "ok"} | dict.fromkeys(BAD_STUDIES, "failed")
    assert len(output.splitlines()) < 15


@pytest.mark.parametrize("name", BAD_STUDIES)
def test_run_reports_the_cause_of_each_failure(failed_run, name):
    project, output = failed_run
    assert BAD_STUDIES[name][1] in project.read_table("summary.csv").filter(study=name)["reason"][0]
    assert f"Failed, {name}: " in output
    assert f"studies/{name}.html" in (project.directory / "reports/index.html").read_text()


def test_run_quotes_cells_only_on_the_terminal(failed_run):
    project, output = failed_run
    paths = (path for path in project.directory.rglob("*") if path.is_file())
    assert "'99'" in output
    assert [path for path in paths if b"'99'" in path.read_bytes()] == []


def test_run_publishes_diagnostics_but_no_estimates_without_convergence(failed_run):
    project, _ = failed_run
    assert project.read_table("studies/stuck/differences.csv").is_empty()
    assert set(project.read_table("studies/stuck/diagnostics.csv")["passed"]) == {"false"}
    assert "R-hat" in (project.directory / "reports/studies/stuck.html").read_text()


def test_crash_of_a_fit_fails_only_its_study_and_keeps_its_earlier_results(finished):
    before = finished.read_study_files("a")
    finished.studies["b"] = dict(finished.studies["a"])
    finished.studies["a"]["priors"] = {"intercept": 3}
    crash = finished.inject_fault(f"{IS_FIT} and arguments['study_key'][-1] == 'a'", "os._exit(1)")
    output = finished.run(status=1, **crash)
    assert "Failed, a: A job crashed" in output
    assert "outdated" in finished.read_table("summary.csv")["reason"][0]
    assert finished.read_statuses() == {"a": "failed", "b": "ok"}
    assert finished.read_study_files("a") == before


def test_killed_counting_job_fails_only_its_study_and_is_tried_again(fresh):
    simulate_rows().write_csv(fresh.directory / "huge.csv")
    fresh.studies["b"] = {"data": "huge.csv"}
    condition = f"{IS_COUNTING} and 'huge' in arguments['config_json']"
    out_of_memory = fresh.inject_fault(condition, "os.kill(os.getpid(), 9)")
    assert "ran out of memory" in fresh.run("counts", status=1, **out_of_memory)
    assert fresh.read_statuses() == {"a": "counted", "b": "failed"}
    fresh.run("counts")
    assert fresh.read_statuses() == {"a": "counted", "b": "counted"}


def test_run_keeps_the_config_that_it_started_with(fresh):
    statement = """os.system("sed -i 's/.No./=1+1/' my*.yaml")"""
    fresh.run("meta", **fresh.inject_fault(IS_COUNTING, statement))
    assert "=1+1" in (fresh.directory / "my config.yaml").read_text()
    assert fresh.read_table("meta/effects.csv")["grp2"][0] == "No"


def test_run_fails_a_study_whose_data_change_during_it(fresh):
    append_row = fresh.inject_fault(IS_COUNTING, "os.system('echo No,1 >> a.csv')")
    assert "The data changed during the run" in fresh.run("meta", status=1, **append_row)


def test_killed_run_resumes_with_the_same_results(fresh, finished_template):
    kill = fresh.inject_fault("function_name.endswith('compute_estimates')", "os.killpg(0, 9)")
    fresh.run(status=-9, **kill)
    assert fresh.run_and_list_jobs() == set()
    assert fresh.read_estimates("a") == finished_template.read_estimates("a")


def test_run_is_refused_while_another_holds_the_lock(finished):
    with FileLock(finished.directory / "results/.cache/run.lock"):
        assert "Another run is in progress" in finished.run(status=1)


def test_run_explains_a_stan_cache_that_cannot_be_created(fresh):
    cache_directory = str(fresh.directory / "a.csv/cache")
    assert "Set BEYONDMEANS_CACHE" in fresh.run(status=1, BEYONDMEANS_CACHE=cache_directory)


def test_run_accepts_a_long_temporary_directory_with_a_comma(fresh):
    temporary_directory = fresh.directory / ("Smith, J. " + "long " * 25)
    temporary_directory.mkdir()
    fresh.run(TMPDIR=str(temporary_directory))
    assert fresh.read_statuses() == {"a": "ok"}


def test_person_level_file_records_data_checksums_by_relative_path(finished):
    stored = json.loads((finished.get_study_directory("a") / "person_level.json").read_text())
    assert list(stored["checksums"]) == ["a.csv"]
    assert stored["checksums"]["a.csv"].startswith("sha256:")
