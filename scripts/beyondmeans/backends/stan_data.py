"""The data that specialize the Stan program to one model of one study."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, get_args

import numpy as np

from beyondmeans.arrays import BoolArray, FloatArray, IntArray
from beyondmeans.backends.preconditioner.initial_estimates import EmpiricalThresholds
from beyondmeans.backends.preconditioner.term_preconditioners import build_preconditioner
from beyondmeans.backends.stan_parameters import ParameterLayout
from beyondmeans.config.modeling import Link, PriorConfig
from beyondmeans.counts import CellCounts
from beyondmeans.model.basis import (
    build_increment_basis,
    compute_anchor_weights,
    should_use_splines,
    to_increment_weights,
)
from beyondmeans.model.terms import DEFAULT_SHAPE_PRIORS, ModelSpecification, find_narrow_blocks

_MIN_SINGULAR_VALUE = 1e-3  # of a design matrix; smaller ones count as zero


@dataclass(frozen=True, eq=False)
class StanData:
    """The input of the Stan program, which defines one posterior.

    Attributes:
        counts: The whole study.
        fitted_counts: The count of each of its cells that the likelihood uses.
        block_ranks: The program's zero-based index of each block of the model's partition. The
            program has the blocks in descending order of information.
        values: The variables of the program's data block, for use within this package only.
    """

    counts: CellCounts
    model: ModelSpecification
    fitted_counts: FloatArray
    block_ranks: IntArray
    values: dict[str, Any]

    @cached_property
    def parameters(self) -> ParameterLayout:
        """The layout of the unconstrained parameter vector."""
        return ParameterLayout(self.values)

    @property
    def is_rank_empty(self) -> BoolArray:
        """For each rank, whether its block has no data in `fitted_counts`."""
        return ~np.isin(np.arange(1, self.model.block_count + 1), self.values["bin_block"])

    def skip_increment_output(self) -> Self:
        """Return data for the same posterior, whose runs are faster but give no thresholds."""
        return replace(self, values=self.values | {"saves_increments": 0})


def build_stan_data(
    counts: CellCounts, model: ModelSpecification, fitted_counts: FloatArray
) -> StanData:
    """Build the Stan program's data, including the preconditioner.

    Args:
        counts: The whole study. It determines the basis, the anchor, the standardization of the
            covariates and the priors, whatever `fitted_counts` is.
        fitted_counts: The count of each cell in the likelihood, which a refit reduces.
    """
    score_count = counts.scale.size
    cell_blocks = np.array(model.partition)[counts.cell_group]
    table = np.zeros((model.block_count, score_count))
    np.add.at(table, (cell_blocks, counts.cell_score), fitted_counts)
    blocks_by_rank = np.argsort(-EmpiricalThresholds(table, model.link).information, kind="stable")
    block_ranks = np.argsort(blocks_by_rank)

    regressors = _build_regressors(counts, model)
    location_design, log_scale_design = _build_main_effect_designs(counts, model, regressors)
    basis = build_increment_basis(score_count, model.variant)
    has_splines = should_use_splines(score_count, model.variant)
    score_totals = counts.tabulate(counts.effective_counts).sum(axis=0)
    narrow_blocks = []
    if model.has_term("narrow_gaps"):
        narrow_blocks = find_narrow_blocks(counts, model.partition)

    values = {
        "score_count": score_count,
        "block_count": model.block_count,
        "spline_count": basis.shape[1],
        "regressor_count": regressors.shape[1],
        "location_main_count": len(location_design),
        "log_scale_main_count": len(log_scale_design),
        **_build_cell_data(counts, fitted_counts, block_ranks[cell_blocks], regressors),
        "link": get_args(Link).index(model.link) + 1,
        "has_splines": int(has_splines),
        **_build_term_flags(model),
        "basis": basis if has_splines else basis[:, :0],
        "anchor": to_increment_weights(compute_anchor_weights(score_totals, model.variant)),
        "narrow_block_count": len(narrow_blocks),
        "narrow_blocks": block_ranks[narrow_blocks] + 1,
        **_build_prior_scales(model),
        "saves_increments": 1,
    }
    values |= build_preconditioner(
        EmpiricalThresholds(table[blocks_by_rank], model.link),
        basis,
        location_design[:, blocks_by_rank],
        log_scale_design[:, blocks_by_rank],
        values,
    )
    return StanData(counts, model, fitted_counts, block_ranks, values)


def build_slope_contrasts(model: ModelSpecification) -> FloatArray:
    """Return orthonormal contrasts of the blocks, shape (block, contrast).

    They make the blocks' departures from the moderator's mean slope sum to zero.
    """
    return np.linalg.qr(np.ones((model.block_count, 1)), "complete").Q[:, 1:]


def _build_regressors(counts: CellCounts, model: ModelSpecification) -> FloatArray:
    """Return the standardized covariates, then any interactions of the moderator with the blocks.

    The shape is (pattern, regressor).
    """
    covariates = counts.standardized_regressors
    if model.moderator is None:
        return covariates
    pattern_blocks = np.array(model.partition)[counts.pattern_group]
    moderator = covariates[:, [counts.terms.index(model.moderator)]]
    return np.hstack([covariates, moderator * build_slope_contrasts(model)[pattern_blocks]])


def _build_cell_data(
    counts: CellCounts, fitted_counts: FloatArray, cell_ranks: IntArray, regressors: FloatArray
) -> dict[str, Any]:
    """Drop empty cells, merge those of equal probability, and index them by bin and pattern."""
    patterns, pattern_indices = np.unique(regressors, axis=0, return_inverse=True)
    is_nonempty = fitted_counts > 0
    keys = np.stack([cell_ranks, pattern_indices[counts.cell_pattern], counts.cell_score])
    merged_keys, merged_indices = np.unique(keys[:, is_nonempty], axis=1, return_inverse=True)
    ranks, cell_patterns, scores = merged_keys
    (bin_ranks, bin_scores), cell_bins = np.unique([ranks, scores], axis=1, return_inverse=True)
    return {
        "bin_count": len(bin_scores),
        "bin_score": bin_scores + 1,
        "bin_block": bin_ranks + 1,
        "pattern_count": len(patterns),
        "regressors": patterns,
        "cell_count": len(cell_patterns),
        "cell_total": np.bincount(merged_indices, fitted_counts[is_nonempty]),
        "cell_bin": cell_bins + 1,
        "cell_pattern": cell_patterns + 1,
    }


def _build_main_effect_designs(
    counts: CellCounts, model: ModelSpecification, regressors: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the design matrices of the main effects on location and on log scale.

    Each has shape (main effect, block), and its effects have independent normal priors.
    """
    level_indicators = np.zeros((0, model.block_count))
    if model.has_term("main_effects"):
        indicators = [
            np.unique(levels)[:, None] == levels for levels in counts.crossed_columns.values()
        ]
        level_indicators = np.vstack(indicators, dtype=np.float64)[:, np.argsort(model.partition)]

    covariate_means = np.zeros((0, model.block_count))
    if model.has_term("mean_covariates"):
        pattern_blocks = np.array(model.partition)[counts.pattern_group]
        weights = counts.pattern_weights
        totals = np.zeros((model.block_count, len(counts.terms)))
        np.add.at(totals, pattern_blocks, weights[:, None] * regressors[:, : len(counts.terms)])
        covariate_means = totals.T / np.bincount(pattern_blocks, weights)

    location_design = np.vstack([level_indicators, covariate_means])
    return _reduce_to_full_rank(location_design), _reduce_to_full_rank(level_indicators)


def _reduce_to_full_rank(design: FloatArray) -> FloatArray:
    """Return the fewest rows that imply the same prior on the centered block effects."""
    centered = design - design.mean(axis=1, keepdims=True)
    _, singular_values, directions = np.linalg.svd(centered, full_matrices=False)
    return (singular_values[:, None] * directions)[singular_values > _MIN_SINGULAR_VALUE]


def _build_term_flags(model: ModelSpecification) -> dict[str, int]:
    return {
        "has_heaping": int(model.has_term("heaping")),
        "has_location": int(model.has_term("location")),
        "has_location_hyperprior": int(model.has_hyperprior("location")),
        "has_log_scale": int(model.has_term("spread")),
        "has_log_scale_hyperprior": int(model.has_hyperprior("spread")),
        "has_shape": int(model.has_term("shape")),
        "has_shape_hyperprior": int(model.has_hyperprior("shape")),
        "has_shape_mean": int(model.has_term("shape") and model.variant == "published"),
    }


def _build_prior_scales(model: ModelSpecification) -> dict[str, float]:
    """Return every prior scale. Those of absent terms are defaults, and have no effect."""
    scales = PriorConfig(shape=DEFAULT_SHAPE_PRIORS["extended"]).model_dump()
    for term in model.terms:
        scales |= term.scales
    return {f"prior_{key}": scale for key, scale in scales.items()}
