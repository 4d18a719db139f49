"""Builds unfitted studies for the tests of the meta-analysis and of the index page."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import stats

from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts
from beyondmeans.meta_analysis.study_effects import compute_study_effects
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.results import StudyResults
from beyondmeans.survey.observations import Observations, build_survey_design

SCORE_COUNT = 10
SITE_GROUP_SIZE = 60


def load_reference(name):
    """Load the values that the R script tests/reference/NAME.R stored."""
    return json.loads((Path(__file__).parent / "reference" / f"{name}.json").read_text())


def compute_floor_probabilities(shift):
    """Return score probabilities with a floor effect: 38% at the lowest score if `shift` is 0."""
    thresholds = np.linspace(-0.5, 4.5, SCORE_COUNT - 1)
    return np.diff(stats.logistic.cdf(thresholds - shift), prepend=0, append=1)


def _build_config(name, **config_keys):
    defaults = {
        "reference": "a",
        "outcome": "mood",
        "sample": name,
        "scale": {"min": 1, "max": SCORE_COUNT},
    }
    return StudyConfig(**defaults | config_keys)


def make_counted_study(name, data, groups=("b", "a"), moderators=None, **config_keys):
    """Make a study from `CellCounts` or a (group, score) table, with reference "a" by default."""
    counts = data if isinstance(data, CellCounts) else CellCounts.from_table(data, groups=groups)
    config = _build_config(name, group="group", score="score", **config_keys)
    return StudyResults(name, config, PreprocessingResult(counts, moderators=moderators or {}))


def make_summary_study(name, summary, **config_keys):
    """Make a study from each group's n, mean and SD."""
    config = _build_config(name, summary=summary, **config_keys)
    return StudyResults(name, config, PreprocessingResult(summary=summary))


def simulate_sites(site_count, groups=("b", "a"), **config_keys):
    """Simulate studies in which each group has lower scores than the preceding one."""
    rng = np.random.default_rng(1)
    probabilities = [compute_floor_probabilities(shift) for shift in np.linspace(1, 0, len(groups))]
    studies = []
    for number in range(1, site_count + 1):
        table = rng.multinomial(SITE_GROUP_SIZE, probabilities)
        studies.append(make_counted_study(f"site-{number}", table, groups, **config_keys))
    return studies


def compute_effects(data, groups=("b", "a"), **config_keys):
    """Return the `StudyEffects` of the study that `make_counted_study` makes."""
    study = make_counted_study("study", data, groups, **config_keys)
    return compute_study_effects(study.preprocessing, study.config)


def get_effect_column(effects, column):
    return np.array([row[column] for row in effects.rows], dtype=float)


def build_covariance_matrix(effects):
    """Return the dense covariance matrix of the rows of a `StudyEffects`."""
    covariance = np.zeros((len(effects.rows), len(effects.rows)))
    for rows, columns, values in effects.covariances:
        covariance[rows, columns] = values
        covariance[columns, rows] = values
    return covariance


def count_observations(group, score, covariate=None, **labels):
    """Return the `CellCounts` of observations, and each observation's cell index.

    Args:
        group: Group index of each observation.
        score: Its score index.
        covariate: Its value of an optional covariate, whose term is named "x".
        labels: The `groups` and `factors` of `CellCounts.from_table`.
    """
    columns = [group] if covariate is None else [group, covariate]
    patterns, pattern = np.unique(np.column_stack(columns), axis=0, return_inverse=True)
    table = np.zeros((len(patterns), SCORE_COUNT), int)
    np.add.at(table, (pattern, score), 1)
    labels.setdefault("groups", tuple(str(index + 1) for index in np.unique(group)))
    counts = replace(
        CellCounts.from_table(table, **labels),
        pattern_group=patterns[:, 0],
        regressors=patterns[:, 1:].astype(float),
        terms=() if covariate is None else ("x",),
    )
    return counts, np.unique(SCORE_COUNT * pattern + score, return_inverse=True)[1]


def count_survey_observations(group, score, covariate=None, *, design, **labels):
    """Return `CellCounts` with a design, which `design` gives as attributes of `Observations`."""
    counts, cell = count_observations(group, score, covariate, **labels)
    observations = Observations(cell, **{"weight": np.ones(len(cell))} | design)
    return replace(counts, design=build_survey_design(observations, counts.cell_group))
