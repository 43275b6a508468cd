# title = "The dataset fetches through an event loop that runs in a thread of the kernel, as fsspec does"
# launch = "kernel"
# refused = ["fork", "fresh"]

# %% setup
import asyncio
import threading
from pathlib import Path
from torch.utils.data import DataLoader, Dataset

loop = asyncio.new_event_loop()
threading.Thread(target=loop.run_forever, daemon=True).start()

async def fetch(i):
    await asyncio.sleep(0.001)
    return await asyncio.to_thread(pow, i, 2)

class Remote(Dataset):
    def __len__(self):
        return 8
    def __getitem__(self, i):
        return asyncio.run_coroutine_threadsafe(fetch(i), loop).result(15)

Remote()[1]

# %% watched
Path("result").write_text(str(list(DataLoader(Remote(), batch_size=4))))

# %% check
print(Path("result").read_text(), Remote()[7])
