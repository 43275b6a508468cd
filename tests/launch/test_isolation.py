"""The fork changes nothing about the cell, and nothing about the kernel."""

import signal

import psutil
import pytest

from tests.kernel import survivors

DRAWS = """
    class Noisy(Dataset):
        def __len__(self):
            return 24
        def __getitem__(self, i):
            return i, random.random(), np.random.rand(), torch.rand(())
    def seed():
        random.seed(1); np.random.seed(2); torch.manual_seed(3)
    def draws(loader):
        batches = [[column.tolist() for column in batch] for epoch in range(2) for batch in loader]
        return batches, random.random(), np.random.rand(), torch.rand(()).item()
"""
STUCK = """
    class Stuck(Dataset):
        def __len__(self):
            return 8
        def __getitem__(self, i):
            signal.signal(signal.SIGINT, signal.SIG_IGN); signal.signal(signal.SIGTERM, signal.SIG_IGN)
            print("stuck", flush=True)
            {statement}
"""


@pytest.mark.parametrize("launch", ["fork", "kernel"])
@pytest.mark.parametrize("settings", ["num_workers=0", "num_workers=2", "num_workers=2, persistent_workers=True"])
def test_same_batches_and_random_numbers(notebook, launch, settings):
    notebook.ok(DRAWS)
    cell = f"print(draws(DataLoader(Noisy(), batch_size=4, shuffle=True, {settings})))"
    notebook.ok("seed()")
    plain = notebook.ok(cell).stdout
    notebook.ok("seed()")
    assert notebook.ok(f"%%dlrun --launch {launch}\n{cell}").stdout == plain


def test_variables_and_file_positions_are_untouched(notebook):
    notebook.ok("""
        open("lines.txt", "w").write("".join(f"{n}\\n" for n in range(100_000)))
        lines, numbers, log, both = open("lines.txt"), [1], open("log.txt", "w"), open("both.txt", "w+")
        next(lines); log.write("kernel "); both.write("kernel ")
    """)
    result = notebook.ok("""
        %%dlrun --quiet
        numbers.append(2); log.write("cell "); both.write("cell ")
        own = open("own.txt", "w"); own.write("flushed")
        sum(1 for line in lines)
    """)
    assert result.displays[0]["text/plain"] == "99999"
    notebook.ok("log.write('again'); log.close(); both.write('again'); both.close()")
    assert notebook.value("[numbers, sum(1 for line in lines)]") == [[1], 99_999]
    written = [(notebook.folder / name).read_text() for name in ("log.txt", "both.txt", "own.txt")]
    assert written == ["kernel cell again", "kernel cell again", "flushed"]


def test_the_kernel_survives_a_segfault(notebook):
    result = notebook.run("%%dlrun\nimport ctypes\nctypes.string_at(0)")
    record = notebook.record()
    assert result.error.startswith("RunCrashed") and "SIGSEGV" in result.error
    assert (record["status"], record["findings"][0]["where"]["source"]) == ("crashed", "ctypes.string_at(0)")


def test_training_works_after_threaded_torch_with_the_same_threads(notebook):
    notebook.ok(
        "torch.set_num_threads(2); x = torch.randn(600, 600, requires_grad=True); (x @ x).tanh().sum().backward()"
    )
    result = notebook.ok("%%dlrun --quiet\n(x @ x).tanh().sum().backward()\ntorch.get_num_threads()", limit=60)
    assert result.displays[0]["text/plain"] == "2"
    assert notebook.value("[(x @ x).shape[0], torch.get_num_threads()]") == [600, 2]


def test_temporary_files_survive(notebook):
    notebook.ok("""
        import gc, tempfile
        folder, nested = tempfile.TemporaryDirectory(), [[tempfile.TemporaryDirectory(), tempfile.NamedTemporaryFile()]]
        def reach():
            return globals()["nest" + "ed"]
    """)
    notebook.ok("""
        %%dlrun --keep name
        folder = tempfile.TemporaryDirectory(); name = folder.name
        reach().clear(); gc.collect()
    """)
    assert notebook.value("[os.path.exists(path) for path in (folder.name, *(t.name for t in nested[0]), name)]") == [
        True,
        True,
        True,
        False,
    ]


def test_the_kernels_persistent_workers_are_left_alone(notebook):
    notebook.ok("""
        loader = DataLoader(range(16), batch_size=4, shuffle=True, num_workers=2, persistent_workers=True)
        list(loader); pids = [w.pid for w in loader._iterator._workers]; torch.manual_seed(0)
    """)
    watched = notebook.ok("%%dlrun --quiet\nprint(list(loader))\ndel loader").text
    assert not {worker["pid"] for worker in notebook.record()["loaders"][0]["workers"]} & set(notebook.value("pids"))
    assert notebook.ok("print(list(loader))").text == watched
    assert notebook.value("[w.pid for w in loader._iterator._workers if w.is_alive()] == pids")


def test_the_kernels_live_iterator_is_not_spoiled(notebook):
    notebook.ok("batches = iter(DataLoader(range(8), num_workers=1))")
    assert "--launch kernel" in notebook.run("%%dlrun --launch fork\nnext(batches)").error
    assert notebook.value("[int(b) for b in batches]") == list(range(8))


def test_a_cell_that_has_just_failed_without_the_magic(notebook):
    cell = """
import gc
class Bad(Dataset):
    def __len__(self):
        return 40
    def __getitem__(self, i):
        gc.collect()
        return 1 // (i - 1)
batches = iter(DataLoader(Bad(), num_workers=2))
for batch in batches: pass
"""
    assert notebook.run(cell).error.startswith("ZeroDivisionError")
    result = notebook.run(f"%%dlrun{cell}")
    assert "child process" not in result.text
    assert [finding["code"] for finding in notebook.problems()] == ["sample-error"]
    assert notebook.value("all(w.is_alive() for w in batches._workers)")


def test_a_pool_that_the_fork_left_without_threads_is_blamed_on_the_launch(notebook):
    notebook.ok("""
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1); pool.submit(int).result()
    """)
    notebook.run(
        "%%dlrun --launch fork --timeout 3\nlist(DataLoader(range(2), collate_fn=lambda b: pool.submit(int).result()))"
    )
    [finding] = notebook.problems()
    assert finding["evidence"]["caused_by_launch"] and "--launch kernel" in finding["fix"]
    notebook.ok("pool.shutdown()")


def start_stuck(notebook, statement):
    notebook.ok(STUCK.format(statement=statement))
    before = set(notebook.process.children(recursive=True))
    running = notebook.start("""
        %%dlrun
        import subprocess
        helper = subprocess.Popen(["sleep", "600"])
        for batch in DataLoader(Stuck(), num_workers=2): pass
    """)
    notebook.wait(running, until=lambda result: result.stdout.count("stuck") == 2)
    processes = set(notebook.process.children(recursive=True)) - before
    assert len(processes) == 4
    return running, processes


@pytest.mark.parametrize(
    "statement",
    ["time.sleep(600)", "__import__('ctypes').PyDLL(None).sem_wait(bytes(64))"],
    ids=["asleep", "keeps the GIL"],
)
def test_interrupt_shows_where_each_worker_was_and_ends_them(notebook, statement):
    running, processes = start_stuck(notebook, f"while True: {statement}")
    notebook.interrupt()
    notebook.interrupt()
    assert survivors(processes, 3) == []
    assert notebook.wait(running).error.startswith("KeyboardInterrupt")
    record = notebook.record()
    assert record["status"] == "interrupted"
    for number, worker in enumerate(record["loaders"][0]["workers"]):
        assert (worker["status"], worker["last_index"]) == ("stopped", number)
        assert statement in worker["stack"]


def test_a_killed_kernel_leaves_no_orphan(new_notebook):
    new_notebook.ok("%load_ext dlmagic\nimport signal, time\nfrom torch.utils.data import *")
    _, processes = start_stuck(new_notebook, "time.sleep(600)")
    psutil.Process(new_notebook.process.pid).send_signal(signal.SIGKILL)
    assert survivors(processes, 3) == []


@pytest.mark.parametrize(
    "way", ["%%dlrun", "%%dlrun --launch kernel", "%%dlrun --launch fresh", "%%dlrun --keep rows", "%dlwatch on"]
)
def test_what_the_user_deletes_is_freed(notebook, way):
    notebook.ok("""
        import gc, weakref
        class Rows(Dataset):
            def __len__(self): return 4
            def __getitem__(self, i): return i
        rows = Rows()
        references = weakref.ref(Rows), weakref.ref(rows)
    """)
    if way == "%dlwatch on":
        notebook.ok(way)
        way = ""
    # The kernel keeps its last traceback, and with it the frames that raised.
    assert notebook.run(f"{way}\nlist(DataLoader(rows, num_workers=1))\n1 / 0").error.startswith("ZeroDivisionError")
    notebook.ok("%dlwatch off\ndel Rows, rows")
    notebook.ok("gc.collect()")
    assert notebook.value("[reference() is None for reference in references]") == [True, True]
