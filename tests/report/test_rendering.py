import pytest

from beyondmeans.report.rendering import (
    format_number,
    format_probability,
    mark_config_keys,
    strip_config_hints,
)


@pytest.mark.parametrize(("value", "expected"), [(-0.001, "0.00"), (-1.5, "−1.50"), (None, "–")])
def test_format_number_signs_only_negative_results(value, expected):
    assert format_number(value) == expected


@pytest.mark.parametrize(
    ("probability", "expected"), [(0, "<0.1%"), (0.5, "50%"), (0.996, "99.6%"), (1, ">99.9%")]
)
def test_format_probability_never_shows_certainty(probability, expected):
    assert format_probability(probability) == expected


def test_mark_config_keys_wraps_keys_in_code_and_escapes_other_text():
    html = mark_config_keys("Add `unit: sum` for `<b>`")
    assert html == "Add <code>unit: sum</code> for `&lt;b&gt;`"


def test_strip_config_hints_removes_advice_about_keys():
    note = "3 rows were rounded (`off_grid: round`). That is 1.5%. If not, write `person: [a, b]`."
    assert strip_config_hints(note) == "3 rows were rounded. That is 1.5%."
