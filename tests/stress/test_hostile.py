"""Datasets, cells and machines that would wedge a careless probe."""

import contextlib
import random
import signal

import psutil
import pytest

from tests.kernel import survivors

BODIES = {
    "cycles": "def __init__(self): self.me = self; self.ring = [[]]; self.ring[0].append(self.ring)",
    "deep": "def __init__(self):\n        self.chain = None\n        for _ in range(5000): self.chain = [self.chain]",
    "huge": "def __init__(self): self.rows = [0] * 10_000_000; self.text = 'x' * 10_000_000",
    "repr raises": "def __repr__(self): raise SystemExit",
    "repr blocks": "def __repr__(self): signal.pause()",
    "getattr raises": "def __getattr__(self, name): raise (AttributeError if name == '__getitems__' else SystemExit)",
    "getattr blocks": "def __getattr__(self, name): name == '__getitems__' or signal.pause()",
    "len raises": "def __len__(self): raise ValueError",
    "len blocks": "def __len__(self): signal.pause()",
    "len spins": "def __len__(self):\n        while True: pass",
    "class lies": "__class__ = property(lambda self: Dataset)",
    "eq raises": "def __eq__(self, other): raise SystemExit\n    def __bool__(self): raise SystemExit",
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_hostile_datasets(notebook, body):
    notebook.ok(
        f"class Hostile:\n    {body}\n    def __getitem__(self, i):\n        other = self.other\n        return "
        "1 // (i - 3)\n"
        "data = Hostile(); data.other = Hostile()"
    )
    for workers in (0, 1):
        notebook.run(f"%%dlrun\nfor batch in DataLoader(data, sampler=range(8), num_workers={workers}): pass", limit=60)
        assert [finding["title"][:17] for finding in notebook.problems()] == ["Fetching sample 3"]


def test_a_cell_that_closes_its_standard_descriptors(notebook):
    notebook.ok("""
        %%dlrun
        os.close(1); os.close(2)
        list(DataLoader(range(4), num_workers=1, collate_fn=lambda batch: print("w", end="", file=sys.stderr)))
    """)
    [worker] = notebook.record()["loaders"][0]["workers"]
    assert (worker["status"], worker["samples"], worker["stderr"]) == ("finished", 4, "wwww")


def test_a_cell_that_forks(notebook):
    result = notebook.ok("""
        %%dlrun
        child = os.fork()
        batches = list(DataLoader(range(3 if child else 5), num_workers=1))
        if child: os.waitpid(child, 0)  # or the two lines could interleave
        print(len(batches))
    """)
    record = notebook.record()
    assert sorted(result.stdout.split()) == ["3", "5"]
    assert (record["status"], [loader["batches"] for loader in record["loaders"]]) == ("ok", [3])


def test_a_cell_that_exits_in_the_middle_of_an_epoch(notebook):
    notebook.run("%%dlrun\nfor batch in DataLoader(range(99), num_workers=2): os._exit(0)")
    record = notebook.record()
    assert (record["status"], [finding["code"] for finding in record["findings"]]) == ("crashed", ["worker-exit"])
    assert "cell's own process exited with code 0" in record["findings"][0]["title"]


def test_no_room_for_temporary_files(notebook):
    notebook.ok("import tempfile; tempfile.tempdir = '/proc/full'")
    try:
        notebook.run(
            "%%dlrun\nlist(DataLoader([1, 0], num_workers=1, collate_fn=lambda b: print(1 // b[0], file=sys.stderr)))"
        )
    finally:
        notebook.ok("tempfile.tempdir = None")
    record = notebook.record()
    assert (record["error"]["type"], record["loaders"][0]["workers"][0]["stderr"]) == ("ZeroDivisionError", "1\n")


ENDLESS = """
    %%dlrun --timeout 2
    class Endless(IterableDataset):
        def __iter__(self):
            while True:
                yield torch.rand(8)
    loader = DataLoader(Endless(), batch_size=4, num_workers=2)
    for epoch in range(10**6):
        for step, batch in zip(range(40), loader):
            if (epoch * 40 + step) == {moment}: print("now")
"""


def test_signals_at_random_moments(notebook, scale):
    for seed in range(scale(5, 200)):
        chance = random.Random(seed)
        action = ("kill worker", "kill cell", "stop worker", "stop cell", "interrupt")[seed % 5]
        running = notebook.wait(
            notebook.start(ENDLESS.format(moment=chance.randrange(120))), until=lambda r: "now" in r.stdout
        )
        cell = max(notebook.process.children(), key=psutil.Process.create_time)
        started = [cell, *cell.children()]
        if "worker" in action:
            hit_a_worker(cell, signal.SIGKILL if "kill" in action else signal.SIGSTOP, notebook, running, chance)
        elif action != "interrupt":
            cell.send_signal(signal.SIGKILL if "kill" in action else signal.SIGSTOP)
        if action in ("interrupt", "stop cell"):
            for _ in range(chance.randint(1, 2)):
                notebook.interrupt()
        notebook.wait(running, limit=30)
        record = notebook.record()
        found = [finding["code"] for finding in record["findings"] if finding["severity"] == "error"]
        expected = {
            "kill worker": [("failed", ["worker-killed"]), ("timeout", ["worker-killed"])],
            "kill cell": [("crashed", ["worker-killed"])],
            "stop worker": [("timeout", ["hang"])],
        }.get(action, [("interrupted", [])])
        assert (record["status"], found) in expected, (seed, action, record["findings"])
        assert survivors(started, 3) == [] and not cell.is_running()


def hit_a_worker(cell, number, notebook, running, chance):
    """A worker may be ending anyway, between epochs. Then the run goes on, and the next one is tried."""
    while running.status == "running":
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):
            victim = chance.choice(cell.children())
            victim.send_signal(number)
            workers = set(cell.children())
            notebook.wait(running, until=lambda _, known=workers: bool(set(cell.children()) - known), limit=60)
        if not cell.is_running():
            return
