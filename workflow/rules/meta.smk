rule export_effects:
    """Compute effect sizes from every study's counts, and pool them. No fit enters them."""
    input:
        plan=ancient(PLAN),
    output:
        **build_table_outputs(f"{cache.EXPORTS.as_posix()}/{{key}}", paths.META_TABLES),
        metafor=f"{cache.EXPORTS.as_posix()}/{{key}}/metafor.R",
    log:
        f"{LOGS}/exports/{{key}}.log",
    localrule: True
    run:
        run_job("project_jobs.export_effects", output, log)
