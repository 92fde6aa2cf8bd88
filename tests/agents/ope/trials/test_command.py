"""`ns-bench regimes`, from a file to a table."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

from ns_agents.bench.cli import main
from ns_agents.bench.spreadsheet import to_csv


@pytest.fixture
def run(tmp_path):
    def regimes(source, flags):
        if isinstance(source, pd.DataFrame):
            source.to_csv(tmp_path / "trial.csv", index=False)
            source = tmp_path / "trial.csv"
        files = ["--out", str(tmp_path / "out.csv"), "--differences", str(tmp_path / "pairs.csv")]
        assert main(["regimes", str(source), *flags.split(), *files]) == 0
        return pd.read_csv(tmp_path / "out.csv"), pd.read_csv(tmp_path / "pairs.csv")

    return regimes


def test_regimes_are_ranked_only_once_the_direction_is_stated(run, capsys):
    table = pd.DataFrame({"arm": [-1, 0, 1] * 20, "pain": [5, 9, 1, 7, 11, 3] * 10})
    regimes, _ = run(table, "--stages arm --outcome pain")
    assert regimes["stage 1"].tolist() == [-1, 0, 1]
    assert "may_be_best" not in regimes
    assert "not ranked" in capsys.readouterr().out
    regimes, pairs = run(table, "--stages arm --outcome pain --lower-is-better")
    assert regimes["value"].tolist() == pytest.approx([2, 6, 10])
    assert regimes["may_be_best"].tolist() == [True, False, False]
    np.testing.assert_allclose(pairs[["first", "second", "difference"]], [[1, 2, -4], [1, 3, -8], [2, 3, -4]])
    assert ((pairs["low"] < pairs["difference"]) & (pairs["difference"] < pairs["high"])).all()


def test_a_number_stays_a_number_and_a_formula_becomes_text():
    cells = ["-1", "+2.5", "-1e-3", "-1+1", "-1 if r=0", "=1", "-1\n=A1"]
    written = ["-1", "+2.5", "-1e-3", "'-1+1", "'-1 if r=0", "'=1", '"\'-1\n=A1"']
    assert to_csv(pd.DataFrame({"cell": cells})) == "\n".join(["cell", *written, ""])


def test_no_output_holds_a_rare_text_value(run, capsys, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(2, size=(80, 2)), columns=["a1", "a2"]).assign(y=rng.normal(size=80))
    for column in ("site", "note", "state"):
        table[column] = [f"Zq{column}"] * 9 + ["usual", "other"] * 35 + ["usual"]
    run(table, "--stages a1,a2 --outcome y --features site --interim note --tailor state --higher-is-better")
    shown = "".join([*capsys.readouterr(), (tmp_path / "out.csv").read_text(), (tmp_path / "pairs.csv").read_text()])
    assert "state=usual" in shown and "state=(rare value 1)" in shown
    assert "zq" not in shown.lower()


def test_adhd(run, test_data):
    path = test_data / "smart/adhd.csv"
    table = pd.read_csv(path)
    design = "--stages a1,a2 --outcome y --rerandomised r=0 --higher-is-better"
    plain, _ = run(path, design)
    adjusted, _ = run(path, f"{design} --features o11,o12,o13,o14 --interim o21,o22")
    assert len(plain) == len(adjusted) == 4
    for first, second, value in plain.iloc[:, :3].to_numpy():
        arm = table[table["a1"] == first]
        switched = arm[(arm["r"] == 0) & (arm["a2"] == second)]
        response = arm["r"].mean()
        assert value == pytest.approx(
            response * arm.query("r == 1")["y"].mean() + (1 - response) * switched["y"].mean()
        )
    baseline = ["o11", "o12", "o13", "o14"]
    history = [*baseline, "o21", "o22"]
    for first, second, value in adjusted.iloc[:, :3].to_numpy():  # against plain sequential regression
        arm = table[table["a1"] == first].copy()
        switched = arm[(arm["r"] == 0) & (arm["a2"] == second)]
        model = LinearRegression().fit(switched[history], switched["y"])
        arm.loc[arm["r"] == 0, "y"] = model.predict(arm.query("r == 0")[history])
        expected = LinearRegression().fit(arm[baseline], arm["y"]).predict(table[baseline]).mean()
        assert value == pytest.approx(expected, abs=0.05)


def test_ldt(run, test_data):
    """Lunceford, Davidian and Tsiatis's estimator, with the second randomisation's rate taken from the data."""
    path = test_data / "smart/LDTdata.csv"
    regimes, _ = run(path, "--stages X,Z --outcome U --rerandomised R=1 --event delta --horizon 1.5")
    assert len(regimes) == 4
    for first, second, value in regimes.iloc[:, :3].to_numpy():
        arm = pd.read_csv(path).query(f"X == {first}").sort_values("U")
        uncensored = (1 - (1 - arm["delta"]) / np.arange(len(arm), 0, -1)).cumprod()
        weights = arm["delta"] / uncensored
        responded = arm["R"] == 1
        followed = responded & (arm["Z"] == second)
        weights *= ~responded + followed * weights[responded].sum() / weights[followed].sum()
        assert value == pytest.approx(np.average(arm["U"], weights=weights))


def test_nhefs(run, test_data):
    """Against inverse weighting for quitting and for being weighed, on the CSV copy of the file."""
    categories = ["sex", "race", "education", "exercise", "active"]
    numbers = ["age", "smokeintensity", "smokeyrs", "wt71"]
    flags = f"--features {','.join(categories + numbers)} --categorical {','.join(categories)}"
    regimes, pairs = run(test_data / "cohort-studies/nhefs.dta", f"--stages qsmk --outcome wt82_71 {flags}")
    table = pd.read_csv(test_data / "cohort-studies/nhefs.csv")
    scaled = (table[numbers] - table[numbers].mean()) / table[numbers].std()
    terms = np.hstack([pd.get_dummies(table[categories].astype(str)), scaled, scaled**2])
    weighed = table["wt82_71"].notna()

    def chance(event, predictors):
        return LogisticRegression(C=1e4, max_iter=1000).fit(predictors, event).predict_proba(predictors)[:, 1]

    expected = []
    for quit in (0, 1):
        inverse = 1 / chance(table["qsmk"] == quit, terms) / chance(weighed, np.column_stack([terms, table["qsmk"]]))
        rows = weighed & (table["qsmk"] == quit)
        expected.append(np.average(table["wt82_71"][rows], weights=inverse[rows]))
    assert regimes["value"].tolist() == pytest.approx(expected, abs=0.15)
    assert pairs.loc[0, ["low", "high"]].tolist() == pytest.approx(
        expected[0] - expected[1] + np.array([-1, 1]), abs=0.2
    )
