"""Stata, SPSS, SAS and R files give what the same table gives as a DataFrame."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata

from ns_envs import InputError, read_table

TRIAL = {"stages": ["first", "second"], "outcome": "score", "features": ["site"], "higher_is_better": True}
WRITERS = {
    ".dta": pyreadstat.write_dta,
    ".sav": pyreadstat.write_sav,
    ".xpt": pyreadstat.write_xport,
    ".rds": lambda table, path: rdata.write_rds(path, table),
    ".rda": lambda table, path: rdata.write_rda(path, {"trial": table}),
    ".RData": lambda table, path: rdata.write_rda(path, {"trial": table, "seed": np.array([1.0])}),
}


def trial():
    return pd.DataFrame(
        {
            "id": np.arange(40.0),
            "site": pd.Series(["Zqleeds", "Zqyork"] * 20, dtype=object),
            "first": [-1.0, -1, 1, 1] * 10,
            "second": [np.nan, 0, 1, 1, 0] * 8,
            "score": np.arange(40) / 4,
        }
    )


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_gives_the_dataframes_cohort(suffix, tmp_path):
    path = tmp_path / f"trial{suffix}"
    WRITERS[suffix](trial(), str(path))
    assert read_table(path, **TRIAL).fingerprint == read_table(trial(), **TRIAL).fingerprint


@pytest.mark.parametrize("suffix", [*WRITERS, ".sas7bdat"])
@pytest.mark.parametrize("damage", ["cut short", "text"])
def test_a_damaged_file_is_refused_without_its_contents(suffix, damage, tmp_path):
    path = tmp_path / f"trial{suffix}"
    WRITERS.get(suffix, pyreadstat.write_sav)(trial(), str(path))
    path.write_bytes(path.read_bytes()[:-150] if damage == "cut short" else trial().to_csv().encode())
    with pytest.raises(InputError, match="damaged or cut short") as error:
        read_table(path, **TRIAL)
    assert "Zq" not in str(error.value)
    assert error.value.__context__ is None


@pytest.mark.parametrize("suffix", [".dta", ".sav"])
def test_labels_name_treatments_and_categories_while_their_codes_still_count(suffix, tmp_path):
    table = trial().assign(site=[1.0, 2] * 20, cured=[0.0, 1, 1, 1] * 10, response=[1.0, 0, 0, 0, 0] * 8)
    labels = {
        "first": {-1: "placebo", 1: "drug"},
        "site": {1: "Leeds", 2: "York"},
        "cured": {0: "ill", 1: "well"},
        "response": {0: "none", 1: "full"},
    }
    path = tmp_path / f"trial{suffix}"
    WRITERS[suffix](table, str(path), variable_value_labels=labels)
    for response in (0, "none"):
        cohort = read_table(path, **TRIAL | {"outcome": "cured"}, rerandomised={"response": response})
        assert cohort.schema.actions == ("drug", "placebo", "0", "1")
        assert {"site=Leeds", "site=York"} <= set(cohort.schema.features)
        assert cohort.returns().tolist() == table["cured"].tolist()
        assert cohort.lengths.tolist() == (2 - table["response"]).tolist()


def test_missing_codes_are_gaps(tmp_path):
    table = trial().assign(score=[-99.0, *range(39)])
    pyreadstat.write_sav(table, str(tmp_path / "trial.sav"), missing_ranges={"score": [-99]})
    table = trial().assign(score=["a", *range(39)])
    pyreadstat.write_dta(table, str(tmp_path / "trial.dta"), missing_user_values={"score": ["a"]})
    for name in ("trial.sav", "trial.dta"):
        assert np.flatnonzero(read_table(tmp_path / name, **TRIAL).missing).tolist() == [0]


def test_an_r_file_with_factors_and_several_tables(tmp_path):
    table = trial().assign(first=pd.Categorical(["low", "low", "high", "high"] * 10))
    rdata.write_rda(tmp_path / "study.rda", {"pilot": table[:5], "main": table})
    with pytest.raises(InputError, match=r"pilot, main\. Set sheet"):
        read_table(tmp_path / "study.rda", **TRIAL)
    cohort = read_table(tmp_path / "study.rda", sheet="main", **TRIAL)
    assert (len(cohort), cohort.schema.actions[:2]) == (40, ("high", "low"))
