"""Tests that no table discloses a moderator value that only a few respondents have."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beyondmeans.counts import CellCounts, ScoreScale
from beyondmeans.estimands.comparison_plan import choose_moderator_values
from beyondmeans.estimands.moderator_rounding import ModeratorDistribution
from beyondmeans.estimands.summaries import summarize_estimands
from beyondmeans.preprocessing.entry import preprocess_frame
from dirichlet import make_config, make_draw_sources, sample_dirichlet_posterior

# The 16th, 50th and 84th percentiles are 29.31, 52.31 and 76.31.
UNIQUE_AGES = np.arange(18, 88) + 0.31


def make_counts(ages):
    """Return one respondent for each age, half of them in each of two groups."""
    indices = np.arange(len(ages))
    return CellCounts(
        scale=ScoreScale(1, 1, 5),
        groups=("a", "b"),
        cell_pattern=indices,
        cell_score=indices % 5,
        count=np.ones_like(indices),
        pattern_group=2 * indices // len(ages),
        regressors=np.array(ages, float)[:, None],
        terms=("age",),
    )


def get_range(ages, **keys):
    config = make_config(moderated_by="age", **keys)
    return ModeratorDistribution(make_counts(ages), config).reportable_range


def choose_values(ages, moderated_by="age"):
    return choose_moderator_values(make_counts(ages), make_config(moderated_by=moderated_by))


@pytest.mark.parametrize(
    ("ages", "expected"),
    [
        pytest.param(UNIQUE_AGES, (20, 85), id="unique extremes"),
        pytest.param(UNIQUE_AGES / 100, (0.2, 0.85), id="small unit"),
        pytest.param(-1000 * UNIQUE_AGES, (-85_000, -20_000), id="large negative unit"),
        pytest.param(np.arange(20, 86), (25, 80), id="unique extremes that are round"),
        pytest.param([*UNIQUE_AGES, 87.31], (20, 85), id="two respondents"),
        pytest.param([*UNIQUE_AGES, 87.31, 87.31], (20, 87.31), id="three respondents"),
        pytest.param([*UNIQUE_AGES, 19.31, 19.31], (19.31, 85), id="shared value near extreme"),
        pytest.param([*UNIQUE_AGES, 12_345.6], (20, 12_000), id="outlier"),
    ],
)
def test_reportable_range_rounds_rare_extremes_inwards(ages, expected):
    assert get_range(ages) == expected


@pytest.mark.parametrize(("min_size", "expected"), [(1, 87.31), (4, 87.31), (5, 85)])
def test_reportable_range_requires_min_size_respondents(min_size, expected):
    assert get_range([*UNIQUE_AGES, *[87.31] * 3], min_size=min_size) == (20, expected)


@pytest.mark.parametrize(("oldest_count", "expected"), [(1, 85), (3, 87.31)])
@pytest.mark.parametrize(
    "keys",
    [
        {"time": "visit"},
        {"time": "visit", "nested_in": "site"},
        {"repeats": "keep"},
    ],
    ids=str,
)
def test_reportable_range_counts_people_and_not_observations(keys, oldest_count, expected):
    ages = np.r_[UNIQUE_AGES[:-1], [87.31] * oldest_count]
    person = np.arange(len(ages)).repeat(4)
    frame = pl.DataFrame(
        {
            "id": person,
            "group": person % 2,
            "site": person % 12,
            "visit": np.tile(np.arange(4), len(ages)),
            "age": ages[person],
            "score": np.random.default_rng(0).integers(1, 6, len(person)),
        }
    )
    config = make_config(moderated_by="age", person="id", **keys)
    (preprocessing,) = preprocess_frame(frame, config)
    assert ModeratorDistribution(preprocessing.counts, config).reportable_range == (20, expected)


@pytest.mark.parametrize(
    ("ages", "expected"),
    [
        pytest.param(UNIQUE_AGES, [30, 50, 75], id="unique percentiles"),
        pytest.param(UNIQUE_AGES.repeat(3), [29.31, 52.31, 76.31], id="shared percentiles"),
        pytest.param([*[1.5] * 50, *[7.25] * 3], [1.5, 7.25], id="tied, shared extreme"),
        pytest.param([*[1.5] * 50, 87.31], [1.5, 85], id="tied, unique extreme"),
    ],
)
def test_choose_moderator_values_rounds_only_rare_values(ages, expected):
    assert choose_values(ages) == expected


def test_choose_moderator_values_keeps_configured_values():
    assert choose_values(UNIQUE_AGES, {"age": [87.31, 18.31]}) == [18.31, 87.31]


@given(st.lists(st.integers(-(10**6), 10**6), min_size=2, max_size=30), st.integers(-6, 3))
def test_choose_moderator_values_returns_distinct_values_within_the_data(integers, exponent):
    ages = np.array([*integers, max(integers) + 1]) * 10.0**exponent
    values = choose_values(ages)
    assert len(values) > 1
    assert np.all(np.diff(values) > 0)
    assert ages.min() <= values[0] < values[-1] < ages.max()


def test_summarize_estimands_discloses_no_unique_moderator_value():
    counts = make_counts(UNIQUE_AGES)
    probabilities = sample_dirichlet_posterior(counts, 25)
    config = make_config(moderated_by="age")
    tables = summarize_estimands(make_draw_sources(probabilities, counts, config))
    assert tables["moderation"]["value"].unique().sort().to_list() == [30, 50, 75]
    assert tables["moderation_curve"]["value"].to_list() == pytest.approx(np.linspace(20, 85, 25))
