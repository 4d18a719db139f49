"""The error for a data file that its parser rejects."""

from collections.abc import Iterator
from contextlib import contextmanager

from beyondmeans.errors import StudyError

DAMAGED_FILE_REMEDY = "Check that it is complete, and that its extension matches its format."


@contextmanager
def translate_parser_errors(
    source: str, error_types: tuple[type[BaseException], ...], remedy: str = DAMAGED_FILE_REMEDY
) -> Iterator[None]:
    """Convert a parser's errors to a `StudyError` that attributes them to the file.

    Keep imports and the package's own logic out of the block, so that a broken installation or a
    bug is not reported as a bad file. The parser's message may quote cells, so it is redacted.

    Args:
        source: The name of the file in the message.
        error_types: The exceptions that the parser raises for malformed input.
        remedy: A sentence that tells the user what to do.
    """
    try:
        yield
    except BaseException as error:
        # A parser written in Rust may panic on corrupt input. PyO3 does not export that class.
        is_rust_panic = type(error).__name__ == "PanicException"
        if not (is_rust_panic or isinstance(error, error_types)):
            raise
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise StudyError(
            f"{source} cannot be read: {cause or type(error).__name__}. {remedy}",
            redacted=f"{source} cannot be read. {remedy}",
            key="data",
        ) from error
