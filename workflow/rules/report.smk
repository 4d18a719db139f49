# The report of each study, and the index of the project.


rule render_report:
    """Render one study's page and figures, or the page that says why it failed."""
    input:
        fits=get_fits("report"),
        tables=get_tables("report"),
    output:
        page=f"{STUDY}/report-{{key}}/report.html",
        figures=directory(f"{STUDY}/report-{{key}}/figures"),
    log:
        f"{LOGS}/{{study}}/report-{{key}}.log",
    group:
        get_final_group
    resources:
        mem_mb=get_resource("report", "mem_mb"),
        runtime=get_resource("report", "runtime"),
    params:
        model_names=get_model_names("report"),
    run:
        run_job(
            "study_jobs.render_report",
            output,
            log,
            study_key=wildcards.study,
            fit_paths=map_fits(input, params),
            table_paths=input.tables,
        )


rule render_index:
    """Publish summary.csv, the findings, the export and the index. Fails if a study has."""
    input:
        plan=ancient(PLAN),
        published=get_published_inputs,
        export=get_export_inputs,
        preview=get_preview_inputs,
    output:
        stamp=f"{RUN}/index-{{target}}/stamp",
    log:
        f"{LOGS}/runs/{{run}}/render_index-{{target}}.log",
    wildcard_constraints:
        target="all|meta|counts",
    retries: 0
    localrule: True
    run:
        run_job(
            "index_jobs.render_project_index",
            output,
            log,
            target=wildcards.target,
            backup_directory=BACKUP_DIRECTORY,
        )
