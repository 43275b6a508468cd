"""A place for the panel among a cell's outputs, which survives `clear_output` and knows how much has been printed."""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from typing import Any

from dlmagic.system.patching import Patches

Bundle = dict[str, Any]
BLANK: Bundle = {"text/plain": ""}  # an output cannot be removed, only emptied
_OUTPUTS = ("stream", "display_data", "execute_result", "error")
_LINES_OF_A_PICTURE = 15
_RESTLESS_SECONDS = 5.0  # between clears
# The most times that the place is taken again, and in how long. The server drops output past 1,000 messages a second.
_BURST, _BURST_SECONDS = 10, 0.2


class CellOutput:
    """Overhears the kernel's messages for the running cell, whichever process or thread they come from.

    The place is two displays, since a front end draws only one kind of data from each. With `reserve`, it is taken
    before the cell's first output.
    """

    def __init__(self, shell: Any, reserve: bool) -> None:
        self.lines = 0  # that the cell has on the page
        self.is_restless = False  # it clears so often that widgets would never finish drawing
        self._publisher, self._pid, self._patches = shell.display_pub, os.getpid(), Patches()
        self._ids = [uuid.uuid4().hex for _ in range(2)]
        self._bundles = [BLANK, BLANK] if reserve else []
        self._on_page: list[Bundle] = []
        self._lock = threading.RLock()
        self._waiting_clear: Callable[[], object] | None = None
        self._cleared_at, self._is_mid_line = float("-inf"), False
        self._placed_at = deque([float("-inf")] * _BURST, maxlen=_BURST)
        self._capturing: set[str] = set()  # Output widgets that are taking the cell's messages
        self._parent = getattr(self._publisher, "parent_header", {})  # a capturing publisher has none
        self._cell = self._parent.get("msg_id")
        if self._cell:
            self._patches.wrap(self._publisher.session, "send", self._send)

    @property
    def is_on_page(self) -> bool:
        return bool(self._on_page)

    def show(self, notice: Bundle, panel: Bundle) -> None:
        with self._lock:
            self._bundles = [notice, panel]
            self._bring_page_up_to_date()

    def _bring_page_up_to_date(self) -> None:
        if self._capturing:  # that widget would take these messages too
            return
        before, self._on_page = self._on_page, self._bundles
        for position, bundle in enumerate(self._bundles):
            if before and bundle == before[position]:
                continue
            transient, publisher = {"display_id": self._ids[position]}, self._publisher
            if self._parent:  # `publish` would wait for the thread that sends prints, which may wait for the lock
                kind, content = "update_" * bool(before) + "display_data", {"data": bundle, "metadata": {}}
                publisher.session.send(publisher.pub_socket, kind, {**content, "transient": transient}, self._parent)
            else:
                publisher.publish(bundle, transient=transient, update=bool(before))

    def append(self, bundle: Bundle) -> str:
        """Put an output below all that the cell has shown so far, and return its id."""
        self._publisher.publish(bundle, transient={"display_id": (display_id := uuid.uuid4().hex)})
        return display_id

    def empty(self, display_id: str) -> None:
        self._publisher.publish(BLANK, transient={"display_id": display_id}, update=True)

    def close(self, keep_page: bool) -> None:
        """Stop overhearing. With `keep_page`, a clear that is still waiting is dropped: it would take the report."""
        if self._cell and self._pid == os.getpid() and keep_page:
            for stream in (sys.stdout, sys.stderr):
                if hasattr(stream, "pub_thread"):  # the kernel's own
                    stream.flush()
        with self._lock:
            self._cell, clear, self._waiting_clear = None, self._waiting_clear, None
            self._capturing.clear()
            self._patches.undo()
            if clear and not keep_page:
                clear()

    def _send(self, send: Callable[..., Any], socket: Any, message: Any, *args: Any, **kwargs: Any) -> Any:
        pass_on = functools.partial(send, socket, message, *args, **kwargs)
        if isinstance(message, dict):
            kind, content, parent = message.get("msg_type"), message.get("content"), message.get("parent_header")
        else:
            given = dict(zip(("content", "parent"), args, strict=False)) | kwargs
            kind, content, parent = message, given.get("content"), given.get("parent")
        is_the_cells = isinstance(parent, dict) and parent.get("header", parent).get("msg_id") == self._cell
        if not (self._cell and is_the_cells and isinstance(content, dict)) or self._pid != os.getpid():
            return pass_on()
        with self._lock:
            if kind == "comm_msg":
                sent = pass_on()
                self._note_capture(content)
                return sent
            if self._capturing or (content.get("transient") or {}).get("display_id") in self._ids:
                pass
            elif kind == "clear_output" and content.get("wait"):
                self._waiting_clear = pass_on  # held here, or the panel's next message would set it off
                return None
            elif kind == "clear_output":
                self._waiting_clear = None
                self._note_clear()
            elif kind in _OUTPUTS:
                self._make_way()
                self.lines += _lines_of(content)
                self._is_mid_line = kind == "stream" and not str(content.get("text")).endswith("\n")
            return pass_on()

    def _note_capture(self, content: dict[str, Any]) -> None:
        data = content.get("data")
        state = data.get("state") if isinstance(data, dict) else None
        if isinstance(state, dict) and "msg_id" in state:
            change = self._capturing.add if state["msg_id"] == self._cell else self._capturing.discard
            change(content.get("comm_id", ""))
            if self._on_page:
                self._bring_page_up_to_date()

    def _note_clear(self) -> None:
        now = time.monotonic()
        self.is_restless |= now - self._cleared_at < _RESTLESS_SECONDS
        self.lines, self._on_page, self._cleared_at, self._is_mid_line = 0, [], now, False

    def _make_way(self) -> None:
        """An output of the cell's is about to go."""
        if clear := self._waiting_clear:
            self._waiting_clear = None
            clear()
            self._note_clear()
        is_missing, now = self._bundles and not self.is_on_page, time.monotonic()
        if is_missing and not self._is_mid_line and now - self._placed_at[0] > _BURST_SECONDS:
            self._placed_at.append(now)
            self._bring_page_up_to_date()


def _lines_of(content: dict[str, Any]) -> int:
    data = content.get("data") or {}
    if any(kind.startswith("image/") for kind in data):
        return _LINES_OF_A_PICTURE
    if "text" in content:
        return str(content["text"]).count("\n")
    return "\n".join(map(str, content.get("traceback") or [data.get("text/plain", "")])).count("\n") + 1
