"""`input()` and the debugger, from the cell and from workers, with a real kernel's stdin channel."""

import re
import time

import psutil
import pytest

from tests.kernel import ANSI, survivors

STOPS = """
class Stops(Dataset):
    def __init__(self, *at):
        self.at = at
    def __len__(self):
        return 4
    def __getitem__(self, index):
        doubled = index * 2
        if index in self.at:
            breakpoint()
        return doubled

def load(dataset, **settings):
    print("loaded", [int(batch) for batch in DataLoader(dataset, **settings)])
"""


@pytest.fixture
def notebook(notebook):
    notebook.ok(STOPS)
    return notebook


@pytest.mark.parametrize("launch", ["fork", "kernel", pytest.param("fresh", marks=pytest.mark.slow)])
def test_input_and_a_password_from_the_cell(notebook, launch):
    result = notebook.start(f"""
        %%dlrun --launch {launch}
        import getpass
        print("got", ascii(input("name? ")), len(getpass.getpass("key? ")))
    """)
    assert notebook.answer(result, "Zoë <b>") == ["name? "]
    assert notebook.prompt(result) == {"prompt": "key? ", "password": True}
    notebook.client.input("é\\" * 2000)  # more than the shared page holds at once
    assert notebook.wait(result).text == "got 'Zo\\xeb <b>' 4000\n"


@pytest.mark.parametrize("launch", ["fork", "kernel"])
def test_a_workers_breakpoint_is_labelled_and_has_its_variables(notebook, launch):
    result = notebook.start(f"%%dlrun --launch {launch}\nload(Stops(3), num_workers=2)")
    assert notebook.answer(result, "p doubled + 100", "c") == ["[worker 1] ipdb> "] * 2
    notebook.wait(result)
    assert "[worker 1] 106\n" in result.stdout and "loaded [0, 2, 4, 6]" in result.stdout
    assert result.status == "ok" and not notebook.problems()


@pytest.mark.slow
def test_a_spawned_worker_prompts(notebook):
    result = notebook.start("%%dlrun --start-method spawn\nload(dlmagic.portable(Stops(1)), num_workers=1)")
    assert notebook.answer(result, "p doubled + 100", "c") == ["[worker 0] (Pdb) "] * 2
    assert "[worker 0] 102\n" in notebook.wait(result).stdout and result.status == "ok"


def test_set_trace_with_no_workers_steps_over_the_probe(notebook):
    result = notebook.start("""
        %%dlrun
        import pdb
        class Traced(Stops):
            def __getitem__(self, index):
                if index == 1:
                    pdb.set_trace()
                return index
        load(Traced(), batch_size=None)
    """)
    notebook.answer(result, *["s"] * 6, "c")
    stops = re.findall(r"^> (.*)\(\d+\)", ANSI.sub("", notebook.wait(result).stdout), re.M)
    assert len(stops) >= 6 and not [file for file in stops if re.search(r"dlmagic.(probe|system)", file)]
    assert "loaded [0, 1, 2, 3]" in result.stdout


def test_workers_take_turns_and_one_that_steps_keeps_its_turn(notebook):
    result = notebook.start("%%dlrun\nload(Stops(0, 1), num_workers=2)")
    prompts = notebook.answer(result, "p index", "n", "p index", "c", "p index", "c")
    assert len(set(prompts[:4])) == len(set(prompts[4:])) == 1 and prompts[0] != prompts[4]
    assert "loaded [0, 2, 4, 6]" in notebook.wait(result).stdout


def test_no_timeout_runs_at_a_prompt_and_the_wait_is_no_finding(notebook):
    result = notebook.start("%%dlrun --timeout 1\nload(Stops(2), num_workers=2, timeout=1)")
    notebook.prompt(result)
    later = time.monotonic() + 2.5  # the passing of time is what is tested
    notebook.wait(result, until=lambda _: time.monotonic() > later)
    notebook.client.input("c")
    assert notebook.wait(result).status == "ok", result.error
    assert not notebook.record()["findings"]


def test_the_timeout_runs_again_after_a_prompt(notebook):
    result = notebook.start("""
        %%dlrun --timeout 1 --no-follow-up
        class Hangs(Stops):
            def __getitem__(self, index):
                input()
                time.sleep(600)
        load(Hangs(), num_workers=1)
    """)
    notebook.answer(result, "")
    assert "RunTimeout" in notebook.wait(result).error
    assert [each["code"] for each in notebook.problems()] == ["hang"]


@pytest.mark.parametrize(("launch", "workers"), [("fork", 0), ("fork", 2), ("kernel", 0), ("kernel", 2)])
def test_an_interrupt_at_the_prompt_ends_the_run_and_the_next_prompt_works(notebook, launch, workers):
    before = set(notebook.process.children(recursive=True))
    result = notebook.start(f"%%dlrun --launch {launch}\nload(Stops(0, 1), num_workers={workers})")
    notebook.prompt(result)
    family = set(notebook.process.children(recursive=True)) - before
    notebook.interrupt()
    assert "KeyboardInterrupt" in notebook.wait(result).error and "Stopped at the prompt of" in result.report
    assert notebook.record()["status"] == "interrupted" and not notebook.problems()
    assert not survivors(family, 10)
    plain = notebook.start("print(input())")
    notebook.answer(plain, "mine")
    assert notebook.wait(plain).stdout == "mine\n"


def test_quitting_the_debugger_blames_no_sample(notebook):
    result = notebook.start("%%dlrun\nload(Stops(0, 1), num_workers=2)")
    notebook.answer(result, "q")
    assert notebook.wait(result).reply["ename"] == "BdbQuit" and not notebook.problems()


def test_a_worker_that_dies_at_its_prompt_ends_the_run(notebook):
    result = notebook.start("%%dlrun\nload(Stops(0), num_workers=1)")
    notebook.answer(result, "!print('pid', os.getpid())")
    notebook.prompt(result)
    notebook.wait(result, until=lambda result: re.search(r"pid \d+", result.stdout))
    psutil.Process(int(re.search(r"pid (\d+)", result.stdout)[1])).kill()
    assert notebook.wait(result).status == "error"
    assert [each["code"] for each in notebook.problems()] == ["worker-killed"]


@pytest.mark.parametrize("cell", ["input()", "load(Stops(1), num_workers=0)", "load(Stops(1), num_workers=2)"])
def test_a_front_end_without_input_gets_a_clear_error(notebook, cell):
    result = notebook.wait(notebook.start(f"%%dlrun\n{cell}", allow_stdin=False))
    assert re.match("LaunchError: .*takes no input", result.error) and not notebook.problems()


def test_experiments_pass_over_a_breakpoint(notebook):
    notebook.ok("stops = Stops(1)\nscan = %dlscan stops\ntrace = %dltrace stops 1")
    assert notebook.value("[scan.bad_indices, trace.sample]") == [[], 2]


def test_a_watch_leaves_the_kernels_own_prompt_as_it_is(notebook):
    result = notebook.start("with dlmagic.watch():\n    for batch in DataLoader(range(1)): print(input('ok? '))")
    assert notebook.answer(result, "yes") == ["ok? "]
    assert notebook.wait(result).text == "yes\n"
