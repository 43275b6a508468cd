"""`dlmagic show`, on sound records, folders of ranks, and files from anyone."""

import json
import random
from pathlib import Path

import pytest

from dlmagic import rank_files
from dlmagic.record import storage
from dlmagic.record.faults import Error, Failure, Frame
from dlmagic.record.model import Epoch, Finding, Loader, Run, Worker
from dlmagic.record.state import Draws, Share
from dlmagic.view import report
from dlmagic.view.safe import UNPRINTABLE
from tests.cli.command import assert_refused, python, record, write
from tests.view.test_odd_records import HOSTILE, odd

ODD_VALUES = [None, True, -1, 2**70, 0.5, float("nan"), "", HOSTILE, [], [[]], [None], {}, {"ranks": [{}]}]


def failing():
    where = Frame("train.py", 12, "__getitem__", "self.rows[i]", user=True, locals={"i": "7"})
    error = Error("KeyError", "7", frames=[where])
    worker = Worker(pid=41, status="failed", stderr="é\n", failure=Failure("fetch", error))
    share = Share(0, samples=3, order=[7, 8], sketch=[5, 6], witnesses={"5": {"[0]": 9}}, draws=[Draws("torch")])
    loader = Loader(name="loader", workers=[worker], passes=[Epoch(shares=[share])], settings={"batch_size": 2})
    finding = Finding("sample-error", "error", "Fetching sample 7 raised KeyError.", where=where, loader=0)
    return Run(status="failed", error=error, loaders=[loader], findings=[finding])


def save_rank(rank, size=4, run=None, name=None, **environment):
    run = run or Run(status="ok")
    run.environment.update({"rank": rank, "world_size": size, **environment})
    run.save(f"ranks/{name or rank}.json")


def test_it_imports_nothing_heavy():
    save_rank(0, size=1, run=failing())
    check = "print(sorted({'torch', 'numpy', 'IPython', 'ipywidgets'} & set(sys.modules)))"
    result = python("-c", f"import sys, dlmagic.cli; dlmagic.cli.main(['show', 'ranks', 'ranks/0.json']); {check}")
    assert result.stdout.count("dlmagic: failed") == 2 and result.stdout.endswith("[]\n")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_record_that_windows_saved_again(show, encoding):
    failing().save("run.json")
    Path("été 1.json").write_bytes(json.dumps(record(), indent=1).replace("\n", "\r\n").encode(encoding))
    assert show("été 1.json").stdout == show("run.json").stdout != ""


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b'{"format": 1, "status": "o', "cut off"),
        (b'{"format": 1, "status": "\xe9"}', "not UTF-8"),
        (b'{"format": 2}', "upgrade"),
        (b'{"format": 1, "status": "ok", "loaders": [{"batches": "many"}]}', "batches: expected a whole number"),
        (b'{"format": 1, "status": "ok", "x": ' + b"[" * 70 + b"]" * 70 + b"}", "64 levels"),
        (b"[" * 1_000_000, "64 levels"),
        (b'{"format": 1, "status": "ok", "x": ' + b"9" * 5000 + b"x}", "not JSON"),
    ],
    ids=range(8),
)
def test_a_bad_record_gets_one_line_alone_or_in_a_folder(show, content, words):
    save_rank(0)
    Path("ranks/1.json").write_bytes(content)
    for path in ("ranks/1.json", "ranks"):
        assert_refused(show(path), "1.json", words)


def test_other_refusals(show):
    with open("huge.json", "wb") as file:
        file.truncate(storage.MAX_BYTES + 1)
    assert_refused(show("huge.json"), "64 MB")
    assert_refused(show(write("config.json", "{}")), "not a dlmagic record")
    assert_refused(show("absent\x1b[2J\n.json"), "absent\\x1b[2J", "No such file")
    Path("ranks").mkdir()
    assert_refused(show("ranks"), "no record")
    save_rank(0, size=10**9)
    assert_refused(show("ranks"), "limit")
    save_rank(0)
    save_rank(0, name="copy")
    assert_refused(show("ranks"), "both of rank 0")


@pytest.mark.parametrize(
    ("place", "item", "count", "limit"),
    [
        ('"loaders": [%s]', "{}", 3_000_000, "1,000,000 objects"),
        ('"loaders": [%s]', "{}", 1_001, "1,000 loaders"),
        ('"loaders": [{"workers": [%s]}]', "{}", 300_000, "6,000,000 fields"),
        ('"findings": [%s]', "{}", 900_000, "6,000,000 fields"),
        ('"environment": {"x": [%s]}', "[]", 4_000_001, "4,000,000 lists"),
        ('"cell": "\\\\", "kept": [%s]', '""', 12_000_001, "12,000,000 values"),
    ],
)
def test_a_huge_list_is_refused_with_its_limit_alone_or_in_a_folder(show, place, item, count, limit):
    write("ranks/0.json", '{"format": 1, "status": "ok", ' + place % ",".join([item] * count) + "}")
    for path in ("ranks/0.json", "ranks"):
        assert_refused(show(path), "0.json", f"limit of {limit}")


def test_brackets_in_what_workers_printed_count_for_nothing():
    run = Run(status="ok", loaders=[Loader(workers=[Worker(stdout='"{\\{' * 8_000)] * 80)])
    run.save("run.json")
    assert Path("run.json").read_text().count("{") > storage.MAX_COUNTS["objects"]
    assert rank_files.load("run.json") == run


def test_missing_ranks_are_named(show):
    for rank in (0, 2, 3, 7):
        save_rank(rank, size=8)
    result = show("ranks")
    assert result.returncode == 1 and "Ranks 1 and 4-6 of 8 are missing" in result.stdout


def test_files_of_an_earlier_job_and_other_files_are_left_out(show):
    for rank in range(3):
        save_rank(rank, size=3, run=failing(), started=1.0)
    for rank in range(2):
        save_rank(rank, size=2, started=2.0)
    write("ranks/config.json", "{}")
    assert show("ranks", "--json", "ranks/job.json").returncode == 0
    result = show("ranks")
    assert "Merged 2 of 2 ranks" in result.stdout and "earlier job: 2.json" in result.stdout
    assert "config.json and job.json" in result.stdout


def test_the_rank_that_failed_first_is_shown_and_shared_findings_are_said_once():
    for rank in range(40):
        run = failing() if rank == 33 else Run(status="interrupted")
        run.findings.append(Finding("frozen-shuffle", "warning", "The same order."))
        save_rank(rank, size=40, run=run)
    merged, cause = rank_files.load("ranks"), failing()
    assert (merged.status, merged.error) == ("failed", cause.error)
    assert merged.problems[0].title == f"Rank 33: {cause.findings[0].title}"
    assert [f.title for f in merged.problems if f.code == "frozen-shuffle"] == ["Ranks 0-39: The same order."]
    assert merged.loaders[merged.problems[0].loader].workers == cause.loaders[0].workers
    assert "Rank 33" in report.page(merged)


def assert_harmless(result):
    assert not UNPRINTABLE.search(result.stdout + result.stderr)
    if result.returncode == 2:
        assert_refused(result)
    else:
        assert result.stdout.startswith("dlmagic: ")


def containers(data):
    if isinstance(data, dict | list) and data:
        yield data
        for child in data.values() if isinstance(data, dict) else data:
            yield from containers(child)


@pytest.mark.parametrize("seed", range(4))
def test_a_mangled_record_is_shown_or_refused(show, seed):
    draw = random.Random(seed)
    for _ in range(40):
        save_rank(0, size=2, run=failing(), distributed=True, started=1.0)
        data = record("ranks/0.json")
        data["environment"]["rank"] = 1
        parent = draw.choice([*containers(data), *[data["environment"]] * 20])
        parent[draw.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))] = draw.choice(ODD_VALUES)
        raw = bytearray(json.dumps(data).encode())
        if draw.random() < 0.2:
            raw[draw.randrange(len(raw))] = draw.randrange(256)
        Path("ranks/1.json").write_bytes(raw)
        assert_harmless(show("ranks/1.json"))
        assert_harmless(show("ranks"))


@pytest.mark.parametrize("seed", range(20))
def test_senseless_ranks_merge(show, seed):
    run = odd(Run, random.Random(seed))
    run.format, run.environment = 1, {}
    for rank in range(2):
        data = {**vars(run), "environment": {"rank": rank, "world_size": 2, "distributed": True}}
        text = json.dumps(data, default=vars).replace("NaN", "0").replace("Infinity", "0")
        write(f"ranks/{rank}.json", text)
    result = show("ranks", "--html", "job.html", "--json", "job.json")
    assert result.returncode != 2, result.stderr
    assert_harmless(result)
    assert "<script>x" not in Path("job.html").read_text(encoding="utf-8")
