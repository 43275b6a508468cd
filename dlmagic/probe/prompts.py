"""`input()` and the debugger's prompt in a watched process, which takes its turn at the user with the others."""

from __future__ import annotations

import bdb
import builtins
import contextlib
import getpass
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn

from dlmagic.errors import LaunchError
from dlmagic.introspect import code
from dlmagic.system.patching import Patches, family
from dlmagic.transport import events, page
from dlmagic.transport.channel import Channel

_POLL_SECONDS = 0.005


class _Interrupted(BaseException):
    """Takes an interrupt out of pdb, which would swallow a KeyboardInterrupt and prompt again."""


class Prompts:
    def __init__(
        self, channel: Channel, invitation: events.Invitation, is_wanted: Callable[[], bool] = lambda: True
    ) -> None:
        """`is_wanted` is false once nothing will come of this process's work, so that a breakpoint is no use."""
        self._channel, self._is_wanted, self._patches = channel, is_wanted, Patches()
        self._relays = invitation.worker is not None or not invitation.detachable  # it cannot reach the user itself
        self._lock, self._depth = threading.RLock(), 0
        self._debugger: Any = None  # the last to prompt
        self._interacting = 0  # the thread that is in it
        if invitation.prompts == "skip":
            skip_breakpoints(self._patches)
        elif invitation.prompts == "ask" and channel.usable:
            self._patches.wrap(builtins, "input", lambda *args, **kwargs: self._on_input(False, *args, **kwargs))
            self._patches.wrap(getpass, "getpass", lambda *args, **kwargs: self._on_input(True, *args, **kwargs))
            _wrap_debuggers(self._patches, interaction=self._on_interaction, stop_here=_on_stop_here)
            # debugpy's hook, which a kernel has, does nothing unless its debugger is attached to this very process.
            is_debugpys = str(getattr(sys.breakpointhook, "__module__", "")).startswith(("debugpy", "pydevd"))
            if is_debugpys and (self._relays or not sys.modules["pydevd"].get_global_debugger()):
                self._patches.set(sys, "breakpointhook", sys.__breakpointhook__)

    def close(self) -> None:
        if self._debugger and _is_stepping(self._debugger) and not self._depth:
            self._debugger.set_continue()  # the next lines are not the user's
        self._debugger = None
        self._patches.undo()

    def wait_for_others(self, warn_workers: Callable[[], None]) -> None:
        """Let a prompt that is open in another process finish."""
        if not self._depth and self._channel.page.is_prompt_open:
            warn_workers()
            self._wait(lambda: not self._channel.page.is_prompt_open)

    def _wait(self, condition: Callable[[], object]) -> bool:
        """False if the run has ended first."""
        channel = self._channel
        while not condition():
            if not channel.usable or channel.page.slots[page.ORDER] != page.CARRY_ON or channel.supervisor_gone():
                return False
            time.sleep(_POLL_SECONDS)
        return True

    @contextlib.contextmanager
    def _turn(self, debugger: Any = None) -> Iterator[bool]:
        """Gives False if there will be none."""
        slots, ending = self._channel.page.slots, events.PromptClosed("done")
        with self._lock:
            self._depth += 1
            try:
                if self._depth == 1:
                    slots[page.TURN] = page.NOT_YET
                    self._channel.send(events.PromptOpened())
                    self._wait(lambda: slots[page.TURN] or not self._is_wanted())
                yield slots[page.TURN] == page.GRANTED and (self._depth > 1 or self._is_wanted())
                if debugger:
                    ending.how = "quit" if debugger.quitting else "stepping" if _is_stepping(debugger) else "done"
            except (KeyboardInterrupt, _Interrupted):
                ending.how = "interrupted"
                raise
            finally:
                self._depth -= 1
                if not self._depth:
                    self._channel.send(ending)

    def _on_input(self, is_secret: bool, original: Callable[..., str], *args: Any, **kwargs: Any) -> str:
        __tracebackhide__ = True
        if not self._channel.usable:
            return original(*args, **kwargs)
        try:
            with self._turn() as is_granted:
                if not self._relays:
                    return original(*args, **kwargs)
                if not is_granted:
                    raise EOFError("the run is ending, so nobody was asked")
                return self._ask(str(args[0] if args else kwargs.get("prompt", "Password: " * is_secret)), is_secret)
        except KeyboardInterrupt:
            if self._interacting:
                raise _Interrupted from None
            raise

    def _ask(self, prompt: str, is_secret: bool) -> str:
        shared, text, state = self._channel.page, "", page.PART
        while state == page.PART:
            shared.slots[page.ANSWER] = page.NOT_YET
            self._channel.send(events.InputWanted(prompt, is_secret))
            state = shared.slots[page.ANSWER] if self._wait(lambda: shared.slots[page.ANSWER]) else page.END_OF_INPUT
            text += shared.read_text(page.ANSWER_TEXT)
        if state == page.END_OF_INPUT:
            raise EOFError("EOF when reading a line")
        if state == page.NO_INPUT:
            what = "A breakpoint was reached" if self._interacting else "input() was called"
            raise LaunchError(f"{what}, and this front end takes no input. Remove it, or run this interactively.")
        return str(json.loads(text))

    def _on_interaction(self, original: Callable[..., None], debugger: Any, *args: Any) -> None:
        __tracebackhide__ = True
        if self._interacting == threading.get_ident() or not self._channel.usable:
            return original(debugger, *args)
        debugger.nosigint = True  # or after `continue`, an interrupt would bring the prompt back and not end the run
        try:
            with self._turn(debugger) as is_granted:
                self._debugger, self._interacting = debugger, threading.get_ident()
                try:
                    original(debugger, *args) if is_granted else _leave(debugger)
                finally:
                    self._interacting = 0
        except (KeyboardInterrupt, _Interrupted):
            _leave(debugger)
            raise KeyboardInterrupt from None


def skip_breakpoints(patches: Patches) -> None:
    """For an experiment, which has nobody to ask."""
    patches.set(sys, "breakpointhook", lambda *args, **kwargs: None)
    _wrap_debuggers(patches, interaction=lambda original, debugger, *args: _leave(debugger))


def refuse_input(*args: Any, **kwargs: Any) -> NoReturn:
    raise LaunchError("input() cannot reach the notebook from this process. Ask in the cell itself, or before it.")


def _wrap_debuggers(patches: Patches, **hooks: Callable[..., Any]) -> None:
    def wrap() -> None:
        for cls in dict.fromkeys(family(bdb.Bdb)):
            for name in hooks.keys() & vars(cls).keys():
                patches.wrap(cls, name, hooks[name])

    patches.when_imported("pdb", wrap)


def _is_stepping(debugger: Any) -> bool:
    return bool(debugger.botframe and debugger.stoplineno != -1)


def _leave(debugger: Any) -> None:
    if debugger.botframe:  # which one that looks at a traceback lacks
        debugger.breaks = {}
        debugger.set_continue()


def _on_stop_here(original: Callable[[Any, FrameType], bool], debugger: Any, frame: FrameType) -> bool:
    """Step over the probe, and all that it calls but the user's code."""
    caller: FrameType | None = frame
    while caller and not code.is_user_file(caller.f_code.co_filename):
        if code.is_own_file(caller.f_code.co_filename):
            return False
        caller = caller.f_back
    return original(debugger, frame)
