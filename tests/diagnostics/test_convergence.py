import numpy as np
import pytest

from beyondmeans.counts import CellCounts
from beyondmeans.diagnostics.convergence import check_convergence, compute_usable_ess
from beyondmeans.model.fit import ModelFit
from beyondmeans.model.fit_metadata import SamplerRun
from beyondmeans.model.posterior import Posterior
from fits import make_model

SHAPE = (4, 1000)
INTERCEPT, INDEPENDENT, ENERGY = np.random.default_rng(1).normal(size=(3, *SHAPE))
CONSTANT = np.ones(SHAPE)
ONE_CHAIN_SHIFTED = INDEPENDENT + np.array([[0], [0], [0], [0.5]])


def check_draws(moment_draws, intercept=INTERCEPT, **sample_stats):
    """Check a fit in which every group's mean and SD have the draws `moment_draws`."""
    counts = CellCounts.from_table([[1, 2], [2, 1]])
    default_stats = {"diverging": np.zeros(SHAPE), "energy": ENERGY, "tree_depth": np.ones(SHAPE)}
    moments = np.stack([moment_draws, moment_draws], axis=-1)
    variables = {"intercept": intercept, "group_mean": moments, "group_sd": moments}
    posterior = Posterior(counts, make_model(counts), variables, default_stats | sample_stats)
    return check_convergence(ModelFit(posterior, SamplerRun(1, 0.0, 4, 75, 1000, 0.8), {}))


def test_check_convergence_skips_a_constant_quantity():
    diagnostics = check_draws(CONSTANT)
    assert diagnostics.passed
    assert diagnostics.reason is None


def test_check_convergence_counts_treedepth_hits_without_failing():
    diagnostics = check_draws(INDEPENDENT, tree_depth=np.full(SHAPE, 10))
    assert diagnostics.passed
    assert diagnostics.treedepth_hits == 4000


@pytest.mark.parametrize(
    ("draws", "sample_stats", "criterion"),
    [
        (ONE_CHAIN_SHIFTED, {}, "R-hat"),
        (np.repeat(INDEPENDENT[:, :50], 20, axis=1), {}, "bulk ESS"),
        (np.repeat(INDEPENDENT[:, :50], 20, axis=1), {}, "tail ESS"),
        (INDEPENDENT, {"diverging": np.eye(1, 1000)}, "1 of the draws diverged"),
        (INDEPENDENT, {"energy": ENERGY.cumsum(axis=1)}, "E-BFMI"),
    ],
)
def test_check_convergence_names_the_failed_criterion(draws, sample_stats, criterion):
    diagnostics = check_draws(draws, **sample_stats)
    assert not diagnostics.passed
    assert criterion in diagnostics.reason


def test_check_convergence_fails_if_all_quantities_are_constant():
    assert not check_draws(CONSTANT, intercept=CONSTANT).passed


def test_compute_usable_ess_tolerates_one_percent_divergences():
    sample_stats = {"diverging": np.arange(4000) < 40}
    assert compute_usable_ess(sample_stats, INDEPENDENT) == pytest.approx(4000, rel=0.15)


@pytest.mark.parametrize(
    ("draws", "divergence_count"),
    [(INDEPENDENT, 41), (INDEPENDENT + np.arange(4)[:, None], 0), (INDEPENDENT[:2, :20], 0)],
    ids=["divergences", "rhat", "ess"],
)
def test_compute_usable_ess_returns_none_beyond_a_limit(draws, divergence_count):
    assert compute_usable_ess({"diverging": np.arange(4000) < divergence_count}, draws) is None
