import numpy as np
import pytest
from scipy import stats

from beyondmeans.counts import CellCounts
from beyondmeans.diagnostics.predictive import compute_predictive_checks
from dirichlet import make_config

# Almost no respondent reaches the ceiling.
TRUE_PROBABILITIES = stats.binom.pmf(np.arange(12), 11, 0.3)
GROUP_SIZES = (1, 5, *[200] * 18)


def simulate_table(seed, group_sizes=GROUP_SIZES):
    return np.random.default_rng(seed).multinomial(group_sizes, TRUE_PROBABILITIES)


def run_checks(table, seed=0):
    """Check against the true distribution, which flags more often than a fitted model would."""
    counts = CellCounts.from_table(table)
    rng = np.random.default_rng([1, seed])
    shape = (len(table), 1000)
    replicates = rng.multinomial(counts.group_sizes[:, None], TRUE_PROBABILITIES, shape)
    return compute_predictive_checks(replicates, counts, make_config())


def test_compute_predictive_checks_controls_the_familywise_error_rate():
    study_count = 60
    flagged_count = 0
    for seed in range(study_count):
        tables = run_checks(simulate_table(seed), seed)
        flagged_count += any(table["misfit"].any() for table in tables.values())
    assert flagged_count <= stats.binom.ppf(0.99, study_count, 0.05)


@pytest.mark.parametrize(
    ("score_index", "table_name", "column_values"),
    [
        (0, "predictive", {"statistic": "floor"}),
        (11, "predictive", {"statistic": "ceiling"}),
        (11, "predictive", {"statistic": "mean"}),
        (11, "predictive", {"statistic": "sd"}),
        (0, "predictive", {"statistic": "cdf_gap"}),
        (6, "predictive_counts", {"score": 7}),
    ],
)
def test_compute_predictive_checks_flags_heaping_in_one_group(
    score_index, table_name, column_values
):
    table = simulate_table(0)
    table[4, score_index] += 50
    flagged = run_checks(table)[table_name].filter("misfit", **column_values)
    assert flagged["group"].to_list() == ["5"]


def test_compute_predictive_checks_reproduces_binomial_intervals():
    table = simulate_table(0, [400, 400])
    rows = run_checks(table)["predictive_counts"].filter(group="1")
    lower, upper = stats.binom.interval(0.95, 400, TRUE_PROBABILITIES)
    assert rows["observed"].to_list() == table[0].tolist()
    assert rows["expected"].to_list() == pytest.approx(400 * TRUE_PROBABILITIES, abs=1)
    assert rows["lower"].to_list() == pytest.approx(lower, abs=2)
    assert rows["upper"].to_list() == pytest.approx(upper, abs=2)
