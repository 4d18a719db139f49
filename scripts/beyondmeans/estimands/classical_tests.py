"""Classical analyses of the observed scores, which reports show beside the ordinal model.

They follow the survey design, but do not adjust for covariates.
"""

import numpy as np
import polars as pl
from scipy import optimize, special

from beyondmeans.arrays import FloatArray, build_aggregation_matrix
from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts, GroupCounts
from beyondmeans.estimands.comparison_plan import list_pairs
from beyondmeans.estimands.estimate_schemas import RowBatch, build_table
from beyondmeans.estimands.measures import compute_mean, compute_sd

# The mass that the studentized range's integration omits in each tail of the SD's distribution.
OMITTED_TAIL_PROBABILITY = 1e-11


class StudentizedRange:
    """The distribution of the range of `mean_count` normal means over their estimated SE.

    SciPy's adaptive quadrature takes a third of a second for one quantile. Both integrands are
    smooth and vanish at their ends, so the trapezoid rule on fixed grids is as accurate.
    """

    def __init__(self, mean_count: int, df: float) -> None:
        self._mean_count = mean_count
        # The largest of the standardized means.
        self._z_grid = np.linspace(-8, 8, 129)
        self._z_weights = special.softmax(-(self._z_grid**2) / 2)
        # The estimated SD over the true SD, whose distribution is wide if `df` is small.
        tails = [1 - OMITTED_TAIL_PROBABILITY, OMITTED_TAIL_PROBABILITY]
        lowest_sd, highest_sd = np.sqrt(special.chdtri(df, tails) / df)
        self._sd_grid = np.geomspace(lowest_sd, highest_sd, num=64 if df > 20 else 512)
        self._sd_weights = special.softmax(df * (np.log(self._sd_grid) - self._sd_grid**2 / 2))

    def compute_cdf(self, q: float) -> float:
        """Return the probability that the studentized range is at most `q`."""
        lower_limits = self._z_grid - q * self._sd_grid[:, None]
        within_range = special.ndtr(self._z_grid) - special.ndtr(lower_limits)
        all_within_range = within_range ** (self._mean_count - 1)
        return float(self._mean_count * self._sd_weights @ all_within_range @ self._z_weights)

    def compute_quantile(self, probability: float) -> float:
        log_quantile = optimize.brentq(
            lambda log_q: self.compute_cdf(np.exp(log_q)) - probability, -30, 30
        )
        return np.exp(log_quantile)


def compute_descriptives(counts: GroupCounts) -> pl.DataFrame:
    """Return a row of weighted descriptive statistics for each group.

    `sd` has Bessel's correction, `lowest` and `highest` are the extreme observed scores, and
    `floor` and `ceiling` are the proportions at the scale's lowest and highest possible scores.
    """
    sizes = counts.group_sizes
    scores = counts.scale.scores
    proportions = counts.proportions
    is_observed = counts.table > 0
    bessel_factors = np.sqrt(sizes / np.where(sizes > 1, sizes - 1, np.nan))
    columns = {
        "group": counts.groups,
        "n": sizes,
        "mean": compute_mean(proportions, scores),
        "sd": compute_sd(proportions, scores) * bessel_factors,
        "lowest": scores[is_observed.argmax(axis=1)],
        "highest": scores[::-1][is_observed[:, ::-1].argmax(axis=1)],
        "floor": proportions[:, 0],
        "ceiling": proportions[:, -1],
    }
    return pl.DataFrame(columns, nan_to_null=True)


@np.errstate(divide="ignore", invalid="ignore")
def fit_linear_model(counts: CellCounts, config: StudyConfig) -> dict[str, pl.DataFrame]:
    """Fit a one-way linear model, and return the tables `linear_means` and `tukey`.

    The means have t intervals, and their pairwise differences have Tukey-Kramer intervals and
    p-values. Without residual variance, these are null.
    """
    means, sds = compute_descriptives(counts).select("mean", "sd").to_numpy().T
    covariance, df = _compute_covariance_of_means(counts, sds)
    standard_errors = np.sqrt(covariance.diagonal())
    margins = special.stdtrit(df, (1 + config.interval) / 2) * standard_errors
    mean_rows = {
        "group": counts.groups,
        "n": counts.group_sizes,
        "sample_sd": sds,
        "estimate": means,
        "se": standard_errors,
        "lower": means - margins,
        "upper": means + margins,
    }
    pair_rows = _compare_means_pairwise(counts, config, means, covariance, df)
    return {
        "linear_means": build_table("linear_means", [mean_rows]),
        "tukey": build_table("tukey", [pair_rows]),
    }


def _compute_covariance_of_means(counts: CellCounts, sds: FloatArray) -> tuple[FloatArray, float]:
    """Return the covariance matrix of the groups' means, and its degrees of freedom.

    It is Taylor-linearized under a design, and otherwise comes from the pooled variance.
    """
    group_count = len(counts.groups)
    if counts.design:
        cell_scores = counts.scale.scores[counts.cell_score]
        cell_influence = cell_scores / counts.group_weights[counts.cell_group]
        influence = build_aggregation_matrix(counts.cell_group, group_count, cell_influence)
        return counts.design.compute_covariance(influence.T.toarray()), counts.design.df
    sizes = counts.group_sizes
    df = max(int(sizes.sum()) - group_count, 1)
    pooled_variance = float(np.nansum((sizes - 1) * sds**2) / df)
    if pooled_variance == 0:
        pooled_variance = np.nan
    return np.diag(pooled_variance / sizes), df


def _compare_means_pairwise(
    counts: CellCounts, config: StudyConfig, means: FloatArray, covariance: FloatArray, df: float
) -> RowBatch:
    """Return the rows of the `tukey` table."""
    pairs = list_pairs(counts, config)
    first = np.array([pair.operands[0].group_indices[0] for pair in pairs])
    second = np.array([pair.operands[1].group_indices[0] for pair in pairs])
    differences = means[first] - means[second]
    mean_errors = np.sqrt(covariance.diagonal())
    standard_errors = np.sqrt(
        mean_errors[first] ** 2 + mean_errors[second] ** 2 - 2 * covariance[first, second]
    )
    distribution = StudentizedRange(len(means), df)
    margins = distribution.compute_quantile(config.interval) * standard_errors / np.sqrt(2)
    statistics = np.sqrt(2) * abs(differences) / standard_errors
    cdf_values = np.array([distribution.compute_cdf(statistic) for statistic in statistics])
    return {
        "first": [pair.first for pair in pairs],
        "second": [pair.second for pair in pairs],
        "estimate": differences,
        "se": standard_errors,
        "lower": differences - margins,
        "upper": differences + margins,
        "p_value": np.clip(1 - cdf_values, 0, 1),
    }
