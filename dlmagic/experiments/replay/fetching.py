"""Carrying out a plan in this process, and leaving its generators as they were."""

from __future__ import annotations

import base64
import contextlib
import itertools
import os
import pickle
from collections.abc import Iterator
from typing import Any

from dlmagic.errors import LaunchError
from dlmagic.experiments.replay.plan import Plan
from dlmagic.experiments.subject import Subject, as_worker, subject_of, take_private_positions
from dlmagic.introspect import generators
from dlmagic.introspect.walk import Walk


def _generators(subject: Subject) -> dict[str, Any]:
    walk = Walk({"dataset": subject.dataset, "collate_fn": subject.collate_fn})
    return {**generators.global_generators(), **{node.path: node.value for node in generators.held_generators(walk)}}


@contextlib.contextmanager
def _restoring(subject: Subject, attributes_too: bool) -> Iterator[None]:
    states = [(generator, generators.get_state(generator)) for generator in _generators(subject).values()]
    stored = getattr(subject.dataset, "__dict__", {})
    before = dict(stored)
    try:
        yield
    finally:
        for generator, state in states:
            generators.set_state(generator, state)
        if attributes_too:  # a shard or a handle that one worker set up must not reach every later worker
            stored.clear()
            stored.update(before)


def _batches(subject: Subject, plan: Plan) -> Iterator[Any]:
    import torch
    from torch.utils.data import DataLoader

    snapshot = plan.snapshot
    common = {"collate_fn": subject.collate_fn, "generator": torch.Generator()}  # or it would draw from the global one
    if subject.stream:
        loader = DataLoader(subject.dataset, batch_size=plan.batch_size, drop_last=plan.drop_last, **common)
    elif plan.batch_size:
        loader = DataLoader(subject.dataset, batch_sampler=snapshot.batches, **common)
    else:
        loader = DataLoader(subject.dataset, batch_size=None, sampler=snapshot.batches, **common)
    return itertools.islice(loader, len(snapshot.batches) + snapshot.skipped) if snapshot.batches else iter(())


def fetch(subject: Subject, plan: Plan) -> Any:
    """Returns the last batch, unless the failure recurs."""
    snapshot, in_worker = plan.snapshot, plan.snapshot.worker is not None
    with contextlib.ExitStack() as stack:
        stack.enter_context(_restoring(subject, attributes_too=in_worker))
        if snapshot.worker is not None:
            stack.enter_context(as_worker(subject.dataset, snapshot.worker, snapshot.num_workers, snapshot.seed or 0))
            if subject.worker_init_fn:
                subject.worker_init_fn(snapshot.worker)
        if snapshot.states.keys() - _generators(subject).keys():  # the worker made one on first use
            with contextlib.suppress(Exception):
                next(_batches(subject, plan))
        for path, generator in _generators(subject).items():
            if path in snapshot.states:
                generators.set_state(generator, snapshot.states[path])
        batch = None
        for batch in _batches(subject, plan):  # noqa: B007
            pass
        return batch


def pack(plan: Plan) -> str:
    return base64.b64encode(pickle.dumps(plan)).decode()


def fetch_in_subprocess(value: Any, plan: str, kernel: int) -> None:
    if os.getpid() == kernel:
        raise LaunchError("it needs a subprocess, since it could end the kernel, and none can be started here")
    take_private_positions()
    fetch(subject_of(value), pickle.loads(base64.b64decode(plan)))
