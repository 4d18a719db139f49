"""A map between the parameter spaces of two posteriors of one model, to increase their overlap.

The lower posterior has a subset of the data of the upper. Each is about standard normal in its own
preconditioned parameters, so a draw of one is nearly a draw of the other, however much their
thresholds differ. The map corrects the largest remaining differences. It only affects efficiency:
with its Jacobian, the ratio of the two densities is exact for any map.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from beyondmeans.arrays import BoolArray, FloatArray, IntArray
from beyondmeans.backends.protocol import Backend
from beyondmeans.backends.stan_data import StanData
from beyondmeans.model.posterior import UnconstrainedDraws

# This times the sinh of a standard normal draw approximates a preconditioned Student-t draw.
SINH_SCALE = 0.7
MAX_PILOT_DRAWS = 100  # at which the gradient is evaluated
MAX_NEWTON_STEPS = 5
_NEWTON_TOLERANCE = 1  # in preconditioned units, which are about posterior SDs
_NEWTON_DAMPING = 0.1  # added to the estimated information of a heavy-tailed parameter
_MAX_EMPTY_BLOCK_OFFSET = 2


@dataclass(frozen=True, eq=False)
class TransportMap:
    """The bijection `y = offset + scale * g(x[source_indices] - source_mean)`.

    It maps parameters `x` of the upper posterior to parameters `y` of the lower. The function `g`
    is sinh where `is_heavy_tailed`, and the identity elsewhere. Each attribute has one element for
    each parameter of the lower posterior.
    """

    source_indices: IntArray
    source_mean: FloatArray
    scale: FloatArray
    offset: FloatArray
    is_heavy_tailed: BoolArray

    def transform_points(self, upper_points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Map points of shape (point, parameter), and return them with the log Jacobian at each."""
        deviations = upper_points[:, self.source_indices] - self.source_mean
        log_jacobian = self._compute_log_jacobian(deviations)
        deviations[:, self.is_heavy_tailed] = np.sinh(deviations[:, self.is_heavy_tailed])
        return self.offset + self.scale * deviations, log_jacobian

    def invert_points(self, lower_points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Map points back, and return them with the log Jacobian of the forward map at each."""
        deviations = (lower_points - self.offset) / self.scale
        deviations[:, self.is_heavy_tailed] = np.arcsinh(deviations[:, self.is_heavy_tailed])
        upper_points = (deviations + self.source_mean)[:, np.argsort(self.source_indices)]
        return upper_points, self._compute_log_jacobian(deviations)

    def shift_parameters(self, indices: IntArray, shift: FloatArray) -> TransportMap:
        """Return this map with `shift` added to the offsets at `indices`."""
        offset = self.offset.copy()
        offset[indices] += shift
        return replace(self, offset=offset)

    def _compute_log_jacobian(self, deviations: FloatArray) -> FloatArray:
        log_sinh_slopes = np.log(np.cosh(deviations[:, self.is_heavy_tailed]))
        return np.log(self.scale).sum() + log_sinh_slopes.sum(axis=1)


def fit_transport_map(
    backend: Backend, upper: StanData, lower: StanData, upper_points: FloatArray
) -> TransportMap:
    """Fit a map under which draws of the upper posterior resemble draws of the lower.

    Args:
        backend: Evaluates the gradient of the lower posterior's log density.
        upper_points: Draws of the upper posterior, shape (draw, parameter).
    """
    parameter_count = upper_points.shape[1]
    block_count = upper.model.block_count
    source_indices = np.arange(parameter_count)
    has_no_data = np.zeros(parameter_count, dtype=bool)
    is_heavy_tailed = np.zeros(parameter_count, dtype=bool)
    source_contrasts = _match_contrasts(upper, lower)
    is_contrast_empty = lower.is_rank_empty[1:]
    for effect in lower.parameters.block_effects:
        source_indices[effect.indices] = effect.indices[source_contrasts]
        has_no_data[effect.indices[is_contrast_empty]] = True
        is_heavy_tailed[effect.indices[is_contrast_empty]] = effect.is_heavy_tailed

    # The effects of a block without data follow their prior. The preconditioner understates its
    # SD, because it ignores that the effects are centered.
    scale = np.where(has_no_data, np.sqrt(block_count / max(block_count - 1, 1)), 1)
    scale[is_heavy_tailed] *= SINH_SCALE
    transport_map = TransportMap(
        source_indices=source_indices,
        source_mean=np.where(has_no_data, upper_points.mean(axis=0)[source_indices], 0),
        scale=scale,
        offset=np.zeros(parameter_count),
        is_heavy_tailed=is_heavy_tailed,
    )
    if len(lower.parameters.coefficient_indices):
        transport_map = _center_coefficients(backend, lower, transport_map, upper_points)
    if lower.model.has_hyperprior("location") and has_no_data.any():
        indices = np.flatnonzero(has_no_data)
        transport_map = _center_empty_blocks(backend, lower, transport_map, upper_points, indices)
    return transport_map


def _match_contrasts(upper: StanData, lower: StanData) -> IntArray:
    """Return, for each contrast of the lower posterior, the upper's contrast for the same block.

    Every block has a contrast but that of rank 0. If the two posteriors differ in that block, the
    two blocks swap.
    """
    upper_ranks = upper.block_ranks[np.argsort(lower.block_ranks)]
    return np.where(upper_ranks[1:] == 0, upper_ranks[0], upper_ranks[1:]) - 1


def _evaluate_pilot_draws(
    backend: Backend,
    lower: StanData,
    transport_map: TransportMap,
    upper_points: FloatArray,
    indices: IntArray,
) -> tuple[FloatArray, FloatArray]:
    """Map a few draws, and return their values and the lower posterior's gradient at `indices`."""
    stride = math.ceil(len(upper_points) / MAX_PILOT_DRAWS)
    points, _ = transport_map.transform_points(upper_points[::stride])
    return points[:, indices], backend.compute_gradient(lower, points, indices)


def _center_coefficients(
    backend: Backend, lower: StanData, transport_map: TransportMap, upper_points: FloatArray
) -> TransportMap:
    """Shift the coefficients, which the preconditioner does not center, by Newton steps."""
    indices = lower.parameters.coefficient_indices
    upper_mean = upper_points[:, indices].mean(axis=0)
    variance = upper_points[:, indices].var(axis=0)
    for _ in range(MAX_NEWTON_STEPS):
        values, gradient = _evaluate_pilot_draws(
            backend, lower, transport_map, upper_points, indices
        )
        lower_mean = np.median(values + variance * gradient, axis=0)
        step = lower_mean - upper_mean - transport_map.offset[indices]
        transport_map = transport_map.shift_parameters(indices, step)
        if abs(step).max() < _NEWTON_TOLERANCE:
            break
    return transport_map


def _center_empty_blocks(
    backend: Backend,
    lower: StanData,
    transport_map: TransportMap,
    upper_points: FloatArray,
    indices: IntArray,
) -> TransportMap:
    """Shift the parameters of blocks without data, at `indices`, by one Newton step.

    Such a block lies about the unweighted mean of the blocks, whereas the preconditioner centers it
    on their information-weighted mean.
    """
    values, gradient = _evaluate_pilot_draws(backend, lower, transport_map, upper_points, indices)
    normal_step = np.mean(values + transport_map.scale[indices] ** 2 * gradient, axis=0)
    heavy_tailed_step = gradient.mean(axis=0) / (np.mean(gradient**2, axis=0) + _NEWTON_DAMPING)
    step = np.where(transport_map.is_heavy_tailed[indices], heavy_tailed_step, normal_step)
    bounded_step = step.clip(-_MAX_EMPTY_BLOCK_OFFSET, _MAX_EMPTY_BLOCK_OFFSET)
    return transport_map.shift_parameters(indices, bounded_step)


class PosteriorPair:
    """An upper posterior with draws, a lower posterior, and the transport map between them.

    Its log ratios are those of the upper unnormalized density to the lower, under the map.
    """

    def __init__(
        self, backend: Backend, upper: StanData, upper_draws: UnconstrainedDraws, lower: StanData
    ) -> None:
        self._backend = backend
        self._upper = upper
        self._lower = lower
        self._upper_points = upper_draws.to_matrix()
        self._upper_log_density = upper_draws.log_density
        self._map = fit_transport_map(backend, upper, lower, self._upper_points)
        self._lower_log_ratios: dict[UnconstrainedDraws, FloatArray] = {}

    @cached_property
    def upper_log_ratios(self) -> FloatArray:
        """The log ratios at the draws of the upper posterior, shape (chain, draw)."""
        points, log_jacobian = self._map.transform_points(self._upper_points)
        log_density = self._backend.compute_log_density(self._lower, points) + log_jacobian
        return self._upper_log_density - log_density.reshape(self._upper_log_density.shape)

    def compute_lower_log_ratios(self, lower_draws: UnconstrainedDraws) -> FloatArray:
        """Return the log ratios at draws of the lower posterior, shape (chain, draw)."""
        if lower_draws not in self._lower_log_ratios:
            points, log_jacobian = self._map.invert_points(lower_draws.to_matrix())
            log_density = self._backend.compute_log_density(self._upper, points) - log_jacobian
            log_density = log_density.reshape(lower_draws.log_density.shape)
            self._lower_log_ratios[lower_draws] = log_density - lower_draws.log_density
        return self._lower_log_ratios[lower_draws]

    def choose_initial_values(self, chain_count: int) -> FloatArray:
        """Return mapped draws that are typical of the lower posterior, shape (chain, parameter).

        They are those at the 90th percentile of the importance weights.
        """
        by_descending_weight = np.argsort(self.upper_log_ratios, axis=None)
        first = len(by_descending_weight) // 10
        chosen = by_descending_weight[first : first + chain_count]
        points, _ = self._map.transform_points(self._upper_points[chosen])
        return points
