"""Prints the table of docs/app.md, which compares the application with the command line.

    python benchmarks/app.py [--data FILE] [--repeats N]

The file is uploaded and analyzed with the settings that the application infers. Requires Chromium
on the PATH.
"""

import shutil
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from playwright.sync_api import Page

from beyondmeans.backends.toolchain import ensure_executable
from beyondmeans.counts import ScoreScale
from harness.browser_session import measure_run_seconds, open_page, start_server
from harness.command_line import create_parser
from harness.markdown_tables import print_header, print_row
from harness.measured_commands import measure_workflow
from item_response import Questionnaire

RESPONDENT_COUNT = 2800
REDRAW_PAIR_COUNT = 5

# Runs in the page. It returns the seconds from the input event until the new histograms are drawn.
_MEASURE_REDRAW_SCRIPT = """(input, maxAnswer) => new Promise((resolve, reject) => {
    const findings = document.getElementById("findings");
    const getViewBox = () => findings.querySelector("svg")?.getAttribute("viewBox");
    const previousViewBox = getViewBox();
    const startTime = performance.now();
    setTimeout(() => reject("The check was not redrawn within 60 s."), 60000);
    new MutationObserver((_, observer) => {
        if (!getViewBox() || getViewBox() === previousViewBox) return;
        observer.disconnect();
        requestAnimationFrame(() => resolve((performance.now() - startTime) / 1000));
    }).observe(findings, {childList: true});
    input.value = maxAnswer;
    input.dispatchEvent(new Event("input", {bubbles: true}));
})"""


def _simulate_answers() -> pl.DataFrame:
    """Return five scales of five items, and a column `gender`."""
    rng = np.random.default_rng(1)
    questionnaire = Questionnaire(ScoreScale(5, 1, 6))
    columns = {}
    for scale_name in "ABCDE":
        answers = questionnaire.simulate_answers(rng, RESPONDENT_COUNT, mean=0)
        for item_number, item_answers in enumerate(answers.T, start=1):
            columns[f"{scale_name}{item_number}"] = item_answers
    return pl.DataFrame(columns | {"gender": rng.integers(1, 3, RESPONDENT_COUNT)})


def _measure_redraw_seconds(page: Page) -> list[float]:
    """Repeatedly raise `scale.max` by one and restore it, and return each redraw's time."""
    field = page.locator('[data-key="scale.max"] input')
    max_answer = float(field.input_value())
    values = [max_answer + 1, max_answer] * REDRAW_PAIR_COUNT
    return [field.evaluate(_MEASURE_REDRAW_SCRIPT, f"{value:g}") for value in values]


def _remove_outputs(project: Path) -> None:
    for name in ("results", "reports", ".snakemake"):
        shutil.rmtree(project / name, ignore_errors=True)


def measure_timings(project: Path, data_path: Path, repeat_count: int) -> dict[str, list[float]]:
    """Return each repeat's wall time or ratio, by the label of its table row."""
    page_seconds = []
    command_seconds = []
    with start_server(project) as server, open_page(server.url, data_path) as page:
        redraw_seconds = _measure_redraw_seconds(page)
        for _ in range(repeat_count):
            _remove_outputs(project)
            page_seconds.append(measure_run_seconds(page))
            _remove_outputs(project)
            command_seconds.append(measure_workflow(project).wall_seconds)
    return {
        "The check, redrawn (s)": redraw_seconds,
        "A run from the page (s)": page_seconds,
        "`beyondmeans run` (s)": command_seconds,
        "Page over command": np.divide(page_seconds, command_seconds).tolist(),
    }


def main() -> None:
    """Parse the command line, and print the table."""
    parser = create_parser(__doc__)
    parser.add_argument("--data", type=Path, help="a file that replaces the simulated one")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    ensure_executable()
    with TemporaryDirectory() as directory:
        data_path = options.data
        if data_path is None:
            data_path = Path(directory, "rows.csv")
            _simulate_answers().write_csv(data_path)
        timings = measure_timings(Path(directory, "project"), data_path, options.repeats)
    print_header(["", "Median", "Range"])
    for label, values in timings.items():
        print_row([label, f"{median(values):.2f}", f"{min(values):.2f} to {max(values):.2f}"])


if __name__ == "__main__":
    main()
