"""The probe in the process that runs the user's loop."""

from __future__ import annotations

import dataclasses
import multiprocessing
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from dlmagic.introspect import code, descriptors, frames, holdings, objects, origins
from dlmagic.introspect.walk import Walk
from dlmagic.probe import postmortem, pulse
from dlmagic.probe.budget import Budget
from dlmagic.probe.checks.gauges import Gauges
from dlmagic.probe.loop import sources
from dlmagic.probe.loop.iterator_watch import IteratorWatch
from dlmagic.probe.loop.loader_watch import LoaderWatch
from dlmagic.probe.loop.overrides import Overrides
from dlmagic.probe.loop.worker_processes import WorkerProcesses
from dlmagic.probe.shield import Shield
from dlmagic.record.codes import FindingCode
from dlmagic.record.model import Environment, Finding, Loader
from dlmagic.record.options import Options
from dlmagic.record.samples import Origin
from dlmagic.record.state import Descriptor
from dlmagic.system import proc
from dlmagic.transport import events, page
from dlmagic.transport.channel import Channel
from dlmagic.transport.events import Invitation

_REMEMBERED_LOADERS = 64


class LoopProbe:
    def __init__(self, channel: Channel, invitation: Invitation, options: Options) -> None:
        self.channel = channel
        self.pid = os.getpid()
        self.thread = threading.get_ident()
        self.open = True
        self.shield = Shield(channel)
        self.max_batches = options.max_batches
        self.overrides = Overrides(options, self.note)
        self.waited = 0.0
        self.invitation = invitation
        self._loaders: dict[tuple[Any, ...], tuple[Callable[[], Any] | None, LoaderWatch]] = {}
        self._loader_count = self._batches = 0
        self._waits: dict[int, list[int]] = {}  # by thread: since when, for which loader, how deeply nested
        self.workers = WorkerProcesses(channel, self._locate)
        self._described: dict[int, Descriptor] = {}
        self._notes: set[str] = set()
        self._gauges = Gauges(channel, invitation.began)
        self._stalls = pulse.StallWatch()
        channel.page.slots[page.PHASE] = page.IDLE
        self._pulse = pulse.Pulse(lambda: channel, self._beat)

    def watch(self, iterator: Any, loader: Any, site: sources.Site | None) -> IteratorWatch:
        """Passes with the same dataset object, creation line and settings are one loader."""
        dataset, settings = iterator._dataset, sources.settings(iterator, loader)
        key = (id(dataset), site and site[:2], *settings.values())
        alive, known = self._loaders.pop(key, (None, None))
        walk = None
        if known is None or (alive and alive() is not dataset):
            invitation = dataclasses.replace(self.invitation, loader=self._loader_count, distributed=_distributed())
            self._loader_count += 1
            known = LoaderWatch(self.channel, invitation, stream=iterator._dataset_kind == 1)
            with known.budget:
                walk = known.introduce(iterator, loader, site, settings)
            self.overrides.check(settings)
            if self._loader_count == 1:
                self.channel.send(events.EnvironmentSeen(_torch_environment()))
                self.gauge()
        self._loaders[key] = weakref.ref(dataset) if type(dataset).__weakrefoffset__ else None, known
        if len(self._loaders) > _REMEMBERED_LOADERS:
            self._loaders.pop(next(iter(self._loaders)))[1].flush()
        self.workers.report_exits()
        self.name_wait(known.id)
        with known.budget:
            return IteratorWatch(self, known, iterator, walk)

    def begin_wait(self, loader: int) -> None:
        wait = self._waits.get(threading.get_ident())
        if wait:
            wait[2] += 1
        else:
            self._waits[threading.get_ident()] = [time.monotonic_ns(), loader, 1]
            self._publish_wait()

    def is_waiting(self) -> bool:
        return threading.get_ident() in self._waits

    def name_wait(self, loader: int) -> None:
        if (wait := self._waits.get(threading.get_ident())) and wait[1] < 0:
            wait[1] = loader
            self._publish_wait()

    def end_wait(self, seconds: float) -> None:
        wait = self._waits[threading.get_ident()]
        wait[2] -= 1
        if not wait[2]:
            self.waited += seconds
            del self._waits[threading.get_ident()]
            self._publish_wait()
            objects.release_snapshots()

    def _publish_wait(self) -> None:
        slots, waits = self.channel.page.slots, list(self._waits.values())
        if waits:
            slots[page.WAITING_SINCE], slots[page.WAITING_FOR], _ = min(waits)
        else:
            slots[page.WAITING_SINCE] = 0

    def count_batch(self, now: float, budget: Budget) -> None:
        self._batches += 1
        if self._gauges.are_due(self._batches, now):
            with budget:
                self.gauge(always=False)

    def gauge(self, always: bool = True) -> None:
        gauge = self._gauges.read(self._batches)
        gauge.retained = sum(watch.retention.alive() * watch.retention.batch_bytes for watch in self._watches())
        self._gauges.offer(gauge, always)

    def survey(self, walk: Walk | None) -> list[Descriptor]:
        listed, counts = descriptors.survey(walk)
        for n, entry in enumerate(listed):
            known = self._described.get(entry.fd)
            if known and known.target == entry.target and not entry.owner:
                listed[n] = dataclasses.replace(known, position=entry.position)
        self._described = {entry.fd: entry for entry in listed}
        self.channel.send(events.OpenDescriptors(listed, counts, proc.descriptor_limit()))
        return listed

    def adopt(self, loaders: list[Loader]) -> None:
        """Take over what a watch inside this one saw."""
        self.channel.send(events.LoadersAdopted(self._loader_count, loaders))
        self._loader_count += len(loaders)

    def _locate(self, loader: int, index: int) -> Origin | None:
        for alive, watch in list(self._loaders.values()):
            if watch.id == loader and alive and (dataset := alive()) is not None:
                return origins.resolve(dataset, index, watch.stream)
        return None

    def note(self, kind: FindingCode, title: str, fix: str = "") -> None:
        if title not in self._notes:
            self._notes.add(title)
            self.channel.send(events.Note(Finding(kind, "info", title, fix=fix)))

    def _watches(self) -> list[LoaderWatch]:
        return [watch for _, watch in list(self._loaders.values())]

    def _beat(self, weight: int, flush: bool) -> None:
        slots, watches = self.channel.page.slots, self._watches()
        fetching = next((r for watch in watches for r in watch.reporters if r.fetching), None)
        thread = (fetching and fetching.fetching) or next(iter(list(self._waits)), self.thread)
        frame = sys._current_frames().get(thread)
        if fetching:
            fetching.costs.add_stack(frame, weight)
            progress: Any = (fetching.fetches, slots[page.INDEX])
        elif slots[page.WAITING_SINCE]:
            progress = slots[page.WAITING_SINCE]
        else:
            progress = (waiting, self._batches) if (waiting := _waiting_for_lost_threads(frame)) else None
        del frame
        self._stalls.check(self.channel, thread, progress, fetching)
        if flush or slots[page.STACK_REQUESTS]:
            self.workers.report_exits()
            for watch in watches:
                if watch.unsent:
                    watch.flush()

    def close(self, error: BaseException | None) -> None:
        self.open = False
        self._pulse.join()
        objects.release_snapshots()
        self.overrides.restore()
        with self.shield:
            for watch in self._watches():
                for reporter in watch.reporters:
                    if reporter.unsent:
                        reporter.end_epoch()
                watch.flush()
            if self._loader_count:
                self._gauges.flush()
                self.survey(None)
            self.workers.close(after_error=error is not None)
        if error is not None:
            with self.shield:
                described, packed = frames.describe_error(error), postmortem.pack(error)
                self.channel.send(events.CodeRaised(described, packed, *_source_of(error)))


def _waiting_for_lost_threads(frame: FrameType | None) -> int | None:
    """Outside any loader, only that is a stall worth reporting: it is the launch's doing. Gives a frame's id."""
    if frame and holdings.lost_threads and frame.f_code.co_filename == threading.__file__:
        return id(frame)
    while frame and holdings.lost_pools and not code.is_user_file(frame.f_code.co_filename):
        if str(frame.f_globals.get("__name__")).partition(".")[0] in holdings.lost_pools:
            return id(frame)
        frame = frame.f_back
    return None


def _source_of(error: BaseException) -> tuple[int | None, bool]:
    """The loader whose hook the error passed through, and whether it is that very error or one that followed."""
    for each in frames.chain(error):
        trace = each.__traceback__
        while trace:
            frame, trace = trace.tb_frame, trace.tb_next
            if code.is_own_file(frame.f_code.co_filename):
                for value in objects.frame_locals(frame).values():
                    if type(value) is IteratorWatch:
                        return value.loader.id, each is error
    return None, False


def _distributed() -> bool:
    distributed = sys.modules.get("torch.distributed")
    joined = distributed and distributed.is_available() and distributed.is_initialized()
    return bool(joined and distributed and distributed.get_world_size() > 1) or os.environ.get("WORLD_SIZE", "1") != "1"


def _torch_environment() -> Environment:
    torch = sys.modules["torch"]
    return {
        "torch": str(torch.__version__),
        "torch_threads": torch.get_num_threads(),
        "sharing_strategy": torch.multiprocessing.get_sharing_strategy(),
        "default_start_method": multiprocessing.get_start_method(allow_none=True),
        "distributed": _distributed(),
    }
