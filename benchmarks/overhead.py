"""What watching costs, as loop time over the plain loop's, beside three profilers on the same work. Linux only.

python -m benchmarks.overhead [WORK ...] [--pairs N] [--long-pairs N] [--peer-pairs N]

A shared core's speed can change by half within seconds, which drowns the effect in runs that take turns. So a plain and
a watched kernel run at the same time, each on one core with all its processes, and swap cores ten times a second.
Whatever dlmagic does, in any process, thus comes out of the loop's time.
"""

import argparse
import contextlib
import json
import os
import random
import statistics
import tempfile
import textwrap
import time
from pathlib import Path

from benchmarks.workloads import PEERS, SETUP, WORK
from tests.kernel import Notebook

LONG_SECONDS, MINUTE = 30, 60


def cell(work, epochs):
    """It leaves the time at the start and after each epoch in a file, and keeps its core busy until that is taken."""
    loop = f"for epoch in range({epochs}):\n    {work.epoch}\n    marks.append(time.perf_counter())"
    save = "Path('part').write_text(json.dumps(marks))\nos.rename('part', 'marks')\nwhile os.path.exists('marks'): pass"
    return f"{work.before}\nmarks = [time.perf_counter()]\n{loop}\n{save}"


def pin(notebooks, cores):
    """All at once and in no set order, since the kernel that moves last has to share its core meanwhile."""
    moves = []
    for notebook, core in zip(notebooks, cores, strict=True):
        for process in (notebook.process, *notebook.process.children(recursive=True)):
            with contextlib.suppress(OSError):  # it has just ended
                moves += [(int(thread), {core}) for thread in os.listdir(f"/proc/{process.pid}/task")]
    for move in random.sample(moves, len(moves)):
        with contextlib.suppress(OSError):
            os.sched_setaffinity(*move)


def race(notebooks, cells):
    """The marks of each cell."""
    cores, files = sorted(os.sched_getaffinity(0))[:2], [each.folder / "marks" for each in notebooks]
    running = [notebook.start(text) for notebook, text in zip(notebooks, cells, strict=True)]
    deadline = time.monotonic() + 600
    while not all(map(Path.exists, files)) and time.monotonic() < deadline:
        cores.reverse()
        pin(notebooks, cores)
        time.sleep(0.1)
    marks = [json.loads(each.read_text()) for each in files]
    for each in files:
        each.unlink()
    for notebook, result in zip(notebooks, running, strict=True):
        assert notebook.wait(result, limit=600).status == "ok", result.traceback
    return marks


def compare(notebooks, work, epochs, pairs, dress=None):
    """Prints the dressed loop's time over the plain one's: by default, under dlmagic."""
    plain, seconds, whole, halves = cell(work, epochs), [], [], ([], [])
    for _ in range(pairs):
        notebooks.reverse()  # one process can be luckier than another for life
        old, new = race(notebooks, [plain, dress(plain) if dress else f"{work.magic}\n{plain}"])
        if not dress:
            assert notebooks[1].record()["loaders"][0]["epochs"] == epochs
            notebooks[1].ok("%dlwatch off")
        seconds.append(old[-1] - old[0])
        spans = [(0, epochs), (0, epochs // 2), (epochs // 2, epochs)][: 3 if epochs > 1 else 1]
        for found, (start, end) in zip((whole, *halves), spans, strict=False):
            found.append((new[end] - new[start]) / (old[end] - old[start]))
    by_half = " and ".join(f"{statistics.median(each):.3f}" for each in halves if each)
    print(
        f"plain {statistics.median(seconds):.1f} s: {summary(whole)}", f"halves {by_half}" * bool(by_half), flush=True
    )


def summary(values):
    """The median, with its 95% bootstrap interval."""
    chance = random.Random(0)
    medians = sorted(statistics.median(chance.choices(values, k=len(values))) for _ in range(2000))
    return f"{statistics.median(values):.3f} ({medians[50]:.3f} to {medians[-50]:.3f})"


def measure(notebooks, arguments):
    for notebook in notebooks:
        notebook.ok(SETUP, limit=600)
        notebook.ok("%%dlrun\nlist(DataLoader([1]))")  # benchmarks.latency has the cost of the first
    short = {}
    for name in arguments.work or WORK:
        work = WORK[name]
        *_, start, end = race(notebooks, [cell(work, 2)] * 2)[0]
        if name == "minute":
            short[name] = round(MINUTE / (end - start))
            runs = [(short[name], arguments.long_pairs)]
        else:
            short[name] = 1
            runs = [(1, arguments.pairs), (round(LONG_SECONDS / (end - start)), arguments.long_pairs * bool(work.goal))]
        for epochs, pairs in (each for each in runs if each[1]):
            print(f"{name}, {epochs} epochs, goal {work.goal}, dlmagic", end=", ")
            compare(notebooks, work, epochs, pairs)
            if name == "minute":  # its goal is finer than the noise of one pair
                print(f"{name}, {epochs} epochs, nothing", end=", ")
                compare(notebooks, work, epochs, pairs, str)
    for peer, opener in PEERS.items() if arguments.peer_pairs else ():  # last: viztracer's hooks stay
        for name, epochs in (each for each in short.items() if WORK[each[0]].goal):
            print(f"{name}, {epochs} epochs, {peer}", end=", ")
            pairs = 1 if name == "minute" else arguments.peer_pairs
            compare(notebooks, WORK[name], epochs, pairs, lambda text: f"with {opener}:\n{textwrap.indent(text, ' ')}")  # noqa: B023


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=", ".join(WORK))
    parser.add_argument("--pairs", type=int, default=8, help="of one epoch")
    parser.add_argument("--long-pairs", type=int, default=4, help="of half a minute, and of the minute")
    parser.add_argument("--peer-pairs", type=int, default=2)
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folders = [stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2)]
        measure([stack.enter_context(contextlib.closing(Notebook(each))) for each in folders], arguments)


if __name__ == "__main__":
    main()
