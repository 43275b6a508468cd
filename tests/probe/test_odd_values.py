"""Samples, attributes and indices that a careless probe would choke on, or read out of bounds."""

import json
import warnings

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.data import DataLoader, Dataset

import dlmagic
from dlmagic.introspect import arrays

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def fake():
    with FakeTensorMode():
        return torch.ones(8, 4)[3]


def freed():
    tensor = torch.ones(1 << 20)[1000:]
    tensor.untyped_storage().resize_(0)
    return tensor


def closed_map():
    array = np.memmap("map", "f4", "w+", shape=(1 << 16,))
    array._mmap.close()
    return array


def shrunk_map():
    array = np.memmap("map", "f4", "w+", shape=(1 << 16,))
    open("map", "w").close()
    return array


def trapped(base):
    def trap(*args, **kwargs):
        raise SystemExit("the user's code was called")

    names = ("shape", "dtype", "base", "nbytes", "requires_grad", "is_cpu")
    methods = ("size", "stride", "data_ptr", "numel", "untyped_storage", "__len__")
    return type("Trapped", (base,), {**dict.fromkeys(names, property(trap)), **dict.fromkeys(methods, trap)})


UNREADABLE = {
    "wrapper": lambda: TwoTensor(torch.ones(8, 4), torch.ones(8, 4))[3],
    "fake": fake,
    "meta": lambda: torch.ones(8, 4, device="meta")[3],
    "freed storage": freed,
    "sparse": lambda: torch.eye(4).to_sparse(),
    "sparse rows": lambda: torch.eye(4).to_sparse_csr(),
    "nested": lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]),
    "jagged": lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged),
    "quantised": lambda: torch.quantize_per_tensor(torch.ones(4), 0.1, 0, torch.qint8),
    "conjugate": lambda: torch.ones(4, dtype=torch.cfloat).conj(),
    "negated": lambda: torch.ones(4, dtype=torch.cfloat).conj().imag,
    "mkldnn": lambda: torch.ones(4, 4).to_mkldnn(),
    "float8": lambda: torch.ones(4).to(torch.float8_e4m3fn),
    "closed map": closed_map,
    "shrunk map": shrunk_map,
}
ODD = {
    "uninitialised": torch.nn.UninitializedParameter,
    "lazy module": lambda: torch.nn.LazyLinear(2),
    "tensor subclass": lambda: torch.ones(4, 4).as_subclass(trapped(torch.Tensor)),
    "array subclass": lambda: np.ones((4, 4)).view(trapped(np.ndarray)),
    "largest float32": lambda: torch.tensor([3e38, -3e38]).repeat(2, 3, 16, 8),
    "largest float64": lambda: np.array([1.7e308, -1.7e308] * 64).reshape(1, 8, 16),
    "long double": lambda: np.full(4, np.finfo(np.longdouble).max),
    "long double scalar": lambda: np.longdouble(3),
    "largest uint64": lambda: np.full(4, 2**64 - 1, np.uint64),
    "huge int": lambda: 10**5000,
    "huge ints": lambda: ([10**5000] * 20, {10**5000: 1}, np.array([10**5000]), range(10**5000)),
    "huge float": lambda: 1e308,
    "dates": lambda: np.array(["2020-01-01", "NaT"], "datetime64[D]"),
    "records": lambda: np.zeros(3, [("a", "f4"), ("b", "O")]),
    "a record": lambda: np.zeros(3, [("a", "f4"), ("b", "O")])[0],
    "masked": lambda: np.ma.masked_invalid([1.0, np.nan]),
    "surrogate": lambda: {"\udc80": "\udc80"},
}
INDICES = {
    "above int64": [1, 2, 2**63, 2**64 + 5] * 8,
    "uint64": np.array([1, 2, 3, 2**63 + 5] * 8, np.uint64),
    "huge": [1, 10**5000] * 16,
    "negative": [1, -(2**70)] * 16,
    "mixed": [3, "a", (1, 2), None, 2.5, 1, b"b", frozenset()] * 4,
    "tensors": [1, 2, torch.tensor(3), torch.tensor([1, 2])] * 8,
    "arrays": [1, 2, np.arange(2), [1, 2]] * 8,
}


class Same(Dataset):
    def __init__(self, value):
        self.value, self.rows = value, [value] * 32

    def __len__(self):
        return 32

    def __getitem__(self, index):
        return self.value, 1


class Shuffled:
    def __init__(self, indices):
        self.indices, self.shuffle = indices, True

    def __iter__(self):
        return iter(self.indices)


def notes_of(loader):
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        with dlmagic.watch() as run:
            counts = [sum(1 for _ in loader) for _ in range(3)]
    assert counts == [8] * 3
    json.dumps(run.to_dict(), allow_nan=False)
    return [finding.detail for finding in run.findings if finding.code == "internal-error"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("make", UNREADABLE.values(), ids=UNREADABLE)
def test_only_plain_dense_memory_is_read(make):
    value = make()
    readable = arrays.view(value) is not None  # not in the assertion, whose message would print it
    assert not readable


@pytest.mark.parametrize("make", [*UNREADABLE.values(), *ODD.values()], ids=[*UNREADABLE, *ODD])
def test_odd_samples(make):
    notes = notes_of(DataLoader(Same(make()), batch_size=4, collate_fn=lambda samples: samples[0]))
    assert notes == []


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("indices", INDICES.values(), ids=INDICES)
def test_odd_indices(indices, workers):
    assert notes_of(DataLoader(Same(1), batch_size=4, sampler=Shuffled(indices), num_workers=workers)) == []


def test_a_torch_function_mode_sees_only_the_users_calls():
    class Log(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(function.__name__)
            return function(*args, **(kwargs or {}))

    loader, calls = DataLoader(Same(torch.ones(3)), batch_size=4), []
    with Log():
        list(loader)
    plain, calls = calls, []
    with dlmagic.watch(), Log():
        list(loader)
    assert calls == plain
