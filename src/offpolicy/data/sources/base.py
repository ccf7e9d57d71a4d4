"""The interface of a reader: a `Source` yields the raw columns of one table in batches."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from offpolicy.data import limits
from offpolicy.data.arrays import Bools, Column, Floats, Ints, Table
from offpolicy.data.cells.kinds import Kinds
from offpolicy.data.cells.spelling import Mark
from offpolicy.data.cells.types import plain
from offpolicy.data.notices import Notice
from offpolicy.errors import require

BATCH_ROWS = 1 << 17
"""The most rows in a batch."""
BATCH_CELLS = 1 << 22
"""The most cells in a batch, so that a wide table has fewer rows in each."""
INDEX_COLUMN = re.compile(r"unnamed:_\d+(\.\d+)?|_index_level_\d+_")
"""The key of a column in which pandas saved its index."""


def batch_rows(columns: int) -> int:
    """Return the number of rows for a batch of so many columns."""
    return max(min(BATCH_ROWS, BATCH_CELLS // max(columns, 1)), 256)


@dataclass(frozen=True)
class Batch:
    """Some rows of a source, not yet parsed or checked."""

    columns: Mapping[str, Column]
    """An Arrow array for each column that was asked for, and perhaps for others."""
    places: Ints
    """A number for each row, such as its line, from which `Source.where` can name it. Shape (rows,)."""
    faults: Mapping[int, str] = field(default_factory=dict)
    """The problem of each malformed row, by the row's position in the batch."""
    unlabelled: Bools | None = None
    """A mask of the rows that the format itself marks as having no outcome, if it marks any."""
    parsed: dict[tuple[str, str], Any] = field(default_factory=dict, init=False, repr=False)
    """The inspector's cache of parsed columns, by form and name, so that none is parsed twice."""

    def __len__(self) -> int:
        return len(self.places)


@dataclass(frozen=True)
class Delays:
    """A sample of the rewards that have come, with the times of their decisions and of their arrival."""

    decided: Floats
    """The time of each reward's decision, in seconds since 1970."""
    arrived: Floats
    """The time at which each reward arrived."""
    action: list[str]
    """The action of each reward's decision."""
    last: float
    """The time of the latest decision or reward."""


class Source(ABC):
    """A table in a file or in memory, which can be read any number of times.

    A new format sets `name` and `columns`, and implements `batches` and perhaps `where`. The other attributes
    say what a format knows beyond its cells, and their defaults suit a plain table. Pass any new attribute
    on in `wrappers.Wrapper` too.
    """

    name: str
    """The name that messages use: a file's, as the user wrote it."""
    columns: list[str]
    """The names of its columns, in its own spelling and order."""

    # How its cells are written.

    is_text: bool = False
    """Whether its numbers may come as text, as in a CSV."""
    decimal_mark: Mark = "."
    """The decimal mark of a cell such as 1.234, where its column does not settle that."""
    coded: tuple[str, ...] = ()
    """The columns of plain text that it hands over dictionary-encoded, for speed."""
    omits_empty_cells: bool = False
    """Whether a column that it lacks is merely empty in every row, as in JSON."""
    lacking: tuple[str, ...] = ()
    """The columns that only the log's other files have. They read as empty here."""
    is_final: bool = False
    """Whether it is a record that nobody can mend or export again, as a journal is."""

    # The columns that the format itself defines.

    defaults: Mapping[str, str] = {}
    """The column for each role that the format assigns, such as {"loss": "cost"}."""
    bookkeeping: tuple[str, ...] = ()
    """The format's own columns that are features only if the user asks for them."""
    clock: str | None = None
    """The format's own column with each decision's time."""
    unexplored: str | None = None
    """The column with the probability that a row's logger would have given its action without exploring."""

    # What the format knows of the actions.

    space: str | None = None
    """The `ActionSpace.name` of its actions, if the format records that."""
    describes_actions: bool = False
    """Whether an action's id spells out its features, as in Vowpal Wabbit."""
    logged_range: tuple[float, float] | None = None
    """The least and the greatest logged action, if the format says that actions are amounts."""
    points: tuple[float, ...] = ()
    """The exact amounts that the format knows to have a probability of their own."""
    whole_slates: bool = False
    """Whether each of its batches is known to hold whole slates."""

    # What the format knows of the rewards.

    slate_rewards: bool = False
    """Whether a reward is that of the whole slate, and not of one position."""
    awaits_rewards: bool = False
    """Whether an empty reward means that none has come yet."""

    # What a format implements or overrides.

    @abstractmethod
    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield all the rows in order, with at least these columns, named in the source's own spelling."""

    def where(self, place: int) -> str:
        """Name a row for a message, given its number in `Batch.places`."""
        return f"{self.name}, line {place}"

    @property
    def notices(self) -> list[Notice]:
        """The warnings about what was passed over in reading it."""
        return []

    def delays(self) -> Delays | None:
        """Return how long its rewards took to come, if the format records that."""
        return None

    def count_rows(self) -> int | None:
        """Return the number of rows, if that is known without reading them."""
        return None

    def is_last(self, place: int) -> bool:
        """Say whether this is the last row of a table that somebody may have summed up."""
        return False

    def pieces(self) -> list["Source"]:
        """Split the source into consecutive parts that can be read at the same time."""
        return [self]

    # Looking up columns.

    @cached_property
    def _by_key(self) -> dict[str, str]:
        """Each column's name, under its key and under its exact name, which takes precedence."""
        return {key(name): name for name in self.columns} | {name: name for name in self.columns}

    def find(self, name: str) -> str | None:
        """Return the source's spelling of a column's name, or None if it has no such column."""
        return self._by_key[name] if name in self._by_key else self._by_key.get(key(name))

    def present(self, names: Iterable[str]) -> list[str]:
        """Return the source's spellings of those of these columns that it has, without repeats."""
        spellings = map(self.find, names)
        return list(dict.fromkeys(name for name in spellings if name is not None))

    def family(self, name: str) -> dict[str, str]:
        """Find the columns `name_<action>` and `name.<action>`, and return the action of each."""
        words = map(re.escape, re.split(r"[\s_]+", name))
        pattern = re.compile(r"[\s_]+".join(words) + "[_. ](.+)", re.IGNORECASE)
        matches = filter(None, map(pattern.fullmatch, self.columns))
        return {match[0]: match[1] for match in matches}

    def behind(self, kinds: Kinds) -> list[str]:
        """Return the columns from which these features are read. A per-action feature may have several."""
        names = list(kinds)
        for name, kind in kinds.items():
            if kind == "per-action":
                names += self.family(name)
        return self.present(names)

    def cells(self, name: str) -> Iterator[Column]:
        """Yield one column in batches, or nothing if the source lacks it."""
        column = self.find(name)
        if column is not None:
            for batch in self.batches([column]):
                yield batch.columns[column]


def key(name: str) -> str:
    """Return the form in which names of columns are compared: `Click Count` is `click_count`."""
    return re.sub(r"[\s_]+", "_", name.strip()).casefold()


def check_names(source: str, names: Sequence[str]) -> None:
    """Refuse the named source if it has too many columns, or two with the same name."""
    require(len(names) <= limits.COLUMNS, f"{source} has more than {limits.COLUMNS:,} columns, the limit.")
    seen: set[str] = set()
    for name in names:
        require(name not in seen, f'{source} has two columns called "{name}". Rename one of them.')
        seen.add(name)


def flattened(table: Table) -> Table:
    """Turn nested records into columns such as `user.age`."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def arrays_of(table: Table, columns: Sequence[str]) -> dict[str, Column]:
    """Return these columns of a table, each as one Arrow array of a type that the parser knows."""
    arrays = {}
    for name in columns:
        chunked = table.column(name)
        arrays[name] = plain(chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks())
    return arrays
