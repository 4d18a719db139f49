"""Editing a project in headless Chromium. No test here fits a model."""

import shutil

import pytest
from playwright.sync_api import expect

from beyondmeans.app.project.config_editing import parse_studies, resolve_study_keys

pytestmark = pytest.mark.browser

MAX_TAB_PRESSES = 60
SECOND_STUDY = (
    "  retest: {data: ../data/rows.csv, group: arm, score: q2, scale: {min: 1, max: 4}}\n"
)


@pytest.fixture
def project(server, tmp_path):
    """A simulated project with a unique name."""
    return server.create_project(tmp_path.name)


def move_focus_to(page, locator):
    for _ in range(MAX_TAB_PRESSES):
        page.keyboard.press("Tab")
        if locator.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"{MAX_TAB_PRESSES} presses of Tab did not focus {locator}")


def select_study_action(driver, label):
    driver.click_button("Studies")
    driver.click_button(label)


def test_start_page_shows_the_check_of_an_upload(server, driver, rows, tmp_path):
    rows.write_csv(tmp_path / "uploaded.csv")
    driver.open_start_page(server)
    driver.upload_first_file(tmp_path / "uploaded.csv")
    expect(driver.check_tab).to_contain_text("79 respondents in 2 groups")
    expect(driver.check_tab).to_contain_text("fewer than 3 of 3 items answered")
    expect(driver.check_tab.locator("tr.flagged")).to_contain_text("q3")
    expect(driver.check_tab.get_by_role("img")).to_have_count(2)


def test_start_page_creates_no_project_for_an_unreadable_file(server, driver, tmp_path):
    (tmp_path / "broken.xlsx").write_text("not a workbook")
    driver.open_start_page(server)
    driver.upload_first_file(tmp_path / "broken.xlsx")
    expect(driver.page.locator("#start_error")).to_contain_text("broken.xlsx")
    assert not (server.directory / "projects/broken").exists()


def test_start_page_opens_a_project_outside_the_workspace(server, driver, project, tmp_path):
    directory = shutil.move(project.directory, tmp_path / "moved")
    driver.open_start_page(server)
    driver.page.get_by_label("A project in another folder").fill(str(directory))
    driver.click_button("Open")
    expect(driver.check_tab).to_contain_text("79 respondents")


def test_form_names_the_keys_that_have_no_field(server, driver, project, config_text):
    project.config_path.write_text(config_text + "    priors: {spread: 0.25}\n")
    driver.open_project(server, project)
    expect(driver.page.locator("aside")).to_contain_text("Also set, in the config file: priors.")


def test_form_changes_only_the_edited_value(server, driver, project, config_text):
    original_text = f"# Our trial\n{config_text}    priors: {{spread: 0.25}} # preregistered\n"
    original_text = original_text.replace("q1, q2, q3", "q3, Q1, q2")
    project.config_path.write_text(original_text)
    driver.open_project(server, project)
    driver.fill_field("scale.max", "3")
    expect(driver.get_field("scale.min").get_by_role("alert")).to_contain_text("outside the scale")
    assert project.read_config_text() == original_text.replace("max: 4", "max: 3")


def test_form_displays_an_external_edit(server, driver, project, config_text):
    driver.open_project(server, project)
    edited_text = config_text.replace("max: 4", "max: 5")
    project.config_path.write_text(edited_text)
    expect(driver.get_field("scale.max").locator("input")).to_have_value("5")
    # With the reversed item, the answers contradict the new scale.
    expect(driver.check_tab).to_contain_text("1 to 5")
    assert project.read_config_text() == edited_text


def test_form_edits_only_the_selected_study(server, driver, project, config_text):
    project.config_path.write_text(config_text + SECOND_STUDY)
    driver.open_project(server, project)
    driver.click_button("Study: mood")
    driver.click_button("retest")
    expect(driver.check_tab).to_contain_text("80 respondents")
    driver.click_button("Who is included")
    driver.click_button("Filter by")
    driver.click_button("town")
    driver.select_dialog_option("Keep only", "south")
    driver.save_dialog()
    expect(driver.check_tab).to_contain_text("40 respondents")
    driver.click_button("Study: retest")
    driver.click_button("mood")
    expect(driver.check_tab).to_contain_text("79 respondents")
    assert parse_studies(project.read_config_text())["mood"] == parse_studies(config_text)["mood"]
    assert project.load_entries()["retest"].where == {"town": ["south"]}


def test_form_removes_an_entry(server, driver, project, config_text):
    project.config_path.write_text(config_text + "    where: {town: [south]}\n")
    driver.open_project(server, project)
    driver.click_button("Who is included")
    driver.click_button("Remove town")
    expect(driver.check_tab).to_contain_text("79 respondents")
    assert project.read_config_text() == config_text


def test_form_adds_a_contrast_by_keyboard(server, driver, project):
    page = driver.page
    driver.open_project(server, project)
    move_focus_to(page, driver.get_button("Comparisons and estimates"))
    page.keyboard.press("Enter")
    add_button = driver.get_button("Add a comparison")
    add_button.wait_for()
    move_focus_to(page, add_button)
    page.keyboard.press("Enter")
    operand_inputs = driver.dialog.locator(".selectize-input")
    expect(operand_inputs).to_have_count(2)
    for operand_input, group in zip(operand_inputs.all(), ["treated", "control"], strict=True):
        move_focus_to(page, operand_input.locator("input"))
        page.keyboard.type(group)
        expect(driver.dialog.locator(".option.active:visible")).to_have_text(group)
        page.keyboard.press("Enter")
    move_focus_to(page, driver.dialog.get_by_label("Name"))
    page.keyboard.press("Enter")
    expect(driver.get_field("contrasts")).to_contain_text("treated minus control")
    expect(add_button).to_be_focused()
    assert list(project.load_entries()["mood"].contrasts) == ["treated vs control"]


def test_project_page_fits_the_width_of_a_small_laptop(server, driver, project, config_text):
    contrasts = "    contrasts: {treated vs control: {first: [treated], second: [control]}}\n"
    project.config_path.write_text(config_text + contrasts)
    driver.open_project(server, project)
    driver.click_button("Comparisons and estimates")
    expect(driver.get_button("Add a comparison")).to_be_visible()
    page_width = driver.page.evaluate("document.documentElement.scrollWidth")
    assert page_width <= driver.page.viewport_size["width"]


def test_config_editor_does_not_overwrite_an_external_edit(server, driver, project, config_text):
    driver.open_project(server, project)
    driver.click_button("Config file")
    driver.dialog.get_by_role("textbox").fill(config_text + "# page edit\n")
    project.config_path.write_text(config_text + "# external edit\n")
    driver.click_button("Save")
    expect(driver.dialog).to_contain_text("changed elsewhere, so this was not saved")
    driver.click_button("Cancel")
    expect(driver.dialog).to_have_count(0)
    assert project.read_config_text() == config_text + "# external edit\n"


def test_config_editor_replaces_an_unparsable_config(server, driver, project, config_text):
    project.config_path.write_text("studies: [")
    driver.open_project(server, project)
    driver.click_button("Edit the config file")
    driver.dialog.get_by_role("textbox").fill(config_text)
    driver.save_dialog()
    expect(driver.check_tab).to_contain_text("79 respondents")


def test_study_menu_adds_a_study_that_stays_selected_after_a_reload(
    server, driver, project, rows, tmp_path
):
    rows.write_parquet(tmp_path / "retest.parquet")
    driver.open_project(server, project)
    select_study_action(driver, "New study from a file…")
    driver.dialog.locator("input.shiny-bound-input").set_input_files(tmp_path / "retest.parquet")
    expect(driver.check_tab).to_contain_text("Guessed from the file")
    driver.page.reload()
    expect(driver.get_button("Study: retest")).to_be_visible()
    assert list(project.load_entries()) == ["mood", "retest"]


def test_study_menu_copies_a_study_without_its_outcome(server, driver, project, config_text):
    original_keys = resolve_study_keys(config_text, "mood")
    driver.open_project(server, project)
    driver.click_button("Sites and pooling")
    driver.fill_field("outcome", "mood")
    select_study_action(driver, "Copy this study…")
    driver.click_button("Copy")
    expect(driver.get_button("Study: mood-2")).to_be_visible()
    saved_text = project.read_config_text()
    assert resolve_study_keys(saved_text, "mood") == original_keys | {"outcome": "mood"}
    assert resolve_study_keys(saved_text, "mood-2") == original_keys


def test_study_menu_renames_a_study(server, driver, project, config_text):
    driver.open_project(server, project)
    select_study_action(driver, "Rename this study…")
    driver.dialog.get_by_label("Name").fill("affect")
    driver.click_button("Rename")
    expect(driver.get_button("Study: affect")).to_be_visible()
    assert project.read_config_text() == config_text.replace("mood", "affect")


def test_study_menu_removes_a_study(server, driver, project, config_text):
    project.config_path.write_text(config_text + SECOND_STUDY)
    driver.open_project(server, project)
    select_study_action(driver, "Remove this study…")
    driver.click_button("Remove")
    expect(driver.get_button("Study: retest")).to_be_visible()
    assert list(project.load_entries()) == ["retest"]


def test_run_button_names_the_empty_required_fields(server, driver, project):
    driver.open_project(server, project)
    driver.select_layout("score")
    driver.click_button("Run analysis")
    expect(driver.page.get_by_role("alert")).to_contain_text("'mood', fill in Score")
