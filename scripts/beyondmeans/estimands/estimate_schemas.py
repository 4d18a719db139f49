"""The columns of the tables of estimates, predictive checks, prior sensitivity and power."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from beyondmeans.io.csv_tables import TableSchema

# Consecutive rows of a table. Each column has a sequence of values, or one value for all the rows.
RowBatch = dict[str, Any]

_MEASURE = {"measure": pl.String, "at": pl.Float64}
_OPERANDS = dict.fromkeys(("kind", "first", "second"), pl.String)
_COMPARISON = {**_OPERANDS, "contrast": pl.String}
_GROUP = dict.fromkeys(("kind", "group"), pl.String)
_INTERVAL = dict.fromkeys(("estimate", "lower", "upper"), pl.Float64)
_POSTERIOR_SUMMARY = dict.fromkeys(("estimate", "sd", "lower", "upper"), pl.Float64)
_CLASSICAL_ESTIMATE = dict.fromkeys(("estimate", "se", "lower", "upper"), pl.Float64)
_CURVE = {**_INTERVAL, "sample": pl.Float64, "adjusted": pl.Boolean}
_PREDICTIVE_CHECK = {
    **dict.fromkeys(("expected", "lower", "upper", "p_adjusted"), pl.Float64),
    "misfit": pl.Boolean,
}
_MIXTURE_ESTIMATE = {
    **_MEASURE,
    **_POSTERIOR_SUMMARY,
    **dict.fromkeys(("sample", "rhat", "ess"), pl.Float64),
    "n": pl.Int64,
    "adjusted": pl.Boolean,
}
_DIFFERENCE = {
    **_OPERANDS,
    **_MEASURE,
    **_POSTERIOR_SUMMARY,
    **dict.fromkeys(("p_direction", "sample", "rhat", "ess"), pl.Float64),
    "contrast": pl.String,
    "p_above_smallest": pl.Float64,
    "p_below_smallest": pl.Float64,
    "adjusted": pl.Boolean,
    "unshrunk": pl.Boolean,
    "p_within_smallest": pl.Float64,
}

ESTIMATE_SCHEMAS: dict[str, TableSchema] = {
    "groups": {**_GROUP, **_MIXTURE_ESTIMATE},
    "differences": _DIFFERENCE,
    "contrast_sides": {"contrast": pl.String, "side": pl.String, **_MIXTURE_ESTIMATE},
    "moderation": {**_DIFFERENCE, "value": pl.Float64},
    "moderation_curve": {**_COMPARISON, "value": pl.Float64, **_INTERVAL, "adjusted": pl.Boolean},
    "distributions": {**_GROUP, "score": pl.Float64, **_CURVE},
    "exceedance": {**_GROUP, "score": pl.Float64, **_CURVE},
    "contrast_curves": {
        **_COMPARISON,
        **_MEASURE,
        "value": pl.Float64,
        "p_above": pl.Float64,
        "dot": pl.Boolean,
        "adjusted": pl.Boolean,
    },
    "shift": {**_COMPARISON, "quantile": pl.Float64, **_CURVE},
    "linear_means": {
        "group": pl.String,
        "n": pl.Int64,
        "sample_sd": pl.Float64,
        **_CLASSICAL_ESTIMATE,
    },
    "tukey": {
        "first": pl.String,
        "second": pl.String,
        **_CLASSICAL_ESTIMATE,
        "p_value": pl.Float64,
    },
    "predictive": {
        "group": pl.String,
        "statistic": pl.String,
        "observed": pl.Float64,
        **_PREDICTIVE_CHECK,
    },
    "predictive_counts": {
        "group": pl.String,
        "score": pl.Float64,
        "observed": pl.Int64,
        **_PREDICTIVE_CHECK,
    },
    "coefficients": {
        "term": pl.String,
        **_POSTERIOR_SUMMARY,
        "mle": pl.Float64,
        "mle_se": pl.Float64,
        "note": pl.String,
        "p_same_slope": pl.Float64,
    },
    "sensitivity": {
        **_COMPARISON,
        **_MEASURE,
        **dict.fromkeys(("estimate", "weaker", "stronger", "moved", "sensitivity"), pl.Float64),
        "sensitive": pl.Boolean,
    },
}

# The columns that identify a row of the `power` table.
POWER_KEY_SCHEMA: TableSchema = {"n": pl.Int64, **_COMPARISON, **_MEASURE}
# One row for each measure of each simulated study. `converged` is whether its fits converged.
REPLICATE_SCHEMA: TableSchema = {
    **POWER_KEY_SCHEMA,
    **dict.fromkeys(("effect", "width"), pl.Float64),
    **dict.fromkeys(("differs", "equivalent", "converged"), pl.Boolean),
    **dict.fromkeys(("units", "replicate"), pl.Int64),
}
POWER_SCHEMA: TableSchema = {
    "n": pl.Int64,
    "first": pl.String,
    "second": pl.String,
    **_MEASURE,
    **dict.fromkeys(("effect", "power", "mcse", "width", "width_mcse"), pl.Float64),
    **dict.fromkeys(("equivalence", "equivalence_mcse"), pl.Float64),
    **dict.fromkeys(("kind", "contrast"), pl.String),
    **dict.fromkeys(("units", "replicates", "unconverged"), pl.Int64),
}


def build_table(name: str, batches: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
    """Concatenate batches of rows into a table, with null in place of NaN and infinity.

    Args:
        name: The table's key in `ESTIMATE_SCHEMAS`.
        batches: Each maps every column to a sequence of values, or to one value for all its rows.
            Keys that are not columns are ignored.
    """
    schema = ESTIMATE_SCHEMAS[name]
    columns: dict[str, list[Any]] = {column: [] for column in schema}
    for batch in batches:
        entries = {column: _to_list_or_scalar(batch[column]) for column in schema}
        row_count = next((len(entry) for entry in entries.values() if isinstance(entry, list)), 1)
        for column, entry in entries.items():
            columns[column] += entry if isinstance(entry, list) else [entry] * row_count
    floats = pl.col(pl.Float64)
    return pl.DataFrame(columns, schema).with_columns(pl.when(floats.is_finite()).then(floats))


def _to_list_or_scalar(values: Any) -> Any:
    if isinstance(values, tuple | pl.Series):
        return list(values)
    if hasattr(values, "tolist"):  # a NumPy array or scalar
        return values.tolist()
    return values
