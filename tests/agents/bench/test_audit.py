"""The audit, its worlds and its scores."""

import numpy as np
import pytest

import ns_agents
import ns_envs
from ns_agents.bench.cli import main
from ns_agents.bench.studies.audit import yardsticks
from ns_agents.bench.studies.audit.panel import Panel
from ns_agents.bench.studies.audit.worlds import oberst_sontag
from ns_agents.bench.studies.audit.worlds.design import Design
from ns_agents.bench.studies.audit.worlds.oberst_sontag import PATIENTS, TREATMENTS, Patient, Treatment
from ns_agents.bench.studies.audit.worlds.random_world import RandomWorld
from ns_agents.ope.estimate import Estimate
from ns_agents.ope.estimators import ESTIMATORS
from ns_envs.policy import logged_probs
from tests.toys import Always, Delayed, FollowsTheCoin


def test_the_audit_scores_a_users_estimator_and_exposes_overconfidence(monkeypatch):
    monkeypatch.setitem(ESTIMATORS, "boastful", lambda evidence: Estimate.around(2.0, 0.001, 0.5, 0.001))
    rows = ns_agents.audit(settings=["smart"], cohorts=8, first_seed=7700, fqe_cohorts=0, n_workers=1)
    scores = ns_agents.score_audit(rows).set_index("estimator")
    assert scores.loc["boastful", ["coverage", "false_better", "missed_better"]].tolist() == [0, 1, 0]
    headline = scores.loc["headline"]
    assert headline.coverage >= 0.9 and headline.false_better <= 0.05 and headline.rank_correlation > 0.8
    assert headline.rmse < scores.rmse["clinicians' return"] / 2


def test_the_d3rlpy_yardstick_settles_on_a_small_task(monkeypatch):
    monkeypatch.setattr(yardsticks, "FQE_UPDATES", 600)
    evidence = ns_agents.Evaluator(ns_envs.draw_cohort(Delayed(), 500)).evidence(FollowsTheCoin())
    assert yardsticks.d3rlpy_fqe(evidence).value == pytest.approx(1, abs=0.05)


def test_a_users_simulator_is_audited_with_and_without_propensities():
    policies = {"coin": FollowsTheCoin(), "left": Always((1, 0))}
    rows = ns_agents.audit(simulator=Delayed(), policies=policies, stays=[600], cohorts=2, n_workers=1)
    headline = rows[rows.estimator == "headline"]
    assert set(headline.setting) == {"own", "own-observational"} and len(headline) == 8
    assert headline.groupby("policy").truth.mean().tolist() == pytest.approx([1, 0.5], abs=0.01)
    assert (headline.better == headline.truly_better).all()
    with pytest.raises(ns_envs.InputError, match="pass the policies"):
        ns_agents.audit(simulator=Delayed(), n_workers=1)


def test_the_command_resumes_from_its_finished_cohorts(tmp_path):
    command = f"audit --settings random --stays 100 --first-seed 1002 --workers 1 --out {tmp_path} --cohorts".split()
    assert main([*command, "1"]) == 0
    (first,) = (tmp_path / "cohorts").iterdir()
    first.write_text(first.read_text().replace('"worst"', '"kept"'))
    assert main([*command, "2"]) == 0
    estimates = (tmp_path / "estimates.csv").read_text()
    assert "random 1002,1002,kept" in estimates and "random 1003,1003,worst" in estimates


def test_the_oberst_and_sontag_simulator_moves_as_worked_out_on_paper():
    simulator = oberst_sontag.simulator()
    none, both = Treatment(False, False, False), Treatment(True, False, True)
    patient = Patient(pulse=2, pressure=2, oxygen=1, glucose=2, diabetic=True, treatment=none)
    row = simulator.outcome_of[PATIENTS.index(patient), TREATMENTS.index(both)]
    chances = simulator.outcomes[[row]].toarray()[0]
    # The pulse falls, the pressure falls and is not raised again, oxygen holds, and glucose rises.
    assert chances[PATIENTS.index(Patient(1, 1, 1, 3, True, both))] == pytest.approx(0.5 * (0.5 * 0.1) * 0.9 * 0.5)
    assert simulator.outcomes.sum(axis=1) == pytest.approx(1) and len(PATIENTS) == 1440
    assert simulator.start_probs @ [patient.diabetic for patient in PATIENTS] == pytest.approx(0.2)
    assert "glucose" not in oberst_sontag.simulator(hidden=True).schema.features


def test_random_worlds_come_in_every_kind():
    designs = [Design.draw(seed) for seed in range(7000, 7400)]
    assert {min(design.horizon for design in designs), max(design.horizon for design in designs)} == {1, 48}
    for trait in ("discrete", "gaps", "reading_noise", "delay", "toxicity", "dense", "stickiness", "drop_out"):
        assert 0.2 < np.mean([bool(getattr(design, trait)) for design in designs]) < 0.8


@pytest.mark.parametrize("seed", range(1025, 1033))
def test_a_random_worlds_propensities_follow_from_its_chart_unless_it_is_confounded(seed):
    world = RandomWorld(seed)
    log = world.with_drop_out(ns_envs.draw_cohort(world, 200), seed)
    from_chart = logged_probs(world.usual_care(), log)[np.arange(log.n_steps), log.actions]
    assert np.allclose(from_chart, log.propensity, atol=1e-4) == (world.design.intuition == 0)


def test_the_level_policy_differs_from_usual_care_and_is_as_good():
    world = RandomWorld(1002)
    panel = Panel.of(world)
    log = ns_envs.draw_cohort(world, 200)
    difference = logged_probs(panel.policies["level"], log) - logged_probs(world.usual_care(), log)
    gain = panel.truths["level"].value - panel.clinicians.value
    assert np.abs(difference).sum(axis=1).mean() / 2 > 0.1
    assert abs(gain) < 3 * np.hypot(panel.truths["level"].error, panel.clinicians.error) and panel.is_better("best")
