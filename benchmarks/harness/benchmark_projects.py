"""Creates temporary projects, from simulated data or from the entries of an existing config."""

import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import polars as pl

from beyondmeans import bundle
from beyondmeans.config.loader import load_config
from beyondmeans.counts import ScoreScale
from item_response import Questionnaire

# The keys of one study, as in a config file.
type StudyEntry = dict[str, Any]

EXAMPLE_CONFIG = bundle.EXAMPLE_DIRECTORY / "config.yaml"


@dataclass(frozen=True)
class StudySize:
    """The dimensions of a simulated study, whose items are answered from 1 to 5.

    Attributes:
        group_size: Respondents in each group of each site.
        age_count: Distinct values of the covariate `age`, or 0 for no covariate.
        clusters_per_group: Distinct values of the column `unit` in each group.
    """

    group_size: int = 50
    group_count: int = 5
    item_count: int = 5
    site_count: int = 1
    age_count: int = 0
    clusters_per_group: int = 1


def create_project(parent_directory: Path, entry: StudyEntry) -> Path:
    """Create a project of one study in a new subdirectory, and return that subdirectory."""
    directory = Path(mkdtemp(dir=parent_directory))
    (directory / "config").mkdir()
    (directory / "config/config.yaml").write_text(json.dumps({"studies": {"study": entry}}))
    return directory


def load_entries(config_path: Path) -> dict[str, StudyEntry]:
    """Return the entries of a config file by study id, each with an absolute data path."""
    return {
        study_id: config.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        | {"data": str(config.files[0].resolve())}
        for study_id, config in load_config(config_path).items()
    }


def simulate_study(parent_directory: Path, size: StudySize) -> StudyEntry:
    """Write simulated sum scores to a new subdirectory, and return the entry that reads them.

    Further keys can declare a design with the columns `unit` (cluster), `row` (index within the
    group), `arm` and `weight`.
    """
    data_path = Path(mkdtemp(dir=parent_directory)) / "rows.csv"
    _simulate_respondents(size).write_csv(data_path)
    entry: StudyEntry = {
        "data": str(data_path),
        "group": "group",
        "score": "y",
        "unit": "sum",
        "scale": {"n_items": size.item_count, "min": 1, "max": 5},
        "reference": "0",
    }
    if size.site_count > 1:
        entry["split_by"] = "site"
    if size.age_count:
        entry["covariates"] = ["age"]
    return entry


def _simulate_respondents(size: StudySize) -> pl.DataFrame:
    rng = np.random.default_rng(1)
    questionnaire = Questionnaire(ScoreScale(size.item_count, 1, 5))
    groups = []
    for site in range(size.site_count):
        for group, trait_mean in enumerate(np.linspace(-0.4, 0.4, size.group_count)):
            scores = questionnaire.simulate_answers(rng, size.group_size, trait_mean).sum(axis=1)
            groups.append(pl.DataFrame({"site": site, "group": group, "y": scores}))
    respondents = pl.concat(groups)
    age_count = max(size.age_count, 1)
    age_indices = rng.permutation(np.arange(len(respondents)) % age_count)
    row_index = pl.int_range(pl.len()) % size.group_size
    return respondents.with_columns(
        age=20 + 50 * age_indices / age_count,
        row=row_index,
        arm=row_index % 2,
        unit=pl.col("group") * size.clusters_per_group + row_index % size.clusters_per_group,
        weight=rng.uniform(1, 4, len(respondents)),
    )
