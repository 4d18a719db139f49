"""Starts the application under the process meter, and drives it with Chromium from the PATH."""

import json
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
from playwright.sync_api import Page, sync_playwright

from harness.measured_commands import METER_COMMAND, ResourceUsage

_PAGE_TIMEOUT_MILLISECONDS = 900_000


@dataclass
class MeteredServer:
    """The application's server. `usage` covers it and its runs, and is set when it has stopped."""

    url: str
    usage: ResourceUsage | None = None


@contextmanager
def start_server(directory: Path) -> Iterator[MeteredServer]:
    """Serve `directory` on a free local port until the context exits."""
    command = [sys.executable, "-m", "beyondmeans", "app", str(directory), "--no-browser"]
    with subprocess.Popen(
        [*METER_COMMAND, *command], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as meter:
        try:
            server = MeteredServer(_read_url(meter))
            yield server
        finally:
            for child in psutil.Process(meter.pid).children():
                child.terminate()
            usage_json, _ = meter.communicate()
    server.usage = ResourceUsage(**json.loads(usage_json))


def _read_url(meter: subprocess.Popen[str]) -> str:
    output = ""
    for line in meter.stderr or ():
        if match := re.match(r"beyondmeans is at (\S+)", line):
            return match[1]
        output += line
    sys.exit(f"{output}\nThe application exited before it printed its URL.")


@contextmanager
def open_page(url: str, data_path: Path | None = None) -> Iterator[Page]:
    """Yield the page once its check is drawn. `data_path` is uploaded to create a project."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(_PAGE_TIMEOUT_MILLISECONDS)
        page.goto(url)
        page.wait_for_function("() => window.Shiny?.shinyapp?.isConnected()")
        if data_path:
            page.set_input_files("#first_data", data_path)
        page.locator("#findings svg").first.wait_for()
        yield page


def measure_run_seconds(page: Page) -> float:
    """Start a run, and return the wall time from the click until the report has loaded."""
    start_time = time.perf_counter()
    page.get_by_role("button", name="Run analysis").click()
    page.get_by_role("progressbar").wait_for()
    page.frame_locator("#page-frame").locator("#methods").wait_for()
    return time.perf_counter() - start_time


def measure_application(project: Path) -> ResourceUsage:
    """Measure the server and one run, from its start to the report, without the browser."""
    with start_server(project) as server, open_page(server.url) as page:
        measure_run_seconds(page)
    assert server.usage is not None
    return server.usage
