"""Records built by hand, so that the views are tested without running a loader."""

import base64
import io
import random

from PIL import Image

from dlmagic.record.faults import Error, Failure, Frame, Stall
from dlmagic.record.model import Epoch, Finding, Identity, Loader, Process, Run, Worker
from dlmagic.record.samples import Content, Field, Origin, Variant
from dlmagic.record.state import Descriptor
from dlmagic.record.timing import Gauge, Lane, Pace

CELL_PID = 4100
ADDRESS = "0x7f3a52c41d90"


def library_frame(function, line=52):
    return Frame(f"/site-packages/torch/utils/data/{function}.py", line, function, f"data = {function}(index)")


def user_frame(**changes):
    frame = Frame("<cell>", 12, "__getitem__", "box = self.store[name]", True, 2, "self.store[name]")
    vars(frame).update(changes)
    return frame


def thumbnail(seed):
    file = io.BytesIO()
    Image.linear_gradient("L").rotate(40 * seed).resize((32, 32)).convert("RGB").save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def store(pid, pids):
    others = [other for other in pids if other != pid]
    return Descriptor(57, "file", "/data/boxes/features.npz", 1000 * pid, others, "dataset.store")


def worker(number, pids, status="finished"):
    draw = random.Random(number)
    ready = 0.3 + 0.05 * (number % 8)
    return Worker(
        id=number,
        pid=CELL_PID + 1 + number,
        status=status,
        exit_code=0 if status == "finished" else None,
        samples=320,
        last_index=1200 + number,
        dataset=Identity("BoxFeatures", ADDRESS, "forked-copy"),
        fds=[store(CELL_PID + 1 + number, pids)],
        fd_counts={"file": 1, "torch": 14, "jupyter": 38, "dlmagic": 3, "standard": 3},
        fd_limit=1024,
        history=[Gauge(time, fds=59) for time in range(5)],
        cpu_percent=draw.uniform(60, 99),
        private_memory=draw.randrange(20 << 20, 90 << 20),
        rates=[draw.uniform(50, 100) for _ in range(12)],
        lane=Lane([[0.1, ready]], [[ready + n * 0.4, ready + n * 0.4 + 0.3, draw.uniform(0.1, 0.3)] for n in range(9)]),
    )


def loader(number, workers, status):
    pids = list(range(CELL_PID, CELL_PID + 1 + workers))
    images = Field("[0]", [Variant(type="Tensor", dtype="float32", shape=[32, 3, 64, 64])], low=-2.118, high=2.64)
    images.thumbnails = [thumbnail(n) for n in range(4)]
    labels = Field("[1]", [Variant(type="Tensor", dtype="int64", shape=[32])], low=0, high=9)
    return Loader(
        id=number,
        name=f"fold_{number}" if number else "train_loader",
        dataset=Identity("BoxFeatures", ADDRESS),
        settings={"num_workers": workers, "batch_size": 32, "shuffle": True, "start_method": "fork", "timeout": 0},
        epochs=1,
        batches=40,
        epoch_batches=40,
        epoch_length=40 if status == "finished" else 100,
        samples=1280,
        workers=[worker(n, pids, status) for n in range(workers)],
        passes=[Epoch(end="exhausted" if status == "finished" else "open")],
        content=Content(batch_fields=[images, labels], compared=640, scanned=96),
        pace=Pace(1, startup_seconds=0.1, wait_seconds=0.975, work_seconds=2.925, last=4.1),
        lane=Lane([[0.1, 0.6]], [[0.8 + n * 0.8, 1.0 + n * 0.8, 0.2] for n in range(4)]),
    )


def healthy(workers=4, loaders=1, status="finished"):
    process = Process(CELL_PID, fd_limit=1024, fd_counts={"file": 1, "torch": 30, "jupyter": 38, "standard": 3})
    process.fds = [store(CELL_PID, range(CELL_PID, CELL_PID + 1 + workers))]
    process.history = [Gauge(time, fds=72 + 40 * time) for time in range(5)]
    return Run(
        status="ok",
        launch="fork",
        launch_reason="the default on Linux",
        seconds=4.2,
        process=process,
        loaders=[loader(n, workers, status) for n in range(loaders)],
    )


def running(workers=4, loaders=1):
    run = healthy(workers, loaders, "fetching")
    run.status = "running"
    return run


def bad_zip(index):
    frames = [library_frame("fetch"), user_frame(locals={"index": str(index), "name": f"'box_{index}'"})]
    frames += [library_frame("read_array"), library_frame("open_member", 1571)]
    cause = Error("error", "unpack requires a buffer of 30 bytes", frames=[library_frame("unpack")])
    return Error("BadZipFile", f"Bad magic number in box_{index}", frames=frames, cause=cause, link="cause")


def failing(workers=4, loaders=1):
    run = healthy(workers, loaders, "stopped")
    first = run.loaders[0]
    for n, one in enumerate(first.workers[-3:]):
        one.status = "failed"
        one.failure = Failure("fetch", bad_zip(212 + n), sample=Origin(212 + n), delivered=n == 0)
        one.stderr = "\x1b[33mwarning:\x1b[0m short read\nloading  10%\rloading 100%\n"
    run.status, run.error, first.fatal = "failed", bad_zip(212), True
    run.findings = [
        Finding(
            "shared-file-offset",
            "error",
            "Workers 0-3 read features.npz through one shared file position.",
            "BoxFeatures.store (NpzFile, descriptor 57) was opened before the workers were forked. All copies of the "
            "dataset use one open file, so one worker's seek moves the others' reads.",
            "Open it in each worker.\n    def reopen(worker_id):\n"
            '        torch.utils.data.get_worker_info().dataset.store = np.load("features.npz")\n\n'
            "    DataLoader(dataset, ..., worker_init_fn=reopen)",
            {
                "descriptor": 57,
                "workers": [0, 1, 2, 3],
                "symptoms": [{"code": "sample-error", "title": "BadZipFile at sample 212."}],
            },
            where=user_frame(),
            loader=0,
        ),
        Finding("loader-bound", "info", "The loop does no work between batches.", "So it waits most of the time."),
    ]
    return run


def hanging(workers=4, loaders=1):
    run = running(workers, loaders)
    first = run.loaders[0]
    stuck = first.workers[-1]
    frame = user_frame(source="with self.lock:", expression="self.lock", locals={"index": "17"})
    stuck.status, stuck.last_index = "stalled", 17
    stuck.stall = Stall(12.0, [library_frame("fetch"), frame], "fetch", Origin(17))
    run.seconds, first.waiting = 16.2, 11.9
    title = f"Worker {stuck.id} waits for a lock that no thread can release."
    fix = "Create the lock in each worker.\n    dataset.lock = threading.Lock()"
    run.findings = [
        Finding("fork-deadlock", "error", title, "It was held at the fork.", fix, {"seconds": 12.0}, loader=0)
    ]
    return run
