"""What %dltune returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from dlmagic import wording
from dlmagic.experiments.tune.trials import Measured, Setting, Trial, by_setting, tie_margin
from dlmagic.view import charts
from dlmagic.view.nodes import Cell, Column, Table
from dlmagic.view.report import Aside, Block, Headline, Listing, Report

_BAR_WIDTH, _BAR_HEIGHT = 140, 10


@dataclass(repr=False)
class Tuning(Report):
    best: dict[str, Any]  # arguments for DataLoader
    call: str
    trials: list[Trial]
    chosen: Measured
    own: Setting  # what the loader has now
    batch_size: int | None
    seconds: float
    complete: bool = True
    notes: list[str] = field(default_factory=list)

    def _headline(self) -> Headline:
        present = next((each for each in by_setting(self.trials) if each.setting == self.own), None)
        sentence = f"num_workers={self.chosen.setting.workers} gives {self._rate(self.chosen)} {self._unit} a second"
        if self.chosen.setting == self.own:
            sentence += ", and the loader has that already"
        elif present and self.chosen.rate > 1.1 * present.rate:
            sentence += f", {self.chosen.rate / present.rate:.1f} times as many as now"
        elif present:
            sentence += ", about as many as now"
        return Headline(*(("Tuned", "good") if self.complete else ("Partly tuned", "warn")), f"{sentence}.")

    @property
    def _unit(self) -> str:
        return "samples" if self.batch_size else "batches"

    def _rate(self, measured: Measured) -> str:
        return wording.rate(measured.rate * (self.batch_size or 1))

    def _blocks(self) -> list[Block]:
        measured = by_setting(self.trials)
        small_print = (
            f"{wording.counted(len(self.trials), 'trial')} in {wording.duration(self.seconds)}, with no model running. "
            f"Speeds within {tie_margin(measured):.0%} count as a tie, which goes to fewer workers."
        )
        return [Listing(self.call), self._table(measured), *self.notes, Aside(small_print)]

    def _table(self, measured: list[Measured]) -> Table:
        fastest, largest = max(each.rate for each in measured), max(each.memory for each in measured)
        columns = [
            Column("Workers", "number"),
            Column("Prefetch", "number"),
            Column(f"{self._unit.capitalize()}/s", "trend", "Once every worker is under way"),
            Column("Start-up", "number", "What starting the workers adds to an epoch"),
            Column("Memory", "trend", "The workers' own, with the batches that they queue"),
            Column("Trials", "number"),
            Column(" "),
        ]
        rows = []
        for each in measured:
            (workers, prefetch), chosen = each.setting, each.setting == self.chosen.setting
            marks = ["best"] * chosen + ["now"] * (each.setting == self.own)
            rows.append(
                [
                    Cell(str(workers)),
                    Cell(str(prefetch or "")),
                    Cell(self._rate(each), picture=_bar(each.rate, fastest, charts.BLUE)),
                    Cell(wording.duration(each.startup) if workers else ""),
                    Cell(wording.size(each.memory or None), picture=_bar(each.memory, largest, charts.AMBER)),
                    Cell(str(len(each.trials))),
                    Cell(", ".join(marks), "good" if chosen else "quiet"),
                ]
            )
        return Table(columns, rows)


def _bar(value: float, largest: float, colour: str) -> charts.Picture:
    share = charts.share(value, largest)
    svg = (
        f"<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {_BAR_WIDTH} {_BAR_HEIGHT}'>"
        f"<rect width='{_BAR_WIDTH * share:.0f}' height='{_BAR_HEIGHT}' fill='{colour}'/></svg>"
    )
    return charts.Picture(svg, f"{share:.0%} of the largest", _BAR_HEIGHT, _BAR_WIDTH)
