"""Summarizes the replicates of a power simulation, with Monte Carlo standard errors (MCSEs)."""

import polars as pl

from beyondmeans.estimands.estimate_schemas import POWER_KEY_SCHEMA, POWER_SCHEMA


def summarize_power(replicates: pl.DataFrame) -> pl.DataFrame:
    """Return the `power` table: one row for each sample size, comparison and measure.

    Power is the proportion of replicates whose interval excludes the null value. The interval
    width is summarized by its median, because the width for a ratio can be huge. The MCSE of that
    median is half the distance between the quantiles one binomial SD on either side of it.

    Args:
        replicates: Rows with the columns of `REPLICATE_SCHEMA`. There may be none.
    """
    width = pl.col("width")
    binomial_sd = 0.5 / pl.len().sqrt()
    lower_width = width.quantile(0.5 - binomial_sd, "linear")
    upper_width = width.quantile(0.5 + binomial_sd, "linear")
    summary = replicates.group_by(*POWER_KEY_SCHEMA, maintain_order=True).agg(
        effect=pl.col("effect").fill_nan(None).median(),
        power=pl.col("differs").mean(),
        mcse=_compute_proportion_mcse("differs"),
        equivalence=pl.col("equivalent").mean(),
        equivalence_mcse=_compute_proportion_mcse("equivalent"),
        width=width.median(),
        width_mcse=(upper_width - lower_width) / 2,
        units=pl.col("units").first(),
        replicates=pl.len(),
        unconverged=pl.col("converged").not_().sum(),
    )
    return summary.select(*POWER_SCHEMA).cast(pl.Schema(POWER_SCHEMA))


def _compute_proportion_mcse(column: str) -> pl.Expr:
    """Return the binomial standard error of the proportion of true values in `column`.

    A simulated proportion of 0 or 1 is not exact, so it gets the standard error that it would
    have if one replicate had the opposite outcome.
    """
    replicate_weight = 1 / pl.len()
    proportion = pl.col(column).mean().clip(replicate_weight, 1 - replicate_weight)
    return (proportion * (1 - proportion) * replicate_weight).sqrt()
