"""The specification of a model: a partition of the groups, and terms with their priors.

The Stan program's data, the stored variables and the methods paragraph all derive from it.
"""

from collections.abc import Iterator
from itertools import compress

from beyondmeans.config.base import ConfigSection
from beyondmeans.config.modeling import Link, ModelingConfig, PriorConfig, SamplerConfig, Variant
from beyondmeans.counts import GroupCounts
from beyondmeans.model.basis import should_use_splines

# Fewer blocks cannot estimate how much their locations vary.
MIN_BLOCKS_FOR_LOCATION_HYPERPRIOR = 5
# Starts the name of a model that is fitted only for planned contrasts.
CONTRAST_MODEL_PREFIX = "contrast-"
# The value of `priors.shape` if the config gives none.
DEFAULT_SHAPE_PRIORS = {"extended": 1, "published": 2.5}

# The block of each group, numbered from 0. Groups in one block share a distribution.
Partition = tuple[int, ...]


class ModelTerm(ConfigSection):
    """One component of a model, with its prior.

    Attributes:
        name: Such as "location", "spread" (log scale), "shape" or "weight" (spline coefficients).
        prior: The prior as a phrase of the methods paragraph.
        scales: The fixed scales of the prior, by their keys in the config's `priors`.
        has_hyperprior: Whether the prior has a scale that is estimated.
    """

    name: str
    prior: str
    scales: dict[str, float] = {}
    has_hyperprior: bool = False


class ModelSpecification(ConfigSection):
    """Everything but the data that determines a fit.

    Attributes:
        partition: The block of each group, numbered from 0. A block has one distribution.
        moderator: The covariate term whose coefficient differs between blocks, if any.
    """

    name: str
    partition: Partition
    terms: tuple[ModelTerm, ...]
    variant: Variant
    link: Link
    sampler: SamplerConfig
    moderator: str | None = None

    @property
    def block_count(self) -> int:
        """The number of blocks in the partition."""
        return max(self.partition) + 1

    @property
    def hyperparameter_names(self) -> list[str]:
        """The Stan variables of the intercept and of each estimated prior scale."""
        return ["intercept", *(f"{term.name}_scale" for term in self.terms if term.has_hyperprior)]

    def has_term(self, name: str) -> bool:
        """Return whether the model has the term `name`."""
        return any(term.name == name for term in self.terms)

    def has_hyperprior(self, name: str) -> bool:
        """Return whether the model has the term `name`, and estimates the scale of its prior."""
        return any(term.name == name and term.has_hyperprior for term in self.terms)


def build_model(
    name: str,
    partition: Partition,
    counts: GroupCounts,
    config: ModelingConfig,
    *,
    has_nonproportional_odds: bool = True,
    is_partially_pooled: bool = True,
    moderator: str | None = None,
) -> ModelSpecification:
    """Specify the model in which each block of `partition` has a distribution of its own.

    A partition with one block gives the null model, which has no block effects (α = 0).

    Args:
        has_nonproportional_odds: Whether blocks differ in scale and shape as well as location.
        is_partially_pooled: Whether block effects are partially pooled, or have fixed priors.
        moderator: The covariate term whose coefficient differs between blocks, if any.
    """
    priors = config.priors
    block_count = max(partition) + 1
    terms = list(_iter_shared_terms(counts, priors, config.variant))
    if block_count == 1:
        moderator = None
    else:
        if config.variant == "extended" or not has_nonproportional_odds:
            terms += _iter_location_terms(counts, block_count, priors, is_partially_pooled)
        if has_nonproportional_odds:
            terms += _iter_nonproportional_terms(
                counts.scale.size, priors, config.variant, is_partially_pooled
            )
    if moderator:
        prior = "normal(0, {coefficients:g}) for each group's departure from the moderator's slope"
        terms.append(_build_term("slopes", prior, coefficients=priors.coefficients))
    if config.variant == "extended" and find_narrow_blocks(counts, partition):
        prior = (
            "flat up to 4, and exponential (scale 2) beyond, for the gaps of groups that gave only "
            "one inner score, or that and a neighbour"
        )
        terms.append(_build_term("narrow_gaps", prior))
    return ModelSpecification(
        name=name,
        partition=partition,
        terms=tuple(terms),
        variant=config.variant,
        link=config.link,
        sampler=config.sampler,
        moderator=moderator,
    )


def find_narrow_blocks(counts: GroupCounts, partition: Partition) -> list[int]:
    """Return the blocks whose groups each used only one inner score, or that and an adjacent one.

    Their likelihood does not bound the threshold increments, and its curvature then varies too much
    to sample without a further prior.
    """
    return sorted(set(partition) - set(compress(partition, ~counts.is_narrow)))


def _build_term(
    name: str, prior_template: str, has_hyperprior: bool = False, **scales: float
) -> ModelTerm:
    prior = prior_template.format(**scales)
    return ModelTerm(name=name, prior=prior, scales=scales, has_hyperprior=has_hyperprior)


def _iter_shared_terms(
    counts: GroupCounts, priors: PriorConfig, variant: Variant
) -> Iterator[ModelTerm]:
    """Yield the terms that are the same in all blocks."""
    prior = "normal(0, {intercept:g}) for the intercept"
    yield _build_term("intercept", prior, intercept=priors.intercept)
    if counts.scale.size > 2:
        prior = (
            "half-normal, with a half-normal({weights:g}) scale, for the gaps between thresholds"
        )
        yield _build_term("weight", prior, has_hyperprior=True, weights=priors.weights)
    if variant == "extended" and should_use_splines(counts.scale.size, variant):
        prior = "normal, with a half-normal({heaping:g}) scale, for the log of heaping"
        yield _build_term("heaping", prior, has_hyperprior=True, heaping=priors.heaping)
    if counts.terms:
        prior = "normal(0, {coefficients:g}) for the coefficients of standardised covariates"
        yield _build_term("coefficients", prior, coefficients=priors.coefficients)


def _iter_location_terms(
    counts: GroupCounts, block_count: int, priors: PriorConfig, is_partially_pooled: bool
) -> Iterator[ModelTerm]:
    """Yield the blocks' location and, if that is partially pooled, its main effects.

    Pooling blocks as if they were exchangeable would bias a contrast between the levels of a
    crossed column, and attribute to a covariate whatever differs between blocks along with it. So
    each level has a main effect, as has each covariate's block mean (Mundlak's device).
    """
    if not is_partially_pooled or block_count < MIN_BLOCKS_FOR_LOCATION_HYPERPRIOR:
        prior = "normal(0, {location:g}) for group locations"
        yield _build_term("location", prior, location=priors.location)
        return
    prior = "Student's t (3 df), with a Rayleigh({location_scale:g}) scale, for group locations"
    yield _build_term("location", prior, has_hyperprior=True, location_scale=priors.location_scale)
    if counts.crossed_columns and block_count == len(counts.groups):
        prior = (
            "normal(0, {location:g}) for the main effects of the crossed columns on location, and "
            "normal(0, {spread:g}) for any on spread"
        )
        yield _build_term("main_effects", prior, location=priors.location, spread=priors.spread)
    if counts.terms:
        prior = "normal(0, {location:g}) for the effects of the groups' mean covariates on location"
        yield _build_term("mean_covariates", prior, location=priors.location)


def _iter_nonproportional_terms(
    score_count: int, priors: PriorConfig, variant: Variant, is_partially_pooled: bool
) -> Iterator[ModelTerm]:
    """Yield the blocks' log scale and shape, as far as `score_count` identifies them."""
    shape_scale = priors.shape or DEFAULT_SHAPE_PRIORS[variant]
    if variant == "published":
        prior = "lognormal, with a half-normal({shape:g}) scale, for group shapes"
        yield _build_term("shape", prior, has_hyperprior=True, shape=shape_scale)
        return
    if is_partially_pooled:
        spread_prior = "Student's t (3 df), with a half-normal({spread:g}) scale,"
        shape_prior = "normal, with a half-normal({shape:g}) scale,"
    else:
        spread_prior = "normal(0, {spread:g})"
        shape_prior = "normal(0, {shape:g})"
    if score_count > 2:
        prior = f"{spread_prior} for log group spreads"
        yield _build_term("spread", prior, is_partially_pooled, spread=priors.spread)
    if score_count > 3:
        prior = f"{shape_prior} for log group shapes"
        yield _build_term("shape", prior, is_partially_pooled, shape=shape_scale)
