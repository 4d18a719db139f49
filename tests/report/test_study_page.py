import re
import shutil
from dataclasses import fields, replace
from functools import cache
from html import unescape
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

from beyondmeans.counts import CellCounts, MarginalCounts, ScoreScale
from beyondmeans.diagnostics.predictive import compute_predictive_checks
from beyondmeans.preprocessing.entry import preprocess_frame
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.report.figures.catalog import build_figures
from beyondmeans.report.study_page import render_study
from beyondmeans.results import StudyResults
from dirichlet import (
    make_config,
    make_diagnostics_table,
    make_fit_metadata,
    make_study_results,
    sample_dirichlet_posterior,
    simulate_counts,
    simulate_replicates,
)

LONG_LABEL_PREFIX = "Participants who were assigned to the waiting-list control condition in wave "
SPECIAL_LABELS = [
    "<b>",
    "$10k-$20k",
    "=1+1",
    "東京都に住んでいる二十代の大学生および大学院生",
    LONG_LABEL_PREFIX + "one",
    LONG_LABEL_PREFIX + "two",
]
SITES = [f"University {letter}" for letter in "ABCDEFGHIJKL"]

# Returns the texts of figures that extend beyond their figure or overlap another text.
FIND_OVERLAPS_SCRIPT = """() => [...document.querySelectorAll("svg")].flatMap(svg => {
  const frame = svg.getBoundingClientRect();
  const texts = [...svg.querySelectorAll("text")]
    .map(text => [text.textContent, text.getBoundingClientRect()]);
  const getOverlapX = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left);
  const getOverlapY = (a, b) => Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
  return texts.filter(([, box], index) =>
    getOverlapX(box, frame) < box.width - 1 ||
    getOverlapY(box, frame) < box.height - 2 ||
    texts.slice(0, index).some(([, earlierBox]) =>
      getOverlapX(box, earlierBox) > 1 && getOverlapY(box, earlierBox) > 3)
  ).map(([text]) => svg.closest("figure").id + ": " + text);
})"""


def make_special_label_study():
    contrasts = {'../"><i>': {"first": SPECIAL_LABELS[:2], "second": SPECIAL_LABELS[2]}}
    counts = simulate_counts(SPECIAL_LABELS, ScoreScale(9, 1, 5))
    return make_study_results(counts, contrasts=contrasts, cutoffs=[2], smallest_effect=0.2)


def make_many_group_study():
    labels = [f"Film {index}" for index in range(42)]
    return make_study_results(simulate_counts(labels, ScoreScale(1, 1, 5)), 25)


def make_two_respondent_study():
    return make_study_results(CellCounts.from_table([[1, 0], [0, 1]]), 25, cutoffs=[2])


def make_adjusted_study():
    counts = replace(simulate_counts("ab"), terms=("age",), regressors=np.ones((2, 1)))
    results = make_study_results(counts, 25, covariates=["age"], quantiles=[])
    row = {"term": "age", "estimate": 0.00123, "sd": 0.001, "lower": -0.001, "upper": 0.003}
    row |= {"mle": None, "mle_se": None, "note": "x", "p_same_slope": 0.5}
    results.tables["coefficients"] = pl.DataFrame([row])
    return results


def make_misfit_study():
    """Return a study whose predictive checks use the posterior of different data."""
    counts = CellCounts.from_table([[10, 20, 170], [100, 80, 20]], groups=("low", "high"))
    results = make_study_results(counts)
    different_counts = CellCounts.from_table([[100, 80, 20]] * 2)
    replicates = simulate_replicates(sample_dirichlet_posterior(different_counts), different_counts)
    results.tables.update(compute_predictive_checks(replicates, counts, results.config))
    return results


def make_unconverged_study():
    config = make_config()
    counts = simulate_counts("ab")
    traces = {"intercept": np.arange(4.0)[:, None] * np.ones(50)}
    return StudyResults(
        "unconverged",
        config,
        PreprocessingResult(counts, row_count=127),
        "No convergence.",
        tables={"diagnostics": make_diagnostics_table("R-hat is 1.9.")},
        fit_metadata=make_fit_metadata(counts, config, traces),
    )


def make_unreadable_study():
    failure = "No <x>."
    return StudyResults("unreadable", make_config(), PreprocessingResult(failure=failure), failure)


def make_reference_study():
    return make_study_results(
        simulate_counts("abc"),
        25,
        reference="a",
        smallest_effect=0.2,
        contrasts={"ends": {"first": ["a", "b"], "second": ["c"]}},
        quantiles=[],
    )


def make_multisite_study():
    contrasts = {"coast": {"first": SITES[:2], "second": SITES[2:]}}
    return make_study_results(simulate_counts(SITES), 25, contrasts=contrasts, quantiles=[])


def make_item_level_study():
    counts = CellCounts.from_table([[9, 8, 7, 6, 5], [1, 3, 5, 20, 30]], ScoreScale(2, 0, 2, "sum"))
    results = make_study_results(
        counts,
        items=["q1", "q2"],
        score=None,
        scale={"min": 0, "max": 2},
        reverse="q2",
        min_items=1,
        cutoffs=[2],
        title="A <trial>",
        score_label="Calm",
    )
    preprocessing = replace(
        results.preprocessing, item_rest_correlations={"q1": 0.5, "q2": 0.5}, cronbach_alpha=0.7
    )
    return replace(results, preprocessing=preprocessing)


def make_survey_study():
    """Return a weighted and clustered study with a covariate, a moderator and a recoded group."""
    rng = np.random.default_rng(0)
    row_count = 240
    frame = pl.DataFrame(
        {
            "group": np.repeat(["a", "private words"], row_count // 2),
            "score": rng.integers(1, 6, row_count),
            "school": np.arange(row_count) // 10,
            "weight": rng.uniform(1, 2, row_count),
            "age": rng.integers(20, 25, row_count),
            "income": rng.integers(1, 4, row_count),
        }
    )
    keys = {
        "recode": {"group": {"private words": "b"}},
        "where": {"age": {"min": 18}},
        "nested_in": ["school"],
        "weight": "weight",
        "covariates": ["income"],
        "moderated_by": "age",
        "quantiles": [],
    }
    [preprocessing] = preprocess_frame(frame, make_config(**keys))
    results = make_study_results(preprocessing.counts, 25, **keys)
    return replace(results, preprocessing=preprocessing, checksums={"survey.csv": "0123abcd"})


STUDY_FACTORIES = {
    "special_labels": make_special_label_study,
    "many_groups": make_many_group_study,
    "two_respondents": make_two_respondent_study,
    "adjusted": make_adjusted_study,
    "misfit": make_misfit_study,
    "unconverged": make_unconverged_study,
    "unreadable": make_unreadable_study,
    "reference": make_reference_study,
    "multisite": make_multisite_study,
    "item_level": make_item_level_study,
    "survey": make_survey_study,
}


# Rendering is slow, so tests share each study's results and report, and must not modify them.
@cache
def get_results(study):
    return STUDY_FACTORIES[study]()


@cache
def get_report(study):
    return render_study(get_results(study))


def extract_text(html):
    return " ".join(unescape(re.sub(r"<[^>]+>", "", html)).split())


def get_page_text(study):
    return extract_text(re.search("<main>.*</main>", get_report(study).html, re.DOTALL)[0])


def get_section_text(study, section_id):
    pattern = f'<section [^>]*id="{section_id}".*?</section>'
    return extract_text(re.search(pattern, get_report(study).html, re.DOTALL)[0])


@pytest.mark.parametrize("study", STUDY_FACTORIES)
def test_render_study_embeds_each_figure_once(study):
    report = get_report(study)
    assert list(report.figures) == list(build_figures(get_results(study)))
    assert sorted(re.findall('<figure id="figure-([^"]+)"', report.html)) == sorted(report.figures)


@pytest.mark.parametrize("study", STUDY_FACTORIES)
def test_render_study_gives_each_figure_a_caption_and_alt_text(study):
    report = get_report(study)
    assert report.html.count("<figcaption>") == len(report.figures)
    assert report.html.count('<svg role="img" aria-label=') == len(report.figures)


@pytest.mark.parametrize("study", STUDY_FACTORIES)
def test_render_study_links_only_to_unique_existing_ids(study):
    html = get_report(study).html
    ids = re.findall(r' id="([^"]+)"', html)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:href="|url\()#([^")]+)', html)) <= set(ids)


@pytest.mark.parametrize("study", STUDY_FACTORIES)
def test_render_study_shows_no_raw_missing_values(study):
    assert not re.search(r"\b(None|nan)\b", get_page_text(study))


def test_render_study_needs_only_shareable_data():
    results = get_results("survey")
    counts = results.group_counts
    marginal_counts = MarginalCounts(
        **{field.name: getattr(counts, field.name) for field in fields(MarginalCounts)}
    )
    shareable_results = replace(
        results,
        config=results.config.model_copy(update={"recode": {}, "where": {}}),
        preprocessing=replace(results.preprocessing, counts=None),
        marginal_counts=marginal_counts,
        checksums={},
    )
    assert render_study(shareable_results) == get_report("survey")


def test_render_study_keeps_special_labels_as_text_in_figures():
    svg = ElementTree.fromstring(get_report("special_labels").figures["groups"])
    assert set(SPECIAL_LABELS[:3]) <= set(svg.itertext())


def test_render_study_keeps_the_ends_of_long_labels_in_figures():
    svg = ElementTree.fromstring(get_report("special_labels").figures["groups"])
    assert {text[-8:] for text in svg.itertext()} >= {"wave one", "wave two"}


def test_render_study_escapes_labels_in_html():
    html = get_report("special_labels").html
    assert "<bdi>&lt;b&gt;</bdi>" in html
    assert '"><i>' not in html


def test_render_study_numbers_a_contrast_whose_name_is_unsafe_in_a_path():
    assert "contrast-1" in get_report("special_labels").figures


def test_render_study_keeps_a_six_group_page_under_two_megabytes():
    assert len(get_report("special_labels").html.encode()) < 2e6


def test_render_study_quotes_the_differences_table_in_the_findings():
    row = get_results("misfit").tables["differences"].row(0, named=True)
    expected = (
        f"The mean of “low” minus that of “high” is {row['estimate']:.2f} points (95% interval "
        f"{row['lower']:.2f} to {row['upper']:.2f}). The probability that “low” has the higher mean"
    )
    assert expected in get_section_text("misfit", "findings")


def test_render_study_lists_contrasts_before_differences_from_the_reference():
    text = get_page_text("reference")
    assert text.index("Contrast “ends”") < text.index("The mean of “b” minus that of “a”")


@pytest.mark.parametrize(
    ("study", "expected"),
    [
        ("reference", "The chance of a mean difference that matters"),
        ("reference", "The probability that it lies within ±0.2 is"),
        ("special_labels", "mean of 9 items, each scored 1 to 5"),
        ("special_labels", "normal(0, 5) for the int"),
        ("special_labels", "(seed 1,"),
        ("adjusted", "0.00123"),
        ("item_level", "A <trial>"),
        ("item_level", "score 3 or more"),
        ("item_level", "times the second"),
        ("item_level", "outside the interval of “Mean difference”"),
        ("item_level", "multinomial constant, 500.0"),
        ("item_level", "(Cronbach's α = .70). We reverse-scored q2."),
        ("item_level", "answered at least 1 of the items"),
        ("item_level", "Of 97 rows of data, we excluded 3: no group given (3)."),
        ("item_level", "Vehtari, A., Gelman, A., & Gabry, J. (2017)"),
        ("many_groups", "The figures show 40 of the 42 groups"),
        ("survey", "240 respondents from 24 units of “school”"),
        ("survey", "with the levels of school as the independent units"),
        ("survey", "We adjusted for income, age"),
        ("survey", "Moderation by age"),
    ],
)
def test_render_study_describes_the_config_and_data(study, expected):
    assert expected in get_page_text(study)


def test_render_study_labels_the_score_axis_from_the_config():
    assert ">Calm<" in get_report("item_level").figures["distributions"]


def test_render_study_abbreviates_a_long_list_of_groups_in_the_findings():
    expected = (
        "Contrast “coast”: The mean of “University A + University B” minus that of "
        "“University C + 9 more groups”"
    )
    assert expected in get_section_text("multisite", "findings")


def test_render_study_spells_out_only_an_abbreviated_operand():
    text = get_page_text("multisite")
    assert f"The second side is {' + '.join(SITES[2:])}." in text
    assert "first side is" not in text


@pytest.mark.parametrize(
    ("second_group", "has_prior"), [([0, 2, 1, 0, 0], True), ([0, 2, 0, 1, 0], False)]
)
def test_render_study_states_the_threshold_increment_prior_only_if_used(second_group, has_prior):
    counts = CellCounts.from_table([[9, 8, 7, 6, 5], second_group])
    html = render_study(make_study_results(counts, 25, quantiles=[])).html
    assert ("flat up to 4" in html) == has_prior


@pytest.mark.parametrize(("study", "disagrees"), [("misfit", True), ("two_respondents", False)])
def test_render_study_explains_a_verdict_that_disagrees_with_the_intervals(study, disagrees):
    assert ("the comparison is stricter" in get_section_text(study, "findings")) == disagrees


def test_render_study_plots_only_ranked_model_comparisons():
    text = get_page_text("special_labels")
    assert "Predicting a new respondent" in text
    assert "Predicting a new group" not in text


def test_render_study_blanks_the_differences_of_unranked_models():
    assert "null-model−302.0–––4.0" in get_page_text("special_labels")


def test_render_study_describes_a_misfit_in_the_status():
    status = get_section_text("misfit", "status")
    assert "does not reproduce the scores of 1 group" in status
    assert "In “low”, the mean is 2.80, where" in status


def test_render_study_puts_a_misfit_before_the_findings():
    text = get_page_text("misfit")
    assert text.index("not reproduce") < text.index("The mean of")


def test_render_study_reports_no_misfit_for_a_model_that_fits():
    assert "does not reproduce" not in get_section_text("special_labels", "status")


def test_render_study_names_the_covariates_in_the_findings():
    assert "adjusted for age" in get_section_text("adjusted", "findings")


@pytest.mark.parametrize(
    "figure_name", ["groups", "linear-means", "exceedance", "contrast", "shift", "tukey"]
)
def test_render_study_marks_adjusted_figures(figure_name):
    assert ", adjusted" in get_report("adjusted").figures[figure_name]


def test_render_study_compares_many_groups_with_the_largest():
    assert "Of the 41 comparisons with “Film 41”" in get_section_text("many_groups", "findings")


@pytest.mark.parametrize(
    ("study", "reason"), [("unreadable", "No <x>."), ("unconverged", "R-hat is 1.9.")]
)
def test_render_study_gives_the_reason_for_a_failure(study, reason):
    assert reason in get_page_text(study)


def test_render_study_plots_only_the_chains_of_an_unconverged_study():
    assert list(get_report("unconverged").figures) == ["chains"]


def test_build_figures_plots_the_estimates_of_the_groups_table():
    results = get_results("special_labels")
    mean_axes = build_figures(results)["groups"].axes[0]
    expected = results.tables["groups"].filter(measure="mean")["estimate"].to_list()
    assert mean_axes.lines[-1].get_xdata().tolist() == expected


def test_build_figures_displays_the_svg_of_the_report_in_a_notebook():
    figure = build_figures(get_results("special_labels"))["groups"]
    assert figure._repr_svg_() == get_report("special_labels").figures["groups"]


@pytest.mark.browser
@pytest.mark.parametrize("study", STUDY_FACTORIES)
def test_render_study_displays_offline_on_a_desktop_and_a_phone(study, tmp_path):
    path = tmp_path / "report.html"
    path.write_text(get_report(study).html.replace("<details>", "<details open>"), "utf-8")
    requests = []
    errors = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.message))
        page.goto(path.as_uri())
        assert page.evaluate(FIND_OVERLAPS_SCRIPT) == []
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert requests == [path.as_uri()]
    assert errors == []
