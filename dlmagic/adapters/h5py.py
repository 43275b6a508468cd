"""h5py's files, groups and datasets."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from dlmagic.adapters.base import Adapter, Usage


class H5py(Adapter):
    classes = ("h5py._objects.ObjectID",)

    def is_read_only(self, handle: Any, usage: Usage) -> bool:
        h5py = sys.modules["h5py"]
        with contextlib.suppress(ValueError, RuntimeError, TypeError):  # closed, or in no file
            return bool(h5py.h5i.get_file_id(handle).get_intent() == h5py.h5f.ACC_RDONLY)
        return True
