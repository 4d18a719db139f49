"""Reads the columns that a study needs from its files, and assembles them into one table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from beyondmeans.config.base import FieldError
from beyondmeans.config.data import DataConfig
from beyondmeans.errors import StudyError
from beyondmeans.io.readers.data_source import DataSource, open_frame
from beyondmeans.io.readers.file_formats import open_file, translate_read_errors
from beyondmeans.io.readers.text_table import TextTable
from beyondmeans.preprocessing.column_names import (
    expand_answer_patterns,
    expand_replicate_patterns,
    find_columns_by_role,
    is_file_name_column,
)
from beyondmeans.preprocessing.combine import build_constant_column, join_tables, stack_tables
from beyondmeans.preprocessing.disclosure import redact_errors
from beyondmeans.preprocessing.file_aliases import DataFileName
from beyondmeans.preprocessing.long_format import list_item_names, validate_item_names
from beyondmeans.preprocessing.person_attributes import fill_person_attributes, suggest_person_key
from beyondmeans.preprocessing.qualtrics_previews import add_preview_column, find_status_columns
from beyondmeans.preprocessing.wide_format import copy_filtered_block_columns, stack_blocks
from beyondmeans.text import format_quoted_list, normalize_label

# The config keys whose columns have many distinct values, and so are not read as categories.
_HIGH_CARDINALITY_KEYS = ("person", "weight", "replicate_weights", "join")
_MAX_LISTED_ITEMS = 100


@dataclass(frozen=True, eq=False)
class OpenedFile:
    """A data file or frame whose header is read, and whose cells are not yet."""

    name: DataFileName
    data_source: DataSource

    @property
    def stored_name(self) -> str:
        """What stored messages call the file."""
        return self.name.alias or self.data_source.source_name


def open_data_files(file_names: Sequence[DataFileName], config: DataConfig) -> list[OpenedFile]:
    """Open the files of `data`, and read their headers."""
    if not file_names:
        raise StudyError("No data file is named. Add `data`.", key="data")
    header_names = _list_header_names(config)
    files = []
    for name in file_names:
        with redact_errors(name.redact_text):
            data_source = open_file(name.path, header_names, config.sheet, config.encoding)
        files.append(OpenedFile(name, data_source))
    return files


def open_data_frame(frame: Any) -> OpenedFile:
    """Open a polars or pandas frame as if it were a file named "frame"."""
    return OpenedFile(DataFileName(Path("frame"), "frame"), open_frame(frame))


def assemble_table(files: Sequence[OpenedFile], config: DataConfig) -> tuple[TextTable, DataConfig]:
    """Read, stack and join the files, fill in person attributes, and stack the blocks of `wide`.

    Returns:
        The table, and the config with its column ranges and globs expanded.
    """
    original_answer_columns = config.all_answer_columns
    data_sources = [file.data_source for file in files]
    joined_source = _open_joined_file(config)
    config = _expand_patterns(config, data_sources, joined_source)
    main_columns, joined_columns = _assign_columns(config, data_sources[0], joined_source)
    _validate_matching_columns(files, main_columns)
    main_columns += _find_unused_id_columns(data_sources, config)

    tables = [_read_columns(file, main_columns, config) for file in files]
    table = stack_tables(tables, [file.stored_name for file in files], config.label_columns)
    if not len(table):
        raise StudyError(f"{table.source_name} has column names but no rows.", key="data")
    if config.join and joined_source:
        with translate_read_errors(joined_source.source_name):
            high_cardinality = _select_high_cardinality_columns(joined_columns, config)
            joined_table = joined_source.read(joined_columns, high_cardinality)
            table = join_tables(table, joined_table, config.join.by, config)
    if long_format := config.long:
        config = expand_answer_patterns(config, list_item_names(table, long_format))
        validate_item_names(table, long_format, config)
    _validate_column_roles(table, config)

    answer_columns = config.all_answer_columns
    if answer_columns != original_answer_columns:
        names = format_quoted_list(answer_columns, _MAX_LISTED_ITEMS)
        table = table.add_notes(f"`{config.answer_key}` names {len(answer_columns)}: {names}.")
    table = table.add_warnings(*suggest_person_key(table, config))
    table = fill_person_attributes(table, config)
    table, config = copy_filtered_block_columns(table, config)
    return stack_blocks(table, config), config


def _list_input_columns(config: DataConfig) -> list[str]:
    """Return the columns that the config names, except the one that `wide` creates."""
    return [name for name in config.columns if name != config.wide_column]


def _list_header_names(config: DataConfig) -> list[str]:
    """Return the names by which to recognize the header row, including the ends of ranges."""
    names = _list_input_columns(config)
    range_ends = [end for name in names if ":" in name for end in name.split(":")]
    return names + range_ends


def _open_joined_file(config: DataConfig) -> DataSource | None:
    if not config.join:
        return None
    encoding = config.join.encoding or config.encoding
    return open_file(config.join.data, _list_header_names(config), config.join.sheet, encoding)


def _expand_patterns(
    config: DataConfig, data_sources: Sequence[DataSource], joined_source: DataSource | None
) -> DataConfig:
    """Expand ranges and globs over the columns of all files, so that a missing one is noticed."""
    sources = sorted(data_sources, key=lambda source: -len(source.names))
    if joined_source:
        sources.append(joined_source)
    names: list[str] = []
    known_names: set[str] = set()
    for source in sources:
        names += [name for name in source.names if normalize_label(name) not in known_names]
        known_names.update(map(normalize_label, source.names))
    config = expand_replicate_patterns(config, names)
    if config.long:
        return config
    return expand_answer_patterns(config, names)


def _assign_columns(
    config: DataConfig, main_source: DataSource, joined_source: DataSource | None
) -> tuple[list[str], list[str]]:
    """Return the columns to read from the files of `data`, and those to read from `join`."""
    names = _list_input_columns(config)
    if not config.join or not joined_source:
        return names, []
    by = config.join.by
    joined_columns = [name for name in names if name in by or joined_source.match_columns(name)]
    main_columns = [
        name
        for name in names
        if name in by or name not in joined_columns or main_source.match_columns(name)
    ]
    return main_columns, joined_columns


def _validate_matching_columns(files: Sequence[OpenedFile], names: list[str]) -> None:
    """Raise an error if a column is in some of the stacked files, but not in all."""
    for name in names:
        having = [file.stored_name for file in files if file.data_source.match_columns(name)]
        lacking = [file.stored_name for file in files if not file.data_source.match_columns(name)]
        if having and lacking:
            raise StudyError(
                f"The files' columns differ: '{name}' is in {having[0]}, but not in "
                f"{format_quoted_list(lacking)}. The stacked files of `data` need the same column "
                "names. To add columns from another file, write `join: {data: FILE, by: COLUMN}`.",
                key="data",
                column=name,
            )


def _find_unused_id_columns(data_sources: Sequence[DataSource], config: DataConfig) -> list[str]:
    """Return the unused columns named like person ids, which are read to detect repeats."""
    if not config.may_have_undeclared_repeats:
        return []
    first_source = data_sources[0]
    used_indices = {index for name in config.columns for index in first_source.match_columns(name)}
    unused = [name for index, name in enumerate(first_source.names) if index not in used_indices]
    return [
        name
        for name in find_columns_by_role("person", unused)
        if all(len(source.match_columns(name)) == 1 for source in data_sources)
    ]


def _select_high_cardinality_columns(names: Sequence[str], config: DataConfig) -> set[str]:
    """Return the id and weight columns among `names`. An undeclared column is an id."""
    keys_by_column = config.columns
    return {name for name in names if keys_by_column.get(name, "person") in _HIGH_CARDINALITY_KEYS}


def _read_columns(file: OpenedFile, names: list[str], config: DataConfig) -> TextTable:
    """Read some columns of one file, mark its previews, and add the column `file` if requested."""
    source = file.data_source
    generated = [n for n in names if is_file_name_column(n) and not source.match_columns(n)]
    status_columns = find_status_columns(source, config)
    read_names = [n for n in dict.fromkeys([*names, *status_columns]) if n not in generated]
    with redact_errors(file.name.redact_text), translate_read_errors(source.source_name):
        table = source.read(read_names, _select_high_cardinality_columns(names, config))
    table = replace(
        table,
        source_name=file.stored_name,
        notes=tuple(map(file.name.redact_text, table.notes)),
        warnings=tuple(map(file.name.redact_text, table.warnings)),
    )
    table = add_preview_column(table, source, status_columns)
    table = table.drop_columns(set(status_columns) - set(names))
    return table.add_columns(
        {name: build_constant_column(file.name.label, len(table)) for name in generated}
    )


def _validate_column_roles(table: TextTable, config: DataConfig) -> None:
    """Run the checks of the config that need the file's column names."""
    try:
        config.validate_answer_keys()
    except ValueError as error:
        key = error.key if isinstance(error, FieldError) else "per_item"
        raise StudyError(f"{table.source_name}: {str(error).rstrip('.')}.", key=key) from error
    names_by_heading: dict[str, str] = {}
    for name in [*config.label_columns, *config.all_answer_columns]:
        heading = table.headings.get(name, name)
        if heading in names_by_heading:
            raise StudyError(
                f"{table.source_name}: '{names_by_heading[heading]}' and '{name}' are one column. "
                "Give it one role.",
                key=config.columns.get(name),
                column=name,
            )
        names_by_heading[heading] = name
