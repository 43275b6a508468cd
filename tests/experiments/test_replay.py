import random

import pytest

from dlmagic.experiments.replay.plan import lead_up_to
from dlmagic.experiments.subject import Subject
from dlmagic.probe.checks.snapshots import Snapshot

AUGMENTED = """
class Augmented(Dataset):
    def __init__(self): self.rng, self.late = np.random.default_rng(0), None
    def __len__(self): return 4000
    def __getitem__(self, i):
        self.late = self.late or random.Random(get_worker_info().seed)
        draws = [random.random(), np.random.rand(), torch.rand(()).item(), self.rng.random(), self.late.random()]
        if draws[0] < 0.01:
            raise ValueError(f"{i} {get_worker_info().id} {self.shard} {draws}")
        return i
def prepare(worker): get_worker_info().dataset.shard = worker
ds = Augmented()
loader = DataLoader(ds, batch_size=8, shuffle=True, num_workers=2, worker_init_fn=prepare)
"""
STATE = """[hash(random.getstate()), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist(),
    ds.rng.bit_generator.state, sorted(vars(ds)), ds.late, get_worker_info()]"""


def test_a_random_failure_recurs_in_a_live_frame_and_the_kernel_keeps_its_state(notebook):
    notebook.ok(AUGMENTED)
    failed = notebook.run("%dlrun loader")
    before = notebook.value(STATE)
    replayed = notebook.run("%dlreplay")
    assert replayed.error == failed.error and "ValueError" in failed.error
    assert "The failure recurred" in replayed.stdout and "dlmagic/" not in replayed.traceback
    assert notebook.value(STATE) == before
    debugged = notebook.start("%debug")
    notebook.client.get_stdin_msg(timeout=60)
    notebook.client.input("print('seen', draws, self is ds)")
    notebook.client.get_stdin_msg(timeout=60)
    notebook.client.input("continue")
    assert f"seen {failed.error[failed.error.index('[') :]} True" in notebook.wait(debugged).stdout


def test_a_loader_made_in_the_cell_comes_back_by_the_line_that_is_printed(notebook):
    cell = f"{AUGMENTED}\nlist(loader)"
    notebook.ok("loader = DataLoader(range(3))")  # an older one, which must not be taken for it
    notebook.run(f"%%dlrun\n{cell}")
    assert notebook.run("%dlreplay").stderr.strip().endswith("%%dlrun --keep loader")
    failed = notebook.run(f"%%dlrun --keep loader\n{cell}")
    replayed = notebook.run("%dlreplay")
    assert replayed.error == failed.error
    assert "if draws[0] < 0.01" in replayed.traceback


@pytest.mark.parametrize(
    "loader",
    [
        "DataLoader([torch.ones(1 + (i == 13)) for i in range(20)], batch_size=4, num_workers=2)",
        "DataLoader(Stream(), batch_size=4, num_workers=2)",
        "DataLoader(Stream(), batch_size=None)",
        "DataLoader(range(9), batch_size=None, num_workers=1, collate_fn=lambda i: 1 / (i - 4))",
        "DataLoader(range(9), num_workers=1, worker_init_fn=lambda _: np.random.seed(torch.initial_seed()))",
    ],
)
def test_collating_streams_and_worker_init_fn_are_replayed(notebook, loader):
    notebook.ok(f"""
        class Stream(IterableDataset):
            def __iter__(self):
                while (draw := random.random()) > 0.02:
                    yield draw
                raise KeyError(draw)
        loader = {loader}
    """)
    failed = notebook.run("%dlrun loader")
    assert failed.error and notebook.run("%dlreplay").error == failed.error


def test_it_says_when_the_failure_does_not_recur(notebook):
    notebook.ok("""
        class Files(Dataset):
            def __len__(self): return 4
            def __getitem__(self, i): return os.path.getsize("late.txt" if i == 2 else ".")
        ds = Files()
    """)
    notebook.run("%%dlrun\nlist(DataLoader(ds, num_workers=1))")
    notebook.ok("open('late.txt', 'w').close()")
    assert "FileNotFoundError did not recur" in notebook.ok("r = %dlreplay").report
    assert notebook.value("[r.recurred, r.batch.tolist()]") == [False, [0]]
    assert "Sample 1 was fetched without error" in notebook.ok("%dlreplay 1").report
    assert "no sample 9" in notebook.run("%dlreplay 9").stderr


@pytest.mark.parametrize(
    ("fault", "flags", "said"),
    [
        ("ctypes.string_at(0)", "", "crashed with SIGSEGV"),
        ("ctypes.string_at(0)", "--workers 0", "crashed with SIGSEGV"),
        ("threading.Event().wait()", "--timeout 2", "hung for 2 s"),
    ],
)
def test_a_crash_or_a_hang_is_replayed_in_a_subprocess(notebook, fault, flags, said):
    notebook.ok(f"""
        import ctypes, threading
        class Fatal(Dataset):
            def __len__(self): return 40
            def __getitem__(self, i): return {fault} if i == 21 else i
        loader = DataLoader(Fatal(), batch_size=4, num_workers=2)
    """)
    notebook.run(f"%dlrun loader {flags}")
    report = notebook.ok("%dlreplay").report
    assert f"Sample 21 {said} in a subprocess" in report and fault in report
    assert notebook.problems()[0]["evidence"]["sample"] == 21  # the last run is still the user's


def test_a_crash_by_a_random_draw_recurs_from_the_workers_seed(notebook):
    notebook.ok("""
        class Fatal(Dataset):
            def __len__(self): return 1000
            def __getitem__(self, i): return os.abort() if random.random() < 0.02 and i > 40 else i
        loader = DataLoader(Fatal(), batch_size=4, num_workers=1, generator=torch.Generator().manual_seed(0))
    """)
    notebook.run("%dlrun loader")
    index = notebook.problems()[0]["evidence"]["sample"]
    assert f"Sample {index} crashed with SIGABRT" in notebook.ok("%dlreplay").report


def test_a_sample_that_a_scan_found_is_replayed_where_it_is_safe(notebook):
    notebook.ok("""
        class Fatal(Dataset):
            def __len__(self): return 4
            def __getitem__(self, i): return os.abort() if i == 1 else 1 / i
        %dlscan Fatal()
    """)
    assert "ZeroDivisionError" in notebook.run("%dlreplay 0").error
    assert "in a subprocess" in notebook.ok("%dlreplay 1").report


def test_with_nothing_to_replay_it_says_what_to_do(notebook):
    notebook.ok("%dlrun DataLoader(range(3))")
    assert "No fetch failed" in notebook.run("%dlreplay").stderr
    notebook.ok("%%dlrun\npass")
    assert "Use %%dlrun first" in notebook.run("%dlreplay").stderr


def test_after_a_scan_of_other_data_it_replays_that_and_not_the_last_run(notebook):
    notebook.ok("""
        class Rows(Dataset):
            def __init__(self, bad): self.bad = bad
            def __len__(self): return 8
            def __getitem__(self, i): return {}[f"row {i}"] if i == self.bad else i
        train, other = Rows(2), Rows(5)
    """)
    notebook.run("%%dlrun --no-follow-up\nlist(DataLoader(train))")
    notebook.ok("%dlscan other")
    assert "row 5" in notebook.run("%dlreplay").error
    notebook.ok("%dlscan train")
    assert "row 2" in notebook.run("%dlreplay").error


def test_the_way_to_a_failure_goes_on_after_an_error_that_the_loop_went_on_after():
    class Drawing:
        def __getitem__(self, index):
            draws.append((index, self.rng.random()))
            return 1 / index

    subject, draws = Subject(Drawing()), []
    subject.dataset.rng = random.Random(0)
    snapshot = Snapshot(subject.states(), [[1, 0, 2], [3, 4], [5, 6]])
    expected = [(index, subject.dataset.rng.random()) for index in (1, 0, 3, 4)]
    assert lead_up_to(subject, snapshot) == [5, 6]
    assert draws == expected
