"""Masking of secrets, because reports get shared."""

from __future__ import annotations

import re

MASK = "***"

# "token" alone is a secret, but "tokens", "tokenizer" and "pad_token" are everyday names in this field.
_NAME = (
    r"(?:\w*(?:passw(?:or)?d|passphrase|secret|credential|api_?key|access_?key|private_?key|account_?key)\w*"
    r"|(?:\w+_)?(?:auth|authorization|cookies?|pwd|dsn|signature)"
    r"|(?!(?:pad|eos|bos|unk|sep|cls|mask|start|end|next|last|first)_)(?:\w*?[_a-z])?token)"
)
_SECRET_NAME = re.compile(rf"_*{_NAME}", re.IGNORECASE)
_URL_USER = re.compile(r"(?<=://)[^\s/@'\"]{1,256}@")
_URL_QUERY = re.compile(
    r"([?&][\w-]{0,40}(?:token|key|sig|signature|secret|password|credential)=)[^&\s'\"]+", re.IGNORECASE
)
_QUOTED_VALUE = re.compile(r"""\b(\w{3,64})(['"]?\]?\s{0,3}[:=]\s{0,3}b?)(['"])[^'"\n]+\3""")
_MAY_HOLD_ONE = re.compile("[:=]|Bearer ")
_BEARER = re.compile(r"\b(Bearer )[\w.~+/=-]{8,}")


def is_secret_name(name: str) -> bool:
    return len(name) <= 64 and bool(_SECRET_NAME.fullmatch(name.replace("-", "_")))


def mask(text: str) -> str:
    """Hide credentials in URLs, and quoted values that are assigned to a secret's name."""
    if not _MAY_HOLD_ONE.search(text):
        return text
    text = _URL_USER.sub(f"{MASK}@", text)
    text = _URL_QUERY.sub(rf"\1{MASK}", text)
    text = _BEARER.sub(rf"\1{MASK}", text)
    return _QUOTED_VALUE.sub(lambda m: f"{m[1]}{m[2]}{m[3]}{MASK}{m[3]}" if is_secret_name(m[1]) else m[0], text)
