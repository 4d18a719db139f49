"""The Python interface. It calls the same steps as the workflow, in order and in memory."""

import hashlib
import html
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import polars as pl
from threadpoolctl import threadpool_limits

from beyondmeans import paths
from beyondmeans.backends.retries import fit_model
from beyondmeans.config.loader import validate_study
from beyondmeans.config.study import LabelingConfig, PlanningConfig, ReportingConfig, StudyConfig
from beyondmeans.errors import ConfigError, StudyError, suggest_choice
from beyondmeans.io.storage.atomic_files import write_file
from beyondmeans.io.storage.manifests import OutputConflictError, normalize_line_endings
from beyondmeans.io.storage.netcdf import parse_fit, parse_fit_metadata, serialize_fit, to_data_tree
from beyondmeans.io.storage.study_files import (
    TABLE_SCHEMAS,
    build_count_tables,
    get_fit_path,
    open_result,
    read_finished_study,
)
from beyondmeans.model.fit import ModelFit
from beyondmeans.model.terms import CONTRAST_MODEL_PREFIX
from beyondmeans.preprocessing.entry import preprocess_files, preprocess_frame
from beyondmeans.results import StudyResults
from beyondmeans.steps import analysis
from beyondmeans.steps.study_plan import plan_fits, plan_power_batches, plan_study

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure
    from xarray import DataTree

type Data = pl.DataFrame | pl.LazyFrame | pd.DataFrame | str | os.PathLike[str]
type Label = str | int | float | bool

_POWER_KEYS = {*ReportingConfig.model_fields, *PlanningConfig.model_fields}
_SUMMARISE_KEYS = sorted({*_POWER_KEYS, *LabelingConfig.model_fields})
_CHECKSUM_PREFIX = b"<!-- sha256 of the above: "


@dataclass(frozen=True, repr=False)
class Analysis:
    """One analyzed study. Each table is an attribute too, as in `analysis.differences`."""

    results: StudyResults
    # By model name. A study loaded without its person-level file has only the netCDF bytes.
    _fits: Mapping[str, ModelFit] = field(default_factory=dict)
    _serialized_fits: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def failure(self) -> str | None:
        """Why the study has no estimates, or None if it has them."""
        return self.results.failure or self.results.preprocessing.skipped

    @property
    def warnings(self) -> list[str]:
        """Signs of an error in the data or the config, such as a forgotten `reverse`."""
        return self.results.preprocessing.warnings

    @cached_property
    def tables(self) -> dict[str, pl.DataFrame]:
        """Every table, by the stem of its CSV file."""
        return build_count_tables(self.results) | self.results.tables

    def __getattr__(self, name: str) -> pl.DataFrame:
        if name.startswith("_") or name in ("results", "tables"):
            raise AttributeError(name)
        if name in self.tables:
            return self.tables[name]
        if self.failure and name in TABLE_SCHEMAS:
            raise StudyError(self.failure)
        raise AttributeError(f"There is no table '{name}'. {suggest_choice(name, self.tables)}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]

    @cached_property
    def fits(self) -> dict[str, DataTree]:
        """Each model's draws and grouped log-likelihood, for ArviZ."""
        return {
            name: to_data_tree(self._serialized_fits.get(name) or serialize_fit(self._fits[name]))
            for name in self.results.fit_metadata
            if not name.startswith(CONTRAST_MODEL_PREFIX)
        }

    @cached_property
    def figures(self) -> Mapping[str, Figure]:
        """matplotlib figures by name, each drawn on first access."""
        from beyondmeans.report.figures.catalog import build_figures  # slow to import

        return build_figures(self.results)

    @cached_property
    def report(self) -> str:
        """The report, as one self-contained HTML page."""
        from beyondmeans.report.study_page import render_study  # slow to import

        return render_study(self.results).html

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write the report. An existing file is replaced only if it is an unedited saved report.

        The page ends with a comment that holds its checksum, which shows both.
        """
        path = Path(path)
        if path.is_file():
            existing = normalize_line_endings(path, path.read_bytes())
            page = existing.rpartition(_CHECKSUM_PREFIX)[0]
            if existing and existing != _append_checksum(page):
                raise OutputConflictError([path])
        write_file(path, _append_checksum(self.report.encode()))

    def summarise(self, **keys: Any) -> Analysis:
        """Summarize the same fits with other `contrasts`, `quantiles`, `cutoffs` and so on.

        A new contrast is fitted, and `power` is simulated, both of which need Stan.
        """
        if self.failure:
            raise StudyError(self.failure)
        for key in sorted(keys.keys() - _SUMMARISE_KEYS):
            raise ConfigError(
                f"summarise: `{key}` is not a key that can change without a refit. "
                f"{suggest_choice(key, _SUMMARISE_KEYS)}",
                key=key,
            )
        if self.results.preprocessing.counts is None:
            raise StudyError(
                f"summarise needs the file {paths.PERSON_LEVEL_FILE}, which the directory of study "
                f"'{self.results.study_id}' did not have. Copy it there from the original project, "
                "or run the pipeline on the data."
            )
        config = validate_study(self.results.config.model_dump() | keys, "summarise")
        tables = dict(self.results.tables)
        if _dump_power_keys(config) != _dump_power_keys(self.results.config):
            tables.pop("power", None)
        results = replace(self.results, config=config, tables=tables)
        return _raise_for_failure(_run_steps(results, self._fits))

    def __repr__(self) -> str:
        outcome = self.failure or self.tables["verdict"]["text"][0]
        return f"Analysis of '{self.results.study_id}': {outcome}\nTables: {', '.join(self.tables)}"

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 48em; border: 0"
        page = html.escape(self.report)
        return f'<iframe srcdoc="{page}" title="Report" style="{style}"></iframe>'


def _append_checksum(page: bytes) -> bytes:
    return page + _CHECKSUM_PREFIX + hashlib.sha256(page).hexdigest().encode() + b" -->\n"


def _dump_power_keys(config: StudyConfig) -> str:
    return config.model_dump_json(include=_POWER_KEYS)


def _run_steps(results: StudyResults, existing_fits: Mapping[str, ModelFit]) -> Analysis:
    """Fit what `existing_fits` lacks, and compute the estimates.

    The model comparison and the power analysis run only if `results` lacks their tables.
    """
    planned_fits = plan_fits(results)
    if not planned_fits:
        return Analysis(results)
    config = results.config
    thread_count = os.process_cpu_count() or 1
    with threadpool_limits(1, "blas"):  # its idle threads would spin while Stan needs the cores
        fits = {
            name: existing_fits.get(name) or fit_model(planned.counts, planned.model, thread_count)
            for name, planned in planned_fits.items()
        }
        diagnostics = analysis.compute_diagnostics(list(fits.values()))
        compared_fits = [fits[name] for name in fits if not planned_fits[name].is_contrast]
        tables = analysis.compute_estimates(results, fits, diagnostics)
        if "comparison" not in results.tables:
            tables |= analysis.compare_fits(
                compared_fits,
                diagnostics.head(len(compared_fits)),
                config.sampler.max_refits,
                thread_count,
            )
        if config.power and "power" not in results.tables:
            batches = [
                analysis.simulate_power_batch(results, compared_fits[0], diagnostics, batch)
                for batch in plan_power_batches(config)
            ]
            tables |= analysis.combine_power_batches(batches, diagnostics)
    results = results.add_fit_metadata(fit.metadata for fit in fits.values())
    return Analysis(results.add_tables(tables), fits)


def _analyze_study(results: StudyResults) -> Analysis:
    if results.preprocessing.counts is not None:
        for warning in results.preprocessing.warnings:
            warnings.warn(f"{results.study_id}: {warning}", stacklevel=3)
    return _run_steps(results, {})


def _raise_for_failure(study: Analysis) -> Analysis:
    if study.failure:
        raise study.results.preprocessing.error or StudyError(study.failure)
    return study


@overload
def analyze(frame: Data, *, split_by: str, **keys: Any) -> dict[str, Analysis]: ...
@overload
def analyze(frame: Data, *, split_by: None = None, **keys: Any) -> Analysis: ...
def analyze(
    frame: Data,
    *,
    scale: Mapping[str, float] | None = None,
    group: str | Sequence[str] | None = None,
    items: str | Sequence[str] | None = None,
    score: str | None = None,
    reference: Label | None = None,
    split_by: str | None = None,
    name: str = "study",
    **keys: Any,
) -> Analysis | dict[str, Analysis]:
    """Analyze one study, and write no files.

    Args:
        frame: A polars or pandas frame, or the path of a data file.
        scale: The range of one item, as in `{"min": 1, "max": 5}`.
        group: The column that names the groups, or several to cross.
        items: The item columns.
        score: In place of `items`, a column of ready-made scores.
        reference: The group that the others are compared with.
        split_by: A column whose every value makes its own study.
        name: What the report calls the study.
        **keys: Any other keys of a study in the config, such as `covariates` or `person`.

    Returns:
        The analysis, or with `split_by`, one for each value. One of those that has no estimates
        has its reason in `failure`.

    Raises:
        ConfigError: For an unknown key or an invalid value.
        StudyError: For bad data, or a fit that does not converge.
    """
    named_keys = {
        "scale": scale,
        "group": group,
        "items": items,
        "score": score,
        "reference": reference,
        "split_by": split_by,
    }
    keys |= {key: value for key, value in named_keys.items() if value is not None}
    if isinstance(frame, str | os.PathLike):
        config = validate_study(keys | {"data": frame}, "analyze")
        sites = preprocess_files(config)
    else:
        config = validate_study(keys, "analyze")
        sites = preprocess_frame(frame, config)
    if sites[0].split_value is None:
        return _raise_for_failure(_analyze_study(plan_study(name, config, sites[0])))
    return {
        str(site.split_value): _analyze_study(
            plan_study(f"{name}-{site.split_value}", config, site)
        )
        for site in sites
    }


def load(directory: str | os.PathLike[str]) -> Analysis:
    """Reopen a finished study, which needs neither its data file nor Stan.

    Without `person_level.json`, the study has its tables, fits, figures and report, but cannot
    `summarise`.

    Args:
        directory: The study's directory, such as `results/studies/ID` or `results/pooled/OUTCOME`.

    Raises:
        StudyError: If the study failed or is not finished, or one of its files is damaged.
    """
    directory = Path(directory)
    stored = read_finished_study(directory)
    results = stored.results
    if results.failure or results.group_counts is None:
        reason = results.failure or results.preprocessing.skipped or "It has only a `summary`."
        raise StudyError(f"The study in {directory} has no estimates. {reason}")

    planned_fits = plan_fits(results)
    fits = {}
    serialized_fits = {}
    metadata = []
    for name in stored.model_names:
        with open_result(directory / get_fit_path(name)) as content:
            if planned_fits:
                fits[name] = parse_fit(content, planned_fits[name].counts)
                metadata.append(fits[name].metadata)
            else:
                serialized_fits[name] = content
                metadata.append(parse_fit_metadata(content, results.group_counts))
    return Analysis(results.add_fit_metadata(metadata), fits, serialized_fits)
