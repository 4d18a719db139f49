"""Running the analysis from headless Chromium."""

import shutil
import sys
import zipfile

import polars as pl
import psutil
import pytest
from playwright.sync_api import expect

from beyondmeans.app.project.project_directory import Project
from projects import run_command

pytestmark = [pytest.mark.browser, pytest.mark.stan]

RUN_COMMAND = [sys.executable, "-m", "beyondmeans", "run"]
STUDY_DIRECTORY = "results/studies/mood"
SLOW_SAMPLER = "    sampler: {draws: 100000, chains: 64}\n"


@pytest.fixture(scope="module")
def command_line_project(server):
    """The simulated project, analyzed by the command line. Tests must not modify it."""
    project = server.create_project("command-line")
    run_command(RUN_COMMAND, project.directory)
    return project


@pytest.fixture
def analyzed_project(server, command_line_project, tmp_path):
    """A modifiable copy with current results. Its run reuses the copied fits."""
    directory = server.directory / tmp_path.name
    shutil.copytree(command_line_project.directory, directory, symlinks=True)
    run_command(RUN_COMMAND, directory)
    return Project(directory)


def get_modification_times(directory):
    times = {path: path.stat().st_mtime_ns for path in directory.rglob("*") if path.is_file()}
    assert times, f"{directory} has no files"
    return times


def open_current_results(driver, server, project):
    driver.open_project(server, project)
    driver.select_tab("Results")
    expect(driver.page.locator("#page-frame")).to_be_visible()
    expect(driver.run_status).not_to_contain_text("out of date")


def test_run_of_an_upload_reproduces_the_command_line(
    server, driver, command_line_project, rows, tmp_path
):
    rows.write_csv(tmp_path / "mood.csv")
    driver.open_start_page(server)
    driver.upload_first_file(tmp_path / "mood.csv")
    expect(driver.check_tab.locator("tr.flagged")).to_contain_text("q3")
    driver.select_field_option("reverse", "q3")
    expect(driver.check_tab.locator("tr.flagged")).to_have_count(0)

    driver.click_button("Run analysis")
    driver.page.get_by_role("progressbar").wait_for()
    driver.page.reload()  # the run must outlive the page that started it
    expect(driver.get_field("reverse").locator(".item")).to_contain_text("q3")
    report = driver.wait_for_report()

    actual_directory = server.directory / "projects/mood" / STUDY_DIRECTORY
    expected_directory = command_line_project.directory / STUDY_DIRECTORY
    for name in ("groups.csv", "differences.csv", "comparison.csv"):
        assert (actual_directory / name).read_bytes() == (expected_directory / name).read_bytes()
    differences = pl.read_csv(expected_directory / "differences.csv")
    (estimate,) = differences.filter(measure="mean_difference")["estimate"]
    expect(report).to_contain_text(f"{estimate:.2f} points".replace("-", "−"))
    assert all(url.startswith((f"{server.origin}/", "data:")) for url in driver.requested_urls)


def test_update_button_applies_pending_edits_without_refitting(server, driver, analyzed_project):
    study_directory = analyzed_project.directory / STUDY_DIRECTORY
    fit_times = get_modification_times(study_directory / "fits")
    open_current_results(driver, server, analyzed_project)
    driver.click_button("Comparisons and estimates")
    driver.fill_field("cutoffs", "2, 3")
    expect(driver.run_status).to_contain_text("out of date")
    driver.fill_field("interval", "0.8")
    driver.click_button("Update the results")  # before Shiny has sent the typed interval
    driver.page.get_by_role("progressbar").wait_for()

    expect(driver.wait_for_report()).to_contain_text("80% interval")
    groups = pl.read_csv(study_directory / "groups.csv")
    assert set(groups.filter(measure="exceedance")["at"]) == {2, 3}
    assert get_modification_times(study_directory / "fits") == fit_times

    # The command line finds nothing left to compute.
    output_times = get_modification_times(study_directory)
    run_command(RUN_COMMAND, analyzed_project.directory)
    assert get_modification_times(study_directory) == output_times


def test_results_tab_marks_results_stale_when_the_data_change(
    server, driver, analyzed_project, rows
):
    open_current_results(driver, server, analyzed_project)
    rows.head(60).write_csv(analyzed_project.directory / "data/rows.csv")
    expect(driver.run_status).to_contain_text("out of date")


def test_download_menu_delivers_the_tables(server, driver, command_line_project):
    open_current_results(driver, server, command_line_project)
    driver.click_button("Download")
    with driver.page.expect_download() as download:
        driver.page.get_by_role("link", name="Tables").click()
    table_path = f"{STUDY_DIRECTORY}/groups.csv"
    with zipfile.ZipFile(download.value.path()) as archive:
        downloaded_table = archive.read(table_path)
    assert downloaded_table == (command_line_project.directory / table_path).read_bytes()


def test_cancel_button_stops_a_run_during_which_the_form_is_usable(server, driver, config_text):
    driver.open_project(server, server.create_project("slow", config_text + SLOW_SAMPLER))
    driver.click_button("Run analysis")
    driver.wait_for_progress()
    driver.select_field_option("group", "town")
    driver.select_tab("Check")
    expect(driver.check_tab).to_contain_text("in 4 groups")
    driver.select_tab("Results")
    driver.click_button("Cancel the run")
    expect(driver.run_status).to_contain_text("The run was cancelled")
    assert psutil.Process(server.process.pid).children(recursive=True) == []


def test_cancel_button_keeps_earlier_results_as_outdated(server, driver, analyzed_project):
    study_directory = analyzed_project.directory / STUDY_DIRECTORY
    output_times = get_modification_times(study_directory)
    with analyzed_project.config_path.open("a") as file:
        file.write(SLOW_SAMPLER)
    driver.open_project(server, analyzed_project)
    driver.click_button("Run analysis")
    driver.wait_for_progress()
    driver.click_button("Cancel the run")

    expect(driver.run_status).to_contain_text("The run was cancelled")
    expect(driver.run_status).to_contain_text("out of date")
    expect(driver.page.frame_locator("#page-frame").locator("main")).to_contain_text("95% interval")
    summary = pl.read_csv(analyzed_project.directory / "results/summary.csv")
    assert summary["status"].to_list() == ["outdated"]
    assert get_modification_times(study_directory) == output_times


def test_download_menu_says_that_it_omits_an_earlier_format(server, driver, extract_stored_project):
    driver.open_project(server, extract_stored_project(4))
    driver.click_button("Download")
    expect(driver.page.get_by_text("only the download with the raw data has them")).to_be_visible()
