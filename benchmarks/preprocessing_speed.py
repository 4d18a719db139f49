"""Compares the preprocessing of a large simulated item file with `polars.read_csv` alone.

python benchmarks/preprocessing_speed.py [--rows 5000000] [--repeats 3]
"""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from beyondmeans.config.data import DataConfig
from beyondmeans.preprocessing.entry import preprocess_files
from harness.command_line import create_parser
from harness.markdown_tables import TableRows, print_table

ITEM_NAMES = [f"item{number}" for number in range(1, 11)]
MISSING_PROBABILITY = 0.01
COMMON_KEYS = {"group": "group", "items": ITEM_NAMES, "scale": {"min": 1, "max": 5}}
KEYS_BY_LAYOUT = {
    "wide": {},
    "long": {"person": "id", "long": {"item": "item", "answer": "answer"}},
}
_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


def write_simulated_file(path: Path, layout: str, row_count: int) -> None:
    """Write a CSV file with a row for each respondent (wide) or for each answer (long)."""
    respondent_count = row_count // len(ITEM_NAMES) if layout == "long" else row_count
    rng = np.random.default_rng(1)
    traits = rng.normal(3, 1, respondent_count)
    group_indices = rng.integers(3, size=respondent_count)
    columns = {"group": pl.Series(["control", "low", "high"]).gather(group_indices)}
    for name in ITEM_NAMES:
        answers = pl.Series(np.clip(np.round(rng.normal(traits)), 1, 5).astype(np.int8))
        missing_indices = np.flatnonzero(rng.random(respondent_count) < MISSING_PROBABILITY)
        columns[name] = answers.scatter(missing_indices, None)
    frame = pl.DataFrame(columns)
    if layout == "long":
        frame = (
            frame.with_columns(id=pl.format("P{}", pl.int_range(respondent_count)))
            .unpivot(ITEM_NAMES, index=["id", "group"], variable_name="item", value_name="answer")
            .sort("id", maintain_order=True)
        )
    frame.write_csv(path)


def _read_file(path: Path, layout: str) -> None:
    pl.read_csv(path)


def _run_preprocessing(path: Path, layout: str) -> None:
    config = DataConfig.model_validate({"data": path, **COMMON_KEYS, **KEYS_BY_LAYOUT[layout]})
    (preprocessing,) = preprocess_files(config)
    if preprocessing.failure:
        sys.exit(preprocessing.failure)


def _measure_task(
    task: Callable[[Path, str], None], path: Path, layout: str
) -> tuple[float, float, float]:
    """Return the wall seconds, the CPU seconds and the process's peak gigabytes."""
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    task(path, layout)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_UNIT_BYTES
    return time.perf_counter() - start_time, time.process_time() - start_cpu_time, peak_bytes / 1e9


def tabulate_layouts(row_count: int, repeat_count: int) -> TableRows:
    """Yield the medians for each layout. Each task runs in a new process, for its peak memory."""
    yield "Layout", "Task", "Seconds", "CPU seconds", "Peak GB"
    context = multiprocessing.get_context("spawn")
    for layout in KEYS_BY_LAYOUT:
        with (
            TemporaryDirectory() as directory,
            ProcessPoolExecutor(1, context, max_tasks_per_child=1) as executor,
        ):
            path = Path(directory, "rows.csv")
            executor.submit(write_simulated_file, path, layout, row_count).result()
            measurements = [
                [
                    executor.submit(_measure_task, task, path, layout).result()
                    for task in (_read_file, _run_preprocessing)
                ]
                for _ in range(repeat_count)
            ]
        reading, preprocessing = np.median(measurements, axis=0)
        medians = {
            "`polars.read_csv` alone": reading,
            "Reading, checking and counting": preprocessing,
            "Ratio": preprocessing / reading,
        }
        for label, values in medians.items():
            yield layout, label, *(f"{value:.2f}" for value in values)


def main() -> None:
    """Parse the command line, and print the table."""
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(f"{options.rows:,} rows, {len(ITEM_NAMES)} items, median of {options.repeats} runs")
    print_table(tabulate_layouts(options.rows, options.repeats))


if __name__ == "__main__":
    main()
