"""The policy of `a_learning` and `auto`, and what it says of itself."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ns_agents.algos.advantages import model
from ns_agents.algos.advantages.model import FORMS, Situation, Stage
from ns_agents.algos.advantages.training import Target, TrainingLog
from ns_agents.algos.planning import Plan
from ns_envs.cohort import Cohort
from ns_envs.models.chart import Summary
from ns_envs.models.clinicians import Clinicians
from ns_envs.models.positivity import Holes
from ns_envs.models.stored import Stored
from ns_envs.policy import restrict
from ns_envs.privacy import MIN_PATIENTS

# The whole return is noisy, so a true gain often fails to show in it. But a loss of this many standard errors is then
# several times likelier if the treatment does unseen harm.
MIN_Z_OF_WHOLE_RETURN = -0.5
NOT_TRIED = -np.inf  # how clear the advantages are in a log that cannot teach any
# Why the dose was hedged, if it was. See `caution`.
NO_DOUBT, UNSEEN_HARM, HIDDEN_TRAIT = range(3)
DOUBTS = {
    NO_DOUBT: "",
    UNSEEN_HARM: " The whole return disputes what the model says of more treatment, so a gain must hold either way.",
    HIDDEN_TRAIT: (
        " The clinicians seem to respond to something that the log lacks, which would confound the whole return. So it "
        "learned from the next readings alone, and a gain must hold whether or not the whole return is right."
    ),
}


@dataclass(frozen=True)
class Validation:
    """What the validation patients showed of the learned advantages, in standard errors.

    Attributes:
        clearest: How well they predicted the residual return that shows them best.
        whole_return: The gain of their decisions by the whole return, which needs no prognosis to be right.
        required: The least `clearest` at which they are acted on.
        is_markov: Whether they rest on states that passed the Markov checks, and so leave no room for unseen harm.
        doubt: A key of `DOUBTS`.
    """

    clearest: float
    whole_return: float
    required: float
    is_markov: bool = False
    doubt: int = NO_DOUBT

    @classmethod
    def of(
        cls, log: TrainingLog, held_out: np.ndarray, decisions: np.ndarray, targets: list[Target], required: float
    ) -> Self:
        """From `[steps, actions]` advantages and decisions that each fold got from the others."""
        own = _bounded(log, held_out)
        clearest = max(log.z_score(own * target.values) for target in targets)
        return cls(clearest, log.z_score(log.agreement(decisions) * log.whole_return.values), required)

    @classmethod
    def not_tried(cls) -> Self:
        """For a log that cannot teach."""
        return cls(NOT_TRIED, whole_return=0.0, required=0.0)

    @property
    def passed(self) -> bool:
        """Whether they are clear, and the whole return does not speak against them."""
        is_clear = self.clearest > 0 and self.clearest >= self.required
        return is_clear and (self.is_markov or self.whole_return > MIN_Z_OF_WHOLE_RETURN)


def _bounded(log: TrainingLog, advantages: np.ndarray) -> np.ndarray:
    """The logged actions' advantages, with less weight for the steps at which the advantages spread most.

    The largest estimates are often the noisiest, and a few of them would decide a test. A weight that reads only the
    history leaves the test valid: it is a bounded-influence weight of Mallows's kind (Hampel et al., 1986).
    """
    deviations = advantages - np.einsum("ij,ij->i", log.usual, advantages)[:, None]
    spreads = np.sqrt(np.einsum("ij,ij,ij->i", log.usual, deviations, deviations))
    return log.of_logged_actions(deviations) / (spreads + spreads.mean() + model.TINY)


@dataclass(frozen=True, repr=False)
class AdvantagePolicy(Stored):
    """Takes the supported action of highest advantage. Where none beats usual care, it acts as the clinicians would.

    Attributes:
        clinicians: Usual care, and the chart that the advantages read.
        stages: A-learning's model of the advantages, if that was chosen.
        plan: The planner's, if that was. With neither, the policy is usual care.
        holes: The patients to whom an action was never given. They do not get it as usual care either.
        min_chance: The least chance under usual care at which an action has support.
        tolerance: An advantage that is no larger than this is rounding error.
        validation: The evidence for the advantages.
    """

    clinicians: Clinicians
    stages: tuple[Stage, ...]
    plan: Plan | None
    holes: tuple[Holes, ...]
    min_chance: float
    tolerance: float
    validation: Validation

    @classmethod
    def of(
        cls, log: TrainingLog, validation: Validation, stages: tuple[Stage, ...] = (), plan: Plan | None = None
    ) -> Self:
        """The policy of some stages or a plan if their validation passed, and otherwise usual care."""
        if not validation.passed:
            stages = ()
            plan = None
        tolerance = model.rounding_error(log.cohort)
        return cls(log.clinicians, stages, plan, log.holes, log.min_chance, tolerance, validation)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.stages)} stages, planned={self.plan is not None})"

    def __str__(self) -> str:
        return self.choice

    @property
    def choice(self) -> str:
        """What was chosen and why, in words."""
        return self._decision + DOUBTS[self.validation.doubt]

    @property
    def _decision(self) -> str:
        found = self.validation
        if self.stages or self.plan is not None:
            return (
                f"It chose {self._learner}. On validation patients its advantages stand {found.clearest:.1f} standard "
                f"errors from none, and its decisions gain {found.whole_return:.1f} standard errors by the whole "
                "return alone."
            )
        if found.clearest == NOT_TRIED:
            reason = (
                f"the log has too little to learn from. That takes some reward, and {MIN_PATIENTS} patients for whom "
                "the clinicians had a choice and did not always make the same one"
            )
        elif found.doubt != NO_DOUBT:
            reason = "what the learners found does not hold clearly once the dose is in doubt"
        elif found.clearest <= 0:
            reason = "no learner found an effect of the actions that held on validation patients"
        elif found.clearest < found.required:
            reason = (
                f"on validation patients the best learner's advantages stand {found.clearest:.1f} standard errors "
                f"from none, and {found.required:g} are required"
            )
        else:
            reason = f"by the whole return, the best learner's decisions lose {-found.whole_return:.1f} standard errors"
        return f"It stays with usual care: {reason}."

    @property
    def _learner(self) -> str:
        if self.plan is not None:
            return "the planner, whose states pass the Markov checks"
        if all(stage.only_follows_clinicians for stage in self.stages):
            return "the action that the clinicians give most often to such a patient"
        forms = (f"{FORMS[stage.form]} at lambda {stage.trace_decay:g}" for stage in self.stages)
        return f"A-learning: {', then '.join(forms)}"

    def step(self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
        summary, state = self.clinicians.chart.step(obs, prev_action, allowed, state)
        return model.greedy_or_usual(*self.assess_rows(summary, obs, prev_action, allowed), self.tolerance), state

    def assess(self, cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
        """What the policy acts on, at every logged step of any stays.

        Returns:
            Two `[steps, actions]` arrays. The first has each action's advantage over usual care, in the return's
            units, or minus infinity where the action is not allowed or lacks support, or nothing was learned. The
            second has the probabilities of usual care, which apply where no advantage exceeds `tolerance`.
        """
        return self.assess_rows(
            self.clinicians.chart.of_cohort(cohort), cohort.obs, cohort.prev_actions, cohort.allowed
        )

    def assess_rows(
        self, summary: Summary, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`assess` at some rows, given the chart's `summary` of them."""
        modelled = self.clinicians.probs(summary, obs, prev_action, allowed)
        never = model.never_given(self.holes, summary)
        options = model.outside_holes(never, allowed)
        usual = restrict(modelled, options)
        if self.plan is not None:
            # Exact states have their own counts of each action. A cluster may straddle the edge of a hole.
            values = self.plan.values(obs, summary.steps, prev_action, allowed if self.plan.states.exact else options)
            return self.plan.over_usual_care(values, prev_action, usual), usual
        if not self.stages:
            return np.full(usual.shape, -np.inf), usual
        values, _ = model.advantages(self.stages, Situation.of(summary, modelled))
        is_supported = (modelled >= self.min_chance) & ~never
        return model.over_usual_care(values, usual, is_supported), usual
