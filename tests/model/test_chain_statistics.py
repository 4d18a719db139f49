import numpy as np
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from beyondmeans.model.chain_statistics import compute_rhat_and_ess


@given(
    chain_count=st.integers(2, 5),
    half_length=st.integers(5, 300),
    autocorrelation=st.sampled_from([-0.7, 0, 0.5, 0.99]),
    decimals=st.sampled_from([0, 1, 12]),
    chain_offset=st.sampled_from([0, 2]),
)
def test_compute_rhat_and_ess_matches_arviz(
    chain_count, half_length, autocorrelation, decimals, chain_offset
):
    innovations = np.random.default_rng(half_length).normal(size=(3, chain_count, 2 * half_length))
    draws = lfilter([1], [1, -autocorrelation], innovations)
    draws = (draws + chain_offset * np.arange(chain_count)[:, None]).round(decimals)
    draws[2] = np.minimum(draws[2], np.median(draws[2]))  # like a quantile at the highest score

    rhat, bulk_ess, tail_ess = compute_rhat_and_ess(draws)

    np.testing.assert_allclose(bulk_ess, array_stats.ess(draws), rtol=1e-8)
    expected_tail_ess = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(tail_ess, expected_tail_ess, rtol=1e-8)
    # Rounding decides whether the two draws nearest the median tie after folding.
    np.testing.assert_allclose(rhat, array_stats.rhat(draws), rtol=1e-4)


def test_compute_rhat_and_ess_returns_nan_for_constant_draws():
    assert np.isnan(compute_rhat_and_ess(np.ones((2, 4, 100)))).all()
