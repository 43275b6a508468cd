"""Which samples a trace takes, and how it gets to each."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from dlmagic.experiments import pool
from dlmagic.experiments.replay import plan
from dlmagic.experiments.subject import Subject
from dlmagic.introspect import origins
from dlmagic.probe.checks.snapshots import Snapshot

_SEVERAL = 8


@dataclass
class Request:
    index: Any = None  # None for several
    draws: int = 0
    timeout: float = 0.0
    states: dict[str, Any] = field(default_factory=dict)  # of the global generators; a fork reseeds `random`
    failure: Snapshot | None = None  # the worker's, whose batches lead up to a failure
    in_fetch: bool = False  # it was that index that failed, and not its batch
    in_worker: bool = False  # the loader's worker_init_fn must run first


class Source:
    def __init__(self, subject: Subject, request: Request, sampler: Any) -> None:
        """`sampler` is the loader's sampler of batches, or of indices, if those may be more than positions."""
        self._subject, self._request, self._sampled = subject, request, list[Any]()
        self._stream: Iterator[Any] | None = None
        self.batch_size = subject.batch_size or 1
        if sampler is not None and not request.failure:
            states = subject.states()
            with contextlib.suppress(Exception):  # positions will do
                first = list(itertools.islice(sampler, 1 if subject.batch_size else _SEVERAL))
                self._sampled = list(first[0]) if subject.batch_size else first
                self.batch_size = len(self._sampled) if subject.batch_size else 1
            subject.set_states(states)

    def indices(self) -> list[Any]:
        """For a failure, this also fetches what its worker had fetched before."""
        subject, request = self._subject, self._request
        if request.failure:
            if subject.stream:
                return [request.index or 0]
            batch = plan.lead_up_to(subject, request.failure)
            plain = [*map(origins.plain_index, batch)]
            for index in batch[: plain.index(request.index)] if request.in_fetch and request.index in plain else ():
                subject.fetch(index)
            return [batch[plain.index(request.index)]] if request.in_fetch and request.index in plain else batch
        if request.index is not None or self._sampled:
            return self._sampled[:_SEVERAL] if request.index is None else [request.index]
        length = None if subject.stream else subject.length
        return sorted({n * length // _SEVERAL for n in range(_SEVERAL)}) if length else list(range(_SEVERAL))

    def prepare(self, index: Any) -> Callable[[], Any]:
        """A function that fetches it. A stream goes on from the sample before, so that it is read only once."""
        return self.restart(index) if self._stream is None else functools.partial(next, self._stream)

    def restart(self, index: Any) -> Callable[[], Any]:
        if not self._subject.stream:
            return self._subject.prepare(index)
        stream = self._stream = itertools.chain.from_iterable([self._subject.dataset])  # __iter__ is part of a fetch
        for _ in _showing_life(itertools.islice(stream, index)):
            pass
        return functools.partial(next, stream)

    def neighbours(self, taken: list[Any]) -> Iterator[Any]:
        """Further samples for the batch of those."""
        subject, length = self._subject, self._subject.length or 0
        if self._stream is not None:
            return _showing_life(self._stream)
        later = ((taken[0] + n) % length for n in range(length if type(taken[0]) is int else 0))
        known = [*map(origins.plain_index, taken)]
        others = (index for index in self._sampled or later if origins.plain_index(index) not in known)
        return _showing_life(map(subject.fetch, others))


def _showing_life(samples: Iterator[Any]) -> Iterator[Any]:
    """The time limit is for each of them."""
    told = perf_counter()
    for sample in samples:
        if perf_counter() - told > 0.01:
            pool.send_interim(None)
            told = perf_counter()
        yield sample
