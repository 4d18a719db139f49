"""Exact cross-validation by refitting, for the data that importance sampling cannot leave out."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from beyondmeans.arrays import FloatArray, SparseMatrix, log_mean_exp
from beyondmeans.backends.nuts_tuning import ChainInitialization
from beyondmeans.backends.protocol import MIN_LOG_DENSITY
from beyondmeans.backends.retries import create_backend, iter_attempts, iter_sampler_runs
from beyondmeans.backends.stan_data import StanData, build_stan_data
from beyondmeans.backends.stan_output import extract_unconstrained_draws
from beyondmeans.diagnostics.convergence import SHORT_RUN_LENGTH, compute_usable_ess
from beyondmeans.model.posterior import Posterior, UnconstrainedDraws
from beyondmeans.model_comparison.bridge_sampling import (
    LogRatioEstimate,
    compute_relative_ess,
    estimate_by_bridge_sampling,
    estimate_by_importance_sampling,
    estimate_by_tempering,
)
from beyondmeans.model_comparison.transport_map import PosteriorPair

# Draws in each chain of a tempered posterior. Bridge sampling also has those of the upper one, and
# needs fewer if their importance weights have a high enough relative ESS.
BRIDGE_DRAW_COUNT = 250
SHORT_BRIDGE_DRAW_COUNT = 150
MIN_RELATIVE_ESS_FOR_SHORT_BRIDGE = 0.1
BRIDGE_BURN_IN = 10
MIN_TEMPERING_STEP = 0.01  # in respondents

# Stored draws are reused only if this many reproduce their log density within the tolerance.
_VERIFIED_DRAW_COUNT = 5
_LOG_DENSITY_TOLERANCE = 0.05
_COUNT_DECIMALS = 9  # so that a cell whose count is removed is exactly empty

_NONCONVERGENCE_NOTE = (
    "A refit with data left out did not converge. Raise `sampler.adapt_delta` or `sampler.warmup` "
    "and run again."
)


class UnreliableElpdError(Exception):
    """An ELPD cannot be estimated reliably. The message is the note in comparison.csv."""


class Refitter:
    """Refits one model without parts of its data, up to a limit on the number of refits.

    Args:
        posterior: The fit to all the data.
        max_refits: The limit, over all calls.
        threads: The number of cores for a refit.
        report_progress: Receives a message at the start of each refit.
        convergence_failure: Why `posterior` failed to converge, if it did. Every ELPD is then
            unreliable.

    Attributes:
        refit_count: The number of refits so far.
    """

    def __init__(
        self,
        posterior: Posterior,
        max_refits: int,
        threads: int = 1,
        report_progress: Callable[[str], object] = lambda _: None,
        convergence_failure: str | None = None,
    ) -> None:
        self.posterior = posterior
        self.refit_count = 0
        self._max_refits = max_refits
        self._threads = threads
        self._report_progress = report_progress
        self._convergence_failure = convergence_failure
        self._backend = create_backend()

    def require_refits(self, additional_count: int) -> None:
        """Raise `UnreliableElpdError` unless the fit converged and this many refits remain."""
        if self._convergence_failure:
            raise UnreliableElpdError(
                f"A fit for the comparison did not converge: {self._convergence_failure}"
            )
        total_count = self.refit_count + additional_count
        if total_count > self._max_refits:
            raise UnreliableElpdError(
                "An exact score needs more refits than `sampler.max_refits` allows "
                f"({self._max_refits}). Raise it, say to {2 * total_count}."
            )

    def estimate_joint_log_density(self, removed_counts: FloatArray) -> tuple[float, float]:
        """Estimate the joint log predictive density of left-out data, by bridge sampling.

        Each tempered posterior counts as one refit, even if importance sampling replaces its run.

        Args:
            removed_counts: The left-out count of each cell.

        Returns:
            The log density without the multinomial constant, and its Monte Carlo variance.
        """
        left_out_size = removed_counts.sum()
        full_data, full_draws = self._full_data_and_draws
        draws_by_weight = {1.0: full_draws}

        @cache
        def build_tempered_data(weight: float) -> StanData:
            if weight == 1:
                return full_data
            return self._start_refit((1 - weight) * removed_counts)

        def estimate_step(lower: float, upper: float) -> LogRatioEstimate:
            if (upper - lower) * left_out_size < MIN_TEMPERING_STEP:
                raise UnreliableElpdError(
                    "No refit came near enough to the fit without these data."
                )
            upper_data = build_tempered_data(upper)
            if upper not in draws_by_weight:
                draws_by_weight[upper] = self._sample_unconstrained(upper_data)
            lower_data = build_tempered_data(lower)
            pair = PosteriorPair(self._backend, upper_data, draws_by_weight[upper], lower_data)
            estimate = estimate_by_importance_sampling(pair.upper_log_ratios)
            if estimate is not None:
                return estimate
            if lower not in draws_by_weight:
                draws_by_weight[lower] = self._sample_unconstrained(lower_data, pair)
            lower_log_ratios = pair.compute_lower_log_ratios(draws_by_weight[lower])
            return estimate_by_bridge_sampling(lower_log_ratios, pair.upper_log_ratios)

        estimate = estimate_by_tempering(estimate_step, left_out_size)
        return estimate.value, estimate.variance

    def estimate_marginal_log_densities(
        self, removed_counts: FloatArray, scoring_weights: SparseMatrix
    ) -> tuple[FloatArray, float]:
        """Refit without some data, and sum the log predictive densities of single observations.

        Args:
            removed_counts: The left-out count of each cell.
            scoring_weights: The weight of each cell's log density in each sum, shape (sum, cell).

        Returns:
            The sums, and the Monte Carlo variance of their total.
        """
        cell_weights = scoring_weights.sum(axis=0)
        posterior, ess = self._sample_posterior(self._start_refit(removed_counts), cell_weights)
        sums = np.zeros(scoring_weights.shape[0])
        draw_errors = np.zeros(np.prod(posterior.shape))
        scored_cells = np.flatnonzero(cell_weights)
        for cells, log_probabilities in posterior.iter_cell_log_probabilities(scored_cells):
            log_density = log_mean_exp(log_probabilities)
            sums += scoring_weights[:, cells] @ log_density
            draw_errors += cell_weights[cells] @ np.exp(log_probabilities - log_density[:, None])
        return sums, float(draw_errors.var() / ess)

    def _start_refit(self, removed_counts: FloatArray) -> StanData:
        """Count and report one refit, and return its data."""
        counts = self.posterior.counts
        model = self.posterior.model
        self.require_refits(1)
        self.refit_count += 1
        self._report_progress(f"Refit {self.refit_count} of the model '{model.name}'")
        remaining_counts = np.maximum(counts.effective_counts - removed_counts, 0)
        return build_stan_data(counts, model, remaining_counts.round(_COUNT_DECIMALS))

    @cached_property
    def _full_data_and_draws(self) -> tuple[StanData, UnconstrainedDraws]:
        """The data of the fit, with its unconstrained draws, or new ones if those do not apply."""
        counts = self.posterior.counts
        data = build_stan_data(counts, self.posterior.model, counts.effective_counts)
        draws = self.posterior.unconstrained_draws
        if draws is None or not self._can_reuse_draws(data, draws):
            draws = self._sample_unconstrained(data)
        return data, draws

    def _can_reuse_draws(self, data: StanData, draws: UnconstrainedDraws) -> bool:
        """Return whether stored `draws` are in the parameterization of `data`.

        Another release may have had different parameters, and another machine may have computed a
        different preconditioner.
        """
        if draws.names != data.parameters.names:
            return False
        points = draws.values[0, :_VERIFIED_DRAW_COUNT].astype(np.float64)
        log_density = self._backend.compute_log_density(data, points)
        stored_log_density = draws.log_density[0, :_VERIFIED_DRAW_COUNT]
        return np.allclose(log_density, stored_log_density, rtol=0, atol=_LOG_DENSITY_TOLERANCE)

    def _sample_unconstrained(
        self, data: StanData, pair: PosteriorPair | None = None
    ) -> UnconstrainedDraws:
        """Sample `data` in a short run, with retries, for bridge sampling.

        Args:
            pair: A pair whose lower posterior is `data`. It supplies the initial values, and its
                log ratios must converge. Without one, the log density must converge.
        """
        draw_count = BRIDGE_DRAW_COUNT
        initialization = None
        step_sizes = self.posterior.sample_stats["step_size"]
        # Step sizes differ between chains if the fit needed Stan's own adaptation.
        if pair is not None and np.ptp(step_sizes) == 0:
            if compute_relative_ess(pair.upper_log_ratios) > MIN_RELATIVE_ESS_FOR_SHORT_BRIDGE:
                draw_count = SHORT_BRIDGE_DRAW_COUNT
            values = pair.choose_initial_values(SHORT_RUN_LENGTH["chains"])
            initialization = ChainInitialization(values, float(step_sizes.mean()), BRIDGE_BURN_IN)

        # So short a run can fail by chance, and one of twice the length costs less than adaptation.
        configs = [
            data.model.sampler.model_copy(update=SHORT_RUN_LENGTH | {"draws": length})
            for length in (draw_count, 2 * draw_count)
        ]
        runs = iter_sampler_runs(
            self._backend, data.skip_increment_output(), configs, self._threads, initialization
        )
        for _, output in runs:
            draws = extract_unconstrained_draws(data, output)
            monitored = draws.log_density if pair is None else pair.compute_lower_log_ratios(draws)
            if compute_usable_ess(output.sample_stats, monitored) is not None:
                return draws
        raise UnreliableElpdError(_NONCONVERGENCE_NOTE)

    def _sample_posterior(
        self, data: StanData, cell_weights: FloatArray
    ) -> tuple[Posterior, float]:
        """Sample `data` in a short run, with retries until a weighted log-likelihood converges.

        Returns:
            The posterior, and the ESS of the log-likelihood with these `cell_weights`.
        """
        config = data.model.sampler.model_copy(update=SHORT_RUN_LENGTH)
        for attempt in iter_attempts(self._backend, data, config, self._threads):
            log_likelihood = _compute_weighted_log_likelihood(attempt.posterior, cell_weights)
            ess = compute_usable_ess(attempt.posterior.sample_stats, log_likelihood)
            if ess is not None:
                return attempt.posterior, ess
        raise UnreliableElpdError(_NONCONVERGENCE_NOTE)


def _compute_weighted_log_likelihood(posterior: Posterior, cell_weights: FloatArray) -> FloatArray:
    """Return the weighted sum of the cells' log probabilities, shape (chain, draw)."""
    chunks = posterior.iter_cell_log_probabilities(np.flatnonzero(cell_weights))
    total = np.sum([cell_weights[cells] @ chunk for cells, chunk in chunks], axis=0)
    # The probability of data that a fit excluded can underflow to zero.
    return np.maximum(total, MIN_LOG_DENSITY).reshape(posterior.shape)
