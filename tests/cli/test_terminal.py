"""The command on a real pseudo-terminal."""

import contextlib
import io
import re
import sys

import pexpect
import pytest

from tests.cli.command import DLMAGIC, LIMIT, environment, write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
COLOUR = re.compile(r"\x1b\[1[;0-9]*m")


@contextlib.contextmanager
def terminal(*arguments, **variables):
    variables = environment(TERM="xterm", **variables)
    child = pexpect.spawn(
        DLMAGIC, list(arguments), env=variables, encoding="utf-8", timeout=LIMIT, dimensions=(30, 100)
    )
    child.logfile_read = io.StringIO()
    try:
        yield child
    finally:
        child.close(force=True)


def test_a_live_table_while_the_script_reads_the_terminal():
    script = write(
        "train.py",
        """
        import sys
        from torch.utils.data import DataLoader
        for batch in DataLoader(range(8), batch_size=8, num_workers=1, multiprocessing_context="fork"):
            print("hello", input("name? "), sys.stdin.isatty(), sys.stdout.isatty())
        """,
    )
    with terminal("run", script) as child:
        child.expect(r"Worker +PID +Status")
        child.sendline("Ada")
        child.expect("hello Ada True True")
        child.expect_exact("\x1b[r")  # the whole screen scrolls again
        child.expect("No problem found")
        assert not re.search(r"\x1b\[1;\d+r", child.read())
        assert child.wait() == 0
        assert COLOUR.search(child.logfile_read.getvalue())


def test_no_color_and_ctrl_c():
    script = write(
        "train.py",
        """
        import time
        try:
            print("ready")
            while True: time.sleep(0.01)  # Python misses a signal that comes just before a blocking call
        except KeyboardInterrupt:
            print("saved")
        """,
    )
    with terminal("run", script, NO_COLOR="1") as child:
        child.expect("ready")
        child.sendintr()
        child.expect("saved")
        assert "dlmagic: finished" in child.read()
        assert child.wait() == 0
        assert not COLOUR.search(child.logfile_read.getvalue())


@pytest.mark.parametrize("interrupts", [False, True])
def test_a_workers_breakpoint_prompts_on_the_terminal(interrupts):
    script = write(
        "train.py",
        """
        from torch.utils.data import DataLoader
        def collate(samples):
            if samples == [1]:
                breakpoint()
            return samples[0]
        print("loaded", list(DataLoader(range(4), num_workers=2, collate_fn=collate, multiprocessing_context="fork")))
        """,
    )
    with terminal("run", script) as child:
        child.expect_exact("[worker 1] (Pdb) ")
        child.sendline("p samples[0] + 100")
        child.expect_exact("101")
        child.expect_exact("[worker 1] (Pdb) ")
        child.sendintr() if interrupts else child.sendline("c")
        child.expect_exact("Stopped at the prompt of worker 1" if interrupts else "loaded [0, 1, 2, 3]")
        child.read()
        child.wait()
        assert (child.exitstatus, child.signalstatus) == ((None, 2) if interrupts else (0, None))
