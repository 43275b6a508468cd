"""Make docs/images/panel.png from a real run in JupyterLab: python scripts/screenshot.py [--theme Dark] [file]."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from tests.browser.lab import find_chromium, jupyterlab  # noqa: E402

SETUP = """\
%load_ext dlmagic
import numpy as np, torch
from torch.utils.data import DataLoader, Dataset

np.savez("features.npz", **{f"box_{n}": np.random.rand(64, 256) for n in range(400)})

class BoxFeatures(Dataset):
    def __init__(self):
        self.store = np.load("features.npz")

    def __len__(self):
        return len(self.store.files)

    def __getitem__(self, index):
        return torch.from_numpy(self.store[f"box_{index}"])
"""
CELL = """\
%%dlrun --no-raise
dataset = BoxFeatures()
loader = DataLoader(dataset, batch_size=8, num_workers=4)
for epoch in range(20):
    for batch in loader:
        pass"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=ROOT / "docs" / "images" / "panel.png")
    parser.add_argument("--theme", choices=["Light", "Dark"], default="Light")
    arguments = parser.parse_args()
    chromium = find_chromium() or sys.exit("chromium is not on PATH")
    with tempfile.TemporaryDirectory() as home, jupyterlab(Path(home), chromium) as lab:
        notebook = lab.open("boxes.ipynb", viewport={"width": 1000, "height": 2000}, device_scale_factor=1.5)
        notebook.theme(arguments.theme)
        notebook.run(SETUP)
        notebook.run(CELL)
        panel = notebook.run("%dlpanel").locator(".dlm")
        panel.locator("td.dlm-status").first.wait_for()
        shown = panel.inner_text()
        if "shared-file-offset" not in shown:
            sys.exit(f"The run did not show the fault that the picture is about:\n{shown}")
        if any(str(path) in shown for path in (home, ROOT, sys.prefix)):
            sys.exit(f"A path of this machine would be in the picture:\n{shown}")
        panel.screenshot(path=arguments.file)
    print(f"Wrote {arguments.file}")


if __name__ == "__main__":
    main()
