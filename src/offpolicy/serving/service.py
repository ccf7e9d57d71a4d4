"""Decides and records. Requests that come while one batch is being written are handled together next."""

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
from offpolicy.api.policy import check_exploring
from offpolicy.data import limits
from offpolicy.data.notices import listed
from offpolicy.data.sources.journal import is_reserved
from offpolicy.data.workers import Progress, silent
from offpolicy.errors import require
from offpolicy.policies import file, slates
from offpolicy.policies.own import ModelError
from offpolicy.policies.scales import far_rows
from offpolicy.serving.requests import Checked, Checker, RefusedError, Reward
from offpolicy.serving.store import Store

MOST_AT_ONCE = 1_024
NO_ELIGIBLE, OFF_SCALE = "no_eligible", "off_scale"


class DecisionService:
    def __init__(
        self, policy: Path, journal: Path, explore: float, seed: int | None, say: Progress = silent
    ) -> None:
        """Open a policy and its journal. `say` is told when the journal fails, and when it works again."""
        stored, stem = b"", str(policy).removeprefix(PYTHON).replace(":", ".")
        if policy.is_file():
            stored, stem = policy.read_bytes(), policy.stem
            saved = file.read(io.BytesIO(stored), str(policy))
        elif not (saved := runnable(policy)._saved).policy.schema.takes_frame:
            file.write(saved, written := io.BytesIO())
            stored = written.getvalue()
        self.saved, self.policy, self.explore, self.say = saved, saved.policy, explore, say
        check_exploring(self.policy, explore, has_offers=True)
        clashes = [name for name in self.policy.schema.names if is_reserved(name)]
        require(
            not clashes,
            f"A journal uses the name {listed(clashes)} itself. Rename that feature and learn again.",
        )
        self.checker, self.store = Checker(self.policy), Store(journal)
        served = self.store.enrol(stem, stored, self.policy, explore)
        self.logger, self.name = served.number, served.name
        # A restart with the same seed must not replay the same draws.
        self.rng = np.random.default_rng(
            None if seed is None else [seed, self.logger, self.store.last_decision()]
        )
        self.writer = ThreadPoolExecutor(1)
        self.waiting: list[tuple[Checked | Reward, asyncio.Future[Any]]] = []
        self.worker: asyncio.Task[None] | None = None
        self.last_fault: str | None = None
        self.uncovered = Counter({NO_ELIGIBLE: 0, OFF_SCALE: 0})
        """The decisions that the policy's verdict does not cover, by the reason."""

    async def fault(self) -> str | None:
        """Why the journal cannot be written. After a failure it is tried again, since no request may come."""
        if self.last_fault:
            await asyncio.get_running_loop().run_in_executor(self.writer, self._probe)
        return self.last_fault

    def _probe(self) -> None:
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

    def submit(self, request: Checked | Reward) -> "asyncio.Future[Any]":
        """Done once it is on disk: a decision gives its reply, and a reward whether it is new."""
        future = asyncio.get_running_loop().create_future()
        self.waiting.append((request, future))
        if self.worker is None or self.worker.done():
            self.worker = asyncio.create_task(self._work())
        return future

    async def _work(self) -> None:
        while self.waiting:
            batch, self.waiting = self.waiting[:MOST_AT_ONCE], self.waiting[MOST_AT_ONCE:]
            requests = [request for request, _ in batch]
            answers = await asyncio.get_running_loop().run_in_executor(self.writer, self._answers, requests)
            for (_, future), answer in zip(batch, answers, strict=True):
                if not future.cancelled():
                    (future.set_exception if isinstance(answer, Exception) else future.set_result)(answer)

    def _answers(self, requests: list[Checked | Reward]) -> list[Any]:
        try:
            return self._settle(requests)
        except sqlite3.Error as error:
            self._note_fault(f"the journal cannot be written ({error})")
            problem = f"{self.last_fault}, so nothing was done; try again"
            return [RefusedError(None, problem, 503) for _ in requests]
        except Exception as error:  # no request may be left waiting for ever
            return [error] * len(requests)

    def _settle(self, requests: list[Checked | Reward]) -> list[Any]:
        """A batch with a bad cell is halved until that request stands alone. A retry is not decided anew."""
        fresh = [one for one in requests if isinstance(one, Checked) and self._known(one) is None]
        now, half = time.time(), len(requests) // 2
        try:
            rows, uncovered = self._decide(fresh, now) if self.checker.are_alike(fresh) else (None, {})
        except RefusedError as refusal:
            if not half:
                return [refusal]
            rows = None
        if rows is None:
            return self._answers(requests[:half]) + self._answers(requests[half:])
        made = dict(zip(map(id, fresh), rows, strict=True))
        with self.store.transaction():
            answers = [
                self._record(one, made.get(id(one), ()))
                if isinstance(one, Checked)
                else self._reward(one, now)
                for one in requests
            ]
        self.uncovered.update(uncovered)
        if self.last_fault:
            self._probe()
        return answers

    def _known(self, request: Checked) -> int | None:
        return None if request.id is None else self.store.find(request.id)

    def _record(self, request: Checked, rows: Sequence[tuple[Any, ...]]) -> dict[str, Any] | RefusedError:
        """Its id is looked up again, since this batch or another process may have brought it meanwhile."""
        if (number := self._known(request)) is not None:
            if not self.checker.is_retry(request, *self.store.asked(number), self.store.length(number)):
                return RefusedError("id", "was used for another request; give each decision its own", 409)
            return self._reply(str(request.id), *self.store.decided(number))
        number, token = self.store.add_decision(request.id, rows, bool(request.top)), rows[0][0]
        return self._reply(
            request.id or f"{number}-{token}", [row[-2:] for row in rows], bool(request.top), self.name
        )

    def _reply(
        self, id: str, picks: Sequence[tuple[Any, ...]], is_slate: bool, logger: str
    ) -> dict[str, Any]:
        actions, chances = zip(*picks, strict=True)
        first = actions[0] if not self.policy.space.is_continuous else float(actions[0])
        reply = {"id": id, "action": first, "propensity": chances[0], "logger": logger}
        return reply | ({"actions": list(actions), "propensities": list(chances)} if is_slate else {})

    def _decide(
        self, checked: list[Checked], now: float
    ) -> tuple[list[list[tuple[Any, ...]]], dict[str, int]]:
        """Return the journal's rows for each request, and how many the verdict does not cover.

        A row's token keeps an id from another journal, or a mistyped one, from landing on this decision.
        """
        if not checked:
            return [], {}
        if self.explore and not len(self.policy.actions) and not all(one.eligible for one in checked):
            raise RefusedError("eligible", "is needed to explore, since the model does not list its actions")
        contexts, draws = self.checker.contexts(checked, now), self.rng.random(len(checked))
        rows: list[list[tuple[Any, ...]]] = [[] for _ in checked]
        try:
            if checked[0].top:
                runs: list[ChosenActions] = [
                    slates.drawn(
                        self.policy, contexts, np.array([one.top for one in checked]), draws, self.explore
                    )
                ]
            else:
                runs = list(self.policy.sample(contexts, draws, self.explore))
        except ModelError as error:
            raise RefusedError(None, str(error), 500) from None
        for run in runs:
            for number, action, chance in zip(
                run.rows.tolist(), run.actions.to_pylist(), run.probability.tolist(), strict=True
            ):
                one = checked[number]
                sent = json.dumps(one.context), one.eligible and json.dumps(one.eligible)
                rows[number].append((secrets.token_hex(6), now, self.logger, *sent, str(action), chance))
        return rows, {
            NO_ELIGIBLE: sum(self.saved.within_eligible and not one.eligible for one in checked),
            OFF_SCALE: int(far_rows(self.saved.scales, self.policy, contexts).sum()),
        }

    def _reward(self, request: Reward, now: float) -> bool | RefusedError:
        if request.add != (request.event is not None):
            return RefusedError(
                "event", 'goes with "add": true, and each needs the other, so that a retry counts once'
            )
        if (number := self.store.find(request.id)) is None:
            return RefusedError("id", "no decision in this journal has this id", 404)
        length = self.store.length(number)
        if (request.position or 1) > max(length, 1) or (length > 1 and request.position is None):
            return RefusedError(
                "position", f"must be from 1 to {length}" if length else "applies only to a slate"
            )
        number += (request.position or 1) - 1
        if (before := self.store.reward(number, request.event)) is not None:
            holder = "event" if request.add else "decision"
            return (
                False
                if before == request.reward
                else RefusedError("reward", f"this {holder} already has the reward {before:g}", 409)
            )
        if abs(self.store.total_reward(number) + request.reward) > limits.LARGEST_NUMBER:
            return RefusedError("reward", "would take the decision's total beyond ±1e30")
        self.store.add_reward(number, request.event, now, request.reward)
        return True

    def close(self) -> None:
        self.writer.shutdown()
        self.store.connection.close()
