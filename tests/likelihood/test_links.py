"""Compares the link functions with SciPy, quadrature and 400-digit arithmetic."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy import integrate, stats

from beyondmeans.likelihood import links

SCIPY_DISTRIBUTIONS = {
    "logit": stats.logistic,
    "probit": stats.norm,
    "cloglog": stats.gumbel_l,
    "loglog": stats.gumbel_r,
}
DECIMAL_CDFS = {
    "logit": lambda x: 1 / (1 + (-x).exp()),
    "cloglog": lambda x: 1 - (-x.exp()).exp(),
    "loglog": lambda x: (-(-x).exp()).exp(),
}
POINTS = np.linspace(-3, 3, 13)


@pytest.mark.parametrize("link", SCIPY_DISTRIBUTIONS)
def test_cdf_matches_scipy(link):
    expected = SCIPY_DISTRIBUTIONS[link].cdf(POINTS)
    assert links.cdf(POINTS, link) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("link", SCIPY_DISTRIBUTIONS)
def test_quantile_inverts_the_scipy_cdf(link):
    probabilities = SCIPY_DISTRIBUTIONS[link].cdf(POINTS)
    assert links.quantile(probabilities, link) == pytest.approx(POINTS, abs=1e-7)


@pytest.mark.parametrize("link", SCIPY_DISTRIBUTIONS)
def test_log_cell_probability_matches_scipy_for_an_infinite_bound(link):
    distribution = SCIPY_DISTRIBUTIONS[link]
    lower_tails = links.log_cell_probability(-np.inf, POINTS, link)
    upper_tails = links.log_cell_probability(POINTS, np.inf, link)
    assert lower_tails == pytest.approx(distribution.logcdf(POINTS))
    assert upper_tails == pytest.approx(distribution.logsf(POINTS))


@pytest.mark.parametrize("width", [1e-9, 0.5, 30])
@pytest.mark.parametrize(
    ("link", "lower"),
    [("logit", lower) for lower in (-800, -40, 0, 40, 800)]
    + [("cloglog", lower) for lower in (-800, -41, -39, 0, 6.5)]
    + [("loglog", lower) for lower in (-6.5, 0, 39, 41, 800)],
)
def test_log_cell_probability_matches_400_digit_arithmetic(link, lower, width):
    upper = lower + width
    cdf = DECIMAL_CDFS[link]
    with localcontext(prec=400):
        expected = float((cdf(Decimal(upper)) - cdf(Decimal(lower))).ln())
    assert links.log_cell_probability(lower, upper, link) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("lower", [6, 40, 500])
def test_log_cell_probability_matches_quadrature_in_both_normal_tails(lower):
    upper = lower + 0.1
    relative_area, _ = integrate.quad(lambda t: np.exp(-lower * t - t * t / 2), 0, 0.1)
    expected = stats.norm.logpdf(lower) + np.log(relative_area)
    actual = links.log_cell_probability([lower, -upper], [upper, -lower], "probit")
    assert actual == pytest.approx([expected, expected], rel=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("link", SCIPY_DISTRIBUTIONS)
def test_log_cell_probability_handles_unbounded_empty_and_reversed_cells(link):
    lower = [-np.inf, -np.inf, 1, np.inf, 2]
    upper = [np.inf, -np.inf, 1, np.inf, 1]
    expected = [0, -np.inf, -np.inf, -np.inf, np.nan]
    np.testing.assert_array_equal(links.log_cell_probability(lower, upper, link), expected)


def test_cdf_rejects_an_unknown_link():
    with pytest.raises(ValueError, match=r"`link`.*'cauchit'.*logit"):
        links.cdf(0, "cauchit")
