"""Under %%dlrun a cell behaves as a cell does."""

import pytest

FAILING = """
    import json
    class Rows(Dataset):
        def __len__(self):
            return 20
        def __getitem__(self, i):
            return json.loads("{" if i == 13 else str(i))
"""


def test_prints_displays_and_the_last_value_keep_their_order(notebook):
    notebook.ok("from IPython.display import HTML\nanswer = 41")
    result = notebook.ok("""
        %%dlrun --quiet
        print("before")
        display(HTML("<b>middle</b>"))
        print("after", file=sys.stderr)
        answer + 1
    """)
    assert [message["msg_type"] for message in result.messages] == [
        "stream",
        "display_data",
        "stream",
        "execute_result",
    ]
    assert (result.stdout, result.stderr) == ("before\n", "after\n")
    assert result.displays[0]["text/html"] == "<b>middle</b>"
    assert result.displays[1]["text/plain"] == "42"


def test_magics_commands_await_and_native_output(notebook):
    result = notebook.ok("""
        %%dlrun --quiet
        import asyncio
        %time x = 1
        !echo from the shell
        os.write(1, b"from a descriptor\\n")
        print(await asyncio.sleep(0, "awaited"))
    """)
    for text in ("Wall time", "from the shell", "from a descriptor", "awaited"):
        assert result.stdout.count(text) == 1
    assert "Wall time" in notebook.ok("%%dlrun --quiet\n%%time\nx = 1").stdout


def test_a_logger_made_earlier_reaches_the_notebook(notebook):
    notebook.ok("""
        import logging
        log = logging.Logger("mine")
        log.addHandler(logging.StreamHandler())
        def note(batch):
            log.warning("in a worker")
    """)
    result = notebook.ok("""
        %%dlrun --quiet
        log.warning("in the cell")
        list(DataLoader([1], num_workers=1, collate_fn=note));
    """)
    assert result.stderr == "in the cell\n[worker 0] in a worker\n"


def test_inline_plots_and_progress_bars(notebook):
    result = notebook.ok("""
        %%dlrun --quiet
        import matplotlib.pyplot as plt
        from tqdm.auto import tqdm
        for batch in tqdm(DataLoader(range(8), num_workers=1)): pass
        plt.plot([1, 2]);
    """)
    assert sum("image/png" in data for data in result.displays) == 1
    assert any("application/vnd.jupyter.widget-view+json" in data for data in result.displays)
    assert any("8/8" in str(content["data"].get("state")) for content in result.of_type("comm_msg"))


def test_names_stay_in_the_subprocess_and_the_report_says_so(notebook):
    assert "--keep" in notebook.ok("%%dlrun\nfresh = 1").report
    assert not notebook.value("'fresh' in globals()")


def test_kept_names_stay_tied_also_after_an_error(notebook):
    notebook.ok("class Net(torch.nn.Linear): pass")
    result = notebook.run("""
        %%dlrun --keep model,optimizer,lock,absent
        import threading
        lock, model = threading.Lock(), Net(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        1 / 0
    """)
    assert result.error.startswith("ZeroDivisionError")
    assert notebook.value("[optimizer.param_groups[0]['params'][0] is model.weight, type(model) is Net]") == [
        True,
        True,
    ]
    notes = " ".join(finding["title"] for finding in notebook.record()["findings"])
    assert "could not copy lock" in notes and "could not copy absent" in notes


def test_the_first_optimizer_step_warns_at_once_even_when_quiet(notebook):
    running = notebook.start("""
        %%dlrun --quiet
        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)
        optimizer.step(); optimizer.step()
        signal.pause()
    """)
    notebook.wait(running, until=lambda result: "discarded" in result.stderr)
    notebook.interrupt()
    assert notebook.wait(running).stderr.count("--keep") == 1


@pytest.mark.parametrize("launch", ["fork", "kernel"])
@pytest.mark.parametrize("workers", [0, 2])
def test_the_error_comes_back_once_with_its_type_and_lines(notebook, launch, workers):
    notebook.ok(FAILING)
    result = notebook.run(
        f"%%dlrun --launch {launch}\nx = 1\nfor batch in DataLoader(Rows(), num_workers={workers}): pass"
    )
    assert [error["ename"] for error in result.errors] == ["JSONDecodeError"]
    assert result.errors[0]["evalue"].startswith("Expecting property name")
    assert "-> 3 for batch in DataLoader(Rows()" in result.traceback
    assert (
        '-> 6         return json.loads("{"' in result.traceback or '-> 6     return json.loads("{"' in result.traceback
    )
    assert "dlmagic/" not in result.traceback
    assert notebook.value("isinstance(sys.last_value, json.JSONDecodeError)")
    assert notebook.record()["status"] == "failed"


@pytest.mark.parametrize(
    ("statement", "name", "base", "message"),
    [
        ("class Odd(KeyError): pass\nraise Odd('x')", "Odd", "KeyError", "'x'"),
        ("open('absent.txt')", "FileNotFoundError", "OSError", "[Errno 2] No such file or directory: 'absent.txt'"),
        (
            "b'\\xff'.decode('ascii')",
            "UnicodeDecodeError",
            "UnicodeDecodeError",
            "'ascii' codec can't decode byte 0xff",
        ),
        ("def broken(:", "SyntaxError", "SyntaxError", "invalid syntax"),
        ("os._exit(3)", "RunCrashed", "dlmagic.RunError", "The cell's process exited with code 3"),
    ],
)
def test_errors_of_every_make(notebook, statement, name, base, message):
    result = notebook.run(f"%%dlrun\n{statement}")
    assert result.error.startswith(f"{name}: {message}")
    assert notebook.value(f"isinstance(sys.last_value, {base})")


def test_no_raise_and_quiet(notebook):
    notebook.ok(FAILING)
    assert "sample-error" in notebook.ok("%dlrun --no-raise --quiet DataLoader(Rows(), num_workers=1)").report
    assert notebook.ok("%dlrun DataLoader(range(4), num_workers=1) --quiet").displays == []


@pytest.mark.parametrize("launch", ["fork", "kernel"])
def test_timeout_says_where_the_worker_was(notebook, launch):
    result = notebook.run(f"""
        %%dlrun --timeout 1.5 --launch {launch}
        def never(batch):
            time.sleep(600)
        for batch in DataLoader(range(4), num_workers=1, collate_fn=never): pass
    """)
    record = notebook.record()
    assert result.error.startswith("RunTimeout")
    assert (record["status"], record["findings"][0]["code"]) == ("timeout", "hang")
    assert "time.sleep(600)" in record["loaders"][0]["workers"][0]["stack"]


def test_timeout_does_not_count_the_loops_own_work(notebook):
    notebook.ok("%%dlrun --timeout 1\nfor batch in DataLoader(range(1)): time.sleep(1.5)")
    assert notebook.record()["status"] == "ok"


@pytest.mark.parametrize("launch", ["fork", "kernel"])
@pytest.mark.parametrize("workers", [0, 3])
def test_workers_and_max_batches(notebook, launch, workers):
    notebook.ok("""
        class Own(DataLoader):
            def __iter__(self):
                return self._get_iterator()
        loader = Own(range(40), batch_size=2, num_workers=1, persistent_workers=True, prefetch_factor=3, timeout=60)
    """)
    result = notebook.ok(
        f"%%dlrun --quiet --launch {launch} --workers {workers} --max-batches 3\n[len([b for b in loader]) for _ "
        "in 'ab']"
    )
    assert result.displays[0]["text/plain"] == "[3, 3]"
    [loader] = notebook.record()["loaders"]
    assert (loader["name"], len(loader["workers"]), loader["batches"], loader["epochs"]) == ("loader", workers, 6, 2)
    assert notebook.value("[loader.num_workers, loader.persistent_workers]") == [1, True]


def test_an_override_that_cannot_be_applied_is_reported(notebook):
    notebook.ok("%%dlrun --workers 2\nlist(DataLoader(range(4))._get_iterator())")
    assert [finding["code"] for finding in notebook.record()["findings"]] == ["override-not-applied"]


@pytest.mark.parametrize("workers", [0, 1])
def test_the_traceback_of_a_crash_points_at_the_right_lines(notebook, workers):
    notebook.ok("unused = 1\ndef crash(batch):\n    unused = 2\n    os.abort()")
    result = notebook.run(f"%%dlrun\nunused = 3\nlist(DataLoader([1], collate_fn=crash, num_workers={workers}))")
    assert "----> 3 list(DataLoader(" in result.traceback
    assert "----> 4     os.abort()" in result.traceback
