import numpy as np
import polars as pl
import pytest
from scipy.special import ndtr

import beyondmeans
import planning
from beyondmeans.backends.retries import fit_model
from beyondmeans.config.loader import validate_study
from beyondmeans.errors import StudyError
from beyondmeans.estimands.estimate_schemas import POWER_SCHEMA
from beyondmeans.model.specification import plan_models
from beyondmeans.pipeline.job_graph import build_jobs
from beyondmeans.power.latent_ranks import LatentRankSampler
from beyondmeans.power.simulation import PowerSimulator
from beyondmeans.preprocessing.entry import preprocess_frame
from beyondmeans.steps.study_plan import plan_fits, plan_study

STUDY_KEYS = {"group": "arm", "score": "y", "scale": {"min": 1, "max": 7}}


def simulate_pilot(arms="ab", units_per_arm=30, rows_per_unit=1, icc=0.0):
    """Simulate rows whose latent values have the intraclass correlation `icc` within units."""
    rng = np.random.default_rng(0)
    unit_count = len(arms) * units_per_arm
    latent = rng.normal(0, icc**0.5, unit_count).repeat(rows_per_unit)
    latent += rng.normal(0, (1 - icc) ** 0.5, unit_count * rows_per_unit)
    return pl.DataFrame(
        {
            "arm": np.repeat(list(arms), units_per_arm * rows_per_unit),
            "unit": np.arange(unit_count).repeat(rows_per_unit),
            "week": np.tile(np.arange(rows_per_unit), unit_count),
            "y": np.rint(4 + 1.3 * latent).clip(1, 7),
        }
    )


def fit_pilot(frame, **keys):
    """Return the pilot's counts, and a simulator from its fit."""
    config = validate_study(STUDY_KEYS | keys, "test")
    counts = preprocess_frame(frame, config)[0].counts
    fit = fit_model(counts, plan_models(counts, config)[0])
    return counts, PowerSimulator(fit.posterior, config)


def compute_true_means(parameters):
    groups = range(len(parameters.pilot.groups))
    distributions = np.array([parameters.compute_distribution(group) for group in groups])
    return distributions @ parameters.pilot.scale.scores


def list_sampling_job_names(**power):
    config = validate_study(STUDY_KEYS | {"power": power or None}, "test")
    study = plan_study("pilot", config, preprocess_frame(simulate_pilot(), config)[0])
    jobs = build_jobs(study, plan_fits(study), "source", config.model_dump_json())
    return {job.name for job in jobs if job.step not in ("power", "report", "publish")}


@pytest.fixture(scope="module")
def trial():
    """The pilot's counts, true parameters and 100 simulated studies of a trial with dropout."""
    frame = simulate_pilot(units_per_arm=150, rows_per_unit=2, icc=0.6)
    drops_out = (pl.col("y").first().over("unit") > 4) & (pl.col("unit") % 3 > 0)
    pilot, simulator = fit_pilot(
        frame.filter(~drops_out | (pl.col("week") == 0)),
        person="unit",
        time="week",
        reference="b",
        power={"sizes": 150, "effect": 0.5},
    )
    rng = np.random.default_rng(1)
    parameters = simulator.draw_parameters(rng)
    return pilot, parameters, [simulator.simulate_counts(rng, parameters, 150) for _ in range(100)]


@pytest.fixture(scope="module")
def null_effect_analysis():
    power = {"sizes": [2000, 10], "effect": 0, "replicates": 10}
    return beyondmeans.analyze(
        simulate_pilot(), **STUDY_KEYS, models="full", smallest_effect=0.4, power=power
    )


@pytest.mark.stan
def test_analyze_matches_the_power_of_t_tests_and_popower():
    results = list(planning.compare_power([100], [80], replicate_count=200))
    assert [method for method, *_ in results] == ["t test", "popower", "paired t test"]
    for method, _, power, expected_power in results:
        assert abs(planning.compute_z_score(power, expected_power, 200)) < 3, method


@pytest.mark.stan
def test_draw_parameters_has_the_uncertainty_of_the_pilot_without_an_effect():
    frame = simulate_pilot()
    _, simulator = fit_pilot(frame, power={"sizes": 50})
    rng = np.random.default_rng(1)
    means = [compute_true_means(simulator.draw_parameters(rng)) for _ in range(400)]
    assert np.diff(means).std() == pytest.approx(frame["y"].std() * np.sqrt(2 / 30), rel=0.2)


@pytest.mark.stan
def test_draw_parameters_shifts_each_group_against_the_last():
    _, simulator = fit_pilot(simulate_pilot("abc"), power={"sizes": 50, "effect": -0.7})
    means = compute_true_means(simulator.draw_parameters(np.random.default_rng(1)))
    assert means[:2] - means[2] == pytest.approx([-0.7, -0.7])


@pytest.mark.stan
def test_draw_parameters_shifts_the_difference_in_change_of_a_trial(trial):
    _, parameters, _ = trial
    assert compute_true_means(parameters) @ [-1, 1, 1, -1] == pytest.approx(0.5)


@pytest.mark.stan
def test_simulate_counts_keeps_the_dropout_of_the_pilot(trial):
    pilot, _, studies = trial
    mean_sizes = np.mean([counts.group_sizes for counts in studies], axis=0)
    assert mean_sizes == pytest.approx(pilot.group_sizes, abs=2)


@pytest.mark.stan
def test_simulate_counts_has_the_true_means_after_dropout_weighting(trial):
    _, parameters, studies = trial
    means = np.mean([counts.proportions @ counts.scale.scores for counts in studies], axis=0)
    assert means == pytest.approx(compute_true_means(parameters), abs=0.06)


@pytest.mark.stan
def test_simulate_counts_keeps_cluster_sizes_and_the_design_effect():
    frame = simulate_pilot(units_per_arm=40, rows_per_unit=10, icc=0.3)
    pilot, simulator = fit_pilot(frame, nested_in="unit", power={"sizes": 200})
    rng = np.random.default_rng(1)
    design_effects = []
    for _ in range(60):
        counts = simulator.simulate_counts(rng, simulator.draw_parameters(rng), 200)
        assert counts.group_sizes.tolist() == [200, 200]
        assert counts.design.totals.shape[0] == 40
        design_effects.append(counts.design_effects[0])
    assert np.mean(design_effects) == pytest.approx(pilot.design_effects[0], rel=0.1)
    assert np.mean(design_effects) > 2.5


@pytest.mark.parametrize("cluster_sizes", [[20] * 3, [20] * 6, [10, 10, 20, 60]], ids=str)
def test_draw_ranks_gives_few_clusters_the_variance_of_the_population(cluster_sizes):
    rng = np.random.default_rng(1)
    icc = 0.1
    sizes = np.array(cluster_sizes)
    unit = np.arange(len(sizes)).repeat(sizes)
    squared_rank_sums = []
    for _ in range(400):
        latent = rng.normal(0, icc**0.5, len(sizes))[unit]
        latent += rng.normal(0, (1 - icc) ** 0.5, len(unit))
        cdf_bounds = np.floor(7 * ndtr(latent) + [[0], [1]]) / 7
        sampler = LatentRankSampler(unit, np.zeros_like(unit), np.ones(len(unit)), cdf_bounds)
        ranks = sampler.draw_ranks(rng, np.arange(len(unit)), unit)
        squared_rank_sums.append(np.bincount(unit, ranks - 0.5) ** 2)
    spearman_correlation = 6 / np.pi * np.arcsin(icc / 2)
    expected_variances = sizes * (1 + (sizes - 1) * spearman_correlation) / 12
    assert np.mean(squared_rank_sums) == pytest.approx(expected_variances.mean(), rel=0.1)


@pytest.mark.stan
def test_analyze_shows_equivalence_only_at_the_large_size(null_effect_analysis):
    rows = null_effect_analysis.power.filter(measure="mean_difference")
    assert rows.select("n", "equivalence").rows() == [(10, 0), (2000, 1)]
    assert rows["equivalence_mcse"][1] > 0


@pytest.mark.stan
def test_analyze_tests_equivalence_only_in_score_units(null_effect_analysis):
    rows = null_effect_analysis.power.filter(measure="superiority")
    assert rows["equivalence"].to_list() == [None, None]


@pytest.mark.stan
def test_analyze_predicts_the_classical_interval_width(null_effect_analysis):
    row = null_effect_analysis.power.filter(measure="mean_difference", n=2000).row(0, named=True)
    expected_width = 3.92 * simulate_pilot()["y"].std() * np.sqrt(2 / 2000)
    assert row["width"] == pytest.approx(expected_width, rel=0.2)
    assert 0 < row["width_mcse"] < row["width"] / 5


@pytest.mark.stan
def test_analyze_outputs_the_power_table_section_and_figure(null_effect_analysis):
    assert null_effect_analysis.power.schema == POWER_SCHEMA
    assert "Planning the next study" in null_effect_analysis.report
    assert "power" in null_effect_analysis.figures


@pytest.mark.stan
def test_summarise_reuses_the_power_table(null_effect_analysis):
    assert null_effect_analysis.summarise(title="New").power is null_effect_analysis.power


@pytest.mark.stan
def test_summarise_removes_the_power_table_with_its_key(null_effect_analysis):
    assert "power" not in null_effect_analysis.summarise(power=None).tables


def test_plan_study_keeps_existing_jobs_for_more_sizes_or_replicates():
    assert (
        list_sampling_job_names()
        < list_sampling_job_names(sizes=[50])
        < list_sampling_job_names(sizes=[25, 50])
        < list_sampling_job_names(sizes=[25, 50], replicates=300)
    )


def test_plan_study_keeps_only_the_pilot_jobs_for_a_new_effect():
    shared = list_sampling_job_names(sizes=[50]) & list_sampling_job_names(sizes=[50], effect=0.2)
    assert shared == list_sampling_job_names()


@pytest.mark.parametrize(
    ("keys", "expected_key", "message"),
    [
        ({"power": {"sizes": 50, "effect": 3.5}}, "power.effect", "'a' would need a mean of 7."),
        ({"power": {"sizes": 50}, "weight": "unit"}, "power", "`weight` is 'unit'"),
        ({"power": {"sizes": 10}, "nested_in": "unit"}, "power.sizes", "at least 30"),
    ],
)
def test_analyze_rejects_an_infeasible_power_config(keys, expected_key, message):
    with pytest.raises(StudyError, match=message) as error:
        beyondmeans.analyze(simulate_pilot(rows_per_unit=10), **STUDY_KEYS | keys)
    assert error.value.key == expected_key
