"""Which names say that their value is a secret."""

from __future__ import annotations

import functools
import re

_SURE = re.compile(
    r"\w*(?:passw(?:or)?d|passphrase|secret(?!ar|ion)|credential"
    r"|(?:api|access|private|account|subscription|signing|encryption|license)_?key)\w*"
    r"|(?:\w*_)?(?:pwd|authorization|(?:hf|hub|api|o?auth|access|refresh|session|bearer|github|gh|private)_?token)"
)
_LIKELY = re.compile(r"(?:\w*_)?(?:auth|cookies?|dsn|signature)|\w*token")
# "token" alone may be a secret, but "tokens", "tokenizer" and "pad_token" are everyday names in this field.
_EVERYDAY = re.compile(
    r"(?:\w*_)?(?:pad|padding|eos|bos|sos|eot|eod|unk|oov|sep|cls|mask|blank|special|image|start|stop|end"
    r"|next|prev|last|first|per)_token|\w+_(?:file|path|dir|folder|name|length)"
)
# In capitals these are a secret's in the environment, and as likely as not a column's in code.
_VARIABLE = re.compile(r"(?:[A-Z0-9_]+_)?(?:KEY|PASS|PAT)")
_LONGEST = 64


@functools.lru_cache(1024)
def _fits(pattern: re.Pattern[str], name: str) -> bool:
    name = name.replace("-", "_").lower()
    return bool(pattern.fullmatch(name)) and not _EVERYDAY.fullmatch(name)


def is_surely_secret(name: str) -> bool:
    """Unlike "token" or "signature", it has no other meaning."""
    return len(name) <= _LONGEST and _fits(_SURE, name)


def is_secret_name(name: str) -> bool:
    return len(name) <= _LONGEST and (_fits(_SURE, name) or _fits(_LIKELY, name))


def is_secret_variable(name: str) -> bool:
    """The same for a variable of the environment."""
    return name != "PWD" and (is_secret_name(name) or bool(_VARIABLE.fullmatch(name)))
