"""Finding the patients to whom something never happens, such as a treatment or follow-up.

A smooth model gives such a group a modest chance, borrowed from its neighbours. A shallow tree finds its edge, as in
the positivity regression trees of Danelian et al. (Journal of Causal Inference, 2023).
"""

import numpy as np

from ns_envs.numerics import at_most

# What bounds the time of the search.
MAX_LEAVES = 32
MAX_CELLS = 500_000
MIN_ROWS = 2000
STRAYS = 2  # for each row that a row of the sample stands for


def positivity_bound(n_rows: int) -> float:
    """The lowest chance that so many rows can tell from none (Gruber, Phillips, Lee and van der Laan, 2022)."""
    return float(5 / (np.sqrt(n_rows) * np.log(max(n_rows, 2))))


def holes(inputs: np.ndarray, observed: np.ndarray, expected: np.ndarray, min_expected: float) -> np.ndarray:
    """`[rows, classes]`: where a class is absent from a group of rows in which it was to be expected.

    Args:
        inputs: `[rows, columns]`, which the groups are defined by.
        observed: `[rows, classes]`, one-hot.
        expected: `[rows, classes]`, each class's chance if the inputs did not matter.
        min_expected: The expected count at which an absence is more than chance.
    """
    from sklearn.tree import DecisionTreeClassifier

    rows = at_most(max(MAX_CELLS // inputs.shape[1], MIN_ROWS), len(inputs))
    tree = DecisionTreeClassifier(criterion="entropy", max_leaf_nodes=MAX_LEAVES, random_state=0)
    nodes = tree.fit(inputs[rows], observed[rows].argmax(axis=1)).decision_path(inputs).astype(float)
    # A tree that saw only some of the rows may let a few stray across its edge.
    sizes = nodes.T @ np.ones((len(inputs), 1))
    strays = np.minimum(STRAYS * (len(inputs) / len(rows) - 1), positivity_bound(len(inputs)) * sizes)
    is_hole = (nodes.T @ observed <= strays) & (nodes.T @ expected >= min_expected)
    return nodes @ is_hole > 0
