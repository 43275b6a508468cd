"""State that a notebook keeps in modules and not under its own names: random generators, torch's settings."""

from __future__ import annotations

import contextlib
import functools
import logging
import operator
import pickle
import signal
import sys
from collections.abc import Callable
from pathlib import PurePath
from types import ModuleType
from typing import Any

from dlmagic.introspect import objects
from dlmagic.introspect.walk import Walk
from dlmagic.system.patching import Patches

_Setting = tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]
# This torch lacks the setting or will not tell it, or it is a notebook's own formatter, say.
_ABSENT = (AttributeError, RuntimeError, pickle.PicklingError)


def _called(getter: str, setter: str) -> _Setting:
    return lambda module: getattr(module, getter)(), lambda module, value: getattr(module, setter)(value)


def _attribute(path: str) -> _Setting:
    """`path` may have dots."""
    owner, _, name = path.rpartition(".")
    find = operator.attrgetter(owner) if owner else lambda module: module
    return lambda module: getattr(find(module), name), lambda module, value: setattr(find(module), name, value)


def _get_determinism(torch: Any) -> Any:
    return torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()


def _get_print_options(torch: Any) -> Any:
    return dict(vars(torch._tensor_str.PRINT_OPTS))


def _get_cuda(torch: Any) -> Any:
    """Asks nothing of a CUDA that is not already initialised."""
    return (torch.cuda.current_device(), torch.cuda.get_rng_state_all()) if torch.cuda.is_initialized() else None


def _set_cuda(torch: Any, state: Any) -> None:
    if state:
        torch.cuda.init()
        torch.cuda.set_device(state[0])
        torch.cuda.set_rng_state_all(state[1])


def _loggers() -> list[logging.Logger]:
    return [
        each for each in (logging.root, *logging.root.manager.loggerDict.values()) if isinstance(each, logging.Logger)
    ]


def _file_handlers(logger: logging.Logger) -> list[logging.FileHandler]:
    """The new interpreter only adds to their files, and leaves rotating them to the kernel."""
    return [each for each in logger.handlers if isinstance(each, logging.FileHandler)]


def log_files() -> list[Any]:
    """The open files that the new interpreter's logging will add to."""
    return [handler.stream for logger in _loggers() for handler in _file_handlers(logger) if handler.stream]


def _get_logging(_: Any) -> Any:
    """Libraries add their own loggers' stream handlers again when they are imported."""
    printing = [handler for handler in logging.root.handlers if type(handler) is logging.StreamHandler]
    handlers: list[Any] = [
        ("", "stdout" if h.stream is sys.stdout else "stderr", h.level, h.formatter) for h in printing
    ]
    for logger in _loggers():
        handlers += [
            (logger.name, (h.baseFilename, "a", h.encoding), h.level, h.formatter) for h in _file_handlers(logger)
        ]
    return handlers, {
        each.name: (each.level, each.propagate) for each in _loggers() if each.level or not each.propagate
    }


def _set_logging(_: Any, state: Any) -> None:
    for name, target, level, formatter in state[0]:
        handler = logging.StreamHandler(getattr(sys, target)) if type(target) is str else logging.FileHandler(*target)
        handler.setLevel(level)
        handler.setFormatter(formatter)
        logging.getLogger(name).addHandler(handler)
    for name, (level, propagate) in state[1].items():
        logging.getLogger(name).setLevel(level)
        logging.getLogger(name).propagate = propagate


def _get_filters(warnings: Any) -> Any:
    """Libraries add the filters for their own warnings again when they are imported."""
    return [entry for entry in warnings.filters if entry[2].__module__ == "builtins"]


def _set_filters(warnings: Any, filters: Any) -> None:
    warnings.resetwarnings()
    warnings.filters.extend(filters)


_BACKEND_FLAGS = (
    "cudnn.enabled cudnn.benchmark cudnn.deterministic cudnn.allow_tf32 mkldnn.enabled mkldnn.deterministic "
    "cuda.matmul.allow_tf32 cuda.matmul.allow_fp16_reduced_precision_reduction "
    "cuda.matmul.allow_bf16_reduced_precision_reduction fp32_precision cuda.matmul.fp32_precision "
    "cudnn.fp32_precision cudnn.conv.fp32_precision cudnn.rnn.fp32_precision mkldnn.fp32_precision"
).split()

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
    "numpy": [
        (lambda numpy: numpy.geterr(), lambda numpy, modes: numpy.seterr(**modes)),
        (lambda numpy: numpy.get_printoptions(), lambda numpy, options: numpy.set_printoptions(**options)),
    ],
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
        _called("get_num_interop_threads", "set_num_interop_threads"),
        _called("get_default_device", "set_default_device"),
        _called("get_float32_matmul_precision", "set_float32_matmul_precision"),
        _called("is_anomaly_enabled", "set_anomaly_enabled"),
        _called("is_warn_always_enabled", "set_warn_always"),
        (_get_determinism, lambda torch, state: torch.use_deterministic_algorithms(state[0], warn_only=state[1])),
        (_get_print_options, lambda torch, options: vars(torch._tensor_str.PRINT_OPTS).update(options)),
        _attribute("utils.deterministic.fill_uninitialized_memory"),
        *(_attribute(f"backends.{flag}") for flag in _BACKEND_FLAGS),
    ],
    "torch.backends.cuda": [
        _called(f"{kind}_sdp_enabled", f"enable_{kind}_sdp") for kind in ("flash", "mem_efficient", "math", "cudnn")
    ],
    "PIL.Image": [_attribute("MAX_IMAGE_PIXELS")],
    "PIL.ImageFile": [_attribute("LOAD_TRUNCATED_IMAGES")],
}


def capture() -> dict[str, dict[int, bytes]]:
    """Pickled by module, so that the receiver need not import a module that the cell never uses."""
    captured: dict[str, dict[int, bytes]] = {name: {} for name in _SETTINGS if name in sys.modules}
    for name, values in captured.items():
        for position, (get, _) in enumerate(_SETTINGS[name]):
            with contextlib.suppress(*_ABSENT):
                values[position] = pickle.dumps(get(sys.modules[name]))
    return captured


def restore(captured: dict[str, dict[int, bytes]]) -> None:
    for name, values in captured.items():
        Patches().when_imported(name, functools.partial(_apply, name, values))


def _apply(name: str, values: dict[int, bytes]) -> None:
    """Only what differs is set: some settings can be set only once, and some install a mode."""
    for position, data in values.items():
        (get, set_to), module = _SETTINGS[name][position], sys.modules[name]
        with contextlib.suppress(*_ABSENT):
            if pickle.dumps(get(module)) == data:
                continue
        set_to(module, pickle.loads(data))


def signal_handlers() -> dict[int, Any]:
    """Those that are the user's own code. Libraries install theirs again."""
    handlers = {int(number): signal.getsignal(number) for number in signal.valid_signals() if number < signal.NSIG}
    return {number: each for number, each in handlers.items() if callable(each) and Walk({"": each}, 50).user_code()}


def plain_globals(module: ModuleType) -> dict[str, Any]:
    """Of one of the user's own modules, what a notebook may have set, as in `config.ROOT = ...`."""
    return {
        name: value
        for name, value in vars(module).items()
        if not name.startswith("__") and (type(value) in objects.SCALARS or issubclass(type(value), PurePath))
    }
