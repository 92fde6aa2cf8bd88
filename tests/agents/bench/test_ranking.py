from hypothesis import given
from hypothesis import strategies as st

from ns_agents.bench.ranking import rank_key

VALUES = st.floats(-1e6, 1e6)


def test_support_comes_before_value():
    agents = {
        "never supported": rank_key([99, 99], [False, False]),
        "half supported": rank_key([50, 99], [True, False]),
        "half supported, lower": rank_key([40, 999], [True, False]),
        "low": rank_key([-3, -5], [True, True]),
        "high": rank_key([-6, 0], [True, True]),
    }
    assert sorted(agents, key=agents.get) == [
        "high",
        "low",
        "half supported",
        "half supported, lower",
        "never supported",
    ]


@given(VALUES, VALUES)
def test_an_unsupported_value_counts_for_nothing(first, second):
    assert rank_key([first], [False]) == rank_key([second], [False]) > rank_key([first], [True])
