"""Random-effects meta-analysis by restricted maximum likelihood (REML), as in R's metafor.

Independent estimates get the model of `rma(test = "knha")`. Estimates that share samples get that
of `rma.mv`, with random effects of study and sample, and t tests on the samples' degrees of
freedom. An `interval` is a coverage probability, such as 0.95.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import chdtri, fdtrc, ndtr, stdtr, stdtrit

from beyondmeans.arrays import FloatArray
from beyondmeans.meta_analysis.least_squares import EffectEstimates

MIN_RESIDUAL_SUM_OF_SQUARES = 1e-10  # anything less is a perfect fit
TAU2_GRID_SIZE = 60
VARIANCE_COMPONENT_GRID_SIZE = 12  # for each of two components

# The half-t prior on τ, for the prediction interval.
TAU_PRIOR_SCALE = 0.5  # in SMD units
TAU_PRIOR_DF = 3
MIN_RELATIVE_POSTERIOR_WEIGHT = 1e-9

# The quadrature nodes for τ, in units of the prior's scale, and the log prior mass of each.
_TAU_GRID = np.geomspace(0.005, 200, 300)
_TAU_LOG_PRIOR = np.log(np.diff(_TAU_GRID, prepend=0)) - (TAU_PRIOR_DF + 1) / 2 * np.log1p(
    _TAU_GRID**2 / TAU_PRIOR_DF
)


@dataclass(frozen=True, eq=False)
class RandomEffectsFit:
    """A fitted random-effects model, whose first coefficient is the intercept.

    Attributes:
        coefficients: The estimated fixed effects.
        covariance: Their covariance. It is NaN for a perfect fit, where Knapp and Hartung's is 0.
        df: Degrees of freedom of the t and F tests.
        study_variance: Variance of the true effects between studies.
        sample_variance: Further variance between samples, if studies share them.
    """

    coefficients: FloatArray
    covariance: FloatArray
    df: float
    study_variance: float
    sample_variance: float = 0

    @property
    def tau2(self) -> float:
        """The total variance of the true effects."""
        return self.study_variance + self.sample_variance

    def estimate_combinations(self, weights: FloatArray, interval: float) -> dict[str, FloatArray]:
        """Return `compute_t_inference` for linear combinations of the coefficients.

        Args:
            weights: Shape (combination, coefficient).
            interval: Coverage of the confidence intervals.
        """
        se = np.sqrt(np.vecdot(weights @ self.covariance, weights))
        return compute_t_inference(weights @ self.coefficients, se, self.df, interval)

    def test_slopes(self) -> tuple[float, float]:
        """Return the Wald F statistic and p-value for all coefficients but the intercept."""
        slopes = self.coefficients[1:]
        f_statistic = float(slopes @ np.linalg.solve(self.covariance[1:, 1:], slopes) / len(slopes))
        return f_statistic, float(fdtrc(len(slopes), self.df, f_statistic))


def compute_t_inference(
    estimate: FloatArray, se: FloatArray, df: float, interval: float
) -> dict[str, FloatArray]:
    """Return the columns `estimate`, `se`, `lower`, `upper` and `p` of two-sided t tests."""
    half_width = stdtrit(df, (1 + interval) / 2) * se
    return {
        "estimate": estimate,
        "se": se,
        "lower": estimate - half_width,
        "upper": estimate + half_width,
        "p": 2 * stdtr(df, -abs(estimate) / se),
    }


def compute_knapp_hartung_factor(residual_sum_of_squares: FloatArray, df: float) -> FloatArray:
    """Return Knapp and Hartung's multiplier of the coefficients' variances, or NaN if it is 0."""
    has_residuals = residual_sum_of_squares > MIN_RESIDUAL_SUM_OF_SQUARES
    return np.where(has_residuals, residual_sum_of_squares / df, np.nan)


def build_tau2_grid(estimates: EffectEstimates, size: int) -> FloatArray:
    """Return 0 and `size` geometrically spaced values of τ², up to beyond any REML maximum."""
    lowest = estimates.vi.min() / 100
    highest = 4 * (np.ptp(estimates.yi) ** 2 + estimates.vi.max()) * len(estimates.yi)
    return np.append(0, lowest * (highest / lowest) ** np.linspace(0, 1, size))


def fit_random_effects(estimates: EffectEstimates, design_matrix: FloatArray) -> RandomEffectsFit:
    """Fit a random-effects model by REML.

    Estimates that all come from one sample get their fixed-effect mean, with a z test.

    Args:
        estimates: The studies' estimates.
        design_matrix: Shape (study, term), with the intercept in the first column.
    """
    df = estimates.sample_count - design_matrix.shape[1]
    if not estimates.has_shared_samples:
        tau2 = _estimate_tau2(estimates, design_matrix)
        solution = estimates.solve_least_squares(design_matrix, tau2)
        factor = compute_knapp_hartung_factor(solution.residual_sum_of_squares, df)
        return RandomEffectsFit(solution.coefficients, solution.covariance * factor, df, tau2)
    if df == 0:
        solution = estimates.solve_least_squares(design_matrix, 0)
        return RandomEffectsFit(solution.coefficients, solution.covariance, np.inf, 0)
    variances = _estimate_variance_components(estimates, design_matrix)
    solution = estimates.solve_least_squares(design_matrix, *variances)
    return RandomEffectsFit(solution.coefficients, solution.covariance, df, *variances)


def _estimate_tau2(estimates: EffectEstimates, design_matrix: FloatArray) -> float:
    """Return the REML estimate of τ² for independent estimates: the best of all local maxima."""

    def compute_reml_score(tau2: FloatArray | float) -> FloatArray:
        """Return twice the derivative of the restricted log-likelihood by τ²."""
        weights = 1 / (estimates.vi + np.asarray(tau2)[..., None])
        weighted_design = design_matrix.T * weights[..., None, :]
        projection = np.linalg.solve(weighted_design @ design_matrix, weighted_design)
        residuals = estimates.yi - projection @ estimates.yi @ design_matrix.T
        leverage = (projection * design_matrix.T).sum(axis=-2)
        return np.vecdot(weights, weights * residuals**2 + leverage - 1)

    grid = build_tau2_grid(estimates, TAU2_GRID_SIZE)
    is_increasing = compute_reml_score(grid) > 0
    bracket_starts = np.flatnonzero(is_increasing[:-1] & ~is_increasing[1:])
    if len(bracket_starts) == 0:
        return 0.0
    candidates = [0.0]
    for start in bracket_starts:
        root = brentq(compute_reml_score, grid[start], grid[start + 1], xtol=1e-10 * grid[1])
        candidates.append(root)
    return candidates[estimates.solve_least_squares(design_matrix, candidates).deviance.argmin()]


def _estimate_variance_components(
    estimates: EffectEstimates, design_matrix: FloatArray
) -> tuple[float, float]:
    """Return the REML variances between studies and between samples, by a refined grid search."""
    grid = build_tau2_grid(estimates, VARIANCE_COMPONENT_GRID_SIZE)
    deviances = np.array(
        [estimates.solve_least_squares(design_matrix, variance, grid).deviance for variance in grid]
    )
    initial_variances = grid[list(np.unravel_index(deviances.argmin(), deviances.shape))]
    scale = initial_variances.sum() + estimates.typical_variance
    optimum = minimize(
        lambda scaled: estimates.solve_least_squares(design_matrix, *(scale * scaled)).deviance,
        initial_variances / scale,
        jac="3-point",
        bounds=[(0, None), (0, None)],
        options={"ftol": 1e-14, "gtol": 1e-7},
    )
    return float(scale * optimum.x[0]), float(scale * optimum.x[1])


def compute_tau2_interval(estimates: EffectEstimates, interval: float) -> tuple[float, float]:
    """Return the Q-profile interval for τ² (Viechtbauer, 2007), as metafor's `confint` does.

    The estimates must be independent.
    """
    yi = estimates.yi
    vi = estimates.vi

    def compute_q(tau2: float) -> float:
        weights = 1 / (vi + tau2)
        return float(weights @ (yi - weights @ yi / weights.sum()) ** 2)

    def solve_for_tau2(target_q: float) -> float:
        if compute_q(0) <= target_q:
            return 0.0
        max_tau2 = len(yi) * yi.var() / target_q
        return brentq(lambda tau2: compute_q(tau2) - target_q, 0, max_tau2, xtol=1e-12 * vi.min())

    upper_q, lower_q = chdtri(len(yi) - 1, [(1 - interval) / 2, (1 + interval) / 2])
    return solve_for_tau2(upper_q), solve_for_tau2(lower_q)


def compute_prediction_interval(
    estimates: EffectEstimates, smd_unit: float, interval: float
) -> tuple[float, float]:
    """Return the central posterior predictive interval for the true effect in a new study.

    The usual interval treats the estimate of τ as known. With few studies that estimate is often
    0, and the interval far too narrow. This one averages over the posterior of τ, under a half-t
    prior on τ and a flat prior on the mean.

    Args:
        estimates: The studies' estimates.
        smd_unit: The value of their measure that corresponds to an SMD of 1. It scales the prior.
        interval: The interval's probability.
    """
    tau2 = (TAU_PRIOR_SCALE * smd_unit * _TAU_GRID) ** 2
    # The fraction of τ² that lies between samples has a uniform prior, taken at three midpoints.
    sample_fraction = np.zeros((1, 1))
    if estimates.has_shared_samples:
        sample_fraction = np.array([[1], [3], [5]]) / 6
    solution = estimates.solve_least_squares(
        estimates.intercept, tau2 * (1 - sample_fraction), tau2 * sample_fraction
    )
    log_posterior = _TAU_LOG_PRIOR - solution.deviance / 2
    weights = np.exp(log_posterior - log_posterior.max())

    # The predictive distribution is a mixture of normals, with a component for each node.
    is_retained = weights > MIN_RELATIVE_POSTERIOR_WEIGHT
    weights = weights[is_retained] / weights[is_retained].sum()
    means = solution.coefficients[..., 0][is_retained]
    sds = np.sqrt(solution.covariance[..., 0, 0] + tau2)[is_retained]
    bracket = ((means - 10 * sds).min(), (means + 10 * sds).max())

    def compute_quantile(level: float) -> float:
        return brentq(lambda x: weights @ ndtr((x - means) / sds) - level, *bracket, xtol=1e-8)

    return compute_quantile((1 - interval) / 2), compute_quantile((1 + interval) / 2)
