"""What --keep costs for 400 MB: the time, and the most memory beyond what the kernel had before. Linux only.

python -m benchmarks.keep
"""

import tempfile
import time

import psutil

from dlmagic.system import proc
from tests.kernel import Notebook

CELLS = {
    "a tensor of the notebook, changed": ("weights = torch.ones(100 << 20)", "weights += 1"),
    "a new tensor": ("del weights", "weights = torch.ones(100 << 20)"),
}


def in_use(kernel):
    """Of the kernel and its subprocess, with the file in memory that lies between them."""
    processes = [kernel, *kernel.children()]
    return sum(proc.rollup("Pss_Anon", each.pid) or 0 for each in processes) + psutil.virtual_memory().shared


def main():
    with tempfile.TemporaryDirectory() as folder:
        notebook = Notebook(folder)
        try:
            notebook.ok("%load_ext dlmagic\nimport torch")
            notebook.ok("%%dlrun\npass")
            for name, (set_up, cell) in CELLS.items():
                notebook.ok(set_up)
                readings, began = [in_use(notebook.process)], time.monotonic()
                running = notebook.start(f"%%dlrun --keep weights\n{cell}")
                notebook.wait(running, until=lambda _, seen=readings: seen.append(in_use(notebook.process)))
                print(f"{name}: {time.monotonic() - began:.1f} s, {(max(readings) - readings[0]) >> 20} MB more")
        finally:
            notebook.close()


if __name__ == "__main__":
    main()
