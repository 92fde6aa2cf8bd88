"""Projection IRL on the model fitted to a cohort: the library function and the two agents."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, FiniteFloat
from pydantic.dataclasses import dataclass
from scipy import sparse

from ns_agents.algos.irl.projection import Projection, Step, project, rewarded, visit_length
from ns_agents.algos.irl.reward import LearnedReward
from ns_agents.algos.table_policy import TablePolicy, supported
from ns_agents.fitted import make
from ns_agents.settings import Count, NonNegative, Positive
from ns_envs.cohort import Cohort, Schema
from ns_envs.dynamics.mdp import Mdp
from ns_envs.errors import InputError
from ns_envs.models.fitted import FittedModel
from ns_envs.policy import softmax
from ns_envs.scaling import Scaler

# From `[steps, features]` observations and their actions to `[steps, k]` numbers.
FeatureFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]

N_ENDINGS = 2  # the absorbing states that follow the model's own: failure, then success


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class IrlResult(Projection):
    """A learned reward and its policies. The mixture's `members`, `weights`, `margins` and `floor` are inherited.

    Attributes:
        reward: The learned reward. Its `relabel` and `wrap` hand it to another agent.
        policy: The mixture, as a memoryless policy.
        regime: The optimal policy for `reward`.
        q: That policy's action values, `[states, actions]`.
        agreement: The share of the successful stays' steps at which `regime` does what was done.
    """

    reward: LearnedReward
    policy: TablePolicy
    regime: TablePolicy
    q: np.ndarray
    agreement: float

    def __repr__(self) -> str:
        return (
            f"IrlResult(stopped={self.stopped!r}, iterations={len(self.margins)}, margin={self.margins[-1]:.3g}, "
            f"floor={self.floor:.3g}, agreement={self.agreement:.3g})"
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class IrlPolicy(TablePolicy):
    """The mixture of a fresh fit, with the whole `result`. A stored policy keeps only the probabilities."""

    result: IrlResult


@dataclass(frozen=True, kw_only=True)
class ProjectionIRL:
    """Projection inverse reinforcement learning: imitates the successful stays in the model fitted to the cohort.

    It mixes policies until their feature expectations match those stays'. The paper has `gamma=0.01, step="line"`.

    Source: Shah, De Pietro, Paragliola and Coronato, Projection based inverse reinforcement learning for the analysis
    of dynamic treatment regimes, Applied Intelligence (2023). It builds on Abbeel and Ng, Apprenticeship learning via
    inverse reinforcement learning, ICML (2004).

    Args:
        gamma: The discount. The paper's 0.01 sees little past the first treatment.
        features: What the reward is linear in: an indicator of each `"state"`, or of each `"state_action"` pair.
        step: `"hull"` finds the best mixture of all policies so far (Eq. 14). `"line"` moves the mixture toward the
            newest (Eq. 15).
        epsilon: It stops when the mixture is this close to the target, or to the closest mixture that exists.
        max_iterations: It stops after this many iterations in any case.
        success_above: A stay is a success if its return is higher, and otherwise a failure.
        shrinkage: How many steps' worth of a state's average outcome each action borrows.
        min_count: Policies use only the actions logged this often in a state, or else the most frequent.
    """

    gamma: Annotated[float, Field(gt=0, lt=1)] = 0.99
    features: Literal["state", "state_action"] = "state"
    step: Step = "hull"
    epsilon: Positive = 1e-4
    max_iterations: Annotated[int, Field(ge=1, le=1000)] = 50
    success_above: FiniteFloat = 0.0
    shrinkage: NonNegative = 20.0
    min_count: Count = 5

    def fit(self, cohort: Cohort, *, seed: int) -> IrlPolicy:
        """Learn the mixture from the stays of `cohort`. Nothing is random, so `seed` has no effect."""
        result = self.solve(cohort)
        return IrlPolicy(result.policy.states, result.table, result)

    def restore(self, schema: Schema, arrays: Mapping[str, np.ndarray]) -> TablePolicy:
        """Rebuild a policy from its `arrays()`."""
        return TablePolicy.restore(arrays)

    def target(self, successes: np.ndarray, failures: np.ndarray) -> np.ndarray:
        """The feature expectations to aim for, given those of the two kinds of stay."""
        return successes

    def solve(self, cohort: Cohort, own_features: FeatureFunction | None = None) -> IrlResult:
        """Learn a reward and its policies.

        Args:
            cohort: The logged stays. At least one must be a success.
            own_features: Replaces the setting `features` by a function of `(obs, actions)`.
        """
        success = cohort.returns() > self.success_above
        if not success.any():
            raise InputError(
                f"{cohort.source} has no successful stay to learn from: no return is higher than success_above, "
                f"which is {self.success_above:g}."
            )
        model = FittedModel(cohort, storable=True)
        mdp = _supported_mdp(model, success, self.shrinkage, self.min_count)
        features = _feature_matrix(model, own_features or self.features)
        of_successes = features.T @ _logged_visits(model, success, success, self.gamma)
        of_failures = of_successes  # with no failures there is nothing to move away from
        if not success.all():
            of_failures = features.T @ _logged_visits(model, success, ~success, self.gamma)
        projection = project(
            mdp,
            features,
            self.target(of_successes, of_failures),
            gamma=self.gamma,
            step=self.step,
            epsilon=self.epsilon,
            max_iterations=self.max_iterations,
        )
        learned_mdp = rewarded(mdp, features, projection.reward_weights, self.gamma)
        return self._result(model, success, projection, learned_mdp)

    def _result(self, model: FittedModel, success: np.ndarray, projection: Projection, learned_mdp: Mdp) -> IrlResult:
        """The result in the model's own states. The endings, which follow them in the MDP, are cut off."""
        cohort = model.cohort
        n_states = model.n_states
        mixture = dataclasses.replace(
            projection, members=projection.members[:, :n_states], table=projection.table[:n_states]
        )
        reward_per_step = learned_mdp.rewards / visit_length(learned_mdp, self.gamma)
        reward = LearnedReward(
            schema=cohort.schema,
            states=model.states,
            table=reward_per_step[:n_states],
            endings=reward_per_step[n_states:, 0],
            gamma=self.gamma,
            success_above=self.success_above,
        )
        q = learned_mdp.optimal_q(self.gamma)[:n_states]
        regime = softmax(q, learned_mdp.allowed[:n_states], temperature=0)
        cells_of_successes = model.cell_of_row[success[cohort.stay_of_row]]
        return IrlResult(
            **vars(mixture),
            reward=reward,
            policy=TablePolicy(model.states, mixture.table),
            regime=TablePolicy(model.states, regime),
            q=q,
            agreement=float(regime.ravel()[cells_of_successes].mean()),
        )


@dataclass(frozen=True, kw_only=True)
class ContrastIRL(ProjectionIRL):
    """Projection IRL that also learns from failures: it aims past the successful stays, away from the failed ones.

    The target is this library's own, and the rest is the paper's.

    Source: Shah, De Pietro, Paragliola and Coronato, Projection based inverse reinforcement learning for the analysis
    of dynamic treatment regimes, Applied Intelligence (2023).

    Args:
        contrast: The target is `successes + contrast * (successes - failures)`, in feature expectations.
    """

    contrast: NonNegative = 10.0

    def target(self, successes: np.ndarray, failures: np.ndarray) -> np.ndarray:
        return successes + self.contrast * (successes - failures)


def projection_irl(
    cohort: Cohort, *, features: str | FeatureFunction = "state", contrast: float = 0.0, **settings: Any
) -> IrlResult:
    """Learn a reward and a mixture policy from the stays that ended well.

    Source: Shah, De Pietro, Paragliola and Coronato, Projection based inverse reinforcement learning for the analysis
    of dynamic treatment regimes, Applied Intelligence (2023).

    Args:
        cohort: The logged stays, such as `task.train`.
        features: What the reward is linear in: `"state"`, `"state_action"`, or a function from `(obs, actions)` to
            `[steps, k]` numbers, which are averaged in each state and action.
        contrast: The weight of the failed stays, which the target moves away from. The paper has 0.
        **settings: Those of the agent `irl`, such as `gamma`. `help(make("irl"))` explains them.

    Returns:
        The reward, the mixture, the reward's optimal regime, and how closely the target was matched.

    Raises:
        InputError: No stay is a success, or a setting is out of range.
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
    if callable(features):
        return _own_feature_matrix(model, features)
    n_actions = model.cohort.n_actions
    if features == "state_action":
        n_logged_cells = model.counts.size
        ending_columns = n_logged_cells + np.arange(N_ENDINGS).repeat(n_actions)
        columns = np.append(np.arange(n_logged_cells), ending_columns)
    else:
        columns = np.arange(model.n_states + N_ENDINGS).repeat(n_actions)
    rows = np.arange(len(columns))
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)))


def _own_feature_matrix(model: FittedModel, features: FeatureFunction) -> sparse.csr_array:
    cohort = model.cohort
    logged = np.asarray(features(Scaler.fit(cohort.obs).fill(cohort.obs), cohort.actions), float)
    if logged.ndim != 2 or len(logged) != cohort.n_steps or not logged.size:
        raise InputError(f"The features have shape {logged.shape}, not ({cohort.n_steps}, k).")
    is_finite = np.isfinite(logged).all(axis=0)
    if not is_finite.all():
        raise InputError(f"Feature {is_finite.argmin()} is not always finite.")
    cell_means = np.column_stack([model.average(column, shrinkage=0).ravel() for column in logged.T])
    endings = np.eye(N_ENDINGS).repeat(cohort.n_actions, axis=0)
    return sparse.block_diag([sparse.csr_array(cell_means), sparse.csr_array(endings)], format="csr")


def _logged_visits(model: FittedModel, success: np.ndarray, chosen: np.ndarray, gamma: float) -> np.ndarray:
    """The mean discounted visits of the `chosen` stays to each state and action, their endings included (Eq. 11)."""
    cohort = model.cohort
    n_cells = (model.n_states + N_ENDINGS) * cohort.n_actions
    step_discounts = gamma**cohort.steps * chosen[cohort.stay_of_row]
    during_stay = np.bincount(model.cell_of_row, step_discounts, n_cells)
    ending_cells = (model.n_states + success) * cohort.n_actions
    tail_discounts = gamma**cohort.lengths / (1 - gamma) * chosen
    after_stay = np.bincount(ending_cells, tail_discounts, n_cells)
    return (during_stay + after_stay) / chosen.sum()
