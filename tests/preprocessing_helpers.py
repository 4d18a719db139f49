"""Helpers that preprocess small data sets in tests."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyreadstat

from beyondmeans.config.data import DataConfig
from beyondmeans.preprocessing.entry import preprocess_files, preprocess_frame


def build_data_config(**keys):
    """Return a config that defaults to the group column `g` and a score `y` from 1 to 5."""
    defaults = {"group": "g", "scale": {"min": 1, "max": 5}}
    if not keys.keys() & {"items", "counts", "wide"}:
        defaults["score"] = "y"
    return DataConfig(**defaults | keys)


def preprocess_single_frame(frame, **keys):
    """Return the result of a frame that makes one study, whether or not it failed."""
    [result] = preprocess_frame(frame, build_data_config(**keys))
    return result


def get_group_scores(result):
    """Return each group's scores, ascending and rounded to three decimals."""
    counts = result.counts
    return {
        group: counts.scale.scores.repeat(frequencies).round(3).tolist()
        for group, frequencies in zip(counts.groups, counts.table, strict=True)
    }


@dataclass
class FilePreprocessor:
    """Writes data files to a directory and preprocesses them.

    `data` is the text of a CSV file with `|` between its lines, or else a value of the config key
    `data`. `keys` override the defaults of `build_data_config`.
    """

    directory: Path

    def write_csv(self, name, lines):
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(lines.replace("|", "\n") + "\n", encoding="utf-8")
        return path

    def write_spss(self, columns, value_labels, name="data.sav"):
        path = self.directory / name
        pyreadstat.write_sav(pd.DataFrame(columns), path, variable_value_labels=value_labels)
        return path

    def run(self, data, **keys):
        """Return the result of every study."""
        if isinstance(data, str):
            data = self.write_csv("data.csv", data)
        return preprocess_files(build_data_config(data=data, **keys))

    def count(self, data, **keys):
        """Return the result of the only study, which must succeed."""
        [result] = self.run(data, **keys)
        assert result.error is None
        return result

    def get_error(self, data, **keys):
        """Return the error of the only study, which must fail."""
        [result] = self.run(data, **keys)
        assert result.counts is None
        return result.error
