import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def test_data():
    """The folder of public data: `physionet2012/` and `smart/`."""
    if not os.environ.get("NS_TEST_DATA"):
        pytest.skip("NS_TEST_DATA does not name the folder of public test data")
    return Path(os.environ["NS_TEST_DATA"])


@pytest.fixture(params=["numpy", "torch"])
def either_library(request):
    """Our networks compute on NumPy's arrays, as on a processor, and then on tensors, as on a GPU."""
    if request.param == "torch":
        request.getfixturevalue("like_a_gpu")


@pytest.fixture
def like_a_gpu(monkeypatch):
    """The processor takes every path that a GPU would."""
    monkeypatch.setattr("ns_agents.neural.arrays.NUMPY_DEVICE", None)
