"""Choose the estimators of an evaluation, from what the log holds and what is known of the policy."""

from offpolicy.errors import require
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.evaluation.estimators.formulas import ESTIMATORS, Estimator
from offpolicy.evaluation.targets import LoggerTarget, Target
from offpolicy.logs.design.design import Design
from offpolicy.logs.log import LogData


def _has_mixture(log: LogData) -> bool:
    """Return whether each row has every logger's probability, as balanced weights need."""
    return log.reader.shares is not None


def headline_estimator(log: LogData, design: Design, config: EvaluationConfig) -> Estimator:
    """Return the estimator of the verdict. It follows from what the log holds, never from the result."""
    if config.formula != "auto":
        return ESTIMATORS[config.formula]
    if not design.cells.pools_loggers:
        return ESTIMATORS["sndr"]
    return ESTIMATORS["balanced-sndr" if _has_mixture(log) else "weighted-sndr"]


def listed_estimators(
    log: LogData, target: Target, config: EvaluationConfig, model_sees_action: bool
) -> list[str]:
    """Return the names of the estimators whose values a result lists, or refuse the one that was requested.

    `model_sees_action` says whether the reward model may use the action, and not only the context.
    """
    if isinstance(target, LoggerTarget):
        require(
            config.formula == "auto", "logger:NAME is that logger's own mean, so it takes no --estimator."
        )
        return []
    has_expectations = target.has_full_distribution and model_sees_action
    if config.formula == "auto":
        return [name for name, estimator in ESTIMATORS.items() if _suits(estimator, log, has_expectations)]

    requested = config.formula
    require(
        not ESTIMATORS[requested].is_balanced or _has_mixture(log) or len(log.loggers) == 1,
        f"`--estimator {requested}` needs a propensity_<logger> column for every logger, such as "
        f'"propensity_{log.loggers[0]}". Add them, or use weighted-snips.',
    )
    if ESTIMATORS[requested].needs_full_distribution:
        require(
            all(policy.has_full_distribution for policy in (target, *config.baselines.values())),
            f"`--estimator {requested}` needs the target's probability of every action, and "
            "--target-probability gives only the logged one. Use sndr, or pass --policy or --target-action.",
        )
        require(
            has_expectations,
            f"`--estimator {requested}` needs a model of each position's own reward, which these slates do "
            "not allow. Use sndr.",
        )
    return [requested]


def _suits(estimator: Estimator, log: LogData, has_expectations: bool) -> bool:
    """Return whether a result lists an estimator unasked.

    `has_expectations` says whether the reward model's expectation under the policy can be computed.
    """
    if estimator.is_biased:
        return False
    if estimator.is_balanced and not _has_mixture(log):
        return False
    if estimator.needs_full_distribution and not has_expectations:
        return False
    return len(log.loggers) > 1 or estimator.weighting == "pooled"
