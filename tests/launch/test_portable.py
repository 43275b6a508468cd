"""dlmagic.portable, with workers that are really spawned."""

import pytest

import dlmagic

DEFINITIONS = """
import collections, functools, multiprocessing
Sample = collections.namedtuple("Sample", "value worker")
SCALE, started = 1, None

@functools.lru_cache
def square(n):
    return n * n

class Squares(Dataset):
    def __init__(self, transform):
        self.transform, self.fetched = transform, torch.zeros(8).share_memory_()
    def __len__(self):
        return 8
    def __getitem__(self, i):
        self.fetched[i] = 1
        if i == 7:
            raise KeyError("no such square")
        return Sample(self.transform(square(i)) * SCALE, started)

def collate(samples):
    return samples

def begin(number):
    global started
    started = number
"""
SPAWNED = 'num_workers=1, multiprocessing_context="spawn"'


@pytest.fixture
def defined(start_notebook):
    """Not the shared kernel, since spawning leaves multiprocessing's resource tracker running."""
    notebook = start_notebook()
    notebook.ok(DEFINITIONS)
    return notebook


@pytest.mark.parametrize("value", [None, 3, [1], len, lambda: 1, int, (n for n in "ab")])
def test_returns_its_argument(value):
    assert dlmagic.portable(value) is value


def test_in_an_ordinary_cell(defined):
    defined.ok(f"""
        ds = Subset(Squares(None), range(4))
        assert dlmagic.portable(ds) is ds
        ds.dataset.transform, SCALE = lambda n: n + 1, 10  # as they are when the workers start
        functions = dict(collate_fn=dlmagic.portable(collate), worker_init_fn=dlmagic.portable(begin))
        [batch] = DataLoader(ds, 4, **functions, {SPAWNED})
        assert batch == [(10, 0), (20, 0), (50, 0), (100, 0)] and type(batch[0]) is Sample
        assert ds.dataset.fetched.sum() == 4, "shared memory is still shared"
    """)
    result = defined.run(f"list(DataLoader(Subset(ds.dataset, [7]), {SPAWNED}))")
    assert 'raise KeyError("no such square")' in result.error


@pytest.mark.parametrize("launch", ["fork", "fresh", "kernel"])
def test_under_a_launch(defined, launch):
    defined.ok("ds = dlmagic.portable(Subset(Squares(lambda n: n), [7]))")
    result = defined.run(f"%%dlrun --launch {launch}\nlist(DataLoader(ds, {SPAWNED}))")
    assert result.error == "KeyError: 'no such square'"
    [finding] = defined.problems()
    assert finding["code"] == "sample-error"
    assert (finding["where"]["source"], finding["where"]["cell"]) == ('raise KeyError("no such square")', 2)


def test_what_was_not_registered_still_fails(defined):
    defined.ok("ds = dlmagic.portable(Squares(abs))")
    defined.run("%%dlrun --start-method forkserver\nlist(DataLoader(ds, collate_fn=collate, num_workers=1))")
    [finding] = defined.problems()
    assert finding["code"] == "notebook-definition"
    assert "cannot import collate" in finding["title"]
    assert "dlmagic.portable(collate)" in finding["fix"]
