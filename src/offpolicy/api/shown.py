"""How a result shows itself: as JSON, in a terminal, in a notebook and as a pandas table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, ClassVar, NamedTuple

from offpolicy.errors import one_of
from offpolicy.reporting import summary, text


class TableLayout(NamedTuple):
    """How a result's field that holds several records becomes a table.

    Attributes:
        columns: The fields of a record that become columns. An interval becomes two.
        index_title: The title of the index, if the field is a dict by name.
    """

    columns: tuple[str, ...]
    index_title: str | None = None


class Shown:
    """The base of every result. It prints as its summary, and shows that as HTML in a notebook."""

    _tables: ClassVar[Mapping[str, TableLayout]] = {}
    """The fields that `to_pandas` can give, by name."""

    def _summary(self) -> summary.Summary:
        """Return what the terminal shows of this result."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """Return the result as `--json` prints it.

        Returns:
            The public fields as dicts, lists, numbers and text. A number that is undefined is None.
        """
        return dict(as_json(self))

    def _frame(self, field: str) -> Any:
        """Return one of the fields in `_tables` as a pandas DataFrame."""
        import pandas

        one_of("field", field, tuple(self._tables))
        layout = self._tables[field]
        held = getattr(self, field) or {}
        records = list(held.values() if isinstance(held, Mapping) else held)
        index = pandas.Index(list(held), name=layout.index_title) if layout.index_title else None
        return pandas.DataFrame(columns_of(records, layout.columns), index=index)

    def __repr__(self) -> str:
        return text.as_text(self._summary())

    def _repr_html_(self) -> str:
        from offpolicy.reporting import page

        return page.compact(self._summary())


def as_json(value: Any) -> Any:
    """Convert a result, or a part of one, to the types of JSON. Private fields are left out."""
    if is_dataclass(value):
        public = [field.name for field in fields(value) if not field.name.startswith("_")]
        return {name: as_json(getattr(value, name)) for name in public}
    if isinstance(value, dict):
        return {name: as_json(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(part) for part in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value


def columns_of(records: Sequence[Any], names: Sequence[str]) -> dict[str, list[Any]]:
    """Return these fields of some records as columns, with NaN for None.

    The field `interval` gives the columns `value_low` and `value_high`; `lift_interval` gives `lift_low` and
    `lift_high`, and so on.
    """
    columns = {}
    for name in names:
        values = [getattr(record, name) for record in records]
        if name.endswith("interval"):
            stem = name.removesuffix("interval") or "value_"
            intervals = [interval or (math.nan, math.nan) for interval in values]
            columns[f"{stem}low"] = [low for low, _ in intervals]
            columns[f"{stem}high"] = [high for _, high in intervals]
        else:
            columns[name] = [math.nan if value is None else value for value in values]
    return columns
