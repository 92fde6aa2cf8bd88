"""What an analysis takes to be true, in plain sentences."""

import numpy as np

from ns_agents.ope.trials.estimation import Estimates
from ns_agents.ope.trials.tree import Node
from ns_agents.ope.trials.trial import NO_TREATMENT, Trial


def assumptions(estimates: Estimates, root: Node, covariates: list[str]) -> list[str]:
    """`covariates` are the names of the columns that were adjusted for."""
    trial = estimates.trial
    given = "the earlier treatments, the tailoring variables" + (" and those columns" if covariates else "")
    if covariates:
        said = [
            f"Adjusted for {', '.join(covariates)}, by a doubly robust method: it needs the model of treatment or "
            "that of the outcome to be right. Nothing else is taken to sway both a treatment and the outcome."
        ]
    else:
        given = given.replace(",", " and")
        said = [f"Treatments are taken to be randomised, given {given}. No other column is adjusted for."]
    if trial.missing.any():
        said.append(
            f"{trial.n_patients(trial.missing):,} patients have no outcome. The others are weighted by their chance "
            f"of having one, which is taken to depend only on {given.replace('earlier ', '')}."
        )
    if trial.horizon is not None:
        said.append(_censoring(estimates, adjusted=bool(covariates)))
    for number, stage in enumerate(trial.stages, start=1):
        untreated = stage.due & (stage.treatments == NO_TREATMENT) & ~trial.missing & ~trial.censored
        if untreated.any():
            said.append(
                f"{trial.n_patients(untreated):,} patients have an outcome but no treatment at stage {number}, though "
                "the design did not rule one out. They count for every regime that they had followed until then."
            )
    return said + _treatments_never_given(trial, root)


def _censoring(estimates: Estimates, adjusted: bool) -> str:
    trial = estimates.trial
    said = f"A value is the mean time without the event, up to {trial.horizon:g} (the restricted mean)."
    if not trial.censored.any():
        return said
    causes = "the treatments and strata" + (", and the columns adjusted for" if adjusted else "")
    said += f" {trial.n_patients(trial.censored):,} patients were censored earlier, which may depend only on {causes}."
    if estimates.censoring.pooled:
        said += " While it may have come before a later stage, it is taken not to depend on that stage."
    if estimates.censoring.outlasting.any():
        said += (
            " In some groups follow-up ends before the horizon: their last patients count as reaching it, and the "
            "intervals allow for their dying at once."
        )
    return said


def _treatments_never_given(trial: Trial, root: Node) -> list[str]:
    said = []
    choices = [node for node in root.walk() if node.selects and node.children[0].rule]
    for place, stage in enumerate(trial.stages):
        n_options = len(np.unique(stage.treatments[stage.treatments != NO_TREATMENT]))
        histories = [node for node in choices if node.stage == place]
        if n_lacking := sum(len(node.children) < n_options for node in histories):
            said.append(
                f"In {n_lacking:,} of the {len(histories):,} groups that reached stage {place + 1}, one of its "
                "treatments went to nobody. A regime that would give it there cannot be valued, and is not listed."
            )
    return said
