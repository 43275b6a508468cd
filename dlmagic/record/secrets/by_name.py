"""Secrets that are recognised by what stands before them: a name, a flag, or a call that logs in.

The text may be Python, a shell line, a log or a message. Where it could be Python, it must stay valid.
"""

from __future__ import annotations

import bisect
import functools
import re
from collections.abc import Iterator

Span = tuple[int, int, bool]  # start, end, and whether it could be Python, so that its mask needs quotes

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
_LONGEST_NAME = 64

_NAME_WORDS = "pass pwd secret credential key token auth cookie dsn signature _pat login".split()
_NAME = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]{2,64})(?:
        (?P<assigned>(?:\\?['"]\]?)?
            (?::\ ?(?:\w{1,9}\.)?(?:str|bytes|Optional|Union|Final|SecretStr|Any|None)[\w\[\]|,.\ ]{0,30}?)?
            [ \t]{0,40}(?:[=:]=|[=:])[ \t]{0,40})
        | (?P<paired>['"](?:,\s{0,80}(?:(?:type|help)=[^,()\n]{1,80},\s{0,80}){0,2}(?:default\ ?=\ ?)?|\)\ or\ ))
        | \ {1,8}(?=\S))""",
    re.VERBOSE,
)
# With no closing quote it runs to the end of the line, since lines and reprs get cut short.
_STRING = re.compile(
    r"""(?P<prefix>[bBrRuUfF]{0,2})(?P<quote>(?P<triple>"{3}|'{3})|\\?['"])
        (?P<text>(?:[^'"\\\n]+|(?!(?P=quote))(?:\\[\s\S]|['"]|(?(triple)\n|(?!))))*)""",
    re.VERBOSE,
)
_WRAPPER = re.compile(r"(?:SecretStr)?\(\s{0,80}")
_WORD = re.compile(r"(?:[^\s;'\"\\{}&]+|&(?!\w+=))+|\{[^\s'\"\\{}]*\}")
_REST_OF_LINE = re.compile(r"\S[^\r\n]*")
_HEADERS = ("Authorization", "Cookie")
_SCHEME = re.compile(r"(?:Basic|Bearer|Token|Digest|Key)(?: |$)", re.IGNORECASE)
_RANDOM_WORD = re.compile(
    r"(?=[^\s\d]{0,64}\d)(?=(?:[^A-Za-z\s]*[A-Za-z]){2})(?![a-z\d]{1,12}[_/])[A-Za-z\d][\w+/=!@$%^*?~-]{4,}[\w=!]"
)
_ENDS_STATEMENT = re.compile(r"[ \t]{0,40}(?:$|[\r\n,;)\]}#'\"])| \w")
_PLACEHOLDER = re.compile(
    r"\W*|<.*>|\[\w+\]|\$[A-Z_][A-Z_\d]*|\$\(.*|%s.*|\{[A-Za-z_][\w.]*\}|\{\d*\}|None\W*|True\W*|False\W*"
)
_ENVIRONMENT = re.compile(r"(?:\b(?:env|set_env|export|ENV) |(?:environ|getenv|putenv)[\w.]{0,12}[\[(]\{?['\"])$")
_LOOKUP = re.compile(r"(?:get|setdefault|header|argument)\(['\"]$")
# An apostrophe, as in "can't", opens no string.
_STRING_OR_COMMENT = re.compile(
    r"""\\.|\#.*|(?:(?<=[rR][bBfF])|(?<=[bBfF][rR])|(?!(?<=\w\w)'\w))
        (?P<quote>(?P<triple>"{3}|'{3})|['"])
        (?:[^'"\\\n]+|(?!(?P=quote))(?:\\[\s\S]|['"]|(?(triple)\n|(?!))))*(?P=quote)?""",
    re.VERBOSE,
)
_WINDOW = 200  # how far a decision looks, which keeps the time linear

_LOGIN = re.compile(
    r"(?:(?<![a-z])log_?in|authenticate|(?:Basic|Digest)Auth|(?:set|save)_(?:access_)?(?:token|api_key|password)"
    r"|\bauth ?= ?)\(",
    re.IGNORECASE,
)
_ARGUMENT = re.compile(r"\s*(?:(?P<keyword>\w+) ?= ?)?")
_REST_OF_ARGUMENT = re.compile(r"[^,()\[\]]*(?:[(\[][^()\[\]]*[)\]][^,()\[\]]*)*,")


@functools.lru_cache(1024)
def _matches(pattern: re.Pattern[str], name: str) -> bool:
    name = name.replace("-", "_").lower()
    return bool(pattern.fullmatch(name)) and not _EVERYDAY.fullmatch(name)


def is_surely_secret(name: str) -> bool:
    """Whether the name can mean nothing else, unlike "token" or "signature"."""
    return len(name) <= _LONGEST_NAME and _matches(_SURE, name)


def is_secret_name(name: str) -> bool:
    return len(name) <= _LONGEST_NAME and (_matches(_SURE, name) or _matches(_LIKELY, name))


def is_secret_variable(name: str) -> bool:
    """Whether an environment variable of this name holds a secret."""
    return name != "PWD" and (is_secret_name(name) or bool(_VARIABLE.fullmatch(name)))


class _Quoting:
    """Where a text's strings and comments are, read as Python."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._spans: list[tuple[int, int]] = []  # found on first use, which most text never comes to

    def end_around(self, position: int) -> int:
        """The end of the string or comment that is open at this position, or 0."""
        self._spans = self._spans or [(-1, 0), *(found.span() for found in _STRING_OR_COMMENT.finditer(self.text))]
        _, end = self._spans[bisect.bisect_left(self._spans, (position, 0)) - 1]
        return end if position < end else 0


def find(text: str, lowered: str) -> Iterator[Span]:
    if any(word in lowered for word in _NAME_WORDS):
        position, quoting = 0, _Quoting(text)
        while named := _NAME.search(text, position):
            if value := _value_of(named, quoting):
                yield value
            position = value[1] if value else named.end("name")
    if any(word in lowered for word in ("login", "log_in", "auth", "_token(", "_key(", "_password(")):
        position = 0
        while call := _LOGIN.search(text, position):
            values = list(_arguments(text, call.end()))
            yield from values
            position = values[-1][1] if values else call.end()


def _value_of(named: re.Match[str], quoting: _Quoting) -> Span | None:
    """The secret that follows a name, if the name and what joins the two mark it as one."""
    name, text, start = named["name"], named.string, named.end()
    if not (is_secret_name(name) or is_secret_variable(name) or name == "login"):
        return None
    before = text[max(0, named.start() - _WINDOW) : named.start()].rpartition("\n")[2]
    flag, variable = name.startswith("--"), bool(_ENVIRONMENT.search(before[-32:]))
    joiner = named["assigned"] or named["paired"] or ""
    if name == "login" or not (joiner or flag or variable):  # as in `wandb login ...`
        return _random_word(text, start, 20) if not joiner and (name == "login" or is_surely_secret(name)) else None
    if joiner and (wrapper := _WRAPPER.match(text, start)):
        start = wrapper.end()
    string = _STRING.match(text, start, start + _WINDOW)
    if not string:
        if named["paired"] or start > named.end() or "==" in joiner:
            return None
        return _unquoted(name, joiner, before, quoting, start, flag or variable)
    value, sure = string["text"], variable or is_surely_secret(name)
    if named["paired"]:  # any list of columns looks like this
        marked = flag or variable or name.isupper() or "-" in name or _LOOKUP.search(before[-16:])
        is_a_name = value.startswith("-") or (value.isupper() and is_secret_variable(value))
        wanted = (sure or flag) and marked and not is_a_name
    else:
        wanted = sure or (is_secret_name(name) and "==" not in joiner)
    if not (wanted or _random_word(value, 0, 20)) or _closes_a_string(string, quoting):
        return None
    return _quoted(text, start)


def _closes_a_string(string: re.Match[str], quoting: _Quoting) -> bool:
    """Whether the quote ends a string and starts none, as in `print("password: " + word + "!")`."""
    return not string["text"][:1].isalnum() and quoting.end_around(string.start()) == string.end("quote")


def _quoted(text: str, start: int) -> Span | None:
    near = _STRING.match(text, start, start + _WINDOW)
    if not near or _PLACEHOLDER.fullmatch(near["text"]) or _SCHEME.fullmatch(near["text"]):
        return None
    if "f" in near["prefix"].lower() and "{" in near["text"]:
        return None
    return (*(_STRING.match(text, start) or near).span("text"), False)


def _unquoted(name: str, joiner: str, before: str, quoting: _Quoting, start: int, in_shell: bool) -> Span | None:
    text = quoting.text
    header = joiner.strip() == ":" and (name in _HEADERS or ("-" in name and is_surely_secret(name)))
    if header and (scheme := _SCHEME.match(text, start)):
        start = scheme.end()
    shape = _REST_OF_LINE if before in ("%env ", "%set_env ") else _WORD
    word = shape.match(text, start, start + _WINDOW)
    if not word or _PLACEHOLDER.fullmatch(word[0]) or word[0].startswith("/" if name == "PWD" else "-"):
        return None
    in_a_call = before.endswith(("(", ", ")) and "(" in before
    sure, assigned = in_shell or is_surely_secret(name), joiner == "=" and not in_a_call
    if header or in_shell or (sure and assigned and _is_outside_code(before, quoting, start)):
        return (*(shape.match(text, start) or word).span(), False)
    if sure and assigned and not re.search(r"[_.,:()\[\]]", word[0]):
        listed = before.rstrip().endswith(";") or re.match(r";\w[\w ]{0,30}=", text[word.end() : word.end() + 40])
        if listed or (name.isupper() and not before):  # in a connection string or a .env file
            return (*word.span(), True)
    value = _random_word(text, start, 7 if sure else 20)
    return value and (value[0], value[1], not _is_outside_code(before, quoting, start))


def _is_outside_code(before: str, quoting: _Quoting, position: int) -> bool:
    """Whether it is in a string, a comment or a command, or after a word that no name could follow."""
    after_a_word = before[-1:] == " " and before[-2:-1].isalnum() and not before.endswith("lambda ")
    return after_a_word or before.lstrip().startswith("!") or bool(quoting.end_around(position))


def _random_word(text: str, start: int, shortest: int) -> Span | None:
    """The word at `start`, if it mixes letters and digits as no number or variable name does."""
    word = _RANDOM_WORD.match(text, start, start + _WINDOW)
    if word and len(word[0]) >= shortest and _ENDS_STATEMENT.match(text, word.end()):
        return (*word.span(), False)
    return None


def _arguments(text: str, position: int) -> Iterator[Span]:
    """The strings that a call is given by position or as `key`. Other keywords are judged by their names."""
    for _ in range(6):
        argument = _ARGUMENT.match(text, position, position + _WINDOW)
        position = argument.end() if argument else position
        if argument and argument["keyword"] in (None, "key") and (value := _quoted(text, position)):
            yield value
            position = value[1]
        if not (rest := _REST_OF_ARGUMENT.match(text, position, position + _WINDOW)):
            return
        position = rest.end()
