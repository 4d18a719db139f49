import os
import re
import subprocess
import sys

import numpy as np
import pytest

from beyondmeans.backends import cmdstan
from beyondmeans.backends.cmdstan import CmdStanBackend
from beyondmeans.backends.protocol import MIN_LOG_DENSITY
from beyondmeans.counts import CellCounts
from beyondmeans.errors import BeyondMeansError
from fits import fit_counts, make_counts_with_covariate, make_stan_data

pytestmark = pytest.mark.stan

FIT_SCRIPT = """
from beyondmeans.backends.retries import fit_model
from beyondmeans.config.modeling import ModelingConfig
from beyondmeans.counts import CellCounts
from beyondmeans.model.specification import plan_models

counts = CellCounts.from_table([[10, 20], [25, 12]])
for threads in (1, 4):
    fit = fit_model(counts, plan_models(counts, ModelingConfig())[0], threads)
    print(float(fit.posterior.variables["intercept"][-1, -1]))
"""


@pytest.fixture(scope="module", params=["binary", "splines and a covariate"])
def data_and_draws(request):
    if request.param == "binary":
        counts = CellCounts.from_table([[3, 1], [2, 4]])
    else:
        tables = np.random.default_rng(6).poisson(2, (6, 3, 25))
        counts = make_counts_with_covariate(tables, [3, 4, 9])
    return make_stan_data(counts), fit_counts(counts).posterior.unconstrained_draws


def test_compute_log_density_equals_that_of_the_sampler(data_and_draws):
    data, draws = data_and_draws
    log_density = CmdStanBackend().compute_log_density(data, draws.to_matrix())
    assert log_density == pytest.approx(draws.log_density.ravel(), abs=0.01)


def test_compute_log_density_returns_the_minimum_on_overflow(data_and_draws):
    data, draws = data_and_draws
    points = draws.to_matrix()[:2] + np.array([[1e9], [0]])
    log_density = CmdStanBackend().compute_log_density(data, points)
    assert log_density == pytest.approx([MIN_LOG_DENSITY, draws.log_density[0, 1]], abs=0.01)


def test_compute_gradient_matches_finite_differences(data_and_draws):
    data, draws = data_and_draws
    backend = CmdStanBackend()
    points = draws.values[0].astype(float)
    step = 0.1 * np.eye(len(draws.names))[1]
    forward = backend.compute_log_density(data, points + step)
    backward = backend.compute_log_density(data, points - step)
    gradient = backend.compute_gradient(data, points, [1])[:, 0]
    assert gradient == pytest.approx((forward - backward) / 0.2, abs=0.05)


def test_get_versions_names_cmdstan_and_cmdstanpy():
    versions = CmdStanBackend().get_versions()
    assert versions.keys() == {"CmdStan", "cmdstanpy"}
    assert re.fullmatch(r"\d+\.\d+\.\d+", versions["CmdStan"])


@pytest.mark.parametrize("name", ["Smith, J.", "long name " * 20], ids=["comma", "long"])
def test_sample_gives_the_same_draws_in_an_unusual_temporary_directory(tmp_path, name):
    # In a new process, since cmdstanpy reads TMPDIR when it is imported.
    directory = tmp_path / name
    directory.mkdir()
    output = subprocess.check_output(
        [sys.executable, "-c", FIT_SCRIPT], env=os.environ | {"TMPDIR": str(directory)}, text=True
    )
    expected = fit_counts([[10, 20], [25, 12]]).posterior.variables["intercept"][-1, -1]
    assert [float(line) for line in output.split()] == [expected, expected]


def test_sample_reports_an_unusable_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(cmdstan, "gettempdir", lambda: str(tmp_path / "missing"))
    with pytest.raises(BeyondMeansError, match="TMPDIR"):
        fit_counts([[10, 20], [25, 12]])
