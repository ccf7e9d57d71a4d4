"""The public function `check`. It is apart from the other results, so that it loads no model's code."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from offpolicy.api.reading import LOG_ARGUMENT, LogLike, as_log, usable
from offpolicy.api.shown import Shown, TableLayout
from offpolicy.evaluation.analyses.checkup import LogCheck, check_up
from offpolicy.options.docstrings import documented, inherits_attributes
from offpolicy.options.running import RunOptions
from offpolicy.reporting import summary


@inherits_attributes
@dataclass(frozen=True, repr=False)
class CheckResult(Shown, LogCheck):
    """The result of `check`: a summary of a log, with warnings of what in it would mislead.

    Every row counts, also one whose reward may still come.
    """

    _tables: ClassVar = {
        "by_action": TableLayout(("rows", "value"), index_title="action"),
        "loggers": TableLayout(("rows", "value", "interval", "mean_propensity"), index_title="logger"),
    }

    def _summary(self) -> summary.Summary:
        return summary.summarise_check(self)

    def to_pandas(self, field: Literal["by_action", "loggers"] = "by_action") -> Any:
        """Return the summary of each action, or of each logger, as a table.

        Args:
            field: The field to give.

        Returns:
            A pandas DataFrame, indexed by name. An interval is two columns: `value_low` and `value_high`.
        """
        return self._frame(field)


@documented(RunOptions, log=LOG_ARGUMENT)
def check(
    log: LogLike, *, seed: int = 0, threads: int | None = None, cluster: str | None = None
) -> CheckResult:
    """Describe a log, and warn of what in it would mislead an evaluation or a learned policy.

    It looks for wrong propensities, features that leak the reward, duplicated rows and the like.

    Returns:
        The log's size, its mean reward, the columns' roles and kinds, and the warnings.

    Raises:
        InputError: The log is bad, as in `read_log`.

    Examples:
        >>> import numpy as np
        >>> import offpolicy as op
        >>> rng = np.random.default_rng(0)  # a simulated A/B test, in which mail works better
        >>> action = rng.choice(["mail", "call"], 2000)
        >>> reward = rng.binomial(1, np.where(action == "mail", 0.6, 0.2))
        >>> log = {"action": action, "reward": reward, "propensity": [0.5] * 2000}
        >>> result = op.check(log)
        >>> result.rows, result.actions, round(result.logged_value, 1), result.warnings
        (2000, 2, 0.4, [])
    """
    data = usable(as_log(log, cluster, threads), cluster, threads, waiting_is_fine=True)
    return CheckResult(**vars(check_up(data, abs(seed))))
