import numpy as np
import pytest

from beyondmeans.config.modeling import ModelingConfig
from beyondmeans.counts import CellCounts
from beyondmeans.errors import StudyError
from beyondmeans.model.specification import plan_models

COUNTS = CellCounts.from_table(
    np.ones((4, 5)),
    groups=("f / old", "f / young", "m / old", "m / young"),
    factors={"sex": ("f", "f", "m", "m"), "age": ("old", "young", "old", "young")},
)


def plan_partitions(**config):
    return {model.name: model.partition for model in plan_models(COUNTS, ModelingConfig(**config))}


def test_plan_models_clusters_by_each_crossed_column_by_default():
    assert plan_partitions() == {
        "full": (0, 1, 2, 3),
        "null-model": (0, 0, 0, 0),
        "clustered-sex": (0, 0, 1, 1),
        "clustered-age": (0, 1, 0, 1),
    }


@pytest.mark.parametrize(
    ("requested", "expected"),
    [
        (["null", "shift", "full"], ["full", "shift", "null-model"]),
        (["null", "shift"], ["shift", "null-model"]),
    ],
)
def test_plan_models_puts_the_full_model_first_and_the_null_model_last(requested, expected):
    assert list(plan_partitions(models=requested)) == expected


def test_plan_models_accepts_clusters_that_list_their_groups():
    clusters = {"odd": {"a": ["M / old"], "b": ["f / old", "f / young", "m/young"]}}
    assert plan_partitions(clusters=clusters)["clustered-odd"] == (0, 0, 1, 0)


@pytest.mark.parametrize(
    ("config", "key", "detail"),
    [
        (
            {"clusters": {"c": {"a": ["f / old"], "b": ["m / old"]}}},
            "clusters.c",
            "'f / young', 'm / young'",
        ),
        ({"clusters": {"c": {"a": ["f / old"], "b": ["f / old"]}}}, "clusters.c", "'a' and 'b'"),
        ({"models": ["shfit"]}, "models", "'shift'"),
        ({"variant": "published"}, "variant", "6 or more"),
    ],
)
def test_plan_models_rejects_an_invalid_config(config, key, detail):
    with pytest.raises(StudyError, match=detail) as error:
        plan_partitions(**config)
    assert error.value.key == key


def test_plan_models_suggests_a_group_column_for_a_misspelled_clustering():
    with pytest.raises(StudyError, match="'sex'"):
        plan_partitions(clusters={"c": "sexx"})
