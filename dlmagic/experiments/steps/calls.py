"""The tree of the calls that a fetch made, and the steps that are worth showing of it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from dlmagic.experiments.steps.sites import Site
from dlmagic.record.faults import Frame
from dlmagic.record.steps import Step

Kind = Literal[
    "fetch",  # a dataset's own
    "listed",  # one of a pipeline's
    "transform",  # another callable object
    "function",  # that a library holds
    "own",  # another function of the user's
    "plain",  # any other call, or an operation
]
Makers = dict[str, int]  # for each aspect of a value's form, the number of the call that made it so
_LEAST_SECONDS, _LEAST_SHARE = 1e-4, 0.03  # for what is shown only because it takes time
_MOST_STEPS = 40


@dataclass(eq=False)
class Call:
    """All the calls of one callable from one place. Its step has the first's values, or those of one that raised."""

    step: Step
    kind: Kind
    site: Site | None = None
    number: int = 0
    parent: int = -1
    children: dict[Any, Call] = field(default_factory=dict)
    before: float = 0.0  # seconds in its parent's own code, since the call before
    after: float = 0.0  # seconds in its own code, since its last child
    files_before: list[str] = field(default_factory=list)  # that its parent's own code opened
    makers: Makers = field(default_factory=dict)  # of its input
    makes_data: bool = False
    failure: int = 0  # the id of the error that left it
    is_running: bool = False
    is_busy: bool = False  # it is called so often that it is no longer watched
    is_open: bool = False  # its children are shown in its place

    def walk(self) -> Iterator[Call]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    @property
    def times(self) -> list[float]:
        return [each for call in self.walk() for each in (call.step.seconds, call.before, call.after)]

    @times.setter
    def times(self, times: list[float]) -> None:
        for n, call in enumerate(self.walk()):
            call.step.seconds, call.before, call.after = times[3 * n : 3 * n + 3]


def _least(root: Call) -> float:
    return max(_LEAST_SECONDS, _LEAST_SHARE * root.step.seconds)


def _is_step(call: Call, root: Call) -> bool:
    step, is_held = call.step, call.kind in ("listed", "transform", "function") and call.step.gave != "generator"
    matters = is_held or call.makes_data or step.files or step.seconds >= _least(root)
    return bool(call.is_open or step.error or (matters and not call.is_busy))


def _is_still_step(call: Call, root: Call) -> bool:
    """Of a pruned tree that may have been timed again: a call may have been slow only the first time."""
    return bool(call.step.calls) and _is_step(call, root)


def prune(root: Call) -> None:
    """Decide which calls are steps. The others are left with no `calls`, and count as their parents' own code."""

    is_step = functools.partial(_is_step, root=root)

    def visit(call: Call) -> None:
        for child in call.children.values():
            visit(child)
        inside = {each.kind for each in call.walk() if each is not call and is_step(each)}
        opens = {"listed"} if call.kind == "listed" else {"listed", "transform", "fetch"}
        call.is_open = call is root or bool(inside & opens) or (call.kind == "fetch" and bool(inside))

    def trim(call: Call) -> None:
        kept = [child for child in call.children.values() if is_step(child)]
        if len(kept) == 1 and kept[0].kind in ("own", "function") and call.kind != "listed":
            kept[0].is_open |= sum(map(is_step, kept[0].children.values())) > 1  # it is the whole of the work
        kept = sorted(kept, key=lambda child: (not child.step.error, -child.step.seconds))[:_MOST_STEPS]
        for child in call.children.values():
            child.step.calls *= child in kept
            if child.is_open:
                trim(child)

    visit(root)
    trim(root)


def shown(call: Call) -> Iterator[Call]:
    """The steps of a pruned tree, and the calls that were opened for them."""
    for child in call.children.values():
        if child.step.calls:
            yield child
            yield from shown(child) if child.is_open else ()


def made_by(root: Call, makers: Makers) -> dict[str, str]:
    """The same, with the name of the step that each of those calls is, or is a part of."""
    names = {each.number: call.step.name for call in shown(root) if not call.is_open for each in call.walk()}
    made = {aspect: names[maker] for aspect, maker in sorted(makers.items(), key=lambda e: e[1]) if maker in names}
    if "axes" in made and made["axes"] in (made.get("type"), made.get("channels")):  # then it is not news
        del made["axes"]
    return made


def steps_of(root: Call) -> list[Step]:
    """In order. Time between them is a step too where it counts, and what is left of it comes last."""
    least = _least(root)
    steps = [s for s in _steps(root, root) if not s.is_own_code or s.seconds >= least or s.files or s.error or s.gave]
    rest = root.step.seconds - sum(step.seconds for step in steps)
    return steps + [Step("the code between the steps", seconds=rest, is_own_code=True)] * (
        rest >= least and not root.failure
    )


def cut_short(begun: dict[int, Call], ending: str, where: Frame | None) -> list[Step]:
    """The steps of a fetch whose process has gone, from its reports of each call."""
    for number, call in begun.items():
        if call.parent in begun:
            begun[call.parent].children[number] = call
        if call.is_running:
            call.failure, call.step.error, call.step.where = 1, ending, where or call.step.where
    prune(begun[0])
    return steps_of(begun[0])


def _steps(call: Call, root: Call) -> Iterator[Step]:
    own, children = Step(call.step.name, is_own_code=True), call.children.values()
    for child in children:
        own.seconds, own.files = own.seconds + child.before, own.files + child.files_before
        if not _is_still_step(child, root):
            own.seconds += child.step.seconds
            if child.is_busy and child.site and child.site.loop:
                own.name, own.where = child.site.loop, child.step.where
            continue
        if own.files:  # it has read what the next step is given
            own.gave, own.drawings = child.step.given, child.step.given_drawings
        yield own
        yield from (
            _steps(child, root)
            if child.is_open
            else [dataclasses.replace(child.step, made_by=made_by(root, child.makers))]
        )
        own = Step(call.step.name, is_own_code=True)
    placed = {path for child in children for path in (*child.files_before, *child.step.files)}
    own.seconds, own.files = (
        own.seconds + call.after,
        own.files + [each for each in call.step.files if each not in placed],
    )
    if call.failure and not any(each.failure == call.failure and each.step.calls for each in children):
        own.error, own.where = call.step.error, call.step.where
    # The name of a function that was opened would otherwise be nowhere.
    if own.files or call.kind in ("own", "function") or not any(_is_still_step(each, root) for each in children):
        own.gave, own.drawings = call.step.gave, call.step.drawings
    yield own
