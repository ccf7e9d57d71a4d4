"""Which estimators a log and a policy allow."""

from offpolicy.errors import require
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.estimators.formulas import ESTIMATORS, Estimator
from offpolicy.evaluation.targets import LoggerTarget, Target
from offpolicy.logs.design.design import Design
from offpolicy.logs.log import LogData


def headline_estimator(log: LogData, design: Design, config: EvaluationConfig) -> Estimator:
    """Return the estimator of the verdict. It follows from what the log holds, never from the answer."""
    if config.formula != "auto":
        return ESTIMATORS[config.formula]
    if not design.cells.pools_loggers:
        return Estimator("sndr")
    return Estimator("sndr", "by weights" if log.reader.shares is None else "balanced")


def listed_estimators(
    log: LogData, target: Target, config: EvaluationConfig, has_full_model: bool
) -> list[str]:
    """Return the estimators whose values a result lists, or refuse the one that was asked for.

    `has_full_model` says whether the reward model may look at the action.
    """
    asked, is_balanced = config.formula, log.reader.shares is not None
    if isinstance(target, LoggerTarget):
        require(asked == "auto", "logger:NAME is that logger's own mean, so it takes no --estimator.")
        return []
    has_full_distribution = target.has_full_distribution and has_full_model
    if asked == "auto":
        return [
            name
            for name, estimator in ESTIMATORS.items()
            if (is_balanced or not estimator.balanced)
            and (has_full_distribution or not estimator.needs_whole_policy)
            if (len(log.loggers) > 1 or estimator.weighing == "pooled") and not estimator.is_biased
        ]
    require(
        is_balanced or not ESTIMATORS[asked].balanced or len(log.loggers) == 1,
        f"`--estimator {asked}` needs a propensity_<logger> column for every logger, such as "
        f'"propensity_{log.loggers[0]}". Add them, or use weighted-snips.',
    )
    if ESTIMATORS[asked].needs_whole_policy:
        require(
            all(policy.has_full_distribution for policy in (target, *config.baselines.values())),
            f"`--estimator {asked}` needs the target's probability of every action, and --target-probability "
            "gives only the logged one. Use sndr, or pass --policy or --target-action.",
        )
        require(
            has_full_distribution,
            f"`--estimator {asked}` needs a model of each position's own reward, which these slates do not "
            "allow. Use sndr.",
        )
    return [asked]
