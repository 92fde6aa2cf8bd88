"""Stays, steps and actions are what the table means, or the table is refused."""

import datetime
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ns_envs import InputError, read_table


def admissions(n_patients=30):
    """Two admissions of three days each, two weeks apart."""
    return pd.DataFrame(
        {
            "id": np.arange(n_patients).repeat(6),
            "step": np.tile([1, 2, 3, 17, 18, 19], n_patients),
            "action": 0,
            "reward": 0,
            "pulse": np.random.default_rng(0).integers(60, 120, 6 * n_patients),
        }
    )


@pytest.mark.parametrize(
    "columns",
    [
        {"Fallnummer": np.arange(60).repeat(3) + 7000},
        {"Fallnummer": [f"F{case}" for case in np.arange(60).repeat(3)], "step": np.tile(np.arange(6), 30)},
        {"Fallnummer": np.tile([1, 1, 1, 2, 2, 2], 30)},
        {"Fallnummer": np.append(np.arange(29).repeat(6), [29, 29, 29, 30, 30, 30])},
    ],
    ids=["an id", "an id and no gap", "a count", "one readmission"],
)
def test_admissions_are_never_merged(columns):
    table = admissions().assign(**columns).sample(frac=1, random_state=0)
    for settings in ({}, {"features": ["pulse"]}, {"ignore": ["Fallnummer"]}):
        with pytest.raises(InputError, match="Set stay to 'Fallnummer'"):
            read_table(table, **settings)
    assert len(read_table(table, stay="Fallnummer")) == len(table.groupby(["id", "Fallnummer"]))
    assert len(read_table(table, stay="id")) == 30


def test_what_changes_within_a_stay_is_no_admission():
    rng, table = np.random.default_rng(0), admissions()
    table["weight"] = rng.normal(80, 9, 90).repeat(2)
    table["ventilated"] = rng.integers(2, size=90).repeat(2)
    table["name"] = [f"Patient {patient}" for patient in table["id"]]
    table.loc[5, "name"] = "Pateint 0"
    assert len(read_table(table)) == 30


def night(steps):
    return pd.DataFrame({"id": 1, "step": steps, "action": 0, "reward": np.arange(len(steps))})


@pytest.mark.parametrize(
    "steps",
    [
        ["21:30", "23:00", "01:00"],
        ["01:00", "21:30", "23:00"],
        ["9 PM", "11 PM", "1 AM"],
        ["22:00", "06:00", "14:00"],
        [datetime.time(23), datetime.time(0, 30)],
        ["22h", "23h", "0h"],
        ["22h30", "23h30", "0h30"],
        [21, 23, 1],
        [2130, 2300, 100],
    ],
)
def test_times_that_may_pass_midnight_are_refused(steps):
    with pytest.raises(InputError, match="may pass midnight"):
        read_table(night(steps))


@pytest.mark.parametrize(
    ("steps", "order"),
    [
        (["11:00", "9:30", "1:15 PM"], [1, 0, 2]),
        (["06:00", "14:00", "22:00"], [0, 1, 2]),
        (["47:00", "00:07", "23:00"], [1, 2, 0]),
        ([20, 16, 0], [2, 1, 0]),
        (["12 weeks", "1 week", "4 weeks"], [1, 2, 0]),
    ],
)
def test_other_times_are_put_in_order(steps, order):
    assert read_table(night(steps)).rewards.tolist() == order


def test_dates_without_a_year_may_pass_new_year():
    with pytest.raises(InputError, match="may pass New Year"):
        read_table(night(["30 Dec", "31 Dec", "01 Jan"]), date_format="%d %b")
    with pytest.raises(InputError, match=r"may pass New Year|not a number or a date"):
        read_table(night(["Nov", "Dec", "Jan"]))
    assert read_table(night(["02 Feb", "31 Jan", "01 Feb"]), date_format="%d %b").rewards.tolist() == [1, 2, 0]


@pytest.mark.parametrize("header", ["allow:Statin", "alowed:statin", "statin_allowed", "Allowed (statin)"])
def test_a_misspelt_mask_is_refused_in_training_too(header):
    table = night([0, 1, 2]).assign(action=["none", "statin", "none"], followed_statin=1)
    assert not read_table(table, features=[]).schema.masked
    with pytest.raises(InputError, match="name it 'allowed:statin'"):
        read_table(table.assign(**{header: [0, 1, 0]}), features=[])


def test_vital_signs_are_not_taken_for_the_step_or_the_reward():
    chart = pd.DataFrame({"id": 1, "hour": [0, 1], "T": [38.5, 37.1], "R": [22, 16], "action": 0, "calm": [0, 1]})
    with pytest.raises(InputError, match="Set step, reward or outcome"):
        read_table(chart)
    with pytest.raises(InputError, match="Set step "):
        read_table(chart.rename(columns=str.lower), reward="calm")
    assert read_table(chart, step="hour", reward="calm").schema.features == ("T", "R")
    assert read_table(pd.DataFrame({"ID": 1, "T": [1, 0], "A": 0, "R": [5, 6]})).rewards.tolist() == [6, 5]


def dosed(doses):
    return pd.DataFrame({"id": np.arange(len(doses)), "step": 0, "action": doses, "reward": 0})


@pytest.mark.parametrize("doses", [[0, 2, 5, 6], [1, 2, 3], [-1, 1], [0, 1, 2]])
def test_the_actions_are_the_numbers_that_were_logged(doses):
    cohort = read_table(dosed(doses))
    assert cohort.schema.actions == tuple(map(str, doses))


@given(st.lists(st.sampled_from([0, 0.5, 250, 500, 500, 500, 500, 731]), min_size=1, max_size=80), st.integers(1, 6))
def test_every_dose_level_occurs_and_holds_its_doses(doses, bins):
    cohort = read_table(dosed([*doses, 500]), dose_bins=bins)
    assert set(cohort.actions) == set(range(cohort.n_actions))
    assert (np.diff(cohort.actions[np.argsort([*doses, 500])]) >= 0).all()
    assert cohort.schema.no_treatment == (0 if 0 in doses else None)


def test_declared_levels_keep_their_index_but_an_empty_one_is_never_allowed():
    table = dosed([0, 500, 500, 500] * 10)
    cohort = read_table(table, dose_bins=3, n_actions=4)
    assert cohort.allowed.all(axis=0).tolist() == [True, True, False, True]
    assert read_table(table, like=cohort.schema).fingerprint == cohort.fingerprint


@pytest.mark.parametrize(
    ("labels", "settings", "untreated"),
    [
        (["aspirin", "None"], {}, "None"),
        (["aspirin", "sham"], {}, None),
        (["aspirin", "sham"], {"actions": ["sham", "aspirin"]}, "sham"),
        ([-1, 1], {}, None),
        ([-5, 0, 5], {}, "0"),
    ],
)
def test_sorting_never_decides_which_action_is_no_treatment(labels, settings, untreated):
    schema = read_table(dosed(labels), **settings).schema
    assert schema.no_treatment == (untreated and schema.actions.index(untreated))


def test_trials_without_ids_share_patients_only_if_they_are_the_same_trial(tmp_path):
    trial = pd.DataFrame({"arm": ["a", "b"] * 5, "y": np.arange(10) / 7})
    trial.iloc[:, ::-1].to_csv(tmp_path / "t.csv", sep=";", index=False)
    tables = (trial, tmp_path / "t.csv", trial.assign(y=trial["y"] + 1))
    first, again, other = (set(read_table(table, stages="arm", outcome="y").patients) for table in tables)
    assert first == again and not first & other


def test_a_trials_total_row_is_no_patient():
    trial = pd.DataFrame({"arm": [*"abab", "Total"], "y": [1, 2, 3, 4.5, 10.5]})
    with pytest.raises(InputError, match="row 4, column 'arm': this row is the total"):
        read_table(trial, stages="arm", outcome="y")


def test_a_typeset_minus_sign_is_a_minus():
    assert read_table(dosed(["\N{MINUS SIGN}1", "1", "-1"])).actions.tolist() == [0, 1, 0]


def test_a_short_table_of_many_features_is_read_in_seconds(tmp_path):
    values = np.random.default_rng(0).normal(size=(120, 4000)).round(2)
    roles = admissions(20).drop(columns="pulse").assign(reward=values[:, 0] > values[:, 1])
    pd.DataFrame(values).add_prefix("gene ").join(roles).to_csv(tmp_path / "t.csv", index=False)
    start = time.process_time()
    assert read_table(tmp_path / "t.csv").n_features == 4000
    assert time.process_time() - start < 10
