"""The uses of a log or a policy that not every kind of action allows."""

from enum import Enum


class Use(Enum):
    """Something that only some kinds of action allow. Each `ActionSpace` lists its own in `uses`.

    A value names the use as the subject of a refusal.
    """

    ITEM = "An item column"
    ELIGIBLE = "An eligible column"
    ACTION_FEATURES = "--action-features"
    PER_ACTION = "--per-action"
    COUNT = "--count"
    STATED_SPLIT = "A split in --propensity"
    ESTIMATED_PROPENSITIES = "`--propensity estimate`"
    COSTS = "--cost"
    BUDGET = "--budget"
    RANKING = "--top"
    EXPECTED_REWARDS = "--expected"
    OWN_POLICY = "A function or model of your own"
    OWN_REWARD_MODEL = "reward_model="
    EVERY_METHOD = "This --method"
    RULES = "A policy of rules"
    ACTION_MIX = "A summary of what a policy chooses"
