"""Tests that the config key `order` arranges the groups without changing any fit."""

import numpy as np
import polars as pl
import pytest

import beyondmeans
from beyondmeans.config.loader import validate_study
from beyondmeans.pipeline.job_graph import build_jobs
from beyondmeans.preprocessing.entry import preprocess_frame
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.steps.study_plan import plan_fits, plan_study

STUDY_KEYS = {
    "group": ["dose", "sex"],
    "score": "y",
    "scale": {"min": 1, "max": 5},
    "reference": "f",
    "covariates": ["age"],
}
ORDER_KEYS = {"order": {"dose": ["none", "low", "high"]}}


def simulate_frame(row_count=240):
    rng = np.random.default_rng(0)
    dose = rng.integers(3, size=row_count)
    age = rng.integers(20, 24, row_count)
    return pl.DataFrame(
        {
            "dose": np.array(["none", "low", "high"])[dose],
            "sex": rng.choice(["f", "m"], row_count),
            "age": age,
            "class": rng.integers(20, size=row_count),
            "w": rng.uniform(1, 3, row_count),
            "y": 1 + rng.binomial(4, 0.2 + 0.2 * dose + 0.05 * (age - 20)),
        }
    )


def list_job_names(keys):
    config = validate_study(STUDY_KEYS | keys, "test")
    stored = preprocess_frame(simulate_frame(), config)[0].to_json()
    study = plan_study("s", config, PreprocessingResult.from_json(stored))
    jobs = build_jobs(study, plan_fits(study), "source", config.model_dump_json())
    return {job.name for job in jobs if job.step != "publish"}


@pytest.fixture(scope="module")
def analyses():
    """The analyses without and with `order`."""
    keys = STUDY_KEYS | {"models": "full", "nested_in": "class"}
    return [beyondmeans.analyze(simulate_frame(), **keys, **order) for order in ({}, ORDER_KEYS)]


@pytest.mark.parametrize("design_keys", [{}, {"nested_in": "class", "weight": "w"}], ids=str)
@pytest.mark.parametrize(
    ("changed_keys", "expected_steps"),
    [(ORDER_KEYS, {"estimate", "report"}), ({"title": "Doses", "score_label": "Pain"}, {"report"})],
)
def test_plan_study_refits_nothing_for_order_or_labels(design_keys, changed_keys, expected_steps):
    new_names = list_job_names(design_keys | changed_keys) - list_job_names(design_keys)
    assert {name.split("-")[0] for name in new_names} == expected_steps


@pytest.mark.stan
def test_analyze_lists_groups_in_the_configured_order(analyses):
    means = analyses[1].groups.filter(kind="group", measure="mean")
    assert means["group"].to_list()[::2] == ["none / f", "low / f", "high / f"]


@pytest.mark.stan
@pytest.mark.parametrize(("name", "kind"), [("groups", "group"), ("differences", "contrast")])
def test_analyze_gives_the_same_estimates_in_any_order(analyses, name, kind):
    estimates = []
    for analysis in analyses:
        table = analysis.tables[name].filter(kind=kind)
        table = table.sort(table.columns[:4], maintain_order=True)
        estimates.append(table.select("estimate", "lower", "upper", "sample").to_numpy())
    assert estimates[1] == pytest.approx(estimates[0], abs=1e-5)
