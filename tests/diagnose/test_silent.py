import pytest

from dlmagic.diagnose import diagnose
from dlmagic.record.model import Code
from dlmagic.record.samples import Field, NonFinite, Origin, Variant
from dlmagic.record.state import Change, Draws, Drift, Holding, Mutation
from dlmagic.record.timing import Cost, Gauge, Hotspot, Pace, SlowSample
from tests.diagnose.records import LINE, MB, codes, healthy, history


def shares(loader):
    return [share for epoch in loader.passes for share in epoch.shares]


def test_a_healthy_record_is_quiet():
    assert diagnose(healthy(epochs=3)[0]) == []


@pytest.mark.parametrize(
    ("counts", "found"),
    [
        (range(60, 700, 60), ["fd-exhaustion"]),
        ([900] * 10, []),
        (range(60, 400, 40), []),
        ([60, 400, 800, 800, 800, 800], []),
    ],
)
def test_descriptors_warn_only_while_growing_past_half(counts, found):
    run, _ = healthy()
    run.process.history, run.process.fd_limit = history("fds", counts), 1024
    assert codes(run) == found


@pytest.mark.parametrize(
    ("megabytes", "found"),
    [(range(100, 300, 20), ["memory-leak"]), ([100, 300, 500, 500, 500, 500, 501], []), (range(100, 150, 5), [])],
    ids=["steady", "warm-up", "small"],
)
@pytest.mark.parametrize("in_the_loop", [False, True])
def test_memory(megabytes, found, in_the_loop):
    run, loader = healthy()
    process = run.process if in_the_loop else loader.workers[0]
    process.history = history("memory", [n * MB for n in megabytes])
    assert codes(run) == found


@pytest.mark.parametrize(("container", "found"), [(200, ["copy-on-write"]), (5, [])])
def test_copied_pages_are_blamed_only_on_a_container_of_their_size(container, found):
    run, loader = healthy()
    loader.holdings = [Holding("objects", "dataset.rows", "list", "Rows", count=10**5, bytes=container * MB)]
    loader.workers[0].history = history("copied", [20 * MB, 90 * MB])
    assert codes(run) == found


@pytest.mark.parametrize(("bad", "found"), [(2, ["non-finite"]), (95, [])])
def test_non_finite_values_unless_they_are_a_mask(bad, found):
    run, loader = healthy()
    loader.content.scanned, loader.content.non_finite = 100, [NonFinite("[0]", 0, bad, [Origin(3)])]
    assert codes(run) == found


def test_dtypes_that_differ_unless_a_collate_fn_evens_them_out():
    run, loader = healthy()
    loader.content.fields = [
        Field("[1]", [Variant("ndarray", "array", dtype, count=5) for dtype in ("uint8", "int32")])
    ]
    assert codes(run) == ["collate-mismatch"]
    loader.source.collate_fn = Code("pad", user=True)
    assert codes(run) == []


def prints(numbers):
    return "".join(f"{number:08x}" for number in numbers)


@pytest.mark.parametrize(
    ("first", "second", "found"),
    [
        (range(50), range(50), ["duplicate-samples"]),
        (range(50), range(49, -1, -1), ["duplicate-samples"]),
        (range(0, 100, 2), range(1, 100, 2), []),
        ([0] * 50, [0] * 50, []),
        ([n * 7 % 20 for n in range(50)], [n * 3 % 20 for n in range(50)], []),
    ],
    ids=["same", "shuffled", "split", "constant", "small pool"],
)
def test_duplicates_in_a_stream(first, second, found):
    run, loader = healthy()
    loader.stream = True
    for share, numbers in zip(shares(loader), (first, second), strict=True):
        share.prints = prints(numbers)
    assert codes(run) == found


@pytest.mark.parametrize(
    ("end", "resumable", "found"),
    [("exhausted", False, ["truncated-epoch"]), ("open", False, []), ("exhausted", True, [])],
)
def test_a_short_stream_unless_it_was_left_or_resumed(end, resumable, found):
    run, loader = healthy()
    loader.stream, loader.length, loader.passes[0].end, loader.source.resumable = True, 200, end, resumable
    assert codes(run) == found


@pytest.mark.parametrize(
    ("stream", "evaluating", "found"),
    [
        ("same", False, ["repeated-randomness"]),
        ("{worker}", False, ["repeated-randomness"]),
        ("{worker}", True, []),
        ("{seed}", False, []),
    ],
)
def test_random_streams(stream, evaluating, found):
    run, loader = healthy(epochs=2)
    for epoch in loader.passes:
        epoch.evaluating = evaluating
    for share in shares(loader):
        share.draws = [Draws("dataset.rng", "random.Random", "Rows", stream.format(**vars(share)), per_sample=True)]
    assert codes(run) == found


@pytest.mark.parametrize(("shuffler", "found"), [("DistributedSampler", ["frozen-shuffle"]), ("", [])])
def test_one_order_unless_it_is_meant_to_be_fixed(shuffler, found):
    run, loader = healthy(epochs=2)
    loader.source.shuffler = shuffler
    for share in shares(loader):
        share.order = [5, 2, 9, 1, 7, 3, 8]
    assert codes(run) == found


@pytest.mark.parametrize(
    ("facts", "persistent", "found"),
    [
        ({}, False, ["lost-state"]),
        ({}, True, []),
        ({"user": False}, False, []),
        ({"bounded": True}, False, []),
        ({"holds_handles": True}, False, []),
        ({"sizes": [[0, 0], [10, 10], [20, 12], [50, 12]]}, False, []),
    ],
)
def test_a_cache_that_dies_with_its_worker(facts, persistent, found):
    run, loader = healthy(persistent_workers=persistent)
    filled = {"kind": "mapping", "user": True, "sizes": [[0, 0], [10, 10], [20, 20], [50, 50]], **facts}
    shares(loader)[0].changes = [Change("dataset.cache", "dict", "Rows", **filled)]
    assert codes(run) == found


@pytest.mark.parametrize(("rewritten", "found"), [([], ["stale-state"]), (["dataset.side"], [])])
def test_a_change_that_workers_miss_unless_they_make_it_too(rewritten, found):
    run, loader = healthy(epochs=2, persistent_workers=True)
    loader.drifts, shares(loader)[0].rewritten = [Drift("dataset.side", "Rows", "8", "16", epoch=2)], rewritten
    assert codes(run) == found


@pytest.mark.parametrize(
    ("again", "persistent", "found"), [(4, True, ["mutated-dataset"]), (0, True, []), (4, False, [])]
)
def test_a_mutation_that_lasts_and_piles_up(again, persistent, found):
    run, loader = healthy(persistent_workers=persistent)
    shares(loader)[0].mutations = [
        Mutation("dataset.boxes", "Rows", numeric=True, watched=8, changed=8, revisited=4, changed_again=again)
    ]
    assert codes(run) == found


def slow(work, **cost):
    run, loader = healthy()
    loader.pace = Pace(1, 0.1, 5, work, working_steps=10 if work > 0.1 else 0)
    loader.cost = Cost(100, 10, per_sample=[0.01], hotspots=[Hotspot(LINE, hits=50)], **cost)
    return run


def test_kinds_of_slowness_are_told_apart():
    assert "A sample takes 100 ms" in diagnose(slow(1))[0].detail
    assert "grows with the index" in diagnose(slow(1, band_seconds=list(range(1, 9)), band_samples=[4] * 8))[0].detail
    noise = slow(1, band_seconds=[n * 4e-5 for n in range(1, 9)], band_samples=[4] * 8)
    assert "grows with the index" not in diagnose(noise)[0].detail
    assert codes(slow(1, slow_seconds=8, slowest=[SlowSample(Origin(57), 4)])) == ["slow-sample"]
    assert codes(slow(1, pools={"openblas": 2}, pool_seconds=5, ready_seconds=5)) == ["oversubscription"]
    assert codes(slow(0.001)) == codes(slow(50)) == []


@pytest.mark.parametrize(("work", "found"), [(0.05, ["oversubscription"]), (5, [])])
def test_contention_counts_in_a_short_run_unless_the_loop_hides_it(work, found):
    run, loader = healthy()
    run.seconds, loader.pace = 0.5 + work, Pace(1, 0.1, 0.4, work, working_steps=10)
    loader.cost = Cost(100, 1, pools={"openblas": 2}, pool_seconds=0.6, ready_seconds=0.7)
    assert codes(run) == found


def test_threads_are_not_blamed_for_a_wait_that_is_not_for_fetching():
    run, loader = healthy()
    run.seconds, loader.pace = 2.5, Pace(1, 0.1, 2, 0.3, working_steps=10)
    loader.cost = Cost(100, 0.05, pools={"openblas": 2}, pool_seconds=0.2, ready_seconds=1.1)
    assert codes(run) == []


@pytest.mark.parametrize(
    ("waited", "queued", "found"),
    [(4.4, 0.03, ["loader-bound"]), (4.4, 1.9, []), (40, 1.9, ["loader-bound"])],
    ids=["idle machine", "busy machine", "slow even without the others"],
)
def test_handing_batches_over_is_slow_only_beyond_what_other_programs_take(waited, queued, found):
    run, loader = healthy()
    run.seconds, loader.pace = waited + 3, Pace(1, 1, waited, 1.8, working_steps=10, transfer_seconds=0.92 * waited)
    loader.cost = Cost(100, 0.27, running_seconds=0.3, queued_seconds=queued)
    assert codes(run) == found


@pytest.mark.parametrize(("starts", "found"), [(6, ["worker-startup"]), (2, [])])
def test_start_up(starts, found):
    run, loader = healthy()
    loader.pace = Pace(starts, 8, 0.1, 1, working_steps=10)
    assert codes(run) == found


@pytest.mark.parametrize(
    ("megabytes", "found"),
    [([0, 0, 12, 25, 45, 35, 50, 60, 70], []), ([0, 0, 12, 45, 85, 75, 120, 150, 190], ["memory-leak"])],
)
def test_an_allocator_that_wanders_in_training_is_no_leak(megabytes, found):
    run, loader = healthy()
    loader.use.role, steps = "training", [0, 1, 2, 20, 40, 50, 70, 90, 110]
    run.process.history = [Gauge(done, done, size * MB) for done, size in zip(steps, megabytes, strict=True)]
    assert codes(run) == found


def test_a_loop_that_trains_a_tiny_model_is_not_said_to_do_no_work():
    run = slow(0.005)
    assert "does no work" in diagnose(run)[0].detail
    run.loaders[0].use.role = "training"
    assert "does no work" not in diagnose(run)[0].detail


@pytest.mark.parametrize(
    ("names", "notes"),
    [(["1", "10", "2"], ["class-order"]), (["1", "2", "10"], []), (["01", "02", "10"], []), (["1", "10", "a"], [])],
)
def test_numbered_classes_that_are_sorted_as_text_get_a_note(names, notes):
    run, loader = healthy()
    loader.use.model_ran, loader.survey.class_maps = True, {"class_to_idx": {name: n for n, name in enumerate(names)}}
    assert [finding.code for finding in diagnose(run)] == notes and not codes(run)
