"""Parsing a magic's line."""

from __future__ import annotations

import argparse
import keyword
import math
import re
from collections.abc import Callable
from typing import Any

from IPython.core.error import UsageError

LAUNCHES = ("auto", "fork", "fresh", "kernel")
_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")


def parse(magic: Any, line: str) -> argparse.Namespace:
    """Words keep their quotes, since most are Python. A bad flag raises UsageError."""
    words = _WORD.findall(line)
    comment = next((n for n, word in enumerate(words) if word.startswith("#")), len(words))
    return magic.parser.parse_intermixed_args(words[:comment])


def unquote(words: list[str]) -> str:
    text = " ".join(words)
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def expression(words: list[str], usage: str) -> str:
    text = " ".join(words)
    try:
        compile(text, "<line>", "eval")
    except SyntaxError:
        raise UsageError(f"{text!r} is not a Python expression. {usage}" if text else usage) from None
    return text


def seconds(text: str) -> float:
    value = float(text)
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"needs a number of seconds above 0, not {text}")
    return value


def at_least(minimum: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"needs a whole number of {minimum} or more, not {text}")
        return int(text)

    return count


def names(text: str) -> list[str]:
    listed = [name.strip() for name in unquote([text]).split(",")]
    if not all(name.isidentifier() and not keyword.iskeyword(name) for name in listed):
        raise argparse.ArgumentTypeError(f"needs names with commas and no spaces between them, not {text}")
    return listed
