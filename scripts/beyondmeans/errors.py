"""Exceptions for expected failures, whose messages are shown to users without a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

_MAX_LISTED_CHOICES = 12
_MAX_CHOICE_LENGTH = 200


class BeyondMeansError(Exception):
    """A failure that the user can fix. The message names the cause and the remedy.

    Args:
        message: The full message. If it quotes a respondent's data, only the terminal may show it.
        key: The config key at fault, as a dotted path such as `scale.min`.
        column: The data column at fault.
        rows: The numbers of the data rows at fault.
        redacted: The message without respondents' data. Required if `message` quotes any.

    Attributes:
        redacted_message: The message that may be written to a file. It holds no respondent's data.
    """

    def __init__(
        self,
        message: str,
        *,
        key: str | None = None,
        column: str | None = None,
        rows: Sequence[int] = (),
        redacted: str | None = None,
    ) -> None:
        super().__init__(message)
        self.key = key
        self.column = column
        self.rows = tuple(rows)
        self.redacted_message = message
        if redacted:
            self.redacted_message = f"{redacted} `beyondmeans check` shows the values."


class ConfigError(BeyondMeansError):
    """The config is invalid, so no study runs."""


class StudyError(BeyondMeansError):
    """One study cannot be analysed. The other studies continue."""


class InsufficientDataError(StudyError):
    """The rows are valid, but too few to analyse. A site of a split study is then skipped."""


def find_closest_match(name: str, choices: Iterable[str]) -> str | None:
    """Return the choice most similar to `name`, ignoring case, or None if none is similar."""
    choices_by_casefold = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(name.casefold(), choices_by_casefold, n=1)
    return choices_by_casefold[matches[0]] if matches else None


def suggest_choice(name: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice closest to `name`, or else lists the choices."""
    choices = list(dict.fromkeys(choice[:_MAX_CHOICE_LENGTH] for choice in choices))
    if match := find_closest_match(name, choices):
        return f"Did you mean '{match}'?"
    if not choices:
        return "There is nothing to choose from."
    listing = ", ".join(f"'{choice}'" for choice in choices[:_MAX_LISTED_CHOICES])
    if len(choices) > _MAX_LISTED_CHOICES:
        return f"The choices are {listing}, ..."
    return f"The choices are {listing}."
