"""`dlmagic run`: check what was asked, have the program supervised, then save and report."""

from __future__ import annotations

import argparse
import os
import sys
import time

from dlmagic.cli import TROUBLE, UsageError, output, signals
from dlmagic.cli.saving import Files
from dlmagic.launch.script.program import Job
from dlmagic.record import secrets
from dlmagic.record.model import Environment, Run
from dlmagic.record.options import Options


def run(parsed: argparse.Namespace) -> int:
    job, place = _job(parsed), _place_in_job()
    asked = Files(parsed.json, parsed.html)
    files = asked.for_rank(place.get("rank", 0))
    files.spare([job.target])
    if place.get("rank") == 1 and files == asked and (files.json or files.html):
        output.remark("Ranks that save to one file overwrite each other. Put {rank} in its name.")
    return signals.behind_a_front(lambda inbox: _supervise(job, files, place, inbox))


def _job(parsed: argparse.Namespace) -> Job:
    options = Options.from_arguments(parsed)
    job = Job("module" if parsed.module else "script", parsed.target, parsed.args, options=options)
    try:
        if parsed.notebook:
            from dlmagic.cli.notebooks import read_cells

            job.kind, job.cells = "notebook", read_cells(job.target)
        elif not parsed.module:
            os.stat(job.target)
    except OSError as error:
        raise UsageError(f"Cannot read {job.target}: {error.strerror}.") from None
    return job


def _place_in_job() -> Environment:
    """What torchrun tells each rank."""
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if not (rank.isdecimal() and size.isdecimal()):
        return {}
    attempt = (os.environ.get(name, "") for name in ("TORCHELASTIC_RUN_ID", "SLURM_JOB_ID"))
    return {"rank": int(rank), "world_size": int(size), "job": " ".join(filter(None, attempt))}


def _supervise(job: Job, files: Files, place: Environment, inbox: signals.Inbox) -> int:
    """Returns the exit status, or minus the signal that the command should die of."""
    from dlmagic.cli.live import Live
    from dlmagic.diagnose import diagnose
    from dlmagic.launch.script.launcher import Follower
    from dlmagic.supervisor.supervisor import Supervisor

    rank = place["rank"] if place.get("world_size", 1) > 1 else None
    on_disk, streams = files.on_disk(), files.streams()
    live = Live(on_disk, job.options.quiet, rank)
    reason = f"dlmagic run {'-m ' * (job.kind == 'module')}{secrets.mask(job.target)}"
    supervisor = Supervisor(job.options, live, "notebook" if job.kind == "notebook" else "script", reason)
    record = supervisor.run
    record.environment.update(place | {"started": round(time.time(), 3)})
    follower = Follower(supervisor, live, inbox)
    try:
        on_disk.save(record)  # a bad path is better found now than after the run
        follower.follow(job)
    finally:
        live.close()
    if live.refusal:
        raise UsageError(live.refusal)
    record.findings = diagnose(record)
    saved = _saved(on_disk, record)

    def report() -> int:
        if record.problems or (not job.options.quiet and (not rank or record.status != "ok")):
            output.say("", sys.stdout)
            output.report(record, "" if rank is None else f"Rank {rank} of {place['world_size']}")
        if rank == 0 and on_disk.json and not job.options.quiet:
            output.remark(f"To compare the ranks: dlmagic show {os.path.dirname(on_disk.json) or '.'}")
        return output.exit_status(record) if _saved(streams, record) and saved else TROUBLE

    status = inbox.unless_stopped(report)
    return -follower.fatal_signal if follower.fatal_signal else status


def _saved(files: Files, record: Run) -> bool:
    try:
        files.save(record)
    except UsageError as error:
        output.remark(error)
        return False
    return True
