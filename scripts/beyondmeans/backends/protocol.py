"""The interface of a backend: a way to run the Stan program."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from beyondmeans.arrays import FloatArray, IntArray
from beyondmeans.backends.stan_data import StanData

# Replaces a log density that is not finite, so that differences of log densities stay finite.
MIN_LOG_DENSITY = -1e15
# Chains without initial values start uniformly within this distance of 0 on each parameter.
INITIAL_RADIUS = 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class NutsOptions:
    """The options of one run of Stan's No-U-Turn sampler.

    Attributes:
        warmup_count: Iterations to discard at the start of each chain.
        draw_count: Iterations to keep from each chain.
        adapt_delta: Target acceptance rate of the warm-up, or None to adapt nothing.
        has_unit_metric: Whether the metric is the identity. If not, the warm-up estimates a
            diagonal one.
        step_size: The initial step size, or None for Stan's default.
        initial_values: Shape (chain, parameter), or None for random ones within `INITIAL_RADIUS`.
    """

    seed: int
    chain_count: int
    warmup_count: int
    draw_count: int
    max_treedepth: int
    adapt_delta: float | None
    has_unit_metric: bool
    step_size: float | None = None
    initial_values: FloatArray | None = None


@dataclass(frozen=True, eq=False)
class SamplerOutput:
    """The draws of one run.

    Attributes:
        variables: The program's transformed parameters by name, shape (chain, draw, ...).
        sample_stats: `lp`, `acceptance_rate`, `step_size`, `tree_depth`, `n_steps`, `diverging`
            and `energy`, as ArviZ defines them, shape (chain, draw).
        parameter_values: The unconstrained parameters, shape (chain, draw, parameter).
        cpu_seconds: The sampler's CPU time.
    """

    variables: dict[str, NDArray[np.float32]]
    sample_stats: dict[str, NDArray[Any]]
    parameter_values: FloatArray
    cpu_seconds: float


class Backend(Protocol):
    """Samples and evaluates the posterior that `data` defines with the Stan program.

    Every parameter axis is in the order of `data.parameters.names`.
    """

    def sample(self, data: StanData, options: NutsOptions, threads: int = 1) -> SamplerOutput:
        """Run the sampler once, on up to `threads` cores. The draws do not depend on `threads`."""

    def compute_log_density(self, data: StanData, points: FloatArray) -> FloatArray:
        """Return the sampler's `lp` at each point, or `MIN_LOG_DENSITY` where it is not finite.

        Args:
            points: Unconstrained parameter values, shape (point, parameter).
        """

    def compute_gradient(
        self, data: StanData, points: FloatArray, indices: IntArray | Sequence[int]
    ) -> FloatArray:
        """Return partial derivatives of the log density, with 0 for any that is not finite.

        Args:
            points: Unconstrained parameter values, shape (point, parameter).
            indices: The parameters to differentiate by, in ascending order.

        Returns:
            Shape (point, index).
        """

    def get_versions(self) -> dict[str, str]:
        """Return the version of each program that the backend consists of, by name."""
