"""The kernels that tests fork to save time are like those that Jupyter starts."""

import sys

import pytest

STATE = """
import contextlib, multiprocessing, os, re, signal, sys, threading
import numpy, psutil, torch

me = psutil.Process()
files = []
for entry in os.scandir("/proc/self/fd"):
    with contextlib.suppress(FileNotFoundError):
        files.append(re.sub(r".*/|\\d", "", os.readlink(entry)))
state = {
    "threads": [sorted(type(thread).__name__ for thread in threading.enumerate()), me.num_threads()],
    "descriptors": sorted(f for f in files if not f.startswith(("socket", "anon_inode"))),  # ZeroMQ's come and go
    "signals": [line for line in open("/proc/self/status") if line.startswith(("SigBlk", "SigIgn", "SigCgt"))],
    "processes": [os.getsid(0) == os.getpgid(0) == me.pid, len(me.children())],
    "environment": {**os.environ, "JPY_PARENT_PID": os.environ["JPY_PARENT_PID"] == str(os.getppid())},
    "start": [sys.argv[:2], sys.path, os.getcwd(), multiprocessing.process.ORIGINAL_DIR],
}
"""


@pytest.mark.skipif(sys.platform != "linux", reason="kernels are forked only on Linux")
def test_a_forked_kernel_is_like_a_new_one(new_notebook, torch_notebook):
    for notebook in (new_notebook, torch_notebook):
        notebook.ok(STATE)
    assert torch_notebook.value("state") == new_notebook.value("state")
