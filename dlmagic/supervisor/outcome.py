"""Running a cell, and what comes of it."""

from __future__ import annotations

from dataclasses import dataclass

from dlmagic.errors import RunCrashed, RunTimeout
from dlmagic.introspect import code
from dlmagic.record.faults import Error
from dlmagic.record.model import Run
from dlmagic.record.options import Options
from dlmagic.supervisor import reraise
from dlmagic.supervisor.supervisor import Supervisor
from dlmagic.transport.events import Failed


@dataclass
class Outcome:
    run: Run
    exception: BaseException | None = None  # to raise in the kernel
    raised: Failed | None = None  # the failure of a loader that ended the cell, else any loader's last


def conclude(supervisor: Supervisor, own_exception: BaseException | None) -> Outcome:
    code.forget_classes()
    run, recorder = supervisor.run, supervisor.recorder
    fatal = next((loader for loader in run.loaders if loader.fatal), None)
    unsent = (r for member in recorder.members() for r in member.raised.values() if r.failure.lost)
    raised = recorder.last_raised.get(fatal.id) if fatal else None
    outcome = Outcome(run, raised=raised or next(unsent, None) or next(iter(recorder.last_raised.values()), None))
    if run.status == "interrupted" and own_exception:
        outcome.exception = own_exception
    elif run.status in ("timeout", "crashed", "interrupted"):
        outcome.exception = _without_error(run, supervisor.options)
        frames = run.process.crash or (run.process.stall.frames if run.process.stall else [])
        shown = frames[: max((n + 1 for n, frame in enumerate(frames) if frame.user), default=0)]
        run.error = Error(
            type(outcome.exception).__name__, str(outcome.exception), type(outcome.exception).__module__, frames=shown
        )
        outcome.exception.with_traceback(reraise.traceback_of(shown))
        for loader in run.loaders:
            loader.fatal = loader.waiting > 0
    elif run.error and raised and raised.worker is not None and recorder.error_is_direct:
        run.error = reraise.through_the_loop(run.error, raised.failure)
        outcome.exception = reraise.rebuild(run.error, raised.exception)
    elif run.error and (dead := next((m for m in recorder.members() if m.blamed), None)):
        run.error = reraise.with_last_words(run.error, dead.worker)
        outcome.exception = reraise.rebuild(run.error, recorder.exception)
    elif run.error:
        outcome.exception = own_exception or reraise.rebuild(run.error, recorder.exception)
    return outcome


def _without_error(run: Run, options: Options) -> BaseException:
    if run.status == "interrupted":
        return KeyboardInterrupt()
    if run.status == "timeout" and (pool := run.process.lost_pool()):
        return RunTimeout(f"The cell waited for {pool}, whose threads stayed in the kernel. Use --launch kernel.")
    if run.status == "timeout":
        loader = next((loader.name for loader in run.loaders if loader.waiting), "a loader")
        return RunTimeout(f"The cell waited more than {options.timeout:g} s for {loader}.")
    process = run.process
    how = f"died of {process.signal}" if process.signal else f"exited with code {process.exit_code}"
    return RunCrashed(f"The cell's process {how} before the cell had finished. The kernel is unharmed.")
