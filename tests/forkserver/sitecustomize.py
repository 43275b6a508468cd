"""Imports torch once, then forks a kernel for each line of JSON on stdin, and answers with its pid.

Python runs this file before `-m ipykernel_launcher`. Each fork returns from it and goes on to that module, so its
stack, `sys.argv`, `sys.path` and modules are those of an ordinary kernel that has imported torch.
"""

import gc
import json
import multiprocessing.process
import os
import signal
import sys

import ipykernel.kernelapp  # noqa: F401
import numpy.random
import torch.utils.data


def serve():
    """Returns only in a fork."""
    gc.collect()
    gc.freeze()  # a collection that walks torch's objects takes 0.2 s, and copies their pages
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # reaps the kernels
    with open(0, "rb", closefd=False) as requests:
        for line in requests:
            if not (pid := os.fork()):
                return json.loads(line)
            os.write(1, b"%d\n" % pid)
    os._exit(0)


def become_kernel(connection_file, folder, terminal, environment):
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    reading, writing = os.pipe()
    os.close(writing)
    with open(reading) as nothing, open(terminal, "ab") as log:
        for file, fd in ((nothing, 0), (log, 1), (log, 2)):
            os.dup2(file.fileno(), fd)
    os.chdir(folder)
    multiprocessing.process.ORIGINAL_DIR = folder
    os.environ.clear()
    os.environ.update(environment, JPY_PARENT_PID=str(os.getppid()))
    sys.argv += ["-f", connection_file, f"--IPKernelApp.parent_handle={os.getppid()}"]
    numpy.random.seed()
    torch.default_generator.seed()
    numpy.ones((200, 200)) @ numpy.ones((200, 200))  # BLAS ends its threads at a fork, and this starts them again


sys.path.remove(os.path.dirname(__file__))
become_kernel(**serve())

# Make way for the machine's own file of this name. Python ignores the error if there is none.
del sys.modules[__name__]
import sitecustomize  # noqa: E402, F401
