rule compute_estimates:
    """Summarize the posterior, and run the predictive checks and the prior sensitivity analysis."""
    input:
        fits=get_fits("estimate"),
        diagnostics=get_diagnostics("estimate"),
    output:
        **build_table_outputs(f"{STUDY}/estimate-{{key}}", paths.ESTIMATE_TABLES),
    log:
        f"{LOGS}/{{study}}/estimate-{{key}}.log",
    group:
        "study"
    resources:
        mem_mb=get_resource("estimate", "mem_mb"),
        runtime=get_resource("estimate", "runtime"),
    params:
        model_names=get_model_names("estimate"),
    run:
        run_job(
            "study_jobs.compute_estimates",
            output,
            log,
            study_key=wildcards.study,
            fit_paths=map_fits(input, params),
            diagnostics_paths=input.diagnostics,
        )
