"""Normalization, parsing and formatting of text from data files and config files."""

import hashlib
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

# Compared with the result of `normalize_label`. "None" and "Don't know" are omitted on purpose,
# because each is a valid answer on some scale.
MISSING_ANSWER_TOKENS = frozenset(
    {"", ".", "-", "--", "?", "na", "n/a", "n.a.", "<na>", "nan", "null", "#n/a", "#null!"}
    | {"missing", "noanswer", "noresponse", "notanswered", "notapplicable"}
)
# Compared case-sensitively, because `None`, `null` and `Na` can each be a group label.
MISSING_LABEL_TOKENS = frozenset(
    {"", ".", "NA", "N/A", "n/a", "NaN", "nan", "<NA>", "NULL"}
    | {"#N/A", "#NULL!", "#DIV/0!", "#NAME?", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!"}
)

# A value that fewer respondents gave may be free text that identifies one of them.
MIN_RESPONDENTS_TO_QUOTE = 3
# Matches a number such as 1,234, whose comma may be a decimal mark or a thousands separator.
AMBIGUOUS_THOUSANDS_PATTERN = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")

_MAX_QUOTED_LENGTH = 60
_MAX_FILENAME_BYTES = 80
_NUMBER_PATTERN = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]{1,3})?")
_ZERO_DECIMALS_PATTERN = re.compile(r"^(-?[0-9]+)[.,]00?$")
# Maps typographic dashes and apostrophes to ASCII, and deletes invisible characters.
_TYPOGRAPHY_TRANSLATION = str.maketrans("−–—‘’", "---''", "\0\u200b\ufeff")


def collapse_whitespace(text: str) -> str:
    """Return `text` for display: in Unicode NFC, on one line, with single spaces."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


@lru_cache(maxsize=2**14)
def normalize_text(text: str) -> str:
    """Return `text` case-folded, with single spaces and ASCII dashes and apostrophes."""
    translated = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY_TRANSLATION)
    return collapse_whitespace(translated).casefold()


@lru_cache(maxsize=2**14)
def normalize_label(text: str) -> str:
    """Return the key by which labels are compared.

    It ignores case, typography, spaces and zero decimals: "Group A" matches "groupa", and "1.0"
    matches "1".
    """
    return _ZERO_DECIMALS_PATTERN.sub(r"\1", normalize_text(text).replace(" ", ""))


def parse_number(text: str) -> float | None:
    """Parse a finite number with a decimal point or comma. Return None for any other text."""
    text = normalize_text(text)
    if not _NUMBER_PATTERN.fullmatch(text):
        return None
    value = float(text.replace(",", "."))
    return value if math.isfinite(value) else None


def format_list(items: Sequence[object], max_count: int = 5, total_count: int = 0) -> str:
    """Join up to `max_count` items with commas, and count the rest: "a, b and 3 more".

    Args:
        total_count: Length of the whole list, if `items` holds only its first elements.
    """
    omitted_count = (total_count or len(items)) - max_count
    listing = ", ".join(map(str, items[:max_count]))
    if omitted_count > 0:
        return f"{listing} and {omitted_count:,} more"
    return listing


def format_quoted_list(texts: Iterable[str], max_count: int = 5) -> str:
    """Format texts as `format_list` does, with each one quoted and truncated to 60 characters."""
    return format_list([repr(_truncate_text(text)) for text in texts], max_count)


def _truncate_text(text: str) -> str:
    if len(text) <= _MAX_QUOTED_LENGTH:
        return text
    return text[: _MAX_QUOTED_LENGTH - len("...")] + "..."


def pluralize(count: int, noun: str) -> str:
    """Format a count with a noun that has a regular plural: "1 row", "1,200 rows"."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def escape_control_characters(text: str) -> str:
    """Replace control characters with backslash escapes, so that a terminal does not run them."""
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) == "Cc" else character
        for character in text
    )


def compute_digest(*parts: str | bytes) -> str:
    """Return 16 hexadecimal digits of a SHA-256 hash of `parts` and the boundaries between them."""
    digest = hashlib.sha256()
    for part in parts:
        content = part.encode() if isinstance(part, str) else part
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()[:16]


def to_safe_filename(text: str) -> str:
    """Convert any text to a name that is safe in paths, shell commands and URLs.

    Safe text is returned unchanged. Other text is simplified, and gains a short digest so that
    similar texts get different names.
    """
    truncated = text.encode()[:_MAX_FILENAME_BYTES].decode(errors="ignore")
    name = re.sub(r"[^\w.-]+", "_", truncated).strip("._-")
    if name and name == text:
        return name
    return f"{name}_{compute_digest(text)[:6]}".lstrip("_")
