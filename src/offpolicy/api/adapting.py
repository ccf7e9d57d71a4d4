"""Fitting a `Policy` to the log that it is to be evaluated on, and refusing a log that cannot judge it."""

from dataclasses import replace

from offpolicy.actions.amounts import Amount
from offpolicy.actions.uses import Use
from offpolicy.api.action_features import with_features_of_log
from offpolicy.api.policy import Policy
from offpolicy.api.reading import Log
from offpolicy.data.notices import listed
from offpolicy.data.sources.base import key
from offpolicy.errors import require, warn
from offpolicy.evaluation.targets import NamedPolicy, PolicyTarget
from offpolicy.logs.batches.histories import HISTORY
from offpolicy.logs.loading.contexts import Schema
from offpolicy.logs.log import LogData
from offpolicy.policies.amounts import OwnAmountScorer
from offpolicy.policies.own import OwnScorer
from offpolicy.policies.policy import StochasticPolicy


def adapted_to_log(policy: Policy, log: Log, data: LogData) -> NamedPolicy:
    """Return a policy as it is evaluated on this log: with the log's action features and kind of action."""
    name = policy._name
    stored = policy._saved
    adapted = with_features_of_log(stored.policy, data.action_features)
    if isinstance(adapted.scorer, OwnScorer):
        adapted = _with_columns_of_log(adapted, adapted.scorer, data)
    if adapted.space.is_single_choice and data.space.is_slate:
        # A policy of single actions fills a slate with its best items, one position after another.
        adapted = replace(adapted, space=data.space)
    require(data.space.accepts(adapted.space), f"{name} chooses {adapted.space.description}.")
    _require_inputs(name, adapted.schema, log, data)
    return NamedPolicy(
        name=name,
        target=PolicyTarget(adapted),
        fingerprint=stored.fingerprint,
        tested=stored.tested,
        guards=stored.guards,
    )


def _require_inputs(name: str, schema: Schema, log: Log, data: LogData) -> None:
    """Refuse a log that lacks something which the policy looks at, or that has it only as an outcome."""
    require(data.has_items or not schema.item, f"{name} follows an item. Name the log's column with --item.")
    for source in log._sources:
        schema.insist_on(source, f"{name} was learned with it.")
    if schema.item and not schema.takes_frame:
        _check_inputs_of_embedding(name, schema, data)
    feature_keys = set(map(key, schema.features))
    outcomes = [outcome for outcome in data.roles.other_outcomes if key(outcome) in feature_keys]
    require(not outcomes, f"{name} uses {listed(outcomes)}, which is an outcome and so not known beforehand.")
    require(
        "time" in data.roles.columns or not schema.time,
        f"{name} uses the age of a date. Name the column with each decision's time, as in "
        f"`--time {log._sources[0].clock or schema.time}`.",
    )


def _check_inputs_of_embedding(name: str, schema: Schema, data: LogData) -> None:
    """Refuse or warn where an embedding would not be evaluated on all that it will see when it runs."""
    has_history = HISTORY in data.roles.columns
    sees_more_than_item = schema.features or (schema.history and has_history)
    require(
        not (data.roles.estimates_propensity and sees_more_than_item),
        f"{name} looks at more than the item, while `--propensity estimate` only counts what followed each "
        "item. Judge it on a log that has its propensities.",
    )
    if schema.history and not has_history:
        column = next((feature for feature in data.kinds if key(feature) == key(schema.history)), None)
        require(column is None, f"{name} looks at the history. Name its column, as in `--history {column}`.")
        warn(
            f"{name} looks at the history, and this log has none, so the verdict covers only choices made "
            "without one."
        )


def _with_columns_of_log(policy: StochasticPolicy, scorer: OwnScorer, data: LogData) -> StochasticPolicy:
    """Settle which columns of the log a model of the user's own gets.

    They are those that it names, or else all of the context. It never gets what came of the decision.
    """
    data.space.require(
        Use.OWN_POLICY, f"Put the choices of {scorer.name} in a column, and name it as action:COL."
    )
    roles = data.roles
    columns = _context_columns(data) if scorer.columns is None else scorer.columns
    for role in ("action", "propensity", *roles.outcomes):
        column = roles.columns.get(role)
        require(
            column is None or key(column) not in map(key, columns),
            f'{scorer.name} uses "{column}", which is not known before the decision.',
        )
    text_columns = {key(name) for name, kind in data.kinds.items() if kind in ("category", "text")}
    if HISTORY in roles.columns:
        text_columns.add(key(roles.columns[HISTORY]))
    schema = replace(policy.schema, raw={name: key(name) in text_columns for name in columns})
    scorer = replace(scorer, columns=columns)
    if isinstance(data.space, Amount):
        return StochasticPolicy(schema, data.space, OwnAmountScorer(scorer, data.space))
    return replace(policy, schema=schema, scorer=scorer)


def _context_columns(data: LogData) -> tuple[str, ...]:
    """Return the log's columns that were known before each decision."""
    roles = data.roles
    item_and_history = [roles.columns[role] for role in ("item", HISTORY) if role in roles.columns]
    return (*data.pieces[0].source.behind(data.kinds), *item_and_history, *roles.taken_from_features)
