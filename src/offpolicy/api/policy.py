"""The public face of a policy."""

import secrets
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path as FilePath
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.api.reading import Demos, Log, Names, Path, names, usable
from offpolicy.data.arrays import Floats, Table
from offpolicy.data.contexts import read_action_features, read_actions, read_contexts
from offpolicy.data.hashing import uniform
from offpolicy.data.ids import Ids
from offpolicy.data.log import Need
from offpolicy.data.output import whole_file
from offpolicy.data.rows import Contexts
from offpolicy.data.sources.opening import open_sources
from offpolicy.data.sources.tables import column_of
from offpolicy.data.survey import present
from offpolicy.errors import InputError, require
from offpolicy.policies import file
from offpolicy.policies.embedding import Embedding
from offpolicy.policies.rule import Picks, Rule
from offpolicy.policies.scored import Scored

Pick = Callable[[Rule, Contexts], Iterator[Picks]]


def best(k: int) -> Pick:
    require(k >= 1, "--top must be at least 1.")
    return lambda rule, contexts: rule.top(contexts, k)


def drawn(seed: int | None) -> Pick:
    """A row's draw depends on its number and the seed alone, not on how the rows are batched."""
    salt = secrets.randbits(62) if seed is None else seed
    return lambda rule, contexts: rule.sample(contexts, uniform(contexts.number, salt))


def every(rule: Rule, contexts: Contexts) -> Iterator[Picks]:
    return rule.probabilities(contexts)


class Policy:
    """A probability over actions for each context, from `learn` or `load`.

    `contexts` is a path, a pandas, Polars or Arrow table, or a list of dicts. Extra columns are ignored.
    """

    def __init__(self, saved: file.Saved, name: str = "the policy") -> None:
        self._saved, self._name = saved, name

    def __repr__(self) -> str:
        rule = self._saved.rule
        return (
            f"Policy({self._saved.method}, {len(rule.actions):,} "
            f"{'labels' if rule.label_sets else 'actions'})"
        )

    @property
    def actions(self) -> list[str]:
        """The ids of the actions, or labels, that it knows."""
        return self._saved.rule.actions.tolist()

    def save(self, path: Path) -> None:
        with whole_file(path) as scratch:
            file.write(self._saved, scratch)

    def top(self, contexts: Any, k: int = 1, *, keep: Names = (), action_features: Any = None) -> Table:
        """The k most probable actions of each row, best first: `row` (from 1), `action`, `probability`."""
        return pa.concat_tables(self._predict(contexts, best(k), names(keep), action_features))

    def sample(
        self, contexts: Any, seed: int | None = None, *, keep: Names = (), action_features: Any = None
    ) -> Table:
        """One draw for each row; its `probability` is the propensity to log. Fresh unless seeded."""
        return pa.concat_tables(self._predict(contexts, drawn(seed), names(keep), action_features))

    def probabilities(self, contexts: Any, *, keep: Names = (), action_features: Any = None) -> Table:
        """Every action with a probability above zero; for label sets, each label's chance of being on."""
        return pa.concat_tables(self._predict(contexts, every, names(keep), action_features))

    def probability(self, contexts: Any, actions: Any, *, action_features: Any = None) -> Floats:
        """Of one action for each row, as a NumPy array."""
        rule, column = self._rule(action_features), column_of(actions)
        given, parts, count = read_actions(column, rule.label_sets), [np.zeros(0)], 0
        for batch, _ in read_contexts(
            open_sources(contexts, expected=rule.schema.required(), keeps_blanks=True), rule.schema
        ):
            count += len(batch)
            if count <= len(column):
                parts.append(rule.probability(batch, given[batch.number]))
        require(
            count == len(column),
            f"There are {count:,} contexts but {len(column):,} actions. Give one for each row.",
        )
        return np.concatenate(parts)

    def stream(self, item: str, n: int = 20, seed: int = 0) -> list[str]:
        """The next n items, each drawn after the one before. None comes twice while others are on offer."""
        require(n >= 0, "-n must not be negative.")
        rule = self._embedding("stream")
        self._warn_without_offers("A stream has none, and plays nothing twice")
        return list(rule.stream(str(item), n, np.random.default_rng(abs(seed))))

    def vectors(self, domain: str | None = None) -> dict[str, Floats]:
        """Each id's learned vector in the domain "log" or "demos"; by default the log's, if there was one."""
        rule = self._embedding("vectors")
        domain = domain or list(rule.vectors)[-1]
        require(
            domain in rule.vectors,
            f'This policy has vectors for {" and ".join(rule.vectors)}, not for "{domain}".',
        )
        return dict(zip(self.actions, rule.vectors[domain].copy(), strict=False))

    def log_likelihood(self, log: Log | Demos) -> float:
        """The mean of log P(action, reward | item) over a log, or of log P(action | item) over demos.

        These are the paper's eq. 1 and 3, over all items and at temperature 1. A reward counts as +1 if
        it is above the mean of the log that the policy learned from, and otherwise as -1. A policy that
        holds no such mean uses this log's.
        """
        rule = self._embedding("log_likelihood")
        if isinstance(log, Demos):
            pairs = (
                rule.actions.translate(log._data.items, codes)
                for codes in (log._data.context, log._data.action)
            )
            return float(rule.tables.log_likelihoods(next(pairs), next(pairs)).mean())
        data, total = usable(log, None, None), 0.0
        require(data.has_items, "log_likelihood needs a log with an item column.")
        mean = data.whole.reward / data.whole.weight if rule.mean_reward is None else rule.mean_reward
        for rows in (rows for piece in data.pieces for rows in data.reader.read(piece, Need())):
            assert rows.contexts.item is not None and isinstance(rows.action, Ids)
            sign = np.where(rows.reward > mean, 1.0, -1.0)
            items, actions = rows.contexts.item.into(rule.actions), rows.action.into(rule.actions)
            total += rows.weight @ rule.tables.log_likelihoods(items.codes, actions.codes, sign)
        return float(total / data.whole.weight)

    def _warn_without_offers(self, lack: str) -> None:
        if self._saved.within_offers:
            message = (
                f"{self._name} was learned and judged among each row's eligible actions. {lack}, "
                "so the verdict does not cover these choices."
            )
            warnings.warn(message, stacklevel=3)

    def _embedding(self, what: str) -> Embedding:
        if not isinstance(self._saved.rule, Embedding):
            raise InputError(
                f"{what} needs an embedding policy, learned from demos or from a log with an item column."
            )
        return self._saved.rule

    def _rule(self, action_features: Any, encoding: str | None = None) -> Rule:
        rule = self._saved.rule
        if action_features is None:
            return rule
        if not (isinstance(rule, Scored) and rule.space.trait_encoder.kinds):
            raise InputError("This policy was learned without --action-features, so it cannot use them.")
        kinds = rule.space.trait_encoder.kinds
        return rule.with_actions(read_action_features(action_features, rule.schema.action, encoding, kinds))

    def _predict(
        self,
        contexts: Any,
        pick: Pick,
        keep: Sequence[str],
        action_features: Any,
        format: str | None = None,
        encoding: str | None = None,
    ) -> Iterator[Table]:
        """At least one table."""
        rule, empty = self._rule(action_features, encoding), True
        sources = open_sources(
            contexts,
            format=format,
            encoding=encoding,
            expected=[*rule.schema.required(), *keep],
            keeps_blanks=True,
        )
        if not all(present(source, [rule.schema.eligible or "eligible", "eligible"]) for source in sources):
            self._warn_without_offers(f'These contexts have no column "{rule.schema.eligible}"')
        titles = {name: f"{name}_kept" if name in ("row", "action", "probability") else name for name in keep}
        for batch, kept in read_contexts(sources, rule.schema, keep):
            for picks in pick(rule, batch):
                own = {
                    "row": batch.number[picks.rows] + 1,
                    "action": picks.actions,
                    "probability": picks.probability,
                }
                empty = False
                yield pa.table(own | {titles[name]: column.take(picks.rows) for name, column in kept.items()})
        if empty:
            fields = [("row", pa.int64()), ("action", pa.string()), ("probability", pa.float64())]
            yield pa.schema(fields + [(title, pa.string()) for title in titles.values()]).empty_table()

    def _for_log(self, action_features: Table | None) -> file.Saved:
        """With the features that a log gives of its actions, if the policy can use them."""
        rule = self._saved.rule
        if not isinstance(rule, Scored) or action_features is None or rule.spelled:
            return self._saved
        kinds = rule.space.trait_encoder.kinds
        if not kinds:
            return self._saved
        table = read_action_features(action_features, action_features.column_names[0], None, kinds)
        return replace(self._saved, rule=rule.with_actions(table))


def load(path: Path) -> Policy:
    """Open a policy file. Nothing in it is unpickled or run."""
    return Policy(file.read(FilePath(path), str(path)), str(path))
