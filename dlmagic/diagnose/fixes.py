"""Fixes as code in the user's own names."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Callable

from dlmagic.record.model import Edit, Finding, Loader

_MODULES = re.compile(r"\b(numpy|zipfile|tarfile|gzip|bz2|lzma|wave|os|PIL\.Image|random|torch|itertools)\.\w")
_FROM_TORCH = ("get_worker_info", "default_collate", "Subset", "IterableDataset")


def code(text: str) -> str:
    return "\n" + textwrap.indent(text.strip("\n"), "    ") + "\n"


def _with_imports(setup: str, call: str = "") -> str:
    text = re.sub(r"""'[^']*'|"[^"]*\"""", "", f"{setup}\n{call}")
    lines = [f"import {name}" for name in sorted(set(_MODULES.findall(text)))]
    if names := [name for name in _FROM_TORCH if re.search(rf"(?<![\w.]){name}\b", text)]:
        lines.append(f"from torch.utils.data import {', '.join(names)}")
    return "\n\n".join(filter(None, ["\n".join(lines), setup.strip("\n")]))


def _loader_call(loader: Loader) -> tuple[str, ast.Call] | None:
    """The user's own call of the loader's class. Where a library made the loader, there is none."""
    source = loader.source
    for text in (source.call, source.created.source if source.created else ""):
        for attempt in (text, f"{text} pass"):
            try:
                tree = ast.parse(attempt)
            except (SyntaxError, ValueError):
                continue
            for node in ast.walk(tree):
                if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
                    ("Loader", source.loader_type or "?")
                ):
                    return ast.get_source_segment(attempt, node) or "", node
    return None


def argument(loader: Loader, name: str) -> str:
    """The expression that the user passed for a keyword of the loader; empty if unknown."""
    found = _loader_call(loader)
    given = [keyword.value for keyword in found[1].keywords if keyword.arg == name] if found else []
    given += found[1].args[:1] if found and name == "dataset" else []
    return ast.unparse(given[0]) if given else ""


def dataset_expression(loader: Loader) -> str:
    return argument(loader, "dataset") or loader.source.dataset or f"{loader.source.loader or 'loader'}.dataset"


def offer(
    finding: Finding,
    loader: Loader,
    advice: str,
    setup: str = "",
    dataset: Callable[[str], str] | None = None,
    after: str = "",
    **arguments: str,
) -> Finding:
    """Give the finding a fix that changes the loader's arguments, or wraps its dataset."""
    found, name = _loader_call(loader), loader.source.loader
    if found and not any(keyword.arg is None for keyword in found[1].keywords):
        old, call = found
        keywords = {str(keyword.arg): ast.unparse(keyword.value) for keyword in call.keywords}
        positional = [ast.unparse(argument) for argument in call.args]
        if dataset and positional:
            positional[0] = dataset(positional[0])
        elif dataset:
            keywords["dataset"] = dataset(keywords.get("dataset", "dataset"))
        given = [*positional, *(f"{key}={value}" for key, value in {**keywords, **arguments}.items())]
        shown = f"{ast.unparse(call.func)}({', '.join(given)})"
        finding.edit = Edit(_with_imports(setup, shown), old, shown)
        text = f"{finding.edit.setup}\n\n{shown}"
    elif (
        name and not dataset and "persistent_workers" not in arguments and not loader.settings.get("persistent_workers")
    ):
        assignments = "\n".join(f"{name}.{key} = {value}" for key, value in arguments.items())
        finding.edit = Edit(_with_imports(f"{setup}\n\n{assignments}"))
        text = finding.edit.setup
    else:
        subject = dataset_expression(loader)
        given = [dataset(subject) if dataset else subject, "...", *(f"{k}={v}" for k, v in arguments.items())]
        shown = f"DataLoader({', '.join(given)})"
        text = f"{_with_imports(setup, shown)}\n\n{shown}"
    finding.fix = f"{advice}{code(text)}{after}".rstrip()
    return finding


def in_worker(path: str) -> tuple[str, str] | None:
    """A line that makes `path` assignable in a worker_init_fn, and how to write it there."""
    if "<" in path or "__self__" in path or "__func__" in path or path.startswith(("collate_fn", "worker_init_fn")):
        return None
    if path[:8] in ("dataset.", "dataset["):
        return "", f"get_worker_info().{path}"
    return (f"global {path}", path) if path.isidentifier() else ("", path)


def offer_init(finding: Finding, loader: Loader, advice: str, name: str, body: list[str], after: str = "") -> Finding:
    """A worker_init_fn that first calls the one that the loader has."""
    existing = loader.source.worker_init_fn
    if existing and existing.user and existing.name.isidentifier() and existing.name != name:
        body = [f"{existing.name}(worker_id)", *body]
    elif existing:
        after = f"Call your present worker_init_fn from it too. {after}"
    lines = sorted(dict.fromkeys(filter(None, body)), key=lambda line: not line.startswith("global "))
    setup = f"def {name}(worker_id):\n" + textwrap.indent("\n".join(lines), "    ")
    return offer(finding, loader, advice, setup, after=after, worker_init_fn=name)


def without(indices: list[int]) -> tuple[str, Callable[[str], str]]:
    """A set-up and a wrapper, for `offer`, that leave samples out."""
    setup = "def without(dataset, bad):\n    return Subset(dataset, [i for i in range(len(dataset)) if i not in bad])"
    return setup, lambda dataset: f"without({dataset}, {{{', '.join(map(str, sorted(set(indices))))}}})"


def can_leave_out(loader: Loader, index: object) -> bool:
    """A sampler that was made for the whole dataset would not fit a subset of it."""
    own_sampler = loader.settings.get("sampler") in ("SequentialSampler", "RandomSampler")
    return type(index) is int and not loader.stream and own_sampler and "sampler=" not in loader.source.call


def scan_hint(loader: Loader) -> str:
    return f"%dlscan {loader.source.loader or dataset_expression(loader)} lists every bad sample."
