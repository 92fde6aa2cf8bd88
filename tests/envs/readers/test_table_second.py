"""A second table is read in the first one's encoding or refused, and test patients are chosen as asked."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

from ns_envs import InputError, Schema, load_task, read_table, read_task

SETTINGS = {"action": "dose", "dose_bins": 2, "outcome": "died", "lower_is_better": True}
SETTINGS["features"] = ["weight", "unit"]
FIXED = SETTINGS | {"dose_bins": {"dose": [100]}}


def hospital(seed, units=("burns", "medical", "surgical"), n=90):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": np.arange(n).repeat(2) + 1000 * seed,
            "step": [0, 1] * n,
            "weight": rng.normal(80, 12, n).repeat(2),
            "unit": np.resize(units, n).repeat(2),
            "dose": rng.normal(100, 100, 2 * n).clip(0),
            "died": rng.integers(2, size=n).repeat(2),
        }
    )


def stored(schema):
    return Schema(**json.loads(json.dumps(dataclasses.asdict(schema))))


def test_like_reads_with_the_first_tables_roles_edges_and_levels():
    first, second = read_table(hospital(0), **SETTINGS), hospital(1, ("MEDICAL", "cardiac"))
    cohort = read_table(second, like=stored(first.schema))
    median = hospital(0)["dose"].replace(0, np.nan).median()
    assert cohort.actions.tolist() == pd.cut(second["dose"], [-1, 0, median, np.inf], labels=False).tolist()
    assert cohort.obs[::2, 1:].tolist() == [[0, 1, 0], [0, 0, 0]] * 45
    assert cohort.returns().tolist() == (-second["died"][::2]).tolist()
    assert cohort.declared == first.declared
    assert cohort.read_as(first.schema) is cohort
    assert read_table(second, like=first.schema, **SETTINGS).fingerprint == cohort.fingerprint


def test_like_carries_no_direction_to_another_outcome_and_declares_no_unnamed_feature():
    first = read_table(hospital(0), **SETTINGS | {"features": None})
    second = hospital(1).rename(columns={"died": "alive"})
    assert read_table(second, like=first.schema, outcome="alive").declared.objective is None
    assert not read_table(hospital(1), like=first.schema, features=["weight"]).declared.features


def test_like_takes_a_trial_and_a_simulators_schema(tmp_path):
    trial = pd.DataFrame({"a1": [*"aabb"], "o": [0, 1, 0, 1], "a2": [*"cdcd"], "y": [1, 2, 3, 4]})
    first = read_table(trial, stages=["a1", "a2"], tailor="o", outcome="y", lower_is_better=True)
    second = read_table(trial[2:], like=stored(first.schema))
    np.testing.assert_array_equal(second.obs, first.obs[4:])
    assert (second.actions.tolist(), second.returns().tolist()) == (first.actions[4:].tolist(), [-3, -4])
    simulated = load_task("smart", n_patients=30).train
    simulated.to_frame().to_csv(tmp_path / "t.csv", index=False)
    assert read_table(tmp_path / "t.csv", like=simulated.schema).fingerprint == simulated.fingerprint


def test_read_as_gives_what_like_gives():
    first = read_table(hospital(0), **FIXED)
    second = hospital(1, ("MEDICAL", "cardiac", None))
    alone = read_table(second, **FIXED | {"features": ["unit", "weight"]})
    np.testing.assert_array_equal(alone.read_as(first.schema).obs, read_table(second, like=first.schema).obs)


def test_read_as_matches_actions_by_name():
    settings = {"action": "unit", "reward": "dose", "features": ["weight"]}
    first = read_table(hospital(0), **settings)
    second = read_table(hospital(1, ("Surgical", "medical")), **settings)
    assert second.read_as(first.schema).actions[::2].tolist() == [2, 1] * 45
    with pytest.raises(InputError, match="only one has 'burns'"):
        first.read_as(second.schema)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({}, {"dose_bins": 2}, "binned at other edges.*like=policy.schema"),
        ({"weight": lambda table: table["weight"] * 2.2}, {}, "'weight' are of another size"),
        ({"dose": lambda table: table["dose"] / 1000}, {}, "'dose' are of another size"),
        ({}, {"features": ["weight"]}, "only one has 'unit'"),
        ({}, {"forward_fill": True}, "only one was read with forward_fill"),
        ({"unit": ["burns"] * 2 + ["medical"] * 178}, {}, "rare categories of 'unit' were pooled"),
    ],
)
def test_read_as_refuses_what_it_cannot_recode(change, settings, message):
    schema = stored(read_table(hospital(0), **FIXED).schema)
    with pytest.raises(InputError, match=message):
        read_table(hospital(1).assign(**change), **FIXED | settings).read_as(schema)


@pytest.mark.parametrize("seed", range(1, 6))
def test_other_patients_are_not_other_units(seed):
    schema = read_table(hospital(0), **SETTINGS).schema
    heavier = hospital(seed, n=3 * seed**2).assign(weight=lambda table: table["weight"] + 25)
    assert read_table(heavier, like=schema).schema is schema
    with pytest.raises(InputError, match="same_units"):
        read_table(heavier.assign(weight=heavier["weight"] * 1000), like=schema)


def test_a_mask_travels_with_the_schema():
    masked = hospital(0).assign(**{"allowed:dose 2": lambda table: table["dose"] > 50})
    schema = stored(read_table(masked, **FIXED).schema)
    with pytest.raises(InputError, match="lacks the column 'allowed:dose 2'"):
        read_table(hospital(1), like=schema)
    with pytest.raises(InputError, match="Add the column 'allowed:dose 2'"):
        read_table(hospital(1), **FIXED).read_as(schema)
    nobody_is_barred = read_table(hospital(1).assign(**{"allowed:dose 2": 1}), **FIXED)
    assert read_table(nobody_is_barred.select([0, 1]).to_frame()).read_as(schema).allowed.all()


@pytest.mark.parametrize("levels", [[1.0, 2.0, None], [True, False, False], [0.5, 1.0, 10.0]])
def test_a_file_and_a_dataframe_give_the_same_features(tmp_path, levels):
    table = hospital(0, levels).infer_objects()
    table.to_csv(tmp_path / "t.csv", index=False, float_format="%.2f")
    from_file, from_frame = (read_table(t, categorical="unit", **FIXED) for t in (tmp_path / "t.csv", table))
    assert from_file.schema.features == from_frame.schema.features


DATES = (pd.Timestamp("2023-11-01") + pd.to_timedelta(np.arange(90).repeat(2) + [0, 1] * 90, unit="D")).to_series()


@pytest.mark.parametrize(
    ("when", "settings", "held_out"),
    [
        (DATES, {}, range(72, 90)),
        (DATES.dt.date, {"test_share": 0.5}, range(45, 90)),
        (DATES.dt.strftime("%d.%m.%Y"), {"test_from": "2024-01-01"}, range(61, 90)),
        (DATES, {"test_from": pd.Timestamp("2024-01-01").date()}, range(61, 90)),
        (DATES.dt.year, {"test_from": 2024}, range(61, 90)),
        (np.repeat(["east", "north", "west"], 60), {}, range(60, 90)),
        (np.repeat(["east", "north", "west"], 60), {"test_values": ["East", "west"]}, [*range(30), *range(60, 90)]),
    ],
)
def test_a_split_by_a_column(when, settings, held_out):
    table = hospital(0).assign(when=np.asarray(when))
    task = read_task(table, split_by="when", **SETTINGS | {"features": None} | settings)
    assert task.test.patients.tolist() == list(map(str, held_out))
    assert not any(name.startswith("when") for name in task.train.schema.features)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split_by": "unit", "test_values": "burn"}, "no row of column 'unit' is 'burn'"),
        ({"split_by": "weight", "test_from": 900}, "no patient to test on"),
        ({"test_from": 3}, "Set split_by"),
        ({"test_share": 20}, "test_share cannot be 20"),
        ({"test_data": hospital(0)[:20]}, "10 patient ids .* are also in"),
        ({"test_data": hospital(1), "test_share": 0.3}, "test_share cannot choose them too"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        read_task(hospital(0), **SETTINGS | settings)


def test_a_test_file_has_the_training_encoding():
    task = read_task(hospital(0), test_data=hospital(1, ("cardiac",)), **SETTINGS)
    assert task.train.fingerprint == read_table(hospital(0), **SETTINGS).fingerprint
    assert task.test.schema is task.train.schema and len(task.test) == 90


def test_one_patient_in_fahrenheit_is_noted_and_one_with_a_fever_is_not():
    table = pd.DataFrame({"id": range(40), "step": 0, "action": 0, "reward": 0, "temp": np.linspace(36, 38, 40)})
    schema = read_table(table).schema
    assert not read_table(table[:1].assign(temp=41.5), like=schema).notes
    assert "other units" in "".join(read_table(table[:1].assign(temp=98.6), like=schema).notes)
