import pytest
from hypothesis import given
from hypothesis import strategies as st

from dlmagic.view.safe import UNPRINTABLE
from dlmagic.view.terminal import emulate, plain

words = st.text("abcxyz0189<>&é", min_size=1, max_size=12)
fragments = st.sampled_from(
    ["\x1b", "[", "]", ";", "38", "5", "2", "9" * 30, "m", "K", "A", "C", "G", "\r", "\n", "\b"]
)
noise = st.lists(fragments | st.text(max_size=3), max_size=40).map("".join)


def shown(stream):
    return [plain(line) for line in emulate(stream)]


@pytest.mark.parametrize(
    ("stream", "lines"),
    [
        ("10%\r55%\r100%\n", ["100%"]),
        ("longer\rab", ["abnger"]),
        ("longer\r\x1b[Kab", ["ab"]),
        ("longer\x1b[2K\rab", ["ab"]),
        ("abcd\x1b[2D\x1b[1K", ["   d"]),
        ("one\r\ntwo\r\n", ["one", "two"]),
        ("ab\b\bc", ["cb"]),
        ("outer 1\ninner 1\x1b[A\router 2\n", ["outer 2", "inner 1"]),
        ("a\x1b[3Cb\x1b[2Gc", ["ac  b"]),
        ("\x1b]0;title\x07text\x1b]8;;file:///x\x1b\\link", ["textlink"]),
        ("evidence\n\x1b[2J\x1b[Hlater", ["evidence", "later"]),
        ("cut off \x1b", ["cut off "]),
        ("", []),
    ],
)
def test_a_stream_shows_as_in_a_terminal(stream, lines):
    assert shown(stream) == lines


@pytest.mark.parametrize(
    ("code", "css"),
    [
        ("1;31", "color:#e5484d;font-weight:bold"),
        ("92", "color:#2b9a4e"),
        ("38;5;208", "color:#ff8700"),
        ("38;2;1;2;300", "color:#0102ff"),
        ("44;4", "background-color:#3b82f655;text-decoration:underline"),
        ("31;1;39;22", ""),
    ],
)
def test_colour_codes_style_the_text_until_they_are_reset(code, css):
    [line] = emulate(f"\x1b[{code}mone\x1b[0m two")
    assert line[0].css == css
    assert line[-1].css == ""
    assert plain(line) == "one two"


def test_a_colour_code_cannot_part_a_secret_from_its_name():
    assert shown("\x1b[1mpassword\x1b[0m=\x1b[32m'hunter2'\x1b[0m") == ["password='***'"]


@given(noise)
def test_no_control_character_survives_and_lines_stay_in_proportion(stream):
    lines = shown(stream)
    assert not any(UNPRINTABLE.search(line) or "\n" in line for line in lines)
    assert len(lines) <= stream.count("\n") + 1
    assert all(len(line) <= 500 + 3 * len(stream) for line in lines)


@given(st.lists(words, min_size=1, max_size=5), st.integers(0, 110))
def test_colour_changes_no_text(lines, code):
    assert shown("\n".join(f"\x1b[{code}m{line}\x1b[0m" for line in lines)) == lines


@given(words, words)
def test_a_carriage_return_overwrites_from_the_left(first, second):
    assert shown(f"{first}\r{second}") == [second + first[len(second) :]]
