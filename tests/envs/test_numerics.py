import pytest
from hypothesis import given
from hypothesis import strategies as st

from ns_envs.numerics import shrunk_mean


@given(st.floats(-100, 100), st.floats(0.01, 100), st.floats(-100, 100), st.floats(0, 100))
def test_the_shrunk_mean_is_the_mean_with_the_priors_observations_added(total, count, prior, strength):
    pooled = (total + strength * prior) / (count + strength)
    assert shrunk_mean(total, count, prior, strength) == pytest.approx(pooled, abs=1e-9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("strength", [0, 5])
def test_without_observations_the_shrunk_mean_is_the_prior(strength):
    assert shrunk_mean([0, 6], [0, 2], 3, strength).tolist() == [3, 3]
