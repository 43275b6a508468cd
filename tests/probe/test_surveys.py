"""What a run learns of its data as a whole, in the loops that the casebook does not have."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

import dlmagic


def rows(count=120):
    return TensorDataset(torch.randn(count, 6), torch.arange(count) % 3)


def fit(net, loader, call=None):
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for x, y in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy((call or net)(x), y).backward()
        optimizer.step()


@torch.no_grad()
def score(net, loader):
    return sum((net(x).argmax(1) == y).sum() for x, y in loader)


def problems(work):
    with dlmagic.watch() as run:
        work()
    assert "internal-error" not in [each.code for each in run.findings], run.findings
    return [(each.code, each.evidence.get("count")) for each in run.problems]


def splits():
    whole = rows()
    return DataLoader(Subset(whole, range(90)), 10, True), DataLoader(Subset(whole, range(80, 120)), 10)


def test_training_is_remembered_for_a_later_watch_and_keeps_nothing_alive():
    net, (train, val) = nn.Linear(6, 3), splits()
    assert problems(lambda: fit(net, train)) == []
    assert problems(lambda: score(net, val)) == [("split-overlap", 10)]
    assert problems(lambda: score(nn.Linear(6, 3), val)) == []
    alive = [weakref.ref(each) for each in (net, net.weight, train.dataset, val.dataset.dataset)]
    net = train = val = None
    gc.collect()
    assert [each() for each in alive] == [None] * 4


@pytest.mark.parametrize("wrap", [nn.Sequential, lambda net: torch.compile(net, backend="eager")])
def test_a_wrapped_model_is_the_model_that_was_trained(wrap):
    net, (train, val) = nn.Sequential(nn.Linear(6, 3)), splits()
    wrapped = wrap(net)
    assert problems(lambda: (fit(net, train, wrapped), score(net, val))) == [("split-overlap", 10)]


def test_a_model_whose_weights_are_reset_for_each_fold_has_not_seen_the_last_one():
    def folds():
        for start in (0, 40, 80):
            net.reset_parameters()
            fit(net, DataLoader(Subset(whole, [n % 120 for n in range(start + 40, start + 120)]), 10, True))
            score(net, DataLoader(Subset(whole, range(start, start + 40)), 10))

    net, whole = nn.Linear(6, 3), rows()
    assert problems(folds) == []


def test_gradients_taken_on_sorted_classes_are_no_training_on_them():
    def saliency():
        for x, y in DataLoader(ordered, 8):
            nn.functional.cross_entropy(net(x.requires_grad_()), y).backward()

    net, ordered = nn.Linear(6, 3), TensorDataset(torch.randn(120, 6), torch.arange(120) // 40)
    assert problems(saliency) == []
    assert problems(lambda: fit(net, DataLoader(ordered, 8))) == [("ordered-labels", None)]


def test_the_profile_of_a_run_is_that_of_its_samples():
    whole = rows()
    with dlmagic.watch() as run:
        fit(nn.Linear(6, 3), DataLoader(whole, 7, True, num_workers=2))
    inputs, labels = run.loaders[0].survey.profiles
    assert [each.spread for each in inputs.channels] == pytest.approx(whole.tensors[0].std(0, correction=0).tolist())
    assert labels.classes == dict.fromkeys("012", 40)


@pytest.mark.parametrize("odd", [torch.inf, -torch.inf, torch.nan, 1e300])
def test_an_extreme_target_does_not_spoil_the_survey(odd):
    targets = torch.tensor([0.0] * 20 + [odd] * 20, dtype=torch.float64)
    with dlmagic.watch() as run:
        list(DataLoader(TensorDataset(torch.randn(40, 6), targets), 8))
    assert "internal-error" not in [each.code for each in run.findings], run.findings
    assert [each.samples for each in run.loaders[0].survey.profiles] == [40, 40]


def train_on(dataset, loss_of):
    net = nn.Linear(4, 2)
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    for batch in DataLoader(dataset, 4):
        optimizer.zero_grad()
        loss_of(net, *batch).backward()
        optimizer.step()


@pytest.mark.parametrize("position", [1, 2])
@pytest.mark.parametrize(("has_positives", "found"), [(True, []), (False, ["constant-field"])])
def test_a_constant_id_is_not_taken_for_labels_that_begin_with_its_value(position, has_positives, found):
    fields = [torch.randn(80, 4), torch.zeros(80, dtype=torch.long), torch.zeros(80, dtype=torch.long)]
    fields[position][9::10] = has_positives

    def loss_of(net, *batch):
        return nn.functional.cross_entropy(net(batch[0]), batch[position])

    assert [*dict(problems(lambda: train_on(TensorDataset(*fields), loss_of)))] == found
    if found:
        assert "It, or batch[1] with the same value, is the target" in dlmagic.last_run().problems[0].detail


def test_a_constant_target_is_found_beside_an_index_that_begins_at_zero():
    def train():
        net = nn.Conv2d(3, 2, 1)
        for image, mask, _index in DataLoader([(torch.randn(3, 8, 8), blank, n) for n in range(20)]):
            nn.functional.cross_entropy(net(image), mask).backward()

    blank = torch.zeros(8, 8, dtype=torch.long)
    assert problems(train) == [("constant-field", None)]


@pytest.mark.parametrize(("label", "found"), [(0, ["constant-field", "non-finite-loss"]), (-100, ["constant-field"])])
def test_what_is_in_every_batch_does_not_hide_a_loss_that_goes_bad_in_one(label, found):
    dataset = TensorDataset(torch.randn(80, 4), torch.full([80], label), (torch.arange(80) != 41).float())

    def loss_of(net, x, y, size):
        return nn.functional.cross_entropy(net(x), y) / size.min()

    assert sorted(dict(problems(lambda: train_on(dataset, loss_of)))) == found
