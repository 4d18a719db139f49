"""The files in a study's results directory: their schemas, serialization and reading.

`study.json` holds only group-level data, which is enough for the report. Covariate values, each
sampling unit's scores, and the config keys that can name a respondent are in `person_level.json`.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from beyondmeans import paths
from beyondmeans.config.study import StudyConfig
from beyondmeans.counts import DesignSummary, GroupCounts, MarginalCounts, ScoreScale
from beyondmeans.errors import StudyError
from beyondmeans.estimands.estimate_schemas import ESTIMATE_SCHEMAS, POWER_SCHEMA
from beyondmeans.io.csv_tables import TableSchema, read_csv_table, serialize_csv_table
from beyondmeans.io.storage.migrations import is_table_in_format, migrate_study, migrate_tables
from beyondmeans.model.fit_metadata import DIAGNOSTICS_SCHEMA
from beyondmeans.model.terms import CONTRAST_MODEL_PREFIX
from beyondmeans.model_comparison.comparison_schemas import COMPARISON_SCHEMAS
from beyondmeans.preprocessing.result import PreprocessingResult
from beyondmeans.results import StudyResults, Tables
from beyondmeans.text import to_safe_filename

FORMAT = 5
FIRST_FORMAT_WITH_PERSON_LEVEL_FILE = 5
TABLE_SCHEMAS: dict[str, TableSchema] = {
    "counts": {"group": pl.String, "score": pl.Float64, "count": pl.Int64},
    "exclusions": {"reason": pl.String, "rows": pl.Int64},
    "diagnostics": DIAGNOSTICS_SCHEMA,
    **COMPARISON_SCHEMAS,
    **ESTIMATE_SCHEMAS,
    "power": POWER_SCHEMA,
}
# File names, filter values and recoded labels can be a respondent's id or words.
PERSON_LEVEL_CONFIG_KEYS = {"data", "join", "where", "recode"}


@dataclass(frozen=True)
class StoredStudy:
    """A study as read from its directory, with the names of its fitted models."""

    results: StudyResults
    model_names: list[str]
    stored_format: int


def get_fit_path(model_name: str) -> Path:
    """Return the path of a fit within its study's directory."""
    directory = Path("fits")
    if model_name.startswith(CONTRAST_MODEL_PREFIX):
        directory /= "contrasts"
    return directory / f"{to_safe_filename(model_name)}.nc"


def list_fitted_tables(config: StudyConfig) -> list[str]:
    """Return the names of the tables that a study with this config has once it is fitted."""
    names = [*paths.ESTIMATE_TABLES, *paths.COMPARISON_TABLES]
    if config.power:
        names.append("power")
    return names


def serialize_tables(tables: Tables) -> dict[str, bytes]:
    return {name: serialize_csv_table(table) for name, table in tables.items()}


def build_count_tables(results: StudyResults) -> Tables:
    """Return the tables `counts` (of every possible score) and `exclusions`, given counts."""
    counts = results.group_counts
    if counts is None:
        return {}
    columns = [
        np.repeat(np.array(counts.groups, object), counts.scale.size).tolist(),
        np.tile(counts.scale.scores, len(counts.groups)),
        counts.table.ravel(),
    ]
    exclusions = list(results.preprocessing.exclusions.items())
    return {
        "counts": pl.DataFrame(columns, TABLE_SCHEMAS["counts"], orient="col"),
        "exclusions": pl.DataFrame(exclusions, TABLE_SCHEMAS["exclusions"], orient="row"),
    }


def serialize_study(results: StudyResults, model_names: Sequence[str]) -> dict[str, bytes]:
    """Return the contents of `study.json` and `person_level.json`, by file name."""
    preprocessing = results.preprocessing.to_json()
    cell_counts = preprocessing.pop("counts")
    group_counts = results.group_counts
    shareable = {
        "format": FORMAT,
        "study": results.study_id,
        "models": list(model_names),
        "settings": results.config.model_dump(mode="json", exclude=PERSON_LEVEL_CONFIG_KEYS),
        "intake": preprocessing,
        "group_counts": None if group_counts is None else _serialize_group_counts(group_counts),
    }
    person_level = {
        "format": FORMAT,
        "settings": results.config.model_dump(mode="json", include=PERSON_LEVEL_CONFIG_KEYS),
        "checksums": results.checksums,
        "counts": cell_counts,
    }
    return {
        paths.STUDY_FILE: json.dumps(shareable).encode(),
        paths.PERSON_LEVEL_FILE: json.dumps(person_level).encode(),
    }


def _serialize_group_counts(counts: GroupCounts) -> dict[str, Any]:
    summary = counts.design_summary
    return {
        "scale": asdict(counts.scale),
        "groups": counts.groups,
        "terms": counts.terms,
        "factors": counts.factors,
        "table": counts.table.tolist(),
        "weighted_table": counts.weighted_table.tolist(),
        "design_summary": None if summary is None else asdict(summary),
        "is_reordered": counts.is_reordered,
    }


def _parse_group_counts(stored: dict[str, Any]) -> MarginalCounts:
    summary = stored["design_summary"]
    return MarginalCounts(
        scale=ScoreScale(**stored["scale"]),
        groups=tuple(stored["groups"]),
        terms=tuple(stored["terms"]),
        factors={column: tuple(levels) for column, levels in stored["factors"].items()},
        table=np.array(stored["table"], np.int64),
        weighted_table=np.array(stored["weighted_table"], np.float64),
        design_summary=None if summary is None else DesignSummary(**summary),
        is_reordered=stored["is_reordered"],
    )


@contextmanager
def open_result(path: Path) -> Iterator[bytes]:
    """Yield the content of a stored result. A failure to read or parse it is a StudyError."""
    try:
        yield path.read_bytes()
    except (OSError, ValueError, LookupError, pl.exceptions.PolarsError) as error:
        if not path.exists():
            problem = "is missing, so the study is not finished"
        else:
            problem = f"is damaged ({str(error).partition(chr(10))[0][:200]})"
        raise StudyError(f"{path} {problem}. Run the pipeline again.") from error


def read_study(directory: Path, include_person_level: bool = True) -> StoredStudy:
    """Read a study's config and counts, without its tables and fits.

    Args:
        include_person_level: Read `person_level.json` too, if it is there. Without it, the study
            has `marginal_counts` in place of cell counts.
    """
    study_path = directory / paths.STUDY_FILE
    person_level_path = directory / paths.PERSON_LEVEL_FILE
    if not study_path.is_file():
        raise StudyError(
            f"{directory} has no {paths.STUDY_FILE}. Expected a study's directory, such as "
            "results/studies/ID."
        )
    with open_result(study_path) as content:
        stored = json.loads(content)
        stored_format = stored["format"]
        if stored_format > FORMAT:
            raise StudyError(
                f"{study_path} has format {stored_format}, and this beyondmeans reads formats up "
                f"to {FORMAT}. Install a newer beyondmeans to open it."
            )
        marginal_counts = None
        if stored_format < FIRST_FORMAT_WITH_PERSON_LEVEL_FILE:
            stored = migrate_study(stored)
        elif include_person_level and person_level_path.exists():
            _add_person_level_data(stored, person_level_path)
        else:
            stored["intake"]["counts"] = None
            if stored["group_counts"]:
                marginal_counts = _parse_group_counts(stored["group_counts"])
        preprocessing = PreprocessingResult.from_json(stored["intake"])
        results = StudyResults(
            stored["study"],
            StudyConfig.model_validate(stored["settings"]),
            preprocessing,
            preprocessing.failure,
            stored.get("checksums", {}),
            marginal_counts=marginal_counts,
        )
        return StoredStudy(results, stored["models"], stored_format)


def _add_person_level_data(stored: dict[str, Any], path: Path) -> None:
    with open_result(path) as content:
        person_level = json.loads(content)
        stored["settings"] |= person_level["settings"]
        stored["intake"]["counts"] = person_level["counts"]
        stored["checksums"] = person_level["checksums"]


def find_unshareable_studies(root: Path) -> set[str]:
    """Return the keys of the studies in project `root` that are not known to have this format.

    In formats 1 to 4, `study.json` holds person-level data, and pages and tables can quote file
    names, rare labels and the extremes of a covariate.
    """
    study_keys = set()
    for path in (root / paths.RESULTS).glob(f"*/*/{paths.STUDY_FILE}"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            if json.loads(path.read_bytes())["format"] == FORMAT:
                continue
        study_keys.add(path.parent.relative_to(root / paths.RESULTS).as_posix())
    return study_keys


def read_tables(table_paths: Mapping[str, Path]) -> Tables:
    """Read a study's CSV tables, given each one's path by its name in `TABLE_SCHEMAS`."""
    tables = {}
    for name, path in table_paths.items():
        with open_result(path) as content:
            tables[name] = read_csv_table(content, TABLE_SCHEMAS[name])
    return tables


def read_finished_study(directory: Path, include_person_level: bool = True) -> StoredStudy:
    """Read a study as `read_study` does, with the tables of its fits if it has counts."""
    study = read_study(directory, include_person_level)
    if study.results.group_counts is None:
        return study
    table_paths = {
        name: directory / f"{name}.csv"
        for name in list_fitted_tables(study.results.config)
        if is_table_in_format(name, study.stored_format)
    }
    tables = migrate_tables(read_tables(table_paths), TABLE_SCHEMAS, study.stored_format)
    return replace(study, results=study.results.add_tables(tables))
