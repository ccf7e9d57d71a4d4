"""Find the table in a sheet or a text file: its header, its decimal mark, and any row that sums it up."""

from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa

from offpolicy.data.cells.spelling import Mark, marks_shown
from offpolicy.data.notices import Notice
from offpolicy.data.sources.base import key
from offpolicy.errors import InputError

HEADER_ROWS = 50
"""The number of first rows among which the header is looked for."""
TOTAL = r"(grand total|total général|totals?|totaal|totale|sum|summe|summa|gesamt|average|mean):?"
"""A pattern for the first filled cell of a row that sums up the others, in lower case."""


def count_named(row: Iterable[str], expected: Collection[str]) -> int:
    """Count the expected columns that a row names."""
    return len(set(map(key, expected)) & set(map(key, row)))


def find_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> int:
    """Return the index of the header among the first rows of a table.

    It is the row that names most of the expected columns. Among equals, it is the first that is more than
    half as full as the fullest, which passes over titles.
    """
    rows = rows[:HEADER_ROWS]
    filled = [sum(map(bool, row)) for row in rows]

    def rank(index: int) -> tuple[int, bool]:
        return count_named(rows[index], expected), 2 * filled[index] > max(filled)

    return max(range(len(rows)), key=rank)


def mark_shown(cells: Iterable[str], otherwise: Mark) -> Mark:
    """Return the decimal mark that these cells show, or `otherwise` if they show none or both."""
    shown = marks_shown(pa.array(list(set(cells)), pa.string()))
    return shown.pop() if len(shown) == 1 else otherwise


def total_left_out(name: str) -> Notice:
    """Return the warning that a table's last row was taken for a total."""
    return Notice("total-row", f"The last row of {name} is a total, and was left out.")


def second_header(where: str) -> InputError:
    """Return the error for a header in the middle of a table that differs from the first."""
    return InputError(
        f"{where}: this is a second header, with other columns or in another order.\n"
        "Keep the tables in separate files, and name them all."
    )
