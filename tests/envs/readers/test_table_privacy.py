"""No name, note, recipe or error holds what only a few patients share."""

import json
import re
import traceback

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ns_envs import InputError, read_table
from ns_envs.frames import header_of

SECRET = "Zebedee"


def ward(n=41):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": [f"{SECRET}{patient}" for patient in np.arange(n).repeat(2)],
            "step": [0, 1] * n,
            "action": rng.gamma(2, 100, 2 * n).round(3),
            "reward": rng.normal(size=2 * n),
            "pulse": rng.normal(80, 9, 2 * n).round(3),
            "unit": np.resize(["north", "south"], n).repeat(2),
        }
    )


@given(st.sets(st.integers(0, 40), min_size=1, max_size=9), st.sampled_from([None, ["pulse", "unit", "name", "note"]]))
def test_rare_values_stay_out_of_the_schema_and_the_notes(few, features):
    table = ward().assign(name=lambda table: table["id"].mask(table.index < 2), note=None)
    planted = np.isin(table.index // 2, list(few))
    table.loc[planted, ["unit", "note", "pulse", "action"]] = SECRET, f"{SECRET} fell", 8765.4, 98765.4
    cohort = read_table(table, dose_bins=9, features=features)
    written = json.dumps(header_of(cohort))
    assert SECRET not in written
    numbers = set(map(float, re.findall(r"\d+\.\d+", written)))
    assert not numbers & {*table["pulse"], *table["action"]}
    assert cohort.schema.features == ("pulse", "unit=north", "unit=south")


def test_a_level_of_ten_patients_is_a_feature():
    table = ward()
    table.loc[:19, "unit"] = "burns"
    assert "unit=burns" in read_table(table, dose_bins=1).schema.features
    assert "unit=burns" not in read_table(table[2:], dose_bins=1).schema.features


def test_hiding_a_dose_edge_leaves_the_levels_as_they_were():
    table = ward()[:81]
    cohort = read_table(table, dose_bins=4)
    assert cohort.actions.tolist() == (pd.qcut(table["action"], 4, labels=False)).tolist()


def with_cell(column, value):
    table = ward().assign(action=[0, 1] * 41).astype(object)
    table.loc[5, column] = value
    return table.to_csv(index=False).encode()


FAULTY = {
    **{f"text in {column}": with_cell(column, SECRET) for column in ("step", "action", "reward", "pulse")},
    "a step twice": with_cell("step", 0),
    "names as actions": ward().assign(action=ward()["id"] + "x").to_csv(index=False).encode(),
    "no header": ward().to_csv(index=False, header=False).encode(),
    "no header, all text": f"{SECRET},north,yes\nOther,north,no\n".encode(),
    "a ragged row": with_cell("unit", "x") + f"{SECRET},1\n".encode(),
    "a late stray byte": with_cell("unit", "x") + b"1,1,1,1,1,1\n" * 200_000 + f"{SECRET},\xe9\n".encode("cp1252"),
    "binary": b"id,step\n" + f"\xff\xfe{SECRET}\n".encode("cp1252") * 50,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fault", FAULTY)
def test_an_error_quotes_no_rare_cell(tmp_path, capfd, fault):
    (tmp_path / "t.csv").write_bytes(FAULTY[fault])
    with pytest.raises(InputError) as raised:
        read_table(tmp_path / "t.csv")
    assert SECRET not in "".join(traceback.format_exception(raised.value)) + capfd.readouterr().err


def test_an_error_quotes_a_cell_that_many_share():
    with pytest.raises(InputError, match="no reward for this outcome: 'south'"):
        read_table(ward(), dose_bins=1, outcome="unit", payoff={"north": 1})


def test_a_note_in_the_action_column_is_refused_unless_it_is_listed():
    table = ward(100).assign(action=["none", "drug"] * 100)
    table.loc[7, "action"] = f"ask {SECRET}"
    with pytest.raises(InputError, match="row 7, column 'action': only one patient") as raised:
        read_table(table)
    assert SECRET not in str(raised.value)
    assert read_table(table, actions=["none", "drug", f"ask {SECRET}"]).n_actions == 3


@pytest.mark.parametrize("role", ["tailor", "features", "interim"])
@pytest.mark.parametrize("rare", [[SECRET, f"{SECRET} fell"], [8765.4, 98765]])
def test_a_trials_rare_values_are_told_apart_and_never_named(role, rare):
    trial = pd.DataFrame({"a1": [0, 1] * 15, "a2": [0, 0, 1] * 10, "y": 1, "state": [*rare * 6, *[3] * 18]})
    cohort = read_table(trial, stages=["a1", "a2"], outcome="y", categorical=["state"], **{role: ["state"]})
    assert not re.search(f"{SECRET}|8765", json.dumps(header_of(cohort)))
    levels = [place for place, name in enumerate(cohort.schema.features) if name.startswith("state=")]
    assert cohort.obs[cohort.last_rows][:, levels].sum(axis=0).tolist() == [6, 6, 18]
    assert read_table(trial, like=cohort.schema).fingerprint == cohort.fingerprint
