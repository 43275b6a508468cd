"""Watches one fetch and builds the tree of its calls. Later fetches, from the same random state, only time those."""

from __future__ import annotations

import builtins
import contextlib
import functools
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import perf_counter
from types import FrameType
from typing import Any

from dlmagic.experiments.steps import calls, members, outlines, sites
from dlmagic.experiments.steps.calls import Call
from dlmagic.experiments.steps.members import Members
from dlmagic.experiments.steps.notes import Notes
from dlmagic.experiments.steps.sites import Site
from dlmagic.experiments.trace import files, instrument
from dlmagic.introspect import pipelines
from dlmagic.introspect.walk import Walk
from dlmagic.record.steps import Step
from dlmagic.system.patching import Patches

Prepare = Callable[[], Callable[[], Any]]  # gives the function to watch; it may start a stream, or skip ahead
Keywords = dict[str, Any]
_MOST_CALLS, _MOST_CHILDREN, _DEEPEST = 400, 100, 16
_BUSY_CALLS, _BUSY_SECONDS = 64, 0.012  # so many calls from one site within that time, and it is left alone


@dataclass
class _Running:
    call: Call
    callee: Any
    is_opaque: bool  # nothing inside it is watched
    since: float = 0.0  # when it began, or its last child ended
    files: list[str] = field(default_factory=list)  # opened since then
    turns: Counter[int] = field(default_factory=Counter)  # of members that are listed twice


class Watcher:
    def __init__(self, roots: dict[str, Any], name: str, notes: Notes) -> None:
        """`name` is what the fetch as a whole is called."""
        self.root, self.notes = Call(Step(name), "fetch"), notes
        self.result: Any = None
        self.error: BaseException | None = None
        self.members = Members(functools.partial(self._through, None))
        self._roots, self._stack = roots, list[_Running]()
        self._thread, self._paused, self._count = threading.get_ident(), 0.0, 0
        self._repeats: Counter[Call] | None = None  # while it is only timing
        self._rates: dict[int, tuple[int, float]] = {}  # by site: its calls, and when the latest round of them began
        self._busy: set[int] = set()

    def watch(self, prepare: Prepare) -> Watcher:
        try:
            with self._watching(None):
                self.result = self._call(self.root, None, prepare(), (), {})
        except BaseException as error:
            self.error = error
            self.notes.error(self.root, None, None, error)
        calls.prune(self.root)
        return self

    def watch_whole(self, function: Any, argument: Any) -> Step:
        """One call with nothing inside it watched, so that its first time is its true one."""
        with contextlib.suppress(Exception):
            self._call(self.root, None, function, (argument,), {})
        return self.root.step

    def time(self, prepare: Prepare, only: frozenset[Site]) -> list[float] | None:
        """Fetch again, watching only the steps. Returns the tree's times, or None if it went another way."""
        first, self._repeats = self.root.times, Counter()
        self.root.times = [0.0] * len(first)
        try:
            with self._watching(only):
                self._call(self.root, None, prepare(), (), {})
            is_same = all(self._repeats[call] == call.step.calls for call in calls.shown(self.root))
            return self.root.times if is_same else None
        finally:
            self.root.times = first

    @contextlib.contextmanager
    def _watching(self, only: frozenset[Site] | None) -> Iterator[None]:
        # For good, since a generator or a closure may outlive the fetch.
        vars(builtins).update({sites.WATCH: self._at_site, sites.OPERATORS: sites.operators})
        patches, walk = Patches(), Walk(self._roots)
        patches.on_undo(self.members.patches.undo)
        try:
            self.members.add(walk)
            if self._repeats is None:
                patches.set(files.audit(), "listener", self._on_open)
            with instrument.instrumented(walk.functions, sites.compiler(only)):
                yield
        finally:
            patches.undo()

    def _on_open(self, path: str) -> None:
        if self._stack and len(self._stack[-1].files) < 4096:
            self._stack[-1].files.append(path)

    def _at_site(self, number: int, callee: Any) -> Any:
        if number in self._busy or not self._stack or self._stack[-1].is_opaque:
            return callee
        if self._repeats is None and self._has_become_busy(number):
            return callee
        callee = members.original(callee)

        def watched(*args: Any, **kwargs: Any) -> Any:
            caller = None if sites.is_operator(callee) or pipelines.is_users(callee) else sys._getframe(1)
            return self._through(sites.sites[number], callee, callee, args, kwargs, caller)

        return watched

    def _has_become_busy(self, number: int) -> bool:
        count, since = self._rates.get(number, (0, self._clock()))
        self._rates[number] = (count + 1, since) if count < _BUSY_CALLS else (0, self._clock())
        if count == _BUSY_CALLS and self._clock() - since < _BUSY_SECONDS:
            self._busy.add(number)
            for call in self.root.walk():
                call.is_busy |= call.site is sites.sites[number]
        return number in self._busy

    def _through(
        self,
        site: Site | None,
        callee: Any,
        function: Any,
        args: Any,
        kwargs: Keywords,
        caller: FrameType | None = None,
    ) -> Any:
        running, began, call = self._stack[-1] if self._stack else None, perf_counter(), None
        is_seen = running and not site and running.callee is callee  # a member that a site calls comes here twice
        if running and not running.is_opaque and not is_seen and threading.get_ident() == self._thread:
            call = self._find(running, site, callee, args)
            self._paused += perf_counter() - began
        if not call:
            return sites.call_from(caller, function, args, kwargs)
        return self._call(call, callee, function, args, kwargs, caller)

    def _find(self, running: _Running, site: Site | None, callee: Any, args: Any) -> Call | None:
        is_object, parent, position = pipelines.is_callable_object(callee), running.call, None
        if site and is_object and id(callee) not in self.members.by_id and pipelines.steps_held_by(callee):
            self.members.add_pipeline(callee, site.name)  # it may have been made only now
        member = self.members.by_id.get(id(callee))
        if member and member.positions:
            position = member.positions[running.turns[id(callee)] % len(member.positions)]
            running.turns[id(callee)] += 1
        name = member.label if member and not site else "" if is_object else getattr(callee, "__name__", "")
        call = parent.children.get(key := (site, type(callee), name, position))
        if self._repeats is not None:
            return call if call and call.step.calls else None
        is_full = self._count >= _MOST_CALLS and not member and parent.kind != "fetch"
        if not call and not is_full and len(parent.children) < _MOST_CHILDREN and len(self._stack) <= _DEEPEST:
            self._count += 1
            step, kind = self.notes.identify(site, callee, args, member, position)
            call = parent.children[key] = Call(step, kind, site, self._count, parent.number)
        return call

    def _call(
        self, call: Call, callee: Any, function: Any, args: Any, kwargs: Keywords, caller: FrameType | None = None
    ) -> Any:
        outer, running, given = self._stack[-1] if self._stack else None, _Running(call, callee, not call.is_open), None
        if self._repeats is not None:
            self._repeats[call] += 1
        else:
            with self._noting():
                is_librarys = pipelines.is_callable_object(callee) and not pipelines.is_users(callee)
                running.is_opaque = is_librarys and not pipelines.steps_held_by(callee)
                call.step.calls, given = call.step.calls + 1, outlines.input_of(function, args, kwargs)
                self.notes.began(call, given)
        self._stack.append(running)
        result, failure, began = None, None, self._clock()
        running.since = began
        try:
            result = sites.call_from(caller, function, args, kwargs)
            return result
        except BaseException as error:
            failure = error if not outer or not isinstance(error, StopIteration) else None
            raise
        finally:
            now = self._clock()
            self._stack.pop()
            call.step.seconds, call.after = call.step.seconds + now - began, call.after + now - running.since
            if outer:
                call.before, outer.since = call.before + began - outer.since, now
            if self._repeats is None:
                with self._noting():
                    named = files.asked_for(function, list(args), result)  # which covers native code
                    self.notes.files(call, [*running.files, *named], outer.files if outer else [])
                    if failure:
                        self.notes.error(call, callee, given, failure)
                    else:
                        self.notes.returned(call, given, result)

    def _clock(self) -> float:
        return perf_counter() - self._paused

    @contextlib.contextmanager
    def _noting(self) -> Iterator[None]:
        """For the watcher's own work. Its time, its calls and its files do not count, nor are its errors the user's."""
        began, stack, self._stack = perf_counter(), self._stack, []
        try:
            yield
        except Exception as bug:
            self.notes.bug = bug
        finally:
            self._stack, self._paused = stack, self._paused + perf_counter() - began
