"""State that a notebook keeps in modules and not under its own names: random generators, torch's settings."""

from __future__ import annotations

import contextlib
import functools
import pickle
import sys
from collections.abc import Callable
from pathlib import PurePath
from types import ModuleType
from typing import Any

from dlmagic.probe import objects
from dlmagic.probe.patching import Patches

_Setting = tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]


def _called(getter: str, setter: str) -> _Setting:
    return lambda module: getattr(module, getter)(), lambda module, value: getattr(module, setter)(value)


def _attribute(name: str) -> _Setting:
    return lambda module: getattr(module, name), lambda module, value: setattr(module, name, value)


def _get_cuda(torch: Any) -> Any:
    """Asks nothing of a CUDA that is not already initialised."""
    return (torch.cuda.current_device(), torch.cuda.get_rng_state_all()) if torch.cuda.is_initialized() else None


def _set_cuda(torch: Any, state: Any) -> None:
    if state:
        torch.cuda.init()
        torch.cuda.set_device(state[0])
        torch.cuda.set_rng_state_all(state[1])


def _get_logging(logging: Any) -> Any:
    printing = [h for h in logging.root.handlers if type(h) is logging.StreamHandler]
    handlers = [("stdout" if h.stream is sys.stdout else "stderr", h.level, h.formatter) for h in printing]
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return handlers, {each.name: each.level for each in loggers if getattr(each, "level", 0)}


def _set_logging(logging: Any, state: Any) -> None:
    for stream, level, formatter in state[0]:
        handler = logging.StreamHandler(getattr(sys, stream))
        handler.setLevel(level)
        handler.setFormatter(formatter)
        logging.root.addHandler(handler)
    for name, level in state[1].items():
        logging.getLogger(name).setLevel(level)


def _get_filters(warnings: Any) -> Any:
    """Libraries add the filters for their own warnings again when they are imported."""
    return [entry for entry in warnings.filters if entry[2].__module__ == "builtins"]


def _set_filters(warnings: Any, filters: Any) -> None:
    warnings.resetwarnings()
    warnings.filters.extend(filters)


_SETTINGS: dict[str, list[_Setting]] = {
    "sys": [_attribute("argv"), _called("getrecursionlimit", "setrecursionlimit")],
    "random": [_called("getstate", "setstate")],
    "logging": [(_get_logging, _set_logging)],
    "warnings": [(_get_filters, _set_filters)],
    "multiprocessing": [
        (lambda mp: mp.get_start_method(allow_none=True), lambda mp, method: mp.set_start_method(method, force=True))
    ],
    "multiprocessing.forkserver": [
        (lambda module: module._forkserver._preload_modules, lambda module, names: module.set_forkserver_preload(names))
    ],
    "numpy": [(lambda numpy: numpy.geterr(), lambda numpy, modes: numpy.seterr(**modes))],
    "numpy.random": [_called("get_state", "set_state")],
    "torch": [
        _called("get_rng_state", "set_rng_state"),
        _called("get_num_threads", "set_num_threads"),
        _called("get_default_dtype", "set_default_dtype"),
        _called("is_grad_enabled", "set_grad_enabled"),
        (
            lambda torch: torch.multiprocessing.get_sharing_strategy(),
            lambda torch, strategy: torch.multiprocessing.set_sharing_strategy(strategy),
        ),
        (_get_cuda, _set_cuda),
    ],
    "PIL.Image": [_attribute("MAX_IMAGE_PIXELS")],
    "PIL.ImageFile": [_attribute("LOAD_TRUNCATED_IMAGES")],
}


def capture() -> dict[str, bytes]:
    """Pickled by module, so that the receiver need not import a module that the cell never uses."""
    loaded = {name: sys.modules[name] for name in _SETTINGS if name in sys.modules}
    captured = {}
    for name, module in loaded.items():
        with contextlib.suppress(pickle.PicklingError, AttributeError):  # a notebook's own formatter, say
            captured[name] = pickle.dumps([get(module) for get, _ in _SETTINGS[name]])
    return captured


def restore(captured: dict[str, bytes]) -> None:
    for name, data in captured.items():
        Patches().when_imported(name, functools.partial(_apply, name, data))


def _apply(name: str, data: bytes) -> None:
    for (_, set_to), value in zip(_SETTINGS[name], pickle.loads(data), strict=True):
        set_to(sys.modules[name], value)


def plain_globals(module: ModuleType) -> dict[str, Any]:
    """Of one of the user's own modules, what a notebook may have set, as in `config.ROOT = ...`."""
    return {
        name: value
        for name, value in vars(module).items()
        if not name.startswith("__") and (type(value) in objects.SCALARS or issubclass(type(value), PurePath))
    }
