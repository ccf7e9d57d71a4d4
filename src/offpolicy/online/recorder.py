"""Make decisions and record them, with their rewards, in the journal. Many jobs share one transaction."""

import json
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from offpolicy.data import limits
from offpolicy.data.arrays import Floats
from offpolicy.online.checking import RequestChecker
from offpolicy.online.requests import DecisionRequest, Job, RefusedError, RewardRequest
from offpolicy.online.store import Store

TOKEN_LETTERS = 12
"""The number of random letters in an id that the journal gives."""
as_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
"""Writes a context or a list of actions as the journal stores it."""

Reply = dict[str, Any]
"""The reply to a request for a decision: its id, action, propensity and logger, and any slate."""
Outcome = list[Reply] | int | RefusedError
"""What came of a job: its replies, the number of its rewards that were new, or its refusal."""


class Pick(NamedTuple):
    """An action that was drawn. The last three fields are None where they do not apply or are not known.

    Attributes:
        action: The action's id.
        propensity: The probability, or density, with which it was drawn.
        share: The learner's share of the traffic, beside a baseline.
        baseline: The baseline's probability of the action.
        unexplored: The probability that the action would have had with no exploration.
    """

    action: str
    propensity: float
    share: float | None = None
    baseline: float | None = None
    unexplored: float | None = None


class Decider(ABC):
    """Whatever chooses the actions: one policy, or a loop.

    Attributes:
        checker: Checks requests against what it needs.
        logger: The number of its logger in the journal. That of a loop may change with each `decide`.
        name: That logger's name.
    """

    checker: RequestChecker
    logger: int
    name: str

    def check(
        self,
        context: dict[str, Any],
        eligible: Any = None,
        exclude: Any = None,
        id: str | None = None,
        top: int | None = None,
    ) -> DecisionRequest:
        """Check the shape of one request, and raise `RefusedError` if it cannot be answered."""
        return self.checker.check(context, eligible, exclude, id, top)

    @abstractmethod
    def decide(self, requests: Sequence[DecisionRequest], times: Floats) -> list[Sequence[Pick]]:
        """Draw the action, or the slate, of each request. One bad request raises `RefusedError` for all."""

    def stored_eligible(self, request: DecisionRequest) -> list[str] | None:
        """Return the eligible actions to record for a request that was just decided."""
        return request.eligible

    def default_eligible(self) -> list[str] | None:
        """Return the list that `stored_eligible` may record for a request that names none."""
        return None


class Recorder:
    """Carries out jobs with one decider. One thread uses it at a time."""

    def __init__(self, store: Store, decider: Decider) -> None:
        self.store = store
        self.decider = decider

    def carry_out(self, jobs: Sequence[Job]) -> list[Outcome]:
        """Decide and write some jobs in one transaction. A retried request is not decided anew.

        Raises:
            sqlite3.Error: The journal cannot be written, so nothing was done.
        """
        now = time.time()
        new: list[DecisionRequest] = []
        times = []
        for job in jobs:
            fresh = [request for request in job.decisions if self._stored_number(request) is None]
            new += fresh
            times += [now if job.time is None else job.time] * len(fresh)
        try:
            rows = dict(zip(map(id, new), self._rows(new, np.array(times)), strict=True))
        except RefusedError as refusal:
            if len(jobs) == 1:
                return [self._located(refusal, jobs[0].decisions, now)]
            half = len(jobs) // 2  # until the bad job stands alone, so that the others succeed
            return self.carry_out(jobs[:half]) + self.carry_out(jobs[half:])
        with self.store.transaction():
            writer = _Writer(self.store, self.decider, rows)
            outcomes = [writer.write(job) for job in jobs]
            writer.flush()
        return outcomes

    def _stored_number(self, request: DecisionRequest) -> int | None:
        """Return the number of the decision that already has this request's id, if one has."""
        return None if request.id is None else self.store.find(request.id)

    def _rows(self, requests: list[DecisionRequest], times: Floats) -> list["_Drawn"]:
        """Draw the actions of some requests, and write nothing yet."""
        drawn: list[Any] = [None] * len(requests)
        decider = self.decider
        for rows in decider.checker.groups(requests):
            group = [requests[row] for row in rows]
            group_times = times[rows]
            slates = decider.decide(group, group_times)
            last_eligible, eligible_text = None, None
            for row, request, moment, picks in zip(rows, group, group_times.tolist(), slates, strict=True):
                eligible = decider.stored_eligible(request)
                if eligible != last_eligible:
                    last_eligible, eligible_text = eligible, as_json(eligible) if eligible else None
                shared = moment, decider.logger, as_json(request.context), eligible_text
                drawn[row] = _Drawn(shared, picks, decider.name)
        return drawn

    def _located(
        self, refusal: RefusedError, requests: Sequence[DecisionRequest], now: float
    ) -> RefusedError:
        """Find by bisection which of a job's requests is refused, and return the refusal with its place."""
        start, stop = 0, len(requests)
        while stop - start > 1:
            middle = (start + stop) // 2
            try:
                self._rows(list(requests[start:middle]), np.full(middle - start, now))
                start = middle
            except RefusedError as earlier:
                refusal, stop = earlier, middle
        return refusal.at(start)


class _Drawn(NamedTuple):
    """A decision that is yet to be written.

    Attributes:
        shared: Its time, its logger's number, and its context and eligible actions as JSON.
        picks: Its action, or the items of its slate.
        logger: Its logger's name.
    """

    shared: tuple[float, int, str, str | None]
    picks: Sequence[Pick]
    logger: str


class _Writer:
    """Writes jobs within one transaction. It gathers decisions, so that one statement inserts many."""

    def __init__(self, store: Store, decider: Decider, drawn: dict[int, _Drawn]) -> None:
        self.store = store
        self.checker = decider.checker
        self.default_eligible = decider.default_eligible()
        self.drawn = drawn
        self.is_continuous = self.checker.policy.space.is_continuous
        self.next_number = store.last_decision() + 1
        self.rows: list[tuple[Any, ...]] = []
        self.positions: list[tuple[int, int]] = []
        self.names: dict[str, int] = {}

    def flush(self) -> None:
        """Insert the decisions that have been gathered."""
        self.store.add_decisions(self.rows, self.positions, self.names)
        self.rows, self.positions, self.names = [], [], {}

    def write(self, job: Job) -> Outcome:
        """Write all of a job, or else none of it."""
        try:
            if job.rewards:
                return self._write_rewards(job)
            return self._write_decisions(job.decisions) if job.decisions else []
        except RefusedError as refusal:
            return refusal

    def _write_decisions(self, requests: Sequence[DecisionRequest]) -> list[Reply]:
        """Return the reply to each request: a new one, or the stored one for a retry."""
        earlier = self._earlier_replies(requests)
        tokens = secrets.token_hex(len(requests) * TOKEN_LETTERS // 2)
        replies = []
        for index, request in enumerate(requests):
            if index in earlier:
                replies.append(earlier[index])
                continue
            shared, picks, logger = self.drawn[id(request)]
            token = tokens[index * TOKEN_LETTERS : (index + 1) * TOKEN_LETTERS]
            first = self.next_number
            self.next_number += len(picks)
            for number, pick in enumerate(picks, first):
                self.rows.append((number, token, *shared, *pick))
            if request.slate_length:
                self.positions += [(first + offset, offset + 1) for offset in range(len(picks))]
            if request.id is not None:
                self.names[request.id] = first
            replies.append(self._reply(request.id or f"{first}-{token}", picks, request.slate_length, logger))
        return replies

    def _earlier_replies(self, requests: Sequence[DecisionRequest]) -> dict[int, Reply]:
        """Return the stored reply to each request that is a retry, by its place.

        The ids are looked up again, since this transaction or another process may have written them.
        """
        replies = {}
        seen = set()
        for index, request in enumerate(requests):
            if request.id is None:
                continue
            if request.id in self.names:
                self.flush()
            is_repeated = request.id in seen
            seen.add(request.id)
            number = self.store.find(request.id)
            if is_repeated or (number is not None and not self._is_retry(request, number)):
                raise RefusedError(
                    "id", "was used for another request; give each decision its own", 409, index
                )
            if number is not None:
                stored, length, logger = self.store.decision(number)
                replies[index] = self._reply(request.id, [Pick(*pick) for pick in stored], length, logger)
        return replies

    def _is_retry(self, request: DecisionRequest, number: int) -> bool:
        context, eligible = self.store.request_of(number)
        if request.eligible is None and eligible == self.default_eligible:
            eligible = None
        return self.checker.is_retry(request, context, eligible, self.store.slate_length(number))

    def _reply(self, id: str, picks: Sequence[Pick], slate_length: int, logger: str) -> Reply:
        first = picks[0]
        action = float(first.action) if self.is_continuous else first.action
        reply: Reply = {"id": id, "action": action, "propensity": first.propensity, "logger": logger}
        if slate_length:
            reply["actions"] = [pick.action for pick in picks]
            reply["propensities"] = [pick.propensity for pick in picks]
        return reply

    def _write_rewards(self, job: Job) -> int:
        """Write some rewards, and return how many were new. They are timed while the journal is locked."""
        self.flush()
        now = time.time() if job.time is None else job.time
        new = 0
        with self.store.savepoint():
            for index, request in enumerate(job.rewards):
                try:
                    new += self._write_reward(request, now)
                except RefusedError as refusal:
                    raise refusal.at(index) from None
        return new

    def _write_reward(self, request: RewardRequest, now: float) -> bool:
        """Write a reward, and say whether it was new. The same reward again changes nothing."""
        number = self._rewarded_row(request)
        earlier = self.store.reward(number, request.event)
        if earlier == request.reward:
            return False
        if earlier is not None:
            holder = "decision" if request.event is None else "event"
            raise RefusedError("reward", f"this {holder} already has the reward {earlier:g}", 409)
        if abs(self.store.total_reward(number) + request.reward) > limits.LARGEST_NUMBER:
            raise RefusedError("reward", "would take the decision's total beyond ±1e30")
        self.store.add_reward(number, request.event, now, request.reward)
        return True

    def _rewarded_row(self, request: RewardRequest) -> int:
        """Return the number of the decision, or of the position in its slate, that a reward is for."""
        first_number = self.store.find(request.id)
        if first_number is None:
            raise RefusedError("id", "no decision in this journal has this id", 404)
        length = self.store.slate_length(first_number)
        position = request.position or 1
        lacks_position = length > 1 and request.position is None
        if lacks_position or position > max(length, 1):
            problem = f"must be from 1 to {length}" if length else "applies only to a slate"
            raise RefusedError("position", problem)
        return first_number + position - 1
