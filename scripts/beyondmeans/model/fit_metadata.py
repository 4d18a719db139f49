"""The description of a fit that reports need, which is available without the posterior."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

import polars as pl

from beyondmeans.arrays import FloatArray
from beyondmeans.model.terms import ModelSpecification


@dataclass(frozen=True)
class SamplerRun:
    """The sampler settings of a fit's last attempt, and the cost of all attempts.

    Attributes:
        attempts: Number of times that the model was sampled.
        cpu_seconds: The sampler's CPU time over all attempts.
        chains: Number of Markov chains.
        warmup: Warm-up iterations of each chain.
        draws: Draws kept from each chain.
        adapt_delta: Target acceptance rate.
    """

    attempts: int
    cpu_seconds: float
    chains: int
    warmup: int
    draws: int
    adapt_delta: float


@dataclass(frozen=True)
class ConvergenceDiagnostics:
    """One row of diagnostics.csv. It includes the fields of the fit's `SamplerRun`.

    Attributes:
        model: Name of the model.
        passed: Whether the fit meets every convergence criterion.
        rhat: Largest rank-normalized R-hat of the monitored quantities.
        ess_bulk: Their smallest bulk effective sample size.
        ess_tail: Their smallest tail effective sample size.
        divergences: Number of divergent transitions.
        treedepth_hits: Number of transitions that reached `sampler.max_treedepth`.
        ebfmi: Smallest energy Bayesian fraction of missing information of any chain.
        reason: The failed criteria and a remedy, or None if the fit passed.
    """

    model: str
    passed: bool
    rhat: float
    ess_bulk: float
    ess_tail: float
    divergences: int
    treedepth_hits: int
    ebfmi: float
    attempts: int
    cpu_seconds: float
    chains: int
    warmup: int
    draws: int
    adapt_delta: float
    reason: str | None


DIAGNOSTICS_SCHEMA = pl.Schema(ConvergenceDiagnostics.__annotations__ | {"reason": str})


def build_diagnostics_table(rows: Iterable[ConvergenceDiagnostics]) -> pl.DataFrame:
    """Build the table of diagnostics.csv, with one row for each fit."""
    return pl.DataFrame([asdict(row) for row in rows], schema=DIAGNOSTICS_SCHEMA)


@dataclass(frozen=True)
class FitMetadata:
    """What a report needs of a fit for its methods paragraph and trace plots.

    Attributes:
        versions: Version of each program that made the fit, by name.
        traces: Draws of each hyperparameter, shape (chain, draw).
    """

    model: ModelSpecification
    versions: dict[str, str]
    traces: dict[str, FloatArray]
