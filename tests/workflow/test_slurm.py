"""The bundled Slurm profile, on a real one-node cluster."""

import re
from pathlib import Path

import pytest

from projects import QUICK_STUDY, SimulatedProject, simulate_rows

pytestmark = [pytest.mark.slurm, pytest.mark.stan]

CLUSTER = [str(Path(__file__).with_name("one-node-slurm"))]
IS_FIT = "function_name == 'study_jobs.fit_model'"


def run_on_cluster(project, *arguments, **options):
    """Return the output, and the state, CPU count and memory in MB of each submitted job."""
    output = project.run("--profile", "slurm", *arguments, prefix=CLUSTER, **options)
    jobs = re.findall(r"submitted (\w+) (\d+) (\d+)", output)
    return output, [(state, int(cpu_count), int(memory)) for state, cpu_count, memory in jobs]


def test_each_study_is_one_job_with_the_results_of_a_local_run(tmp_path, finished_template):
    project = SimulatedProject(tmp_path / "Ann's cluster", a=QUICK_STUDY, b={"data": "a.csv"})
    _, jobs = run_on_cluster(project)
    assert [state for state, _, _ in jobs] == ["COMPLETED"] * 2
    assert project.read_estimates("a") == finished_template.read_estimates("a")
    assert run_on_cluster(project)[1] == []


def test_each_batch_of_simulations_is_a_job(fresh):
    fresh.studies["a"]["power"] = {"sizes": [20, 40], "replicates": 10}
    _, jobs = run_on_cluster(fresh)
    assert [state for state, _, _ in jobs] == ["COMPLETED"] * 4  # study, two batches, report
    assert set(fresh.read_table("studies/a/power.csv")["n"]) == {"20", "40"}


def test_study_with_many_fits_requests_at_most_four_cpus(fresh):
    arms = ["No", *(f"arm {number}" for number in range(79))]
    simulate_rows(n=10, arms=arms).write_csv(fresh.directory / "a.csv")
    fresh.studies["a"]["contrasts"] = {arm: {"first": arm, "second": "No"} for arm in arms[1:41]}
    cancel = fresh.inject_fault(IS_FIT, "os.system('scancel --me; sleep 60')")
    _, [(_, cpu_count, memory)] = run_on_cluster(fresh, "--retries", "0", status=1, **cancel)
    assert cpu_count <= 4
    assert memory < 6000


def test_job_that_dies_is_retried_with_twice_the_memory(fresh):
    crash = fresh.inject_fault(IS_FIT, "os._exit(1)")
    _, jobs = run_on_cluster(fresh, "--retries", "1", status=1, **crash)
    assert [state for state, _, _ in jobs] == ["FAILED"] * 2
    assert jobs[1][2] == 2 * jobs[0][2]
    assert fresh.read_statuses() == {"a": "failed"}


def test_cancelled_job_ends_the_run_and_keeps_earlier_results(finished):
    before = finished.read_study_files("a")
    finished.studies["a"]["priors"] = {"intercept": 3}
    cancel = finished.inject_fault(IS_FIT, "os.system('scancel --me; sleep 60')")
    _, [(state, _, _)] = run_on_cluster(finished, "--retries", "0", status=1, **cancel)
    assert state in ("CANCELLED", "COMPLETING")
    assert finished.read_study_files("a") == before


def test_refused_submission_shows_the_message_of_sbatch(fresh):
    options = ["--retries", "0", "--default-resources", "slurm_partition=absent"]
    output, jobs = run_on_cluster(fresh, *options, status=1)
    assert jobs == []
    assert "invalid partition specified: absent" in output
