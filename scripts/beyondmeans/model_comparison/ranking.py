"""The ranking of models by ELPD, and verdicts on whether the groups help to predict a score."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from beyondmeans.config.modeling import NULL_MODEL
from beyondmeans.counts import CellCounts
from beyondmeans.model.specification import (
    COMMON_SLOPE_MODEL,
    FULL_MODEL,
    SHIFT_MODEL,
    partition_without_column,
)
from beyondmeans.model.terms import ModelSpecification, Partition
from beyondmeans.model_comparison.comparison_schemas import COMPARISON_SCHEMAS
from beyondmeans.model_comparison.criteria import compute_stacking_weights, compute_total_and_se
from beyondmeans.model_comparison.elpd import ElpdEstimate, iter_elpd_estimates
from beyondmeans.model_comparison.refits import Refitter

MIN_ELPD_GAIN = 4  # that counts as evidence, for independent respondents
MIN_CLEAR_Z_SCORE = 2
MIN_GROUPS_TO_RANK = 5
_DESIGN_EFFECT_QUANTILE = 0.9  # over pairs of groups

_EVIDENCE_LABELS = {
    "clear": "clear evidence that the {} differ",
    "some": "some evidence that the {} differ",
    "none": "no predictive gain shown",
    "unreliable": "comparison unreliable",
    "not-compared": "not compared with the null model",
}
_TOO_FEW_GROUPS_NOTE = (
    f"With fewer than {MIN_GROUPS_TO_RANK} groups, the score of a new group depends on the "
    "prior, so no ranking is drawn from it."
)

type _TableRow = dict[str, Any]


def compare_models(refitters: Sequence[Refitter]) -> dict[str, pl.DataFrame]:
    """Compare the models of one study by LOO and WAIC.

    Args:
        refitters: One for each model, with its fit. The first is the model of the estimates.

    Returns:
        The tables of `COMPARISON_SCHEMAS`, by name.
    """
    estimates_by_model = [list(iter_elpd_estimates(refitter)) for refitter in refitters]
    estimates_by_criterion = list(zip(*estimates_by_model, strict=True))
    verdicts = VerdictBuilder(
        estimates={estimate.model: estimate for estimate in estimates_by_criterion[0]},
        models=[refitter.posterior.model for refitter in refitters],
        counts=refitters[0].posterior.counts,
    )
    rows = {
        "comparison": [
            row for estimates in estimates_by_criterion for row in _iter_ranked_rows(estimates)
        ],
        "verdict": [verdicts.build_overall_row()],
        "column_verdicts": list(verdicts.iter_column_rows()),
    }
    return {
        name: pl.DataFrame(rows[name], schema=schema) for name, schema in COMPARISON_SCHEMAS.items()
    }


def _iter_ranked_rows(estimates: Sequence[ElpdEstimate]) -> Iterator[_TableRow]:
    """Yield the rows of comparison.csv for one criterion, with the best model first."""
    estimates = sorted(estimates, key=lambda estimate: -estimate.total)
    best = estimates[0]
    frequencies = best.frequencies
    constants = best.multinomial_constants
    is_by_group = best.left_out == "group"
    has_too_few_groups = is_by_group and len(constants) < MIN_GROUPS_TO_RANK
    is_reliable = all(estimate.unreliable_reason is None for estimate in estimates)
    pointwise_elpd = np.array([estimate.elpd for estimate in estimates])
    stacking_weights = compute_stacking_weights(pointwise_elpd, frequencies)
    # A multinomial constant is part of its group's ELPD, but cannot be divided among respondents.
    point_constants = constants if is_by_group else 0

    for estimate, weight in zip(estimates, stacking_weights, strict=True):
        _, se = compute_total_and_se(
            estimate.elpd + point_constants, frequencies, estimate.design_effects
        )
        difference, difference_se = estimate.compute_difference(best)
        note = estimate.unreliable_reason
        if note is None and has_too_few_groups:
            note = _TOO_FEW_GROUPS_NOTE
        yield {
            "left_out": estimate.left_out,
            "criterion": estimate.criterion,
            "model": estimate.model,
            "elpd": estimate.total + constants.sum(),
            "se": se,
            "p_eff": frequencies @ (estimate.lppd - estimate.elpd),
            "elpd_diff": difference,
            "se_diff": difference_se,
            "weight": weight,
            "constant": constants.sum(),
            "reliable": estimate.unreliable_reason is None,
            "ranked": is_reliable and not has_too_few_groups,
            "mcse": estimate.mcse,
            "refits": estimate.refit_count,
            "note": note,
        }


def classify_evidence(gain: float, se: float, min_gain: float = MIN_ELPD_GAIN) -> str:
    """Grade a `gain` in ELPD with the standard error `se` as "none", "some" or "clear"."""
    if gain <= min_gain:
        return "none"
    if gain > MIN_CLEAR_Z_SCORE * se:
        return "clear"
    return "some"


@dataclass(frozen=True)
class VerdictBuilder:
    """Builds the rows of verdict.csv and column_verdicts.csv.

    Attributes:
        estimates: Each model's LOO of respondents, or of the design's clusters, by model name.
        models: The compared models. The first is the model of the estimates.
    """

    estimates: dict[str, ElpdEstimate]
    models: Sequence[ModelSpecification]
    counts: CellCounts

    @property
    def min_gain(self) -> float:
        """The gain in ELPD that counts as evidence. Chance gains grow with the design effect."""
        design_effect = float(np.quantile(self.counts.design_effects, _DESIGN_EFFECT_QUANTILE))
        return MIN_ELPD_GAIN * max(design_effect, 1)

    def build_overall_row(self) -> _TableRow:
        """Compare the best model that distinguishes any groups with the null model."""
        alternatives = [name for name in self.estimates if name != NULL_MODEL]
        if NULL_MODEL not in self.estimates or not alternatives:
            text = "A verdict needs the null model and one other in `models`."
            return _build_verdict_row("not-compared", "groups", text)
        row = self._compare_model_sets(alternatives, [NULL_MODEL], "knowing the group", "groups")
        if row["evidence"] == "unreliable":
            return row

        best = max(self.estimates, key=self._get_elpd)
        min_elpd = self._get_elpd(best) - self.min_gain
        competitive = [model for model in self.models if self._get_elpd(model.name) >= min_elpd]
        simplest = min(competitive, key=_get_complexity).name
        text = (
            f"{row['text']} The simplest model within {self.min_gain:.3g} of the best is "
            f"{_describe_model(simplest)}."
        )
        return row | {"best": best, "simplest": simplest, "text": text}

    def iter_column_rows(self) -> Iterator[_TableRow]:
        """Yield a verdict on each crossed column given the others, and on the moderator.

        A verdict is omitted if the models that it needs were not compared.
        """
        for column in self.counts.crossed_columns:
            reduced_partition = partition_without_column(self.counts, column)
            without_column = [
                model.name
                for model in self.models
                if _is_coarsening(model.partition, reduced_partition)
            ]
            with_column = [model.name for model in self.models if model.name not in without_column]
            if with_column and any(model.partition == reduced_partition for model in self.models):
                predictor = f"knowing '{column}'"
                row = self._compare_model_sets(with_column, without_column, predictor, "levels")
                yield row | {"column": column}

        moderator = self.models[0].moderator
        if moderator and {FULL_MODEL, COMMON_SLOPE_MODEL} <= self.estimates.keys():
            predictor = f"a slope of '{moderator}' for each group"
            row = self._compare_model_sets([FULL_MODEL], [COMMON_SLOPE_MODEL], predictor, "slopes")
            yield row | {"column": moderator}

    def _get_elpd(self, name: str) -> float:
        return self.estimates[name].total

    def _compare_model_sets(
        self, alternatives: list[str], references: list[str], predictor: str, subjects: str
    ) -> _TableRow:
        """Compare the best of the `alternatives` with the best of the `references`.

        Args:
            predictor: A phrase for what only the alternatives use, such as "knowing the group".
            subjects: The plural noun for what may differ, such as "groups".
        """
        for name in alternatives + references:
            if reason := self.estimates[name].unreliable_reason:
                text = f"The models could not be compared reliably. {reason}"
                return _build_verdict_row("unreliable", subjects, text)

        alternative = max(alternatives, key=self._get_elpd)
        reference = max(references, key=self._get_elpd)
        gain, se = self.estimates[alternative].compute_difference(self.estimates[reference])
        evidence = classify_evidence(gain, se, self.min_gain)
        if evidence == "none":
            conclusion = (
                f"{predictor[0].upper()}{predictor[1:]} was not shown to help predict a new score. "
                f"That is not evidence that the {subjects} are equal."
            )
        else:
            conclusion = (
                f"There is {evidence} evidence that {predictor} helps to predict a new score."
            )
        text = f"{conclusion} {_describe_gain(alternative, reference, gain, se)}"
        return _build_verdict_row(evidence, subjects, text) | {"gain": gain, "se": se}


def _build_verdict_row(evidence: str, subjects: str, text: str) -> _TableRow:
    label = _EVIDENCE_LABELS[evidence].format(subjects)
    return {"evidence": evidence, "label": label, "text": text}


def _is_coarsening(partition: Partition, finer_partition: Partition) -> bool:
    """Return whether groups in one block of `finer_partition` share a block of `partition`."""
    return len(set(zip(partition, finer_partition, strict=True))) == len(set(finer_partition))


def _get_complexity(model: ModelSpecification) -> tuple[bool, int, bool]:
    """Return a sort key: the null and shift models first, then by blocks, then by moderation."""
    has_nonproportional_odds = model.name not in (NULL_MODEL, SHIFT_MODEL)
    return has_nonproportional_odds, model.block_count, model.moderator is not None


def _describe_model(name: str) -> str:
    if name == NULL_MODEL:
        return "the null model"
    if name.startswith("clustered-"):
        return f"the model clustered by {name.removeprefix('clustered-')}"
    if name.startswith("without-"):
        return f"the model without {name.removeprefix('without-')}"
    return f"the {name} model"


def _describe_gain(alternative: str, reference: str, gain: float, se: float) -> str:
    reference_text = _describe_model(reference)
    if reference == NULL_MODEL:
        reference_text += ", in which all groups are alike"
    verb = "gains" if gain >= 0 else "loses"
    return (
        f"Against {reference_text}, {_describe_model(alternative)} {verb} {abs(gain):.1f} in "
        f"predictive score (elpd; standard error {se:.1f})."
    )
