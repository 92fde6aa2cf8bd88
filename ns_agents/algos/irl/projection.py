"""Algorithm 1 of the projection IRL paper, on a finite MDP whose terminal states absorb.

Features are a `[states * actions, k]` matrix whose row `state * n_actions + action` describes that pair.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from ns_envs.dynamics.mdp import Mdp
from ns_envs.policy import restrict

Step = Literal["hull", "line"]
Stop = Literal["matched", "floor", "max_iterations"]

ROUNDING = 1e-12  # distances that differ by a smaller share count as equal
NNLS_ITERATIONS_PER_POLICY = 100  # policies that are nearly alike need more than SciPy's default of 3


@dataclass(frozen=True, eq=False, repr=False)
class Projection:
    """A mixture of policies whose feature expectations come as close as possible to a target.

    Attributes:
        members: The policies, `[members, states, actions]`. One is drawn for a whole stay.
        weights: The chance of each member.
        table: The one memoryless policy with the mixture's discounted visits, and so its value under every reward.
        reward_weights: The `w` of Eq. 17.
        margins: The mixture's distance from the target at each iteration.
        floor: A distance that no policy can beat.
        stopped: `"matched"` if the margin is at most `epsilon`, `"floor"` if the mixture is within `epsilon` of the
            closest possible one, and otherwise `"max_iterations"`.
    """

    members: np.ndarray
    weights: np.ndarray
    table: np.ndarray
    reward_weights: np.ndarray
    margins: np.ndarray
    floor: float
    stopped: Stop


def visit_length(mdp: Mdp, gamma: float) -> np.ndarray:
    """The discounted length of a visit to each state, as a column. A terminal state is never left."""
    return np.where(mdp.terminal, 1 / (1 - gamma), 1.0)[:, None]


def visits(mdp: Mdp, policy: np.ndarray, gamma: float) -> np.ndarray:
    """Discounted visits to each state and action. They sum to `1 / (1 - gamma)` for any length of stay."""
    return mdp.occupancy(policy, gamma)[:, None] * policy * visit_length(mdp, gamma)


def rewarded(mdp: Mdp, features: sparse.csr_array, w: np.ndarray, gamma: float) -> Mdp:
    """The MDP under the reward of Eq. 17."""
    return replace(mdp, rewards=(features @ w).reshape(mdp.allowed.shape) * visit_length(mdp, gamma))


def line_step(residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Eq. 15: move the mixture toward the newest policy. `residuals[i]` is the target less policy i's features."""
    residual = weights @ residuals[:-1]
    direction = residual - residuals[-1]
    # Past the end of the segment the weights would no longer be probabilities.
    share = np.clip(direction @ residual / (direction @ direction), 0, 1)
    return np.append((1 - share) * weights, share)


def hull_step(residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Eq. 14: the best mixture of all policies so far."""
    n_policies = len(residuals)
    # A square matrix with the residuals' inner products, up to scale, stands in for their many features.
    eigenvalues, eigenvectors = np.linalg.eigh(residuals @ residuals.T)
    gram_root = np.sqrt(eigenvalues.clip(0) / eigenvalues[-1])[:, None] * eigenvectors.T
    # Asking only softly for a sum of 1 shrinks the solution, but does not turn it.
    system = np.vstack([gram_root, np.ones(n_policies)])
    right_side = np.append(np.zeros(n_policies), 1)
    solution, _ = nnls(system, right_side, maxiter=NNLS_ITERATIONS_PER_POLICY * n_policies)
    return solution / solution.sum()


def project(
    mdp: Mdp,
    features: sparse.csr_array,
    target: np.ndarray,
    *,
    gamma: float,
    step: Step,
    epsilon: float,
    max_iterations: int,
) -> Projection:
    """Mix policies, from the random one on, until their feature expectations are closest to `target`."""
    expectations = features.T
    remix = hull_step if step == "hull" else line_step
    members = [restrict(np.ones(1), mdp.allowed)]
    member_visits = [visits(mdp, members[0], gamma)]
    residuals = (target - expectations @ member_visits[0].ravel())[None]
    weights = np.ones(1)
    floor = 0.0
    margins = []
    reward_weights = []
    while True:
        residual = weights @ residuals  # Eq. 16
        margin = float(np.linalg.norm(residual))  # Eq. 18
        w = residual / (margin or 1)
        margins.append(margin)
        reward_weights.append(w)

        members.append(rewarded(mdp, features, w, gamma).optimal_policy(gamma))
        member_visits.append(visits(mdp, members[-1], gamma))
        residuals = np.vstack([residuals, target - expectations @ member_visits[-1].ravel()])
        # No policy earns more of this reward than the newest, so none is closer in this direction.
        bound = float(w @ residuals[-1])
        floor = min(max(floor, bound), margin)

        stopped = _reason_to_stop(margins, floor, epsilon, max_iterations)
        if stopped:
            break
        weights = remix(residuals, weights)

    used = np.flatnonzero(weights)
    used_members = np.array([members[i] for i in used])
    mixture_visits = sum(weights[i] * member_visits[i] for i in used)
    is_reached = np.any(mixture_visits, axis=1, keepdims=True)
    mean_member = np.tensordot(weights[used], used_members, 1)
    return Projection(
        members=used_members,
        weights=weights[used],
        table=restrict(np.where(is_reached, mixture_visits, mean_member), mdp.allowed),
        reward_weights=reward_weights[_first_closest(residuals[1:])],  # reward i gave member i + 1
        margins=np.array(margins),
        floor=floor,
        stopped=stopped,
    )


def _reason_to_stop(margins: list[float], floor: float, epsilon: float, max_iterations: int) -> Stop | None:
    margin = margins[-1]
    if margin <= epsilon:
        return "matched"
    duality_gap = margin**2 - floor**2  # bounds the squared distance to the closest mixture that exists
    if duality_gap <= epsilon**2 + ROUNDING * margin**2:
        return "floor"
    if len(margins) == max_iterations:
        return "max_iterations"
    return None


def _first_closest(residuals: np.ndarray) -> int:
    """Which policy comes closest to the target. Rounding must not favour a later one.

    Its reward is the one to keep: the last reward is noise at a margin of zero, and ties the members at a floor.
    """
    distances = np.linalg.norm(residuals, axis=1)
    return int(np.argmax(distances <= distances.min() * (1 + ROUNDING)))
