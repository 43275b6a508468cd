# title = "An alarm skips a stuck sample, and the notebook's SIGUSR1 handler saves a checkpoint on preemption"

# %% setup
import signal
import time
from pathlib import Path
from torch.utils.data import DataLoader, Dataset

def too_slow(signum, frame):
    raise TimeoutError

def preempted(signum, frame):
    Path("checkpoint").write_text(str(seen))

signal.signal(signal.SIGALRM, too_slow)
signal.signal(signal.SIGUSR1, preempted)
seen = []

class Guarded(Dataset):
    def __len__(self):
        return 6
    def __getitem__(self, i):
        signal.alarm(1)
        try:
            time.sleep(10 if i == 3 else 0)
            return i
        except TimeoutError:
            return -1
        finally:
            signal.alarm(0)

# %% watched
for workers in (0, 2):
    for x in DataLoader(Guarded(), batch_size=2, num_workers=workers):
        seen.append(x.tolist())
signal.raise_signal(signal.SIGUSR1)

# %% check
print(Path("checkpoint").read_text())
