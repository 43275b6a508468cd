"""A run as Markdown, for a bug report. Whatever came from the user's code is escaped or fenced."""

from __future__ import annotations

import re

from dlmagic.record.model import Finding, Run
from dlmagic.view import safe, text
from dlmagic.view.safe import clean, named_value, one_line
from dlmagic.view.sections import findings, notes, verdict

# With $ for mathematics, @ for mentions, and what makes a link of a bare address.
_INLINE = re.compile(r"[\\`*_\[\]<>&|~#!$@]|:(?=//)|(?<=www)\.")
ADVICE = f"dlmagic wrote this file. {safe.READ_FIRST}"
_LINE_START = re.compile(r"^(\d*)([-+=.)])")


def escaped(prose: str) -> str:
    lines = (_INLINE.sub(r"\\\g<0>", line.strip()) for line in clean(prose).split("\n"))
    return "\n".join(_LINE_START.sub(r"\1\\\2", line) for line in lines)


def fenced(code: str, language: str = "text") -> str:
    code = clean(code).strip("\n")
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code}\n{fence}"


def _prose(content: str) -> list[str]:
    return [fenced(each.text, "python") if each.is_code else escaped(each.text) for each in findings.passages(content)]


def _finding(finding: Finding) -> list[str]:
    where = finding.where
    return [
        f"### {escaped(one_line(f'{finding.severity} {finding.code}'))}",
        escaped(one_line(finding.title, 600)),
        *_prose(finding.detail),
        fenced(f"# {one_line(where.place)}\n{where.source}", "python") if where else "",
        escaped(findings.symptoms(finding)),
        escaped(findings.verification(finding)),
        *(["**Fix**", *_prose(finding.fix)] if finding.fix else []),
    ]


def findings_of(run: Run) -> str:
    parts = [part for finding in run.findings for part in _finding(finding)]
    return _joined(["## Findings", *(parts or ["None."])])


def versions_of(run: Run) -> str:
    facts = [f"{one_line(name)}: {named_value(name, value)}" for name, value in run.environment.items()]
    return _joined(["## Versions", fenced("\n".join([*facts, notes.launch(run)]))])


def headline(run: Run) -> str:
    word, _, sentence = verdict.verdict(run)
    return f"**{escaped(word)}** {escaped(one_line(sentence, 600))}"


def render(run: Run) -> str:
    parts = ["# dlmagic report", headline(run), findings_of(run)]
    if run.cell:
        parts += ["## Cell", fenced(run.cell, "python")]
    if run.error:
        parts += ["## Error", fenced(run.error.format())]
    if run.loaders:
        settings = (
            f"{safe.loader_name(loader)}: {loader.dataset.type}, "
            + ", ".join(f"{name}={value}" for name, value in loader.settings.items() if value is not None)
            for loader in run.loaders
        )
        parts += ["## Loaders", fenced(_joined(["\n".join(settings), text.worker_table(run)]))]
    return _joined([*parts, versions_of(run), ADVICE]) + "\n"


def _joined(parts: list[str]) -> str:
    return "\n\n".join(filter(None, parts))
