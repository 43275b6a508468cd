"""The probe's instruments, one at a time."""

import collections
import csv
import functools
import gzip
import random
import threading
from pathlib import PurePosixPath

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, Subset

from dlmagic.introspect import arrays, descriptors, origins, pickling
from dlmagic.introspect.walk import Walk
from dlmagic.probe.checks.random_draws import GeneratorState

HIDDEN = None


class Slotted:
    __slots__ = ("inner",)

    def __init__(self, inner):
        self.inner = inner


class Plain:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def reads_global():
    return HIDDEN


def closure(handle):
    return lambda: handle


@pytest.mark.parametrize(
    ("hide", "path"),
    [
        (lambda f: Plain(a=[1, {"k": (f,)}]), "dataset.a[1]['k'][0]"),
        (lambda f: Plain(a=Slotted(f)), "dataset.a.inner"),
        (lambda f: Plain(a=closure(f)), "dataset.a<handle>"),
        (lambda f: Plain(a=functools.partial(print, file=f)), "dataset.a.keywords['file']"),
        (lambda f: Plain(a=f.read), "dataset.a.__self__"),
        (lambda f: Plain(a=gzip.GzipFile(fileobj=f)), "dataset.a"),
        (lambda f: Plain(a=csv.reader(f)), "dataset.a"),
        (lambda f: Plain(a=collections.deque([Plain(b=f)])), "dataset.a[0].b"),
        (lambda f: globals().update(HIDDEN=f) or Plain(a=reads_global), f"{__name__}.HIDDEN"),
    ],
)
def test_a_handle_is_found_wherever_it_hides(tmp_path, hide, path):
    (tmp_path / "data").write_bytes(b"")
    with open(tmp_path / "data", "rb") as file:
        listed, _ = descriptors.survey(Walk({"dataset": hide(file)}))
        assert [entry.owner for entry in listed if entry.fd == file.fileno()] == [path]


@given(st.permutations(range(12)), st.integers(1, 11), st.integers(0, 11))
def test_an_index_is_followed_through_wrappers(order, cut, index):
    parts = [list(range(cut)), list(range(cut, 12))]
    dataset = Subset(ConcatDataset([Subset(part, np.arange(len(part))[::-1]) for part in parts]), torch.tensor(order))
    origin = origins.resolve(dataset, index)
    assert eval(origin.path)[origin.inner_index] == dataset[index]


@pytest.mark.parametrize("kind", [str, np.str_, PurePosixPath])
def test_a_sample_is_given_its_file_whatever_type_the_path_has(kind):
    dataset = Plain(captions=[np.str_("made in the U.S.A")] * 3, files=[kind(f"cats/{n}.png") for n in range(3)])
    file = origins.resolve(dataset, 1).file
    assert (type(file), file) == (str, "cats/1.png")


@given(
    st.sampled_from([torch.float16, torch.bfloat16, torch.float64, torch.int16]),
    st.permutations(range(3)),
    st.integers(1, 3),
)
def test_a_tensor_is_read_in_place_whatever_its_strides(dtype, order, step):
    tensor = torch.arange(60).reshape(3, 4, 5).to(dtype).permute(order)[1:, ::step]
    assert arrays.numbers(tensor).tolist() == tensor.tolist()


MAKERS = [
    (random.Random, lambda generator, n: [generator.random() for _ in range(n)]),
    (np.random.default_rng, lambda generator, n: generator.normal(size=n)),
    (np.random.RandomState, lambda generator, n: generator.normal(size=n)),
    (lambda seed: torch.Generator().manual_seed(seed), lambda generator, n: torch.rand(n, generator=generator)),
]


@pytest.mark.parametrize(("make", "draw"), MAKERS)
@pytest.mark.parametrize("draws", [1, 1000, 50_000])
def test_drawing_stays_on_a_stream_and_seeding_leaves_it(make, draw, draws):
    generator, other = make(1), make(2)
    start = GeneratorState.of(generator)
    draw(generator, draws), draw(other, draws)
    assert start.leads_to(GeneratorState.of(generator))
    assert not start.leads_to(GeneratorState.of(other))


def test_the_unpicklable_part_is_named():
    culprit = pickling.find_culprit(
        {"collate_fn": len, "dataset": Plain(data=torch.zeros(2), steps=[len, threading.Lock()])}
    )
    assert (culprit.path, culprit.type) == ("dataset.steps[1]", "lock")
