"""No run destroys bytes that it cannot reproduce, and nothing outdated is shown as current."""

import os
import random
import re
import shutil

import polars as pl
import pytest

import beyondmeans
from projects import DEFAULTS, SimulatedProject, run_command, simulate_rows

pytestmark = pytest.mark.stan

EDITED_FILES = [
    "results/meta/metafor.R",
    "results/meta/effects.csv",
    "results/findings.csv",
    "results/studies/a/differences.csv",
    "reports/studies/a.html",
]
CANCEL = "os.killpg(0, signal.SIGINT)"


def delete_hidden_directories(project):
    for path in list(project.directory.rglob(".*")):
        shutil.rmtree(path, ignore_errors=True)


def append_line(path):
    path.write_bytes(path.read_bytes() + b"my edit\n")


def test_failed_study_moves_its_finished_results_to_a_backup_that_loads(finished):
    before = finished.read_study_files("a")
    shutil.rmtree(finished.directory / "results/.cache")
    (finished.directory / "a.csv").unlink()
    output = finished.run(status=1)
    backup_directory = finished.directory / re.search(r"moved to (\S+)\.", output)[1]
    assert before.items() <= finished.read_backups()
    assert beyondmeans.load(backup_directory / "results/studies/a").differences.height > 0
    assert not list(finished.get_study_directory("a").rglob("*.csv"))


def test_meta_target_leaves_current_results_without_a_cache(finished):
    before = finished.read_published_files()
    shutil.rmtree(finished.directory / "results/.cache")
    finished.run("meta")
    assert finished.read_published_files() == before


def test_meta_target_marks_earlier_results_outdated_and_updates_their_counts(finished):
    before = finished.read_study_files("a")
    simulate_rows(n=30).write_csv(finished.directory / "a.csv")
    finished.run("meta")
    changed = {name for name, _ in before.items() - finished.read_study_files("a").items()}
    assert changed == {"results/studies/a/counts.csv"}
    assert finished.read_statuses() == {"a": "outdated"}
    assert finished.read_table("findings.csv")["title"].to_list() == ["Outdated: a"]
    assert finished.read_table("meta/effects.csv")["n1i"][0] == "30"


@pytest.mark.parametrize(("statement", "status"), [(CANCEL, 130), ("os.killpg(0, 9)", -9)])
def test_stopped_update_leaves_earlier_results_marked_outdated(finished, statement, status):
    before = finished.read_study_files("a")
    finished.studies["a"]["priors"] = {"intercept": 3}
    finished.run(status=status, **finished.inject_fault("'fit_model' in function_name", statement))
    assert finished.read_study_files("a") == before
    assert finished.read_statuses() == {"a": "outdated"}
    assert "outdated" in (finished.directory / "reports/index.html").read_text()


@pytest.mark.parametrize("study_name", ["a", "other"])
def test_second_config_backs_up_what_it_replaces(finished, study_name):
    before = finished.read_published_files()
    second = SimulatedProject(finished.directory)
    second.studies[study_name] = finished.studies["a"] | {"interval": 0.5}
    second.run(config_name="second.yaml")
    assert before.items() <= finished.read_published_files().items() | finished.read_backups()


def test_vanished_site_is_outdated_until_a_complete_run_backs_it_up(finished):
    sites = pl.concat(simulate_rows().with_columns(site=pl.lit(site)) for site in "xy")
    sites.write_csv(finished.directory / "a.csv")
    before = finished.read_study_files("a")
    finished.studies["a"]["split_by"] = "site"
    finished.run("counts")
    assert finished.read_statuses() == {"a-x": "counted", "a-y": "counted", "a": "outdated"}
    finished.run()
    assert finished.read_statuses() == {"a-x": "ok", "a-y": "ok"}
    assert before.items() <= finished.read_backups()


def test_edited_files_stop_the_run_in_a_copy_without_hidden_directories(finished):
    delete_hidden_directories(finished)
    for name in EDITED_FILES:
        append_line(finished.directory / name)
    before = finished.read_published_files()
    output = finished.run(status=1)
    assert all(name in output for name in EDITED_FILES)
    assert finished.read_published_files() == before


def test_results_without_any_manifest_are_backed_up(finished):
    for name in ("results/manifests", "reports/manifests"):
        shutil.rmtree(finished.directory / name)
    for name in EDITED_FILES:
        append_line(finished.directory / name)
    edited = {(name, (finished.directory / name).read_bytes()) for name in EDITED_FILES}
    finished.run()
    assert edited <= finished.read_backups()


def test_run_accepts_a_git_checkout_with_crlf(finished, tmp_path):
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    (finished.directory / ".gitignore").write_text(".snakemake\nlogs\n.cache\n")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add results"]):
        run_command([*git, *arguments], finished.directory)
    run_command([*git, "-c", "core.autocrlf=true", "clone", finished.directory, "clone"], tmp_path)
    clone = SimulatedProject(tmp_path / "clone", **finished.studies)
    assert b"\r\n" in (clone.directory / "results/summary.csv").read_bytes()
    clone.run()
    assert clone.read_estimates("a") == finished.read_estimates("a")
    assert clone.read_backups() == set()


@pytest.mark.parametrize("name", ["results/summary.csv", "results/studies/a/groups.csv"])
def test_foreign_file_stops_the_run_before_anything_is_published(fresh, name):
    (fresh.directory / name).parent.mkdir(parents=True)
    (fresh.directory / name).write_text("mine")
    assert f"{name}: beyondmeans did not write" in fresh.run("counts", status=1)
    assert fresh.read_published_files() == {name: b"mine"}


def test_run_never_replaces_a_result_that_is_also_a_data_file(finished):
    keys = {"data": "results/studies/a/counts.csv", "group": "group", "score": "score"}
    finished.studies["b"] = keys | {"count": "count"}
    assert "results/studies/a/counts.csv:" in finished.run("counts", status=1)


class RandomHistory:
    """Applies random events to a project, and checks the invariant after each run."""

    CONFIG_EDITS = ({"reference": "No"}, {"reference": "=1+1"}, {"interval": 0.8})
    DIRECTORIES = ("results", "results/meta", "results/studies/a/fits", "reports/figures/a")

    def __init__(self, project, seed):
        self.project = project
        self.rng = random.Random(seed)
        self.foreign_files = {}
        self.expected_by_config = {}

    def choose_files(self, pattern, count):
        paths = {path for path in self.project.directory.glob(pattern) if path.is_file()}
        paths = sorted(path for path in paths if not path.name.startswith("mine"))
        return self.rng.sample(paths, min(count, len(paths)))

    def edit_config(self):
        self.project.studies["a"] |= self.rng.choice(self.CONFIG_EDITS)

    def truncate_files(self):
        for path in self.choose_files("results/.cache/**/*", 4):
            os.truncate(path, path.stat().st_size // 2)
        for path in self.choose_files("re*s/[fs]*/**/*.[cnsh]*", 2):
            os.truncate(path, 0 if path.suffix == ".csv" else path.stat().st_size // 2)

    def delete_files(self):
        for path in self.choose_files("re*s/[!m]*/**/*", 6):
            path.unlink()

    def delete_cache(self):
        shutil.rmtree(self.project.directory / "results/.cache", ignore_errors=True)

    def delete_hidden_directories(self):
        delete_hidden_directories(self.project)

    def add_foreign_file(self):
        suffix = self.rng.choice(["csv", "svg", "nc"])
        name = f"{self.rng.choice(self.DIRECTORIES)}/mine-{len(self.foreign_files)}.{suffix}"
        (self.project.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.project.directory / name).write_text(name)
        self.foreign_files[name] = name.encode()

    def run_partial_target(self):
        self.run_and_check(self.rng.choice(["meta", "counts", "results/studies/a/groups.csv"]))

    def run_and_stop(self):
        job = self.rng.choice(["fit_model", "compute_estimates", "render_report", "publish_study"])
        statement = self.rng.choice([CANCEL, "os.killpg(0, 9)"])
        self.run_and_check(**self.project.inject_fault(f"'{job}' in function_name", statement))

    def run_without_data(self):
        path = self.project.directory / "a.csv"
        path.rename(path.with_name("moved.csv"))
        self.run_and_check(self.rng.choice(["all", "meta"]))
        assert self.project.read_statuses() == {"a": "failed"}
        path.with_name("moved.csv").rename(path)

    def compute_expected_differences(self):
        keys = DEFAULTS | self.project.studies["a"]
        if repr(keys) not in self.expected_by_config:
            analysis = beyondmeans.analyze(simulate_rows(), **keys | {"data": None})
            self.expected_by_config[repr(keys)] = analysis.differences
        return self.expected_by_config[repr(keys)]

    def run_and_check(self, *arguments, **environment):
        before = self.project.read_study_files("a")
        self.project.run(*arguments, status=None, **environment)
        published = self.project.read_published_files()
        assert self.foreign_files.items() <= published.items()
        if self.project.read_statuses()["a"] == "ok":
            actual = beyondmeans.load(self.project.get_study_directory("a")).differences
            assert actual.equals(self.compute_expected_differences())
        elif any(name.endswith("shift.nc") for name in before):
            assert before.items() <= published.items() | self.project.read_backups()


@pytest.mark.parametrize("seed", range(2))
def test_run_loses_nothing_and_equals_a_clean_run_after_random_events(finished, tmp_path, seed):
    history = RandomHistory(finished, seed)
    changes = [
        history.truncate_files,
        history.delete_files,
        history.delete_cache,
        history.delete_hidden_directories,
        history.add_foreign_file,
    ]
    runs = 2 * [history.run_partial_target, history.run_and_stop, history.run_without_data]
    history.rng.shuffle(runs)
    for run in runs:
        history.edit_config()
        for change in history.rng.sample(changes, 2):
            change()
        run()
    history.run_and_check()

    clean = SimulatedProject(tmp_path / "clean", **finished.studies)
    clean.run()
    expected = clean.read_published_files() | history.foreign_files
    actual = finished.read_published_files()
    assert actual.keys() == expected.keys()
    # Fits and their diagnostics hold the CPU time. Everything computed from them must be equal.
    untimed = [name for name in actual if not name.endswith((".nc", "diagnostics.csv"))]
    assert [name for name in untimed if actual[name] != expected[name]] == []
