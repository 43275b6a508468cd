"""Lengths are read or overheard, and `__len__` is never called for them."""

import sys

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset, TensorDataset

import dlmagic
from dlmagic.introspect.lengths import known_length

ROWS = {"train": [0] * 7}


def sized(length):
    fields = {"rows": [1, 2, 3], "table": np.zeros((5, 2)), "count": property(lambda self: len(self.rows) + 1)}
    return type("Sized", (), {"__len__": length, **fields})()


@pytest.mark.parametrize(
    ("value", "length"),
    [
        (sized(lambda self: 512), 512),
        (sized(lambda self: len(self.rows) * 2 - 1), 5),
        (sized(lambda self: self.table.shape[0] // 2), 2),
        (sized(lambda self: self.count), 4),
        (sized(lambda self: len(ROWS["train"])), 7),
        (ConcatDataset([Subset(range(9), range(4)), range(2)]), 6),
        (TensorDataset(torch.zeros(9)), 9),
        (pd.DataFrame({"a": range(6)}), 6),
        (sized(lambda self: sum(self.rows)), None),
        (sized(lambda self: self.rows.pop()), None),
        (sized(lambda self: 3 if self.rows else 4), None),
        (sized(lambda self: len(self.rows) // 0), None),
        (sized(lambda self: len(self)), None),
        (sized(lambda self: self.absent), None),
        (iter([]), None),
    ],
)
def test_a_simple_length_is_read_without_calling_it(value, length):
    called = []
    sys.setprofile(lambda frame, event, _: called.append(frame.f_code.co_filename))
    try:
        found = known_length(value)
    finally:
        sys.setprofile(None)
    assert found == length
    assert called.count(__file__) == 1  # the call that ends the profile


class Counted:
    asked = 0

    def __len__(self):
        self.asked += 1
        return 10

    def __getitem__(self, index):
        return index


class CountedStream(Counted, IterableDataset):
    def __iter__(self):
        return iter(range(10))


@pytest.mark.parametrize(
    ("make", "shuffle", "asks", "known"),
    [
        (Counted, False, False, (10, 3)),
        (Counted, True, False, (10, 3)),
        (CountedStream, None, True, (10, 3)),
        (CountedStream, None, False, (None, None)),
    ],
)
def test_any_other_is_learned_when_torch_or_the_user_asks(make, shuffle, asks, known):
    def calls():
        loader = DataLoader(make(), batch_size=4, shuffle=shuffle)
        assert not asks or len(loader) == 3
        assert sum(1 for _ in loader) == 3
        return loader.dataset.asked

    plain = calls()
    with dlmagic.watch() as run:
        assert calls() == plain
    assert (run.loaders[0].length, run.loaders[0].epoch_length) == known
