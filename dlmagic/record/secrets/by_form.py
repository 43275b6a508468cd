"""Secrets that are recognised by their form: vendors' tokens, private keys, and credentials in URLs and headers."""

from __future__ import annotations

import re
from collections.abc import Iterator

_WORD_START = r"(?:(?<![\w-])|(?<=\\[nt]))"  # a word, also after a line break in a repr
_VENDORS = {
    ("hf_", "api_org_"): r"(?:hf|api_org)_[A-Za-z0-9]{24,}",
    ("sk-",): r"sk-(?:(?:proj|ant|svcacct|admin|or)-[\w-]{20}|[A-Za-z0-9]{20})[\w-]*",
    ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"): r"(?:gh[pousr]_[A-Za-z0-9]{20}|github_pat_\w{20})\w*",
    ("glpat-", "wandb_v1_", "pypi-ag"): r"(?:glpat-|wandb_v1_|pypi-Ag)[\w-]{20,}",
    ("akia", "asia"): r"A[KS]IA[A-Z0-9]{16}\b",
    ("xox", "xapp-"): r"(?:xox[a-z]|xapp)-[\w-]{10,}",
    ("aiza", "ya29.", "gocspx-"): r"(?:AIza|ya29\.|GOCSPX-)[\w-]{24,}",
    ("eyj",): r"eyJ[\w-]{8,}\.[\w-]{3,}\.[\w-]*",
}
# Each is tried only on text that holds one of its words, in any case. Group 1 is the secret.
_PATTERNS = {
    **{words: re.compile(f"{_WORD_START}({pattern})") for words, pattern in _VENDORS.items()},
    ("hooks.slack.com",): re.compile(r"hooks\.slack\.com/services/([\w/]+)"),
    ("bearer ",): re.compile(r"\b(?:Bearer|(?<=['\"])bearer) ([\w.~+/=-]{8,})"),
    ("key=", "token=", "sig=", "signature=", "secret=", "password=", "credential="): re.compile(
        r"(?i)[?&][\w-]{0,40}(?:token|key|sig|signature|secret|password|credential)=((?!\$|%s)[^&\s'\"\\{}]+)"
    ),
    ("curl",): re.compile(r"\s(?:-u|--user)[ =]?['\"]?[\w.@-]{0,64}:((?!\$)[^\s'\"\\{}]+)"),
}
_PATTERN_BY_WORD = {word: pattern for words, pattern in _PATTERNS.items() for word in words}
_URL = re.compile(r"://([^\s'\"\\]{1,512})")
_USER_AND_PASSWORD = re.compile(r"[^/:\[?#]*:([^@]*)@")
_PORT = re.compile(r"(?:\d{1,5}|\{[^/@]*\}|\$\w+)[/?#]")
_HOST = re.compile(r"(?:localhost|[\w-]*[.:][\w.:-]*)(?:[/?#,]|$)")
_DATABASE = re.compile("sql|postgres|mongo|redis|amqp")
_FILLED_IN_LATER = re.compile(r"\$?\{[^{}]*\}|\$\w+|%s")
_PRIVATE_KEY = re.compile(r"PRIVATE KEY(?: BLOCK)?-----(?:(?!-----)[\w\s+/=\\'\":,-])*(?:-----END)?")
_KEY_LINE = re.compile(r"\\[rn]|([A-Za-z0-9+/=]{32,}|[A-Za-z0-9+/=]+(?=(?:\\r)?(?:\\n|\r?\n)[\s'\"]{0,40}-----END))")


def find(text: str, lowered: str) -> Iterator[tuple[int, int]]:
    for pattern in {pattern for word, pattern in _PATTERN_BY_WORD.items() if word in lowered}:
        yield from (found.span(1) for found in pattern.finditer(text))
    if "@" in text:
        yield from _url_logins(text)
    if "PRIVATE KEY" in text:  # line by line, so that the quotes around each line stay
        for key in _PRIVATE_KEY.finditer(text):
            yield from (line.span(1) for line in _KEY_LINE.finditer(text, *key.span()) if line[1])


def _url_logins(text: str) -> Iterator[tuple[int, int]]:
    starts = [found.start() for found in re.finditer("://", text)]
    for start, following in zip(starts, [*starts[1:], len(text)], strict=False):
        url = _URL.match(text, start, following)
        if url and (length := _login_length(text[max(0, start - 20) : start], url[1])):
            yield url.start(1), url.start(1) + length


def _login_length(scheme: str, rest: str) -> int:
    """How much of a URL after its :// is a user and a password, which may hold a slash or an @."""
    end = max(0, rest.partition("/")[0].partition("?")[0].rfind("@"))
    login = _USER_AND_PASSWORD.match(rest)
    if login and not scheme.endswith("file") and (not _PORT.match(login[1]) or _DATABASE.search(scheme)):
        if _FILLED_IN_LATER.fullmatch(login[1]):
            return 0
        end = max(end, login.end(1))
        if not _HOST.match(rest, end + 1):
            end = max(end, rest.find("@", end + 1))
    user = rest[:end]
    return 0 if _FILLED_IN_LATER.fullmatch(user) or user.count("{") != user.count("}") else end
