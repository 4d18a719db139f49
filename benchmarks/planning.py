"""Compares the power analysis with classical formulas, and its CPU time with that of whole fits.

python benchmarks/planning.py [agreement] [cost] [--replicates N] [--release PYTHON]
"""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import stats

import beyondmeans
from harness.benchmark_projects import StudyEntry, create_project
from harness.command_line import create_parser, parse_sections
from harness.markdown_tables import TableRows, print_table
from harness.measured_commands import build_release_environment, measure_command, measure_workflow

# Simulated counts, and the power that R computes for them.
REFERENCE_PATH = Path(__file__).parents[1] / "tests/reference/power.json"
FIT_TIMER_PATH = Path(__file__).resolve().parent / "harness/fit_timer.py"
INDEPENDENT_SIZES = (25, 50, 100, 200)
PAIRED_SIZES = (20, 40, 80, 160)
PAIRED_EFFECT = 0.3
PAIRED_PILOT_SIZE = 1500
REPLICATES_PER_TIMED_FIT = 5

_COMMON_KEYS: StudyEntry = {"scale": {"min": 1, "max": 7}, "models": ["full"]}
INDEPENDENT_KEYS = _COMMON_KEYS | {"group": "group", "score": "y", "count": "n"}
PAIRED_KEYS = _COMMON_KEYS | {"wide": {"when": {"a": "a", "b": "b"}}, "group": "when"}


class PowerComparison(NamedTuple):
    """The simulated power at one group size, and the power from a classical method's formula."""

    method: str
    group_size: int
    power: float
    expected_power: float


def _load_independent_pilot(count_multiplier: float = 1) -> pl.DataFrame:
    """Return two groups, each with the reference counts."""
    reference_counts = np.array(json.loads(REFERENCE_PATH.read_text())["counts"])
    counts = np.rint(count_multiplier * reference_counts).astype(int)
    return pl.DataFrame(
        {"group": np.repeat(["a", "b"], 7), "y": [*range(1, 8)] * 2, "n": np.tile(counts, 2)}
    )


def _simulate_paired_pilot() -> pl.DataFrame:
    """Return two answers to one item for each respondent, with a latent correlation of 0.7."""
    rng = np.random.default_rng(1)
    latent = rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], PAIRED_PILOT_SIZE)
    return pl.DataFrame(np.rint(4 + 1.3 * latent).clip(1, 7), ["a", "b"])


def _compute_paired_t_power(pilot: pl.DataFrame, pair_count: int) -> float:
    difference_sd = (pilot["a"] - pilot["b"]).to_numpy().std(ddof=1)
    noncentrality = PAIRED_EFFECT * np.sqrt(pair_count) / difference_sd
    critical_value = stats.t.ppf(0.975, pair_count - 1)
    return stats.nct.sf(critical_value, pair_count - 1, [noncentrality, -noncentrality]).sum()


def compare_power(
    independent_sizes: Sequence[int], paired_sizes: Sequence[int], replicate_count: int
) -> Iterator[PowerComparison]:
    """Compare the simulated power with the t test, Hmisc's `popower` and the paired t test."""
    reference = json.loads(REFERENCE_PATH.read_text())
    plan = {
        "sizes": independent_sizes,
        "effect": reference["effect"],
        "replicates": replicate_count,
    }
    table = beyondmeans.analyze(_load_independent_pilot(), **INDEPENDENT_KEYS, power=plan).power
    for measure, method in {"mean_difference": "t test", "superiority": "popower"}.items():
        expected_powers = {row["n"]: row[measure] for row in reference["power"]}
        for size, power in table.filter(measure=measure).select("n", "power").rows():
            yield PowerComparison(method, size, power, expected_powers[size])

    pilot = _simulate_paired_pilot()
    plan |= {"sizes": paired_sizes, "effect": PAIRED_EFFECT}
    table = beyondmeans.analyze(pilot, **PAIRED_KEYS, power=plan).power
    for size, power in table.filter(measure="mean_difference").select("n", "power").rows():
        yield PowerComparison("paired t test", size, power, _compute_paired_t_power(pilot, size))


def compute_z_score(power: float, expected_power: float, replicate_count: int) -> float:
    """Return the difference in power, in units of its Monte Carlo standard error."""
    se = np.sqrt(expected_power * (1 - expected_power) / replicate_count)
    return (power - expected_power) / se


def _tabulate_agreement(replicate_count: int) -> TableRows:
    yield "Method", "n", "Simulated power", "Formula", "Difference in simulation SEs"
    comparisons = compare_power(INDEPENDENT_SIZES, PAIRED_SIZES, replicate_count)
    for method, size, power, expected_power in comparisons:
        z_score = compute_z_score(power, expected_power, replicate_count)
        yield method, size, f"{power:.3f}", f"{expected_power:.3f}", f"{z_score:.1f}"


def _measure_fit_seconds(
    directory: Path, entry: StudyEntry, fit_count: int, release_python: Path | None
) -> float:
    """Return the mean CPU time of one fit, in this checkout or in release 0.2.0."""
    python = sys.executable
    module_name = "beyondmeans.api"
    environment = None
    if release_python:
        python = str(release_python.absolute())
        module_name = "beyondmeans.analysis"
        environment = build_release_environment()
    output_path = directory / "fit_seconds.txt"
    arguments = [module_name, json.dumps(entry), str(fit_count), str(output_path)]
    measure_command(directory, [python, str(FIT_TIMER_PATH), *arguments], environment)
    return float(output_path.read_text())


def _print_cost(directory: Path, replicate_count: int, release_python: Path | None) -> None:
    """Print the CPU time that `power` adds to a run, and that of one whole fit per replicate."""
    data_path = directory / "pilot.csv"
    _load_independent_pilot(count_multiplier=0.025).write_csv(data_path)
    entry = INDEPENDENT_KEYS | {"data": str(data_path)}
    plan = {"sizes": INDEPENDENT_SIZES, "effect": 0.5, "replicates": replicate_count}
    without_power = measure_workflow(create_project(directory, entry))
    with_power = measure_workflow(create_project(directory, entry | {"power": plan}))
    power_seconds = with_power.cpu_seconds - without_power.cpu_seconds
    fit_count = max(replicate_count // REPLICATES_PER_TIMED_FIT, 1)
    fit_seconds = replicate_count * _measure_fit_seconds(
        directory, entry, fit_count, release_python
    )
    print(f"Four sizes of {replicate_count} replicates: {power_seconds:.1f} s of CPU")
    print(f"{replicate_count} fits, from the mean of {fit_count}: {fit_seconds:.1f} s of CPU")
    print(f"Ratio: {power_seconds / fit_seconds:.2f}")


def main() -> None:
    """Parse the command line, and print the selected sections."""
    parser = create_parser(__doc__)
    parser.add_argument("--replicates", type=int, default=200, help="at each size")
    parser.add_argument(
        "--release", type=Path, help="a Python with release 0.2.0, to time its fits"
    )
    options = parse_sections(parser, ("agreement", "cost"))
    if "agreement" in options.sections:
        print_table(_tabulate_agreement(options.replicates))
    if "cost" in options.sections:
        with TemporaryDirectory() as directory:
            _print_cost(Path(directory), options.replicates, options.release)


if __name__ == "__main__":
    main()
