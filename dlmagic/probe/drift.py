"""Changes in the loop's process that running workers do not get."""

from __future__ import annotations

from dlmagic.probe import changes
from dlmagic.probe.walk import Walk
from dlmagic.record.model import Epoch
from dlmagic.record.state import Drift


class DriftWatch:
    """Compares the dataset in the loop's process with the copy that its workers were given."""

    def __init__(self, walk: Walk) -> None:
        self._copied = changes.values(walk)

    def check(self, walk: Walk, epoch: Epoch, mid_epoch: bool) -> list[Drift]:
        now, drifts, used = changes.values(walk), [], None
        for node in walk.nodes:
            before, after = self._copied.get(node.path), now.get(node.path)
            if not before or not after or before[0] == after[0]:
                continue
            if mid_epoch and type(node.value) not in (bool, int, float, str):
                continue
            used = walk.fetch_names() if used is None else used
            if (
                node.name in used
                or node.path.endswith(f"<{node.name}>")
                or node.parent
                and node.parent.type == "partial"
            ):
                drifts.append(
                    Drift(node.path, node.holder, before[1], after[1], epoch.number, mid_epoch, epoch.batches)
                )
                del self._copied[node.path]
        return drifts[:8]
