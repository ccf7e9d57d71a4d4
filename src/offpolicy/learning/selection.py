"""Model selection: try each learner's configurations, tune the promising ones, pick one, and refit it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic

from offpolicy.data.notices import Notice
from offpolicy.data.workers import Threads
from offpolicy.learning.learner import Configuration, Fit, Learner, ModelT, SearchStep
from offpolicy.learning.problem import Problem
from offpolicy.learning.results import Candidate, LearnedPolicy
from offpolicy.learning.validation import CONVINCING, HOPELESS, PROMISING, ValidationTrial


@dataclass(frozen=True)
class ModelSelection(Generic[ModelT]):
    """The choice among some learners for one problem.

    Attributes:
        problem: The rows, and the way that models are judged on them.
        learners: The learners, the simplest first. A later one must beat an earlier one clearly.
    """

    problem: Problem[ModelT]
    learners: Sequence[Learner[Any, ModelT, Any]]

    def run(self) -> LearnedPolicy:
        """Choose a learner and its settings, and return the policy that they fit on all the training rows."""
        searches = [
            _SettingsSearch(self.problem, learner, configuration)
            for learner in self.learners
            for configuration in learner.candidates()
        ]
        if len(self.learners) == 1 and searches[0].needs_no_validation:
            winner = searches[0]
            trials: list[ValidationTrial] = []
        else:
            winner, trials = self._compare(searches)

        trial = winner.best
        self.problem.progress(f"Fitting {trial.method} on all training rows")
        fit = winner.fit(trial, fold=None)
        if trials:
            candidates = self.problem.validation.candidates(trials, trial)
        else:
            candidates = [
                Candidate(
                    trial.method, trial.shown(), validation_value=None, standard_error=None, chosen=True
                )
            ]
        learned = fit.packaged or self.problem.package(fit, trial, trials)
        return replace(
            learned,
            method=trial.method,
            description=fit.description or winner.learner.description,
            settings=trial.shown(),
            candidates=candidates,
            folds=len(trial.values),
            curve=trial.curve or fit.curve,
            logger_weights=fit.logger_weights,
            notices=[*self._unused_options(searches), *fit.notices, *learned.notices],
        )

    def _compare(
        self, searches: Sequence["_SettingsSearch[ModelT]"]
    ) -> tuple["_SettingsSearch[ModelT]", list[ValidationTrial]]:
        """Validate every search. Return the winning one, and all the trials with each search's best first.

        Those with nothing to tune go first. The best of them is the baseline, and a search that trails it
        is cut short.
        """
        validation = self.problem.validation  # prepared here, before several threads need it
        fixed = [search for search in searches if not search.configuration.steps]
        tunable = [search for search in searches if search.configuration.steps]
        baseline = self._best_of_fixed(fixed) if fixed else None

        # The threads go either to the searches, side by side, or to the trials of a lone search.
        threads_within = self.problem.threads if len(tunable) == 1 else Threads(1)
        list(self.problem.threads.map(lambda search: search.tune(baseline, threads_within), tunable))

        finalists = {search.best: search for search in (*fixed, *tunable) if search.is_complete}
        chosen = validation.choose(self.problem.contenders(list(finalists)), self.problem.margin)
        trials = [trial for search in (*fixed, *tunable) for trial in search.trials_best_first]
        return finalists[chosen], trials

    def _best_of_fixed(self, searches: Sequence["_SettingsSearch[ModelT]"]) -> ValidationTrial:
        """Try each on the first fold, and those that are not hopeless on the rest. Return the best trial."""
        validation = self.problem.validation
        threads = self.problem.threads
        tried = threads.map(lambda search: search.try_first_fold(search.best), searches)
        leader = validation.leader(list(tried))
        hopeful = [search for search in searches if not validation.is_behind(search.best, leader, HOPELESS)]
        completed = threads.map(lambda search: search.try_all_folds(search.best), hopeful)
        return validation.leader(list(completed))

    def _unused_options(self, searches: Sequence["_SettingsSearch[ModelT]"]) -> list[Notice]:
        """Return a warning if the user gave a setting that none of the learners takes."""
        used: set[str] = set()
        for search in searches:
            used |= search.configuration.settings.options()
            if search.temperatures:
                used.add("temperature")
        return self.problem.request.unused(used)


class _SettingsSearch(Generic[ModelT]):
    """The search from one initial configuration, which changes one setting at a time.

    Attributes:
        best: The best trial so far; at first, that of the initial settings.
    """

    def __init__(
        self, problem: Problem[ModelT], learner: Learner[Any, ModelT, Any], configuration: Configuration[Any]
    ) -> None:
        self.problem = problem
        self.learner = learner
        self.configuration = configuration
        self.folds = problem.folds[: configuration.max_folds]
        self.temperatures = self._temperatures_to_try()
        self.best = self._new_trial(configuration.settings)
        self._trials = [self.best]
        # A fit may fill in a trial's settings, such as the epochs. Steps start from those before that.
        self._best_settings = configuration.settings

    def _temperatures_to_try(self) -> Sequence[float]:
        usual = self.configuration.temperatures
        if usual is None:
            usual = self.problem.temperatures
        given = self.problem.request.given.temperature
        return (given,) if usual and given is not None else usual

    def _new_trial(self, settings: Any) -> ValidationTrial:
        return ValidationTrial(
            self.learner.name, settings, self.temperatures, ignores_context=self.configuration.ignores_context
        )

    @property
    def needs_no_validation(self) -> bool:
        """Whether there is neither a setting nor a temperature to choose."""
        return self.configuration.is_final and len(self.temperatures) <= 1

    @property
    def is_complete(self) -> bool:
        """Whether the best trial was tried on all its folds, and so may win."""
        return len(self.best.values) == len(self.folds)

    @property
    def trials_best_first(self) -> list[ValidationTrial]:
        """The best trial, and then the others in the order in which they were tried."""
        return [self.best, *(trial for trial in self._trials if trial is not self.best)]

    def fit(self, trial: ValidationTrial, fold: int | None) -> Fit[ModelT]:
        """Fit a trial's settings on the rows outside a fold, and note any settings that the fit chose."""
        start_for = self.configuration.start
        start = None if start_for is None else start_for(fold)
        fit = self.learner.fit(fold, trial.settings, start)
        if fit.settings is not None:
            trial.settings = fit.settings
        return fit

    def try_first_fold(self, trial: ValidationTrial) -> ValidationTrial:
        """Validate a trial on the first fold, and return it."""
        return self._try(trial, self.folds[:1])

    def try_all_folds(self, trial: ValidationTrial) -> ValidationTrial:
        """Validate a trial on every fold that it has not yet been tried on, and return it."""
        return self._try(trial, self.folds)

    def _try(self, trial: ValidationTrial, folds: Sequence[int]) -> ValidationTrial:
        for fold in folds:
            if fold in trial.values:
                continue
            self.problem.progress(f"Trying {trial.method}")
            fit = self.fit(trial, fold)
            values = self.problem.values(fit.model, fold, trial.temperatures or (1.0,))
            self.problem.validation.record(trial, fold, values)
            trial.curve = fit.curve
        return trial

    def tune(self, baseline: ValidationTrial | None, threads: Threads) -> None:
        """Take the search steps in turn, each from the best settings so far.

        Args:
            baseline: The best candidate that had nothing to tune, if any. While this search trails it,
                only the first step is taken.
            threads: The threads on which the values of one step are tried side by side.
        """
        validation = self.problem.validation
        self.try_first_fold(self.best)
        if not self.problem.is_worth_tuning(self.best, baseline):
            return
        settled = set(self.problem.request.given_settings())
        for number, step in enumerate(self.configuration.steps):
            if step.setting in settled or (number > 0 and validation.is_behind(self.best, baseline)):
                continue
            for _ in range(step.repeats):
                if not self._take_step(step, baseline, threads):
                    break
                settled.add(step.setting)
        if not validation.is_behind(self.best, baseline, HOPELESS):
            self.try_all_folds(self.best)

    def _take_step(self, step: SearchStep, baseline: ValidationTrial | None, threads: Threads) -> bool:
        """Try a step's values on the first fold. Say whether one of them became the best trial."""
        settings_of = {}
        for value in step.values(getattr(self._best_settings, step.setting)):
            settings = replace(self._best_settings, **{step.setting: value})
            settings_of[self._new_trial(settings)] = settings
        if not settings_of:
            return False
        self._trials += threads.map(self.try_first_fold, list(settings_of))
        challenger = self.problem.validation.leader(list(settings_of))
        if not self._beats_best(challenger, baseline, threads):
            return False
        self.best = challenger
        self._best_settings = settings_of[challenger]
        return True

    def _beats_best(
        self, challenger: ValidationTrial, baseline: ValidationTrial | None, threads: Threads
    ) -> bool:
        """Say whether a challenger is promising on the first fold, and then convincing on all of them."""
        validation = self.problem.validation
        prefers = self.configuration.prefers
        if not prefers(challenger, self.best, validation, PROMISING):
            return False
        if validation.is_behind(challenger, baseline):
            return False
        list(threads.map(self.try_all_folds, [self.best, challenger]))
        return prefers(challenger, self.best, validation, CONVINCING)
