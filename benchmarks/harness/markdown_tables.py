"""Prints results as Markdown tables, in the layout of the documentation."""

from collections.abc import Iterable, Iterator, Sequence

# The header, and then the rows.
type TableRows = Iterator[Sequence[object]]


def print_row(cells: Iterable[object]) -> None:
    """Print one row of a table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(headings: Sequence[object]) -> None:
    """Start a table whose columns after the first are aligned right."""
    print()
    print_row(headings)
    print("|---|" + "---:|" * (len(headings) - 1))


def print_table(rows: TableRows) -> None:
    """Print each row as soon as it is computed."""
    print_header(next(rows))
    for row in rows:
        print_row(row)
