import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from beyondmeans.counts import CellCounts
from beyondmeans.model.posterior import Posterior
from beyondmeans.model_comparison.ranking import classify_evidence
from fits import compare_posteriors, make_model

R_REFERENCE = json.loads((Path(__file__).parents[1] / "reference/loo.json").read_text())
ROW_KEYS = ("left_out", "criterion", "model")


def make_reference_posterior(model_name):
    """Rebuild the quasi-random draws of reference/loo.R."""
    counts = CellCounts.from_table(R_REFERENCE["table"])
    model = make_model(counts, model_name)
    uniform = np.arange(1, 3601)[:, None] * np.sqrt([2, 3, 5, 7, 11, 13, 17, 19]) % 1
    normal = stats.norm.ppf(uniform)
    first_threshold = -1 + 0.2 * normal[:, :1]
    if model_name == "full":
        first_threshold = first_threshold + 0.2 * normal[:, 2:] - [0, 1, -0.3, 0, -0.3, 0.2]
    increments = np.exp(0.1 + 0.1 * normal[:, 1, None, None]) * np.ones((model.block_count, 2))
    draws = {
        "intercept": normal[:, 0],
        "first_threshold": first_threshold,
        "gap_weight": increments,
    }
    variables = {name: values.reshape(4, 900, *values.shape[1:]) for name, values in draws.items()}
    return Posterior(counts, model, variables, {})


@pytest.fixture(scope="module")
def tables():
    posteriors = [make_reference_posterior(name) for name in ("full", "null")]
    return compare_posteriors(*posteriors, max_refits=0)


@pytest.mark.parametrize(
    "expected", R_REFERENCE["rows"], ids=lambda row: "-".join(row[key] for key in ROW_KEYS)
)
def test_compare_models_matches_r_loo(tables, expected):
    keys = {key: expected[key] for key in ROW_KEYS}
    row = tables["comparison"].filter(**keys).row(0, named=True)
    if expected["left_out"] == "respondent":  # R's expanded rows have no multinomial constant
        row["elpd"] -= row["constant"]
    for column in ("elpd", "se", "p_eff", "elpd_diff", "se_diff"):
        assert row[column] == pytest.approx(expected[column], abs=1e-8), column
    assert row["weight"] == pytest.approx(expected["weight"], abs=1e-3)


def test_compare_models_bases_the_verdict_on_the_loo_of_respondents(tables):
    null_rows = tables["comparison"].filter(
        left_out="respondent", criterion="loo", model="null-model"
    )
    verdict = tables["verdict"].row(0, named=True)
    assert verdict["gain"] == pytest.approx(-null_rows["elpd_diff"].item())
    assert verdict["se"] == pytest.approx(null_rows["se_diff"].item())
    assert verdict["best"] == "full"
    assert verdict["simplest"] == ("full" if verdict["gain"] > 4 else "null-model")


@pytest.mark.parametrize(
    ("gain", "se", "expected"),
    [(9, 4, "clear"), (9, 5, "some"), (4, 0.1, "none"), (-20, 1, "none")],
)
def test_classify_evidence_grades_by_gain_and_standard_error(gain, se, expected):
    assert classify_evidence(gain, se) == expected
