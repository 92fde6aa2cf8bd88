"""Training does not depend on how the calling program or its machine is set up."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch

import ns_agents
from ns_agents.compiling import compiled
from ns_agents.contract import awkward_cohort


@contextmanager
def double_precision():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("algo", ["ns_dqn", "cql"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, double_precision])
def test_torchs_global_modes_do_not_change_a_fit(algo, mode):
    cohort = awkward_cohort()
    agent = ns_agents.make(algo, hidden=4, max_updates=2)
    with mode():
        policy = agent.fit(cohort)
    np.testing.assert_equal(policy.arrays(), agent.fit(cohort).arrays())


def test_code_is_compiled_though_numba_has_nowhere_to_keep_it():
    names = {}
    exec("def double(x): return 2 * x", names)  # without a file, it has no cache, as in a read-only install
    assert compiled()(names["double"])(3) == 6
