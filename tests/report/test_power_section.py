import pytest

from beyondmeans.report.power_section import format_required_size


@pytest.mark.parametrize(
    ("powers", "expected"),
    [
        ([0.85, 0.9, 1], "50 or fewer"),
        ([0.85, 0.7, 0.75], "not reached by 200"),
        ([0.4, 0.8, 1], "about 100"),
        ([0.362, 0.627, 0.900], "about 150"),  # Powers from R's Hmisc for one effect size.
    ],
)
def test_format_required_size_describes_the_size_for_the_target_power(powers, expected):
    assert format_required_size([50, 100, 200], powers) == expected
