"""The workflow as Snakemake users meet it: queries, file targets, and use as a module."""

import itertools
import re
import shutil
import zipfile

import polars as pl
import pytest

from beyondmeans import bundle
from projects import CONFIG_NAME, ROOT, SNAKEMAKE, read_files, run_command

DIFFERENCES = "results/studies/a/differences.csv"
MODULE = f"""
from beyondmeans.bundle import WORKFLOW

module beyondmeans:
    snakefile: str(WORKFLOW / "Snakefile")
    config: {{"project": "{CONFIG_NAME}"}}

use rule * from beyondmeans as likert_*

rule copy_differences:
    input: "{DIFFERENCES}"
    output: "results/studies/a/mine.csv"
    shell: "cp {{input}} {{output}}"

rule copy_summary:
    input: rules.likert_all.input
    output: "mine.csv"
    shell: "cp results/summary.csv {{output}}"
"""


def parse_rule_graph(dot):
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', dot))
    return {(names[source], names[target]) for source, target in re.findall(r"(\d+) -> (\d+)", dot)}


def run_module(project, *arguments):
    project.write_config()
    (project.directory / "Snakefile").write_text(MODULE)
    return run_command([*SNAKEMAKE, "--cores", "2", *arguments], project.directory)


def test_rulegraph_of_a_new_project_is_the_documented_chain(tmp_path):
    dot = run_command([*SNAKEMAKE, "--directory", tmp_path, "--rulegraph"], ROOT)
    edges = parse_rule_graph(dot)
    chain = ["aggregate_counts", "plan_studies", "fit_model", "check_convergence"]
    chain += ["compare_models", "render_report", "publish_study", "render_index", "all"]
    assert set(itertools.pairwise(chain)) <= edges
    documented = re.findall(r"<title>(\w+)&#45;&gt;(\w+)<", (ROOT / "docs/rules.svg").read_text())
    assert len(documented) == len(edges)


def test_lint_finds_nothing(fresh):
    fresh.write_config()
    options = ["-s", bundle.WORKFLOW / "Snakefile", "--config", f"project={CONFIG_NAME}", "--lint"]
    assert "good condition" in run_command([*SNAKEMAKE, *options], fresh.directory)


@pytest.mark.stan
@pytest.mark.parametrize("option", ["--dry-run", "--summary", "--lint"])
def test_queries_change_no_file_of_a_damaged_and_outdated_project(finished, option):
    (finished.directory / DIFFERENCES).write_text("")
    next(finished.directory.glob("results/.cache/studies/a/fit-*/draws.nc")).write_text("")
    finished.studies["a"]["interval"] = 0.8
    patterns = ("results/**/*", "reports/**/*", "logs/**/*")
    before = [finished.read_mtimes(pattern) for pattern in patterns]
    finished.run(option)
    assert [finished.read_mtimes(pattern) for pattern in patterns] == before


@pytest.mark.stan
def test_report_option_includes_the_pages(finished):
    finished.run()
    finished.run("--report", "report.zip")
    names = zipfile.ZipFile(finished.directory / "report.zip").namelist()
    assert {"a.html", "index.html", "summary.csv"} <= {name.rpartition("/")[2] for name in names}


@pytest.mark.stan
def test_file_target_builds_only_its_study(fresh):
    fresh.studies["b"] = fresh.studies["a"]
    assert fresh.run_and_list_jobs(DIFFERENCES) == {"a/shift"}
    assert fresh.read_statuses() == {"a": "ok", "b": "counted"}
    assert fresh.read_table("studies/a/differences.csv").height > 0


@pytest.mark.stan
def test_file_target_follows_a_setting_without_snakemake_metadata(finished):
    shutil.rmtree(finished.directory / ".snakemake")
    finished.studies["a"]["reference"] = "=1+1"
    finished.run(DIFFERENCES)
    assert set(finished.read_table("studies/a/differences.csv")["first"]) == {"No"}


def test_file_target_of_an_unknown_study_names_the_nearest(fresh):
    output = fresh.run("results/studies/aa/differences.csv", status=1)
    assert "'studies/a'" in output


def test_file_target_of_a_failed_study_gives_its_reason(fresh):
    fresh.studies["a"]["data"] = "gone.csv"
    output = fresh.run("results/studies/a/counts.csv", status=1)
    assert re.search(r"counts\.csv cannot be built.*gone\.csv", output)


@pytest.mark.stan
def test_rule_of_a_user_reruns_only_when_its_result_changes(finished):
    def build_copy():
        run_module(finished, "--force-use-threads", "copy_differences")
        files = read_files(finished.directory, "results/studies/a/*.csv")
        assert files["results/studies/a/mine.csv"] == files[DIFFERENCES]
        return files[DIFFERENCES], finished.read_mtimes("results/studies/a/mine.csv")

    original, mtime = build_copy()
    assert build_copy() == (original, mtime)
    finished.studies["a"]["interval"] = 0.5
    assert build_copy()[0] != original
    del finished.studies["a"]["interval"]
    assert build_copy()[0] == original


@pytest.mark.stan
def test_module_runs_with_a_snakemake_process_for_each_job(fresh):
    run_module(fresh, "copy_summary")
    assert pl.read_csv(fresh.directory / "mine.csv")["status"].to_list() == ["ok"]


def test_plain_snakemake_counts_the_example_of_the_checkout(tmp_path):
    run_command([*SNAKEMAKE, "--cores", "1", "--directory", tmp_path, "--", "counts"], ROOT)
    assert pl.read_csv(tmp_path / "results/summary.csv").filter(groups=10)["n"].sum() == 5132
