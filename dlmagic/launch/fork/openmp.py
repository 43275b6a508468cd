"""OpenMP's threads and locks, which do not come through a fork."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from typing import Any

from dlmagic.launch.fork import trial

_PAUSE_SOFT = 1
_THREADED_SIDE = 256  # of a matrix product that OpenBLAS spreads over threads


@functools.lru_cache(1)
def _pools(_modules_loaded: int) -> list[Any]:
    """Finding them is slow, and only an import is likely to bring a new one."""
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().lib_controllers)


def _libgomps() -> list[Any]:
    return [ctypes.CDLL(pool.filepath, os.RTLD_NOLOAD) for pool in _pools(len(sys.modules)) if pool.prefix == "libgomp"]


def pause() -> bool:
    """A child would wait for ever on libgomp's threads, which fork does not copy. Paused, they restart on demand.

    False if a libgomp is too old for that.
    """
    pauses = [getattr(library, "omp_pause_resource_all", None) for library in _libgomps()]
    for each in filter(None, pauses):
        each(_PAUSE_SOFT)
    return all(pauses)


def blas_crashes_in_a_fork() -> bool:
    """LLVM's OpenMP forgets its locks in a child, and OpenBLAS, as some conda builds have it, goes on using one."""
    pools, torch = _pools(len(sys.modules)), sys.modules.get("torch")
    on_openmp = any(getattr(pool, "threading_layer", "") == "openmp" for pool in pools if pool.prefix == "libopenblas")
    if not (torch and on_openmp and any(pool.prefix == "libomp" for pool in pools)):
        return False

    def multiply() -> bool:
        square = torch.ones(_THREADED_SIDE, _THREADED_SIDE, device="cpu")
        return (square @ square) is not None

    return not trial.passes(multiply)
