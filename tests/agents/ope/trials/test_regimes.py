import numpy as np
import pandas as pd
import pytest

from ns_agents import embedded_regimes
from ns_agents.bench.cli import main
from ns_envs import InputError, load_task, read_table

TRIAL = {"stages": ["first", "second"], "outcome": "y"}


def small_trial():
    rows = [
        ("A", None, 10),
        ("A", None, 12),
        ("A", "C", 1),
        ("A", "C", 3),
        ("A", "D", 8),
        ("B", None, 4),
        ("B", None, 6),
    ]
    return pd.DataFrame(rows, columns=["first", "second", "y"])


def test_patients_with_no_second_stage_count_for_every_regime_of_their_arm():
    regimes = embedded_regimes(read_table(small_trial(), **TRIAL))
    assert regimes[["stage 1", "stage 2"]].to_numpy().tolist() == [["A", "C"], ["A", "D"], ["B", ""]]
    assert regimes["value"].tolist() == pytest.approx([0.4 * 11 + 0.6 * 2, 0.4 * 11 + 0.6 * 8, 5])
    assert regimes["patients"].tolist() == [4, 3, 2]


def test_a_wide_table_shows_each_stage_only_what_came_before():
    table = small_trial().assign(age=np.arange(7), score=np.arange(7) + 20, later=1)
    cohort = read_table(table, features=["age"], interim=["score"], **TRIAL)
    frame = cohort.to_frame()
    assert frame["score"].isna().tolist() == (frame["step"] == 0).tolist()
    assert frame["age"].notna().all()
    assert not {"later", "y"} & set(cohort.schema.features)
    assert cohort.allowed[cohort.steps == 1].tolist() == [[False, False, True, True]] * 3
    assert cohort.rewards[cohort.ends].tolist() == table["y"].tolist()


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"y": [1, np.inf, 1, 1, 1, 1, 1]}, {}, "row 1, column 'y': the outcome is infinite"),
        ({"n": [1, 2, 0.5, 1, 1, 1, 1]}, {"weight": "n"}, "row 2, column 'n': a weight is a count"),
        ({"n": [1, None, 1, 1, 1, 1, 1]}, {"weight": "n"}, "row 1, column 'n': a weight is a count"),
        ({"n": 0}, {"weight": "n"}, "every count"),
        ({"d": 1}, {"event": "d"}, "Set horizon"),
        ({"d": [1, 2, 1, 1, 1, 1, 1]}, {"event": "d", "horizon": 5}, "row 1, column 'd'.* whether the event happened"),
        ({"d": 1, "y": -1}, {"event": "d", "horizon": 5}, "cannot be negative"),
        ({"d": 1}, {"event": "d", "horizon": 0}, "horizon cannot be 0"),
        ({"d": 1}, {"event": "d", "horizon": 5, "features": "d"}, "'d' is given two roles"),
        ({"r": 1}, {"rerandomised": {"r": 0}}, "asks for r = 0, which no patient has"),
        ({"r": [1, 1, None, 0, 0, 1, 1]}, {"rerandomised": {"r": 0}}, "row 2, column 'r'.*randomised again"),
        ({"first": [*"AAAAAB", None]}, {}, "row 6, column 'first': the first treatment is missing"),
        ({"id": [1, 2, 3, 4, 5, 6, 6]}, {}, "row 5, column 'id': this patient has more than one row"),
        (
            {"o": [1, 1, None, 1, 1, 1, 1]},
            {"tailor": "o"},
            "row 2, column 'o': the tailoring variable is missing",
        ),
        ({}, {"tailor": "y"}, "'y' is given two roles"),
    ],
)
def test_a_faulty_trial_is_refused(change, settings, message):
    with pytest.raises(InputError, match=message):
        read_table(small_trial().assign(**change), **TRIAL, **settings)


def test_too_many_regimes_are_refused():
    table = pd.DataFrame({"first": "A", "second": ["C", "D"] * 40, "o": np.arange(80) // 2, "y": 1})
    with pytest.raises(InputError, match="over 4,096 regimes"):
        embedded_regimes(read_table(table, tailor="o", **TRIAL))


def test_intervals_cover_the_truth():
    rng, covered, n = np.random.default_rng(0), [], 120
    # Response is 30% after treatment 0 and 60% after 1; the mean outcome is a1 + 3 * response + a2.
    truth = [
        a1 + 3 * rate + (1 - rate) * a2 + rate * b2
        for a1, rate in enumerate([0.3, 0.6])
        for a2 in (0, 1)
        for b2 in (0, 1)
    ]
    for _ in range(100):
        first, second = rng.integers(2, size=(2, n))
        response = (rng.random(n) < 0.3 + 0.3 * first).astype(int)
        y = first + 3 * response + second + rng.normal(size=n)
        table = pd.DataFrame({"first": first, "second": second, "o": response, "y": y})
        regimes = embedded_regimes(read_table(table, tailor="o", **TRIAL))
        covered.append((regimes["low"] < truth) & (regimes["high"] > truth))
    assert 0.92 < np.mean(covered) < 0.98


def test_a_tidy_trial_matches_its_probabilities():
    cohort = load_task("smart", n_patients=20_000, profile="M-O-L").train
    regimes = embedded_regimes(cohort, ["PSY responder", "PSY non-responder", "MED responder", "MED non-responder"])
    best = regimes.loc[regimes["value"].idxmax()]
    assert len(regimes) == 4
    assert (best["stage 1"], best["stage 2"]) == ("MED", "TM if MED responder; PSY+MED if MED non-responder")
    assert best["value"] == pytest.approx(0.6 * 0.8 + 0.4 * 0.5, abs=0.02)


def test_codiacs_gives_the_published_values(test_data):
    """From the tutorial of the R package SMARTAR."""
    cohort = read_table(test_data / "smart/codiacs.csv", stages=["A1", "A2"], outcome="Y", tailor="O2")
    regimes = embedded_regimes(cohort)
    assert regimes["value"].round(2).tolist() == [6.27, 3.33, 10.69, 7.76, 15.45, 9.46, 14.23, 8.24]
    assert regimes.loc[1, ["stage 1", "stage 2"]].tolist() == ["0", "0 if O2=0; 1 if O2=1"]


@pytest.mark.parametrize(
    ("name", "flags", "origin"),
    [
        ("ctn0030", "--patient who --stages a1,a2 --outcome opioid_pos1,opioid_pos2", "653 real"),
        ("bmi", "--stages A1,A2 --outcome month12_BMI --simulated", "210 simulated"),
    ],
)
def test_one_command_gives_the_regimes(test_data, tmp_path, capsys, name, flags, origin):
    path, out = test_data / f"smart/{name}.csv", tmp_path / "regimes.csv"
    assert main(["regimes", str(path), *flags.split(), "--lower-is-better", "--out", str(out)]) == 0
    assert f"4 regimes in {origin} patients" in capsys.readouterr().out
    table, regimes = pd.read_csv(path).rename(columns=str.lower), pd.read_csv(out)
    outcome = table[flags.split("--outcome ")[1].split()[0].lower().split(",")].sum(axis=1)
    weight = 1 / table.groupby(["a1", "a2"])["a1"].transform("size") * table.groupby("a1")["a2"].transform("count")
    assert regimes["value"].is_monotonic_increasing
    for first, second, value, low, high in regimes.iloc[:, :5].to_numpy():
        followed = (table["a1"] == first) & (table["a2"].fillna(second) == second)
        assert value == pytest.approx(np.average(outcome[followed], weights=weight.fillna(1)[followed]))
        assert low < value < high
