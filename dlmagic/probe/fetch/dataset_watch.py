"""The dataset that one fetcher reads, and how its state changes during the epoch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dlmagic.introspect import origins
from dlmagic.introspect.walk import NODE_LIMIT, Walk
from dlmagic.probe.checks import changes
from dlmagic.probe.checks.random_draws import DrawWatch
from dlmagic.probe.checks.row_mutation import RowWatch
from dlmagic.probe.checks.snapshots import Snapshots
from dlmagic.record.samples import Origin
from dlmagic.record.state import Share
from dlmagic.transport.events import Invitation


class DatasetWatch:
    def __init__(self, dataset: Any, collate_fn: Any, stream: bool, epoch: int, share: Share, detailed: bool) -> None:
        self.stream, self.epoch, self.share = stream, epoch, share
        self.detailed = detailed  # this epoch gets all the checks
        # In the loop's process the dataset must be free to die with its iterator. So there `roots` is empty
        # between fetches, and the dataset is reached through a weak reference to the fetcher.
        self.roots: dict[str, Any] | None = {"dataset": dataset, "collate_fn": collate_fn}
        self.fetcher: Callable[[], Any] = lambda: None
        self.snapshots: Snapshots | None = None
        self.draws: DrawWatch | None = None
        self._growth: changes.GrowthWatch | None = None
        self._first_values: changes.Values = {}
        self._compared_at = -1  # a count of samples

    def _find_roots(self) -> dict[str, Any]:
        fetcher = self.fetcher()
        return self.roots or ({"dataset": fetcher.dataset, "collate_fn": fetcher.collate_fn} if fetcher else {})

    def walk(self) -> Walk:
        return Walk(self._find_roots(), NODE_LIMIT if self.detailed else NODE_LIMIT // 8)

    def locate(self, index: Any) -> Origin:
        return origins.resolve(self._find_roots().get("dataset"), index, self.stream)

    def start(self, invitation: Invitation, inherited_generators: dict[str, str]) -> Walk:
        """Note the state in which the epoch begins."""
        walk = self.walk()
        self.snapshots = Snapshots(walk, self.stream)
        if self.detailed:
            self.draws = DrawWatch(walk, inherited_generators)
            self._growth = changes.GrowthWatch(walk, invitation.cell_names)
            self._first_values = changes.values(walk) if invitation.persistent and self.epoch == 1 else {}
        return walk

    def compare(self, rows: RowWatch, final: bool) -> Walk | None:
        """Put what has changed since `start` into the share. Returns None if there was nothing new to look at."""
        share = self.share
        if (self._compared_at == share.samples and not final) or not self._find_roots():
            return None
        self._compared_at = share.samples
        walk = self.walk()
        if self.draws and self._growth:
            self.draws.observe(walk, include_global=share.worker is not None)
            share.draws = self.draws.report()
            share.changes = self._growth.observe(walk, share.samples)
        share.mutations, filled = rows.report()
        share.changes = [change for change in share.changes if change.kind != "slots"] + filled
        if self._first_values and final:
            share.rewritten = changes.differing(self._first_values, changes.values(walk))[:32]
        if self.snapshots:
            self.snapshots.find_generators(walk)
        return walk
