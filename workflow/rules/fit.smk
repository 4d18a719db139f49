# Sampling.


# It runs locally, so that compute nodes need neither a network nor a compiler.
rule compile_model:
    """Install CmdStan and compile the Stan program, once for all of a user's projects."""
    input:
        plan=ancient(PLAN),
    output:
        stamp=COMPILED,
    log:
        f"{LOGS}/compile_model.log",
    localrule: True
    run:
        run_job("project_jobs.compile_model", output, log)


rule fit_model:
    """Sample the posterior of one model: full, null, clustered, or a contrast's."""
    input:
        plan=ancient(PLAN),
        compiled=ancient(COMPILED),
    output:
        draws=f"{STUDY}/fit-{{key}}/draws.nc",
    log:
        f"{LOGS}/{{study}}/fit-{{key}}.log",
    group:
        "study"
    threads: get_chain_threads
    resources:
        mem_mb=get_resource("fit", "mem_mb"),
        runtime=get_resource("fit", "runtime"),
    params:
        model_name=lambda wildcards: get_job("fit", wildcards).model_name,
    run:
        run_job(
            "study_jobs.fit_model",
            output,
            log,
            study_key=wildcards.study,
            model_name=params.model_name,
            thread_count=threads,
        )
