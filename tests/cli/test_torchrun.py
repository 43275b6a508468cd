"""Two real ranks under torchrun. They meet through files, and gloo keeps to the loopback interface."""

import os
import sys

import pytest

from tests.cli.command import dlmagic, problems, python, record, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")

TRAIN = """
    import os, sys, torch, torch.distributed as dist
    from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset

    class Noisy(Dataset):
        def __len__(self): return 101
        def __getitem__(self, i): return torch.rand(4), float(i)

    class Rows(IterableDataset):
        def __iter__(self): return ((torch.full((4,), i / 200), 0.0) for i in range(100 * rank, 16 + 108 * rank))

    def train(loader):
        for x, y in loader:
            model(x).sum().backward()

    rank, broken = int(os.environ["RANK"]), sys.argv[1] == "broken"
    dist.init_process_group("gloo", f"file://{os.getcwd()}/group", rank=rank, world_size=2)
    torch.manual_seed(0 if broken else rank)
    model, photos = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1)), Noisy()
    sampler = None if broken else DistributedSampler(photos)
    loader = DataLoader(photos, batch_size=8, sampler=sampler, num_workers=1, multiprocessing_context="fork")
    train(loader)
    uneven = DataLoader(Rows(), batch_size=4)
    if broken:
        train(uneven)
    else:
        with model.join():
            train(uneven)
        dist.barrier()
    dist.destroy_process_group()
"""


def torchrun(version):
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint={os.getcwd()}/meeting", "--rdzv-conf=store_type=file"]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1", *meeting]
    command = ["-m", "dlmagic", "run", "--json", "ranks/{rank}.json", write("train.py", TRAIN), version]
    return python(*launcher, *command, GLOO_SOCKET_IFNAME="lo", TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1")


def test_a_correct_job():
    job = torchrun("correct")
    assert job.returncode == 0, job.stdout + job.stderr
    assert [record(f"ranks/{rank}.json")["environment"]["rank"] for rank in (0, 1)] == [0, 1]
    shown = dlmagic("show", "ranks", "--json", "job.json")
    assert (shown.returncode, problems(record("job.json"))) == (0, []), shown.stdout
    assert "Merged 2 of 2 ranks" in shown.stdout and "loader on rank 1" in shown.stdout


def test_a_broken_job():
    assert torchrun("broken").returncode != 0  # rank 0 leaves, and rank 1's collective fails
    assert not any(problems(record(f"ranks/{rank}.json")) for rank in (0, 1))
    shown = dlmagic("show", "ranks", "--json", "job.json")
    assert shown.returncode == 1
    assert problems(record("job.json")) == ["uneven-batches", "rank-overlap", "repeated-randomness"]
    assert "4 on rank 0; at least 5 on rank 1" in shown.stdout
    assert "sampler=torch.utils.data.DistributedSampler(photos" in shown.stdout
