"""The choice of the models that a study fits, each with its partition of the groups."""

from collections.abc import Hashable, Iterable

from beyondmeans.config.modeling import NULL_MODEL, ModelingConfig
from beyondmeans.counts import CellCounts
from beyondmeans.errors import StudyError, suggest_choice
from beyondmeans.group_selection import find_group_column, select_groups
from beyondmeans.model.terms import ModelSpecification, Partition, build_model

MIN_PUBLISHED_SCORE_COUNT = 6
FULL_MODEL = "full"
SHIFT_MODEL = "shift"
COMMON_SLOPE_MODEL = "common-slope"


def plan_models(
    counts: CellCounts, config: ModelingConfig, moderator: str | None = None
) -> list[ModelSpecification]:
    """Specify the models that `config` requests. Estimates come from the first.

    Args:
        moderator: The covariate term whose coefficient differs between groups, if any.

    Raises:
        StudyError: If `models`, `clusters` or `variant` does not suit `counts`.
    """
    partitions = _build_partitions(counts, config, has_moderator=moderator is not None)
    names = _select_model_names(config, partitions)
    if config.variant == "published" and counts.scale.size < MIN_PUBLISHED_SCORE_COUNT:
        raise StudyError(
            f"`variant: published` needs {MIN_PUBLISHED_SCORE_COUNT} or more possible scores, but "
            f"the scale has {counts.scale.size}. Remove `variant: published`.",
            key="variant",
        )
    return [
        build_model(
            name,
            partitions[name],
            counts,
            config,
            has_nonproportional_odds=name != SHIFT_MODEL,
            moderator=None if name == COMMON_SLOPE_MODEL else moderator,
        )
        for name in names
    ]


def partition_without_column(counts: CellCounts, column: str) -> Partition:
    """Partition the groups by their levels of every group column except `column`."""
    remaining_levels = [levels for name, levels in counts.factors.items() if name != column]
    return _partition_by_label(zip(*remaining_levels, strict=True))


def _partition_by_label(labels: Iterable[Hashable]) -> Partition:
    """Number the distinct labels in order of first appearance."""
    block_by_label: dict[Hashable, int] = {}
    return tuple(block_by_label.setdefault(label, len(block_by_label)) for label in labels)


def _select_model_names(config: ModelingConfig, partitions: dict[str, Partition]) -> list[str]:
    """Return the requested names, with the full model first and the null model last."""
    if config.models:
        names = list(dict.fromkeys(config.models))
    else:
        names = [name for name in partitions if name != SHIFT_MODEL]
    for name in names:
        if name not in partitions:
            raise StudyError(
                f"`models` contains '{name}', which is not a model of this study. "
                f"{suggest_choice(name, partitions)}",
                key="models",
            )
    return sorted(
        names, key=lambda name: (name != FULL_MODEL, name == NULL_MODEL, name == COMMON_SLOPE_MODEL)
    )


def _build_partitions(
    counts: CellCounts, config: ModelingConfig, has_moderator: bool
) -> dict[str, Partition]:
    """Return the partition of every model that the study could fit, by model name."""
    singletons = tuple(range(len(counts.groups)))
    partitions = {FULL_MODEL: singletons, NULL_MODEL: (0,) * len(singletons)}
    if has_moderator:
        partitions[COMMON_SLOPE_MODEL] = singletons
    if config.clusters is None:
        for column, levels in counts.crossed_columns.items():
            partitions[f"clustered-{column}"] = _partition_by_label(levels)
        # A column's verdict needs the model without it, which is new from three columns on.
        for column in counts.crossed_columns:
            partition = partition_without_column(counts, column)
            if partition not in partitions.values():
                partitions[f"without-{column}"] = partition
    else:
        for name, clustering in config.clusters.items():
            partition = _parse_clustering(counts, clustering, f"clusters.{name}")
            partitions[f"clustered-{name}"] = partition
    partitions[SHIFT_MODEL] = singletons
    return partitions


def _parse_clustering(
    counts: CellCounts, clustering: str | dict[str, list[str]], key: str
) -> Partition:
    """Parse the config value at `key`: a group column, or the groups of each cluster."""
    if isinstance(clustering, str):
        return _partition_by_label(counts.factors[find_group_column(counts, clustering, key)])

    cluster_by_group: dict[int, str] = {}
    for cluster, labels in clustering.items():
        for group in select_groups(counts, labels, key).group_indices:
            first_cluster = cluster_by_group.setdefault(group, cluster)
            if first_cluster != cluster:
                raise StudyError(
                    f"`{key}` has the group '{counts.groups[group]}' in two clusters, "
                    f"'{first_cluster}' and '{cluster}'. Assign each group to exactly one.",
                    key=key,
                )
    unassigned_labels = [
        f"'{label}'" for group, label in enumerate(counts.groups) if group not in cluster_by_group
    ]
    if unassigned_labels:
        raise StudyError(
            f"`{key}` leaves out {', '.join(unassigned_labels)}. Assign every group to a cluster.",
            key=key,
        )
    return _partition_by_label(cluster_by_group[group] for group in range(len(counts.groups)))
