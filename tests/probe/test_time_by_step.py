"""A slow loader's time is put on the user's step, from stack samples alone."""

import pytest

SETUP = """
from PIL import Image

def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass

def blank(index):
    return Image.new("RGB", (640, 480))

def denoise(image):
    spin(0.02)
    return image

def resize(image):
    return image.resize((32, 24), Image.NEAREST)

def to_tensor(image):
    return torch.from_numpy(np.array(image))

class Piped(Dataset):
    def __init__(self, *steps):
        self.steps, self.fetched = steps, 0
    def __len__(self):
        return 64
    def __getitem__(self, index):
        self.fetched += 1
        sample = index
        for step in self.steps:
            sample = step(sample)
        return sample

def train(loader):
    for batch in loader:
        time.sleep(0.005)
"""


def slowness(notebook, loader, setup=""):
    notebook.ok(SETUP + setup)
    notebook.ok(f"%%dlrun\nloader = {loader}\ntrain(loader)")
    return {finding["code"]: finding for finding in notebook.problems()}["loader-bound"]


def test_a_step_before_a_resize_is_told_to_move_and_nothing_is_fetched_twice(notebook):
    notebook.ok(SETUP + "dataset = Piped(blank, denoise, resize, to_tensor)")
    notebook.ok("%%dlrun --keep dataset\ntrain(DataLoader(dataset, batch_size=4))")
    (finding,) = notebook.problems()
    assert finding["evidence"]["step"] == "denoise" and "before resize" in finding["detail"]
    assert "Move denoise after resize" in finding["fix"] and "would then be" in finding["fix"]
    assert notebook.value("dataset.fetched") == 64


def test_a_step_with_nothing_after_it_is_told_to_be_cached(notebook):
    finding = slowness(notebook, "DataLoader(Piped(blank, resize, denoise, to_tensor), batch_size=4, num_workers=1)")
    assert finding["evidence"]["step"] == "denoise"
    assert "cache" in finding["fix"] and "Move" not in finding["fix"]
    assert notebook.problems()[0]["code"] == "lost-state"  # the count of fetches, which does not explain the waiting


def test_a_slow_collate_function_is_named(notebook):
    setup = "def pad_all(samples):\n    spin(0.08)\n    return torch.tensor(samples)"
    finding = slowness(notebook, "DataLoader(Piped(), batch_size=4, collate_fn=pad_all)", setup)
    assert "collation in pad_all" in finding["title"] and "Make pad_all cheaper" in finding["fix"]


def test_a_step_that_waits_is_told_that_more_workers_help(notebook):
    setup = "def download(index):\n    time.sleep(0.02)\n    return index"
    finding = slowness(notebook, "DataLoader(Piped(download), batch_size=4)", setup)
    assert finding["evidence"]["step"] == "download" and "more workers than cores" in finding["fix"]


def test_large_files_are_told_to_be_decoded_smaller(notebook):
    setup = """
Image.fromarray(np.random.randint(0, 256, (150, 200, 3), np.uint8)).resize((2400, 1800)).save("large.jpg", quality=95)
def load(index):
    return Image.open("large.jpg").convert("RGB")
"""
    finding = slowness(notebook, "DataLoader(Piped(load, resize, to_tensor), batch_size=4)", setup)
    assert "decoding in load" in finding["title"] and "decode smaller" in finding["fix"]


@pytest.mark.parametrize(("second", "said"), [("blank, resize, to_tensor", "times as fast"), ("", None)])
def test_a_second_run_of_the_same_loader_says_how_its_speed_changed(start_notebook, second, said):
    notebook = start_notebook()
    notebook.ok(SETUP)
    first = notebook.ok("%%dlrun\nloader = DataLoader(Piped(denoise), batch_size=4)\ntrain(loader)")
    assert "its last run" not in first.report
    name = "loader" if said else "other"
    report = notebook.ok(f"%%dlrun\n{name} = DataLoader(Piped({second}), batch_size=4)\ntrain({name})").report
    assert said in report if said else "its last run" not in report
