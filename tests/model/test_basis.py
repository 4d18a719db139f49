import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beyondmeans.model.basis import (
    build_increment_basis,
    compute_anchor_weights,
    compute_i_splines,
    to_increment_weights,
)

R_BASES = json.loads((Path(__file__).parents[1] / "reference/loo.json").read_text())["bases"]


@pytest.mark.parametrize("score_count", R_BASES)
def test_compute_i_splines_matches_r_splines2(score_count):
    np.testing.assert_allclose(
        compute_i_splines(int(score_count)), R_BASES[score_count], atol=1e-13
    )


@given(st.integers(2, 300))
def test_build_increment_basis_is_nonnegative_without_zero_rows_or_columns(score_count):
    basis = build_increment_basis(score_count, "extended")
    assert basis.shape == (score_count - 2, min(score_count - 2, 18))
    assert (basis >= 0).all()
    assert basis.sum(axis=0).all()
    assert basis.sum(axis=1).all()


@given(st.lists(st.integers(0, 50), min_size=3, max_size=30))
def test_to_increment_weights_preserves_the_weighted_mean_of_thresholds(score_totals):
    weights = compute_anchor_weights(np.array(score_totals), "extended")
    increments = np.arange(1.0, len(score_totals) - 1)
    thresholds = np.cumsum([0, *increments])
    assert to_increment_weights(weights) @ increments == pytest.approx(weights @ thresholds)
