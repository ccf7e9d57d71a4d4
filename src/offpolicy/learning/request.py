"""What the user asked of `learn`, with the defaults that depend on the log filled in."""

from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from offpolicy.data.notices import Notice
from offpolicy.logs.log import LogData
from offpolicy.options.declare import as_arguments, flag_of
from offpolicy.options.learning import GivenSettings, LearningOptions, Support
from offpolicy.policies.file import StoredPolicy

Record = TypeVar("Record")

AUTO = "auto"
"""The method that tries every learner which suits the log."""
RECOMMENDER_METHOD = "nce-blend"
"""The method that `AUTO` takes for demos alone."""
ITEM_REWARD_METHOD = "nce-reward"
"""The method for an item log that follows a reward model, and so can learn slates and go on from a policy."""
REWARD_MODEL_METHODS = (AUTO, "trees")
"""The methods that can follow a reward model, and so can learn slates, amounts and constrained policies."""
TEST_SHARE = 0.2
"""The default share of the rows that is held out for the test."""
SLATE_TEST_SHARE = 1 / 3
"""The same for slates, whose importance weights multiply down the slate and leave fewer effective rows."""


@dataclass(frozen=True)
class Request:
    """The options of one call of `learn`.

    Attributes:
        method: The name of a learner, or `AUTO`.
        test: The share of the rows to hold out for the test.
        progressive: Whether to judge by progressive validation instead of on one test set.
        support: Whether an embedding may propose only logged pairs of items, or all.
        seed: The seed of every random draw.
        given: The settings that the user fixed, which are not tuned.
        warm_start: The policy to go on from, if any.
    """

    method: str = AUTO
    test: float = TEST_SHARE
    progressive: bool = False
    support: Support = "logged"
    seed: int = 0
    given: GivenSettings = field(default_factory=GivenSettings)
    warm_start: StoredPolicy | None = None

    @staticmethod
    def of(
        options: LearningOptions,
        given: GivenSettings,
        seed: int,
        log: LogData | None,
        warm_start: StoredPolicy | None = None,
    ) -> "Request":
        """Return the request for these options. The log, if there is one, decides the default test share."""
        test = options.test
        if test is None:
            weighs_whole_slates = log is not None and "slate" in log.roles.columns and not log.roles.marginal
            test = SLATE_TEST_SHARE if weighs_whole_slates and not options.progressive else TEST_SHARE
        return Request(
            method=options.method,
            test=test,
            progressive=options.progressive,
            support=options.support,
            seed=abs(seed),
            given=given,
            warm_start=warm_start,
        )

    @property
    def ignores_demos(self) -> bool:
        """Whether `--alpha 1` asks for an embedding of the log alone."""
        return self.given.alpha == 1

    @property
    def ignores_log(self) -> bool:
        """Whether `--alpha 0` asks for an embedding of the demos alone."""
        return self.given.alpha == 0

    def keeps_to_constraints(self, log: LogData) -> bool:
        """Say whether the learner will weigh costs and guards against a reward model.

        Otherwise the costs are taken off the logged rewards, and guards are only judged.
        """
        is_able = self.method in (*REWARD_MODEL_METHODS, "rules")
        return is_able and log.space.is_single_choice and not log.has_items

    def given_settings(self) -> dict[str, Any]:
        """Return the settings that the user gave, by name."""
        return {name: value for name, value in as_arguments(self.given).items() if value is not None}

    def applied_to(self, defaults: Record, keep: Collection[str] = ()) -> Record:
        """Return a dataclass of settings with the user's values in its fields of the same names.

        The fields that are named in `keep` keep their defaults.
        """
        record: Any = defaults
        names = {setting.name for setting in fields(record)} - set(keep)
        changes = {name: value for name, value in self.given_settings().items() if name in names}
        changed: Record = replace(record, **changes)
        return changed

    def unused(self, used: Collection[str]) -> list[Notice]:
        """Return a warning that names any given settings which are not among those `used`."""
        flags = [flag_of(name) for name in self.given_settings() if name not in used]
        if not flags:
            return []
        return [Notice("unused-options", f"{', '.join(flags)} had no effect on this method.")]
