"""Measures how the CPU time and memory of a study grow with its size, on simulated data.

    python benchmarks/growth.py [features] [limits] [--only TEXT]

The section `features` requires Chromium on the PATH.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from beyondmeans.backends.toolchain import ensure_executable
from harness.benchmark_projects import StudyEntry, StudySize, create_project, simulate_study
from harness.browser_session import measure_application
from harness.command_line import create_parser, parse_sections
from harness.markdown_tables import TableRows, print_table
from harness.measured_commands import INTERFACE_ARGUMENTS, measure_command, measure_workflow


@dataclass(frozen=True)
class GrowthCase:
    """A simulated study.

    Attributes:
        config_keys: Added to the entry of the simulated data.
        tenfold_sizes: By the name of a dimension, the fields of `size` that multiply it by ten.
    """

    label: str
    size: StudySize
    config_keys: StudyEntry = field(default_factory=dict)
    tenfold_sizes: dict[str, dict[str, int]] = field(default_factory=dict)

    def iter_sizes(self) -> Iterator[tuple[str, StudySize]]:
        """Yield the label and size of the study, and then of each enlargement."""
        yield self.label, self.size
        for dimension, changes in self.tenfold_sizes.items():
            yield f"10 × the {dimension}", replace(self.size, **changes)


FEATURE_CASES = [
    GrowthCase(
        "A trial: 100 people, 3 time points",
        StudySize(group_size=100, group_count=3),
        {"group": "arm", "time": "group", "person": "row"},
        {"people": {"group_size": 1000}, "time points": {"group_count": 30}},
    ),
    GrowthCase(
        "A weighted survey: 600 people, 30 clusters",
        StudySize(group_size=300, group_count=2, clusters_per_group=15),
        {"nested_in": "unit", "weight": "weight"},
        {"people and clusters": {"group_size": 3000, "clusters_per_group": 150}},
    ),
    GrowthCase(
        "Moderation: 200 people, 50 ages",
        StudySize(group_size=100, group_count=2, age_count=50),
        {"moderated_by": "age"},
        {"people": {"group_size": 1000}},
    ),
    GrowthCase(
        "Three pooled sites",
        StudySize(group_count=2, item_count=1, site_count=3),
        tenfold_sizes={"sites": {"site_count": 30}},
    ),
    GrowthCase(
        "Power analysis: 50 replicates of 50",
        StudySize(group_count=2, item_count=1),
        {"power": {"sizes": [50], "replicates": 50}},
    ),
]
LIMIT_CASES = [
    GrowthCase("500 groups, 97 scores", StudySize(group_count=500, item_count=24)),
    GrowthCase("49 groups, 1,001 scores", StudySize(group_count=49, item_count=250)),
    GrowthCase(
        "20,000 covariate patterns", StudySize(group_size=10_000, group_count=2, age_count=20_000)
    ),
    GrowthCase(
        "100 covariate terms",
        StudySize(group_size=101, group_count=4),
        {"covariates": {"row": "categorical"}},
    ),
]


def tabulate_features(directory: Path, label_filter: str) -> TableRows:
    """Measure each feature through each interface, at its usual size and at ten times that."""
    yield "CPU, s", *INTERFACE_ARGUMENTS, "The application", "Peak MB"
    for case in FEATURE_CASES:
        if label_filter not in case.label:
            continue
        for label, size in case.iter_sizes():
            entry = simulate_study(directory, size) | case.config_keys
            usages = [
                measure_command(create_project(directory, entry), [sys.executable, *arguments])
                for arguments in INTERFACE_ARGUMENTS.values()
            ]
            workflow_usage = usages[-1]
            usages.append(measure_application(create_project(directory, entry)))
            cpu_cells = [f"{usage.cpu_seconds:.1f}" for usage in usages]
            yield label, *cpu_cells, f"{workflow_usage.peak_megabytes:.0f}"


def tabulate_limits(directory: Path, label_filter: str) -> TableRows:
    """Measure one study at each of the documented limits."""
    yield "At the limit", "CPU, s", "Peak MB"
    for case in LIMIT_CASES:
        if label_filter not in case.label:
            continue
        entry = simulate_study(directory, case.size) | case.config_keys
        usage = measure_workflow(create_project(directory, entry))
        yield case.label, f"{usage.cpu_seconds:.0f}", f"{usage.peak_megabytes:,.0f}"


def main() -> None:
    """Parse the command line, and print the selected tables."""
    sections = {"features": tabulate_features, "limits": tabulate_limits}
    parser = create_parser(__doc__)
    parser.add_argument("--only", default="", help="the studies whose labels contain this text")
    options = parse_sections(parser, sections)
    ensure_executable()
    for name in options.sections:
        with TemporaryDirectory() as directory:
            print_table(sections[name](Path(directory), options.only))


if __name__ == "__main__":
    main()
