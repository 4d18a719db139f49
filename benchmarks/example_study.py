"""Writes the simulated data files of the example project into config/.

python benchmarks/example_study.py
"""

import numpy as np
import polars as pl

from beyondmeans.bundle import EXAMPLE_DIRECTORY
from beyondmeans.counts import ScoreScale
from calibration_study.scenarios import find_scenario
from item_response import Questionnaire

SEED = 2023
QUESTIONNAIRE = Questionnaire(ScoreScale(9, 1, 5), heaping_probability=0.1)
# The size, trait mean and trait SD, by community and gender.
GROUPS = {
    ("A", "women"): (41, -0.55, 0.85),
    ("A", "men"): (20, -0.45, 0.85),
    ("B", "women"): (70, -0.95, 0.65),
    ("B", "men"): (50, -0.85, 0.65),
    ("C", "women"): (59, -0.9, 0.7),
    ("C", "men"): (37, -1.2, 0.65),
}


def simulate_six_groups() -> pl.DataFrame:
    """Return item answers shaped like the study of Uanhoro et al. (2023)."""
    rng = np.random.default_rng(SEED)
    item_names = [f"item{index + 1}" for index in range(QUESTIONNAIRE.scale.n_items)]
    frames = []
    for (community, gender), parameters in GROUPS.items():
        answers = QUESTIONNAIRE.simulate_answers(rng, *parameters)
        labels = [pl.lit(community).alias("community"), pl.lit(gender).alias("gender")]
        frames.append(pl.DataFrame(answers, item_names, orient="row").select(*labels, pl.all()))
    return pl.concat(frames)


def simulate_trial() -> pl.DataFrame:
    """Return the sum scores of a two-arm trial with dropout, at weeks 0, 4 and 8."""
    rows = find_scenario("Trial with dropout").process.simulate_rows(np.random.default_rng(SEED))
    return rows.select(
        id=pl.col("unit") + 1, arm="arm", week=4 * pl.col("week"), total=pl.col("y").cast(int)
    )


if __name__ == "__main__":
    simulate_six_groups().write_csv(EXAMPLE_DIRECTORY / "simulated.csv")
    simulate_trial().write_csv(EXAMPLE_DIRECTORY / "simulated_trial.csv")
