"""The application works from an installed wheel, without the repository."""

import os
import sys
from http import HTTPStatus

import pytest
from playwright.sync_api import expect

from projects import ROOT, run_command


@pytest.mark.install
@pytest.mark.stan
def test_installed_app_analyzes_an_upload(tmp_path, server_factory, driver, rows):
    bin_directory = tmp_path / "env/bin"
    run_command([sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT], tmp_path)
    run_command([sys.executable, "-m", "venv", "env"], tmp_path)
    (wheel_path,) = tmp_path.glob("*.whl")
    run_command([bin_directory / "pip", "install", wheel_path], tmp_path, PYTHONPATH="")
    rows.write_csv(tmp_path / "mood.csv")

    workspace_directory = tmp_path / "path with spaces"
    command = [bin_directory / "beyondmeans"]
    environment = os.environ | {"PYTHONPATH": ""}
    with server_factory(workspace_directory, command, cwd=tmp_path, env=environment) as server:
        driver.open_start_page(server)
        assert server.send_request("/static/app.css").status == HTTPStatus.OK
        driver.upload_first_file(tmp_path / "mood.csv")
        expect(driver.check_tab).to_contain_text("79 respondents in 2 groups")
        driver.click_button("Run analysis")
        expect(driver.wait_for_report()).to_contain_text("95% interval")
    assert (workspace_directory / "results/studies/mood/differences.csv").is_file()
