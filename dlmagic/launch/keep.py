"""--keep: names that travel back from the subprocess in one pickle, so that a model and its optimizer stay tied."""

from __future__ import annotations

import base64
import io
import marshal
import pickle
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from dlmagic.record.model import Finding


def _dumps(value: Any, notebook: dict[str, Any]) -> bytes:
    # Classes and functions that the notebook already has go by name, so that isinstance() still holds there.
    known = {id(item): name for name, item in notebook.items() if type(item) is FunctionType or isinstance(item, type)}

    class Pickler(cloudpickle.CloudPickler):
        def persistent_id(self, item: Any) -> str | None:
            name = known.get(id(item))
            return name if name and getattr(item, "__module__", None) == "__main__" else None

        def reducer_override(self, item: Any) -> Any:
            if type(item) is CodeType:  # cloudpickle drops the file name, which tracebacks and %debug need
                return marshal.loads, (marshal.dumps(item),)
            return super().reducer_override(item)

    file = io.BytesIO()
    Pickler(file).dump(value)
    return file.getvalue()


def pack(names: list[str], namespace: dict[str, Any], notebook: dict[str, Any]) -> dict[str, Any]:
    """One name that cannot travel does not cost the others."""
    left = {name: "the cell did not set it" for name in names if name not in namespace}
    values = {name: namespace[name] for name in names if name in namespace}
    try:
        data = _dumps(values, notebook)
    except Exception:
        for name in list(values):
            try:
                _dumps(values[name], notebook)
            except Exception as error:
                left[name] = f"{type(error).__name__}: {error}"[:300]
                del values[name]
        data = _dumps(values, notebook)
    return {"data": base64.b64encode(data).decode(), "left": left}


def unpack(packed: dict[str, Any], names: list[str], namespace: dict[str, Any]) -> tuple[list[str], list[Finding]]:
    """Returns the names that arrived, and a note for each that did not."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> Any:
            return namespace[name]

    left, values = dict.fromkeys(names, "the cell's process ended before it could send it"), {}
    if packed:
        try:
            left, values = packed["left"], Unpickler(io.BytesIO(base64.b64decode(packed["data"]))).load()
        except Exception as error:
            left = dict.fromkeys(names, f"{type(error).__name__}: {error}"[:300])
    namespace.update(values)
    fix = "--launch kernel keeps every name without copying."
    return list(values), [
        Finding("not-kept", "info", f"--keep could not copy {name}: {why}.", fix=fix) for name, why in left.items()
    ]
