"""A score test of whether a covariate has the same slope in all groups."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc, fdtrc

from beyondmeans.arrays import FloatArray
from beyondmeans.config.modeling import Link
from beyondmeans.counts import CellCounts
from beyondmeans.likelihood.cumulative_link import CumulativeLinkLikelihood
from beyondmeans.likelihood.newton import LikelihoodMaximum, maximize_likelihood

# A direction with less information than this, relative to the mean cell count, is not identified.
MIN_RELATIVE_INFORMATION = 1e-6


def compute_slope_homogeneity_p_values(counts: CellCounts, link: Link) -> FloatArray:
    """Test each covariate term's interaction with group, by a score test in the common-slope model.

    Under a survey design, the statistic has the first-order correction of Rao and Scott (1984).

    Returns:
        The p-value of each of `counts.terms`, or NaN if no group-specific slope is identified.
    """
    maximum = maximize_likelihood(CumulativeLinkLikelihood.from_counts(counts, link))
    regressors = maximum.likelihood.regressors.T
    return np.array([_test_interaction(counts, maximum, regressor) for regressor in regressors])


def _test_interaction(
    counts: CellCounts, maximum: LikelihoodMaximum, regressor: FloatArray
) -> float:
    """Return the p-value for adding the products of `regressor` with the group dummies."""
    fitted_count = len(maximum.parameters)
    added_count = len(counts.groups) - 1
    group_dummies = counts.pattern_group[:, None] == np.arange(1, len(counts.groups))
    regressors = np.hstack([maximum.likelihood.regressors, regressor[:, None] * group_dummies])
    extended = replace(maximum.likelihood, regressors=regressors)
    parameters = np.pad(maximum.parameters, (0, added_count))
    gradient, information = extended.compute_derivatives(parameters)

    # The directions of the added slopes, with the fitted parameters projected out.
    projection = -maximum.covariance @ information[:fitted_count, fitted_count:]
    efficient_directions = np.vstack([projection, np.eye(added_count)])
    efficient_information = efficient_directions.T @ information @ efficient_directions
    eigenvalues, eigenvectors = np.linalg.eigh(efficient_information)
    is_identified = eigenvalues > MIN_RELATIVE_INFORMATION * extended.count.mean()
    df = int(is_identified.sum())
    if df == 0:
        return np.nan
    directions = efficient_directions @ eigenvectors[:, is_identified]
    directions = directions / np.sqrt(eigenvalues[is_identified])
    statistic = float(np.sum((gradient @ directions) ** 2))
    if counts.design is None:
        return chdtrc(df, statistic)

    count_influence = np.column_stack(
        [extended.compute_directional_derivatives(parameters, column) for column in directions.T]
    )
    weight_influence = count_influence * (extended.count / counts.weight)[:, None]
    total_variance = counts.design.compute_variance(weight_influence).sum()
    return fdtrc(df, counts.design.df, statistic / total_variance)
