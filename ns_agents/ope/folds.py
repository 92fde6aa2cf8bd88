"""Judging an agent on every patient: a policy for each fold, trained on the others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ns_agents.many_fits import fit_many, fits_at_once
from ns_agents.ope.log import Log
from ns_agents.protocol import Agent
from ns_envs.cohort import Cohort
from ns_envs.errors import InputError
from ns_envs.policy import Policy, logged_probs, restrict


@dataclass(frozen=True, repr=False, eq=False)
class FoldPolicies:
    """Policies that `evaluate` takes as one. Each is judged on its own fold, and the gain is the mean of theirs.

    Args:
        policies: One for each fold, trained without it.
        fold_of_stay: The fold of each stay of the cohort, from 0, as `Cohort.folds` gives.
    """

    policies: Sequence[Policy]
    fold_of_stay: np.ndarray

    def __post_init__(self) -> None:
        if not np.array_equal(np.unique(self.fold_of_stay), np.arange(len(self.policies))):
            raise InputError(f"{len(self.policies)} policies need folds numbered from 0, none of them empty.")

    def __repr__(self) -> str:
        return f"<FoldPolicies: {len(self.policies)} policies for {len(self.fold_of_stay):,} stays>"

    def parts(self, cohort: Cohort) -> Iterator[tuple[Policy, Cohort, np.ndarray]]:
        """Each policy, the stays of its fold, and their rows in `cohort`."""
        if len(self.fold_of_stay) != len(cohort):
            raise InputError(f"The folds are of {len(self.fold_of_stay):,} stays, but the cohort has {len(cohort):,}.")
        for fold, policy in enumerate(self.policies):
            is_own = np.asarray(self.fold_of_stay) == fold
            stays = cohort if is_own.all() else cohort.select(is_own)
            yield policy, stays, np.flatnonzero(is_own[cohort.stay_of_row])

    def widening(self, log: Log, probs: np.ndarray) -> float:
        """By how much the dependence between the folds raises a standard error.

        Each fold's noise is in the other folds' policies, so the folds' errors are correlated (Bengio and Grandvalet,
        2004). If a share of the variance of a linear score is such noise, the variance of a policy that follows the
        score's sign is higher by 2 / pi times that share.

        Args:
            log: The whole cohort.
            probs: Each policy's probabilities on its own fold.
        """
        n_folds = len(self.policies)
        if n_folds == 1:
            return 1.0
        of_next_policy = np.empty_like(probs)
        for fold, (_, stays, rows) in enumerate(self.parts(log.as_logged)):
            of_next_policy[rows] = logged_probs(self.policies[(fold + 1) % n_folds], stays)
        of_next_policy = restrict(of_next_policy, log.cohort.allowed)
        of_choices = _correlation_of_choices(probs, of_next_policy, log.known_probs)
        of_scores = np.sin(np.pi / 2 * max(of_choices, 0))  # Sheppard's formula
        return float(np.sqrt(1 + 2 / np.pi * _largest_share_of_noise(of_scores, n_folds)))


def _correlation_of_choices(first: np.ndarray, second: np.ndarray, usual_probs: np.ndarray) -> float:
    """The correlation, within steps, between the clinicians' following one policy and their following the other."""
    rows = np.arange(len(usual_probs))
    one, other = first.argmax(axis=1), second.argmax(axis=1)
    follows_one, follows_other = usual_probs[rows, one], usual_probs[rows, other]
    covariance = follows_one @ ((one == other) - follows_other)
    spread = np.sqrt((follows_one @ (1 - follows_one)) * (follows_other @ (1 - follows_other)))
    return float(covariance / spread) if spread > 0 else 1.0


def _largest_share_of_noise(correlation: float, n_folds: int) -> float:
    """How much of two policies' scores can be their training folds' noise, given how well the scores correlate.

    Each has one fold that the other lacks, whose noise sets them apart. The noise of the rest makes them alike.
    """
    n_training = n_folds - 1
    by_difference = n_training * (1 - correlation)
    by_likeness = correlation * n_training / (n_training - 1) if n_training > 1 else 1.0
    return min(by_difference, by_likeness, 1.0)


def fit_folds(agent: Agent, cohort: Cohort, *, folds: int = 5, seed: int = 0) -> FoldPolicies:
    """Train a policy for each fold of the patients, on the other folds.

    `evaluate(fit_folds(agent, cohort), cohort)` then counts every patient in one interval.

    Args:
        agent: What `make` returns.
        cohort: All the stays, such as `task.pooled`.
        folds: How many.
        seed: Deals the folds, and seeds the training.
    """
    if not hasattr(agent, "fit"):
        raise InputError(f"fit_folds takes an agent, which is what make returns, not a {type(agent).__name__}.")
    if not isinstance(cohort, Cohort):
        raise InputError(f"fit_folds takes a Cohort, such as task.pooled, not a {type(cohort).__name__}.")
    if not isinstance(folds, int | np.integer) or not 2 <= folds <= cohort.n_patients:
        raise InputError(f"folds is a whole number from 2 to the {cohort.n_patients:,} patients, not {folds!r}.")
    fold_of_stay = cohort.folds(folds, seed=seed)
    at_once = fits_at_once(agent, cohort)  # each fold's training stays are a copy of most of the cohort
    policies: list[Policy] = []
    for first in range(0, folds, at_once):
        training = (cohort.select(fold_of_stay != fold) for fold in range(folds)[first : first + at_once])
        policies += fit_many(agent, training, seed=seed)
    return FoldPolicies(policies, fold_of_stay)
