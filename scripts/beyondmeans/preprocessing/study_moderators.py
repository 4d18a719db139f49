"""Resolves `moderators`: study-level values that the config gives, or that a column holds."""

from beyondmeans.config.data import DataConfig
from beyondmeans.errors import StudyError
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.preprocessing.disclosure import find_file_names
from beyondmeans.preprocessing.labels import build_factor
from beyondmeans.text import compute_digest, normalize_label, parse_number


def get_literal_moderators(config: DataConfig) -> dict[str, str]:
    """Return the moderators whose values are written in the config."""
    return {name: value for name, value in config.moderators.items() if isinstance(value, str)}


def validate_literal_moderators(table: TextTable, config: DataConfig) -> None:
    """Reject a literal value that is a column's name: in a split, the column was surely meant."""
    column_keys = set(map(normalize_label, [*table.headings.values(), *table.unread_columns]))
    for name, value in get_literal_moderators(config).items():
        if normalize_label(value) in column_keys and parse_number(value) is None:
            raise StudyError(
                f"`moderators` would give every site the word '{value}', which is a column of "
                f"{table.source_name}. To read it from each site's rows, write "
                f"`moderators: {{{name}: {{column: {value}}}}}`.",
                key="moderators",
                column=value,
            )


def read_moderators(table: TextTable, config: DataConfig) -> dict[str, str]:
    """Return the study's moderators in the config's order, without those whose column is empty."""
    values = get_literal_moderators(config)
    for name, column in config.study_moderator_columns.items():
        value = _read_constant_value(table, name, column, config)
        if value is None:
            continue
        if find_file_names(table, column, config, [value])[0]:
            # Unlike a numbered alias, a digest is equal exactly where the files' names are.
            value = f"file {compute_digest(value)}"
        values[name] = value
    return {name: values[name] for name in config.moderators if name in values}


def _read_constant_value(
    table: TextTable, moderator: str, column: str, config: DataConfig
) -> str | None:
    """Return the one non-missing label of a column, or None if there is none."""
    factor = build_factor(table, column, config)
    level_codes = [code for code, level in enumerate(factor.levels) if level]
    if not level_codes:
        return None
    if len(level_codes) > 1:
        modal_code = max(level_codes, key=lambda code: (factor.codes == code).sum())
        is_different = factor.codes != modal_code
        if "" in factor.levels:
            is_different &= factor.codes != factor.levels.index("")
        table.raise_for_rows(
            column,
            is_different,
            f"differs from this study's other rows, but the moderator '{moderator}' must have one "
            "value in each study. Merge the values with `recode`, choose rows with `where`, or "
            "name a column that describes whole sites.",
            "moderators",
        )
    return factor.levels[level_codes[0]]
