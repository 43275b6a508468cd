"""Each adapter, on its library's real objects."""

import importlib.util
import subprocess
import sys

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

from dlmagic import adapters
from dlmagic.introspect import descriptors, layout, lengths, origins
from dlmagic.introspect.walk import Walk


@pytest.mark.parametrize("path", [path for adapter in adapters.ALL for path in adapter.classes])
def test_a_listed_class_exists_and_finds_its_adapter(path):
    module, _, name = path.rpartition(".")
    cls = getattr(pytest.importorskip(module), name)
    assert path in adapters.for_classes(cls.__mro__).classes


def test_adapters_import_no_library():
    program = """
import sys
before = set(sys.modules)
import dlmagic.adapters
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "dlmagic\n"


def test_a_lazy_module_is_not_woken(tmp_path, monkeypatch):
    (tmp_path / "lmdb.py").write_text("raise AssertionError('it was imported')")
    spec = importlib.util.spec_from_file_location("lmdb", tmp_path / "lmdb.py")
    spec.loader = importlib.util.LazyLoader(spec.loader)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "lmdb", module)
        assert not adapters.for_classes(int.__mro__).classes


@pytest.mark.parametrize("indices", [[9, 4], torch.tensor([9, 4]), np.array([9, 4]), range(9, 0, -5)], ids=type)
def test_an_index_is_followed_through_torchs_wrappers(indices):
    parts = [list("abc"), list("defghij")]
    dataset = Subset(ConcatDataset(parts), indices)
    assert origins.descend(dataset, 1) == (parts[1], "dataset.dataset.datasets[1]", 1)
    assert origins.descend(dataset, 2) == (dataset, "dataset", 2)


def test_a_wrapper_with_its_own_getitem_is_not_followed():
    class Reversed(ConcatDataset):
        def __getitem__(self, index):
            return super().__getitem__(len(self) - 1 - index)

    dataset = Reversed([list("abc")])
    assert origins.descend(dataset, 0) == (dataset, "dataset", 0)


@pytest.mark.parametrize("make", [lambda n: pd.DataFrame({"a": [1, n]}), lambda n: PIL.Image.new("L", (4, 4), n)])
def test_tables_and_images_are_compared_by_content(make):
    assert layout.digest(make(1)) == layout.digest(make(1)) != layout.digest(make(2))


def test_a_tables_length_is_known():
    assert lengths.known_length(pd.DataFrame({"a": range(7)})) == 7


@pytest.mark.parametrize(("name", "call"), [("a.npz", "numpy.load"), ("a.png", "PIL.Image.open")])
def test_a_fix_opens_a_file_with_its_own_library(tmp_path, name, call):
    np.savez(tmp_path / "a.npz", x=np.zeros(3))
    PIL.Image.new("L", (4, 4)).save(tmp_path / "a.png")
    path = str(tmp_path / name)

    class Holder:
        def __init__(self, handle):
            self.handle = handle

    with (np.load if name.endswith("npz") else PIL.Image.open)(path) as handle:
        listed, _ = descriptors.survey(Walk({"dataset": Holder(handle)}))
    assert [entry.reopen for entry in listed if entry.owner] == [f"{call}({path!r})"]
