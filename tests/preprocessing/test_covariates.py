"""Covariates and continuous moderators."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy.interpolate import CubicSpline

from preprocessing_helpers import preprocess_single_frame

SLOPES = "g,y,x,sex|a,1,1,f|a,2,4,m|a,3,6,f|b,3,2,m|b,5,7,f|b,4,3,m"
AGES = "g,y,age|" + "|".join(f"{'ab'[row % 2]},{row % 5 + 1},{20 + row % 41}" for row in range(200))


@pytest.fixture
def frame():
    generator = np.random.default_rng(1)
    return pl.DataFrame(
        {
            "g": generator.choice(["a", "b"], 400),
            "y": generator.integers(1, 6, 400),
            "age": generator.integers(18, 40, 400),
            "school": generator.integers(1, 4, 400),
        }
    )


def preprocess_distinct_values(row_count):
    rows = np.arange(row_count)
    frame = pl.DataFrame({"g": rows % 2, "y": rows % 5 + 1, "x": rows / 7})
    return preprocess_single_frame(frame, covariates="x")


def test_find_covariate_patterns_preserves_every_respondent(frame):
    counts = preprocess_single_frame(frame, covariates=["school", "age"]).counts
    assert counts.terms == ("school: 2 vs 1", "school: 3 vs 1", "age")
    cells = zip(
        counts.cell_group, counts.cell_score, counts.cell_pattern, counts.count, strict=True
    )
    actual = {
        (counts.groups[group], score + 1, *counts.regressors[pattern]): count
        for group, score, pattern, count in cells
    }
    assert actual == Counter(
        (group, score, school == 2, school == 3, age) for group, score, age, school in frame.rows()
    )
    assert len(counts.regressors) == frame.n_unique(["g", "age", "school"])
    assert (np.diff(counts.pattern_group) >= 0).all()


def test_find_covariate_patterns_notes_inferred_kind(frame):
    result = preprocess_single_frame(frame, covariates="school")
    assert "'school' enters as categories" in result.notes[0]


def test_find_covariate_patterns_uses_declared_kind(frame):
    result = preprocess_single_frame(frame, covariates={"school": "continuous"})
    assert result.counts.terms == ("school",)


def test_find_covariate_patterns_spans_natural_cubic_splines(frame):
    frame = frame.with_columns(g=pl.col("age") % 2)
    counts = preprocess_single_frame(frame, covariates={"age": "spline"}).counts
    ages = np.r_[18:40:2, 19:40:2]
    curve = CubicSpline([18, 25, 32, 39], [0, 3, -1, 2], bc_type="natural")(ages)
    basis = np.column_stack([np.ones(len(ages)), counts.regressors])
    assert basis.shape == (22, 4)
    assert basis @ np.linalg.lstsq(basis, curve)[0] == pytest.approx(curve, abs=1e-9)


@pytest.mark.parametrize("name", ["1 / 0", "`{exit()}`", "^a.*$", "C"])
def test_find_covariate_patterns_does_not_evaluate_column_name(frame, name):
    result = preprocess_single_frame(frame.rename({"age": name}), covariates=name)
    assert result.counts.terms == (name,)


def test_count_rows_excludes_rows_without_covariate(frame):
    frame = frame.with_columns(frame["age"].scatter([0, 1], None).scatter([2, 3, 4], -99))
    result = preprocess_single_frame(frame, covariates="age", missing=-99)
    assert result.exclusions == {"no value for 'age'": 2, "no value for 'age' (-99)": 3}
    assert result.counts.group_sizes.sum() == 395


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (pl.lit(7), "'x' is constant"),
        (2027 - pl.col("age"), "'x' is collinear with 'age', so"),
        (pl.col("g") == "a", "'x' is collinear with the groups"),
        (pl.col("age") + (pl.col("g") == "a"), "'x' is collinear with 'age' and the groups"),
        (pl.format("id{}", pl.int_range(400)), "'x' alone makes 399"),
        (pl.Series([999, *range(20, 59)] * 10), "'999': far from all other values"),
        (pl.Series(["ten", *map(str, range(20, 59))] * 10), "'ten': not a number"),
        (pl.Series(["1,200", "950"] * 200), "decimals or thousands"),
    ],
)
def test_find_covariate_patterns_rejects_unusable_covariate(frame, values, message):
    error = preprocess_single_frame(frame.with_columns(x=values), covariates=["age", "x"]).error
    assert (error.key, error.column) == ("covariates", "x")
    assert message in str(error)


def test_find_covariate_patterns_accepts_thousands_of_patterns():
    assert preprocess_distinct_values(5000).counts.regressors.shape == (5000, 1)


def test_find_covariate_patterns_rejects_too_many_patterns():
    error = preprocess_distinct_values(20_001).error
    assert error.key == "covariates"
    assert "limit is 20,000" in str(error)


def test_find_covariate_patterns_gives_no_warning_without_outlier(preprocessor):
    assert preprocessor.count(AGES, covariates="age").warnings == []


def test_find_covariate_patterns_warns_about_outlier(preprocessor):
    result = preprocessor.count(f"{AGES}|a,1,267", covariates="age")
    assert "row 202" in result.warnings[0]
    assert "from 20 to 267" in result.hints[0]


@pytest.mark.parametrize("covariates", [[], ["X"], {"x": "continuous"}])
def test_find_covariate_patterns_makes_moderator_one_continuous_term(preprocessor, covariates):
    counts = preprocessor.count(SLOPES, moderated_by={"x": [2, 6]}, covariates=covariates).counts
    assert counts.terms == ("x",)
    assert counts.regressors.max() == 7


@pytest.mark.parametrize(
    ("lines", "moderator", "message"),
    [
        (SLOPES, "sex", "`across`"),
        (SLOPES, {"x": [2, 8]}, "runs from 1 to 7"),
        (SLOPES + "|c,1,5,f|c,2,5,m", "x", "constant within 'c'"),
    ],
)
def test_find_covariate_patterns_rejects_unusable_moderator(
    preprocessor, lines, moderator, message
):
    error = preprocessor.get_error(lines, moderated_by=moderator)
    assert error.key == "moderated_by"
    assert message in str(error)
