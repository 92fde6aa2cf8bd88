"""An evaluation cohort, with all that is fitted to it before any policy is looked at."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ns_agents.ope import behaviour as behaviour_models
from ns_agents.ope import weighted
from ns_agents.ope.behaviour import LEARNED, RECORDED, BehaviourFit
from ns_agents.ope.estimate import Estimate
from ns_agents.ope.influence import Linearised
from ns_agents.ope.ltmle import ltmle
from ns_agents.ope.outcomes import Outcome, can_be_reported, per_unit_of_return, with_gaps_filled
from ns_agents.ope.recorded import settled_by_the_records, with_recorded
from ns_agents.ope.sensitivity import Benchmark, Sensitivity
from ns_agents.ope.thresholds import Thresholds
from ns_envs.cohort import Cohort
from ns_envs.errors import InputError
from ns_envs.models.log_models import LogModels, drops_out
from ns_envs.models.markov import MarkovTests
from ns_envs.models.positivity import positivity_bound
from ns_envs.policy import one_hot


class Log:
    """The arguments are those of `Evaluator`.

    Attributes:
        as_logged: The cohort as it was given.
        cohort: The same, with only the logged action allowed before a stay's `entry`.
        is_held: The rows before their stay's `entry`.
        usual_probs: `[steps, actions]`, the clinicians' held-out probabilities. None where they were recorded.
        propensities: The chance of each logged action. An estimated one is at least `positivity_bound`.
        positivity_bound: 5 / (sqrt(n) ln(n)) for n steps (Gruber, Phillips, Lee and van der Laan, 2022). The log is too
            small to tell a lower chance from none.
        prognosis: Each step's held-out return to go under usual care.
        follow_up: Each step's inverse probability of censoring weight.
        states: A number for each step's observation, if observations recur.
        learned_probs: `[steps, actions]` from the history alone, where recorded propensities leave the other actions'
            open. Otherwise None.
        endpoints: Each of the cohort's endpoints that enough patients have, with a prognosis of its own.
    """

    def __init__(
        self,
        cohort: Cohort,
        behaviour: Any,
        prognosis: Any,
        training: Cohort | None,
        thresholds: Thresholds,
        seed: int,
    ) -> None:
        _check_settings(behaviour, prognosis, thresholds)
        self.as_logged = cohort
        self.is_held = _before_entry(cohort)
        self.cohort = cohort = _held_before_entry(cohort)
        if training is not None:
            training = _held_before_entry(training)
            if training.schema != cohort.schema:  # the mask that holds care is part of a schema
                training = training.replace(schema=cohort.schema)
        self._training = training
        self._regressor = prognosis
        self.thresholds = thresholds
        self.seed = seed
        self.models = LogModels(cohort, training, seed)
        self.history = self.models.history
        self.states = self.history.states
        self.fold_of_row = self.models.fold_of_row
        self.positivity_bound = min(positivity_bound(cohort.n_steps), 0.5 / cohort.n_actions)

        if behaviour is None:
            behaviour = LEARNED if cohort.propensity is None else RECORDED
        self.usual_probs: np.ndarray | None = None
        if behaviour == RECORDED:
            self.behaviour = BehaviourFit.recorded(cohort)
            self.propensities = np.asarray(cohort.propensity)
        else:
            self.usual_probs = behaviour_models.held_out_probs(behaviour, self.models)
            self.behaviour = BehaviourFit.of(behaviour, self.usual_probs, cohort)
            self.propensities = np.maximum(self.of_logged_actions(self.usual_probs), self.positivity_bound)
        self.prognosis = self.models.prognosis(prognosis)
        self.follow_up = self.models.follow_up_weights
        self.learned_probs = self.models.clinicians() if self._settled_probs is None else None
        # Fitted now, as each takes much memory for a while, and later a policy's arrays would add to that.
        self.endpoints = {name: self._endpoint(name) for name in cohort.endpoints if can_be_reported(cohort, name)}
        self.models.free_memory()

    def of_logged_actions(self, probs: np.ndarray) -> np.ndarray:
        return probs[np.arange(self.cohort.n_steps), self.cohort.actions]

    def of_previous_step(self, weights: np.ndarray) -> np.ndarray:
        """Each row's weight before its action: that of the row before, or 1 at a first step."""
        return np.where(self.cohort.steps == 0, 1, np.roll(weights, 1))

    def stays(self, ratios: np.ndarray, q: np.ndarray | None = None, v: np.ndarray | None = None) -> weighted.Stays:
        """The cohort as the weighted estimators take it. `ratios` includes `follow_up`."""
        cohort = self.cohort
        return weighted.Stays(
            cohort.lengths, cohort.rewards, ratios, q, v, cohort.patient_codes, follow_up=self.follow_up
        )

    @cached_property
    def usual_care(self) -> Linearised:
        """The clinicians' value: their mean return, corrected for drop-out."""
        return ltmle(self.cohort, self.stays(self.follow_up, self.prognosis, self.prognosis))

    @cached_property
    def clinicians(self) -> Estimate:
        if (self.follow_up == 1).all():
            return mean_return(self.cohort)
        stays = self.stays(self.follow_up)
        lost_for_good = self.never_followed.sum() / len(self.cohort)
        estimate = self.usual_care.estimate(self.usual_care)
        bounded = estimate.with_unknown_share(lost_for_good, stays.returns.min(), stays.returns.max())
        return replace(bounded.within(*stays.possible), gain_low=0.0, gain_high=0.0)

    @cached_property
    def _settled_probs(self) -> np.ndarray | None:
        """The clinicians' probabilities, unless they must be pieced together from records and a model."""
        return settled_by_the_records(self.cohort, self.states) if self.usual_probs is None else self.usual_probs

    @cached_property
    def known_probs(self) -> np.ndarray:
        """`[steps, actions]`: the clinicians' chance of every action, as well as it is known."""
        if self._settled_probs is not None:
            return self._settled_probs
        assert self.learned_probs is not None
        return with_recorded(self.cohort, self.learned_probs)

    @cached_property
    def outcome(self) -> Outcome:
        """The return."""
        weights = self.usual_care.weights
        rewards = self.cohort.rewards
        return Outcome(self.cohort, rewards, self.prognosis, weights, self.never_followed, self.hidden_by_the_limit)

    def _endpoint(self, name: str) -> Outcome:
        cohort, training = self.cohort, self._training
        amounts, is_unknown = with_gaps_filled(cohort, name)
        factor = per_unit_of_return(cohort, cohort.endpoints[name])
        if factor is None:
            if training is not None and name in training.endpoints:
                training = training.replace(rewards=with_gaps_filled(training, name)[0])
            else:
                training = None
            prognosis = self.models.with_rewards(amounts, training).prognosis(self._regressor)
        else:
            prognosis = cohort.sum_to_go(amounts) - factor * (cohort.returns_to_go() - self.prognosis)
        unknown = self.never_followed | (is_unknown & ~drops_out(cohort))
        return replace(self.outcome, amounts=amounts, prognosis=prognosis, unknown=unknown, per_unit_of_return=factor)

    def sensitivity(self, weights: np.ndarray, ratios: np.ndarray) -> Sensitivity | None:
        """For care with these weights and these ratios of single steps. None if propensities were recorded."""
        if self.usual_probs is None:
            return None
        reaching = self.of_previous_step(weights)
        return Sensitivity.of(self.cohort, reaching, ratios, self._residuals_to_go, self._benchmark)

    @cached_property
    def _residuals_to_go(self) -> np.ndarray:
        return self.cohort.sum_to_go(self.outcome.residuals)

    @cached_property
    def _benchmark(self) -> Benchmark:
        return Benchmark.of(self.cohort, self.known_probs, self._residuals_to_go, self.prognosis)

    @cached_property
    def hidden_by_the_limit(self) -> np.ndarray:
        """The rows at which a time limit cuts a stay off, in a log whose rewards all come when a stay truly ends."""
        cohort = self.cohort
        finished = cohort.ends & cohort.terminated[cohort.stay_of_row]
        return cohort.ends & ~finished & ~drops_out(cohort) & (not cohort.rewards[~finished].any())

    @cached_property
    def never_followed(self) -> np.ndarray:
        """The rows after which all patients of their kind drop out, so that no one can stand for them."""
        return self.models.never_followed(self.thresholds.steps_to_show_a_hole)

    @cached_property
    def avoided(self) -> np.ndarray:
        """`[steps, actions]`: the actions that the clinicians do not give, as far as the log can tell."""
        cohort = self.cohort
        avoided = self.models.never_given(self.thresholds.steps_to_show_a_hole)
        avoided |= np.bincount(cohort.actions, minlength=cohort.n_actions) == 0
        if self.usual_probs is None:  # an action that was certain leaves no chance for another
            avoided |= (self.propensities >= 1)[:, None] & (cohort.actions[:, None] != np.arange(cohort.n_actions))
        if self.states is not None:
            counts = np.zeros((self.states.max() + 1, cohort.n_actions))
            np.add.at(counts, (self.states, cohort.actions), 1)
            under_even_use = counts.sum(axis=1)[self.states] / cohort.allowed.sum(axis=1)
            well_seen = under_even_use >= self.thresholds.steps_to_show_avoidance
            avoided = (counts == 0)[self.states] & (avoided | well_seen[:, None])
        elif self.usual_probs is not None:
            avoided |= self.usual_probs < self.positivity_bound
        return avoided

    @cached_property
    def markov_tests(self) -> MarkovTests:
        return MarkovTests(self.history, self.cohort.propensity if self.usual_probs is None else None)

    @property
    def switching_costs(self) -> bool:
        """Whether a change of treatment moves the reward beyond chance."""
        return self.markov_tests.switching < self.thresholds.check_level


def _before_entry(cohort: Cohort) -> np.ndarray:
    return cohort.steps < cohort.entry[cohort.stay_of_row]


def _held_before_entry(cohort: Cohort) -> Cohort:
    """A stay that was chosen by what happened in it shows nothing of other care until then, so none is allowed."""
    is_held = _before_entry(cohort)
    if not is_held.any():
        return cohort
    allowed = np.where(is_held[:, None], one_hot(cohort.actions, cohort.n_actions) > 0, cohort.allowed)
    propensity = None if cohort.propensity is None else np.where(is_held, 1, cohort.propensity)
    return cohort.replace(allowed=allowed, propensity=propensity)


def _check_settings(behaviour: Any, prognosis: Any, thresholds: Any) -> None:
    for name, model in (("behaviour", behaviour), ("prognosis", prognosis)):
        if isinstance(model, type):
            raise InputError(f"{name} takes an estimator, not its class. Pass {model.__name__}().")
    if prognosis is not None and not hasattr(prognosis, "predict"):
        raise InputError(f"prognosis takes a scikit-learn regressor, not a {type(prognosis).__name__}.")
    if not isinstance(thresholds, Thresholds):
        raise InputError(f"thresholds takes an ns_agents.Thresholds, not a {type(thresholds).__name__}.")


def mean_return(cohort: Cohort) -> Estimate:
    """The clinicians' value where no stay drops out."""
    stays = weighted.Stays(cohort.lengths, cohort.rewards, np.ones(cohort.n_steps), patients=cohort.patient_codes)
    return weighted.bootstrap(weighted.wis, stays)
