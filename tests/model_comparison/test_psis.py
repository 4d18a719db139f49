import numpy as np
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st

from beyondmeans.model_comparison.psis import compute_loo_log_weights, compute_psis_log_weights


@given(
    draw_count=st.integers(30, 5000),
    scale=st.sampled_from([0.01, 0.5, 3, 20]),
    df=st.integers(3, 50),
)
def test_compute_psis_log_weights_matches_arviz(draw_count, scale, df):
    log_likelihood = scale * np.random.default_rng(draw_count).standard_t(df, (3, draw_count))
    log_weights, pareto_k = compute_psis_log_weights(-log_likelihood)
    expected_log_weights, expected_pareto_k = array_stats.psislw(log_likelihood, r_eff=1)
    np.testing.assert_allclose(log_weights, expected_log_weights, rtol=1e-7, atol=1e-7)
    np.testing.assert_allclose(pareto_k, expected_pareto_k, rtol=1e-7, atol=1e-7)


def test_compute_loo_log_weights_is_uniform_and_reliable_for_a_constant():
    log_weights, is_reliable = compute_loo_log_weights(np.full((1, 400), -2.0))
    assert is_reliable.tolist() == [True]
    np.testing.assert_allclose(np.exp(log_weights), 1 / 400)


def test_compute_loo_log_weights_is_unreliable_for_a_flat_tail():
    _, is_reliable = compute_loo_log_weights(np.repeat([[-2.0, 0.0]], 200, axis=1))
    assert is_reliable.tolist() == [False]
