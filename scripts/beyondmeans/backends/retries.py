"""Fitting a model, with longer and more conservative runs while it fails to converge."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version

import numpy as np

from beyondmeans.backends.cmdstan import CmdStanBackend
from beyondmeans.backends.nuts_tuning import (
    ChainInitialization,
    sample_with_adapted_metric,
    sample_with_unit_metric,
)
from beyondmeans.backends.protocol import Backend, SamplerOutput
from beyondmeans.backends.stan_data import StanData, build_stan_data
from beyondmeans.backends.stan_output import build_posterior
from beyondmeans.config.modeling import SamplerConfig
from beyondmeans.counts import CellCounts
from beyondmeans.diagnostics.convergence import check_convergence
from beyondmeans.estimands.measures import compute_mean, compute_sd
from beyondmeans.model.fit import ModelFit
from beyondmeans.model.fit_metadata import SamplerRun
from beyondmeans.model.posterior import Posterior
from beyondmeans.model.terms import ModelSpecification
from beyondmeans.text import compute_digest

RETRY_ADAPT_DELTAS = (0.95, 0.99)
MIN_RETRY_WARMUP = 250  # iterations, since a retry adapts the metric too
_SEED_DECIMALS = 9  # the seed ignores rounding errors in the data below this
_SEED_HEX_DIGITS = 7


@dataclass(frozen=True)
class SamplingAttempt:
    """The posterior from one run of the sampler, whose convergence is yet to be checked."""

    posterior: Posterior
    sampler_run: SamplerRun


def create_backend() -> Backend:
    """Create the backend that all fits and refits use."""
    return CmdStanBackend()


def fit_model(counts: CellCounts, model: ModelSpecification, threads: int = 1) -> ModelFit:
    """Sample `model` until `check_convergence` passes, at most three times.

    If all attempts fail, the last is returned, so that its diagnostics can be reported. The draws
    do not depend on `threads`, the number of cores to use.
    """
    backend = create_backend()
    versions = {name: version(name) for name in ("beyondmeans", "arviz-stats")}
    versions |= backend.get_versions()
    data = build_stan_data(counts, model, counts.effective_counts)
    for attempt in iter_attempts(backend, data, model.sampler, threads):
        fit = ModelFit(_add_group_moments(attempt.posterior), attempt.sampler_run, versions)
        if check_convergence(fit).passed:
            break
    return fit


def sample_with_retries(
    counts: CellCounts, model: ModelSpecification, *, config: SamplerConfig
) -> Iterator[SamplingAttempt]:
    """Yield up to three attempts to fit `model`, for a caller with its own convergence criteria.

    Args:
        config: The sampler config of the first attempt, in place of `model.sampler`.
    """
    data = build_stan_data(counts, model, counts.effective_counts)
    return iter_attempts(create_backend(), data, config)


def iter_attempts(
    backend: Backend, data: StanData, config: SamplerConfig, threads: int = 1
) -> Iterator[SamplingAttempt]:
    """Yield the posterior of `data` from a run with `config`, and then from each retry."""
    cpu_seconds = 0.0
    runs = iter_sampler_runs(backend, data, [config], threads)
    for attempt_number, (run_config, output) in enumerate(runs, start=1):
        cpu_seconds += output.cpu_seconds
        sampler_run = SamplerRun(
            attempts=attempt_number,
            cpu_seconds=cpu_seconds,
            chains=run_config.chains,
            warmup=run_config.warmup,
            draws=run_config.draws,
            adapt_delta=run_config.adapt_delta,
        )
        yield SamplingAttempt(build_posterior(data, output), sampler_run)


def iter_sampler_runs(
    backend: Backend,
    data: StanData,
    unit_metric_configs: Sequence[SamplerConfig],
    threads: int = 1,
    initialization: ChainInitialization | None = None,
) -> Iterator[tuple[SamplerConfig, SamplerOutput]]:
    """Run the sampler each time that the caller asks for another result, with a new seed.

    Args:
        unit_metric_configs: The configs of the first runs, which rely on the preconditioner. Two
            retries with Stan's own adaptation follow, whose configs derive from the first.
        initialization: Replaces the warm-up of the first runs, if given.

    Yields:
        The config and the output of each run.
    """
    configs = [*unit_metric_configs, *_build_retry_configs(unit_metric_configs[0])]
    for attempt_number, config in enumerate(configs, start=1):
        seed = _derive_seed(data, attempt_number)
        if attempt_number <= len(unit_metric_configs):
            output = sample_with_unit_metric(backend, data, config, seed, threads, initialization)
        else:
            output = sample_with_adapted_metric(backend, data, config, seed, threads)
        yield config, output


def _build_retry_configs(first_config: SamplerConfig) -> list[SamplerConfig]:
    warmup = max(2 * first_config.warmup, MIN_RETRY_WARMUP)
    return [
        first_config.model_copy(
            update={
                "adapt_delta": max(adapt_delta, first_config.adapt_delta),
                "warmup": retry_number * warmup,
                "draws": (retry_number + 1) * first_config.draws,
            }
        )
        for retry_number, adapt_delta in enumerate(RETRY_ADAPT_DELTAS, start=1)
    ]


def _derive_seed(data: StanData, attempt_number: int) -> int:
    """Hash the data and the model, so that a fit is the same from any entry point and project."""
    counts = data.counts
    model = data.model
    arrays = (
        counts.cell_pattern,
        counts.cell_score,
        counts.pattern_group,
        counts.regressors,
        data.fitted_counts,
    )
    digest = compute_digest(
        f"{model.partition} {model.variant} {model.link} {model.sampler.seed} {attempt_number}",
        *(array.round(_SEED_DECIMALS).tobytes() for array in arrays),
    )
    return int(digest[:_SEED_HEX_DIGITS], 16)


def _add_group_moments(posterior: Posterior) -> Posterior:
    """Return `posterior` with the variables `group_mean` and `group_sd`."""
    scores = posterior.counts.scale.scores
    partition = list(posterior.model.partition)
    block_means = []
    block_sds = []
    for block in range(posterior.model.block_count):
        probabilities = posterior.predict(partition.index(block))
        block_means.append(compute_mean(probabilities, scores))
        block_sds.append(compute_sd(probabilities, scores))
    moments = {
        "group_mean": np.stack(block_means, axis=-1)[..., partition].astype(np.float32),
        "group_sd": np.stack(block_sds, axis=-1)[..., partition].astype(np.float32),
    }
    return replace(posterior, variables=posterior.variables | moments)
