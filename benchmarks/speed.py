"""Prints tables of docs/speed.md. The two sides of each ratio are measured in one run.

python benchmarks/speed.py [sampling] [paper] [designs] [contrast] [OPTIONS]
"""

import os
import sys
from argparse import Namespace
from pathlib import Path
from statistics import fmean, geometric_mean
from tempfile import TemporaryDirectory

import numpy as np

from beyondmeans.backends.retries import fit_model
from beyondmeans.backends.toolchain import ensure_executable
from beyondmeans.config.loader import load_config, validate_study
from beyondmeans.config.sampling import DesignConfig
from beyondmeans.counts import CellCounts, ScoreScale
from beyondmeans.estimands.contrast_fits import plan_contrast_fits
from beyondmeans.model.specification import plan_models
from beyondmeans.preprocessing.entry import preprocess_files
from beyondmeans.steps.study_plan import plan_studies
from harness.benchmark_projects import (
    EXAMPLE_CONFIG,
    StudyEntry,
    StudySize,
    create_project,
    load_entries,
    simulate_study,
)
from harness.command_line import create_parser, parse_sections
from harness.markdown_tables import TableRows, print_table
from harness.measured_commands import INTERFACE_ARGUMENTS, measure_command, measure_workflow
from harness.sampler_efficiency import (
    MIN_BASELINE_SCORE_COUNT,
    compute_ess_per_second,
    measure_baseline,
    measure_beyondmeans,
    measure_brms,
    measure_brms_trial,
)
from item_response import Questionnaire

# The scale, and each group's size and trait mean.
SAMPLING_CASES: dict[str, tuple[ScoreScale, list[tuple[int, float]]]] = {
    "one item": (ScoreScale(1, 1, 7), [(35, 0), (35, 0.6)]),
    "short": (ScoreScale(2, 1, 5), [(400, 0), (500, 0.3)]),
    "long": (ScoreScale(20, 1, 5), [(150, -0.5), (150, 0), (150, 0)]),
    "many groups": (ScoreScale(3, 1, 5), [(80, mean) for mean in np.linspace(-0.5, 0.5, 15)]),
    "large": (ScoreScale(5, 1, 5), [(10_000, -0.6), (15_000, -0.4)]),
    "floor": (ScoreScale(7, 1, 4), [(120, -1.6), (80, -1.2)]),
}
# The size, and the config keys of the design.
DESIGN_CASES: dict[str, tuple[StudySize, StudyEntry]] = {
    "150 pairs": (StudySize(group_size=150, group_count=2), {"person": "row"}),
    "30 clusters of 20": (
        StudySize(group_size=300, group_count=2, clusters_per_group=15),
        {"nested_in": "unit"},
    ),
    "Weights, 2,000 people": (StudySize(group_size=1000, group_count=2), {"weight": "weight"}),
    "100,000 people in 2,000 clusters": (
        StudySize(group_size=50_000, group_count=2, clusters_per_group=1000),
        {"nested_in": "unit", "weight": "weight"},
    ),
}


def _load_counts(config_path: Path) -> dict[str, CellCounts]:
    entries = load_config(config_path)
    studies = plan_studies(entries, map(preprocess_files, entries.values()))
    return {study.study_id: study.cell_counts for _, study in studies if study.preprocessing.counts}


def _collect_sampling_counts(config_path: Path | None) -> dict[str, CellCounts]:
    """Return two studies of the example, and those of `config_path` or else simulated ones."""
    example = _load_counts(EXAMPLE_CONFIG)
    counts = {"paper-sized": example["simulated"], "phq9-2017-18": example["phq9-2017-18"]}
    if config_path:
        return counts | _load_counts(config_path)
    rng = np.random.default_rng(1)
    for name, (scale, groups) in SAMPLING_CASES.items():
        table = np.array([Questionnaire(scale).simulate_counts(rng, *group) for group in groups])
        counts[f"simulated: {name}"] = CellCounts.from_table(table, scale)
    return counts


def tabulate_sampling(options: Namespace, directory: Path) -> TableRows:
    """Compare the ESS per CPU second with that of the baseline."""
    yield "Data", "Groups", "Scores", "Respondents", "Baseline ESS/s", "beyondmeans ESS/s", "Ratio"
    ratios = []
    for name, counts in _collect_sampling_counts(options.config).items():
        if options.only not in name:
            continue
        if counts.scale.size < MIN_BASELINE_SCORE_COUNT:
            print(
                f"Skipping {name}: it has {counts.scale.size} possible scores, and the baseline "
                f"requires {MIN_BASELINE_SCORE_COUNT}.",
                file=sys.stderr,
            )
            continue
        baseline_costs = []
        costs = []
        for seed in options.seeds:
            baseline_costs.append(measure_baseline(counts, seed))
            costs.append(measure_beyondmeans(counts, seed))
        baseline_rate = compute_ess_per_second(baseline_costs)
        rate = compute_ess_per_second(costs)
        ratios.append(rate / baseline_rate)
        dimensions = (len(counts.groups), counts.scale.size, f"{counts.count.sum():,}")
        yield name, *dimensions, f"{baseline_rate:,.0f}", f"{rate:,.0f}", f"{ratios[-1]:.1f}"
    if ratios:
        yield "Geometric mean", "", "", "", "", "", f"{geometric_mean(ratios):.1f}"


def tabulate_paper_study(options: Namespace, directory: Path) -> TableRows:
    """Compare the paper-sized study through each interface with one fit of the baseline or brms."""
    counts = _load_counts(EXAMPLE_CONFIG)["simulated"]
    entry = load_entries(EXAMPLE_CONFIG)["simulated"]
    baseline_seconds = fmean(measure_baseline(counts, seed).cpu_seconds for seed in options.seeds)

    def format_cpu_cells(cpu_seconds: float) -> tuple[str, str]:
        return f"{cpu_seconds:.1f}", f"{cpu_seconds / baseline_seconds:.2f}"

    yield "Paper-sized study", "Wall, s", "CPU, s", "In baseline fits", "Peak MB"
    yield "One baseline fit", "", *format_cpu_cells(baseline_seconds), ""
    commands = {"`beyondmeans check`": ("-m", "beyondmeans", "check"), **INTERFACE_ARGUMENTS}
    for label, arguments in commands.items():
        project = create_project(directory, entry)
        usage = measure_command(project, [sys.executable, *arguments])
        cpu_cells = format_cpu_cells(usage.cpu_seconds)
        yield label, f"{usage.wall_seconds:.1f}", *cpu_cells, f"{usage.peak_megabytes:.0f}"
    fit_paths = sorted(project.glob("results/studies/*/fits/*.nc"))
    fit_sizes = [f"{path.stem} {path.stat().st_size / 1e6:.1f}" for path in fit_paths]
    notes = [f"Stored fits, MB: {', '.join(fit_sizes)}"]
    if options.rscript:
        for layout, is_weighted in {"respondents": False, "weighted counts": True}.items():
            sampling_seconds, total_seconds, ratio = _compare_with_brms(
                counts, is_weighted, options
            )
            label = f"brms on {layout}"
            yield f"{label}, sampling alone", "", *format_cpu_cells(sampling_seconds), ""
            yield f"{label}, with its compilation", "", *format_cpu_cells(total_seconds), ""
            notes.append(f"ESS per second over that of {label}: {ratio:.1f}")
    print("", *notes, sep="\n")


def _compare_with_brms(
    counts: CellCounts, is_weighted: bool, options: Namespace
) -> tuple[float, float, float]:
    """Return brms's mean sampling and total seconds, and the ratio of ESS per second to its."""
    costs = []
    brms_costs = []
    total_seconds = []
    for seed in options.seeds:
        costs.append(measure_beyondmeans(counts, seed))
        brms_cost, seconds = measure_brms(counts, seed, options.rscript, is_weighted)
        brms_costs.append(brms_cost)
        total_seconds.append(seconds)
    ratio = compute_ess_per_second(costs) / compute_ess_per_second(brms_costs)
    return fmean(cost.cpu_seconds for cost in brms_costs), fmean(total_seconds), ratio


def tabulate_designs(options: Namespace, directory: Path) -> TableRows:
    """Compare a whole run under each design with one that treats the same rows as independent."""
    entries = {
        label: simulate_study(directory, size) | design_keys
        for label, (size, design_keys) in DESIGN_CASES.items()
    }
    if options.trial:
        entries |= load_entries(options.trial)
    yield "Design", "CPU, s", "As independent", "Ratio", "Peak MB"
    for label, entry in entries.items():
        if options.only not in label:
            continue
        usage = measure_workflow(create_project(directory, entry))
        independent_usage = measure_workflow(create_project(directory, _remove_design(entry)))
        yield (
            label,
            f"{usage.cpu_seconds:.1f}",
            f"{independent_usage.cpu_seconds:.1f}",
            f"{usage.cpu_seconds / independent_usage.cpu_seconds:.2f}",
            f"{usage.peak_megabytes:.0f}",
        )
        if "time" in entry and options.rscript:
            brms_seconds = measure_brms_trial(entry, options.rscript)
            yield "brms: one model of it, sampling alone", f"{brms_seconds:.1f}", "", "", ""


def _remove_design(entry: StudyEntry) -> StudyEntry:
    keys = {key: value for key, value in entry.items() if key not in DesignConfig.model_fields}
    if "time" in entry:
        keys |= {"group": [*entry["group"], entry["time"]], "person": [], "reference": None}
    return keys


def tabulate_contrast(options: Namespace, directory: Path) -> TableRows:
    """Compare the fit of a contrast between halves of 40 groups with that of two merged groups."""
    rng = np.random.default_rng(1)
    questionnaire = Questionnaire(ScoreScale(5, 1, 5))
    trait_means = np.linspace(-0.4, 0.4, 40)
    table = np.array([questionnaire.simulate_counts(rng, 20, mean) for mean in trait_means])
    counts = CellCounts.from_table(table, questionnaire.scale)
    merged_counts = CellCounts.from_table(table.reshape(2, 20, -1).sum(axis=1), questionnaire.scale)
    keys = {
        "group": "g",
        "score": "y",
        "scale": {"min": 1, "max": 5},
        "contrasts": {"halves": {"first": counts.groups[:20], "second": counts.groups[20:]}},
    }
    contrast_seconds = []
    merged_seconds = []
    for seed in options.seeds:
        config = validate_study(keys | {"sampler": {"seed": seed}}, "benchmark")
        (plan,) = plan_contrast_fits(counts, config)
        contrast_seconds.append(fit_model(plan.counts, plan.model).sampler_run.cpu_seconds)
        merged_model = plan_models(merged_counts, config)[0]
        merged_seconds.append(fit_model(merged_counts, merged_model).sampler_run.cpu_seconds)
    ratio = fmean(contrast_seconds) / fmean(merged_seconds)
    yield "A contrast's fit, CPU s", "A two-group fit", "Ratio"
    yield f"{fmean(contrast_seconds):.2f}", f"{fmean(merged_seconds):.2f}", f"{ratio:.2f}"


def main() -> None:
    """Parse the command line, and print the selected tables."""
    sections = {
        "sampling": tabulate_sampling,
        "paper": tabulate_paper_study,
        "designs": tabulate_designs,
        "contrast": tabulate_contrast,
    }
    parser = create_parser(__doc__)
    parser.add_argument("--only", default="", help="the data and designs whose names contain this")
    parser.add_argument("--config", type=Path, help="its studies replace the simulated in sampling")
    parser.add_argument("--trial", type=Path, help="a config of a trial, to add to the designs")
    parser.add_argument("--rscript", help="an Rscript that has brms and cmdstanr")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4])
    options = parse_sections(parser, sections)
    ensure_executable()
    print(f"{os.process_cpu_count()} cores")
    for name in options.sections:
        with TemporaryDirectory() as directory:
            print_table(sections[name](options, Path(directory)))


if __name__ == "__main__":
    main()
