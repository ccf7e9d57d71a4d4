"""The user's own function or model as a policy: `as_policy`, and the import behind `python:MODULE:NAME`."""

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
from offpolicy.logs.columns.roles import ACTION_OF, PROBABILITY_OF
from offpolicy.logs.loading.contexts import Schema
from offpolicy.options.declare import Names, names
from offpolicy.policies.baselines import is_baseline
from offpolicy.policies.file import StoredPolicy
from offpolicy.policies.own import OwnScorer
from offpolicy.policies.policy import StochasticPolicy

PYTHON = "python:"
"""The prefix of a policy's name that is to be imported."""
LOGGER = "logger:"
"""The prefix of a policy's name that stands for one of a log's loggers."""


def is_model(given: Any) -> bool:
    """Say whether something is a function, or an object with a method `predict`."""
    return callable(getattr(given, "predict", given))


def as_policy(
    model: Any,
    *,
    actions: Sequence[Any] | None = None,
    probabilities: bool = False,
    features: Names | None = None,
) -> Policy:
    """Wrap your own function or model as a `Policy`, which can do everything but `save`.

    `evaluate` and the other functions wrap a model themselves, so this is needed only for its options, or for
    the methods of `Policy`.

    Args:
        model: A function, or an object with `predict`. It is called with a pandas DataFrame of the raw
            feature columns, in batches, and returns one action for each row.
        actions: All its actions. With them it can explore, and it may return a table of shape (rows, actions)
            instead: scores, of which the highest eligible one wins.
        probabilities: Whether that table holds each action's probability. A classifier's `predict_proba` is
            then called, and its classes are the default `actions`.
        features: The columns that it gets. By default those that the model names, or else all.

    Returns:
        The policy.

    Raises:
        InputError: The model cannot be called, or `actions` is missing or repeats an action.

    Examples:
        >>> import offpolicy as op
        >>> def by_age(rows):
        ...     return ["call" if age > 60 else "mail" for age in rows["age"]]
        >>> op.as_policy(by_age).predict({"age": [23, 67]}).tolist()
        ['mail', 'call']
    """
    if isinstance(model, Policy):
        require(actions is None and features is None and not probabilities, "This is a Policy already.")
        return model
    require(
        is_model(model), f"A {type(model).__name__} is no policy. Pass a function, or a model with predict."
    )
    require(find_spec("pandas"), "Your own model gets a pandas DataFrame. Run: pip install pandas")
    classes = getattr(model, "classes_", None)
    call = getattr(model, "predict", model)
    if probabilities and classes is not None and hasattr(model, "predict_proba"):
        call = model.predict_proba
        actions = _actions_of_columns(classes, actions)
    require(
        actions is not None or not probabilities, "Name the action of each probability: pass actions=[...]."
    )
    columns = _feature_names_of(model) if features is None else names(features)
    name = _name_of(model)
    booster = getattr(model, "booster_", model)
    scorer = OwnScorer(
        name=name or "the function",
        call=call,
        known=_vocabulary(classes if actions is None else actions),
        is_listed=actions is not None,
        gives_probabilities=probabilities,
        columns=None if columns is None else tuple(columns),
        categories=bool(getattr(booster, "pandas_categorical", None)),
    )
    schema = Schema({}, takes_frame=True, raw=None if columns is None else dict.fromkeys(columns, False))
    return Policy(StoredPolicy(StochasticPolicy(schema, CHOICE, scorer), "own model"), name)


def _name_of(model: Any) -> str | None:
    """Return the name of a function, or of a model's class. A lambda has none."""
    name: str = getattr(model, "__name__", type(model).__name__)
    return None if name == "<lambda>" else name


def _actions_of_columns(classes: Sequence[Any], actions: Sequence[Any] | None) -> Sequence[Any]:
    """Return the action of each column of a classifier's `predict_proba`.

    The columns follow its classes, in whatever order the user lists those. Other names than the classes stand
    for them one by one.
    """
    if actions is None:
        return classes
    are_the_classes = sorted(_vocabulary(actions).tolist()) == sorted(_vocabulary(classes).tolist())
    return classes if are_the_classes else actions


def _vocabulary(actions: Sequence[Any] | None) -> Vocabulary:
    """Return the actions as ids, in the order given and spelled as a log's would be."""
    if actions is None:
        return Vocabulary([])
    ids = parse.ids(column_of(names(actions)))
    are_distinct = 0 < len(ids.vocabulary) == len(ids.codes)
    require(are_distinct, "actions= must name each action once, and none may be empty.")
    return Vocabulary(ids.texts())


def _feature_names_of(model: Any) -> list[str] | None:
    """Return the columns that a scikit-learn or LightGBM model was fitted on, if it knows their names."""
    if hasattr(model, "feature_name"):
        feature_names = model.feature_name()
    else:
        feature_names = getattr(model, "feature_names_in_", None)
    if feature_names is None:
        return None
    are_made_up = list(feature_names)[:1] == ["Column_0"]  # as LightGBM names the columns of an array
    return None if are_made_up else list(map(str, feature_names))


def renamed(policy: Policy, name: str) -> Policy:
    """Return a policy under another name, which the messages about a model's faults then use too."""
    inner = policy._saved.policy
    if isinstance(inner.scorer, OwnScorer):
        inner = replace(inner, scorer=replace(inner.scorer, name=name))
    return Policy(replace(policy._saved, policy=inner), name)


def imported(name: str) -> Policy:
    """Import the model that `python:MODULE:NAME` names. The current folder is searched first.

    This runs code, so call it only for a name that the user gave, and never for one from a log or a file.
    """
    module_name, _, attribute = name.removeprefix(PYTHON).partition(":")
    require(
        module_name and attribute, f'"{name}": write it as python:MODULE:NAME, such as python:models:ranker.'
    )
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    importlib.invalidate_caches()
    try:
        with redirect_stdout(sys.stderr):
            module = importlib.import_module(module_name.removesuffix(".py"))
            model = reduce(getattr, attribute.split("."), module)
    except (Exception, SystemExit) as error:
        raise InputError(f'cannot import "{name}": {type(error).__name__}: {error}') from error
    return renamed(as_policy(model), name)


def is_import(given: Any) -> bool:
    """Say whether a policy's name is to be imported. A file of that very name comes first."""
    return isinstance(given, str) and given.startswith(PYTHON) and not os.path.isfile(given)


def runnable(given: Path) -> Policy:
    """Load or import the policy that a command runs with no log at hand, as `predict` and `serve` do."""
    name = str(given)
    if is_import(name):
        return imported(name)
    needs_log = is_baseline(name) or name.startswith((LOGGER, ACTION_OF, PROBABILITY_OF))
    require(
        os.path.exists(given) or not needs_log,
        f'"{given}" means something only beside a log. Name a policy file, or python:MODULE:NAME.',
    )
    return load(given)
