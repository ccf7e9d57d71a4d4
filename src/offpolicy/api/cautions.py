"""The warnings and refusals for running a policy in a way that its verdict does not cover."""

from collections.abc import Iterable, Sequence

from offpolicy.data.sources.base import Source
from offpolicy.errors import InputError, warn
from offpolicy.logs.batches.rows import Contexts
from offpolicy.logs.loading.contexts import read_contexts
from offpolicy.policies.embedding import EmbeddingScorer
from offpolicy.policies.file import StoredPolicy
from offpolicy.policies.policy import StochasticPolicy
from offpolicy.policies.scales import first_fault

MANY_ROWS = 100
"""If so many rows list no eligible actions, the lists are taken to be missing, not to allow every action."""


def warn_if_ranking_ignores_budget(stored: StoredPolicy, name: str) -> None:
    """Warn of asking for the best actions of a policy that keeps to its budget only by drawing."""
    if stored.needs_draws and stored.policy.budget is not None:
        warn(f"A ranking does not keep to the budget of {name}. Plain predict does, by drawing.")


def warn_if_new_items_cannot_be_chosen(
    stored: StoredPolicy, name: str, extended: StochasticPolicy, sources: Sequence[Source]
) -> None:
    """Warn if action features have added items to an embedding that chooses only among logged pairs.

    Args:
        stored: The policy as it was learned.
        name: What the message calls it.
        extended: The same policy with the new items.
        sources: The contexts. A column of eligible actions in them lets it choose any item.
    """
    eligible_columns = [extended.schema.eligible or "eligible", "eligible"]
    if all(source.present(eligible_columns) for source in sources):
        return
    keeps_to_logged_pairs = (
        isinstance(extended.scorer, EmbeddingScorer) and extended.scorer.support is not None
    )
    if keeps_to_logged_pairs and len(extended.actions) > len(stored.policy.actions):
        warn(
            f"{name} plays only the pairs that its log had, so the new items will not come up. "
            'List them in a column "eligible", or learn with `--support all`.'
        )


class DriftWarnings:
    """Warns, once for each column, of contexts that are unlike those that a policy learned from."""

    def __init__(self, policy: StochasticPolicy) -> None:
        self.policy = policy
        self.warned_columns: set[str] = set()

    def check(self, batch: Contexts) -> None:
        """Warn of the columns that have drifted in this batch, and in no batch before."""
        for column, message in self.policy.scorer.drift(batch).items():
            if column not in self.warned_columns:
                self.warned_columns.add(column)
                warn(message)


class CoverageCheck:
    """Refuses contexts that a policy's verdict does not cover. With `force`, it only warns.

    One batch can mislead, for instance in a sorted file. So where a batch seems not to be covered, the whole
    of its source is read to decide.
    """

    def __init__(self, stored: StoredPolicy, name: str, force: bool) -> None:
        self.stored = stored
        self.name = name
        self.force = force
        self.settled: set[tuple[str, str]] = set()
        """The names of a source and a test, for each test that has already read the whole source."""

    def check(self, source: Source, batch: Contexts) -> None:
        """Refuse the source if this batch of it shows that it is not covered."""
        for find_fault in (self._missing_eligible_actions, self._feature_off_scale):
            source_and_test = source.name, find_fault.__name__
            if source_and_test in self.settled or find_fault([batch]) is None:
                continue
            self.settled.add(source_and_test)
            whole_source = (contexts for contexts, _ in read_contexts([source], self.stored.policy.schema))
            fault = find_fault(whole_source)
            if fault is None:
                continue
            if not self.force:
                raise InputError(f"{source.name}: {fault}, or pass --force.")
            warn(f"{source.name}: {fault}.")

    def _missing_eligible_actions(self, batches: Iterable[Contexts]) -> str | None:
        """Describe the fault if the policy was judged among eligible actions, and these rows list none."""
        if not self.stored.within_eligible:
            return None
        rows = 0
        for batch in batches:
            if batch.eligible is None:
                return self._eligible_column_is("missing")
            if batch.eligible.sizes.any():
                return None
            rows += len(batch)
        return self._eligible_column_is("empty") if rows >= MANY_ROWS else None

    def _eligible_column_is(self, state: str) -> str:
        """Word the fault of a column of eligible actions that is "missing" or "empty"."""
        return (
            f'the column "{self.stored.policy.schema.eligible}" is {state}, but {self.name} was learned and '
            "judged among each row's eligible actions. It would give rows actions that they may not "
            "have.\nList them in that column"
        )

    def _feature_off_scale(self, batches: Iterable[Contexts]) -> str | None:
        """Describe the fault if a feature is mostly far from the values that it had in training."""
        if not self.stored.scales:
            return None
        fault = first_fault(self.stored.scales, self.stored.policy, iter(batches))
        if not fault:
            return None
        return (
            f"{fault} when {self.name} learned, so its verdict does not cover these "
            "rows.\nCheck the column's unit, or learn again"
        )
