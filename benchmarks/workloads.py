"""The loops whose overhead is measured, and the profilers that dlmagic is compared with."""

from typing import NamedTuple

SETUP = """
%load_ext dlmagic
import contextlib, ctypes, json, os, random, signal, subprocess, sys, time, warnings
from pathlib import Path
import numpy as np, torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import *

torch.set_num_threads(1)
warnings.filterwarnings("ignore", "This DataLoader will create")
# Left alone, glibc returns a step's memory or keeps it by the luck of the heap's layout, watched or not.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, mallopt = -1, -3, ctypes.CDLL(None).mallopt
assert mallopt(M_TRIM_THRESHOLD, 1 << 30) and mallopt(M_MMAP_THRESHOLD, 32 << 20)

photo = Image.fromarray(load_sample_images().images[0])
for n in range(64):
    photo.crop((n, n // 2, n + 500, n // 2 + 375)).save(f"{n}.jpg", quality=90)
rng = np.random.default_rng(0)
texts = [" ".join(f"word{w}" for w in rng.integers(0, 30_000, rng.integers(20, 200))) for _ in range(2000)]
vocabulary = {f"word{n}": n for n in range(30_000)}
torch.manual_seed(0)
table = TensorDataset(torch.randn(200_000, 16), torch.arange(200_000))

def new_mlp():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 1))
    return model, torch.optim.Adam(model.parameters())

def train(model, optimizer, rows, labels):
    optimizer.zero_grad()
    nn.functional.mse_loss(model(rows)[:, 0], labels / len(table)).backward()
    optimizer.step()

class Photos(Dataset):
    def __init__(self, count):
        self.count = count
    def __len__(self):
        return self.count
    def __getitem__(self, i):
        with Image.open(f"{i % 64}.jpg") as image:
            return torch.from_numpy(np.array(image.resize((224, 224)))).permute(2, 0, 1) / 255, i

def tokenise(text):
    return torch.tensor([vocabulary[word] for word in text.split()])

class Texts(Dataset):
    def __len__(self):
        return 40_000
    def __getitem__(self, i):
        return {"ids": tokenise(texts[i % 2000]), "label": i % 2}

def pad(samples):
    return pad_sequence([s["ids"] for s in samples], batch_first=True), torch.tensor([s["label"] for s in samples])

class Stream(IterableDataset):
    def __iter__(self):
        info = get_worker_info()
        for n in range(info.id, 40_000, info.num_workers):
            yield tokenise(texts[n % 2000])[:20], n

photo_set, text_set, stream = Photos(1024), Texts(), Stream()

chance, photos = random.Random(0), [Image.fromarray(each) for each in load_sample_images().images]
for n in range(2400):
    x, y = chance.randrange(576), chance.randrange(363)
    photos[n % 2].crop((x, y, x + 64, y + 64)).save(f"crop{n}.jpg")

class Crops(Dataset):
    def __init__(self, numbers, flips):
        self.files, self.labels, self.flips = [f"crop{n}.jpg" for n in numbers], [n % 2 for n in numbers], flips
    def __len__(self):
        return len(self.files)
    def __getitem__(self, i):
        with Image.open(self.files[i]) as image:
            pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255
        return pixels.flip(2) if self.flips and random.random() < 0.5 else pixels, self.labels[i]

def block(inputs, outputs):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())

train_crops = DataLoader(Crops(range(2000), True), 32, shuffle=True)
val_crops = DataLoader(Crops(range(2000, 2400), False), 32)

def new_network():
    torch.manual_seed(0)
    net = nn.Sequential(block(3, 32), block(32, 64), block(64, 64), nn.Flatten(), nn.Linear(4096, 2))
    return net, torch.optim.Adam(net.parameters())

def fit(net, optimizer):
    net.train()
    for images, labels in train_crops:
        optimizer.zero_grad()
        nn.functional.cross_entropy(net(images), labels).backward()
        optimizer.step()
    net.eval()
    with torch.no_grad():
        sum((net(images).argmax(1) == labels).sum() for images, labels in val_crops)

@contextlib.contextmanager
def py_spy():
    command = [os.path.join(os.path.dirname(sys.executable), "py-spy"), "record", "--subprocesses", "-o", "spy.svg"]
    spy = subprocess.Popen([*command, "-p", str(os.getpid())], stdout=subprocess.PIPE)
    assert b"Sampling" in spy.stdout.readline()
    yield
    spy.send_signal(signal.SIGINT)
    spy.communicate()

def viztracer():
    from viztracer import VizTracer
    from viztracer.patch import install_all_hooks
    tracer = VizTracer(output_file="trace.json", verbose=0, pid_suffix=True, dump_raw=True, tracer_entries=100_000)
    install_all_hooks(tracer, [], patch_multiprocess=True)  # so that it follows the workers
    return tracer
"""


class Work(NamedTuple):
    epoch: str
    goal: float | None
    before: str = ""  # not timed
    magic: str = "%%dlrun"


WORK = {
    "jpeg": Work("for _ in DataLoader(photo_set, batch_size=32, num_workers=2): pass", 1.03),
    "table": Work("for _ in DataLoader(table, batch_size=256, num_workers=2): pass", 1.05),
    "mlp": Work("for batch in DataLoader(table, batch_size=64): train(*mlp, *batch)", 1.05, "mlp = new_mlp()"),
    "single-rows": Work("for _ in DataLoader(table): pass", 1.25),
    "text": Work("for _ in DataLoader(text_set, batch_size=64, num_workers=2, collate_fn=pad): pass", None),
    "stream": Work("for _ in DataLoader(stream, batch_size=64, num_workers=2): pass", None),
    "minute": Work("fit(*cnn)", 1.01, "cnn = new_network()", "%dlwatch on"),
}
PEERS = {"py-spy": "py_spy()", "torch.profiler": "torch.profiler.profile()", "viztracer": "viztracer()"}
