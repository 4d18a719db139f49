"""Tests of effect sizes with survey designs, mixtures and covariates.

The reference values were stored by tests/reference/designs.R.
"""

import numpy as np
import pytest
from scipy.stats import ttest_rel

from beyondmeans.counts import CellCounts
from beyondmeans.meta_analysis.export import build_meta_tables
from simulated_studies import (
    build_covariance_matrix,
    compute_effects,
    compute_floor_probabilities,
    count_observations,
    count_survey_observations,
    get_effect_column,
    load_reference,
    make_counted_study,
)

REFERENCE = load_reference("designs")
SURVEY = {name: np.array(values) for name, values in REFERENCE["people"].items()}
TRIAL = {name: np.array(values) for name, values in REFERENCE["trial"].items()}
TRIAL_ARM = 1 - TRIAL["first"]
ARM_BY_SITE = {"arm": ("b", "b", "a", "a"), "site": ("x", "y", "x", "y")}
ARM_CONTRAST = {"first": {"arm": "b"}, "second": {"arm": "a"}}
# The arms are alike within each site, but arm b is mostly at the site with higher scores.
CONFOUNDED_TABLE = np.array([[16, 8, 4, 2], [8, 16, 32, 64], [64, 32, 16, 8], [2, 4, 8, 16]])


def count_trial(person_count, factors):
    """Return the counts of the trial's first people, with a group for each arm and week."""
    arm = TRIAL_ARM[:person_count]
    return count_survey_observations(
        np.concatenate([2 * arm, 2 * arm + 1]),
        np.concatenate([TRIAL["before"][:person_count], TRIAL["after"][:person_count]]),
        design={"unit": np.tile(np.arange(person_count), 2)},
        groups=tuple(map(" / ".join, zip(*factors.values(), strict=True))),
        factors=factors,
    )


def count_trial_outcome(covariate):
    counts, _ = count_observations(TRIAL_ARM, TRIAL["after"], covariate, groups=("b", "a"))
    return counts


@pytest.mark.parametrize("is_crossed", [False, True])
def test_compute_study_effects_matches_r_for_a_stratified_survey(is_crossed):
    """A second group column, whose proportions vary between clusters, changes nothing."""
    design = {
        "weight": SURVEY["weight"],
        "unit": SURVEY["unit"],
        "unit_stratum": np.arange(60) // 3,
    }
    group = 1 - SURVEY["first"]
    labels = {"groups": ("b", "a")}
    if is_crossed:
        group = 2 * group + SURVEY["young"]
        labels = {"factors": ARM_BY_SITE}
    counts = count_survey_observations(group, SURVEY["score"], design=design, **labels)
    rows = compute_effects(counts, weight="weight").rows
    assert len(rows) == 5
    for row in rows:
        estimate, se = REFERENCE["survey"][row["measure"]]
        assert row["yi"] == pytest.approx(estimate, abs=se / 50), row["measure"]
        assert row["vi"] ** 0.5 == pytest.approx(se, rel=0.05), row["measure"]
    assert [rows[0]["yi"], rows[0]["vi"] ** 0.5] == pytest.approx(REFERENCE["survey"]["MD"])
    assert rows[0]["n1i"] + rows[0]["n2i"] == 900


def test_compute_study_effects_exports_the_difference_in_change_of_a_trial():
    factors = {"arm": ("b", "b", "a", "a"), "week": ("0", "6", "0", "6")}
    rows = compute_effects(count_trial(len(TRIAL_ARM), factors), time="week", person="id").rows
    assert [row["kind"] for row in rows] == ["interaction"] * 5
    assert [rows[0]["yi"], rows[0]["vi"] ** 0.5] == pytest.approx(REFERENCE["change"])
    assert rows[0]["m1i"] - rows[0]["m2i"] == pytest.approx(rows[0]["yi"])


@pytest.mark.parametrize("reference", ["0", None])
def test_build_meta_tables_gives_a_single_arm_trial_the_paired_t_interval(reference):
    counts = count_trial(70, {"week": ("0", "6")})
    study = make_counted_study("trial", counts, time="week", person="id", reference=reference)
    row = build_meta_tables([study])["effects"].row(0, named=True)
    expected = ttest_rel(TRIAL["after"][:70], TRIAL["before"][:70]).confidence_interval()
    assert (row["lower"], row["upper"]) == pytest.approx(tuple(expected))


def test_compute_study_effects_matches_ancova_for_the_mean_difference():
    row = compute_effects(count_trial_outcome(TRIAL["before"]), covariates="x").rows[0]
    estimate, se = REFERENCE["ancova"]
    assert row["yi"] == pytest.approx(estimate)
    assert row["vi"] ** 0.5 == pytest.approx(se, rel=0.01)


def test_compute_study_effects_divides_the_adjusted_difference_by_the_unadjusted_sd():
    counts = count_trial_outcome(TRIAL["before"])
    md, smd, *_ = compute_effects(counts, covariates="x").rows
    unadjusted_md, unadjusted_smd, *_ = compute_effects(counts.table).rows
    assert smd["yi"] / md["yi"] == pytest.approx(unadjusted_smd["yi"] / unadjusted_md["yi"])
    assert smd["vi"] / smd["yi"] ** 2 == pytest.approx(md["vi"] / md["yi"] ** 2, rel=0.1)


def test_compute_study_effects_notes_a_covariate_that_is_constant_within_groups():
    row = compute_effects(count_trial_outcome(TRIAL_ARM), covariates="x").rows[0]
    assert row["yi"] is None
    assert "Too little varies" in row["note"]


def test_compute_study_effects_removes_confounding_by_site_with_a_common_mix():
    effects = compute_effects(CellCounts.from_table(CONFOUNDED_TABLE, factors=ARM_BY_SITE))
    assert get_effect_column(effects, "yi") == pytest.approx(0, abs=1e-8)


def test_compute_study_effects_merges_the_sites_with_the_observed_mix():
    counts = CellCounts.from_table(CONFOUNDED_TABLE, factors=ARM_BY_SITE)
    contrasts = {"x": ARM_CONTRAST | {"mix": "own"}}
    effects = compute_effects(counts, reference=None, contrasts=contrasts)
    merged = compute_effects(CONFOUNDED_TABLE.reshape(2, 2, 4).sum(axis=1))
    assert effects.rows[0]["yi"] > 0.8
    assert build_covariance_matrix(effects) == pytest.approx(build_covariance_matrix(merged))


def test_compute_study_effects_matches_simulated_covariances_of_a_main_effect_and_interaction():
    rng = np.random.default_rng(1)
    replicate_count = 1000
    probabilities = [compute_floor_probabilities(shift) for shift in (0.5, 2.5, 0, 2)]
    contrasts = {"x": ARM_CONTRAST | {"across": {"first": {"site": "x"}, "second": {"site": "y"}}}}
    replicates = []
    for _ in range(replicate_count):
        table = rng.multinomial([80, 300, 240, 100], probabilities)
        counts = CellCounts.from_table(table, factors=ARM_BY_SITE)
        replicates.append(compute_effects(counts, contrasts=contrasts))
    empirical = np.cov([get_effect_column(effects, "yi") for effects in replicates], rowvar=False)
    reported = np.mean([build_covariance_matrix(effects) for effects in replicates], axis=0)

    # The tolerances are three Monte Carlo standard errors.
    variances = empirical.diagonal()
    assert reported.diagonal() == pytest.approx(variances, rel=3 * np.sqrt(2 / replicate_count))
    # Each measure has two adjacent rows: the main effect and the interaction.
    covariance_errors = (reported - empirical).diagonal(1)[::2]
    correlation_errors = covariance_errors / np.sqrt(variances[::2] * variances[1::2])
    assert correlation_errors == pytest.approx(0, abs=3 / np.sqrt(replicate_count))
