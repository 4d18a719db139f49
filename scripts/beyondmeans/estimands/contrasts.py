"""A study's planned contrasts: those named in the config, and those implied by its design."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Literal

from beyondmeans.config.study import ContrastConfig, GroupSelector, OperandsConfig, StudyConfig
from beyondmeans.counts import GroupCounts, GroupMixture
from beyondmeans.errors import StudyError, suggest_choice
from beyondmeans.estimands.common_mix import standardize_operands
from beyondmeans.group_selection import find_group_column, match_labels, select_groups
from beyondmeans.text import format_quoted_list, normalize_label

ComparisonRole = Literal[
    "pair",  # two groups, which is not a planned contrast
    "named",  # an entry of `contrasts`
    "simple",  # a simple effect of an interaction in `contrasts`
    "level",  # a level of a group column against the level that `reference` names
    "arms",  # two arms of a trial at one time point
    "change",  # one arm at a later time point against the first time point
    "difference in change",  # the change in one arm against the change in the reference arm
]


@dataclass(frozen=True)
class Comparison:
    """A comparison of `first` against `second`: a pair of groups or a planned contrast.

    Attributes:
        first: Label of the minuend.
        second: Label of the subtrahend.
        operands: The two mixtures that are compared. An interaction has four: the contrast's two
            operands within `across.first`, and then within `across.second`.
        name: The contrast's name. None for a pair of groups.
        role: Why the comparison is made.
        has_common_mix: Whether the operands are standardized over the other group columns.
        excluded_groups: Labels of the groups that the standardization drops.
        operand_labels: Labels of the contrast's `first` and `second`, and then of those of
            `across`.
        fit_operands: The mixtures that are the groups of the contrast's separate fit. They
            include `operands`.
    """

    first: str
    second: str
    operands: tuple[GroupMixture, ...]
    name: str | None = None
    role: ComparisonRole = "pair"
    has_common_mix: bool = False
    excluded_groups: tuple[str, ...] = ()
    operand_labels: tuple[str, ...] = ()
    fit_operands: tuple[GroupMixture, ...] = ()

    @property
    def kind(self) -> str:
        """The value of the tables' `kind` column."""
        if len(self.operands) == 4:
            return "interaction"
        return "contrast" if self.name else "pair"

    @property
    def operand_keys(self) -> tuple[object, ...]:
        """A hashable identity of each operand that ignores its label."""
        return tuple((operand.group_indices, operand.mixture_weights) for operand in self.operands)

    @property
    def signs(self) -> tuple[int, ...]:
        """The coefficient of each operand's mean in the mean difference."""
        return (1, -1, -1, 1)[: len(self.operands)]

    @property
    def identifying_columns(self) -> dict[str, str | None]:
        """The values of the columns that identify the comparison in a table."""
        return {
            "kind": self.kind,
            "first": self.first,
            "second": self.second,
            "contrast": self.name,
        }


def list_contrasts(counts: GroupCounts, config: StudyConfig) -> list[Comparison]:
    """Return the planned contrasts.

    Those in `contrasts` come first, then the simple effects of its interactions, and then the
    contrasts that `time` or `reference` implies. An automatic contrast is omitted if an earlier one
    has the same name or the same operands.
    """
    contrasts = [
        _resolve_contrast(counts, config, name, definition, f"contrasts.{name}")
        for name, definition in config.contrasts.items()
    ]
    automatic: list[Comparison] = []
    for contrast in contrasts:
        if contrast.kind == "interaction":
            automatic += _iter_simple_effects(contrast)
    if config.time:
        automatic += _iter_trial_contrasts(counts, config, config.time)
    else:
        automatic += _iter_reference_level_contrasts(counts, config)

    names = {contrast.name for contrast in contrasts}
    operand_keys = {contrast.operand_keys for contrast in contrasts}
    for contrast in automatic:
        if contrast.name not in names and contrast.operand_keys not in operand_keys:
            contrasts.append(contrast)
            names.add(contrast.name)
            operand_keys.add(contrast.operand_keys)
    return contrasts


def find_reference_group(counts: GroupCounts, config: StudyConfig) -> int | None:
    """Return the index of the group that `reference` names, or None if it names no whole group."""
    if not config.reference:
        return None
    return next(iter(match_labels(config.reference, counts.groups)), None)


def find_reference_level(counts: GroupCounts, config: StudyConfig) -> tuple[str, str] | None:
    """Return the group column and the level that `reference` names.

    The `time` column is considered only if no other column has the level.

    Returns:
        None if `reference` is not set, or names a whole group.

    Raises:
        StudyError: If `reference` matches a level of no column, or of several.
    """
    name = config.reference
    if name is None or find_reference_group(counts, config) is not None:
        return None
    matches = {}
    for column, levels in counts.factors.items():
        if indices := match_labels(name, levels):
            matches[column] = levels[indices[0]]
    if not matches:
        all_levels = [level for levels in counts.factors.values() for level in levels]
        raise StudyError(
            f"`reference` names '{name}', which is not a group or a level of a group column. "
            f"{suggest_choice(name, [*all_levels, *counts.groups])}",
            key="reference",
        )
    columns = [column for column in matches if column != config.time] or list(matches)
    if len(columns) > 1:
        raise StudyError(
            f"`reference` names '{name}', which is a level of several group columns: "
            f"{format_quoted_list(columns)}. Name a whole group, or write `contrasts`.",
            key="reference",
        )
    return columns[0], matches[columns[0]]


def list_time_points(counts: GroupCounts, time_column: str) -> list[str]:
    """Return the levels of `time_column` in chronological order.

    Groups are in chronological order within each arm, but an arm may lack some time points. The
    arms' sequences are therefore merged, starting with the longest.
    """
    sequences: dict[tuple[str, ...], list[str]] = {}
    arms = list_group_arms(counts, time_column)
    for arm, time_point in zip(arms, counts.factors[time_column], strict=True):
        sequences.setdefault(arm, []).append(time_point)
    merged: list[str] = []
    for sequence in sorted(sequences.values(), key=len, reverse=True):
        insertion_index = 0
        for time_point in sequence:
            if time_point not in merged:
                merged.insert(insertion_index, time_point)
            insertion_index = merged.index(time_point) + 1
    return merged


def list_group_arms(counts: GroupCounts, time_column: str) -> list[tuple[str, ...]]:
    """Return each group's arm: its levels of all the group columns except `time_column`."""
    arm_factors = [levels for column, levels in counts.factors.items() if column != time_column]
    return [tuple(levels[group] for levels in arm_factors) for group in range(len(counts.groups))]


def _resolve_contrast(
    counts: GroupCounts, config: StudyConfig, name: str, definition: ContrastConfig, key: str
) -> Comparison:
    """Convert a contrast's definition to mixtures of the study's groups.

    Args:
        key: The config key that errors name.
    """
    operands = _select_operands(counts, definition, key)
    labels = [operand.label for operand in operands]
    first, second = labels
    if definition.across:
        subsets = _select_operands(counts, definition.across, f"{key}.across")
        first, second = (f"({labels[0]} − {labels[1]}) at {subset.label}" for subset in subsets)
        labels += [subset.label for subset in subsets]
        operands = [
            _select_intersection(counts, operand, subset, key)
            for subset in subsets
            for operand in operands
        ]
    _validate_disjoint(counts, operands, key)

    selected_groups = _collect_groups(operands)
    has_common_mix = _should_standardize(definition, config, key)
    if has_common_mix:
        operands = _standardize_contrast(counts, operands, definition, key)
    excluded_groups = sorted(selected_groups - _collect_groups(operands))
    return Comparison(
        first,
        second,
        tuple(operands),
        name,
        role="named",
        has_common_mix=has_common_mix,
        excluded_groups=tuple(counts.groups[group] for group in excluded_groups),
        operand_labels=tuple(labels),
        fit_operands=tuple(operands),
    )


def _select_operands(counts: GroupCounts, pair: OperandsConfig, key: str) -> list[GroupMixture]:
    return [select_groups(counts, selector, key) for selector in (pair.first, pair.second)]


def _collect_groups(operands: Iterable[GroupMixture]) -> set[int]:
    return {group for operand in operands for group in operand.group_indices}


def _select_intersection(
    counts: GroupCounts, operand: GroupMixture, subset: GroupMixture, key: str
) -> GroupMixture:
    group_indices = sorted(set(operand.group_indices) & set(subset.group_indices))
    if not group_indices:
        raise StudyError(
            f"`{key}` has an empty side: no group is both '{operand.label}' and '{subset.label}'. "
            "`across` must name levels of a group column that `first` and `second` do not use.",
            key=key,
        )
    return counts.build_mixture(f"{operand.label} / {subset.label}", group_indices)


def _validate_disjoint(counts: GroupCounts, operands: Sequence[GroupMixture], key: str) -> None:
    for first, second in combinations(operands, 2):
        if overlap := set(first.group_indices) & set(second.group_indices):
            raise StudyError(
                f"`{key}` has the group '{counts.groups[min(overlap)]}' on both sides, which must "
                "not overlap. Remove it from one side.",
                key=key,
            )


def _should_standardize(definition: ContrastConfig, config: StudyConfig, key: str) -> bool:
    """Return whether `mix` is `common`, which is its default except with lists or weights."""
    selectors = [definition.first, definition.second]
    if definition.across:
        selectors += [definition.across.first, definition.across.second]
    has_group_list = any(isinstance(selector, list) for selector in selectors)
    if definition.mix is None:
        return not has_group_list and not config.weight
    if definition.mix == "common" and has_group_list:
        raise StudyError(
            f"`{key}` has `mix: common` and a list of groups. Write each side as levels of group "
            "columns, such as {sex: women}, or use `mix: own`.",
            key=key,
        )
    return definition.mix == "common"


def _standardize_contrast(
    counts: GroupCounts, operands: list[GroupMixture], definition: ContrastConfig, key: str
) -> list[GroupMixture]:
    """Standardize the operands over the group columns that the contrast does not compare.

    An interaction is standardized within each subset of `across` first, and then across the two.
    """
    columns = _find_uncompared_columns(counts, definition, counts.factors, key)
    standardized = standardize_operands(counts, operands[:2], columns, key)
    if not definition.across:
        return standardized
    standardized += standardize_operands(counts, operands[2:], columns, key)
    columns = _find_uncompared_columns(counts, definition.across, columns, key)
    return standardize_operands(counts, standardized, columns, key)


def _find_uncompared_columns(
    counts: GroupCounts, pair: OperandsConfig, columns: Iterable[str], key: str
) -> list[str]:
    """Return the `columns` in which both selectors name the same levels, or neither names any."""

    def normalize_selector(selector: GroupSelector) -> dict[str, set[str]]:
        assert isinstance(selector, dict)
        return {
            find_group_column(counts, column, key): set(map(normalize_label, levels))
            for column, levels in selector.items()
        }

    first_levels = normalize_selector(pair.first)
    second_levels = normalize_selector(pair.second)
    return [column for column in columns if first_levels.get(column) == second_levels.get(column)]


def _iter_simple_effects(interaction: Comparison) -> Iterator[Comparison]:
    """Yield the two differences that an interaction compares. They share its fit."""
    for first, second in (interaction.operands[:2], interaction.operands[2:]):
        yield replace(
            interaction,
            first=first.label,
            second=second.label,
            operands=(first, second),
            name=f"{first.label} vs {second.label}",
            role="simple",
        )


def _iter_reference_level_contrasts(
    counts: GroupCounts, config: StudyConfig
) -> Iterator[Comparison]:
    """If `reference` names a level, yield each other level of its column against it."""
    match = find_reference_level(counts, config)
    if match is None:
        return
    column, reference_level = match
    for level in dict.fromkeys(counts.factors[column]):
        if level != reference_level:
            definition = ContrastConfig(first={column: [level]}, second={column: [reference_level]})
            name = f"{level} vs {reference_level}"
            contrast = _resolve_contrast(counts, config, name, definition, "reference")
            yield replace(contrast, role="level")


def _iter_trial_contrasts(
    counts: GroupCounts, config: StudyConfig, time_column: str
) -> Iterator[Comparison]:
    """Yield the contrasts of a study with repeated measures over `time_column`."""
    single_groups = tuple(
        GroupMixture(label, (group,)) for group, label in enumerate(counts.groups)
    )
    for role, name, keys in _iter_trial_definitions(counts, config, time_column):
        definition = ContrastConfig.model_validate(keys)
        contrast = _resolve_contrast(counts, config, name, definition, "time")
        if len(counts.factors) <= 2:
            # Every operand is a single group, so one fit of all the groups serves every contrast.
            contrast = replace(contrast, fit_operands=single_groups)
        yield replace(contrast, role=role)


def _iter_trial_definitions(
    counts: GroupCounts, config: StudyConfig, time_column: str
) -> Iterator[tuple[ComparisonRole, str, dict[str, object]]]:
    """Yield the role, name and `ContrastConfig` keys of each of a trial's contrasts.

    The differences in change come first, then the arms at each time point, and then each arm's
    change. A contrast is omitted if an arm was not observed at a time point that it needs.
    """
    time_points = list_time_points(counts, time_column)
    baseline, *follow_ups = time_points

    def build_change(follow_up: str) -> dict[str, object]:
        return {"first": {time_column: follow_up}, "second": {time_column: baseline}}

    if len(counts.factors) == 1:
        for follow_up in follow_ups:
            yield "change", f"change from {baseline} to {follow_up}", build_change(follow_up)
        return

    arm_column, reference_arm = _find_reference_arm(counts, config, time_column)
    arms = list(dict.fromkeys(counts.factors[arm_column]))
    compared_arms = [arm for arm in arms if arm != reference_arm]
    observed = set(zip(counts.factors[arm_column], counts.factors[time_column], strict=True))

    def build_pair(first: tuple[str, str], second: tuple[str, str]) -> dict[str, object]:
        return {
            "first": {arm_column: first[0], time_column: first[1]},
            "second": {arm_column: second[0], time_column: second[1]},
        }

    for arm, follow_up in product(compared_arms, follow_ups):
        if observed.issuperset(product((arm, reference_arm), (baseline, follow_up))):
            name = f"{arm} vs {reference_arm}, change from {baseline} to {follow_up}"
            keys: dict[str, object] = {
                "first": {arm_column: arm},
                "second": {arm_column: reference_arm},
                "across": build_change(follow_up),
            }
            yield "difference in change", name, keys
    for arm, time_point in product(compared_arms, time_points):
        pair = ((arm, time_point), (reference_arm, time_point))
        if observed.issuperset(pair):
            yield "arms", f"{arm} vs {reference_arm} at {time_point}", build_pair(*pair)
    for arm, follow_up in product(arms, follow_ups):
        pair = ((arm, follow_up), (arm, baseline))
        if observed.issuperset(pair):
            yield "change", f"{arm}, change from {baseline} to {follow_up}", build_pair(*pair)


def _find_reference_arm(
    counts: GroupCounts, config: StudyConfig, time_column: str
) -> tuple[str, str]:
    """Return the column of a trial's arms, and the level that the other arms are compared with.

    If `reference` does not name an arm, it is the arm of the reference group or of the first group.
    """
    match = find_reference_level(counts, config)
    if match is not None and match[0] != time_column:
        return match
    arm_column = next(column for column in counts.factors if column != time_column)
    reference_group = find_reference_group(counts, config) or 0
    return arm_column, counts.factors[arm_column][reference_group]
