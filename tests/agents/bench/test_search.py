from ns_agents.bench.runs.search import search

SPACE = {"x": (1, 2, 3), "y": (None, 5)}


def losses(trials):
    assert len(trials) == len({str(trial) for trial in trials})
    return [(trial["x"] - 2) ** 2 + (trial["y"] or 0) for trial in trials]


def test_a_search_without_a_budget_covers_the_grid():
    assert [loss for loss, _ in search(SPACE, losses)] == [0, 1, 1, 5, 6, 6]


def test_a_search_stops_at_its_budget_and_is_repeatable():
    trials = search(SPACE, losses, 5)
    assert len(trials) == 5
    assert trials == search(SPACE, losses, 5)
