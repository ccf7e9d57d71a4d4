"""The cross-fitted reward models of a feature log. They validate every learner, and some are made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from offpolicy.learning.features.data import FeatureData
from offpolicy.logs.splits import FOLDS
from offpolicy.models.fitting import reward
from offpolicy.models.fitting.cross_fitting import CrossFittedFamily, RewardModel, blend
from offpolicy.models.fitting.families import Family, ParallelFamily, RewardScale

INTERACTION_EVIDENCE = 0.5
"""The nats of held-out likelihood that context × action terms must gain for actions to count as differing."""


@dataclass(frozen=True)
class RewardNeeds:
    """The reward models that one learner wants to have cross-fitted.

    Attributes:
        families: The families of model.
        trees_per_action: Whether to add a model with separate trees for each action, if the log suits one.
    """

    families: Sequence[Family]
    trees_per_action: bool = False


class SharedRewardModels:
    """Cross-fits each reward model once, when it is first used, however many learners need it."""

    def __init__(self, data: FeatureData, needs: Sequence[RewardNeeds]) -> None:
        self._data = data
        self._needs = needs

    @cached_property
    def fits(self) -> list[CrossFittedFamily]:
        """The cross-fitted model of every family that is needed, the simplest first."""
        data = self._data
        by_name: dict[str, Family] = {}
        for needs in self._needs:
            by_name = {family.name: family for family in needs.families} | by_name
        families = sorted(by_name.values(), key=lambda family: family.complexity)
        fits = reward.cross_fit(families, data.rows, data.job.threads, data.job.progress)
        if any(needs.trees_per_action for needs in self._needs):
            return reward.with_per_action_trees(fits, data.rows, data.reward_model_rng())
        return fits

    @property
    def simplest(self) -> CrossFittedFamily:
        """The simplest model, which is the plain linear one wherever a learner has asked for that."""
        return self.fits[0]

    @cached_property
    def blended(self) -> RewardModel:
        """The blend of `fits` that best predicts held-out rewards."""
        return blend(self.fits, self._data.rows)

    def actions_interact(self) -> bool:
        """Say whether held-out rewards show that the gaps between actions depend on the context."""
        rows = self._data.rows
        every_row = np.ones(len(rows), bool)

        def held_out_loss(fitted: CrossFittedFamily) -> float:
            return float(fitted.losses(fitted.predicted(), every_row).sum())

        main_effects = CrossFittedFamily(ParallelFamily("parallel", RewardScale.of(rows)), rows).tune(
            range(FOLDS)
        )
        return held_out_loss(main_effects) - held_out_loss(self.simplest) > INTERACTION_EVIDENCE
