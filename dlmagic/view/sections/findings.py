"""Each finding with its evidence, the user's line and a fix to copy."""

from __future__ import annotations

import itertools
import textwrap
from typing import NamedTuple

from dlmagic.record.model import Finding, Run
from dlmagic.view import safe
from dlmagic.view.nodes import Cell, Column, Fold, Piece, Stack, Table, paragraph
from dlmagic.view.safe import clean, named_value, one_line
from dlmagic.view.sections.verdict import severity_tone

_MAX_EVIDENCE = 24
_MAX_SYMPTOMS = 8
_OPEN_FINDINGS = 4
_SAID_ELSEWHERE = ("experiment", "symptoms")


class Passage(NamedTuple):
    text: str
    is_code: bool


def passages(text: str) -> list[Passage]:
    """Lines indented by four spaces are code; a blank line belongs to what came before it."""
    marked, is_code = [], False
    for line in clean(text).split("\n"):
        is_code = line.startswith("    ") if line.strip() else is_code
        marked.append((is_code, line))
    runs = itertools.groupby(marked, key=lambda pair: pair[0])
    found = [Passage(textwrap.dedent("\n".join(line for _, line in run)).strip("\n"), code) for code, run in runs]
    return [passage for passage in found if passage.text]


def verification(finding: Finding) -> str:
    experiment = named_value("experiment", finding.evidence.get("experiment") or "", 1000)
    outcome = {True: "Verified by experiment.", False: "Not confirmed by experiment.", None: ""}[finding.verified]
    return f"{outcome} {experiment}".strip()


def symptoms(finding: Finding) -> str:
    found = finding.evidence.get("symptoms") or []
    items = (found if isinstance(found, list) else [found])[:_MAX_SYMPTOMS]
    titles = [item.get("title", item) if isinstance(item, dict) else item for item in items]
    listed = "; ".join(
        named_value("symptom", title).rstrip(".") for title in titles if str(title) not in finding.detail
    )
    return f"This also explains: {listed}." if listed else ""


def evidence(finding: Finding) -> list[tuple[str, str]]:
    facts = [(key, value) for key, value in finding.evidence.items() if key not in _SAID_ELSEWHERE]
    shown = [(key, value) for key, value in facts if value not in (None, "", [], {})][:_MAX_EVIDENCE]
    return [(one_line(key).replace("_", " "), named_value(key, value)) for key, value in shown]


def loader_of(run: Run, finding: Finding) -> str:
    """Its loader's name, where there is more than one that it could be about."""
    loaders = run.loaders if len(run.loaders) > 1 else []
    return next((safe.loader_name(loader) for loader in loaders if loader.id == finding.loader), "")


def node(run: Run) -> Stack:
    cards = Stack()
    for position, finding in enumerate(run.problems):
        key = f"{finding.code} {finding.loader}"
        # The verdict has just said the first one's title.
        card = _card(run, finding, title="" if position == 0 else finding.title)
        cards.items[f"{key} {position}" if key in cards.items else key] = (
            card
            if position < _OPEN_FINDINGS
            else Fold(one_line(f"{finding.code}: {finding.title}"), card, ticking=True)
        )
    return cards


def _card(run: Run, finding: Finding, title: str) -> Stack:
    tone = severity_tone(finding.severity)
    facts = [[Cell(name, "quiet"), Cell(value)] for name, value in evidence(finding)]
    fix = passages(finding.fix)
    parts = {
        "label": Piece("findings.label", finding=finding, tone=tone, loader=loader_of(run, finding)),
        "title": paragraph(title, "dlm-title"),
        "detail": Piece("findings.prose", passages=passages(finding.detail), lead="") if finding.detail else None,
        "where": Piece("traces.frame", frame=finding.where, variables=[]) if finding.where else None,
        "symptoms": paragraph(symptoms(finding)),
        "verified": paragraph(verification(finding), "dlm-title" if finding.verified else ""),
        "fix": Piece("findings.prose", passages=fix, lead="Fix:") if fix else None,
    }
    proof = Fold("Evidence", Table([Column(""), Column("", "code")], facts)) if facts else None
    return Stack({**parts, "evidence": proof}, f"dlm-card dlm-card-{tone}")
