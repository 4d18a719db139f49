"""Maximum-likelihood estimates with their standard errors, in the data's original units."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import ArrayLike

from beyondmeans.arrays import FloatArray
from beyondmeans.config.modeling import Link
from beyondmeans.counts import CellCounts
from beyondmeans.likelihood.cumulative_link import CumulativeLinkLikelihood
from beyondmeans.likelihood.grouped import compute_log_multinomial_coefficients
from beyondmeans.likelihood.newton import LikelihoodMaximum, maximize_likelihood


@dataclass(frozen=True, eq=False)
class MaximumLikelihoodFit:
    """A fitted cumulative-link model. An estimate that does not exist is NaN.

    Attributes:
        thresholds: The estimated thresholds. An unused score gets probability zero: its two
            thresholds are equal, or infinite at an end of the scale.
        threshold_se: Their standard errors.
        coefficients: The estimated coefficient of each column of the design matrix.
        coefficient_se: Their standard errors.
        covariance: Inverse observed information of the thresholds and then the coefficients.
        log_likelihood: The maximum, including `constant`. Under separation, the supremum.
        constant: Sum of the log multinomial coefficients.
        note: Which coefficients are NaN and why, or None if all exist.
    """

    thresholds: FloatArray
    threshold_se: FloatArray
    coefficients: FloatArray
    coefficient_se: FloatArray
    covariance: FloatArray
    log_likelihood: float
    constant: float
    note: str | None


def fit(
    table: ArrayLike, design: ArrayLike | None = None, link: Link = "logit"
) -> MaximumLikelihoodFit:
    """Fit a cumulative-link model to a table of counts by maximum likelihood.

    Args:
        table: Counts, which may be fractional, shape (pattern, score).
        design: Design matrix without an intercept, shape (pattern, term).
        link: Name of the link distribution.

    Raises:
        ValueError: If an argument is malformed, or fewer than two scores have counts.
    """
    likelihood = CumulativeLinkLikelihood.from_table(table, design, link)
    used_score_count = len(np.unique(likelihood.cell_score))
    if used_score_count < 2:
        raise ValueError(
            f"`table` has counts in {used_score_count} of its columns; expected at least 2."
        )
    maximum = maximize_likelihood(likelihood)
    threshold_count = likelihood.threshold_count
    estimates, covariance = _restore_original_scale(maximum, threshold_count)
    standard_errors = np.sqrt(covariance.diagonal())
    constants = compute_log_multinomial_coefficients(likelihood.cell_pattern, likelihood.count)
    constant = float(constants.sum())
    term_names = [f"column {index + 1}" for index in range(likelihood.regressors.shape[1])]
    return MaximumLikelihoodFit(
        thresholds=estimates[:threshold_count],
        threshold_se=standard_errors[:threshold_count],
        coefficients=estimates[threshold_count:],
        coefficient_se=standard_errors[threshold_count:],
        covariance=covariance,
        log_likelihood=maximum.likelihood.compute_log_likelihood(maximum.parameters) + constant,
        constant=constant,
        note=_describe_inestimable_terms(maximum, term_names),
    )


def covariate_estimates(
    counts: CellCounts, link: Link = "logit"
) -> tuple[FloatArray, FloatArray, str | None]:
    """Estimate a study's covariate coefficients, with free thresholds and a shift for each group.

    Returns:
        The estimate of each of `counts.terms`; its standard error, which is design-based if the
        counts have a survey design; and a note if any estimate is NaN, otherwise None.
    """
    maximum = maximize_likelihood(CumulativeLinkLikelihood.from_counts(counts, link))
    offset = maximum.likelihood.coefficient_offset
    is_estimable = maximum.is_estimable[offset:]
    estimates = np.where(is_estimable, maximum.parameters[offset:], np.nan)
    if counts.design is None:
        variances = maximum.covariance.diagonal()[offset:]
    else:
        indices = range(offset, len(maximum.parameters))
        count_influence = np.array([maximum.compute_influence(index) for index in indices])
        weight_influence = count_influence * counts.effective_counts / counts.weight
        variances = counts.design.compute_variance(weight_influence.T)
    standard_errors = np.sqrt(np.where(is_estimable, variances, np.nan))
    note = _describe_inestimable_terms(maximum, [f"'{term}'" for term in counts.terms])
    return estimates / maximum.regressor_sds, standard_errors / maximum.regressor_sds, note


def _restore_original_scale(
    maximum: LikelihoodMaximum, threshold_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return estimates and covariance for all the thresholds and the unstandardized regressors.

    One linear map undoes the standardization and repeats a threshold for each unused score.
    """
    offset = maximum.likelihood.coefficient_offset
    sds = maximum.regressor_sds
    # The fitted threshold that equals each original one. It is out of range for thresholds below
    # the lowest used score, and above the highest.
    fitted_index = np.searchsorted(maximum.used_scores, np.arange(threshold_count), "right") - 1
    interior = np.flatnonzero((fitted_index >= 0) & (fitted_index < offset))
    transform = np.zeros((threshold_count + len(sds), len(maximum.parameters)))
    transform[interior, fitted_index[interior]] = 1
    transform[interior, offset:] = maximum.regressor_means / sds
    transform[threshold_count:, offset:] = np.diag(1 / sds)

    is_infinite = np.count_nonzero(transform, axis=1) == 0
    is_estimable = ~is_infinite & ~transform[:, ~maximum.is_estimable].any(axis=1)
    estimates = np.where(is_estimable, transform @ maximum.parameters, np.nan)
    is_below_scores = fitted_index[is_infinite[:threshold_count]] < 0
    estimates[is_infinite] = np.where(is_below_scores, -np.inf, np.inf)
    covariance = transform @ maximum.covariance @ transform.T
    return estimates, np.where(np.outer(is_estimable, is_estimable), covariance, np.nan)


def _describe_inestimable_terms(
    maximum: LikelihoodMaximum, term_names: Sequence[str]
) -> str | None:
    is_estimable = maximum.is_estimable[maximum.likelihood.coefficient_offset :]
    if is_estimable.all():
        return None
    names = ", ".join(compress(term_names, ~is_estimable))
    return (
        f"There is no maximum-likelihood estimate for {names}: the predictors sort some scores "
        "perfectly (separation), or cannot be told apart. Merge rare levels, or drop a term."
    )
