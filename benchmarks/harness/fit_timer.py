"""Writes the mean CPU seconds of one fit of the full model to a file, without those of imports.

    python fit_timer.py MODULE ENTRY_JSON REPEATS OUTPUT_FILE

It also runs under release 0.2.0, whose internal types differ. It therefore lets `analyze` prepare
the arguments, and wraps `fit_model` in MODULE, where `analyze` looks up that function.
"""

import importlib
import json
import os
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

import polars as pl

import beyondmeans


def main() -> None:
    """Analyze the entry, and repeat and time its fit."""
    module_name, entry_json, repeat_count, output_path = sys.argv[1:]
    module: Any = importlib.import_module(module_name)
    fit_model = module.fit_model
    cpu_seconds = []

    def fit_repeatedly(counts: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        for _ in range(int(repeat_count)):
            start_seconds = sum(os.times()[:4])
            fit = fit_model(counts, model)
            cpu_seconds.append(sum(os.times()[:4]) - start_seconds)
        return fit

    module.fit_model = fit_repeatedly
    entry = json.loads(entry_json)
    beyondmeans.analyze(pl.read_csv(entry.pop("data")), **entry)
    Path(output_path).write_text(str(fmean(cpu_seconds)))


if __name__ == "__main__":
    main()
