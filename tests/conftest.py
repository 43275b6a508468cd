import signal

import pytest
from hypothesis import settings

from tests.kernel import Notebook

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")
# A shell's background job ignores SIGINT, and so would every process that a test starts and then interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)

PRELUDE = """
%load_ext dlmagic
__spec__ = None  # %reset removes it, and multiprocessing's spawn reads it
import os, sys, time, signal, random
import numpy as np, torch, dlmagic
from torch.utils.data import *
"""

# What a run could leave behind in the kernel.
LEFTOVERS = """[
    sorted(p.pid for p in __import__('psutil').Process().children(recursive=True)),
    sorted(t.name for t in __import__('threading').enumerate() if t.name.startswith('dlmagic')),
    sorted(__import__('importlib').import_module('dlmagic.system.fds').own_descriptors),
]"""


@pytest.fixture
def new_notebook(tmp_path):
    """A kernel of the test's own, in an empty folder, with nothing imported."""
    notebook = Notebook(tmp_path)
    yield notebook
    notebook.close()


@pytest.fixture
def start_notebook(tmp_path):
    """Starts a kernel of the test's own with these environment variables, and runs `prelude` in it."""
    kernels = []

    def start(prelude=PRELUDE, **environment):
        kernels.append(Notebook(tmp_path, **environment))
        kernels[-1].ok(prelude)
        return kernels[-1]

    yield start
    for kernel in kernels:
        kernel.close()


@pytest.fixture(scope="session")
def _shared_kernel(tmp_path_factory):
    kernels = []

    def get():
        if not kernels:
            kernels.append(Notebook(tmp_path_factory.mktemp("kernel")))
        return kernels[0]

    yield get, kernels
    for kernel in kernels:
        kernel.close()


@pytest.fixture
def notebook(_shared_kernel, tmp_path):
    """A kernel with the extension, torch and torch.utils.data's names loaded, in an empty folder.

    Importing torch takes seconds, so tests share the kernel and get a cleared namespace. A test fails
    if it leaves a process, or one of dlmagic's threads or descriptors. Use `new_notebook` to change
    more than names.
    """
    get, kernels = _shared_kernel
    kernel = get()
    try:
        kernel.folder = tmp_path
        kernel.ok(f"%reset -f\n__import__('os').chdir({str(tmp_path)!r})\n{PRELUDE}")
        before = kernel.value(LEFTOVERS)
    except BaseException:
        kernels.pop().close()
        raise
    yield kernel
    try:
        kernel.ok("%reset -f\nimport gc, sys\nsys.last_exc = sys.last_value = sys.last_traceback = None", limit=20)
        after = kernel.value(LEFTOVERS)
        if after != before:
            kernel.ok("get_ipython().InteractiveTB.tb = None\ngc.collect()")
            after = kernel.value(LEFTOVERS)
        assert after == before, "processes, threads or descriptors were left behind"
    except BaseException:
        kernels.pop().close()
        raise
