"""Projection IRL on the model fitted to a cohort: the library function and the two agents."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, FiniteFloat
from pydantic.dataclasses import dataclass
from scipy import sparse

from ns_agents.algos.irl.projection import Projection, Step, dwell, project, rewarded
from ns_agents.algos.irl.reward import LearnedReward
from ns_agents.algos.table_policy import TablePolicy, supported
from ns_agents.fitted import make
from ns_agents.settings import Count, NonNegative, Positive
from ns_envs.cohort import Cohort, Schema
from ns_envs.dynamics.mdp import Mdp
from ns_envs.errors import InputError
from ns_envs.models.fitted import FittedModel
from ns_envs.policy import softmax

# From `[steps, features]` observations and their actions to `[steps, k]` numbers.
FeatureFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class IrlResult(Projection):
    """`policy` is the mixture. `regime` is optimal for `reward`, and `q` holds its action values.

    `agreement` is the share of the successful stays' steps at which `regime` does what was done.
    """

    reward: LearnedReward
    policy: TablePolicy
    regime: TablePolicy
    q: np.ndarray
    agreement: float


@dataclasses.dataclass(frozen=True, eq=False)
class IrlPolicy(TablePolicy):
    result: IrlResult


@dataclass(frozen=True, kw_only=True)
class ProjectionIRL:
    """Imitates the stays whose return is over `success_above`. The paper has `gamma=0.01, step="line"`."""

    gamma: Annotated[float, Field(gt=0, lt=1)] = 0.99
    features: Literal["state", "state_action"] = "state"
    step: Step = "hull"
    epsilon: Positive = 1e-4
    max_iterations: Annotated[int, Field(ge=1, le=1000)] = 50
    success_above: FiniteFloat = 0.0
    shrinkage: NonNegative = 20.0
    min_count: Count = 5

    def fit(self, cohort: Cohort, *, seed: int) -> IrlPolicy:
        result = self.solve(cohort)
        return IrlPolicy(result.policy.states, result.table, result)

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> TablePolicy:
        return TablePolicy.restore(arrays)

    def target(self, successes: np.ndarray, failures: np.ndarray) -> np.ndarray:
        """The feature expectations to aim for, given those of the two kinds of stay."""
        return successes

    def solve(self, cohort: Cohort, own_features: FeatureFunction | None = None) -> IrlResult:
        success = cohort.returns() > self.success_above
        if not success.any():
            raise InputError(
                f"{cohort.source} has no successful stay to learn from: the best return is "
                f"{cohort.returns().max():g}, and success_above is {self.success_above:g}."
            )
        model, gamma = FittedModel(cohort), self.gamma
        mdp = _supported_mdp(model, success, self.shrinkage, self.min_count)
        features = _feature_matrix(model, own_features or self.features)
        # With no failures there is nothing to move away from.
        groups = (success, success if success.all() else ~success)
        target = self.target(*(features.T @ _logged_visits(model, success, stays, gamma) for stays in groups))
        found = project(
            mdp,
            features,
            target,
            gamma=gamma,
            step=self.step,
            epsilon=self.epsilon,
            max_iterations=self.max_iterations,
        )
        n, learned = model.n_states, rewarded(mdp, features, found.reward_weights, gamma)
        rewards, q = learned.rewards / dwell(mdp, gamma), learned.optimal_q(gamma)[:n]
        regime = softmax(q, mdp.allowed[:n], temperature=0)
        return IrlResult(
            **vars(dataclasses.replace(found, members=found.members[:, :n], table=found.table[:n])),
            reward=LearnedReward(cohort.schema, model.states, rewards[:n], rewards[n:, 0], gamma, self.success_above),
            policy=TablePolicy(model.states, found.table[:n]),
            regime=TablePolicy(model.states, regime),
            q=q,
            agreement=float(regime.ravel()[model.cell_of_row[success[cohort.stay_of_row]]].mean()),
        )


@dataclass(frozen=True, kw_only=True)
class ContrastIRL(ProjectionIRL):
    """Aims past the successes, away from the failures, by `contrast` times the difference between them."""

    contrast: NonNegative = 10.0

    def target(self, successes: np.ndarray, failures: np.ndarray) -> np.ndarray:
        return successes + self.contrast * (successes - failures)


def projection_irl(
    cohort: Cohort, *, features: str | FeatureFunction = "state", contrast: float = 0.0, **settings: Any
) -> IrlResult:
    """Learn a reward and a mixture policy from a cohort. `settings` are those of the agent `irl`.

    `features` is `"state"`, `"state_action"` or a function of `(obs, actions)`. With a `contrast` above 0,
    failed stays count too.
    """
    if not isinstance(cohort, Cohort):
        raise InputError(f"IRL takes a Cohort, such as task.train, not a {type(cohort).__name__}.")
    if callable(features):
        return make("irl_contrast", contrast=contrast, **settings).solve(cohort, features)
    return make("irl_contrast", contrast=contrast, features=features, **settings).solve(cohort)


def _supported_mdp(model: FittedModel, success: np.ndarray, shrinkage: float, min_count: int) -> Mdp:
    """The fitted model, ending in failure or success, without the actions that were too seldom logged."""
    mdp = model.mdp(shrinkage, endings=success.astype(np.int64))
    allowed = mdp.allowed.copy()
    allowed[: model.n_states] = supported(model.counts, min_count)
    transitions = (sparse.diags_array(allowed.ravel().astype(float)) @ mdp.transitions).tocsr()
    return dataclasses.replace(mdp, transitions=transitions, allowed=allowed)


def _feature_matrix(model: FittedModel, features: str | FeatureFunction) -> sparse.csr_array:
    """Features of the model's states and actions, then one indicator for failure and one for success."""
    cohort, n_cells = model.cohort, model.counts.size
    cells = np.arange(n_cells + 2 * cohort.n_actions)
    if callable(features):
        logged = np.asarray(features(model.states.scaler.fill(cohort.obs), cohort.actions), float)
        if logged.ndim != 2 or len(logged) != cohort.n_steps or not logged.size:
            raise InputError(f"The features have shape {logged.shape}, not ({cohort.n_steps}, k).")
        if not np.isfinite(logged).all():
            raise InputError(f"Feature {np.isfinite(logged).all(axis=0).argmin()} is not always finite.")
        own = np.column_stack([model.average(column, shrinkage=0).ravel() for column in logged.T])
        endings = np.eye(2).repeat(cohort.n_actions, axis=0)
        return sparse.block_diag([sparse.csr_array(own), sparse.csr_array(endings)], format="csr")
    columns = cells // cohort.n_actions
    if features == "state_action":
        columns = np.where(cells < n_cells, cells, n_cells + columns - model.n_states)
    return sparse.csr_array((np.ones(len(cells)), (cells, columns)))


def _logged_visits(model: FittedModel, success: np.ndarray, stays: np.ndarray, gamma: float) -> np.ndarray:
    """The mean discounted visits of some stays to each state and action, their endings included (Eq. 11)."""
    cohort = model.cohort
    size = model.counts.size + 2 * cohort.n_actions
    during = np.bincount(model.cell_of_row, gamma**cohort.steps * stays[cohort.stay_of_row], size)
    ending = (model.n_states + success) * cohort.n_actions
    after = np.bincount(ending, gamma**cohort.lengths / (1 - gamma) * stays, size)
    return (during + after) / stays.sum()
