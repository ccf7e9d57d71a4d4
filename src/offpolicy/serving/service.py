"""Make decisions and record them, with their rewards, in the journal.

One thread writes. The requests that come while it writes a batch form the next batch, and share its one
flush to disk.
"""

import asyncio
import io
import json
import secrets
import sqlite3
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from offpolicy.actions.base import ChosenActions
from offpolicy.api.own import PYTHON, runnable
from offpolicy.api.picks import check_explore
from offpolicy.data import limits
from offpolicy.data.notices import listed
from offpolicy.data.sources.journal_format import is_reserved
from offpolicy.data.workers import Progress, silent
from offpolicy.errors import require
from offpolicy.logs.batches.rows import Contexts
from offpolicy.policies import file, slates
from offpolicy.policies.file import StoredPolicy
from offpolicy.policies.own import ModelError
from offpolicy.policies.scales import far_rows
from offpolicy.serving.checking import CheckedRequest, RequestChecker
from offpolicy.serving.requests import RefusedError, Reward
from offpolicy.serving.store import DecisionRow, Store

LARGEST_BATCH = 1_024
"""The most requests that are written in one transaction."""
NO_ELIGIBLE = "no_eligible"
"""Why a verdict does not cover a decision: it was judged among eligible actions, and the request has none."""
OFF_SCALE = "off_scale"
"""Why a verdict does not cover a decision: a feature is far from the scale that it had in the log."""
Request = CheckedRequest | Reward


def _open_policy(given: Path) -> tuple[StoredPolicy, bytes, str]:
    """Open a policy file or `python:MODULE:NAME`.

    Returns:
        The policy, the bytes that the journal keeps of it, and the name that it suggests for its logger. A
        model of the user's own cannot be kept, and has no bytes.
    """
    if given.is_file():
        content = given.read_bytes()
        return file.read(io.BytesIO(content), str(given)), content, given.stem
    saved = runnable(given)._saved
    written = io.BytesIO()
    if not saved.policy.schema.takes_frame:
        file.write(saved, written)
    return saved, written.getvalue(), str(given).removeprefix(PYTHON).replace(":", ".")


class DecisionService:
    """Answers requests with one policy, and acknowledges nothing before it is on disk.

    Attributes:
        name: The name of this policy's logger in the journal.
        uncovered: How many decisions the policy's verdict does not cover, by the reason.
    """

    def __init__(
        self, policy: Path, journal: Path, explore: float, seed: int | None, say: Progress = silent
    ) -> None:
        """Open a policy and its journal.

        Args:
            policy: A policy file, or `python:MODULE:NAME`.
            journal: The journal, which is made if it does not exist.
            explore: The share of decisions that are made at random.
            seed: Fixes the draws. None gives fresh ones.
            say: Is told when the journal fails, and when it works again.
        """
        self.saved, content, suggested_name = _open_policy(policy)
        self.policy = self.saved.policy
        self.explore = explore
        self.say = say
        check_explore(explore)
        clashes = [name for name in self.policy.schema.names if is_reserved(name)]
        require(
            not clashes,
            f"A journal uses the name {listed(clashes)} itself. Rename that feature and learn again.",
        )
        self.checker = RequestChecker(self.policy)
        self.store = Store(journal)
        logger = self.store.register_logger(suggested_name, content, self.policy, explore)
        self.logger_number = logger.number
        self.name = logger.name
        # A restart with the same seed must not replay the same draws.
        entropy = None if seed is None else [seed, logger.number, self.store.last_decision()]
        self.rng = np.random.default_rng(entropy)
        self.writer = ThreadPoolExecutor(1)
        self.waiting: list[tuple[Request, asyncio.Future[Any]]] = []
        self.worker: asyncio.Task[None] | None = None
        self.last_fault: str | None = None
        self.uncovered = Counter({NO_ELIGIBLE: 0, OFF_SCALE: 0})

    async def fault(self) -> str | None:
        """Say why the journal cannot be written, or return None if it can.

        After a failure a write is tried here, since no request may come to show that it works again.
        """
        if self.last_fault:
            await asyncio.get_running_loop().run_in_executor(self.writer, self._clear_fault_if_writable)
        return self.last_fault

    def _clear_fault_if_writable(self) -> None:
        with suppress(sqlite3.Error):
            self.store.try_writing()
            self._note_fault(None)

    def _note_fault(self, fault: str | None) -> None:
        """Record why the journal cannot be written, or that it can, and say so if that is news."""
        if fault != self.last_fault:
            news = f"error: {fault}, so requests get 503." if fault else "The journal can be written again."
            with suppress(OSError):  # the same disk may hold the server's own output
                self.say(news)
        self.last_fault = fault

    def submit(self, request: Request) -> "asyncio.Future[Any]":
        """Queue a request, and return a future that is done once the request is on disk.

        The result of a decision is its reply, and that of a reward is whether it was new.
        """
        future = asyncio.get_running_loop().create_future()
        self.waiting.append((request, future))
        if self.worker is None or self.worker.done():
            self.worker = asyncio.create_task(self._drain_queue())
        return future

    async def _drain_queue(self) -> None:
        """Hand the waiting requests to the writer's thread in batches, until none is left."""
        while self.waiting:
            batch = self.waiting[:LARGEST_BATCH]
            del self.waiting[:LARGEST_BATCH]
            requests = [request for request, _ in batch]
            answers = await asyncio.get_running_loop().run_in_executor(self.writer, self._answers, requests)
            for (_, future), answer in zip(batch, answers, strict=True):
                if future.cancelled():
                    continue
                if isinstance(answer, Exception):
                    future.set_exception(answer)
                else:
                    future.set_result(answer)

    def _answers(self, requests: list[Request]) -> list[Any]:
        """Carry out a batch, and return for each request its result or its exception."""
        try:
            return self._carry_out(requests)
        except sqlite3.Error as error:
            self._note_fault(f"the journal cannot be written ({error})")
            problem = f"{self.last_fault}, so nothing was done; try again"
            return [RefusedError(None, problem, 503) for _ in requests]
        except Exception as error:  # no request may be left waiting for ever
            return [error] * len(requests)

    def _carry_out(self, requests: list[Request]) -> list[Any]:
        """Decide and write a batch in one transaction. A retried request is not decided anew.

        A batch with a bad value is halved until that request stands alone, so that the others succeed.
        """
        now = time.time()
        decisions = [request for request in requests if isinstance(request, CheckedRequest)]
        new_decisions = [request for request in decisions if self._stored_number(request) is None]
        if not self.checker.can_share_a_batch(new_decisions):
            return self._answers_by_halves(requests)
        try:
            rows, uncovered = self._decide(new_decisions, now)
        except RefusedError as refusal:
            return [refusal] if len(requests) == 1 else self._answers_by_halves(requests)
        rows_by_request = dict(zip(map(id, new_decisions), rows, strict=True))
        answers: list[Any] = []
        with self.store.transaction():
            for request in requests:
                if isinstance(request, CheckedRequest):
                    answers.append(self._record_decision(request, rows_by_request.get(id(request), ())))
                else:
                    answers.append(self._record_reward(request, now))
        self.uncovered.update(uncovered)
        if self.last_fault:
            self._clear_fault_if_writable()
        return answers

    def _answers_by_halves(self, requests: list[Request]) -> list[Any]:
        half = len(requests) // 2
        return self._answers(requests[:half]) + self._answers(requests[half:])

    def _stored_number(self, request: CheckedRequest) -> int | None:
        """Return the number of the decision that already has this request's id, if one has."""
        return None if request.id is None else self.store.find(request.id)

    def _decide(
        self, requests: list[CheckedRequest], now: float
    ) -> tuple[list[list[DecisionRow]], dict[str, int]]:
        """Draw the actions for some requests, and write nothing yet.

        Returns:
            The journal's rows for each request, and how many of the requests the verdict does not cover, by
            the reason.
        """
        if not requests:
            return [], {}
        without_eligible = sum(not request.eligible for request in requests)
        if self.explore and not len(self.policy.actions) and without_eligible:
            raise RefusedError("eligible", "is needed to explore, since the model does not list its actions")
        contexts = self.checker.contexts(requests, now)
        rows: list[list[DecisionRow]] = [[] for _ in requests]
        for chosen in self._draw(requests, contexts):
            picks = zip(
                chosen.rows.tolist(), chosen.actions.to_pylist(), chosen.probability.tolist(), strict=True
            )
            for index, action, propensity in picks:
                rows[index].append(self._row(requests[index], now, str(action), propensity))
        uncovered = {
            NO_ELIGIBLE: without_eligible if self.saved.within_eligible else 0,
            OFF_SCALE: int(far_rows(self.saved.scales, self.policy, contexts).sum()),
        }
        return rows, uncovered

    def _draw(self, requests: list[CheckedRequest], contexts: Contexts) -> list[ChosenActions]:
        """Sample an action, or a slate, for each context. The requests are all of one kind."""
        draws = self.rng.random(len(requests))
        try:
            if requests[0].slate_length:
                lengths = np.array([request.slate_length for request in requests])
                return [slates.drawn(self.policy, contexts, lengths, draws, self.explore)]
            return list(self.policy.sample(contexts, draws, self.explore))
        except ModelError as error:
            raise RefusedError(None, str(error), 500) from None

    def _row(self, request: CheckedRequest, now: float, action: str, propensity: float) -> DecisionRow:
        return DecisionRow(
            token=secrets.token_hex(6),
            time=now,
            logger=self.logger_number,
            context=json.dumps(request.context),
            eligible=json.dumps(request.eligible) if request.eligible else None,
            action=action,
            propensity=propensity,
        )

    def _record_decision(
        self, request: CheckedRequest, rows: Sequence[DecisionRow]
    ) -> dict[str, Any] | RefusedError:
        """Write a decision and return its reply, or return the stored reply to a retry.

        The id is looked up again, since this batch or another process may have written it meanwhile.
        """
        number = self._stored_number(request)
        if number is not None:
            context, eligible = self.store.request_of(number)
            if not self.checker.is_retry(request, context, eligible, self.store.slate_length(number)):
                return RefusedError("id", "was used for another request; give each decision its own", 409)
            return self._reply(str(request.id), *self.store.decision(number))
        is_slate = bool(request.slate_length)
        number = self.store.add_decision(request.id, rows, is_slate)
        picks = [(row.action, row.propensity) for row in rows]
        return self._reply(request.id or f"{number}-{rows[0].token}", picks, is_slate, self.name)

    def _reply(
        self, id: str, picks: Sequence[tuple[str, float]], is_slate: bool, logger: str
    ) -> dict[str, Any]:
        """Return the body of a `Decision`. `picks` has each action with its propensity."""
        actions, propensities = zip(*picks, strict=True)
        action = float(actions[0]) if self.policy.space.is_continuous else actions[0]
        reply = {"id": id, "action": action, "propensity": propensities[0], "logger": logger}
        if is_slate:
            reply |= {"actions": list(actions), "propensities": list(propensities)}
        return reply

    def _record_reward(self, request: Reward, now: float) -> bool | RefusedError:
        """Write a reward, and say whether it was new. The same reward again changes nothing."""
        if request.add != (request.event is not None):
            return RefusedError(
                "event", 'goes with "add": true, and each needs the other, so that a retry counts once'
            )
        number = self._rewarded_row(request)
        if isinstance(number, RefusedError):
            return number
        earlier = self.store.reward(number, request.event)
        if earlier == request.reward:
            return False
        if earlier is not None:
            holder = "event" if request.add else "decision"
            return RefusedError("reward", f"this {holder} already has the reward {earlier:g}", 409)
        if abs(self.store.total_reward(number) + request.reward) > limits.LARGEST_NUMBER:
            return RefusedError("reward", "would take the decision's total beyond ±1e30")
        self.store.add_reward(number, request.event, now, request.reward)
        return True

    def _rewarded_row(self, request: Reward) -> int | RefusedError:
        """Return the number of the decision, or of the position in its slate, that a reward is for."""
        first_number = self.store.find(request.id)
        if first_number is None:
            return RefusedError("id", "no decision in this journal has this id", 404)
        length = self.store.slate_length(first_number)
        position = request.position or 1
        lacks_position = length > 1 and request.position is None
        if lacks_position or position > max(length, 1):
            problem = f"must be from 1 to {length}" if length else "applies only to a slate"
            return RefusedError("position", problem)
        return first_number + position - 1

    def close(self) -> None:
        """Finish the batch that is being written, and close the journal."""
        self.writer.shutdown()
        self.store.connection.close()
