"""Sequences that people made, as pairs of an item and what came next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from offpolicy.data.arrays import Column, Ints
from offpolicy.data.cells import parse
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.ids import Ids, Vocabulary
from offpolicy.data.sources.base import Source
from offpolicy.data.sources.files import File, suffix_of
from offpolicy.data.sources.listing import Listing, are_paths, list_files
from offpolicy.data.sources.opening import Hints, open_files
from offpolicy.data.sources.tables import Memory
from offpolicy.errors import require
from offpolicy.logs.roles import column_for

Plays = tuple[Column, Ints]
"""Ids end to end, and the sequence that each belongs to."""


@dataclass(frozen=True, eq=False)
class DemoData:
    items: Vocabulary
    context: Ints
    action: Ints
    sequence: Ints
    """Pairs of one sequence are not independent, and stay on one side of a split."""

    def __len__(self) -> int:
        return len(self.context)


def read(data: Any, encoding: str | None = None) -> DemoData:
    """From files, a table, or a list of sequences."""
    parts: list[Plays] = []
    many = isinstance(data, list | tuple) and len(data) > 0
    if are_paths(data):
        files = list_files(data, encoding, any_suffix=True).files
        name = files[0].name if len(files) == 1 else "The demos"
        parts += [part for file in files if suffix_of(file.name) == ".txt" for part in _lines(file)]
        if tables := [file for file in files if suffix_of(file.name) != ".txt"]:
            parts += map(_table, open_files(Listing(tables), Hints(("sequence", "item", "action"))))
    elif many and all(isinstance(one, list | tuple) for one in data):
        name, parts = (
            "The demos",
            [_flat(pa.array([[str(item) for item in one] for one in data], pa.list_(pa.string())))],
        )
    else:
        name, parts = "The demos", [_table(Memory(data))]
    demos = _pairs(parts)
    require(
        len(demos),
        f"{name}: no item is followed by another.\n"
        "Write one sequence a line with tabs between the ids, "
        "or a table with columns sequence,item or item,action.",
    )
    return demos


def _flat(lists: Column) -> Plays:
    plays, owners = parse.texts(lists.flatten()), lists.value_parent_indices()
    return plays.drop_null(), np.asarray(owners.filter(plays.is_valid()), np.int32)


def _lines(file: File) -> Iterator[Plays]:
    lines = file.lines()
    while run := list(islice(lines, 1 << 13)):
        yield _flat(pc.split_pattern(pa.array(run), "\t"))


def _table(source: Source) -> Plays:
    in_pairs = source.find("sequence") is None
    advice = "Demos need the columns sequence,item or item,action; or use a .txt with one sequence a line."
    names = [
        column_for(source, name, advice)
        for name in (("item", "action") if in_pairs else ("sequence", "item"))
    ]
    read: list[list[Column]] = [[], []]
    ordering, positions = [] if in_pairs else source.present(["position"]), [np.zeros(0)]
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
        return pa.concat_arrays([first, second]).take(order), np.repeat(np.arange(len(first)), 2)
    sequence = parse.ids(first).codes
    order = np.lexsort([np.concatenate(positions), sequence] if ordering else [sequence])
    return second.take(order), sequence[order]


def _pairs(parts: Sequence[Plays]) -> DemoData:
    encoded = parse.ids(pa.chunked_array([plays for plays, _ in parts], pa.string()).combine_chunks())
    starts = np.concatenate([np.zeros(0, bool), *(np.diff(owners, prepend=-1) != 0 for _, owners in parts)])
    plays, follows = encoded.codes, ~starts[1:]
    context, action = plays[:-1][follows], plays[1:][follows]
    both = Ids(np.concatenate([context, action]), encoded.vocabulary)
    both = both.into(both.used())
    sequence = np.cumsum(starts, dtype=np.int32)[1:][follows]
    return DemoData(both.vocabulary, both.codes[: len(context)], both.codes[len(context) :], sequence)
