"""Secrets that are known by what stands before them: a name, a flag, or a call that logs in.

The text may be Python, a shell line, a log or a message. Where it could be Python, it must stay valid.
"""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterator

from dlmagic.record.secrets.names import is_secret_name, is_secret_variable, is_surely_secret

Value = tuple[int, int, bool]  # start, end, and whether it could be Python, so that its mask needs quotes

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
_SCHEME = re.compile(r"(?:Basic|Bearer|Token|Digest|Key)(?: |$)", re.IGNORECASE)
_RANDOM_WORD = re.compile(
    r"(?=[^\s\d]{0,64}\d)(?=(?:[^A-Za-z\s]*[A-Za-z]){2})(?![a-z\d]{1,12}[_/])[A-Za-z\d][\w+/=!@$%^*?~-]{4,}[\w=!]"
)
_ENDS_STATEMENT = re.compile(r"[ \t]{0,40}(?:$|[\r\n,;)\]}#'\"])| \w")
_NO_SECRET = re.compile(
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
_NEAR = 200  # how far a decision looks, which keeps the time linear

_LOGIN = re.compile(
    r"(?:(?<![a-z])log_?in|authenticate|(?:Basic|Digest)Auth|(?:set|save)_(?:access_)?(?:token|api_key|password)"
    r"|\bauth ?= ?)\(",
    re.IGNORECASE,
)
_ARGUMENT = re.compile(r"\s*(?:(?P<keyword>\w+) ?= ?)?")
_REST_OF_ARGUMENT = re.compile(r"[^,()\[\]]*(?:[(\[][^()\[\]]*[)\]][^,()\[\]]*)*,")


class _Quoting:
    """Where a text's strings and comments are, read as Python."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._spans: list[tuple[int, int]] = []  # found on first use, which most text never comes to

    def end_around(self, position: int) -> int:
        """The end of the one that is open at this position, or 0."""
        self._spans = self._spans or [(-1, 0), *(found.span() for found in _STRING_OR_COMMENT.finditer(self.text))]
        _, end = self._spans[bisect.bisect_left(self._spans, (position, 0)) - 1]
        return end if position < end else 0


def find(text: str, lowered: str) -> Iterator[Value]:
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


def _value_of(named: re.Match[str], quoting: _Quoting) -> Value | None:
    name, text, start = named["name"], named.string, named.end()
    if not (is_secret_name(name) or is_secret_variable(name) or name == "login"):
        return None
    before = text[max(0, named.start() - _NEAR) : named.start()].rpartition("\n")[2]
    flag, variable = name.startswith("--"), bool(_ENVIRONMENT.search(before[-32:]))
    joint = named["assigned"] or named["paired"] or ""
    if name == "login" or not (joint or flag or variable):  # as in `wandb login ...`
        return _random_word(text, start, 20) if not joint and (name == "login" or is_surely_secret(name)) else None
    if joint and (wrapper := _WRAPPER.match(text, start)):
        start = wrapper.end()
    string = _STRING.match(text, start, start + _NEAR)
    if not string:
        if named["paired"] or start > named.end() or "==" in joint:
            return None
        return _unquoted(name, joint, before, quoting, start, flag or variable)
    value, sure = string["text"], variable or is_surely_secret(name)
    if named["paired"]:  # any list of columns looks like this
        marked = flag or variable or name.isupper() or "-" in name or _LOOKUP.search(before[-16:])
        wanted = (
            (sure or flag)
            and marked
            and not value.startswith("-")
            and not (value.isupper() and is_secret_variable(value))
        )
    else:
        wanted = sure or (is_secret_name(name) and "==" not in joint)
    if not (wanted or _random_word(value, 0, 20)) or _closes_a_string(string, quoting):
        return None
    return _quoted(text, start)


def _closes_a_string(string: re.Match[str], quoting: _Quoting) -> bool:
    """As in `print("password: " + word + "!")`."""
    return not string["text"][:1].isalnum() and quoting.end_around(string.start()) == string.end("quote")


def _quoted(text: str, start: int) -> Value | None:
    near = _STRING.match(text, start, start + _NEAR)
    if not near or _NO_SECRET.fullmatch(near["text"]) or _SCHEME.fullmatch(near["text"]):
        return None
    if "f" in near["prefix"].lower() and "{" in near["text"]:
        return None
    return (*(_STRING.match(text, start) or near).span("text"), False)


def _unquoted(name: str, joint: str, before: str, quoting: _Quoting, start: int, in_shell: bool) -> Value | None:
    text = quoting.text
    header = joint.strip() == ":" and (name in ("Authorization", "Cookie") or ("-" in name and is_surely_secret(name)))
    if header and (scheme := _SCHEME.match(text, start)):
        start = scheme.end()
    shape = _REST_OF_LINE if before in ("%env ", "%set_env ") else _WORD
    word = shape.match(text, start, start + _NEAR)
    if not word or _NO_SECRET.fullmatch(word[0]) or word[0].startswith("/" if name == "PWD" else "-"):
        return None
    in_a_call = before.endswith(("(", ", ")) and "(" in before
    sure, assigned = in_shell or is_surely_secret(name), joint == "=" and not in_a_call
    if header or in_shell or (sure and assigned and _is_no_python(before, quoting, start)):
        return (*(shape.match(text, start) or word).span(), False)
    if sure and assigned and not re.search(r"[_.,:()\[\]]", word[0]):
        listed = before.rstrip().endswith(";") or re.match(r";\w[\w ]{0,30}=", text[word.end() : word.end() + 40])
        if listed or (name.isupper() and not before):  # in a connection string or a .env file
            return (*word.span(), True)
    value = _random_word(text, start, 7 if sure else 20)
    return value and (value[0], value[1], not _is_no_python(before, quoting, start))


def _is_no_python(before: str, quoting: _Quoting, position: int) -> bool:
    """Whether it is in a string, a comment or a command, or after a word that no name could follow."""
    after_a_word = before[-1:] == " " and before[-2:-1].isalnum() and not before.endswith("lambda ")
    return after_a_word or before.lstrip().startswith("!") or bool(quoting.end_around(position))


def _random_word(text: str, start: int, shortest: int) -> Value | None:
    """Letters mixed with digits, which is neither a number nor a name as people write them."""
    word = _RANDOM_WORD.match(text, start, start + _NEAR)
    if word and len(word[0]) >= shortest and _ENDS_STATEMENT.match(text, word.end()):
        return (*word.span(), False)
    return None


def _arguments(text: str, position: int) -> Iterator[Value]:
    """The strings that a call is given by position or as `key`. Other keywords speak for themselves."""
    for _ in range(6):
        argument = _ARGUMENT.match(text, position, position + _NEAR)
        position = argument.end() if argument else position
        if argument and argument["keyword"] in (None, "key") and (value := _quoted(text, position)):
            yield value
            position = value[1]
        if not (rest := _REST_OF_ARGUMENT.match(text, position, position + _NEAR)):
            return
        position = rest.end()
