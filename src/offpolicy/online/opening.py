"""Set a loop up in a journal, or take it up again there."""

from dataclasses import replace

from offpolicy.actions import CHOICE, space_named
from offpolicy.data.durations import DAY
from offpolicy.data.sources.journal_format import WINDOW, JournalLogger
from offpolicy.errors import require
from offpolicy.online.baselines import Baseline
from offpolicy.online.ledger import Ledger
from offpolicy.online.model.ensemble import Ensemble
from offpolicy.online.model.learner import MOST_ACTIONS
from offpolicy.online.state import BASELINE, LoopState, Progress, Serving, Settings, packed
from offpolicy.online.traffic import Traffic, first_traffic

USUAL_WINDOW = 2.0 * DAY
"""The seconds within which a reward counts, unless another window is given."""
USUAL_RISK = 0.05
"""The share of the baseline's earnings that a loop may fall behind, unless another is given."""


def stored_baseline(state: LoopState) -> Baseline | None:
    """Return the baseline that the journal's loop has had so far, if any."""
    name = state.settings.baseline if state.exists else None
    return None if name is None else Baseline.restore(name, state.store.state(BASELINE))


def set_up(
    state: LoopState,
    baseline: Baseline | None,
    actions: list[str] | None,
    per_action: list[str] | None,
    window: float | None,
    risk: float | None,
) -> None:
    """Write a loop's settings. Apart from the baseline, one that is None stays as the journal has it."""
    store = state.store
    with store.explained(), store.transaction():
        is_new = not state.exists
        if is_new:
            _require_single_actions(state)
        old = Settings(USUAL_RISK) if is_new else state.settings
        is_other_baseline = baseline is not None and baseline.digest != old.baseline_digest
        usual_actions = [*(old.actions or ()), *(_actions_of(baseline) if is_other_baseline else ())]
        settings = Settings(
            risk=old.risk if risk is None else risk,
            actions=actions or list(dict.fromkeys(usual_actions)) or None,
            per_action=old.per_action if per_action is None else per_action,
            baseline=baseline.name if baseline else None,
            baseline_digest=baseline.digest if baseline else None,
            baseline_key=baseline.column if baseline else None,
        )
        _require_fit(settings, baseline)
        if window is not None or store.state(WINDOW) is None:
            store.set_state(WINDOW, USUAL_WINDOW if window is None else window)
        if settings == old and not is_new:
            return
        state.save(settings)
        store.set_state(BASELINE, baseline.content if baseline else b"")

        traffic = first_traffic(settings.risk) if baseline else Traffic.steady(1.0)
        if is_new:
            first_version = state.add_version(packed(Ensemble.ignorant().record()))
            state.save(Progress(ledger_start=store.last_decision()), Serving(first_version, traffic))
            return
        progress = state.progress
        progress = replace(progress, revision=progress.revision + 1)
        serving = state.serving
        if settings.baseline_digest != old.baseline_digest:  # what was saved against another does not count
            start = store.last_decision()
            progress = replace(progress, ledger=Ledger(), ledger_start=start, awaited=0, awaited_share=0.0)
            require(
                baseline or serving.pinned != BASELINE,
                "The baseline is pinned, so the loop cannot go on without one. Unpin it first.",
            )
        if (settings.baseline_digest, settings.risk) != (old.baseline_digest, old.risk):
            serving = replace(serving, traffic=traffic)
        state.save(progress, serving)


def _actions_of(baseline: Baseline | None) -> list[str]:
    """Return the actions of a baseline that is a policy, unless they are too many to choose among."""
    if baseline is None or baseline.policy is None or len(baseline.policy.actions) > MOST_ACTIONS:
        return []
    return baseline.policy.actions.tolist()


def _require_fit(settings: Settings, baseline: Baseline | None) -> None:
    """Refuse too many actions, or a baseline that always takes another."""
    actions = settings.actions or []
    require(
        len(actions) <= MOST_ACTIONS,
        f"A loop chooses among at most {MOST_ACTIONS:,} actions. Send a shorter list with each request, as "
        "its eligible actions.",
    )
    if baseline and baseline.action and actions:
        require(baseline.action in actions, f'The baseline "{baseline.name}" takes none of --actions.')


def _require_single_actions(state: LoopState) -> None:
    """Refuse a journal whose earlier decisions are of a kind of action that a loop cannot learn."""
    store = state.store
    rows = store.connection.execute("SELECT number, name, explore, columns FROM loggers")
    spaces = {space_named(JournalLogger.of(*row).space).plural for row in rows} - {CHOICE.plural}
    if store.first_value("SELECT 1 FROM slots"):
        spaces.add("slates")
    require(
        not spaces,
        f"A loop learns single actions, and {store.name} holds {' and '.join(sorted(spaces))}. "
        "Start a new journal.",
    )
