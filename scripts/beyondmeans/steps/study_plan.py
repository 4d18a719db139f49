"""Decides, before any sampling, a study's id, whether its config fits its data, and what to fit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import CellCounts
from beyondmeans.errors import StudyError
from beyondmeans.estimands.comparison_plan import list_comparisons, resolve_cutoffs
from beyondmeans.estimands.contrast_fits import plan_contrast_fits
from beyondmeans.model.specification import plan_models
from beyondmeans.model.terms import ModelSpecification
from beyondmeans.power.requirements import validate_power_config
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.results import StudyResults
from beyondmeans.text import compute_digest, normalize_label, to_safe_filename

REPLICATES_PER_BATCH = 100


@dataclass(frozen=True, eq=False)
class PlannedFit:
    """A model and the counts to fit it to. A contrast's fit takes no part in model comparison."""

    model: ModelSpecification
    counts: CellCounts
    is_contrast: bool = False


@dataclass(frozen=True)
class PowerBatch:
    """Consecutive replicates of the power simulation at one group size."""

    group_size: int
    start: int
    stop: int


def plan_study(
    study_id: str, config: StudyConfig, preprocessing: PreprocessingResult
) -> StudyResults:
    """Validate `config` against the counts, and return the study before its fits.

    A config that does not fit the counts, such as an unknown `reference`, gives a `failure`.
    """
    counts = preprocessing.counts
    if counts is not None:
        try:
            list_comparisons(counts, config)
            resolve_cutoffs(counts, config)
            plan_models(counts, config, config.moderator)
            validate_power_config(counts, config)
        except StudyError as error:
            preprocessing = replace(
                preprocessing, counts=None, failure=error.redacted_message, error=error
            )
    return StudyResults(study_id, config, preprocessing, preprocessing.failure)


def plan_studies(
    entries: Mapping[str, StudyConfig], preprocessed: Iterable[Sequence[PreprocessingResult]]
) -> Iterator[tuple[str, StudyResults]]:
    """Yield the entry name and the planned study for every study of a config.

    Study ids are safe file names, and differ by more than letter case.

    Args:
        entries: The config's entries, by name.
        preprocessed: For each entry, one result for each value of its `split_by`, or just one.
    """
    split_columns_by_sample = defaultdict(set)
    for config in entries.values():
        sample_key = normalize_label(config.sample or "")
        split_columns_by_sample[sample_key].add(normalize_label(config.split_by or ""))

    used_ids = set()
    for (entry, config), sites in zip(entries.items(), preprocessed, strict=True):
        for preprocessing in sites:
            site = preprocessing.split_value
            study_id = to_safe_filename(entry)
            if site is not None:
                study_id += f"-{to_safe_filename(site)}"
            if study_id.casefold() in used_ids:
                study_id += f"_{compute_digest(entry, site or '')[:6]}"
            used_ids.add(study_id.casefold())

            # Sites are independent samples only if every entry splits that sample in the same way.
            sample = config.sample
            if sample and site and len(split_columns_by_sample[normalize_label(sample)]) == 1:
                sample += f"-{site}"
            defaults = {"outcome": config.outcome or entry, "sample": sample or study_id}
            yield entry, plan_study(study_id, config.model_copy(update=defaults), preprocessing)


def plan_fits(results: StudyResults) -> dict[str, PlannedFit]:
    """Return a study's fits by model name: the primary model, the other models, then contrasts.

    Models are fitted to the groups in their counted order, so that `order` refits nothing.
    """
    config = results.config
    if results.preprocessing.counts is None:
        return {}
    counts = results.cell_counts.unordered
    primary_model, *other_models = plan_models(counts, config, config.moderator)
    fits = [PlannedFit(primary_model, counts)]
    fits += [PlannedFit(model, counts.without_inflation) for model in other_models]
    for contrast_fit in plan_contrast_fits(results.cell_counts, config):
        fits.append(PlannedFit(contrast_fit.model, contrast_fit.counts, is_contrast=True))
    return {fit.model.name: fit for fit in fits}


def plan_power_batches(config: StudyConfig) -> list[PowerBatch]:
    """Split the replicates that `power` asks for into batches that can run in parallel."""
    if config.power is None:
        return []
    replicate_count = config.power.replicates
    return [
        PowerBatch(group_size, start, min(start + REPLICATES_PER_BATCH, replicate_count))
        for group_size in config.power.sizes
        for start in range(0, replicate_count, REPLICATES_PER_BATCH)
    ]
