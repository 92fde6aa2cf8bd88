"""The experiment's three tables. A `_spread` is the standard deviation over seeds."""

import pandas as pd

from ns_agents.bench.results import to_frame
from ns_agents.bench.runs.records import Run
from ns_agents.bench.studies.paper import protocol as paper
from ns_agents.bench.studies.paper.study import world_name


def _by_agent(run: Run) -> pd.DataFrame:
    rows = to_frame(run).astype({"true_value": float})
    headline, wis = rows[rows.headline].groupby("algo"), rows[rows.estimator == "wis_paper"].groupby("algo").value
    return pd.DataFrame(
        {
            "wis_paper": wis.mean(),
            "wis_paper_spread": wis.std(),
            **{column: headline[column].mean() for column in ("value", "low", "high", "switches")},
            "verdict": headline.verdict.agg(lambda verdicts: " or ".join(sorted(set(verdicts)))),
            "truth": headline.true_value.mean(),
            "truth_spread": headline.true_value.std(),
        }
    ).rename_axis("policy")


def table_one(runs: dict[str, Run]) -> pd.DataFrame:
    tables = []
    for column, task in enumerate(paper.BEHAVIOUR):
        table = _by_agent(runs[task]).reindex([*paper.PUBLISHED, *paper.OTHER_AGENTS])
        table.insert(0, "paper", pd.Series({name: row[column] for name, row in paper.PUBLISHED.items()}))
        table = table.reset_index()
        table.insert(0, "data", f"{task} ({runs[task].data.origin})")
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _truths(runs: dict[str, Run], worlds: list[dict[str, float]], policies: list[str]) -> pd.DataFrame:
    columns = ["truth", "truth_spread", "switches"]
    tables = [_by_agent(runs[world_name(w)]).reindex(policies)[columns].reset_index().assign(**w) for w in worlds]
    return pd.concat(tables, ignore_index=True)[[*worlds[0], "policy", *columns]]


def ablations(runs: dict[str, Run]) -> pd.DataFrame:
    return _truths(runs, paper.ABLATED_WORLDS, ["ns_dqn", *(f"ns_dqn, {label}" for label in paper.ABLATIONS)])


def sweep(runs: dict[str, Run]) -> pd.DataFrame:
    return _truths(runs, paper.SWEEP, ["clinicians", "continue", "dqn", "ns_dqn", "ns_dqn, specialist alone"])
