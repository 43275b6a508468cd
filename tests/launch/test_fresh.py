"""--launch fresh. A new interpreter is costly, so each test looks at several things in one."""

import pytest

from tests.casebook.case import Case
from tests.kernel import survivors

FRESH = "%%dlrun --launch fresh"


def notes(notebook):
    return {finding["code"]: finding for finding in notebook.record()["findings"] if finding["severity"] == "info"}


def test_output_shows_as_in_a_cell(notebook):
    notebook.ok("word = 'hello'")
    result = notebook.ok(f"""
        {FRESH} --quiet
        import matplotlib.pyplot as plt
        from IPython.display import HTML, display
        from tqdm.auto import tqdm
        print(word)
        display(HTML("<b>shown</b>"))
        !echo {{word}} again
        for _ in tqdm(range(3)):
            plt.plot([1, 2])
        6 * 7
    """)
    assert result.stdout.split() == ["hello", "hello", "again"]
    assert "<b>shown</b>" in [data.get("text/html") for data in result.displays]
    assert any("image/png" in data for data in result.displays)
    assert [content["data"]["text/plain"] for content in result.of_type("execute_result")] == ["42"]
    assert any(c["data"]["state"]["_model_name"] == "FloatProgressModel" for c in result.of_type("comm_open"))
    assert notebook.record()["launch"] == "fresh"


def test_gets_the_kernels_state_and_only_the_names_it_needs(start_notebook, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "config.py").write_text("SIZE = 1")
    notebook = start_notebook()
    notebook.ok("""
        import logging, xml.dom.minidom, PIL.ImageFile
        PIL.Image.MAX_IMAGE_PIXELS, PIL.ImageFile.LOAD_TRUNCATED_IMAGES = 7, True
        torch.set_printoptions(precision=2)
        sys.path.append("code")
        import config
        config.SIZE, os.environ["FLAVOUR"] = 5, "mint"
        logging.basicConfig(level=logging.INFO, format="logged %(message)s", stream=sys.stdout)
        torch.set_num_threads(3); torch.set_default_dtype(torch.float64)
        torch.multiprocessing.set_sharing_strategy("file_system")
        torch.multiprocessing.set_start_method("spawn", force=True)
        unused = batch = (n for n in range(3))
        table = np.arange(12).reshape(3, 4); column = table[:, 1]
        weights = torch.arange(6.).bfloat16(); tail = weights[3:]; shared = torch.ones(2).share_memory_()
        model = torch.nn.Linear(1, 1); optimizer = torch.optim.SGD(model.parameters(), lr=1)
        calls = 0
        def count():
            global calls
            calls += 1
    """)
    state = """
        count()
        column[0] = weights[3] = 99
        for batch in [os.getcwd(), os.environ["FLAVOUR"], config.SIZE, xml.dom.minidom.__name__, calls, table, tail]:
            print(batch)
        print(random.random(), np.random.rand(), torch.rand(1), torch.get_num_threads(), shared.is_shared())
        print(torch.multiprocessing.get_sharing_strategy(), torch.multiprocessing.get_start_method())
        print(optimizer.param_groups[0]["params"][0] is model.weight)
        print(PIL.Image.MAX_IMAGE_PIXELS, PIL.ImageFile.LOAD_TRUNCATED_IMAGES)
        logging.info("too")
    """.replace("\n        ", "\n")
    fresh = notebook.ok(f"{FRESH} --quiet{state}")
    assert "config is imported anew" in notes(notebook)["launch-differs"]["title"]
    assert fresh.stdout == notebook.ok(state).stdout


def test_open_files_are_reopened_where_they_were(notebook):
    notebook.ok("""
        import gzip, h5py, mmap, tarfile, tempfile, zipfile
        with open("a.txt", "w") as closed:
            closed.write("one\\ntwo\\nthree\\n")
        with gzip.open("a.gz", "wt") as closed_gzip:
            closed_gzip.write("one\\ntwo\\n")
        with zipfile.ZipFile("a.zip", "w") as out, tarfile.open("a.tgz", "w:gz") as tar, h5py.File("a.h5", "w") as h5:
            out.write("a.txt"), tar.add("a.txt"), h5.create_dataset("x", data=[4, 5])
        np.savez("a.npz", x=[1, 2]), np.save("a.npy", np.arange(6))
        text, raw, packed = open("a.txt"), open("a.txt", "rb"), gzip.open("a.gz", "rt")
        deleted = tempfile.TemporaryFile()
        text.readline(), raw.read(2), packed.readline(), deleted.write(b"gone"), deleted.seek(1)
        archive, tar, npz = zipfile.ZipFile("a.zip"), tarfile.open("a.tgz"), np.load("a.npz")
        hdf = h5py.File("a.h5")["x"]
        rows = np.load("a.npy", mmap_mode="r")[::-2]
        mapped = mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ); mapped.seek(4)
        data_fd = os.open("a.txt", os.O_RDONLY); os.read(data_fd, 8)
        log = open("log.txt", "w"); log.write("before ")
    """)
    reads = (
        "print(text.read(), raw.read(), packed.read(), deleted.read(), archive.read('a.txt'), npz['x'], hdf[:],"
        " tar.extractfile('a.txt').read(), repr(rows), rows.filename, mapped.readline(), os.read(data_fd, 9),"
        " closed.closed, closed_gzip.closed, h5 is not None)"
    )
    fresh = notebook.ok(f"{FRESH} --quiet\nlog.write('during ')\n{reads}")
    assert fresh.stdout == notebook.ok(reads).stdout
    notebook.ok("log.write('after'); log.close(); os.close(data_fd)")
    assert (notebook.folder / "log.txt").read_text() == "before during after"


def test_a_large_array_is_copied_once(notebook):
    notebook.ok("""
        import psutil, tracemalloc
        big = np.ones(200 << 20, "B"); halves = np.split(big, 2)
        tracemalloc.start()
    """)
    try:
        result = notebook.ok(f"""
            {FRESH} --quiet
            peak = next(line for line in open("/proc/self/status") if "VmHWM" in line)
            print(big[-1] + halves[1][-1], int(peak.split()[1]) >> 10)
        """)
        in_kernel = notebook.value("tracemalloc.get_traced_memory()[1] >> 20")
    finally:
        notebook.ok("tracemalloc.stop()")
    total, peak = map(int, result.stdout.split())
    assert total == 2
    assert 200 < peak < 400
    assert in_kernel < 100


def test_a_shared_file_position_is_still_a_fault(notebook):
    case = Case.named("npz_opened_once")
    case.prepare(notebook)
    case.check_broken(notebook, "--launch fresh")


def test_an_error_quotes_the_notebook_and_keep_brings_names_back(notebook):
    notebook.ok("class Box:\n    def open(self):\n        raise LookupError('empty ' + 'box')")
    result = notebook.run(f"{FRESH} --keep box\nbox = Box()\nbox.open()")
    assert result.error == "LookupError: empty box"
    assert "raise LookupError('empty ' + 'box')" in result.traceback
    assert notebook.value("type(box) is Box")


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("(n for n in 'ab')", "ds.parts['feed'] (generator) cannot travel"),
        ("__import__('sqlite3').connect(':memory:')", "ds.parts['feed'] (Connection) cannot travel"),
        ("__import__('concurrent.futures').futures.ThreadPoolExecutor()", "ds.parts['feed'] (ThreadPoolExecutor)"),
        (
            "open(os.devnull, 'rb')",
            "ds.parts['feed'] (BufferedReader) cannot travel to a new interpreter: it is a pipe",
        ),
    ],
)
def test_what_cannot_travel_is_named(notebook, value, said):
    notebook.ok(f"class Parts: pass\nds = Parts()\nds.parts = {{'rows': [1], 'feed': {value}}}")
    error = notebook.run(f"{FRESH}\nprint(ds)").error
    assert error.startswith(f"LaunchError: {said}")
    assert "--launch kernel" in error


def test_what_cannot_be_rebuilt_is_named(notebook):
    notebook.ok("class Odd:\n    def __reduce__(self):\n        return int, ('x',)\nodd = Odd()")
    assert "LaunchError: odd could not be rebuilt" in notebook.run(f"{FRESH}\nodd").error


def test_a_change_that_could_hide_a_fault_is_reported(notebook):
    notebook.ok("""
        import threading
        guards, stop = {'read': threading.Lock()}, threading.Event()
        guards['read'].acquire()
        threading.Thread(target=lambda: stop.wait(), name="refresher", daemon=True).start()
    """)
    result = notebook.ok(f"{FRESH}\nassert not guards['read'].locked()")
    note = notes(notebook)["launch-differs"]
    notebook.ok("stop.set()")
    assert "guards['read'] is a lock that was held" in note["title"]
    assert note["detail"] == "Also, the thread refresher is not running."
    assert "could hide a fault" in result.report


def test_a_crash_spares_the_kernel(notebook):
    assert "RunCrashed" in notebook.run(f"{FRESH}\nos.kill(os.getpid(), signal.SIGSEGV)").error
    assert notebook.record()["process"]["signal"] == "SIGSEGV"


@pytest.mark.parametrize("portable", ["", "1"], ids=["linux", "without-proc"])
def test_it_dies_with_the_kernel(start_notebook, portable):
    notebook = start_notebook("%load_ext dlmagic", DLMAGIC_PORTABLE=portable)
    cell = f"{FRESH}\nimport subprocess\nchild = subprocess.Popen(['sleep', '600'])\nprint('ready')\nchild.wait()"
    notebook.wait(notebook.start(cell), until=lambda result: "ready" in result.stdout)
    processes = notebook.process.children(recursive=True)
    notebook.process.kill()
    assert len(processes) == 2
    assert not survivors(processes, 20)
