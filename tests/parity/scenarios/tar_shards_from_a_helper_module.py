# title = "An imported helper module holds the open tar shard and rolls over to the next one"
# launch = "kernel"
# refused = ["fork", "fresh"]

# %% setup
import glob
import sys
import tarfile
from pathlib import Path
from torch.utils.data import DataLoader

Path("shard_tools.py").write_text('''
import io
import tarfile

_shard, _count = None, 0

def add(name, data):
    global _shard, _count
    if _count % 4 == 0:
        close()
        _shard = tarfile.open(f"shard{_count // 4}.tar", "w")
    info = tarfile.TarInfo(name)
    info.size = len(data)
    _shard.addfile(info, io.BytesIO(data))
    _count += 1

def close():
    if _shard is not None:
        _shard.close()
''')
sys.path.insert(0, ".")
import shard_tools

shard_tools.add("readme", b"first")

# %% watched
for n, x in enumerate(DataLoader(range(48), batch_size=8, num_workers=2)):
    shard_tools.add(f"{n}.bin", x.numpy().tobytes())

# %% check
shard_tools.add("index", b"last")
shard_tools.close()
print([tarfile.open(path).getnames() for path in sorted(glob.glob("shard*.tar"))])
