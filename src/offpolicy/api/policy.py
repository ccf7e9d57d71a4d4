"""The public face of a policy."""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path as FilePath
from typing import Any

import numpy as np
import pyarrow as pa

from offpolicy.actions.base import ChosenActions
from offpolicy.api.coverage import Coverage
from offpolicy.api.predictions import one_for_each_row
from offpolicy.api.reading import Demos, Log, Path, usable
from offpolicy.api.replacing import POLICY, check_kind, check_successor
from offpolicy.data import limits
from offpolicy.data.arrays import Column, Floats, Table
from offpolicy.data.cells.parse import Kinds
from offpolicy.data.hashing import uniform
from offpolicy.data.notices import listed
from offpolicy.data.output import whole_file
from offpolicy.data.sources.base import Source, key
from offpolicy.data.sources.opening import Hints, open_sources
from offpolicy.data.sources.tables import column_of
from offpolicy.errors import InputError, require, warn
from offpolicy.logs.batches.histories import HISTORY
from offpolicy.logs.batches.rows import Contexts
from offpolicy.logs.columns.roles import require_features
from offpolicy.logs.loading.contexts import read_action_features, read_by_source, read_contexts
from offpolicy.logs.log import NeededColumns
from offpolicy.models.encoding.ordinal import ORDINAL_PREFIX
from offpolicy.models.scoring.embedding import Queries
from offpolicy.options.declare import Names, names
from offpolicy.policies import file, slates
from offpolicy.policies.embedding import Embedded, EmbeddingScorer, stream
from offpolicy.policies.features import FeatureScorer
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.policies.quick import QuickDecider

Pick = Callable[[StochasticPolicy, Contexts], Iterator[ChosenActions]]


def _check_length(policy: StochasticPolicy, length: int) -> None:
    require(
        policy.space.has_eligible_actions,
        "A slate is made of single items, so --top does not go with this policy.",
    )
    require(1 <= length <= limits.POSITIONS, f"--top must be from 1 to {limits.POSITIONS} for a slate.")


def best(k: int) -> Pick:
    require(k >= 1, "--top must be at least 1.")

    def pick(policy: StochasticPolicy, contexts: Contexts) -> Iterator[ChosenActions]:
        if not policy.space.is_slate:
            return policy.top(contexts, k)
        _check_length(policy, k)
        return iter([slates.best(policy, contexts, k)])

    return pick


def check_exploring(policy: StochasticPolicy, explore: float, has_offers: bool) -> None:
    require(0 <= explore <= 1, f"--explore is a share of the decisions, from 0 to 1, not {explore}.")
    require(
        has_offers or len(policy.actions) or not explore,
        "To explore, a function needs the list of its actions: as_policy(function, actions=[...]).",
    )


def drawn(seed: int | None, explore: float = 0.0, top: int | None = None) -> Pick:
    """A row's draw depends on its number and the seed alone, not on how the rows are batched."""
    salt = secrets.randbits(62) if seed is None else seed

    def pick(policy: StochasticPolicy, contexts: Contexts) -> Iterator[ChosenActions]:
        check_exploring(
            policy, explore, contexts.eligible is not None and bool(contexts.eligible.sizes.all())
        )
        draws = uniform(contexts.number, salt)
        if top is None and not policy.space.is_slate:
            return policy.sample(contexts, draws, explore)
        require(policy.budget is None, "This policy keeps to a budget for one action, so it draws no slates.")
        _check_length(policy, length := policy.schema.positions if top is None else top)
        return iter([slates.drawn(policy, contexts, length, draws, explore)])

    return pick


def every(policy: StochasticPolicy, contexts: Contexts) -> Iterator[ChosenActions]:
    return policy.probabilities(contexts)


@dataclass(frozen=True)
class Choice:
    """One decision. Log its propensity with it."""

    action: Any
    """An id as text, or an amount; of a slate, the first item."""
    propensity: float
    actions: tuple[str, ...] = ()
    """Of a slate, from the top."""
    propensities: tuple[float, ...] = ()
    """Each given the items above."""


class Policy:
    """A probability over actions for each context, from `learn`, `load` or `as_policy`.

    `contexts` is a path, a pandas, Polars or Arrow table, or a list of dicts. Extra columns are ignored.
    """

    def __init__(
        self,
        saved: file.StoredPolicy,
        name: str = "the policy",
        own_file: FilePath | None = None,
        baseline_file: FilePath | None = None,
    ) -> None:
        self._saved, self._name = saved, name
        self._file, self._baseline_file = own_file, baseline_file

    def __repr__(self) -> str:
        policy = self._saved.policy
        return f"Policy({self._saved.method}, {len(policy.actions):,} {policy.space.entry}s)"

    @property
    def actions(self) -> list[str]:
        """The ids of the actions, or labels, that it knows."""
        return self._saved.policy.actions.tolist()

    @property
    def decision(self) -> str | None:
        """The decision that it got when it was learned: None if it had no test, or its file does not say."""
        return None if self._saved.decision == file.UNKNOWN else self._saved.decision

    def save(self, path: Path, *, force: bool = False) -> None:
        """Write the policy to a file.

        Unless `force` is given, it replaces only another policy; and one that shipped, or that was its
        baseline, only if it ships itself.
        """
        if not force:
            target = FilePath(path)
            check_kind(target, POLICY)
            check_successor(target, self.decision, is_baseline=target.resolve() == self._baseline_file)
        with whole_file(path) as scratch:
            file.write(self._saved, scratch)

    def predict(
        self, contexts: Any, *, seed: int = 0, action_features: Any = None, force: bool = False
    ) -> Any:
        """Choose each row's action as the policy was judged: its first choice, or a repeatable draw.

        For a pandas table it gives a Series on the same index, and otherwise an array. Whole numbers come
        back as such, and a slate as a list. Contexts that the verdict does not cover are refused, here and
        in the other methods, unless `force` is given.
        """
        picks = pa.concat_tables(self._predict(contexts, self._as_judged(seed), (), action_features, force))
        return one_for_each_row(picks, self._saved.policy.actions, contexts)

    def _as_judged(self, seed: int) -> Pick:
        return drawn(seed) if self._saved.needs_draws else best(self._saved.policy.schema.positions or 1)

    def top(
        self, contexts: Any, k: int = 1, *, keep: Names = (), action_features: Any = None, force: bool = False
    ) -> Table:
        """The k most probable actions of each row, best first: `row` (from 1), `action`, `probability`.

        A slate policy gives its best slate of k items, with their `position`.
        """
        self._warn_of_ties()
        return pa.concat_tables(self._predict(contexts, best(k), names(keep), action_features, force))

    def sample(
        self,
        contexts: Any,
        seed: int | None = None,
        *,
        top: int | None = None,
        explore: float = 0.0,
        keep: Names = (),
        action_features: Any = None,
        force: bool = False,
    ) -> Table:
        """One draw for each row; its `probability` is the propensity to log. Fresh unless seeded.

        `explore` is the share of the rows that get a random eligible action, within any budget.
        With `top`, or from a slate policy, it draws a slate; each probability is then given the items above.
        """
        return pa.concat_tables(
            self._predict(contexts, drawn(seed, explore, top), names(keep), action_features, force)
        )

    def decide(
        self,
        context: Mapping[str, Any],
        eligible: Any = None,
        explore: float = 0.0,
        *,
        top: int | None = None,
        seed: int | None = None,
    ) -> Choice:
        """Like `sample`, for one context and much faster. Any thread may call it."""
        if not isinstance(context, Mapping):
            raise InputError(f"decide takes one context as a dict, not a {type(context).__name__}.")
        policy = self._saved.policy
        if eligible is None:
            eligible = context.get(policy.schema.eligible or "eligible", context.get("eligible"))
        elif not isinstance(eligible, str):
            eligible = list(eligible)
            require(
                eligible, "eligible= is empty, so there is nothing to choose. Pass None for every action."
            )
        draw = secrets.randbits(53) * 2.0**-53 if seed is None else float(uniform(np.zeros(1, int), seed)[0])
        plain = isinstance(eligible, list) or (eligible is None and not self._saved.within_eligible)
        if (
            self._quick
            and plain
            and top is None
            and 0 <= explore <= 1
            and (made := self._quick.decide(context, eligible, explore, draw))
        ):
            return Choice(*made)
        require(
            eligible is None or policy.space.has_eligible_actions,
            "eligible= does not apply to this kind of action.",
        )
        eligible_cell = {} if eligible is None else {policy.schema.eligible or "eligible": eligible}
        row = {**context, **eligible_cell} or {"propensity": None}
        picks = self.sample([row], seed, top=top, explore=explore, force=True)
        actions, chances = (tuple(picks[name].to_pylist()) for name in ("action", "probability"))
        return Choice(
            actions[0], chances[0], *((actions, chances) if "position" in picks.column_names else ())
        )

    @cached_property
    def _quick(self) -> QuickDecider | None:
        return QuickDecider.of(self._saved.policy)

    def probabilities(
        self, contexts: Any, *, keep: Names = (), action_features: Any = None, force: bool = False
    ) -> Table:
        """Every action with a probability above zero; for label sets, each label's chance of being on."""
        return pa.concat_tables(self._predict(contexts, every, names(keep), action_features, force))

    def expected(
        self, contexts: Any, *, keep: Names = (), action_features: Any = None, force: bool = False
    ) -> Table:
        """Each eligible action's expected reward, or loss, before costs: `row`, `action`, `expected`."""
        return pa.concat_tables(self._expected(contexts, names(keep), action_features, force))

    @cached_property
    def _rewards(self) -> "Policy":
        rewards = self._saved.reward_policy(self._name)
        return Policy(file.StoredPolicy(rewards, self._saved.method, scales=self._saved.scales), self._name)

    def _expected(
        self,
        contexts: Any,
        keep: Sequence[str],
        action_features: Any,
        force: bool,
        format: str | None = None,
        encoding: str | None = None,
    ) -> Iterator[Table]:
        return self._rewards._predict(
            contexts, StochasticPolicy.scores, keep, action_features, force, format, encoding, "expected"
        )

    def probability(self, contexts: Any, actions: Any, *, action_features: Any = None) -> Floats:
        """Of one action for each row, as a NumPy array.

        For an amount it is the density, and for a slate the chance of the top position.
        """
        policy, column = self._with(action_features), column_of(actions)
        given, parts, count = policy.space.parse(column), [np.zeros(0)], 0
        for batch, _ in self._read(policy, self._open(contexts), (), None):
            count += len(batch)
            if count <= len(column):
                parts.append(policy.probability(batch, given[batch.number]))
        require(
            count == len(column),
            f"There are {count:,} contexts but {len(column):,} actions. Give one for each row.",
        )
        return np.asarray(np.concatenate(parts) / policy.space.units(given))

    def stream(
        self, item: str, n: int = 20, seed: int = 0, *, context: Mapping[str, Any] | None = None
    ) -> list[str]:
        """The next n items, each drawn after those before. None comes twice while others are on offer.

        `context` may give the listener's features, and the `history` before this item.
        """
        require(n >= 0, "The length of a stream must not be negative.")
        self._embedding("stream")
        if self._saved.within_eligible:
            warn(
                f"{self._name} was learned and judged among each row's eligible actions. A stream has none, "
                "and plays nothing twice, so the verdict does not cover these choices."
            )
        policy, given = self._saved.policy, {key(name): value for name, value in (context or {}).items()}
        schema = replace(policy.schema, eligible=None, history=policy.schema.history or HISTORY)
        taken = [*schema.features, *schema.history_names, *filter(None, [schema.time])]
        if unused := [name for name in context or () if key(name) not in map(key, taken)]:
            warn(f"{self._name} does not use {listed(unused)}. It looks at {listed(taken)}.")
        row = dict.fromkeys(schema.features) | {
            name: given[key(name)] for name in taken if key(name) in given
        }
        ((start, _),) = read_contexts(self._open([row | {str(schema.item): str(item)}]), schema)
        return list(stream(policy, start, n, np.random.default_rng(abs(seed))))

    def vectors(self, domain: str | None = None) -> dict[str, Floats]:
        """Each id's learned vector in the domain "log" or "demos"; by default the log's, if there was one."""
        vectors = self._embedding("vectors").vectors
        domain = domain or list(vectors)[-1]
        require(
            domain in vectors, f'This policy has vectors for {" and ".join(vectors)}, not for "{domain}".'
        )
        return dict(zip(self.actions, vectors[domain].copy(), strict=False))

    def log_likelihood(self, log: Log | Demos) -> float:
        """The mean of log P(action, reward | item) over a log, or of log P(action | item) over demos.

        These are the paper's eq. 1 and 3, over all items and at temperature 1. A reward counts as +1 if
        it is above the mean of the log that the policy learned from, and otherwise as -1. A policy that
        holds no such mean uses this log's.
        """
        scorer = self._embedding("log_likelihood")
        if isinstance(log, Demos):
            history = log._data.histories(scorer.items)
            queries = Queries(history.plays, history.codes(scorer.tables.memory))
            action = scorer.items.translate(log._data.items, log._data.action)
            return float(scorer.tables.log_conditional(queries, action).mean())
        data, total = usable(log, None, None), 0.0
        require(data.has_items, "log_likelihood needs a log with an item column.")
        mean = data.whole.reward / data.whole.weight if scorer.mean_reward is None else scorer.mean_reward
        schema = self._saved.policy.schema
        for source in log._sources:
            require_features(source, schema.features, "The policy was learned with it.")
        for rows in (
            rows for piece in data.pieces for rows in data.reader.read(piece, NeededColumns(schema.features))
        ):
            action, liked = rows.action.into(scorer.items).codes, np.where(rows.reward > mean, 1.0, -1.0)
            total += rows.weight @ scorer.tables.log_joint(scorer.queries(rows.contexts), action, liked)
        return float(total / data.whole.weight)

    def _warn_of_ties(self) -> None:
        if self._saved.needs_draws and self._saved.policy.budget is not None:
            warn(f"A ranking does not keep to the budget of {self._name}. Plain predict does, by drawing.")

    def _embedding(self, what: str) -> EmbeddingScorer:
        if not isinstance(scorer := self._saved.policy.scorer, EmbeddingScorer):
            raise InputError(
                f"{what} needs an embedding policy, learned from demos or from a log with an item column."
            )
        return scorer

    @property
    def _action_kinds(self) -> Kinds:
        """Of the features of the actions that it uses."""
        scorer = self._saved.policy.scorer
        if isinstance(scorer, Embedded) and scorer.descriptions:
            return scorer.descriptions.catalogue.encoder.kinds
        kinds = scorer.encoding.action_encoder.kinds if isinstance(scorer, FeatureScorer) else {}
        return {} if all(name.startswith(ORDINAL_PREFIX) for name in kinds) else kinds

    def _with(
        self, action_features: Any, encoding: str | None = None, column: str | None = None
    ) -> StochasticPolicy:
        policy = self._saved.policy
        if action_features is None:
            return policy
        if not self._action_kinds or not isinstance(policy.scorer, FeatureScorer | Embedded):
            raise InputError("This policy was learned without --action-features, so it cannot use them.")
        schema = policy.schema
        table = read_action_features(
            action_features, column or schema.action, encoding, self._action_kinds, schema.item
        )
        return replace(policy, scorer=policy.scorer.with_actions(table))

    def _open(
        self, contexts: Any, keep: Sequence[str] = (), format: str | None = None, encoding: str | None = None
    ) -> list[Source]:
        policy = self._saved.policy
        spelled = isinstance(policy.scorer, FeatureScorer) and policy.scorer.spelled
        hints = Hints([*policy.schema.names, *keep], keeps_blanks=True, lists_actions=spelled)
        return open_sources(contexts, hints, format=format, encoding=encoding)

    def _read(
        self,
        policy: StochasticPolicy,
        sources: Sequence[Source],
        keep: Sequence[str],
        coverage: Coverage | None,
    ) -> Iterator[tuple[Contexts, dict[str, Column]]]:
        """With one warning for each thing that was passed over, and for each column that has drifted."""
        for notice in (one for source in sources for one in source.notices):
            warn(notice.message)
        said: set[str] = set()
        for source, batch, kept in read_by_source(sources, policy.schema, keep):
            if coverage:
                coverage.check(source, batch)
            for name, message in policy.scorer.drift(batch).items():
                if name not in said:
                    said.add(name)
                    warn(message)
            yield batch, kept

    def _predict(
        self,
        contexts: Any,
        pick: Pick,
        keep: Sequence[str],
        action_features: Any,
        force: bool,
        format: str | None = None,
        encoding: str | None = None,
        title: str = "probability",
    ) -> Iterator[Table]:
        """At least one table."""
        policy, empty = self._with(action_features, encoding), True
        sources = self._open(contexts, keep, format, encoding)
        if not all(source.present([policy.schema.eligible or "eligible", "eligible"]) for source in sources):
            is_limited = isinstance(policy.scorer, EmbeddingScorer) and policy.scorer.support is not None
            if is_limited and len(policy.actions) > len(self._saved.policy.actions):
                warn(
                    f"{self._name} plays only the pairs that its log had, so the new items will not come up. "
                    'List them in a column "eligible", or learn with `--support all`.'
                )
        titles = {name: f"{name}_kept" if name in ("row", "action", title) else name for name in keep}
        for batch, kept in self._read(policy, sources, keep, Coverage(self._saved, self._name, force)):
            for picks in pick(policy, batch):
                own = {
                    "row": batch.number[picks.rows] + 1,
                    "action": picks.actions,
                    title: picks.probability,
                }
                own |= {"position": picks.position} if isinstance(picks, slates.Placed) else {}
                titles |= {name: f"{name}_kept" for name in own if name in titles}
                empty = False
                yield pa.table(own | {titles[name]: column.take(picks.rows) for name, column in kept.items()})
        if empty:
            fields = [("row", pa.int64()), ("action", pa.string()), (title, pa.float64())]
            yield pa.schema(fields + [(name, pa.string()) for name in titles.values()]).empty_table()

    def _for_log(self, action_features: Table | None) -> StochasticPolicy:
        """With the features that a log gives of its actions, if the policy can use them."""
        scorer = self._saved.policy.scorer
        if (
            action_features is None
            or not self._action_kinds
            or (isinstance(scorer, FeatureScorer) and scorer.spelled)
        ):
            return self._saved.policy
        return self._with(action_features, column=action_features.column_names[0])


def load(path: Path) -> Policy:
    """Open a policy file. Nothing in it is unpickled or run."""
    return Policy(file.read(FilePath(path), str(path)), str(path), FilePath(path).resolve())
