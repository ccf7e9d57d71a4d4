"""The direct method with boosted trees alone."""

from offpolicy.errors import require
from offpolicy.learning.direct.blend import BlendedRewards, BlendSettings
from offpolicy.learning.features.data import FeatureData
from offpolicy.learning.features.reward_models import RewardNeeds
from offpolicy.models.fitting import reward
from offpolicy.models.fitting.boosting import TreeFamily
from offpolicy.models.fitting.cross_fitting import blend


class BoostedTrees(BlendedRewards):
    """Scores actions by their predicted reward, under a blend of the tree models only."""

    name = "trees"
    description = "the best action under boosted trees"

    @classmethod
    def suits(cls, data: FeatureData) -> bool:
        """Say whether the log has features, enough rows, and few enough actions for trees."""
        return bool(reward.suitable_trees(data.rows, data.reward_model_rng()))

    @classmethod
    def reward_needs(cls, data: FeatureData) -> RewardNeeds:
        """Ask for the trees that suit the log or, where the user insists on trees, for all of them."""
        families = reward.suitable_trees(data.rows, data.reward_model_rng())
        if not families:
            families = reward.tree_families(data.rows, data.reward_model_rng())
        require(
            families, "`--method trees` chooses one action, not a set of labels. Use auto, crm, wcrm or dr."
        )
        return RewardNeeds(families)

    def blend_settings(self) -> BlendSettings:
        """Return the best blend of the cross-fitted tree models."""
        trees = [fit for fit in self.problem.reward_models.fits if isinstance(fit.family, TreeFamily)]
        return BlendSettings(blend(trees, self.data.rows))
