"""Fits that train as one are the fits that would be trained alone."""

import weakref

import numpy as np
import pandas as pd
import pytest
import torch

import ns_agents
import ns_envs
from ns_agents.algos.ddpg import straight_through
from ns_agents.contract import awkward_cohort
from ns_agents.neural import stack, stacking
from ns_envs.policy import logged_probs

RATES = (0.01, 0.2, 0.01)
SETTINGS = [
    ("ns_dqn", {"hidden": (7, 5), "batch_size": 21}),
    ("ns_ddqn", {"hidden": 6, "window": 3, "batch_size": 37}),
    ("ns_dqn", {"hidden": 6, "communication": False, "target_period": 3}),
    ("dqn", {"backbone": "mlp"}),
    ("ddpg", {"hidden": 9, "window": 2, "batch_size": 37}),
    ("ns_safe", {"hidden": 6, "min_count": 2}),
]


@pytest.fixture
def stack_sizes(monkeypatch):
    sizes = []
    train = stack.Stack.train

    def counted(self, *arguments, **options):
        sizes.append(len(self.trainees))
        train(self, *arguments, **options)

    monkeypatch.setattr(stack.Stack, "train", counted)
    return sizes


def assert_same(together, alone):
    for first, second in zip(together, alone, strict=True):
        assert first.settings == second.settings
        np.testing.assert_equal(first.arrays(), second.arrays())


@pytest.mark.parametrize(("algo", "settings"), SETTINGS)
def test_on_a_processor_seeds_and_learning_rates_give_the_very_same_policies(algo, settings, stack_sizes):
    cohort = ns_envs.load_task("smart", n_patients=600, seed=1000).train
    brief = {"max_updates": 24, "epoch_updates": 3, "patience": 1, "tolerance": 0}
    agents = [ns_agents.make(algo, learning_rate=rate, **brief, **settings) for rate in RATES]
    together = ns_agents.fit_many(agents, cohort, seed=range(3))
    assert stack_sizes == [3]
    assert len({len(policy.history) for policy in together}) > 1  # some left the stack before the others
    assert_same(together, [agent.fit(cohort, seed=seed) for seed, agent in enumerate(agents)])


def test_so_do_folds_whose_epochs_differ_and_products_that_are_large(stack_sizes):
    cohort = ns_envs.load_task("oxygen", n_patients=240, seed=1000).train
    cohorts = [cohort.select(np.arange(len(cohort)) < n) for n in (128, 180)]
    validation = cohort.select(np.arange(len(cohort)) >= 180)
    agent = ns_agents.make("ns_dqn", hidden=64, max_updates=5, epoch_updates=None)
    together = ns_agents.fit_many(agent, cohorts, validation=validation)
    assert stack_sizes == [2]
    assert [policy.history[:, 0].tolist() for policy in together] == [[2, 4, 5], [3, 5]]
    assert all(policy.overlap(validation) for policy in together)
    assert_same(together, [agent.fit(own, validation=validation) for own in cohorts])


def test_ddpgs_softmax_gives_the_very_same_gradients_on_several_threads():
    scores = torch.randn(3, 25, 100, generator=torch.Generator().manual_seed(0), requires_grad=True)
    n_threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        [together] = torch.autograd.grad(straight_through(scores), scores, scores)
        alone = [torch.autograd.grad(straight_through(own), own, own)[0] for own in scores.split(1)]
    finally:
        torch.set_num_threads(n_threads)
    assert torch.equal(together, torch.cat(alone))


@pytest.mark.parametrize(("algo", "window"), [("ns_dqn", None), ("ns_ddqn", 4), ("ddpg", None)])
def test_a_gpus_padded_stack_makes_the_same_first_updates(algo, window, stack_sizes, request):
    cohort = ns_envs.load_task("sepsis", n_patients=80, seed=1000).train
    cohort = cohort.select(cohort.lengths < 20)
    cohort = cohort.replace(terminated=np.arange(len(cohort)) % 3 > 0)
    cohorts = [cohort, cohort.select(cohort.lengths < 9), cohort]
    agent = ns_agents.make(algo, hidden=6, window=window, batch_size=16, max_updates=6, epoch_updates=2)
    alone = [agent.fit(own, seed=seed) for seed, own in enumerate(cohorts)]
    expected = [logged_probs(policy, cohort) for policy in alone]

    request.getfixturevalue("like_a_gpu")
    together = ns_agents.fit_many(agent, cohorts, seed=range(3))
    assert stack_sizes == [1, 1, 1, 3]
    for policy, own, probs in zip(together, alone, expected, strict=True):
        np.testing.assert_allclose(policy.history, own.history, rtol=1e-4)
        np.testing.assert_allclose(logged_probs(policy, cohort), probs, atol=2e-3)


def test_stacks_are_sized_to_memory(stack_sizes, monkeypatch):
    cohort = ns_envs.load_task("smart", n_patients=100).train
    agent = ns_agents.make("dqn", hidden=4, max_updates=1)
    monkeypatch.setattr(stacking, "STACK_BYTES", 600_000)
    assert len(ns_agents.fit_many(agent, cohort, seed=range(5))) == 5
    assert stack_sizes == [2, 2, 1]


def test_only_the_folds_of_one_stack_are_in_memory_at_once(stack_sizes, monkeypatch):
    alive = weakref.WeakSet()
    counts = []
    select = ns_envs.Cohort.select

    def counted(cohort, which):
        alive.add(part := select(cohort, which))
        counts.append(len(alive))
        return part

    cohort = ns_envs.load_task("smart", n_patients=100).train
    monkeypatch.setattr(ns_envs.Cohort, "select", counted)
    ns_agents.fit_folds(ns_agents.make("random"), cohort, folds=10)
    assert max(counts) == 1
    ns_agents.fit_folds(ns_agents.make("dqn", max_updates=1, patience=None), cohort, folds=10)
    assert stack_sizes == [8, 2]


def test_seeds_may_be_numpys():
    cohort = awkward_cohort()
    agent = ns_agents.make("dqn", hidden=4, max_updates=1)
    assert_same(ns_agents.fit_many(agent, cohort, seed=np.arange(1, 2)), [agent.fit(cohort, seed=1)])


def test_validation_stays_go_only_to_the_agents_that_take_them():
    cohort, validation = awkward_cohort().split(0.5, seed=0)
    agents = [ns_agents.make("dqn", max_updates=1), ns_agents.make("bc", max_updates=1), ns_agents.make("random")]
    policies = ns_agents.fit_many(agents, cohort, validation=validation)
    assert [bool(policy.overlap(validation)) for policy in policies] == [True, True, False]


def test_any_agents_may_be_mixed_and_keep_their_order():
    cohort = awkward_cohort()
    agents = [ns_agents.make("dqn", max_updates=2), ns_agents.make("random"), ns_agents.make("dqn", max_updates=3)]
    policies = ns_agents.fit_many(agents, cohort)
    assert [policy.algo for policy in policies] == ["dqn", "random", "dqn"]
    assert [policy.history[-1, 0] for policy in policies[::2]] == [2, 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cohort": [awkward_cohort()] * 2, "seed": range(3)}, "2 for cohort, 3 for seed"),
        ({"agent": "dqn"}, "not a str"),
        ({"cohort": pd.DataFrame({"a": [1]})}, "not a DataFrame"),
        ({"seed": None}, "whole number from 0, not None"),
        ({"seed": [0, -1]}, "whole number from 0, not -1"),
        ({"validation": 0.2}, "validation is a Cohort .* not a float"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(ns_envs.InputError, match=message):
        ns_agents.fit_many(**{"agent": ns_agents.make("dqn"), "cohort": awkward_cohort()} | arguments)
