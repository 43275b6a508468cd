"""%dltrace and dlmagic.trace, in a real kernel."""

import re

import pytest

from tests.cli.command import python

PHOTOS = """
from PIL import Image
for n in range(8):
    Image.fromarray(np.random.default_rng(n).integers(0, 255, (30, 40, 3), np.uint8)).save(f"{n}.png")

def shrink(image):
    return image.resize((16, 16))

class Noise:
    generator = np.random.default_rng(1)
    def __call__(self, pixels):
        return pixels + random.random() + np.random.rand() + torch.rand(1) + self.generator.random()

def as_tensor(image):
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255

class Photos(Dataset):
    def __init__(self, *steps):
        self.steps, self.fetched = list(steps), []
    def __len__(self):
        return 8
    def __getitem__(self, index):
        self.fetched.append(index)
        sample = Image.open(f"{index}.png")
        for step in self.steps:
            sample = step(sample)
        return sample, index

photos = Photos(shrink, as_tensor, Noise())
"""


@pytest.fixture
def notebook(notebook):
    notebook.ok(PHOTOS)
    return notebook


def steps(notebook, line):
    """Each step's name, with what it was given, what it gave, and its error. Time between them is left out."""
    notebook.ok(f"t = %dltrace {line}")
    assert "dlmagic's own" not in str(notebook.value("t.notes"))
    return notebook.value("{s.name: [s.input, s.output, s.error] for s in t.steps if not s.is_own_code or s.error}")


@pytest.mark.parametrize("launch", ["fork", pytest.param("fresh", marks=pytest.mark.slow)])
def test_a_home_made_list_shows_each_step_from_the_file_on(notebook, launch):
    found = steps(notebook, f"photos 3 --launch {launch}")
    assert list(found) == ["Image.open", "shrink", "as_tensor", "Noise"]
    assert found["Image.open"][0] == "'3.png'" and found["shrink"][0].startswith("PIL RGB 40x30")
    assert re.fullmatch(r"Tensor float32 \(3, 16, 16\), 0\.\d+ to 0\.\d+", found["as_tensor"][1])
    assert notebook.value("[t.files, t.index, t.error]") == [["3.png"], 3, None]


def test_it_is_the_sample_of_a_plain_call_and_the_kernel_is_untouched(notebook):
    notebook.ok("""
        def states():
            own = Noise.generator.bit_generator.state
            return str([random.getstate(), np.random.get_state()[1:], torch.get_rng_state().tolist(), own])
        before = states()
        t = dlmagic.trace(photos, 5)
    """)
    assert notebook.value("[states() == before, photos.fetched, photos.steps[0] is shrink]") == [True, [], True]
    assert notebook.value("torch.equal(t.sample[0], photos[5][0])")
    assert not notebook.value("torch.equal(t.sample[0], photos[5][0])"), "the sample does not depend on the state"


def test_what_a_fetch_writes_is_written_once(notebook):
    notebook.ok("def log(image):\n    print('seen', file=open('log.txt', 'a'))\n    return image")
    assert "log" in steps(notebook, "Photos(log) 0")
    assert (notebook.folder / "log.txt").read_text() == "seen\n"


def test_a_library_that_reads_its_callers_frame_sees_the_users(notebook):
    notebook.ok("""
        import logging.handlers, pandas as pd
        log = logging.Logger("rows")
        log.addHandler(kept := logging.handlers.BufferingHandler(99))
        class Rows(Photos):
            def __getitem__(self, wanted):
                log.info("fetching")
                caller = kept.buffer[-1].funcName, kept.buffer[-1].lineno
                return pd.DataFrame({"id": [0, 1], "v": [5, 6]}).query("id == @wanted").v.tolist(), caller
    """)
    assert notebook.value("dlmagic.trace(Rows(), 1).sample") == notebook.value("Rows()[1]")


def test_a_cache_in_a_helper_does_not_hide_the_cost(notebook):
    notebook.ok("import functools\n@functools.cache\ndef load(_):\n    time.sleep(0.1)")
    notebook.ok("cached = Photos(lambda image: image.filename, load)")
    assert "fills a cache" in notebook.ok("%dltrace cached 0").report
    assert notebook.value("max(s.seconds for s in dlmagic.trace(cached, 0).steps)") >= 0.1


def test_a_stream_is_read_once_for_its_samples_and_their_batch(notebook):
    notebook.ok("""
        class Logged(IterableDataset):
            def __iter__(self):
                for n in range(100):
                    print(n, file=open("log.txt", "a"))
                    yield torch.ones(2) * n
    """)
    assert "(10, 2)" in steps(notebook, "DataLoader(Logged(), batch_size=10)")["default_collate"][1]
    assert (notebook.folder / "log.txt").read_text().split() == [*map(str, range(10))]


def test_indices_that_are_not_positions(notebook):
    notebook.ok("""
        class Keyed(Dataset):
            def __init__(self):
                self.rows = {101: 1.0, 205: 2.0, 300: 3.0}
            def __len__(self):
                return 3
            def __getitem__(self, key):
                return torch.tensor([self.rows[each] for each in (key if type(key) is list else [key])])
        keyed = Keyed()
    """)
    for line, sample in [
        ("keyed 205", [2]),
        ("keyed [101, 300]", [1, 3]),
        ("DataLoader(keyed, batch_size=None, sampler=[[205, 101]])", [2, 1]),
        ("DataLoader(keyed, batch_sampler=[[300, 205, 101]])", [3]),
    ]:
        found = steps(notebook, line)
        assert notebook.value("t.sample.tolist()") == sample
    assert found["default_collate"][0] == "3 samples"


def test_the_timeout_is_for_each_step(notebook):
    notebook.ok("def wait(image):\n    time.sleep(0.6)\n    return image")
    assert "hang" not in notebook.ok("%dltrace Photos(wait, shrink, wait, wait) 0 --timeout 1.5").report


def test_it_follows_wrappers_and_a_loader_adds_its_collation(notebook):
    notebook.ok("loader = DataLoader(Subset(ConcatDataset([photos, photos]), [1, 14]), batch_size=2)")
    found = steps(notebook, "loader -1")
    assert list(found) == ["Image.open", "shrink", "as_tensor", "Noise", "default_collate"]
    assert notebook.value("t.files") == ["6.png"] and "(2, 3, 16, 16)" in found["default_collate"][1]


def test_a_position_in_a_stream(notebook):
    notebook.ok("""
        class Stream(IterableDataset):
            steps = [shrink, as_tensor]
            def __iter__(self):
                for n in range(4):
                    sample = Image.open(f"{n}.png")
                    for step in self.steps:
                        sample = step(sample)
                    yield sample
    """)
    assert list(steps(notebook, "Stream() 2")) == ["Image.open", "shrink", "as_tensor"]
    assert notebook.value("t.files") == ["2.png"]
    assert "ends before sample 9" in notebook.run("%dltrace Stream() 9").stderr


def test_with_no_index_it_averages_and_the_slow_step_has_the_time(notebook):
    notebook.ok("def wait(image):\n    time.sleep(0.01)\n    return image\nt = %dltrace Photos(shrink, wait)")
    assert notebook.value("[t.index, len(t.files)]") == [None, 8]
    assert notebook.value("next(s.seconds for s in t.steps if s.name == 'wait')") >= 0.01


def test_with_no_index_after_a_failure_it_is_that_sample(notebook):
    notebook.ok("Image.open('6.png').convert('L').save('6.png')")
    notebook.run("%%dlrun\nfor batch in DataLoader(photos, batch_size=2, num_workers=2): pass")
    finding = notebook.problems()[0]
    assert "fails in as_tensor, step 2 of steps" in finding["title"] and finding["evidence"]["step"] == "as_tensor"
    assert re.search("channels[a-z ]* from Image.open", finding["detail"])
    found = steps(notebook, "photos")
    assert found["as_tensor"][0].startswith("PIL L 16x16") and found["as_tensor"][2].startswith("RuntimeError")
    assert notebook.value("t.index") == 6 and "There is no sample" in notebook.run("t.sample").error


@pytest.mark.parametrize(
    ("body", "error", "verdict"),
    [("__import__('ctypes').string_at(0)", "crash: SIGSEGV", "Crashed"), ("time.sleep(600)", "hang", "Timed out")],
)
def test_a_crash_or_a_hang_is_shown_in_its_step(notebook, body, error, verdict):
    notebook.ok(f"def bad(image):\n    {body}")
    found = steps(notebook, "Photos(shrink, bad, as_tensor) 1 --timeout 1")
    assert list(found)[-3:] == ["Image.open", "shrink", "bad"] and found["bad"][2].startswith(error)
    assert notebook.value("str(t)").startswith(verdict)


def test_an_interrupt_keeps_the_steps_so_far(notebook):
    notebook.ok("def stuck(image):\n    open('reached', 'w').close()\n    time.sleep(600)")
    result = notebook.start("t = %dltrace Photos(shrink, stuck) 1")
    notebook.wait(result, until=lambda _: (notebook.folder / "reached").exists())
    notebook.interrupt()
    notebook.wait(result)
    assert re.search(r"Interrupted.*stops in stuck", result.report) and "shrink" in result.report


def test_a_million_calls_give_a_short_trace(notebook):
    notebook.ok("""
        def one(n):
            return n % 3
        class Busy(Dataset):
            def __getitem__(self, index):
                total = 0
                for n in range(1_000_000):
                    total += one(n)
                return total
        t = %dltrace Busy() 0
    """)
    assert notebook.value("[t.sample, [s.name for s in t.steps]]") == [999_999, ["for n in range(1000000)"]]


def test_the_strip_has_each_picture_and_further_draws_only_of_what_is_random(notebook):
    notebook.ok("def grain(pixels):\n    return pixels * torch.rand(3, 16, 16)")
    html = notebook.ok("%dltrace Photos(shrink, as_tensor, grain) 0 --draws 2").displays[-1]["text/html"]
    assert [part.count("image/png") for part in html.split("other random draws")] == [3, 2]
    assert "random draws" not in notebook.ok("%dltrace Photos(shrink, as_tensor) 0").displays[-1]["text/html"]


def test_the_users_text_stays_text_and_secrets_are_masked(notebook):
    notebook.ok("""
        def label(image):
            return {"caption": "<script>alert(1)</script> a b c", "api_key": "s3cr3t-value-123"}
        def fail(sample):
            raise ValueError("<img src=x> \\x1b[2J")
    """)
    shown = notebook.ok("%dltrace Photos(label, fail) 0").displays[-1]
    assert "&lt;script&gt;" in shown["text/html"] and not re.search("<script|<img src=x", shown["text/html"])
    assert "s3cr3t" not in str(shown) and "\x1b[2J" not in shown["text/plain"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("photos 8", "8 samples"),
        ("nothing", "nothing"),
        ("3", "dataset"),
        ("[]", "no samples"),
        ("photos --draws x", "x"),
    ],
)
def test_bad_input_gets_one_line(notebook, line, said):
    result = notebook.run(f"%dltrace {line}")
    assert re.fullmatch(f"UsageError: .*{said}.*\n", result.stderr)


def test_without_ipython(tmp_path):
    program = """if True:
        import sys, numpy, dlmagic
        class Squares:
            def __len__(self):
                return 4
            def __getitem__(self, index):
                return numpy.square(numpy.arange(index + 2))
        trace = dlmagic.trace(Squares(), 2)
        names = [step.name for step in trace.steps if not step.is_own_code]
        print(trace.sample.tolist(), names, "IPython" in sys.modules)
    """
    (script := tmp_path / "squares.py").write_text(program)
    assert python(script).stdout == "[0, 1, 4, 9] ['numpy.arange', 'numpy.square'] False\n"
