"""The job that %dltune launches."""

from __future__ import annotations

import time
from typing import Any

from dlmagic.experiments.tune import measuring
from dlmagic.experiments.tune.search import Room, Search
from dlmagic.experiments.tune.trials import Setting, Trial
from dlmagic.probe import hooks
from dlmagic.record import codec
from dlmagic.system import limits
from dlmagic.transport.events import Custom

_TRIALS = 26  # that a budget is cut into


def own_setting(loader: Any) -> Setting:
    return Setting(loader.num_workers, (loader.prefetch_factor or 2) if loader.num_workers else 0)


def tune(loader: Any, budget: float, max_workers: int) -> None:
    probe = hooks.active()
    assert probe
    deadline, each = time.monotonic() + budget, min(budget / _TRIALS, 5.0)

    def measure(setting: Setting, warm_up: bool) -> Trial:
        probe.channel.send(Custom({"trying": list(setting)}))
        trial = measuring.measure(loader, setting, 2 * each if warm_up else each, deadline)
        trial.warm_up = warm_up
        probe.channel.send(Custom({"trial": codec.encode(trial)}))
        return trial

    room = Room(limits.cores(), limits.free_memory(), limits.free_shared_memory(), max_workers)
    search = Search(measure, lambda: deadline - time.monotonic(), room, each)
    hooks.detach(probe)  # its checks would be timed too
    probe.begin_wait(-1)  # so that the launch's timeout ends a loader that hangs
    try:
        search.run(own_setting(loader))
    finally:
        probe.end_wait(0)
    probe.channel.send(Custom({"notes": list(search.notes)}))
