"""The Python interface: `analyze`, `load`, and the `Analysis` that they return."""

import html
import shutil

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit

import beyondmeans
from beyondmeans.io.storage.manifests import OutputConflictError
from beyondmeans.io.storage.study_files import TABLE_SCHEMAS
from projects import QUICK_STUDY, SimulatedProject

KEYS = {"group": "arm", "score": "y", "scale": {"min": 0, "max": 4}, "reference": "control"}
THRESHOLDS = np.array([[-1.5], [-0.5], [0.5], [1.5]])
ROW_COUNT = 600
AGE_COEFFICIENT = 0.1
TREATMENT_EFFECT = 0.3


def compute_age_effect(age):
    return AGE_COEFFICIENT * (age - 40)


def compute_true_mean_difference(frame):
    """Return the average treatment effect on the score, over the ages in `frame`."""
    control_logits = compute_age_effect(frame["age"].to_numpy()) - THRESHOLDS
    return (expit(control_logits + TREATMENT_EFFECT) - expit(control_logits)).sum(axis=0).mean()


def get_mean_difference(analysis):
    return analysis.differences.filter(measure="mean_difference").row(0, named=True)


@pytest.fixture(scope="module")
def frame():
    """Simulated: the treated are older, and age raises scores far more than treatment does."""
    rng = np.random.default_rng(4)
    is_treated = rng.random(ROW_COUNT) < 0.5
    age = (rng.normal(35, 8, ROW_COUNT) + 10 * is_treated).round()
    latent = compute_age_effect(age) + TREATMENT_EFFECT * is_treated + rng.logistic(size=ROW_COUNT)
    arms = np.where(is_treated, "treated", "control")
    return pl.DataFrame({"arm": arms, "age": age, "y": (latent > THRESHOLDS).sum(axis=0)})


@pytest.fixture(scope="module")
def unadjusted(frame):
    return beyondmeans.analyze(frame, **KEYS)


@pytest.fixture(scope="module")
def adjusted(frame):
    return beyondmeans.analyze(frame, covariates=["age"], **KEYS)


@pytest.fixture(scope="module")
def sites(frame):
    """The analyses of two sites. The scores of the site `invalid` are outside the scale."""
    valid_rows = frame.head(80).with_columns(site=pl.lit("valid"))
    invalid_rows = valid_rows.with_columns(site=pl.lit("invalid"), y=pl.col("y") + 5)
    rows = pl.concat([valid_rows, invalid_rows])
    return beyondmeans.analyze(rows, split_by="site", models=["shift"], **KEYS)


@pytest.fixture(scope="module")
def singleton_analysis(tmp_path_factory):
    """The analysis of a file with a title line and semicolons. Its reference group has one row."""
    scores = {"control": [0, 0, 1, 1, 2, 3, 4] * 9, "other": [0, 1, 2, 2, 3, 4] * 5, "one": [2]}
    lines = [f"{arm};{score}" for arm in scores for score in scores[arm]]
    path = tmp_path_factory.mktemp("singleton") / "rows.csv"
    path.write_text("\n".join(["My study", "arm;y", *lines]))
    with pytest.warns(UserWarning, match="under 5 respondents"):
        return beyondmeans.analyze(path, **KEYS | {"reference": "one", "models": ["full"]})


@pytest.fixture(scope="module")
def study_directory(frame, tmp_path_factory):
    """The results that the pipeline stored for a study with a covariate."""
    directory = tmp_path_factory.mktemp("stored")
    frame.head(120).write_csv(directory / "a.csv")
    project = SimulatedProject(directory, mood=QUICK_STUDY | KEYS | {"covariates": ["age"]})
    project.run()
    return project.get_study_directory("mood")


@pytest.fixture
def shared_directory(study_directory, tmp_path):
    """A copy of `study_directory` without person_level.json."""
    directory = shutil.copytree(study_directory, tmp_path / "mood")
    (directory / "person_level.json").unlink()
    return directory


@pytest.mark.stan
def test_analyze_overestimates_the_effect_without_the_confounder(frame, unadjusted):
    assert get_mean_difference(unadjusted)["lower"] > compute_true_mean_difference(frame) + 0.2


@pytest.mark.stan
def test_analyze_recovers_the_effect_with_the_confounder(frame, adjusted):
    difference = get_mean_difference(adjusted)
    assert difference["adjusted"]
    assert difference["lower"] < compute_true_mean_difference(frame) < difference["upper"]


@pytest.mark.stan
def test_analyze_recovers_the_coefficient_of_a_covariate(adjusted):
    age = adjusted.coefficients.row(0, named=True)
    assert age["lower"] < AGE_COEFFICIENT < age["upper"]


@pytest.mark.stan
def test_analyze_agrees_with_maximum_likelihood_on_a_coefficient(adjusted):
    age = adjusted.coefficients.row(0, named=True)
    assert (age["estimate"], age["sd"]) == pytest.approx((age["mle"], age["mle_se"]), rel=0.1)


@pytest.mark.stan
def test_analyze_gives_reliable_loo_with_a_covariate(adjusted):
    assert set(adjusted.comparison.filter(criterion="loo")["reliable"]) == {True}


@pytest.mark.stan
def test_analyze_finds_no_misfit_of_the_true_model(adjusted):
    assert set(adjusted.predictive["misfit"].drop_nulls()) == {False}


@pytest.mark.stan
def test_analyze_returns_tables_with_the_stored_schemas(unadjusted):
    schemas = {name: table.schema for name, table in unadjusted.tables.items()}
    assert schemas == {name: schema for name, schema in TABLE_SCHEMAS.items() if name != "power"}


def test_analyze_rejects_an_unknown_key(frame):
    with pytest.raises(beyondmeans.ConfigError, match="'cutoffs'") as error:
        beyondmeans.analyze(frame, cutofs=[1], **KEYS)
    assert error.value.key == "cutofs"


def test_analyze_rejects_scores_outside_the_scale(frame):
    with pytest.raises(beyondmeans.StudyError) as error:
        beyondmeans.analyze(frame.with_columns(y=pl.col("y") * 9), **KEYS)
    assert (error.value.key, error.value.column) == ("score", "y")


@pytest.mark.stan
def test_analyze_raises_for_a_fit_that_does_not_converge(frame):
    with pytest.raises(beyondmeans.StudyError, match="did not converge"):
        beyondmeans.analyze(frame, sampler={"draws": 10}, **KEYS)


@pytest.mark.stan
def test_analyze_fits_the_valid_site_of_a_split(sites):
    assert sites["valid"].failure is None
    assert sites["valid"].verdict["evidence"][0] == "not-compared"


@pytest.mark.stan
def test_analyze_defers_the_error_of_an_invalid_site(sites):
    assert sites["invalid"].failure
    with pytest.raises(beyondmeans.StudyError):
        _ = sites["invalid"].differences


@pytest.mark.stan
def test_analyze_names_a_singleton_group_in_its_warnings(singleton_analysis):
    assert "'one'" in singleton_analysis.warnings[0]


@pytest.mark.stan
def test_analyze_gives_bounded_estimates_for_a_singleton_group(singleton_analysis):
    assert singleton_analysis.differences["sd"].max() < 10


@pytest.mark.stan
def test_analyze_measures_prior_sensitivity_for_a_singleton_group(singleton_analysis):
    assert singleton_analysis.sensitivity.filter(measure="sd_ratio")["moved"].min() > 1e-4


@pytest.mark.stan
def test_getattr_suggests_the_closest_table(unadjusted):
    with pytest.raises(AttributeError, match="'differences'"):
        _ = unadjusted.diferences


@pytest.mark.stan
def test_figures_are_matplotlib_figures(unadjusted):
    assert unadjusted.figures["groups"].axes


@pytest.mark.stan
def test_fits_have_the_log_likelihood_of_each_group(unadjusted):
    assert unadjusted.fits["full"]["log_likelihood"]["counts"].dims == ("chain", "draw", "group")


@pytest.mark.stan
def test_report_says_that_estimates_are_adjusted(adjusted):
    assert "adjusted" in adjusted.report.casefold()


@pytest.mark.stan
def test_repr_states_the_verdict(unadjusted):
    assert "clear evidence" in repr(unadjusted)


@pytest.mark.stan
def test_repr_html_embeds_the_escaped_report(unadjusted):
    assert unadjusted._repr_html_().startswith(f'<iframe srcdoc="{html.escape(unadjusted.report)}"')


@pytest.mark.stan
@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n"])
def test_save_report_replaces_an_unedited_report(unadjusted, adjusted, tmp_path, line_ending):
    path = tmp_path / "report.html"
    unadjusted.save_report(path)
    path.write_bytes(path.read_bytes().replace(b"\n", line_ending))
    adjusted.save_report(path)
    assert path.read_bytes().startswith(adjusted.report.encode())


@pytest.mark.stan
@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(lambda page: page.replace(b"</main>", b"My note</main>"), id="inserted"),
        pytest.param(lambda page: page + b"My note", id="appended"),
        pytest.param(lambda page: page.rpartition(b"<!--")[0], id="without-checksum"),
        pytest.param(lambda page: b"My page", id="foreign"),
    ],
)
def test_save_report_refuses_to_replace_an_edited_file(unadjusted, tmp_path, edit):
    path = tmp_path / "report.html"
    unadjusted.save_report(path)
    edited_page = edit(path.read_bytes())
    path.write_bytes(edited_page)
    with pytest.raises(OutputConflictError) as error:
        unadjusted.save_report(path)
    assert error.value.paths == [path]
    assert path.read_bytes() == edited_page


@pytest.mark.stan
def test_summarise_computes_other_quantiles(unadjusted):
    groups = unadjusted.summarise(quantiles=[0.9]).groups
    assert set(groups.filter(measure="quantile")["at"]) == {0.9}


@pytest.mark.stan
def test_summarise_narrows_the_interval_without_a_refit(unadjusted, monkeypatch):
    monkeypatch.setattr("beyondmeans.api.fit_model", lambda *_: pytest.fail("expected no refit"))
    original = get_mean_difference(unadjusted)
    narrowed = get_mean_difference(unadjusted.summarise(interval=0.5))
    assert narrowed["estimate"] == original["estimate"]
    assert narrowed["lower"] > original["lower"]


@pytest.mark.stan
def test_summarise_rejects_a_key_of_the_model(unadjusted):
    with pytest.raises(beyondmeans.ConfigError) as error:
        unadjusted.summarise(link="probit")
    assert error.value.key == "link"


@pytest.mark.stan
def test_summarise_accepts_a_loaded_study(study_directory):
    study = beyondmeans.load(study_directory)
    narrowed = get_mean_difference(study.summarise(interval=0.5))
    assert narrowed["estimate"] == pytest.approx(get_mean_difference(study)["estimate"])


@pytest.mark.stan
def test_summarise_raises_without_the_person_level_file(shared_directory):
    study = beyondmeans.load(shared_directory)
    with pytest.raises(beyondmeans.StudyError, match=r"person_level\.json"):
        study.summarise(interval=0.5)


def test_load_rejects_a_directory_without_a_study(tmp_path):
    with pytest.raises(beyondmeans.StudyError, match=r"study\.json"):
        beyondmeans.load(tmp_path)


@pytest.mark.stan
def test_load_reads_the_tables_without_the_person_level_file(study_directory, shared_directory):
    tables = beyondmeans.load(shared_directory).tables
    assert tables.keys() == {path.stem for path in study_directory.glob("*.csv")}
    for name, expected in beyondmeans.load(study_directory).tables.items():
        assert_frame_equal(tables[name], expected, check_exact=True)


@pytest.mark.stan
def test_load_reads_the_fits_without_the_person_level_file(study_directory, shared_directory):
    fits = beyondmeans.load(shared_directory).fits
    assert list(fits) == ["shift"]
    assert fits["shift"].equals(beyondmeans.load(study_directory).fits["shift"])


@pytest.mark.stan
def test_load_renders_the_report_without_the_person_level_file(study_directory, shared_directory):
    assert beyondmeans.load(shared_directory).report == beyondmeans.load(study_directory).report
