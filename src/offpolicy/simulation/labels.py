"""Turn a labelled table into a log of simulated feedback, by the protocol of Su, Agarwal and Joachims.

A logistic model is fitted on a fifth of the rows. Each logger multiplies that model's scores by a number of
its own, and then chooses an action for each of the other rows, several times over.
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
from offpolicy.data.arrays import Column, Floats, Ints, Matrix, Table
from offpolicy.data.cells.kinds import DATES, Kinds
from offpolicy.data.ids import Actions, Sets, Vocabulary
from offpolicy.data.inspection.inspector import Inspector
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

MODEL_SHARE = 0.2
"""The share of the rows on which the loggers' model is fitted."""
TRUTH_SHARE = 0.25
"""The share of the rows that are kept back as the truth, where no test table is given."""
MOST_CLASSES = 1_000
ROLES = ("action", "reward", "loss", "propensity", *ASSUMED)
"""The column names that would take a role in the log, and so cannot be those of features."""


@dataclass(frozen=True)
class Logger:
    """A simulated logging policy.

    Attributes:
        name: Its name in the log.
        multiplier: What it multiplies the model's scores by. 1 is the model itself, 0 is uniform, and below
            0 it prefers what is wrong.
        replays: How many times it decides for each row.
    """

    name: str
    multiplier: float
    replays: int = 4

    @staticmethod
    def parse(text: str) -> "Logger":
        """Read a logger that is written as `good=1`, or with its replays as `bad=-0.5x4`."""
        match = re.fullmatch(r"([^=]+)=([-+]?\d*\.?\d+)(?:x([1-9]\d{0,3}))?", text.strip())
        if not match:
            raise InputError(f'--logger "{text}": write NAME=MULTIPLIER, or with replays, as in bad=-0.5x4.')
        name, multiplier, replays = match.groups()
        return Logger(name.strip(), float(multiplier), int(replays or Logger.replays))


DEFAULT_LOGGERS = (Logger("good", 1.0), Logger("bad", -0.5))


@dataclass(frozen=True)
class LabelledRows(Columnar):
    """Examples with their features, and with their right actions as a log spells them."""

    features: dict[str, Floats | Column]
    right_actions: Column

    def table(self, more_columns: dict[str, Any]) -> Table:
        """Return the features as a table, followed by some more columns."""
        features = {name: pa.array(cells, from_pandas=True) for name, cells in self.features.items()}
        return pa.table(features | more_columns)


def _label_columns(source: Source, patterns: Sequence[str]) -> list[str]:
    """Return the columns that some names or patterns such as `tag_*` stand for."""
    columns = []
    for pattern in patterns:
        matches = [name for name in source.columns if fnmatchcase(key(name), key(pattern))]
        columns += matches or [column_for(source, pattern, "--labels")]
    return list(dict.fromkeys(columns))


def _right_actions(inspector: Inspector, columns: list[str], task: Task) -> Actions:
    """Read each row's right action from one column, or from a column of 0 and 1 for each label."""
    if len(columns) == 1:
        return task.space.read(inspector, columns[0])
    applies = np.column_stack([inspector.numbers(name) for name in columns])
    for name, values in zip(columns, applies.T, strict=True):
        inspector.reject((values != 0) & (values != 1), name, "{} is not 0 or 1.\nSay if the label applies.")
    rows, codes = np.nonzero(applies == 1)
    return Sets.from_pairs(len(applies), rows, codes, Vocabulary(columns))


def _read(sources: list[Source], columns: list[str], task: Task) -> tuple[LabelledRows, Kinds, Vocabulary]:
    """Read a labelled table, and return its examples, the kinds of its features, and its labels."""
    inspectors, kinds = read_whole(sources, None, columns)
    for name in kinds:
        clashes = key(name) in ROLES or key(name).startswith(("propensity_", "true_"))
        require(not clashes, f'{sources[0].name}: a log gives "{name}" a role. Rename the column.')
    # The log is written with the cells as they came, and so reads back as the same kinds.
    kinds = {name: "category" if kind in ("text", *DATES) else kind for name, kind in kinds.items()}
    parts, vocabularies = [], []
    for inspector in inspectors:
        features = {name: inspector.feature(name, kind) for name, kind in kinds.items()}
        right_actions = _right_actions(inspector, columns, task)
        inspector.insist()
        parts.append(LabelledRows(features, right_actions.texts()))
        vocabularies.append(right_actions.vocabulary)
    labels = Vocabulary.union(vocabularies)
    require(
        2 <= len(labels) <= MOST_CLASSES,
        f"--labels has {len(labels):,} distinct values; a simulation takes from 2 to {MOST_CLASSES:,}.",
    )
    return LabelledRows.join(parts), kinds, labels


def _model_scores(x: Matrix, right_actions: Actions, fitted_rows: Ints) -> Floats:
    """Fit a logistic model for each label on some rows, and return its log-odds in every row.

    A label that never varies in those rows gets its smoothed rate. The result has shape (rows, labels).
    """
    from sklearn.linear_model import LogisticRegression

    applies = np.zeros((x.shape[0], len(right_actions.vocabulary)), bool)
    applies[right_actions.owners(), right_actions.codes] = True
    fitted_x = x[fitted_rows]
    scores = []
    for target in applies[fitted_rows].T:
        if target.all() or not target.any():
            odds = (target.sum() + 0.5) / ((~target).sum() + 0.5)
            scores.append(np.full(x.shape[0], math.log(odds)))
        else:
            model = LogisticRegression(C=3 / x.shape[1], max_iter=500).fit(fitted_x, target)
            scores.append(model.decision_function(x))
    return np.column_stack(scores).astype(float)


@dataclass(frozen=True)
class LabelledWorld:
    """Labelled examples, with the model that the loggers share and the loggers themselves."""

    task: Task
    examples: LabelledRows
    right_actions: Actions
    scores: Floats
    loggers: Sequence[Logger]

    def _distribution(self, logger: Logger, rows: Ints) -> Distribution:
        return self.task.space.distribution(
            logger.multiplier * self.scores[rows], self.right_actions.vocabulary
        )

    def log_of(self, logger: Logger, rows: Ints, rng: np.random.Generator) -> Table:
        """Let one logger decide for these rows, as often as it replays them, and return its log."""
        rows = np.tile(rows, logger.replays)
        drawn = self._distribution(logger, rows).sample(rng.random(len(rows))).actions
        actions = self.task.space.parse(drawn)
        outcome = self.task.outcome(self.task.space.mismatches(actions, self.right_actions[rows]))
        propensities = {
            other.name: self._distribution(other, rows)
            .probability(actions)
            .clip(min=1 / limits.LARGEST_NUMBER)
            for other in self.loggers
        }
        columns = {
            "action": drawn,
            "loss" if self.task.is_loss else "reward": outcome,
            "propensity": propensities[logger.name],
            "logger": [logger.name] * len(rows),
            "group": rows + 1,
        }
        if len(self.loggers) > 1:
            columns |= {f"propensity_{name}": values for name, values in propensities.items()}
        return self.examples[rows].table(columns)

    def value_of(self, logger: Logger, rows: Ints) -> float:
        """Return a logger's exact mean outcome on these rows."""
        mismatches = self._distribution(logger, rows).expected_mismatches(self.right_actions[rows])
        return float(self.task.outcome(mismatches).mean())


def simulate_labels(
    table: Any,
    test: Any,
    patterns: Sequence[str],
    task: Task,
    loggers: Sequence[Logger],
    seed: int,
    encoding: str | None = None,
) -> Simulated:
    """Simulate the log that some loggers would have written on a labelled table.

    Args:
        table: The labelled examples, as a table or files.
        test: The examples of the truth. If None, a quarter of the table is kept back for it.
        patterns: The names of the label columns, which may have wildcards.
        task: Whether one label column holds a class or a set of labels. Several columns are always a set.
        loggers: The logging policies.
        seed: Fixes the split and the draws.
        encoding: The encoding of text files.
    """
    names = {key(logger.name) for logger in loggers}
    require(len(names) == len(loggers), "Give each --logger its own name.")
    sources = open_sources(table, Hints(patterns), encoding=encoding)
    test_sources = [] if test is None else open_sources(test, Hints(patterns), encoding=encoding)
    columns = _label_columns(sources[0], patterns)
    task = truth.LABELS if len(columns) > 1 else task
    examples, kinds, labels = _read(sources + test_sources, columns, task)

    rng = np.random.default_rng(seed)
    size = len(examples.right_actions)
    test_size = sum(len(cells) for source in test_sources for cells in source.cells(columns[0]))
    order = np.append(rng.permutation(size - test_size), np.arange(size - test_size, size))
    seen_rows, truth_rows = np.split(order, [size - (test_size or round(TRUTH_SHARE * size))])
    require(len(seen_rows) >= 10, f"{sources[0].name} has too few rows to simulate a log.")
    fitted_rows, logged_rows = np.split(seen_rows, [round(MODEL_SHARE * len(seen_rows))])

    x = Encoder.fit(examples.features, kinds, size).encode(examples.features, size)
    right_actions = task.space.parse(examples.right_actions).into(labels)
    world = LabelledWorld(
        task, examples, right_actions, _model_scores(x, right_actions, fitted_rows), loggers
    )
    log = pa.concat_tables([world.log_of(logger, logged_rows, rng) for logger in loggers])
    kept_back = examples[truth_rows]
    return Simulated(
        log=log.take(rng.permutation(len(log))),
        truth=kept_back.table({task.column: kept_back.right_actions}),
        loggers={logger.name: world.value_of(logger, truth_rows) for logger in loggers},
        is_loss=task.is_loss,
    )
