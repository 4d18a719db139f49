"""Models, counts and fits for the tests of the model, the backends and the model comparison."""

import numpy as np

from beyondmeans.backends.retries import fit_model
from beyondmeans.backends.stan_data import build_stan_data
from beyondmeans.config.modeling import ModelingConfig
from beyondmeans.counts import CellCounts
from beyondmeans.model.specification import plan_models
from beyondmeans.model.terms import build_model
from beyondmeans.model_comparison.ranking import compare_models
from beyondmeans.model_comparison.refits import Refitter


def make_model(counts, name="full", **config):
    """Specify a model by its name in `models`, or "unpooled" for the model of a contrast."""
    if name == "unpooled":
        partition = tuple(range(len(counts.groups)))
        return build_model(
            name, partition, counts, ModelingConfig(**config), is_partially_pooled=False
        )
    return plan_models(counts, ModelingConfig(models=[name], **config))[0]


def make_stan_data(counts, name="full", **config):
    return build_stan_data(counts, make_model(counts, name, **config), counts.effective_counts)


def fit_counts(counts, name="full", **config):
    """Fit a model to `CellCounts`, or to a table of shape (group, score)."""
    if not isinstance(counts, CellCounts):
        counts = CellCounts.from_table(counts)
    return fit_model(counts, make_model(counts, name, **config))


def compare_posteriors(*posteriors, max_refits=100):
    return compare_models([Refitter(posterior, max_refits) for posterior in posteriors])


def select_group_counts(counts, group):
    """Return each cell's count, with zeros outside `group`."""
    return np.where(counts.cell_group == group, counts.weight, 0)


def make_counts_with_covariate(tables, covariate_values):
    """Make counts with the covariate x from `tables` of shape (group, covariate value, score)."""
    tables = np.array(tables)
    group_count, value_count, score_count = tables.shape
    by_pattern = CellCounts.from_table(tables.reshape(-1, score_count))
    return CellCounts(
        by_pattern.scale,
        by_pattern.groups[:group_count],
        by_pattern.cell_pattern,
        by_pattern.cell_score,
        by_pattern.count,
        pattern_group=np.repeat(np.arange(group_count), value_count),
        regressors=np.tile(np.array(covariate_values, float), group_count)[:, None],
        terms=("x",),
    )
