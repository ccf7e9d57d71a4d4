"""Decides and records. Requests that come while one batch is being written are handled together next."""

import asyncio
import io
import json
import re
import secrets
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from offpolicy.data.notices import listed
from offpolicy.errors import require
from offpolicy.policies import file
from offpolicy.serving.requests import Checked, Checker, RefusedError, Reward, is_reserved
from offpolicy.serving.store import Store

MOST_AT_ONCE = 1_024


class DecisionService:
    def __init__(self, policy: Path, journal: Path, explore: float, seed: int | None) -> None:
        require(0 <= explore <= 1, f"--explore is a share of the decisions, from 0 to 1, not {explore}.")
        require(policy.is_file(), f"{policy} does not exist, or is not a file.")
        stored = policy.read_bytes()
        saved = file.read(io.BytesIO(stored), str(policy))
        self.policy, self.explore, self.within_offers = saved.policy, explore, saved.within_offers
        clashes = [name for name in self.policy.schema.required() if is_reserved(name)]
        require(
            not clashes,
            f"A journal uses the name {listed(clashes)} itself. Rename that feature and learn again.",
        )
        self.checker, self.store = Checker(self.policy), Store(journal)
        served = self.store.enrol(policy.stem, stored, self.policy, explore)
        self.logger, self.name = served.number, served.name
        # A restart with the same seed must not replay the same draws.
        self.rng = np.random.default_rng(
            None if seed is None else [seed, self.logger, self.store.last_decision()]
        )
        self.writer = ThreadPoolExecutor(1)
        self.waiting: list[tuple[Checked | Reward, asyncio.Future[Any]]] = []
        self.worker: asyncio.Task[None] | None = None
        self.last_fault: str | None = None

    async def fault(self) -> str | None:
        """Why the journal cannot be written. After a failure it is tried again, since no request may come."""
        if self.last_fault:
            await asyncio.get_running_loop().run_in_executor(self.writer, self._probe)
        return self.last_fault

    def _probe(self) -> None:
        with suppress(sqlite3.Error):
            self.store.try_writing()
            self.last_fault = None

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
            self.last_fault = f"the journal cannot be written ({error})"
            problem = f"{self.last_fault}, so nothing was done; try again"
            return [RefusedError(None, problem, 503) for _ in requests]
        except Exception as error:  # no request may be left waiting for ever
            return [error] * len(requests)

    def _settle(self, requests: list[Checked | Reward]) -> list[Any]:
        """A batch with a bad cell is halved until that request stands alone."""
        checked, now = [one for one in requests if isinstance(one, Checked)], time.time()
        try:
            rows = self._decide(checked, now) if checked else []
        except RefusedError as refusal:
            if len(requests) == 1:
                return [refusal]
            half = len(requests) // 2
            return self._answers(requests[:half]) + self._answers(requests[half:])
        with self.store.transaction():
            decided = (
                {"id": f"{number}-{token}", "action": action, "propensity": chance, "logger": self.name}
                for number, (token, *_, action, chance) in enumerate(rows, self.store.add_decisions(rows))
            )
            return [next(decided) if isinstance(one, Checked) else self._reward(one, now) for one in requests]

    def _decide(self, checked: list[Checked], now: float) -> list[tuple[Any, ...]]:
        """The token keeps an id from another journal, or a mistyped one, from landing on this decision."""
        runs = self.policy.sample(
            self.checker.contexts(checked, now), self.rng.random(len(checked)), self.explore
        )
        picks = (
            pair
            for run in runs
            for pair in zip(run.actions.to_pylist(), run.probability.tolist(), strict=True)
        )
        return [
            (
                secrets.token_hex(6),
                now,
                self.logger,
                json.dumps(one.context),
                one.eligible and json.dumps(one.eligible),
                *pick,
            )
            for one, pick in zip(checked, picks, strict=True)
        ]

    def _reward(self, request: Reward, now: float) -> bool | RefusedError:
        parts = re.fullmatch(r"([1-9][0-9]{0,17})-([0-9a-f]+)", request.id)
        known, before = (
            self.store.add_reward(int(parts[1]), parts[2], now, request.reward) if parts else (False, None)
        )
        if not known:
            return RefusedError("id", "no decision in this journal has this id", 404)
        if before not in (None, request.reward):
            return RefusedError("reward", f"this decision already has the reward {before:g}", 409)
        return before is None

    def close(self) -> None:
        self.writer.shutdown()
        self.store.connection.close()
