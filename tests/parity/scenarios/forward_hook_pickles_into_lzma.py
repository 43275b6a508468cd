# title = "A forward hook streams activations into an xz file that an ExitStack holds open"
# launch = "kernel"
# refused = ["fork", "fresh"]

# %% setup
import contextlib
import lzma
import pickle
import torch
from torch.utils.data import DataLoader

stack = contextlib.ExitStack()

def recorder(path):
    out = stack.enter_context(lzma.open(path, "wb"))
    return lambda module, args, result: pickle.dump(result.sum().item(), out)

model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.ReLU())
model[1].register_forward_hook(recorder("activations.xz"))
model(torch.ones(1, 2, 2))

# %% watched
for x in DataLoader(torch.arange(64.0).view(16, 2, 2), batch_size=4):
    model(x)

# %% check
stack.close()
values = []
with lzma.open("activations.xz") as stored:
    while stored.peek(1):
        values.append(pickle.load(stored))
print(values)
