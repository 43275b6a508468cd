"""The subprocess's side of --keep."""

from __future__ import annotations

import contextlib
import io
import marshal
import os
import sys
from collections import deque
from types import CodeType, FunctionType
from typing import IO, Any

import cloudpickle

from dlmagic.introspect import arrays, code, generators, objects
from dlmagic.launch.keep.kinds import Table, hidden_tensors, is_copied, kind_of, variables
from dlmagic.launch.keep.updates import Fill, Update, base_of, bytes_of, why
from dlmagic.launch.pickling.arrays import Buffers
from dlmagic.launch.pickling.definitions import reduce_module, reduce_weak
from dlmagic.system import proc
from dlmagic.transport.events import Kept

_LARGE = 16 << 20
_OWN_OR_PLAIN = (Update, Fill, str, bytes, tuple, list, dict, type, FunctionType)


class Originals:
    """The notebook's objects as they are when the cell begins."""

    def __init__(self, table: Table, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.table = table
        self.keys = {id(value): key for key, value in table.items() if type(value) not in objects.SCALARS}
        self.states: dict[int, tuple[type, dict[str, Any]]] = {}
        self.forms: dict[int, Any] = {}
        self.shaped: dict[int, Any] = {}  # arrays by the id of the base that their views will name
        self.storages: dict[int, tuple[int, Any]] = {}  # a tensor's key, by the address of its storage's record
        for key, value in table.items():
            cls, kind = type(value), kind_of(type(value))
            if kind in ("python", "tensor", "array", "definition") and objects.container_base(cls) is not cls:
                self.states[id(value)] = cls, variables(value)
            if kind == "array":
                self.forms[id(value)] = _form(value)
                base = arrays.attribute(value, "base")  # pickle has rebuilt it as a view of a flat array
                whole = arrays.is_array(base) and arrays.nbytes(base) == arrays.nbytes(value)
                if whole and id(base) not in self.keys and arrays.attribute(value, "flags").forc:
                    self.shaped[id(base)] = value
            elif (
                kind == "tensor" and (storage := arrays.storage_of(value)) is not None and storage.device.type == "cpu"
            ):
                self.storages.setdefault(storage._cdata, (key, storage))

    def key_of(self, value: Any) -> int | None:
        """None for what has to be copied."""
        key = self.keys.get(id(value))
        reshaped = id(value) in self.forms and self.forms[id(value)] != _form(value)
        return None if key is None or reshaped or is_copied(value) else key


def _form(array: Any) -> Any:
    return arrays.shape_of(array), arrays.attribute(array, "dtype")


class _Pickler(cloudpickle.CloudPickler):
    def __init__(self, file: IO[bytes], originals: Originals) -> None:
        self.buffers = Buffers()
        self.met: deque[Any] = deque()  # of the notebook's objects, those that still need an update
        self._originals, self._seen = originals, set[Any]()
        self.dispatch_table = dict(cloudpickle.CloudPickler.dispatch_table)
        del self.dispatch_table[io.TextIOWrapper]  # cloudpickle would turn an open file into a copy of its text
        super().__init__(file, protocol=5, buffer_callback=self.buffers.add)

    def persistent_id(self, value: Any) -> str | None:
        if type(value) in objects.SCALARS:
            return None
        value = self._originals.shaped.get(id(value), value)
        if objects.is_a(value, "torch.storage", "UntypedStorage"):
            known = self._originals.storages.get(value._cdata)
            reference = known and f"storage {known[0]}"
        else:
            reference = None if (key := self._originals.key_of(value)) is None else f"object {key}"
        if reference and reference not in self._seen:
            self._seen.add(reference)
            self.met.append(value)
        return reference

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:  # cloudpickle drops the file name, which tracebacks and %debug need
            return marshal.loads, (marshal.dumps(value),)
        return (
            reduce_module(value) or reduce_weak(value) or self.buffers.reduce(value) or super().reducer_override(value)
        )


def send(names: list[str], originals: Originals, path: str, copied: list[Any]) -> Kept:
    """Returns where things are in the file, and what was left out and why. Adds the new objects to `copied`."""
    try:
        with contextlib.suppress(Exception), open(path, "wb") as file:
            return _Sender(originals, file, careful=False).write(names, copied)
        with open(path, "wb") as file:
            return _Sender(originals, file, careful=True).write(names, copied)
    except Exception as error:
        return Kept(dict.fromkeys(names, why(error)))


class _Sender:
    """Writes arrays straight from their memory to the file, and then one pickle for everything else."""

    def __init__(self, originals: Originals, file: IO[bytes], careful: bool) -> None:
        """If `careful`, each part is tried first, so that one that cannot travel does not cost the rest."""
        self._originals, self._file, self._careful = originals, file, careful
        self._left: dict[str, str] = {}

    def write(self, names: list[str], copied: list[Any]) -> Kept:
        namespace, data = self._originals.namespace, io.BytesIO()
        self._left = {name: "the cell did not set it" for name in names if name not in namespace}
        values = {name: namespace[name] for name in names if name in namespace and self._is_kept(name)}
        pickler = _Pickler(data, self._originals)
        pickler.dump(values)
        while pickler.met:
            for step in filter(None, self._steps(pickler.met.popleft())):
                pickler.dump(step)
        pickler.dump(None)
        start = self._file.tell()
        for view in (*pickler.buffers.views, data.getbuffer()):
            self._file.write(view)
        self._file.flush()
        copied += [value for _, value in pickler.memo.copy().values() if not isinstance(value, _OWN_OR_PLAIN)]
        hooks = getattr(sys.modules.get("torch.utils.hooks"), "RemovableHandle", None)
        return Kept(self._left, start, pickler.buffers.layout, hooks and hooks.next_id)

    def _is_kept(self, name: str) -> bool:
        value = self._originals.namespace[name]
        stays = kind_of(type(value)) in ("fixed", "native") and self._originals.key_of(value) is not None
        if stays and not generators.is_generator(value):
            self._left[name] = f"the state of a {type(value).__name__} cannot leave its process"
        return name not in self._left and self._travels(value, name)

    def _travels(self, value: Any, name: str | None) -> bool:
        try:
            if self._careful and type(value) not in objects.SCALARS:
                _Pickler(io.BytesIO(), self._originals).dump(value)
        except Exception as error:
            self._left.update({name: why(error)} if name else {})
            return False
        return True

    def _steps(self, value: Any) -> list[Update | Fill | None]:
        if objects.is_a(value, "torch.storage", "UntypedStorage"):
            return [None if _is_mapped(value) else self._fill(value)]
        kind = kind_of(type(value))
        if kind in ("fixed", "constant") or value is self._originals.namespace:
            return []
        bases = [base for base in type(value).__mro__ if self._originals.states.get(id(base), (None, None))[1]]
        update, fill = Update(value, inside=[*bases, *hidden_tensors(value)]), None
        self._add_attributes(update)
        if kind == "array" and _may_have_changed(value):
            has_objects = arrays.attribute(value, "dtype").hasobject
            update.contents, fill = (arrays.view(value).copy(), None) if has_objects else (None, self._fill(value))
        elif kind != "array":
            update.contents = _contents(value, kind)
        if not self._travels(update.contents, f"what the cell put into a {type(value).__name__}"):
            update.contents = None
        return [update, fill]

    def _fill(self, value: Any) -> Fill:
        return Fill(value, self._file.tell(), self._file.write(bytes_of(value).data))

    def _add_attributes(self, update: Update) -> None:
        value = update.target
        if id(value) not in self._originals.states:
            return
        (cls, before), now = self._originals.states[id(value)], variables(value)
        if objects.is_a(value, "torch.utils.data", "DataLoader"):  # each process has its own workers
            now["_iterator"] = before.get("_iterator")
        update.cls = None if type(value) is cls else type(value)
        update.deleted = list(before.keys() - now.keys())
        for name, item in now.items():
            if name not in before or before[name] is not item:
                wanted = self._travels(item, f"{type(value).__name__}.{name}")
            elif self._originals.key_of(item) is not None:
                update.inside.append(item)
                continue
            else:  # it may have changed inside, where only a copy can show it
                wanted = type(item) not in objects.SCALARS and _is_state(value, name) and self._travels(item, None)
            if wanted:
                update.attributes[name] = item


def _is_state(owner: Any, name: str) -> bool:
    """What a class leaves out of its own pickle is a handle or a cache, and may be a table mapped from disk."""
    get_state = code.lookup(type(owner), "__getstate__")
    with contextlib.suppress(Exception):
        if type(get_state) is FunctionType and type(state := get_state(owner)) is dict:
            return state.get(name) is not None
    return True


def _contents(value: Any, kind: str) -> Any:
    if kind == "tensor":
        with sys.modules["torch"]._C.DisableTorchFunction():
            data = None if arrays.dispatches(type(value)) else value.data  # a wrapper's is in its attributes
            return data, value.requires_grad if value.is_leaf else None, arrays.grad_of(value)
    if kind == "buffer":
        return value[:]
    if kind == "stream":
        return None if value.closed else value.__getstate__()
    if kind == "native":
        return generators.get_state(value) if generators.is_generator(value) else None
    base = base_of(value)
    return base and list(base.items(value) if issubclass(base, dict) else base.__iter__(value))


def _may_have_changed(array: Any) -> bool:
    """Writes to a shared map are in the kernel already."""
    mode, address = objects.attributes(array).get("mode"), arrays.attribute(array, "ctypes").data
    shared = arrays.backing_map(array) is not None and (mode in ("r+", "w+") or _in_a_file(address))
    return bool(arrays.attribute(array, "flags").writeable and arrays.nbytes(array)) and not shared


def _is_mapped(storage: Any) -> bool:
    return storage.nbytes() > _LARGE and not storage.resizable() and _in_a_file(storage.data_ptr())


def _in_a_file(address: int) -> bool:
    if not proc.HAS_PROC:
        return False
    path, _, permissions = proc.mapping_at(address) or ("", 0, "rw-p")
    return permissions != "rw-p" and os.path.isfile(path) and not path.startswith("/dev/shm/torch_")
