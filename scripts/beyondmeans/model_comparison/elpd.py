"""The ELPD of one model, by leaving out respondents, groups, or the clusters of a design.

Every model is scored on the original groups, whatever its partition.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from beyondmeans import likelihood
from beyondmeans.arrays import FloatArray, IntArray, SparseMatrix, build_aggregation_matrix
from beyondmeans.counts import CellCounts
from beyondmeans.model.posterior import Posterior
from beyondmeans.model_comparison.criteria import (
    PointwiseElpd,
    compute_pointwise_elpd,
    compute_total_and_se,
)
from beyondmeans.model_comparison.psis import compute_loo_log_weights
from beyondmeans.model_comparison.refits import Refitter, UnreliableElpdError

MAX_FOLDS = 300  # more clusters are assigned to this many folds at random
MAX_WAIC_PENALTY = 0.4  # of any point, for WAIC to be reliable
_REFIT_FOLD_COUNT = 10  # a refit leaves out up to a tenth of the folds
_MIN_PROBABILITY = 1e-300


@dataclass(frozen=True)
class ElpdEstimate:
    """One model's pointwise ELPD, by one criterion. A point is a cell, a group or a fold.

    Attributes:
        model: Name of the model.
        left_out: "respondent", "group", or "unit" for the clusters of a design.
        criterion: "loo" or "waic".
        elpd: Of one observation at each point, without the multinomial constant.
        lppd: The same log predictive density with the point in the fit.
        frequencies: The number of observations at each point.
        design_effects: As in `compute_total_and_se`.
        multinomial_constants: Each group's log multinomial coefficient.
        unreliable_reason: Why the estimate is unreliable, or None.
        mcse: Monte Carlo standard error of the total, for a reliable LOO.
    """

    model: str
    left_out: str
    criterion: str
    elpd: FloatArray
    lppd: FloatArray
    frequencies: FloatArray
    design_effects: FloatArray | float
    multinomial_constants: FloatArray
    unreliable_reason: str | None = None
    mcse: float | None = None
    refit_count: int = 0

    @property
    def total(self) -> float:
        """The ELPD of all observations, without the multinomial constants."""
        return float(self.frequencies @ self.elpd)

    def compute_difference(self, reference: ElpdEstimate) -> tuple[float, float]:
        """Return this total minus that of `reference`, and the standard error of the difference."""
        differences = self.elpd - reference.elpd
        return compute_total_and_se(differences, self.frequencies, self.design_effects)


@dataclass(frozen=True)
class _LooScheme:
    """A choice of what to leave out, with its PSIS estimates and its exact alternative.

    Attributes:
        refit_points: Leaves out the points with these indices in one refit, and returns their log
            predictive densities and the Monte Carlo variance of their sum.
    """

    left_out: str
    pointwise: PointwiseElpd
    frequencies: FloatArray
    design_effects: FloatArray | float
    refit_points: Callable[[IntArray], tuple[FloatArray | float, float]]
    max_points_per_refit: int = 1


def iter_elpd_estimates(refitter: Refitter) -> Iterator[ElpdEstimate]:
    """Estimate the ELPD of `refitter.posterior` by PSIS-LOO, with refits where PSIS is unreliable.

    Yields:
        First the LOO that verdicts rest on, so that it has first claim on the refits: that of
        clusters if the design has them, and otherwise that of respondents. Without a design, the
        WAIC of respondents follows, and then the LOO and the WAIC of groups.
    """
    posterior = refitter.posterior
    constants = likelihood.group_constants(posterior.counts)
    for scheme in _iter_loo_schemes(refitter, constants):
        pointwise = scheme.pointwise
        initial_refit_count = refitter.refit_count
        mcse = None
        unreliable_reason = None
        try:
            mcse = _refit_unreliable_points(scheme, refitter)
        except UnreliableElpdError as error:
            unreliable_reason = str(error)
        loo = ElpdEstimate(
            model=posterior.model.name,
            left_out=scheme.left_out,
            criterion="loo",
            elpd=pointwise.loo,
            lppd=pointwise.lppd,
            frequencies=scheme.frequencies,
            design_effects=scheme.design_effects,
            multinomial_constants=constants,
            unreliable_reason=unreliable_reason,
            mcse=mcse,
            refit_count=refitter.refit_count - initial_refit_count,
        )
        yield loo
        if posterior.counts.design is None:
            yield _estimate_waic(loo, pointwise.waic_penalty)


def build_folds(counts: CellCounts) -> tuple[SparseMatrix, SparseMatrix]:
    """Assign the design's clusters to cross-validation folds: one each, up to `MAX_FOLDS`.

    Returns:
        Each fold's part of the effective counts that the model is fitted to, and its part of the
        weighted observations that are scored. Both have shape (fold, cell).
    """
    cluster_totals = counts.sampling_design.totals
    cluster_totals = cluster_totals[np.flatnonzero(cluster_totals.sum(axis=1))]
    cluster_folds = np.random.default_rng(0).permutation(cluster_totals.shape[0]) % MAX_FOLDS
    fold_totals = build_aggregation_matrix(cluster_folds, cluster_folds.max() + 1) @ cluster_totals
    cell_fractions = fold_totals @ sparse.diags_array(1 / counts.weight)
    fitted_counts = SparseMatrix(cell_fractions * counts.effective_counts)
    scored_counts = SparseMatrix(cell_fractions * _normalize_cell_weights(counts))
    return fitted_counts, scored_counts


def compute_pointwise_by_cluster(
    posterior: Posterior, fitted_counts: SparseMatrix, scored_counts: SparseMatrix
) -> PointwiseElpd:
    """Leave out each fold of clusters by PSIS, and average the log densities of its observations.

    The observations are predicted singly. Their joint density would reward a vague model, which can
    learn a cluster's level from the cluster itself. WAIC does not apply, so its penalty is NaN.

    Args:
        fitted_counts: Each fold's counts in the fit, shape (fold, cell).
        scored_counts: Each fold's weighted observations, shape (fold, cell).
    """
    fold_log_likelihood = sum(
        fitted_counts[:, cells] @ log_probabilities
        for cells, log_probabilities in posterior.iter_cell_log_probabilities()
    )
    log_weights, is_reliable = compute_loo_log_weights(np.asarray(fold_log_likelihood))
    weights = np.exp(log_weights)
    fold_sizes = scored_counts.sum(axis=1)
    lppd = np.zeros(len(fold_sizes))
    loo = np.zeros(len(fold_sizes))
    relative_errors = np.zeros_like(weights)
    for cells, log_probabilities in posterior.iter_cell_log_probabilities():
        probabilities = np.exp(log_probabilities)
        chunk_counts = scored_counts[:, cells]
        rows = np.flatnonzero(chunk_counts.sum(axis=1))
        row_counts = chunk_counts[rows].toarray()
        loo_probabilities = weights[rows] @ probabilities.T + _MIN_PROBABILITY
        lppd[rows] += row_counts @ np.log(probabilities.mean(axis=1))
        loo[rows] += (row_counts * np.log(loo_probabilities)).sum(axis=1)
        ratio_sums = (row_counts / loo_probabilities) @ probabilities
        relative_errors[rows] += ratio_sums - row_counts.sum(axis=1, keepdims=True)
    return PointwiseElpd(
        lppd=lppd / fold_sizes,
        waic_penalty=np.full(len(fold_sizes), np.nan),
        loo=loo / fold_sizes,
        is_reliable=is_reliable,
        draw_errors=is_reliable @ (weights * relative_errors),
    )


def _normalize_cell_weights(counts: CellCounts) -> FloatArray:
    """Return the cells' weights, scaled to sum to each group's number of observations."""
    return counts.weight * (counts.group_sizes / counts.group_weights)[counts.cell_group]


def _iter_loo_schemes(refitter: Refitter, constants: FloatArray) -> Iterator[_LooScheme]:
    design = refitter.posterior.counts.design
    if design is not None and design.kind == "units":
        yield _build_cluster_scheme(refitter)
    else:
        yield _build_respondent_scheme(refitter)
    if design is None:
        yield _build_group_scheme(refitter, constants)


def _build_respondent_scheme(refitter: Refitter) -> _LooScheme:
    """Leave out one respondent. All in a cell have the same log-likelihood, so it is one point."""
    counts = refitter.posterior.counts
    frequencies = _normalize_cell_weights(counts)
    likelihood_weights = counts.effective_counts / counts.count
    pointwise = _compute_pointwise_by_cell(refitter.posterior, frequencies, likelihood_weights)

    def refit_points(cells: IntArray) -> tuple[FloatArray | float, float]:
        indicator = np.eye(1, len(frequencies), cells[0])
        if counts.design is None:
            return refitter.estimate_joint_log_density(indicator[0])
        return refitter.estimate_marginal_log_densities(
            likelihood_weights * indicator[0], SparseMatrix(indicator)
        )

    design_effects: FloatArray | float = 1.0
    if counts.design is not None:
        design_effects = counts.group_design_effects[counts.cell_group]
    return _LooScheme("respondent", pointwise, frequencies, design_effects, refit_points)


def _compute_pointwise_by_cell(
    posterior: Posterior, frequencies: FloatArray, likelihood_weights: FloatArray
) -> PointwiseElpd:
    """Apply `compute_pointwise_elpd` to all cells, in chunks."""
    lppd = np.empty(len(frequencies))
    waic_penalty = np.empty(len(frequencies))
    loo = np.empty(len(frequencies))
    is_reliable = np.empty(len(frequencies), dtype=bool)
    draw_errors = np.zeros(np.prod(posterior.shape))
    for cells, log_likelihood in posterior.iter_cell_log_probabilities():
        chunk = compute_pointwise_elpd(
            log_likelihood, frequencies[cells], likelihood_weights[cells]
        )
        lppd[cells] = chunk.lppd
        waic_penalty[cells] = chunk.waic_penalty
        loo[cells] = chunk.loo
        is_reliable[cells] = chunk.is_reliable
        draw_errors += chunk.draw_errors
    return PointwiseElpd(lppd, waic_penalty, loo, is_reliable, draw_errors)


def _build_group_scheme(refitter: Refitter, constants: FloatArray) -> _LooScheme:
    """Leave out one group, and predict its counts jointly."""
    posterior = refitter.posterior
    counts = posterior.counts
    frequencies = np.ones(len(constants))
    log_likelihood = posterior.group_log_likelihood - constants[:, None]

    def refit_points(groups: IntArray) -> tuple[float, float]:
        removed_counts = np.where(counts.cell_group == groups[0], counts.weight, 0)
        return refitter.estimate_joint_log_density(removed_counts)

    pointwise = compute_pointwise_elpd(log_likelihood, frequencies)
    return _LooScheme("group", pointwise, frequencies, 1, refit_points)


def _build_cluster_scheme(refitter: Refitter) -> _LooScheme:
    """Leave out one fold of the design's clusters, such as a person or a school."""
    fitted_counts, scored_counts = build_folds(refitter.posterior.counts)
    fold_sizes = scored_counts.sum(axis=1)

    def refit_points(indices: IntArray) -> tuple[FloatArray, float]:
        scoring_weights = SparseMatrix(scored_counts[indices] / fold_sizes[indices, None])
        return refitter.estimate_marginal_log_densities(
            fitted_counts[indices].sum(axis=0), scoring_weights
        )

    return _LooScheme(
        left_out="unit",
        pointwise=compute_pointwise_by_cluster(refitter.posterior, fitted_counts, scored_counts),
        frequencies=fold_sizes,
        design_effects=fold_sizes,
        refit_points=refit_points,
        max_points_per_refit=max(len(fold_sizes) // _REFIT_FOLD_COUNT, 1),
    )


def _refit_unreliable_points(scheme: _LooScheme, refitter: Refitter) -> float:
    """Overwrite `scheme.pointwise.loo` where PSIS is unreliable, and return its total's MCSE."""
    pointwise = scheme.pointwise
    unreliable_indices = np.flatnonzero(~pointwise.is_reliable)
    refit_count = math.ceil(len(unreliable_indices) / scheme.max_points_per_refit)
    refitter.require_refits(refit_count)
    variance = pointwise.draw_errors @ pointwise.draw_errors
    for refit_index in range(refit_count):
        indices = unreliable_indices[refit_index::refit_count]
        log_densities, refit_variance = scheme.refit_points(indices)
        pointwise.loo[indices] = log_densities
        variance += np.mean(scheme.frequencies[indices] ** 2) * refit_variance
    return float(np.sqrt(variance))


def _estimate_waic(loo: ElpdEstimate, penalty: FloatArray) -> ElpdEstimate:
    """Return the WAIC of the same points as `loo`."""
    unreliable_reason = None
    if not (penalty <= MAX_WAIC_PENALTY).all():
        unreliable_reason = f"One {loo.left_out} sways the fit too much for WAIC. Use LOO."
    return replace(
        loo,
        criterion="waic",
        elpd=loo.lppd - penalty,
        unreliable_reason=unreliable_reason,
        mcse=None,
        refit_count=0,
    )
