"""The command-line conventions that the benchmark scripts share."""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Collection


def create_parser(description: str | None) -> ArgumentParser:
    """Return a parser whose help keeps the line breaks of `description`."""
    return ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)


def parse_sections(parser: ArgumentParser, section_names: Collection[str]) -> Namespace:
    """Parse the command line, whose positional arguments select `sections`, by default all."""
    parser.add_argument("sections", nargs="*", choices=list(section_names), help="default: all")
    options = parser.parse_args()
    options.sections = options.sections or list(section_names)
    return options
