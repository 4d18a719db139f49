"""Stacks studies of one outcome and scale into a pooled study, whose sampling units they are.

Both arms of a study get the same weight, so unequal allocation does not confound the comparison.
The pooled study's survey design carries the variation between studies into every interval.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from beyondmeans.arrays import FloatArray, IntArray, SparseMatrix, build_aggregation_matrix
from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts, ScoreScale
from beyondmeans.meta_analysis.arms import ComparisonArm
from beyondmeans.meta_analysis.effect_collection import EffectCollection, collect_effects
from beyondmeans.meta_analysis.pooling import EffectPool
from beyondmeans.meta_analysis.random_effects import fit_random_effects
from beyondmeans.meta_analysis.study_effects import ExportRow
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.results import StudyResults
from beyondmeans.survey.design import SurveyDesign
from beyondmeans.text import compute_digest, format_list, to_safe_filename

MIN_SAMPLES_TO_STACK = 3
KEYS_FROM_FIRST_STUDY = {"variant", "link", "priors", "sampler", "smallest_effect", "score_label"}


def build_pooled_studies(studies: Sequence[StudyResults]) -> list[StudyResults]:
    """Return an unfitted study for each comparison that enough studies make on the same scale."""
    pools = find_stackable_pools(collect_effects(studies, ["MD"]))
    return [_build_pooled_study(study_id, pool) for study_id, pool in pools.items()]


def find_stackable_pools(collection: EffectCollection) -> dict[str, EffectPool]:
    """Return the mean differences of the studies in each pooled study, by that study's id."""
    pools = {}
    used_ids = set()
    for key, effects in collection.group_by_pool().items():
        if key.measure != "MD":
            continue
        stackable = [effect for effect in effects if _is_stackable(effect)]
        if len({effect["sample"] for effect in stackable}) < MIN_SAMPLES_TO_STACK:
            continue
        study_id = to_safe_filename(key.outcome)
        if study_id.casefold() in used_ids:
            digest = compute_digest(key.outcome, key.grp1, key.grp2, key.basis or "")
            study_id += f"-{digest[:6]}"
        used_ids.add(study_id.casefold())
        pools[study_id] = EffectPool(stackable, max(effect["interval"] for effect in stackable))
    return pools


def _is_stackable(effect: ExportRow) -> bool:
    """Return whether an effect has an estimate, and the score distributions of two arms.

    For a trial's difference in change, these are the arms at the later time point.
    """
    comparison = effect["comparison"]
    has_two_arms = len(comparison.operands) == 2 or comparison.role == "difference in change"
    has_counts = effect["results"].preprocessing.counts is not None
    return has_two_arms and has_counts and effect["yi"] is not None


def _build_pooled_study(study_id: str, pool: EffectPool) -> StudyResults:
    first_effect = pool.effects[0]
    scale = first_effect["results"].preprocessing.counts.scale
    if first_effect["kind"] == "interaction":
        groups = tuple(operand.label for operand in first_effect["comparison"].operands[:2])
    else:
        groups = (first_effect["grp1"], first_effect["grp2"])

    study_tables, study_proportions = _tabulate_arms(pool, scale)
    counts = CellCounts.from_table(study_tables.sum(axis=0), scale, groups)
    observation_count = int(counts.count.sum())
    estimates = pool.estimates
    sum_by_sample = build_aggregation_matrix(
        estimates.sample_index, estimates.sample_count, _compute_study_weights(pool)
    )
    totals = sum_by_sample @ study_proportions[:, counts.cell_group, counts.cell_score]
    totals *= observation_count / 2  # so that both arms' weights sum to the observation count
    design = SurveyDesign("units", SparseMatrix(totals), totals.sum(axis=0), counts.cell_group)

    preprocessing = PreprocessingResult(
        # Studies differ most in their means, whose design effect would oversmooth everything else.
        replace(counts, design=design, fitted_design_effect=1),
        row_count=observation_count,
        notes=_build_notes(pool),
        warnings=_build_warnings(pool),
        design_statistics={
            "units": {"study": estimates.sample_count},
            "people": _count_people(pool, study_tables.sum(axis=(1, 2))),
            "observations": observation_count,
        },
    )
    return StudyResults(study_id, _build_config(pool, scale, groups), preprocessing)


def _tabulate_arms(pool: EffectPool, scale: ScoreScale) -> tuple[IntArray, FloatArray]:
    """Return the observation counts and the weighted proportions, shape (study, arm, score)."""
    tables = np.zeros((len(pool.effects), 2, scale.size), np.int64)
    proportions = np.zeros(tables.shape)
    scores = scale.scores
    for study_index, effect in enumerate(pool.effects):
        counts = effect["results"].preprocessing.counts
        cell_values = scores[counts.cell_score]
        for arm_index, operand in enumerate(effect["comparison"].operands[:2]):
            arm = ComparisonArm(counts, operand, cell_values, is_simple_random_sample=False)
            observed = np.bincount(arm.cell_score, counts.count[arm.cells], scale.size)
            weighted = np.bincount(arm.cell_score, arm.weighted_count, scale.size)
            tables[study_index, arm_index] = observed
            proportions[study_index, arm_index] = weighted / arm.size
    return tables, proportions


def _count_people(pool: EffectPool, observation_counts: IntArray) -> int:
    """Count people once if they are in both arms of a study, or in several studies of a sample."""
    sample_sizes = np.zeros(pool.estimates.sample_count, np.int64)
    for sample_index, study, observation_count in zip(
        pool.estimates.sample_index, pool.get_column("results"), observation_counts, strict=True
    ):
        person_count = study.preprocessing.design_statistics.get("people", observation_count)
        study_size = min(observation_count, person_count)
        sample_sizes[sample_index] = max(sample_sizes[sample_index], study_size)
    return int(sample_sizes.sum())


def _compute_study_weights(pool: EffectPool) -> FloatArray:
    """Return the random-effects weights that the mean differences would have with a common SD.

    With each study's observed SD, one that happened to miss a long tail would get more weight, and
    the pooled distributions would be too narrow.
    """
    variances = (np.median(pool.get_column("sd")) * np.array(pool.get_column("se_null"))) ** 2
    estimates = replace(pool.estimates, vi=variances)
    sample_index = estimates.sample_index
    fit = fit_random_effects(estimates, estimates.intercept)
    weights = estimates.compute_weights(fit.study_variance, fit.sample_variance)
    sample_weights = np.bincount(sample_index, weights)
    # Within a sample those weights can be negative, which mixture weights cannot. So each
    # sample's weight is divided among its studies in proportion to their precision.
    precision = 1 / (variances + fit.tau2)
    sample_precision = np.bincount(sample_index, precision)
    return precision * (sample_weights / sample_weights.sum() / sample_precision)[sample_index]


def _build_config(pool: EffectPool, scale: ScoreScale, groups: tuple[str, ...]) -> StudyConfig:
    """Return the pooled study's config, with every quantile and cutoff of any of its studies."""
    configs: list[StudyConfig] = [study.config for study in pool.get_column("results")]
    quantiles = {quantile for config in configs for quantile in config.quantiles}
    cutoffs = {cutoff for config in configs for cutoff in config.cutoffs}
    lowest_score, highest_score = scale.scores[[0, -1]]
    return StudyConfig.model_validate(
        {
            **configs[0].model_dump(include=KEYS_FROM_FIRST_STUDY),
            "group": "group",
            "score": "score",
            "scale": {
                "n_items": scale.n_items,
                "min": scale.min,
                "max": scale.max,
                "step": scale.item_step,
            },
            "unit": scale.unit,
            "models": ["full"],
            "reference": groups[1],
            "outcome": pool.effects[0]["outcome"],
            "interval": pool.interval,
            "quantiles": sorted(quantiles),
            "cutoffs": sorted(
                cutoff for cutoff in cutoffs if lowest_score <= cutoff <= highest_score
            ),
        }
    )


def _build_notes(pool: EffectPool) -> list[str]:
    notes = [
        f"These are the pooled distributions of {len(pool.effects):,} studies: "
        f"{format_list(pool.get_column('study'))}. Each study's two arms have the same weight: its "
        "random-effects weight in the pool of mean differences, had all the studies one SD.",
        "The studies are the sampled units, so the intervals allow for the differences between "
        "them. They are intervals for the average over such studies, not for a new study.",
        "The SDs here include the differences between the studies' means. So the standardised "
        "difference, the SD ratio and superiority need not equal those of the meta-analysis, "
        "which compares the arms within each study.",
    ]
    if pool.estimates.has_shared_samples:
        notes.append(
            "Studies that share a `sample` count as one unit, with the people of the largest."
        )
    if pool.effects[0]["kind"] == "interaction":
        notes.append("Trials give their arms at the later occasion, without the first.")
    return notes


def _build_warnings(pool: EffectPool) -> list[str]:
    studies = pool.get_column("results")
    adjusted_ids = [study.study_id for study in studies if study.preprocessing.counts.terms]
    if not adjusted_ids:
        return []
    return [
        "The pooled distributions are not adjusted for the covariates of "
        f"{format_list(adjusted_ids)}, though the pooled mean difference of the meta-analysis is."
    ]
