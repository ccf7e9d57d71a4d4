"""What each kind of action says of itself: the uses that it allows, and that it has one instance."""

import copy
import pickle

import pytest

from offpolicy.actions import CHOICE, LABEL_SETS, SLATE, space_named
from offpolicy.actions.amounts import amounts
from offpolicy.actions.uses import Use
from offpolicy.errors import InputError, command_line

PRICES = amounts(0.0, 10.0)
each_space = pytest.mark.parametrize(
    "space", [CHOICE, LABEL_SETS, SLATE, PRICES, amounts(0.0, 10.0, 2.5)], ids=lambda space: space.name
)


def refusal(space, use, advice=""):
    with pytest.raises(InputError) as caught:
        space.require(use, advice)
    return str(caught.value)


def test_single_actions_allow_every_use():
    assert [use for use in Use if not CHOICE.supports(use)] == []


@pytest.mark.parametrize(
    ("space", "allowed", "refused"),
    [
        (LABEL_SETS, Use.BUDGET, Use.ELIGIBLE),
        (LABEL_SETS, Use.ESTIMATED_PROPENSITIES, Use.OWN_POLICY),
        (SLATE, Use.ELIGIBLE, Use.COUNT),
        (SLATE, Use.COSTS, Use.BUDGET),
        (PRICES, Use.COUNT, Use.COSTS),
        (PRICES, Use.OWN_REWARD_MODEL, Use.RULES),
    ],
)
def test_other_kinds_allow_only_some_uses(space, allowed, refused):
    assert space.supports(allowed)
    assert not space.supports(refused)


@each_space
def test_require_refuses_just_what_is_not_supported(space):
    for use in Use:
        if space.supports(use):
            space.require(use)
        else:
            assert f"does not go with {space.plural}" in refusal(space, use)


def test_a_refusal_names_the_use_and_the_kind_and_ends_in_the_advice():
    with command_line():
        assert refusal(SLATE, Use.BUDGET) == "--budget does not go with slates (--position)."
        assert refusal(PRICES, Use.COSTS, "Subtract it from the reward.") == (
            "--cost does not go with amounts (--action-range). Subtract it from the reward."
        )


def test_a_refusal_in_python_names_keywords():
    assert refusal(LABEL_SETS, Use.RANKING) == "k= does not go with sets of labels (label_sets=True)."


@each_space
def test_a_space_has_one_instance(space):
    assert pickle.loads(pickle.dumps(space)) is space
    assert copy.deepcopy(space) is space
    assert space_named(space.name) is space
