"""Building, in the kernel, the like of an exception that was raised in another process."""

from __future__ import annotations

import ast
import builtins
import contextlib
import dataclasses
import importlib
import linecache
import sys
from types import TracebackType
from typing import Any

from dlmagic.record.faults import Error, Failure, Frame
from dlmagic.record.model import Worker
from dlmagic.transport.events import PackedException

_PLUMBING = ("torch/utils/data/", "multiprocessing/", "selectors.py", "torch/_utils.py", "stateful_dataloader/")


def _join(outer: list[Frame], inner: list[Frame]) -> list[Frame]:
    """The loop's frames and then a worker's, without torch's plumbing between them."""
    outer, inner = list(outer), list(inner)
    while outer and outer[-1].is_in(*_PLUMBING):
        outer.pop()
    while len(inner) > 1 and inner[0].is_in("/worker.py", "_utils/fetch.py", "multiprocessing/") and not inner[0].user:
        inner.pop(0)
    return outer + inner


def through_the_loop(cell_error: Error, failure: Failure) -> Error:
    """torch raises a copy of a worker's error, made from text. This is the original, below the loop's own frames."""
    return dataclasses.replace(failure.error, frames=_join(cell_error.frames, failure.error.frames))


def with_last_words(cell_error: Error, worker: Worker) -> Error:
    """torch says only that a worker has gone. Add the error that ended it, or where it crashed."""
    cause = worker.failure.error if worker.failure and not worker.signal else None
    frames = _join(cell_error.frames, worker.crash)
    return dataclasses.replace(cell_error, frames=frames, cause=cause, link="cause" if cause else "")


def rebuild(error: Error, packed: PackedException | None) -> BaseException:
    exception = _instance(error, packed or PackedException(error.type, error.message))
    if error.cause:
        cause = rebuild(error.cause, None)
        exception.__context__ = cause
        exception.__cause__ = cause if error.link == "cause" else None
        exception.__suppress_context__ = error.link != "context"
    return exception.with_traceback(traceback_of(error.frames))


def traceback_of(frames: list[Frame]) -> TracebackType | None:
    """Real frames of stand-in code. tblib's would not do: IPython 9 quotes a cell from its function's first line."""
    trace = None
    for frame in reversed(frames):
        first = min(frame.first_line or _first_line(frame), frame.line) or 1
        stub = compile("\n" * (frame.line - first) + "raise Exception", frame.file, "exec")
        stub = stub.replace(co_firstlineno=first, co_name=frame.function.rpartition(".")[2])
        if hasattr(stub, "co_qualname"):
            stub = stub.replace(co_qualname=frame.function)
        try:
            exec(stub, {})
        except Exception as raised:
            made: Any = raised.__traceback__
            trace = TracebackType(trace, made.tb_next.tb_frame, made.tb_next.tb_lasti, max(frame.line, 1))
    return trace


def _first_line(frame: Frame) -> int:
    """A crash dump gives only the current line. This is where the code around it begins."""
    first = 1
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse("".join(linecache.getlines(frame.file)))) if frame.cell is not None else ():
            if isinstance(node, ast.FunctionDef | ast.Lambda) and node.lineno <= frame.line <= (node.end_lineno or 0):
                first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return first if frame.cell is not None else frame.line


def _find_class(error: Error, qualname: str) -> type[BaseException] | None:
    """Only the standard library is imported for this: importing the user's modules would change the kernel."""
    found: Any = sys.modules.get(error.module)
    with contextlib.suppress(Exception):
        if found is None and error.module.partition(".")[0] in sys.stdlib_module_names:
            found = importlib.import_module(error.module)
        for name in qualname.split("."):
            found = getattr(found, name)
        if issubclass(found, BaseException):
            return found
    return None


def _instance(error: Error, packed: PackedException) -> BaseException:
    message, cls = packed.message, _find_class(error, packed.qualname)
    listed = packed.arguments
    arguments = (message,) if listed is None else tuple(tuple(a) if isinstance(a, list) else a for a in listed)
    bases = [cls, *(getattr(builtins, name, None) for name in error.bases), Exception]
    stand_in = {"__module__": error.module, "__str__": lambda self: message}
    for base, as_is in [(cls, True), *((base, False) for base in bases)]:
        with contextlib.suppress(Exception):
            candidate: Any = base if as_is else type(error.type, (base,), stand_in)  # type: ignore[arg-type]
            if as_is and error.module == "builtins":
                exception = candidate(*arguments)
            else:  # its own constructor may want other arguments, or do anything
                exception = candidate.__new__(candidate, *arguments)
                exception.args = arguments
            vars(exception).update(packed.attributes)
            if isinstance(exception, BaseException) and str(exception) == message:
                return exception
    return RuntimeError(error.summary)
