# Sample-size planning, for studies with the config key `power`.


rule simulate_power:
    """Simulate and analyze one batch of new studies from the pilot's posterior."""
    input:
        fits=get_fits("simulate"),
        diagnostics=get_diagnostics("simulate"),
        compiled=ancient(COMPILED),
    output:
        replicates=f"{STUDY}/simulate-{{key}}/replicates.csv",
    log:
        f"{LOGS}/{{study}}/simulate-{{key}}.log",
    resources:
        mem_mb=get_resource("simulate", "mem_mb"),
        runtime=get_resource("simulate", "runtime"),
    params:
        model_names=get_model_names("simulate"),
        batch=lambda wildcards: get_job("simulate", wildcards).batch,
    run:
        run_job(
            "study_jobs.simulate_power",
            output,
            log,
            study_key=wildcards.study,
            fit_paths=map_fits(input, params),
            diagnostics_paths=input.diagnostics,
            batch=params.batch,
        )


rule summarize_power:
    """Combine the batches into the power at each sample size."""
    input:
        replicates=get_cached_inputs("power", simulate=["replicates.csv"]),
        diagnostics=get_diagnostics("power"),
    output:
        power=f"{STUDY}/power-{{key}}/power.csv",
    log:
        f"{LOGS}/{{study}}/power-{{key}}.log",
    group:
        get_final_group
    resources:
        mem_mb=get_resource("power", "mem_mb"),
        runtime=get_resource("power", "runtime"),
    run:
        run_job(
            "study_jobs.summarize_power",
            output,
            log,
            replicate_paths=input.replicates,
            diagnostics_paths=input.diagnostics,
        )
