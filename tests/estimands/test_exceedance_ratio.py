import numpy as np
import pytest

from beyondmeans.counts import CellCounts
from dirichlet import make_study_results, sample_dirichlet_posterior


@pytest.fixture(scope="module")
def counts():
    return CellCounts.from_table([[30, 20, 10, 5], [40, 20, 5, 0]])


@pytest.fixture(scope="module")
def ratios(counts):
    differences = make_study_results(counts, cutoffs=[2, 3, 4]).tables["differences"]
    return differences.filter(measure="exceedance_ratio")


def test_summarize_estimands_computes_the_exceedance_ratio_of_each_draw(counts, ratios):
    first, second = sample_dirichlet_posterior(counts)[..., 2:].sum(axis=-1)
    assert ratios["estimate"][0] == pytest.approx(np.median(first / second))


def test_summarize_estimands_omits_exceedance_ratios_with_a_zero_denominator(ratios):
    assert ratios.select("at", "sample").rows() == [(2, pytest.approx(3)), (3, None)]
