"""The transport map, with normal log densities in place of the Stan program's."""

import numpy as np
import pytest

from beyondmeans.backends.stan_data import build_stan_data
from beyondmeans.counts import CellCounts
from beyondmeans.model.posterior import UnconstrainedDraws
from beyondmeans.model_comparison.bridge_sampling import estimate_by_bridge_sampling
from beyondmeans.model_comparison.transport_map import (
    SINH_SCALE,
    PosteriorPair,
    TransportMap,
    fit_transport_map,
)
from fits import make_counts_with_covariate, make_model, select_group_counts

# A cyclic permutation, which differs from its inverse.
MAP = TransportMap(
    source_indices=np.array([1, 2, 0, 3]),
    source_mean=np.array([0.3, 0, -0.5, 0]),
    scale=np.array([0.7, 1, 1.2, 0.8]),
    offset=np.array([-1, 0, 0.4, 2]),
    is_heavy_tailed=np.array([True, False, False, True]),
)
POINTS = np.random.default_rng(1).normal(size=(20, 4))


class NormalBackend:
    """Each posterior is normal with unit variances, and the log normalizing constant given."""

    def __init__(self, mean=0.0, log_constants=None):
        self.mean = mean
        self.log_constants = log_constants

    def compute_log_density(self, data, points):
        return self.log_constants[data] - 0.5 * ((points - self.mean) ** 2).sum(axis=1)

    def compute_gradient(self, data, points, indices):
        return (self.mean - points)[:, indices]


def make_ranked_counts(group_count):
    """Make counts of four scores, in which the first group has the most information, and so on."""
    return CellCounts.from_table(np.outer(np.arange(group_count, 0, -1), [10, 20, 20, 10]))


def build_data_pair(counts, removed_counts):
    model = make_model(counts)
    upper = build_stan_data(counts, model, counts.weight)
    return upper, build_stan_data(counts, model, counts.weight - removed_counts)


def fit_map(counts, removed_counts, lower_mean=0.0):
    """Fit a map to standard normal draws, and return it with the parameters' indices by name."""
    upper, lower = build_data_pair(counts, removed_counts)
    names = upper.parameters.names
    points = np.random.default_rng(1).normal(size=(500, len(names)))
    transport_map = fit_transport_map(NormalBackend(lower_mean), upper, lower, points)
    return transport_map, {name: index for index, name in enumerate(names)}


def test_invert_points_undoes_transform_points():
    mapped_points, forward_log_jacobian = MAP.transform_points(POINTS)
    points, log_jacobian = MAP.invert_points(mapped_points)
    np.testing.assert_allclose(points, POINTS, atol=1e-12)
    np.testing.assert_allclose(log_jacobian, forward_log_jacobian, atol=1e-12)


def test_transform_points_returns_the_log_jacobian_of_finite_differences():
    _, log_jacobians = MAP.transform_points(POINTS)
    steps = 1e-6 * np.eye(4)
    for point, log_jacobian in zip(POINTS, log_jacobians, strict=True):
        forward, _ = MAP.transform_points(point + steps)
        backward, _ = MAP.transform_points(point - steps)
        expected = np.linalg.slogdet((forward - backward) / 2e-6).logabsdet
        assert log_jacobian == pytest.approx(expected, abs=1e-7)


def test_fit_transport_map_is_the_identity_if_every_block_keeps_its_rank_and_data():
    counts = make_ranked_counts(3)
    transport_map, indices = fit_map(counts, np.eye(len(counts.count))[0])
    points = np.random.default_rng(2).normal(size=(5, len(indices)))
    mapped_points, log_jacobian = transport_map.transform_points(points)
    np.testing.assert_array_equal(mapped_points, points)
    np.testing.assert_array_equal(log_jacobian, 0)


@pytest.mark.parametrize(
    ("left_out_group", "source_contrasts"),
    [
        (3, [1, 2, 3]),
        (1, [2, 3, 1]),  # the ranks become 0, 2, 3, 1
        (0, [2, 3, 1]),  # 1, 2, 3, 0: group 0 has no contrast, and takes that of group 1
    ],
)
def test_fit_transport_map_matches_contrasts_by_block(left_out_group, source_contrasts):
    counts = make_ranked_counts(4)
    transport_map, indices = fit_map(counts, select_group_counts(counts, left_out_group))
    assert sorted(transport_map.source_indices) == list(range(len(indices)))
    for prefix in ("location_raw[1", "log_scale_raw[1", "shape_raw[1", "shape_raw[2"):
        targets = [indices[f"{prefix},{contrast}]"] for contrast in (1, 2, 3)]
        sources = [indices[f"{prefix},{contrast}]"] for contrast in source_contrasts]
        assert transport_map.source_indices[targets].tolist() == sources


@pytest.mark.parametrize(
    ("group_count", "heavy_tailed_names"),
    [(4, ["log_scale_raw[1,3]"]), (5, ["location_raw[1,4]", "log_scale_raw[1,4]"])],
)
def test_fit_transport_map_gives_heavy_tails_to_the_student_t_effects_of_an_empty_block(
    group_count, heavy_tailed_names
):
    counts = make_ranked_counts(group_count)
    transport_map, indices = fit_map(counts, select_group_counts(counts, 1))
    expected = [indices[name] for name in heavy_tailed_names]
    assert np.flatnonzero(transport_map.is_heavy_tailed).tolist() == expected


def test_fit_transport_map_widens_the_effects_of_an_empty_block():
    counts = make_ranked_counts(4)
    transport_map, indices = fit_map(counts, select_group_counts(counts, 1))
    expected = np.ones(len(indices))
    for name in ("location_raw[1,3]", "log_scale_raw[1,3]", "shape_raw[1,3]", "shape_raw[2,3]"):
        expected[indices[name]] = np.sqrt(4 / 3)
    expected[indices["log_scale_raw[1,3]"]] *= SINH_SCALE
    np.testing.assert_allclose(transport_map.scale, expected)


def test_fit_transport_map_moves_an_empty_block_towards_its_lower_posterior_mean():
    counts = make_ranked_counts(5)
    transport_map, indices = fit_map(counts, select_group_counts(counts, 1), lower_mean=0.8)
    assert transport_map.offset[indices["shape_raw[1,4]"]] == pytest.approx(0.8, abs=0.3)
    assert 0.2 < transport_map.offset[indices["location_raw[1,4]"]] < 1.1
    assert transport_map.offset[indices["location_raw[1,1]"]] == 0


def test_fit_transport_map_moves_coefficients_to_their_lower_posterior_mean():
    counts = make_counts_with_covariate(np.full((2, 2, 3), 5), [0, 1])
    transport_map, indices = fit_map(counts, np.eye(len(counts.count))[0], lower_mean=6.0)
    assert transport_map.offset[indices["coefficient_raw[1]"]] == pytest.approx(6, abs=0.2)
    assert np.count_nonzero(transport_map.offset) == 1


def test_posterior_pair_log_ratios_recover_the_ratio_of_normalizing_constants():
    counts = make_ranked_counts(5)
    upper, lower = build_data_pair(counts, select_group_counts(counts, 0))
    backend = NormalBackend(log_constants={upper: 7, lower: 0})
    rng = np.random.default_rng(1)

    def draw_posterior(data):
        names = data.parameters.names
        values = rng.standard_normal((2, 2000, len(names)), dtype=np.float32)
        log_density = backend.compute_log_density(data, np.concatenate(values, dtype=float))
        return UnconstrainedDraws(names, values, log_density.reshape(2, -1))

    pair = PosteriorPair(backend, upper, draw_posterior(upper), lower)
    lower_log_ratios = pair.compute_lower_log_ratios(draw_posterior(lower))
    estimate = estimate_by_bridge_sampling(lower_log_ratios, pair.upper_log_ratios)
    assert abs(estimate.value - 7) < 4 * np.sqrt(estimate.variance) < 0.05
