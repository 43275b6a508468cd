"""Parsing a magic's line."""

from __future__ import annotations

import argparse
import contextlib
import re
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic_arguments import argument

from dlmagic.record import options

_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")


def parse(magic: Any, line: str) -> argparse.Namespace:
    """Parse a line, or raise UsageError. Words keep their quotes, since most are Python."""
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


def two_expressions(words: list[str], usage: str) -> tuple[str, str]:
    """Such as `train + val 3` or `ds -1`, where the second is optional, and empty for no words."""
    for cut in range(1, len(words)):
        if words[cut] not in ("+", "-") and words[cut][0] != "+" and words[cut - 1][-1] != ",":
            with contextlib.suppress(UsageError):
                return expression(words[:cut], usage), expression(words[cut:], usage)
    return expression(words, usage) if words else "", ""


def run_options(magic: Any) -> Any:
    """Gives a magic the flags of a run."""
    for flag, arguments in reversed(list(options.flags(for_scripts=False))):
        magic = argument(flag, **arguments)(magic)
    return magic
