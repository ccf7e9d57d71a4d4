"""`as_policy`, and the import behind `python:MODULE:NAME`."""

import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import reduce
from importlib.util import find_spec
from typing import Any

from offpolicy.actions import CHOICE
from offpolicy.api.policy import Policy, load
from offpolicy.api.reading import Path
from offpolicy.data.cells import parse
from offpolicy.data.ids import Vocabulary
from offpolicy.data.sources.tables import column_of
from offpolicy.errors import InputError, require
from offpolicy.logs.loading.contexts import Schema
from offpolicy.options.declare import Names, names
from offpolicy.policies.baselines import is_baseline
from offpolicy.policies.file import StoredPolicy
from offpolicy.policies.own import OwnScorer
from offpolicy.policies.policy import StochasticPolicy

PYTHON = "python:"


def is_model(given: Any) -> bool:
    return callable(getattr(given, "predict", given))


def as_policy(
    model: Any,
    *,
    actions: Sequence[Any] | None = None,
    probabilities: bool = False,
    features: Names | None = None,
) -> Policy:
    """Your own function, or object with `predict`, as a `Policy` in everything but `save`.

    It is called with a pandas DataFrame of the raw feature columns, in batches, and returns one action for
    each row. Given `actions`, it may return rows × actions instead: scores, of which the highest eligible
    one wins, or with `probabilities` the chance of each (a classifier's `predict_proba`). `features` picks
    the columns; by default they are those that the model names, or else all.
    """
    if isinstance(model, Policy):
        require(actions is None and features is None and not probabilities, "This is a Policy already.")
        return model
    require(
        is_model(model), f"A {type(model).__name__} is no policy. Pass a function, or a model with predict."
    )
    require(find_spec("pandas"), "Your own model gets a pandas DataFrame. Run: pip install pandas")
    classes, call = getattr(model, "classes_", None), getattr(model, "predict", model)
    if probabilities and classes is not None and hasattr(model, "predict_proba"):
        call, actions = model.predict_proba, _in_order_of(classes, actions)
    require(
        actions is not None or not probabilities, "Name the action of each probability: pass actions=[...]."
    )
    columns = _own_columns(model) if features is None else names(features)
    name = getattr(model, "__name__", type(model).__name__).replace("<lambda>", "the function")
    scorer = OwnScorer(
        name,
        call,
        _vocabulary(classes if actions is None else actions),
        actions is not None,
        probabilities,
        None if columns is None else tuple(columns),
        bool(getattr(getattr(model, "booster_", model), "pandas_categorical", None)),
    )
    schema = Schema({}, takes_frame=True, raw=None if columns is None else dict.fromkeys(columns, False))
    return Policy(StoredPolicy(StochasticPolicy(schema, CHOICE, scorer), "own model"), name)


def _in_order_of(classes: Sequence[Any], actions: Sequence[Any] | None) -> Sequence[Any]:
    """A classifier's columns follow its classes. Other names than theirs stand for them one by one."""
    same = actions is None or sorted(_vocabulary(actions).tolist()) == sorted(_vocabulary(classes).tolist())
    return classes if same or actions is None else actions


def _vocabulary(actions: Sequence[Any] | None) -> Vocabulary:
    if actions is None:
        return Vocabulary([])
    ids = parse.ids(column_of(names(actions) if isinstance(actions, str) else list(actions)))
    distinct = 0 < len(ids.vocabulary) == len(ids.codes)
    require(distinct, "actions= must name each action once, and none may be empty.")
    return Vocabulary(ids.texts())


def _own_columns(model: Any) -> list[str] | None:
    """As scikit-learn, or LightGBM's own interface, remembers them. LightGBM makes names up for an array."""
    found = (
        model.feature_name() if hasattr(model, "feature_name") else getattr(model, "feature_names_in_", None)
    )
    return None if found is None or list(found)[:1] == ["Column_0"] else list(map(str, found))


def renamed(policy: Policy, name: str) -> Policy:
    inner = policy._saved.policy
    if isinstance(inner.scorer, OwnScorer):
        inner = replace(inner, scorer=replace(inner.scorer, name=name))
    return Policy(replace(policy._saved, policy=inner), name)


def imported(name: str) -> Policy:
    """Only ever for a name that the user gave. The current folder is searched first."""
    module, _, attribute = name.removeprefix(PYTHON).partition(":")
    require(module and attribute, f'"{name}": write it as python:MODULE:NAME, such as python:models:ranker.')
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    importlib.invalidate_caches()
    try:
        with redirect_stdout(sys.stderr):
            found = reduce(getattr, attribute.split("."), importlib.import_module(module.removesuffix(".py")))
    except (Exception, SystemExit) as error:
        raise InputError(f'cannot import "{name}": {type(error).__name__}: {error}') from error
    return renamed(as_policy(found), name)


def is_import(given: Any) -> bool:
    return isinstance(given, str) and given.startswith(PYTHON) and not os.path.isfile(given)


def runnable(given: Path) -> Policy:
    """For commands that choose actions with no log at hand."""
    if is_import(str(given)):
        return imported(str(given))
    needs_log = is_baseline(str(given)) or str(given).startswith(("logger:", "action:", "probability:"))
    require(
        os.path.exists(given) or not needs_log,
        f'"{given}" means something only beside a log. Name a policy file, or python:MODULE:NAME.',
    )
    return load(given)
