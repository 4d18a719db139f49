"""Tests of score scales and of counts by group and by cell."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beyondmeans.counts import MAX_INFLATION, CellCounts, MarginalCounts, ScoreScale
from simulated_studies import count_observations, count_survey_observations

TABLE = np.array([[4, 0, 6], [1, 2, 2], [0, 3, 12]])
SEEDS = st.integers(0, 10**6)
ORDERS = st.permutations(range(3))


def simulate_clustered_counts(seed):
    """Return three groups with a covariate, survey weights and clusters."""
    rng = np.random.default_rng(seed)
    design = {"weight": rng.uniform(0.5, 2, 60), "unit": rng.permutation(60) % 12}
    return count_survey_observations(
        np.arange(60) % 3,
        rng.integers(10, size=60),
        rng.integers(3, size=60),
        design=design,
        factors={"arm": ("x", "y", "z")},
    )


def count_identical_pairs(person_count):
    """Return two time points at which each person has the same score."""
    person = np.tile(np.arange(person_count), 2)
    time_point = np.repeat([0, 1], person_count)
    return count_survey_observations(time_point, person % 10, design={"unit": person})


def list_cells(counts):
    """Return each cell's group label, covariates, score, count and weight."""
    labels = [counts.groups[index] for index in counts.cell_group]
    covariates = counts.regressors[counts.cell_pattern].tolist()
    columns = (labels, covariates, counts.cell_score, counts.count, counts.weight)
    return list(zip(*columns, strict=True))


@pytest.mark.parametrize(
    ("scale", "expected"),
    [
        (ScoreScale(2, 1, 3), [1, 1.5, 2, 2.5, 3]),
        (ScoreScale(2, 1, 3, "sum"), [2, 3, 4, 5, 6]),
        (ScoreScale(1, 0, 1, item_step=0.25), [0, 0.25, 0.5, 0.75, 1]),
        (ScoreScale(2, 0, 3, "sum", lowest_sum=1, highest_sum=4), [1, 2, 3, 4]),
    ],
)
def test_scores_lists_every_possible_score(scale, expected):
    assert scale.scores.tolist() == expected


def test_from_table_omits_empty_cells():
    counts = CellCounts.from_table(TABLE)
    assert counts.count.tolist() == [4, 6, 1, 2, 2, 3, 12]
    assert counts.table.tolist() == TABLE.tolist()


def test_build_mixture_uses_weights_and_not_sizes():
    counts = MarginalCounts(
        scale=ScoreScale(1, 1, 3),
        groups=("a", "b", "c"),
        terms=(),
        factors={},
        table=TABLE,
        weighted_table=TABLE * np.array([[1.0], [1], [2]]),
        design_summary=None,
        is_reordered=False,
    )
    assert counts.build_mixture("a + c", [0, 2]).mixture_weights == (0.25, 0.75)


def test_crossed_columns_excludes_constant_and_identifying_columns():
    factors = {"site": ("x", "x", "x"), "arm": ("a", "a", "b"), "id": ("1", "2", "3")}
    assert list(CellCounts.from_table(TABLE, factors=factors).crossed_columns) == ["arm"]


def test_is_narrow_flags_groups_confined_to_adjacent_scores():
    counts = CellCounts.from_table([[0, 5, 0], [2, 3, 0], [5, 0, 0], [2, 0, 3], [1, 1, 1]])
    assert counts.is_narrow.tolist() == [True, True, False, False, False]


@given(SEEDS, ORDERS)
def test_reorder_groups_preserves_every_cell(seed, order):
    counts = simulate_clustered_counts(seed)
    reordered = counts.reorder_groups(order)
    assert sorted(list_cells(reordered)) == sorted(list_cells(counts))


@given(SEEDS, ORDERS)
def test_reorder_groups_permutes_group_statistics(seed, order):
    counts = simulate_clustered_counts(seed)
    reordered = counts.reorder_groups(order)
    assert reordered.order == order
    assert reordered.factors["arm"] == tuple("xyz"[index] for index in order)
    assert reordered.proportions == pytest.approx(counts.proportions[order])
    assert reordered.group_design_effects == pytest.approx(counts.group_design_effects[order])


def test_reorder_groups_keeps_cells_and_patterns_sorted():
    reordered = simulate_clustered_counts(1).reorder_groups([2, 0, 1])
    assert (np.diff(reordered.pattern_group) >= 0).all()
    assert (np.diff(10 * reordered.cell_pattern + reordered.cell_score) > 0).all()


@given(SEEDS, st.none() | ORDERS)
def test_from_json_restores_cells_design_and_order(seed, order):
    counts = simulate_clustered_counts(seed)
    if order is not None:
        counts = counts.reorder_groups(order)
    restored = CellCounts.from_json(json.loads(json.dumps(counts.to_json())))
    assert list_cells(restored) == list_cells(counts)
    assert restored.effective_counts.tolist() == counts.effective_counts.tolist()
    assert restored.is_reordered == counts.is_reordered
    assert restored.digest == counts.digest


def test_to_json_keeps_the_stored_format():
    counts = count_survey_observations([0, 1], np.array([0, 3]), design={"weight": np.r_[2.0, 3]})
    assert json.dumps(counts.to_json()) == (
        '{"scale": {"n_items": 1, "min": 1, "max": 10, "unit": "mean", "item_step": 1, '
        '"lowest_sum": null, "highest_sum": null}, "groups": ["1", "2"], "terms": [], '
        '"factors": {}, "fitted_effect": null, "pattern": [0, 1], "score": [0, 3], '
        '"count": [1, 1], "pattern_group": [0, 1], "regressors": [[], []], '
        '"design": {"kind": "respondents", "totals": [[[2.0, 3.0], [0, 1], [0, 1, 2]], [2, 2]], '
        '"weight": [2.0, 3.0], "block": [0, 1], "stratum": null, "estimated": null}}'
    )


def test_effective_counts_equal_the_counts_without_a_design():
    counts = CellCounts.from_table(TABLE)
    assert counts.effective_counts.tolist() == counts.count.tolist()


def test_effective_counts_discount_duplicated_observations():
    person = np.repeat(np.arange(200), 3)
    counts = count_survey_observations(person // 100, person % 10, design={"unit": person})
    # Each group has 100 independent people, and so 99 degrees of freedom in place of 299.
    assert counts.effective_counts == pytest.approx(counts.count * 99 / 299)


@pytest.mark.parametrize(("person_count", "inflation"), [(16, 2), (200, MAX_INFLATION)])
def test_effective_counts_limit_the_inflation_of_paired_data(person_count, inflation):
    counts = count_identical_pairs(person_count)
    assert counts.effective_counts == pytest.approx(inflation * counts.count)


def test_effective_counts_use_the_fitted_design_effect():
    counts = replace(CellCounts.from_table(TABLE), fitted_design_effect=2)
    assert counts.effective_counts == pytest.approx(counts.count / 2)


def test_without_inflation_restores_the_observed_counts():
    counts = count_identical_pairs(200)
    assert counts.without_inflation.effective_counts == pytest.approx(counts.count)


def test_standardized_regressors_are_zero_for_a_constant_covariate():
    counts, _ = count_observations([0, 1, 1], [0, 1, 2], covariate=[7, 7, 7])
    assert counts.standardized_regressors.tolist() == [[0], [0]]
