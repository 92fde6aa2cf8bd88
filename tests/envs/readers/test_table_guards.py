"""Tables that would give a wrong result are refused, and innocent ones are not."""

import numpy as np
import pandas as pd
import pytest

from ns_envs import InputError, read_table

DEATH = {"payoff": {0: 100, 1: -100}}


def stays(lengths, **columns):
    steps = np.concatenate([np.arange(length) for length in lengths])
    return pd.DataFrame({"id": np.arange(len(lengths)).repeat(lengths), "t": steps, "a": steps % 2} | columns)


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"died": [1, 1, 0, 0]}, {"reward": "died"}, "would reward death. Set outcome"),
        ({"died": [1, 1, 0, 0]}, {"reward": "died", "lower_is_better": True}, "one death on several rows"),
        ({"y": 0}, {"outcome": "y", "lower_is_better": True, "higher_is_better": True}, "not both"),
        ({"y": 0}, {"outcome": "y", "features": ["y"]}, "the outcome 'y' cannot also be a feature"),
        ({"y": 0}, {"outcome": "y", "lower_is_better": True} | DEATH, "would turn payoff over"),
        ({"y": [1, 1, None, None]}, {"outcome": "y"}, "in 1 of 2 stays. Fill it in, or remove"),
        ({"r": 0, "a": "saline"}, {"dose_bins": 2}, "'xxxxxx' is not a number. dose_bins"),
        ({"r": 0, "x": ["1", "2", "3", "<0.5"]}, {}, "'<9.9' is not a number. Write a number[^.]*.$"),
        ({"r": 0}, {"columns": ["id", "t"]}, "set features"),
    ],
)
def test_a_refusal_names_the_fix(columns, settings, message):
    with pytest.raises(InputError, match=message):
        read_table(stays([2, 2], **columns), **settings)


def test_merged_admissions_are_found_in_any_language():
    table = stays([2] * 40, y=np.repeat(["tot", "lebend"] * 20, 2))
    merged = table.assign(id=table["id"].replace(1, 0), t=np.arange(80))
    settings = {"outcome": "y", "payoff": {"tot": -1, "lebend": 1}}
    with pytest.raises(InputError, match=r"from the worst to a better one.*set stay"):
        read_table(merged, **settings)
    assert read_table(merged.assign(visit=table["id"]), stay="visit", **settings).returns().tolist() == [-1, 1] * 20


@pytest.mark.parametrize(
    ("column", "before", "after", "payoff"),
    [("died", 0, 1, {0: 1, 1: -1}), ("death_free", 0, 1, {0: -1, 1: 1}), ("y", "ill", "well", {"ill": -1, "well": 1})],
)
def test_a_running_status_is_an_outcome(column, before, after, payoff):
    table = stays([4] * 30, **{column: [before] * 119 + [after]})
    assert read_table(table, outcome=column, payoff=payoff).returns().tolist() == [payoff[before]] * 29 + [
        payoff[after]
    ]


def test_a_death_on_one_row_can_be_a_cost():
    cohort = read_table(stays([2, 2], died=[0, 1, 0, 0]), reward="died", lower_is_better=True)
    assert cohort.returns().tolist() == [-1, 0]


HOURS = pd.Timestamp("2024-01-13") + pd.to_timedelta([0, 24, 48, 9600], unit="h")


@pytest.mark.parametrize(
    ("table", "note"),
    [
        (stays([2, 2], r=[1, 1, 2, 2]), "paid at every step"),
        *((stays([4], r=0, t=t), "set stay") for t in (HOURS, HOURS.date, HOURS.strftime("%d.%m.%Y"), [0, 1, 2, 400])),
        (stays([12], r=0, a=np.arange(12) / 10), "set dose_bins"),
        (stays([2] * 20, r=0, **{"Encounter No": np.arange(20).repeat(2)}), "left out: it is different for each stay"),
        (stays([1] * 20, r=0, days=np.arange(20)), "If it is an id"),
        (stays([1] * 30, r=[0, 1, 1] * 10, to=["mortuary", "home", "ward"] * 10), "categories is a copy"),
        (stays([2], r=0, **{"Unnamed: 0": 1}), "left out because they have no name"),
    ],
)
def test_a_doubt_is_noted(table, note):
    (reason,) = read_table(table).notes
    assert note in reason


def test_keywords_override_a_columns_file(tmp_path):
    (tmp_path / "icu.toml").write_text('outcome = "y"\npayoff = { 0 = 5, 1 = -5 }\n')
    table = stays([1, 1], y=[0, 1])
    assert read_table(table, columns=tmp_path / "icu.toml").rewards.tolist() == [5, -5]
    assert read_table(table, columns=tmp_path / "icu.toml", **DEATH).rewards.tolist() == [100, -100]


@pytest.mark.parametrize("lengths", [[3, 3, 3], [2, 3, 4, 5], [2] * 30, [1] * 50, [1, 2, 3, 4] * 10])
def test_innocent_features_are_kept(lengths):
    rng, table = np.random.default_rng(0), stays(lengths)
    n, last = len(table), ~table["id"].duplicated(keep="last")
    table = table.assign(a=rng.integers(3, size=n), x0=rng.normal(size=n), x1=np.arange(n), clock=table["t"])
    for reward in (-1, last * 1, table["t"], table["x0"] * (table["a"] - 1), (table["x0"] > 0) == table["a"]):
        cohort = read_table(table.assign(r=reward), patient="id", step="t", action="a", reward="r", n_actions=25)
        assert cohort.schema.features == ("x0", "x1", "clock")


def test_among_few_stays_only_a_whole_copy_is_left_out():
    reward, total = [0, 1, 0, 0, 0, 1, 0, 0], [1, 1, 0, 0, 1, 1, 0, 0]
    table = stays([2] * 4, r=reward, again=reward, total=total, ventilated=[1, 0, 0, 1, 1, 1, 0, 1])
    assert read_table(table).schema.features == ("ventilated",)
