"""Letting torch work in the sandbox, which refuses its native writes to files and to shared memory."""

from __future__ import annotations

import os
import sys
from multiprocessing.reduction import ForkingPickler
from typing import Any

from dlmagic.system.patching import Patches


def redirect() -> None:
    torch, patches = sys.modules["torch"], Patches()

    def save(original: Any, value: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(f, str | os.PathLike):
            return original(value, f, *args, **kwargs)
        with open(f, "wb") as file:  # which gives the sandbox's copy
            return original(value, file, *args, **kwargs)

    def private_storage(size: int, **_: Any) -> Any:
        """Like a shared one, it cannot be resized."""
        return (
            torch.frombuffer(bytearray(size), dtype=torch.uint8).untyped_storage() if size else torch.UntypedStorage()
        )

    patches.wrap(torch, "save", save)
    patches.set(torch.UntypedStorage, "_new_shared", staticmethod(private_storage))
    reducers = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    for cls in [cls for cls in reducers if cls.__module__.startswith("torch") or issubclass(cls, torch.Tensor)]:
        del reducers[cls]  # so that workers send tensors by value
