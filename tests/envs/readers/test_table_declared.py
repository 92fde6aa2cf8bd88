"""What decides the answer is declared, never guessed."""

import numpy as np
import pandas as pd
import pytest

from ns_envs import Declared, InputError, load_task, read_table

WARD = pd.DataFrame(
    {"id": [1, 1, 2], "t": [0, 1, 0], "a": [0, 1, 1], "calm": [2, 3, 5], "y": [1, 1, 0], "sofa": [4, 7, 9]}
)


@pytest.mark.parametrize("name", ["mort_hosp", "died", "survived", "Überlebt", "y"])
def test_no_name_gives_an_outcome_a_direction(name):
    cohort = read_table(WARD.rename(columns={"y": name}), outcome=name)
    assert cohort.returns().tolist() == [1, 0]
    with pytest.raises(InputError, match=f"{name!r} is good or bad. Set higher_is_better or lower_is_better"):
        cohort.require_objective()


@pytest.mark.parametrize(
    ("settings", "returns", "objective"),
    [
        ({"reward": "calm"}, [5, 5], "calm (higher is better)"),
        ({"reward": "calm", "lower_is_better": True}, [-5, -5], "minus calm (lower is better)"),
        ({"outcome": "y", "higher_is_better": True}, [1, 0], "y (higher is better)"),
        ({"outcome": "y", "payoff": {0: 9, 1: -9}}, [-9, 9], "the payoff of y (9 for 0, -9 for 1)"),
        ({"reward": "calm", "outcome": "y"}, [6, 5], None),
        (
            {"reward": "calm", "outcome": "y", "lower_is_better": True},
            [4, 5],
            "calm (higher is better) minus y (lower is better)",
        ),
        (
            {"reward": "calm", "reward_is_cost": True, "outcome": "y", "higher_is_better": True},
            [-4, -5],
            "minus calm (lower is better) plus y (higher is better)",
        ),
    ],
)
def test_the_reward_and_the_outcome_each_have_a_direction(settings, returns, objective):
    cohort = read_table(WARD, **settings)
    assert (cohort.returns().tolist(), cohort.declared.objective) == (returns, objective)


def test_a_keywords_direction_replaces_that_of_the_columns_file(tmp_path):
    (tmp_path / "c.toml").write_text('outcome = "y"\nhigher_is_better = true\n')
    assert read_table(WARD, columns=tmp_path / "c.toml", lower_is_better=True).returns().tolist() == [-1, 0]


def test_features_are_declared_only_by_naming_them():
    assert not read_table(WARD, reward="calm", ignore="y").declared.features
    assert read_table(WARD, reward="calm", features=["sofa"]).declared.features
    assert read_table(WARD, reward="calm", features=[]).declared.features
    assert load_task("smart", n_patients=20).test.declared.features


def test_a_trial_is_declared_by_its_own_settings():
    trial = pd.DataFrame({"first": ["a", "b"], "pain": [3, 4]})
    assert read_table(trial, stages="first", outcome="pain").declared == Declared(None, features=True)
    cohort = read_table(trial, stages="first", outcome="pain", lower_is_better=True)
    assert (cohort.rewards.tolist(), cohort.require_objective()) == ([-3, -4], "minus pain (lower is better)")


def test_a_baseline_score_is_kept_whatever_its_name():
    table = WARD.rename(columns={"sofa": "predicted_mortality"})
    assert "predicted_mortality" in read_table(table, outcome="y").schema.features


def test_storing_a_cohort_declares_nothing_and_it_can_be_declared_later(tmp_path):
    cohort, path = read_table(WARD, outcome="y"), tmp_path / "c.parquet"
    cohort.select([0, 1]).replace(source="ward").to_parquet(path)
    assert read_table(path).declared == Declared(None, features=False)
    later = read_table(path, lower_is_better=True, features=["calm", "sofa"])
    assert later.declared == Declared("minus y (lower is better)", features=True)
    assert later.returns().tolist() == [-1, 0]


def test_a_column_added_to_a_declared_frame_is_not_declared():
    frame = read_table(WARD, reward="calm", features=["sofa"]).to_frame()
    assert read_table(frame).declared.features
    frame["days"] = np.array([9.5, 9.5, 2])
    assert not read_table(frame).declared.features


@pytest.mark.parametrize(
    ("layout", "declared"),
    [
        ({"outcome": ["y"]}, Declared(None, False)),
        ({"outcome": ["y"], "payoff": {"0": 1.0}, "features": ["x"]}, Declared("the payoff of y (1 for 0)", True)),
        (
            {"reward": "r", "outcome": ["y"], "lower_is_better": True},
            Declared("minus r (lower is better) minus y (lower is better)", False),
        ),
    ],
)
def test_a_cohort_of_format_1_is_declared_by_its_recipe(layout, declared):
    frame = pd.DataFrame({"patient": ["1"], "step": 0, "action": 0, "reward": 1.0, "x": 2.0})
    recipe = {"version": 1, "layout": layout, "features": {"x": None}, "actions": {"names": ["0"], "by": "index"}}
    schema = {"features": ["x"], "actions": ["0"], "recipe": {"table": recipe}}
    frame.attrs["ns_cohort"] = {"version": 1, "schema": schema, "simulated": False, "source": "old", "notes": {}}
    assert read_table(frame).declared == declared
