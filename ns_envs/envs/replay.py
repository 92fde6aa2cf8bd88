"""Replay of a log, which never pairs an action with another action's outcome."""

from functools import cached_property
from typing import Any

import numpy as np

from ns_envs.cohort import Cohort
from ns_envs.dynamics.base import Transition
from ns_envs.dynamics.logged import LoggedDynamics, any_patient, transition_where
from ns_envs.errors import unknown
from ns_envs.models.fitted import FittedModel
from ns_envs.models.matching import Matches
from ns_envs.scaling import Scaler

MISMATCH_MODES = ("resample", "truncate", "follow")


class Replay(LoggedDynamics):
    """The logged action replays the stay. For any other, `on_mismatch` decides, as `replay_env` describes."""

    def __init__(self, cohort: Cohort, on_mismatch: str = "resample") -> None:
        if on_mismatch not in MISMATCH_MODES:
            raise unknown("on_mismatch", on_mismatch, MISMATCH_MODES)
        super().__init__(cohort, impute=Scaler.fit(cohort.obs))
        self.on_mismatch = on_mismatch
        after_the_end = np.full(len(cohort), -1)
        self._logged_action = np.append(cohort.actions, after_the_end)
        self._row = np.append(np.arange(cohort.n_steps), after_the_end)
        self._stay = np.append(cohort.stay_of_row, np.arange(len(cohort)))
        never_logged = np.bincount(cohort.actions, minlength=cohort.n_actions) == 0
        self._mismatch_truncates = never_logged | (on_mismatch == "truncate")  # for each action
        self._may_truncate = bool(self._mismatch_truncates.any())

    def describe(self, state: Any) -> dict[str, Any]:
        return {"logged_action": self._logged_action[state], "row": self._row[state], "stay": self._stay[state]}

    def describe_choice(self, state: Any, action: Any) -> dict[str, Any]:
        return {"mismatch": self._logged_action[state] != action}

    def applied_action(self, state: Any, action: Any, rng: np.random.Generator) -> Any:
        if self.on_mismatch == "follow":
            return self._logged_action[state]
        return super().applied_action(state, action, rng) if self.masked else action

    def advance(self, state: Any, action: Any, prev_action: Any, rng: np.random.Generator) -> Transition:
        mismatch = self._logged_action[state] != action
        if not any_patient(mismatch):
            return self.transition_at(state)
        row = state
        if self.on_mismatch == "resample":
            match = self._matches.draw(state, action, rng)
            row = np.where(mismatch, match, state) if mismatch.ndim else match
        transition = self.transition_at(row)
        if not self._may_truncate:
            return transition
        truncated = mismatch & self._mismatch_truncates[action]
        if not any_patient(truncated):
            return transition
        return transition_where(truncated, (state, 0.0, False, True), transition)

    @cached_property
    def _matches(self) -> Matches:
        """Fitted at the first mismatch, so that an exact replay never waits for it."""
        return Matches(FittedModel(self.cohort))
