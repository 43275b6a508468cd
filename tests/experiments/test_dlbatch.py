"""%dlbatch gives back what the loop held, and says so when it cannot."""

import json
import subprocess
import sys

import pytest

PHOTOS = """
from PIL import Image
from torch import nn
os.mkdir("photos")
for n in range(48):
    Image.fromarray(np.full((SIDE, SIDE, 3), 5 * n, np.uint8)).save(f"photos/p{n:02}.png")

class Photos(Dataset):
    def __len__(self):
        return 48
    def __getitem__(self, i):
        photo = torch.from_numpy(np.array(Image.open(f"photos/p{i:02}.png"))).permute(2, 0, 1) / 255
        return {"photo": photo + torch.rand(3, SIDE, SIDE) / 20, "label": 7 if i == 29 else i % 2, "name": f"<b>{i}"}

photos, net = Photos(), nn.Linear(3, 2)
order = [(11 * n + 3) % 48 for n in range(48)]
"""
LOOP = """
for step, batch in enumerate(loader):
    torch.save(batch, f"{step}.pt")
    batch["photo"] = batch["photo"].mean((2, 3))  # nothing is left of what the loader gave
    nn.functional.cross_entropy(net(batch["photo"]), batch["label"]).backward()
"""
SAME = "all(torch.equal(b.data[key], torch.load(f'{b.step}.pt')[key]) for key in ('photo', 'label'))"
STEP = 11  # where `order` has sample 29 if batches are of 4


def prepare(notebook, workers, side=8):
    notebook.ok(f"SIDE = {side}")
    notebook.ok(PHOTOS)
    notebook.ok(f"loader = DataLoader(photos, 4, sampler=order, num_workers={workers})")


@pytest.mark.parametrize(
    ("magic", "workers", "side"),
    [("%%dlrun", 2, 8), ("%%dlrun --launch kernel", 0, 8), ("%%dlrun --no-follow-up", 0, 96), ("", 2, 96)],
)
def test_it_is_the_batch_that_the_loop_held_with_its_random_draws(notebook, magic, workers, side):
    prepare(notebook, workers, side)
    notebook.ok("" if magic else "%dlwatch on")
    assert "IndexError" in notebook.run(magic + LOOP).error
    notebook.ok("%dlwatch off")
    evidence = notebook.problems()[0]["evidence"]
    shown = notebook.ok("b = %dlbatch").displays[-1]
    indices = notebook.value(f"order[4 * {STEP}:][:4]")
    assert notebook.value("[b.step, b.indices, b.data['name']]") == [STEP, indices, [f"<b>{n}" for n in indices]]
    assert notebook.value("b.files") == evidence["files"] == [f"photos/p{n:02}.png" for n in indices]
    assert notebook.value(SAME)
    assert shown["text/html"].count("<img") == 4 and "<b>29" not in shown["text/html"]
    assert "As held" in shown["text/plain"] and "sample 29 (odd)" in shown["text/plain"]


@pytest.mark.parametrize("kind", ["np.str_", "__import__('pathlib').Path"])
def test_files_are_named_whatever_the_type_of_their_paths(notebook, kind):
    notebook.ok("SIDE = 8")
    notebook.ok(PHOTOS.replace('Image.open(f"', f'Image.open({kind}(f"').replace('.png")))', '.png"))))'))
    notebook.run("%%dlrun --no-follow-up\nloader = DataLoader(photos, 2, sampler=[3, 29], num_workers=1)" + LOOP)
    assert notebook.problems()[0]["evidence"]["files"] == ["photos/p03.png", "photos/p29.png"]


@pytest.mark.parametrize("workers", [0, 2])
def test_an_earlier_step_is_fetched_again_and_says_whether_its_draws_are_the_same(notebook, workers):
    prepare(notebook, workers)
    notebook.run("%%dlrun\ntorch.manual_seed(5)" + LOOP)
    state = notebook.value("torch.get_rng_state().tolist()")
    text = notebook.ok("b = %dlbatch 5").displays[-1]["text/plain"]
    assert notebook.value("b.indices == order[20:24] and b.files == [f'photos/p{n:02}.png' for n in b.indices]")
    assert notebook.value(SAME) == notebook.value("b.is_same") == bool(workers)
    assert f"draws are {'' if workers else 'not '}the same" in text
    assert notebook.value("torch.get_rng_state().tolist()") == state


@pytest.mark.parametrize(("side", "workers", "same"), [(40, 0, False), (256, 1, True), (256, 0, None)])
def test_a_small_random_patch_is_not_overlooked(notebook, side, workers, same):
    notebook.ok(f"""
        class Masks(Dataset):
            def __len__(self):
                return 8
            def __getitem__(self, i):
                mask = torch.zeros({side}, {side})
                mask[tuple(torch.randint({side}, (2,)))] = 1
                return mask
        loader = DataLoader(Masks(), batch_size=None, sampler=BatchSampler(range(8), 1, False), num_workers={workers})
    """)
    notebook.ok("%%dlrun --keep seen\ntorch.manual_seed(3)\nseen = list(loader)")
    notebook.ok("b = %dlbatch 3")
    assert notebook.value("[b.is_same, torch.equal(b.data, seen[3])]") == [same, bool(same)]


def test_steps_of_a_run_that_did_not_fail_go_by_loader_and_epoch(notebook):
    notebook.ok("""
        weight, seen = torch.ones(1, requires_grad=True), []
        train, val = DataLoader(torch.arange(300.0), 2, shuffle=True), DataLoader(torch.arange(6.0) + 1000, 2)
    """)
    notebook.ok("""
        %%dlrun --keep seen
        for epoch in range(2):
            for x in train:
                seen.append(x.tolist())
                (x * weight).sum().backward()
            for x in val:
                pass
    """)
    for line, expected in [("3", "seen[153]"), ("3 --epoch 1", "seen[3]"), ("1 --loader val", "[1002, 1003]")]:
        notebook.ok(f"b = %dlbatch {line}")
        assert notebook.value(f"b.data.tolist() == {expected} and b.is_same")
    for line, said in [
        ("", "Give a step"),
        ("150", "steps 0 to 149"),
        ("0 --epoch 3", "2 epochs"),
        ("0 --loader test", "It has train and val"),
    ]:
        assert said in notebook.run(f"%dlbatch {line}").text


def test_a_streams_batch_is_found_again_by_its_worker_and_position(notebook):
    notebook.ok("""
        class Lines(IterableDataset):
            def __iter__(self):
                return iter(range(100 * get_worker_info().id, 100 * get_worker_info().id + 20))
        loader = DataLoader(Lines(), 3, num_workers=2)
    """)
    notebook.ok("%dlrun loader")
    notebook.ok("b = %dlbatch 3")
    assert notebook.value("[b.worker, b.indices, b.data.tolist()]") == [1, [3, 4, 5], [103, 104, 105]]


def test_the_batch_of_a_nan_outlives_the_rest_of_the_run_and_classes_that_stayed_behind(notebook):
    notebook.ok("""
        %%dlrun
        import collections
        Pair = collections.namedtuple("Pair", "x scale")
        weight = torch.ones(1, requires_grad=True)
        rows = [Pair(torch.tensor([n], dtype=torch.bfloat16), np.float32(n != 9)) for n in range(200)]
        for x, scale in DataLoader(rows, 2):
            (x[:, 0] * weight / scale).sum().backward()
    """)
    notebook.ok("b = %dlbatch")
    assert notebook.value("[b.step, b.data.x.tolist(), str(b.data.x.dtype)]") == [4, [[8], [9]], "torch.bfloat16"]
    refusal = notebook.run("%dlbatch 1").text
    assert "samples 2 and 3" in refusal and "--keep rows" in refusal


def test_a_sample_that_collate_fn_has_moved_is_named_only_once_it_is_found(notebook):
    notebook.ok("""
        texts = [torch.full((2 + n % 5,), 50 if n == 8 else 1) for n in range(12)]
        def longest_first(samples):
            return torch.nn.utils.rnn.pad_sequence(sorted(samples, key=len, reverse=True), batch_first=True)
    """)
    for flag, samples in [("", [8]), ("--no-follow-up", [])]:
        notebook.run(
            f"%%dlrun {flag}\nfor x in DataLoader(texts, 4, collate_fn=longest_first): torch.nn.Embedding(9, 2)(x)"
        )
        [finding] = notebook.problems()
        assert finding["evidence"]["samples"] == samples and finding["evidence"]["indices"] == [8, 9, 10, 11]
        assert finding["title"].startswith("Sample 8 has 50" if samples else "Row 1 of step 2")


def test_a_script_gets_the_finding_with_no_word_of_magics(tmp_path):
    (tmp_path / "train.py").write_text(
        "import torch\n"
        "weight = torch.ones(1, requires_grad=True)\n"
        "for x in torch.utils.data.DataLoader(torch.arange(40.0).flip(0), 4):\n"
        "    (weight * x).log().sum().backward()\n"
    )
    command = [sys.executable, "-m", "dlmagic", "run", "--json", "run.json", "train.py"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120).returncode == 1
    [finding] = json.loads((tmp_path / "run.json").read_text())["findings"]
    assert (finding["code"], finding["evidence"]["samples"]) == ("non-finite-loss", [39]) and "%dl" not in finding[
        "fix"
    ]
