"""The columns of the tables in results/meta/, in order.

In `effects`, a text column for each moderator follows those that are listed here.
"""

import polars as pl

from beyondmeans.io.csv_tables import TableSchema


def _build_columns(dtype: type[pl.DataType], names: str) -> dict[str, type[pl.DataType]]:
    """Return a schema in which all the space-separated `names` have one type."""
    return dict.fromkeys(names.split(), dtype)


_COMPARISON_COLUMNS = _build_columns(pl.String, "outcome grp1 grp2 measure")
_INFERENCE_COLUMNS = _build_columns(pl.Float64, "estimate se lower upper p")
_POOL_COLUMNS = _build_columns(pl.Int64, "pool") | _build_columns(pl.String, "basis")

META_SCHEMAS: dict[str, TableSchema] = {
    "effects": _build_columns(pl.Int64, "es_id")
    | _build_columns(pl.String, "study outcome grp1 grp2 measure")
    | _build_columns(pl.Float64, "yi vi")
    | _build_columns(pl.Int64, "n1i n2i")
    | _build_columns(pl.Float64, "m1i m2i sd1i sd2i")
    | _build_columns(pl.Int64, "n_items")
    | _build_columns(pl.Float64, "item_min item_max")
    | _build_columns(pl.String, "unit sample kind basis")
    | _build_columns(pl.Int64, "pool")
    | _build_columns(pl.Float64, "weight lower upper interval")
    | _build_columns(pl.String, "note")
    | _build_columns(pl.Float64, "vi_df se_null")
    | _build_columns(pl.String, "stacked_in"),
    "vcov": _build_columns(pl.Int64, "es_id_1 es_id_2") | _build_columns(pl.Float64, "cov"),
    "pooled": _COMPARISON_COLUMNS
    | _build_columns(pl.Int64, "k")
    | _build_columns(
        pl.Float64, "estimate se lower upper tau2 i2 pi_lower pi_upper p q q_p interval"
    )
    | _build_columns(pl.Int64, "n pool")
    | _build_columns(pl.String, "basis note")
    | _build_columns(pl.Int64, "samples")
    | _build_columns(
        pl.Float64, "z_lower z_upper tau2_lower tau2_upper egger_slope egger_se egger_p"
    ),
    "moderators": _COMPARISON_COLUMNS
    | _build_columns(pl.String, "moderator term")
    | _INFERENCE_COLUMNS
    | _build_columns(pl.Int64, "k df1 df2")
    | _build_columns(pl.Float64, "f f_p tau2")
    | _POOL_COLUMNS,
    "moderator_fits": _COMPARISON_COLUMNS
    | _build_columns(pl.String, "moderator level")
    | _build_columns(pl.Int64, "k")
    | _build_columns(pl.Float64, "value")
    | _INFERENCE_COLUMNS
    | _POOL_COLUMNS,
    "leave_one_out": _COMPARISON_COLUMNS
    | _build_columns(pl.String, "without")
    | _INFERENCE_COLUMNS
    | _build_columns(pl.Float64, "tau2 i2 q")
    | _POOL_COLUMNS,
    "left_out": _build_columns(pl.String, "study reason"),
}
