import re

from hypothesis import given
from hypothesis import strategies as st

from dlmagic.record import bounded
from dlmagic.record.samples import Field, Origin, Variant, merge_fields
from dlmagic.record.timing import Gauge
from dlmagic.supervisor.frontend import WorkerOutput


@given(st.lists(st.text("abc", max_size=30)), st.integers(1, 20), st.integers(1, 25))
def test_head_and_tail_keep_both_ends_and_count_the_rest(pieces, keep, shown):
    text, whole, each_end = bounded.HeadAndTail(keep), "".join(pieces), min(keep, shown)
    for piece in pieces:
        text.add(piece)
    if len(whole) <= 2 * each_end:
        assert text.text(shown) == whole
    else:
        head, dropped, tail = re.split(r"\n\[\.\.\. | characters dropped \.\.\.\]\n", text.text(shown))
        assert (head, int(dropped), tail) == (whole[:each_end], len(whole) - 2 * each_end, whole[-each_end:])


@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 100)), max_size=200), st.integers(1, 20))
def test_joined_spans_keep_their_extent_and_busy_time(steps, limit):
    spans, now = [], 0
    for gap, length in steps:
        spans.append([now + gap, now + gap + length, length])
        now += gap + length
    joined = bounded.join_spans(spans, limit)
    assert len(joined) <= limit
    assert sum(span[2] for span in joined) == sum(span[2] for span in spans)
    assert not spans or (joined[0][0], joined[-1][1]) == (spans[0][0], spans[-1][1])


@given(st.integers(1, 500))
def test_a_history_keeps_its_ends_and_an_even_spread(count):
    history = []
    for n in range(count):
        bounded.add_gauge(history, Gauge(time=n))
    times = [gauge.time for gauge in history]
    assert (times[0], times[-1], len(times)) == (0, count - 1, min(count, bounded.MAX_GAUGES))
    assert all(b - a <= max(1, 4 * count / bounded.MAX_GAUGES) for a, b in zip(times, times[1:], strict=False))


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from(["int8", "float32"]), st.integers(1, 9))))
def test_merged_fields_add_up(increments):
    fields = []
    for path, dtype, count in increments:
        merge_fields(fields, [Field(path, [Variant(dtype=dtype, count=count, examples=[Origin(count)])])])
    counted = {(entry.path, v.dtype): v.count for entry in fields for v in entry.variants}
    assert counted == {key[:2]: sum(n for *other, n in increments if tuple(other) == key[:2]) for key in increments}


@given(st.lists(st.tuples(st.sampled_from("01"), st.text("xy\n", max_size=8))))
def test_workers_lines_are_relayed_whole_and_labelled(writes):
    shown = []
    relay = WorkerOutput(lambda fd, text: shown.append(text))
    for worker, text in writes:
        relay.add(worker, 2, text)
    relay.flush(everything=True)
    for worker in "01":
        lines = [line[4:] for line in "".join(shown).splitlines() if line.startswith(f"[{worker}] ")]
        assert lines == "".join(text for who, text in writes if who == worker).splitlines()
