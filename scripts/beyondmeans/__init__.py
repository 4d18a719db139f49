"""Compare groups on Likert scale scores by their whole distributions."""

from typing import TYPE_CHECKING, Any

from beyondmeans.errors import BeyondMeansError, ConfigError, StudyError

if TYPE_CHECKING:
    from beyondmeans.api import Analysis, analyze, load

__all__ = ["Analysis", "BeyondMeansError", "ConfigError", "StudyError", "analyze", "load"]


def __getattr__(name: str) -> Any:
    """Import the interface on first use, so that importing a submodule stays fast."""
    if name in __all__:
        from beyondmeans import api

        return getattr(api, name)
    raise AttributeError(f"module 'beyondmeans' has no attribute '{name}'")
