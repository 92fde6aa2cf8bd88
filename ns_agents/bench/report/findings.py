"""What a run found, in plain words."""

import math
from dataclasses import dataclass

from ns_agents.bench.report.standings import Standing, judged, standings
from ns_agents.bench.report.tables import number
from ns_agents.bench.runs.records import Run
from ns_agents.ope.estimate import Z_95

MEANINGS = {
    "better": ("Better", "Ahead of the clinicians by more than chance explains."),
    "mixed": ("Depends on the seed", "Training the agent again changed the verdict."),
    "inconclusive": ("Inconclusive", "Could be better or worse than the clinicians."),
    "worse": ("Worse", "Behind the clinicians by more than chance explains."),
    "unsupported": ("Unsupported", "Too few patients were treated this way to tell."),
}


@dataclass(frozen=True)
class Group:
    """The agents that share a verdict."""

    verdict: str
    title: str
    meaning: str
    names: list[str]


def _label(agent: Standing) -> str:
    counts = ", ".join(f"{count} {verdict}" for verdict, count in agent.verdicts.items())
    return f"{agent.name} ({counts})" if agent.verdict == "mixed" else agent.name


def groups(run: Run) -> list[Group]:
    agents = standings(run)
    found = [
        Group(verdict, *words, [_label(a) for a in agents if a.verdict == verdict])
        for verdict, words in MEANINGS.items()
    ]
    failed = list(dict.fromkeys(failure.algo for failure in run.failures))
    found.append(Group("failed", "Failed", "Stopped with an error on at least one seed; see the results.", failed))
    return [group for group in found if group.names]


def headline(run: Run) -> str:
    agents = standings(run)
    winners = [agent.name for agent in agents if agent.verdict == "better"]
    if not agents:
        return "No agent finished, so there is nothing to compare."
    if winners:
        who = " and ".join(winners) if len(winners) < 3 else f"{len(winners)} of {len(agents)} agents"
        where = "in this simulation" if run.data.origin == "simulated" else "on these records"
        return f"{who} {'beats' if len(winners) == 1 else 'beat'} the clinicians {where}."
    if any("better" in agent.verdicts for agent in agents):
        return "No agent beats the clinicians every time it is trained."
    if not any(agent.supported for agent in agents):
        return "These records cannot tell whether any agent beats the clinicians."
    return "No agent can be said to beat the clinicians."


def certainty(run: Run) -> list[str]:
    """How sure the verdicts are, and what they rest on, in paragraphs."""
    if not run.fits:
        return []
    agents, first, digits = standings(run), judged(run.fits[0]), run.data.decimals
    sentences = []
    if leader := next((agent for agent in agents if agent.verdict == "better"), None):
        found = judged(leader.typical).headline
        gain, low, high = (number(part, digits) for part in (found.gain, found.gain_low, found.gain_high))
        sentences.append(
            f"The clinicians score {number(first.clinicians.value, digits)}, and {leader.name} an estimated "
            f"{gain} more (95% interval {low} to {high})."
        )
    tried = f", even with {first.comparisons} policies tried" if first.comparisons > 1 else ""
    sentences.append(f"Luck alone should earn a “better” or a “worse” in at most 1 report in 20{tried}.")
    if not any("better" in agent.verdicts for agent in agents):
        sentences.append("A gain that these records cannot show may still exist.")
    if first.behaviour.model != "recorded":
        sentences.append(
            "The chance of each choice had to be estimated, so anything that swayed the clinicians and was "
            "not recorded can bias every figure."
        )
    return [" ".join(sentences), *_against_truth(run, agents)]


def _against_truth(run: Run, agents: list[Standing]) -> list[str]:
    if not run.data.clinicians_truth:
        return []
    supported = [(judged(fit), fit.truth) for agent in agents for fit in agent.supported if fit.truth]
    held = sum(found.low <= truth.value <= found.high for found, truth in supported)
    logged = run.data.clinicians_truth
    ahead = sum(
        all(f.truth and f.truth.value - logged.value > Z_95 * math.hypot(f.truth.error, logged.error) for f in a.fits)
        for a in agents
    )
    covered = f"lies inside {held} of {len(supported)} supported intervals, and " if supported else ""
    verdict = f"puts {ahead} of {len(agents)} agents clearly ahead of the clinicians"
    return [f"The simulator also knows the truth, which no verdict uses. It {covered}{verdict}."]
