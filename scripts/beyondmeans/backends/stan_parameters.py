"""The layout of the Stan program's unconstrained parameters in one vector."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from beyondmeans.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class BlockEffectParameters:
    """The parameters of one effect that differs between blocks: location, log scale or shape.

    Attributes:
        indices: Shape (contrast, component). Row `r` belongs to the block of rank `r + 1`; the
            block of rank 0 has no parameters.
        is_heavy_tailed: Whether the effect's prior is Student-t, as opposed to normal.
    """

    indices: IntArray
    is_heavy_tailed: bool


class ParameterLayout:
    """The position of each variable of the program's `parameters` block in the parameter vector.

    Args:
        values: The program's data, which determine the variables' shapes.

    Attributes:
        shapes: Shape of each variable that is not empty, in order of declaration.
        names: Name of each element of the vector, such as `shape_raw[2,1]`. Matrices are in
            column-major order.
        block_effects: The block effects that the model has.
        coefficient_indices: Indices of the covariate coefficients.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.shapes = {
            variable: shape for variable, shape in _get_shapes(values).items() if math.prod(shape)
        }
        names: list[str] = []
        self._indices: dict[str, IntArray] = {}
        for variable, shape in self.shapes.items():
            self._indices[variable] = len(names) + np.arange(math.prod(shape))
            names += _list_element_names(variable, shape)
        self.names = tuple(names)
        self.coefficient_indices = self._indices.get("coefficient_raw", np.arange(0))

        heavy_tail_flags = {
            "location_raw": values["has_location_hyperprior"],
            "log_scale_raw": values["has_log_scale_hyperprior"],
            "shape_raw": False,
        }
        contrast_count = values["block_count"] - 1
        self.block_effects = [
            BlockEffectParameters(self._indices[variable].reshape(contrast_count, -1), bool(flag))
            for variable, flag in heavy_tail_flags.items()
            if variable in self.shapes
        ]

    def split_vector(self, vector: FloatArray) -> dict[str, FloatArray]:
        """Split a parameter vector into the program's variables, by name."""
        return {
            variable: vector[self._indices[variable]].reshape(shape, order="F")
            for variable, shape in self.shapes.items()
        }


def _get_shapes(values: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Return the declarations of the `parameters` block of ordinal.stan."""
    spline_count = values["spline_count"]
    contrast_count = values["block_count"] - 1
    return {
        "intercept_raw": (),
        "spline_coefficient_raw": (spline_count,),
        "sigma_spline_raw": (min(spline_count, 1),),
        "heaping_raw": ((values["score_count"] - 2) * values["has_heaping"], 1),
        "sigma_heaping_raw": (values["has_heaping"],),
        "location_raw": (values["has_location"], contrast_count),
        "sigma_location_raw": (2 * values["has_location_hyperprior"],),
        "location_main_raw": (1, values["location_main_count"]),
        "log_scale_raw": (values["has_log_scale"], contrast_count),
        "log_scale_main_raw": (values["has_log_scale"], values["log_scale_main_count"]),
        "sigma_log_scale_raw": (2 * values["has_log_scale_hyperprior"],),
        "shape_raw": (spline_count * values["has_shape"], contrast_count),
        "sigma_shape_raw": (values["has_shape_hyperprior"],),
        "shape_mean_raw": (spline_count * values["has_shape_mean"],),
        "coefficient_raw": (values["regressor_count"],),
    }


def _list_element_names(variable: str, shape: tuple[int, ...]) -> list[str]:
    if not shape:
        return [variable]
    subscripts = [[str(index + 1) for index in range(size)] for size in reversed(shape)]
    return [f"{variable}[{','.join(element[::-1])}]" for element in product(*subscripts)]
