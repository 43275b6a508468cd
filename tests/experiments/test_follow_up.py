"""The follow-up tells whom to blame, and leaves no trace of itself."""

import ctypes

import pytest

from tests.kernel import survivors

ROWS = """
class Rows(Dataset):
    def __init__(self, fetch): self.fetch = fetch
    def __len__(self): return 24
    def __getitem__(self, i): return self.fetch(i)
"""


def first(notebook, fetch, flags="", loader="batch_size=4, num_workers=1"):
    notebook.ok(ROWS)
    notebook.run(f"%%dlrun {flags}\nloader = DataLoader(Rows(lambda i: {fetch}), {loader})\nlist(loader)")
    return notebook.problems()[0]


def follow_up(notebook):
    return notebook.record()["loaders"][0].get("follow_up")


@pytest.mark.parametrize(
    ("fetch", "scope", "left_out"),
    [
        ("1 / (i != 13)", "one", [13]),
        ("1 / (i not in (13, 19))", "some", [13, 19]),
        ("1 / (i % 2)", "some", None),
        ("i.rael", "all", None),
        ("1 / (random.random() < 0.6)", "random", None),
        ("1 / (get_worker_info() is None)", "workers", None),
    ],
)
def test_the_scope_decides_whether_samples_are_left_out(notebook, fetch, scope, left_out):
    finding = first(notebook, fetch)
    assert finding["evidence"]["scope"] == scope
    assert (finding["edit"] and finding["edit"]["left_out"], finding["tried"]) == (left_out, left_out and True)
    assert ("Subset" in finding["fix"]) == bool(left_out)


def test_a_dataset_too_large_to_go_through_leaves_time_for_the_rest(notebook):
    notebook.ok(ROWS.replace("24", "10_000"))
    notebook.run("%%dlrun\nlist(DataLoader(Rows(lambda i: time.sleep(0.005) or 1 / (i - 13))))")
    finding = notebook.problems()[0]
    assert "that were tried load" in finding["detail"] and "`i - 13` is the int 0" in finding["detail"]
    assert finding["tried"] is True


@pytest.mark.parametrize("launch", ["kernel", pytest.param("fresh", marks=pytest.mark.slow)])
def test_every_launch_has_a_follow_up(notebook, launch):
    finding = first(notebook, "1 / (i != 13)", f"--launch {launch}")
    assert (finding["evidence"]["scope"], finding["tried"]) == ("one", True)


@pytest.mark.parametrize("launch", ["fork", "kernel"])
def test_the_follow_up_prints_nothing_and_repeats_nothing_that_the_kernel_has_yet_to_send(notebook, launch):
    notebook.ok(ROWS + "class Order(list):\n    def __iter__(self): return print('sampling') or super().__iter__()")
    notebook.ok("sys.stdout.flush_interval = 3600")
    result = notebook.run(f"""%%dlrun --launch {launch}
print("before")
list(DataLoader(Rows(lambda i: 1 / (i != 2)), sampler=Order(range(24))))""")
    notebook.ok("del sys.stdout.flush_interval")
    assert notebook.problems()[0]["evidence"]["scope"] == "one"
    assert result.stdout == "before\nsampling\n"


@pytest.mark.parametrize(("death", "outcome"), [("os.abort()", "crash"), ("signal.pause()", "hang")])
def test_a_crash_or_a_hang_in_the_follow_up_is_a_fact(notebook, death, outcome):
    notebook.ok("runs = os.getpid()")
    finding = first(notebook, f"1 / 0 if os.getpid() == runs else {death}", "--launch kernel", "batch_size=4")
    assert follow_up(notebook)["again"] == [outcome]
    assert finding["code"] == "sample-error" and "scope" not in finding["evidence"]
    assert "did not fail in the same way" in finding["detail"]


@pytest.mark.parametrize(
    ("fetch", "flags", "code"),
    [("os.abort() if i == 5 else i", "", "worker-crash"), ("signal.pause() if i == 5 else i", "--timeout 1", "hang")],
)
def test_a_sample_that_crashed_or_hung_is_left_out_on_trial(notebook, fetch, flags, code):
    finding = first(notebook, fetch, flags)
    assert (finding["code"], finding["tried"], finding["edit"]["left_out"]) == (code, True, [5])


def test_a_worker_that_dies_during_the_loops_own_step_is_followed_up(notebook):
    notebook.ok(ROWS)
    notebook.run("""
        %%dlrun
        def fetch(i):
            while i == 5 and not os.path.exists("stepping"): time.sleep(0.01)
            return os.abort() if i == 5 else i
        loaders = {"train": DataLoader(Rows(fetch), batch_size=4, num_workers=1)}
        for batch in loaders["train"]:
            os.mkdir("stepping")
            signal.pause()
    """)
    finding = notebook.problems()[0]
    assert (finding["code"], finding["evidence"]["scope"], finding["tried"]) == ("worker-crash", "one", True)


def test_an_edit_that_fails_its_trial_is_not_shown(notebook):
    finding = first(notebook, "1 / (i != 3)", loader="batch_size=4, collate_fn=lambda batch: batch[1 / 0]")
    assert finding["edit"] is None and "Subset" not in finding["fix"] and "still failed" in finding["fix"]
    assert "no edit for sample-error" in notebook.run("%dlfix").stderr


@pytest.mark.parametrize(
    ("cell", "calls"),
    [
        ("%%dlrun\nlist(DataLoader(Rows(count), sampler=range(3)))", 3),
        ("%%dlrun --no-follow-up\nlist(DataLoader(Rows(count)))", 4),
        ("with dlmagic.watch():\n    list(DataLoader(Rows(count)))", 4),
        ("%%dlrun\nlist(DataLoader(Rows(count)))", None),
    ],
    ids=["healthy", "turned off", "watch", "control"],
)
def test_only_a_failure_under_dlrun_gets_extra_calls(notebook, cell, calls):
    notebook.ok(ROWS)
    notebook.ok("""
        import socket
        counter = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)  # a file would not see the follow-up
        counter.bind("counter")
        counter.setblocking(False)
        def count(i):
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sender:
                sender.sendto(b".", "counter")
            return 1 / (i != 3)
    """)
    notebook.run(cell)
    notebook.ok("import select\nseen = 0\nwhile select.select([counter], [], [], 0)[0]: seen += len(counter.recv(1))")
    assert notebook.value("seen") == calls if calls else notebook.value("seen") > 4


@pytest.mark.parametrize("launch", ["fork", "kernel"])
def test_what_a_fetch_writes_ends_as_if_there_had_been_no_follow_up(start_notebook, launch):
    notebook = start_notebook()  # a shared Value's memory stays with its kernel
    notebook.ok("""
        import multiprocessing
        log, tally, shared = open("log", "w", buffering=1), torch.zeros(1).share_memory_(), multiprocessing.Value("i")
        mapped = np.lib.format.open_memmap("mapped.npy", "w+", int, (24,))
        def fetch(i):
            print(i, file=log)
            with open("appended", "a") as file: file.write(f"{i}\\n")
            torch.save(i, f"cache-{i}.pt")
            assert os.path.getsize(f"cache-{i}.pt") and torch.load(f"cache-{i}.pt") == i
            tally[0] += 1; shared.value += 1; mapped[i] += 1
            return 1 / (i != 3)
    """)
    assert first(notebook, "fetch(i)", f"--launch {launch}", "batch_size=2")["evidence"]["scope"] == "one"
    written = {path.name: path.read_bytes() for path in notebook.folder.iterdir()}
    assert sorted(written) == ["appended", *(f"cache-{i}.pt" for i in range(4)), "log", "mapped.npy"]
    assert written["log"] == written["appended"] == b"0\n1\n2\n3\n"
    assert notebook.value("[tally.item(), shared.value, mapped.sum().item()]") == [4, 4, 4]


needs_landlock = pytest.mark.skipif(ctypes.CDLL(None).syscall(444, None, 0, 1) < 1, reason="needs Landlock")


@needs_landlock
@pytest.mark.parametrize("workers", [0, 1])
def test_shared_memory_that_a_fetch_opens_by_name_is_not_changed(start_notebook, workers):
    notebook = start_notebook()
    notebook.ok("""
        from multiprocessing.shared_memory import SharedMemory
        memory = SharedMemory(create=True, size=24)
        def fetch(i):
            1 / (i != 1)
            (own := SharedMemory(memory.name)).buf[i] += 1
            return i
    """)
    try:
        first(notebook, "fetch(i)", loader=f"batch_size=24, num_workers={workers}")
        assert notebook.value("sum(memory.buf)") == 1
    finally:
        notebook.ok("memory.unlink()")


@needs_landlock
def test_samples_that_only_the_sandbox_breaks_are_not_blamed(notebook):
    notebook.ok("import subprocess\ndef convert(i): return subprocess.run(f'echo > {i}', shell=True, check=True) and i")
    finding = first(notebook, "1 / (i != 5) and convert(i)", loader="batch_size=2")
    assert len(list(notebook.folder.iterdir())) == 5
    assert "scope" not in finding["evidence"] and "still failed" not in finding["fix"]


def test_a_trial_needs_no_shared_memory(start_notebook):
    notebook = start_notebook()  # torch's manager of shared files outlives the cell
    notebook.ok(ROWS)
    notebook.run("""
        %%dlrun
        torch.multiprocessing.set_sharing_strategy("file_system")
        list(DataLoader(Rows(lambda i: torch.ones(3) * (1 / (i != 13))), batch_size=4, num_workers=1))
    """)
    assert notebook.problems()[0]["tried"] is True


def test_a_fetch_that_deletes_its_file_deletes_no_more_and_is_not_blamed_for_the_refusal(notebook):
    for i in range(24):
        (notebook.folder / str(i)).touch()
    finding = first(notebook, "1 / (i != 3) and os.remove(str(i)) or 0", loader="batch_size=2")
    assert len(list(notebook.folder.iterdir())) == 21
    assert finding["evidence"]["sample"] == 3 and "scope" not in finding["evidence"]


def test_what_ran_out_of_descriptors_is_not_repeated(notebook):
    notebook.ok("import resource\nkept = []")
    limit = "resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))"
    finding = first(notebook, f"{limit} or kept.extend(open(os.devnull) for _ in range(50))", loader="collate_fn=len")
    assert finding["code"] == "fd-exhaustion" and not follow_up(notebook)


@pytest.mark.parametrize("launch", ["fork", "kernel"])
def test_an_interrupt_ends_the_follow_up_and_keeps_the_finding(notebook, launch):
    notebook.ok(ROWS)
    running = notebook.start(f"""
        %%dlrun --launch {launch}
        runs = os.getpid()
        list(DataLoader(Rows(lambda i: 1 / 0 if os.getpid() == runs else signal.pause())))
    """)
    family = []

    def is_following_up(_):
        family[:] = notebook.process.children(recursive=True)
        return len(family) >= 2 + (launch == "fork")

    notebook.wait(running, until=is_following_up)
    notebook.interrupt()
    assert "ZeroDivisionError" in notebook.wait(running).error
    assert notebook.problems()[0]["code"] == "sample-error" and not survivors(family, 5)
