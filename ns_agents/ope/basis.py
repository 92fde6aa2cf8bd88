"""The features that the marginal estimator's Q and weights are linear in."""

import numpy as np

from ns_envs.models.history import History, main_directions, standardised

# Every slope is piecewise linear in time: it may differ at the start, the middle and the end of the stays.
TIME_KNOTS = 3
LAST_KNOT_QUANTILE = 0.99
# As in any sieve, the number of terms grows with the patients, up to what the time allows.
PATIENTS_PER_DIRECTION = 40
MIN_DIRECTIONS, MAX_DIRECTIONS = 3, 24
POLICY_DIRECTIONS = 4  # of its probabilities, and of its memory
INTERACTING_ACTIONS = 2


class StateSummary:
    """The part of the features that no policy enters."""

    def __init__(self, history: History, prognosis: np.ndarray) -> None:
        cohort = history.cohort
        n_directions = int(np.clip(len(cohort) // PATIENTS_PER_DIRECTION, MIN_DIRECTIONS, MAX_DIRECTIONS))
        self.history = history
        self.n_directions = n_directions
        self.clock = _time_basis(cohort.steps)
        self.prognosis = standardised(prognosis[:, None])
        readings = main_directions(history.readings, n_directions)
        present = standardised(np.hstack([self.prognosis, np.abs(self.prognosis), readings]))
        changing = main_directions(history.changing_readings, n_directions // 3)
        # What a reading means depends on the treatment that is running, above all where clinicians seldom switch.
        running = standardised(main_directions(history.previous_action[:, 1:], INTERACTING_ACTIONS))
        interactions = (running[:, :, None] * present[:, None, :]).reshape(cohort.n_steps, -1)
        previous = main_directions(history.previous_action, n_directions)
        others = standardised(np.hstack([history.recent_mean(changing), previous, interactions]))
        self.columns = np.hstack([np.ones((cohort.n_steps, 1), np.float32), present, others])
        self.reading_totals = standardised(history.running_total(changing))


class Basis:
    """The features of a state and an action, for one policy.

    The action's terms come first. They average 0 under the policy, so the other columns are the state's features.
    Those that remember the whole stay and its treatments come last, so that one system serves with and without them.

    Args:
        summary: The features that no policy enters.
        probs: The policy's probabilities at each logged step.
        memory: What the policy remembered at each. Its value depends on that as much as on the patient.
        ratios: Its importance ratios.

    Attributes:
        earlier_likeness: How like the policy's the earlier treatments of each row's stay were.
        present: What the policy would do at each row, and how the row's own action departs from it.
    """

    def __init__(self, summary: StateSummary, probs: np.ndarray, memory: np.ndarray, ratios: np.ndarray) -> None:
        history = summary.history
        probs = probs[:, history.action_order.argsort()].astype(np.float32)
        departure = history.given - probs
        agreement = (departure * probs).sum(axis=1, keepdims=True)
        repeating = (departure * history.previous_action).sum(axis=1, keepdims=True)
        action_terms = np.hstack([agreement, repeating, departure[:, : summary.n_directions // 3]])
        self._action_terms = np.hstack([action_terms, action_terms * summary.prognosis.sum(axis=1, keepdims=True)])

        decisiveness = (probs**2).sum(axis=1, keepdims=True)
        keeps_treatment = (probs * history.previous_action).sum(axis=1, keepdims=True)
        remembered = main_directions(standardised(memory), POLICY_DIRECTIONS)
        inclination = [decisiveness, keeps_treatment, main_directions(probs, POLICY_DIRECTIONS), remembered]
        # Whether the policy gives the logged action more often than the clinicians do, on a bounded scale.
        favour = standardised((ratios / (1 + ratios))[:, None])
        likeness = np.hstack([favour, agreement])
        earlier = [history.recent_mean(likeness), history.running_total(likeness)]
        self.earlier_likeness = standardised(np.hstack(earlier))
        self.present = np.hstack([favour, self._action_terms, *inclination])
        short_memory = [summary.columns, standardised(np.hstack(inclination))]
        long_memory = [self.earlier_likeness, summary.reading_totals]
        self._state_parts = short_memory + long_memory
        self._clock = summary.clock
        self._ends = history.cohort.ends

        self.n_action_terms = self._action_terms.shape[1]
        n_knots = self._clock.shape[1]
        self.short_width = self.n_action_terms + n_knots * sum(part.shape[1] for part in short_memory)
        self.width = self.short_width + n_knots * sum(part.shape[1] for part in long_memory)

    def of_states(self, rows: np.ndarray) -> np.ndarray:
        """The features of some rows, averaged over the policy's actions."""
        features = np.zeros((len(rows), self.width), np.float32)
        first = self.n_action_terms
        hats = self._clock.take(rows, axis=0).T
        for part in self._state_parts:
            columns = part.take(rows, axis=0)
            for hat in hats:
                np.multiply(columns, hat[:, None], out=features[:, first : first + columns.shape[1]])
                first += columns.shape[1]
        return features

    def of_actions(self, rows: np.ndarray) -> np.ndarray:
        """The features of some rows, with the action that was logged."""
        features = self.of_states(rows)
        features[:, : self.n_action_terms] = self._action_terms[rows]
        return features

    def of_next_states(self, rows: np.ndarray) -> np.ndarray:
        """`of_states` for the step after each row; 0 where its stay ends."""
        features = self.of_states(rows + ~self._ends[rows])
        features[self._ends[rows]] = 0
        return features


def _time_basis(steps: np.ndarray) -> np.ndarray:
    """Linear B-splines of the step, which add up to 1."""
    last_knot = int(np.quantile(steps, LAST_KNOT_QUANTILE))
    knots = np.linspace(0, last_knot, min(last_knot + 1, TIME_KNOTS))
    return np.column_stack([np.interp(steps, knots, hat) for hat in np.eye(len(knots))]).astype(np.float32)
