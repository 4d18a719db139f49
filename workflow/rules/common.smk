# The input functions of the rules, and the call that runs a job.
import functools
import sys
from pathlib import Path

from snakemake_interface_common.exceptions import WorkflowError

from beyondmeans import paths
from beyondmeans.errors import BeyondMeansError, suggest_choice
from beyondmeans.io.storage.publication import choose_backup_directory
from beyondmeans.pipeline import cache, job_plan, run_state, workers

PLAN = cache.PLAN.as_posix()
COMPILED = f"{cache.COMPILED.as_posix()}/build.txt"
RUN = f"{cache.RUNS.as_posix()}/{{run}}"
STUDY = f"{paths.CACHE.as_posix()}/{{study}}"
LOGS = paths.LOGS.as_posix()
BACKUP_DIRECTORY = choose_backup_directory()
MAX_CHAIN_THREADS = 4


wildcard_constraints:
    study=paths.STUDY_KEY_PATTERN,
    key="[^/]+",
    run="[^/]+",


@functools.cache
def get_run_state():
    """Load the project's config. Snakemake's own loader would retype labels such as `No`."""
    if "project" not in config:
        sys.exit("Error: name the config file, with --config project=FILE.")
    try:
        return run_state.RunState.from_config(
            Path(str(config["project"])), workflow.is_main_process
        )
    except BeyondMeansError as error:
        sys.exit(f"Error: {error}")


# A job on a cluster reads only the plan, and never a config that may have changed since.
if workflow.is_main_process:
    get_run_state()


@functools.cache
def preload_job_modules():
    """On one machine, all workers share the imports that the targets need."""
    modules = ["beyondmeans.pipeline.project_jobs", "matplotlib.backends.backend_svg"]
    if not {"counts", "meta"} & set(workflow.dag_settings.targets):
        modules.append("beyondmeans.pipeline.study_jobs")
    workers.preload_modules(modules if is_local_run() else [])


def is_local_run():
    return workflow.is_main_process and not workflow.non_local_exec


def run_job(function_name, output, log, on_crash=None, **arguments):
    """Run a function of `beyondmeans.pipeline` in a worker, which writes the named outputs."""
    preload_job_modules()
    # Snakemake's own list class would make each worker import Snakemake.
    arguments = {
        name: list(value) if isinstance(value, list) else value for name, value in arguments.items()
    }
    failure = workers.run_in_worker(function_name, dict(output.items()), log[0], **arguments)
    if failure is None:
        return
    if failure.is_crash and on_crash:
        on_crash(failure.message)
        return
    logger.error(failure.message, extra={"job_error": failure.message})
    raise WorkflowError(f"See {log[0]}.")


def update_index_after_error():
    if job_plan.find_planned_run():
        log_path = f"{LOGS}/update_index.log"
        workers.run_in_worker(
            "index_jobs.update_index", {}, log_path, backup_directory=BACKUP_DIRECTORY
        )


# Before the plan


def get_snapshot(wildcards=None):
    return (get_run_state().run_directory / "config.json").as_posix()


def get_changed_sources(wildcards):
    """Return the config and data files if they have no snapshot, so that their dates count too."""
    state = get_run_state()
    data_paths = [path for entry in state.entries.values() for path in entry.files]
    source_paths = [
        path.as_posix()
        for path in dict.fromkeys([Path(str(config["project"])), *data_paths])
        if path.is_file() and not path.is_relative_to(paths.RESULTS)
    ]
    return ancient(source_paths) if Path(get_snapshot()).exists() else source_paths


def get_counts_files(wildcards):
    directories = get_run_state().counts_directories.values()
    return [(directory / "counts.json").as_posix() for directory in directories]


@functools.cache
def get_entries_by_counts_key():
    state = get_run_state()
    return {path.name: state.entries[name] for name, path in state.counts_directories.items()}


def run_counting_job(wildcards, output, log):
    """Count one entry. If that crashes, the entry fails and the others go on."""
    entry = get_entries_by_counts_key().get(wildcards.key)
    if entry is None:
        raise WorkflowError("The config or the data changed during the run. Run again.")
    run_job(
        "project_jobs.aggregate_counts",
        output,
        log,
        on_crash=lambda message: run_job(
            "project_jobs.record_counting_crash",
            output,
            [f"{LOGS}/record_counting_crash.log"],
            counts_directory=Path(output.counts).parent,
            message=message,
        ),
        config_json=entry.model_dump_json(),
        counts_key=wildcards.key,
    )


# After the plan


def get_plan():
    """Return the plan, or make Snakemake evaluate the caller again once there is one."""
    if workflow.is_main_process:
        checkpoints.plan_studies.get()
    return job_plan.read_plan()


def is_planned():
    return job_plan.find_planned_run() == get_run_state().run_directory


def get_study(wildcards):
    if wildcards.study == job_plan.PREVIEW_STUDY_KEY:
        return job_plan.PREVIEW_STUDY
    return job_plan.read_plan().studies[wildcards.study]


def get_job(step, wildcards):
    return get_study(wildcards).jobs[f"{step}-{wildcards.key}"]


def list_dependencies(step, dependency_step, wildcards):
    return get_study(wildcards).list_dependencies(get_job(step, wildcards), dependency_step)


def get_cached_inputs(step, **file_names):
    """Return an input function for a job of `step`: these files of each step that it depends on.

    They are `ancient`, since the digests in their paths already tell when they change.
    """

    def get_inputs(wildcards):
        return [
            ancient((job_plan.get_job_directory(wildcards.study, job) / name).as_posix())
            for dependency_step, names in file_names.items()
            for job in list_dependencies(step, dependency_step, wildcards)
            for name in names
        ]

    return get_inputs


def get_fits(step):
    return get_cached_inputs(step, fit=["draws.nc"])


def get_diagnostics(step):
    return get_cached_inputs(step, check=["diagnostics.csv"])


def get_tables(step):
    return get_cached_inputs(
        step,
        estimate=[f"{name}.csv" for name in paths.ESTIMATE_TABLES],
        compare=[f"{name}.csv" for name in paths.COMPARISON_TABLES],
        power=["power.csv"],
    )


def get_model_names(step):
    return lambda wildcards: [job.model_name for job in list_dependencies(step, "fit", wildcards)]


def map_fits(input, params):
    return dict(zip(params.model_names, input.fits, strict=True))


def build_table_outputs(directory, names):
    return {name: f"{directory}/{name}.csv" for name in names}


def get_resource(step, name):
    """Return a resource function that doubles the job's request with each retry."""
    return lambda wildcards, attempt: getattr(get_job(step, wildcards), name) * 2 ** (attempt - 1)


def get_final_group(wildcards):
    """A study is one cluster job. Each batch of simulations is another, and its report waits."""
    return "report" if get_study(wildcards).has_power else "study"


def get_chain_threads(wildcards):
    """Run chains in parallel only if this machine has more cores than there are fits."""
    if not is_local_run() or wildcards.study == job_plan.PREVIEW_STUDY_KEY:
        return 1
    cores_per_fit = (workflow.resource_settings.cores or 1) // (2 * len(get_plan().studies))
    return max(min(cores_per_fit, MAX_CHAIN_THREADS), 1)


# Publication and targets


def get_publish_stamp(study_key, study):
    directory = job_plan.get_job_directory(study_key, study.publish_job)
    return (directory / job_plan.PUBLISH_STAMP).as_posix()


def get_counts_stamp():
    return (get_run_state().run_directory / "publish-counts/stamp").as_posix()


def get_index_stamp(target):
    return (get_run_state().run_directory / f"index-{target}/stamp").as_posix()


def get_target_inputs(target):
    """The snapshot is named too, since Snakemake rebuilds only missing files that a job needs."""
    return [get_snapshot(), get_index_stamp(target)]


def get_study_pages(wildcards):
    return [paths.StudyPaths(study_key).page.as_posix() for study_key in get_plan().studies]


def get_published_inputs(wildcards):
    if wildcards.target != "all":
        return [ancient(get_counts_stamp())]
    return [ancient(get_publish_stamp(*item)) for item in get_plan().studies.items()]


def get_export_inputs(wildcards):
    if wildcards.target == "counts":
        return []
    directory = get_plan().export_directory
    return [ancient((directory / path.name).as_posix()) for path in paths.META_FILES]


def get_preview_inputs(wildcards):
    """Stand in for the inputs that depend on the plan, until there is one."""
    if not workflow.is_main_process or is_planned():
        return []
    inputs = []
    if wildcards.target != "counts":
        inputs.append((cache.EXPORTS / "pending/effects.csv").as_posix())
    if wildcards.target == "all":
        inputs.append(get_publish_stamp(job_plan.PREVIEW_STUDY_KEY, job_plan.PREVIEW_STUDY))
    return inputs


def get_result_stamp(wildcards):
    """Return the output of the job that publishes a result."""
    plan = get_plan()
    path = Path(wildcards.path)
    study_key = paths.find_study_key(path)
    if study_key is None:
        return get_index_stamp("meta" if path in paths.META_FILES else "all")
    if study_key not in plan.studies:
        hint = suggest_choice(study_key, plan.studies)
        message = f"{path} belongs to '{study_key}', which the config does not have. {hint}"
        logger.error(message, extra={"job_error": message})
        sys.exit(1)
    if path.suffix == ".csv" and path.stem in paths.COUNT_TABLES:
        return get_counts_stamp()
    return get_publish_stamp(study_key, plan.studies[study_key])


def get_result_trigger(wildcards):
    """An outdated result exists, so only a newer input makes Snakemake publish it again."""
    return ancient(PLAN) if Path(get_result_stamp(wildcards)).exists() else PLAN


def validate_result(wildcards, log):
    path = Path(wildcards.path)
    study_key = paths.find_study_key(path)
    Path(log[0]).touch()
    if study_key is not None and path != paths.StudyPaths(study_key).page:
        run_job("publish_jobs.validate_result", {}, log, path=path, study_key=study_key)
