"""What every learner of advantages needs from a training cohort. It is fitted once, and shared among them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ns_agents.algos.advantages.model import greedy_or_usual, never_given, over_usual_care
from ns_envs.cohort import Cohort
from ns_envs.models.clinicians import Clinicians
from ns_envs.models.log_models import LogModels
from ns_envs.models.positivity import Holes, expected_after_previous, positivity_bound
from ns_envs.numerics import following
from ns_envs.policy import one_hot
from ns_envs.privacy import MIN_PATIENTS

FOLDS = 4
MIN_WEIGHTING_CHANCE = 0.1  # importance weights are truncated here (Ionides, 2008), since gains are only compared
# The count of an action that a group of patients must have been due, for its absence to rule it out there. It is half
# the evaluation's, since a false hole only costs the second-best action, and a missed one may be a contraindication.
STEPS_TO_SHOW_A_HOLE = 10.0
STEPS_TO_SHOW_A_CORNER = 3.0  # the rule of three (Hanley and Lippman-Hand, 1983); an action has at most one corner
MAX_CHOICES_FOR_CORNERS = 50_000  # steps times actions; in a larger log the trees find them
BASELINE_PENALTY = 0.01  # for each row; it only steadies columns that are nearly collinear
MAX_BASELINE_COLUMNS = 256
STEADYING_STEPS = 20.0  # what each action borrows, in steps, when the clinicians' slopes are estimated
ROUNDING = 1e-6  # of the leading contrast's variance: a contrast with less was never tried


class Target(NamedTuple):
    """A residual return for each row.

    Attributes:
        trace_decay: Its lambda, the weight that a TD residual keeps for each step that it lies ahead.
        with_endings: Whether it holds the TD residual of a stay's last step, where most of a return's noise is.
        values: `[steps]`.
    """

    trace_decay: float
    with_endings: bool
    values: np.ndarray


class TrainingLog:
    """A cohort, with its models of usual care and of the prognosis.

    Attributes:
        clinicians: The model of usual care.
        summary: What its chart knew at each step.
        usual: `[steps, actions]`, its probabilities.
        fold_of_row: Each fold validates what is learned from the others.
    """

    def __init__(self, cohort: Cohort, seed: int) -> None:
        self.cohort = cohort
        self.seed = seed
        self.clinicians = Clinicians.fit(cohort, seed)
        self.summary = self.clinicians.chart.of_cohort(cohort)
        self.usual = self.clinicians.probs(self.summary, cohort.obs, cohort.prev_actions, cohort.allowed)
        self.patient_of_row = cohort.patient_codes[cohort.stay_of_row]
        self.fold_of_row = cohort.folds(FOLDS, seed=seed)[cohort.stay_of_row]
        self.folds = [np.flatnonzero(self.fold_of_row == fold) for fold in range(FOLDS)]

    @cached_property
    def holes(self) -> tuple[Holes, ...]:
        """The patients to whom an action was never given."""
        readings = self.summary.readings
        found = [Holes.fit(readings, self.cohort, STEPS_TO_SHOW_A_HOLE)]
        if self.usual.size <= MAX_CHOICES_FOR_CORNERS:
            found.append(Holes.in_corners(readings, self.cohort, self.usual, STEPS_TO_SHOW_A_CORNER))
        return tuple(holes for holes in found if holes is not None)

    @property
    def min_chance(self) -> float:
        """The lowest chance of an action that so many steps can tell from none."""
        return min(positivity_bound(self.cohort.n_steps), 0.5 / self.cohort.n_actions)

    @cached_property
    def supported(self) -> np.ndarray:
        """`[steps, actions]`: the actions that a policy may prefer to usual care."""
        return (self.usual >= self.min_chance) & ~never_given(self.holes, self.summary)

    @cached_property
    def weights(self) -> np.ndarray:
        """The modelled over the recorded chance of each action, if there is one, which corrects the model.

        A step before its stay's entry counts for nothing, since what followed it is why the stay is in the cohort.
        """
        cohort = self.cohort
        counts = (cohort.steps >= cohort.entry[cohort.stay_of_row]).astype(float)
        return counts if cohort.propensity is None else counts * self.of_logged_actions(self.usual) / cohort.propensity

    @property
    def can_teach(self) -> bool:
        """Whether there are patients enough to validate on, steps at which the clinicians varied, and any reward."""
        varied = (self.weights > 0) & (self.usual.max(axis=1) < 1)
        enough = len(np.unique(self.patient_of_row[varied])) >= MIN_PATIENTS
        return enough and len(np.unique(self.cohort.actions[varied])) > 1 and bool(self.cohort.rewards.any())

    @cached_property
    def contrasts(self) -> np.ndarray:
        """`[actions, contrasts]`: an orthonormal basis of the ways in which actions departed from usual care.

        The first is the one along which the clinicians respond to the readings, such as from low doses to high. It is
        found without the outcomes, and effects often follow it.
        """
        departures = self._departures
        variances, directions = np.linalg.eigh(departures.T @ departures)
        tried = directions[:, variances > ROUNDING * variances.max()]
        expected = expected_after_previous(self.cohort)
        unexplained = (one_hot(self.cohort.actions, self.cohort.n_actions) - expected).astype(np.float32)
        information = np.diag(expected.sum(axis=0)) - expected.T @ expected
        # One Newton step toward a logit's slopes.
        steadied = tried.T @ information @ tried + STEADYING_STEPS * np.eye(tried.shape[1])
        slopes = np.linalg.solve(steadied, tried.T @ (unexplained.T @ self.summary.readings))
        return tried @ np.linalg.eigh(slopes @ slopes.T).eigenvectors[:, ::-1]

    @property
    def doses(self) -> np.ndarray:
        """`[actions]`: the first of the `contrasts`. It stands for more or less treatment, in either order."""
        return self.contrasts[:, 0]

    @cached_property
    def departures(self) -> np.ndarray:
        """`[steps, contrasts]`: the action taken less the clinicians' probabilities."""
        return (self._departures @ self.contrasts).astype(np.float32)

    @property
    def _departures(self) -> np.ndarray:
        return one_hot(self.cohort.actions, self.cohort.n_actions) - self.usual

    def of_logged_actions(self, per_action: np.ndarray) -> np.ndarray:
        """The logged action's entry in each row of `[steps, actions]`."""
        return per_action[np.arange(self.cohort.n_steps), self.cohort.actions]

    def centred(self, per_action: np.ndarray) -> np.ndarray:
        """The logged action's entry, less the entries' mean under usual care."""
        return self.of_logged_actions(per_action) - np.einsum("ij,ij->i", self.usual, per_action)

    def z_score(self, per_row: np.ndarray) -> float:
        """The weighted sum of `per_row` over its standard error."""
        error = self.standard_error(per_row)
        return float(self.weights @ per_row / error) if error > 0 else 0.0

    def standard_error(self, per_row: np.ndarray) -> float:
        """Of the weighted sum of `per_row`, with patients as the independent units."""
        by_patient = np.bincount(self.patient_of_row, self.weights * per_row)
        return float(np.linalg.norm(by_patient - by_patient.mean()))

    def decisions(self, values: np.ndarray) -> np.ndarray:
        """The probabilities of the policy that acts on these `[steps, actions]` values."""
        return greedy_or_usual(over_usual_care(values, self.usual, self.supported), self.usual)

    def agreement(self, decisions: np.ndarray) -> np.ndarray:
        """Times a residual return, this sums to the gain from following `[steps, actions]` decisions for one step."""
        return self.centred((decisions - self.usual) / np.maximum(self.usual, MIN_WEIGHTING_CHANCE))

    def target(self, trace_decay: float, with_endings: bool = True) -> Target:
        """The lambda-return of the prognosis's TD residuals, less what the history foretells of it.

        At a lambda of 1 it is the return to go less the prognosis, and right however poor that is. Stays that drop out
        hand their weight to those that go on (Robins and Finkelstein, 2000).
        """
        residuals = self._td_residuals * (with_endings | ~self.cohort.ends)
        return Target(trace_decay, with_endings, self._unforeseen_sum(residuals, trace_decay))

    @property
    def course(self) -> np.ndarray:
        """The TD residuals but for the stays' last. Unlike a target, it keeps what the earlier actions foretell."""
        return self._td_residuals * ~self.cohort.ends

    @cached_property
    def endings(self) -> Target:
        """The TD residuals of the stays' last steps alone."""
        return Target(0.0, True, self._unforeseen_sum(self._td_residuals * self.cohort.ends, 0.0))

    @cached_property
    def whole_return(self) -> Target:
        """The target at a lambda of 1."""
        return self.target(1.0)

    def total_effect(self, advantages: np.ndarray, best: np.ndarray, trace_decay: float) -> np.ndarray:
        """What `advantages` predict of a target: the row's own action's, less the regrets of the later actions.

        A regret is what an action loses against the `best` one (Murphy, 2003). Clinicians tend to go on with a
        treatment, so without this an action would be credited with the ones that follow it.
        """
        own = self.centred(advantages)
        if trace_decay == 0 or not advantages.any():
            return own
        regrets = np.einsum("ij,ij->i", best, advantages) - self.of_logged_actions(advantages)
        return own - trace_decay * self._unforeseen_sum(following(regrets, self.cohort.ends), trace_decay)

    def _unforeseen_sum(self, per_row: np.ndarray, trace_decay: float) -> np.ndarray:
        """The decayed sum over each row and the rest of its stay, less its baseline."""
        follow_up = self._models.follow_up_weights
        sums = per_row.copy()
        for rows, going_on in self._last_step_first:
            sums[going_on] += trace_decay * sums[going_on + 1]
            sums[rows] *= follow_up[rows]
        return sums - self._baseline(sums)

    @cached_property
    def _last_step_first(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The rows of each step, and those of them that have a next."""
        return [(rows, rows[~self.cohort.ends[rows]]) for _, rows in self.cohort.rows_by_step()][::-1]

    @cached_property
    def _models(self) -> LogModels:
        return LogModels(self.cohort, seed=self.seed)

    @cached_property
    def _td_residuals(self) -> np.ndarray:
        # A prognosis that read the treatments would put its own error about them into every residual alike.
        prognosis = self._models.prognosis_from_readings()
        return self.cohort.rewards + following(prognosis, self.cohort.ends) - prognosis

    def _baseline(self, values: np.ndarray) -> np.ndarray:
        """A ridge regression on the history, cross-fitted. It makes the estimates doubly robust (Robinson, 1988)."""
        moments = [inputs.T @ values[rows].astype(np.float32) for rows, inputs, _ in self._baseline_folds]
        baseline = np.zeros(len(values))
        for (rows, inputs, inverse_gram), own in zip(self._baseline_folds, moments, strict=True):
            baseline[rows] = inputs @ (inverse_gram @ (sum(moments) - own)).astype(np.float32)
        # Where there is little to foretell, the regression would only add its own noise.
        slope = baseline @ values / max(baseline @ baseline, np.finfo(float).tiny)
        return np.clip(slope, 0, 1) * baseline

    @cached_property
    def _baseline_folds(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each fold's rows and inputs, and the inverse of the other folds' penalised Gram matrix."""
        summary = self.summary
        constant = np.ones((self.cohort.n_steps, 1), np.float32)
        parts = [constant, summary.clock, summary.previous_action, summary.earlier_actions, summary.readings]
        inputs = [np.hstack([part[rows] for part in parts])[:, :MAX_BASELINE_COLUMNS] for rows in self.folds]
        grams = [(part.T @ part).astype(float) for part in inputs]
        penalty = BASELINE_PENALTY * self.cohort.n_steps * np.eye(len(grams[0]))
        inverses = [np.linalg.inv(sum(grams) - own + penalty) for own in grams]
        return list(zip(self.folds, inputs, inverses, strict=True))
