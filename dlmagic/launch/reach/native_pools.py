"""Which libraries have pools of native threads in this process, as polars has once it has run a query."""

from __future__ import annotations

import array
import functools
import os
import re
import sys
from collections import Counter

from dlmagic.introspect import code
from dlmagic.system import proc

# These start their threads again in a fork or go on without them, or dlmagic pauses them for it.
_SURVIVE_A_FORK = {"numpy", "scipy", "torch", "sklearn", "numexpr", "pyarrow", "cv2", "tokenizers", "zmq"}
_STACK_BYTES = 4096
_INSTALLED = re.compile(r"-packages/([^/]+)")


def packages() -> list[str]:
    return _packages(tuple(proc.native_threads()))


@functools.lru_cache(1)
def _packages(tasks: tuple[int, ...]) -> list[str]:
    """A pool's threads are numbered, or several have one name. An allocator's helpers are no pool."""
    names = {task: proc.read(f"/proc/self/task/{task}/comm").strip() for task in tasks}
    libraries = [(span, path) for span, permissions, _, path in proc.mappings(os.getpid()) if "x" in permissions]
    installed = [(span, found[1]) for span, path in libraries if (found := _INSTALLED.search(path))]
    threads = Counter(
        (_package_in(_folder_running(task, installed)) or _package_in(name), name)
        for task, name in names.items()
        if "malloc" not in name
    )
    pools = {package for (package, name), count in threads.items() if count > 1 or name[-1:].isdigit()}
    return sorted(pools - _SURVIVE_A_FORK - {""})


def _folder_running(task: int, installed: list[tuple[range, str]]) -> str:
    """The installed folder whose code a sleeping thread will return to, by the addresses on its stack."""
    call = proc.read(f"/proc/self/task/{task}/syscall").split()
    with proc.may_fail, open("/proc/self/mem", "rb", buffering=0) as memory:
        stack = os.pread(memory.fileno(), _STACK_BYTES, int(call[-2], 16)) if len(call) > 2 else b""
        addresses = array.array("Q", stack[: len(stack) // 8 * 8])
        return next((folder for address in addresses if address for span, folder in installed if address in span), "")
    return ""


def _package_in(name: str) -> str:
    """The loaded library that a folder or a thread is named after: polars for _polars_runtime_32 and polars-0."""
    for word in (name.lstrip("_"), *re.findall("[A-Za-z][A-Za-z0-9]*", name)):
        if word in sys.modules and word not in sys.stdlib_module_names and not code.is_user_module(sys.modules[word]):
            return word
    return ""
