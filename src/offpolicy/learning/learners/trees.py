"""The direct method with boosted trees alone."""

from offpolicy.errors import require
from offpolicy.learning.learners.blend import BlendedRewards, BlendSettings
from offpolicy.models.fitting import reward
from offpolicy.models.fitting.boosting import TreeFamily
from offpolicy.models.fitting.cross_fitting import blend
from offpolicy.models.fitting.families import Family


class BoostedTrees(BlendedRewards):
    name = "trees"
    description = "the best action under boosted trees"

    blends_all = False

    def suits(self) -> bool:
        return bool(reward.suitable_trees(self.data, self._rng()))

    def reward_families(self) -> list[Family]:
        families = reward.suitable_trees(self.data, self._rng()) or reward.tree_families(
            self.data, self._rng()
        )
        require(
            families, "`--method trees` chooses one action, not a set of labels. Use auto, crm, wcrm or dr."
        )
        return families

    def entrants(self) -> list[BlendSettings]:
        trees = [fit for fit in self.problem.reward_fits if isinstance(fit.family, TreeFamily)]
        return [BlendSettings(blend(trees, self.data))]
