"""Blended masks, swapped axes, and evaluations that deserve a note, each beside correct code that looks like it."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

import dlmagic
from dlmagic.view import report
from tests.casebook.case import SPEED_CODES
from tests.probe.test_surveys import fit, rows, score


def said(run):
    return [(each.severity, each.code) for each in run.findings if each.code not in SPEED_CODES]


class Scenes(Dataset):
    def __init__(self, step, value):
        self.step, self.value = step, value

    def __len__(self):
        return 16

    def __getitem__(self, index):
        mask = np.zeros((50, 70), "uint8")
        mask[3 + index : 26 + index, 11 + index : 42] = self.value
        grey = Image.fromarray(mask).resize((32, 32), Image.BILINEAR)  # an input with few values, which may be smoothed
        return tensor(grey)[None].float(), self.step(Image.fromarray(mask))


def tensor(image):
    return torch.tensor(np.array(image)).long()


def smooth(mask):
    return tensor(mask.resize((32, 32), Image.BILINEAR))


def nearest(mask):
    return mask.resize((32, 32), Image.NEAREST)


def interpolated(mask):
    return functional.interpolate(tensor(mask)[None, None].float(), (32, 32), mode="bilinear")[0, 0]


def segment(step, value, loss=functional.cross_entropy, **settings):
    net = nn.Conv2d(1, 256, 1)
    with dlmagic.watch() as run:
        for x, y in DataLoader(Scenes(step, value), **{"batch_size": 4, "shuffle": True, **settings}):
            loss(net(x), y).backward()
    return said(run)


@pytest.mark.parametrize(
    ("step", "settings"),
    [
        (lambda mask: tensor(mask.resize((32, 32))), {"batch_size": 1}),
        (lambda mask: tensor(nearest(mask).rotate(20, Image.BILINEAR)), {}),
        (lambda mask: tensor(mask.resize((40, 40), Image.BILINEAR).crop((4, 4, 36, 36))).flip(1), {}),
        (lambda mask: interpolated(mask).long(), {"num_workers": 2}),
    ],
)
def test_a_smoothed_mask_of_classes(step, settings):
    assert segment(step, 12, **settings) == [("warning", "blended-labels")]


def regression(output, y):
    return functional.mse_loss(output[:, 0], y.float())


def soft(output, y):
    return functional.binary_cross_entropy_with_logits(output[:, 0], y)


@pytest.mark.parametrize(
    ("step", "loss"),
    [
        (lambda mask: tensor(nearest(mask)), functional.cross_entropy),
        (lambda mask: tensor(nearest(mask).rotate(20, fillcolor=19)), functional.cross_entropy),
        (lambda mask: tensor(mask.convert("P").resize((32, 32), Image.BILINEAR)), functional.cross_entropy),
        (lambda mask: (smooth(mask) > 127).long(), functional.cross_entropy),
        (
            lambda mask: functional.pad((smooth(mask) > 127).long()[2:], (0, 0, 2, 0), value=255),
            functional.cross_entropy,
        ),
        (lambda mask: smooth(mask) / 255, soft),
        (smooth, regression),
    ],
)
def test_a_mask_that_gains_no_classes(step, loss):
    assert segment(step, 255, loss) == []


class Model(nn.Module):
    def __init__(self, layer, call):
        super().__init__()
        self.embed, self.layer, self.call = nn.Embedding(50, 8), layer, call

    def forward(self, tokens):
        return self.call(self.layer, self.embed(tokens))


def plainly(layer, x):
    return layer(x)[0]


def read(layer, call=plainly, lengths=(12,), batch_first=True, shuffle=True):
    texts = [torch.randint(50, (lengths[n // 8 % len(lengths)],)) for n in range(32)]
    model = Model(layer, call)
    loader = DataLoader(texts, 8, shuffle, collate_fn=lambda items: pad_sequence(items, batch_first))
    with dlmagic.watch() as run:
        next(iter(loader))
        for tokens in loader:
            model(tokens).sum().backward()
    return said(run)


@pytest.mark.parametrize(
    ("layer", "settings"),
    [
        (nn.LSTM(8, 8), {"shuffle": False}),
        (nn.LSTM(8, 8), {"lengths": [16]}),
        (nn.LSTM(8, 8), {"call": lambda layer, x: layer(x.view(8, -1, 8))[0]}),
        (nn.GRU(8, 8), {"lengths": [8, 5, 7], "shuffle": False}),
        (nn.RNN(8, 8, batch_first=True), {"batch_first": False}),
        (nn.TransformerEncoderLayer(8, 2, 8), {}),
        (nn.MultiheadAttention(8, 2), {"call": lambda layer, x: layer(query=x, key=x, value=x)[0]}),
    ],
)
def test_a_layer_that_takes_the_samples_for_time(layer, settings):
    assert read(layer, **settings) == [("warning", "swapped-axes")]


@pytest.mark.parametrize(
    ("batch_first", "call", "settings"),
    [
        (True, plainly, {}),
        (True, plainly, {"lengths": [8]}),
        (False, plainly, {"batch_first": False}),
        (False, lambda layer, x: layer(x.transpose(0, 1))[0], {}),
        (False, lambda layer, x: layer(pack_padded_sequence(x, [12] * 8, batch_first=True))[0].data, {}),
        (True, lambda layer, x: layer(x.reshape(-1, 8, 8))[0], {"lengths": [64]}),
        (False, lambda layer, x: layer(x.reshape(-1, 8, 8).transpose(0, 1))[0], {"lengths": [64]}),
        (False, lambda layer, x: layer(torch.cat(x.split(8, 1)).permute(1, 0, 2).contiguous())[0], {"lengths": [64]}),
        (True, lambda layer, x: layer(x.transpose(0, 1).reshape(-1, 8, 8))[0], {"lengths": [64], "batch_first": False}),
        (True, lambda layer, x: layer(torch.cat([x, x]))[0], {"lengths": [8]}),
        (True, lambda layer, x: layer(x.mean(1)[None])[0], {}),
        (False, lambda layer, x: layer(x, torch.zeros(1, 12, 8))[0], {"shuffle": False}),
    ],
)
def test_a_layer_whose_axes_may_be_right(batch_first, call, settings):
    assert read(nn.GRU(8, 8, batch_first=batch_first), call, **settings) == []


class Noisy(Dataset):
    def __init__(self, noise):
        self.x, self.noise = torch.randn(120, 6), noise

    def __len__(self):
        return 120

    def __getitem__(self, index):
        return self.x[index] + self.noise(), index % 3


def evaluate(trained, *evaluated, **settings):
    net = nn.Linear(6, 3)
    with dlmagic.watch() as run:
        for _ in range(2):
            fit(net, DataLoader(trained, 10, True))
            for each in evaluated:
                score(net, DataLoader(each, **{"batch_size": 10, **settings}))
    assert report.is_healthy(run) or {each.code for each in run.problems} <= SPEED_CODES
    return said(run)


def parts(first, second=None):
    return Subset(first, range(90)), Subset(second or first, range(90, 120))


@pytest.mark.parametrize(("noise", "workers"), [(random.random, 0), (lambda: torch.rand(6), 2)])
def test_an_evaluation_with_the_random_steps_of_training_gets_a_note(noise, workers):
    assert evaluate(*parts(Noisy(noise)), num_workers=workers) == [("info", "split-mismatch")]


def test_random_numbers_that_are_not_the_shared_datasets_get_none():
    def collate(items):
        random.random()
        return torch.utils.data.default_collate(items)

    assert evaluate(*parts(Noisy(float))) == []
    assert evaluate(*parts(Noisy(random.random), Noisy(float))) == []
    assert evaluate(*parts(Noisy(random.random), Noisy(random.random))) == []
    assert evaluate(*parts(Noisy(float)), collate_fn=collate, batch_size=1) == []
    assert evaluate(*parts(Noisy(float)), collate_fn=collate, num_workers=1) == []


def test_scoring_only_the_training_set_gets_one_note():
    data = rows()
    copy = TensorDataset(*(each.clone() for each in data.tensors))
    assert evaluate(data, data) == evaluate(data, copy) == evaluate(data, data, copy) == [("info", "split-overlap")]


def test_scoring_the_training_set_gets_none_beside_a_held_out_one_or_without_a_score():
    train, val = parts(rows())
    assert evaluate(train, train, val) == evaluate(train, val) == evaluate(train) == []
    net = nn.Linear(6, 3)
    with dlmagic.watch() as run:
        fit(net, DataLoader(train, 10, True))
        with torch.no_grad():
            for x, _ in DataLoader(train, 10):
                net(x)
    assert said(run) == []
