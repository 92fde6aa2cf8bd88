import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ns_envs import InputError, read_table
from ns_envs.readers.table.layout import read_columns_file
from ns_envs.readers.table.leaks import giveaways
from ns_envs.readers.table.reading import read_task

CLEAN = """\
patient,step,action,reward,heart rate,sex
007,1,saline,0,80.5,F
007,2,dextrose,1,,F
7,9,saline,0,91.25,M
7,10,none,-1.5,77,M
"""
HEADER, *ROWS = CLEAN.splitlines()


def saved(tmp_path, text, name="stays.csv"):
    path = tmp_path / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def read_made_up(source, **settings):
    """Two patients are too few to share a category, unless they are simulated."""
    return read_table(source, simulated=True, **settings)


def assert_is_the_clean_table(cohort):
    assert cohort.patients.tolist() == ["007", "7"]
    assert [name.lower() for name in cohort.schema.actions] == ["dextrose", "none", "saline"]
    assert [name.lower() for name in cohort.schema.features] == ["heart rate", "sex=f", "sex=m"]
    assert cohort.actions.tolist() == [2, 0, 2, 1]
    assert cohort.rewards.tolist() == [0, 1, 0, -1.5]
    np.testing.assert_array_equal(cohort.obs, [[80.5, 1, 0], [np.nan, 1, 0], [91.25, 0, 1], [77, 0, 1]])


def with_steps(*steps):
    rows = [row.split(",") for row in ROWS]
    return "\n".join([HEADER, *(",".join([row[0], step, *row[2:]]) for row, step in zip(rows, steps, strict=True))])


SPELLINGS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "capitals": CLEAN.upper(),
    "one label in capitals": CLEAN.replace("9,saline", "9, SALINE "),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "shuffled": "\n".join([HEADER, *ROWS[::-1]]),
    "empty rows": "\n".join([HEADER, "", ROWS[0], ",,,,,", "  ", *ROWS[1:], "", ""]),
    "title": "Ward 4, winter extract\n\n" + CLEAN,
    "NA": CLEAN.replace(",,", ",NA,"),
    "iso times": with_steps("2024-01-31", "2024-02-01T08:00", "2023-12-31 23:00", "2024-01-01"),
    "day first": with_steps("02/01/2024", "01/02/2024", "31/12/2023", "01/01/2024"),
    "month first": with_steps("1/2/2024", "2/1/2024", "12/31/2023", "1/1/2024"),
    "month names": with_steps("31 Jan 2024", "1 Feb 2024", "31 Dec 2023", "1 Jan 2024"),
    "short years": with_steps("1/31/24", "2/14/24", "12/31/23", "1/1/24"),
    "visits": with_steps("Visit 1", "visit 2", "Visit 9", "Visit 10"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_clean_result(tmp_path, spelling):
    assert_is_the_clean_table(read_made_up(saved(tmp_path, SPELLINGS[spelling])))


@pytest.mark.parametrize(("separator", "other"), [",;", ";,", ",\t", "|,", "|;"])
@pytest.mark.parametrize("cells", ["a{}b", "a{}b{}c"])
def test_another_separator_in_the_header_and_the_cells_is_text(tmp_path, separator, other, cells):
    name = f"seen{other} by"
    lines = [HEADER.replace(",", separator) + separator + name]
    lines += [row.replace(",", separator) + separator + cells.replace("{}", other) for row in ROWS]
    assert_is_the_clean_table(read_made_up(saved(tmp_path, "\n".join(lines)), ignore=[name]))


def test_every_format_gives_the_clean_result(tmp_path):
    frame = pd.read_csv(saved(tmp_path, CLEAN), dtype={"patient": str})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", startrow=2, index=False)
    zipped = saved(tmp_path, gzip.compress(CLEAN.encode()), "t [1]*.csv.gz")
    indexed = frame.astype({"sex": "category"}).set_index(["patient", "step"])
    for source in (frame, indexed, tmp_path / "t.parquet", tmp_path / "t.xlsx", zipped):
        assert_is_the_clean_table(read_made_up(source))


AMBIGUOUS_DATES = with_steps("02/01/2024", "01/02/2024", "01/01/2024", "02/02/2024")
THOUSANDS = "patient;step;action;reward\n1;1;0;1,234\n"
FAULTS = [
    (CLEAN + "\n7,10,none,0,70,M", {}, "row 7, column 'step': duplicate step.* row 5"),
    (CLEAN, {"actions": ["saline", "none"]}, "row 3, column 'action': unknown action.* are saline, none"),
    ("id,t,a,r\n1,0,25,0", {"n_actions": 25}, "row 2, column 'a': unknown action: '25'"),
    ("id,t,a,r\n1,0,1.5,0", {"n_actions": 25}, "row 2, column 'a': unknown action: '1.5'"),
    ("Title\n \n" + CLEAN.replace("-1.5", ""), {}, "row 7, column 'reward': the reward is missing"),
    (
        "id,t,a,r,p\n1,0,0,0,0.5\n \n1,1,0,0,0",
        {"propensity": "p"},
        "row 4, column 'p': the propensity must be above 0",
    ),
    (CLEAN.replace("91.25", "<30"), {}, "row 4, column 'heart rate': a cell of the form '<99' is not a number"),
    (CLEAN.replace("91.25", "inf"), {}, "row 4, column 'heart rate': the value is infinite"),
    (CLEAN.replace("9,saline", "9,saline."), {}, "row 4, column 'action': 'saline.' is another action"),
    (CLEAN.replace("7,9,", ",9,"), {}, "row 4, column 'patient': the id is missing"),
    (CLEAN.replace(",77,M", ""), {}, "row 5: 4 cells, but the header has 6"),
    (CLEAN.replace("80.5,F", '80.5,"F'), {}, "row 2: a quotation mark is never closed"),
    (CLEAN.replace("sex", "step"), {}, "two columns named 'step'"),
    (CLEAN, {"reward": "rewrd"}, "Did you mean 'reward'"),
    (CLEAN, {"action": "patient", "patient": "patient"}, "two roles"),
    (CLEAN, {"features": ["action"], "action": "action"}, "cannot also be a feature"),
    (AMBIGUOUS_DATES, {}, "row 2, column 'step'.* day first or month first"),
    (THOUSANDS, {}, "row 2, column 'reward': a cell of the form '9,999' may hold a decimal or a thousands mark"),
    (CLEAN.replace("none", "né").encode("cp1252"), {}, "not UTF-8 text.* encoding"),
    ("id,t,a,died\n1,0,0,1", {"reward": "died"}, "would reward death"),
    ("", {}, "is empty"),
    ("\n\n", {}, "is empty"),
    (HEADER, {}, "no rows"),
]


@pytest.mark.parametrize(("text", "settings", "message"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_a_fault_names_its_place(tmp_path, text, settings, message):
    with pytest.raises(InputError, match=f"stays.csv.*{message}"):
        read_table(saved(tmp_path, text), **settings)


def test_settings_resolve_what_is_ambiguous(tmp_path):
    assert_is_the_clean_table(read_made_up(saved(tmp_path, AMBIGUOUS_DATES), date_format="%d/%m/%Y"))
    assert read_table(saved(tmp_path, THOUSANDS), decimal=",").rewards == 1.234
    assert read_table(saved(tmp_path, THOUSANDS), decimal=".").rewards == 1234
    latin = saved(tmp_path, CLEAN.replace("none", "né").encode("cp1252"))
    assert "né" in read_table(latin, encoding="cp1252").schema.actions


def test_one_column_shows_the_decimal_mark_of_another(tmp_path):
    cohort = read_table(saved(tmp_path, "id;t;a;r;urine, ml\n1;0;0;0,5;1.250\n"))
    assert (cohort.rewards[0], cohort.obs[0, 0]) == (0.5, 1250)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.xlsx", "t.zip"])
def test_a_damaged_archive_is_named(tmp_path, name):
    with pytest.raises(InputError, match=name):
        read_table(saved(tmp_path, gzip.compress(CLEAN.encode())[:-20], name))


def test_a_wrong_path_gets_near_matches(tmp_path):
    saved(tmp_path, CLEAN)
    with pytest.raises(InputError, match=r"Did you mean .*stays\.csv"):
        read_table(tmp_path / "stay.csv")


def test_a_columns_file_holds_the_same_settings(tmp_path):
    path = saved(tmp_path, 'outcome = "y"\n[payoff]\nalive = 1\n', "c.toml")
    assert read_columns_file(path) == {"outcome": ["y"], "payoff": {"alive": 1}}
    with pytest.raises(InputError, match=r"c\.toml.*Did you mean 'patient'"):
        read_columns_file(saved(tmp_path, 'pateint = "x"', "c.toml"))


def extract(n=200, steps=3, seed=0):
    rng = np.random.default_rng(seed)
    died = rng.integers(2, size=n).repeat(steps)
    step = np.tile(np.arange(steps), n)
    columns = {"id": np.arange(n).repeat(steps), "t": step, "a": rng.integers(3, size=n * steps)}
    return pd.DataFrame(columns | {"r": (step == steps - 1) * (100 - 200 * died), "x": rng.normal(size=n * steps)})


def test_bands_made_by_pandas_are_categories():
    table = extract().assign(x=lambda t: pd.cut(t["x"], [-9, 0, 9]))
    assert set(read_table(table).schema.features) == {"x=(-9, 0]", "x=(0, 9]"}


def test_integer_actions_keep_their_index():
    table = extract().replace({"a": {1: 3}})
    cohort = read_table(table, patient="id", step="t", action="a", reward="r", n_actions=25)
    assert cohort.n_actions == 25
    assert cohort.actions.tolist() == table["a"].tolist()
    assert read_table(table.assign(a=table["a"] * 250)).schema.actions == ("0", "500", "750")


def test_an_id_passed_as_the_action_is_refused():
    with pytest.raises(InputError, match="600 distinct values; the limit is 256"):
        read_table(extract().assign(code=np.arange(600)), action="code")


def test_no_copy_of_the_outcome_becomes_a_feature():
    table = extract()
    total = table.groupby("id")["r"].transform("sum")
    copies = {
        "score": table["r"],
        "flag": (total < 0).astype(int),
        "late": (table["r"] < 0).astype(int),
        "status": np.where(total < 0, "gone", "home"),
        "days": np.where(total < 0, table["id"] % 17, np.nan),
    }
    cohort = read_table(table.assign(**copies))
    assert cohort.schema.features == ("x",)
    assert all(any(repr(name) in reason for reason in cohort.notes) for name in copies)
    assert read_table(table.assign(**copies), features=["flag"]).schema.features == ("flag",)


def test_features_that_give_the_action_or_outcome_away_are_found():
    table = extract()
    noise = np.random.default_rng(1).normal(size=len(table))
    cohort = read_table(table.assign(dose=table["a"] + noise / 10, last_score=table["r"] + 5 * noise))
    assert {(g.feature, g.target) for g in giveaways(cohort)} == {
        ("dose", "action"),
        ("last_score", "outcome"),
    }


def test_a_final_outcome_is_paid_on_the_last_step():
    table = pd.DataFrame({"id": [1, 1, 2], "t": [0, 1, 0], "a": 0, "end": ["Alive", None, "dead"]})
    settings = {"outcome": "end", "payoff": {"alive": 100, "dead": -100}}
    assert read_table(table, **settings).rewards.tolist() == [0, 100, -100]
    assert read_table(table.assign(cost=-1), reward="cost", **settings).rewards.tolist() == [-1, 99, -101]


def test_gaps_are_filled_within_a_stay_only():
    table = pd.DataFrame({"id": 1, "stay": [1, 1, 2, 2], "t": [0, 1, 0, 1], "a": 0, "r": 0, "x": [5, None, None, 6]})
    np.testing.assert_array_equal(read_table(table, forward_fill=True).obs.ravel(), [5, 5, np.nan, 6])


def test_a_patients_stays_share_a_side_of_the_split():
    table = extract()
    task = read_task(table.assign(stay=table["id"], id=table["id"] // 4))
    assert (len(task.train), len(task.test)) == (160, 40)
    assert not set(task.train.patients) & set(task.test.patients)


def test_nothing_is_fitted_on_test_patients():
    table = extract().assign(dose=lambda t: t["x"].clip(0), ward=lambda t: np.where(t["a"] > 0, "A", "B"))
    settings = {"action": "dose", "dose_bins": 4, "features": ["ward"]}
    task = read_task(table, **settings)
    held_out = table["id"].astype(str).isin(task.test.patients)
    table.loc[held_out, ["dose", "ward"]] = 1000.0, "C"
    changed = read_task(table, **settings)
    assert changed.train.fingerprint == task.train.fingerprint
    assert set(changed.test.actions) == {4}
    assert not changed.test.obs.any()
    assert np.ptp(np.bincount(task.train.actions)[1:]) <= 1


def test_one_long_stay_among_short_ones():
    table = pd.concat([extract(), extract(n=1, steps=10_000).assign(id=999)])
    cohort = read_table(table.sample(frac=1, random_state=0))
    assert cohort.lengths[-1] == 10_000
    np.testing.assert_array_equal(cohort.obs.ravel(), table["x"].astype(np.float32))


@given(st.permutations(range(12)))
def test_the_order_of_rows_does_not_matter(order):
    table = extract(n=4)
    assert read_table(table.iloc[order]).fingerprint == read_table(table).fingerprint
