# title = "Cached getters hand out a ProcessPoolExecutor and a multiprocessing.Pool that are already running"
# launch = "kernel"
# not_in = ["fork"]

# %% setup
import functools
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from torch.utils.data import DataLoader

@functools.cache
def pool():
    return multiprocessing.Pool(2)

@functools.cache
def executor():
    return ProcessPoolExecutor(1)

def score(values):
    return pool().map(math.isqrt, executor().map(math.factorial, values, timeout=20))

score([1, 2, 3])

# %% watched
Path("result").write_text(str([score(x.tolist()) for x in DataLoader(range(12), batch_size=4)]))

# %% check
print(Path("result").read_text(), score([5]))
pool().terminate()
executor().shutdown()
