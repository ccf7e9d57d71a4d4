"""Feed a loop's learner: with settled decisions, with a log to start from, and with action features."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.data.arrays import Table, is_sparse
from offpolicy.data.cells.kinds import DATES, Kind
from offpolicy.data.ids import Vocabulary
from offpolicy.logs.batches.rows import EXCLUDE, Rows
from offpolicy.logs.loading.contexts import features_for, kinds_of
from offpolicy.logs.log import LogData
from offpolicy.models.encoding.features import Encoder
from offpolicy.online.model.columns import Columns
from offpolicy.online.model.examples import Descriptions, Examples
from offpolicy.online.model.learner import Learner
from offpolicy.online.model.rewards import RewardScale
from offpolicy.online.settled import LOT_ROWS
from offpolicy.online.state import Settings

SAMPLE_ROWS = 2_000
"""The number of recent decisions in which new features are looked for. Until there are so many, each update
learns afresh, since scales from a few decisions would stay poor."""
LOOK_ROWS = 250
"""The most decisions that are learned between two looks at that sample."""
LEAST_EVENTS = 5
"""With fewer unusual rewards than this in the sample, updates learn afresh for up to `LOT_ROWS` decisions."""
START_ROWS = 200_000
"""The most rows of a log that a loop starts from."""
MOST_COMPONENTS = 32
"""The most principal components of the action features."""


class Trainer:
    """Keeps a learner up to date.

    Attributes:
        learner: The learner, or None before any decision is settled.
        descriptions: The features of the actions, if there are any.
        settings: The loop's settings.
        has_start: Whether the learner began with a log.
    """

    def __init__(
        self, learner: Learner | None, descriptions: Descriptions | None, settings: Settings, has_start: bool
    ) -> None:
        is_usable = learner is not None and learner.columns.per_action == settings.per_action
        self.learner = learner if is_usable else None
        self.descriptions = descriptions
        self.settings = settings
        self.has_start = has_start and is_usable
        self._ignored = {EXCLUDE, settings.baseline_key or EXCLUDE}

    def learn(self, new: Examples, latest: Callable[[int], Examples]) -> None:
        """Learn from newly settled decisions. `latest(n)` gives the last n settled ones, with these."""
        if self.learner is not None and self._needs_no_look(self.learner, new):
            self.learner.learn(new, self.descriptions)
            return
        sample = new[-SAMPLE_ROWS:] if len(new) >= SAMPLE_ROWS else latest(SAMPLE_ROWS)
        if self.learner is None or self._is_young(sample) or not self.learner.scale.fits(sample.rewards):
            new = latest(LOT_ROWS)
            self.learner = Learner.first(Columns.first(self.settings.per_action), RewardScale.of(new.rewards))
            self.has_start = False
        self.learner.notice_features(sample, self._ignored)
        self.learner.learn(new, self.descriptions)

    @staticmethod
    def _needs_no_look(learner: Learner, new: Examples) -> bool:
        """Say whether a few decisions can be learned without reading the recent ones again."""
        is_due = learner.rows % LOOK_ROWS + len(new) >= LOOK_ROWS
        return learner.rows >= LOT_ROWS and not is_due and learner.scale.fits(new.rewards)

    def _is_young(self, sample: Examples) -> bool:
        assert self.learner is not None
        events = np.count_nonzero(sample.rewards != np.median(sample.rewards))
        least_rows = SAMPLE_ROWS if events >= LEAST_EVENTS else LOT_ROWS
        return not self.has_start and self.learner.rows < least_rows

    def start_from(self, log: LogData) -> None:
        """Begin with the decisions of a log, in the order of their times."""
        rows = log.without_mixture().sample(START_ROWS, log.without_mixture().everything, seed=0)
        if rows.time is not None:
            rows = rows[np.argsort(rows.time, kind="stable")]
        kinds: dict[str, Kind] = {name: kind for name, kind in log.kinds.items() if kind != "per-action"}
        columns = Columns.first(self.settings.per_action)
        columns.kinds.update({name: kind for name, kind in kinds.items() if name not in self._ignored})
        self.learner = Learner.first(columns, RewardScale.of(rows.reward))
        has_baseline = self.settings.baseline is not None
        weight = float(rows.weight.mean())
        spread_out = rows[np.arange(0, len(rows), len(rows) // (2 * SAMPLE_ROWS) + 1)]
        self.learner.notice_features(_examples(spread_out, log, has_baseline, weight), self._ignored)
        for start in range(0, len(rows), LOT_ROWS):
            lot = _examples(rows[start : start + LOT_ROWS], log, has_baseline, weight)
            self.learner.learn(lot, self.descriptions)
        self.has_start = True


def _examples(rows: Rows, log: LogData, has_baseline: bool, mean_weight: float) -> Examples:
    """Turn the rows of a log into decisions with JSON contexts. Their logger counts as the baseline."""
    contexts: list[dict[str, Any]] = [{} for _ in range(len(rows))]
    for name, kind in log.kinds.items():
        cells = pa.array(rows.contexts.features[name], from_pandas=True).to_pylist()
        for context, cell in zip(contexts, cells, strict=True):
            if kind == "per-action":
                context.update((f"{name}.{entry['name']}", entry["value"]) for entry in cell or ())
            elif kind == "text":
                context[name] = " ".join(entry["name"] for entry in cell or ())
            else:
                context[name] = cell
    if rows.contexts.item is not None:
        for context, item in zip(contexts, rows.contexts.item.texts().to_pylist(), strict=True):
            context[log.roles.columns["item"]] = item
    has_times = rows.contexts.time is not None and any(kind in DATES for kind in log.kinds.values())
    return Examples(
        contexts=contexts,
        times=np.asarray(rows.contexts.time) if has_times else np.full(len(rows), np.nan),
        actions=rows.action.texts().to_pylist(),
        baseline=rows.propensity * has_baseline,
        rewards=rows.reward,
        weights=rows.weight / mean_weight,
    )


def descriptions_of(table: Table) -> Descriptions:
    """Encode a table of action features, and reduce it to its principal components."""
    actions = Vocabulary(table.column(0).combine_chunks())
    features = features_for(actions, table)
    encoded: Any = Encoder.fit(features, kinds_of(table), len(actions), least=2).encode(
        features, len(actions)
    )
    x = np.asarray(encoded.toarray() if is_sparse(encoded) else encoded, float)
    left, sizes, _ = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    kept = np.flatnonzero(sizes > 1e-6 * len(x) ** 0.5)[:MOST_COMPONENTS]
    return Descriptions(actions.tolist(), left[:, kept] * sizes[kept])
