"""Serializes a fit as netCDF in ArviZ's layout, and reads it back.

Files are handled in memory with netCDF4, which takes a tenth of the time that xarray does.
"""

import json
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

import netCDF4
import numpy as np
from numpy.typing import NDArray

from beyondmeans.counts import CellCounts, GroupCounts
from beyondmeans.io.storage.migrations import migrate_model
from beyondmeans.model.fit import ModelFit
from beyondmeans.model.fit_metadata import FitMetadata, SamplerRun
from beyondmeans.model.posterior import Posterior, UnconstrainedDraws
from beyondmeans.model.terms import ModelSpecification

if TYPE_CHECKING:
    from xarray import DataTree

Arrays = dict[str, NDArray[Any]]

_UNCONSTRAINED_GROUP = "unconstrained_posterior"
_IN_MEMORY_NAME = "fit.nc"  # netCDF4 requires a name even though it opens no file
_DIMENSIONS = {  # after chain and draw, for the variables that have those
    "first_threshold": ["cluster"],
    "gap_weight": ["cluster", "weight"],
    "slope_departure": ["cluster"],
    "heaping": ["inner_score"],
    "basis": ["inner_score", "weight"],
    "coefficient": ["term"],
    "group_mean": ["group"],
    "group_sd": ["group"],
    "counts": ["group"],
    "count": ["group", "score"],
    "cluster_of": ["group"],
    "raw": ["parameter"],
}


def serialize_fit(fit: ModelFit) -> bytes:
    """Return the bytes of the fit's netCDF file."""
    posterior = fit.posterior
    counts = posterior.counts
    coordinates: Arrays = {
        "group": np.array(counts.groups, object),
        "term": np.array(counts.terms, object),
        "score": counts.scale.scores,
        "inner_score": counts.scale.scores[1:-1],
    }
    if posterior.unconstrained_draws:
        coordinates["parameter"] = np.array(posterior.unconstrained_draws.names, object)
    dataset = netCDF4.Dataset(_IN_MEMORY_NAME, "w", memory=1)
    for name, arrays in _collect_groups(posterior).items():
        _write_group(dataset.createGroup(name), arrays, coordinates)
    dataset["posterior"].setncatts(
        {
            "model": posterior.model.model_dump_json(),
            "diagnostics": json.dumps(asdict(fit.sampler_run)),
            "versions": json.dumps(fit.versions),
        }
    )
    return bytes(dataset.close())


def _collect_groups(posterior: Posterior) -> dict[str, Arrays]:
    groups: dict[str, Arrays] = {
        "posterior": posterior.variables,
        "sample_stats": posterior.sample_stats,
        "observed_data": {"count": posterior.counts.table},
        "constant_data": {"cluster_of": np.array(posterior.model.partition)},
    }
    if posterior.basis is not None:
        groups["constant_data"]["basis"] = posterior.basis
    # Under a survey design, ArviZ would compute a wrong LOO from the log-likelihood.
    if posterior.counts.design is None:
        log_likelihood = posterior.group_log_likelihood.T.reshape(*posterior.shape, -1)
        groups["log_likelihood"] = {"counts": log_likelihood}
        draws = posterior.unconstrained_draws
        if draws:
            groups[_UNCONSTRAINED_GROUP] = {"raw": draws.values, "lp": draws.log_density}
    return groups


def _write_group(group: netCDF4.Group, arrays: Arrays, coordinates: Arrays) -> None:
    variables: dict[str, tuple[list[str], NDArray[Any]]] = {}
    for name, values in arrays.items():
        dimensions = ["chain", "draw", *_DIMENSIONS.get(name, ())][-values.ndim :]
        variables[name] = (dimensions, values)
        for dimension, size in zip(dimensions, values.shape, strict=True):
            if dimension not in group.dimensions:
                group.createDimension(dimension, size)
                variables[dimension] = ([dimension], coordinates.get(dimension, np.arange(size)))
    # Defining all variables before writing any avoids a flush of the metadata for each.
    for name, (dimensions, values) in variables.items():
        if values.dtype == bool:  # netCDF has no Boolean type, and this is xarray's convention
            group.createVariable(name, "i1", dimensions).setncattr("dtype", "bool")
        elif values.dtype == object:
            group.createVariable(name, str, dimensions)
        else:
            group.createVariable(name, values.dtype, dimensions)
    for name, (_, values) in variables.items():
        group[name][:] = values


def _open_dataset(content: bytes) -> netCDF4.Dataset:
    dataset = netCDF4.Dataset(_IN_MEMORY_NAME, memory=content)
    dataset.set_auto_maskandscale(False)
    return dataset


def _read_arrays(group: netCDF4.Group) -> Arrays:
    variables = group.variables.items()
    return {name: variable[:] for name, variable in variables if name not in group.dimensions}


def _read_model(
    dataset: netCDF4.Dataset, counts: GroupCounts
) -> tuple[ModelSpecification, dict[str, str]]:
    """Return the fit's model, and the versions of the software that made it."""
    versions = json.loads(dataset["posterior"].getncattr("versions"))
    stored = json.loads(dataset["posterior"].getncattr("model"))
    model = ModelSpecification.model_validate(
        migrate_model(stored, versions["beyondmeans"], counts)
    )
    return model, versions


def parse_fit(content: bytes, counts: CellCounts) -> ModelFit:
    """Read a fit from the bytes of its netCDF file, given the `counts` that it was fitted to."""
    with _open_dataset(content) as dataset:
        model, versions = _read_model(dataset, counts)
        stored_run = json.loads(dataset["posterior"].getncattr("diagnostics"))
        variables = _read_arrays(dataset["posterior"])
        sample_stats = _read_arrays(dataset["sample_stats"])
        basis = _read_arrays(dataset["constant_data"]).get("basis")
        unconstrained_draws = None
        log_likelihood = None
        if _UNCONSTRAINED_GROUP in dataset.groups:
            group = dataset[_UNCONSTRAINED_GROUP]
            names = tuple(group["parameter"][:])
            unconstrained_draws = UnconstrainedDraws(names, group["raw"][:], group["lp"][:])
            log_likelihood = np.concatenate(dataset["log_likelihood/counts"][:]).T
    posterior = Posterior(counts, model, variables, sample_stats, basis, unconstrained_draws)
    if log_likelihood is not None:
        # This fills the cached property, which is slow to compute with covariates.
        vars(posterior)["group_log_likelihood"] = log_likelihood
    sampler_run = SamplerRun(**{item.name: stored_run[item.name] for item in fields(SamplerRun)})
    return ModelFit(posterior, sampler_run, versions)


def parse_fit_metadata(content: bytes, counts: GroupCounts) -> FitMetadata:
    """Read only what a report needs of a fit, which takes no person-level data."""
    with _open_dataset(content) as dataset:
        model, versions = _read_model(dataset, counts)
        group = dataset["posterior"]
        traces = {name: group[name][:].astype(np.float64) for name in model.hyperparameter_names}
    return FitMetadata(model, versions, traces)


def to_data_tree(content: bytes) -> DataTree:
    """Open the bytes of a fit's netCDF file as an xarray DataTree, as ArviZ takes it."""
    import xarray  # slow to import

    with xarray.open_datatree(content, engine="netcdf4") as tree:
        return tree.load()
