"""The preconditioned Stan program samples the posterior of the model that docs/model.md defines."""

from pathlib import Path

import cmdstanpy
import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats
from scipy.special import expit, softmax

from beyondmeans.backends.toolchain import ensure_executable
from beyondmeans.counts import CellCounts, ScoreScale
from beyondmeans.model.basis import build_increment_basis, compute_i_splines
from fits import fit_counts, make_counts_with_covariate
from item_response import Questionnaire

pytestmark = pytest.mark.stan

# Some are narrower than the defaults, so that draws from the prior often fit the data.
PRIORS = {
    "intercept": 1,
    "weights": 0.6,
    "location": 0.7,
    "location_scale": 0.5,
    "spread": 0.5,
    "shape": 0.6,
    "heaping": 0.5,
    "coefficients": 2.5,
}
BATCH_SIZE = 50_000
CHAIN_COUNT = 4


class PriorBatch:
    """Draws from the prior, straight from the model's equations, with their importance weights.

    Attributes:
        draws: Scalar quantities by name, shape (draw,).
        log_weights: The log-likelihood, plus the log prior of any narrow groups.
    """

    def __init__(self, rng, counts, model_name, variant):
        self.rng = rng
        self.counts = counts
        self.model_name = model_name
        self.variant = variant
        self.group_count, self.score_count = counts.table.shape
        self.basis = build_increment_basis(self.score_count, variant)

        self.draws = {"intercept": PRIORS["intercept"] * self.draw_normal()}
        sigma = self.draw_sigma("weight_scale", PRIORS["weights"])
        spline_coefficients = sigma[:, None] * abs(self.draw_normal(self.basis.shape[1]))
        location = self.draw_location()
        increments = self.draw_increments(spline_coefficients)
        thresholds = self.compute_thresholds(spline_coefficients, increments, location)
        self.log_weights = self.compute_log_likelihood(thresholds, self.draw_linear_predictor())
        if model_name != "null":
            narrow_increments = increments[:, counts.is_narrow]
            self.log_weights -= np.logaddexp(0, 2 * (narrow_increments - 4)).sum(axis=(1, 2)) / 4
        self.draws["first_threshold"] = thresholds[:, 0, 0]
        self.draws["last_log_increment"] = np.log(increments[:, -1, -1])

    def draw_normal(self, *shape):
        return self.rng.normal(size=(BATCH_SIZE, *shape))

    def draw_sigma(self, name, prior_scale):
        self.draws[name] = prior_scale * abs(self.draw_normal())
        return self.draws[name]

    def draw_main_effects(self, prior_sd):
        total = np.zeros((BATCH_SIZE, self.group_count))
        for levels in self.counts.factors.values():
            total += self.draw_normal(self.group_count)[:, [levels.index(x) for x in levels]]
        return center_and_scale(total, prior_sd)

    def draw_location(self):
        counts = self.counts
        if self.model_name == "null":
            return np.zeros((BATCH_SIZE, self.group_count))
        if self.group_count < 5:
            return center_and_scale(self.draw_normal(self.group_count), PRIORS["location"])
        sigma = self.rng.rayleigh(PRIORS["location_scale"], BATCH_SIZE)
        self.draws["location_scale"] = sigma
        location = center_and_scale(self.rng.standard_t(3, (BATCH_SIZE, self.group_count)), sigma)
        location += self.draw_main_effects(PRIORS["location"])
        if counts.terms:
            covariate = np.repeat(counts.regressors[:, 0], counts.pattern_weights.astype(int))
            by_group = np.split(stats.zscore(covariate), counts.group_sizes.cumsum()[:-1])
            effects = np.outer(self.draw_normal(), [values.mean() for values in by_group])
            location += center_and_scale(effects, PRIORS["location"])
        return location

    def draw_log_scale_and_shape(self):
        effects = np.zeros((BATCH_SIZE, self.group_count, self.basis.shape[1]))
        if self.model_name == "unpooled":
            effects += center_and_scale(self.draw_normal(self.group_count, 1), PRIORS["spread"])
            effects += center_and_scale(self.draw_normal(*effects.shape[1:]), PRIORS["shape"])
        if self.model_name == "full":
            sigma = self.draw_sigma("spread_scale", PRIORS["spread"])
            residuals = self.rng.standard_t(3, (BATCH_SIZE, self.group_count, 1))
            effects += center_and_scale(residuals, sigma)
            effects += self.draw_main_effects(PRIORS["spread"])[..., None]
            if self.score_count > 3:
                sigma = self.draw_sigma("shape_scale", PRIORS["shape"])
                effects += center_and_scale(self.draw_normal(*effects.shape[1:]), sigma)
        return effects

    def draw_increments(self, spline_coefficients):
        factors = np.exp(self.draw_log_scale_and_shape().clip(max=20))
        increments = (spline_coefficients[:, None] * factors) @ self.basis.T
        if self.score_count > 20 and self.variant == "extended":
            sigma = self.draw_sigma("heaping_scale", PRIORS["heaping"])
            increments *= np.exp(sigma[:, None, None] * self.draw_normal(1, self.score_count - 2))
        return increments

    def compute_thresholds(self, spline_coefficients, increments, location):
        intercept = self.draws["intercept"][:, None]
        if self.variant == "published":  # only its null model is tested this way
            splines = compute_i_splines(self.score_count) - 0.5
            shared = spline_coefficients @ splines.T - intercept
            return np.repeat(shared[:, None], self.group_count, axis=1)
        cumulative = np.pad(increments.cumsum(axis=2), [(0, 0), (0, 0), (1, 0)])
        totals = self.counts.table.sum(axis=0) + 0.5 / self.score_count
        anchor = np.average(cumulative, axis=2, weights=totals[:-1] + totals[1:])
        return cumulative - (anchor + intercept + location)[..., None]

    def draw_linear_predictor(self):
        counts = self.counts
        if not counts.terms:
            return np.zeros((BATCH_SIZE, len(counts.regressors)))
        coefficient = PRIORS["coefficients"] * self.draw_normal() / counts.covariate_sds[0]
        self.draws["coefficient"] = coefficient
        return np.outer(coefficient, counts.regressors[:, 0] - counts.covariate_means[0])

    def compute_log_likelihood(self, thresholds, linear_predictor):
        counts = self.counts
        cumulative = expit(thresholds[:, counts.pattern_group] - linear_predictor[..., None])
        probabilities = np.diff(cumulative, prepend=0, append=1)
        cell_probabilities = probabilities[:, counts.cell_pattern, counts.cell_score]
        return np.log(cell_probabilities + 1e-300) @ counts.count


def center_and_scale(draws, scale):
    """Subtract the mean over groups (axis 1), and multiply by a scalar or by each draw's scale."""
    return ((draws - draws.mean(axis=1, keepdims=True)).T * scale).T


def tabulate_scores(*group_scores, score_count, **factors):
    table = [np.bincount(scores, minlength=score_count) for scores in group_scores]
    factors = {column: tuple(levels) for column, levels in factors.items()}
    return CellCounts.from_table(table, factors=factors)


def assert_equal_means(weighted_values, weights, draws, name):
    """Compare an importance sampling estimate with MCMC draws, within four standard errors."""
    expected = weights @ weighted_values
    variance = weights**2 @ (weighted_values - expected) ** 2 + array_stats.mcse(draws) ** 2
    assert abs(draws.mean() - expected) < 4 * np.sqrt(variance), name


TWO_GROUPS = CellCounts.from_table([[6, 3, 1, 0, 1], [0, 1, 2, 2, 1]])
CASES = {
    "two groups": (TWO_GROUPS, "full", "extended"),
    "fixed priors": (TWO_GROUPS, "unpooled", "extended"),
    "three scores": (CellCounts.from_table([[5, 2, 1], [1, 4, 2], [0, 1, 1]]), "full", "extended"),
    "narrow groups": (
        tabulate_scores([8], [8], [0], [21], [13], score_count=22),
        "full",
        "extended",
    ),
    "shift": (
        tabulate_scores([0, 1, 1], [2, 3], [1], [3, 2], [0, 2], score_count=4),
        "shift",
        "extended",
    ),
    "crossed columns": (
        tabulate_scores(
            [0, 1], [2, 2, 3], [1], [3, 0], [0, 2], score_count=4, a="xxyyy", b="12123"
        ),
        "full",
        "extended",
    ),
    "heaping": (tabulate_scores([3, 8, 8, 8, 4], [9, 12, 8], score_count=22), "null", "extended"),
    "published": (tabulate_scores([0, 1, 1, 2, 5], [1, 3, 2], score_count=8), "null", "published"),
    "covariate": (
        make_counts_with_covariate(
            [[[3, 1, 0, 0], [1, 1, 1, 0]], [[1, 1, 0, 0], [0, 1, 1, 2]]], [20, 50]
        ),
        "full",
        "extended",
    ),
    "mean covariates": (
        make_counts_with_covariate(
            [
                [[3, 0, 0], [0, 0, 0]],
                [[2, 0, 0], [0, 0, 0]],
                [[0, 0, 0], [0, 0, 3]],
                [[0, 0, 0], [0, 0, 2]],
                [[0, 1, 0], [0, 1, 0]],
            ],
            [20, 50],
        ),
        "full",
        "extended",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_fit_model_matches_importance_sampling_from_the_prior(case):
    counts, model_name, variant = CASES[case]
    rng = np.random.default_rng(1)
    is_large = counts.table.size > 100 or len(counts.regressors) > 5
    batch_count = 16 if is_large else 6  # fewer draws from a larger prior fit the data
    batches = [PriorBatch(rng, counts, model_name, variant) for _ in range(batch_count)]
    weights = softmax(np.concatenate([batch.log_weights for batch in batches]))
    assert 1 / (weights @ weights) > 1000

    fit = fit_counts(counts, model_name, variant=variant, priors=PRIORS, sampler={"draws": 2000})
    posterior = fit.posterior
    last_increments = posterior.compute_increments(posterior.model.block_count - 1)[..., -1]
    posterior_draws = posterior.variables | {
        "first_threshold": posterior.variables["first_threshold"][..., 0],
        "last_log_increment": np.log(last_increments),
    }

    names = batches[0].draws.keys()
    posterior_scales = {name for name in posterior_draws if name.endswith("_scale")}
    assert posterior_scales == {name for name in names if name.endswith("_scale")}
    for name in names:
        prior_values = np.concatenate([batch.draws[name] for batch in batches])
        draws = posterior_draws[name].reshape(CHAIN_COUNT, -1).astype(float)
        mean = weights @ prior_values
        assert_equal_means(prior_values, weights, draws, name)
        assert_equal_means(abs(prior_values - mean), weights, abs(draws - mean), name)


def assert_equal_distributions(actual, expected):
    """Compare the means and SDs of two sets of draws of shape (..., draw), chains concatenated."""
    actual_mcse = array_stats.mcse(actual.reshape(*actual.shape[:-1], CHAIN_COUNT, -1))
    expected_mcse = array_stats.mcse(expected.reshape(*expected.shape[:-1], CHAIN_COUNT, -1))
    difference = actual.mean(axis=-1) - expected.mean(axis=-1)
    assert (abs(difference) < 4 * np.hypot(actual_mcse, expected_mcse)).all()
    np.testing.assert_allclose(actual.std(axis=-1), expected.std(axis=-1), rtol=0.15)


@pytest.mark.parametrize(
    ("model_name", "partition"), [("full", [0, 1, 2]), ("clustered-c", [0, 0, 1])]
)
def test_fit_model_matches_the_plain_stan_program_of_the_published_model(model_name, partition):
    rng = np.random.default_rng(3)
    questionnaire = Questionnaire(ScoreScale(3, 1, 5))
    table = np.array([questionnaire.simulate_counts(rng, 40, mean) for mean in (-0.6, -0.3, 0.2)])
    clusters = {"c": {"a": ["1", "2"], "b": ["3"]}}
    posterior = fit_counts(table, model_name, variant="published", clusters=clusters).posterior

    blocks = range(max(partition) + 1)
    block_table = np.array([table[np.equal(partition, block)].sum(axis=0) for block in blocks])
    splines = compute_i_splines(13) - 0.5
    source = Path(__file__).parents[2] / "benchmarks/baseline/published.stan"
    run = cmdstanpy.CmdStanModel(exe_file=ensure_executable(source)).sample(
        {"G": len(blocks), "J": 13, "K": 10, "counts": block_table, "basis": splines},
        inits=0.5,
        adapt_delta=0.95,
        iter_warmup=500,
        seed=1,
        show_progress=False,
    )
    reference = run.stan_variables()
    factors = np.exp(reference["sigma1"][:, None, None] * reference["z"])
    spline_coefficients = reference["gamma"][:, None] * factors
    thresholds = spline_coefficients @ splines.T - reference["beta0"][:, None, None]

    for block in blocks:
        assert_equal_distributions(posterior.compute_thresholds(block).T, thresholds[:, block].T)
    reference_names = {"intercept": "beta0", "weight_scale": "sigma0", "shape_scale": "sigma1"}
    for name, draws in posterior.hyperparameters.items():
        assert_equal_distributions(draws.ravel(), reference[reference_names[name]])
