"""The columns of the loop's model, which grow as new features and levels appear.

A column never changes its meaning, so what was learned about it stays valid. Column 0 is the constant. The
next ones differ by action: the baseline's probability of the action, and then any per-action features.
"""

import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from offpolicy.data.arrays import Floats, Ints
from offpolicy.data.cells.kinds import DATES, Kind
from offpolicy.online.model import cells
from offpolicy.online.model.cells import Context

BASELINE_COLUMN = 1
"""The column with the baseline's probability of the action."""
LINE = "line"
"""The shape of a column that is a number or a level as it stands."""
BEND = "bend"
"""The shape of a column that is one stretch of a number's range, so that its effect need not be straight."""
MOST_BENDS = 5
"""The most stretches into which a number's range is cut."""
LEAST_BENDS = 3
"""The fewest that are worth their columns."""
MOST_BEND_COLUMNS = 120
"""The stretches that all numbers share. Where there are many numbers, each is taken as it stands."""
MOST_CODES = 30
"""A number with at most this many values may be a code, so it gets a stretch between any two of them."""
PAIR = "pair"
"""The shape of a column that is the product of two others, by which one feature changes another's effect."""
MOST_PAIRS = 60
"""The most products. With more features than that allows, they would cost more than they could teach."""
PAIRED_SHARE = 0.1
"""The least share of the contexts that must have a level for it to enter products."""
TAIL = 4.0
"""The number of standard deviations at which a value is clipped."""
LEAST_VALUES = 20
"""The fewest contexts that must have a key before its kind is settled."""
LEAST_LEVEL_ROWS = 5
"""The fewest contexts that must have a level before it is used."""
MOST_KEYS = 1_000
"""The most keys that are used."""
MOST_LEVELS = 1_000
"""The most levels of one key that are used."""
MOST_NEW_COLUMNS = 0.6
"""The share of the free columns that one growth may take, so that later features find room."""


class Ramp(NamedTuple):
    """A term that is (clip(value, low, high) - centre) × gain, or 0 for an empty value.

    Attributes:
        key: The context's key.
        part: For a number, 0 for its value and 1 for whether it is empty. For a date, which of its parts.
        low: The value below which the term is constant.
        high: The value above which it is constant.
        centre: The mean of the clipped value.
        gain: The factor.
        column: The column to which the term is added.
    """

    key: str
    part: int
    low: float
    high: float
    centre: float
    gain: float
    column: int


@dataclass(frozen=True)
class Columns:
    """Turns contexts into a matrix. Its fields are plain JSON values.

    Attributes:
        per_action: The names of the per-action features, whose values stand under `NAME.ACTION`.
        per_action_scales: The mean and the standard deviation of each of those that has had values.
        groups: For each column, the key and the shape by which it shares a prior variance with others.
        kinds: The kind of each key in use.
        ramps: The terms that numbers and dates give.
        levels: For each other key, the column and the gain of each of its levels.
        pairs: For each product, the columns of its two factors and its own.
    """

    per_action: list[str]
    per_action_scales: dict[str, tuple[float, float]]
    groups: list[tuple[str, str]]
    kinds: dict[str, Kind] = field(default_factory=dict)
    ramps: list[Ramp] = field(default_factory=list)
    levels: dict[str, dict[str, tuple[int, float]]] = field(default_factory=dict)
    pairs: list[tuple[int, int, int]] = field(default_factory=list)

    @staticmethod
    def first(per_action: Sequence[str]) -> "Columns":
        """Return the columns of a model that has seen no context."""
        groups = [("", "constant"), ("", "baseline"), *((name, "per-action") for name in per_action)]
        return Columns(list(per_action), {}, groups)

    @staticmethod
    def restore(record: dict[str, Any]) -> "Columns":
        """Build the columns from their fields, as JSON gave them back."""
        groups = [(key, shape) for key, shape in record["groups"]]
        return replace(Columns(**record), groups=groups, ramps=[Ramp(*ramp) for ramp in record["ramps"]])

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.groups)

    @property
    def first_of_context(self) -> int:
        """The first column that comes from the context alone."""
        return BASELINE_COLUMN + 1 + len(self.per_action)

    def encode(self, contexts: Sequence[Context], times: Floats) -> Floats:
        """Return the matrix, with shape (rows, width). The columns that differ by action are left at 0."""
        x = self._ramps.encode(contexts, times)
        x[:, 0] = 1
        for key, known in self.levels.items():
            rows, levels, values = cells.entries(contexts, key, self.kinds[key])
            if len(rows):
                found = np.array([known.get(level, (0, 0.0)) for level in levels])
                np.add.at(x, (rows, found[:, 0].astype(int)), (found[:, 1] * values).clip(-TAIL, TAIL))
        if self.pairs:
            first, second, product = self._pair_columns
            factors = x.clip(-1, 1)  # the product of two far values would outweigh all else
            x[:, product] += factors[:, first] * factors[:, second]
        return x

    @cached_property
    def _pair_columns(self) -> Ints:
        return np.array(self.pairs).T.copy()

    @cached_property
    def _ramps(self) -> "_RampEncoder":
        return _RampEncoder(self)

    def per_action_values(self, name: str, raw: Floats) -> Floats:
        """Standardise the values of a per-action feature. An empty one counts as the mean."""
        mean, spread = self.per_action_scales.get(name, (0.0, np.inf))
        return np.nan_to_num((raw - mean) / spread).clip(-TAIL, TAIL)

    def narrowed(self, width: int) -> "Columns":
        """Return the first `width` columns, which are the oldest and the commonest."""
        levels = {
            key: {level: place for level, place in known.items() if place[0] < width}
            for key, known in self.levels.items()
        }
        ramps = [ramp for ramp in self.ramps if ramp.column < width]
        pairs = [pair for pair in self.pairs if pair[2] < width]
        return replace(self, groups=self.groups[:width], ramps=ramps, levels=levels, pairs=pairs)

    def grown(
        self, contexts: Sequence[Context], times: Floats, most_width: int, ignored: Collection[str]
    ) -> "Columns":
        """Return these columns, followed by those of whatever is new in a sample of contexts."""
        return _Growth(self, contexts, times, most_width).run(ignored)


class _RampEncoder:
    """Computes all the ramps of some `Columns` at once."""

    def __init__(self, columns: Columns) -> None:
        keys = dict.fromkeys(ramp.key for ramp in columns.ramps)
        self.numbers = [key for key in keys if columns.kinds[key] == "number"]
        self.dates = {key: columns.kinds[key] for key in keys if columns.kinds[key] in DATES}
        sources = [(key, part) for part in (0, 1) for key in self.numbers]
        sources += [(key, part) for key in self.dates for part in range(len(cells.DATE_PARTS))]
        place = {source: index for index, source in enumerate(sources)}
        self.sources = np.array([place[ramp.key, ramp.part] for ramp in columns.ramps], int)
        table = np.array([ramp[2:] for ramp in columns.ramps], float).reshape(-1, 5)
        self.low, self.high, self.centre, gain, column = table.T.copy()
        self.projection = np.zeros((len(table), columns.width))
        self.projection[np.arange(len(table)), column.astype(int)] = gain

    def encode(self, contexts: Sequence[Context], times: Floats) -> Floats:
        """Return the sum of the ramps in each column, with shape (rows, width)."""
        numbers = cells.numbers(contexts, self.numbers)
        parts = [numbers, np.isnan(numbers)]
        parts += [cells.date_parts(contexts, key, kind, times) for key, kind in self.dates.items()]
        values = np.concatenate(parts, axis=1)[:, self.sources]
        terms = np.minimum(np.maximum(values, self.low), self.high) - self.centre
        terms[np.isnan(terms)] = 0
        return np.asarray(terms @ self.projection)


class _Growth:
    """One growth of the columns: first the numbers, then the commonest levels, the bends, the products.

    Where there is no room, a number or a level is added to an earlier column with a random sign, which keeps
    most of what it says (feature hashing; Weinberger et al., 2009).
    """

    def __init__(self, old: Columns, contexts: Sequence[Context], times: Floats, most_width: int) -> None:
        self.old = old
        self.contexts = contexts
        self.times = times
        self.groups = list(old.groups)
        self.kinds = dict(old.kinds)
        self.ramps = list(old.ramps)
        self.levels = {key: dict(known) for key, known in old.levels.items()}
        self.most_width = most_width
        self.usual_width = old.width + int(MOST_NEW_COLUMNS * (most_width - old.width))

    def run(self, ignored: Collection[str]) -> Columns:
        """Return the grown columns. The keys in `ignored` are no features."""
        self._settle_kinds(ignored)
        numbers = self._new_numbers()
        for (key, part), values in numbers.items():
            known = values[~np.isnan(values)]
            # Clipped at its quantiles first, so that one wild value does not set the scale.
            tamed = known.clip(*np.quantile(known, [0.005, 0.995]))
            tamed = tamed if np.ptp(tamed) else known
            mean, spread = float(tamed.mean()), float(tamed.std())
            column, sign = self._column(key, LINE, str(part), self.most_width)
            reach = TAIL * spread
            self.ramps.append(Ramp(key, part, mean - reach, mean + reach, mean, sign / spread, column))
        self._add_levels()
        self._add_bends(numbers)
        scales = self._per_action_scales()
        grown = Columns(
            self.old.per_action, scales, self.groups, self.kinds, self.ramps, self.levels, self.old.pairs
        )
        return self._with_pairs(grown) if grown.width > self.old.width else grown

    def _with_pairs(self, grown: Columns) -> Columns:
        """Add the product of each new number or common level with those of other keys, if there are few."""
        shares = np.count_nonzero(grown.encode(self.contexts, self.times), axis=0) / len(self.contexts)
        factors = [
            (column, key)
            for column, (key, shape) in enumerate(grown.groups)
            if shape == LINE and shares[column] >= PAIRED_SHARE
        ]
        possible = [(first, second) for first, second in combinations(factors, 2) if first[1] != second[1]]
        new = [(first, second) for first, second in possible if second[0] >= self.old.width]
        if len(possible) > MOST_PAIRS or len(new) > self.usual_width - grown.width:
            return grown
        pairs = [(first[0], second[0], column) for column, (first, second) in enumerate(new, grown.width)]
        groups = [(f"{first[1]} × {second[1]}", PAIR) for first, second in new]
        return replace(grown, groups=grown.groups + groups, pairs=grown.pairs + pairs)

    def _settle_kinds(self, ignored: Collection[str]) -> None:
        """Work out the kind of each new key that enough contexts have."""
        counts = Counter(key for row in self.contexts for key, value in row.items() if value is not None)
        stems = tuple(f"{name}." for name in self.old.per_action)
        for key, count in counts.most_common():
            is_new = key not in self.kinds and key not in ignored and not key.startswith(stems)
            if is_new and count >= LEAST_VALUES and len(self.kinds) < MOST_KEYS:
                self.kinds[key] = cells.kind_of(key, [context.get(key) for context in self.contexts])

    def _new_numbers(self) -> dict[tuple[str, int], Floats]:
        """Return the values of each part of a number or a date that varies, and has no ramp yet."""
        parts = {}
        keys = [key for key, kind in self.kinds.items() if kind == "number"]
        for key, values in zip(keys, cells.numbers(self.contexts, keys).T.copy(), strict=True):
            parts[key, 0] = values
            parts[key, 1] = np.isnan(values).astype(float)
        for key, kind in self.kinds.items():
            if kind in DATES:
                table = cells.date_parts(self.contexts, key, kind, self.times)
                parts |= {(key, part): values for part, values in enumerate(table.T)}
        taken = {(ramp.key, ramp.part) for ramp in self.ramps}
        return {source: values for source, values in parts.items() if source not in taken and _varies(values)}

    def _column(self, key: str, shape: str, name: str, most_width: int) -> tuple[int, int]:
        """Return the column and the sign of a new term: a column of its own, if there is room."""
        first = self.old.first_of_context
        if len(self.groups) < max(most_width, first + 1):
            self.groups.append((key, shape))
            return len(self.groups) - 1, 1
        code = zlib.crc32(f"{key}\0{name}".encode(errors="replace"))
        return first + (code >> 1) % (len(self.groups) - first), 1 if code & 1 else -1

    def _add_levels(self) -> None:
        """Add the new levels that come often enough, the commonest first."""
        found = []
        for key, kind in self.kinds.items():
            if kind == "number" or kind in DATES:
                continue
            _, levels, values = cells.entries(self.contexts, key, kind)
            counts: Counter[str] = Counter()
            squares: Counter[str] = Counter()
            for level, value in zip(levels, values.tolist(), strict=True):
                counts[level] += 1
                squares[level] += value**2
            known = self.levels.get(key, {})
            for level, count in counts.most_common(MOST_LEVELS - len(known)):
                is_constant = kind == "category" and count == len(self.contexts)
                if level not in known and count >= LEAST_LEVEL_ROWS and squares[level] and not is_constant:
                    found.append((count, key, level, (count / squares[level]) ** 0.5))
        for count, key, level, gain in sorted(found, reverse=True):
            is_common = count >= len(self.contexts) / self.most_width
            column, sign = self._column(key, LINE, level, self.most_width if is_common else self.usual_width)
            self.levels.setdefault(key, {})[level] = column, sign * gain

    def _add_bends(self, numbers: dict[tuple[str, int], Floats]) -> None:
        """Cut the range of each new number into as many stretches as there is room for."""
        known = {source: values[~np.isnan(values)] for source, values in numbers.items()}
        varied = {source: values for source, values in known.items() if len(np.unique(values)) > 2}
        all_numbers = max(len({(ramp.key, ramp.part) for ramp in self.ramps}), 1)
        free = self.usual_width - len(self.groups)
        room = min(free // max(len(varied), 1), MOST_BEND_COLUMNS // all_numbers)
        bends = min(room, MOST_BENDS)
        if bends < LEAST_BENDS:
            return
        for (key, part), values in varied.items():
            knots = np.unique(values)
            if len(knots) > min(MOST_CODES, room + 1):
                knots = np.unique(np.quantile(values, np.linspace(0.05, 0.95, bends + 1), method="nearest"))
            for low, high in pairwise(knots.tolist()):
                column, _ = self._column(key, BEND, "", self.most_width)
                centre = float(values.clip(low, high).mean())
                self.ramps.append(Ramp(key, part, low, high, centre, 1 / (high - low), column))

    def _per_action_scales(self) -> dict[str, tuple[float, float]]:
        """Return the scales of the per-action features, with those that have now had values."""
        scales = dict(self.old.per_action_scales)
        for name in self.old.per_action:
            if name in scales:
                continue
            stem = f"{name}."
            sent = [{name: row[key]} for row in self.contexts for key in row if key.startswith(stem)]
            values = cells.numbers(sent, [name])[:, 0]
            if _varies(values):
                scales[name] = float(np.nanmean(values)), float(np.nanstd(values))
        return scales


def _varies(values: Floats) -> bool:
    """Say whether enough values are given, and they differ by more than rounding."""
    known = values[~np.isnan(values)]
    return len(known) >= LEAST_VALUES and bool(np.ptp(known) > max(1e-9 * np.abs(known).max(), 1e-100))
