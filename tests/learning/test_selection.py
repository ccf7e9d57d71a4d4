"""Model selection with toy learners, whose value in every validation row is known beforehand."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from offpolicy.data.workers import Threads, silent
from offpolicy.learning.learner import Configuration, Fit, Learner, SearchStep
from offpolicy.learning.problem import Problem
from offpolicy.learning.request import Request
from offpolicy.learning.results import LearnedPolicy
from offpolicy.learning.selection import ModelSelection
from offpolicy.learning.settings import LearnerSettings
from offpolicy.learning.validation import Validation
from offpolicy.options.learning import GivenSettings

FOLDS = [3, 2, 1, 0]
ROWS = 100
NOISE = np.resize([1.0, -1.0], ROWS)
"""It has a mean of exactly 0, and a standard error of 0.1 on one fold and of 0.05 on all four."""
GREEDY = [0.01]


@dataclass(frozen=True)
class ToyModel:
    value: float
    noise: float = 0.0
    gain_when_soft: float = 0.0


@dataclass(frozen=True)
class ToySettings(LearnerSettings):
    l2: float = 1.0
    clip: float = 1.0
    epochs: int | None = None


class ToyProblem(Problem):
    def __init__(self, threads=1, sign=1, **given):
        super().__init__(Request(given=GivenSettings(**given)), Threads(threads), silent, FOLDS)
        self.sign = sign

    @property
    def validation(self):
        units = {fold: fold * ROWS + np.arange(ROWS) for fold in FOLDS}
        return Validation({fold: np.ones(ROWS) for fold in FOLDS}, units, self.sign)

    def values(self, model, fold, temperatures):
        sharp = model.value + model.noise * NOISE
        when_soft = model.gain_when_soft + NOISE
        return np.array([sharp + when_soft if temperature == 1 else sharp for temperature in temperatures])

    def package(self, fit, winner, trials):
        return LearnedPolicy(fit.model)


class Toy(Learner):
    """Its model is `model`, or `model(settings, fold)`. It keeps the arguments of every fit."""

    description = "a toy"

    def __init__(self, name, model, settings=None, **configuration):
        self.name = name
        self.model = model
        self.configuration = Configuration(
            settings or ToySettings(), **{"temperatures": GREEDY} | configuration
        )
        self.calls = []

    def candidates(self):
        return [self.configuration]

    def fit(self, fold, settings, start):
        self.calls.append((fold, settings, start))
        return Fit(self.model(settings, fold) if callable(self.model) else self.model)

    @property
    def folds(self):
        return [fold for fold, _, _ in self.calls]

    def tried(self, setting):
        return [getattr(settings, setting) for fold, settings, _ in self.calls if fold == FOLDS[0]]


def select(*learners, **problem):
    return ModelSelection(ToyProblem(**problem), learners).run()


def doubling(setting, repeats=1):
    return SearchStep(setting, lambda value: [2 * value], repeats)


def best_at_l2_of_4(settings, fold):
    return ToyModel(-abs(np.log2(settings.l2 / 4)))


@pytest.mark.parametrize(("lead", "winner"), [(-0.2, "simple"), (0.04, "simple"), (0.06, "complex")])
def test_a_later_learner_must_lead_by_a_standard_error(lead, winner):
    assert select(Toy("simple", ToyModel(0)), Toy("complex", ToyModel(lead, noise=1))).method == winner


def test_only_the_winner_is_refitted_on_all_rows():
    loser, winner = Toy("loser", ToyModel(0)), Toy("winner", ToyModel(0.2, noise=1))
    learned = select(loser, winner)
    assert loser.folds == FOLDS
    assert winner.folds == [*FOLDS, None]
    assert learned.folds == 4
    assert learned.policy is winner.model


def test_a_hopeless_learner_gets_one_fold():
    hopeless = Toy("hopeless", ToyModel(-0.3, noise=1))
    select(hopeless, Toy("good", ToyModel(0)))
    assert hopeless.folds == FOLDS[:1]


def test_a_slow_learner_can_win_on_its_one_fold():
    slow = Toy("slow", ToyModel(1), max_folds=1)
    learned = select(Toy("fast", ToyModel(0)), slow)
    assert (learned.method, learned.folds) == ("slow", 1)
    assert slow.folds == [FOLDS[0], None]


def test_candidates_are_reported_on_the_users_scale():
    learned = select(Toy("a", ToyModel(-2)), Toy("b", ToyModel(-1.8, noise=1)), sign=-1)
    assert [candidate.validation_value for candidate in learned.candidates] == pytest.approx([2, 1.8])
    assert [candidate.standard_error for candidate in learned.candidates] == pytest.approx([0.05, 0])
    assert [candidate.chosen for candidate in learned.candidates] == [False, True]


def test_a_step_is_repeated_while_it_gains():
    toy = Toy("toy", best_at_l2_of_4, steps=[doubling("l2", repeats=9)])
    learned = select(toy)
    assert toy.tried("l2") == [1, 2, 4, 8]
    assert learned.settings["l2"] == 4
    assert [candidate.settings["l2"] for candidate in learned.candidates] == [4, 1, 2, 8]


def test_a_setting_that_has_moved_is_not_moved_back():
    toy = Toy("toy", best_at_l2_of_4, steps=[doubling("l2"), SearchStep("l2", lambda l2: [l2 / 3])])
    select(toy)
    assert toy.tried("l2") == [1, 2]


def test_a_given_setting_is_not_tuned():
    toy = Toy("toy", best_at_l2_of_4, steps=[doubling("l2"), doubling("clip")])
    select(toy, l2=1)
    assert set(toy.tried("l2")) == {1}
    assert toy.tried("clip") == [1, 2]


def test_a_gain_on_the_first_fold_alone_is_not_taken():
    def lucky_once(settings, fold):
        if settings.l2 == 1:
            return ToyModel(0)
        return ToyModel(0.1 if fold == FOLDS[0] else 0, noise=1)

    toy = Toy("toy", lucky_once, steps=[doubling("l2")])
    assert select(toy).settings["l2"] == 1
    assert [fold for fold, settings, _ in toy.calls if settings.l2 == 2] == FOLDS


def test_a_learner_that_trails_the_baseline_gets_only_its_first_step():
    trailing = Toy("trailing", ToyModel(-0.1, noise=1), steps=[doubling("l2"), doubling("clip")])
    assert select(Toy("baseline", ToyModel(0)), trailing).method == "baseline"
    assert trailing.tried("l2") == [1, 2]
    assert set(trailing.tried("clip")) == {1}


def test_a_configuration_may_have_its_own_preference():
    toy = Toy("toy", best_at_l2_of_4, steps=[doubling("l2")], prefers=lambda *_: False)
    assert select(toy).settings["l2"] == 1


@pytest.mark.parametrize(("gain", "temperature"), [(0.09, 0.01), (0.11, 1.0)])
def test_a_softer_temperature_must_win_by_two_standard_errors(gain, temperature):
    learned = select(Toy("toy", ToyModel(0, gain_when_soft=gain), temperatures=None))
    assert learned.settings["temperature"] == temperature


def test_nothing_is_validated_where_nothing_is_left_to_choose():
    toy = Toy("toy", ToyModel(0), is_final=True, temperatures=None)
    learned = select(toy, temperature=0.5)
    assert toy.folds == [None]
    assert learned.folds == 0
    assert learned.settings["temperature"] == 0.5
    assert [candidate.validation_value for candidate in learned.candidates] == [None]


def test_final_settings_are_validated_to_choose_a_temperature_or_a_learner():
    assert select(Toy("toy", ToyModel(0), is_final=True, temperatures=None)).folds == 4
    assert select(Toy("a", ToyModel(0), is_final=True), Toy("b", ToyModel(0))).folds == 4


def test_options_that_no_learner_takes_are_named():
    learned = select(Toy("toy", ToyModel(0), is_final=True, temperatures=[]), l2=1, temperature=1, dim=3)
    assert "temperature" not in learned.settings
    assert [notice.message for notice in learned.notices] == [
        "temperature=, dim= had no effect on this method."
    ]


def test_each_fit_gets_the_start_for_its_own_fold():
    toy = Toy("toy", best_at_l2_of_4, steps=[doubling("l2")], start=lambda fold: Fit(f"without {fold}"))
    select(toy)
    assert all(start.model == f"without {fold}" for fold, _, start in toy.calls)


def test_early_stopping_sets_the_epochs_of_the_final_fit_but_not_of_other_trials():
    class Stopping(Toy):
        def fit(self, fold, settings, start):
            fit = super().fit(fold, settings, start)
            return replace(fit, settings=replace(settings, epochs=settings.epochs or int(10 * settings.l2)))

    toy = Stopping("toy", best_at_l2_of_4, steps=[doubling("l2")])
    assert select(toy).settings["epochs"] == 20
    assert toy.tried("epochs") == [None, None]
    assert toy.calls[-1] == (None, ToySettings(l2=2, epochs=20), None)


def test_a_fit_may_bring_its_own_policy_and_description():
    class Packaging(Toy):
        def fit(self, fold, settings, start):
            return Fit(self.model, description="its own words", packaged=LearnedPolicy("its own policy"))

    learned = select(Packaging("toy", ToyModel(0), is_final=True))
    assert (learned.policy, learned.description) == ("its own policy", "its own words")


def test_threads_do_not_change_the_choice():
    def candidates(threads):
        steps = [SearchStep("l2", lambda _: [2, 4, 8]), doubling("clip")]
        learners = [Toy("a", ToyModel(-1)), *(Toy(name, best_at_l2_of_4, steps=steps) for name in "bc")]
        return select(*learners, threads=threads).candidates

    assert candidates(1) == candidates(2)
