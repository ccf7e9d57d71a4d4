"""Giving a learned policy new actions, by a table of their features."""

from dataclasses import replace
from typing import Any

from offpolicy.data.arrays import Table
from offpolicy.data.cells.kinds import Kinds
from offpolicy.errors import InputError
from offpolicy.logs.loading.contexts import read_action_features
from offpolicy.models.encoding.ordinal import ORDINAL_PREFIX
from offpolicy.policies.embedding import ItemScorer
from offpolicy.policies.features import FeatureScorer
from offpolicy.policies.policy import StochasticPolicy


def with_action_features(
    policy: StochasticPolicy,
    action_features: Any,
    *,
    encoding: str | None = None,
    id_column: str | None = None,
) -> StochasticPolicy:
    """Return the policy with the actions that a table describes.

    Args:
        policy: A policy that was learned with action features.
        action_features: A path or a table with one row for each action. None leaves the policy as it is.
        encoding: The character encoding of a text file.
        id_column: The table's column of ids. By default it has the name of the log's action column.
    """
    if action_features is None:
        return policy
    kinds = _action_feature_kinds(policy)
    if not kinds or not isinstance(policy.scorer, FeatureScorer | ItemScorer):
        raise InputError("This policy was learned without --action-features, so it cannot use them.")
    schema = policy.schema
    table = read_action_features(action_features, id_column or schema.action, encoding, kinds, schema.item)
    return replace(policy, scorer=policy.scorer.with_actions(table))


def with_features_of_log(policy: StochasticPolicy, action_features: Table | None) -> StochasticPolicy:
    """Return the policy with the action features that a log was read with, if it has any use for them."""
    if action_features is None or not _action_feature_kinds(policy) or reads_features_from_ids(policy):
        return policy
    return with_action_features(policy, action_features, id_column=action_features.column_names[0])


def reads_features_from_ids(policy: StochasticPolicy) -> bool:
    """Say whether the policy's action ids spell out their own features, as in a Vowpal Wabbit log."""
    return isinstance(policy.scorer, FeatureScorer) and policy.scorer.spelled


def _action_feature_kinds(policy: StochasticPolicy) -> Kinds:
    """Return the kind of each action feature that the policy was given.

    Features that were derived from the order of numeric actions do not count, since no table can give them.
    """
    scorer = policy.scorer
    if isinstance(scorer, ItemScorer) and scorer.descriptions:
        return scorer.descriptions.catalogue.encoder.kinds
    if not isinstance(scorer, FeatureScorer):
        return {}
    kinds = scorer.encoding.action_encoder.kinds
    are_all_derived = all(name.startswith(ORDINAL_PREFIX) for name in kinds)
    return {} if are_all_derived else kinds
