"""Plain records for the rules to read."""

from dlmagic.diagnose import diagnose
from dlmagic.record.faults import Error, Failure, Frame
from dlmagic.record.model import Epoch, Identity, Loader, Run, Source, Worker
from dlmagic.record.samples import Origin
from dlmagic.record.state import Share
from dlmagic.record.timing import Gauge

MB = 1 << 20
LINE = Frame("cell.py", 3, "Rows.__getitem__", "return self.rows[i]", user=True, cell=2)


def healthy(epochs=1, **settings):
    """Two forked workers, a hundred samples, nothing wrong."""
    loader = Loader(
        name="loader", dataset=Identity("Rows", "0x1"), length=100, epochs=epochs, batches=10 * epochs, samples=100
    )
    loader.settings = {
        "num_workers": 2,
        "batch_size": 10,
        "start_method": "fork",
        "auto_collation": True,
        "sampler": "SequentialSampler",
        **settings,
    }
    loader.source = Source("loader", "rows", "DataLoader(rows, num_workers=2)", loader_type="DataLoader")
    loader.workers = [Worker(id=n, pid=10 + n, status="finished", exit_code=0) for n in range(2)]
    loader.pace.starts = epochs
    for number in range(1, epochs + 1):
        shares = [Share(n, seed=f"{number}{n}", samples=50, ended=True) for n in range(2)]
        loader.passes.append(Epoch(number, 10, "exhausted", sampler="1", shares=shares))
    return Run(status="ok", seconds=10, loaders=[loader], environment={"cores": 2}), loader


def failed(kind, message="", phase="fetch", frames=(LINE,), index=7, **error):
    """Worker 0 raised, and that ended the cell."""
    run, loader = healthy()
    run.status, run.error, loader.fatal = "failed", Error(kind, message, frames=list(frames), **error), True
    loader.workers[0].failure = Failure(phase, run.error, 1, Origin(index, "Rows", "dataset", index), delivered=True)
    return run, loader


def history(name, values):
    return [Gauge(time=n, done=10 * n, **{name: value}) for n, value in enumerate(values)]


def codes(run):
    findings = diagnose(run)
    assert [finding.detail for finding in findings if finding.code == "internal-error"] == []
    return [finding.code for finding in findings if finding.severity != "info"]
