"""The subprocess's side of --keep: writing the kept values, and the new state of the objects that the kernel has."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections import deque
from types import FunctionType
from typing import IO, Any

from dlmagic.introspect import arrays, code, generators, objects
from dlmagic.launch.keep import receiving
from dlmagic.launch.keep.kinds import Kind, is_copied, kind_of, torchscript_tensors, variables
from dlmagic.launch.keep.receiving import Handover, MemoryUpdate, ObjectUpdate, Reference
from dlmagic.launch.pickling.arrays import Buffers
from dlmagic.launch.pickling.definitions import ValuePickler, reduce_weak
from dlmagic.system import proc
from dlmagic.transport.events import Kept

_LARGE = 16 << 20
_OWN_OR_PLAIN = (ObjectUpdate, MemoryUpdate, str, bytes, tuple, list, dict, type, FunctionType)


class Snapshot:
    """The notebook's objects as they are when the cell begins. The dictionaries are by id, but for `storages`."""

    def __init__(self, handover: Handover, namespace: dict[str, Any]) -> None:
        self.handover, self.namespace = handover, namespace
        self.keys = {id(value): key for key, value in handover.table.items() if type(value) not in objects.SCALARS}
        self.states: dict[int, tuple[type, dict[str, Any]]] = {}  # class and variables
        self.array_types: dict[int, Any] = {}
        self.array_by_base: dict[int, Any] = {}  # arrays by the id of the base that their views will name
        self.storages: dict[int, tuple[int, Any]] = {}  # a tensor's key, by the address of its storage's record
        for key, value in handover.table.items():
            cls, kind = type(value), kind_of(type(value))
            if kind in ("python", "tensor", "array", "definition") and objects.container_base(cls) is not cls:
                self.states[id(value)] = cls, variables(value)
            if kind == "array":
                self.array_types[id(value)] = _shape_and_dtype(value)
                base = arrays.attribute(value, "base")  # pickle has rebuilt it as a view of a flat array
                whole = arrays.is_array(base) and arrays.nbytes(base) == arrays.nbytes(value)
                if whole and id(base) not in self.keys and arrays.attribute(value, "flags").forc:
                    self.array_by_base[id(base)] = value
            storage = arrays.storage_of(value) if kind == "tensor" else None
            if storage is not None and storage.device.type == "cpu":
                self.storages.setdefault(storage._cdata, (key, storage))

    def key_of(self, value: Any) -> int | None:
        """The key under which the kernel can update this object, or None if it has to be copied."""
        key = self.keys.get(id(value))
        reshaped = id(value) in self.array_types and self.array_types[id(value)] != _shape_and_dtype(value)
        return None if key is None or reshaped or is_copied(value) else key


def _shape_and_dtype(array: Any) -> Any:
    return arrays.shape_of(array), arrays.attribute(array, "dtype")


class _Pickler(ValuePickler):
    """Pickles a reference in place of each object that the kernel has."""

    def __init__(self, file: IO[bytes], snapshot: Snapshot) -> None:
        self.buffers = Buffers()
        self.pending: deque[Any] = deque()  # the objects referred to that still need an update
        self._snapshot, self._seen = snapshot, set[Reference]()
        super().__init__(file, protocol=5, buffer_callback=self.buffers.add)

    def persistent_id(self, value: Any) -> Reference | None:
        if type(value) in objects.SCALARS:
            return None
        value = self._snapshot.array_by_base.get(id(value), value)
        reference: Reference | None
        if objects.is_a(value, "torch.storage", "UntypedStorage"):
            known = self._snapshot.storages.get(value._cdata)
            reference = ("storage", known[0]) if known else None
        else:
            reference = None if (key := self._snapshot.key_of(value)) is None else ("object", key)
        if reference and reference not in self._seen:
            self._seen.add(reference)
            self.pending.append(value)
        return reference

    def reducer_override(self, value: Any) -> Any:
        return reduce_weak(value) or self.buffers.reduce(value) or super().reducer_override(value)


def send(names: list[str], snapshot: Snapshot, copied: list[Any]) -> Kept:
    """Write the named values to the handover's file, and add the objects that were copied to `copied`."""
    try:
        with contextlib.suppress(Exception), open(snapshot.handover.path, "wb") as file:
            return _Sender(snapshot, file, careful=False).write(names, copied)
        with open(snapshot.handover.path, "wb") as file:
            return _Sender(snapshot, file, careful=True).write(names, copied)
    except Exception as error:
        return Kept(dict.fromkeys(names, receiving.error_text(error)))


class _Sender:
    """Writes arrays straight from their memory to the file, and then one pickle for everything else."""

    def __init__(self, snapshot: Snapshot, file: IO[bytes], careful: bool) -> None:
        """If `careful`, each part is tried first, so that one that cannot be pickled does not cost the rest."""
        self._snapshot, self._file, self._careful = snapshot, file, careful
        self._left_out: dict[str, str] = {}

    def write(self, names: list[str], copied: list[Any]) -> Kept:
        namespace, data = self._snapshot.namespace, io.BytesIO()
        self._left_out = {name: "the cell did not set it" for name in names if name not in namespace}
        values = {name: namespace[name] for name in names if name in namespace and self._can_keep(name)}
        pickler = _Pickler(data, self._snapshot)
        pickler.dump(values)
        while pickler.pending:
            for update in filter(None, self._updates(pickler.pending.popleft())):
                pickler.dump(update)
        pickler.dump(None)
        start = self._file.tell()
        for view in (*pickler.buffers.views, data.getbuffer()):
            self._file.write(view)
        self._file.flush()
        copied += [value for _, value in pickler.memo.copy().values() if not isinstance(value, _OWN_OR_PLAIN)]
        hooks = getattr(sys.modules.get("torch.utils.hooks"), "RemovableHandle", None)
        return Kept(self._left_out, start, pickler.buffers.layout, hooks and hooks.next_id)

    def _can_keep(self, name: str) -> bool:
        value = self._snapshot.namespace[name]
        stays = kind_of(type(value)) in ("process-bound", "native") and self._snapshot.key_of(value) is not None
        if stays and not generators.is_generator(value):
            self._left_out[name] = f"the state of a {type(value).__name__} cannot leave its process"
        return name not in self._left_out and self._can_send(value, name)

    def _can_send(self, value: Any, name: str | None) -> bool:
        try:
            if self._careful and type(value) not in objects.SCALARS:
                _Pickler(io.BytesIO(), self._snapshot).dump(value)
        except Exception as error:
            self._left_out.update({name: receiving.error_text(error)} if name else {})
            return False
        return True

    def _updates(self, value: Any) -> list[ObjectUpdate | MemoryUpdate | None]:
        if objects.is_a(value, "torch.storage", "UntypedStorage"):
            return [None if _is_large_mapping(value) else self._write_memory(value)]
        kind = kind_of(type(value))
        if kind in ("process-bound", "immutable") or value is self._snapshot.namespace:
            return []
        bases = [base for base in type(value).__mro__ if self._snapshot.states.get(id(base), (None, None))[1]]
        update, memory = ObjectUpdate(value, inside=[*bases, *torchscript_tensors(value)]), None
        self._add_attributes(update)
        if kind != "array":
            update.contents = _contents(value, kind)
        elif _may_have_changed(value):
            if arrays.attribute(value, "dtype").hasobject:
                update.contents = arrays.view(value).copy()
            else:
                memory = self._write_memory(value)
        if not self._can_send(update.contents, f"what the cell put into a {type(value).__name__}"):
            update.contents = None
        return [update, memory]

    def _write_memory(self, value: Any) -> MemoryUpdate:
        return MemoryUpdate(value, self._file.tell(), self._file.write(receiving.bytes_of(value).data))

    def _add_attributes(self, update: ObjectUpdate) -> None:
        value = update.target
        if id(value) not in self._snapshot.states:
            return
        (cls, before), now = self._snapshot.states[id(value)], variables(value)
        if objects.is_a(value, "torch.utils.data", "DataLoader"):  # each process has its own workers
            now["_iterator"] = before.get("_iterator")
        update.cls = None if type(value) is cls else type(value)
        update.deleted = list(before.keys() - now.keys())
        for name, item in now.items():
            if name not in before or before[name] is not item:
                wanted = self._can_send(item, f"{type(value).__name__}.{name}")
            elif self._snapshot.key_of(item) is not None:
                update.inside.append(item)
                continue
            else:  # it may have changed inside, where only a copy can show it
                wanted = type(item) not in objects.SCALARS and _is_state(value, name) and self._can_send(item, None)
            if wanted:
                update.attributes[name] = item


def _is_state(owner: Any, name: str) -> bool:
    """Whether the owner's own pickle has this attribute. If not, it is a handle, a cache or a table on disk."""
    get_state = code.lookup(type(owner), "__getstate__")
    with contextlib.suppress(Exception):
        if type(get_state) is FunctionType and type(state := get_state(owner)) is dict:
            return state.get(name) is not None
    return True


def _contents(value: Any, kind: Kind) -> Any:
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
    base = receiving.builtin_base(value)
    return base and list(base.items(value) if issubclass(base, dict) else base.__iter__(value))


def _may_have_changed(array: Any) -> bool:
    """False for a read-only or empty array, and for a shared map, whose changes the kernel already sees."""
    mode, address = objects.attributes(array).get("mode"), arrays.attribute(array, "ctypes").data
    shared = arrays.backing_map(array) is not None and (mode in ("r+", "w+") or _is_file_backed(address))
    return bool(arrays.attribute(array, "flags").writeable and arrays.nbytes(array)) and not shared


def _is_large_mapping(storage: Any) -> bool:
    return storage.nbytes() > _LARGE and not storage.resizable() and _is_file_backed(storage.data_ptr())


def _is_file_backed(address: int) -> bool:
    if not proc.HAS_PROC:
        return False
    path, _, permissions = proc.mapping_at(address) or ("", 0, "rw-p")
    return permissions != "rw-p" and os.path.isfile(path) and not path.startswith("/dev/shm/torch_")
