"""Fixtures: a simulated study, a `beyondmeans app` process, and a headless browser."""

import http.client
import re
import shutil
import subprocess
import sys
import tarfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

from beyondmeans.app.forms.study_draft import StudyDraft
from beyondmeans.app.project.config_editing import (
    parse_studies,
    resolve_study_keys,
    set_study_keys,
)
from beyondmeans.app.project.project_directory import Project
from beyondmeans.app.project.study_inspection import check_study
from projects import BEYONDMEANS, ROOT, run_command

CONFIG_TEXT = """\
studies:
  mood:
    data: ../data/rows.csv
    group: arm
    items: [q1, q2, q3]
    reverse: [q3]
    scale: {min: 1, max: 4}
"""
FINISHED_CONFIG_TEXT = """\
studies:
  mood:
    data: ../data/*.csv
    group: arm
    items: [q1, q2]
    scale: {min: 1, max: 4}
    covariates: [age]
    where: {id: {not: secret-id-3}}
    models: [shift]
    sampler: {chains: 2, max_refits: 0}
"""
HTTP_TIMEOUT_SECONDS = 60
BROWSER_TIMEOUT_MS = 60_000
RUN_TIMEOUT_MS = 900_000  # a first run may install CmdStan and compile the model
SMALL_LAPTOP_VIEWPORT = {"width": 1280, "height": 720}


def simulate_rows():
    """Return 80 respondents in two arms. q3 is reverse-keyed, and the first row lacks q1."""
    rng = np.random.default_rng(1)
    arm_size = 40
    row_count = 2 * arm_size
    trait = rng.normal(size=row_count) + np.repeat([0, 0.6], arm_size)

    def simulate_item():
        return np.digitize(trait + rng.normal(0, 0.5, row_count), [-0.6, 0.3, 1.1]) + 1

    return pl.DataFrame(
        {
            "arm": np.repeat(["control", "treated"], arm_size),
            "town": ["north", "south"] * arm_size,
            "age": np.arange(row_count) + 18.5,
            "q1": [None, *simulate_item()[1:].tolist()],
            "q2": simulate_item(),
            "q3": 5 - simulate_item(),
        }
    )


def write_project(directory, config_text=CONFIG_TEXT, rows=None):
    """Write a project with the data file data/rows.csv, which is simulated by default."""
    if rows is None:
        rows = simulate_rows()
    project = Project(directory)
    project.config_path.parent.mkdir(parents=True)
    project.config_path.write_text(config_text, encoding="utf-8")
    (directory / "data").mkdir()
    rows.write_csv(directory / "data/rows.csv")
    return project


@dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class AppServer:
    """A `beyondmeans app` process that listens on the loopback address."""

    def __init__(self, directory, process):
        self.directory = directory
        self.process = process
        self.url = re.search(r"http\S+", process.stdout.readline())[0]
        self.host = urlsplit(self.url).netloc
        self.origin = f"http://{self.host}"
        self.token = re.search(r"token=([\w-]+)", self.url)[1]

    def create_project(self, name, config_text=CONFIG_TEXT, rows=None):
        return write_project(self.directory / name, config_text, rows)

    def send_request(self, path, method="GET", with_token=True, headers=None):
        """Send a request without a body. `path` is sent as given, without normalization."""
        if with_token:
            path += f"?token={self.token}"
        connection = http.client.HTTPConnection(self.host, timeout=HTTP_TIMEOUT_SECONDS)
        with closing(connection):
            connection.request(method, path, headers=headers or {})
            response = connection.getresponse()
            return HttpResponse(response.status, response.headers, response.read())


@contextmanager
def run_server(directory, command=(sys.executable, "-m", "beyondmeans"), **popen_options):
    arguments = [*command, "app", directory, "--no-browser"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, **popen_options) as process:
        try:
            yield AppServer(directory, process)
        finally:
            process.terminate()


class BrowserDriver:
    """Operates the application in a browser page, and records its requests and script errors."""

    def __init__(self, page):
        self.page = page
        self.check_tab = page.locator("#findings")
        self.run_status = page.locator("#run_status")
        self.dialog = page.locator(".modal")
        self.requested_urls = []
        self.script_errors = []
        page.on("request", lambda request: self.requested_urls.append(request.url))
        page.on("pageerror", lambda error: self.script_errors.append(error.message))

    def open_start_page(self, server):
        self._open_url(server.url)

    def open_project(self, server, project):
        self._open_url(f"{server.url}&project={project.key}")
        self.check_tab.locator("h2").wait_for()

    def _open_url(self, url):
        self.page.goto(url)
        self.page.wait_for_function("() => window.Shiny?.shinyapp?.isConnected()")

    def upload_first_file(self, path):
        self.page.set_input_files("#first_data", path)

    def get_field(self, key):
        return self.page.locator(f'.field[data-key="{key}"]').first

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def click_button(self, name):
        self.get_button(name).click()

    def select_tab(self, name):
        self.page.get_by_role("tab", name=name).click()

    def select_layout(self, layout):
        self.get_field("layout").locator("select").select_option(layout)

    def fill_field(self, key, text):
        self.get_field(key).locator("input").fill(text)

    def select_field_option(self, key, option_text):
        self._select_option(self.get_field(key), option_text)

    def select_dialog_option(self, label, option_text):
        self._select_option(self.dialog.locator(".form-group", has_text=label).first, option_text)

    def _select_option(self, container, option_text):
        text_input = container.locator(".selectize-input input")
        text_input.click(force=True)
        container.locator(".selectize-dropdown .option", has_text=option_text).first.click()
        text_input.blur()

    def save_dialog(self):
        self.click_button("Save")
        expect(self.dialog).to_have_count(0)

    def wait_for_progress(self):
        """Wait until a run is displayed with its number of steps."""
        self.page.get_by_text("steps ·").wait_for(timeout=RUN_TIMEOUT_MS)

    def wait_for_report(self):
        """Wait until the run has finished, and return the locator of the report's content."""
        finished_message = self.page.get_by_text("The run is finished.")
        finished_message.wait_for(state="attached", timeout=RUN_TIMEOUT_MS)
        return self.page.frame_locator("#page-frame").locator("main")


@pytest.fixture
def rows():
    return simulate_rows()


@pytest.fixture
def config_text():
    return CONFIG_TEXT


@pytest.fixture
def check_changed_study(tmp_path):
    """A function that changes keys of the simulated study and returns its check."""
    project = write_project(tmp_path / "simulated")

    def check(**changes):
        keys = resolve_study_keys(set_study_keys(CONFIG_TEXT, "mood", changes), "mood")
        return check_study(project, "mood", keys)

    return check


@pytest.fixture
def build_draft(check_changed_study):
    """A function that changes keys of the simulated study and returns its draft."""

    def build(**changes):
        changed_text = set_study_keys(CONFIG_TEXT, "mood", changes)
        check = check_changed_study(**changes)
        return StudyDraft(
            name="mood",
            keys=resolve_study_keys(changed_text, "mood"),
            written_keys=parse_studies(changed_text)["mood"],
            columns=check.columns,
            site_counts=check.site_counts,
        )

    return build


@pytest.fixture
def project_factory():
    return write_project


@pytest.fixture
def extract_stored_project(server, tmp_path):
    """A function that puts the project of a stored format, not rerun, in the server's workspace."""

    def extract(stored_format):
        directory = server.directory / f"stored-{tmp_path.name}"
        with tarfile.open(ROOT / f"tests/reference/format-{stored_format}.tar.xz") as archive:
            archive.extractall(directory, filter="data")
        return Project(directory)

    return extract


@pytest.fixture(scope="session")
def finished_project(server):
    """A project with a covariate and a filter, after a run. Tests must restore any change.

    Its ids and the name of its data file contain "secret", and the highest age is 987.65.
    """
    rows = simulate_rows().with_columns(
        id=pl.format("secret-id-{}", pl.int_range(pl.len())),
        age=pl.col("age").replace(97.5, 987.65),
    )
    project = server.create_project("finished", FINISHED_CONFIG_TEXT, rows)
    (project.directory / "data/rows.csv").rename(project.directory / "data/secret-file.csv")
    run_command([*BEYONDMEANS, "run"], project.directory)
    return project


@pytest.fixture
def server_factory():
    return run_server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server for all tests. A test that writes creates a project with a name of its own."""
    with run_server(tmp_path_factory.mktemp("projects")) as app_server:
        yield app_server


@pytest.fixture(scope="module")
def chromium():
    expect.set_options(timeout=BROWSER_TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def driver(chromium):
    """A driver with a new browser context. Any script error fails the test."""
    with chromium.new_context(viewport=SMALL_LAPTOP_VIEWPORT) as context:
        context.set_default_timeout(BROWSER_TIMEOUT_MS)
        browser_driver = BrowserDriver(context.new_page())
        yield browser_driver
    assert browser_driver.script_errors == []
