"""The linear and interacting forms: the residual return, regressed on terms times the departure from usual care."""

from typing import NamedTuple

import numpy as np

from ns_agents.algos.advantages.model import LINEAR, TINY, BoostedCorrection, LinearCorrection, Situation, Terms
from ns_agents.algos.advantages.sparse_bayes import Groups, posterior_mean
from ns_agents.algos.advantages.terms import Offer
from ns_agents.algos.advantages.training import TrainingLog

ALL_PATIENTS = -1  # the position of their offer
ROWS_PER_BLOCK = 4096
MIN_SPREAD = 1e-3  # factors have about unit spread, so a term with less is constant but for rounding
# An action's mean effect, and a slope that all actions share, are as likely as not. This pays for their variance.
LOG_ODDS_OF_MAIN_TERMS = 1.0


class Candidate(NamedTuple):
    """A correction that was fitted to all patients.

    Attributes:
        form: Its position in `FORMS`.
        correction: What it adds.
        slope: How much of the advantages so far it adds too.
        held_out: `[steps, actions]`: both together, as each fold got them from the others.
    """

    form: int
    correction: LinearCorrection | BoostedCorrection
    slope: float
    held_out: np.ndarray


class LinearForms:
    """The terms, and the sums that every target's regression shares.

    The columns are each term of any offer times each contrast, then the scores, then the advantages so far.

    Args:
        log: The training stays.
        situation: Theirs.
        offers: The terms to choose from without each fold in turn, and then for all patients.
    """

    def __init__(self, log: TrainingLog, situation: Situation, offers: list[Offer]) -> None:
        self.log = log
        self.situation = situation
        self.offers = offers
        self._pool, self._positions = Terms.pooled([offer.terms for offer in offers])
        information = log.weights * (log.departures**2).sum(axis=1)
        terms = self._pool(situation.factors)
        self._centres, self._spreads = _centres_and_spreads(terms, information)
        terms -= self._centres
        terms /= self._spreads
        self._terms = [terms[rows] for rows in log.folds]
        self._scores = np.column_stack([log.centred(score) for score in situation.scores]).astype(np.float32)
        self._grams = [self._gram(fold) for fold in range(len(log.folds))]

    def fit(self, residual: np.ndarray, so_far: np.ndarray, forms: list[int]) -> list[Candidate]:
        """A correction of each form, for the `residual` that the held-out advantages `so_far` leave of a target."""
        log = self.log
        fitted = log.centred(so_far)
        grams = []
        moments = []
        for fold in range(len(log.folds)):
            border = self._moments(fold, fitted, fitted)
            grams.append(np.block([[self._grams[fold], border[:-1, None]], [border]]))
            moments.append(self._moments(fold, residual, fitted))
        gram = np.sum(grams, axis=0)
        moment = np.sum(moments, axis=0)
        noise = self._noise(residual, fitted)

        candidates = []
        for form in forms:
            slopes = self._slopes(ALL_PATIENTS, form, gram, moment, noise)
            if not slopes[:-1].any():
                continue
            held_out = np.empty_like(so_far)
            for fold, rows in enumerate(log.folds):
                of_others = self._slopes(fold, form, gram - grams[fold], moment - moments[fold], noise)
                held_out[rows] = self._predict(fold, of_others, so_far)
            candidates.append(Candidate(form, self._correction(slopes), slopes[-1], held_out))
        return candidates

    def _slopes(self, screen: int, form: int, gram: np.ndarray, moment: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The regression on the terms of the offer numbered `screen`. The other columns' slopes are 0."""
        by_term = np.arange(len(self._pool) * self.log.contrasts.shape[1]).reshape(len(self._pool), -1)
        columns = np.append(by_term[self._positions[screen]], np.arange(by_term.size, len(moment)))
        groups = self._groups(self.offers[screen], form)
        slopes = np.zeros(len(moment))
        slopes[columns] = posterior_mean(gram[np.ix_(columns, columns)], moment[columns], noise[columns], *groups)
        return slopes

    def _groups(self, offer: Offer, form: int) -> tuple[list[Groups], list[Groups]]:
        """Among an offer's own columns, the groups to add one by one, and those to try last.

        A term is offered for the first contrast alone, and for all. Beside the constant, about one term is expected to
        matter, however many were considered. The last groups are the present readings, then all the linear terms.
        """
        by_term = np.arange(len(offer.terms) * self.log.contrasts.shape[1]).reshape(len(offer.terms), -1)
        shared = by_term.size + np.arange(self._scores.shape[1] + 1)[:, None]
        others = by_term[1 : offer.n_linear] if form == LINEAR else by_term[1:]
        log_odds = LOG_ODDS_OF_MAIN_TERMS + np.log(offer.n_considered[form])
        one_by_one = [
            Groups(shared[:-1], LOG_ODDS_OF_MAIN_TERMS, positive=True),
            Groups(shared[-1:], LOG_ODDS_OF_MAIN_TERMS),
        ]
        for width in sorted({1, by_term.shape[1]}):
            one_by_one += [Groups(by_term[:1, :width], LOG_ODDS_OF_MAIN_TERMS), Groups(others[:, :width], log_odds)]
        linear = by_term[: offer.n_linear]
        present = linear[np.isin(offer.terms.firsts[: len(linear)], self.situation.readings)]
        together = [Groups(columns.reshape(1, -1), LOG_ODDS_OF_MAIN_TERMS) for columns in (present, linear)]
        return [groups for groups in one_by_one if groups.columns.size], [one for one in together if one.columns.size]

    def _gram(self, fold: int) -> np.ndarray:
        log = self.log
        rows = log.folds[fold]
        width = len(self._pool) * log.contrasts.shape[1] + self._scores.shape[1]
        gram = np.zeros((width, width))
        for first in range(0, len(rows), ROWS_PER_BLOCK):
            block = slice(first, first + ROWS_PER_BLOCK)
            roots = np.sqrt(log.weights[rows[block], None], dtype=np.float32)
            products = np.einsum("it,ic->itc", self._terms[fold][block], roots * log.departures[rows[block]])
            design = np.hstack([products.reshape(len(products), -1), roots * self._scores[rows[block]]])
            gram += design.T @ design
        return gram

    def _moments(self, fold: int, values: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """Each column's weighted product with `values`, in one fold."""
        log = self.log
        rows = log.folds[fold]
        weighted = (log.weights * values)[rows].astype(np.float32)
        of_terms = self._terms[fold].T @ (log.departures[rows] * weighted[:, None])
        return np.concatenate([of_terms.ravel(), weighted @ self._scores[rows], [weighted @ fitted[rows]]])

    def _noise(self, residual: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """Each column's sandwich variance (White, 1980), over what it would be with a residual variance of 1."""
        log = self.log
        squares = log.weights * residual**2
        by_row = np.column_stack([log.weights * squares, log.weights])
        along_departures = ((log.departures**2).sum(axis=1, keepdims=True) * by_row).astype(np.float32)
        by_fold = zip(self._terms, log.folds, strict=True)
        of_terms = sum((terms**2).T @ along_departures[rows] for terms, rows in by_fold)
        of_scores = (np.column_stack([self._scores, fitted]) ** 2).T @ by_row
        sandwich, plain = np.vstack([np.repeat(of_terms, log.contrasts.shape[1], axis=0), of_scores]).T
        # A column that few rows have says too little about its own noise, so the overall variance is a floor.
        overall = sandwich[0] / plain[0]
        return np.maximum(sandwich / np.maximum(plain, TINY), overall + TINY)

    def _unpacked(self, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The terms' slopes for each action, then those of the scores and of the advantages so far."""
        of_terms, of_scores = np.split(slopes, [-1 - self._scores.shape[1]])
        return of_terms.reshape(len(self._pool), -1) @ self.log.contrasts.T, of_scores

    def _predict(self, fold: int, slopes: np.ndarray, so_far: np.ndarray) -> np.ndarray:
        rows = self.log.folds[fold]
        of_terms, of_scores = self._unpacked(slopes)
        predicted = self._terms[fold] @ of_terms.astype(np.float32)
        for slope, score in zip(of_scores, [*self.situation.scores, so_far], strict=True):
            predicted += slope * score[rows]
        return predicted

    def _correction(self, slopes: np.ndarray) -> LinearCorrection:
        """The slopes in the factors' own units, without the terms that have none."""
        of_terms, of_scores = self._unpacked(slopes)
        of_terms /= self._spreads[:, None]
        of_terms[0] -= self._centres @ of_terms
        used = np.flatnonzero(of_terms.any(axis=1))
        return LinearCorrection(self._pool[used], of_terms[used], of_scores[:-1])


def _centres_and_spreads(terms: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each term's weighted mean and standard deviation. The first term is the constant, and is left as it is."""
    shares = (weights / weights.sum()).astype(np.float32)
    centres = shares @ terms
    centres[0] = 0
    spreads = np.sqrt(shares @ (terms - centres) ** 2)
    return centres, np.where(spreads > MIN_SPREAD, spreads, np.inf)
