"""The race: try each learner's entrants, tune the promising ones, pick one, and refit it on every row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from offpolicy.data.notices import Notice
from offpolicy.data.workers import Threads
from offpolicy.learning.learner import Learner, M, Move, Problem
from offpolicy.learning.results import Candidate, LearnedPolicy
from offpolicy.learning.validation import CONVINCING, HOPELESS, PROMISING, Trial

T = TypeVar("T")


@dataclass(frozen=True)
class Race(Generic[M]):
    problem: Problem[M]
    learners: Sequence[Learner[M, Any]]
    """The simplest first: a later one must win clearly."""

    def run(self) -> LearnedPolicy:
        trials: list[Trial] = []
        if winner := self._given_in_full():
            candidates = [Candidate(winner.learner.name, winner.shown, None, None, True)]
        else:
            winner, trials = self._race()
            candidates = self.problem.validation.candidates(trials, winner)
        self.problem.progress(f"Fitting {winner.learner.name} on all training rows")
        fit = winner.learner.refit(winner.settings)
        learned = self.problem.learned(fit, winner, trials)
        return replace(
            learned,
            method=winner.learner.name,
            description=winner.learner.description,
            settings=winner.shown,
            candidates=candidates,
            folds=len(winner.values),
            curve=winner.curve or fit.curve,
            logger_weights=fit.logger_weights,
            notices=[*self._unused_options(), *fit.notices, *learned.notices],
        )

    def _given_in_full(self) -> Trial | None:
        learner, *others = self.learners
        if others or (settings := learner.given_in_full()) is None:
            return None
        trial = self._trial(learner, settings)
        return trial if len(trial.temperatures) == 1 else None

    def _unused_options(self) -> list[Notice]:
        return self.problem.request.unused(
            {"temperature"}.union(*(learner.options for learner in self.learners))
        )

    def _trial(self, learner: Learner[M, Any], settings: Any) -> Trial:
        given, usual = self.problem.request.given.get("temperature"), self.problem.temperatures
        return Trial(learner, settings, (given,) if given else usual[:1] if learner.is_greedy else usual)

    def _race(self) -> tuple[Trial, list[Trial]]:
        """The winner, and every trial. Entrants with nothing to tune go first, and set the pace."""
        validation = self.problem.validation
        entrants = [self._trial(learner, one) for learner in self.learners for one in learner.entrants()]
        plain = [one for one in entrants if not list(one.learner.moves(one.settings))]
        rival = None
        if plain:
            first = validation.leader(self._each(self._try, plain))
            hopeful = [one for one in plain if not validation.is_behind(one, first, HOPELESS)]
            rival = validation.leader(self._each(self._complete, hopeful))
        tunable = [one for one in entrants if one not in plain]
        threads = self.problem.threads if len(tunable) == 1 else Threads(1)
        tuned = self._each(lambda one: self._tune(one, rival, threads), tunable)
        bests = [*plain, *(trials[0] for trials in tuned)]
        finalists = [one for one in bests if len(one.values) == len(self._folds(one))]
        return validation.choose(self.problem.contenders(finalists), self.problem.margin), [
            *plain,
            *(one for trials in tuned for one in trials),
        ]

    def _each(self, work: Callable[[Trial], T], trials: Sequence[Trial]) -> list[T]:
        return list(self.problem.threads.map(work, trials))

    def _folds(self, trial: Trial) -> list[int]:
        return self.problem.folds[: trial.learner.most_folds]

    def _try(self, trial: Trial) -> Trial:
        return self._judge(trial, self._folds(trial)[:1])

    def _complete(self, trial: Trial) -> Trial:
        return self._judge(trial, self._folds(trial))

    def _judge(self, trial: Trial, folds: Sequence[int]) -> Trial:
        for fold in folds:
            if fold not in trial.values:
                self.problem.progress(f"Trying {trial.learner.name}")
                fit = trial.learner.fit(trial.settings, fold)
                self.problem.validation.record(
                    trial, fold, self.problem.values(fit.model, fold, trial.temperatures)
                )
                trial.settings, trial.curve = trial.learner.settled(trial.settings, fit), fit.curve
        return trial

    def _tune(self, entrant: Trial, rival: Trial | None, threads: Threads) -> list[Trial]:
        """One setting at a time, from the best so far. Returns every trial, the best first."""
        learner, validation = entrant.learner, self.problem.validation
        settings, moved = entrant.settings, set(self.problem.request.given)
        best, trials = self._try(entrant), [entrant]
        if not self.problem.is_worth_tuning(entrant, rival):
            return trials

        def attempts(move: Move) -> list[Any]:
            return [
                replace(settings, **{move.setting: one})
                for one in move.values(getattr(settings, move.setting))
            ]

        for number, move in enumerate(learner.moves(settings)):
            if move.setting in moved or (number > 0 and validation.is_behind(best, rival)):
                continue
            for _ in range(move.repeats):
                others = {self._trial(learner, one): one for one in attempts(move)}
                trials += threads.map(self._try, list(others))
                if not others or not self._beats(
                    challenger := validation.leader(list(others)), best, rival, threads
                ):
                    break
                best, settings = challenger, others[challenger]
                moved.add(move.setting)
        if not validation.is_behind(best, rival, HOPELESS):
            self._complete(best)
        return [best, *(trial for trial in trials if trial is not best)]

    def _beats(self, challenger: Trial, best: Trial, rival: Trial | None, threads: Threads) -> bool:
        learner, validation = best.learner, self.problem.validation
        if not learner.prefers(challenger, best, validation, PROMISING) or validation.is_behind(
            challenger, rival
        ):
            return False
        list(threads.map(self._complete, [best, challenger]))
        return learner.prefers(challenger, best, validation, CONVINCING)
