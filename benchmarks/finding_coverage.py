"""How often two of the evaluation's statements hold, in the audit's random worlds without propensities.

`confounding`: the clinicians react to a frailty that the log lacks. Does the bound at its true strength hold the truth?
`folds`: does one interval from all folds hold the mean true gain of the fitted policies, and how wide is it?
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import ns_agents
from ns_agents.bench.studies.audit.guided_truth import true_guided_gains
from ns_agents.bench.studies.audit.worlds.random_world import FRAILTY, RandomWorld
from ns_agents.ope.finding import Finding
from ns_agents.ope.log import Log
from ns_agents.ope.sensitivity import Benchmark
from ns_envs import draw_cohort, true_value
from ns_envs.numerics import ridge
from ns_envs.policy import Policy, one_hot

TRUTH_PATIENTS = 50_000
FOLDS = 5
# The ranges of the audit's own confounded worlds.
FRAILTY_WEIGHTS = (0.3, 0.8)
INTUITIONS = (0.5, 1.5)

Row = dict[str, Any]


def confounded_world(seed: int) -> RandomWorld:
    world = RandomWorld(seed)
    rng = np.random.default_rng(seed)
    world.design = replace(world.design, frailty=rng.uniform(*FRAILTY_WEIGHTS), intuition=rng.uniform(*INTUITIONS))
    return world


def true_strength(log: Log, frailty: np.ndarray, recorded: Benchmark) -> float:
    """The frailty's partial R squared with the choices or with the outcome, as a share of the recorded one."""
    cohort, history = log.cohort, log.history
    known = [np.ones((cohort.n_steps, 1)), history.readings, history.earlier_readings, history.earlier_actions]
    inputs = np.hstack(known)
    hidden = frailty[cohort.stay_of_row]
    hidden = hidden - inputs @ ridge(inputs, hidden, penalty=1.0)

    def explained(residuals: np.ndarray) -> float:
        return float(((hidden @ residuals) ** 2).sum() / (hidden @ hidden) / (residuals**2).sum())

    of_choices = explained(one_hot(cohort.actions, cohort.n_actions) - log.known_probs)
    of_outcome = explained(cohort.sum_to_go(log.outcome.residuals))
    return max(of_choices / recorded.treatment, of_outcome / recorded.outcome)


def confounding(seed: int, stays: int) -> Iterator[Row]:
    """The best rule, the worst, and never treating."""
    world = confounded_world(seed)
    start = world.start(np.random.default_rng([seed, 5]), stays)
    cohort = world.with_drop_out(draw_cohort(world, stays, seed=seed, start=start), seed).replace(propensity=None)
    evaluator = ns_agents.Evaluator(cohort)
    no_dose = cohort.schema.actions[world.design.doses.argmin()]
    for policy in (*world.best_and_worst(), ns_agents.as_policy(lambda row: no_dose, cohort)):
        evidence = evaluator.evidence(policy)
        result = evaluator.judge(evidence)
        assert result.sensitivity is not None
        strength = true_strength(evidence.log, start[:, FRAILTY], result.sensitivity.benchmark)
        for care, finding, truth in _with_truths(result, [policy], world):
            low, high = finding.bounds(strength)
            yield _row(care, finding, truth) | {"bound covers": low <= truth <= high, "strength": strength}


def folds(seed: int, stays: int, agent: str) -> Iterator[Row]:
    """Every other world has treatments that do nothing, where an agent can only learn noise."""
    world = RandomWorld(seed)
    world.design = replace(world.design, intuition=0.0)
    if seed % 2:
        world.design = replace(world.design, potency=0 * world.design.potency, toxicity=0.0, contraindication=False)
    cohort = world.with_drop_out(draw_cohort(world, stays, seed=seed), seed).replace(propensity=None)
    fitted = ns_agents.fit_folds(ns_agents.make(agent), cohort, folds=FOLDS, seed=seed)
    result = ns_agents.evaluate(fitted, cohort)
    first_fold = fitted.fold_of_stay == 0
    single = ns_agents.evaluate(fitted.policies[0], cohort.select(first_fold), training=cohort.select(~first_fold))
    for care, finding, truth in _with_truths(result, fitted.policies, world, no_effect=bool(seed % 2)):
        ratio = _width_ratio(result, single) if care == "policy" else _guided_width_ratio(result, single)
        yield _row(f"{care}, no effect" if seed % 2 else care, finding, truth) | {"width ratio": ratio}


def _width_ratio(result: ns_agents.Evaluation, single: ns_agents.Evaluation) -> float:
    if single.verdict == "unsupported":
        return np.nan
    return (result.gain_high - result.gain_low) / (single.gain_high - single.gain_low)


def _guided_width_ratio(result: ns_agents.Evaluation, single: ns_agents.Evaluation) -> float:
    """At the largest odds that both support."""
    assert result.guided and single.guided
    *_, (of_all, of_one) = zip(result.guided.curve, single.guided.curve, strict=False)
    width = of_one.interval.high - of_one.interval.low
    return (of_all.interval.high - of_all.interval.low) / width if width else np.nan


def _with_truths(
    result: ns_agents.Evaluation, policies: Sequence[Policy], world: RandomWorld, no_effect: bool = False
) -> Iterator[tuple[str, Finding, float]]:
    """Each supported finding, with the mean true gain of the policies."""
    n_patients = TRUTH_PATIENTS // len(policies)

    def value(policy: Policy | None, seed: int) -> float:
        return true_value(policy, world, n_patients=n_patients, seed=seed).value

    if result.verdict != "unsupported":
        gains = (value(policy, seed) - value(None, seed) for seed, policy in enumerate(policies))
        yield "policy", result, 0.0 if no_effect else float(np.mean(list(gains)))
    if result.guided and result.guided.supported:
        odds = result.guided.odds
        gains = (
            true_guided_gains([policy], world, n_patients, seed)[0][odds].value for seed, policy in enumerate(policies)
        )
        yield "guided care", result.guided, 0.0 if no_effect else float(np.mean(list(gains)))


def _row(care: str, finding: Finding, truth: float) -> Row:
    false_better = finding.verdict == "better" and truth <= 0
    return {
        "care": care,
        "interval covers": finding.gain_low <= truth <= finding.gain_high,
        "false better": false_better,
        "false and not fragile": false_better and not finding.fragile,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=("confounding", "folds"))
    parser.add_argument("--worlds", type=int, default=60)
    parser.add_argument("--first-seed", type=int, default=0, help="the methods were developed on 1000 and up")
    parser.add_argument("--stays", type=int, default=2000)
    parser.add_argument("--agent", default="a_learning", help="for folds")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.worlds)
    study = partial(folds, agent=args.agent) if args.study == "folds" else confounding
    rows = pd.DataFrame([row for seed in seeds for row in study(seed, args.stays)])
    by_care = rows.groupby("care")
    table = by_care.agg({name: "mean" if rows[name].dtype == bool else "median" for name in rows.columns[1:]})
    print(table.assign(intervals=by_care.size()).round(3).to_string())


if __name__ == "__main__":
    main()
