"""Writes fixes as code in the user's own names. `offer...` and `suggest...` add to the end of a finding's `fix`."""

from __future__ import annotations

import ast
import contextlib
import re
import textwrap
from collections.abc import Sequence

from dlmagic.record.model import Edit, Finding, Loader

_MODULES = re.compile(r"\b(numpy|zipfile|tarfile|gzip|bz2|lzma|wave|os|PIL\.Image|random|torch|itertools)\.\w")
_FROM_TORCH = ("get_worker_info", "default_collate", "Subset", "IterableDataset")
_WITHOUT = "def without(dataset, bad):\n    return Subset(dataset, [i for i in range(len(dataset)) if i not in bad])"
PLAIN_SAMPLERS = ("SequentialSampler", "RandomSampler")  # those that a DataLoader makes by itself


def code(text: str) -> str:
    """A block of code, to put between the sentences of a fix."""
    return "\n" + textwrap.indent(text.strip("\n"), "    ") + "\n"


def _append(finding: Finding, text: str) -> Finding:
    finding.fix += text if finding.fix[-1:] in ("", "\n") else f" {text}"
    return finding


def _with_imports(setup: str, call: str = "") -> str:
    text = re.sub(r"""'[^']*'|"[^"]*\"""", "", f"{setup}\n{call}")
    lines = [f"import {name}" for name in sorted(set(_MODULES.findall(text)))]
    if names := [name for name in _FROM_TORCH if re.search(rf"(?<![\w.]){name}\b", text)]:
        lines.append(f"from torch.utils.data import {', '.join(names)}")
    return "\n\n".join(filter(None, ["\n".join(lines), setup.strip("\n")]))


def _loader_call(loader: Loader) -> tuple[str, ast.Call] | None:
    """The user's own call of the loader's class. Where a library made the loader, there is none."""
    source = loader.source
    line, names = source.created.source if source.created else "", ("Loader", source.loader_type or "?")
    for text in (source.call, line, f"{line} pass"):  # the line may open a block
        with contextlib.suppress(SyntaxError, ValueError):
            for node in ast.walk(ast.parse(text)):
                if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(names):
                    return ast.get_source_segment(text, node) or "", node
    return None


def argument(loader: Loader, name: str) -> str:
    """The expression that the user passed for a keyword of the loader; empty if unknown."""
    found = _loader_call(loader)
    given = [keyword.value for keyword in found[1].keywords if keyword.arg == name] if found else []
    given += found[1].args[:1] if found and name == "dataset" else []
    return ast.unparse(given[0]) if given else ""


def dataset_expression(loader: Loader) -> str:
    return argument(loader, "dataset") or loader.source.dataset or f"{loader.source.loader or 'loader'}.dataset"


def loader_expressions(loader: Loader) -> list[str]:
    """Ways to name a recorded loader, or failing that its dataset, best first."""
    return [text for text in (loader.source.loader, loader.source.call, dataset_expression(loader)) if text]


def offer(
    finding: Finding, loader: Loader, advice: str, setup: str = "", wrap: str = "", after: str = "", **arguments: str
) -> Finding:
    """Show the user's DataLoader call with other `arguments`, between the sentences `advice` and `after`.

    `setup` is code to put above the call, and `wrap` an expression in {dataset} to pass in place of the dataset.
    """
    found, name, wrapped = _loader_call(loader), loader.source.loader, (wrap or "{dataset}").format
    # torch forbids assigning a sampler, and persistent workers would never see an assignment.
    assignable = not (wrap or {"sampler", "persistent_workers"} & {*arguments})
    if found and not any(keyword.arg is None for keyword in found[1].keywords):
        old, call = found
        keywords = {str(keyword.arg): ast.unparse(keyword.value) for keyword in call.keywords}
        positional = [ast.unparse(argument) for argument in call.args]
        if positional:
            positional[0] = wrapped(dataset=positional[0])
        elif wrap:
            keywords["dataset"] = wrapped(dataset=keywords.get("dataset", "dataset"))
        given = [*positional, *(f"{key}={value}" for key, value in {**keywords, **arguments}.items())]
        shown = f"{ast.unparse(call.func)}({', '.join(given)})"
        finding.edit = Edit(_with_imports(setup, shown), old, shown)
        text = f"{finding.edit.setup}\n\n{shown}"
    elif name and assignable and not loader.settings.get("persistent_workers"):
        assignments = "\n".join(f"{name}.{key} = {value}" for key, value in arguments.items())
        finding.edit = Edit(text := _with_imports(f"{setup}\n\n{assignments}"))
    else:
        given = [wrapped(dataset=dataset_expression(loader)), "...", *(f"{k}={v}" for k, v in arguments.items())]
        shown = f"DataLoader({', '.join(given)})"
        text = f"{_with_imports(setup, shown)}\n\n{shown}"
    return _append(finding, f"{advice}{code(text)}{after}")


def in_worker(path: str) -> str:
    """How a worker_init_fn refers to an attribute or a global; empty if it cannot."""
    if "<" in path or "__self__" in path or "__func__" in path or path.startswith(("collate_fn", "worker_init_fn")):
        return ""
    return f"get_worker_info().{path}" if path[:8] in ("dataset.", "dataset[") else path


def assignment(path: str, value: str) -> list[str]:
    """The lines with which a worker_init_fn sets an attribute or a global; none if it cannot."""
    target = in_worker(path)
    return [f"global {target}"] * target.isidentifier() + [f"{target} = {value}"] if target else []


def offer_init(finding: Finding, loader: Loader, advice: str, name: str, body: list[str], after: str = "") -> Finding:
    """Offer a worker_init_fn with these lines, which first calls the one that the loader has."""
    existing = loader.source.worker_init_fn
    if existing and existing.user and existing.name.isidentifier() and existing.name != name:
        body = [f"{existing.name}(worker_id)", *body]
    elif existing:
        after = f"Call your present worker_init_fn from it too. {after}"
    lines = sorted(dict.fromkeys(body), key=lambda line: not line.startswith("global "))
    setup = f"def {name}(worker_id):\n" + textwrap.indent("\n".join(lines), "    ")
    return offer(finding, loader, advice, setup, after=after, worker_init_fn=name)


def offer_leaving_out(
    finding: Finding, loader: Loader, indices: Sequence[object], advice: str = "To go on without that sample:"
) -> bool:
    """Offer a Subset without these samples. False if that cannot work, as with a sampler made for the whole dataset."""
    plain = loader.settings.get("sampler") in PLAIN_SAMPLERS and "sampler=" not in loader.source.call
    bad = sorted({index for index in indices if type(index) is int})
    if loader.stream or not plain or not bad or len(bad) < len(set(indices)):
        return False
    offer(finding, loader, advice, _WITHOUT, "without({dataset}, {{" + ", ".join(map(str, bad)) + "}})")
    return True


def suggest_scan(finding: Finding, loader: Loader, what: str = "every bad sample") -> Finding:
    finding.needs.insert(0, name := loader.source.loader or dataset_expression(loader))
    return _append(finding, f"%dlscan {name} lists {what}.")


def suggest_tune(finding: Finding, loader: Loader) -> Finding:
    finding.needs.insert(0, name := loader.source.loader or "loader")
    return _append(finding, f"%dltune {name} measures which settings help.")


def suggest_replay(finding: Finding, loader: Loader, effect: str) -> Finding:
    finding.needs.append(loader_expressions(loader)[0])
    return _append(finding, f"%dlreplay {effect}.")
