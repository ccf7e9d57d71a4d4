"""From a labelled table to a log of simulated feedback (the protocol of Su, Agarwal and Joachims).

A fifth of the rows teach a logistic model. Each logger multiplies its scores, and replays the rest.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.actions.base import Distribution
from offpolicy.data import limits
from offpolicy.data.arrays import Bools, Column, Floats, Ints, Matrix, Table
from offpolicy.data.cells.inspector import Inspector
from offpolicy.data.cells.parse import DATES, Kinds
from offpolicy.data.ids import Actions, Sets, Vocabulary
from offpolicy.data.sources.base import Source, key
from offpolicy.data.sources.opening import Hints, open_sources
from offpolicy.errors import InputError, require
from offpolicy.logs.batches.rows import Columnar
from offpolicy.logs.columns.roles import ASSUMED, column_for
from offpolicy.logs.loading.contexts import read_whole
from offpolicy.models.encoding.features import Encoder
from offpolicy.simulation import truth
from offpolicy.simulation.made import Simulated
from offpolicy.simulation.truth import Task

TAUGHT = 0.2
KEPT_BACK = 0.25
MOST_CLASSES = 1_000
ROLES = ("action", "reward", "loss", "propensity", *ASSUMED)


@dataclass(frozen=True)
class Logger:
    name: str
    multiplier: float
    """1 is the model as taught, 0 is uniform, and below 0 it prefers what is wrong."""
    replays: int = 4

    @staticmethod
    def parse(text: str) -> "Logger":
        found = re.fullmatch(r"([^=]+)=([-+]?\d*\.?\d+)(?:x([1-9]\d{0,3}))?", text.strip())
        if not found:
            raise InputError(f'--logger "{text}": write NAME=MULTIPLIER, or with replays, as in bad=-0.5x4.')
        return Logger(found[1].strip(), float(found[2]), int(found[3] or 4))


DEFAULT_LOGGERS = (Logger("good", 1.0), Logger("bad", -0.5))


@dataclass(frozen=True)
class Examples(Columnar):
    features: dict[str, Floats | Column]
    right: Column
    """The right action, as a log spells it."""

    def table(self, **more: Any) -> Table:
        return pa.table({name: pa.array(c, from_pandas=True) for name, c in self.features.items()} | more)


def _label_columns(source: Source, patterns: Sequence[str]) -> list[str]:
    matched = ([name for name in source.columns if fnmatchcase(key(name), key(one))] for one in patterns)
    found = (
        names or [column_for(source, one, "--labels")] for names, one in zip(matched, patterns, strict=True)
    )
    return list(dict.fromkeys(name for names in found for name in names))


def _right_actions(inspector: Inspector, columns: list[str], task: Task) -> Actions:
    if len(columns) == 1:
        return task.space.read(inspector, columns[0])
    on = np.column_stack([inspector.numbers(name) for name in columns])
    for name, values in zip(columns, on.T, strict=True):
        inspector.reject((values != 0) & (values != 1), name, "{} is not 0 or 1.\nSay if the label applies.")
    rows, codes = np.nonzero(on == 1)
    return Sets.from_pairs(len(on), rows, codes, Vocabulary(columns))


def _read(sources: list[Source], columns: list[str], task: Task) -> tuple[Examples, Kinds, Vocabulary]:
    inspectors, kinds = read_whole(sources, None, columns)
    for name in kinds:
        clashes = key(name) in ROLES or key(name).startswith(("propensity_", "true_"))
        require(not clashes, f'{sources[0].name}: a log gives "{name}" a role. Rename the column.')
    # The log is written with the cells as they came, and so reads back as the same kinds.
    kinds = {name: "category" if kind in ("text", *DATES) else kind for name, kind in kinds.items()}
    features = [{name: one.feature(name, kind) for name, kind in kinds.items()} for one in inspectors]
    rights = [_right_actions(one, columns, task) for one in inspectors]
    for inspector in inspectors:
        inspector.insist()
    labels = Vocabulary.union(right.vocabulary for right in rights)
    require(
        2 <= len(labels) <= MOST_CLASSES,
        f"--labels has {len(labels):,} distinct values; a simulation takes from 2 to {MOST_CLASSES:,}.",
    )
    parts = [Examples(one, right.texts()) for one, right in zip(features, rights, strict=True)]
    return Examples.join(parts), kinds, labels


def _teach(x: Matrix, taught: Matrix, right: Bools) -> Floats:
    """Each label's log-odds, from its own logistic model. One that never varies gets its smoothed rate."""
    from sklearn.linear_model import LogisticRegression

    def log_odds(on: Bools) -> Floats:
        if on.all() or not on.any():
            return np.full(x.shape[0], math.log((on.sum() + 0.5) / ((~on).sum() + 0.5)))
        return np.asarray(
            LogisticRegression(C=3 / x.shape[1], max_iter=500).fit(taught, on).decision_function(x)
        )

    return np.column_stack([log_odds(on) for on in right.T]).astype(float)


def simulate_labels(
    table: Any,
    test: Any,
    patterns: Sequence[str],
    task: Task,
    loggers: Sequence[Logger],
    seed: int,
    encoding: str | None = None,
) -> Simulated:
    """The truth is on the `test` table, or else on a quarter of the rows, which the log then leaves out."""
    require(len({key(one.name) for one in loggers}) == len(loggers), "Give each --logger its own name.")
    sources = open_sources(table, Hints(patterns), encoding=encoding)
    columns = _label_columns(sources[0], patterns)
    task = truth.LABELS if len(columns) > 1 else task
    extra = [] if test is None else open_sources(test, Hints(patterns), encoding=encoding)
    examples, kinds, labels = _read(sources + extra, columns, task)
    size, rng = len(examples.right), np.random.default_rng(seed)
    tested = sum(
        len(batch) for source in extra for batch in source.batches([column_for(source, columns[0], "")])
    )
    order = np.append(rng.permutation(size - tested), np.arange(size - tested, size))
    seen, kept = np.split(order, [size - (tested or round(KEPT_BACK * size))])
    require(len(seen) >= 10, f"{sources[0].name} has too few rows to simulate a log.")
    taught, replayed = np.split(seen, [round(TAUGHT * len(seen))])
    x = Encoder.fit(examples.features, kinds, size).encode(examples.features, size)
    right, on = task.space.parse(examples.right).into(labels), np.zeros((size, len(labels)), bool)
    on[right.owners(), right.codes] = True
    scores = _teach(x, x[taught], on[taught])

    def choices(logger: Logger, rows: Ints) -> Distribution:
        return task.space.distribution(logger.multiplier * scores[rows], labels)

    def write(logger: Logger) -> Table:
        rows = np.tile(replayed, logger.replays)
        drawn = choices(logger, rows).sample(rng.random(len(rows))).actions
        taken = task.space.parse(drawn)
        chances = {
            one.name: choices(one, rows).probability(taken).clip(min=1 / limits.LARGEST_NUMBER)
            for one in loggers
        }
        return examples[rows].table(
            action=drawn,
            **{"loss" if task.is_loss else "reward": task.outcome(task.space.mismatches(taken, right[rows]))},
            propensity=chances[logger.name],
            logger=[logger.name] * len(rows),
            group=rows + 1,
            **{f"propensity_{name}": chance for name, chance in chances.items() if len(loggers) > 1},
        )

    log = pa.concat_tables(map(write, loggers))
    return Simulated(
        log.take(rng.permutation(len(log))),
        examples[kept].table(**{task.column: examples[kept].right}),
        {
            one.name: float(task.outcome(choices(one, kept).expected_mismatches(right[kept])).mean())
            for one in loggers
        },
        task.is_loss,
    )
