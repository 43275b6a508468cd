"""Builds the record from the probes' events."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from typing import Any

from dlmagic.launch import inherited
from dlmagic.launch.members import Member, Raised, Seat, Streams, WorkerMember
from dlmagic.record import bounded, codec
from dlmagic.record.events import Event
from dlmagic.record.faults import Error, Failure
from dlmagic.record.model import Epoch, Finding, Identity, Loader, Run
from dlmagic.record.samples import Content, Origin
from dlmagic.record.state import Drift, Holding, Share
from dlmagic.record.timing import Cost, Lane

_FIRST_LOADERS = _LAST_LOADERS = 25
_FIRST_EPOCHS, _LAST_EPOCHS = 4, 2
_MAX_NOTES = 20


class Recorder:
    def __init__(self, run: Run, began: float) -> None:
        self.run = run
        self.began = began
        self.cell = Member(run.process, Streams())
        self.seats: dict[int, dict[int, Seat]] = {}
        self.exception: dict[str, Any] = {}  # of the cell's error
        self.error_is_direct = False  # the cell's error is the very one that a loader raised
        self.last_raised: dict[int, Raised] = {}  # by loader: what it last raised in the loop
        self._loaders: dict[int, Loader] = {}
        self._moved: set[int] = set()
        self._deliveries: list[tuple[int, int]] = []

    def members(self) -> list[WorkerMember]:
        return [member for seats in self.seats.values() for seat in seats.values() for member in seat.members.values()]

    def launched_as(self, pid: int) -> Iterator[tuple[int, WorkerMember]]:
        """The worker that torch knows by this PID, if it is still in the record, with its loader's id."""
        for loader, seats in self.seats.items():
            for seat in seats.values():
                yield from ((loader, member) for member in seat.members.values() if member.launcher_pid == pid)

    def member(self, event: Event) -> WorkerMember:
        """The worker that an event names. Either process may be the first to mention it."""
        number, crew = event["worker"], event["crew"]
        seats = self.seats.setdefault(event["loader"], {}) if self.loader(event["loader"]) else {}
        seat = seats.setdefault(number, Seat())
        if crew not in seat.members:
            seat.members[crew] = WorkerMember(number, crew, seat, time.monotonic() - self.began)
            seat.forget_departed()
        return seat.members[crew]

    def loader(self, number: int | None) -> Loader | None:
        """None for one that was left out of the record."""
        if number is None or number in self._loaders or number < max(self._loaders, default=0) - _LAST_LOADERS:
            return self._loaders.get(number)  # type: ignore[arg-type]
        self._loaders[number] = Loader(number)
        if len(self._loaders) > _FIRST_LOADERS + _LAST_LOADERS:
            omitted = sorted(self._loaders)[_FIRST_LOADERS]
            for table in (self._loaders, self.seats, self.last_raised):
                table.pop(omitted, None)
            self.run.loaders_omitted = max(self._loaders) + 1 - len(self._loaders)
        self.run.loaders = [self._loaders[key] for key in sorted(self._loaders)]
        return self._loaders.get(number)

    def apply(self, sender: Member, hello: Event, event: Event) -> None:
        kind = event["kind"]
        if own := getattr(sender, f"on_{kind}", None):
            own(event)
        elif of_run := getattr(self, f"_on_{kind}", None):
            of_run(sender, event)
        elif loader := self.loader(event.get("loader", event.get("id", hello.get("loader")))):
            getattr(self, f"_in_loader_{kind}")(loader, sender, event)

    def note(self, note: Finding) -> None:
        if len(self.run.notes) < _MAX_NOTES and all(known.title != note.title for known in self.run.notes):
            self.run.notes.append(note)

    def _on_note(self, sender: Member, event: Event) -> None:
        self.note(codec.decode(Finding, event["note"]))

    def _on_environment(self, sender: Member, event: Event) -> None:
        self.run.environment.update({key: value for key, value in event.items() if key != "kind"})

    def _on_starting(self, sender: Member, event: Event) -> None:
        self.member(event).started = event["time"]

    def _on_started(self, sender: Member, event: Event) -> None:
        member = self.member(event)
        member.worker.pid, member.watched = member.worker.pid or event["pid"], event["watched"]
        member.launcher_pid = event["pid"]

    def _on_ready(self, sender: WorkerMember, event: Event) -> None:
        lane, span = sender.seat.lane, [round(sender.started, 4), round(event["time"], 4)]
        lane.starting = bounded.join_spans([*lane.starting, [*span, round(span[1] - span[0], 4)]], 16)

    def _on_ended(self, sender: Member, event: Event) -> None:
        for _, member in self.launched_as(event["pid"]):
            if member.worker.exit_code is None:
                member.set_exit_code(event["exit_code"])

    def _on_moved(self, sender: Member, event: Event) -> None:
        self._moved.update(event["fds"])

    def _on_delivered(self, sender: Member, event: Event) -> None:
        self._deliveries = [*self._deliveries[-64:], (event["pid"], event["serial"])]
        self._match_deliveries()

    def _match_deliveries(self) -> None:
        """The worker's account of a failure and the loop's word that it arrived come in either order."""
        for loader, seats in self.seats.items() if self._deliveries else ():
            for member in (member for seat in seats.values() for member in seat.members.values()):
                for pid, serial in list(self._deliveries):
                    if pid == member.worker.pid and (raised := member.raised.get(serial)):
                        self._deliveries.remove((pid, serial))
                        raised.failure.delivered, self.last_raised[loader] = True, raised
                        member.show_failure(raised.failure)

    def _on_lost(self, sender: WorkerMember, event: Event) -> None:
        if raised := sender.raised.get(event["serial"]):
            raised.failure.lost = codec.decode(Error, event["error"])
            if not (sender.worker.failure and sender.worker.failure.lost):
                sender.show_failure(raised.failure)

    def _on_error(self, sender: Member, event: Event) -> None:
        self.run.error, self.exception = codec.decode(Error, event["error"]), event["exception"]
        self.error_is_direct = event["direct"]
        if event["loader"] in self._loaders:
            self._loaders[event["loader"]].fatal = True
        self._blame(self.run.error)

    def _on_adopt(self, sender: Member, event: Event) -> None:
        """A watch inside this one has ended, and hands over what it saw."""
        for offset, data in enumerate(event["loaders"]):
            if loader := self.loader(event["first"] + offset):
                codec.update(loader, {**data, "id": loader.id, "fatal": False})

    def _blame(self, error: Error) -> None:
        for each in error.chain():
            if named := re.match(r"DataLoader worker \(pid(?:\(s\))? ([\d, ]+)\)", each.message):
                for member in self.members():
                    member.blamed |= str(member.launcher_pid) in named[1].split(", ")

    def _in_loader_loader(self, loader: Loader, sender: Member, event: Event) -> None:
        codec.update(loader, event)

    def _in_loader_progress(self, loader: Loader, sender: Member, event: Event) -> None:
        codec.update(loader, {key: value for key, value in event.items() if key != "lane"})
        new, lane = codec.decode(Epoch, event["epoch"]), codec.decode(Lane, event["lane"])
        if epoch := _epoch(loader, new.number):
            vars(epoch).update({**vars(new), "shares": epoch.shares})
        if new.number >= loader.epochs:
            loader.epochs, loader.epoch_batches = new.number, new.batches
        loader.lane.starting = bounded.join_spans(loader.lane.starting + lane.starting, 16)
        loader.lane.active = bounded.join_spans(loader.lane.active + lane.active)

    def _in_loader_fetched(self, loader: Loader, sender: Member, event: Event) -> None:
        cost = codec.decode(Cost, event["cost"])
        loader.cost.merge(cost)
        loader.content.merge(codec.decode(Content, event["content"]))
        if event["share"] and (epoch := _epoch(loader, event["epoch"])):
            share = codec.decode(Share, event["share"])
            others = [known for known in epoch.shares if known.worker != share.worker]
            epoch.shares = sorted([*others, share], key=lambda each: each.worker or 0)
        if event["worker"] is not None:
            member = sender if isinstance(sender, WorkerMember) else self._thread_worker(loader, event, cost.samples)
            member.seat.lane.active = bounded.join_spans(member.seat.lane.active + event["spans"])

    def _thread_worker(self, loader: Loader, event: Event, samples: int = 0) -> WorkerMember:
        member = self.member({**event, "crew": 0})
        member.worker.pid, member.left = self.run.process.pid, True
        member.worker.dataset = Identity(loader.dataset.type, loader.dataset.address, "same-object")
        member.seat.samples_of_departed += samples
        member.page = self.cell.page
        return member

    def _in_loader_failure(self, loader: Loader, sender: Member, event: Event) -> None:
        failure = codec.decode(Failure, event["failure"])
        raised = Raised(failure, event.get("exception", {}), event.get("snapshot", ""), event.get("worker"))
        if isinstance(sender, WorkerMember):
            sender.add_failure(event["serial"], raised)
            self._match_deliveries()
            return
        failure.delivered = True
        if raised.worker is not None:
            self._thread_worker(loader, event).show_failure(failure)
        else:
            loader.failure, self.last_raised[loader.id] = failure, raised
        self._blame(failure.error)

    def _in_loader_holdings(self, loader: Loader, sender: Member, event: Event) -> None:
        known = {(holding.kind, holding.path): holding for holding in loader.holdings}
        for data in event["holdings"]:
            known.setdefault((data["kind"], data["path"]), codec.decode(Holding, data))
        loader.holdings = list(known.values())[:32]

    def _in_loader_origin(self, loader: Loader, sender: Member, event: Event) -> None:
        origin = codec.decode(Origin, event["origin"])
        for member in self.members():
            if member.worker.exit_code and member.page.phase == "fetch" and member.page.index == origin.index:
                member.worker.last_sample = origin

    def _in_loader_drifts(self, loader: Loader, sender: Member, event: Event) -> None:
        loader.drifts = (loader.drifts + [codec.decode(Drift, data) for data in event["drifts"]])[:16]

    def refresh(self) -> None:
        """Bring in what the pages say, and what follows from events of different processes."""
        self.run.seconds = round(time.monotonic() - self.began, 3)
        if self.cell.streams.changed:
            self.cell.streams.write_to(self.run.process)
        for entry in self.run.process.fds:
            entry.moved_while_waiting = entry.fd in self._moved
        for loader in self.run.loaders:
            if seats := self.seats.get(loader.id):
                self._refresh_workers(loader, seats)
            if seats or not loader.workers:
                loader.samples = sum(worker.samples for worker in loader.workers) or loader.cost.samples

    def _refresh_workers(self, loader: Loader, seats: dict[int, Seat]) -> None:
        members = [member for seat in seats.values() for member in seat.members.values()]
        for member in members:
            member.refresh()
        before, loader.workers = loader.workers, [seats[number].shown().worker for number in sorted(seats)]
        for worker in loader.workers:
            seat = seats[worker.id]
            worker.samples = seat.samples
            if seat.streams.changed or not any(worker is known for known in before):
                seat.streams.write_to(worker)
            inherited.keep_evidence(worker, [member.worker for member in seat.members.values()] + before)
        inherited.link_shared_descriptors(loader.workers, self.run)


def _epoch(loader: Loader, number: int) -> Epoch | None:
    if all(epoch.number != number for epoch in loader.passes):
        passes = sorted([*loader.passes, Epoch(number)], key=lambda epoch: epoch.number)
        loader.passes = passes[:_FIRST_EPOCHS] + passes[_FIRST_EPOCHS:][-_LAST_EPOCHS:]
    return next((epoch for epoch in loader.passes if epoch.number == number), None)
