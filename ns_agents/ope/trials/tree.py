"""Patients sorted into a tree by their strata and treatments. A regime is a set of the tree's leaves."""

import math
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from ns_agents.ope.trials.trial import NO_TREATMENT, UNKNOWN_STRATUM, Trial
from ns_envs.errors import InputError

MAX_REGIMES = 4096


@dataclass
class Node:
    """Patients who share a history.

    Attributes:
        rows: Their rows in the trial, in rising order.
        stage: The stage whose covariates are known here.
        children: The groups into which they fall. A leaf has none.
        selects: Whether each child must stand for all of these patients, as a treatment's group must, or those who
            were not lost. Otherwise the children divide them, and each stands for itself.
        rule: The treatment that sets these patients apart from their parent's others, in words.
        leaves: The positions, among all leaves, of those under this node.
    """

    rows: np.ndarray
    stage: int
    children: list["Node"] = field(default_factory=list)
    selects: bool = False
    rule: str = ""
    leaves: slice = field(default_factory=lambda: slice(0))

    def walk(self) -> list["Node"]:
        """This node and all under it, parents first."""
        return [self, *(node for child in self.children for node in child.walk())]


@dataclass(frozen=True)
class Regime:
    """A regime's rules, each with its stage, and the leaves of the patients who followed it."""

    rules: tuple[tuple[int, str], ...]
    leaves: tuple[int, ...]


def grow(trial: Trial) -> Node:
    """The tree of a trial, with its leaves numbered."""
    root = _history(trial, np.arange(len(trial)), 0)
    _number_leaves(root, 0)
    return root


def regimes_under(node: Node) -> list[Regime]:
    """Every way to treat the patients of `node` from there on."""
    if not node.children:
        return [Regime((), (node.leaves.start,))]
    by_child = [regimes_under(child) for child in node.children]
    combine = sum if node.selects else math.prod
    if combine(map(len, by_child)) > MAX_REGIMES:
        raise InputError(f"There are over {MAX_REGIMES:,} regimes. Tailor on variables with fewer values.")
    regimes = []
    if node.selects:
        for child, later in zip(node.children, by_child, strict=True):
            first = ((node.stage, child.rule),) if child.rule else ()
            regimes += [Regime(first + regime.rules, regime.leaves) for regime in later]
        return regimes
    for parts in product(*by_child):
        rules = tuple(rule for part in parts for rule in part.rules)
        regimes.append(Regime(rules, tuple(leaf for part in parts for leaf in part.leaves)))
    return regimes


def _history(trial: Trial, rows: np.ndarray, stage: int) -> Node:
    """The node of patients who share all that came before `stage`."""
    if stage == len(trial.stages):
        return _ending(trial, rows, stage - 1)
    design = trial.stages[stage]
    strata = design.strata[rows]
    lost = _lost(trial, rows, stage)
    # Those lost from a known stratum are stood for by the rest of it, and the others by all who were not lost.
    placed = ~lost | ((strata != UNKNOWN_STRATUM) & np.isin(strata, strata[~lost]))
    tailoring = np.nan_to_num(design.tailoring[rows[design.treatments[rows] != NO_TREATMENT]], nan=np.inf)
    varies = (tailoring != tailoring[:1]).any(axis=0)
    children = []
    for stratum in np.unique(strata[placed]):
        inside = placed & (strata == stratum)
        children.append(_without_the_lost(rows[inside], stage, _stratum(trial, rows[inside & ~lost], stage, varies)))
    return _without_the_lost(rows, max(stage - 1, 0), Node(rows[placed], stage, children))


def _lost(trial: Trial, rows: np.ndarray, stage: int) -> np.ndarray:
    """Mask of those who left before `stage` with no outcome, rather than ending their treatment by design."""
    design = trial.stages[stage]
    strata = design.strata[rows]
    stopped = design.treatments[rows] == NO_TREATMENT
    missing = trial.missing[rows]
    like_nobody_observed = ~np.isin(strata, strata[stopped & ~missing])
    could_have_gone_on = (strata == UNKNOWN_STRATUM) | np.isin(strata, strata[~stopped])
    lost = stopped & missing & (design.due[rows] | (like_nobody_observed & could_have_gone_on))
    return lost & ~lost.all()


def _without_the_lost(rows: np.ndarray, stage: int, remaining: Node) -> Node:
    return remaining if len(remaining.rows) == len(rows) else Node(rows, stage, [remaining], selects=True)


def _stratum(trial: Trial, rows: np.ndarray, stage: int, varies: np.ndarray) -> Node:
    design = trial.stages[stage]
    treatments = design.treatments[rows]
    stopped = treatments == NO_TREATMENT
    children = []
    if stopped.any():
        children.append(_ending(trial, rows[stopped], stage))
    if not stopped.all():
        condition = _condition(trial.tailoring_names, design.tailoring[rows[~stopped][0]], varies)
        arms = []
        for action in np.unique(treatments[~stopped]):
            treated = rows[treatments == action]
            rule = trial.actions[action] + (f" if {condition}" if condition else "")
            arms.append(Node(treated, stage, [_history(trial, treated, stage + 1)], rule=rule))
        children.append(Node(rows[~stopped], stage, arms, selects=True))
    return Node(rows, stage, children)


def _ending(trial: Trial, rows: np.ndarray, stage: int) -> Node:
    """A leaf holds the patients with an outcome, unless there are none."""
    observed = rows[~trial.missing[rows]]
    return _without_the_lost(rows, stage, Node(observed if len(observed) else rows, stage))


def _condition(names: list[str], values: np.ndarray, varies: np.ndarray) -> str:
    """A stratum in words. An indicator that is 0 goes unsaid where another's 1 says it all."""
    terms = []
    for name, value, shown in zip(names, values, varies, strict=True):
        implied = value == 0 and ("=" in name or (values == 1).any())
        if shown and not np.isnan(value) and not implied:
            terms.append(name if value == 1 else f"{name}={value:g}")
    return " and ".join(terms)


def _number_leaves(node: Node, first: int) -> int:
    end = first if node.children else first + 1
    for child in node.children:
        end = _number_leaves(child, end)
    node.leaves = slice(first, end)
    return end
