"""Trained d3rlpy and Stable-Baselines3 models as policies, through their own `predict`."""

import inspect
from typing import Any

import numpy as np
from gymnasium import spaces

from ns_agents.adapters.masks import within_mask
from ns_envs.cohort import Cohort
from ns_envs.errors import InputError
from ns_envs.policy import one_hot, softmax
from ns_envs.scaling import Scaler

CONTINUOUS = (
    "The model's actions are not one discrete choice, and a policy chooses among the cohort's {n_actions} actions. "
    "Train a discrete model, or wrap this one in a function that returns its dose."
)


class _Model:
    """What the two libraries' models share: the checks of their inputs, and what replaces a forbidden choice."""

    def __init__(self, model: Any, cohort: Cohort, impute: Scaler | None, input_shape: Any) -> None:
        self.model = model
        self.schema = cohort.schema
        self.impute = impute
        if tuple(input_shape or ()) != (cohort.n_features,):
            raise InputError(
                f"The model reads observations of shape {input_shape}, but {cohort.source} has {cohort.n_features} "
                "features a step. A model of stacked frames or of other inputs needs a policy of your own, with a "
                "step method that builds them."
            )
        self.inputs(cohort.obs)

    def inputs(self, obs: np.ndarray) -> np.ndarray:
        if self.impute:
            return self.impute.fill(obs)
        gaps = ~np.isfinite(obs)
        if gaps.any():
            raise InputError(
                f"Feature {self.schema.features[gaps.any(axis=0).argmax()]!r} has missing values, which the model "
                "cannot read. Fill them as in training: pass impute=ns_envs.Scaler.fit(task.train.obs) to as_policy."
            )
        return obs.astype(np.float32)

    def scores(self, inputs: np.ndarray) -> np.ndarray | None:
        """`[patients, actions]`, the model's ranking of the actions, if it has one."""
        raise NotImplementedError

    def probs(self, chosen: np.ndarray, inputs: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        """The chosen actions, or where one is not allowed, the best that is."""
        probs = one_hot(chosen, allowed.shape[1])
        forbidden = ~(probs * allowed).any(axis=1)
        if forbidden.any() and (scores := self.scores(inputs[forbidden])) is not None:
            probs[forbidden] = softmax(scores, allowed[forbidden], temperature=0)
        return within_mask(probs, allowed, self.schema)


class D3rlpyModel(_Model):
    """`predict` applies the model's own scaler, and BCQ's mask of unlikely actions."""

    def __init__(self, model: Any, cohort: Cohort, impute: Scaler | None) -> None:
        import d3rlpy  # whoever has such a model has imported it already

        if not isinstance(model, d3rlpy.algos.QLearningAlgoBase):
            raise InputError(f"as_policy takes d3rlpy's Q-learning and cloning models, not a {type(model).__name__}.")
        if model.get_action_type() != d3rlpy.ActionSpace.DISCRETE:
            raise InputError(CONTINUOUS.format(n_actions=cohort.n_actions))
        if model.observation_shape is None:
            raise InputError("The d3rlpy model has not been trained.")
        super().__init__(model, cohort, impute, model.observation_shape)
        self.outputs = _outputs_of_actions(model.action_size, cohort)
        # BCQ's values are unsound for the actions that it masks, and SAC chooses by its actor.
        self.ranks_by_value = isinstance(model, d3rlpy.algos.DQN | d3rlpy.algos.DiscreteCQL | d3rlpy.algos.NFQ)

    def step(
        self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: None
    ) -> tuple[np.ndarray, None]:
        inputs = self.inputs(obs)
        matches = self.model.predict(inputs)[:, None] == self.outputs
        chosen = np.where(matches.any(axis=1), matches.argmax(axis=1), -1)
        return self.probs(chosen, inputs, allowed), None

    def scores(self, inputs: np.ndarray) -> np.ndarray | None:
        if not self.ranks_by_value:
            return None
        scores = np.full((len(inputs), len(self.outputs)), np.finfo(float).min)
        for action in np.flatnonzero(self.outputs < self.model.action_size):
            scores[:, action] = self.model.predict_value(inputs, np.full(len(inputs), self.outputs[action]))
        return scores


def _outputs_of_actions(action_size: int, cohort: Cohort) -> np.ndarray:
    """The model's output for each action. d3rlpy has one for each whole number up to the highest that was logged."""
    if action_size <= cohort.n_actions:
        return np.arange(cohort.n_actions)
    if all(map(str.isdecimal, cohort.schema.actions)):
        doses = np.array(cohort.schema.actions).astype(np.int64)
        if doses.max() + 1 == action_size:
            return doses
    raise InputError(f"The model has {action_size} actions, but {cohort.source} has {cohort.n_actions}.")


class Sb3Model(_Model):
    """`predict` is given the mask if it takes one. The model's `VecNormalize` and its recurrent state are kept."""

    def __init__(self, model: Any, cohort: Cohort, impute: Scaler | None) -> None:
        if not hasattr(model, "get_vec_normalize_env"):
            raise InputError(f"as_policy takes a whole model, such as PPO or DQN, not a {type(model).__name__}.")
        if not isinstance(model.action_space, spaces.Discrete):
            raise InputError(CONTINUOUS.format(n_actions=cohort.n_actions))
        if model.action_space.n != cohort.n_actions:
            raise InputError(
                f"The model has {model.action_space.n} actions, but {cohort.source} has {cohort.n_actions}."
            )
        super().__init__(model, cohort, impute, model.observation_space.shape)
        self.takes_masks = "action_masks" in inspect.signature(model.predict).parameters
        self.is_recurrent = hasattr(model.policy, "lstm_actor")

    def step(
        self, obs: np.ndarray, prev_action: np.ndarray, allowed: np.ndarray, state: tuple[np.ndarray, ...] | None
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        inputs = self.inputs(obs)
        if normaliser := self.model.get_vec_normalize_env():
            inputs = normaliser.normalize_obs(inputs)
        masks = {"action_masks": allowed.copy()} if self.takes_masks else {}
        chosen, memory = self.model.predict(inputs, state=_swapped(state), deterministic=True, **masks)
        return self.probs(chosen, inputs, allowed), _swapped(memory)

    def scores(self, inputs: np.ndarray) -> np.ndarray | None:
        tensor, _ = self.model.policy.obs_to_tensor(inputs)
        if hasattr(self.model, "q_net"):
            return self.model.q_net(tensor).detach().cpu().numpy()
        if hasattr(self.model.policy, "get_distribution") and not self.is_recurrent:
            return self.model.policy.get_distribution(tensor).distribution.logits.detach().cpu().numpy()
        return None


def _swapped(state: tuple[np.ndarray, ...] | None) -> tuple[np.ndarray, ...] | None:
    """An LSTM's state has its layers first, and a policy's its patients."""
    return None if state is None else tuple(np.ascontiguousarray(part.swapaxes(0, 1)) for part in state)
