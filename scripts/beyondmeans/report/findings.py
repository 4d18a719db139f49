"""The main comparisons of each study, as rows of one table, each with a sentence for a paper."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import polars as pl

from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import GroupCounts, GroupMixture
from beyondmeans.estimands.comparison_plan import list_main_comparisons, list_moderated_comparisons
from beyondmeans.estimands.contrasts import Comparison, list_contrasts
from beyondmeans.estimands.derived_statistics import (
    compute_mixture_descriptives,
    find_unequal_slopes,
)
from beyondmeans.report.measure_formats import MeasureRows, TableRow, build_measure_formats
from beyondmeans.report.rendering import (
    format_compact,
    format_count,
    format_interval_level,
    format_number,
    format_probability,
)
from beyondmeans.report.study_view import abbreviate_mixture_label
from beyondmeans.results import StudyResults

# The reported measures, with their names in a sentence.
MEASURE_NAMES = {
    "mean_difference": "mean difference",
    "smd": "SMD",
    "sd_ratio": "SD ratio",
    "superiority": "probability of superiority",
}
# The same for a difference of differences.
INTERACTION_MEASURE_NAMES = {
    "mean_difference": "difference in mean differences",
    "smd": "difference in SMDs",
    "sd_ratio": "ratio of SD ratios",
    "superiority": "difference in superiority",
}
# The suffix in findings.csv of each column of differences.csv.
_COLUMN_SUFFIXES = {"estimate": "", "lower": "_lower", "upper": "_upper"}
FINDINGS_SCHEMA = pl.Schema(
    dict.fromkeys(("study", "title", "outcome", "kind", "contrast", "first", "second"), str)
    | {"n1": int, "mean1": float, "sd1": float, "n2": int, "mean2": float, "sd2": float}
    | {name + suffix: float for name in MEASURE_NAMES for suffix in _COLUMN_SUFFIXES.values()}
    | {"interval": float, "adjusted": bool, "weighted": bool, "caution": str, "sentence": str}
)

GENERAL_NOTE = (
    "Each row compares its first group with its second. n, M and SD describe the sample. The other "
    "columns are the model's posterior medians, with equal-tailed credible intervals (CrI), so a "
    "difference need not equal that of the two means. SMD = standardised mean difference. "
    "Superiority is the chance that a member of the first group scores above one of the second, "
    "with ties split evenly."
)
FOOTNOTES = {
    "a": "Adjusted for covariates; M and SD are not.",
    "b": "M and SD are weighted, as the estimates are.",
    "c": "A difference of two differences: a ratio of SD ratios, and the difference of the others.",
    "d": "The study's report gives reason for caution.",
}


class TextRun(NamedTuple):
    """A piece of text in one typeface. APA style sets statistical symbols in italics."""

    text: str
    is_italic: bool = False


@dataclass(frozen=True)
class OperandDescriptives:
    """The sample size, mean and SD of the observed scores in one operand of a comparison."""

    label: str
    size: int
    mean: float
    sd: float | None

    @classmethod
    def from_mixture(cls, mixture: GroupMixture, counts: GroupCounts) -> Self:
        """Describe a group, or a mixture of groups."""
        size, mean, sd = compute_mixture_descriptives(mixture, counts)
        return cls(abbreviate_mixture_label(mixture, counts), size, mean, sd)

    def format_runs(self) -> list[TextRun]:
        """Return text such as “a” (M = 3.50, SD = 1.03, n = 100)."""
        return [
            TextRun(f"“{self.label}” ("),
            TextRun("M", is_italic=True),
            TextRun(f" = {format_number(self.mean)}, "),
            TextRun("SD", is_italic=True),
            TextRun(f" = {format_number(self.sd)}, "),
            TextRun("n", is_italic=True),
            TextRun(f" = {format_count(self.size)})"),
        ]


@dataclass(frozen=True)
class Finding:
    """One main comparison of one study: a row of findings.csv.

    Attributes:
        results: The study's results, without their tables.
        kind: `pair`, `contrast`, `interaction` or `moderation`, as in differences.csv.
        descriptives: Those of the two operands; empty for a difference of differences.
        estimates: The row of differences.csv for each measure of `MEASURE_NAMES`, in that order.
        caution: The warnings of the study's report, or None if it has none.
        moderator_range: The lowest and highest value at which the moderator was evaluated, or
            None unless `kind` is `moderation`.
    """

    results: StudyResults
    comparison: Comparison
    kind: str
    descriptives: list[OperandDescriptives]
    estimates: MeasureRows
    caution: str | None
    moderator_range: tuple[float, float] | None = None

    @property
    def study_heading(self) -> str:
        """The study's title, followed by its outcome unless the title or id already names that."""
        title = self.results.title
        config = self.results.config
        outcome = config.outcome or ""
        if self.results.study_id.startswith(outcome):
            outcome = ""
        outcome = config.score_label or outcome
        if outcome.casefold() in title.casefold():
            return title
        return f"{title}: {outcome}"

    @property
    def comparison_label(self) -> str:
        """The comparison's name in a table."""
        comparison = self.comparison
        if self.kind == "moderation":
            return "{} vs {}, at {} less at {}".format(*self._list_interaction_labels())
        if self.descriptives:
            label = " vs ".join(operand.label for operand in self.descriptives)
        else:
            label = f"{comparison.first} vs {comparison.second}"
        if comparison.role == "named":
            return f"{comparison.name}: {label}"
        if self.is_difference_of_differences:
            return comparison.name or ""
        return label

    @property
    def is_difference_of_differences(self) -> bool:
        return self.kind in ("interaction", "moderation")

    @property
    def covariates(self) -> list[str]:
        return list(self.results.config.covariate_kinds)

    @property
    def is_weighted(self) -> bool:
        """Whether the descriptives use survey, dropout or standardization weights."""
        comparison = self.comparison
        has_mixtures = any(len(operand.group_indices) > 1 for operand in comparison.operands)
        return bool(
            (comparison.has_common_mix and has_mixtures)
            or self.results.preprocessing.design_statistics.get("dropout_weighted")
            or self.results.config.weight
        )

    @property
    def interval_level(self) -> str:
        """The probability of the credible intervals, such as "95%"."""
        return format_interval_level(self.results.config.interval)

    @property
    def footnote_letters(self) -> list[str]:
        """The keys of the `FOOTNOTES` that apply."""
        letters = []
        if self.covariates:
            letters.append("a")
        if self.is_weighted and self.descriptives:
            letters.append("b")
        if self.is_difference_of_differences:
            letters.append("c")
        if self.caution:
            letters.append("d")
        return letters

    def format_sentence(self) -> list[TextRun]:
        """Return the finding as an APA-style sentence."""
        return [*self._format_claim(), TextRun(self._format_estimates())]

    def to_row(self) -> TableRow:
        """Return the values of the columns of `FINDINGS_SCHEMA`, omitting blank descriptives."""
        row: TableRow = {
            "study": self.results.study_id,
            "title": self.results.title,
            "outcome": self.results.config.outcome,
            **self.comparison.identifying_columns,
            "kind": self.kind,
            "interval": self.results.config.interval,
            "adjusted": bool(self.covariates),
            "weighted": self.is_weighted,
            "caution": self.caution,
            "sentence": "".join(run.text for run in self.format_sentence()),
        }
        for number, operand in enumerate(self.descriptives, start=1):
            row[f"n{number}"] = operand.size
            row[f"mean{number}"] = operand.mean
            row[f"sd{number}"] = operand.sd
        for measure, estimate in self.estimates.items():
            for column, suffix in _COLUMN_SUFFIXES.items():
                row[measure.name + suffix] = estimate[column]
        return row

    def _list_interaction_labels(self) -> list[str]:
        """Return the two operands' labels, then the two conditions in which they are compared."""
        comparison = self.comparison
        config = self.results.config
        if self.moderator_range is not None:
            conditions = [
                f"{config.moderator} {format_compact(value)}"
                for value in reversed(self.moderator_range)
            ]
            return [comparison.first, comparison.second, *conditions]
        first, second, *conditions = comparison.operand_labels
        if comparison.role == "difference in change":
            conditions = [
                f"{config.time} {label.removeprefix(f'{config.time}: ')}" for label in conditions
            ]
        return [first, second, *conditions]

    def _format_claim(self) -> list[TextRun]:
        """Return the main clause, which has a direction only if the interval excludes zero."""
        score_label = self.results.config.score_label
        if self.is_difference_of_differences:
            first, second, *conditions = self._list_interaction_labels()
            subject = f"mean difference in {score_label}" if score_label else "mean difference"
            subject += f" (“{first}” minus “{second}”)"
            first_runs, second_runs = ([TextRun(f"“{label}”")] for label in conditions)
            preposition = "at"
        else:
            subject = f"mean of {score_label}" if score_label else "mean score"
            first_runs, second_runs = (operand.format_runs() for operand in self.descriptives)
            preposition = "for"

        measure, mean_difference = next(iter(self.estimates.items()))
        if measure.excludes_null(mean_difference):
            direction = "higher" if mean_difference["estimate"] > 0 else "lower"
            predicate = f"was {direction} {preposition}"
            conjunction = f"than {preposition}"
        else:
            predicate = "did not clearly differ between"
            conjunction = "and"

        opening = f"Adjusted for {', '.join(self.covariates)}, the" if self.covariates else "The"
        return [
            TextRun(f"{opening} {subject} {predicate} "),
            *first_runs,
            TextRun(f" {conjunction} "),
            *second_runs,
        ]

    def _format_estimates(self) -> str:
        """Return the end of the sentence: each estimate with its credible interval."""
        if self.is_difference_of_differences:
            names = INTERACTION_MEASURE_NAMES
            percent_unit = " percentage points"
        else:
            names = MEASURE_NAMES
            percent_unit = "%"
        clauses = []
        for measure, row in self.estimates.items():
            unit = percent_unit if measure.display_factor == 100 else ""
            clauses.append(
                f"{names[measure.name]} = {measure.format_value(row['estimate'])}{unit}, "
                f"{self.interval_level} CrI {measure.format_interval(row)}"
            )
        text = f": {'; '.join(clauses)}."

        mean_difference = next(iter(self.estimates.values()))
        equivalence_probability = mean_difference["p_within_smallest"]
        if equivalence_probability is not None:
            smallest_effect = format_compact(self.results.config.smallest_effect or 0)
            text += (
                f" The probability of a difference within ±{smallest_effect} was "
                f"{format_probability(equivalence_probability)}."
            )
        return text


def _format_caution(results: StudyResults) -> str | None:
    """Summarize the warnings of a study's report, since findings are quoted without the report."""
    tables = results.tables
    sentences = []
    if any(tables[name]["misfit"].any() for name in ("predictive", "predictive_counts")):
        sentences.append("The model does not reproduce some groups' scores.")
    if find_unequal_slopes(tables.get("coefficients", pl.DataFrame()), results.config.moderator):
        sentences.append("A covariate's slope differs between the groups.")
    primary_model_name = tables["diagnostics"]["model"][0]
    if primary_model_name != "full":
        sentences.append(f"The model “{primary_model_name}” restricts how groups may differ.")
    if results.preprocessing.warnings:
        sentences.append("There is a warning about the data.")
    return " ".join(sentences) or None


def _list_finding_comparisons(counts: GroupCounts, config: StudyConfig) -> list[Comparison]:
    """Return the main comparisons, with each interaction followed by its two simple effects."""
    contrasts = {contrast.operand_keys: contrast for contrast in list_contrasts(counts, config)}
    comparisons = []
    for comparison in list_main_comparisons(counts, config):
        comparisons.append(comparison)
        if comparison.kind == "interaction":
            simple_effect_keys = (comparison.operand_keys[:2], comparison.operand_keys[2:])
            comparisons += [contrasts[key] for key in simple_effect_keys if key in contrasts]
    return list(dict.fromkeys(comparisons))


def iter_findings(results: StudyResults) -> Iterator[Finding]:
    """Yield the main comparisons of a finished study.

    Args:
        results: Needs group-level counts, and the tables `differences`, `diagnostics`,
            `predictive`, `predictive_counts`, and with covariates or a moderator also
            `coefficients` and `moderation`. No person-level data are read.
    """
    counts = results.group_counts
    assert counts is not None
    differences = results.tables["differences"]
    formats = build_measure_formats(differences, counts.scale)
    rows = differences.rows_by_key(
        ["kind", "first", "second", "contrast", "measure"], named=True, unique=True
    )
    caution = _format_caution(results)
    moderated_comparisons = list_moderated_comparisons(counts, results.config)
    # The findings of all studies are in memory at once, so they must not keep the tables alive.
    results_without_tables = replace(results, tables={})

    for comparison in _list_finding_comparisons(counts, results.config):
        kinds = [comparison.kind]
        if comparison in moderated_comparisons:
            kinds.append("moderation")
        for kind in kinds:
            key = (kind, comparison.first, comparison.second, comparison.name)
            if (*key, "smd") not in rows:
                continue  # A moderator that is evaluated at a single value has no such row.
            estimates = {
                replace(formats[name, None], kind=kind): rows[*key, name] for name in MEASURE_NAMES
            }
            descriptives = []
            moderator_range = None
            if kind == "moderation":
                moderator_values = results.tables["moderation"]["value"].to_list()
                moderator_range = (min(moderator_values), max(moderator_values))
            elif kind != "interaction":
                descriptives = [
                    OperandDescriptives.from_mixture(operand, counts)
                    for operand in comparison.operands
                ]
            yield Finding(
                results_without_tables,
                comparison,
                kind,
                descriptives,
                estimates,
                caution,
                moderator_range,
            )


def select_footnotes(findings: Iterable[Finding]) -> dict[str, str]:
    """Return the `FOOTNOTES` that apply to any of the findings, in alphabetical order."""
    letters = {letter for finding in findings for letter in finding.footnote_letters}
    return {letter: FOOTNOTES[letter] for letter in sorted(letters)}


def find_common_interval_level(findings: Iterable[Finding]) -> str | None:
    """Return the interval level, such as "95%", or None unless all findings have the same."""
    levels = {finding.interval_level for finding in findings}
    return levels.pop() if len(levels) == 1 else None


def build_findings_table(findings: Iterable[Finding]) -> pl.DataFrame:
    """Return the table of findings.csv."""
    return pl.DataFrame([finding.to_row() for finding in findings], FINDINGS_SCHEMA)
