"""The cumulative-link likelihood of grouped ordinal counts: P(Y <= j | x) = H(θ[j] - x'β).

A pattern is a distinct combination of predictor values x. A table holds the count of each pattern
and score. H is the distribution function that `link` names.
"""

from beyondmeans.likelihood.grouped import (
    cell_probabilities,
    gradient,
    group_constants,
    log_cell_probabilities,
    log_likelihood,
)
from beyondmeans.likelihood.maximum_likelihood import MaximumLikelihoodFit, covariate_estimates, fit

__all__ = [
    "MaximumLikelihoodFit",
    "cell_probabilities",
    "covariate_estimates",
    "fit",
    "gradient",
    "group_constants",
    "log_cell_probabilities",
    "log_likelihood",
]
