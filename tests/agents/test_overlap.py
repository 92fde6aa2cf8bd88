"""Training patients are refused, and a policy's file tells nobody who they were."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import ns_agents
from ns_agents.record_digests import hard_to_guess, stay_digests
from ns_envs import InputError, load_task, read_table, read_task


def ward(n=300, *, rich, seed=0):
    """Stays of four steps. Only a `rich` one has more than a few possible records."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"id": [f"MRN{seed}-{patient:04}" for patient in range(n) for _ in range(4)]})
    table["step"] = table["hour"] = [0, 1, 2, 3] * n
    table["age"] = rng.integers(20, 90, n).repeat(4)
    table["action"] = rng.integers(2, size=4 * n)
    table["reward"] = rng.integers(2, size=4 * n)
    for name in ("pulse", "pressure", "lactate") if rich else ():
        table[name] = rng.gamma(9, 9, 4 * n)
    return table


def stored(policy, folder):
    policy.save(folder / "policy.npz")
    return ns_agents.load(folder / "policy.npz")


def is_refused(policy, cohort):
    try:
        policy.refuse_training_patients(cohort)
    except InputError as error:
        assert "MRN" not in str(error)
        return True
    return False


def test_in_memory_any_stay_of_a_training_patient_is_refused():
    policy = ns_agents.make("random").fit(read_table(ward(rich=False)))
    later = ward(rich=False, seed=1).replace({"MRN1-0007": "MRN0-0007"})
    with pytest.raises(InputError, match="trained on 1 of these patients, which"):
        ns_agents.evaluate(policy, read_table(later))


def test_one_rich_record_is_refused_from_a_table_saved_again(tmp_path):
    table = ward(rich=True)
    policy = stored(ns_agents.make("random").fit(read_table(table)), tmp_path)
    others = ward(rich=True, seed=1)
    pd.concat([others, table[:4]])[::-1].to_csv(tmp_path / "again.csv", sep=";", float_format="%.7g", index=False)
    assert is_refused(policy, read_table(tmp_path / "again.csv"))
    assert not is_refused(policy, read_table(others))


@pytest.mark.parametrize("rich", [False, True])
def test_a_stored_policy_refuses_its_cohort_another_split_and_other_rewards(tmp_path, rich):
    cohort = read_table(ward(500, rich=rich))
    train, test = cohort.split()
    policy = stored(ns_agents.make("random").fit(train), tmp_path)
    for overlapping in (train, cohort, cohort.split(seed=1)[1], train.replace(rewards=train.rewards + 1)):
        assert is_refused(policy, overlapping)
    assert not is_refused(policy, test)


def test_a_tiny_training_cohort_is_refused_in_another_process(tmp_path):
    ward(6, rich=False).to_csv(tmp_path / "ward.csv", index=False)
    ns_agents.make("random").fit(read_table(tmp_path / "ward.csv")).save(tmp_path / "policy.npz")
    code = "import ns_agents as a, ns_envs as e; a.evaluate(a.load('policy.npz'), e.read_table('ward.csv'))"
    ended = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert "overlap the training stays" in ended.stderr


@pytest.mark.parametrize("rich", [False, True])
def test_the_right_ids_with_other_records_look_like_any_ids(tmp_path, rich):
    train = read_table(ward(rich=rich))
    policy = stored(ns_agents.make("random").fit(train), tmp_path)
    assert not is_refused(policy, read_table(ward(rich=rich, seed=1)).replace(patients=train.patients))


def test_a_guessable_record_has_no_digest_and_only_a_noisy_bit_that_every_policy_shares(tmp_path):
    train, test = read_table(ward(2000, rich=False)).split(0.5)
    first, second = (stored(ns_agents.make("random").fit(train, seed=seed), tmp_path).trained_on for seed in (0, 1))
    assert len(first.records) == 0
    np.testing.assert_array_equal(first.noisy_filter, second.noisy_filter)
    bits = np.unpackbits(first.noisy_filter)
    set_shares = [bits[stay_digests(cohort)[0] % len(bits)].mean() for cohort in (train, test)]
    assert set_shares == pytest.approx([0.8, 0.2 + 0.6 / 16], abs=0.04)


def test_copies_of_a_column_constants_and_clocks_make_no_record_hard_to_guess():
    table = ward(rich=False)
    padding = {f"age {copy}": table["age"] + copy * table["hour"] for copy in range(1, 40)}
    assert not hard_to_guess(read_table(table.assign(**padding))).any()
    assert hard_to_guess(read_table(ward(rich=True))).all()


def test_unrelated_trials_without_ids_and_other_smart_profiles_are_evaluated(tmp_path):
    def trial(seed):
        columns = np.random.default_rng(seed).integers(2, size=(200, 3))
        table = pd.DataFrame(columns, columns=["a1", "a2", "cured"])
        return read_table(table, stages=["a1", "a2"], outcome="cured", higher_is_better=True)

    profiles = [load_task("smart", n_patients=200, profile=name).train for name in ("M-O-L", "F-O-L")]
    for first, second in ([trial(0), trial(1)], profiles):
        fresh = ns_agents.make("random").fit(first)
        for policy in (fresh, stored(fresh, tmp_path)):
            assert is_refused(policy, first)
            assert np.isfinite(ns_agents.evaluate(policy, second).value)


@pytest.mark.parametrize(("n", "seed"), [(5, 0), (13, 0), (20, 42), (30, 1)])
def test_a_stored_policy_refuses_the_small_table_that_it_was_split_from(tmp_path, n, seed):
    table = ward(n, rich=False)
    task = read_task(table, seed=seed)
    policy = stored(ns_agents.make("random").fit(task.train), tmp_path)
    table[::-1].to_csv(tmp_path / "again.csv", index=False)
    assert is_refused(policy, read_table(tmp_path / "again.csv", like=policy.schema))
    assert not is_refused(policy, task.test)
    assert not is_refused(policy, read_table(ward(n, rich=False, seed=1)))
