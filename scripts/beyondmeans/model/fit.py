"""A fitted model."""

from dataclasses import dataclass

from beyondmeans.model.fit_metadata import FitMetadata, SamplerRun
from beyondmeans.model.posterior import Posterior


@dataclass(frozen=True)
class ModelFit:
    """The posterior draws of one model, with how they were sampled. It may not have converged.

    Attributes:
        versions: Version of each program that made the fit, by name.
    """

    posterior: Posterior
    sampler_run: SamplerRun
    versions: dict[str, str]

    @property
    def metadata(self) -> FitMetadata:
        """What a report needs of this fit."""
        return FitMetadata(self.posterior.model, self.versions, self.posterior.hyperparameters)
