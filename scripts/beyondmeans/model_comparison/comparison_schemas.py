"""The columns of comparison.csv, verdict.csv and column_verdicts.csv."""

import polars as pl

_VERDICT_COLUMNS = {"gain": float, "se": float, "label": str, "text": str}

COMPARISON_SCHEMAS = {
    "comparison": pl.Schema(
        {
            "left_out": str,
            "criterion": str,
            "model": str,
            "elpd": float,
            "se": float,
            "p_eff": float,
            "elpd_diff": float,
            "se_diff": float,
            "weight": float,
            "constant": float,
            "reliable": bool,
            "ranked": bool,
            "mcse": float,
            "refits": int,
            "note": str,
        }
    ),
    "verdict": pl.Schema({"evidence": str, "best": str, "simplest": str} | _VERDICT_COLUMNS),
    "column_verdicts": pl.Schema({"column": str, "evidence": str} | _VERDICT_COLUMNS),
}
