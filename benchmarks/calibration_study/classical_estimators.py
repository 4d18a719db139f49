"""The classical estimators whose 95% intervals are the reference for the model's interval width."""

import numpy as np
import polars as pl
from scipy import stats

from beyondmeans.arrays import FloatArray


class RobustLeastSquares:
    """Weighted least squares with design-based standard errors.

    With strata, the variance is that of two sampling units in each stratum. Otherwise it is CR2,
    which for independent rows is HC2, with the degrees of freedom of Bell and McCaffrey (2002).

    Args:
        rows: The response `y`, and optionally `weight`, `unit` and `stratum`.
        design_matrix: Shape (row, coefficient).
    """

    def __init__(self, rows: pl.DataFrame, design_matrix: FloatArray) -> None:
        root_weights = np.ones(len(rows))
        if "weight" in rows:
            root_weights = np.sqrt(rows["weight"].to_numpy())
        x = design_matrix * root_weights[:, None]
        y = rows["y"].to_numpy() * root_weights
        self._rows = rows
        self._x = x
        self._inverse_gram = np.linalg.inv(x.T @ x)
        self._residuals = y - x @ self._inverse_gram @ x.T @ y
        self.coefficients = self._inverse_gram @ x.T @ y

    def compute_interval_width(self, contrast: FloatArray) -> float:
        """Return the width of the 95% interval of `contrast @ coefficients`."""
        influence = self._x @ self._inverse_gram @ contrast
        if "unit" not in self._rows:
            se, degrees_of_freedom = self._estimate_hc2_error(influence)
        elif "stratum" in self._rows:
            se, degrees_of_freedom = self._estimate_stratified_error(influence)
        else:
            se, degrees_of_freedom = self._estimate_cr2_error(influence)
        return 2 * stats.t.ppf(0.975, degrees_of_freedom) * se

    def _estimate_hc2_error(self, influence: FloatArray) -> tuple[float, float]:
        leverages = ((self._x @ self._inverse_gram) * self._x).sum(axis=1)
        variance = influence**2 @ (self._residuals**2 / (1 - leverages))
        return variance**0.5, (influence @ influence) ** 2 / (influence**4).sum() - 2

    def _estimate_stratified_error(self, influence: FloatArray) -> tuple[float, float]:
        unit_totals = np.bincount(self._rows["unit"].to_numpy(), influence * self._residuals)
        differences = np.diff(unit_totals.reshape(-1, 2)).ravel()
        return np.sqrt(differences @ differences), len(differences)

    def _estimate_cr2_error(self, influence: FloatArray) -> tuple[float, float]:
        x = self._x
        units = self._rows["unit"].to_numpy()
        adjusted_influence = np.zeros((len(units), units.max() + 1))
        for unit in np.unique(units):
            in_unit = units == unit
            hat_block = x[in_unit] @ self._inverse_gram @ x[in_unit].T
            eigenvalues, eigenvectors = np.linalg.eigh(np.eye(in_unit.sum()) - hat_block)
            inverse_root = eigenvectors / np.sqrt(eigenvalues) @ eigenvectors.T
            adjusted_influence[in_unit, unit] = inverse_root @ influence[in_unit]
        residualized = adjusted_influence - x @ self._inverse_gram @ x.T @ adjusted_influence
        eigenvalues = np.linalg.eigvalsh(residualized.T @ residualized)
        se = float(np.linalg.norm(self._residuals @ adjusted_influence))
        return se, eigenvalues.sum() ** 2 / (eigenvalues @ eigenvalues)


def estimate_mmrm_means(rows: pl.DataFrame) -> FloatArray:
    """Return the means of a mixed model for repeated measures (MMRM), by arm and then time point.

    Under monotone dropout, the model is a regression of each time point on the arm and on the
    earlier time points.
    """
    wide_rows = rows.pivot("week", index=["unit", "arm"], values="y")
    scores = wide_rows.drop("unit", "arm").to_numpy()
    arms = wide_rows["arm"].rank("dense").to_numpy() - 1
    for time_point in range(1, scores.shape[1]):
        x = np.column_stack([np.eye(2)[arms], scores[:, :time_point]])
        is_observed = ~np.isnan(scores[:, time_point])
        coefficients = np.linalg.lstsq(x[is_observed], scores[is_observed, time_point])[0]
        scores[~is_observed, time_point] = x[~is_observed] @ coefficients
    return np.concatenate([scores[arms == arm].mean(axis=0) for arm in (0, 1)])
