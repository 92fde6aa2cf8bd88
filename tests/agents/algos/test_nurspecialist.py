from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch

import ns_agents
import ns_envs
from ns_agents.algos.nurspecialist import losses
from ns_agents.algos.nurspecialist.agent import NurSpecialistDoubleDQN, NurSpecialistDQN
from ns_agents.algos.nurspecialist.network import NurSpecialistNetwork
from ns_agents.algos.nurspecialist.policy import NurSpecialistPolicy
from ns_agents.neural.stack import Stack
from ns_agents.protocol import Lesson
from ns_agents.team import logged_requests
from ns_envs.policy import logged_probs
from tests.toys import Change, Memory, one_pass

# Three transitions: a first step, a logged "continue", and a logged "request" that ends the stay.
# Columns: the specialist's Q for three treatments, then the nurse's for continue and request.
Q = torch.tensor([[1.0, 2, 0, 7, 9], [1, 2, 4, 3, 1], [6, 2, 4, 1, 5]])
TARGET = torch.tensor([[2.0, 4, 0, 6, 2], [8, 0, 2, 0, 4], [9, 9, 9, 9, 9]])
ONLINE = torch.tensor([[5.0, 0, 0, 0, 1], [0, 0, 1, 1, 0], [0, 0, 0, 0, 0]])
BATCH = SimpleNamespace(
    action=torch.tensor([1, 1, 2]),
    prev_action=torch.tensor([-1, 1, 0]),
    reward=torch.tensor([0.0, 1, 3]),
    continues=torch.tensor([1.0, 1, 0]),
    allowed=torch.ones(3, 3, dtype=torch.bool),
    next_allowed=torch.ones(3, 3, dtype=torch.bool),
)


def test_td_losses_match_figures_worked_on_paper():
    agent = NurSpecialistDQN(gamma=0.5)
    # (2 - 4/2)^2, (2 - 1 - 8/2)^2, (4 - 3)^2
    assert agent.specialist_td(Q, TARGET, TARGET, BATCH).tolist() == [0, 9, 1]
    # No decision at the first step; then (3 - 1 - 4/2)^2 and (5 - 3)^2
    assert agent.nurse_td(Q, TARGET, TARGET, BATCH).tolist() == [0, 0, 4]


def test_double_q_learning_lets_the_online_network_choose():
    agent = NurSpecialistDoubleDQN(gamma=0.5)
    assert agent.specialist_td(Q, ONLINE, TARGET, BATCH).tolist() == [(2 - 1) ** 2, (2 - 1 - 1) ** 2, 1]
    assert agent.nurse_td(Q, ONLINE, TARGET, BATCH).tolist() == [0, (3 - 1 - 0) ** 2, 4]


def test_consistency_matches_eq_14_and_eq_4():
    inputs = Q[:, :3], Q[:, 3:], BATCH.action, BATCH.prev_action, BATCH.allowed
    assert losses.consistency(*inputs, best_other=True).tolist() == [0, (3 - 2) ** 2, (5 - 4) ** 2]
    best = losses.consistency(Q[:, :3] * torch.tensor([2, 1, 1]), *inputs[1:], best_other=False)
    assert best.tolist() == [0, 1, (5 - 12) ** 2]


def test_miscommunication_penalises_missed_and_unnecessary_requests_only():
    # The second is a missed request, by a lead of 2. The third is unnecessary, by a lead of 4.
    assert losses.miscommunication(Q[:, :3], Q[:, 3:], BATCH.prev_action, BATCH.allowed).tolist() == [0, 4, 16]
    assert not losses.miscommunication(Q[:, :3], Q[:, 3:].flip(1), BATCH.prev_action, BATCH.allowed).any()


def test_eq_7_weighs_the_terms():
    agent = NurSpecialistDQN(gamma=0.5, consistency_weight=10, miscommunication_weight=100)
    assert agent.total_loss(Q, TARGET, TARGET, BATCH).tolist() == [0, 9 + 10 + 400, 1 + 4 + 10 + 1600]


@pytest.mark.parametrize(
    ("nurse", "temperature", "expected"),
    [
        ("learned", 1, [0.75 + 0.25 * 0.2, 0.25 * 0.8]),
        ("learned", 0, [1, 0]),
        ("absent", 1, [0.2, 0.8]),
        ("random", 1, [0.6, 0.4]),
        ("continue", 1, [1, 0]),
    ],
)
def test_eq_22_and_the_ablations(nurse, temperature, expected):
    trained = SimpleNamespace(outputs=lambda *_: (np.log([[1, 4, 3, 1]] * 2), None), history=None)
    probs, _ = NurSpecialistPolicy(trained, temperature, nurse).step(
        np.zeros((2, 1)), np.array([0, -1]), np.ones((2, 2), bool), None
    )
    np.testing.assert_allclose(probs, [expected, [0.2, 0.8] if temperature else [0, 1]])


def test_both_agents_share_one_value_and_the_specialist_hears_the_nurse():
    obs, previous = torch.randn(1, 2, 3, 4), torch.zeros(1, 3, 4, dtype=torch.long)
    for communication in (True, False):
        network = NurSpecialistNetwork(np.array([True, False]), (32, 32), 5, communication)
        q, other = network(obs, previous, None)[0], network(obs, previous + 1, None)[0]
        torch.testing.assert_close(q[:, :5].mean(dim=1), q[:, 5:].mean(dim=1))
        # Only the nurse reads the previous treatment, so the specialist can only learn of it from her.
        assert (q[:, :5] != other[:, :5]).any() == communication


@pytest.mark.parametrize("window", [None, 1, 3])
def test_training_batches_and_acting_see_the_same_histories(window):
    cohort = ns_envs.load_task("sepsis", n_patients=30).train
    policy = ns_agents.make("ns_dqn", window=window, max_updates=2, nurse="absent", temperature=0.01).fit(cohort)
    trained, acted = policy.trained, logged_probs(policy, cohort)
    for batch in one_pass(cohort, window, 16, trained.scaler, labels=acted):
        q = batch.now.through(trained.network)[:, :-2]
        errors = (q / 0.01).softmax(dim=1) - batch.label
        assert errors.mT[batch.is_real].abs().max() < 1e-4


@pytest.mark.parametrize(("window", "lowest", "highest"), [(None, 0.95, 1), (3, 0.95, 1), (1, 0, 0.55)])
def test_it_remembers_a_cue_if_its_history_reaches_back(window, lowest, highest):
    agent = ns_agents.make("ns_dqn", window=window, max_updates=400, hidden=32, learning_rate=3e-3)
    policy = agent.fit(ns_envs.draw_cohort(Memory(), 1000))
    assert lowest <= ns_envs.true_value(policy, Memory()).value <= highest


@pytest.mark.parametrize("algo", ["ns_dqn", "ns_safe"])
def test_the_nurse_asks_where_the_best_treatment_changes(algo):
    agent = ns_agents.make(algo, max_updates=600, hidden=32, learning_rate=3e-3)
    policy = agent.fit(ns_envs.draw_cohort(Change(), 2000))
    played = ns_envs.draw_cohort(Change(), 200, policy=policy, seed=1)
    requests = logged_requests(policy, played).reshape(-1, 4).mean(axis=0)
    assert played.returns().mean() > 0.95
    assert requests[2] > 0.9 and max(requests[1], requests[3]) < 0.1


def pretrained(agent, cohort, validation=None):
    """The backbone before pre-training and after, and the learning curve."""
    trainee = agent._trainee(Lesson(cohort, 0, validation), None, lambda cohort: ns_envs.Scaler.fit(cohort.obs))
    before = trainee.network.backbone
    [history] = Stack([trainee], None, "cpu").pretrain(agent)
    return before, trainee.network.backbone, history


def test_pretraining_teaches_the_backbone_the_remaining_stay():
    cohort = ns_envs.draw_cohort(Memory(), 300)
    coin = cohort.obs[cohort.first_rows, 1][cohort.stay_of_row]
    [batch] = one_pass(cohort, None, 300, labels=coin[:, None])

    def separation(backbone):
        state = batch.now.through(backbone)[0]
        label = batch.label[0, 0]
        return (state[:, label > 0].mean(dim=1) - state[:, label < 0].mean(dim=1)).norm()

    agent = NurSpecialistDQN(max_updates=150, hidden=16, patience=None)
    before, after, _ = pretrained(agent, cohort.replace(remaining=coin))
    assert separation(after) > 5 * separation(before)


def test_pretraining_stops_once_it_only_learns_noise():
    cohort = ns_envs.load_task("oxygen", n_patients=20).train
    cohort = cohort.replace(remaining=np.random.default_rng(0).random(len(cohort))[cohort.stay_of_row])
    agent = NurSpecialistDQN(max_updates=50_000, epoch_updates=None, patience=5, hidden=8, tolerance=0)
    _, _, history = pretrained(agent, *cohort.split(0.3))
    assert len(history) == history[:, 2].argmin() + 1 + 5 < 200


def test_with_its_defaults_it_comes_close_to_the_smart_optimum():
    task = ns_envs.load_task("smart", seed=1000)
    policy = ns_agents.make("ns_dqn").fit(task.train)
    assert ns_envs.true_value(policy, task.simulator).value > 0.64  # the clinicians 0.566, the optimum 0.670


def test_a_trained_policy_plays_both_roles_in_both_envs():
    policy = ns_agents.make("ns_dqn", max_updates=5, temperature=0).fit(
        ns_envs.load_task("oxygen", n_patients=40).train
    )
    plain, joint = gym.make("NS-Oxygen-Sim-v0"), ns_envs.NurseSpecialist(gym.make("NS-Oxygen-Sim-v0"))
    turns, team = ns_envs.NurseSpecialistAEC(gym.make("NS-Oxygen-Sim-v0")), ns_agents.Team(policy, seed=0)
    obs, state, expected = plain.reset(seed=1)[0], None, [-1]
    for _ in range(48):
        probs, state = policy.step(obs[None], np.array(expected[-1:]), np.ones((1, 2), bool), state)
        expected.append(probs.argmax())
        obs = plain.step(expected[-1])[0]
    obs, info = joint.reset(seed=1)
    for action in expected[1:]:
        obs, _, _, _, info = joint.step(team.act(obs, info))
        assert info["action"] == action
    turns.reset(seed=1)
    for agent in turns.agent_iter():
        last, _, terminated, _, info = turns.last()
        turns.step(None if terminated else team.act_as(agent, last, info))
    assert (last == obs).all()
