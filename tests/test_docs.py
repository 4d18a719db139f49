"""The manual's examples run, and its generated page and links are current."""

import re
import sys

import pytest

from beyondmeans.config.reference import render_config_reference
from projects import BEYONDMEANS, ROOT, run_command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read_code_blocks(page_name, language):
    text = (ROOT / "docs" / page_name).read_text("utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run_python(source, directory):
    return run_command([sys.executable, "-c", source], directory)


@pytest.fixture(scope="module")
def tutorial_directory(tmp_path_factory):
    """The example project, with the tutorial's first config."""
    directory = tmp_path_factory.mktemp("tutorial")
    run_command([*BEYONDMEANS, "init"], directory)
    (directory / "config/config.yaml").write_text(read_code_blocks("tutorial.md", "yaml")[0])
    return directory


@pytest.fixture(scope="module")
def tutorial_run_output(tutorial_directory):
    return run_command([*BEYONDMEANS, "run"], tutorial_directory)


@pytest.fixture(scope="module")
def python_page_output(tutorial_directory, tutorial_run_output):
    """What the examples of python.md print. They load the tutorial's results."""
    return run_python("\n".join(read_code_blocks("python.md", "python")), tutorial_directory)


def test_render_config_reference_matches_the_committed_page():
    assert (ROOT / "docs/config.md").read_text("utf-8") == render_config_reference()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_point_to_existing_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_check_counts_the_respondents_of_the_tutorial(tutorial_directory):
    output = run_command([*BEYONDMEANS, "check"], tutorial_directory)
    assert "survey: 277 respondents in 2 groups" in output


@pytest.mark.stan
def test_run_finishes_the_study_of_the_tutorial(tutorial_run_output):
    assert "Studies: 1 ok." in tutorial_run_output


@pytest.mark.stan
@pytest.mark.parametrize("expected_text", ["superiority", "null model"])
def test_python_examples_print_the_estimates_and_verdict(python_page_output, expected_text):
    assert expected_text in python_page_output


@pytest.mark.stan
@pytest.mark.usefixtures("python_page_output")
@pytest.mark.parametrize("file_name", ["distributions.pdf", "report.html"])
def test_python_examples_save_the_figure_and_report(tutorial_directory, file_name):
    assert (tutorial_directory / file_name).stat().st_size > 0


def test_likelihood_example_prints_the_documented_values(tmp_path):
    output = run_python(read_code_blocks("likelihood.md", "python")[0], tmp_path)
    assert "2.503" in output
    assert "-86.49" in output
