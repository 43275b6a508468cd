"""For a dataset with no samples: the folders and patterns that its code names, and what those folders hold."""

from __future__ import annotations

import ast
import contextlib
import fnmatch
import itertools
import os
import re
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import PurePosixPath
from types import FrameType, FunctionType
from typing import Any

from dlmagic.introspect import code, datasets, frames, lengths, listings, live_frames, objects, sources
from dlmagic.record import secrets
from dlmagic.record.survey import Emptiness, Folder

_MOST_ENTRIES, _MOST_STATEMENTS = 5000, 400
_WILDCARD, _EXTENSION = re.compile(r"[^\s]*\*[^\s]*"), re.compile(r"\.[A-Za-z]\w{0,5}(\.gz)?")
_OF_A_FOLDER = re.compile(r"(?i)root|dir|folder|path")


def refused_in(error: BaseException) -> Emptiness | None:
    """The dataset, if the error is torch's refusal to sample from an empty one or to split it, or the dataset's own."""
    cause = frames.root_cause(error)
    entries = frames.traceback_frames(cause.__traceback__)
    stack = [frame for frame, _, _ in entries]
    is_torchs = (str(frame.f_globals.get("__name__")).startswith("torch.utils.data.") for frame in reversed(stack))
    inner = stack[len(stack) - sum(itertools.takewhile(bool, is_torchs)) :] if isinstance(error, ValueError) else []
    given = (live_frames.locals_of(frame).get(name) for frame in inner for name in ("dataset", "data_source"))
    own = [frame for frame in stack if code.is_user_file(frame.f_code.co_filename)]
    refused = next((describe(each, own) for each in given if lengths.known_length(each) == 0), None)
    return refused or _given_up(cause, [each for each in entries if each[0] in own])


def _given_up(error: BaseException, entries: list[tuple[FrameType, int, int]]) -> Emptiness | None:
    """The dataset, if it raised while it was being made, because it had listed no files."""
    stack = [frame for frame, _, _ in entries]
    making = [frame for frame in stack if frame.f_code.co_name == "__init__" and frame.f_code.co_argcount]
    dataset = live_frames.locals_of(making[-1]).get(making[-1].f_code.co_varnames[0]) if making else None
    if not isinstance(error, Exception) or not any(code.lookup(type(dataset), n) for n in ("__getitem__", "__iter__")):
        return None
    if not (listing := listings.empty_behind(error, dataset, *entries[-1])):
        return None
    found = describe(dataset, stack)
    found.dataset, found.listing = type(dataset).__name__, listing
    found.where = frames.place_of(stack[-1].f_code, entries[-1][1])
    return found


def describe(dataset: Any, stack: list[FrameType]) -> Emptiness:
    leaf = datasets.leaves(dataset)[0]
    leaf = dataset if lengths.known_length(leaf) else leaf  # it may be the wrapper that takes nothing
    stored = objects.attributes(leaf)
    found = Emptiness(type(leaf).__name__, lengths.known_length(leaf), directory=secrets.mask(os.getcwd()))
    is_sized = (name for name, value in stored.items() if type(value) is not str and not name.startswith("_"))
    found.holders = [name for name in is_sized if lengths.known_length(stored[name]) == 0][:4]
    found.where = frames.place_of(stack[-1].f_code, stack[-1].f_lineno) if stack else None
    named = dict.fromkeys((text, bool(_OF_A_FOLDER.search(name))) for name, text in _texts(leaf, stack) if text)
    texts = [(text, is_named) for text, is_named in named if len(text) < 400 and not re.search(r"[\0\n]|://", text)]
    patterns = (text for text, _ in texts if text != "*" and (_WILDCARD.fullmatch(text) or _EXTENSION.fullmatch(text)))
    wanted = [*dict.fromkeys(patterns)][:4]
    found.patterns = [*map(secrets.mask, wanted)]
    starts = [(os.path.dirname(text.partition("*")[0]) if "*" in text else text, named) for text, named in texts]
    starts = [(text, is_named) for text, is_named in starts if text.strip("./\\")]
    existing = [text for text, _ in starts if os.path.isdir(text)]
    joined = (os.path.join(top, text.lstrip("/")) for top in existing for text, _ in starts)
    paths = [*dict.fromkeys(map(os.path.normpath, [*existing, *filter(os.path.isdir, joined)]))]
    innermost = [each for each in paths if not any(other.startswith(os.path.join(each, "")) for other in paths)]
    absent = [text for text, is_named in starts if (is_named or "/" in text.strip("/")) and not os.path.exists(text)]
    # One that is missing inside a folder that is there says the most.
    inside = [each for each in absent if each.startswith(tuple(os.path.join(top, "") for top in existing))]
    found.folders = [Folder(secrets.mask(each), False) for each in (inside if innermost else absent)[:1]]
    found.folders += [_listing(each, wanted) for each in innermost[:3]]
    return found


def _texts(leaf: Any, stack: list[FrameType]) -> Iterator[tuple[str, str]]:
    """With the name that each goes by: from its attributes, the statement that made it, and its own methods."""
    for name, value in objects.attributes(leaf).items():
        values = [item for _, item in objects.items(value, 8)] if type(value) in (list, tuple, set) else [value]
        yield from ((name, objects.text_of(each)) for each in values)
    variables = sources.variables_of(stack)
    earlier = [each.node for each in itertools.islice(sources.backwards(stack), _MOST_STATEMENTS)]
    calls = [call for node in earlier for call in _own_calls(node) if _is_of(call, leaf)]
    kept = {text for value in objects.attributes(leaf).values() if (text := objects.text_of(value))}
    named = [node for node in earlier if any(variables.get(name) is leaf for name in _assigned(node))][:1]
    calls = [call for node in named for call in _own_calls(node) if _is_of(call, leaf)] or calls
    # Of several calls, only one that was given what the dataset has kept is known to be its own.
    fitting = [call for call in calls if kept & {text for _, text in _in(call, variables)}]
    call = fitting[0] if fitting else calls[0] if len({*map(ast.dump, calls[:2])}) == 1 else None
    made: list[ast.AST] = [call] if call else []
    empty = [each.id for each in ast.walk(call) if isinstance(each, ast.Name)] if call else []
    for name in (name for name in empty if lengths.known_length(variables.get(name)) == 0):
        made += [node for node in earlier if name in _assigned(node)][:1]
    for node in made:
        yield from _in(node, variables)
    for name in ("__init__", "__iter__"):
        if type(method := code.lookup(type(leaf), name)) is FunctionType and (body := sources.of_function(method)):
            own, *parameters = method.__code__.co_varnames[: method.__code__.co_argcount] or [""]
            given: dict[Any, Any] = dict.fromkeys(method.__code__.co_varnames)
            if call and name == "__init__":
                given |= zip(reversed(parameters), reversed(method.__defaults__ or ()), strict=False)
                passed = [*zip(parameters, call.args, strict=False), *((k.arg, k.value) for k in call.keywords)]
                given |= {key: sources.text_of(node, variables) for key, node in passed}
            running = (live_frames.locals_of(frame) for frame in stack if frame.f_code is method.__code__)
            given |= {key: value for key, value in next(running, {}).items() if objects.text_of(value)}
            yield from ((str(key), objects.text_of(value)) for key, value in given.items())
            yield from (pair for each in body for pair in _in(each.node, method.__globals__ | given | {own: leaf}))


def _assigned(node: ast.stmt) -> list[str]:
    return [
        each.id for target in getattr(node, "targets", ()) for each in ast.walk(target) if isinstance(each, ast.Name)
    ]


def _own_calls(node: ast.stmt) -> list[ast.Call]:
    parts = [each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.stmt)]
    return [each for part in parts for each in ast.walk(part) if isinstance(each, ast.Call)]


def _is_of(call: ast.Call, leaf: Any) -> bool:
    return ast.unparse(call.func).rpartition(".")[2] == type(leaf).__name__


def _in(node: ast.AST, variables: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if text := sources.text_of(node, variables):
        yield getattr(node, "id", getattr(node, "attr", "")), text
    else:
        yield from (pair for each in ast.iter_child_nodes(node) for pair in _in(each, variables))


def _listing(path: str, patterns: list[str]) -> Folder:
    folder, waiting, room = Folder(secrets.mask(path)), deque([path]), _MOST_ENTRIES
    files, below = Counter[str](), Counter[str]()
    paths: list[str] = []
    while waiting and room > 0:
        with contextlib.suppress(OSError), os.scandir(here := waiting.popleft()) as entries:
            for entry in itertools.islice(entries, room):
                room -= 1
                if entry.is_dir():
                    waiting += [entry.path] * (not entry.is_symlink())
                    folder.subfolders += [entry.name] * (here == path)
                else:
                    (files if here == path else below)[os.path.splitext(entry.name)[1][:12]] += 1
                    paths.append(entry.path.replace(os.sep, "/"))
    folder.files, folder.below = dict(files.most_common(8)), dict(below.most_common(8))
    folder.subfolders, folder.is_partial = sorted(folder.subfolders)[:5], room <= 0
    for pattern in patterns:
        fitting = sorted(each for each in paths if _fits(each.lower(), pattern.lower()))
        if fitting and not any(_fits(each, pattern) for each in fitting):
            folder.other_case[secrets.mask(pattern)] = secrets.mask(fitting[0])
    return folder


def _fits(path: str, pattern: str) -> bool:
    if "*" not in pattern:  # an extension
        return path.endswith(pattern)
    pattern = os.path.normpath(pattern).replace(os.sep, "/")
    if "**" in pattern:
        return fnmatch.fnmatchcase(path, "*" + pattern.replace("**/", "*"))
    return PurePosixPath(path).match(pattern)
