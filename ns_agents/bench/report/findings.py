"""What a run found, in plain words."""

import math
from dataclasses import dataclass

from ns_agents.bench.report.standings import Standing, standings
from ns_agents.bench.report.tables import number
from ns_agents.bench.runs.records import Run
from ns_agents.ope.estimate import Z_95
from ns_envs.rollout import TrueValue

# The headline names this many winners, and counts any more.
MAX_NAMED = 2
# What each headline estimator is, in a sentence. Only the first release's stored runs rest on "wdr".
BASES = {
    "ltmle": "The value is the targeted estimate, which weights whole stays and needs no model of their course.",
    "wdr": "The value is the weighted doubly robust estimate.",
    "marginal": "The value is from a linear model in which earlier treatments act only through the readings.",
    "marginal_history": "The value is from a linear model of the readings and the earlier treatments.",
    "model": "The value is from a table of the states that patients were in.",
}
# Each verdict's title and meaning, in the order of the page.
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


def groups(run: Run) -> list[Group]:
    """The run's agents by verdict, then those that failed. No group is empty."""
    agents = standings(run)
    by_verdict = []
    for verdict, (title, meaning) in MEANINGS.items():
        names = [_label(agent) for agent in agents if agent.verdict == verdict]
        by_verdict.append(Group(verdict, title, meaning, names))
    failed = list(dict.fromkeys(failure.algo for failure in run.failures))
    by_verdict.append(Group("failed", "Failed", "Stopped with an error on at least one seed; see the results.", failed))
    return [group for group in by_verdict if group.names]


def _label(agent: Standing) -> str:
    if agent.verdict != "mixed":
        return agent.name
    counts = ", ".join(f"{count} {verdict}" for verdict, count in agent.verdicts.items())
    return f"{agent.name} ({counts})"


def headline(run: Run) -> str:
    """One sentence on whether any agent beats the clinicians."""
    agents = standings(run)
    if not agents:
        return "No agent finished, so there is nothing to compare."
    winners = [agent.name for agent in agents if agent.verdict == "better"]
    if winners:
        who = " and ".join(winners) if len(winners) <= MAX_NAMED else f"{len(winners)} of {len(agents)} agents"
        verb = "beats" if len(winners) == 1 else "beat"
        where = "in this simulation" if run.data.origin == "simulated" else "on these records"
        return f"{who} {verb} the clinicians {where}."
    if any("better" in agent.verdicts for agent in agents):
        return "No agent beats the clinicians every time it is trained."
    if not any(agent.supported for agent in agents):
        return "These records cannot tell whether any agent beats the clinicians."
    return "No agent can be said to beat the clinicians."


def certainty(run: Run) -> list[str]:
    """How sure the verdicts are, and what they rest on, in paragraphs."""
    if not run.fits:
        return []
    agents = standings(run)
    shared = run.fits[0].result  # every fit has the same clinicians, behaviour model and number of comparisons
    sentences = []
    winners = [agent for agent in agents if agent.verdict == "better"]
    if winners:
        sentences.append(_gain_of(winners[0], shared.clinicians.value, run.data.decimals))
    tried = f", even with {shared.comparisons} policies tried" if shared.comparisons > 1 else ""
    sentences.append(f"Luck alone should earn a “better” or a “worse” in at most 1 report in 20{tried}.")
    if not any("better" in agent.verdicts for agent in agents):
        sentences.append("A gain that these records cannot show may still exist.")
    if shared.behaviour.model != "recorded":
        sentences.append(
            "The chance of each choice had to be estimated, so anything that swayed the clinicians and was "
            "not recorded can bias every figure."
        )
    paragraphs = [" ".join(sentences)]
    if run.data.clinicians_truth:
        paragraphs.append(_against_truth(agents, run.data.clinicians_truth))
    return paragraphs


def _gain_of(agent: Standing, clinicians: float, digits: int) -> str:
    estimate = agent.typical.result.headline
    gain, low, high = (number(part, digits) for part in (estimate.gain, estimate.gain_low, estimate.gain_high))
    return (
        f"The clinicians score {number(clinicians, digits)}, and {agent.name} an estimated "
        f"{gain} more (95% interval {low} to {high})."
    )


def _against_truth(agents: list[Standing], clinicians: TrueValue) -> str:
    supported = [fit for agent in agents for fit in agent.supported]
    covered = [fit.result.low <= fit.truth.value <= fit.result.high for fit in supported if fit.truth]
    ahead = [agent for agent in agents if all(_clearly_ahead(fit.truth, clinicians) for fit in agent.fits)]
    coverage = f"lies inside {sum(covered)} of {len(covered)} supported intervals, and " if covered else ""
    return (
        f"The simulator also knows the truth, which no verdict uses. It {coverage}"
        f"puts {len(ahead)} of {len(agents)} agents clearly ahead of the clinicians."
    )


def _clearly_ahead(truth: TrueValue | None, clinicians: TrueValue) -> bool:
    """Whether a true value is ahead by more than the Monte Carlo error of both explains."""
    if truth is None:
        return False
    return truth.value - clinicians.value > Z_95 * math.hypot(truth.error, clinicians.error)
