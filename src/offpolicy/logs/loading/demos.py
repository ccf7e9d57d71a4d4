"""Sequences that people made, as pairs of an item and what came next."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Bools, Column, Hashes, Ints, Table
from offpolicy.data.cells import parse
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.hashing import hash_ids, mix
from offpolicy.data.ids import Ids, Vocabulary, canonical
from offpolicy.data.sources.base import Source
from offpolicy.data.sources.files import File, suffix_of
from offpolicy.data.sources.listing import Listing, are_paths, list_files
from offpolicy.data.sources.opening import Hints, open_files
from offpolicy.data.sources.tables import Memory, is_missing
from offpolicy.errors import require
from offpolicy.logs.batches.histories import Windows
from offpolicy.logs.columns.roles import column_for

ORDERS = 4
"""A basket is learned from in so many orders: half of them random, and the others those reversed."""


@dataclass(frozen=True)
class Plays:
    ids: Column
    """End to end."""
    runs: Ints
    """The same for the ids of one sequence."""
    orders: int = 1
    """So many runs in a row are the same basket."""


@dataclass(frozen=True, eq=False)
class DemoData:
    items: Vocabulary
    context: Ints
    action: Ints
    sequence: Ints
    """Pairs of one sequence are not independent, and stay on one side of a split."""
    depth: Ints
    """How many of the pairs before it lead up to it."""
    evidence: float
    """How many pairs there would be if each basket counted once."""
    action_features: Table | None = None

    def __len__(self) -> int:
        return len(self.context)

    def histories(self, items: Vocabulary) -> Windows:
        return Windows(items.translate(self.items, self.context), np.arange(len(self)), self.depth)


def read(data: Any, encoding: str | None = None) -> DemoData:
    """From files, a table, or a list of sequences and sets."""
    parts: list[Plays] = []
    many = isinstance(data, list | tuple) and len(data) > 0
    if are_paths(data):
        files = list_files(data, encoding, any_suffix=True).files
        name = files[0].name if len(files) == 1 else "The demos"
        parts += [part for file in files if suffix_of(file.name) == ".txt" for part in _lines(file)]
        if tables := [file for file in files if suffix_of(file.name) != ".txt"]:
            parts += map(_table, open_files(Listing(tables), Hints(("sequence", "basket", "item", "action"))))
    elif many and all(isinstance(one, list | tuple | set | frozenset) for one in data):
        ordered, unordered = (
            [one for one in data if isinstance(one, kind)] for kind in (list | tuple, set | frozenset)
        )
        baskets = _listed(unordered)
        name, parts = "The demos", [_listed(ordered), _baskets(baskets.ids, mix(baskets.runs))]
    else:
        name, parts = "The demos", [_table(Memory(data))]
    demos = _pairs(parts)
    require(
        len(demos),
        f"{name}: no item is followed by another.\n"
        "Write one sequence a line with tabs between the ids, "
        "or a table with columns sequence,item or basket,item or item,action.",
    )
    return demos


def _flat(lists: Column) -> Plays:
    plays, owners = parse.texts(lists.flatten()), lists.value_parent_indices()
    return Plays(plays.drop_null(), np.asarray(owners.filter(plays.is_valid()), np.int32))


def _listed(groups: Sequence[Any]) -> Plays:
    return _flat(
        pa.array(
            [[None if is_missing(item) else str(item) for item in one] for one in groups],
            pa.list_(pa.string()),
        )
    )


def _baskets(ids: Column, basket: Hashes) -> Plays:
    """The orders follow from hashes of the ids alone, so the order that was given leaves no trace."""
    keys, kept = np.unique(mix(basket ^ hash_ids(parse.ids(canonical(ids)))), return_index=True)
    number = np.unique(basket[kept], return_inverse=True)[1]
    luck = [flip(mix(keys, salt)) for salt in range(ORDERS // 2) for flip in (np.positive, np.invert)]
    runs = np.concatenate([number * ORDERS + k for k in range(ORDERS)])
    order = np.lexsort([np.concatenate(luck), runs])
    return Plays(ids.take(np.tile(kept, ORDERS)[order]), runs[order], ORDERS)


def _lines(file: File) -> Iterator[Plays]:
    lines = file.lines()
    while run := list(islice(lines, 1 << 13)):
        yield _flat(pc.split_pattern(pa.array(run), "\t"))


def _table(source: Source) -> Plays:
    in_baskets = source.find("basket") is not None and not source.present(["sequence", "action"])
    in_pairs = source.find("sequence") is None and not in_baskets
    advice = (
        "Demos need the columns sequence,item or basket,item or item,action; "
        "or use a .txt with one sequence a line."
    )
    wanted = ("item", "action") if in_pairs else ("basket" if in_baskets else "sequence", "item")
    names = [column_for(source, name, advice) for name in wanted]
    read: list[list[Column]] = [[], []]
    ordering, positions = [] if in_pairs or in_baskets else source.present(["position"]), [np.zeros(0)]
    for batch in source.batches(names + ordering):
        inspector = Inspector(source, batch)
        for name in ordering:
            positions.append(inspector.numbers(name))
            inspector.reject(
                np.isnan(positions[-1]), name, "{} is no position.\nFill it in, or remove the row."
            )
        for column, name in zip(read, names, strict=True):
            column.append(inspector.ids(name, "Fill it in, or remove the row.").texts())
        inspector.insist()
    first, second = (pa.chunked_array(column, pa.string()).combine_chunks() for column in read)
    if in_pairs:
        order = np.arange(2 * len(first)).reshape(2, -1).T.ravel()
        return Plays(pa.concat_arrays([first, second]).take(order), np.repeat(np.arange(len(first)), 2))
    if in_baskets:
        return _baskets(second, hash_ids(parse.ids(canonical(first))))
    sequence = parse.ids(first).codes
    order = np.lexsort([np.concatenate(positions), sequence] if ordering else [sequence])
    return Plays(second.take(order), sequence[order])


def _firsts(parts: Iterable[Ints]) -> Bools:
    return np.concatenate([np.zeros(0, bool), *(np.diff(owners, prepend=-1) != 0 for owners in parts)])


def _pairs(parts: Sequence[Plays]) -> DemoData:
    encoded = parse.ids(pa.chunked_array([part.ids for part in parts], pa.string()).combine_chunks())
    starts = _firsts(part.runs for part in parts)
    plays, follows = encoded.codes, ~starts[1:]
    context, action = plays[:-1][follows], plays[1:][follows]
    both = Ids(np.concatenate([context, action]), encoded.vocabulary)
    both = both.into(both.used())
    sequence = np.cumsum(_firsts(part.runs // part.orders for part in parts), dtype=np.int32)[1:][follows]
    places = np.arange(len(starts), dtype=np.int32)
    depth = (places - np.maximum.accumulate(places * starts))[:-1][follows]
    evidence = sum(np.count_nonzero(np.diff(part.runs) == 0) / part.orders for part in parts)
    return DemoData(
        both.vocabulary, both.codes[: len(context)], both.codes[len(context) :], sequence, depth, evidence
    )
