# Convergence checks and model comparison.


rule check_convergence:
    """Compute R-hat, ESS, divergences and E-BFMI from one fit's stored draws."""
    input:
        fits=get_fits("check"),
    output:
        diagnostics=f"{STUDY}/check-{{key}}/diagnostics.csv",
    log:
        f"{LOGS}/{{study}}/check-{{key}}.log",
    group:
        "study"
    resources:
        mem_mb=get_resource("check", "mem_mb"),
        runtime=get_resource("check", "runtime"),
    params:
        model_names=get_model_names("check"),
    run:
        run_job(
            "study_jobs.check_convergence",
            output,
            log,
            study_key=wildcards.study,
            fit_paths=map_fits(input, params),
        )


rule compare_models:
    """Compare the models by LOO and WAIC, from their grouped log-likelihoods."""
    input:
        fits=get_fits("compare"),
        diagnostics=get_diagnostics("compare"),
        compiled=ancient(COMPILED),
    output:
        **build_table_outputs(f"{STUDY}/compare-{{key}}", paths.COMPARISON_TABLES),
    log:
        f"{LOGS}/{{study}}/compare-{{key}}.log",
    group:
        "study"
    resources:
        mem_mb=get_resource("compare", "mem_mb"),
        runtime=get_resource("compare", "runtime"),
    params:
        model_names=get_model_names("compare"),
    run:
        run_job(
            "study_jobs.compare_models",
            output,
            log,
            study_key=wildcards.study,
            fit_paths=map_fits(input, params),
            diagnostics_paths=input.diagnostics,
        )
