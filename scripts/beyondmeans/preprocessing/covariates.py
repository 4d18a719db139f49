"""Reads the covariates, and builds the design matrix of their distinct patterns."""

import itertools
from dataclasses import dataclass

import numpy as np

from beyondmeans.arrays import CodeArray, FloatArray, IntArray
from beyondmeans.config.data import CovariateKind, DataConfig
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.preprocessing.disclosure import find_private_labels, has_private_file_names
from beyondmeans.preprocessing.exclusions import ExclusionLog
from beyondmeans.preprocessing.groups import GroupAssignment
from beyondmeans.preprocessing.identifiers import count_distinct_within, cross_classify
from beyondmeans.preprocessing.labels import (
    Factor,
    build_factor,
    report_merged_spellings,
    resolve_labels,
)
from beyondmeans.text import (
    AMBIGUOUS_THOUSANDS_PATTERN,
    format_list,
    format_quoted_list,
    normalize_label,
    parse_number,
)

MAX_PATTERNS = 20_000
MAX_TERMS = 100
SPLINE_TERM_COUNT = 3

_COMMON_MISSING_CODES = (-9999, -999, -99, -9, 99, 999, 9999)
_MAX_MAGNITUDE = 1e100
# An outlier is beyond these quantiles by more than `_OUTLIER_DISTANCE` times their distance.
_OUTLIER_QUANTILES = (0.01, 0.99)
_OUTLIER_DISTANCE = 2
# Tolerances of the collinearity check, on standardized terms.
_MIN_RESIDUAL_SD = 1e-7
_MIN_COEFFICIENT = 1e-6
_MAX_EXACT_FIT_RESIDUAL = 1e-5

_FORMULA_TERMS = {
    "continuous": "{}",
    "categorical": "C({})",
    "spline": f"cr({{}}, df={SPLINE_TERM_COUNT}, constraints='center')",
}


@dataclass(frozen=True, eq=False)
class CovariatePatterns:
    """The distinct combinations of group and covariate values, sorted by group.

    Attributes:
        codes: The pattern of each row, shape (row,).
        pattern_groups: The group of each pattern, shape (pattern,).
        regressors: The design matrix without an intercept, shape (pattern, term).
        terms: The name of each term.
    """

    codes: CodeArray
    pattern_groups: IntArray
    regressors: FloatArray
    terms: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class _Covariate:
    """One covariate.

    Attributes:
        values: The distinct numbers, ascending. For a categorical covariate, the level indices.
        codes: The index in `values` of each row, shape (row,).
        terms: The names of its columns in the design matrix.
        description: How it enters the model, for a note.
    """

    name: str
    kind: CovariateKind
    values: FloatArray
    codes: CodeArray
    terms: list[str]
    description: str


def find_covariate_patterns(
    exclusion_log: ExclusionLog, config: DataConfig, groups: GroupAssignment
) -> CovariatePatterns:
    """Cross the groups with the covariates' values. Without covariates, a pattern is a group."""
    if not config.covariate_kinds:
        group_count = len(groups.labels)
        return CovariatePatterns(groups.codes, np.arange(group_count), np.zeros((group_count, 0)))
    covariates = [_read_covariate(exclusion_log, name, config) for name in config.covariate_kinds]
    for covariate in covariates:
        if covariate.name == config.moderator:
            _validate_moderator(exclusion_log, config, covariate, groups)
    _validate_term_count(exclusion_log, covariates)
    codes, first_rows = cross_classify([groups.codes, *(item.codes for item in covariates)])
    _validate_pattern_count(exclusion_log, covariates, len(first_rows))
    patterns = CovariatePatterns(
        codes,
        groups.codes[first_rows].astype(np.int64),
        _build_design_matrix(covariates, first_rows),
        tuple(term for covariate in covariates for term in covariate.terms),
    )
    term_covariates = [covariate.name for covariate in covariates for _ in covariate.terms]
    _validate_full_rank(exclusion_log, patterns, term_covariates)
    return patterns


def _read_covariate(exclusion_log: ExclusionLog, name: str, config: DataConfig) -> _Covariate:
    """Read one covariate as its declared or inferred kind, and note how it enters the model."""
    labels = [label or "" for label in resolve_labels(exclusion_log.table, name, config)]
    numbers = np.array([parse_number(label) for label in labels], dtype=np.float64)
    declared_kind = config.covariate_kinds[name]
    is_moderator = name == config.moderator
    kind = declared_kind or _infer_kind(numbers, is_moderator)
    if kind == "categorical":
        covariate = _read_categorical(exclusion_log, name, config)
    else:
        covariate = _read_numeric(exclusion_log, name, kind, labels, config)
    _validate_value_count(exclusion_log, covariate, config)

    note = f"Covariate '{name}' enters as {covariate.description}."
    could_be_either_kind = kind != "categorical" or not np.isnan(numbers).any()
    if could_be_either_kind and not declared_kind and not is_moderator:
        alternative = "continuous" if kind == "categorical" else "categorical"
        note += f" To change that, write `covariates: {{{name}: {alternative}}}`."
    exclusion_log.add_note(note)
    return covariate


def _infer_kind(numbers: FloatArray, is_moderator: bool) -> CovariateKind:
    """Infer a covariate's kind from its distinct values, which are NaN where they are text."""
    if np.isnan(numbers).mean() >= 0.5:
        return "categorical"
    # One-digit codes may have no order, and categories are never wrong for those that have one.
    if not is_moderator and np.isin(numbers, range(10)).all():
        return "categorical"
    return "continuous"


def _read_categorical(exclusion_log: ExclusionLog, name: str, config: DataConfig) -> _Covariate:
    factor = build_factor(exclusion_log.table, name, config)
    levels = _redact_levels(exclusion_log, name, config, factor)
    report_merged_spellings(exclusion_log, name, config, factor, levels)
    reference_level = levels[0]
    return _Covariate(
        name,
        "categorical",
        values=np.arange(len(levels), dtype=np.float64),
        codes=factor.codes,
        terms=[f"{name}: {level} vs {reference_level}" for level in levels[1:]],
        description=f"categories, compared with '{reference_level}'",
    )


def _redact_levels(
    exclusion_log: ExclusionLog, name: str, config: DataConfig, factor: Factor
) -> list[str]:
    """Return the levels, with a neutral name for each that must not be stored, and add a hint."""
    table = exclusion_log.table
    levels_by_value = [factor.levels[code] for code in factor.value_codes]
    private_levels = find_private_labels(table, name, config, levels_by_value)
    if not private_levels:
        return factor.levels
    prefix = "file" if has_private_file_names(table, name, config) else "rare category"
    existing_levels = set(factor.levels)
    candidates = (f"{prefix} {number}" for number in itertools.count(1))
    neutral_names = (candidate for candidate in candidates if candidate not in existing_levels)
    aliases = {level: next(neutral_names) for level in factor.levels if level in private_levels}
    entries = [f"{alias} is '{level}'" for level, alias in aliases.items()]
    exclusion_log.hints.append(f"In '{name}', {format_list(entries, MAX_TERMS + 1)}.")
    return [aliases.get(level, level) for level in factor.levels]


def _read_numeric(
    exclusion_log: ExclusionLog,
    name: str,
    kind: CovariateKind,
    labels: list[str],
    config: DataConfig,
) -> _Covariate:
    numbers = _parse_numbers(exclusion_log.table, name, labels, config)
    values, value_codes = np.unique(numbers, return_inverse=True)
    codes = exclusion_log.table[name].expand_to_rows(value_codes)
    _warn_about_outliers(exclusion_log, name, values[codes])
    # Each extreme is some respondent's value, so only the terminal shows the range.
    exclusion_log.hints.append(f"Covariate '{name}' runs from {values[0]:g} to {values[-1]:g}.")
    if kind == "spline":
        terms = [f"{name}: spline {index + 1}" for index in range(SPLINE_TERM_COUNT)]
        description = f"a natural cubic spline with {SPLINE_TERM_COUNT} terms"
        return _Covariate(name, kind, values, codes, terms, description)
    return _Covariate(name, kind, values, codes, [name], "a number, with a linear effect")


def _parse_numbers(
    table: TextTable, name: str, labels: list[str], config: DataConfig
) -> FloatArray:
    """Return the number of each distinct value. One with a text as value label gives its code."""
    column = table[name]
    texts = []
    for value, label in zip(column.values, labels, strict=True):
        is_text_label = parse_number(label) is None and label == column.value_labels.get(value)
        texts.append(value if is_text_label else label)
    numbers = np.array([parse_number(text) for text in texts], dtype=np.float64)
    missing_remedy = f"If it means no answer, write `recode: {{{name}: {{VALUE: ''}}}}`"
    table.raise_for_values(
        name,
        ~(np.abs(numbers) < _MAX_MAGNITUDE),
        f"not a number. {missing_remedy}, or put the number between those quotes. For categories, "
        f"write `covariates: {{{name}: categorical}}`.",
    )

    is_ambiguous = [bool(AMBIGUOUS_THOUSANDS_PATTERN.fullmatch(text)) for text in texts]
    if sum(is_ambiguous) == sum("," in text for text in texts):
        problem = "the comma may mark decimals or thousands. Write these numbers without it."
        table.raise_for_values(name, is_ambiguous, problem)

    declared_codes = [code for code in map(parse_number, config.missing) if code is not None]
    recoded_keys = set(map(normalize_label, config.get_recoding(name)))
    is_recoded = np.array([normalize_label(value) in recoded_keys for value in column.values])
    is_possible_code = np.isin(numbers, [*_COMMON_MISSING_CODES, *declared_codes]) & ~is_recoded
    regular = numbers[~is_possible_code]
    if len(regular) > 2:
        width = np.ptp(regular)
        is_distant = (numbers < regular.min() - width) | (numbers > regular.max() + width)
        table.raise_for_values(
            name,
            is_possible_code & is_distant,
            f"far from all other values, like a code. {missing_remedy}; if it is real, recode it "
            "to itself.",
        )
    return numbers


def _warn_about_outliers(exclusion_log: ExclusionLog, name: str, row_values: FloatArray) -> None:
    """Warn about extreme values, since a single mistyped one can determine a slope."""
    low, high = np.quantile(row_values, _OUTLIER_QUANTILES)
    margin = _OUTLIER_DISTANCE * (high - low)
    is_outlier = (row_values < low - margin) | (row_values > high + margin)
    if is_outlier.any() and high > low:
        exclusion_log.add_warning(
            f"'{name}' is far from its other values in "
            f"{exclusion_log.table.format_rows(is_outlier)}. If that is a slip, `recode` can mend "
            "or exclude it."
        )


def _validate_value_count(
    exclusion_log: ExclusionLog, covariate: _Covariate, config: DataConfig
) -> None:
    name = covariate.name
    value_count = len(covariate.values)
    if value_count == 1:
        key = config.columns[name]
        raise exclusion_log.build_error(
            f"covariate '{name}' is constant: it has one value for everyone counted. Remove it "
            f"from `{key}`.",
            key,
            name,
        )
    if covariate.kind == "spline" and value_count <= SPLINE_TERM_COUNT + 1:
        raise exclusion_log.build_error(
            f"covariate '{name}' has {value_count} different values, too few for a spline, which "
            f"needs {SPLINE_TERM_COUNT + 2}. Declare it `categorical` or `continuous`.",
            "covariates",
            name,
        )


def _validate_moderator(
    exclusion_log: ExclusionLog, config: DataConfig, moderator: _Covariate, groups: GroupAssignment
) -> None:
    """Require a continuous moderator that varies in each group and spans the requested values."""
    name = moderator.name

    def raise_error(problem: str, redacted: str | None = None) -> None:
        prefix = f"`moderated_by`: '{name}'"
        if redacted is not None:
            redacted = f"{prefix} {redacted}"
        raise exclusion_log.build_error(
            f"{prefix} {problem}", "moderated_by", name, redacted=redacted
        )

    if moderator.kind == "spline":
        raise_error("enters with one slope in each group, so it cannot be a `spline`.")
    if moderator.kind == "categorical":
        raise_error(
            "is categorical. Cross it with the others in `group`, and compare the effects with a "
            "contrast that has `across`. If its codes are amounts, write "
            f"`covariates: {{{name}: continuous}}`."
        )
    constant_indices = np.flatnonzero(count_distinct_within(groups.codes, moderator.codes) == 1)
    if len(constant_indices):
        labels = format_quoted_list([groups.labels[index] for index in constant_indices])
        remedy = "so it has no slope there. Merge or exclude such groups, or name another column."
        raise_error(
            f"is constant within {labels}, {remedy}", f"is constant within a group, {remedy}"
        )
    low, high = moderator.values[[0, -1]]
    for value in config.moderator_values:
        if not low <= value <= high:
            raise_error(
                f"runs from {low:g} to {high:g}. Choose values in that range, not {value:g}.",
                f"does not reach {value:g}. Choose values within its observed range.",
            )


def _validate_term_count(exclusion_log: ExclusionLog, covariates: list[_Covariate]) -> None:
    term_count = sum(len(covariate.terms) for covariate in covariates)
    if term_count > MAX_TERMS:
        widest = max(covariates, key=lambda covariate: len(covariate.terms))
        raise exclusion_log.build_error(
            f"`covariates` make {term_count:,} terms, and the limit is {MAX_TERMS}. "
            f"'{widest.name}' alone makes {len(widest.terms):,}. Is it an id or free text? "
            "Remove or `recode` it.",
            "covariates",
            widest.name,
        )


def _validate_pattern_count(
    exclusion_log: ExclusionLog, covariates: list[_Covariate], pattern_count: int
) -> None:
    if pattern_count > MAX_PATTERNS:
        finest = max(covariates, key=lambda covariate: len(covariate.values))
        raise exclusion_log.build_error(
            f"groups and `covariates` make {pattern_count:,} distinct patterns, and the limit is "
            f"{MAX_PATTERNS:,}. '{finest.name}' has {len(finest.values):,} values: round them.",
            "covariates",
            finest.name,
        )


def _build_design_matrix(covariates: list[_Covariate], rows: CodeArray) -> FloatArray:
    """Return the design matrix of these rows without its intercept, shape (row, term)."""
    import pandas as pd
    from formulaic import model_matrix

    # A formula is evaluated as code, so it holds placeholders for the columns' names.
    data = {}
    formula_terms = []
    for index, covariate in enumerate(covariates):
        placeholder = f"x{index}"
        data[placeholder] = covariate.values[covariate.codes[rows]]
        formula_terms.append(_FORMULA_TERMS[covariate.kind].format(placeholder))
    matrix = model_matrix(" + ".join(formula_terms), pd.DataFrame(data), context={}, output="numpy")
    return np.array(matrix, dtype=np.float64)[:, 1:]


def _validate_full_rank(
    exclusion_log: ExclusionLog, patterns: CovariatePatterns, term_covariates: list[str]
) -> None:
    """Raise an error for the first term that is collinear with the groups and the earlier terms.

    After centering within groups, such a term has a zero on the diagonal of the QR decomposition.

    Args:
        term_covariates: The name of the covariate that each term belongs to.
    """
    regressors = patterns.regressors
    groups = patterns.pattern_groups
    standardized = (regressors - regressors.mean(axis=0)) / regressors.std(axis=0)
    group_sums = np.zeros((groups.max() + 1, len(term_covariates)))
    np.add.at(group_sums, groups, standardized)
    centered = standardized - (group_sums / np.bincount(groups)[:, None])[groups]
    r_factor = np.linalg.qr(centered / np.sqrt(len(centered))).R
    for term, name in enumerate(term_covariates):
        if term < len(r_factor) and abs(r_factor[term, term]) > _MIN_RESIDUAL_SD:
            continue
        coefficients = np.linalg.solve(r_factor[:term, :term], r_factor[:term, term])
        involved_terms = np.flatnonzero(np.abs(coefficients) > _MIN_COEFFICIENT)
        involved_names = {term_covariates[index] for index in involved_terms} - {name}
        causes = []
        if involved_names:
            causes.append(format_quoted_list(sorted(involved_names)))
        residuals = standardized[:, term] - standardized[:, :term] @ coefficients
        if np.abs(residuals).max() > _MAX_EXACT_FIT_RESIDUAL:
            causes.append("the groups")
        raise exclusion_log.build_error(
            f"covariate '{name}' is collinear with {' and '.join(causes) or 'itself'}, so their "
            "effects cannot be separated. Remove it from `covariates`, or merge levels with "
            "`recode`.",
            "covariates",
            name,
        )
