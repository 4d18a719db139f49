"""The `beyondmeans` command, and the targets that need no Stan."""

from importlib.metadata import version

from projects import BEYONDMEANS, SimulatedProject, run_command, simulate_rows


def test_run_without_a_config_advises_init(tmp_path):
    assert "`beyondmeans init`" in run_command([*BEYONDMEANS, "run"], tmp_path, status=1)


def test_init_writes_an_example_that_check_reads(tmp_path):
    run_command([*BEYONDMEANS, "init"], tmp_path)
    output = run_command([*BEYONDMEANS, "check"], tmp_path)
    assert output.count("phq9-20") == 5
    assert "simulated: 277 respondents in 6 groups" in output
    assert not (tmp_path / "results").exists()


def test_init_does_not_overwrite_a_config(tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config/config.yaml").write_text("mine")
    run_command([*BEYONDMEANS, "init"], tmp_path, status=1)
    assert (tmp_path / "config/config.yaml").read_text() == "mine"


def test_init_drafts_a_config_for_a_file(tmp_path):
    simulate_rows().write_csv(tmp_path / "mine.csv")
    run_command([*BEYONDMEANS, "init", "mine.csv"], tmp_path)
    assert "mine.csv" in (tmp_path / "config/config.yaml").read_text()


def test_version_option_prints_the_version(tmp_path):
    output = run_command([*BEYONDMEANS, "--version"], tmp_path)
    assert output == f"beyondmeans {version('beyondmeans')}\n"


def test_run_reports_an_invalid_config_in_one_line_and_writes_nothing(tmp_path):
    output = SimulatedProject(tmp_path, a={"data": "a.csv", "cutofs": [1]}).run(status=1)
    assert len(output.splitlines()) == 1
    assert "'cutoffs'" in output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "my config.yaml"]


def test_meta_target_publishes_counts_and_effects_without_stan(fresh):
    fresh.studies["a"]["scale"] = {"max": 5}
    fresh.run("meta", BEYONDMEANS_CACHE=str(fresh.directory / "stan"))
    counts = fresh.read_table("studies/a/counts.csv").cast({"count": int})
    assert counts["count"].sum() == 80
    assert counts.filter(score="5.0")["count"].to_list() == [0, 0]
    assert "'=1+1" in counts["group"]
    assert "SMD" in fresh.read_table("meta/effects.csv")["measure"]
    assert fresh.read_statuses() == {"a": "counted"}
    assert not (fresh.directory / "stan").exists()


def test_run_explains_a_file_at_the_results_path(fresh):
    (fresh.directory / "results").write_text("mine")
    assert "results is a file" in fresh.run(status=1)
