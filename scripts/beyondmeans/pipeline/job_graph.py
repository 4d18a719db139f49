"""Builds a study's jobs: their keys, their dependencies, and what they request from a cluster."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple

from beyondmeans.config.study import ReportingConfig
from beyondmeans.pipeline.job_plan import Job, Step
from beyondmeans.results import StudyResults
from beyondmeans.steps.study_plan import PlannedFit, plan_power_batches
from beyondmeans.text import compute_digest, to_safe_filename

# Keys of the data that also determine which comparisons are estimated.
_ESTIMATE_CONFIG_KEYS = {
    *ReportingConfig.model_fields,
    "time",
    "weight",
    "moderated_by",
    "min_size",
}
_SIMULATION_CONFIG_KEYS = {*_ESTIMATE_CONFIG_KEYS, "models", "priors", "nested_in"}

# These were fitted to measured jobs, and request up to about ten times what those needed.
_BASE_MEMORY_MB = 1000
_BYTES_PER_PROBABILITY_DRAW = 30  # leaves room for the longest retry
_BYTES_PER_CELL_DRAW = 10
_EXTRA_VALUES_PER_GROUP = 20
_TERMS_PER_CELL_COST = 4  # this many covariate terms double the cost of a cell
_SECONDS_PER_DRAWN_VALUE = 2e-6
_MIN_RUNTIME_MINUTES = 2
_TYPICAL_REFIT_COUNT = 10  # for leaving out respondents or clusters
_REFIT_COST = 1 / 25  # in full fits: most refits need no sampling, and the others little
_STEP_COSTS = {"check": 0.1, "report": 0.25}  # in full fits


def build_jobs(
    results: StudyResults, fits: Mapping[str, PlannedFit], source_digest: str, study_digest: str
) -> list[Job]:
    """Return a study's jobs, each after its dependencies. The last one publishes the results.

    Args:
        fits: From `plan_fits`.
        source_digest: Of the code.
        study_digest: Of the study's whole config and counts, on which its report depends.
    """
    jobs = []
    if fits:
        jobs = _build_analysis_jobs(results, fits, source_digest)
    published = [job for job in jobs if job.step in ("fit", "compare", "estimate", "power")]
    report = _build_job("report", published, source_digest, study_digest)
    jobs += [report, _build_job("publish", [*published, report])]
    for job in jobs:
        job.mem_mb, job.runtime = estimate_resources(job, results, fits)
    return jobs


def _build_job(step: Step, dependencies: Sequence[Job], *other_inputs: str) -> Job:
    names = [job.name for job in dependencies]
    return Job(step=step, key=compute_digest(*names, *other_inputs), dependencies=names)


def _build_analysis_jobs(
    results: StudyResults, fits: Mapping[str, PlannedFit], source_digest: str
) -> list[Job]:
    config = results.config
    fit_jobs = []
    check_jobs = []
    compared_jobs = []
    contrast_jobs = []
    for name, fit in fits.items():
        model = fit.model.model_dump_json(exclude={"sampler": {"max_refits"}})
        key = f"{to_safe_filename(name)}-{compute_digest(source_digest, model, fit.counts.digest)}"
        fit_job = Job(step="fit", key=key, model_name=name)
        check_job = Job(step="check", key=key, dependencies=[fit_job.name])
        fit_jobs.append(fit_job)
        check_jobs.append(check_job)
        if fit.is_contrast:
            contrast_jobs.append(fit_job)
        else:
            compared_jobs += [fit_job, check_job]

    group_order = str(results.cell_counts.order)
    estimate_config = config.model_dump_json(include=_ESTIMATE_CONFIG_KEYS)
    estimated_jobs = [fit_jobs[0], *contrast_jobs, *check_jobs]
    jobs = [
        *fit_jobs,
        *check_jobs,
        _build_job("compare", compared_jobs, str(config.sampler.max_refits)),
        _build_job("estimate", estimated_jobs, estimate_config, group_order),
    ]
    if config.power is None:
        return jobs

    simulation_config = config.model_dump_json(include=_SIMULATION_CONFIG_KEYS)
    simulation_jobs = []
    for batch in plan_power_batches(config):
        inputs = [simulation_config, group_order, str(config.power.effect), repr(batch)]
        job = _build_job("simulate", [fit_jobs[0], check_jobs[0]], *inputs)
        job.batch = astuple(batch)
        simulation_jobs.append(job)
    return [*jobs, *simulation_jobs, _build_job("power", [*simulation_jobs, *check_jobs])]


def estimate_resources(
    job: Job, results: StudyResults, fits: Mapping[str, PlannedFit]
) -> tuple[int, int]:
    """Return the memory in MB and the runtime in minutes to request for `job`.

    Both grow with the number of values drawn: each group's probabilities, and each cell's.
    """
    counts = results.preprocessing.counts
    if counts is None:
        return _BASE_MEMORY_MB, _MIN_RUNTIME_MINUTES
    draw_count = results.config.sampler.chains * results.config.sampler.draws
    probability_count = len(counts.groups) * (counts.scale.size + _EXTRA_VALUES_PER_GROUP)
    cell_count = len(counts.count) * (1 + len(counts.terms) / _TERMS_PER_CELL_COST)
    bytes_per_draw = (
        _BYTES_PER_PROBABILITY_DRAW * probability_count + _BYTES_PER_CELL_DRAW * cell_count
    )
    fit_seconds = draw_count * (probability_count + cell_count) * _SECONDS_PER_DRAWN_VALUE
    minutes = math.ceil(fit_seconds * _estimate_cost_in_fits(job, results, fits) / 60)
    memory_mb = _BASE_MEMORY_MB + int(draw_count * bytes_per_draw) // 10**6
    return memory_mb, max(minutes, _MIN_RUNTIME_MINUTES)


def _estimate_cost_in_fits(
    job: Job, results: StudyResults, fits: Mapping[str, PlannedFit]
) -> float:
    """Return the cost of `job` as a multiple of the cost of the study's largest fit."""
    if job.batch:
        _, start, stop = job.batch
        return stop - start  # a replicate's short fits, with their start-up and any retry
    if job.step != "compare":
        return _STEP_COSTS.get(job.step, 1)
    counts = results.cell_counts
    group_count = len(counts.groups)
    max_refits = results.config.sampler.max_refits
    refit_count = _TYPICAL_REFIT_COUNT
    # No group is refitted if there are more groups than refits allowed.
    if group_count <= max_refits and counts.design is None:
        refit_count += group_count
    block_count = sum(fit.model.block_count for fit in fits.values() if not fit.is_contrast)
    return 1 + min(refit_count, max_refits) * _REFIT_COST * block_count / group_count
