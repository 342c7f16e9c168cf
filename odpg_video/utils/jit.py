"""Numba decorators with the options that every kernel shares."""

from collections.abc import Callable
from typing import Any

import numba

from odpg_video.errors import SetupError

_NUMBA_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy"}
compile_inline = numba.njit(inline="always", **_NUMBA_OPTIONS)


def compile_kernel[Function: Callable](function: Function, **options: Any) -> Function:
    """Compile `function` on its first call, with the machine code cached on disk and the GIL released."""
    try:
        return numba.njit(cache=True, nogil=True, **_NUMBA_OPTIONS, **options)(function)
    except RuntimeError as error:
        raise SetupError("compiled kernels cannot be cached; set NUMBA_CACHE_DIR to a writable directory") from error


def compile_nonallocating_kernel[Function: Callable](function: Function) -> Function:
    """Compile a `function` that allocates no arrays, without reference counting, which would dominate its time."""
    return compile_kernel(function, _nrt=False)
