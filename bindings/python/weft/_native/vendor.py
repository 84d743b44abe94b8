"""The few calls of a GPU's driver that weft's C API has no word for."""

import ctypes
import functools
from typing import Any

from weft._errors import GpuError


@functools.cache
def _cuda_driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


CUDA_INVALID_VALUE, CUDA_NOT_FOUND = 1, 500


def cuda(name: str, *arguments: Any, unless: int = 0) -> bool:
    """Calls the driver. Returns false for the error `unless`, and raises any other."""
    code = getattr(_cuda_driver(), name)(*arguments)
    if code and code != unless:
        text = ctypes.c_char_p()
        _cuda_driver().cuGetErrorName(code, ctypes.byref(text))
        raise GpuError(f"{name} failed: {(text.value or b'%d' % code).decode()}")
    return not code


def synchronize_device(target: str, library: ctypes.CDLL) -> None:
    """Waits for all work on the current device. On the CPU target, work is done when its call returns."""
    if target == "cuda":
        cuda("cuCtxSynchronize")
    elif target == "hip" and (code := library.hipDeviceSynchronize()):
        raise GpuError(f"hipDeviceSynchronize failed with error {code}")
