"""A policy with a nurse and a specialist (one that has `roles`), in the two-agent envs and on logs."""

from typing import Any

import numpy as np

from ns_agents.protocol import Policy, PolicyWithRoles, has_roles
from ns_envs.cohort import Cohort
from ns_envs.errors import InputError
from ns_envs.policy import along_log, sample


class Team:
    """Plays both roles of `NurseSpecialist` and `NurseSpecialistAEC`. It forgets when a new stay starts.

    Args:
        policy: A policy with a nurse, such as that of `ns_dqn`, `ns_ddqn` or `ns_safe`.
        seed: Seeds the draws of requests and treatments.
    """

    def __init__(self, policy: Policy, seed: int | None = None) -> None:
        if not has_roles(policy):
            raise InputError("A team needs a policy with a nurse, such as that of ns_dqn.")
        self.policy = policy
        self._rng = np.random.default_rng(seed)
        self._state = None
        self._treatment = 0

    def __repr__(self) -> str:
        return f"Team({self.policy!r})"

    def act(self, obs: np.ndarray, info: dict[str, Any]) -> np.ndarray:
        """Act in `NurseSpecialist`. Call it once for each step.

        Args:
            obs: The env's observation: the features, then the previous treatment as a one-hot vector.
            info: The info that came with it.

        Returns:
            The joint action `[nurse, treatment]`.
        """
        allowed = info["treatment_mask"].astype(bool)
        prev_action = info["prev_action"]
        features = obs[: -len(allowed)]
        if prev_action < 0:
            self._state = None
        request_chance, specialist_probs, self._state = self.policy.roles(
            features[None], np.array([prev_action]), allowed[None], self._state
        )
        request = self._rng.random() < request_chance[0]
        treatment = sample(specialist_probs[0], self._rng)
        return np.array([request, treatment])

    def act_as(self, agent: str, obs: np.ndarray, info: dict[str, Any]) -> int:
        """Act in `NurseSpecialistAEC`.

        Args:
            agent: Who has the turn: `"nurse"` or `"specialist"`.
            obs: That agent's observation.
            info: The info that came with it.

        Returns:
            That agent's action.
        """
        if agent == "nurse":
            # Both decisions come from one step of the policy, so the treatment waits for the specialist's turn.
            request, self._treatment = self.act(obs, info).tolist()
            return request
        if not info["nurse_decides"]:
            _, self._treatment = self.act(obs, info).tolist()
        return self._treatment


def logged_requests(policy: PolicyWithRoles, cohort: Cohort) -> np.ndarray:
    """The chance of a request at every logged step. NaN at first steps, where the nurse has no say."""
    requests = np.empty(cohort.n_steps)
    for rows, (chances, _, _) in along_log(policy.roles, cohort):
        requests[rows] = chances
    return np.where(cohort.steps == 0, np.nan, requests)
