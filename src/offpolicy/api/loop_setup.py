"""From a loop's options, as a user gives them, to a journal in which it is set up."""

import io
import os
from datetime import timedelta
from pathlib import Path
from typing import Any

from offpolicy.api import own
from offpolicy.api.json_values import json_value
from offpolicy.api.reading import Log, as_log, open_log, usable
from offpolicy.data.arrays import Table
from offpolicy.data.durations import Window
from offpolicy.data.sources.listing import is_path
from offpolicy.errors import InputError, require
from offpolicy.logs.columns.roles import PROBABILITY_OF
from offpolicy.logs.loading.contexts import read_action_features
from offpolicy.logs.log import LogData
from offpolicy.online import opening
from offpolicy.online.baselines import Baseline, is_rule
from offpolicy.online.checking import action_ids
from offpolicy.online.deciding import LoopDecider
from offpolicy.online.state import LEARNER, LoopState
from offpolicy.online.store import Store
from offpolicy.online.updating import Update
from offpolicy.options.looping import LoopOptions
from offpolicy.options.reading import ReadingOptions
from offpolicy.policies import file
from offpolicy.policies.baselines import is_baseline
from offpolicy.policies.file import StoredPolicy

NO_BASELINE = "none"
"""The name that takes a journal's baseline away."""


def seconds_in(length: str | timedelta, flag: str) -> float:
    """Read a length of time, which must have a unit and be above 0."""
    try:
        window = Window.of(length)
    except InputError:
        window = Window(0, has_unit=False)
    require(
        window.has_unit and window.length > 0,
        f'{flag}: "{length}" is not a length of time above 0. Write it as 30s, 15m, 12h or 7d.',
    )
    return window.length


def opened_policy(given: Any) -> tuple[StoredPolicy, bytes, str]:
    """Open a policy file or `python:MODULE:NAME`, or take a `Policy` or a model.

    Returns:
        The policy, the bytes that a journal keeps of it, and its name. A model of the user's own cannot be
        kept, and has no bytes.
    """
    if is_path(given) and os.path.isfile(given):
        content = Path(given).read_bytes()
        return file.read(io.BytesIO(content), str(given)), content, Path(given).stem
    policy = own.runnable(given) if is_path(given) else own.as_policy(given)
    written = io.BytesIO()
    if not policy._saved.policy.schema.takes_frame:
        file.write(policy._saved, written)
    name = policy._file.stem if policy._file else policy._name.removeprefix(own.PYTHON).replace(":", ".")
    return policy._saved, written.getvalue(), name


def _named_baseline(given: Any) -> Baseline | None:
    """Return the baseline that the user names."""
    if is_path(given) and not os.path.isfile(given):
        name = str(given)
        if name == NO_BASELINE:
            return None
        if is_rule(name):
            return Baseline(name)
        require(
            not is_baseline(name) and not name.startswith((own.LOGGER, PROBABILITY_OF)),
            f'"{name}" means something only beside a log. A loop\'s baseline is a policy, uniform, '
            "always:ACTION, action:COL or python:MODULE:NAME.",
        )
    saved, content, name = opened_policy(given)
    return Baseline(name, saved.policy, content)


def table_of_action_features(given: Any) -> Table | None:
    """Read the features of the actions, if any are given."""
    return None if given is None else read_action_features(given, "action", None)


def _log_to_start_from(options: LoopOptions) -> LogData:
    """Read the log that a loop starts from, and refuse a kind of action that it cannot learn."""
    given = options.start
    if isinstance(given, Log) or not options.per_action:
        log = as_log(given)
    else:
        log = open_log(given, ReadingOptions(per_action=options.per_action), None, None)
    data = usable(log, None, None)
    require(
        data.space.is_single_choice,
        f"A loop learns single actions, and the log in --start holds {data.space.plural}.",
    )
    return data


def open_loop(journal: Path, baseline: Any, options: LoopOptions, seed: int | None) -> LoopDecider:
    """Set a loop up in a journal, or take it up there, and return what makes its decisions.

    With a `baseline` of None it keeps the one that the journal has.
    """
    named = None if baseline is None else _named_baseline(baseline)
    window = None if options.window is None else seconds_in(options.window, "--window")
    actions = None if options.actions is None else action_ids(json_value(options.actions), "actions")
    require(actions != [], "--actions is empty. Leave it out if every request lists its eligible actions.")
    per_action = None if options.per_action is None else list(options.per_action)
    features = table_of_action_features(options.action_features)
    store = Store(journal)
    try:
        state = LoopState(store)
        needs_start = options.start is not None and store.state(LEARNER) is None
        start = _log_to_start_from(options) if needs_start else None
        named = opening.stored_baseline(state) if baseline is None else named
        opening.set_up(state, named, actions, per_action, window, options.risk)
        with store.explained():
            if start is not None:
                Update(state, None, seed).start_from(start, features)
            return LoopDecider(state, named, seed)
    except BaseException:
        store.close()
        raise
