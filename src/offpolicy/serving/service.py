"""Carry out the server's jobs, and acknowledge nothing before it is on disk.

One batch is written at a time. The jobs that come meanwhile form the next batch, and share its one flush to
disk. A slow disk or model gets a thread of its own, so that the server goes on reading requests.
"""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from offpolicy.api.loop_setup import opened_policy
from offpolicy.api.picks import check_explore
from offpolicy.data.sources.journal_format import WINDOW
from offpolicy.data.workers import Progress, silent
from offpolicy.online.fixed import PolicyDecider
from offpolicy.online.recorder import Decider, Recorder
from offpolicy.online.requests import Job, RefusedError
from offpolicy.online.store import Store

T = TypeVar("T")
LARGEST_BATCH = 1_024
"""The most jobs that are written in one transaction."""
BRIEF_SECONDS = 0.02
"""While small batches take less than this, they are not worth handing to another thread."""
LARGEST_BRIEF_BATCH = 64
"""The most decisions and rewards in a small batch."""
TURNS_TO_READ = 3
"""The turns of the event loop that take a request from its socket into the queue."""
MOST_TURNS = 24
"""The most turns for which a batch is gathered."""


class DecisionService:
    """Answers requests with one decider.

    Args:
        store: The journal, which the service closes.
        decider: Chooses the actions.
        say: Is told when the journal fails, and when it works again.
    """

    def __init__(self, store: Store, decider: Decider, say: Progress = silent) -> None:
        self.store = store
        self.decider = decider
        self.say = say
        self.recorder = Recorder(store, decider)
        self.writer = ThreadPoolExecutor(1)
        self.waiting: list[tuple[Job, asyncio.Future[Any]]] = []
        self.worker: asyncio.Task[None] | None = None
        self.last_fault: str | None = None
        self._turn = asyncio.Lock()
        self._usual_seconds = 0.0

    @staticmethod
    def of_policy(
        policy: Path,
        journal: Path,
        explore: float,
        seed: int | None,
        say: Progress = silent,
        window: float | None = None,
    ) -> "DecisionService":
        """Open a policy and its journal.

        Args:
            policy: A policy file, or `python:MODULE:NAME`.
            journal: The journal, which is made if it does not exist.
            explore: The share of decisions that are made at random.
            seed: Fixes the draws. None gives fresh ones.
            say: Is told when the journal fails, and when it works again.
            window: The seconds within which a reward counts, for the journal to keep.
        """
        saved, content, name = opened_policy(policy)
        check_explore(explore)
        store = Store(journal)
        decider = PolicyDecider(store, saved, content, name, explore, seed)
        if window is not None:
            with store.explained():
                store.set_state(WINDOW, window)
        return DecisionService(store, decider, say)

    async def in_turn(self, function: Callable[[], T]) -> T:
        """Run a function that uses the journal's connection, between two batches."""
        async with self._turn:
            return await asyncio.get_running_loop().run_in_executor(self.writer, function)

    async def fault(self) -> str | None:
        """Say why the journal cannot be written, or return None if it can.

        After a failure a write is tried here, since no request may come to show that it works again.
        """
        if self.last_fault:
            await self.in_turn(self._clear_fault_if_writable)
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

    def submit(self, job: Job) -> "asyncio.Future[Any]":
        """Queue a job, and return a future that is done once the job is on disk.

        The result of decisions is their replies, and that of rewards is how many were new.
        """
        future = asyncio.get_running_loop().create_future()
        self.waiting.append((job, future))
        if self.worker is None or self.worker.done():
            self.worker = asyncio.create_task(self._drain_queue())
        return future

    async def _drain_queue(self) -> None:
        """Carry out the waiting jobs in batches, until none is left."""
        while self.waiting:
            await self._gather()
            batch = self.waiting[:LARGEST_BATCH]
            del self.waiting[:LARGEST_BATCH]
            answers = await self._answers_in_turn([job for job, _ in batch])
            for (_, future), answer in zip(batch, answers, strict=True):
                if future.cancelled():
                    continue
                if isinstance(answer, Exception):
                    future.set_exception(answer)
                else:
                    future.set_result(answer)

    async def _gather(self) -> None:
        """Let the requests that have already arrived join the batch. This never waits for one to come."""
        quiet_turns = 0
        for _ in range(MOST_TURNS):
            before = len(self.waiting)
            await asyncio.sleep(0)
            quiet_turns = quiet_turns + 1 if len(self.waiting) == before else 0
            if quiet_turns == TURNS_TO_READ:
                return

    async def _answers_in_turn(self, jobs: Sequence[Job]) -> Sequence[Any]:
        """Carry out a batch: at once if it is likely to be brief, and otherwise in the writer's thread."""
        size = sum(len(job.decisions) + len(job.rewards) for job in jobs)
        start = time.perf_counter()
        if size <= LARGEST_BRIEF_BATCH and self._usual_seconds < BRIEF_SECONDS:
            async with self._turn:
                answers = self.answers(jobs)
        else:
            answers = await self.in_turn(partial(self.answers, jobs))
        if size <= LARGEST_BRIEF_BATCH:
            self._usual_seconds += (time.perf_counter() - start - self._usual_seconds) / 8
        return answers

    def answers(self, jobs: Sequence[Job]) -> Sequence[Any]:
        """Carry out a batch, and return for each job its result or its exception."""
        try:
            outcomes = self.recorder.carry_out(jobs)
        except sqlite3.Error as error:
            self._note_fault(f"the journal cannot be written ({error})")
            problem = f"{self.last_fault}, so nothing was done; try again"
            return [RefusedError(None, problem, 503) for _ in jobs]
        except Exception as error:  # no request may be left waiting for ever
            return [error] * len(jobs)
        if self.last_fault:
            self._clear_fault_if_writable()
        return outcomes

    def close(self) -> None:
        """Finish the batch that is being written, and close the journal."""
        self.writer.shutdown()
        self.store.close()
