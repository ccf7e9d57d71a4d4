"""The reward model behind the doubly robust estimators."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from offpolicy.data.arrays import Floats, Ints, Matrix
from offpolicy.data.decisions import Decisions, Space
from offpolicy.data.features import Encoder
from offpolicy.data.ids import Vocabulary
from offpolicy.data.log import LogData, Need
from offpolicy.data.pool import Threads
from offpolicy.data.rows import Kinds, Rows
from offpolicy.data.splits import FOLDS, Split
from offpolicy.models import reward
from offpolicy.models.choice import logged, predict
from offpolicy.models.scorer import Scorer
from offpolicy.policies.rule import Outlook

TREE_ROWS = range(500, 1_000_001)
"""Trees need some rows to fit, and are slow to apply to every row of a long log."""
NEGLIGIBLE = 1e-9
"""A probability for which the model is not asked."""


@dataclass(frozen=True)
class Control:
    """A reward model that never predicts a row whose group it was fitted on."""

    space: Space
    split: Split
    by_fold: Mapping[int, Scorer]
    mean: float
    """The reward that it expects of an action which the log never showed."""
    blind: bool
    """Whether it looks at the context alone."""
    residuals: Floats
    """Its errors on the rows that it was cross-fitted on."""

    @staticmethod
    def fit(log: LogData, rows: Rows, kinds: Kinds, blind: bool, seed: int, threads: Threads) -> "Control":
        space, split = Space.fit(log, rows, kinds), Split.of(rows, 0, seed + 3)
        if blind:
            space = Space(
                space.encoder, Vocabulary([""]), np.ones((1, 1), np.float32), Encoder.fit({}, {}, 1)
            )
        data = _decisions(space, split, rows, blind)
        families = reward.linear_family(data, space)
        affordable = log.whole.rows in TREE_ROWS or (log.roles.estimates_propensity and len(rows) >= 200)
        if kinds and affordable and not data.label_sets:
            families += reward.tree_families(data, space, np.random.default_rng(seed))[:1]
        model = reward.blend(reward.cross_fit(families, data, space, threads), data)
        by_fold = {fold: model.without(fold) for fold in range(FOLDS)}
        return Control(space, split, by_fold, float(rows.reward.mean()), blind, rows.reward - model.predicted)

    @property
    def need(self) -> Need:
        return Need(lenient=self.space.encoder.kinds)

    def apply(self, rows: Rows, outlooks: Mapping[str, list[Outlook]]) -> tuple[Floats, dict[str, Floats]]:
        """Its reward for each logged action, and its expectation under each policy."""
        data = _decisions(self.space, self.split, rows, self.blind)
        predicted, expected = np.zeros(len(rows)), {name: np.zeros(len(rows)) for name in outlooks}
        for fold, model in self.by_fold.items():
            if not (inside := data.fold == fold).any():
                continue
            predicted[inside] = predict(model, data[inside], self.space.traits)
            for name, parts in outlooks.items():
                for part in parts:
                    if (ours := inside[part.rows]).any():
                        actions = None if part.actions is None else part.actions[ours]
                        x = data.x[part.rows[ours]]
                        expected[name][part.rows[ours]] = self._expect(model, x, actions, part.shares[ours])
        return predicted, expected

    def _expect(self, model: Scorer, x: Matrix, actions: Ints | None, shares: Floats) -> Floats:
        if actions is None:
            return logged(model.scores(x, self.space.traits, None), shares)
        width = int((shares > NEGLIGIBLE).sum(axis=1).max())
        likeliest = np.argsort(-shares, axis=1)[:, :width]
        actions, shares = (np.take_along_axis(table, likeliest, axis=1) for table in (actions, shares))
        table = model.scores(x, self.space.traits, actions)
        return np.asarray((np.where(actions >= 0, table, self.mean) * shares).sum(axis=1))


def _decisions(space: Space, split: Split, rows: Rows, blind: bool) -> Decisions:
    data = space.decisions(rows, split.fold(rows).clip(max=FOLDS - 1))
    return replace(data, action=np.zeros(len(rows), np.int32), offers=None) if blind else data
