"""The CmdStan backend. No other module knows cmdstanpy, or CmdStan's files and column names."""

import math
import resource
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

import cmdstanpy
import numpy as np
import orjson
import polars as pl
from numpy.typing import NDArray

from beyondmeans.arrays import FloatArray, IntArray
from beyondmeans.backends.protocol import (
    INITIAL_RADIUS,
    MIN_LOG_DENSITY,
    NutsOptions,
    SamplerOutput,
)
from beyondmeans.backends.stan_data import StanData
from beyondmeans.backends.toolchain import ensure_executable
from beyondmeans.errors import BeyondMeansError

_SAMPLE_STAT_COLUMNS = {
    "lp": "lp__",
    "acceptance_rate": "accept_stat__",
    "step_size": "stepsize__",
    "tree_depth": "treedepth__",
    "n_steps": "n_leapfrog__",
    "diverging": "divergent__",
    "energy": "energy__",
}
_TO_CMDSTAN_COLUMN = str.maketrans("[,", "..", "]")
_MIN_SIGNIFICANT_DIGITS = 6
_LOG_DENSITY_DECIMALS = 3
_POINT_DECIMALS = 6
_PROGRESS_INTERVAL = 10**6  # iterations, so that CmdStan prints no progress
_DISK_PROBE_BYTES = 2**20
_SYSTEM_TEMPORARY_DIRECTORY = "/tmp"


class CmdStanBackend:
    """Runs the compiled Stan program in child processes, and compiles it on first use.

    It implements `Backend`, which documents the methods. Log densities and gradients come from
    direct calls of the executable, because cmdstanpy would start one process for each point.
    """

    @cached_property
    def _executable(self) -> Path:
        return ensure_executable()

    def sample(self, data: StanData, options: NutsOptions, threads: int = 1) -> SamplerOutput:
        """Run the sampler, with the chains divided between up to `threads` processes."""
        model = _load_model(self._executable)
        start_seconds = get_child_cpu_seconds()
        chain_ids = np.arange(1, options.chain_count + 1)
        batches = np.array_split(chain_ids, min(threads, options.chain_count))
        with _create_scratch_directory(data) as directory, cmdstanpy.disable_logging():
            sample_batch = partial(_sample_chains, model, data, options, directory)
            with ThreadPoolExecutor(len(batches)) as executor:
                fits = list(executor.map(sample_batch, batches))
            if len(fits) == 1:
                draws = fits[0].draws()
            else:
                draws = np.concatenate([fit.draws() for fit in fits], axis=1)
        cpu_seconds = get_child_cpu_seconds() - start_seconds
        return _build_output(data, fits[0], np.swapaxes(draws, 0, 1), cpu_seconds)

    def compute_log_density(self, data: StanData, points: FloatArray) -> FloatArray:
        """Evaluate the generated quantity `log_density` at each row of `points`."""
        with _create_scratch_directory(data) as directory:
            _write_points_csv(directory / "points.csv", data.parameters.names, points)
            method = ["generate_quantities", "fitted_params=points.csv"]
            log_density = self._run_method(method, data, directory, len(points), [0])[:, 0]
        return np.where(np.isfinite(log_density), log_density, MIN_LOG_DENSITY)

    def compute_gradient(
        self, data: StanData, points: FloatArray, indices: IntArray | Sequence[int]
    ) -> FloatArray:
        """Differentiate the log density by the parameters `indices` at each row of `points`."""
        columns = [int(index) + 1 for index in indices]  # column 0 is the log density
        with _create_scratch_directory(data) as directory:
            _write_json(directory / "points.json", {"params_r": points.round(_POINT_DECIMALS)})
            method = ["log_prob", "unconstrained_params=points.json"]
            gradient = self._run_method(method, data, directory, len(points), columns)
        return np.where(np.isfinite(gradient), gradient, 0)

    def get_versions(self) -> dict[str, str]:
        """Return the versions of cmdstanpy and of the CmdStan that built the executable."""
        return {
            "cmdstanpy": cmdstanpy.__version__,
            "CmdStan": _read_stan_version(self._executable),
        }

    def _run_method(
        self, method: list[str], data: StanData, directory: Path, row_count: int, columns: list[int]
    ) -> FloatArray:
        """Run a CmdStan method in a scratch `directory`, and return `columns` of its output."""
        command = [str(self._executable), *method, "data", "file=data.json"]
        command += ["output", "file=output.csv", f"sig_figs={_choose_significant_digits(data)}"]
        process = subprocess.run(command, cwd=directory, capture_output=True)
        table = pl.DataFrame()
        if process.returncode == 0:
            table = pl.read_csv(
                (directory / "output.csv").read_bytes(),
                comment_prefix="#",
                columns=columns,
                infer_schema=False,
                raise_if_empty=False,
            )
        if len(table) < row_count:
            raise RuntimeError(
                f"CmdStan's {method[0]} returned {len(table)} rows, expected {row_count}: "
                f"{process.stderr.decode(errors='replace')}"
            )
        return table.cast(pl.Float64, strict=False).to_numpy()


def get_child_cpu_seconds() -> float:
    """Return the total CPU time of this process's terminated child processes."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@cache
def _load_model(executable: Path) -> cmdstanpy.CmdStanModel:
    return cmdstanpy.CmdStanModel(exe_file=executable)


@cache
def _read_stan_version(executable: Path) -> str:
    info = _load_model(executable).exe_info()
    return ".".join(info[f"stan_version_{level}"] for level in ("major", "minor", "patch"))


def _sample_chains(
    model: cmdstanpy.CmdStanModel,
    data: StanData,
    options: NutsOptions,
    directory: Path,
    chain_ids: IntArray,
) -> cmdstanpy.CmdStanMCMC:
    """Run the chains with these consecutive ids in one process. Ids start at 1."""
    first_id = int(chain_ids[0])
    inits: float | str = INITIAL_RADIUS
    if options.initial_values is not None:
        inits = _write_initial_values(data, options.initial_values, directory, chain_ids)
    return model.sample(
        data=str(directory / "data.json"),
        output_dir=directory / f"chains-{first_id}",
        chains=len(chain_ids),
        chain_ids=first_id,
        parallel_chains=1,
        force_one_process_per_chain=False,
        seed=options.seed,
        inits=inits,
        iter_warmup=options.warmup_count,
        iter_sampling=options.draw_count,
        max_treedepth=options.max_treedepth,
        metric="unit_e" if options.has_unit_metric else None,
        step_size=options.step_size,
        adapt_engaged=options.adapt_delta is not None,
        adapt_delta=options.adapt_delta,
        sig_figs=_choose_significant_digits(data),
        refresh=_PROGRESS_INTERVAL,
        show_progress=False,
    )


def _write_initial_values(
    data: StanData, initial_values: FloatArray, directory: Path, chain_ids: IntArray
) -> str:
    """Write one file for each of `chain_ids`, and return CmdStan's `init` argument for them.

    That is a single path. cmdstanpy would copy a list of files to a temporary directory of its
    own, whose path may contain a comma.
    """
    for chain_id in chain_ids:
        variables = data.parameters.split_vector(initial_values[chain_id - 1])
        _write_json(directory / f"init_{chain_id}.json", variables)
    if len(chain_ids) == 1:
        return str(directory / f"init_{chain_ids[0]}.json")
    return str(directory / "init.json")  # CmdStan inserts each chain's id


def _build_output(
    data: StanData, fit: cmdstanpy.CmdStanMCMC, draws: FloatArray, cpu_seconds: float
) -> SamplerOutput:
    """Split `draws`, of shape (chain, draw, column), by the column names of `fit`."""
    sample_stats: dict[str, NDArray[Any]] = {
        name: draws[..., fit.column_names.index(column)].copy()
        for name, column in _SAMPLE_STAT_COLUMNS.items()
    }
    sample_stats["diverging"] = sample_stats["diverging"] > 0
    variables = {
        name: variable.extract_reshape(draws).astype(np.float32, order="C")
        for name, variable in fit.metadata.stan_vars.items()
        if name not in data.parameters.shapes
    }
    names = data.parameters.names
    first_column = fit.column_names.index(names[0])
    parameter_columns = slice(first_column, first_column + len(names))
    if tuple(fit.column_names[parameter_columns]) != names:
        raise RuntimeError("The parameters of the Stan program differ from `ParameterLayout`.")
    return SamplerOutput(variables, sample_stats, draws[..., parameter_columns], cpu_seconds)


def _choose_significant_digits(data: StanData) -> int:
    """Return the digits for CmdStan to write. The log density grows with the sample size."""
    integer_digits = math.ceil(math.log10(data.values["cell_total"].sum() + 1))
    return max(_MIN_SIGNIFICANT_DIGITS, integer_digits + _LOG_DENSITY_DECIMALS)


def _write_json(path: Path, values: Mapping[str, Any]) -> None:
    """Write numbers and arrays as Stan's JSON, in a tenth of the time that cmdstanpy takes."""
    # orjson calls `default` for the arrays that it cannot write itself, such as transposed ones.
    content = orjson.dumps(values, default=np.ndarray.tolist, option=orjson.OPT_SERIALIZE_NUMPY)
    path.write_bytes(content)


def _write_points_csv(path: Path, names: Sequence[str], points: FloatArray) -> None:
    """Write finite `points`, of shape (point, parameter), as CmdStan's CSV of draws."""
    # CmdStan's name for the column `shape_raw[2,1]` is `shape_raw.2.1`.
    header = ",".join(name.translate(_TO_CMDSTAN_COLUMN) for name in names)
    # A JSON array without its brackets is a CSV row. A data frame is slow with so many columns.
    rows = [
        orjson.dumps(point, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
        for point in np.ascontiguousarray(points.round(_POINT_DECIMALS))
    ]
    path.write_bytes(b"\n".join([header.encode(), *rows, b""]))


@contextmanager
def _create_scratch_directory(data: StanData) -> Iterator[Path]:
    """Create a temporary directory for one CmdStan run, with `data` in its file data.json."""
    parent_directory = gettempdir()
    if "," in parent_directory:  # CmdStan splits its file arguments at commas
        parent_directory = _SYSTEM_TEMPORARY_DIRECTORY
    try:
        with TemporaryDirectory(prefix="beyondmeans-", dir=parent_directory) as name:
            directory = Path(name)
            _write_json(directory / "data.json", data.values)
            try:
                yield directory
            except RuntimeError, ValueError:
                # On a full disk CmdStan truncates its output silently. This write then fails.
                (directory / "probe").write_bytes(bytes(_DISK_PROBE_BYTES))
                raise
    except OSError as error:
        raise BeyondMeansError(
            f"Stan cannot write its draws in {parent_directory}: {error.strerror}. Free some "
            "space there, or set TMPDIR to another directory."
        ) from error
