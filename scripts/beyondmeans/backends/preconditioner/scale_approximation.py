"""Approximate posteriors of hierarchical scales, from normal approximations to the likelihood."""

from dataclasses import dataclass

import numpy as np

from beyondmeans.arrays import FloatArray

_RELATIVE_SCALE_GRID = np.geomspace(1e-4, 4, 100)  # in units of the scale of the prior
# Tuned by simulation:
_RAW_SD_INFLATION = 1.1
_MIN_RAW_SD = 0.05
_OUTLIER_Z_SCORE = 4
_OUTLIER_PRIOR_PRECISION_FACTOR = 0.04


@dataclass(frozen=True)
class ScaleApproximation:
    """A scale's approximate posterior: `typical_value * softplus(normal(raw_mean, raw_sd))`."""

    typical_value: float
    raw_mean: float
    raw_sd: float

    def to_stan_data(self) -> list[float]:
        """Return the argument `transform` of Stan's `constrain_sigma`."""
        return [self.typical_value, self.raw_mean, self.raw_sd]


def invert_softplus(value: FloatArray) -> FloatArray:
    """Return the x for which log(1 + exp(x)) equals `value`."""
    return value + np.log(-np.expm1(-value))


def build_scale_grid(prior_scale: float) -> FloatArray:
    """Return log-spaced values that cover a half-normal prior with this scale."""
    return prior_scale * _RELATIVE_SCALE_GRID


def approximate_scale(log_likelihood: FloatArray, prior_scale: float) -> ScaleApproximation:
    """Approximate the posterior of a scale with a half-normal prior, by quadrature.

    Args:
        log_likelihood: At each value of `build_scale_grid(prior_scale)`.
    """
    grid = build_scale_grid(prior_scale)
    log_mass = log_likelihood + np.log(grid) - 0.5 * (grid / prior_scale) ** 2
    mass = np.exp(log_mass - log_mass.max())
    mass /= mass.sum()
    root_mean_square = float(np.sqrt(mass @ grid**2))
    raw = invert_softplus(grid / root_mean_square)
    raw_mean = mass @ raw
    raw_sd = np.sqrt(mass @ (raw - raw_mean) ** 2)
    inflated_sd = _RAW_SD_INFLATION * max(raw_sd, _MIN_RAW_SD)
    return ScaleApproximation(root_mean_square, float(raw_mean), float(inflated_sd))


def compute_scale_log_likelihood(
    scales: FloatArray, estimates: FloatArray, sampling_variance: FloatArray
) -> FloatArray:
    """Return the marginal log-likelihood of each scale in a normal random-effects model.

    The effects are normal(0, scale), and `estimates` measure them with `sampling_variance`.
    """
    variance = sampling_variance.ravel() + scales[:, None] ** 2
    return -0.5 * (np.log(variance) + estimates.ravel() ** 2 / variance).sum(axis=1)


def compute_marginalization_gain(score: FloatArray, precision: FloatArray) -> FloatArray:
    """Return the change in a normal log-likelihood when linear parameters are integrated out.

    The change is relative to fixing them at zero, up to a constant.

    Args:
        score: Gradient of the log-likelihood at zero, shape (..., parameter).
        precision: The parameters' posterior precision, shape (..., parameter, parameter).
    """
    posterior_mean = np.linalg.solve(precision, score[..., None])[..., 0]
    return 0.5 * ((score * posterior_mean).sum(axis=-1) - np.linalg.slogdet(precision)[1])


@dataclass(frozen=True, eq=False)
class MainEffectsRegression:
    """A random-effects regression that splits estimated contrasts into main and residual effects.

    In its methods, `scale` is the SD of the residual effects.

    Attributes:
        design: Shape (main effect, contrast).
        estimates: Shape (1, contrast).
        sampling_variance: Of the estimates, shape (1, contrast).
        prior_sd: Of each main effect.
    """

    design: FloatArray
    estimates: FloatArray
    sampling_variance: FloatArray
    prior_sd: float

    def compute_log_likelihood(self, scales: FloatArray) -> FloatArray:
        """Return the log-likelihood of each scale, with the main effects integrated out."""
        gain = compute_marginalization_gain(*self._build_normal_equations(scales[:, None, None]))
        return compute_scale_log_likelihood(scales, self.estimates, self.sampling_variance) + gain

    def compute_prior_precision_factors(self, scale: float) -> FloatArray:
        """Return a factor on the prior precision of each residual effect, shape (1, contrast).

        A Student-t prior hardly shrinks an outlier, so its factor is near 0. The rest are 1.
        """
        score, precision = self._build_normal_equations(scale)
        residuals = self.estimates - np.linalg.solve(precision, score) @ self.design
        is_outlier = residuals**2 > _OUTLIER_Z_SCORE**2 * self.sampling_variance
        return np.where(is_outlier, _OUTLIER_PRIOR_PRECISION_FACTOR, 1.0)

    def to_stan_data(self, prefix: str, scale: float) -> dict[str, FloatArray]:
        """Return Stan's `PREFIX_main_*` data.

        The main effects are rotated to be uncorrelated in the posterior, which preserves their
        independent normal prior.
        """
        _, precision = self._build_normal_equations(scale)
        design = np.linalg.eigh(precision).eigenvectors.T @ self.design
        weighted_design = design / (self.sampling_variance + scale**2)
        estimator = weighted_design.T / (weighted_design * design).sum(axis=1)
        return {
            f"{prefix}_main_design": design,
            f"{prefix}_main_estimator": estimator,
            f"{prefix}_main_sampling_variance": self.sampling_variance @ estimator**2,
            f"{prefix}_main_variance_coefficient": (estimator**2).sum(axis=0, keepdims=True),
        }

    def _build_normal_equations(self, scale: FloatArray | float) -> tuple[FloatArray, FloatArray]:
        """Return the main effects' score at zero and their posterior precision."""
        weighted_design = self.design / (self.sampling_variance + scale**2)
        prior_precision = np.eye(len(self.design)) / self.prior_sd**2
        precision = weighted_design @ self.design.T + prior_precision
        return weighted_design @ self.estimates[0], precision
