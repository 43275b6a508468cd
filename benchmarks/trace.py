"""The times of a trace's steps against a plain call in the kernel: python -m benchmarks.trace [--rounds 9]."""

from __future__ import annotations

import argparse
import contextlib
import statistics
import tempfile

from tests.kernel import Notebook

TARGET = 0.2  # for samples of 5 ms or more

SETUP = """
import re, statistics, time, numpy as np, torch, dlmagic
from PIL import Image, ImageEnhance, ImageFilter

rng = np.random.default_rng(0)
Image.fromarray(rng.integers(0, 256, (48, 64, 3), np.uint8)).resize((1000, 750)).save("photo.jpg")
np.save("volume.npy", rng.random((96, 128, 128), np.float32))
TEXT = " ".join(f"Word{n}," for n in rng.integers(0, 5000, 20_000))

class Steps:
    def __init__(self, *steps):
        self.steps = steps
    def __len__(self):
        return 1
    def __getitem__(self, index):
        sample = index
        for step in self.steps:
            sample = step(sample)
        return sample

def third(n):
    return n % 3

class Busy(Steps):
    def __getitem__(self, index):
        total = 0
        for n in range(1_000_000):
            total += third(n)
        return total

class Text(Steps):
    def __getitem__(self, index):
        words = [word.lower() for word in re.findall(r"\\w+", TEXT)]
        return torch.tensor([hash(word) % 999 for word in words])

DATASETS = {
    "a JPEG in five steps": Steps(
        lambda _: Image.open("photo.jpg"),
        lambda image: ImageEnhance.Color(image).enhance(1.2),
        lambda image: image.resize((224, 224)),
        lambda image: image.filter(ImageFilter.GaussianBlur(2)),
        lambda image: torch.from_numpy(np.array(image)) / 255,
    ),
    "a volume": Steps(lambda _: np.load("volume.npy"), lambda v: (v - v.mean()) / v.std(), lambda v: v[::-1].copy()),
    "a spectrogram": Steps(lambda _: rng.normal(size=(1000, 400)), np.fft.rfft, np.abs, np.log1p),
    "text, word by word": Text(),
    "a million calls": Busy(),
}

def seconds(work):
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result

def measure(name):
    dataset = DATASETS[name]
    plain = [seconds(lambda: dataset[0])[0] for _ in range(5)]
    took, trace = seconds(lambda: dlmagic.trace(dataset, 0))
    plain += [seconds(lambda: dataset[0])[0] for _ in range(5)]
    return statistics.median(plain), sum(step.seconds for step in trace.steps), trace.seconds, took, len(trace.steps)
"""


def _spread(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Notebook(folder)) as notebook:
        notebook.ok(SETUP)
        print(f"Medians of {rounds}. The steps should add up to within {TARGET:.0%} of a plain call.")
        for name in notebook.value("list(DATASETS)"):
            measured = [notebook.value(f"measure({name!r})") for _ in range(rounds)]
            plain, _, _, took, count = map(statistics.median, zip(*measured, strict=True))
            in_kernel, beside = (_spread([each[1] / each[n] for each in measured]) for n in (0, 2))
            print(
                f"{name:22}plain {plain * 1000:5.1f} ms; steps / plain {in_kernel} in the kernel, {beside} in the "
                f"trace's own process; {count:.0f} steps, traced in {took:.1f} s"
            )


if __name__ == "__main__":
    main()
