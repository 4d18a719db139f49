import numpy as np
import polars as pl
import pytest

from beyondmeans.estimands.estimate_schemas import POWER_SCHEMA, REPLICATE_SCHEMA
from beyondmeans.power.power_summary import summarize_power


def make_replicates(replicate_count=100, **columns):
    defaults = dict.fromkeys(REPLICATE_SCHEMA) | {"n": 50, "converged": True}
    values = defaults | {"replicate": np.arange(replicate_count)} | columns
    return pl.DataFrame(values).cast(pl.Schema(REPLICATE_SCHEMA))


@pytest.mark.parametrize(
    ("success_count", "expected_mcse"), [(80, 0.04), (0, 0.0099499), (100, 0.0099499)]
)
def test_summarize_power_reports_binomial_mcse(success_count, expected_mcse):
    successes = np.arange(100) < success_count
    summary = summarize_power(make_replicates(differs=successes, equivalent=~successes))
    assert summary.select("power", "mcse", "equivalence", "equivalence_mcse").row(0) == (
        pytest.approx((successes.mean(), expected_mcse, 1 - successes.mean(), expected_mcse), 1e-4)
    )


def test_summarize_power_reports_median_width_with_its_asymptotic_mcse():
    summary = summarize_power(make_replicates(width=np.linspace(0, 1, 100)))
    # The SE of a sample median is 1 / (2 * density * sqrt(n)).
    assert summary.select("width", "width_mcse").row(0) == pytest.approx((0.5, 0.05))


def test_summarize_power_counts_replicates_for_each_size():
    replicates = make_replicates(
        5, n=[20, 20, 20, 10, 10], converged=[True, False, False, True, True]
    )
    summary = summarize_power(replicates)
    assert summary.select("n", "replicates", "unconverged").rows() == [(20, 3, 2), (10, 2, 0)]


def test_summarize_power_ignores_undefined_effects():
    summary = summarize_power(make_replicates(4, effect=[1.0, np.nan, np.nan, 2.0]))
    assert summary["effect"].item() == 1.5


def test_summarize_power_returns_an_empty_table_without_replicates():
    summary = summarize_power(pl.DataFrame(schema=REPLICATE_SCHEMA))
    assert summary.is_empty()
    assert summary.schema == pl.Schema(POWER_SCHEMA)
