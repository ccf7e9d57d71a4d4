"""Decide which columns of a table of demos hold the sequence or basket, the item, and the order."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from offpolicy.data.cells import parse
from offpolicy.data.notices import listed
from offpolicy.data.sources.base import Source
from offpolicy.errors import InputError, require
from offpolicy.logs.columns.roles import NO_COLUMN, column_for
from offpolicy.logs.columns.usual_names import (
    DECISION_WORDS,
    ID_WORDS,
    PEOPLE,
    TIME_WORDS,
    FirstRows,
    words_of,
)

BASKET_WORDS = ("basket", "cart", "order", "transaction", "invoice", "receipt")
"""The words for a collection whose order means nothing."""
COLLECTION_WORDS = ("sequence", "playlist", *BASKET_WORDS, "session", *PEOPLE)
"""The words for what holds the items together. The first that a table has counts, as it is the narrowest."""
ITEM_WORDS = ("item", "product", "sku", "article", "track", "song", "artist", "movie", "video", "content")
"""The words for an item."""
INTERACTION_WORDS = frozenset(
    {"interaction", "click", "clicked", "purchase", "purchased", "order", "ordered", "added"}
    | {"watched", "listened", "rated", "rating", "basket", "transaction", "invoice"}
)
"""Words that the name of an interaction's time may have, besides those of a decision's time."""
COLLECTION_ADVICE = (
    "Demos need the columns sequence,item or basket,item or item,action. Name the column that holds the "
    "items together with --sequence or --basket, or use a .txt with one sequence a line."
)
"""The advice for a table in which no such column is found."""


@dataclass(frozen=True)
class NamedColumns:
    """The columns of the demos that the user has named. None leaves one to be found by its usual names.

    Attributes:
        sequence: The column whose rows with one id are a sequence.
        basket: The column whose rows with one id are a basket.
        item: The column with the item.
        time: The column that orders a sequence, or "none" for the order of the rows.
        are_the_logs: Whether `item` and `time` were named for a log, so that the demos may lack them.
    """

    sequence: str | None = None
    basket: str | None = None
    item: str | None = None
    time: str | None = None
    are_the_logs: bool = False

    def __post_init__(self) -> None:
        require(not (self.sequence and self.basket), "Pass --sequence or --basket, not both.")

    def expected(self) -> list[str]:
        """Return names by which to find the table's header."""
        given = filter(None, (self.sequence, self.basket, self.item, self.time))
        words = (*COLLECTION_WORDS, *ITEM_WORDS)
        return [*given, "action", *words, *(f"{word}_id" for word in words)]


@dataclass(frozen=True)
class DemoColumns:
    """The columns from which one table of demos is read.

    Attributes:
        form: Whether the rows make up sequences or baskets, or each is a pair of an item and the next.
        first: The column with the id of the sequence or basket. Of pairs, the column with the first item.
        second: The column with the item. Of pairs, the column with the next item.
        position: The column with each item's place in its sequence, if that gives the order.
        time: The column with each item's time. It orders a sequence, and tells which baskets are the latest.
    """

    form: Literal["sequences", "baskets", "pairs"]
    first: str
    second: str
    position: str | None = None
    time: str | None = None


def find_demo_columns(source: Source, named: NamedColumns) -> DemoColumns:
    """Find the columns of a table of demos, and ask where several could be meant."""
    is_named = bool(named.sequence or named.basket)
    if not is_named and _holds_pairs(source):
        return DemoColumns("pairs", str(source.find("item")), str(source.find("action")))
    item = _item_column(source, named)
    collection, is_basket = _collection_column(source, named)
    require(collection != item, f'{source.name}: "{item}" cannot be both the item and what holds the items.')
    if is_basket:
        return DemoColumns("baskets", collection, item, time=_basket_time_column(source, named))
    time = _given(source, named.time, "--time", named.are_the_logs) if named.time != NO_COLUMN else None
    position = None if time else source.find("position")
    if not time and not position and named.time != NO_COLUMN:
        time = _usual_time_column(source)
    return DemoColumns("sequences", collection, item, position, time)


def _given(source: Source, name: str | None, flag: str, may_lack: bool) -> str | None:
    """Return the table's spelling of a column that the user named, or None if they named none."""
    if name is None:
        return None
    return source.find(name) if may_lack else column_for(source, name, flag)


def _named_by(source: Source, word: str) -> list[str]:
    """Return the columns that are called by this word, alone or as in `word_id` and `WordName`."""
    columns = []
    for column in source.columns:
        words = words_of(column)
        nouns = [other for other in words if other not in ID_WORDS]
        is_bare_order = words == ["order"]  # a place in a sequence, as often as a purchase
        if nouns in ([word], [f"{word}id"]) and not is_bare_order:
            columns.append(column)
    # The bare word comes first, and an id before a name.
    return sorted(columns, key=lambda column: (words_of(column) != [word], "name" in words_of(column)))


def _holds_pairs(source: Source) -> bool:
    """Say whether the columns item,action are an item and the next, and not an item and a kind of event."""
    item, action = source.find("item"), source.find("action")
    if item is None or action is None or source.find("sequence") is not None:
        return False
    if not any(_named_by(source, word) for word in COLLECTION_WORDS):
        return True
    first_rows = FirstRows.of(source, [item, action]).columns
    if len(first_rows) < 2:
        return True
    items, actions = parse.ids(first_rows[item]).used(), parse.ids(first_rows[action]).used()
    return bool((items.find(actions.names) >= 0).any())


def _only(candidates: Sequence[str], source: Source, what: str, advice: str) -> str | None:
    """Return the one candidate, or None if there is none. Ask if there are several."""
    if len(candidates) > 1:
        raise InputError(f"{source.name}: each of {listed(list(candidates))} could be {what}.\n{advice}")
    return candidates[0] if candidates else None


def _item_column(source: Source, named: NamedColumns) -> str:
    given = _given(source, named.item, "--item", named.are_the_logs)
    if given:
        return given
    by_word = {word: _named_by(source, word) for word in ITEM_WORDS}
    if by_word["item"]:
        return by_word["item"][0]
    candidates = [columns[0] for columns in by_word.values() if columns]
    return _only(candidates, source, "the item", "Say which with --item.") or column_for(
        source, "item", "--item"
    )


def _collection_column(source: Source, named: NamedColumns) -> tuple[str, bool]:
    """Return the column that holds the items together, and whether it is a basket."""
    if named.sequence:
        return column_for(source, named.sequence, "--sequence"), False
    if named.basket:
        return column_for(source, named.basket, "--basket"), True
    for word in COLLECTION_WORDS:
        columns = _named_by(source, word)
        if columns:
            return columns[0], word in BASKET_WORDS
    return column_for(source, "sequence", COLLECTION_ADVICE), False


def _names_an_interactions_time(words: Collection[str]) -> bool:
    allowed = TIME_WORDS | DECISION_WORDS | INTERACTION_WORDS
    return any(word in TIME_WORDS for word in words) and all(word in allowed for word in words)


def _basket_time_column(source: Source, named: NamedColumns) -> str | None:
    """Return the column with the baskets' times. They can do without, so several that may be it give None."""
    if named.time == NO_COLUMN:
        return None
    given = _given(source, named.time, "--time", named.are_the_logs)
    candidates = [given] if given else _time_candidates(source)
    return candidates[0] if len(candidates) == 1 else None


def _usual_time_column(source: Source) -> str | None:
    """Return the column that orders a sequence, and ask if there are several."""
    advice = "Say which with --time, or pass `--time none` for the order of the rows."
    return _only(_time_candidates(source), source, "the time that orders a sequence", advice)


def _time_candidates(source: Source) -> list[str]:
    """Return the columns that are plainly the time of each interaction. A `release_date` is not."""
    names = [column for column in source.columns if _names_an_interactions_time(words_of(column))]
    first_rows = FirstRows.of(source, names)
    candidates = list(filter(first_rows.holds_times, names))
    if not candidates:  # a count of steps orders a sequence too, but an `hour` or a `day` may go round
        counts = [name for name in names if {"time", "timestamp", "ts"} & set(words_of(name))]
        candidates = [name for name in counts if len(first_rows.numbers(name)) and len(words_of(name)) == 1]
    return candidates
