"""`dlmagic run notebook.ipynb`."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nbformat import v3, v4

from dlmagic.cli import UsageError, notebooks
from tests.cli.command import assert_refused, dlmagic, problems, record, write

RATIOS = """

from torch.utils.data import DataLoader, Dataset
class Ratios(Dataset):
    def __len__(self): return 32
    def __getitem__(self, i): return 1 / (i - 21)
"""


def text_of(*cells, **metadata):
    cells = [v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
    return v4.writes(v4.new_notebook(cells=cells, metadata=metadata))


def sources(file):
    return [cell.source for cell in notebooks.read_cells(str(file))]


def test_cells_run_with_ipythons_syntax_and_a_fault_is_placed_by_cell_and_line():
    write("mes cahiers/helper.py", "NAME = 'beside it'")
    book = Path("mes cahiers/été.ipynb")
    cells = [
        v4.new_markdown_cell("# Title"),
        "import helper\nfolder = %pwd\n!echo from a shell\nprint(helper.NAME, folder[-11:])\n6 * 7",
        "",
        v4.new_code_cell("print('skipped')", metadata={"tags": ["skip-execution"]}),
        v4.new_code_cell("1 / 0", metadata={"tags": ["raises-exception"]}),
        RATIOS,
        "%%time\nimport asyncio",
        "await asyncio.sleep(0)\nfor batch in DataLoader(Ratios(), batch_size=4, num_workers=2): pass",
        "print('never')",
    ]
    book.write_text(text_of(*cells), encoding="utf-8")
    before = book.read_bytes()
    result = dlmagic("run", str(book), "--json", "run.json", "--start-method", "fork")
    assert (result.returncode, problems(record())) == (1, ["sample-error"])
    for printed in ("from a shell", "beside it mes cahiers", "42", "Wall time", "cell 3 line 6"):
        assert printed in result.stdout
    assert "Cell In[5], line 2" in result.stderr
    assert "skipped" not in result.stdout and "never" not in result.stdout
    assert book.read_bytes() == before


def test_a_finding_of_a_dlrun_cell_counts():
    stream = "class Lines(IterableDataset):\n    def __iter__(self): return iter(range(40))"
    loop = "%%dlrun\nfor batch in DataLoader(Lines(), batch_size=4, num_workers=2): pass"
    write("book.ipynb", text_of("%load_ext dlmagic\nfrom torch.utils.data import *", stream, loop))
    result = dlmagic("run", "--json", "run.json", "--start-method", "fork", "book.ipynb")
    assert (result.returncode, record()["status"], problems(record())) == (1, "ok", ["duplicate-samples"])


def test_a_crash_quotes_its_cell():
    write("book.ipynb", text_of("import ctypes", "x = 1\nctypes.string_at(0)"))
    result = dlmagic("run", "book.ipynb")
    assert result.returncode == 1
    assert "cell 2 line 2" in result.stdout and "ctypes.string_at(0)" in result.stdout


def test_an_old_notebook_saved_on_windows_runs():
    sheet = v3.new_worksheet(cells=[v3.new_heading_cell("Title"), v3.new_code_cell("x = 'é'\nprint(x)")])
    text = v3.writes_json(v3.new_notebook(worksheets=[sheet]))
    Path("OLD.IPYNB").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    result = dlmagic("run", "--quiet", "OLD.IPYNB")
    assert (result.returncode, result.stdout, result.stderr) == (0, "é\n", "")


def test_a_file_that_is_no_notebook_gets_one_line():
    assert_refused(dlmagic("run", write("book.ipynb", "print('a script')")), "book.ipynb is not a notebook")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        (text_of("x = 1")[:-20], "cut off"),
        ("[1, 2]", "no nbformat version"),
        ('{"nbformat": 9}', "nbformat 9"),
        ('{"nbformat": 4, "metadata": {}}', "not a valid notebook"),
        ('{"nbformat": 4, "metadata": {}, "cells": [{"cell_type": "code", "source": 7}]}', "not a valid notebook"),
        ('{"nbformat": 4, "cells": ' + "[" * 200 + "]" * 200 + "}", "128 levels"),
        (text_of("x <- 1", kernelspec={"name": "ir", "display_name": "R", "language": "R"}), "only Python"),
    ],
    ids=range(8),
)
def test_what_cannot_be_run_is_named(text, words):
    with pytest.raises(UsageError, match=words):
        sources(write("book.ipynb", text))


KEYS = "cells worksheets metadata cell_type source input outputs tags kernelspec language data text".split()
JSON = st.recursive(
    st.sampled_from([None, 1, "code", "x = 1", True]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
)


@given(version=st.integers(0, 5), key=st.sampled_from(KEYS), value=JSON, in_cell=st.booleans())
def test_a_mangled_notebook_is_read_or_refused(tmp_path_factory, version, key, value, in_cell):
    data = {**json.loads(text_of("x = 1")), "nbformat": version}
    (data["cells"][0] if in_cell else data)[key] = value
    file = tmp_path_factory.getbasetemp() / "mangled.ipynb"
    file.write_text(json.dumps(data))
    try:
        assert all(type(source) is str for source in sources(file))
    except UsageError as error:
        assert "mangled.ipynb" in str(error)


def test_a_notebook_prints_any_text_in_an_ascii_locale():
    result = dlmagic("run", "--quiet", write("accents.ipynb", text_of("print('é')")), PYTHONIOENCODING="ascii")
    assert (result.returncode, result.stdout) == (0, "\\xe9\n")
