"""Cleans users' labels for SVG and Word files, whose writers escape markup and nothing else."""

import re

_CONTROL_CHARACTERS = re.compile("[\0-\x1f\ud800-\udfff\ufffe\uffff]")


def replace_control_characters(text: str) -> str:
    """Replace line breaks, tabs and every character that XML 1.0 forbids with a space."""
    return _CONTROL_CHARACTERS.sub(" ", text)
