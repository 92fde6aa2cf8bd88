import numpy as np
import pytest
from scipy import sparse

from ns_envs.dynamics.mdp import Mdp, geometric_sum
from ns_envs.errors import ConvergenceError


def endless_stay():
    """One state that leads to itself and pays 1."""
    return Mdp(sparse.csr_array([[1.0]]), np.ones((1, 1)), np.ones(1), np.ones((1, 1), bool), np.zeros(1, bool))


def test_a_discounted_endless_stay_is_worth_its_geometric_series():
    assert endless_stay().optimal_q(gamma=0.9)[0, 0] == pytest.approx(10)
    assert endless_stay().value(np.ones((1, 1)), gamma=0.9) == pytest.approx(10)


@pytest.mark.parametrize("gamma", [1.0, 0.99999])
def test_sweeps_that_do_not_converge_say_so(gamma):
    with pytest.raises(ConvergenceError, match="Value iteration did not converge"):
        endless_stay().optimal_q(gamma)
    with pytest.raises(ConvergenceError, match="did not converge"):
        endless_stay().value(np.ones((1, 1)), gamma)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_sum_that_overflows_has_not_converged():
    with pytest.raises(ConvergenceError):
        geometric_sum(sparse.csr_array([[2.0]]), np.ones(1))
