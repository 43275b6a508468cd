"""A cell that depends on the kernel's writers, threads or processes stays there. Any other gets its subprocess."""

import textwrap

import pytest

SET_UP = """
    import asyncio, csv, gzip, h5py, lmdb, logging, logging.handlers, pickle, queue, shelve, sqlite3
    import subprocess, tarfile, tempfile, threading, types, zipfile
    from concurrent.futures import ThreadPoolExecutor
    stop = threading.Event()
    with h5py.File("data.h5", "w") as made:
        made["x"] = np.arange(8)
    def logger_with(handler):
        logger = logging.Logger("mine")
        logger.addHandler(handler)
        return logger
"""

ORDINARY = {
    "a log file": ("log = open('log', 'w')", "print(1, file=log)"),
    "a binary file": ("out = open('rows.bin', 'wb')", "out.write(b'1')"),
    "a CSV writer": ("rows = csv.DictWriter(open('rows.csv', 'w'), ['a'])", "rows.writerow({'a': 1})"),
    "a logger": ("log = logger_with(logging.FileHandler('log'))", "log.error('x')"),
    "a rotating log": ("log = logger_with(logging.handlers.RotatingFileHandler('log', maxBytes=9))", "log.error('x')"),
    "a local named as a writer is": ("out = gzip.open('a.gz', 'w')", "def f(): out = 3"),
    "a temporary file": ("spill = tempfile.NamedTemporaryFile()", "spill.write(b'1')"),
    "a trainer with a log": (
        """
        class Trainer:
            log, steps = open('log', 'a'), 0
            def step(self):
                self.steps += 1
                print(self.steps, file=self.log)
        trainer = Trainer()
        """,
        "trainer.step()",
    ),
    "a zip to read": ("zipfile.ZipFile('a.zip', 'w').close(); data = zipfile.ZipFile('a.zip')", "data.namelist()"),
    "HDF5 to read, and a log": ("data, log = h5py.File('data.h5')['x'], open('log', 'w')", "data[0]"),
    "HDF5 to read, and a database": ("data, db = h5py.File('data.h5'), sqlite3.connect('a.db')", "data['x'][0]"),
    "SQLite to read": (
        """
        db = sqlite3.connect('a.db'); db.execute('create table t (x)'); db.execute('insert into t values (1)')
        db.commit()
        class Rows(Dataset):
            cursor = db.cursor()
            def __getitem__(self, i):
                return self.cursor.execute('SELECT x FROM t').fetchone()
        """,
        "seen = {}; seen.update(x=Rows()[0]); db.execute('select x from t')",
    ),
    "LMDB to read": ("lmdb.open('db').close(); env = lmdb.open('db', readonly=True)", "env.stat()"),
    "a shelf to read": ("shelve.open('shelf').close(); shelf = shelve.open('shelf', 'r')", "len(shelf)"),
    "a memory map": ("rows = np.memmap('rows', 'f4', 'w+', shape=(4,))", "rows[0] = 1"),
    "a writer out of reach": ("out = gzip.open('a.gz', 'w'); db = sqlite3.connect('a.db')", "sqlite3.connect('a.db')"),
    "a closed writer": ("out = gzip.open('a.gz', 'w'); out.close()", "out.name"),
    "tqdm's thread": ("import tqdm\nclass Bar(tqdm.tqdm): pass\nlist(Bar(range(2)))", "list(Bar(range(2)))"),
    "a pool out of reach": ("pool = ThreadPoolExecutor(1); pool.submit(int).result()", "ThreadPoolExecutor"),
    "a thread out of reach": ("threading.Thread(target=stop.wait).start()", "threading.Thread"),
}
WRITERS = {
    "tar": ("out = tarfile.open('a.tar', 'w')", "out", "out (TarFile) writes to a.tar"),
    "a pickler": ("out = pickle.Pickler(open('a.pkl', 'wb'))", "out", "out (Pickler)"),
    "a bound method": ("save = gzip.open('a.gz', 'wt').write", "save", "a.gz"),
    "far down a list": ("outs = [0] * 5000 + [{'a': zipfile.ZipFile('a.zip', 'w')}]", "outs", "outs[5000]['a']"),
    "a hook": (
        "out = gzip.open('a.gz', 'w'); net = torch.nn.ReLU(); net.register_forward_hook(lambda *_: out.write(b''))",
        "net",
        "out (GzipFile)",
    ),
    "a constructor": ("out = gzip.open('a.gz', 'w')\nclass Run:\n    def __init__(self): out", "Run", "a.gz"),
    "globals()": ("out = gzip.open('a.gz', 'w')", "globals()['o' + 'ut']", "a.gz"),
    "a name that is set again": ("out = gzip.open('a.gz', 'w')", "out = None", "a.gz"),
    "a dataset of an HDF5 file": ("rows = h5py.File('data.h5', 'a')['x']", "rows", "data.h5 open for writing"),
    "an HDF5 file by its name": ("out = h5py.File('data.h5', 'a')", "h5py.File('data.h5', 'a').close()", "data.h5"),
    "a cursor": ("cursor = sqlite3.connect('a.db').cursor()", "cursor", "cursor (Cursor)"),
    "a query beside a change": (
        "db = sqlite3.connect('a.db'); change = 'WITH n AS (SELECT 1) INSERT INTO t SELECT * FROM n'",
        "db.execute('select 1'), change",
        "db (Connection)",
    ),
    "a query in an open transaction": (
        "db = sqlite3.connect('a.db'); db.execute('begin')",
        "db.execute('select 1')",
        "a.db",
    ),
    "a query beside pandas' writing": (
        "db = sqlite3.connect('a.db')",
        "db.execute('select 1'), lambda t: t.to_sql",
        "a.db",
    ),
    "a transaction": ("txn = lmdb.open('db').begin(write=True)", "txn", "data.mdb"),
    "a shelf": ("shelf = shelve.open('shelf')", "shelf", "shelf"),
    "a buffered log": (
        "log = logger_with(logging.handlers.MemoryHandler(9, target=logging.FileHandler('log', delay=True)))",
        "log",
        "(MemoryHandler) writes to log",
    ),
    "beside many objects": (
        "rows = [[types.SimpleNamespace() for _ in range(200)] for _ in range(200)]; out = [[gzip.open('a.gz', 'w')]]",
        "rows, out",
        "a.gz",
    ),
    "rows written on closing": (
        """
        class Rows:
            rows = []
            def add(self, row): self.rows.append(row)
            def close(self): open('rows', 'w').writelines(self.rows)
        out = Rows()
        """,
        "out",
        "out (Rows) holds",
    ),
    "a list that a thread saves": (
        """
        rows = []
        def save():
            while not stop.wait(0.1): rows
        threading.Thread(target=save, name="saver").start()
        """,
        "rows",
        "rows (list) is served by the kernel's thread saver",
    ),
}


@pytest.fixture
def notebook(notebook):
    notebook.ok(SET_UP)
    yield notebook
    notebook.ok("stop.set()\nfor each in threading.enumerate(): each.name == 'saver' and each.join()")


@pytest.mark.parametrize(("set_up", "cell"), ORDINARY.values(), ids=ORDINARY)
def test_an_ordinary_notebook_gets_its_subprocess_and_survives_a_crash(notebook, set_up, cell):
    notebook.ok(textwrap.dedent(set_up))
    notebook.ok(f"%%dlrun\n{cell}")
    assert notebook.record()["launch_reason"] == "forking is safe here"
    assert notebook.run(f"%%dlrun\n{cell}\nos.abort()").error.startswith("RunCrashed")


@pytest.mark.parametrize(("set_up", "cell", "said"), WRITERS.values(), ids=WRITERS)
def test_a_writer_keeps_the_cell_in_the_kernel(notebook, set_up, cell, said):
    notebook.ok(textwrap.dedent(set_up))
    for launch in ("fork", "fresh"):
        error = notebook.run(f"%%dlrun --launch {launch}\n{cell}").error
        assert error.startswith("LaunchError") and said in error and "--launch kernel" in error
    [line] = [line for line in notebook.ok(f"%%dlrun\n{cell}").report.splitlines() if line.startswith("Launch: ")]
    assert line.startswith("Launch: kernel") and said in line


@pytest.mark.parametrize(("statement", "notes"), [("insert into t values (1)", ["cut-off"]), ("select 1", [])])
def test_a_change_by_sql_beyond_reach_is_not_lost_in_silence(notebook, statement, notes):
    (notebook.folder / "step.sql").write_text(statement)
    notebook.ok("db = sqlite3.connect('a.db'); db.execute('create table t (x)'); cursor = db.cursor()")
    report = notebook.ok("%%dlrun\ndb.execute('select x from t'); cursor.execute(open('step.sql').read());").report
    assert [finding["code"] for finding in notebook.record()["findings"]] == notes
    assert report.count("left a transaction open") == len(notes)


@pytest.mark.parametrize(
    ("set_up", "cell"),
    [
        ("pool = ThreadPoolExecutor(1); pool.submit(int).result()", "pool.submit(int).result(); pool.shutdown()"),
        ("job = subprocess.Popen(['sh', '-c', 'sleep 1; exit 3'])", "assert job.wait() == 3"),
        ("task = asyncio.ensure_future(asyncio.sleep(1, 3))", "assert await task == 3"),
    ],
)
def test_what_only_the_kernel_can_wait_for(notebook, set_up, cell):
    notebook.ok(set_up)
    notebook.ok(f"%%dlrun\n{cell}")
    assert notebook.record()["launch"] == "kernel"


def test_a_wrapper_around_every_thread_hides_none(notebook):
    notebook.ok("""
        scope = {"__name__": "ipykernel.ipkernel", "run": threading.Thread.run}
        threading.Thread.run = eval("lambda thread: run(thread)", scope)
        try:
            pool = ThreadPoolExecutor(1); pool.submit(int).result()
        finally:
            threading.Thread.run = scope["run"]
    """)
    notebook.ok("%%dlrun\npool.shutdown()")
    assert notebook.record()["launch"] == "kernel"


def test_an_await_in_the_kernel_can_be_interrupted(notebook):
    running = notebook.start("%%dlrun --launch kernel\nprint('waiting', flush=True)\nawait asyncio.Event().wait()")
    notebook.wait(running, until=lambda result: "waiting" in result.stdout)
    notebook.interrupt()
    assert notebook.wait(running).error.startswith("KeyboardInterrupt")
    assert notebook.ok("print(await asyncio.sleep(0, 'on'))").stdout == "on\n"


def test_a_scan_spares_the_kernel_and_its_writers(notebook):
    notebook.ok("""
        class Cached(Dataset):
            cache = zipfile.ZipFile("cache.zip", "w")
            def __len__(self):
                return 4
            def __getitem__(self, i):
                i == 2 and os.abort()
                i == 3 and self.cache.writestr("stray", "x" * 100_000)
                return i
        data = Cached()
    """)
    notebook.ok("scan = %dlscan data\ndata.cache.writestr('own', 'x'); data.cache.close()")
    assert notebook.value("[scan.bad_indices, zipfile.ZipFile('cache.zip').namelist()]") == [[2, 3], ["own"]]
    assert (notebook.folder / "cache.zip").stat().st_size < 1000


def test_the_kernel_follows_a_log_that_the_cell_has_rotated(notebook):
    notebook.ok("log = logger_with(logging.handlers.RotatingFileHandler('log', maxBytes=10, backupCount=3))")
    notebook.ok("%%dlrun\nlog.error('first'); log.error('second')")
    notebook.ok("log.error('3')")
    assert [(notebook.folder / name).read_text() for name in ("log.1", "log")] == ["first\n", "second\n3\n"]


def test_the_kernel_writes_where_the_cell_left_off(notebook):
    notebook.ok("both = open('both', 'wb+'); both.write(b'0123456789'); both.seek(2)")
    notebook.ok("%%dlrun\nboth.read(5)")
    notebook.ok("%%dlrun\nboth.write(b'ab')")
    notebook.ok("both.write(b'c'); both.close()")
    assert (notebook.folder / "both").read_text() == "01abc56789"


@pytest.mark.parametrize(
    ("library", "use"),
    [
        ("polars", "polars.DataFrame({'x': range(100_000)}).sort('x', descending=True).filter(polars.col('x') > 3)"),
        ("joblib", "joblib.Parallel(2)(joblib.delayed(abs)(n) for n in range(9))"),
    ],
)
def test_a_fork_that_sleeps_in_a_lost_pool_is_ended_and_blamed(new_notebook, library, use):
    new_notebook.ok(f"%load_ext dlmagic\nimport {library}\n{use}")
    error = new_notebook.run(f"%%dlrun --launch fork --timeout 2\n{use}").error
    [finding] = new_notebook.problems()
    assert error.startswith("RunTimeout") and library in error
    assert finding["evidence"] == {"caused_by_launch": True, "owner": library} and "--launch kernel" in finding["fix"]
    new_notebook.ok("%%dlrun\n1 + 1")
    assert new_notebook.record()["launch"] == "fork"


def test_no_descriptor_left(new_notebook):
    new_notebook.ok("""
        %load_ext dlmagic
        import contextlib, os, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        held = []
        def exhaust():
            with contextlib.suppress(OSError):
                while True: held.append(os.dup(0))
    """)
    new_notebook.ok("exhaust()")
    error = new_notebook.run("%%dlrun\n1").error
    assert error.startswith("LaunchError") and "limit of 256" in error and "batch" in error
    new_notebook.ok("while held: os.close(held.pop())\n%dlwatch on")
    new_notebook.run("exhaust()")
    result = new_notebook.ok("print('ran')")
    assert result.stdout == "ran\n" and "not watched" in result.stderr
