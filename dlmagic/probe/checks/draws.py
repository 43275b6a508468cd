"""Which random generators a fetch draws from, and whether their numbers repeat."""

from __future__ import annotations

import functools
import random
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dlmagic.introspect import arrays
from dlmagic.introspect.generators import get_state, global_generators, held_generators
from dlmagic.introspect.walk import Walk
from dlmagic.record.state import Draws

_TWISTER_WORDS = 624
_MAX_TWISTS = 2048


@dataclass
class Reading:
    """A state reduced to what comparisons need."""

    digest: str
    seed: Any = None  # stays the same while numbers are drawn, where the algorithm has such a part
    words: Any = None  # a Mersenne Twister has none, so its words are kept

    @classmethod
    def of(cls, generator: Any) -> Reading:
        state = get_state(generator)
        if type(state) is bytes:
            return cls(f"{arrays.digest(np.frombuffer(state, np.uint8)):08x}", state[:8])
        if type(state) is tuple:
            return cls(f"{hash(state[1]) & 0xFFFFFFFFFFFF:x}", words=state[1][:_TWISTER_WORDS])
        inner = state["state"]
        if state["bit_generator"] == "MT19937":
            return cls(f"{arrays.digest(inner['key']):08x}{inner['pos']:x}", words=inner["key"])
        digest = arrays.digest(np.frombuffer(repr(inner).encode(), np.uint8))
        return cls(f"{digest:08x}{state.get('buffer_pos', '')}", repr(inner.get("inc", inner.get("key"))))

    def leads_to(self, later: Reading) -> bool:
        """Whether drawing numbers, with no new seed, gets from this state to the later one."""
        if self.words is None or later.words is None:
            return bool(self.seed == later.seed)
        if np.array_equal(self.words, later.words):
            return True
        target = _twister(later.words, 0).random_raw(2)[1]
        clone, twists = _twister(self.words, _TWISTER_WORDS), 4
        while twists <= _MAX_TWISTS:
            if target in clone.random_raw(twists * _TWISTER_WORDS)[1::_TWISTER_WORDS]:
                return True
            twists *= 4
        return False


@functools.cache
def _scratch_twister() -> Any:
    return np.random.MT19937(0)


def _twister(words: Any, position: int) -> Any:
    twister = _scratch_twister()
    twister.state = {"bit_generator": "MT19937", "state": {"key": np.asarray(words, np.uint32), "pos": position}}
    return twister


@dataclass
class _Trail:
    """One generator's state at the start of an epoch, after each of the first samples, and at a later time."""

    draws: Draws
    readings: list[Reading] = field(default_factory=list)
    from_start: bool = True
    judged: int = 0


class DrawWatch:
    """Follows the generators of one fetcher through one epoch."""

    CLOSE_READINGS = 5

    def __init__(self, walk: Walk, inherited: dict[str, str]) -> None:
        self._inherited = inherited
        self._trails: dict[str, _Trail] = {}
        self._read(walk, from_start=True)

    def observe(self, walk: Walk, include_global: bool = True) -> None:
        self._read(walk, from_start=False, include_global=include_global)

    def _read(self, walk: Walk, from_start: bool, include_global: bool = True) -> None:
        found = [(node.path, node.holder, node.value) for node in held_generators(walk)]
        found += [(name, "", generator) for name, generator in global_generators().items() if include_global]
        for path, holder, generator in found:
            trail = self._trails.setdefault(path, _Trail(Draws(path, type_name(generator), holder), [], from_start))
            if len(trail.readings) < self.CLOSE_READINGS or len({r.digest for r in trail.readings[1:]}) == 1:
                trail.readings[self.CLOSE_READINGS :] = []
                trail.readings.append(Reading.of(generator))

    def report(self) -> list[Draws]:
        for trail in self._trails.values():
            if trail.judged != (digests := hash(tuple(reading.digest for reading in trail.readings))):
                trail.judged = digests
                self._judge(trail)
        return [trail.draws for trail in self._trails.values() if trail.draws.stream]

    def _judge(self, trail: _Trail) -> None:
        draws, readings = trail.draws, trail.readings
        steps = [(a, b) for a, b in zip(readings, readings[1:], strict=False) if a.digest != b.digest]
        if not steps:
            return
        first, after_first = steps[0]
        moved_at_once = trail.from_start and readings[0].digest != readings[1].digest
        seeded_in_fetch = not trail.from_start or not first.leads_to(after_first)
        later = steps[1:] if trail.from_start else steps
        draws.per_sample = len(steps) > moved_at_once
        draws.reseeded = seeded_in_fetch and bool(later) and not later[0][0].leads_to(later[0][1])
        draws.stuck = seeded_in_fetch and moved_at_once and len(steps) == 1 and len(readings) > 3
        if seeded_in_fetch:
            start = after_first if trail.from_start else first
            draws.seeded_in = "fetch"
            draws.stream = (
                f"{start.seed!r}"[-40:] if start.words is None else f"{arrays.digest(np.asarray(start.words)):x}"
            )
        else:
            draws.seeded_in = "parent" if self._inherited.get(draws.path) == first.digest else "init"
            draws.stream = first.digest


def type_name(generator: Any) -> str:
    if isinstance(generator, random.Random):
        return "random.Random"
    if isinstance(generator, np.random.Generator):
        return "numpy.random.Generator"
    return "numpy.random.RandomState" if isinstance(generator, np.random.RandomState) else "torch.Generator"
