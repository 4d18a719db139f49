from beyondmeans.report.study_view import build_study_view
from dirichlet import make_study_results, simulate_counts

LABELS = list("abcdefghij")


def test_plotted_groups_sorts_many_unordered_groups_by_mean():
    results = make_study_results(simulate_counts(LABELS), 25)
    means = results.tables["groups"].filter(kind="group", measure="mean")
    expected = means.sort("estimate", descending=True)["group"].to_list()
    assert expected != LABELS
    assert build_study_view(results).plotted_groups == expected


def test_plotted_groups_keeps_a_configured_order():
    counts = simulate_counts(LABELS).reorder_groups(range(9, -1, -1))
    assert build_study_view(make_study_results(counts, 25)).plotted_groups == LABELS[::-1]
