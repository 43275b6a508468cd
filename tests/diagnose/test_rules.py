"""The registry of codes, the rules and the docs agree, and a rule that declares itself is run."""

import re
from pathlib import Path
from typing import get_args

import pytest

from dlmagic.diagnose import diagnose
from dlmagic.diagnose.rule import SYMPTOMS, failure_rule, loader_rule, rank_rule, run_rule
from dlmagic.record.codes import FindingCode, OtherCode, RankCode
from dlmagic.record.model import Finding
from tests.diagnose.records import failed

DOCS = Path(__file__).parents[2] / "docs"


def documented(page):
    """The codes that have a section, or a row in a table."""
    return re.findall(r"^(?:### |\| `)([a-z-]+)(?:$|` \|)", (DOCS / page).read_text(encoding="utf-8"), re.MULTILINE)


def test_the_docs_explain_each_code_once_and_no_other():
    assert sorted(documented("findings.md")) == sorted(get_args(FindingCode))
    assert set(documented("torchrun.md")) == {*get_args(RankCode), "missing-rank"}


def test_each_code_is_declared_by_a_rule_or_listed_as_having_none():
    kinds = (failure_rule, loader_rule, run_rule, rank_rule)
    listed = {code for kind in kinds for code in kind.rules}
    assert set(SYMPTOMS) == listed == set(get_args(FindingCode)) - set(get_args(OtherCode))


def test_a_declared_rule_runs_and_takes_in_its_symptoms(monkeypatch):
    monkeypatch.setitem(loader_rule.rules, "idle-workers", [])
    monkeypatch.setitem(SYMPTOMS, "idle-workers", set())

    @loader_rule("idle-workers", explains=["sample-error"])
    def idle_workers(run, loader):
        return Finding("idle-workers", "warning", "Worker 1 got no data.")

    [finding] = diagnose(failed("OSError")[0])
    assert (finding.code, finding.severity, finding.loader) == ("idle-workers", "error", 0)
    assert [symptom["code"] for symptom in finding.evidence["symptoms"]] == ["sample-error"]


def test_a_rule_whose_code_is_not_listed_is_told_where_to_add_it():
    with pytest.raises(LookupError, match="'straggler'.*record/codes.py"):
        loader_rule("straggler")(lambda run, loader: None)
