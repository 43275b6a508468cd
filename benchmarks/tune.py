"""%dltune's pick against an exhaustive search: python -m benchmarks.tune [--budget 10].

The search times plain DataLoaders with its own code, over every setting of a grid. Its best few and the pick are
then timed again in turn, since the best of many noisy timings flatters itself.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import statistics
import tempfile

from tests.kernel import Notebook

SETUP = """
%load_ext dlmagic
import time, warnings, torch
from torch.utils.data import DataLoader
warnings.simplefilter("ignore")

class Samples:
    def __init__(self, work):
        self.work = work
    def __len__(self):
        return 1_000_000
    def __getitem__(self, i):
        self.work()
        return torch.zeros(16)

datasets = {
    "CPU-bound": Samples(lambda: sum(n * n for n in range(30_000))),
    "waiting": Samples(lambda: time.sleep(0.01)),
    "trivial": Samples(lambda: None),
}

def samples_a_second(name, workers, prefetch, seconds):
    batches = iter(DataLoader(datasets[name], batch_size=8, num_workers=workers, prefetch_factor=prefetch))
    def one_round():
        return sum(len(next(batches)) for _ in range(max(1, workers)))
    one_round(), one_round()
    began, samples = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        samples += one_round()
    return samples / (time.perf_counter() - began)
"""

Setting = tuple[int, int | None]


def compare(notebook: Notebook, name: str, grid: list[Setting], budget: float) -> str:
    def rate(setting: Setting, seconds: float) -> float:
        return notebook.value(f"samples_a_second({name!r}, *{setting}, {seconds})")

    most = max(workers for workers, _ in grid)
    notebook.ok(f"r = %dltune DataLoader(datasets[{name!r}], batch_size=8) --budget {budget} --max-workers {most}")
    pick: Setting = tuple(notebook.value("[r.best['num_workers'], r.best['prefetch_factor']]"))
    first = {setting: rate(setting, 0.6) for setting in grid}
    again: dict[Setting, list[float]] = {each: [] for each in [pick, *sorted(grid, key=lambda s: -first[s])[:2]]}
    for _ in range(4):
        for setting, rates in again.items():
            rates.append(rate(setting, 0.7))
    median = {setting: statistics.median(rates) for setting, rates in again.items()}
    best = max(median, key=median.__getitem__)
    noise = max((max(again[each]) - min(again[each])) / median[each] for each in (pick, best))
    shortfall = 1 - median[pick] / median[best]
    return (
        f"{name:10} {pick!s:10} {median[pick]:9,.0f}  {best!s:10} {median[best]:9,.0f} {shortfall:10.1%} {noise:6.1%}"
        f"  {'yes' if shortfall <= noise else 'no'}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=float, default=10)
    parser.add_argument("--max-workers", type=int, default=16)
    given = parser.parse_args()
    counts = [n for n in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64) if n <= given.max_workers]
    grid: list[Setting] = [(0, None), *((workers, prefetch) for workers in counts for prefetch in (2, 4))]
    print(f"{os.cpu_count()} cores, a budget of {given.budget:g} s, {len(grid)} settings of (workers, prefetch)")
    print("Dataset    Pick       Samples/s  Best       Samples/s  Shortfall  Noise  Within the noise")
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Notebook(folder)) as notebook:
        notebook.ok(SETUP)
        for name in ("CPU-bound", "waiting", "trivial"):
            print(compare(notebook, name, grid, given.budget), flush=True)


if __name__ == "__main__":
    main()
