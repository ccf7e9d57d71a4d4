"""What the figures and the names of methods in the analyst's part mean."""

from collections.abc import Iterable

from offpolicy.learning.results import LearnSummary
from offpolicy.options.declare import declarations
from offpolicy.options.learning import GivenSettings

ESTIMATORS = {
    "ips": "ips counts each row by how much likelier the policy is to take its action than the logger was.",
    "snips": "snips counts each row by its importance weight, with the weights scaled to average 1.",
    "dr": "dr starts from a model of the reward, and corrects it by the weighted rows.",
    "sndr": "sndr is snips, helped by as much of a reward model as the log can check.",
    "dm": "dm is a model of the reward alone.",
    "switch": "switch-dr trusts that model alone in the rows whose weight is very large.",
    "shrunk": "dr-shrunk makes the largest weights smaller.",
    "weighted": "weighted ones count a logger for more the steadier its rows are.",
    "balanced": "balanced ones treat the loggers as one mixture.",
    "cascade": "cascade weighs a slot by its own item and those above it.",
    "whole": "whole-slate weighs a slot by all the items of its slate.",
    "position": "per-position weighs a slot by its own item alone.",
    "inverse": "pseudo-inverse takes a slate's reward to be a sum over its slots.",
}
"""A line on each family of estimators, by a word that their names share."""
METHODS = {
    "constant": "gives everybody the best single action.",
    "clone": "imitates the best logger, and takes its favourite action more often.",
    "blend": "predicts each action's reward by a weighted mean of several models, and takes the best.",
    "trees": "predicts each action's reward by boosted trees, and takes the best.",
    "dr": "fits a linear policy to a reward model that the weighted rows correct (doubly robust).",
    "crm": "fits a linear policy to the weighted rewards less their uncertainty "
    "(counterfactual risk minimisation).",
    "wcrm": "is counterfactual risk minimisation in which a logger counts for more the more it acts "
    "like the policy.",
    "rules": "searches for the small decision tree that earns most.",
    "nce-likelihood": "gives each item a vector, so that well-received next items are likely.",
    "nce-blend": "gives each item a vector that predicts the next item, and blends that with counts of which "
    "items come together.",
    "nce-value": "gives each item a vector, so that the weighted reward is high.",
    "nce-reward": "gives each item a vector that predicts the reward, and takes the best next item.",
}
"""What each learning method does, as it follows the method's name."""
SETTINGS = {
    "logger": "The logger that is imitated.",
    "smoothing": "How far along the range of amounts the predicted rewards are averaged.",
    "width": "The standard deviation of the amounts that are drawn around the best.",
}
"""The meaning of each setting that is no option of `learn`."""
REWARD_MODELS = {
    "linear": "that is linear in the features",
    "curves": "with a smooth curve for each number",
    "kernel": "that is smooth in all the numbers together",
    "parallel": "in which the features move all the actions alike",
    "shallow trees": "of small boosted trees",
    "deep trees": "of large boosted trees",
    "own trees": "with boosted trees of its own for each action",
}
"""What each kind of reward model is, as it follows the words "a reward model"."""
MULTIPLIER = "price of "
"""The prefix, before the name of an outcome or "cost", of the setting that is its Lagrange multiplier."""
COMPARISONS = (
    "Each row compares the policy with a logger (a version or arm that wrote the log), or with another "
    "policy. The one with a star is the baseline. Rows are those that a logger wrote, and weight is their "
    "share of the evidence. Its value is the other's mean for each decision, in the periods that the two "
    "share, and the change is from that to the policy. The verdict is better or worse if the change's whole "
    "interval is on one side of zero, inconclusive if it is not, and unsupported if the rows cannot tell."
)
VALIDATION = (
    "The training rows were cut into folds, and each candidate was scored on a fold that it had not seen. "
    "Those validation figures serve only to rank the candidates. They are on other rows than the verdict's, "
    "with large weights capped, so they may lie outside its interval. The standard error is the size of a "
    "gap that chance alone makes. The star marks the candidate that was kept. It need not be the best here: "
    "a simpler one is kept unless it is clearly behind, and some settings are tuned by the fit to held-out "
    "rows."
)
DEMO_VALIDATION = (
    "Each candidate was scored on pairs that it had not seen. The standard error is the size of a gap that "
    "chance alone makes, and the star marks the candidate that was kept."
)
LIKELIHOOD = "A log-likelihood is the mean logarithm of the probability given to the true next item."
DESIGN = (
    "The design is what was found of how the log came about: its length, who shares one random draw and so "
    "counts as one piece of evidence, and which versions ran when."
)


def estimator_note(names: Iterable[str]) -> str:
    """Explain these estimators."""
    words = "-".join(names).split("-")
    if "weighted" in words and "ips" not in words:
        words.append("ips")
    return " ".join(text for word, text in ESTIMATORS.items() if word in words)


def _setting_meaning(name: str) -> str:
    """Explain a setting: by the help of its option, if it has one."""
    options = declarations(GivenSettings)
    if name in options:
        return options[name].option.help.partition(" Default:")[0]
    if name.startswith(MULTIPLIER):
        return f"The reward that the policy gives up to save one unit of {name.removeprefix(MULTIPLIER)}."
    if name in SETTINGS:
        return SETTINGS[name]
    kind = REWARD_MODELS.get(name.removesuffix(" softmax"), "of that name")
    exclusive = ", which takes one action to be the right one" if name.endswith(" softmax") else ""
    return f"The weight in the blend of a reward model {kind}{exclusive}."


def learning_terms(learned: LearnSummary) -> dict[str, str]:
    """Explain every method that was tried, and every setting that is shown, by name."""
    methods = [learned.method, *(candidate.method for candidate in learned.candidates)]
    terms = {f"method {name}": f"It {METHODS[name]}" for name in methods if name in METHODS}
    for settings in (learned.settings, *(candidate.settings for candidate in learned.candidates)):
        shown = [name for name, value in settings.items() if value is not None]
        terms |= {name.replace("_", "-"): _setting_meaning(name) for name in shown}
    return terms
