"""dlmagic's part in the interpreter that runs the program.

It imports only the standard library until the program has imported torch, so that a script can still set
OMP_NUM_THREADS and the like at its top.
"""

from __future__ import annotations

import json
import os
import sys

from dlmagic.cli import TROUBLE
from dlmagic.launch.script import python
from dlmagic.launch.script.program import Job
from dlmagic.launch.script.script_watch import ScriptWatch
from dlmagic.record import codec


def main(file: str) -> None:
    with open(file) as stream:
        job = codec.decode(Job, json.load(stream))
    os.unlink(file)
    watch = ScriptWatch(job)
    try:
        if job.kind == "notebook":
            from dlmagic.launch.script import cells

            cells.run(job, watch)
        else:
            python.run(job)
    except python.CannotStart as error:
        watch.tell(refusal=str(error))
        sys.exit(TROUBLE)
    except SystemExit as error:
        watch.end(None if error.code in (None, 0) else error)
        raise
    except BaseException as error:
        watch.end(error)
        if not watch.stopped_by_dlmagic:
            python.print_uncaught(error, by_cell=job.kind == "notebook")
        sys.exit(TROUBLE)
    watch.end(None)
