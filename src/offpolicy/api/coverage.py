"""Contexts that a policy's verdict does not cover, on which it is not run unless that is forced."""

from collections.abc import Iterator

from offpolicy.data.sources.base import Source
from offpolicy.errors import InputError, warn
from offpolicy.logs.batches.rows import Contexts
from offpolicy.logs.loading.contexts import read_contexts
from offpolicy.policies.file import StoredPolicy
from offpolicy.policies.scales import first_fault

MANY_ROWS = 100
"""So many rows, of which none lists its eligible actions, are no rows that happen to allow every action."""


class Coverage:
    """Watches batches of contexts. Where one seems uncovered, the whole of its source is looked at."""

    def __init__(self, saved: StoredPolicy, name: str, force: bool) -> None:
        self.saved, self.name, self.force = saved, name, force
        self.looked_at: set[tuple[str, str]] = set()

    def check(self, source: Source, batch: Contexts) -> None:
        """Refuse the source if this batch of it shows that it is not covered."""
        for find in (self._lacks_offers, self._off_scale):
            look = source.name, find.__name__
            if look in self.looked_at or not find(iter([batch])):
                continue
            self.looked_at.add(look)
            fault = find(contexts for contexts, _ in read_contexts([source], self.saved.policy.schema))
            if fault and not self.force:
                raise InputError(f"{source.name}: {fault}, or pass --force.")
            if fault:
                warn(f"{source.name}: {fault}.")

    def _lacks_offers(self, batches: Iterator[Contexts]) -> str | None:
        if not self.saved.within_eligible:
            return None
        rows, lack = 0, "empty"
        for batch in batches:
            if batch.eligible is None:
                rows, lack = MANY_ROWS, "missing"
                break
            if batch.eligible.sizes.any():
                return None
            rows += len(batch)
        message = (
            f'the column "{self.saved.policy.schema.eligible}" is {lack}, but {self.name} was learned and '
            "judged among each row's eligible actions. It would give rows actions that they may not "
            "have.\nList them in that column"
        )
        return message if rows >= MANY_ROWS else None

    def _off_scale(self, batches: Iterator[Contexts]) -> str | None:
        fault = first_fault(self.saved.scales, self.saved.policy, batches) if self.saved.scales else None
        return fault and (
            f"{fault} when {self.name} learned, so its verdict does not cover these "
            "rows.\nCheck the column's unit, or learn again"
        )
