"""The probe changes nothing: the user's code is called as often, in the same order, with the same results."""

import contextlib
import random
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, get_worker_info

import dlmagic

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")


class Logged(Dataset):
    def __init__(self, log):
        self.log = log

    def __len__(self):
        self.log.append("len")
        return 6

    def __getitem__(self, index):
        self.log.append(("get", index))
        if index == 3:
            raise ValueError("bad")
        return index

    @property
    def trap(self):
        self.log.append("property")

    def __repr__(self):
        self.log.append("repr")
        return "Logged"


class LoggedBatches(Logged):
    def __getitems__(self, indices):
        self.log.append(("getitems", type(indices), list(indices)))
        return list(indices)


class LoggedStream(Logged, IterableDataset):
    def __iter__(self):
        self.log.append("iter")
        try:
            for n in range(5):
                self.log.append(("yield", n))
                yield n
        finally:
            self.log.append("closed")


class LoggedSampler(Logged):
    def __iter__(self):
        self.log.append("sampler")
        return iter([5, 1, 3, 0, 2])


LOADERS = {
    "map": lambda log: DataLoader(Logged(log), batch_size=2, shuffle=True),
    "unbatched": lambda log: DataLoader(Logged(log), batch_size=None),
    "getitems": lambda log: DataLoader(LoggedBatches(log), batch_size=4),
    "subset": lambda log: DataLoader(Subset(Subset(Logged(log), [4, 3, 2, 1]), [0, 1, 3]), batch_size=2),
    "subset of getitems": lambda log: DataLoader(Subset(LoggedBatches(log), [4, 3, 2]), batch_size=2),
    "stream": lambda log: DataLoader(LoggedStream(log), batch_size=2, drop_last=True),
    "sampler": lambda log: DataLoader(Logged(log), batch_size=2, sampler=LoggedSampler(log)),
    "lazy batches": lambda log: DataLoader(Logged(log), batch_sampler=[iter([0, 1]), iter([2])]),
}


def history(make):
    """Everything that happens in one epoch that goes on after errors, and one that is dropped early."""
    torch.manual_seed(0)
    log = []
    loader = make(log)
    batches = iter(loader)
    for _ in range(8):
        try:
            log.append(str(next(batches)))
        except (ValueError, StopIteration) as error:
            log.append(repr(error))
    del batches
    with contextlib.suppress(ValueError, RuntimeError, IndexError):
        log.append(str(next(iter(loader))))
    return [*log, "end", torch.rand(1).item()]


@pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
def test_same_calls_in_the_same_order(make):
    plain = history(make)
    with dlmagic.watch() as run:
        watched = history(make)
    assert watched == plain
    assert run.loaders and run.notes == []


class FileLog:
    """A log for each worker, and one for the loop. Each entry also draws from the three global generators."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def append(self, entry):
        info = get_worker_info()
        with open(self.folder / (f"worker {info.id}" if info else "loop"), "a") as file:
            print(entry, random.random(), np.random.rand(), torch.rand(()).item(), file=file)


def history_with_workers(dataset_class, in_subset, **options):
    """Every call in every process, over two epochs that go on after errors."""
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        log = FileLog(folder)
        dataset = dataset_class(log)
        if dataset_class is LoggedStream:
            options["shuffle"] = None
        elif in_subset:
            dataset = Subset(dataset, [5, 3, 1, 0, 2])
        loader = DataLoader(dataset, worker_init_fn=log.append, **options)
        for _ in range(2):
            batches = iter(loader)
            while True:
                try:
                    log.append(next(batches))
                except ValueError as error:
                    log.append(str(error).splitlines()[-1])
                except StopIteration:
                    break
        batches._shutdown_workers()  # torch's error holds it in a cycle, and collecting that takes 5 s a worker
        return {path.name: path.read_text() for path in log.folder.iterdir()}


@settings(max_examples=25)
@given(
    dataset_class=st.sampled_from([Logged, LoggedBatches, LoggedStream]),
    in_subset=st.booleans(),
    num_workers=st.integers(1, 2),
    batch_size=st.sampled_from([None, 1, 2, 4]),
    shuffle=st.booleans(),
    persistent_workers=st.booleans(),
    prefetch_factor=st.integers(1, 3),
)
def test_same_calls_and_random_numbers_in_every_worker(**options):
    plain = history_with_workers(**options)
    with dlmagic.watch() as run:
        watched = history_with_workers(**options)
    assert watched == plain and len(plain) == 1 + options["num_workers"]
    assert sum(worker.samples for worker in run.loaders[0].workers) and run.notes == []


class Seen(Dataset):
    marked = False

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return get_worker_info().dataset is self and self.marked


def mark(worker_id):
    get_worker_info().dataset.marked = True


def test_workers_see_the_real_dataset():
    with dlmagic.watch():
        assert all(DataLoader(Seen(), num_workers=1, worker_init_fn=mark))


def test_torchs_warnings_keep_their_place():
    def caught():
        with warnings.catch_warnings(record=True) as found:
            warnings.simplefilter("always")
            list(DataLoader(range(2), pin_memory=True, pin_memory_device="cpu"))
        return [(str(each.message), each.filename, each.lineno) for each in found]

    plain = caught()
    with dlmagic.watch():
        assert caught() == plain != []


def test_checked_tensors_stay_resizable():
    rows = [torch.zeros(2) for _ in range(4)]
    with dlmagic.watch():
        batch = next(iter(DataLoader(rows, batch_size=2)))
    assert rows[0].resize_(1000).numel() == batch.resize_(1000).numel() == 1000
