"""The public class `Loop`, and its status."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path as FilePath
from threading import Lock
from typing import Any, ClassVar, Literal, Self

import pyarrow as pa

from offpolicy.api import loop_setup
from offpolicy.api.deciding import Choice
from offpolicy.api.json_values import json_contexts, json_value, seconds_of
from offpolicy.api.predictions import is_pandas
from offpolicy.api.reading import Path
from offpolicy.api.shown import Shown, TableLayout
from offpolicy.data import limits
from offpolicy.data.arrays import Table
from offpolicy.data.sources.tables import is_column
from offpolicy.errors import InputError, require, warn
from offpolicy.online import wording
from offpolicy.online.recorder import Recorder
from offpolicy.online.requests import ID_LETTERS, Job, RefusedError, RewardRequest
from offpolicy.online.settled import last_arrivals, late_arrivals
from offpolicy.online.state import LoopState
from offpolicy.online.status import LoopFacts, Recent, TrafficFacts, facts_of
from offpolicy.online.store import Store
from offpolicy.online.updating import LOCK_TIMEOUT, Update
from offpolicy.options.declare import Names, from_arguments
from offpolicy.options.docstrings import documented, inherits_attributes
from offpolicy.options.looping import LoopOptions
from offpolicy.reporting import summary

TIME_ARGUMENT = (
    'When it happens, for replays and tests: a datetime, text such as "2026-03-31 14:05", or seconds since '
    "1970. A time without a zone is in UTC. By default it is now."
)
"""The description of the parameter `time`."""
SHOWN_ROWS = 8
"""The most versions, and the most actions, that a status prints."""
TRAFFIC_COLUMNS = ("share", "decisions", "settled", "mean_reward")
"""The columns of a table of versions or of actions."""


@inherits_attributes
@dataclass(frozen=True, kw_only=True)
class LoopChoice(Choice):
    """One decision, as `Loop.decide` returns it. It is in the journal already.

    Attributes:
        id: The id under which to send its reward.
        logger: The name of the version that made it.
    """

    id: str
    logger: str


@inherits_attributes
@dataclass(frozen=True, repr=False)
class LoopStatus(Shown, LoopFacts):
    """The result of `Loop.status`: whether the loop beats its baseline, and where its traffic goes."""

    _tables: ClassVar = {
        "actions": TableLayout(TRAFFIC_COLUMNS, "action"),
        "versions": TableLayout(TRAFFIC_COLUMNS, "version"),
        "timeline": TableLayout(("time", *TRAFFIC_COLUMNS, "lift", "lift_interval")),
    }

    def _summary(self) -> summary.Summary:
        sentences = summary.sentences(
            f"{wording.verdict(self)}. {wording.lift_sentence(self)}",
            wording.traffic_sentence(self),
            f"Of {self.decisions:,} decisions, {self.awaited:,} still await their rewards.",
        )
        cautions = [summary.Sentence(text, tone="caution") for text in wording.cautions(self)]
        parts: list[summary.Sentence | summary.Grid] = [*sentences, *cautions]
        if self.decisions:
            parts.append(_grid("latest versions", list(self.versions.items())[-SHOWN_ROWS:]))
            parts.append(_grid("most taken actions", list(self.actions.items())[:SHOWN_ROWS]))
        return summary.Summary(parts)

    def to_pandas(self, field: Literal["actions", "versions", "timeline"] = "actions") -> Any:
        """Return one of the fields that hold several records as a table.

        Args:
            field: The field to give.

        Returns:
            A pandas DataFrame with a row for each action, version or stretch of time.
        """
        return self._frame(field)


def _grid(title: str, entries: Sequence[tuple[str, TrafficFacts]]) -> summary.Grid:
    rows = [
        [name, f"{facts.share:.1%}", f"{facts.decisions:,}", wording.amount(facts.mean_reward)]
        for name, facts in entries
    ]
    return summary.Grid([title, "share", "decisions", "mean reward"], "lrrr", rows)


class Loop:
    """A contextual bandit that learns as it decides, and bounds what it may lose to a baseline.

    It needs no log to begin with. Every decision and reward is on disk in its journal before the call
    returns, and a loop that is opened on that journal goes on where the last one stopped. The journal is a
    log for `learn` and `evaluate`. Any thread may call a loop, and several processes may share a journal.

    Args:
        journal: The journal's file. It is made if it is new.
        actions: The actions to choose among, unless a context lists its eligible ones. By default those that
            the journal has, or else the baseline's.
        baseline: Today's system: a `Policy`, the path of its file, or a function or model; or one of the
            names "uniform", "always:ACTION", "python:MODULE:NAME" and "action:COL", where each context holds
            under COL the action that it would take. The loop's expected earnings then stay above 1 - risk of
            the baseline's. By default it is the one that the journal has, and "none" takes that away.
        window: How long after a decision its reward may come, such as "30m", or a `timedelta`. Silence is
            then a reward of 0. By default the journal's window, or else "2d".
        risk: The share of the baseline's earnings that the loop may fall behind, above 0 and under 1. By
            default the journal's, or else 0.05.
        seed: The seed of the draws. By default they are fresh.
        start: A `Log`, or anything that `read_log` takes, for a new loop to learn from first. A loop that has
            learned ignores it.
        action_features: A path or a table with the column `action`, and features that let the loop judge an
            action before trying it. A path is read again at each update.
        per_action: The keys of the context that hold one number for each action, such as a price.

    Raises:
        InputError: The file is no journal, or the actions are slates, amounts or sets of labels.

    Examples:
        >>> import offpolicy as op
        >>> with op.Loop("shop.journal", actions=["a", "b"], window="1h", seed=0) as loop:
        ...     for hour in range(5):  # simulated visitors, who click on b alone
        ...         chosen = loop.sample({"age": range(20, 70)}, time=3600 * hour).to_pandas()
        ...         loop.reward(chosen.id[chosen.action == "b"], 1, time=3600 * hour)
        ...         loop.update(time=3600 * (hour + 1))
        ...     loop.decide({"age": 31}).action
        'b'
    """

    def __init__(
        self,
        journal: Path,
        actions: Sequence[Any] | str | None = None,
        baseline: Any = None,
        window: str | timedelta | None = None,
        risk: float | None = None,
        seed: int | None = None,
        *,
        start: Any = None,
        action_features: Any = None,
        per_action: Names | None = None,
    ) -> None:
        options = from_arguments(LoopOptions, locals())
        require(seed is None or seed >= 0, "--seed must be at least 0.")
        self._decider = loop_setup.open_loop(FilePath(journal), baseline, options, seed)
        self._state = self._decider.state
        self._recorder = Recorder(self._state.store, self._decider)
        self._path = FilePath(journal).resolve()
        self._action_features = action_features
        self._seed = seed
        self._lock = Lock()
        self._is_open = True

    def __repr__(self) -> str:
        return f"Loop({self._state.store.name!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the journal. Nothing is lost without this, but the journal is then several files."""
        with self._lock:
            self._is_open = False
            self._state.store.close()

    @contextmanager
    def _journal(self) -> Iterator[None]:
        """Keep other threads from the journal's connection, and explain its failures."""
        with self._lock, self._state.store.explained():
            require(self._is_open, "This loop is closed. Open another on its journal.")
            yield

    @contextmanager
    def _own_connection(self) -> Iterator[LoopState]:
        """Open the journal once more, for work during which other threads go on deciding."""
        require(self._is_open, "This loop is closed. Open another on its journal.")
        require(os.path.exists(self._path), f"{self._path} has been moved or deleted.")
        with closing(Store(self._path, LOCK_TIMEOUT)) as store, store.explained():
            yield LoopState(store)

    def _carry_out(self, job: Job) -> Any:
        (outcome,) = self._recorder.carry_out([job])
        if isinstance(outcome, RefusedError):
            raise outcome
        return outcome

    @documented(time=TIME_ARGUMENT)
    def decide(  # noqa: D417
        self,
        context: Mapping[str, Any] | Any,
        eligible: Any = None,
        id: Any = None,
        time: Any = None,
        *,
        exclude: Any = None,
    ) -> LoopChoice:
        """Choose an action for one context, and record the decision.

        Args:
            context: The features by name, as a dict or as a row of a pandas table.
            eligible: The actions to choose among, as a list or as "a|b|c". A name that is new is a new
                action. By default those that the context lists under `eligible`, or else the loop's.
            id: Your own id for the decision. The same request again then gets the same choice.
            exclude: Actions that must not be chosen, beside any that the context lists under `exclude`.

        Returns:
            The action, its propensity, and the id under which to send its reward.

        Raises:
            InputError: The context is bad, no action is left to choose, or the id is another request's.
        """
        context = dict(context.items()) if is_pandas(context, "Series") else context
        require(
            isinstance(context, Mapping),
            f"decide takes one context as a dict or a pandas row, not a {type(context).__name__}. For a "
            "table, use sample.",
        )
        own_id = None if id is None else _id_of(id)
        request = self._decider.check(json_value(context), json_value(eligible), json_value(exclude), own_id)
        with self._journal():
            (reply,) = self._carry_out(Job(decisions=(request,), time=seconds_of(time)))
        return LoopChoice(**reply)

    @documented(time=TIME_ARGUMENT)
    def sample(self, contexts: Any, time: Any = None) -> Table:  # noqa: D417
        """Choose an action for each row of a table, and record all of the decisions or none.

        Args:
            contexts: A path; or a pandas, Polars or Arrow table, a dict of columns or a list of dicts. Its
                columns `eligible` and `exclude`, if it has them, limit each row's actions.

        Returns:
            An Arrow table with the columns `id`, `action` and `propensity`, in the order of the rows.

        Raises:
            InputError: A row is bad, or has no action left to choose.
        """
        requests = []
        try:
            for index, context in enumerate(json_contexts(contexts)):
                try:
                    requests.append(self._decider.check(context))
                except RefusedError as refusal:
                    raise refusal.at(index) from None
            with self._journal():
                replies = self._carry_out(Job(decisions=tuple(requests), time=seconds_of(time)))
        except RefusedError as refusal:
            raise InputError(f"Row {(refusal.index or 0) + 1}, {refusal}. Nothing was decided.") from None
        schema = pa.schema({"id": pa.string(), "action": pa.string(), "propensity": pa.float64()})
        return pa.Table.from_pylist(replies, schema)

    @documented(time=TIME_ARGUMENT)
    def reward(self, id: Any, reward: Any, time: Any = None, *, event: Any = None) -> None:  # noqa: D417
        """Record the rewards of earlier decisions: all of them, or none.

        A decision that has no reward when its window closes has earned 0. Sending the same reward again
        changes nothing. One that comes after the window gets a warning, and does not count.

        Args:
            id: A decision's id, or a list of them.
            reward: A number, or a list with one for each id. Higher is better.
            event: An id for this amount, such as an order's, or a list with one for each id. The amount is
                then added to the decision's reward, once for each such id.

        Raises:
            InputError: An id is unknown, a reward is no finite number, or a decision has another already.
        """
        ids = _as_list(id)
        columns = ids, _for_each(reward, ids, "rewards"), _for_each(event, ids, "events")
        requests = tuple(
            RewardRequest(_id_of(id), _reward_of(amount), event=None if event is None else _id_of(event))
            for id, amount, event in zip(*columns, strict=True)
        )
        with self._journal():
            store = self._state.store
            before = last_arrivals(store)
            try:
                self._carry_out(Job(rewards=requests, time=seconds_of(time)))
            except RefusedError as refusal:
                culprit = requests[refusal.index or 0].id
                raise InputError(f'"{culprit}": {refusal.problem}. No reward was recorded.') from None
            if late := late_arrivals(store, self._state.window, before)[0]:
                warn(wording.late_rewards(late, self._state.window))

    @documented(time=TIME_ARGUMENT)
    def update(self, time: Any = None, *, action_features: Any = None) -> None:  # noqa: D417
        """Learn from the decisions whose window has closed, and move the traffic.

        Its cost follows the decisions since the last update, and not the length of the journal. Other threads
        go on deciding meanwhile. If learning fails, there is a warning and the last good version serves on.

        Args:
            action_features: A table to take the place of the loop's action features, as for new actions.

        Raises:
            InputError: The journal cannot be written, or the action features cannot be read.
        """
        given = self._action_features if action_features is None else action_features
        features = loop_setup.table_of_action_features(given)
        self._action_features = given
        with self._own_connection() as state:
            update = Update(state, seconds_of(time), self._seed)
            update.run(features)
        if update.fault:
            warn(f"The update could not learn, so the last good version goes on serving. {update.fault}")

    def status(self) -> LoopStatus:
        """Report the lift over the baseline, and the traffic and rewards of each version and action.

        Returns:
            The status. Its rewards are those that were settled at the latest update.
        """
        with self._own_connection() as state:
            return LoopStatus(**vars(facts_of(state, Recent())))

    def pin(self, version: str | None) -> None:
        """Let the baseline or one version decide, also after a restart and in other processes.

        Args:
            version: "baseline", which then makes every decision; the name of one of the latest 100 versions,
                whose share the risk still bounds; or None, to serve the latest version again.

        Raises:
            InputError: There is no such baseline or version.
        """
        with self._journal():
            self._state.pin(version)


def _as_list(given: Any) -> list[Any]:
    """Return the JSON values of a column, or one value in a list."""
    given = given.to_pylist() if hasattr(given, "to_pylist") else given
    return list(map(json_value, given)) if is_column(given) else [json_value(given)]


def _for_each(given: Any, ids: Sequence[Any], noun: str) -> list[Any]:
    """Return a value for each id: those of a list, or else the one that is given."""
    values = _as_list(given)
    if not is_column(given):
        return values * len(ids)
    require(len(values) == len(ids), f"There are {len(ids):,} ids but {len(values):,} {noun}.")
    return values


def _id_of(given: Any) -> str:
    value = json_value(given)
    require(
        isinstance(value, str | int | float) and 0 < len(str(value)) <= ID_LETTERS,
        f"An id is a number, or text of 1 to {ID_LETTERS} characters, and not {str(value)[:40]!r}.",
    )
    return str(value)


def _reward_of(value: Any) -> float:
    require(
        isinstance(value, int | float) and abs(value) <= limits.LARGEST_NUMBER,
        f"A reward is a finite number within ±1e30, and not {value!r}.",
    )
    return float(value)
