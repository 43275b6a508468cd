"""Choosing which settings to measure, within the time and the memory that there is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from dlmagic.experiments.tune.trials import Setting, Trial, by_setting, epoch_batches, pick

_ROOM = 0.8  # of free memory, and of free shared memory
_WORTH_DOUBLING = 1.1
_CONTENDING = 0.8
_ROUNDS = 3


@dataclass
class Room:
    """What the machine has free."""

    cores: int
    memory: int
    shared_memory: int | None
    workers: int  # the most to try


def _usual(workers: int) -> Setting:
    return Setting(workers, 2 if workers else 0)


class Search:
    def __init__(
        self, measure: Callable[[Setting, bool], Trial], seconds_left: Callable[[], float], room: Room, each: float
    ) -> None:
        """`measure` takes a setting and whether it is the warm-up. `each` is the length of one measurement."""
        self.trials: list[Trial] = []
        self.notes: dict[str, None] = {}
        self._measure, self._seconds_left, self._room, self._each = measure, seconds_left, room, each

    def run(self, own: Setting) -> None:
        # Whatever is measured first pays for cold files and first imports.
        self._try(_usual(0), warm_up=True)
        if self.trials and self.trials[0].error:
            return
        self._climb()
        self._try_once(own)
        self._repeat(within=0 if len(self.trials) <= 6 else 0.5)
        self._refine()
        for _ in range(_ROUNDS - 1):
            self._repeat(within=_CONTENDING)

    def _climb(self) -> None:
        """Double the workers up to the cores, and beyond them for as long as that helps."""
        room, workers, best = self._room, 1, 0.0
        self._try(_usual(0))
        while workers <= room.workers and (trial := self._try(self._fitted(workers))) and not trial.error:
            waiting = trial.cores_used < 0.85 * room.cores
            if waiting and workers > 1 and trial.rate <= best * _WORTH_DOUBLING:  # one bad moment must not end it
                trial = max(trial, self._try(trial.setting) or trial, key=lambda each: each.rate)
            gained, best = trial.rate > best * _WORTH_DOUBLING, max(best, trial.rate)
            if (workers > room.cores and not gained) or (workers >= room.cores and not waiting):
                return
            if trial.rate < 0.7 * best:
                return
            if workers == room.workers:
                self.notes[f"More than {workers} workers were not tried; --max-workers sets that."] = None
                return
            workers = min(2 * workers, room.cores if workers < room.cores else room.workers, room.workers)

    def _refine(self) -> None:
        """Try worker counts between the best so far and its neighbours, then a larger prefetch_factor."""
        if not (chosen := pick(self.trials)) or not chosen.setting.workers:
            return
        tried, workers = {trial.workers for trial in self.trials}, chosen.setting.workers
        below, above = max(n for n in tried if n < workers), min((n for n in tried if n > workers), default=workers + 2)
        for between in {(below + workers + 1) // 2, min((workers + above) // 2, self._room.workers)} - tried:
            self._try_once(self._fitted(between))
        if chosen := pick(self.trials):
            self._try_once(Setting(chosen.setting.workers, 4 if chosen.setting.workers else 0))

    def _repeat(self, within: float) -> None:
        """Measure again the settings that reach this share of the top speed. The earliest had the coldest cache."""
        measured, batches = by_setting(self.trials), epoch_batches(self.trials)
        top = max((each.speed(batches) for each in measured), default=0)
        latest = {trial.setting: position for position, trial in enumerate(self.trials)}
        for each in sorted(measured, key=lambda each: latest[each.setting]):
            if each.speed(batches) >= within * top or not each.setting.workers and len(each.trials) == 1:
                self._try(each.setting)

    def _fitted(self, workers: int) -> Setting:
        return Setting(workers, 1) if self._shortage(_usual(workers)) else _usual(workers)

    def _shortage(self, setting: Setting) -> str:
        room, batch = self._room, max((trial.batch_bytes for trial in self.trials), default=0)
        queued = (setting.workers * setting.prefetch + 1) * batch if setting.workers else 0
        if room.shared_memory is not None and queued > _ROOM * room.shared_memory:
            return "shared memory"
        each = [trial.memory / trial.workers - trial.prefetch * batch for trial in self.trials if trial.workers]
        return "memory" if setting.workers * max([batch, *each[-1:]]) + queued > _ROOM * room.memory else ""

    def _try_once(self, setting: Setting) -> None:
        if setting.workers <= self._room.workers and all(trial.setting != setting for trial in self.trials):
            self._try(setting)

    def _try(self, setting: Setting, warm_up: bool = False) -> Trial | None:
        if shortage := self._shortage(setting):
            self.notes[f"Settings that would not fit in the free {shortage} were not tried."] = None
            return None
        startup = max((trial.startup for trial in self.trials if trial.workers and setting.workers), default=0)
        if self._seconds_left() < self._each + startup:
            if all(trial.workers != setting.workers for trial in self.trials):
                self.notes["The budget ran out before the search did; --budget S gives it longer."] = None
            return None
        self.trials.append(self._measure(setting, warm_up))
        return self.trials[-1]
