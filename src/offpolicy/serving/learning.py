"""A served loop's side of the server: its regular updates, its status and its pins."""

import asyncio
import json
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from subprocess import PIPE
from threading import Lock

from offpolicy.data.sources.journal_format import UPDATED
from offpolicy.errors import InputError
from offpolicy.online.deciding import LoopDecider
from offpolicy.online.state import LoopState
from offpolicy.online.status import LoopFacts, Recent, facts_of
from offpolicy.online.store import Store
from offpolicy.serving.service import DecisionService


class ServedLoop:
    """Has a loop updated in another process, at regular times.

    Args:
        service: The service that makes the loop's decisions.
        decider: Its decider.
        every: The seconds from one update to the next.
        seed: Fixes the draws of new versions. None gives fresh ones.
        action_features: The file of action features, if there is one.
    """

    def __init__(
        self,
        service: DecisionService,
        decider: LoopDecider,
        every: float,
        seed: int | None = None,
        action_features: Path | None = None,
    ) -> None:
        self.service = service
        self.decider = decider
        self.every = every
        self.journal = Path(service.store.name).resolve()
        self._arguments = json.dumps([str(self.journal), seed, action_features and str(action_features)])
        self._last_update = service.store.state(UPDATED) or 0.0
        self._process: asyncio.subprocess.Process | None = None
        self._recent = Recent()
        self._reading = Lock()
        self.fault: str | None = None
        """Why the latest update did not finish, if it did not."""

    async def run(self) -> None:
        """Update until this task is cancelled. The schedule goes on from the journal's latest update."""
        try:
            while True:
                await asyncio.sleep(min(self._last_update + self.every - time.time(), self.every))
                self._last_update = time.time()
                self._note_fault(await self._update())
                with suppress(InputError):  # the next decision meets the same fault, and reports it
                    await self.service.in_turn(self._take_up_version)
        finally:
            await self._end_process()

    async def _update(self) -> str | None:
        """Have one update made, by a new process if need be, and return why it failed."""
        try:
            if self._process is None or self._process.returncode is not None:
                command = sys.executable, "-P", "-m", "offpolicy.serving.updater", self._arguments
                self._process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
            assert self._process.stdin and self._process.stdout
            self._process.stdin.write(b"\n")
            line = await self._process.stdout.readline()
        except OSError as error:
            return f"The process that learns could not be run: {error}."
        if not line:
            return f"The process that learns ended with the status {await self._process.wait()}."
        return line.decode(errors="replace").strip() or None

    async def _end_process(self) -> None:
        """End the process, even within an update. That writes all of its results or none."""
        if self._process is not None and self._process.returncode is None:
            self._process.kill()
            await self._process.wait()

    def _take_up_version(self) -> None:
        with self.service.store.explained():
            self.decider.refresh()

    def _note_fault(self, fault: str | None) -> None:
        if fault != self.fault:
            news = f"error: An update failed, and the last good version serves on. {fault}"
            with suppress(OSError):
                self.service.say(news if fault else "Updates work again.")
        self.fault = fault

    async def status(self) -> LoopFacts:
        """Read the loop's status, in a thread and on a connection of its own."""
        facts = await asyncio.to_thread(self._read_status)
        return replace(facts, fault=self.fault or facts.fault)

    def _read_status(self) -> LoopFacts:
        with self._reading, closing(Store(self.journal)) as store, store.explained():
            return facts_of(LoopState(store), self._recent)

    async def pin(self, version: str | None) -> None:
        """Pin the baseline or a version, or with None let the latest version serve."""
        await self.service.in_turn(partial(self.decider.state.pin, version))
        await self.service.in_turn(self._take_up_version)
