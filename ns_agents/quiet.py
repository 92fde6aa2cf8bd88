"""Using libraries that print or reseed, without the caller noticing."""

import io
import random
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import numpy as np
import torch


@contextmanager
def silenced() -> Iterator[None]:
    """Drop whatever is printed for a while."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        yield


def import_d3rlpy() -> Any:
    """The d3rlpy module, without the side effects of importing it.

    That prints the legacy `gym` banner, draws random numbers and, on a GPU, lowers torch's precision.
    """
    precision = torch.get_float32_matmul_precision() if torch.cuda.is_available() else None
    with silenced(), seeded(0):
        import d3rlpy
    if precision:
        torch.set_float32_matmul_precision(precision)
    return d3rlpy


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators for a while, then put them back as they were."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            random.seed(int(seed))
            np.random.seed(seed % 2**32)  # noqa: NPY002
            torch.manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
