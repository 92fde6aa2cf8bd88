"""What a learner is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ns_envs.numerics import at_most, row_blocks

VALIDATION_FOLDS = 5  # one of them validates

# What bounds the time of one fit.
MAX_FIT_ROWS = 60_000
MAX_FIT_CELLS = 6_000_000


class Split(NamedTuple):
    """Rows to fit on, to choose among candidates on, and to predict. No patient is in two of them."""

    fit: np.ndarray
    validate: np.ndarray
    predict: np.ndarray


class LazyRows:
    """A table whose rows are worked out when they are asked for. No learner needs them all at once.

    Args:
        rows_at: From some positions to those rows, as float32.
        n_rows: How many there are.
    """

    def __init__(self, rows_at: Callable[[np.ndarray], np.ndarray], n_rows: int) -> None:
        self._rows_at = rows_at
        self.shape = (n_rows, rows_at(np.arange(0)).shape[1])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        blocks = list(row_blocks(len(rows), self.shape[1]))
        if len(blocks) == 1:
            return self._rows_at(rows)
        table = np.empty((len(rows), self.shape[1]), np.float32)
        for block in blocks:
            table[block] = self._rows_at(rows[block])
        return table


@dataclass(frozen=True)
class Dataset:
    """One thing to predict at each row.

    Attributes:
        inputs: `[rows, columns]`, the whole history.
        n_present: How many leading columns describe the present. A model of them alone is a candidate.
        target: A class number or a quantity.
        groups: A number for each recurring state, if there are any. It is -1 for a row that is in none.
        allowed: For classes, `[rows, classes]`: those that can occur.
        protected: For a model that will be stored, each row's real patient. No leaf then has fewer than 10.
        max_rows: The most rows that a linear model or trees are fitted to. Counts use them all.
        boosts: Whether a classifier may have trees.
        imitates: Whether the classifier will act in the clinicians' place. Shrinking its slopes would then aim its
            treatments less well than theirs, so its logit is shrunk only where that is clearly better.
        binned: LightGBM's tables of the rows that it has seen, by their hashes. Making one takes longer than the
            boosting does, so the datasets of other targets share them.
    """

    inputs: np.ndarray | LazyRows
    n_present: int
    target: np.ndarray
    groups: np.ndarray | None = None
    allowed: np.ndarray | None = None
    protected: np.ndarray | None = None
    max_rows: int = MAX_FIT_ROWS
    boosts: bool = True
    imitates: bool = False
    binned: dict[tuple[bytes, bytes], tuple[Any, Any]] = field(default_factory=dict)

    def affordable(self, rows: np.ndarray, width: int = 0) -> np.ndarray:
        """As many of `rows` as one fit has time for, on `width` columns or else on all."""
        return rows[at_most(min(self.max_rows, MAX_FIT_CELLS // (width or self.inputs.shape[1])), len(rows))]

    def predictions(self, model: Callable[..., np.ndarray], split: Split) -> np.ndarray:
        """A model's answers, for every row that a learner then reads, and 0 for the others.

        Those are the rows to validate on and to predict, and if there are groups, those that their counts rest on.
        """
        wanted = np.concatenate([split.validate, split.predict] if self.groups is None else split)
        classes = () if self.allowed is None else self.allowed.shape[1:]
        answers = np.zeros((len(self.target), *classes))
        for block in row_blocks(len(wanted), self.inputs.shape[1]):
            rows = wanted[block]
            masks = () if self.allowed is None else (self.allowed[rows],)
            answers[rows] = model(self.inputs[rows], *masks)
        return answers


class Prediction(NamedTuple):
    """Predictions for a split's `predict` rows, the loss on its `validate` rows, and the model that made them."""

    values: np.ndarray
    validation_loss: float
    model: Any


Learner = Callable[[Dataset, Split], Prediction]
