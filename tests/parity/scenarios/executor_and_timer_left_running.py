# title = "The cell leaves saves queued on its own executor, and a daemon timer that writes a marker"

# %% setup
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import torch
from torch.utils.data import DataLoader

def save(n, x):
    time.sleep(0.3)
    torch.save(x, f"part{n}.tmp")
    Path(f"part{n}.tmp").rename(f"part{n}.pt")

# %% watched
saver = ThreadPoolExecutor(1)
for n, x in enumerate(DataLoader(range(16), batch_size=4)):
    saver.submit(save, n, x)
timer = threading.Timer(2, Path("DONE").touch)
timer.daemon = True
timer.start()

# %% check
for _ in range(80):
    if Path("DONE").exists() and Path("part3.pt").exists():
        break
    time.sleep(0.1)
print(Path("DONE").exists(), [torch.load(path).tolist() for path in sorted(Path().glob("part*.pt"))])
