"""Refuse options of `learn` that do not go with each other, or with the log and the demos."""

from offpolicy.actions.uses import Use
from offpolicy.data.notices import Notice
from offpolicy.errors import one_of, require
from offpolicy.evaluation.config import EvaluationConfig
from offpolicy.learning.direct.rules import RuleLearner
from offpolicy.learning.procedure.warm_start import check_warm_start
from offpolicy.learning.registry import ITEM_METHODS, feature_methods
from offpolicy.learning.request import (
    AUTO,
    ITEM_REWARD_METHOD,
    RECOMMENDER_METHOD,
    REWARD_MODEL_METHODS,
    Request,
)
from offpolicy.logs.loading.demos import DemoData
from offpolicy.logs.log import LogData
from offpolicy.options.judging import JudgingOptions


def check_judging(request: Request, judging: JudgingOptions, has_log: bool) -> None:
    """Refuse options about the verdict where there are no rows to judge on."""
    is_tested = has_log and (request.test > 0 or request.progressive)
    require(
        is_tested or (judging.require is None and judging.against is None),
        "--require and --against are judged on test rows, so they need a log and a --test above 0.",
    )
    require(has_log or not request.progressive, "--progressive judges on a log, so it needs one.")
    has_constraints = judging.guard or judging.cost or judging.budget is not None
    require(has_log or not has_constraints, "--guard, --cost and --budget need a log.")


def check_method(request: Request, log: LogData | None, demos: DemoData | None) -> None:
    """Refuse a method that is unknown, or that does not learn from this kind of context."""
    method = request.method
    one_of("--method", method, (AUTO, *feature_methods(), *ITEM_METHODS, RECOMMENDER_METHOD))
    check_warm_start(request, log, demos)
    needs_features = method in feature_methods()
    if log is None:
        require(
            not needs_features, f"`--method {method}` needs a log. Demos alone are fitted by an nce method."
        )
        require(not request.given.alpha, "--alpha is the weight of the log, so above 0 it needs one.")
        return
    require(
        method != RECOMMENDER_METHOD, f"`--method {method}` learns from demos alone. Beside a log, use auto."
    )
    item_column = log.roles.columns.get("item")
    if item_column:
        require(
            not needs_features,
            f'"{item_column}" is the log\'s item column, which calls for an nce method, not {method}.\n'
            f"Pass `--ignore {item_column}`, or list it in --features to use it as an ordinary feature.",
        )
        require(
            demos or not request.ignores_log, "`--alpha 0` learns from the demos alone, so it needs --demos."
        )
    else:
        option = "--demos" if demos else f"`--method {method}`"
        require(
            not demos and method not in ITEM_METHODS,
            f"{option} needs a log whose context is an item. Name its column with --item.",
        )


def check_actions(request: Request, log: LogData) -> None:
    """Refuse a method that cannot learn the log's kind of action."""
    if request.method not in (*REWARD_MODEL_METHODS, ITEM_REWARD_METHOD):
        other = ITEM_REWARD_METHOD if log.has_items else "trees"
        log.space.require(Use.EVERY_METHOD, f"They are learned by auto or {other}, not by {request.method}.")
    if request.method == RuleLearner.name:
        log.space.require(Use.RULES, "Use auto, crm, wcrm or dr.")


def check_constraints(request: Request, log: LogData, config: EvaluationConfig) -> list[Notice]:
    """Refuse a budget that the method could not keep to, and return a warning for guards that it ignores."""
    if request.keeps_to_constraints(log):
        return []
    able = "the methods auto, trees and rules, on a log of single actions with no item column"
    require(config.budget is None, f"--budget is kept only by {able}.")
    if not config.guards:
        return []
    message = (
        f"The guards are checked in the verdict, but training ignored them. They are used only by {able}."
    )
    return [Notice("unused-options", message)]
