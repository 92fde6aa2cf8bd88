"""`auto`: the best of our learners on validation patients, or else usual care."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic.dataclasses import dataclass

from ns_agents.algos.advantages import stagewise
from ns_agents.algos.advantages.a_learning import ALL_FORMS, all_targets
from ns_agents.algos.advantages.caution import Price, shows_hidden_trait
from ns_agents.algos.advantages.model import LINEAR, LinearCorrection, Stage, Terms, greedy_or_usual
from ns_agents.algos.advantages.policy import HIDDEN_TRAIT, NO_DOUBT, UNSEEN_HARM, AdvantagePolicy, Validation
from ns_agents.algos.advantages.stagewise import Learned
from ns_agents.algos.advantages.training import Target, TrainingLog
from ns_agents.algos.planning import Plan, Planning, is_markov
from ns_agents.settings import NonNegative
from ns_envs.cohort import Cohort, Schema
from ns_envs.models.fitted import FittedModel

LOWER_BOUND_ERRORS = 2.0  # rivals are ranked by their gain less so many standard errors


class Contender(NamedTuple):
    """A learner's validation, the decisions of each fold's own fit, and its stages or plan from all patients."""

    validation: Validation
    decisions: np.ndarray
    stages: tuple[Stage, ...] = ()
    plan: Plan | None = None

    def policy(self, log: TrainingLog) -> AdvantagePolicy:
        """It is usual care unless the validation passed."""
        return AdvantagePolicy.of(log, self.validation, self.stages, self.plan)


@dataclass(frozen=True, kw_only=True)
class Auto:
    """The agent to start with. It takes the best of our learners, and stays with usual care unless one beats it.

    It tries `a_learning`, with every form and lambda; `planner`, where observations recur and pass the Markov checks;
    and the action that the clinicians give most often to such a patient. Every training patient validates, in one of
    four folds, what was learned from the others. What wins is fitted again to all. The policy's `choice` says what that
    was, and why.

    Where the whole return disputes what the readings say of more treatment, it seeks a gain that holds either way.
    Where the clinicians seem to respond to something that the log lacks, it also learns from the next readings alone.

    Source: the discrete Super Learner of van der Laan, Polley and Hubbard (2007), ranked by a lower bound of the gain
    and with a fall back to usual care, as in Thomas, Theocharous and Ghavamzadeh, High confidence policy improvement
    (2015).

    Args:
        min_z: By how many standard errors a learner's advantages must predict validation patients' returns for the
            policy to leave usual care. The default allows for the many forms and targets that are tried.
    """

    search_space: ClassVar[dict[str, tuple[Any, ...]]] = {"min_z": (2.0, 3.5, 5.0)}

    min_z: NonNegative = 3.5

    def fit(self, cohort: Cohort, *, seed: int) -> AdvantagePolicy:
        """Learn a policy from the stays of `cohort`. `seed` deals the patients into folds."""
        log = TrainingLog(cohort, seed)
        if not log.can_teach:
            return AdvantagePolicy.of(log, Validation.not_tried())
        targets = all_targets(log)
        learned, doubt = _a_learning(log, targets)
        learner = self._contender(learned, targets, doubt)

        # Learners are compared on the last target short of the whole return, unless that return has shown more.
        needs_whole_return = len(targets) == 1 or any(stage.trace_decay == 1 for stage in learned.stages)
        target = targets[-1] if needs_whole_return else targets[-2]
        of_plans = [log.target(0.0), target]  # in Markov states, one TD residual holds all of an action's effect
        required = self._required_of_rivals(learned, of_plans) if learner.validation.passed else self.min_z
        planned = _planned(log, of_plans, required)
        shown = [one for one in (learner, _favourite(log, target, required), *planned) if one.validation.passed]
        if not shown:
            return max([learner, *planned], key=lambda one: one.validation.clearest).policy(log)

        # Where states pass the Markov checks, no trait that the earlier doses reveal bears on the outcome.
        if not planned and shows_hidden_trait(log):
            price = Price.beyond(stagewise.learn(log, targets[:1], ALL_FORMS))
            if price.is_clear:
                return self._contender(price.hedged(), targets[:1], HIDDEN_TRAIT).policy(log)
        return max(shown, key=lambda one: _lower_bound(log, one.decisions, target)).policy(log)

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> AdvantagePolicy:
        """Rebuild a policy from its `arrays()`."""
        return AdvantagePolicy.restore(arrays)

    def _contender(self, learned: Learned, targets: list[Target], doubt: int) -> Contender:
        validation = Validation.of(learned.log, learned.held_out, learned.decisions, targets, self.min_z)
        return Contender(replace(validation, doubt=doubt), learned.decisions, learned.stages)

    def _required_of_rivals(self, learned: Learned, targets: list[Target]) -> float:
        """The evidence that a rival needs, once A-learning has shown that usual care can be beaten.

        The allowance for many tries has then been paid, as in Fisher's protected least significant difference. So a
        rival need only pass a single test, and be as clear as A-learning on the same `targets`.
        """
        on_targets = Validation.of(learned.log, learned.held_out, learned.decisions, targets, self.min_z)
        return min(max(on_targets.clearest, stagewise.MIN_Z), self.min_z)


def _a_learning(log: TrainingLog, targets: list[Target]) -> tuple[Learned, int]:
    """The model, hedged if the whole return disputes what it says of the dose, and the doubt that changed it."""
    learned = stagewise.learn(log, targets, ALL_FORMS)
    price = Price.beyond(learned)
    hedged = price.hedged() if price.is_clear else learned
    return hedged, NO_DOUBT if hedged is learned else UNSEEN_HARM


def _favourite(log: TrainingLog, target: Target, required: float) -> Contender:
    """Usual care without its variation. It reads no outcome but for one slope, so all patients can validate it."""
    decisions = log.decisions(log.usual)
    validation = Validation.of(log, log.usual, decisions, [target], required)
    own = log.centred(log.usual)
    slope = (log.weights * own) @ target.values / max(log.weights @ own**2, np.finfo(float).tiny)
    correction = LinearCorrection(Terms.products([]), np.zeros((0, log.cohort.n_actions)), np.array([slope, 0]))
    stage = Stage(LINEAR, target.trace_decay, validation.clearest, linear=correction)
    return Contender(validation, decisions, (stage,))


def _planned(log: TrainingLog, targets: list[Target], required: float) -> list[Contender]:
    """The planner, if its states are sound."""
    cohort = log.cohort
    if log.clinicians.recurring is None:
        return []
    model = FittedModel(cohort, storable=True, pool_time=True)
    if not model.states.exact or not is_markov(model):
        return []
    advantages = np.empty(log.usual.shape)
    for fold, rows in enumerate(log.folds):
        others = cohort.select(log.fold_of_row[cohort.first_rows] != fold)
        plan = Planning().plan(FittedModel(others, storable=True, pool_time=True))
        values = plan.values(cohort.obs[rows], cohort.steps[rows], cohort.prev_actions[rows], cohort.allowed[rows])
        advantages[rows] = plan.over_usual_care(values, cohort.prev_actions[rows], log.usual[rows])
    held_out = np.where(np.isfinite(advantages), advantages, 0)
    decisions = greedy_or_usual(advantages, log.usual)
    validation = replace(Validation.of(log, held_out, decisions, targets, required), is_markov=True)
    return [Contender(validation, decisions, plan=Planning().plan(model))]


def _lower_bound(log: TrainingLog, decisions: np.ndarray, target: Target) -> float:
    gains = log.agreement(decisions) * target.values
    return float(log.weights @ gains) - LOWER_BOUND_ERRORS * log.standard_error(gains)
