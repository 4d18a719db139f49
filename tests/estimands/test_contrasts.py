"""Tests of the contrasts that a config implies, their mixture weights and their fits."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beyondmeans.counts import CellCounts, MarginalCounts
from beyondmeans.errors import StudyError
from beyondmeans.estimands.classical_tests import compute_descriptives
from beyondmeans.estimands.comparison_plan import (
    list_featured_comparisons,
    list_main_comparisons,
    list_pairs,
)
from beyondmeans.estimands.contrast_fits import plan_contrast_fits
from beyondmeans.estimands.contrasts import list_contrasts, list_time_points
from dirichlet import make_config, simulate_counts

ARM_CONTRAST = {"first": {"arm": "a"}, "second": {"arm": "b"}}
ACROSS_SITES = {"across": {"first": {"site": "1"}, "second": {"site": "2"}}}
TRIAL_KEYS = {"time": "week", "person": "id", "reference": "b"}


def make_factorial_counts(score_counts, **levels_by_column):
    """Cross the columns. Each group has two scores with the given count, and 0 omits the group."""
    combinations = product(*levels_by_column.values())
    groups = {
        levels: [count, count]
        for levels, count in zip(combinations, score_counts, strict=True)
        if count
    }
    factors = dict(zip(levels_by_column, zip(*groups, strict=True), strict=True))
    labels = tuple(map(" / ".join, groups))
    return CellCounts.from_table(list(groups.values()), groups=labels, factors=factors)


def make_trial_counts():
    return make_factorial_counts([9] * 6, arm="ab", week="036")


def resolve_contrast(counts, **definition):
    return list_contrasts(counts, make_config(contrasts={"c": definition}))[0]


@given(st.lists(st.integers(1, 99), min_size=12, max_size=12))
def test_list_contrasts_standardizes_all_operands_of_an_interaction(score_counts):
    counts = make_factorial_counts(score_counts, arm="ab", site="123", sex="fm")
    across = {"first": {"site": ["1", "2"]}, "second": {"site": "3"}}
    operands = resolve_contrast(counts, **ARM_CONTRAST, across=across).operands
    for first, second in (operands[:2], operands[2:]):
        assert first.mixture_weights == pytest.approx(second.mixture_weights)
        assert sum(first.mixture_weights) == pytest.approx(1)
    female_proportion = sum(operands[0].mixture_weights[::2])
    assert operands[2].mixture_weights[0] == pytest.approx(female_proportion)


def test_list_contrasts_standardizes_to_the_pooled_distribution_of_shared_levels():
    counts = make_factorial_counts([30, 10, 5, 10, 50, 0], arm="ab", site="123")
    contrast = resolve_contrast(counts, **ARM_CONTRAST)
    for operand in contrast.operands:
        assert operand.mixture_weights == pytest.approx((0.4, 0.6))
    assert contrast.excluded_groups == ("a / 3",)


def test_list_contrasts_keeps_observed_mixture_weights_on_request():
    counts = make_factorial_counts([30, 10, 5, 10, 50, 0], arm="ab", site="123")
    contrast = resolve_contrast(counts, **ARM_CONTRAST, mix="own")
    assert contrast.operands[1].mixture_weights == pytest.approx((1 / 6, 5 / 6))


@pytest.mark.parametrize(
    ("score_counts", "definition", "message"),
    [
        ([9, 0, 0, 9], ARM_CONTRAST, "share no level of 'site'.*`nested_in`.*`mix: own`"),
        ([9] * 4, {"first": {"arm": "a"}, "second": {"site": "1"}}, "'a / 1' on both sides"),
        ([9, 9, 9, 0], ARM_CONTRAST | ACROSS_SITES, "empty side"),
        ([9] * 4, {"first": "a / 1", "second": "b / 1", "mix": "common"}, "`mix: common`"),
        ([9] * 4, {"first": "a / 1", "second": "missing"}, "'missing'"),
        ([9] * 4, {"first": {"arm": "a"}, "second": {"missing": "b"}}, "'missing'"),
        ([9, 9, 9, 0], {"first": "a / 1", "second": {"arm": "b", "site": "2"}}, "no group"),
    ],
)
def test_list_contrasts_rejects_invalid_operands(score_counts, definition, message):
    counts = make_factorial_counts(score_counts, arm="ab", site="12")
    with pytest.raises(StudyError, match=message) as error:
        resolve_contrast(counts, **definition)
    assert error.value.key == "contrasts.c"


def test_list_contrasts_matches_a_reference_level_after_normalization():
    counts = make_factorial_counts([9] * 6, age=["18–25", "26–40", "41+"], site="ab")
    contrasts = list_contrasts(counts, make_config(reference="18-25"))
    labels = [(contrast.first, contrast.second) for contrast in contrasts]
    assert labels == [("26–40", "18–25"), ("41+", "18–25")]


@pytest.mark.parametrize("reference", ["missing", "yes"])
def test_list_contrasts_rejects_an_unknown_or_ambiguous_reference(reference):
    counts = make_factorial_counts([9] * 4, smoker=["no", "yes"], treated=["no", "yes"])
    with pytest.raises(StudyError) as error:
        list_contrasts(counts, make_config(reference=reference))
    assert error.value.key == "reference"


def test_list_contrasts_adds_the_contrasts_of_a_trial():
    contrasts = list_contrasts(make_trial_counts(), make_config(**TRIAL_KEYS))
    roles = [contrast.role for contrast in contrasts]
    assert roles == ["difference in change"] * 2 + ["arms"] * 3 + ["change"] * 4


def test_list_time_points_merges_arms_with_missing_visits():
    counts = make_factorial_counts([9, 0, 9, 9, 9, 9, 9, 0], arm="ab", week="0369")
    assert list_time_points(counts, "week") == ["0", "3", "6", "9"]


def test_list_featured_comparisons_selects_the_last_change_of_a_trial():
    (featured,) = list_featured_comparisons(make_trial_counts(), make_config(**TRIAL_KEYS))
    assert featured.name == "a vs b, change from 0 to 6"


def test_list_main_comparisons_accepts_marginal_counts():
    counts = make_trial_counts()
    marginal = MarginalCounts(
        **{name: getattr(counts, name) for name in MarginalCounts.__dataclass_fields__}
    )
    config = make_config(**TRIAL_KEYS, contrasts={"c": ARM_CONTRAST}, moderated_by="age")
    assert list_main_comparisons(marginal, config) == list_main_comparisons(counts, config)
    assert list_pairs(marginal, config) == list_pairs(counts, config)
    assert compute_descriptives(marginal).equals(compute_descriptives(counts))


@pytest.mark.parametrize(
    ("group_count", "reference", "pair_count", "expected_second"),
    [(4, "1", 6, "1"), (40, None, 780, "39"), (41, None, 40, "40"), (41, "3", 40, "3")],
)
def test_list_pairs_lists_each_pair_once_with_the_reference_second(
    group_count, reference, pair_count, expected_second
):
    counts = simulate_counts([str(index) for index in range(group_count)])
    pairs = list_pairs(counts, make_config(reference=reference))
    distinct_pairs = {frozenset((pair.first, pair.second)) for pair in pairs}
    assert len(pairs) == len(distinct_pairs) == pair_count
    assert sum(pair.second == expected_second for pair in pairs) == group_count - 1


def test_plan_contrast_fits_gives_a_trial_one_fit_without_pooling():
    (plan,) = plan_contrast_fits(make_trial_counts(), make_config(**TRIAL_KEYS))
    assert not any(term.has_hyperprior for term in plan.model.terms)


def test_plan_contrast_fits_keeps_existing_fits_when_a_contrast_is_added():
    counts = make_trial_counts()
    (trial_plan,) = plan_contrast_fits(counts, make_config(**TRIAL_KEYS))
    plans = plan_contrast_fits(counts, make_config(**TRIAL_KEYS, contrasts={"c": ARM_CONTRAST}))
    assert len(plans) == 2
    assert plans[1].model == trial_plan.model


def test_plan_contrast_fits_merges_the_groups_of_each_operand():
    config = make_config(contrasts={"c": ARM_CONTRAST})
    (plan,) = plan_contrast_fits(make_trial_counts(), config)
    assert plan.counts.group_sizes.tolist() == [54, 54]
