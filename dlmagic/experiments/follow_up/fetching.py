"""After a failed fetch: does it fail for this sample, for all, at random, or only with workers? And on what?"""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from dlmagic.experiments import pool
from dlmagic.experiments.follow_up import circling, stepping, trial
from dlmagic.experiments.follow_up.scene import Brief, Scene
from dlmagic.experiments.pool import Fault
from dlmagic.experiments.replay import plan
from dlmagic.experiments.subject import as_worker
from dlmagic.experiments.trace import comparison, reading, values
from dlmagic.experiments.trace.recording import Evaluation, Recording
from dlmagic.introspect import origins
from dlmagic.record.follow_up import Attempt, FollowUp, Scope, Trace, Value
from dlmagic.record.model import PLAIN_SAMPLERS

_REPEATS, _REPEAT_SECONDS = 16, 0.2
_MOST_OTHERS, _OTHERS_SECONDS = 2000, 0.5
_ENOUGH_FAILURES = 48
_ENOUGH_DEATHS = 3  # each costs a new process, or a wait


class _Enough(Exception):
    pass


def examine(brief: Brief, error: BaseException, scratch: str, send: Callable[[FollowUp], None]) -> None:
    """The job. It sends all that it knows after each stage, since it may be ended at any moment."""
    if not (scene := Scene.find(brief, error, scratch)):
        return
    facts = FollowUp()
    if scene.subject.stream or brief.phase != "fetch":
        receive = functools.partial(_add_trace, facts)
        scene.run(_from_the_start, 1, receive, as_its_worker=brief.phase != "init", patience=scene.seconds_left / 2)
        send(facts)
        if facts.traced_failure and brief.phase == "fetch" and brief.snapshot.num_workers > 1:
            results: list[Any] = []
            scene.run(_read_to_the_end, 1, results.append, as_its_worker=False, patience=_OTHERS_SECONDS)
            facts.scope = "workers" if results == [True] else None
        return send(facts)
    if not (suspects := _suspects(scene)):
        return
    if brief.index is None and len(suspects) > 1:  # under __getitems__
        found: list[Any] = []
        scene.run(functools.partial(_find_culprit, suspects), 1, found.append)
        suspects = [suspects[each] for each in found if type(each) is int]
    for index in suspects[:1]:
        if brief.is_circling:
            facts.circling = circling.examine(scene, index)
            send(facts)
        _ask(scene, index, facts, send)


def _ask(scene: Scene, index: Any, facts: FollowUp, send: Callable[[FollowUp], None]) -> None:
    brief, good = scene.brief, _fetch_it_and_others(scene, index, facts)
    facts.scope = _scope(facts) if brief.error else _spread(facts)
    send(facts)
    if "same" in facts.again:
        compared = [] if facts.scope == "random" else good  # any difference would be chance
        trace = functools.partial(_trace_again, index, compared)
        scene.run(trace, 1, functools.partial(_add_trace, facts), patience=scene.seconds_left)
        send(facts)
    if facts.scope == "all" and isinstance(index, list | tuple | range) and index and scene.subject.batch_size:
        facts.index_is_batch = _loads(scene, index[0], as_its_worker=True)
    elif set(facts.again) == {"loaded"}:
        facts.scope = "workers" if brief.is_race else _why_it_loads(scene, facts)
    elif brief.snapshot.worker is not None and set(facts.again) == {"same"}:
        facts.scope = "workers" if _loads(scene, index, as_its_worker=False) else facts.scope
    send(facts)


def _loads(scene: Scene, index: Any, as_its_worker: bool) -> bool:
    results: list[Any] = []
    scene.run(functools.partial(_fetch_twice, index), 1, results.append, as_its_worker)
    return results == [True]


def _fetch_it_and_others(scene: Scene, index: Any, facts: FollowUp) -> list[Any]:
    """Returns the first of the others that loaded, if any did."""
    others, complete = _others(scene, index)
    order, good, deaths, others_began = [index] * _REPEATS + others, list[Any](), 0, 0.0

    def receive(message: tuple[int, Attempt] | Fault) -> None:
        nonlocal deaths, others_began
        if isinstance(message, Fault):
            if message.index < 0:
                raise _Enough
            deaths, plain = deaths + 1, origins.plain_index(order[message.index])
            message = message.index, Attempt(plain, "hang" if message.kind == "hang" else "crash", message.name)
        step, attempt = message
        if step < _REPEATS:
            facts.again.append(attempt.outcome)
            facts.setback = facts.setback or attempt.what * (attempt.outcome not in ("loaded", "same"))
        elif attempt.outcome == "loaded":
            facts.others += 1
            good.append(order[step])
        elif attempt.outcome == "other" and attempt.index in scene.brief.loaded:  # so the sandbox is what breaks it
            facts.others, facts.failures, facts.is_unfaithful = 0, [], True
            raise _Enough
        elif attempt.outcome != "unclear" and (attempt.outcome != "hang" or not scene.brief.error):  # it may be slow
            facts.others += 1
            facts.failures.append(attempt)
        if deaths >= _ENOUGH_DEATHS or len(facts.failures) >= _ENOUGH_FAILURES or (deaths and step < _REPEATS):
            raise _Enough
        if step >= _REPEATS:
            others_began = others_began or time.monotonic()
            if step > _REPEATS and time.monotonic() - others_began > _OTHERS_SECONDS:
                raise _Enough

    with contextlib.suppress(_Enough):
        scene.run(functools.partial(_fetch_each, order), len(order), receive)
    facts.complete = complete and facts.others == len(others)
    facts.last_loaded = max((each for each in good if type(each) is int), default=None)
    return good[:1]


def _scope(facts: FollowUp) -> Scope | None:
    seen = set(facts.again)
    return "random" if seen == {"loaded", "same"} else _spread(facts) if seen == {"same"} else None


def _spread(facts: FollowUp) -> Scope | None:
    if facts.others < 2 and not (facts.complete and facts.others):
        return None
    return "one" if not facts.failures else "all" if len(facts.failures) == facts.others else "some"


def _why_it_loads(scene: Scene, facts: FollowUp) -> Scope:
    """It failed in the run and loads now. Try the run's own random state, and then workers side by side."""
    scene.run(_replay, 1, functools.partial(_add_trace, facts), patience=1 + scene.brief.patience)
    if facts.traced_failure or facts.failures or scene.brief.settings.get("num_workers", 0) < 2:
        return "random"
    return "workers" if trial.fails_unchanged(scene) else "random"


def _add_trace(facts: FollowUp, trace: Trace | Fault) -> None:
    if isinstance(trace, Trace):
        facts.traces, facts.traced_failure = [trace], True


def _suspects(scene: Scene) -> list[Any]:
    """The failed index as the sampler gave it, or else all those of its batch."""
    brief, last = scene.brief, scene.brief.snapshot.batches[-1:]
    if type(brief.index) is int and not last:
        return [brief.index]
    batch = (list(last[0]) if scene.subject.batch_size else last) if last else brief.batch
    return batch if brief.index is None else [each for each in batch if origins.plain_index(each) == brief.index][:1]


def _others(scene: Scene, index: Any) -> tuple[list[Any], bool]:
    """Its neighbours and then an even spread, and whether that is all. Of a sampler's own, only what it offers."""
    plain, length = origins.plain_index(index), scene.brief.length
    if scene.brief.settings.get("sampler") in PLAIN_SAMPLERS and length and type(plain) is int:
        bits = max(1, (length - 1).bit_length())
        spread = (int(f"{n:0{bits}b}"[::-1], 2) for n in range(min(1 << bits, 2 * _MOST_OTHERS)))
        controls = [each for each in scene.brief.loaded[-1:] if type(each) is int]
        offered = [each for each in (plain - 1, *controls, plain + 1, length - 1, *spread) if 0 <= each < length]
    else:
        offered = []
        with contextlib.suppress(Exception):
            batches = iter(scene.index_sampler)
            indices = itertools.chain.from_iterable(batches) if scene.subject.batch_size else batches
            offered, length = list(itertools.islice(indices, 256)), None
    distinct = {origins.plain_index(each): each for each in offered}
    distinct.pop(plain, None)
    return list(distinct.values())[:_MOST_OTHERS], length is not None and length <= _MOST_OTHERS


def _error_of(scene: Scene, index: Any) -> BaseException | None:
    try:
        scene.fetch(index)
    except BaseException as error:
        return error
    return None


def _fetch_each(order: list[Any], scene: Scene, steps: Iterator[int]) -> Iterator[tuple[int, Attempt]]:
    began = time.monotonic()
    for step in steps:
        # A sample that crashed or hung in the run is not fetched again: it would only use up the time.
        if step < _REPEATS and (not scene.brief.error or (step >= 2 and time.monotonic() - began > _REPEAT_SECONDS)):
            continue
        yield step, scene.outcome(origins.plain_index(order[step]), _error_of(scene, order[step]))


def _trace_again(index: Any, good: list[Any], scene: Scene, steps: Iterator[int]) -> Iterator[Trace]:
    """Trace it until it fails, and then a fetch that works, for the same expressions' values there."""
    next(steps)
    if scene.brief.error and scene.brief.error.is_a("RecursionError"):  # the first turns tell all, and take far less
        sys.setrecursionlimit(len(inspect.stack(0)) + 200)
    if not (found := next(filter(None, (_trace_failure(scene, index) for _ in range(4 * _REPEATS))), None)):
        return
    yield (trace := found[0])
    for other in good:
        recording = Recording({each.site for each in found[1]}).call(scene.roots, functools.partial(scene.fetch, other))
        if not recording.error:
            comparison.compare(trace, found[1], recording, origins.plain_index(other))
            yield trace


def _trace_failure(scene: Scene, index: Any) -> tuple[Trace, dict[Evaluation, Value]] | None:
    states, fetch, plain = scene.subject.states(), functools.partial(scene.fetch, index), origins.plain_index(index)
    recording = Recording().call(scene.roots, fetch)
    if scene.outcome(plain, recording.error).outcome != "same":
        return None
    trace, sites = reading.of_failure(recording, plain)
    pool.send_interim(trace)  # in case there is no time for its steps
    scene.subject.set_states(states)
    stepping.add_failing_step(trace, scene, lambda: fetch, reorder=True)
    trace.values = trace.values or ([] if trace.step else reading.in_library(recording))
    if not recording.activations and not trace.step and not trace.files:  # all there is to go by
        trace.values.append(
            Value(description=values.describe(origins.descend(scene.subject.dataset, plain)[0], depth=0))
        )
    return trace, sites


def _fetch_twice(index: Any, scene: Scene, steps: Iterator[int]) -> Iterator[bool]:
    for _ in steps:
        yield not _error_of(scene, index) and not _error_of(scene, index)


def _find_culprit(batch: list[Any], scene: Scene, steps: Iterator[int]) -> Iterator[int]:
    for _ in steps:
        failing = (n for n, index in enumerate(batch) if scene.outcome(0, _error_of(scene, index)).outcome == "same")
        yield from itertools.islice(failing, 1)


def _replay(scene: Scene, steps: Iterator[int]) -> Iterator[Trace]:
    """Fetch what its worker had fetched since its last snapshot, from the generators' states at that time."""
    for _ in steps:
        for index in plan.lead_up_to(scene.subject, scene.brief.snapshot.in_samples(bool(scene.subject.batch_size))):
            if found := _trace_failure(scene, index):
                yield found[0]
                return


def _read_to_the_end(scene: Scene, steps: Iterator[int]) -> Iterator[bool]:
    """Whether the stream gives something and ends without an error."""
    for _ in steps:
        with contextlib.suppress(Exception):
            yield sum(1 for _ in scene.subject.dataset) > 0


def _from_the_start(scene: Scene, steps: Iterator[int]) -> Iterator[Trace]:
    """What has no index is run again up to its failure: a stream, the sampler, or worker_init_fn."""
    brief, subject, recording = scene.brief, scene.subject, Recording()
    source = scene.index_sampler if brief.phase == "receive" else subject.dataset

    def run() -> None:
        if brief.phase == "init":
            with as_worker(subject, brief.snapshot.worker or 0, brief.snapshot.num_workers, brief.snapshot.seed or 0):
                return
        for _ in itertools.islice(source, 2 * (brief.index if type(brief.index) is int else brief.delivered) + 64):
            recording.caught.clear()

    next(steps)
    if brief.phase == "fetch":  # a stream's are from the start of the epoch that failed
        subject.set_states(brief.snapshot.states)
    states = subject.states()
    recording.call({**scene.roots, "source": source, "worker_init_fn": subject.worker_init_fn}, run)
    if scene.outcome(0, recording.error).outcome == "same":
        trace = reading.of_failure(recording, brief.index or 0)[0]
        if brief.phase == "fetch":
            subject.set_states(states)
            stepping.add_failing_step(trace, scene, functools.partial(subject.prepare, brief.index or 0), reorder=True)
        trace.values = trace.values or ([] if trace.step else reading.in_library(recording))
        yield trace
