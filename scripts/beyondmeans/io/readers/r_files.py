"""The reader of R data frames in .rds and .RData files, through rdata."""

import lzma
import warnings
import zlib
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from beyondmeans.io.readers.data_source import DataSource, open_frame, select_sheet
from beyondmeans.io.readers.read_errors import translate_parser_errors
from beyondmeans.io.readers.string_conversion import format_value_labels

R_EXTENSIONS = (".rds", ".rdata", ".rda")

# rdata has no exception class. These are what it raises for truncated and corrupted files.
_RDATA_ERRORS = (
    # Decompression
    EOFError,
    OSError,
    lzma.LZMAError,
    zlib.error,
    # Explicit checks of the format
    AssertionError,
    NotImplementedError,
    TypeError,
    ValueError,
    # Unchecked use of a corrupt reference, length or flag
    AttributeError,
    LookupError,
    OverflowError,
    UnboundLocalError,
    # Its parser recurses once for each object of a workspace
    RecursionError,
)
_UNREADABLE_REMEDY = "In R, save the data frame alone with saveRDS, or with write.csv."


def open_r_file(path: Path, sheet: str | None, encoding: str | None) -> DataSource:
    """Open a data frame of an R file, with its factor levels and haven's value labels.

    Args:
        sheet: The name of the data frame in a workspace, or None for the first.
        encoding: The encoding of strings that declare none, or None for the file's default.
    """
    from rdata import conversion, parser

    content = path.read_bytes()
    with warnings.catch_warnings(action="ignore"):  # rdata warns of each R class that it lacks
        with _translate_errors(path):
            parsed = parser.parse_data(content, extension=path.suffix)
        converter = conversion.SimpleConverter(default_encoding=encoding or parsed.extra.encoding)
        with _translate_errors(path):
            frame_nodes = _find_data_frames(parsed.object, converter, path.stem)
        selected = select_sheet(path.name, list(frame_nodes), sheet)
        with _translate_errors(path):
            frame = converter.convert(frame_nodes[selected.name])
            haven_attributes = _find_haven_columns(frame_nodes[selected.name], converter)

    value_labels = {}
    for name, attributes in haven_attributes.items():
        frame[name] = _replace_user_missing_codes(frame[name], attributes)
        value_labels[frame.columns.get_loc(name)] = _extract_value_labels(attributes)
    source = open_frame(frame, selected.source_name)
    return replace(
        source, value_labels={**source.value_labels, **value_labels}, notes=selected.notes
    )


def _translate_errors(path: Path) -> AbstractContextManager[None]:
    return translate_parser_errors(path.name, _RDATA_ERRORS, _UNREADABLE_REMEDY)


def _find_data_frames(root: Any, converter: Any, default_name: str) -> dict[str, Any]:
    """Return the parse tree of each data frame by name, without converting any other object.

    A workspace may hold models and functions that rdata cannot convert.
    """
    nodes = {}
    if root.info.type.name != "LIST":  # the single object of an .rds file
        nodes[default_name] = root
    pair = root
    while pair.info.type.name == "LIST":  # a workspace is a linked list of named objects
        name = str(converter.convert(pair.tag))
        nodes[name], pair = pair.value
    return {
        name: node
        for name, node in nodes.items()
        if node.info.type.name == "VEC" and _has_r_class(node, converter, "data.frame")
    }


def _has_r_class(node: Any, converter: Any, class_name: str) -> bool:
    return node.info.object and class_name in converter.convert(node.attributes)["class"]


def _find_haven_columns(frame_node: Any, converter: Any) -> dict[str, Mapping[str, Any]]:
    """Return the R attributes of each column that haven imported from SPSS or Stata."""
    names = converter.convert(frame_node.attributes)["names"]
    column_nodes = dict(zip(names, frame_node.value, strict=True))
    return {
        name: converter.convert(node.attributes)
        for name, node in column_nodes.items()
        if _has_r_class(node, converter, "haven_labelled")
    }


def _replace_user_missing_codes(codes: Any, attributes: Mapping[str, Any]) -> Any:
    """Return a pandas series with the codes in `na_values` and `na_range` as missing values."""
    is_missing = codes.isna() | codes.isin(attributes.get("na_values", ()))
    if "na_range" in attributes:
        is_missing |= codes.between(*attributes["na_range"])
    return codes.mask(is_missing)


def _extract_value_labels(attributes: Mapping[str, Any]) -> dict[str, str]:
    named_codes: Any = attributes.get("labels")
    if not hasattr(named_codes, "coords"):  # rdata converts a named vector to an xarray
        return {}
    labels = map(str, named_codes.coords[named_codes.dims[0]].values)
    return format_value_labels(dict(zip(named_codes.values.tolist(), labels, strict=True)))
