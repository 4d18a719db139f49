# From the cache to the documented paths.
#
# Which files a study has depends on its data, so the jobs that publish them have a stamp as their
# output, and record the files in a manifest. `track_result` makes each of those files a target.
# These rules are local: Snakemake deletes the outputs of a cluster job that fails before it starts.


rule publish_study:
    """Replace one study's published files. Edited files stop it, and nothing is lost."""
    input:
        fits=get_fits("publish"),
        tables=get_tables("publish"),
        page=get_cached_inputs("publish", report=["report.html"]),
        figures=get_cached_inputs("publish", report=["figures"]),
    output:
        stamp=f"{STUDY}/publish-{{key}}/{job_plan.PUBLISH_STAMP}",
    log:
        f"{LOGS}/{{study}}/publish-{{key}}.log",
    retries: 0
    localrule: True
    params:
        model_names=get_model_names("publish"),
    run:
        run_job(
            "publish_jobs.publish_study",
            output,
            log,
            study_key=wildcards.study,
            fit_paths=map_fits(input, params),
            table_paths=input.tables,
            page_path=input.page[0],
            figure_directory=input.figures[0],
            backup_directory=BACKUP_DIRECTORY,
        )


rule publish_counts:
    """Publish the counts of every study, and leave earlier estimates in place."""
    input:
        plan=ancient(PLAN),
    output:
        stamp=f"{RUN}/publish-counts/stamp",
    log:
        f"{LOGS}/runs/{{run}}/publish_counts.log",
    localrule: True
    run:
        run_job("publish_jobs.publish_counts", output, log, backup_directory=BACKUP_DIRECTORY)


# `update` keeps Snakemake from deleting the file before the job, or after it fails.
rule track_result:
    """Make a published file a target, and an input that other rules can depend on."""
    input:
        stamp=get_result_stamp,
        trigger=get_result_trigger,
    output:
        result=report(update("{path}"), category="Results", labels={"file": "{path}"}),
    log:
        f"{LOGS}/tracked/{{path}}.log",
    wildcard_constraints:
        path=paths.RESULT_PATH_PATTERN,
    retries: 0
    localrule: True
    run:
        validate_result(wildcards, log)
