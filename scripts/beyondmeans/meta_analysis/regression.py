"""Random-effects meta-regression: on one moderator at a time, and Egger's test."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from beyondmeans.arrays import FloatArray
from beyondmeans.meta_analysis.least_squares import EffectEstimates
from beyondmeans.meta_analysis.random_effects import fit_random_effects

MIN_STUDIES_FOR_EGGER_TEST = 10
MAX_MODERATOR_LEVELS = 100
FITTED_VALUE_COUNT = 21  # evenly spaced over the range of a numeric moderator
# A comma may separate thousands or decimals, so a value that has one is categorical.
_NUMERIC_VALUE_PATTERN = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")


class UntestableModeratorError(Exception):
    """The studies cannot test this moderator. The message becomes part of the pool's `note`."""


@dataclass(frozen=True)
class MetaRegression:
    """The results for one moderator, as table columns. A scalar applies to every row.

    Attributes:
        terms: Columns of moderators.csv: a row for each coefficient, with the moderator's F test.
        fitted: Columns of moderator_fits.csv: the fitted effect at each level, or along the range.
    """

    terms: dict[str, Any]
    fitted: dict[str, Any]


@dataclass(frozen=True, eq=False)
class _ModeratorCoding:
    """How a moderator enters the regression, and how its results are reported.

    Attributes:
        design_matrix: Shape (study, coefficient).
        slope_names: Name of each reported term but the intercept.
        term_weights: Maps the coefficients to the reported terms, shape (term, coefficient).
        fitted_labels: The columns that identify each fitted value.
        fitted_weights: Maps the coefficients to the fitted values, shape (value, coefficient).
    """

    design_matrix: FloatArray
    slope_names: list[str]
    term_weights: FloatArray
    fitted_labels: dict[str, Any]
    fitted_weights: FloatArray


def fit_meta_regression(
    estimates: EffectEstimates, name: str, values: Sequence[str | None], interval: float
) -> MetaRegression:
    """Regress the estimates on one moderator, which is numeric if all its values are numbers.

    The levels of a categorical moderator are compared with the first in alphabetical order.

    Args:
        estimates: The studies' estimates.
        name: The moderator's name.
        values: Its value in each study. Studies with None are excluded.
        interval: Coverage of the confidence intervals.

    Raises:
        UntestableModeratorError: If it is constant, or has too many levels or too few studies.
    """
    observed_values = [value for value in values if value is not None]
    if all(_NUMERIC_VALUE_PATTERN.fullmatch(value) for value in observed_values):
        coding = _encode_numeric_moderator(name, np.array(observed_values, np.float64))
    else:
        coding = _encode_categorical_moderator(name, observed_values)
    estimates = estimates.select_studies(np.array([value is not None for value in values]))
    coefficient_count = coding.design_matrix.shape[1]
    if estimates.sample_count <= coefficient_count:
        raise UntestableModeratorError(
            f"It needs more than {coefficient_count} independent studies with a value."
        )

    fit = fit_random_effects(estimates, coding.design_matrix)
    f_statistic, p_value = fit.test_slopes()
    terms = {
        "term": ["intercept", *coding.slope_names],
        **fit.estimate_combinations(coding.term_weights, interval),
        "k": len(observed_values),
        "f": f_statistic,
        "df1": coefficient_count - 1,
        "df2": fit.df,
        "f_p": p_value,
        "tau2": fit.tau2,
    }
    fitted = coding.fitted_labels | fit.estimate_combinations(coding.fitted_weights, interval)
    return MetaRegression(terms, fitted)


def compute_egger_test(estimates: EffectEstimates, se_null: FloatArray) -> dict[str, float]:
    """Test for funnel-plot asymmetry by regressing the estimates on their standard errors.

    Args:
        estimates: The studies' estimates.
        se_null: Standard errors that do not depend on the estimated effect, as Pustejovsky and
            Rodgers (2019) advise.

    Returns:
        The columns `egger_slope`, `egger_se` and `egger_p`; or none if there are too few
        independent studies, or all are equally precise.
    """
    if estimates.sample_count < MIN_STUDIES_FOR_EGGER_TEST:
        return {}
    if math.isclose(se_null.min(), se_null.max()):
        return {}
    fit = fit_random_effects(estimates, _build_linear_design(se_null, se_null))
    slope = fit.estimate_combinations(np.array([[0, 1 / se_null.std()]]), interval=0.95)
    return {
        "egger_slope": slope["estimate"].item(),
        "egger_se": slope["se"].item(),
        "egger_p": slope["p"].item(),
    }


def _encode_numeric_moderator(name: str, values: FloatArray) -> _ModeratorCoding:
    _validate_level_count(len(np.unique(values)))
    grid = np.linspace(values.min(), values.max(), FITTED_VALUE_COUNT)
    # The terms are reported in the moderator's units: the fitted effect at 0, and the slope.
    intercept_weights = _build_linear_design(np.zeros(1), values)[0]
    return _ModeratorCoding(
        design_matrix=_build_linear_design(values, values),
        slope_names=[name],
        term_weights=np.array([intercept_weights, [0, 1 / values.std()]]),
        fitted_labels={"value": grid},
        fitted_weights=_build_linear_design(grid, values),
    )


def _encode_categorical_moderator(name: str, values: Sequence[str]) -> _ModeratorCoding:
    study_counts = Counter(sorted(values, key=str.casefold))
    levels = list(study_counts)
    _validate_level_count(len(levels))
    if len(levels) > MAX_MODERATOR_LEVELS:
        raise UntestableModeratorError(
            f"It has {len(levels):,} levels, and the limit is {MAX_MODERATOR_LEVELS}."
        )
    treatment_coding = np.eye(len(levels))
    treatment_coding[:, 0] = 1
    index_by_level = {level: index for index, level in enumerate(levels)}
    return _ModeratorCoding(
        design_matrix=treatment_coding[[index_by_level[value] for value in values]],
        slope_names=[f"{name}: {level} vs {levels[0]}" for level in levels[1:]],
        term_weights=np.eye(len(levels)),
        fitted_labels={"level": levels, "k": list(study_counts.values())},
        fitted_weights=treatment_coding,
    )


def _validate_level_count(level_count: int) -> None:
    if level_count < 2:
        raise UntestableModeratorError("It does not vary between the studies.")


def _build_linear_design(points: FloatArray, observed: FloatArray) -> FloatArray:
    """Return an intercept column, and `points` standardized by the mean and SD of `observed`.

    Standardizing keeps the regression well conditioned for years and other large numbers.
    """
    return np.column_stack([np.ones(len(points)), (points - observed.mean()) / observed.std()])
