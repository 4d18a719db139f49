"""The Python side of the Snakemake workflow: run state, job plan, jobs, workers and launcher.

Snakemake's own process imports `run_state`, `job_plan`, `cache` and `workers`, so those import no
numerical library. The `*_jobs` modules run in worker processes.
"""
