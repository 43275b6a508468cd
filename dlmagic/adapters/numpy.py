"""numpy's archives."""

from __future__ import annotations

from typing import Any

from dlmagic.adapters.base import Adapter


class Npz(Adapter):
    classes = ("numpy.lib.npyio.NpzFile",)

    def reopen(self, handle: Any, path: str) -> str:
        return f"numpy.load({path})"
