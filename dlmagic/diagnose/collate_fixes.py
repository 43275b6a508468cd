"""Fixes for samples that do not match the rest of their batch."""

from __future__ import annotations

import re

from dlmagic.diagnose import fixes
from dlmagic.record.model import Finding, Loader
from dlmagic.record.samples import Field, Variant


def offer_leaving_out(finding: Finding, loader: Loader, odd: list[Variant], advice: str) -> Finding:
    indices = [example.index for variant in odd for example in variant.examples]
    finding.evidence["samples"] = indices
    if indices and all(fixes.can_leave_out(loader, index) for index in indices):
        setup, wrap = fixes.without([int(index) for index in indices])
        return fixes.offer(finding, loader, f"{advice} Or go on without:", setup, wrap, fixes.scan_hint(loader))
    finding.fix = f"{advice} {fixes.scan_hint(loader)}"
    return finding


def offer_conversion(
    finding: Finding, loader: Loader, fields: list[Field], path: str, advice: str, convert: str, first: str = ""
) -> Finding:
    """A collate_fn that applies `convert`, an expression in {value}, to one field, after the line `first`."""
    roles = {entry.path: entry.variants[0].role for entry in fields if entry.variants}
    parents = [known for known in roles if known != path and path.startswith(known) and known]
    if "." in re.sub(r"'[^']*'", "", path) or any(roles[parent] != "mapping" for parent in parents):
        finding.fix = f"{advice.partition(' Or')[0]}{fixes.code(convert.format(value='value'))}".rstrip()
        return finding
    if path:
        copy = "dict" if roles.get("") == "mapping" else "list"
        body = f"    samples = [{copy}(sample) for sample in samples]\n    for sample in samples:\n"
        body += f"        sample{path} = {convert.format(value=f'sample{path}')}\n"
    else:
        body = f"    samples = [{convert.format(value='sample')} for sample in samples]\n"
    body = f"    {first}\n{body}" if first else body
    then = fixes.argument(loader, "collate_fn") or (loader.source.collate_fn and loader.source.collate_fn.name)
    setup = (
        f"def collate_alike(samples):\n{body}    return "
        f"{f'({then})' if then and not then.isidentifier() else then or 'default_collate'}(samples)"
    )
    return fixes.offer(finding, loader, advice, setup, collate_fn="collate_alike")
