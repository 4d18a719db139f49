"""Compares the CPU time of whole studies between this checkout and a release, in one run.

    python benchmarks/release.py RELEASE_PYTHON [--cases NAME ...] [--repeats N]
                                 [--data-directory DIRECTORY] [--config CONFIG]

Repeat i uses sampler seed i in both versions, and the version that runs first alternates. Each
version first runs a small study that is not measured, which compiles its model and its bytecode.
"""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from harness.benchmark_projects import (
    EXAMPLE_CONFIG,
    StudyEntry,
    StudySize,
    create_project,
    load_entries,
    simulate_study,
)
from harness.command_line import create_parser
from harness.markdown_tables import TableRows, print_table
from harness.measured_commands import (
    INTERFACE_ARGUMENTS,
    RUN_ARGUMENTS,
    ResourceUsage,
    build_release_environment,
    measure_command,
)

KNOBE_FILE = "ml2_knobe.csv"
_CHECKOUT_SOURCE_DIRECTORY = Path(__file__).resolve().parents[1] / "scripts"
_SMALL_STUDY = StudySize(group_count=2)


@dataclass(frozen=True)
class Installation:
    """A Python interpreter, and the environment in which it imports one version of beyondmeans."""

    python: str
    environment: dict[str, str]


@dataclass(frozen=True)
class ReleaseCase:
    """A study and the way to run it.

    Attributes:
        study: Its config entry, or the size of a study to simulate.
        arguments: The interpreter's arguments.
        is_rerun: Whether to measure a second run, which finds every result up to date.
    """

    label: str
    study: StudyEntry | StudySize
    arguments: Sequence[str] = RUN_ARGUMENTS
    is_rerun: bool = False


def build_cases(data_directory: Path | None, config_path: Path | None) -> dict[str, ReleaseCase]:
    """Return the available cases, by the name that `--cases` takes."""
    example = load_entries(EXAMPLE_CONFIG)["simulated"]
    required_keys = {key: example[key] for key in ("data", "group", "items", "scale")}
    cases = {"paper": ReleaseCase("The paper-sized study, with default settings", required_keys)}
    names = ("example-analyze", "example-snakemake", "example-run")
    for name, (interface, arguments) in zip(names, INTERFACE_ARGUMENTS.items(), strict=True):
        cases[name] = ReleaseCase(f"The example's study: {interface}", example, arguments)
    cases["up-to-date"] = ReleaseCase("Nothing to do", _SMALL_STUDY, is_rerun=True)
    for count in (10, 100):
        size = StudySize(group_count=count)
        cases[f"{count}-groups"] = ReleaseCase(f"{count} groups of 50", size)
    many_sites = StudySize(group_count=2, site_count=1000)
    cases["meta"] = ReleaseCase("1,000 studies: `meta`", many_sites, (*RUN_ARGUMENTS, "meta"))
    if data_directory:
        cases["knobe"] = ReleaseCase("The 61 Knobe sites", _build_knobe_entry(data_directory))
    if config_path:
        for study_id, entry in load_entries(config_path).items():
            cases[study_id] = ReleaseCase(study_id, entry)
    return cases


def _build_knobe_entry(data_directory: Path) -> StudyEntry:
    """Return the entry for the Knobe effect in Many Labs 2 (Klein et al., 2018)."""
    return {
        "data": str((data_directory / KNOBE_FILE).resolve()),
        "split_by": "source",
        "group": "factor",
        "items": ["variable"],
        "scale": {"min": 1, "max": 7},
        "reference": "Help",
    }


def measure_case(case: ReleaseCase, installation: Installation, seed: int) -> ResourceUsage:
    """Run a case once, in a new project."""
    with TemporaryDirectory() as temporary_directory:
        entry = case.study
        if isinstance(entry, StudySize):
            entry = simulate_study(Path(temporary_directory), entry)
        sampler = entry.get("sampler", {}) | {"seed": seed}
        project = create_project(Path(temporary_directory), entry | {"sampler": sampler})
        command = [installation.python, *case.arguments]
        if case.is_rerun:
            measure_command(project, command, installation.environment)
        return measure_command(project, command, installation.environment)


def compare_versions(
    cases: Sequence[ReleaseCase], checkout: Installation, release: Installation, repeat_count: int
) -> TableRows:
    """Yield a header, then for each case the mean CPU times, their ratio and the peak memory."""
    yield (
        "Study",
        "Checkout, CPU s",
        "Release, CPU s",
        "Checkout / release",
        "Range over repeats",
        "Checkout, peak MB",
        "Release, peak MB",
    )
    for case in cases:
        checkout_runs: list[ResourceUsage] = []
        release_runs: list[ResourceUsage] = []
        run_order = [(checkout, checkout_runs), (release, release_runs)]
        for seed in range(1, repeat_count + 1):
            for installation, runs in run_order:
                runs.append(measure_case(case, installation, seed))
            run_order.reverse()
        yield case.label, *_summarize_runs(checkout_runs, release_runs)


def _summarize_runs(
    checkout_runs: Sequence[ResourceUsage], release_runs: Sequence[ResourceUsage]
) -> list[str]:
    checkout_seconds = fmean(run.cpu_seconds for run in checkout_runs)
    release_seconds = fmean(run.cpu_seconds for run in release_runs)
    ratios = [
        checkout_run.cpu_seconds / release_run.cpu_seconds
        for checkout_run, release_run in zip(checkout_runs, release_runs, strict=True)
    ]
    return [
        f"{checkout_seconds:.1f}",
        f"{release_seconds:.1f}",
        f"{checkout_seconds / release_seconds:.2f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        f"{max(run.peak_megabytes for run in checkout_runs):.0f}",
        f"{max(run.peak_megabytes for run in release_runs):.0f}",
    ]


def main() -> None:
    """Parse the command line, and print the comparison."""
    parser = create_parser(__doc__)
    parser.add_argument("release_python", type=Path, help="an interpreter that has the release")
    parser.add_argument(
        "--cases",
        nargs="+",
        metavar="NAME",
        help=f"{', '.join(build_cases(Path(), None))}, or a study id of CONFIG (default: all)",
    )
    parser.add_argument("--repeats", type=int, default=4, help="default: %(default)s")
    parser.add_argument("--data-directory", type=Path, help=f"has {KNOBE_FILE}, for `knobe`")
    parser.add_argument("--config", type=Path, help="a config whose studies are further cases")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error(f"--repeats must be at least 1, but is {options.repeats}")
    cases = build_cases(options.data_directory, options.config)
    names = options.cases or list(cases)
    for name in names:
        if name not in cases:
            parser.error(f"--cases has {name!r}, but these options provide only {', '.join(cases)}")

    checkout_environment = os.environ | {"PYTHONPATH": str(_CHECKOUT_SOURCE_DIRECTORY)}
    checkout = Installation(sys.executable, checkout_environment)
    # Resolving the interpreter's symbolic link would leave its virtual environment.
    release = Installation(str(options.release_python.absolute()), build_release_environment())
    for installation in (checkout, release):
        measure_case(ReleaseCase("Warm-up", _SMALL_STUDY), installation, seed=1)
    selected_cases = [cases[name] for name in names]
    print_table(compare_versions(selected_cases, checkout, release, options.repeats))


if __name__ == "__main__":
    main()
