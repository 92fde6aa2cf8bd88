"""The nurse and the specialist as two PettingZoo agents who take turns."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from pettingzoo import AECEnv

from ns_envs.envs.nurse import REQUEST, NurseSpecialist


class NurseSpecialistAEC(AECEnv):
    """`NurseSpecialist` as a PettingZoo env, whose agents are `"nurse"` and `"specialist"`.

    The specialist has a turn only at the first step, on request, and on escalation. Both get every reward.
    Each agent's `info["action_mask"]` fits its own action space.

    Args:
        env: An env with Box observations and Discrete actions.
        request_cost: Taken off the reward at each request.
        second_opinion: From an observation to the treatment that an unasked specialist would have chosen, against
            which missed requests are counted. Without it a replay's logged action serves, and else they stay at 0.
    """

    agent_selection: str

    def __init__(
        self,
        env: gym.Env[np.ndarray, Any],
        request_cost: float = 0.0,
        second_opinion: Callable[[np.ndarray], int] | None = None,
    ) -> None:
        super().__init__()
        self.joint = NurseSpecialist(env, request_cost)
        self.second_opinion = second_opinion
        self.metadata = {**env.metadata, "name": "nurse_specialist_v0", "is_parallelizable": False}
        self.render_mode = env.render_mode
        self.possible_agents = ["nurse", "specialist"]
        self.observation_spaces = dict.fromkeys(self.possible_agents, self.joint.observation_space)
        self.action_spaces = {"nurse": gym.spaces.Discrete(2), "specialist": env.action_space}

    def observation_space(self, agent: str) -> gym.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gym.Space[Any]:
        return self.action_spaces[agent]

    def observe(self, agent: str) -> np.ndarray:
        return self._obs.copy()

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self.agents = list(self.possible_agents)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        obs, info = self.joint.reset(seed=seed, options=options)
        self._publish(obs, 0.0, False, False, info)

    def step(self, action: Any) -> None:
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[agent] = 0.0
        if agent == "specialist":
            self._publish(*self.joint.step((REQUEST, action)))
        elif action == REQUEST:
            self._clear_rewards()
            self.agent_selection = "specialist"
        else:
            self._publish(*self.joint.step((action, self._unasked_opinion())))
        self._accumulate_rewards()

    def _unasked_opinion(self) -> int:
        if self.second_opinion:
            return self.second_opinion(self._obs)
        return self.infos["nurse"].get("logged_action", self.joint.prev_action)

    def _publish(self, obs: np.ndarray, reward: Any, terminated: bool, truncated: bool, info: dict[str, Any]) -> None:
        self._obs = obs
        self.rewards = dict.fromkeys(self.agents, reward)
        self.terminations = dict.fromkeys(self.agents, terminated)
        self.truncations = dict.fromkeys(self.agents, truncated)
        nurse_mask, treatment_mask = info["action_mask"]
        info["action_mask"] = treatment_mask
        self.infos = {"nurse": info | {"action_mask": nurse_mask}, "specialist": info}
        self.agent_selection = "nurse" if self.joint.nurse_decides else "specialist"

    def render(self) -> Any:
        return self.joint.render()

    def close(self) -> None:
        self.joint.close()
