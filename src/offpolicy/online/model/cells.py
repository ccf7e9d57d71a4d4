"""Read the values of contexts that are JSON objects, as requests bring them and the journal stores them.

Plain numbers and categories are read directly, since a request cannot afford to build a table. All else goes
through the reader of files, so it means what it would in a log. A value that cannot be read counts as empty.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from offpolicy.data import limits
from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.cells.kinds import DATES, Kind
from offpolicy.data.inspection.inspector import Inspector
from offpolicy.data.inspection.profiles import profile
from offpolicy.data.sources.base import Batch, Source
from offpolicy.data.sources.tables import json_column
from offpolicy.errors import InputError
from offpolicy.models.encoding.dates import TIME, DateEncoder
from offpolicy.models.encoding.levels import entries_of

Context = Mapping[str, Any]
"""The features of one decision, by name."""
ID_NAME = re.compile(r"(?i:(^|[\W_])id)$|[a-z]Id$")
"""The name of a key whose numbers are ids, and not quantities."""
DATE_PARTS = ("sine", "cosine", "hour of the week", "log age")
"""The numbers that a date gives."""


class _OneKey(Source):
    """The source of a batch that holds the values of one key."""

    name = "the contexts"
    is_final = True

    def __init__(self, key: str) -> None:
        self.columns = [key]

    def batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        """Yield nothing: `_inspector` makes the batch."""
        return iter(())


def _inspector(name: str, values: Sequence[Any], kind: Kind | None) -> Inspector:
    """Return an inspector of one key's values. Nobody asks it for its faults."""
    return Inspector(_OneKey(name), Batch({name: json_column(values, kind)}, np.arange(len(values))))


def _feature(name: str, values: Sequence[Any], kind: Kind) -> Any:
    """Read one key's values as a feature of this kind, as `Inspector.feature` does."""
    try:
        return _inspector(name, values, kind).feature(name, kind)
    except InputError:  # some value has the wrong shape, and must not spoil the others
        if len(values) == 1:
            return _feature(name, [None], kind)
    scalars = [None if isinstance(value, list) else value for value in values]
    return _inspector(name, scalars, kind).feature(name, kind)


def kind_of(name: str, values: Sequence[Any]) -> Kind:
    """Work out the kind of a feature from some of its values. A few words do not make numbers a category."""
    try:
        cells = profile(_inspector(name, values, None), name)
    except InputError:
        return "category"
    kind = cells.meant_kind if cells.nearly else cells.kind
    return "category" if kind == "number" and ID_NAME.search(name) else kind


def numbers(contexts: Sequence[Context], names: Sequence[str]) -> Floats:
    """Return the numbers under these keys, with shape (rows, keys) and NaN where there is none."""
    rows = [list(map(context.get, names)) for context in contexts]
    try:
        table = np.array(rows, float).reshape(len(rows), len(names))
    except (TypeError, ValueError):
        columns = zip(names, zip(*rows, strict=True), strict=True)
        table = np.column_stack([_feature(name, values, "number") for name, values in columns])
    table[np.abs(table) > limits.LARGEST_NUMBER] = np.nan
    return table


def date_parts(contexts: Sequence[Context], name: str, kind: Kind, times: Floats) -> Floats:
    """Return the `DATE_PARTS` of a date, with shape (rows, parts), given the time of each decision."""
    assert kind in DATES
    seconds = _feature(name, [context.get(name) for context in contexts], kind)
    parts = DateEncoder(name, kind, DATE_PARTS).derive({name: seconds, TIME: times})
    return np.column_stack(list(parts.values()))


def level_of(value: Any) -> str:
    """Return the level that a category's value is. Letter case and surrounding spaces do not count."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip().casefold()


def entries(contexts: Sequence[Context], name: str, kind: Kind) -> tuple[Ints, Iterable[str], Floats]:
    """Return the row, the level and the value of each entry of a category, a text, a list or a vector."""
    values = [context.get(name) for context in contexts]
    if kind == "category":
        return np.arange(len(values)), map(level_of, values), np.ones(len(values))
    rows, levels, amounts = entries_of(_feature(name, values, kind), kind)
    return rows, levels.to_pylist(), amounts
