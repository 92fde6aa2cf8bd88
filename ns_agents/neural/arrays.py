"""The arrays that layers compute on: NumPy's on a processor, where a small operation costs less, and else torch's.

The two libraries agree on all that the layers use, so each layer is written once.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

Array = Any  # a NumPy array or a tensor
NUMPY_DEVICE = "cpu"

# In multiplications for each fit. Handing a product to torch takes about 12 microseconds.
WORTH_WIDER_KERNELS = 1_500_000
WORTH_THREADS = 20_000_000
AVX2_KERNELS = {"Haswell", "Zen"}  # by OpenBLAS's names


def is_processor(device: str) -> bool:
    """Whether arrays on that device are NumPy's."""
    return device.partition(":")[0] == NUMPY_DEVICE


def as_array(tensor: Tensor) -> Array:
    """The same memory, outside autograd."""
    return tensor.detach().numpy() if tensor.device.type == NUMPY_DEVICE else tensor.detach()


def as_tensor(array: Array) -> Tensor:
    """The inverse of `as_array`."""
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else array


def on_device(array: np.ndarray, device: str) -> Array:
    """As the layers on that device take it."""
    return array if is_processor(device) else torch.from_numpy(array).to(device)


def to_numpy(array: Array) -> np.ndarray:
    """The inverse of `on_device`."""
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def library_of(array: Array) -> Any:
    """The module whose functions take `array`."""
    return np if isinstance(array, np.ndarray) else torch


def filled(like: Array, n_rows: int, value: float) -> Array:
    """`[fits, n_rows, batch]` of one value, for `like [fits, features, batch]`."""
    n_fits, _, batch_size = like.shape
    return library_of(like).full((n_fits, n_rows, batch_size), value, dtype=like.dtype, device=like.device)


def contiguous(array: Array) -> Array:
    """With its last axis in one block of memory."""
    return np.ascontiguousarray(array) if isinstance(array, np.ndarray) else array.contiguous()


def side_by_side(arrays: Sequence[Array]) -> Array:
    """Joined along the batch, without a copy if there is only one."""
    return arrays[0] if len(arrays) == 1 else library_of(arrays[0]).concatenate(arrays, axis=2)


def product(left: Array, right: Array) -> Array:
    """`left @ right` for each fit. The way that it is computed does not depend on how many fits there are."""
    size = left.shape[1] * left.shape[2] * right.shape[2]
    if size < WORTH_WIDER_KERNELS or not isinstance(left, np.ndarray):
        return left @ right
    if _onednn_has_wider_kernels():
        return _by_onednn(left, right)
    if size >= WORTH_THREADS and torch.get_num_threads() > 1:
        return torch.bmm(torch.from_numpy(left), torch.from_numpy(right)).numpy()
    return left @ right


def _by_onednn(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Torch hands a product to oneDNN only if it may lower the precision. Without matrix units, oneDNN never does."""
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    precision = products.fp32_precision
    products.fp32_precision = "bf16"
    try:
        return torch.bmm(torch.from_numpy(left), torch.from_numpy(right)).numpy()
    finally:
        products.fp32_precision = precision


@cache
def _onednn_has_wider_kernels() -> bool:
    """Whether NumPy's BLAS leaves this processor's AVX-512 unused, and oneDNN would use it at full precision."""
    kernels = {pool.get("architecture") for pool in _thread_pools().info()}
    if torch.backends.cpu.get_cpu_capability() != "AVX512" or not kernels & AVX2_KERNELS:
        return False
    if not hasattr(torch.backends.mkldnn, "matmul"):  # before torch 2.9
        return False
    identity = np.eye(128, dtype=np.float32)[None]
    thirds = identity / 3  # bfloat16 would round them
    return np.array_equal(_by_onednn(thirds, identity), thirds)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """For training, in which NumPy's threads would only fight torch's. An overflow is the training loop's to report."""
    with _thread_pools().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
        yield
