"""Policies that score the next item by a dot product with the current one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import logsumexp

from offpolicy.data.arrays import Floats, Ints, blocks
from offpolicy.data.contexts import Schema
from offpolicy.data.ids import Ids, Sets, Vocabulary
from offpolicy.data.rows import Contexts
from offpolicy.models.linear import products
from offpolicy.policies.one_of_k import OneOfK, Score, draw


@dataclass(frozen=True)
class Tables:
    """s(i, j) = context[i]·action[j] + bias[j] + repeat·[i = j].

    Each table has a last row for an id that was never seen, which the code -1 finds.
    """

    context: Floats
    action: Floats
    bias: Floats
    repeat: float

    def scores(self, items: Ints, actions: Ints | None, sign: Floats | float = 1.0) -> Floats:
        """`sign` is the reward of the paper's eq. 2, which multiplies all but the bias."""
        signs = np.broadcast_to(np.asarray(sign, np.float32), items.shape)[:, None]
        left, repeat = self.context[items] * signs, self.repeat * signs
        if actions is not None:
            same = (actions == items[:, None]) & (actions >= 0)
            return np.asarray(products(left, self.action, actions) + self.bias[actions] + repeat * same)
        scores = left @ self.action[:-1].T
        scores += self.bias[:-1]
        known = np.flatnonzero(items >= 0)
        scores[known, items[known]] += repeat[known, 0]
        return np.asarray(scores)

    def log_likelihoods(self, items: Ints, actions: Ints, sign: Floats | None = None) -> Floats:
        """log P(j | i) of eq. 3 or, given rewards of ±1, log P(j, r | i) of eq. 1."""
        contexts, place = np.unique(items, return_inverse=True)
        totals = np.full(len(contexts), -np.inf)
        for rows in blocks(len(contexts), len(self.bias)):
            for reward in (1.0,) if sign is None else (1.0, -1.0):
                totals[rows] = np.logaddexp(
                    totals[rows], logsumexp(self.scores(contexts[rows], None, reward), axis=1)
                )
        signs = np.ones(len(items)) if sign is None else sign
        chosen = [
            self.scores(items[rows], actions[rows, None], signs[rows])[:, 0]
            for rows in blocks(len(items), 16)
        ]
        return np.asarray(np.concatenate(chosen) - totals[place])


@dataclass(eq=False)
class Embedding(OneOfK):
    schema: Schema
    actions: Vocabulary
    tables: Tables
    temperature: float = 1.0
    support: Sets | None = None
    """For each item, and last for an unknown one, the actions that it may be followed by; empty for any."""
    vectors: Mapping[str, Floats] = field(default_factory=dict)
    """By domain, for users to look at; no score depends on them."""
    mean_reward: float | None = None
    """Of the log that it learned from: a reward above it counted as +1, any other as -1."""
    scores_unknown = True

    def _items(self, contexts: Contexts) -> Ints:
        assert contexts.item is not None
        return contexts.item.into(self.actions).codes

    def scorer(self, contexts: Contexts) -> Score:
        items = self._items(contexts)

        def score(rows: Ints, offers: Ints | None) -> Floats:
            scores = self.tables.scores(items[rows], offers)
            scores /= self.temperature
            return scores

        return score

    def default_offers(self, contexts: Contexts) -> Sets | None:
        return None if self.support is None else self.support[self._items(contexts)]

    def stream(self, item: str, length: int, rng: np.random.Generator) -> Iterator[str]:
        """Nothing comes twice while the policy has anything else to offer; a sharp one would soon loop."""
        played = [self.actions.code(item)]
        for _ in range(length):
            contexts = Contexts(np.zeros(1, int), item=Ids(np.array(played[-1:]), self.actions))
            (part,) = next(self.choices(contexts))
            codes = part.code_at(np.zeros(1, int), np.arange(part.scores.shape[1]))
            fresh = np.where(np.isin(codes, played), -np.inf, part.scores)
            scores = fresh if np.isfinite(fresh).any() else part.scores
            played.append(
                int(codes[draw(np.exp(scores - scores.max(), dtype=float), rng.random((1, 1)))[0, 0]])
            )
            yield self.actions[played[-1]]

    def record(self) -> dict[str, Any]:
        return {
            "kind": "embedding",
            "actions": self.actions.tolist(),
            "tables": vars(self.tables),
            "temperature": self.temperature,
            "support": self.support and {"offsets": self.support.offsets, "codes": self.support.codes},
            "vectors": dict(self.vectors),
            "mean_reward": self.mean_reward,
        }

    @staticmethod
    def restore(schema: Schema, record: Mapping[str, Any]) -> "Embedding":
        actions, tables, listed = Vocabulary(record["actions"]), Tables(**record["tables"]), record["support"]
        support = listed and Sets(listed["offsets"], listed["codes"], actions)
        rows = {
            len(table) for table in (tables.context, tables.action, tables.bias, *record["vectors"].values())
        }
        fits = rows == {len(actions) + 1} and record["temperature"] > 0 and schema.item
        if support is not None:
            ends = support.offsets[[0, -1]].tolist() == [0, len(support.codes)] and (support.sizes >= 0).all()
            fits = (
                fits
                and ends
                and len(support.sizes) in rows
                and np.isin(support.codes, range(len(actions))).all()
            )
        if not fits:
            raise ValueError("its parts do not fit together")
        return Embedding(
            schema,
            actions,
            tables,
            record["temperature"],
            support,
            record["vectors"],
            record.get("mean_reward"),
        )
