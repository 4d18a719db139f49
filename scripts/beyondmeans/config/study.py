"""The config of one study, and its keys for estimates, labels, power and meta-analysis."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from beyondmeans.config.base import ConfigSection, FieldError, OneOrMany
from beyondmeans.config.data import DataConfig
from beyondmeans.config.modeling import ModelingConfig


def _sort_unique(sizes: list[int]) -> list[int]:
    return sorted(set(sizes))


Probability = Annotated[float, Field(gt=0, lt=1)]
GroupSelector = OneOrMany[str] | dict[str, OneOrMany[str]]
GroupSize = Annotated[int, Field(ge=5, le=100_000)]
GroupSizes = Annotated[OneOrMany[GroupSize], AfterValidator(_sort_unique)]


class OperandsConfig(ConfigSection):
    """The two sets of groups in a comparison."""

    first: GroupSelector
    """A list of groups, or levels of group columns such as `{sex: women}`."""
    second: GroupSelector
    """The groups that `first` is compared with, in the same form."""


class ContrastConfig(OperandsConfig):
    """A planned contrast between two sets of groups: `first` minus `second`."""

    across: OperandsConfig | None = None
    """For an interaction contrast (a difference of differences): the contrast within
    `across.first` minus the contrast within `across.second`."""
    mix: Literal["common", "own"] | None = None
    """How the groups of each set are weighted. `common` standardises every set to one distribution
    of the other group columns, and `own` weights each set's groups by their sizes. Default:
    `common`, but `own` for listed groups or with `weight`."""


class ReportingConfig(ConfigSection):
    """The estimates to report. Changing these keys refits none of `models`."""

    reference: str | None = None
    """The reference group, which the others are compared with. It sets the direction of exported
    effects. If it is a level of one group column, that column's other levels are contrasted with
    it."""
    contrasts: dict[str, ContrastConfig] = {}
    """Named planned contrasts between two sets of groups. Each is estimated in a separate fit."""
    quantiles: OneOrMany[Probability] = [0.2, 0.5, 0.8]
    """The levels of the quantiles to estimate."""
    cutoffs: OneOrMany[float] = []
    """Cut-off scores. The proportion of each group above each cut-off is estimated."""
    interval: Probability = 0.95
    """The probability level of every interval."""
    smallest_effect: float | None = Field(None, ge=0)
    """The smallest effect size of interest: a difference, in the study's `unit`."""


class LabelingConfig(ConfigSection):
    """Labels for reports and figures. Changing them refits nothing."""

    title: str | None = Field(None, max_length=150)
    """The study's title in its report and in the table of findings. Default: its id."""
    score_label: str | None = Field(None, max_length=80)
    """The name of the score, such as `Depression (PHQ-9)`."""


class PowerConfig(ConfigSection):
    """A power analysis by simulation from this study's fit. See [Planning a study](power.md)."""

    sizes: GroupSizes = Field(min_length=1, max_length=50)
    """The sample sizes per group to simulate."""
    effect: float | None = None
    """The true mean difference, in the study's `unit`. Default: drawn from the posterior."""
    replicates: int = Field(200, ge=10, le=10_000)
    """The number of simulated studies at each sample size."""


class PlanningConfig(ConfigSection):
    """Sample size planning. Changing it refits nothing."""

    power: PowerConfig | None = None
    """Estimates the power of the main comparisons at each sample size:
    `{sizes: [50, 100, 200], effect: 0.3}`."""


class MetaAnalysisConfig(ConfigSection):
    """How the study's effects are pooled in meta-analyses. Changing these keys refits nothing."""

    outcome: str | None = None
    """The outcome that was measured. Only effects on the same outcome are pooled. Default: the
    entry's id, so that the studies of a `split_by` are pooled."""
    sample: str | None = None
    """The sample that was measured. Effects from the same sample are pooled as correlated. Default:
    the study's id. `split_by` appends its value, so its sites are independent samples."""


class StudyConfig(
    MetaAnalysisConfig, PlanningConfig, LabelingConfig, ReportingConfig, ModelingConfig, DataConfig
):
    """All keys of one study."""

    @model_validator(mode="after")
    def _validate_link(self) -> Self:
        if self.variant == "published" and self.link != "logit":
            raise FieldError(
                "link",
                f"`link` is '{self.link}', but `variant: published` has the logit link only. "
                "Remove `link`",
            )
        return self
