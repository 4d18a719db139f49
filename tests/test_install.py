"""The package works outside the checkout, installed in a virtual environment of its own."""

import sys
import venv
import zipfile

import pytest

from projects import ROOT, read_files, run_command

pytestmark = pytest.mark.install

SINGLE_STUDY_CONFIG = """
studies:
  simulated:
    data: simulated.csv
    group: gender
    items: [item1, item2]
    scale: {min: 1, max: 5}
"""
ARVIZ_SCRIPT = """
import arviz, beyondmeans
comparison = beyondmeans.load("results/studies/simulated").comparison
assert comparison.filter(criterion="loo")["reliable"].all()
loo = arviz.loo(arviz.from_netcdf("results/studies/simulated/fits/full.nc"), pointwise=True)
assert loo.n_data_points == 2
"""


def run_isolated(command, directory):
    """Run a command without PYTHONPATH, which could put the checkout before the installation."""
    return run_command(command, directory, PYTHONPATH="")


@pytest.fixture(scope="module")
def wheel_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_isolated([sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT], directory)
    (path,) = directory.glob("*.whl")
    return path


@pytest.fixture(scope="module", params=["wheel", "git"])
def bin_directory(request, tmp_path_factory):
    """The executables of a new virtual environment, with the package installed from one source."""
    requirement = f"git+{ROOT.as_uri()}"
    if request.param == "wheel":
        requirement = request.getfixturevalue("wheel_path")
    directory = tmp_path_factory.mktemp("environment")
    venv.create(directory, with_pip=True)
    run_isolated([directory / "bin/pip", "install", "--quiet", requirement], directory)
    return directory / "bin"


@pytest.fixture
def example_directory(bin_directory, tmp_path):
    directory = tmp_path / "path with spaces"
    directory.mkdir()
    run_isolated([bin_directory / "beyondmeans", "init"], directory)
    return directory


@pytest.mark.parametrize(
    "pattern",
    [
        "workflow/Snakefile",
        "workflow/rules/*.smk",
        "workflow/schemas/config.schema.json",
        "workflow/profiles/*/config.yaml",
        "config/config.schema.json",
        "config/config.yaml",
        "config/*.csv",
        "stan/*.stan*",
        "reports/templates/**/*.html",
    ],
)
def test_wheel_bundles_the_files_that_are_not_python(wheel_path, pattern):
    expected = read_files(ROOT, pattern)
    assert expected
    with zipfile.ZipFile(wheel_path) as archive:
        assert {name: archive.read(f"beyondmeans/_bundle/{name}") for name in expected} == expected


def test_installed_command_exports_the_effects_of_the_example(bin_directory, example_directory):
    run_isolated([bin_directory / "beyondmeans", "run", "--", "meta"], example_directory)
    assert (example_directory / "results/meta/effects.csv").is_file()


@pytest.mark.stan
def test_installed_command_stores_fits_that_arviz_reads(bin_directory, example_directory):
    (example_directory / "config/config.yaml").write_text(SINGLE_STUDY_CONFIG)
    output = run_isolated([bin_directory / "beyondmeans", "run"], example_directory)
    assert "Studies: 1 ok." in output
    run_isolated([bin_directory / "python", "-c", ARVIZ_SCRIPT], example_directory)
