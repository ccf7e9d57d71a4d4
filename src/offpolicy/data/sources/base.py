"""What every reader provides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from offpolicy.data import limits
from offpolicy.data.arrays import Bools, Column, Floats, Ints, Table
from offpolicy.data.cells.parse import Kinds
from offpolicy.data.cells.spelling import Mark
from offpolicy.data.cells.types import plain
from offpolicy.data.notices import Notice
from offpolicy.errors import require

BATCH_ROWS = 1 << 17
BATCH_CELLS = 1 << 22
INDEX_COLUMN = re.compile(r"unnamed:_\d+(\.\d+)?|_index_level_\d+_")
"""The key of a column in which pandas saved its index."""


def batch_rows(columns: int) -> int:
    return max(min(BATCH_ROWS, BATCH_CELLS // max(columns, 1)), 256)


@dataclass(frozen=True)
class Batch:
    columns: Mapping[str, Column]
    places: Ints
    """What `Source.where` needs to find each row again."""
    faults: Mapping[int, str] = field(default_factory=dict)
    """What is wrong with each malformed row, by its position in the batch."""
    unlabelled: Bools | None = None
    """Rows that the format itself marks as having no outcome."""
    parsed: dict[tuple[str, str], Any] = field(default_factory=dict, init=False, repr=False)
    """What has been made of each column so far, so that none is parsed twice."""

    def __len__(self) -> int:
        return len(self.places)


@dataclass(frozen=True)
class Delays:
    """A sample of the rewards that have come, with the times of their decisions and of their arrival."""

    decided: Floats
    arrived: Floats
    action: list[str]
    last: float
    """The time of the latest decision or reward."""


class Source(ABC):
    """A table in a file or in memory."""

    name: str
    columns: list[str]
    decimal_mark: Mark = "."
    """For a cell such as 1.234, where its column does not settle it."""
    defaults: Mapping[str, str] = {}
    """The columns that the format itself gives a role."""
    bookkeeping: tuple[str, ...] = ()
    """Columns of the format itself that are features only if asked for."""
    describes_actions: bool = False
    """Whether an action's id spells out its features, as in Vowpal Wabbit."""
    space: str | None = None
    """The name of the action space, where the format says."""
    points: tuple[float, ...] = ()
    """The exact amounts that the format knows to have a probability of their own."""
    unexplored: str | None = None
    """A column with the probability that a row's logger would have given its action without exploring."""
    awaits_rewards: bool = False
    """Whether an empty reward means that none has come yet."""
    clock: str | None = None
    """A column of the format itself with each decision's time."""
    is_final: bool = False
    """Whether it is a record that nobody can mend or export again."""
    omits_empty_cells: bool = False
    """Whether a column that it lacks is merely empty in every row."""
    whole_slates: bool = False
    """Whether each of its batches is known to hold whole slates."""
    slate_rewards: bool = False
    """Whether a reward is that of the whole slate."""
    logged_range: tuple[float, float] | None = None
    """Of the actions, where the format says that they are amounts."""
    is_text: bool = False
    """Whether its numbers come as text, as in a CSV."""
    coded: tuple[str, ...] = ()
    """Plain text that it hands over as a dictionary, for speed."""
    lacking: tuple[str, ...] = ()
    """Columns that only the other files have. They read as empty here."""

    @property
    def notices(self) -> list[Notice]:
        """What was passed over in reading it."""
        return []

    def delays(self) -> "Delays | None":
        """Return how long its rewards took to come, if the format records that."""
        return None

    @abstractmethod
    def batches(self, columns: Sequence[str]) -> Iterator[Batch]: ...

    def cells(self, name: str) -> Iterator[Column]:
        """Yield one column in batches, or nothing if the source lacks it."""
        for column in self.present([name]):
            for batch in self.batches([column]):
                yield batch.columns[column]

    def where(self, place: int) -> str:
        return f"{self.name}, line {place}"

    def count_rows(self) -> int | None:
        """Return the number of rows, if that is known without reading them."""
        return None

    def is_last(self, place: int) -> bool:
        """Say whether this is the last row of a table that somebody may have summed up."""
        return False

    def pieces(self) -> list["Source"]:
        """Parts that can be read at the same time."""
        return [self]

    @cached_property
    def _by_key(self) -> dict[str, str]:
        return {key(name): name for name in self.columns} | {name: name for name in self.columns}

    def find(self, name: str) -> str | None:
        """This source's spelling of a column's name."""
        return self._by_key[name] if name in self._by_key else self._by_key.get(key(name))

    def family(self, name: str) -> dict[str, str]:
        """The columns `name_<action>` and `name.<action>`, each with its action."""
        stem = re.compile(
            r"[\s_]+".join(map(re.escape, re.split(r"[\s_]+", name))) + "[_. ](.+)", re.IGNORECASE
        )
        return {column: found[1] for column in self.columns if (found := stem.fullmatch(column))}

    def present(self, names: Iterable[str]) -> list[str]:
        """Its spellings of those that it has."""
        return list(dict.fromkeys(found for name in names if (found := self.find(name)) is not None))

    def behind(self, kinds: Kinds) -> list[str]:
        """The columns from which these features are read."""
        families = (self.family(name) for name, kind in kinds.items() if kind == "per-action")
        return self.present([*kinds, *(column for family in families for column in family)])


def key(name: str) -> str:
    """`Click Count` and `click_count` name the same column."""
    return re.sub(r"[\s_]+", "_", name.strip()).casefold()


def check_names(source: str, names: Sequence[str]) -> None:
    require(len(names) <= limits.COLUMNS, f"{source} has more than {limits.COLUMNS:,} columns, the limit.")
    seen: set[str] = set()
    for name in names:
        require(name not in seen, f'{source} has two columns called "{name}". Rename one of them.')
        seen.add(name)


def flattened(table: Table) -> Table:
    """Nested records become columns such as `user.age`."""
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def arrays_of(table: Table, columns: Sequence[str]) -> dict[str, Column]:
    chunked = {name: table.column(name) for name in columns}
    return {
        name: plain(c.chunk(0) if c.num_chunks == 1 else c.combine_chunks()) for name, c in chunked.items()
    }
