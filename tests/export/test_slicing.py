"""Which earlier cells an exported notebook keeps. Those marked + are needed by the last, and those marked - are not."""

import pytest

from dlmagic.export.slicing import needed_cells

ROWS = "+class Rows:\n    def __init__(self, rows): self.rows = rows\n    def __getitem__(self, i): return self.rows[i]"
NOTEBOOKS = {
    "names": ["-a = 0", "+a = 1", "-other = a * 2", "+b = a + 1", "-a = 5", "-print(b)", "b"],
    "maybe set": ["+a = 1", "+if input(): a = 2", "+a += 1", "a"],
    "through a function": ["-limit = 1", "+def f(): return g()", "+def g(): return limit", "+limit = 2", "f()"],
    "an unused function": ["-key2 = 1", "+def f(): return 1\ndef upload(): send(key2)", "f()"],
    "locals": ["-i = rows = 0", "+def f(rows): return [i for i in rows]", "f([])"],
    "changes": ["+rows = []", "+rows.append(1)", "+rows[0] = 2", "-n = len(rows)", "-rows[0]", "+del rows[0]", "rows"],
    "attributes": [ROWS, "+ds = Rows([])", "+ds.transform = abs", "-other = Rows([1])", "-other.x = 1", "-ds", "ds"],
    "a shared part": [ROWS, "+rows = []", "+ds = Rows(rows)", "+rows.append(1)", "-wrapped = Rows(ds)", "ds"],
    "an alias": ["+rows = [{}]", "+first = rows[0]", "+first['a'] = 1", "+for r in rows: r.clear()", "rows"],
    "a preview": [ROWS, "+ds = Rows([1])", "-print(len(ds))", "+ds[0]", "+next(iter(Loader(ds)))", "ds"],
    "by a function": [
        "+rows = []",
        "+def add(): rows.append(1)",
        "+add()",
        "+def cut(r): r.pop()",
        "+cut(rows)",
        "rows",
    ],
    "a global": ["+def start():\n    global handle\n    handle = 1", "+start()", "handle"],
    "deleted": ["+a = 1", "+del a", "a"],
    "seeds": ["+import random", "+def fix(): random.seed(0)", "+fix()", "-random.random()", "1"],
    "settings": ["+import cv2", "-import wandb", "+cv2.setNumThreads(0)", "-wandb.init()", "cv2.imread('a')"],
    "torch's settings": ["+import torch", "+torch.backends.cudnn.benchmark = True", "-torch.cuda.is_available()", "1"],
    "logging in": ["+import hub", "-hub.login('x')", "-hub.api_key = 'x'", "-!hub login --token x", "hub.fetch()"],
    "places": [
        "+import sys",
        "-import os",
        "+%cd work",
        "+cd work",
        "+sys.path.insert(0, 'src')",
        "-os.listdir()",
        "-!ls",
        "1",
    ],
    "variables": [
        *["+import os", "+%env ROOT=/a", "-%env HF_TOKEN=x", "-os.environ['OTHER'] = 'x'", "+%env OMP_NUM_THREADS 1"],
        *["-os.environ.setdefault('HF_TOKEN', 'x')", "+os.environ.update(SPLIT='a')", "os.getenv('ROOT', 'SPLIT')"],
    ],
    "files": [
        *["+import numpy as np", "+for n in range(3): np.save(f'part_{n}.npy', n)", "-np.save('other.npy', 1)"],
        *["-open('notes.txt', 'w').write('part')", "-np.load('part_0.npy')", "np.load('part_1.npy')"],
    ],
    "a pattern": ["+open('a.txt', 'w')", "-open('b.csv', 'w')", "glob('*.txt')"],
    "a folder with no name": [
        *["+import tempfile", "+root = Path(tempfile.mkdtemp())", "+def fill(to): (to / 'a').write_text('')"],
        *["+fill(root)", "-print(root)", "list(root.iterdir())"],
    ],
    "a module": [
        *["+%env ROOT=/a", "+%%writefile rows.py\nroot = os.environ['ROOT']", "-%%writefile other.py\nrows = 1"],
        *["+import rows", "rows.root"],
    ],
    "commands": [
        "+!wget https://host/a.zip",
        "+!unzip a.zip",
        "-!nvidia-smi",
        "-!curl https://host/me",
        "-%pip install wandb",
        "1",
    ],
    "magics": ["+%%time\na = 1", "+%time b = a", "+%%dlrun --keep c\nc = Set(b)", "-%%dlrun\nc.clear()", "%dlrun c"],
    "stars": ["+from torch.utils.data import *", "-x = 1", "%%dlrun --quiet\nDataLoader([])"],
    "submodules": ["+import a.b", "+import a.c", "a.b, a.c"],
    "bad syntax": ["+a = 1", "-b = 2", "%%dlrun\nfor x in a\n    pass"],
}


@pytest.mark.parametrize("cells", NOTEBOOKS.values(), ids=NOTEBOOKS)
def test_only_the_needed_cells_are_kept(cells):
    *earlier, last = cells
    kept = [cell[1:] for cell in earlier if cell[0] == "+"]
    assert needed_cells([cell[1:] for cell in earlier], last) == (kept, len(earlier) - len(kept))


def test_a_cell_that_is_needed_for_an_import_gives_only_that():
    earlier = ["%load_ext dlmagic\nimport os, hub\nos.environ['HUB_TOKEN'] = 'x'\nhub.login()"]
    assert needed_cells(earlier, "os.listdir()") == (["%load_ext dlmagic\nimport os"], 1)
