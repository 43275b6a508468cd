from hypothesis import given
from hypothesis import strategies as st

from dlmagic.supervisor.dumps import Dump
from dlmagic.transport import events, wire


def decode(data, cuts=()):
    decoder, edges = wire.Decoder(), [0, *sorted(cuts), len(data)]
    return [event for start, end in zip(edges, edges[1:], strict=False) for event in decoder.feed(data[start:end])]


@given(st.lists(st.text()), st.lists(st.integers(0, 400)))
def test_events_survive_any_chunking(texts, cuts):
    data = b"".join(wire.encode(events.Printed(1, text)) for text in texts)
    assert decode(data, [min(cut, len(data)) for cut in cuts]) == [events.Printed(1, text) for text in texts]


@given(st.binary(), st.integers(0, 30))
def test_garbage_and_cut_off_events_do_not_cost_the_next(garbage, cut):
    cut_off = wire.encode(events.Printed(1, "x" * 40))[:cut]
    decoded = decode(garbage + cut_off + wire.encode(events.Done()))
    assert decoded[-1] == events.Done()
    assert all(isinstance(event, events.Event) for event in decoded)


def test_deep_nesting_is_dropped():
    assert decode(b"\x1e" + b"[" * 100_000 + b"\n" + wire.encode(events.Done())) == [events.Done()]


def test_a_dump_gives_the_workers_frames_outermost_first():
    dump = Dump()
    text = """Fatal Python error: Segmentation fault

Stack (most recent call first):
  File "/data/caf\\xe9.py", line 7 in parse
  File "/lib/site-packages/torch/worker.py", line 30 in _worker_loop
  File "/lib/site-packages/multiprocessing/process.py", line 314 in _bootstrap
  File "/data/parent.py", line 1 in <module>
"""
    for event in decode(text.encode()):
        dump.add(event.line)
    assert dump.fatal
    assert [(frame.file, frame.line, frame.user) for frame in dump.frames] == [
        ("/lib/site-packages/torch/worker.py", 30, False),
        ("/data/café.py", 7, True),
    ]
