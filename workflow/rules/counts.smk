# From the config and the data files to counts, and to the plan of each study's jobs.


rule snapshot_config:
    """Record the validated config, so that every job of a run sees the same one."""
    input:
        sources=get_changed_sources,
    output:
        snapshot=f"{RUN}/config.json",
    log:
        f"{LOGS}/runs/{{run}}/snapshot_config.log",
    localrule: True
    run:
        run_job(
            "project_jobs.snapshot_config",
            output,
            log,
            snapshot=get_run_state().snapshot.model_dump_json(),
            run_directory=Path(output.snapshot).parent,
        )


# The data files are not inputs, since one that is missing would stop every other study. Their
# sizes and dates are in the key.
rule aggregate_counts:
    """Read and score one config entry's files, and count respondents by group and score."""
    output:
        counts=f"{cache.COUNTS.as_posix()}/{{key}}/counts.json",
    log:
        f"{LOGS}/counts/{{key}}.log",
    localrule: True
    run:
        run_counting_job(wildcards, output, log)


checkpoint plan_studies:
    """List each study's models and jobs, and mark results that are no longer current."""
    input:
        snapshot=get_snapshot,
        counts=get_counts_files,
    output:
        plan=directory(PLAN),
    log:
        f"{LOGS}/plan_studies.log",
    localrule: True
    run:
        run_job(
            "project_jobs.plan_project",
            {},
            log,
            snapshot_path=input.snapshot,
            counts_paths=input.counts,
            backup_directory=BACKUP_DIRECTORY,
        )
