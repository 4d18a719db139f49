"""Config keys that select the models, their priors and the sampler's settings."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat

from beyondmeans.config.base import ConfigSection, OneOrMany

Link = Literal["logit", "probit", "cloglog", "loglog"]
Variant = Literal["extended", "published"]

NULL_MODEL = "null-model"  # not "null", which pandas reads as a missing value


def _normalize_model_name(name: Any) -> Any:
    return NULL_MODEL if name in ("null", None) else name


ModelName = Annotated[str, BeforeValidator(_normalize_model_name)]


class PriorConfig(ConfigSection):
    """The scales of the prior distributions, in units of the link function."""

    intercept: PositiveFloat = 5
    """SD of the normal prior on the intercept."""
    weights: PositiveFloat = 2.5
    """Scale of the half-normal prior on the size of the increments between thresholds."""
    location: PositiveFloat = 2
    """SD of the normal prior on group locations, with up to four clusters. With more, SD of the
    prior on the main effects of crossed columns and of the groups' covariate means."""
    location_scale: PositiveFloat = 1
    """Scale of the Rayleigh prior on the between-group variation in location, with five or more
    clusters."""
    spread: PositiveFloat = 0.5
    """Scale of the half-normal prior on the between-group variation in spread (log scale), and SD
    of the prior on its main effects."""
    shape: PositiveFloat | None = None
    """Scale of the half-normal prior on the between-group variation in shape. Default: 1, or 2.5
    with `variant: published`."""
    heaping: PositiveFloat = 0.5
    """Scale of the half-normal prior on heaping: the excess of answers at particular scores."""
    coefficients: PositiveFloat = 2.5
    """SD of the normal prior on the coefficients of standardised covariates."""


class SamplerConfig(ConfigSection):
    """MCMC settings for the first attempt at each fit. Retries run longer, with smaller steps."""

    chains: int = Field(4, ge=2, le=64)
    """The number of Markov chains."""
    warmup: int = Field(75, ge=20, le=100_000)
    """The number of warm-up iterations of each chain."""
    draws: int = Field(1000, ge=10, le=100_000)
    """The number of posterior draws kept from each chain."""
    seed: int = Field(1, ge=0)
    """The random seed. Each fit's seed is derived from it, the counts and the model."""
    adapt_delta: float = Field(0.8, gt=0, lt=1)
    """The target acceptance rate of Stan's step size adaptation."""
    max_treedepth: int = Field(10, ge=1, le=20)
    """The maximum tree depth of the No-U-Turn sampler, which limits a trajectory's length."""
    max_refits: int = Field(100, ge=0)
    """The maximum number of refits of one model in exact cross-validation."""


class ModelingConfig(ConfigSection):
    """The models to fit and compare."""

    variant: Variant = "extended"
    """`extended`, or `published` for the model of Uanhoro et al. (2023)."""
    models: OneOrMany[ModelName] | None = Field(None, min_length=1)
    """Any of `full`, `null`, `shift` and `clustered-NAME`. Default: `full`, `null` and every
    clustering. Estimates come from `full`, or without it from the first other than `null`."""
    clusters: dict[str, str | dict[str, OneOrMany[str]]] | None = None
    """Named partitions of the groups, for the `clustered-NAME` models. Each is a group column or
    `{cluster: [groups]}`. Default: one for each group column, when there are several."""
    link: Link = "logit"
    """The link function of the cumulative probabilities."""
    priors: PriorConfig = Field(default_factory=PriorConfig)
    """The scales of the prior distributions."""
    sampler: SamplerConfig = Field(default_factory=SamplerConfig)
    """The MCMC settings."""
