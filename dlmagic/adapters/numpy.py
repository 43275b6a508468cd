"""numpy's archives."""

from __future__ import annotations

from typing import Any

from dlmagic.adapters.base import Adapter, closed_file


class Npz(Adapter):
    classes = ("numpy.lib.npyio.NpzFile",)

    def reopen(self, handle: Any, path: str) -> str:
        return f"numpy.load({path})"

    def pickle_recipe(self, handle: Any) -> Any:
        return (type(handle), (handle.zip.fp, True, handle.allow_pickle)) if handle.zip else (closed_file, ())
