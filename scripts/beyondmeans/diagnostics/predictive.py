"""Posterior predictive checks of whether the model could have produced each group's counts.

A study makes hundreds of such comparisons, so some always fall outside their intervals. The
p-value of a discrepancy is therefore computed against the largest discrepancy of the same family
in each replicated study (Westfall and Young's maximum statistic), with a Bonferroni correction
over the families. Each summary statistic is one family, and the counts of single scores are one.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from beyondmeans.arrays import FloatArray, IntArray, to_probabilities
from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts
from beyondmeans.estimands.estimate_schemas import RowBatch, build_table
from beyondmeans.estimands.measures import compute_mean, compute_sd
from beyondmeans.model.posterior import Posterior

REPLICATE_COUNT = 1000
# `cdf_gap` is the Kolmogorov-Smirnov distance from the average CDF.
SUMMARY_STATISTICS = ("floor", "ceiling", "mean", "sd", "cdf_gap")
FAMILY_COUNT = len(SUMMARY_STATISTICS) + 1
FAMILYWISE_ERROR_RATE = 0.05  # the largest probability of any flag if the model is correct
TIE_TOLERANCE = 1e-9


def simulate_replicated_counts(posterior: Posterior) -> Iterator[IntArray]:
    """Yield posterior predictive counts for each group, shape (replicate, score).

    A replicate has the group's size and covariate values. Under a survey design it has the group's
    effective sample size instead: its size over its design effect, or over the groups' median
    design effect if that is larger, and never more than its size.
    """
    counts = posterior.counts
    rng = np.random.default_rng(posterior.model.sampler.seed)
    draw_indices = np.linspace(0, math.prod(posterior.shape) - 1, REPLICATE_COUNT).astype(int)
    for group, size in enumerate(counts.group_sizes):
        in_group = counts.pattern_group == group
        pattern_weights = counts.pattern_weights[in_group]
        chunks = posterior.iter_cumulative_probabilities(
            group, counts.regressors[in_group], draw_indices
        )
        if counts.design:
            marginal_cdf = sum(
                np.tensordot(pattern_weights[patterns] / pattern_weights.sum(), cdf, 1)
                for patterns, cdf in chunks
            )
            design_effects = counts.group_design_effects
            design_effect = max(design_effects[group], np.median(design_effects), 1)
            effective_size = max(round(size / design_effect), 1)
            yield rng.multinomial(effective_size, to_probabilities(np.minimum(marginal_cdf, 1)))
        else:
            replicated = np.zeros((REPLICATE_COUNT, counts.scale.size), np.int64)
            for patterns, cdf in chunks:
                pattern_sizes = pattern_weights[patterns, None].astype(int)
                replicated += rng.multinomial(pattern_sizes, to_probabilities(cdf)).sum(axis=0)
            yield replicated


def compute_predictive_checks(
    replicated_counts: Iterable[IntArray], counts: CellCounts, config: StudyConfig
) -> dict[str, pl.DataFrame]:
    """Return the tables `predictive` (summary statistics) and `predictive_counts` (single scores).

    Args:
        replicated_counts: For each group, shape (replicate, score). Replicates may be smaller than
            the group. Their counts are then scaled up to its size in the table.
    """
    scores = counts.scale.scores
    # The largest discrepancy over the groups so far, shape (replicate, family) once broadcast.
    max_discrepancies = np.zeros((1, FAMILY_COUNT))
    statistic_batches = []
    score_batches = []
    for label, size, proportions, replicates in zip(
        counts.groups, counts.group_sizes, counts.proportions, replicated_counts, strict=True
    ):
        replicate_size = int(replicates[0].sum())
        # Row 0 is observed. Standardizing it together with the replicates keeps the test exact.
        table = np.vstack([(replicate_size * proportions).round(6), replicates])
        statistics = _compute_summary_statistics(table / replicate_size, scores)
        stabilized_counts = _apply_anscombe_transform(table, replicate_size)
        score_discrepancies = abs(_compute_z_scores(stabilized_counts, min_sd=1))
        discrepancies = _compute_family_discrepancies(
            statistics, score_discrepancies, counts.scale.step, replicate_size
        )
        max_discrepancies = np.maximum(max_discrepancies, discrepancies[1:])
        # Observed rows are copied, so that the batches do not keep every replicate in memory.
        statistic_batches.append(
            {
                **_summarize_replicates(statistics[1:], config.interval),
                "group": label,
                "statistic": SUMMARY_STATISTICS,
                "observed": statistics[0].copy(),
                "discrepancy": discrepancies[0, :-1].copy(),
            }
        )
        score_batches.append(
            {
                **_summarize_replicates(table[1:] * (size / replicate_size), config.interval),
                "group": label,
                "score": scores,
                "observed": np.rint(size * proportions).astype(int),
                "discrepancy": score_discrepancies[0].copy(),
            }
        )
    return {
        "predictive": build_table(
            "predictive",
            (_add_p_values(batch, max_discrepancies[:, :-1]) for batch in statistic_batches),
        ),
        "predictive_counts": build_table(
            "predictive_counts",
            (_add_p_values(batch, max_discrepancies[:, -1:]) for batch in score_batches),
        ),
    }


def _compute_summary_statistics(proportions: FloatArray, scores: FloatArray) -> FloatArray:
    """Return the `SUMMARY_STATISTICS` of each row of `proportions`, shape (row, statistic)."""
    cdf = np.cumsum(proportions, axis=1)
    return np.column_stack(
        [
            proportions[:, 0],
            proportions[:, -1],
            compute_mean(proportions, scores),
            compute_sd(proportions, scores),
            abs(cdf - cdf.mean(axis=0)).max(axis=1),
        ]
    )


def _compute_family_discrepancies(
    statistics: FloatArray, score_discrepancies: FloatArray, score_step: float, size: int
) -> FloatArray:
    """Return one group's standardized discrepancies, shape (row, family).

    The smallest SD of a statistic is the change that moving one of `size` respondents by one
    score makes in it.
    """
    floor_and_ceiling = score_discrepancies[:, [0, -1]]
    mean_and_sd = abs(_compute_z_scores(statistics[:, 2:4], min_sd=score_step / size))
    cdf_gap = _compute_z_scores(statistics[:, 4], min_sd=1 / size)  # only a large gap is misfit
    return np.column_stack(
        [floor_and_ceiling, mean_and_sd, cdf_gap, score_discrepancies.max(axis=1)]
    )


def _apply_anscombe_transform(table: FloatArray, size: int) -> FloatArray:
    """Transform binomial counts of `size` trials so that their SD is about 1."""
    return 2 * np.sqrt(size + 0.5) * np.arcsin(np.sqrt((table + 3 / 8) / (size + 3 / 4)))


def _compute_z_scores(values: FloatArray, min_sd: float) -> FloatArray:
    """Standardize each column.

    `min_sd` keeps a value that rarely varies, such as the count of an unused score, from being
    extreme whenever it does vary.
    """
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), min_sd)


def _summarize_replicates(replicates: FloatArray, interval: float) -> RowBatch:
    """Return each column's mean and its predictive interval, whose ends are replicated values."""
    tail = (1 - interval) / 2
    lower, upper = np.quantile(replicates, [tail, 1 - tail], axis=0, method="inverted_cdf")
    return {"expected": replicates.mean(axis=0), "lower": lower, "upper": upper}


def _add_p_values(batch: RowBatch, max_discrepancies: FloatArray) -> RowBatch:
    """Add the multiplicity-adjusted Monte Carlo p-value of each row's observed `discrepancy`.

    Args:
        max_discrepancies: The maximum of each row's family in each replicated study, shape
            (replicate, row), or (replicate, 1) if the rows are of one family.
    """
    is_as_extreme = max_discrepancies >= batch["discrepancy"] - TIE_TOLERANCE
    extreme_count = np.count_nonzero(is_as_extreme, axis=0)
    p_adjusted = np.minimum(1, FAMILY_COUNT * (extreme_count + 1) / (len(max_discrepancies) + 1))
    return batch | {"p_adjusted": p_adjusted, "misfit": p_adjusted <= FAMILYWISE_ERROR_RATE}
