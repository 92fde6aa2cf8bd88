"""A finite MDP and its exact solution."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ns_envs.errors import ConvergenceError
from ns_envs.policy import softmax

# A sweep looks one step further ahead, so this is enough for stays that last several hundred steps on average.
MAX_SWEEPS = 20_000
TOLERANCE = 1e-10  # on the change in one sweep, as a share of the largest value


@dataclass(frozen=True)
class Mdp:
    """A finite Markov decision process, solved by sweeps (Puterman, 1994, chapter 6).

    Policies are `[states, actions]` probabilities, and `gamma` is the discount. A method whose sweeps do not
    converge, as when an undiscounted stay never ends, raises `ConvergenceError`.

    Attributes:
        transitions: Row `state * n_actions + action` is the next state's distribution.
        rewards: `[states, actions]`, the expected reward.
        start: The first state's distribution.
        allowed: `[states, actions]`, the mask of actions.
        terminal: The mask of states that end a stay. They have empty rows and no reward.
    """

    transitions: sparse.csr_array
    rewards: np.ndarray
    start: np.ndarray
    allowed: np.ndarray
    terminal: np.ndarray

    def __repr__(self) -> str:
        n_states, n_actions = self.rewards.shape
        return f"Mdp({n_states:,} states, {n_actions} actions)"

    def q_values(self, values: np.ndarray, gamma: float = 1.0) -> np.ndarray:
        """The value of each state and action, given the `values` of the next states."""
        return self.rewards + gamma * (self.transitions @ values).reshape(self.rewards.shape)

    def chain(self, policy: np.ndarray) -> sparse.csr_array:
        """State-to-state probabilities under a policy."""
        states, actions = policy.nonzero()
        cells = states * policy.shape[1] + actions
        choose = sparse.csr_array((policy[states, actions], (states, cells)), (len(policy), policy.size))
        return choose @ self.transitions

    def values(self, policy: np.ndarray, gamma: float = 1.0) -> np.ndarray:
        """The policy's expected return from each state."""
        return geometric_sum(gamma * self.chain(policy), (policy * self.rewards).sum(axis=1))

    def value(self, policy: np.ndarray, gamma: float = 1.0) -> float:
        """The expected return of a new patient."""
        return float(self.start @ self.values(policy, gamma))

    def occupancy(self, policy: np.ndarray, gamma: float = 1.0) -> np.ndarray:
        """Expected discounted visits to each state. A terminal state is visited once."""
        return geometric_sum(gamma * self.chain(policy).T, self.start)

    def optimal_q(self, gamma: float = 1.0) -> np.ndarray:
        """The optimal action values, by value iteration. Actions that are not allowed get minus infinity."""
        values = np.zeros(len(self.start))
        for _ in range(MAX_SWEEPS):
            q = np.where(self.allowed, self.q_values(values, gamma), -np.inf)
            previous = values
            values = q.max(axis=1)
            if settled(values, previous):
                return q
        raise _not_converged("Value iteration")

    def optimal_policy(self, gamma: float = 1.0) -> np.ndarray:
        """The first best action of each state, with probability 1."""
        return softmax(self.optimal_q(gamma), self.allowed, temperature=0)


def settled(new: np.ndarray, old: np.ndarray, tolerance: float = TOLERANCE) -> bool:
    """Whether the values are finite, and a sweep changed none by more than `tolerance` times the largest."""
    return bool(np.abs(new - old).max() <= tolerance * np.abs(new).max() < np.inf)


def geometric_sum(matrix: sparse.sparray, first: np.ndarray, tolerance: float = TOLERANCE) -> np.ndarray:
    """`first + matrix @ first + ...`. Sweeps beat factorising here: stays are short and the factors dense."""
    total = first
    for _ in range(MAX_SWEEPS):
        previous = total
        total = first + matrix @ previous
        if settled(total, previous, tolerance):
            return total
    raise _not_converged("The sum over future steps")


def _not_converged(method: str) -> ConvergenceError:
    return ConvergenceError(
        f"{method} did not converge in {MAX_SWEEPS:,} sweeps: in this model some stays never end, or last too long. "
        "Where there is a discount (gamma), lower it."
    )
