"""The calibration scenarios, in three tables: groups, designs and planned comparisons.

A scenario's name seeds its replicates, so changing the name changes its results.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from beyondmeans.arrays import FloatArray
from beyondmeans.counts import ScoreScale
from calibration_study.data_generation import (
    DataGeneratingProcess,
    RespondentSampler,
    build_cluster_sampler,
    build_independent_sampler,
    build_paired_sampler,
    build_survey_sampler,
    build_trial_sampler,
)
from item_response import Questionnaire

_MAX_TWO_GROUP_WIDTH_RATIO = 1.15
_MAX_PLANNED_WIDTH_RATIO = 1.2
_MAX_DESIGN_WIDTH_RATIO = 1.3


@dataclass(frozen=True)
class Scenario:
    """A data-generating process and the targets of its analysis.

    Attributes:
        max_width_ratio: The limit on the width of the mean difference's interval over that of the
            classical interval, or None for no limit.
        evaluated_roles: The roles of the comparisons whose intervals are evaluated.
    """

    name: str
    process: DataGeneratingProcess
    max_width_ratio: float | None = None
    evaluated_roles: tuple[str, ...] = ("pair",)

    @property
    def is_null(self) -> bool:
        """Whether all groups have the same distribution and the same slope."""
        process = self.process
        return not np.ptp(process.probabilities, axis=0).any() and not np.ptp(process.slopes)


def _build_questionnaire(
    item_count: int, min_answer: int, max_answer: int, heaping_probability: float = 0
) -> Questionnaire:
    return Questionnaire(ScoreScale(item_count, min_answer, max_answer, "sum"), heaping_probability)


_ONE_ITEM = _build_questionnaire(1, 1, 7)
_TWO_ITEMS = _build_questionnaire(2, 1, 5)
_THREE_ITEMS = _build_questionnaire(3, 1, 5)
_FIVE_ITEMS = _build_questionnaire(5, 0, 3)
_HEAPED_ITEMS = _build_questionnaire(9, 1, 5, 0.1)


def _build_process(
    questionnaire: Questionnaire,
    traits: Sequence[tuple[float, float]],
    sampler: RespondentSampler,
    factors: Mapping[str, Sequence[Any]] | None = None,
    slopes: Sequence[float] | float = 0,
    **config_keys: Any,
) -> DataGeneratingProcess:
    """Build a process whose scores follow an item-response model.

    Args:
        traits: Each group's trait mean and SD.
        factors: The levels of each crossed group column. By default, one column `arm`.
    """
    factors = factors or {"arm": range(len(traits))}
    levels_by_factor = map(list, zip(*product(*factors.values()), strict=True))
    group_levels = dict(zip(factors, levels_by_factor, strict=True))
    probabilities = np.array([questionnaire.compute_distribution(*trait) for trait in traits])
    return DataGeneratingProcess(
        questionnaire.scale, probabilities, group_levels, sampler, config_keys, np.array(slopes)
    )


def _build_group_scenario(
    name: str, questionnaire: Questionnaire, groups: Sequence[tuple[int, float, float]]
) -> Scenario:
    """Build a scenario of independent groups, each given as (size, trait mean, trait SD)."""
    sizes = [size for size, _, _ in groups]
    size_label = str(min(sizes))
    if max(sizes) > min(sizes):
        size_label += f"–{max(sizes)}"
    traits = [(mean, sd) for _, mean, sd in groups]
    process = _build_process(questionnaire, traits, build_independent_sampler(sizes))
    max_width_ratio = _MAX_TWO_GROUP_WIDTH_RATIO if len(groups) == 2 else None
    return Scenario(f"{name}; {len(groups)} groups of {size_label}", process, max_width_ratio)


def _to_published_variant(scenario: Scenario) -> Scenario:
    process = replace(scenario.process, config_keys={"variant": "published"})
    return Scenario(f"{scenario.name}; published", process)


def _build_group_scenarios() -> list[Scenario]:
    build = _build_group_scenario
    location = build("Location", _ONE_ITEM, [(20, 0.4, 1), (20, -0.4, 1)])
    location_at_floor = build(
        "Location, floor", _build_questionnaire(7, 0, 3), [(100, -1.1, 1), (100, -1.6, 1)]
    )
    paper_groups = [(41, -0.5), (20, -0.4), (70, -0.9), (50, -0.8), (59, -0.9), (37, -1.2)]
    similar_groups = [(60, mean, 1) for mean in np.linspace(-0.3, 0.3, 11)]
    return [
        build("Spread, floor", _build_questionnaire(4, 0, 3), [(30, -1, 1.4), (30, -1, 1)]),
        build("Spread", _build_questionnaire(10, 1, 5), [(150, 0, 1.4), (150, 0, 1)]),
        location,
        location_at_floor,
        build("Location, ceiling", _THREE_ITEMS, [(1000, 1.3, 1), (1000, 1, 1)]),
        build("None, heaping", _HEAPED_ITEMS, [(50, -0.5, 1)] * 2),
        build("None, floor", _build_questionnaire(2, 0, 3), [(1000, -1.2, 1)] * 2),
        build("Location, heaping", _HEAPED_ITEMS, [(*group, 0.8) for group in paper_groups]),
        build("Spread, ceiling", _THREE_ITEMS, [(100, 0.8, sd) for sd in np.linspace(0.8, 1.3, 6)]),
        build("Location, one outlier", _TWO_ITEMS, [(60, 1, 1), *similar_groups]),
        build("None", _TWO_ITEMS, [(20, 0, 1)] * 12),
        _to_published_variant(location),
        _to_published_variant(location_at_floor),
    ]


def _format_design_name(name: str, effect: float) -> str:
    return name if effect else f"{name}; no difference"


def _build_design_scenario(
    name: str, sampler: RespondentSampler, effect: float, **options: Any
) -> Scenario:
    """Build two arms near the floor, whose trait means differ by `effect`."""
    process = _build_process(_FIVE_ITEMS, [(-0.8 + effect, 1), (-0.8, 1)], sampler, **options)
    return Scenario(_format_design_name(name, effect), process, _MAX_DESIGN_WIDTH_RATIO)


def _build_trial_scenario(effect: float) -> Scenario:
    means = [0, -0.3, -0.5, 0, -0.3 - effect / 2, -0.5 - effect] if effect else [-0.3] * 6
    process = _build_process(
        _FIVE_ITEMS,
        [(mean, 1) for mean in means],
        build_trial_sampler(60, 0.6),
        factors={"arm": ["control", "treated"], "week": [0, 1, 2]},
        person="unit",
        time="week",
        reference="control",
    )
    name = _format_design_name("Trial with dropout; 60 an arm", effect)
    roles = ("difference in change", "arms", "change")
    return Scenario(name, process, _MAX_PLANNED_WIDTH_RATIO, roles)


def _build_design_scenarios(effect: float) -> list[Scenario]:
    build = _build_design_scenario
    return [
        build("40 pairs", build_paired_sampler(40, 0.8), effect, person="unit"),
        _build_trial_scenario(effect),
        build("5 clusters an arm", build_cluster_sampler(5, 0.15), effect, nested_in="unit"),
        build("15 clusters an arm", build_cluster_sampler(15, 0.15), effect, nested_in="unit"),
        build(
            "Informative survey; 15 strata",
            build_survey_sampler(15, 0.05),
            effect,
            nested_in="unit",
            strata="stratum",
            weight="weight",
        ),
    ]


def _build_contrast_scenario(
    name: str, process: DataGeneratingProcess, contrast: dict[str, Any]
) -> Scenario:
    config_keys = process.config_keys | {"contrasts": {"planned": contrast}}
    process = replace(process, config_keys=config_keys)
    return Scenario(name, process, _MAX_PLANNED_WIDTH_RATIO, ("named",))


def _build_halves_scenario(name: str, process: DataGeneratingProcess) -> Scenario:
    """Contrast the first half of the groups with the second."""
    first, second = np.array_split(np.arange(len(process.probabilities)).astype(str), 2)
    contrast = {"first": first.tolist(), "second": second.tolist()}
    return _build_contrast_scenario(name, process, contrast)


def _build_multisite_scenario(
    name: str,
    means: Sequence[float],
    sizes: Sequence[int],
    across: dict[str, Any] | None = None,
    covariate_means: FloatArray | None = None,
    **options: Any,
) -> Scenario:
    """Contrast two arms over several sites. `means` and `sizes` are by arm, and then by site."""
    factors = {"arm": ["a", "b"], "site": range(len(sizes) // 2)}
    sampler = build_independent_sampler(sizes, covariate_means)
    traits = [(mean, 1) for mean in means]
    process = _build_process(_TWO_ITEMS, traits, sampler, factors, **options)
    contrast = {"first": {"arm": "a"}, "second": {"arm": "b"}}
    if across:
        contrast["across"] = across
    return _build_contrast_scenario(name, process, contrast)


def _build_moderation_scenario(name: str, slopes: Sequence[float]) -> Scenario:
    sampler = build_independent_sampler([100, 100], covariate_means=0)
    process = _build_process(
        _TWO_ITEMS, [(0.3, 1), (0, 1)], sampler, slopes=slopes, moderated_by={"x": [-1, 0, 1]}
    )
    return Scenario(name, process, _MAX_PLANNED_WIDTH_RATIO)


def _build_halves_scenarios() -> list[Scenario]:
    shapes = [[0.21, 0.11, 0.36, 0.11, 0.21], [0.15, 0.26, 0.18, 0.26, 0.15]]
    shape_process = DataGeneratingProcess(
        ScoreScale(1, 1, 5),
        np.repeat(shapes, 20, axis=0),
        {"arm": list(range(40))},
        build_independent_sampler([20] * 40),
    )
    spread_process = _build_process(
        _THREE_ITEMS,
        [(-0.2, 1.3), (0.2, 1.3), (-0.2, 1), (0.2, 1)],
        build_independent_sampler([40] * 4),
    )
    location_process = _build_process(
        _ONE_ITEM, [(0.3, 1)] * 10 + [(0, 1)] * 10, build_independent_sampler([20] * 20)
    )
    return [
        _build_halves_scenario("Shape alone; 40 groups of 20", shape_process),
        _build_halves_scenario("Spread; 4 groups of 40", spread_process),
        _build_halves_scenario("Location; 20 groups of 20", location_process),
    ]


def _build_planned_scenarios() -> list[Scenario]:
    build = _build_multisite_scenario
    two_sites = {"first": {"site": 0}, "second": {"site": 1}}
    five_sites = {"first": {"site": [0, 1]}, "second": {"site": [2, 3, 4]}}
    site_means = np.array([-0.4, 0.3, 0, 0.5, -0.2])
    additive_means = [*(site_means + 0.3), *site_means]
    interaction_means = [*(site_means + np.array([0.6, 0.6, 0, 0, 0])), *site_means]
    return [
        *_build_halves_scenarios(),
        build("Unequal allocation over 2 sites", [0.6, -0.6] * 2, [120, 30, 30, 120]),
        build("2 × 2 interaction", [0.6, 0, 0, 0], [50] * 4, two_sites),
        build("2 × 2, no interaction", [0.4, 0.4, 0, 0], [50] * 4, two_sites),
        build("2 × 5 interaction", interaction_means, [25] * 10, five_sites),
        build("2 × 5, no interaction", additive_means, [25] * 10, five_sites),
        _build_moderation_scenario("Moderation; 2 groups of 100", [1, 0.2]),
        _build_moderation_scenario("No moderation; 2 groups of 100", [0.6, 0.6]),
        build(
            "A confounded covariate; 2 × 5 groups of 30",
            additive_means,
            [30] * 10,
            covariate_means=np.r_[site_means + 0.5, site_means] * 2,
            slopes=0.5,
            covariates={"x": "continuous"},
        ),
        build(
            "The probit link; 2 × 2 groups of 40", [0.6, 0.2, 0.2, -0.2], [40] * 4, link="probit"
        ),
    ]


_DESIGN_SCENARIOS = [
    *_build_design_scenarios(effect=0.4),
    _build_design_scenario(
        "15 clusters an arm; a covariate",
        build_cluster_sampler(15, 0.15, has_covariate=True),
        effect=0.4,
        slopes=0.7,
        covariates={"x": "continuous"},
        nested_in="unit",
    ),
    *_build_design_scenarios(effect=0),
]
SCENARIOS_BY_TABLE = {
    "groups": _build_group_scenarios(),
    "designs": _DESIGN_SCENARIOS,
    "planned": _build_planned_scenarios(),
}


def find_scenario(name_prefix: str) -> Scenario:
    """Return the first scenario whose name starts with `name_prefix`."""
    for scenarios in SCENARIOS_BY_TABLE.values():
        for scenario in scenarios:
            if scenario.name.startswith(name_prefix):
                return scenario
    raise LookupError(f"No scenario's name starts with {name_prefix!r}.")
