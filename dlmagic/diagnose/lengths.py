"""Indices that __len__ or the sampler offers and the data lacks."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from dlmagic import adapters
from dlmagic.diagnose import fixes, phrases
from dlmagic.record.faults import Frame
from dlmagic.record.incidents import incident_of
from dlmagic.record.model import Finding, Loader, Run

_KEYS_FIX = (
    "Turn positions into keys:",
    "self.keys = list(data)  # in __init__\nitem = data[self.keys[index]]  # in __getitem__",
)


def _index_names(frame: Frame, indices: set[str]) -> set[str]:
    return {name for name, value in frame.locals.items() if value in indices}


def _looks_up_index(frame: Frame, indices: set[str]) -> bool:
    """Whether what failed is a subscript by the sample's index, and not by something found in the sample."""
    try:
        tree = ast.parse(frame.expression or frame.source.removeprefix("return ")).body[0]
    except (SyntaxError, ValueError, IndexError):
        return False
    names = _index_names(frame, indices)
    assigned = {name for name in frame.derived if name not in names}

    def mentions(node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return node.id in names or node.id in assigned
        if isinstance(node, ast.Call) and ast.unparse(node.func) not in ("int", "str"):
            return False
        return not isinstance(node, ast.Subscript) and any(map(mentions, ast.iter_child_nodes(node)))

    candidates = [getattr(tree, "value", tree)] if frame.expression else list(ast.walk(tree))
    return any(
        mentions(node.slice) if isinstance(node, ast.Subscript) else any(map(mentions, node.args))
        for node in candidates
        if isinstance(node, ast.Subscript) or (isinstance(node, ast.Call) and frame.expression)
    )


def length_mismatch(run: Run, loader: Loader) -> Iterator[Finding]:
    incident = incident_of(run, loader)
    if not incident or incident.phase != "fetch" or loader.stream or not incident.error.is_a("IndexError", "KeyError"):
        return
    sample, length, error = incident.failure.sample, loader.length, incident.error
    offered = [sample.index] if sample else incident.failure.batch
    beyond = [index for index in offered if type(index) is int and length is not None and index >= length]
    indices = {str(index) for index in (*offered, sample.inner_index if sample else "")}
    frame = incident.where or error.frames[-1]
    in_wrapper = any(f.is_in("torch/utils/data/dataset.py") for f in error.frames[-1:])
    by_index = in_wrapper or _looks_up_index(
        frame, indices | ({frame.locals.get("indices", "")} if not sample else set())
    )
    if error.is_a("KeyError"):
        by_index &= bool(re.search(r"\d", error.message)) and bool(set(re.findall(r"\d+", error.message)) & indices)
    else:
        by_index &= offered != [0] or length == 1
    if not beyond and not by_index:
        return
    subject = phrases.sample(loader, sample) if sample else f"index {beyond[0]}" if beyond else "an index of one batch"
    dataset = sample.dataset if sample else loader.dataset.type
    detail = f"Fetching it raised {phrases.error(error)}{phrases.at(incident.where)}."
    finding = Finding("length-mismatch", "error", evidence=incident.evidence(length=length), where=incident.where)
    if beyond:
        finding.title = (
            f"The sampler ({loader.settings.get('sampler')}) offers {subject}, but __len__ of {loader.dataset.type} "
            f"is {length}."
        )
        finding.fix = "Make the sampler from the same dataset that the loader gets, after any split or filter."
    elif error.is_a("KeyError"):
        finding.title = f"The loader asks {dataset} for {subject}, and its data has no such label."
        detail += " The loader counts positions from 0 to __len__ - 1, and the data is looked up by label."
        advice, code = next(filter(None, (each.label_lookup_fix(error) for each in adapters.ALL)), _KEYS_FIX)
        finding.fix = advice + fixes.code(code)
    else:
        through = sample is not None and sample.path != "dataset"
        finding.title = (
            f"{dataset} has no data for {subject}, although {'the wrapper around it or ' * through}__len__ offers it."
        )
        detail += f" len() of the loader's dataset is {length}." if length is not None else ""
        finding.fix = (
            f"Make {dataset}.__len__ return the number of samples that __getitem__ can really supply"
            f"{', and make the Subset from that same dataset' * through}. {fixes.scan_hint(loader)}"
        )
    finding.detail, finding.fix = detail, finding.fix.rstrip()
    yield finding
