"""The subprocess ends as an interpreter would, for what the cell made and for nothing of the kernel's."""

import pytest

IMPORTS = """
    import atexit, gzip, h5py, logging.handlers, multiprocessing, shelve, subprocess, threading, zipfile
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
    def save(name):
        time.sleep(0.3)  # a slow disk
        with open(name, "w") as file:
            file.write(name)
"""


@pytest.fixture
def notebook(notebook):
    notebook.ok(IMPORTS)
    return notebook


def cut_off(notebook):
    return [finding["title"] for finding in notebook.record()["findings"] if finding["code"] == "cut-off"]


@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=save, args=['saved']).start()",
        "threading.Thread(target=save, args=['saved'], daemon=True).start()",
        "threading.Timer(0.2, save, ['saved']).start()",
        "ThreadPoolExecutor(1).submit(save, 'saved')",
        "pool = ProcessPoolExecutor(1); pool.submit(save, 'saved')",
        "os.pool = ProcessPoolExecutor(1); os.manager = multiprocessing.Manager(); os.pool.submit(save, 'saved')",
        "__import__('joblib').Parallel(2)([(abs, [1], {})] * 2); save('saved')",
        "pool = multiprocessing.Pool(1); pool.apply_async(save, ['saved'])",
        "multiprocessing.Process(target=save, args=['saved']).start()",
        "subprocess.Popen('sleep 0.3; printf saved > saved', shell=True)",
        "atexit.register(save, 'saved')",
    ],
)
def test_work_in_the_background_is_finished_even_after_an_error(notebook, start):
    notebook.run(f"%%dlrun\n{start}\n1 / 0")
    assert (notebook.folder / "saved").read_text() == "saved"
    assert (notebook.record()["status"], cut_off(notebook)) == ("failed", [])


@pytest.mark.parametrize("launch", ["fork", "fresh"])
def test_what_the_cell_left_open_is_closed_wherever_it_is(notebook, launch):
    notebook.ok("holder = []")
    notebook.run(f"""
        %%dlrun --launch {launch}
        def write(name):
            text, archive = gzip.open(name + ".gz", "wt"), zipfile.ZipFile(name + ".zip", "w")
            table, shelf = h5py.File(name + ".h5", "w"), shelve.open(name)
            text.write("x"); archive.writestr("x", ""); table["x"] = [1]; shelf["x"] = 1
            return [text, archive, table["x"], shelf]
        __import__("gc").disable()  # or it could close the cycle's files in any order, as in a plain cell
        named = write("named")
        holder.append(write("held"))
        cycle = write("cycle"); cycle.append(cycle); del cycle
        logging.getLogger("cell").addHandler(logging.handlers.MemoryHandler(9, target=logging.FileHandler("log")))
        logging.getLogger("cell").warning("x")
        (lambda local: 1 / 0)(write("local"))
    """)
    for name in ("named", "held", "cycle", "local"):
        read = f"gzip.open('{name}.gz', 'rt').read(), *zipfile.ZipFile('{name}.zip').namelist()"
        assert notebook.value(f"[{read}, *h5py.File('{name}.h5'), *shelve.open('{name}', 'r')]") == ["x"] * 4
    assert (notebook.folder / "log").read_text() == "x\n"


def test_the_kernels_exit_handlers_and_writers_are_left_alone(notebook):
    notebook.ok(
        "atexit.register(save, 'early'); out = gzip.open('a.gz', 'wt'); out.write('x'); h5 = h5py.File('a', 'w')"
    )
    before = [(path.name, path.read_bytes()) for path in sorted(notebook.folder.iterdir())]
    notebook.ok("%%dlrun\nown = h5py.File('../own.h5', 'w'); own.me = own")
    notebook.ok("atexit.unregister(save)")
    assert [(path.name, path.read_bytes()) for path in sorted(notebook.folder.iterdir())] == before


def test_a_thread_that_runs_only_a_librarys_code_is_waited_for(notebook):
    notebook.ok(
        "%%dlrun\nthreading.Thread(target=torch.save, args=[[torch.ones(9) for _ in range(9000)], 'w']).start()"
    )
    assert notebook.value("len(torch.load('w'))") == 9000


def test_what_is_kept_is_not_finalised(notebook):
    notebook.ok("""
        class Rows(list):
            def __del__(self):
                open("rows", "a").writelines(self)
    """)
    notebook.ok("%%dlrun --keep rows,work\nrows, work = Rows('a'), __import__('tempfile').TemporaryDirectory(dir='.')")
    notebook.ok("del rows")
    assert notebook.value("[open('rows').read(), os.path.isdir(work.name)]") == ["a", True]


def test_a_thread_that_nothing_will_wake_holds_nothing_up(notebook):
    result = notebook.ok("%%dlrun --quiet\nthreading.Thread(target=threading.Event().wait).start()", limit=20)
    assert result.text == ""


POLLING = "threading.Thread(target=lambda: [save('beat') for _ in iter(int, 1)], name='poller').start()"


def test_a_thread_that_never_ends_is_announced_and_can_be_interrupted(notebook):
    running = notebook.start(f"%%dlrun --keep x\nx = 1\nout = gzip.open('a.gz', 'wt'); out.write('x')\n{POLLING}")
    notebook.wait(running, until=lambda result: "Waiting for the thread poller" in result.stderr)
    notebook.interrupt()
    assert notebook.wait(running).error.startswith("KeyboardInterrupt")
    assert notebook.value("[x, gzip.open('a.gz', 'rt').read()]") == [1, "x"]
    assert "the thread poller" in cut_off(notebook)[0]


@pytest.mark.parametrize(
    "leave",
    [POLLING, "atexit.register(__import__('ctypes').PyDLL(None).sem_wait, bytes(64))"],
    ids=["thread", "handler"],
)
def test_a_timeout_stays_survivable(notebook, leave):
    cell = f"%%dlrun --timeout 1\n{leave}\nlist(DataLoader([1], collate_fn=lambda batch: time.sleep(600)))"
    assert notebook.run(cell, limit=25).error.startswith("RunTimeout")
    assert cut_off(notebook)


def test_an_interrupt_lets_a_checkpoint_be_written(notebook):
    running = notebook.start("""
        %%dlrun
        try:
            print("training"); time.sleep(600)
        finally:
            threading.Thread(target=save, args=["saved"]).start()
    """)
    notebook.wait(running, until=lambda result: "training" in result.stdout)
    notebook.interrupt()
    assert notebook.wait(running).error.startswith("KeyboardInterrupt")
    assert (notebook.folder / "saved").read_text() == "saved"
