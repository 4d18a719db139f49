"""Config keys that describe the sampling design: repeated measures, clusters, strata, weights."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from beyondmeans.config.base import ConfigSection, FieldError, OneOrMany, list_configured


class ReplicateWeightsConfig(ConfigSection):
    """A survey's replicate weights, for variance estimation."""

    columns: OneOrMany[str] = Field(min_length=1)
    """The replicate weight columns: a list, a range such as `RW1:RW80`, or a glob such as `RW*`."""
    factor: PositiveFloat
    """The multiplier of the replicates' sum of squared deviations, as the survey's manual gives it:
    1 for a paired jackknife, 0.05 for 80 Fay replicates."""


class DesignConfig(ConfigSection):
    """The sampling design: repeated measures, clusters, strata and weights."""

    person: OneOrMany[str] | None = None
    """The column, or combination of columns, that identifies each person. `[]` declares that there
    is none."""
    repeats: Literal["stop", "keep", "first", "last"] = "stop"
    """How to handle a person with several usable rows in one group, or in two groups when nearly
    everyone has one row: `stop`, `keep` them as repeated ratings, or count only the `first` or
    `last`."""
    time: str | None = None
    """The column of time points. It is crossed with `group`, and weights adjust for dropout.
    Requires `person` or `wide`."""
    nested_in: OneOrMany[str] = []
    """The columns of clusters (sampling units), such as schools or therapists, outermost first."""
    weight: str | None = None
    """The column of survey weights. A row with a weight of 0 is excluded."""
    strata: str | None = None
    """The column of survey strata. Cluster ids are nested within their stratum."""
    replicate_weights: ReplicateWeightsConfig | None = None
    """Replicate weights, in place of `strata` and `nested_in`: `{columns: "RW*", factor: 1}`."""

    @property
    def id_columns(self) -> list[str]:
        """The columns that identify people, clusters and strata."""
        return [*(self.person or ()), *self.nested_in, *list_configured(self.strata)]

    @property
    def weight_columns(self) -> list[str]:
        """The full-sample weight column, then the replicate weight columns."""
        replicate_columns = self.replicate_weights.columns if self.replicate_weights else []
        return [*list_configured(self.weight), *replicate_columns]

    @model_validator(mode="after")
    def _validate_design(self) -> Self:
        if self.repeats != "stop" and not self.person:
            raise FieldError(
                "repeats",
                f"`repeats` is '{self.repeats}', which needs `person`. Set `person` to the column "
                "that identifies each person",
            )
        if not self.replicate_weights:
            return self
        if not self.weight:
            raise FieldError(
                "weight",
                "`weight` is missing, but `replicate_weights` needs it. Set `weight` to the column "
                "of full-sample weights",
            )
        for key in ("strata", "nested_in"):
            if value := getattr(self, key):
                raise FieldError(
                    "replicate_weights",
                    f"`{key}` is {value!r}, but `replicate_weights` already encodes the design. "
                    "Remove `strata` and `nested_in`",
                )
        return self
