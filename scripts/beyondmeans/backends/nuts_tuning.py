"""The two ways to tune the No-U-Turn sampler, on any backend.

The preconditioner makes the posterior about standard normal, so `sample_with_unit_metric` needs
only a step size. Where that fails, `sample_with_adapted_metric` runs Stan's full warm-up.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from beyondmeans.arrays import FloatArray
from beyondmeans.backends.protocol import Backend, NutsOptions, SamplerOutput
from beyondmeans.backends.stan_data import StanData
from beyondmeans.config.modeling import SamplerConfig

# These constants were tuned by simulation. On a standard normal posterior, a longer trajectory or
# a larger step gains little.
TRAJECTORY_LENGTH = 1.9
TRAJECTORY_LENGTH_WITH_SHAPE_HYPERPRIOR = 2.3  # the scale of the shapes mixes more slowly
MAX_STEP_SIZE = 0.4
# A short warm-up ends on a step that is smaller, by this factor, than `adapt_delta` allows.
STEP_SIZE_CORRECTION = 1.12
# Deeper trees in the warm-up improve neither the step size nor the initial values.
MAX_WARMUP_TREEDEPTH = 2


@dataclass(frozen=True, eq=False)
class ChainInitialization:
    """The state from which chains sample without adaptation.

    Attributes:
        values: Unconstrained initial values, shape (chain, parameter).
        burn_in: Iterations to discard at the start of each chain.
    """

    values: FloatArray
    step_size: float
    burn_in: int


def sample_with_unit_metric(
    backend: Backend,
    data: StanData,
    config: SamplerConfig,
    seed: int,
    threads: int = 1,
    initialization: ChainInitialization | None = None,
) -> SamplerOutput:
    """Sample with the identity metric and one step size for all chains.

    With the step size known, the tree depth is limited to what `TRAJECTORY_LENGTH` needs, which
    halves the cost of a draw.

    Args:
        initialization: Replaces the warm-up, if given.
    """
    warmup_seconds = 0.0
    if initialization is None:
        initialization, warmup_seconds = _adapt_step_size(backend, data, config, seed + 1, threads)
    if data.model.has_hyperprior("shape"):
        trajectory_length = TRAJECTORY_LENGTH_WITH_SHAPE_HYPERPRIOR
    else:
        trajectory_length = TRAJECTORY_LENGTH
    treedepth = math.ceil(math.log2(trajectory_length / initialization.step_size + 1))
    options = NutsOptions(
        seed=seed,
        chain_count=config.chains,
        warmup_count=initialization.burn_in,
        draw_count=config.draws,
        max_treedepth=min(treedepth, config.max_treedepth),
        adapt_delta=None,
        has_unit_metric=True,
        step_size=initialization.step_size,
        initial_values=initialization.values,
    )
    output = backend.sample(data, options, threads)
    return replace(output, cpu_seconds=warmup_seconds + output.cpu_seconds)


def sample_with_adapted_metric(
    backend: Backend, data: StanData, config: SamplerConfig, seed: int, threads: int = 1
) -> SamplerOutput:
    """Sample after Stan's own warm-up, in which each chain adapts its metric and step size."""
    options = NutsOptions(
        seed=seed,
        chain_count=config.chains,
        warmup_count=config.warmup,
        draw_count=config.draws,
        max_treedepth=config.max_treedepth,
        adapt_delta=config.adapt_delta,
        has_unit_metric=False,
    )
    return backend.sample(data, options, threads)


def _adapt_step_size(
    backend: Backend, data: StanData, config: SamplerConfig, seed: int, threads: int
) -> tuple[ChainInitialization, float]:
    """Warm up from random initial values, and pool the chains' step sizes by geometric mean.

    Returns:
        The chains' final state, and the CPU seconds that the warm-up took.
    """
    options = NutsOptions(
        seed=seed,
        chain_count=config.chains,
        warmup_count=config.warmup,
        draw_count=1,
        max_treedepth=min(config.max_treedepth, MAX_WARMUP_TREEDEPTH),
        adapt_delta=config.adapt_delta,
        has_unit_metric=True,
        step_size=MAX_STEP_SIZE,
    )
    output = backend.sample(data, options, threads)
    pooled_step_size = float(np.exp(np.log(output.sample_stats["step_size"][:, 0]).mean()))
    step_size = min(pooled_step_size * STEP_SIZE_CORRECTION, MAX_STEP_SIZE)
    initialization = ChainInitialization(output.parameter_values[:, 0], step_size, burn_in=0)
    return initialization, output.cpu_seconds
