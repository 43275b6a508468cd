"""LMDB's environments."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from dlmagic.adapters.base import Adapter, Usage


class Lmdb(Adapter):
    classes = ("lmdb.Environment",)

    def is_read_only(self, handle: Any, usage: Usage) -> bool:
        with contextlib.suppress(sys.modules["lmdb"].Error):  # closed
            return bool(handle.flags()["readonly"])
        return True
